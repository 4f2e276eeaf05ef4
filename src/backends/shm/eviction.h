/* Makes room in the ring and in the index.
 *
 * The entry at the tail is either dropped or appended again. While there is room, every live entry
 * gets another lap, and a held lease always does. Otherwise an entry gets a lap for each time that
 * it was used, up to three, which is the CLOCK algorithm.
 *
 * Pages of the journal of tags only borrow the room that other entries leave. They do not count
 * against those, and when room is short, all but the newest few go at the tail.
 *
 * An entry dies unnoticed when its time passes or one of its tags is invalidated. A *sweep* goes
 * through the ring and removes such entries, so that they do not make the region look full. */
#ifndef XF_SHM_EVICTION_H
#define XF_SHM_EVICTION_H

#include "backends/shm/index.h"

/* Frees room for an entry of `words`, which is xf_ring_most_words at most. Any entry may move or
 * go, so items that were found before are out of date. */
void xf_shm_make_room(xf_shm_writer *writer, uint64_t words);

/* Returns an empty slot for an entry of a kind, in one of the hash's buckets. If they are full, it
 * drops an entry. */
xf_shm_word *xf_shm_free_slot(xf_shm_writer *writer, uint64_t hash, unsigned kind);

/* Follows the write of a record, and with `stored` NULL its removal. */
void xf_shm_note_tags(const xf_region *region, const xf_shm_key *key, const xf_shm_entry *stored);

/* Whether a sweep is under way or due. It needs no lock. */
bool xf_shm_sweep_is_due(const xf_region *region, uint64_t now_ns);
/* Takes the sweep some words further, if it is due. */
void xf_shm_sweep(xf_shm_writer *writer, uint64_t words);

#endif

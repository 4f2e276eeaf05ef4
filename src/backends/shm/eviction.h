/* Makes room in the ring and in the index.
 *
 * The entry at the tail is either dropped or appended again. It gets another lap for each time that
 * it was used, up to three, which is the CLOCK algorithm. A held lease always gets another, and so
 * does every entry while the ring is less than half full. */
#ifndef XF_SHM_EVICTION_H
#define XF_SHM_EVICTION_H

#include "backends/shm/index.h"
#include "backends/shm/writer.h"

/* Frees room for an entry of `words`, which is xf_ring_most_words at most. Any entry may move or
 * go, so items that were found before are out of date. */
void xf_shm_make_room(xf_shm_writer *writer, uint64_t words);

/* Returns an empty slot for an entry of a kind, in one of the hash's buckets. If they are full, it
 * drops an entry. */
xf_shm_word *xf_shm_free_slot(xf_shm_writer *writer, uint64_t hash, unsigned kind);

#endif

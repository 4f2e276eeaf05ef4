/* Keeps the store within its bounds, across all partitions.
 *
 * There are two kinds. The entries and the index together stay within memory_bytes and
 * memory_entries, for which dead entries go first and then those that the queues choose. The chunks
 * and the index stay within an eighth more than memory_bytes, for which entries are compacted. */
#ifndef XF_MEMORY_ROOM_H
#define XF_MEMORY_ROOM_H

#include "backends/memory/partition.h"

typedef struct xf_room {
    xf_load max;
    size_t max_footprint;
    xf_index *index;
    xf_pins *pins;
    xf_gauge *epoch; /* see xf_memory_epoch */
    unsigned partition_count;
    atomic_uint partitions_in_use;
    _Atomic uint8_t
        partition_of_lane[XF_LANES]; /* its number plus one, once the lane has written */
    atomic_uint writers;             /* lanes that have written */

    /* Advances as entries are evicted. Its readings order the entries of different partitions. */
    alignas(XF_CACHE_LINE) _Atomic uint32_t clock;
    /* A write changes these once, at its end, and not at all if it evicted as much as it added. */
    alignas(XF_CACHE_LINE) _Atomic int64_t bytes;
    _Atomic int64_t entries;

    xf_chunks chunks;
    xf_partition partitions[];
} xf_room;

/* One write in progress. It holds the lock of one partition at a time. */
typedef struct xf_writer {
    xf_room *room;
    xf_partition *home, *locked;
    bool patient; /* it has a long job, and lets waiting writers go first */
    uint64_t now_ns;
    xf_load change; /* not yet added to the totals */
    /* The entry that it has added, which is never evicted to make room for itself. Another writer
     * may have freed it, so it is only compared. */
    const xf_entry *added;
    xf_block_place added_queue;
    int64_t added_bytes;
} xf_writer;

/* Returns NULL when out of memory. */
xf_room *xf_room_new(const xfetch_config *config, xf_index *index, xf_pins *pins, xf_gauge *epoch);

/* Frees all that readers do not hold, and leaves the rest to them. */
void xf_room_free(xf_room *room);

/* Empties the room in a forked child, whatever writers were doing to it. Frees nothing. */
void xf_room_forget(xf_room *room);

/* Fills in `entries`, `bytes` and `evictions`. */
void xf_room_usage(xf_room *room, xfetch_counters *counters);

xf_partition *xf_room_assign_partition(xf_room *room, unsigned lane);

/* The partition that a lane's thread writes to. */
static inline xf_partition *xf_room_partition(xf_room *room, unsigned lane) {
    unsigned number = atomic_load(&room->partition_of_lane[lane]);
    return XF_LIKELY(number) ? &room->partitions[number - 1] : xf_room_assign_partition(room, lane);
}

static inline void xf_writer_lock(xf_writer *writer, xf_partition *partition) {
    if (XF_LIKELY(writer->locked == partition))
        return;
    if (writer->locked)
        xf_partition_unlock(writer->locked);
    if (writer->patient)
        xf_partition_lock_in_turn(partition);
    else
        xf_partition_lock(partition);
    writer->locked = partition;
}

/* Retires an entry that the writer has taken out of the index. */
void xf_writer_retire(xf_writer *writer, xf_entry *entry);

/* Removes some dead entries, evicts until the writer's change fits, and unlocks. */
void xf_writer_make_room(xf_writer *writer);

/* For a change that adds nothing: adds it to the totals, and unlocks. */
void xf_writer_finish(xf_writer *writer);

/* The next three may take long, so they work in steps, for a patient writer. */

/* Evicts until this many more bytes fit, and adds them to the total. */
void xf_writer_reserve(xf_writer *writer, size_t bytes);

/* Makes room for a chunk from xf_chunk_map_alone, and counts it as the store's. */
void xf_writer_admit_chunk(xf_writer *writer, xf_chunk *chunk);

/* Returns a new chunk, or NULL when out of memory. */
xf_chunk *xf_writer_new_chunk(xf_writer *writer, size_t size, bool shared);

#endif

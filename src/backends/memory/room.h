/* Keeps the store within its bounds, across all partitions.
 *
 * There are two kinds. The entries and the index together stay within memory_bytes and
 * memory_entries, for which dead entries go first and then those that the queues choose. The chunks
 * and the index stay within an eighth more than memory_bytes, for which entries are compacted.
 *
 * The order of eviction is S3-FIFO (Yang and others, SOSP 2023). A new key waits in a small queue,
 * and moves to the main one if it is used there. The main queue gives an entry one more lap for
 * each use. An entry that took n times the mean to compute gets n laps instead, and n - 1 unused.
 */
#ifndef XF_MEMORY_ROOM_H
#define XF_MEMORY_ROOM_H

#include "backends/memory/partition.h"

typedef struct xf_room {
    xf_commons commons;
    alignas(XF_CACHE_LINE) xf_load max;
    size_t max_footprint;
    bool has_tag_keys; /* the keys of its records' tags are among its entries */
    unsigned partition_count;
    atomic_uint partitions_in_use;
    _Atomic uint8_t
        partition_of_lane[XF_LANES]; /* its number plus one, once the lane has written */
    atomic_uint writers;             /* lanes that have written */

    /* Advances as entries are evicted. Its readings order the entries of different partitions. */
    alignas(XF_CACHE_LINE) _Atomic uint32_t clock;
    xf_gauge cost_us, costs; /* a sum and a number that fade. Writers may lose an update */
    /* A write changes these once, at its end, and not at all if it evicted as much as it added. */
    alignas(XF_CACHE_LINE) _Atomic int64_t bytes;
    _Atomic int64_t entries;

    xf_partition *partitions;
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

/* For a zeroed room. Returns false when out of memory. */
bool xf_room_init(xf_room *room, const xfetch_config *config, const xf_hasher *hasher);

/* Frees all that readers do not hold, and leaves the rest to them. */
void xf_room_destroy(xf_room *room);

/* Empties the room in a forked child, whatever writers were doing to it. Frees nothing. */
void xf_room_forget(xf_room *room);

/* Fills in `entries`, `bytes` and `evictions`. */
void xf_room_usage(xf_room *room, xfetch_counters *counters);

/* Has every record with tags looked at again. */
void xf_room_doubt(xf_room *room);

xf_partition *xf_room_assign_partition(xf_room *room, unsigned lane);

/* The partition that a lane's thread writes to. */
static inline xf_partition *xf_room_partition(xf_room *room, unsigned lane) {
    unsigned number = atomic_load(&room->partition_of_lane[lane]);
    return XF_LIKELY(number) ? &room->partitions[number - 1] : xf_room_assign_partition(room, lane);
}

static inline xf_partition *xf_room_partition_of(xf_room *room, xf_entry *entry) {
    return &room->partitions[xf_chunk_of(entry)->partition];
}

/* A large entry takes its room when it is prepared, and a small one when it is published. */
static inline bool xf_room_is_large(const xf_room *room, size_t size) {
    return size >= room->commons.chunks.large_block;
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

/* An entry to publish, with what xf_entry_record and xf_entry_size give for it. */
typedef struct xf_arrival {
    xf_entry *entry;
    const void *record;
    size_t size;
} xf_arrival;

/* Puts an entry of the writer's own partition, which it has locked, in the index. Then it removes
 * some dead entries, evicts until the bounds hold, and unlocks. Returns false, having discarded
 * the entry, when xf_index_put fails. */
bool xf_writer_publish(xf_writer *writer, uint64_t hash, xf_arrival arrival, const xf_entry *only);

/* Gives up an entry that was prepared and not published, and unlocks. */
void xf_writer_discard(xf_writer *writer, xf_entry *entry);

/* For a change that adds nothing: adds it to the totals, and unlocks. */
void xf_writer_finish(xf_writer *writer);

/* The rest may take long, so they work in steps, for a patient writer. */

/* Removes dead entries, for as long as it finds enough of them. */
void xf_writer_sweep(xf_writer *writer);

/* Evicts until this many more bytes fit, and adds them to the total. */
void xf_writer_reserve(xf_writer *writer, size_t bytes);

/* Makes room for a chunk from xf_chunk_map_alone, and counts it as the store's. */
void xf_writer_admit_chunk(xf_writer *writer, xf_chunk *chunk);

/* Returns a new chunk, or NULL when out of memory. */
xf_chunk *xf_writer_new_chunk(xf_writer *writer, size_t size, bool shared);

#endif

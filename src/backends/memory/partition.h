/* A partition owns the entries that some threads wrote: their memory, their place in the order of
 * eviction, and their end. A thread always writes to the same partition, and mostly evicts from it
 * too, so that writers share little but the index.
 *
 * Whoever takes an entry out of the index retires it. That may be a writer of another partition,
 * who then waits for this one's lock. So an entry in a queue may already be out of the index, and
 * the partition then only takes it off the queue.
 *
 * Locks are taken in this order: one partition, then a segment of the index. All functions here
 * need the partition's lock, except those that say otherwise. */
#ifndef XF_MEMORY_PARTITION_H
#define XF_MEMORY_PARTITION_H

#include "backends/memory/arena.h"
#include "backends/memory/pins.h"

enum {
    XF_QUEUES = XF_MAIN + 1,
    XF_MOST_RETIRED = 32
};

/* What is stored, or a change in that. */
typedef struct xf_load {
    int64_t bytes, entries;
} xf_load;

typedef struct xf_queue {
    alignas(XF_CACHE_LINE) xf_link entries;
    xf_gauge count, bytes;
    xf_gauge first_stamp; /* of its first entry */
    bool hashed;          /* `first_hash` is that entry's */
    uint64_t first_hash;
} xf_queue;

/* Whether a record of version 2 is void because of its tags. It runs under the store's locks. */
typedef bool xf_void_fn(void *arg, const void *record, size_t size);

/* What all partitions of a store share. */
typedef struct xf_commons {
    xf_index index;
    xf_pins *pins;
    size_t max_retired_bytes;
    xf_void_fn *is_void; /* or NULL, if tags are not to be looked at */
    void *arg;
    xf_chunks chunks;
} xf_commons;

typedef struct xf_partition {
    /* Every writer reads this line, which seldom changes. */
    alignas(XF_CACHE_LINE) xf_gauge first_death_ns; /* no entry dies before this */
    atomic_bool doubted; /* a tag was invalidated since `suspects` was last filled */
    atomic_bool suspect; /* `suspects` is not empty */
    xf_commons *commons;
    uint8_t number;

    alignas(XF_CACHE_LINE) xf_mutex mutex;
    xf_mutex turnstile; /* held by the thread that is next in line for the mutex */
    xf_gauge evictions;
    xf_heap deaths;           /* its chunks, by their first death */
    xf_link tagged, suspects; /* chunks with tags: those that were swept, and those still to be */
    /* Two stacks. Entries that are out of the index wait to share one look through the slots. A set
     * then reuses their blocks as they are, which saves merging and splitting them. */
    xf_link *retired, *counted;
    size_t retired_count, retired_bytes;
    bool untidy;     /* there is something to free before the lock is given up */
    xf_link held;    /* retired entries that readers still had */
    xf_link emptied; /* chunks to return once the lock is free */

    /* For room.c. */
    xf_block_place turn_queue; /* eviction may take `turns` more entries from this queue */
    int64_t turns;
    uint64_t cost_us, costs; /* the sum and the number of those that the mean has yet to take in */
    uint64_t mean_cost_us;   /* the whole store's, as of the latest grant of turns */
    xf_gauge sweep_credit;   /* any of this partition's writers may change it, and lose an update */
    xf_gauge now_ns;         /* of the latest write */

    xf_arena arena;
    xf_queue queues[XF_QUEUES];
} xf_partition;

/* For an index, gcc works out the address anew for each field. */
static inline xf_queue *xf_partition_queue(xf_partition *partition, xf_block_place place) {
    return place == XF_SMALL ? &partition->queues[XF_SMALL] : &partition->queues[XF_MAIN];
}

static inline xf_entry *xf_queue_first(const xf_queue *queue) {
    return xf_entry_of(queue->entries.next);
}

/* Makes the partition empty and unlocked, whatever it was. Frees nothing. */
void xf_partition_init(xf_partition *partition, xf_commons *commons, unsigned number);

/* Frees all that readers do not hold, and leaves the rest to them. Takes the lock itself. */
void xf_partition_destroy(xf_partition *partition);

/* Takes the lock after any thread that is already waiting for it. A long job locks this way for
 * each of its steps, since it would otherwise win the lock back before a sleeping writer woke. */
void xf_partition_lock_in_turn(xf_partition *partition);

static inline void xf_partition_lock(xf_partition *partition) {
    int state = XF_UNLOCKED;
    if (XF_LIKELY(atomic_compare_exchange_strong(&partition->mutex.state, &state, XF_LOCKED)))
        xf_mutex_set_holder(&partition->mutex, xf_thread_address());
    else
        xf_partition_lock_in_turn(partition);
}

/* Frees the retired entries that no reader has. */
void xf_partition_collect(xf_partition *partition);

void xf_partition_collect_and_unlock(xf_partition *partition);

static inline void xf_partition_unlock(xf_partition *partition) {
    if (XF_UNLIKELY(partition->untidy))
        xf_partition_collect_and_unlock(partition);
    else
        xf_unlock(&partition->mutex);
}

/* Makes a new chunk this partition's. Only a shared one needs the lock. */
void xf_partition_adopt(xf_partition *partition, xf_chunk *chunk);

/* Returns a block of a shared chunk with one reference, or NULL. */
xf_entry *xf_partition_take(xf_partition *partition, size_t size);

/* Queues an entry of `size` bytes that has just been put in the index. */
void xf_partition_add(xf_partition *partition, xf_entry *entry, const void *record, size_t size,
                      xf_block_place queue, uint32_t stamp);

/* Moves a queued entry to the end of a queue. */
void xf_partition_requeue(xf_partition *partition, xf_entry *entry, xf_block_place queue,
                          uint32_t stamp);

/* Drops the store's reference to an entry that the index does not have, in due course. */
void xf_partition_retire(xf_partition *partition, xf_entry *entry);

/* Removes a queued entry, and subtracts it from `change` unless another writer was first. */
void xf_partition_evict(xf_partition *partition, xf_entry *entry, uint64_t hash, bool remember,
                        xf_load *change);

/* Whether a sweep may find an entry that is dead: past its stale window, or void. It needs no lock,
 * and is only a hint without one. */
static inline bool xf_partition_may_have_dead(const xf_partition *partition, uint64_t now_ns) {
    return (uint64_t)xf_gauge_read(&partition->first_death_ns) <= now_ns ||
           atomic_load(&partition->doubted) || atomic_load(&partition->suspect);
}

/* Evicts the dead entries of one chunk that may have some. Returns the work that this took, in
 * looks at a block, and adds the part of it that found dead entries to `fruitful`. */
int64_t xf_partition_sweep(xf_partition *partition, uint64_t now_ns, xf_load *change,
                           int64_t *fruitful);

/* Copies part of an entry that readers may hold, from a word's boundary on. It needs no lock. */
void xf_copy_held(unsigned char *to, unsigned char *from, size_t size);

/* Moves the entries of a sparse chunk into the holes of others, and gives the chunk up. Returns
 * whether that gained a good part of its size. It evicts only if it runs out of memory. */
bool xf_partition_compact(xf_partition *partition, xf_load *change);

#endif

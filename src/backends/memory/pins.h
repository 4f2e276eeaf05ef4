/* Keeps entries alive for readers, who take no lock and write only to their own lane.
 *
 * A reader puts an entry's address in a hazard slot, then checks that the index still has it. A
 * writer takes an entry out of the index, then looks through the slots. Both use sequentially
 * consistent operations, so at least one sees the other.
 *
 * A writer never waits for a reader. It gives the slot a counted reference and marks it, and
 * whoever empties a marked slot drops that reference.
 *
 * Releasing a value takes no lock either, since it may happen after a fork or after the cache's
 * close. A partition therefore keeps its own reference to a held entry until it is the last, and
 * then reuses the block. Only in a chunk that its partition has abandoned does a reader drop the
 * last reference, and the last entry there frees the chunk. */
#ifndef XF_MEMORY_PINS_H
#define XF_MEMORY_PINS_H

#include "backends/memory/chunks.h"
#include "base/lanes.h"

#include <stdalign.h>

enum {
    XF_LANE_SLOTS = 8,
    /* Never lent out: a reader that has to use it takes a counted reference and empties it. */
    XF_SPARE_SLOT = XF_LANE_SLOTS - 1
};

/* NULL, an entry's address, or that address plus one once marked. */
typedef _Atomic(char *) xf_slot;

typedef struct xf_pins {
    struct {
        alignas(XF_CACHE_LINE) xf_slot slots[XF_LANE_SLOTS];
    } lane[XF_LANES];
    xf_lanes lanes;
    xf_allocator allocator;
    alignas(XF_CACHE_LINE) atomic_size_t references; /* the store's, and one per abandoned chunk */
} xf_pins;

xf_pins *xf_pins_new(const xf_allocator *allocator);
void xf_pins_release(xf_pins *pins);

static inline bool xf_slot_claim(xf_slot *slot, xf_entry *entry) {
    char *empty = NULL;
    return atomic_compare_exchange_strong(slot, &empty, (char *)entry);
}

/* Advances from a lane's first slot to its first empty one. If there is none, it stops at the spare
 * slot and returns false. */
static XF_ALWAYS_INLINE bool xf_find_empty_slot(xf_slot **slot) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < XF_SPARE_SLOT; i++, ++*slot)
        if (XF_LIKELY(!atomic_load(*slot)))
            return true;
    return false;
}

static inline void xf_slot_trade_for_reference(xf_slot *slot, xf_entry *entry) {
    atomic_fetch_add(&entry->references, 1);
    if (atomic_exchange(slot, NULL) != (char *)entry)
        atomic_fetch_sub(&entry->references, 1); /* the one that came with the mark */
}

/* The two ways to end a pin, as an xfetch_record's `release`. */
void xf_slot_release(void *slot);
void xf_entry_release(void *entry);

/* Drops a reference to an abandoned chunk. */
void xf_chunk_release(xf_chunk *chunk);

/* For entries that the index no longer has, turns each slot that holds one into a reference. */
void xf_pins_count_slots(xf_pins *pins, xf_entry *const *entries, size_t count);

#endif

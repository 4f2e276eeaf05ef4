/* How a reader finds an entry and keeps it alive, with no lock and no write outside its own lane.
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
#include "backends/memory/index.h"
#include "base/lanes.h"

#include <stdalign.h>
#include <xfetch/backend.h>

enum {
    XF_LANE_SLOTS = 8,
    /* Never lent out: a reader that has to use it takes a counted reference and empties it. */
    XF_SPARE_SLOT = XF_LANE_SLOTS - 1
};

/* NULL, an entry's address, or that address plus one once marked. */
typedef _Atomic(char *) xf_slot;

typedef struct xf_pins {
    xf_owner owner;
    struct {
        alignas(XF_CACHE_LINE) xf_slot slots[XF_LANE_SLOTS];
    } lane[XF_LANES];
    xf_lanes lanes;
} xf_pins;

/* Advances from a lane's first slot to its first empty one. If there is none, it stops at the spare
 * slot and returns false. */
static XF_ALWAYS_INLINE bool xf_find_empty_slot(xf_slot **slot) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < XF_SPARE_SLOT; i++, ++*slot)
        if (XF_LIKELY(!atomic_load(*slot)))
            return true;
    return false;
}

void xf_slot_trade_for_reference(xf_slot *slot, xf_entry *entry);

/* Returns the entry, with a counted pin for the caller to end, if the slot was marked. */
static inline xf_entry *xf_slot_empty(xf_slot *slot) {
    char *held = atomic_exchange(slot, NULL);
    return XF_UNLIKELY((uintptr_t)held & 1) ? (void *)(held - 1) : NULL;
}

/* The two ways to end a pin, as an xfetch_record's `release`. */
void xf_slot_release(void *slot);
void xf_entry_release(void *entry);

/* The entry that a pin holds, or NULL if the pin is of another kind. */
static inline xf_entry *xf_pinned_entry(const xfetch_record *record) {
    if (record->release != xf_slot_release)
        return record->release == xf_entry_release ? record->pin : NULL;
    char *held = atomic_load((xf_slot *)record->pin);
    return (void *)(held - (uintptr_t)held % 2);
}

/* Drops a reference that has none to the entry's object. */
void xf_entry_release_block(xf_entry *entry);

/* For a stack of entries that the index no longer has, linked by `link.next`, turns each slot that
 * holds one into a reference. */
void xf_pins_count_slots(xf_pins *pins, xf_link *entries);

/* Nearly every lookup ends at the first cell that it tries, and only that much is inline: with no
 * call and no retry, a hit stays in registers. */

typedef enum xf_pinning {
    XF_PINNED,
    XF_NOT_THERE,
    XF_DISTURBED /* by another thread, so try again */
} xf_pinning;

static XF_ALWAYS_INLINE xf_pinning xf_pin_in_slot(xf_slot *slot, xf_cell *cell, xf_entry *entry,
                                                  const void *key, size_t key_size, unsigned usual,
                                                  xfetch_record *record) {
    char *empty = NULL;
    if (XF_UNLIKELY(!atomic_compare_exchange_strong(slot, &empty, (char *)entry)))
        return XF_DISTURBED;
    bool changed = atomic_load(cell) != entry;
    if (XF_UNLIKELY(changed) || XF_UNLIKELY(!xf_entry_has_key(entry, key, key_size))) {
        xf_slot_release(slot);
        return changed ? XF_DISTURBED : XF_NOT_THERE;
    }
    *record = (xfetch_record){xf_entry_use(entry, key_size, usual), entry->record_size,
                              xf_slot_release, slot};
    return XF_PINNED;
}

/* A cell, and the entry that was seen in it. The entry may already be freed. */
typedef struct xf_located {
    xf_cell *cell;
    xf_entry *entry;
} xf_located;

/* Pins the entry's record, if it is still in its cell and has this key. `slots` are a lane's. The
 * `usual` marks are only a guess. */
static XF_ALWAYS_INLINE xf_pinning xf_pin_located(xf_slot *slots, xf_located place, const void *key,
                                                  size_t key_size, unsigned usual,
                                                  xfetch_record *record) {
    xf_cell *cell = place.cell;
    xf_entry *entry = place.entry;
    xf_slot *slot = slots;
    if (XF_LIKELY(xf_find_empty_slot(&slot)))
        return xf_pin_in_slot(slot, cell, entry, key, key_size, usual, record);
    xf_pinning pinning = xf_pin_in_slot(slot, cell, entry, key, key_size, usual, record);
    if (pinning == XF_PINNED) {
        xf_slot_trade_for_reference(slot, entry);
        record->release = xf_entry_release;
        record->pin = entry;
    }
    return pinning;
}

/* Tries every cell that may have the key, and follows writers and splits. */
bool xf_lookup(const xf_index *index, xf_pins *pins, unsigned lane, uint64_t hash, const void *key,
               size_t key_size, xfetch_record *record);

#endif

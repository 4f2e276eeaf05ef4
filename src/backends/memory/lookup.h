/* How a reader finds an entry and pins it. Nearly every lookup ends at the first cell that it
 * tries, and only that much is inline: with no call and no retry, a hit stays in registers. */
#ifndef XF_MEMORY_LOOKUP_H
#define XF_MEMORY_LOOKUP_H

#include "backends/memory/index.h"
#include "backends/memory/pins.h"

#include <xfetch/backend.h>

typedef enum xf_pinning {
    XF_PINNED,
    XF_NOT_THERE,
    XF_DISTURBED /* by another thread, so try again */
} xf_pinning;

static XF_ALWAYS_INLINE xf_pinning xf_pin_in_slot(xf_slot *slot, xf_cell *cell, xf_entry *entry,
                                                  const void *key, size_t key_size,
                                                  xfetch_record *record) {
    if (XF_UNLIKELY(!xf_slot_claim(slot, entry)))
        return XF_DISTURBED;
    bool changed = atomic_load(cell) != entry;
    if (XF_UNLIKELY(changed) || XF_UNLIKELY(!xf_entry_has_key(entry, key, key_size))) {
        xf_slot_release(slot);
        return changed ? XF_DISTURBED : XF_NOT_THERE;
    }
    xf_entry_touch(entry);
    *record = (xfetch_record){entry->key + xf_whole_units(key_size), entry->record_size,
                              xf_slot_release, slot};
    return XF_PINNED;
}

/* A cell, and the entry that was seen in it. The entry may already be freed. */
typedef struct xf_located {
    xf_cell *cell;
    xf_entry *entry;
} xf_located;

/* Pins the entry's record, if it is still in its cell and has this key. */
static XF_ALWAYS_INLINE xf_pinning xf_pin_located(xf_pins *pins, unsigned lane, xf_located place,
                                                  const void *key, size_t key_size,
                                                  xfetch_record *record) {
    xf_cell *cell = place.cell;
    xf_entry *entry = place.entry;
    xf_slot *slot = pins->lane[lane].slots;
    if (XF_LIKELY(xf_find_empty_slot(&slot)))
        return xf_pin_in_slot(slot, cell, entry, key, key_size, record);
    xf_pinning pinning = xf_pin_in_slot(slot, cell, entry, key, key_size, record);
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

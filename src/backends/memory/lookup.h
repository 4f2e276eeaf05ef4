/* How a reader finds an entry and pins it. All of it is inline, since it is most of a hit. */
#ifndef XF_MEMORY_LOOKUP_H
#define XF_MEMORY_LOOKUP_H

#include "backends/memory/index.h"
#include "backends/memory/pins.h"

#include <xfetch/backend.h>

/* Puts an entry that may already be freed in the lane's first empty slot, or else in a spare one.
 */
static XF_ALWAYS_INLINE xf_slot *xf_claim_slot(xf_pins *pins, unsigned lane, xf_entry *entry) {
    xf_slot *slots = pins->lane[lane].slots;
    xf_slot *slot = slots;
    if (XF_LIKELY(xf_slot_claim(slot, entry)))
        return slot;
#pragma GCC unroll 8
    for (slot++; slot < slots + XF_SPARE_SLOT; slot++)
        if (!atomic_load(slot))
            break;
    return XF_LIKELY(xf_slot_claim(slot, entry)) ? slot : xf_pins_claim_spare(pins, lane, entry);
}

static inline bool xf_slot_is_spare(const xf_slot *slot) {
    return (uintptr_t)slot % sizeof(xf_slot[XF_LANE_SLOTS]) == XF_SPARE_SLOT * sizeof *slot;
}

/* Pins whatever the cell holds, and keeps it if it has this key. */
static XF_ALWAYS_INLINE bool xf_pin_cell(xf_pins *pins, unsigned lane, xf_cell *cell,
                                         const void *key, size_t key_size, xfetch_record *record) {
    for (xf_entry *entry = atomic_load(cell); XF_LIKELY(entry); entry = atomic_load(cell)) {
        xf_slot *slot = xf_claim_slot(pins, lane, entry);
        if (XF_UNLIKELY(atomic_load(cell) != entry)) {
            xf_slot_release(slot);
            continue;
        }
        if (XF_UNLIKELY(!xf_entry_has_key(entry, key, key_size))) {
            xf_slot_release(slot);
            break;
        }
        xf_entry_touch(entry);
        *record = (xfetch_record){entry->key + xf_whole_units(key_size), entry->record_size,
                                  xf_slot_release, slot};
        if (XF_UNLIKELY(xf_slot_is_spare(slot))) {
            atomic_fetch_add(&entry->references, 1);
            xf_slot_release(slot);
            record->release = xf_entry_release;
            record->pin = entry;
        }
        return true;
    }
    return false;
}

static XF_ALWAYS_INLINE bool xf_lookup(const xf_index *index, xf_pins *pins, unsigned lane,
                                       uint64_t hash, const void *key, size_t key_size,
                                       xfetch_record *record) {
    xf_probe probe;
    do {
        probe = xf_probe_start(xf_index_segment(index, hash), hash);
        for (xf_cell *cell = xf_probe_next(&probe); XF_LIKELY(cell); cell = xf_probe_next(&probe))
            if (XF_LIKELY(xf_pin_cell(pins, lane, cell, key, key_size, record)))
                return true;
    } while (xf_index_segment(index, hash) != probe.segment);
    return false;
}

#endif

#include "backends/memory/pins.h"

static bool pin_cell(xf_pins *pins, unsigned lane, xf_cell *cell, const void *key, size_t key_size,
                     xfetch_record *record) {
    for (;;) {
        xf_located place = {cell, atomic_load(cell)};
        if (!place.entry)
            return false;
        xf_pinning pinning =
            xf_pin_located(pins->lane[lane].slots, place, key, key_size, 0, record);
        if (pinning != XF_DISTURBED)
            return pinning == XF_PINNED;
        /* A thread that shares this lane may be asleep in its spare slot, so try a neighbour's. */
        lane = xf_lane_next_used(&pins->lanes, lane + 1);
        if (lane == XF_LANES)
            lane = xf_lane_next_used(&pins->lanes, 0);
    }
}

XF_NOINLINE bool xf_lookup(const xf_index *index, xf_pins *pins, unsigned lane, uint64_t hash,
                           const void *key, size_t key_size, xfetch_record *record) {
    xf_probe probe;
    do {
        probe = xf_probe_start(xf_index_segment(index, hash), hash);
        for (xf_cell *cell; xf_probe_next(&probe, &cell);)
            if (pin_cell(pins, lane, cell, key, key_size, record))
                return true;
    } while (xf_index_segment(index, hash) != probe.segment);
    return false;
}

void xf_slot_release(void *slot) {
    xf_entry *entry = xf_slot_empty(slot);
    if (entry)
        xf_entry_release(entry);
}

void xf_slot_trade_for_reference(xf_slot *slot, xf_entry *entry) {
    xf_entry_hold(entry);
    xf_slot_release(slot);
}

void xf_entry_release_block(xf_entry *entry) {
    /* Found first, since the page of an entry with no reference may be trimmed at once. */
    xf_chunk *chunk = xf_chunk_of(entry);
    if (atomic_fetch_sub(&entry->references, 1) == 1)
        xf_chunk_release(chunk);
}

void xf_entry_release(void *entry) {
    xf_object *object = xf_entry_object(entry);
    xf_entry_release_block(entry);
    xf_object_release(object);
}

/* A slot may hold an address that its reader has yet to check, so it is only compared. */
static void hand_over(xf_slot *slot, xf_link *entries) {
    char *held = atomic_load(slot);
    for (xf_link *link = entries; held && link; link = link->next) {
        xf_entry *entry = xf_entry_of(link);
        if (held == (char *)entry) {
            xf_entry_hold(entry);
            if (!atomic_compare_exchange_strong(slot, &held, held + 1))
                xf_entry_release(entry);
            return;
        }
    }
}

void xf_pins_count_slots(xf_pins *pins, xf_link *entries) {
    for (unsigned lane = xf_lane_next_used(&pins->lanes, 0); lane < XF_LANES;
         lane = xf_lane_next_used(&pins->lanes, lane + 1))
        for (unsigned i = 0; i < XF_LANE_SLOTS; i++)
            hand_over(&pins->lane[lane].slots[i], entries);
}

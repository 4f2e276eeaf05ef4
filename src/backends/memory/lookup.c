#include "backends/memory/lookup.h"

static bool pin_cell(xf_pins *pins, unsigned lane, xf_cell *cell, const void *key, size_t key_size,
                     xfetch_record *record) {
    for (;;) {
        xf_located place = {cell, atomic_load(cell)};
        if (!place.entry)
            return false;
        xf_pinning pinning = xf_pin_located(pins, lane, place, key, key_size, record);
        if (pinning != XF_DISTURBED)
            return pinning == XF_PINNED;
        /* A thread that shares this lane may be asleep in its spare slot, so try a neighbour's. */
        lane = xf_lane_next_used(&pins->lanes, lane + 1);
        if (lane == XF_LANES)
            lane = xf_lane_next_used(&pins->lanes, 0);
    }
}

bool xf_lookup(const xf_index *index, xf_pins *pins, unsigned lane, uint64_t hash, const void *key,
               size_t key_size, xfetch_record *record) {
    xf_probe probe;
    do {
        probe = xf_probe_start(xf_index_segment(index, hash), hash);
        for (xf_cell *cell; (cell = xf_probe_next(&probe));)
            if (pin_cell(pins, lane, cell, key, key_size, record))
                return true;
    } while (xf_index_segment(index, hash) != probe.segment);
    return false;
}

#include "backends/memory/pins.h"

xf_pins *xf_pins_new(const xf_allocator *allocator) {
    xf_pins *pins = xf_alloc_lines(allocator, sizeof *pins);
    if (pins) {
        pins->allocator = *allocator;
        atomic_init(&pins->references, 1);
    }
    return pins;
}

void xf_pins_release(xf_pins *pins) {
    if (atomic_fetch_sub(&pins->references, 1) == 1)
        xf_free_lines(&pins->allocator, pins);
}

void xf_slot_release(void *slot) {
    char *held = atomic_exchange((xf_slot *)slot, NULL);
    if (XF_UNLIKELY((uintptr_t)held & 1))
        xf_entry_release(held - 1);
}

void xf_entry_release(void *entry) {
    xf_entry *released = entry;
    /* Found first, since the page of an entry with no reference may be trimmed at once. */
    xf_chunk *chunk = xf_chunk_of(released);
    if (atomic_fetch_sub(&released->references, 1) == 1)
        xf_chunk_release(chunk);
}

void xf_chunk_release(xf_chunk *chunk) {
    if (atomic_fetch_sub(&chunk->references, 1) > 1)
        return;
    xf_pins *owner = chunk->owner;
    xf_chunk_free(owner ? &owner->allocator : NULL, chunk);
    if (owner) /* a draft has none */
        xf_pins_release(owner);
}

/* A slot may hold an address that its reader has yet to check, so it is only compared. */
static void hand_over(xf_slot *slot, xf_entry *const *entries, size_t count) {
    char *held = atomic_load(slot);
    for (size_t i = 0; held && i < count; i++)
        if (held == (char *)entries[i]) {
            atomic_fetch_add(&entries[i]->references, 1);
            if (!atomic_compare_exchange_strong(slot, &held, held + 1))
                atomic_fetch_sub(&entries[i]->references, 1);
            return;
        }
}

void xf_pins_count_slots(xf_pins *pins, xf_entry *const *entries, size_t count) {
    for (unsigned lane = xf_lane_next_used(&pins->lanes, 0); lane < XF_LANES;
         lane = xf_lane_next_used(&pins->lanes, lane + 1))
        for (unsigned i = 0; i < XF_LANE_SLOTS; i++)
            hand_over(&pins->lane[lane].slots[i], entries, count);
}

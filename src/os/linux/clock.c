#include "os/clock.h"

/* A thread that was delayed must not replace a later reading with its own. */
static void raise_to(_Atomic uint64_t *known, uint64_t now) {
    uint64_t before = atomic_load(known);
    while (before < now && !atomic_compare_exchange_weak(known, &before, now))
        continue;
}

uint64_t xf_boot_clock_update(xf_boot_clock *clock, uint64_t tick) {
    uint64_t boot_ns = xf_boot_ns(), steady_ns = xf_now_ns();
    raise_to(&clock->boot_ns, boot_ns);
    raise_to(&clock->lead_ns, boot_ns > steady_ns ? boot_ns - steady_ns : 0);
    atomic_store(&clock->tick, tick);
    return boot_ns;
}

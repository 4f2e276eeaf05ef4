#include "os/clock.h"

uint64_t xf_boot_clock_update(xf_boot_clock *clock, uint64_t tick) {
    uint64_t now_ns = xf_boot_ns();
    uint64_t known_ns = atomic_load(&clock->boot_ns);
    /* A thread that was delayed here must not replace a later reading with its own. */
    while (known_ns < now_ns && !atomic_compare_exchange_weak(&clock->boot_ns, &known_ns, now_ns))
        continue;
    atomic_store(&clock->tick, tick);
    return now_ns;
}

/* The system's clocks, in nanoseconds. None of them is moved by a change of the date. */
#ifndef XF_OS_CLOCK_H
#define XF_OS_CLOCK_H

#include "os/os.h"

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#define XF_NEVER ((uint64_t)INT64_MAX)
#define XF_US ((uint64_t)1000)
#define XF_MS ((uint64_t)1000000)
#define XF_SECOND ((uint64_t)1000000000)

/* How far a coarse clock may be behind its precise one. It lags by a tick, 10 ms at most, and by a
 * few when the kernel misses some. */
#define XF_COARSE_LAG_NS (100 * XF_MS)

static inline uint64_t xf_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * XF_SECOND + (uint64_t)now.tv_nsec;
}

/* Stops at 68 years, which a 32-bit time_t still holds. */
static inline struct timespec xf_timespec(uint64_t ns) {
    uint64_t seconds = ns / XF_SECOND;
    return (struct timespec){.tv_sec = seconds < INT32_MAX ? (time_t)seconds : INT32_MAX,
                             .tv_nsec = (long)(ns % XF_SECOND)};
}

/* A signal may cut it short. It is a cancellation point. */
static inline void xf_sleep_ns(uint64_t span_ns) {
    struct timespec span = xf_timespec(span_ns);
    nanosleep(&span, NULL);
}

/* The clock of every deadline. It may stand still while the machine is suspended. */
static inline uint64_t xf_now_ns(void) {
    return xf_clock_ns(CLOCK_MONOTONIC);
}

/* A cheaper reading of xf_now_ns, which is never ahead of it. */
static inline uint64_t xf_coarse_ns(void) {
#if XF_OS_LINUX
    return xf_clock_ns(CLOCK_MONOTONIC_COARSE);
#else
    return xf_now_ns();
#endif
}

/* A clock that goes on while the machine is suspended. On macOS, CLOCK_MONOTONIC does. */
static inline uint64_t xf_boot_ns(void) {
#ifdef CLOCK_BOOTTIME
    return xf_clock_ns(CLOCK_BOOTTIME);
#else
    return xf_now_ns();
#endif
}

/* The last reading that xf_boot_coarse_ns made. Threads may share one, and then one of them writes
 * it in each tick. Zeroed is ready. */
typedef struct xf_boot_clock {
    _Atomic uint64_t tick;
    _Atomic uint64_t boot_ns; /* never falls, and was read after `tick` began */
} xf_boot_clock;

#if XF_OS_LINUX
uint64_t xf_boot_clock_update(xf_boot_clock *clock, uint64_t tick);
#endif

/* A cheaper reading of xf_boot_ns, which is never ahead of it. Linux has no such clock. But its
 * coarse date changes with each tick and after a suspension, so a reading is reused until then. */
static inline uint64_t xf_boot_coarse_ns(xf_boot_clock *clock) {
#if XF_OS_LINUX
    uint64_t tick = xf_clock_ns(CLOCK_REALTIME_COARSE);
    if (__builtin_expect(atomic_load(&clock->tick) != tick, 0))
        return xf_boot_clock_update(clock, tick);
    return atomic_load(&clock->boot_ns);
#else
    (void)clock;
    return xf_boot_ns();
#endif
}

#endif

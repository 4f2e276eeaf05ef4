/* The system's clocks, in nanoseconds. None of them is moved by a change of the date. */
#ifndef XF_OS_CLOCK_H
#define XF_OS_CLOCK_H

#include "os/os.h"

#include <stdatomic.h>
#include <stdbool.h>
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
    _Atomic uint64_t lead_ns; /* the least by which that clock is ahead of xf_now_ns */
} xf_boot_clock;

/* A cheap number that changes with each tick of the system's clock, and after a suspension. Linux
 * has no coarse form of xf_boot_ns, so a reading of that is reused until this changes. */
static inline uint64_t xf_coarse_tick(void) {
#if XF_OS_LINUX
    struct timespec date;
    clock_gettime(CLOCK_REALTIME_COARSE, &date);
    return (uint64_t)date.tv_sec + (uint64_t)date.tv_nsec;
#else
    return 0;
#endif
}

static inline bool xf_boot_clock_is_current(xf_boot_clock *clock, uint64_t tick) {
    return XF_OS_LINUX && atomic_load(&clock->tick) == tick;
}

/* Returns the new reading. */
#if XF_OS_LINUX
uint64_t xf_boot_clock_update(xf_boot_clock *clock, uint64_t tick);
#else
#define xf_boot_clock_update(clock, tick) ((void)(clock), (void)(tick), xf_boot_ns())
#endif

/* A cheaper reading of xf_boot_ns, which is never ahead of it. */
static inline uint64_t xf_boot_coarse_ns(xf_boot_clock *clock) {
    uint64_t tick = xf_coarse_tick();
    return xf_boot_clock_is_current(clock, tick) ? atomic_load(&clock->boot_ns)
                                                 : xf_boot_clock_update(clock, tick);
}

/* What xf_boot_ns was when xf_now_ns gave `now_ns` a moment ago. It spares a second precise clock.
 */
static inline uint64_t xf_boot_at(xf_boot_clock *clock, uint64_t now_ns) {
    if (!XF_OS_LINUX)
        return xf_boot_coarse_ns(clock);
    xf_boot_coarse_ns(clock); /* which brings the lead up to date */
    return now_ns + atomic_load(&clock->lead_ns);
}

#endif

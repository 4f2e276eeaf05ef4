/* One thread, started on demand, that fires timers and sleeps in between. */
#ifndef XF_BASE_TIMERS_H
#define XF_BASE_TIMERS_H

#include "base/clock.h"
#include "base/heap.h"
#include "base/monitor.h"

enum {
    XF_TIMERS_AT_ONCE = 128
};

/* Start it zeroed, but for `fire`. Cancel it before freeing it. */
typedef struct xf_timer {
    xf_deadline deadline;
    /* Gets timers that are due together and share it, with no lock held. It may set them again. */
    void (*fire)(struct xf_timer *const *timers, size_t count);
    bool firing, cancelling;
} xf_timer;

typedef struct xf_timers {
    xf_monitor monitor; /* guards the rest, and the timers */
    xf_heap heap;
    uint64_t asleep_until_ns;
    bool started, stopping;
    pthread_t thread;
} xf_timers;

void xf_timers_init(xf_timers *timers);

/* Joins the thread. Timers still set never fire. */
void xf_timers_stop(xf_timers *timers);

/* These two return false when the thread cannot be started. */
bool xf_timers_prepare(xf_timers *timers);
bool xf_timers_set(xf_timers *timers, xf_timer *timer, uint64_t at_ns);

/* Waits for a firing to end, so it must not be called from one. */
void xf_timers_cancel(xf_timers *timers, xf_timer *timer);

#endif

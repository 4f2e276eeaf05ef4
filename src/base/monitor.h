/* A mutex, and the threads that sleep until what it guards has changed. This is how every thread in
 * the core waits for another. A sleeper brings its own condition variable, so a monitor that nobody
 * waits on costs nothing to set up and has nothing to free. */
#ifndef XF_BASE_MONITOR_H
#define XF_BASE_MONITOR_H

#include "os/thread.h"

#include <stddef.h>

typedef struct xf_monitor {
    pthread_mutex_t mutex;
    struct xf_sleeper *sleepers;
} xf_monitor;

static inline void xf_monitor_init(xf_monitor *monitor) {
    *monitor = (xf_monitor){PTHREAD_MUTEX_INITIALIZER, NULL};
}

static inline void xf_monitor_lock(xf_monitor *monitor) {
    pthread_mutex_lock(&monitor->mutex);
}

static inline void xf_monitor_unlock(xf_monitor *monitor) {
    pthread_mutex_unlock(&monitor->mutex);
}

/* The rest need the mutex. */

/* Sleeps once, until woken or until `deadline_ns`, and perhaps for no reason. It is a cancellation
 * point, and a cancelled thread has the mutex again when its cleanup handlers run. */
void xf_monitor_wait(xf_monitor *monitor, uint64_t deadline_ns);

void xf_monitor_wake_one(xf_monitor *monitor);
void xf_monitor_wake_all(xf_monitor *monitor);

#endif

/* Wakes this process's waiters when another process frees a lease.
 *
 * Keys fall into 64 classes by their hash. A process with a waiter sets the class's bit in the
 * region, and its thread sleeps on `releases`. A writer that frees a lease makes a system call only
 * if that bit is set. The thread then wakes the waiters of each key whose holder has changed. */
#ifndef XF_SHM_WATCHER_H
#define XF_SHM_WATCHER_H

#include "backends/shm/index.h"
#include "base/list.h"

#include <xfetch/backend.h>

enum {
    XF_WATCH_CLASSES = 64
};

typedef struct xf_watcher {
    const xf_region *region;
    const xfetch_host *host;
    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    pthread_t thread;
    bool started, stopping;
    size_t count;
    xf_link watches[XF_WATCH_CLASSES];
} xf_watcher;

void xf_watcher_init(xf_watcher *watcher, const xf_region *region, const xfetch_host *host);
void xf_watcher_after_fork(xf_watcher *watcher);
void xf_watcher_stop(xf_watcher *watcher);

/* Starts the thread if need be. Without memory or a thread it does nothing, and waiters poll. */
void xf_watcher_add(xf_watcher *watcher, const xf_shm_key *key);

static inline uint64_t xf_watch_bit(uint64_t hash) {
    return (uint64_t)1 << hash % XF_WATCH_CLASSES;
}

/* Tells every process that leases have been freed in the classes of `bits`. */
void xf_shm_announce(const xf_region *region, uint64_t bits);

#endif

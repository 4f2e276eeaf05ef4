/* Wakes this process's waiters when another process frees a lease.
 *
 * Keys fall into 64 classes by their hash. A process with a waiter sets the class's bit in the
 * region, and its thread sleeps on `releases`. A writer that frees a lease makes a system call only
 * if that bit is set. The thread then wakes the waiters of each key whose holder has changed. */
#ifndef XF_SHM_WATCHER_H
#define XF_SHM_WATCHER_H

#include "backends/shm/path.h"
#include "base/table.h"

typedef struct xf_watcher {
    xf_shm_path *path;
    xf_allocator allocator;
    atomic_bool failing;   /* the last watch lacked memory or a thread, so waiters must poll */
    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    pthread_t thread;
    bool started, stopping;
    xf_region *asleep; /* on whose `releases` the thread sleeps, or NULL */
    xf_table watches;
    uint64_t classes; /* the bits of the watches */
} xf_watcher;

/* Also for a forked child, which loses the parent's watches. */
void xf_watcher_init(xf_watcher *watcher, xf_shm_path *path, xf_allocator allocator);
void xf_watcher_stop(xf_watcher *watcher);

/* Starts the thread if need be. A wake follows, even if the lease has been freed already. */
void xf_watcher_add(xf_watcher *watcher, const void *key, size_t key_size);

static inline uint64_t xf_watch_bit(uint64_t hash) {
    return (uint64_t)1 << hash % 64;
}

/* Tells every process that leases have been freed in the classes of `bits`. */
void xf_shm_announce(const xf_region *region, uint64_t bits);

#endif

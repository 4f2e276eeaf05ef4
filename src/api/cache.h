/* A cache, and the guard that every call but a hit holds while it uses one. */
#ifndef XF_API_CACHE_H
#define XF_API_CACHE_H

#include "base/fork.h"
#include "base/workers.h"
#include "engine/engine.h"

/* The work that nobody waits for. See background.h. */
typedef struct xf_background {
    xf_workers workers;
    atomic_size_t backlog; /* refreshes that have yet to start their callback */

    pthread_mutex_t mutex; /* guards the rest, and the tasks' states; taken after a driver's */
    pthread_cond_t drained;
    xf_link line; /* tasks that hold nothing, and wait for their turn */
    size_t unfinished, active;
    uint64_t callback_ns; /* a running average */
} xf_background;

/* The keys that are kept warm. See schedule.c. */
typedef struct xf_schedules {
    pthread_mutex_t
        mutex; /* guards the rest, and each schedule's flags; taken before the timers' */
    pthread_cond_t callback_ended;
    xf_table table;
} xf_schedules;

struct xfetch_cache {
    xf_fork_guard fork;
    xf_engine engine;
    xf_background background;
    xf_schedules schedules;
};

/* Sets up what lies outside the engine: at open, and again in a forked child. */
void xf_cache_start(xfetch_cache *cache);

/* Rebuilds the cache if this process has been forked since its last use. */
void xf_cache_recover(xfetch_cache *cache);

/* A call in progress. Close waits for it, and cancellation is held for as long as it lasts. */
typedef struct xf_guard {
    xfetch_cache *cache;
    unsigned lane, generation;
    int cancel_state;
} xf_guard;

/* On XFETCH_CLOSED there is nothing to leave. */
xfetch_status xf_enter(xfetch_cache *cache, xf_guard *guard);
void xf_leave(const xf_guard *guard);

/* Returns once no guard is held. */
void xf_await_calls(xfetch_cache *cache);

/* Makes a NULL key of no bytes into an empty one. */
static inline xfetch_status xf_check_key(const void **key, size_t key_size) {
    if (!*key && key_size > 0)
        return XFETCH_INVALID;
    if (!*key)
        *key = "";
    return key_size > XFETCH_MAX_KEY_SIZE ? XFETCH_TOO_LARGE : XFETCH_OK;
}

/* Begins most calls: checks the cache, copies the policy, and checks and hashes the key. */
xfetch_status xf_check_call(xfetch_cache *cache, const void *data, size_t size,
                            const xfetch_policy *given, xf_key *key, xfetch_policy *policy);

#endif

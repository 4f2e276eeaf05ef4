/* The state that a cache's requests share. Their keys are in the store's table of keys in progress,
 * whose mutexes are never held across I/O or a recompute.
 *
 * Lock order: a shard, the limits or the polls, then a caller's own (inside its `wake`). */
#ifndef XF_ENGINE_ENGINE_H
#define XF_ENGINE_ENGINE_H

#include "base/fork.h"
#include "limits/limits.h"
#include "store/store.h"

enum {
    XF_INSTANTS = 512
};

/* What one thread writes on a hit or a quick miss. Atomic because stats and close read it. */
typedef struct xf_lane_state {
    alignas(XF_CACHE_LINE) xf_boot_clock clock;
    _Atomic uint64_t hits;
    _Atomic uint64_t near_hits; /* which `hits` leaves out */
    _Atomic uint64_t draws;     /* a random stream; 0 until its first use */
    atomic_size_t calls;        /* in progress, which close waits for */
    _Atomic uint64_t misses, recomputes, recompute_ns;
    _Atomic uint64_t quick_jobs; /* in the histogram's first bucket */
} xf_lane_state;

typedef struct xf_engine {
    xf_fork_guard fork;
    xf_store store;

    /* A forked child starts these afresh. */
    alignas(XF_CACHE_LINE) atomic_bool closing;
    alignas(XF_CACHE_LINE) _Atomic uint64_t seeds;
    atomic_size_t waiters;
    atomic_size_t queued_waiters; /* on workers, which max_waiters does not refuse */
    xf_mutex polls_mutex;         /* guards all up to `sentries`; see polls.h */
    size_t pollers, eager_pollers, parties;
    size_t arrivals, largest_crowd; /* of eager pollers */
    uint64_t rounds_paid_ns;        /* when the rounds of polls so far are within their rate */
    xf_link sentries;
    atomic_size_t stuck_jobs;               /* on workers, and without the right to store */
    _Atomic uint64_t dropped_jobs;          /* that began, and that the histogram leaves out */
    _Atomic uint64_t instants[XF_INSTANTS]; /* see count_repeat in result.c */
    xf_limits limits;
    xf_lane_state lane[XF_LANES];
} xf_engine;

/* Sets up a zeroed engine whose store is ready. */
void xf_engine_init(xf_engine *engine);

/* Starts afresh in a forked child. The parent's requests and locks are left behind, untouched. */
void xf_engine_after_fork(xf_engine *engine);

/* Once no request is left. Closes the backend. */
void xf_engine_destroy(xf_engine *engine);

void xf_engine_stats(xf_engine *engine, xfetch_counters *counters);

/* Uniform in (0,1], from the calling thread's own stream. */
double xf_engine_draw(xf_engine *engine);

static inline xf_env *xf_env_of(xf_engine *engine) {
    return &engine->store.env;
}

static XF_ALWAYS_INLINE unsigned xf_own_lane(xf_engine *engine) {
    return xf_lane(engine->store.env.lanes);
}

/* The time for a hit, when its lane's clock is not current. Under a fake clock it never is. */
uint64_t xf_engine_coarse_ns(xf_engine *engine, xf_boot_clock *clock, uint64_t tick);

/* In memory, one reading of a precise clock gives both times. */
static inline xf_time xf_engine_now(xf_engine *engine) {
    if (!engine->store.backend.memory || engine->store.env.config.now_ns)
        return xf_backend_now(&engine->store.backend);
    uint64_t now_ns = xf_now_ns();
    return (xf_time){now_ns, xf_boot_at(&engine->lane[xf_own_lane(engine)].clock, now_ns)};
}

/* Adds to a counter of the calling thread's lane. */
static XF_ALWAYS_INLINE void xf_lane_add(_Atomic uint64_t *counter, unsigned lane, uint64_t more) {
    /* Relaxed: a count orders nothing. A lane's only thread needs no locked instruction. */
    if (XF_LIKELY(lane < XF_OWN_LANES))
        atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + more,
                              memory_order_relaxed);
    else
        atomic_fetch_add(counter, more);
}

#endif

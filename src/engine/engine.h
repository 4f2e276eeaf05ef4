/* The state that a cache's requests share. Keys are spread over shards, each with one mutex, which
 * is never held across I/O or a recompute.
 *
 * Lock order: a shard, the permits, then a caller's own (inside its `wake`). */
#ifndef XF_ENGINE_ENGINE_H
#define XF_ENGINE_ENGINE_H

#include "engine/admission.h"
#include "store/store.h"

typedef struct xf_shard {
    alignas(XF_CACHE_LINE) xf_mutex mutex; /* guards the rest, and its requests' flights */
    xf_table requests;                     /* those that lead a flight or are reserved */
    uint64_t sequence;                     /* orders the events of rule 4 */
    xfetch_counters counters;
} xf_shard;

/* What one thread writes on a hit. Atomic only because stats and close read it. */
typedef struct xf_lane_state {
    alignas(XF_CACHE_LINE) _Atomic uint64_t hits;
    _Atomic uint64_t near_hits; /* which `hits` leaves out */
    _Atomic uint64_t draws;     /* a random stream; 0 until its first use */
    atomic_size_t calls;        /* in progress, which close waits for */
} xf_lane_state;

typedef struct xf_engine {
    xf_store store;

    /* A forked child starts these afresh. */
    alignas(XF_CACHE_LINE) atomic_bool closing;
    alignas(XF_CACHE_LINE) _Atomic uint64_t seeds;
    _Atomic uint64_t misses, refusals; /* counted outside any step */
    atomic_size_t pollers;             /* requests that wait for other processes */
    atomic_size_t stuck_jobs;          /* on workers, and without the right to store */
    xf_admission admission;
    xf_shard shards[XF_SHARDS];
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

/* Whether a fresh record's reader should refresh it. Draws only when a draw could win. */
bool xf_wins_draw(xf_engine *engine, const xfetch_policy *policy, const xf_view *view,
                  uint64_t now_ns);

/* Whether a policy's refreshes leave the caller's thread. */
static inline bool xf_in_background(const xf_engine *engine, const xfetch_policy *policy) {
    return policy->strategy & XFETCH_BACKGROUND && engine->store.config.workers > 0;
}

/* Adds one to a counter of the calling thread's lane. */
static XF_ALWAYS_INLINE void xf_lane_count(_Atomic uint64_t *counter, unsigned lane) {
    /* Relaxed: a count orders nothing. A lane's only thread needs no locked instruction. */
    if (XF_LIKELY(lane < XF_OWN_LANES))
        atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
                              memory_order_relaxed);
    else
        atomic_fetch_add(counter, 1);
}

#endif

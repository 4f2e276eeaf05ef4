#include "engine/engine.h"

static void start(xf_engine *engine, uint64_t seed) {
    if (seed == 0)
        xf_random_secrets(&seed, 1);
    atomic_init(&engine->seeds, seed);
    xf_list_init(&engine->sentries);
    xf_limits_init(&engine->limits, &engine->store.leases);
}

void xf_engine_init(xf_engine *engine) {
    start(engine, engine->store.env.config.seed);
    xf_store_attach(&engine->store);
}

/* A child draws from the system even under a fixed seed, or siblings would refresh in step. */
void xf_engine_after_fork(xf_engine *engine) {
    size_t changing = offsetof(xf_engine, closing);
    memset((char *)engine + changing, 0, sizeof *engine - changing);
    start(engine, 0);
    xf_store_after_fork(&engine->store);
}

void xf_engine_destroy(xf_engine *engine) {
    xf_limits_close(&engine->limits);
    xf_store_destroy(&engine->store);
}

/* Jobs that have ended are read before those that have begun, so none seems to end unbegun. */
void xf_engine_stats(xf_engine *engine, xfetch_counters *counters) {
    *counters = (xfetch_counters){.struct_size = sizeof *counters,
                                  .waiting = atomic_load(&engine->waiters) +
                                             atomic_load(&engine->queued_waiters)};
    xf_store_stats(&engine->store, counters);
    for (const xf_lane_state *lane = engine->lane; lane < engine->lane + XF_LANES; lane++) {
        counters->recompute_histogram[0] += atomic_load(&lane->quick_jobs);
        counters->recompute_ns += atomic_load(&lane->recompute_ns);
    }
    uint64_t ended = atomic_load(&engine->dropped_jobs);
    for (size_t i = 0; i < XFETCH_HISTOGRAM_SIZE; i++)
        ended += counters->recompute_histogram[i];
    for (const xf_lane_state *lane = engine->lane; lane < engine->lane + XF_LANES; lane++) {
        counters->hits += atomic_load(&lane->hits);
        counters->near_hits += atomic_load(&lane->near_hits);
        counters->misses += atomic_load(&lane->misses);
        counters->recomputes += atomic_load(&lane->recomputes);
    }
    counters->hits += counters->near_hits;
    counters->recomputing = xf_span(ended, counters->recomputes);
}

/* Streams are seeded in order of first use, so a seed fixes the draws of a single thread. */
double xf_engine_draw(xf_engine *engine) {
    /* Relaxed, pairing with nothing: threads that share a lane may at worst repeat a draw. */
    _Atomic uint64_t *draws = &engine->lane[xf_own_lane(engine)].draws;
    uint64_t state = atomic_load_explicit(draws, memory_order_relaxed);
    if (state == 0) {
        uint64_t seed = atomic_fetch_add(&engine->seeds, UINT64_C(1) << 32);
        state = xf_random_next(&seed);
    }
    double draw = xf_random_unit(xf_random_next(&state));
    atomic_store_explicit(draws, state, memory_order_relaxed);
    return draw;
}

XF_NOINLINE uint64_t xf_engine_coarse_ns(xf_engine *engine, xf_boot_clock *clock, uint64_t tick) {
    return xf_env_of(engine)->config.now_ns ? xf_backend_now_ns(&engine->store.backend)
                                            : xf_boot_clock_update(clock, tick);
}

#include "engine/engine.h"

#include "engine/policy.h"

static void start(xf_engine *engine, uint64_t seed) {
    if (seed == 0)
        xf_random_secrets(&seed, 1);
    atomic_init(&engine->seeds, seed);
    xf_admission_init(&engine->admission, &engine->store.config);
    for (size_t i = 0; i < XF_SHARDS; i++)
        xf_table_init(&engine->shards[i].requests);
}

void xf_engine_init(xf_engine *engine) {
    start(engine, engine->store.config.seed);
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
    xf_store_destroy(&engine->store);
    for (size_t i = 0; i < XF_SHARDS; i++)
        xf_table_destroy(&engine->shards[i].requests, &engine->store.allocator);
}

/* Every field from `hits` on is a uint64_t. */
static void add_counters(xfetch_counters *sum, const xfetch_counters *more) {
    for (size_t at = offsetof(xfetch_counters, hits); at < sizeof *sum; at += sizeof(uint64_t))
        *(uint64_t *)(void *)((char *)sum + at) +=
            *(const uint64_t *)(const void *)((const char *)more + at);
}

void xf_engine_stats(xf_engine *engine, xfetch_counters *counters) {
    const xf_admission *admission = &engine->admission;
    *counters = (xfetch_counters){.struct_size = sizeof *counters,
                                  .misses = atomic_load(&engine->misses),
                                  .refusals = atomic_load(&engine->refusals),
                                  .waiting = atomic_load(&admission->waiters) +
                                             atomic_load(&admission->queued_waiters)};
    for (size_t i = 0; i < XF_LANES; i++) {
        counters->hits += atomic_load(&engine->lane[i].hits);
        counters->near_hits += atomic_load(&engine->lane[i].near_hits);
    }
    counters->hits += counters->near_hits;
    for (size_t i = 0; i < XF_SHARDS; i++) {
        xf_lock(&engine->shards[i].mutex);
        add_counters(counters, &engine->shards[i].counters);
        xf_unlock(&engine->shards[i].mutex);
    }
    xf_store_stats(&engine->store, counters);
}

/* Streams are seeded in order of first use, so a seed fixes the draws of a single thread. */
double xf_engine_draw(xf_engine *engine) {
    /* Relaxed, pairing with nothing: threads that share a lane may at worst repeat a draw. */
    _Atomic uint64_t *draws = &engine->lane[xf_lane(engine->store.lanes)].draws;
    uint64_t state = atomic_load_explicit(draws, memory_order_relaxed);
    if (state == 0) {
        uint64_t seed = atomic_fetch_add(&engine->seeds, UINT64_C(1) << 32);
        state = xf_random_next(&seed);
    }
    double draw = xf_random_unit(xf_random_next(&state));
    atomic_store_explicit(draws, state, memory_order_relaxed);
    return draw;
}

bool xf_wins_draw(xf_engine *engine, const xfetch_policy *policy, const xf_view *view,
                  uint64_t now_ns) {
    uint64_t left_ns = xf_view_left_ns(view, now_ns);
    uint64_t age_ns = xf_span(xf_record_written_ns(view->header), now_ns);
    return !xf_too_young_to_refresh(policy, age_ns, left_ns) &&
           xf_may_refresh_early(policy, view->header, left_ns) &&
           xf_refreshes_early(policy, view->header, left_ns, xf_engine_draw(engine));
}

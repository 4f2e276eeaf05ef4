#include "api/cache.h"

#include "engine/policy.h"

void xf_cache_start(xfetch_cache *cache) {
    const xf_store *store = &cache->engine.store;
    xf_background *background = &cache->background;
    *background = (xf_background){.mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_workers_init(&background->workers, "xfetch-worker",
                    store->config.workers ? store->config.workers : 1, &store->allocator);
    xf_cond_init(&background->drained);
    xf_list_init(&background->line);

    cache->schedules.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    xf_cond_init(&cache->schedules.callback_ended);
    xf_table_init(&cache->schedules.table);
}

static void rebuild(void *arg) {
    xfetch_cache *cache = arg;
    int cancel_state = xf_cancel_hold();
    xf_cache_start(cache);
    xf_engine_after_fork(&cache->engine);
    xf_cancel_restore(cancel_state);
}

void xf_cache_recover(xfetch_cache *cache) {
    if (!xf_fork_unchanged(&cache->fork))
        xf_fork_recover(&cache->fork, rebuild, cache);
}

xfetch_status xf_enter(xfetch_cache *cache, xf_guard *guard) {
    int cancel_state = xf_cancel_hold();
    xf_cache_recover(cache);
    xf_engine *engine = &cache->engine;
    *guard = (xf_guard){cache, xf_lane(engine->store.lanes), cache->fork.generation, cancel_state};
    atomic_fetch_add(&engine->lane[guard->lane].calls, 1);
    if (!atomic_load(&engine->closing))
        return XFETCH_OK;
    xf_leave(guard);
    return XFETCH_CLOSED;
}

void xf_leave(const xf_guard *guard) {
    if (!xf_forked_since(&guard->cache->fork, guard->generation))
        atomic_fetch_sub(&guard->cache->engine.lane[guard->lane].calls, 1);
    xf_cancel_restore(guard->cancel_state);
}

/* It polls, because a call that signalled its end would touch a cache that may already be freed. */
void xf_await_calls(xfetch_cache *cache) {
    for (size_t lane = 0; lane < XF_LANES; lane++)
        for (uint64_t pause_ns = 50 * XF_US; atomic_load(&cache->engine.lane[lane].calls) > 0;
             pause_ns = xf_min(2 * pause_ns, 5 * XF_MS))
            xf_sleep_ns(pause_ns);
}

xfetch_status xf_check_call(xfetch_cache *cache, const void *data, size_t size,
                            const xfetch_policy *given, xf_key *key, xfetch_policy *policy) {
    if (!cache || !xf_policy_read(given, policy))
        return XFETCH_INVALID;
    xfetch_status status = xf_check_key(&data, size);
    if (status == XFETCH_OK)
        *key = xf_store_key(&cache->engine.store, data, size);
    return status;
}

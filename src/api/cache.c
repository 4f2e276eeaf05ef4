#include "api/cache.h"

#include "base/message.h"
#include "base/options.h"
#include "base/sized.h"
#include "engine/flight.h"

/* ---- Calls ---- */

static void rebuild(void *arg) {
    xfetch_cache *cache = arg;
    int cancel_state = xf_cancel_hold();
    atomic_store(&cache->references, 1);
    xf_scheduler_init(&cache->scheduler, &cache->engine);
    xf_engine_after_fork(&cache->engine);
    xf_cancel_restore(cancel_state);
}

void xf_cache_recover(xfetch_cache *cache) {
    if (XF_UNLIKELY(!xf_fork_unchanged(&cache->engine.fork)))
        xf_fork_recover(&cache->engine.fork, rebuild, cache);
}

xfetch_status xf_enter(xfetch_cache *cache, xf_guard *guard) {
    int cancel_state = xf_cancel_hold();
    xf_cache_recover(cache);
    xf_engine *engine = &cache->engine;
    *guard = (xf_guard){cache, xf_own_lane(engine), engine->fork.generation, cancel_state};
    atomic_fetch_add(&engine->lane[guard->lane].calls, 1);
    if (!atomic_load(&engine->closing))
        return XFETCH_OK;
    xf_leave(guard);
    return XFETCH_CLOSED;
}

void xf_leave(const xf_guard *guard) {
    xf_engine *engine = &guard->cache->engine;
    xf_objects_tidy(&engine->store.objects);
    if (!xf_forked_since(&engine->fork, guard->generation))
        atomic_fetch_sub(&engine->lane[guard->lane].calls, 1);
    xf_cancel_restore(guard->cancel_state);
}

/* It polls, because a call that signalled its end would touch a cache that may already be freed. */
static void await_calls(xfetch_cache *cache) {
    for (size_t lane = 0; lane < XF_LANES; lane++)
        for (uint64_t pause_ns = 50 * XF_US; atomic_load(&cache->engine.lane[lane].calls) > 0;
             pause_ns = xf_min(2 * pause_ns, 5 * XF_MS))
            xf_sleep_ns(pause_ns);
}

xfetch_status xf_check_call(xfetch_cache *cache, const void *data, size_t size,
                            const xfetch_policy *given, xf_key *key, xfetch_policy *policy) {
    if (!xf_policy_read(given, policy))
        return XFETCH_INVALID;
    return xf_name_is_too_long(policy->origin) ? XFETCH_TOO_LARGE
                                               : xf_check_key(cache, data, size, key);
}

/* ---- Opening and closing ---- */

static const char *methods_fault(const xfetch_backend_methods *methods) {
    if (!methods->get || !methods->set || !methods->remove)
        return "backend lacks one of get, set and remove";
    int leases = !!methods->acquire + !!methods->renew + !!methods->commit + !!methods->expire;
    if (leases != 0 && leases != 4)
        return "backend needs all of acquire, renew, commit and expire, or none";
    if ((methods->perform && !methods->acquire) || (methods->submit && !methods->perform))
        return "backend needs leases for perform, and perform for submit";
    return NULL;
}

static const char *config_fault(const xfetch_config *config) {
    if (!config->allocate != !config->deallocate)
        return "allocate and deallocate must be given together";
    return xf_options_fault(config);
}

/* Reads what can be trusted of both structs, so that a refused backend can still be closed. */
static const char *read_config(const xfetch_config *given, xfetch_config *config,
                               xfetch_backend_methods *methods) {
    bool sized = xf_sized_read(config, sizeof *config, given);
    if (!sized)
        config->backend = given->backend;
    xfetch_backend *backend = config->backend;
    if (backend &&
        (!backend->methods || !xf_sized_read(methods, sizeof *methods, backend->methods)))
        return "backend has no methods, or their struct_size is wrong";
    if (!sized)
        return "struct_size is wrong: start from XFETCH_CONFIG_INIT";
    if (methods->configure)
        methods->configure(backend, config);
    const char *fault = config_fault(config);
    return fault || !backend ? fault : methods_fault(methods);
}

static xfetch_cache *create(const xfetch_config *config, const xfetch_backend_methods *methods) {
    xf_allocator allocator = xf_allocator_of(config);
    xfetch_cache *cache = xf_alloc_lines(&allocator, sizeof *cache);
    if (cache && xf_fork_guard_init(&cache->engine.fork)) {
        if (xf_store_init(&cache->engine.store, config, methods, xf_flights_wake)) {
            xf_fork_guard_pointer(&cache->engine.fork, cache->engine.store.backend.memory);
            atomic_init(&cache->references, 1);
            xf_scheduler_init(&cache->scheduler, &cache->engine);
            xf_engine_init(&cache->engine);
            return cache;
        }
        xf_fork_guard_destroy(&cache->engine.fork);
    }
    xf_free_lines(&allocator, cache);
    return NULL;
}

xfetch_status xfetch_open(const xfetch_config *config, xfetch_cache **cache, xfetch_error *error) {
    xfetch_config full = XFETCH_CONFIG_INIT;
    xfetch_backend_methods methods = {0};
    const char *fault = read_config(config, &full, &methods);
    if (!fault && !cache)
        fault = "cache must not be NULL";

    int cancel_state = xf_cancel_hold();
    xfetch_cache *opened = fault ? NULL : create(&full, &methods);
    if (!opened && methods.close)
        methods.close(full.backend);
    xf_cancel_restore(cancel_state);

    if (cache)
        *cache = opened;
    if (fault)
        return xf_fail(error, XFETCH_INVALID, "%s", fault);
    return opened ? xf_fail(error, XFETCH_OK, "%s", "")
                  : xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
}

void xf_cache_release(xfetch_cache *cache) {
    if (atomic_fetch_sub(&cache->references, 1) > 1)
        return;
    xf_engine_destroy(&cache->engine);
    xf_fork_guard_destroy(&cache->engine.fork);
    xf_allocator allocator = cache->engine.store.env.allocator;
    xf_free_lines(&allocator, cache);
}

/* A callback gets here by calling exit, and the close would wait for that very callback. */
void xfetch_close(xfetch_cache *cache) {
    if (!cache || xf_is_in_blocking_callback(&cache->engine))
        return;
    int cancel_state = xf_cancel_hold();
    xf_cache_recover(cache);
    xf_fork_divert(&cache->engine.fork);
    xf_flights_close(&cache->engine);
    await_calls(cache);
    xf_scheduler_close(&cache->scheduler);
    xf_cache_release(cache);
    xf_cancel_restore(cancel_state);
}

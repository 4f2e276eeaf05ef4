#include "api/cache.h"

#include "base/message.h"
#include "base/sized.h"
#include "engine/policy.h"

enum {
    MAX_WORKERS = 1024,
    IO_THREADS = 8
};

static const char *methods_fault(const xfetch_backend_methods *methods) {
    if (!methods->get || !methods->set || !methods->remove)
        return "backend lacks one of get, set and remove";
    int leases = !!methods->acquire + !!methods->renew + !!methods->commit + !!methods->expire;
    if (leases != 0 && leases != 4)
        return "backend needs all of acquire, renew, commit and expire, or none";
    return NULL;
}

/* Reads as much as can be trusted of both structs, so that a refused backend can still be closed.
 */
static const char *read_config(const xfetch_config *given, xfetch_config *config,
                               xfetch_backend_methods *methods) {
    bool sized = xf_sized_read(config, sizeof *config, given);
    if (!sized)
        config->backend = given->backend;
    const xfetch_backend *backend = config->backend;
    if (backend &&
        (!backend->methods || !xf_sized_read(methods, sizeof *methods, backend->methods)))
        return "backend has no methods, or their struct_size is wrong";
    if (!sized)
        return "struct_size is wrong: start from XFETCH_CONFIG_INIT";
    if (config->memory_bytes == 0)
        return "memory_bytes must not be 0";
    if (config->workers > MAX_WORKERS)
        return "workers must be 1024 at most";
    if (!config->allocate != !config->deallocate)
        return "allocate and deallocate must be given together";
    return backend ? methods_fault(methods) : NULL;
}

/* Everything outside the engine that a fork must renew. */
static void start(xfetch_cache *cache) {
    const xf_engine *engine = &cache->engine;
    unsigned workers = engine->config.workers;
    xf_workers_init(&cache->recomputers, "xfetch-worker", workers ? workers : 1,
                    &engine->allocator);
    xf_workers_init(&cache->io, "xfetch-io", IO_THREADS, &engine->allocator);
    atomic_init(&cache->backlog, 0);
    xf_schedules_init(&cache->schedules);
}

static xfetch_cache *create(xfetch_config *config, xfetch_backend_methods *methods) {
    xf_memory *memory = NULL;
    if (!config->backend) {
        config->backend = xf_memory_open(config);
        if (!config->backend)
            return NULL;
        *methods = *config->backend->methods;
        memory = XF_CONTAINER(config->backend, xf_memory, backend);
    }
    xf_allocator allocator = xf_allocator_of(config);
    xfetch_cache *cache = xf_alloc_lines(&allocator, sizeof *cache);
    if (!cache || !xf_fork_guard_init(&cache->guard)) {
        xf_free_lines(&allocator, cache);
        return NULL;
    }
    cache->quick = config->now_ns ? NULL : memory;
    xf_engine_init(&cache->engine, config, methods, memory ? &memory->pins->lanes : &cache->lanes,
                   memory != NULL);
    start(cache);
    return cache;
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

static void rebuild(void *arg) {
    xfetch_cache *cache = arg;
    xf_engine_after_fork(&cache->engine);
    start(cache);
}

static void recover(xfetch_cache *cache) {
    if (!xf_fork_unchanged(&cache->guard))
        xf_fork_recover(&cache->guard, rebuild, cache);
}

/* Polls, because a call that signalled its end would touch a cache that may already be freed. */
static void wait_for_calls(xf_engine *engine) {
    for (size_t lane = 0; lane < XF_LANES; lane++)
        for (uint64_t pause_ns = 50 * XF_US; atomic_load(&engine->lane[lane].calls) > 0;
             pause_ns = xf_min(2 * pause_ns, 5 * XF_MS)) {
            struct timespec pause = xf_timespec(pause_ns);
            nanosleep(&pause, NULL);
        }
}

void xfetch_close(xfetch_cache *cache) {
    if (!cache)
        return;
    int cancel_state = xf_cancel_hold();
    recover(cache);
    xf_fork_divert(&cache->guard);
    xf_engine_begin_close(&cache->engine);
    wait_for_calls(&cache->engine);
    xf_schedules_close(cache);
    xf_workers_stop(&cache->recomputers);
    xf_workers_stop(&cache->io);
    xf_engine_destroy(&cache->engine);
    xf_fork_guard_destroy(&cache->guard);
    xf_allocator allocator = cache->engine.allocator;
    xf_free_lines(&allocator, cache);
    xf_cancel_restore(cancel_state);
}

xfetch_status xf_enter(xfetch_cache *cache, xf_visit *visit) {
    int cancel_state = xf_cancel_hold();
    recover(cache);
    xf_engine *engine = &cache->engine;
    *visit = (xf_visit){cache, xf_lane(engine->lanes), cache->guard.generation, cancel_state};
    atomic_fetch_add(&engine->lane[visit->lane].calls, 1);
    if (!atomic_load(&engine->closing))
        return XFETCH_OK;
    xf_leave(visit);
    return XFETCH_CLOSED;
}

void xf_leave(const xf_visit *visit) {
    if (!xf_forked_since(&visit->cache->guard, visit->generation))
        atomic_fetch_sub(&visit->cache->engine.lane[visit->lane].calls, 1);
    xf_cancel_restore(visit->cancel_state);
}

xfetch_status xf_enter_for_key(xfetch_cache *cache, const void **key, size_t key_size,
                               const xfetch_policy *given, xfetch_policy *policy, xf_visit *visit) {
    if (!cache || (policy && !xf_policy_read(given, policy)))
        return XFETCH_INVALID;
    xfetch_status status = xf_check_key(key, key_size);
    return status == XFETCH_OK ? xf_enter(cache, visit) : status;
}

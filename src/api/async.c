/* The entry points of async.h. loop.c does the driving. */
#include "api/hit.h"
#include "api/loop.h"
#include "api/write.h"
#include "engine/perform.h"

#include <unistd.h>

static xfetch_async *create(xfetch_cache *cache) {
    xfetch_async *async = xf_alloc(&cache->engine.allocator, sizeof *async);
    if (!async)
        return NULL;
    *async = (xfetch_async){.cache = cache,
                            .allocator = cache->engine.allocator,
                            .generation = cache->guard.generation,
                            .pid = getpid(),
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .armed_ns = XF_NEVER,
                            .references = 1};
    if (!xf_alarm_open(&async->alarm)) {
        xf_free(&cache->engine.allocator, async);
        return NULL;
    }
    xf_cond_init(&async->changed);
    xf_list_init(&async->calls);
    xf_list_init(&async->posted);
    return async;
}

xfetch_status xfetch_async_open(xfetch_cache *cache, xfetch_async **async) {
    if (async)
        *async = NULL;
    xf_visit visit;
    xfetch_status status = cache && async ? xf_enter(cache, &visit) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    *async = create(cache);
    xf_leave(&visit);
    return *async ? XFETCH_OK : XFETCH_NO_MEMORY;
}

void xfetch_async_close(xfetch_async *async) {
    if (!async)
        return;
    int cancel_state = xf_cancel_hold();
    if (xf_loop_forked(async))
        xf_alarm_close(&async->alarm);
    else
        xf_loop_close(async);
    xf_cancel_restore(cancel_state);
}

int xfetch_async_fd(const xfetch_async *async) {
    return async ? xf_alarm_fd(&async->alarm) : -1;
}

void xfetch_async_dispatch(xfetch_async *async) {
    if (!async || xf_loop_forked(async))
        return;
    int cancel_state = xf_cancel_hold();
    xf_loop_turn(async);
    xf_cancel_restore(cancel_state);
}

static xfetch_status enter(xfetch_async *async, const void **key, size_t key_size,
                           const xfetch_policy *given, xfetch_policy *policy, xf_visit *visit) {
    if (!async)
        return XFETCH_INVALID;
    if (async->closing || xf_loop_forked(async))
        return XFETCH_CLOSED;
    return xf_enter_for_key(async->cache, key, key_size, given, policy, visit);
}

xfetch_status xfetch_async_get(xfetch_async *async, const void *key, size_t key_size,
                               const xfetch_policy *policy, xfetch_start_fn *start,
                               xfetch_done_fn *done, void *arg, xfetch_call **call) {
    if (call)
        *call = NULL;
    xfetch_policy full;
    xf_visit visit;
    xfetch_status status =
        start && done ? enter(async, &key, key_size, policy, &full, &visit) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;

    xf_engine *engine = &async->cache->engine;
    xfetch_record record = {0};
    xfetch_value value;
    if (engine->in_memory)
        xf_read(engine, key, key_size, &record);
    if (xf_try_hit(&visit, &full, &record, &value, &status)) {
        xf_leave(&visit);
        done(status, &value, arg);
        return XFETCH_OK;
    }

    xfetch_call *get;
    status = xf_call_new(async, XF_GET, key, key_size, &full, &get);
    if (status == XFETCH_OK && !xf_call_nest(get)) {
        xf_call_free(get);
        status = XFETCH_CYCLE;
    }
    if (status == XFETCH_OK) {
        if (engine->in_memory)
            xf_request_adopt(&get->request, &record);
        get->start = start;
        get->done = done;
        get->arg = arg;
        if (call)
            *call = get;
        xf_call_launch(get);
    } else {
        xf_record_drop(&record);
    }
    xf_leave(&visit);
    return status;
}

void xfetch_async_cancel(xfetch_call *call) {
    if (!call || xf_loop_forked(call->async))
        return;
    call->cancelled = true;
    atomic_store(&call->request.cancelled, true);
    xf_call_post(call);
}

static xfetch_status mutate(xfetch_async *async, const void *key, size_t key_size, xf_write write,
                            xfetch_done_fn *done, void *arg) {
    xfetch_policy full;
    xf_visit visit;
    xfetch_status status =
        done ? enter(async, &key, key_size, write.policy, &full, &visit) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;

    xfetch_call *call = NULL;
    status = xf_call_new(async, write.kind, key, key_size, &full, &call);
    if (status == XFETCH_OK)
        status = xf_write_prepare(&write, &call->request);
    if (status == XFETCH_OK) {
        call->done = done;
        call->arg = arg;
        xf_call_launch(call);
    } else if (call) {
        xf_call_free(call);
    }
    xf_leave(&visit);
    return status;
}

xfetch_status xfetch_async_set(xfetch_async *async, const void *key, size_t key_size,
                               const xfetch_policy *policy, const void *data, size_t size,
                               xfetch_done_fn *done, void *arg) {
    return mutate(async, key, key_size, (xf_write){XF_SET, policy, data, size}, done, arg);
}

xfetch_status xfetch_async_invalidate(xfetch_async *async, const void *key, size_t key_size,
                                      xfetch_done_fn *done, void *arg) {
    return mutate(async, key, key_size, (xf_write){.kind = XF_INVALIDATE}, done, arg);
}

xfetch_status xfetch_async_expire(xfetch_async *async, const void *key, size_t key_size,
                                  xfetch_done_fn *done, void *arg) {
    return mutate(async, key, key_size, (xf_write){.kind = XF_EXPIRE}, done, arg);
}

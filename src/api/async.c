/* The entry points of async.h. loop.c does the driving. */
#include "api/hit.h"
#include "api/loop.h"
#include "api/write.h"

enum {
    /* A `done` that submits the next get would otherwise recurse for as long as the gets hit. */
    MOST_INLINE_HITS = 16
};

static xfetch_async *create(xfetch_cache *cache) {
    xfetch_async *async = xf_alloc(&cache->engine.store.env.allocator, sizeof *async);
    if (!async)
        return NULL;
    *async = (xfetch_async){.cache = cache,
                            .allocator = cache->engine.store.env.allocator,
                            .armed_ns = XF_NEVER,
                            .references = 1};
    bool guarded = xf_fork_guard_init(&async->fork);
    if (!guarded || !xf_alarm_open(&async->alarm)) {
        if (guarded)
            xf_fork_guard_destroy(&async->fork);
        xf_free(&cache->engine.store.env.allocator, async);
        return NULL;
    }
    atomic_fetch_add(&cache->references, 1);
    xf_monitor_init(&async->monitor);
    xf_list_init(&async->calls);
    xf_list_init(&async->spares);
    xf_list_init(&async->posted);
    return async;
}

xfetch_status xfetch_async_open(xfetch_cache *cache, xfetch_async **async) {
    if (async)
        *async = NULL;
    xf_guard guard;
    xfetch_status status = cache && async ? xf_enter(cache, &guard) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    *async = create(cache);
    xf_leave(&guard);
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

/* A callback may have closed the handle. */
static void after_callbacks(xfetch_async *async) {
    if (XF_UNLIKELY(async->closing) && !xf_loop_forked(async))
        xfetch_async_close(async);
}

typedef struct dispatch {
    xfetch_async *async;
    int cancel_state;
} dispatch;

static void end_dispatch(void *arg) {
    const dispatch *ended = arg;
    after_callbacks(ended->async);
    xf_cancel_restore(ended->cancel_state);
}

void xfetch_async_dispatch(xfetch_async *async) {
    if (!async || xf_loop_forked(async))
        return;
    dispatch now = {async, xf_cancel_hold()};
    pthread_cleanup_push(end_dispatch, &now);
    xf_loop_turn(async);
    pthread_cleanup_pop(1);
}

/* ---- Gets ---- */

static xfetch_status check_handle(const xfetch_async *async) {
    if (!async)
        return XFETCH_INVALID;
    return async->closing || xf_loop_forked(async) ? XFETCH_CLOSED : XFETCH_OK;
}

static XF_NOINLINE xfetch_status after_miss(xfetch_async *async, xf_miss *miss,
                                            const xfetch_policy *given, xfetch_start_fn *start,
                                            xfetch_done_fn *done, void *arg, xfetch_call **call) {
    xfetch_policy policy;
    xf_guard guard;
    xf_policy_read(given, &policy);
    if (xf_enter(async->cache, &guard) != XFETCH_OK) {
        xf_miss_pass_on(miss, NULL);
        return XFETCH_CLOSED;
    }
    xfetch_call *get = xf_call_new(async, &policy, NULL, true);
    xf_request *request = get ? xf_driver_add(&get->driver, XF_GET, miss->key, &get->policy) : NULL;
    xf_miss_pass_on(miss, request);
    xfetch_status status = !request            ? XFETCH_NO_MEMORY
                           : request->in_cycle ? XFETCH_CYCLE
                                               : XFETCH_OK;
    if (status == XFETCH_OK) {
        get->start = start;
        get->done = done;
        get->arg = arg;
        if (call)
            *call = get;
        xf_call_launch(get);
    } else if (get) {
        xf_call_free(get);
    }
    xf_leave(&guard);
    return status;
}

static void leave_inline_hit(void *async) {
    ((xfetch_async *)async)->depth--;
    after_callbacks(async);
}

static XF_ALWAYS_INLINE xfetch_status answer_at_once(xfetch_async *async, xfetch_status status,
                                                     xfetch_value *value, xfetch_done_fn *done,
                                                     void *arg) {
    async->depth++;
    pthread_cleanup_push(leave_inline_hit, async);
    done(status, value, arg);
    pthread_cleanup_pop(1);
    return XFETCH_OK;
}

static XF_NOINLINE xfetch_status get_in_full(xfetch_async *async, const void *data, size_t size,
                                             const xfetch_policy *given, xfetch_start_fn *start,
                                             xfetch_done_fn *done, void *arg, xfetch_call **call) {
    xfetch_policy policy;
    xfetch_value value;
    xf_miss miss = {0};
    xfetch_status status = start && done ? check_handle(async) : XFETCH_INVALID;
    if (status == XFETCH_OK)
        status = xf_check_call(async->cache, data, size, given, &miss.key, &policy);
    if (status != XFETCH_OK)
        return status;
    if (async->depth < MOST_INLINE_HITS &&
        xf_hit(async->cache, miss.key, &policy, &value, &status, &miss))
        return answer_at_once(async, status, &value, done, arg);
    return after_miss(async, &miss, &policy, start, done, arg, call);
}

xfetch_status xfetch_async_get(xfetch_async *async, const void *key, size_t key_size,
                               const xfetch_policy *policy, xfetch_start_fn *start,
                               xfetch_done_fn *done, void *arg, xfetch_call **call) {
    if (call)
        *call = NULL;
    if (!policy)
        policy = &xf_default_policy;
    else if (!xf_usual_policy(policy))
        return get_in_full(async, key, key_size, policy, start, done, arg, call);
    bool usual = XF_LIKELY(async) && XF_LIKELY(start) && XF_LIKELY(done) &&
                 XF_LIKELY(!async->closing) && XF_LIKELY(async->depth < MOST_INLINE_HITS) &&
                 XF_LIKELY(xf_fork_unchanged(&async->fork)) &&
                 xf_usual_call(async->cache, key, key_size);
    xf_memory *records = XF_LIKELY(usual) ? xf_quick_records(async->cache) : NULL;
    if (XF_LIKELY(records)) {
        xf_key hashed = xf_key_of(xf_env_of(&async->cache->engine), key, key_size);
        xfetch_value value;
        xfetch_status status = XFETCH_OK;
        if (XF_LIKELY(
                xf_hit_quickly(async->cache, records, NULL, &hashed, policy, &value, &status)))
            return answer_at_once(async, status, &value, done, arg);
    }
    return get_in_full(async, key, key_size, policy, start, done, arg, call);
}

xfetch_status xfetch_async_get_many(xfetch_async *async, xfetch_item *items, size_t count,
                                    const xfetch_policy *policy, xfetch_start_many_fn *start,
                                    xfetch_done_many_fn *done, void *arg, xfetch_call **call) {
    if (call)
        *call = NULL;
    xfetch_policy full;
    xf_items batch;
    xf_guard guard;
    xfetch_status status = start && done ? check_handle(async) : XFETCH_INVALID;
    xfetch_cache *cache = status == XFETCH_OK ? async->cache : NULL;
    status = xf_items_check(cache, items, count, status, policy, &full);
    if (status == XFETCH_OK)
        status = xf_items_look(&batch, cache, items, count, &full);
    if (status != XFETCH_OK || !cache)
        return status;
    status = xf_enter(cache, &guard);
    xfetch_call *get = status == XFETCH_OK ? xf_call_new(async, &full, &batch, true) : NULL;
    if (get) {
        get->start_many = start;
        get->done_many = done;
        get->arg = arg;
        xf_items_add_requests(&get->batch, &get->driver, &get->policy);
        if (call)
            *call = get;
        xf_call_launch(get);
    }
    if (status == XFETCH_OK)
        xf_leave(&guard);
    if (get)
        return XFETCH_OK;
    xf_free(&async->allocator, batch.requests);
    return xf_items_withdraw(&batch, status == XFETCH_OK ? XFETCH_NO_MEMORY : status);
}

void xfetch_async_cancel(xfetch_call *call) {
    if (call && !xf_loop_forked(call->async))
        xf_call_cancel(call);
}

/* ---- Writes ---- */

static xfetch_status mutate(xfetch_async *async, const xf_write_call *write, xfetch_done_fn *done,
                            void *arg) {
    xf_key key;
    xfetch_policy policy;
    xf_guard guard;
    xfetch_status status = done ? check_handle(async) : XFETCH_INVALID;
    if (status == XFETCH_OK)
        status = xf_write_check(async->cache, write, &key, &policy);
    if (status == XFETCH_OK)
        status = xf_enter(async->cache, &guard);
    if (status != XFETCH_OK)
        return status;

    xfetch_call *call = xf_call_new(async, &policy, NULL, true);
    xf_request *request =
        call ? xf_driver_add(&call->driver, XF_MUTATION, key, &call->policy) : NULL;
    status = request ? xf_write_prepare(write, request) : XFETCH_NO_MEMORY;
    if (status == XFETCH_OK) {
        call->done = done;
        call->arg = arg;
        xf_call_launch(call);
    } else if (call) {
        xf_call_free(call);
    }
    xf_leave(&guard);
    return status;
}

xfetch_status xfetch_async_set(xfetch_async *async, const void *key, size_t key_size,
                               const xfetch_policy *policy, const void *data, size_t size,
                               xfetch_done_fn *done, void *arg) {
    return mutate(async,
                  &(xf_write_call){XFETCH_EVENT_SET, key, key_size, policy, data, .size = size},
                  done, arg);
}

xfetch_status xfetch_async_invalidate(xfetch_async *async, const void *key, size_t key_size,
                                      xfetch_done_fn *done, void *arg) {
    return mutate(async, &(xf_write_call){XFETCH_EVENT_INVALIDATE, key, .key_size = key_size}, done,
                  arg);
}

xfetch_status xfetch_async_invalidate_value(xfetch_async *async, const void *key, size_t key_size,
                                            const xfetch_value *seen, xfetch_done_fn *done,
                                            void *arg) {
    xf_write_call write = {XFETCH_EVENT_INVALIDATE, key, key_size, .only_if_seen = true,
                           .seen = seen};
    return mutate(async, &write, done, arg);
}

xfetch_status xfetch_async_expire(xfetch_async *async, const void *key, size_t key_size,
                                  xfetch_done_fn *done, void *arg) {
    return mutate(async, &(xf_write_call){XFETCH_EVENT_EXPIRE, key, .key_size = key_size}, done,
                  arg);
}

xfetch_status xfetch_async_invalidate_tag(xfetch_async *async, const void *tag, size_t tag_size,
                                          xfetch_done_fn *done, void *arg) {
    return mutate(async, &(xf_write_call){XFETCH_EVENT_INVALIDATE_TAG, tag, .key_size = tag_size},
                  done, arg);
}

xfetch_status xfetch_async_expire_tag(xfetch_async *async, const void *tag, size_t tag_size,
                                      xfetch_done_fn *done, void *arg) {
    return mutate(async, &(xf_write_call){XFETCH_EVENT_EXPIRE_TAG, tag, .key_size = tag_size}, done,
                  arg);
}

/* Recomputing outside the request: xfetch_refresh and schedules. */
#include "api/blocking.h"

xfetch_status xfetch_refresh(xfetch_cache *cache, const void *key, size_t key_size,
                             const xfetch_policy *policy, xfetch_recompute_fn *recompute,
                             void *arg) {
    xf_single single;
    xf_blocking *call = &single.call;
    xf_key hashed;
    xf_callback callback = {.one = recompute, .arg = arg};
    xfetch_status status = recompute
                               ? xf_check_call(cache, key, key_size, policy, &hashed, &call->policy)
                               : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    if (xf_in_background(&cache->engine, &call->policy)) {
        if ((status = xf_enter(cache, &call->guard)) != XFETCH_OK)
            return status;
        status = xf_queue_refresh(&cache->scheduler, hashed, &call->policy, callback);
        xf_leave(&call->guard);
        return status;
    }
    if ((status = xf_single_begin(&single, cache, XF_REFRESH, hashed, callback)) != XFETCH_OK)
        return status;
    xf_blocking_run(call);
    status = xf_status_of_refresh(&single.only.request.outcome);
    xf_blocking_end(call);
    return status;
}

xfetch_status xfetch_schedule(xfetch_cache *cache, const void *key, size_t key_size,
                              const xfetch_policy *policy, uint64_t period_ms,
                              xfetch_recompute_fn *recompute, void *arg) {
    if (!recompute || period_ms == 0 || period_ms > XFETCH_FOREVER)
        return XFETCH_INVALID;
    xf_key hashed;
    xfetch_policy full;
    xf_guard guard;
    xfetch_status status = xf_check_call(cache, key, key_size, policy, &hashed, &full);
    if (status == XFETCH_OK)
        status = full.max_age_ms == 0 || (period_ms == XFETCH_AUTO && full.ttl_ms == 0)
                     ? XFETCH_INVALID
                     : xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;
    status = xf_schedule(&cache->scheduler, hashed, &full,
                         (xf_callback){.one = recompute, .arg = arg}, period_ms);
    xf_leave(&guard);
    return status;
}

xfetch_status xfetch_unschedule(xfetch_cache *cache, const void *key, size_t key_size) {
    xf_key hashed;
    xf_guard guard;
    xfetch_status status = xf_check_key(cache, key, key_size, &hashed);
    if (status == XFETCH_OK)
        status = xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;
    status = xf_unschedule(&cache->scheduler, hashed);
    xf_leave(&guard);
    return status;
}

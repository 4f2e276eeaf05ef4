/* xfetch_get, xfetch_peek and xfetch_release. */
#include "api/blocking.h"
#include "api/hit.h"
#include "api/refresh.h"

/* A peek has no callback. */
static XF_NOINLINE xfetch_status after_miss(xfetch_cache *cache, xf_miss *miss,
                                            const xfetch_policy *policy,
                                            xfetch_recompute_fn *recompute, void *arg,
                                            xfetch_value *value) {
    xf_single single;
    xf_blocking *call = &single.call;
    xf_request *request = &single.only.request;
    *value = (xfetch_value){0};
    xf_policy_read(policy, &call->policy);
    xfetch_status status = xf_single_begin(&single, cache, recompute ? XF_GET : XF_PEEK, miss->key,
                                           (xf_callback){.one = recompute, .arg = arg});
    xf_miss_pass_on(miss, status == XFETCH_OK ? request : NULL);
    if (status != XFETCH_OK)
        return status;
    xf_blocking_run(call);
    xf_refresh_later(call);
    status = xf_request_answer(request, call->driver.now.record_ns, value);
    xf_blocking_end(call);
    return status;
}

/* For arguments that are wrong, or that must be put right before they are used. */
static XF_NOINLINE xfetch_status get_with_checks(xfetch_cache *cache, const void *data, size_t size,
                                                 const xfetch_policy *given,
                                                 xfetch_recompute_fn *recompute, void *arg,
                                                 xfetch_value *value) {
    xf_key key;
    xfetch_policy policy;
    xf_miss miss;
    *value = (xfetch_value){0};
    xfetch_status status = xf_check_call(cache, data, size, given, &key, &policy);
    if (status != XFETCH_OK ||
        xf_hit_in_full(cache, key, recompute ? &policy : NULL, value, &status, &miss))
        return status;
    return after_miss(cache, &miss, &policy, recompute, arg, value);
}

static XF_NOINLINE xfetch_status refuse(xfetch_value *value) {
    if (value)
        *value = (xfetch_value){0};
    return XFETCH_INVALID;
}

xfetch_status xfetch_get(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, xfetch_recompute_fn *recompute, void *arg,
                         xfetch_value *value) {
    if (XF_UNLIKELY(!recompute) || XF_UNLIKELY(!value))
        return refuse(value);
    if (!policy)
        policy = &xf_default_policy;
    if (!xf_usual_call(cache, key, key_size, policy))
        return get_with_checks(cache, key, key_size, policy, recompute, arg, value);
    xfetch_status status;
    xf_miss miss;
    if (XF_LIKELY(xf_hit(cache, key, key_size, policy, value, &status, &miss)))
        return status;
    return after_miss(cache, &miss, policy, recompute, arg, value);
}

xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                          xfetch_value *value) {
    if (XF_UNLIKELY(!value))
        return XFETCH_INVALID;
    if (!xf_usual_call(cache, key, key_size, &xf_default_policy))
        return get_with_checks(cache, key, key_size, NULL, NULL, NULL, value);
    xfetch_status status;
    xf_miss miss;
    if (XF_LIKELY(xf_hit(cache, key, key_size, NULL, value, &status, &miss)))
        return status;
    return after_miss(cache, &miss, NULL, NULL, NULL, value);
}

void xfetch_release(xfetch_value *value) {
    if (!value)
        return;
    xfetch_record record = xf_value_pin(value);
    *value = (xfetch_value){0};
    if (record.release)
        record.release(record.pin);
}

/* The blocking reads, and what can be done with a value. */
#include "api/blocking.h"
#include "api/hit.h"
#include "api/items.h"

#include <xfetch/origin.h>

/* A call's arguments. Most matter only after a miss, and here they take up no register until then.
 * A peek has no callback. */
typedef struct get_call {
    xfetch_cache *cache;
    xf_key key;
    const xfetch_policy *policy; /* or NULL */
    xfetch_recompute_fn *recompute;
    void *arg;
} get_call;

static XF_NOINLINE xfetch_status refuse(xfetch_value *value) {
    if (value)
        *value = (xfetch_value){0};
    return XFETCH_INVALID;
}

static XF_NOINLINE xfetch_status after_miss(const get_call *get, xf_miss *miss,
                                            xfetch_value *value) {
    xf_single single;
    xf_blocking *call = &single.call;
    xf_request *request = &single.only.request;
    *value = (xfetch_value){0};
    xf_policy_read(get->policy, &call->policy);
    xfetch_status status =
        xf_single_begin(&single, get->cache, get->recompute ? XF_GET : XF_PEEK, miss->key,
                        (xf_callback){.one = get->recompute, .arg = get->arg});
    xf_miss_pass_on(miss, status == XFETCH_OK ? request : NULL);
    if (status != XFETCH_OK)
        return status;
    xf_blocking_run(call);
    status = xf_request_answer(request, call->driver.now.record_ns, value);
    xf_blocking_end(call);
    return status;
}

/* For any store and any record, once the policy is checked and the key is hashed. */
static XF_NOINLINE xfetch_status get_in_full(const get_call *get, xfetch_value *value) {
    const xfetch_policy *policy = get->policy ? get->policy : &xf_default_policy;
    xfetch_status status;
    xf_miss miss;
    if (XF_UNLIKELY(xf_is_reserved_key(get->key.data, get->key.size)))
        return refuse(value);
    if (xf_hit(get->cache, get->key, get->recompute ? policy : NULL, value, &status, &miss))
        return status;
    return after_miss(get, &miss, value);
}

static XF_NOINLINE xfetch_status get_from_backend(get_call *get, const xfetch_policy *policy,
                                                  const xfetch_type *type, xfetch_value *value) {
    get->key = xf_key_of(xf_env_of(&get->cache->engine), get->key.data, get->key.size);
    xfetch_status status;
    if (type ? xf_hit_near(get->cache, get->key, policy, type, value, &status)
             : xf_hit_near(get->cache, get->key, policy, NULL, value, &status))
        return status;
    return get_in_full(get, value);
}

static XF_NOINLINE xfetch_status get_with_checks(const get_call *given, xfetch_value *value) {
    get_call get = *given;
    xfetch_policy policy;
    *value = (xfetch_value){0};
    xfetch_status status =
        xf_check_call(get.cache, get.key.data, get.key.size, get.policy, &get.key, &policy);
    get.policy = &policy;
    return status == XFETCH_OK ? get_in_full(&get, value) : status;
}

static XF_ALWAYS_INLINE xfetch_status look(get_call *get, const xfetch_policy *policy,
                                           const xfetch_type *type, xfetch_value *value) {
    xfetch_cache *cache = get->cache;
    const void *key = get->key.data;
    size_t key_size = get->key.size;
    if (XF_UNLIKELY(!xf_usual_call(cache, key, key_size)))
        return get_with_checks(get, value);
    xf_memory *records = xf_quick_records(cache);
    if (XF_UNLIKELY(!records))
        return get_from_backend(get, policy, type, value);
    get->key.hash = xf_key_of(xf_env_of(&cache->engine), key, key_size).hash;
    xfetch_status status;
    if (XF_LIKELY(xf_hit_quickly(cache, records, NULL, &get->key, policy, type, value, &status)))
        return status;
    return get_in_full(get, value);
}

static XF_NOINLINE __attribute__((nonnull)) xfetch_status
look_for_object(get_call *get, const xfetch_type *type, xfetch_value *value) {
    return look(get, get->policy, type, value);
}

/* There are three copies of the look: for the default policy, and for others with a type and
 * without. */
xfetch_status xfetch_get(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, xfetch_recompute_fn *recompute, void *arg,
                         xfetch_value *value) {
    if (XF_UNLIKELY(!recompute) || XF_UNLIKELY(!value))
        return refuse(value);
    get_call get; /* An initialiser would also clear the hash, at a cost to every hit. */
    get.cache = cache;
    get.key.data = key;
    get.key.size = key_size;
    get.policy = policy;
    get.recompute = recompute;
    get.arg = arg;
    if (!policy)
        return look(&get, &xf_default_policy, NULL, value);
    if (XF_UNLIKELY(!xf_usual_policy(policy)))
        return get_with_checks(&get, value);
    return XF_LIKELY(!policy->type) ? look(&get, policy, NULL, value)
                                    : look_for_object(&get, policy->type, value);
}

xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                          xfetch_value *value) {
    if (XF_UNLIKELY(!value))
        return XFETCH_INVALID;
    get_call get = {.cache = cache, .key = {key, key_size, 0}};
    return look(&get, NULL, NULL, value);
}

/* ---- Batches ---- */

typedef struct batch_call {
    xf_blocking call;
    xf_items batch;
} batch_call;

static void abandon(xf_blocking *call) {
    xf_items_withdraw(&XF_CONTAINER(call, batch_call, call)->batch, XFETCH_CANCELLED);
}

xfetch_status xfetch_get_many(xfetch_cache *cache, xfetch_item *items, size_t count,
                              const xfetch_policy *policy, xfetch_recompute_many_fn *recompute,
                              void *arg) {
    batch_call self;
    xf_blocking *call = &self.call;
    xf_items *batch = &self.batch;
    xfetch_status status = xf_items_check(cache, items, count, recompute, policy, &call->policy);
    if (status == XFETCH_OK)
        status = xf_items_look(batch, cache, items, count, &call->policy);
    if (status != XFETCH_OK || batch->misses == 0)
        return status;
    xf_callback callback = {.many = recompute, .arg = arg, .jobs = batch->jobs};
    status = xf_blocking_begin(call, cache, callback, batch->requests);
    if (status != XFETCH_OK) {
        xf_free(&xf_env_of(&cache->engine)->allocator, batch->requests);
        return xf_items_withdraw(batch, status);
    }
    call->memory = batch->requests;
    call->abandon = abandon;
    xf_items_add_requests(batch, &call->driver, &call->policy);
    call->driver.now.record_ns = batch->began_ns; /* in case no request could be added */
    xf_blocking_run(call);
    xf_items_answer(batch, &call->driver, call->driver.now.record_ns);
    xf_blocking_end(call);
    return XFETCH_OK;
}

/* ---- Values ---- */

const char *xfetch_value_message(const xfetch_value *value) {
    return value && value->error != 0 && value->private_[2] ? value->private_[2] : "";
}

/* Only the function that ends its pin tells, since a plain hit leaves the other words as they were.
 */
void *xfetch_value_object(const xfetch_value *value) {
    xfetch_record pin = value ? xf_value_pin(value) : (xfetch_record){0};
    while (XF_UNLIKELY(pin.release == xf_buffer_release))
        pin = ((const xf_buffer *)pin.pin)->inner;
    bool typed = pin.release == xf_release_typed_slot || pin.release == xf_release_typed_view;
    return typed ? value->private_[3] : NULL;
}

void xfetch_release(xfetch_value *value) {
    if (!value)
        return;
    xfetch_record record = xf_value_pin(value);
    *value = (xfetch_value){0};
    if (record.release)
        record.release(record.pin);
}

/* The blocking reads, and what can be done with a value. */
#include "api/blocking.h"
#include "api/hit.h"
#include "api/items.h"

#include <xfetch/origin.h>

/* The arguments that matter little until a miss. Here they take up no register until then. A peek
 * has no callback, and no policy. */
typedef struct get_call {
    xf_key key;
    xfetch_recompute_fn *recompute;
    void *arg;
} get_call;

static XF_NOINLINE xfetch_status refuse(xfetch_value *value) {
    if (value)
        *value = (xfetch_value){0};
    return XFETCH_INVALID;
}

static XF_NOINLINE xfetch_status after_miss(xfetch_cache *cache, const get_call *get,
                                            const xfetch_policy *policy, xf_miss *miss,
                                            xfetch_value *value) {
    xf_single single;
    xf_blocking *call = &single.call;
    xf_request *request = &single.only.request;
    *value = (xfetch_value){0};
    call->policy = policy ? *policy : xf_default_policy;
    xfetch_status status = xf_single_begin(&single, cache, policy ? XF_GET : XF_PEEK, miss->key,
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
static XF_NOINLINE xfetch_status get_in_full(xfetch_cache *cache, const get_call *get,
                                             const xfetch_policy *policy, xfetch_value *value) {
    xfetch_status status;
    xf_miss miss;
    if (XF_UNLIKELY(xf_is_reserved_key(get->key.data, get->key.size)))
        return refuse(value);
    if (xf_hit(cache, get->key, policy, value, &status, &miss))
        return status;
    return after_miss(cache, get, policy, &miss, value);
}

static XF_ALWAYS_INLINE xfetch_status look_near(xfetch_cache *cache, get_call *get,
                                                const xfetch_policy *policy,
                                                const xfetch_type *type, xfetch_value *value) {
    get->key = xf_key_of(xf_env_of(&cache->engine), get->key.data, get->key.size);
    xfetch_status status;
    if (xf_hit_near(cache, get->key, policy, type, value, &status))
        return status;
    return get_in_full(cache, get, policy, value);
}

static XF_NOINLINE xfetch_status get_from_backend(xfetch_cache *cache, get_call *get,
                                                  const xfetch_policy *policy,
                                                  xfetch_value *value) {
    return look_near(cache, get, policy, NULL, value);
}

static XF_NOINLINE xfetch_status get_with_checks(xfetch_cache *cache, get_call *get,
                                                 const xfetch_policy *given, xfetch_value *value) {
    xfetch_policy policy;
    *value = (xfetch_value){0};
    xfetch_status status =
        xf_check_call(cache, get->key.data, get->key.size, given, &get->key, &policy);
    return status == XFETCH_OK ? get_in_full(cache, get, given ? &policy : NULL, value) : status;
}

static XF_ALWAYS_INLINE xfetch_status look(xfetch_cache *cache, get_call *get,
                                           const xfetch_policy *policy, const xfetch_type *type,
                                           xfetch_value *value) {
    const void *key = get->key.data;
    size_t key_size = get->key.size;
    if (XF_UNLIKELY(!xf_usual_call(cache, key, key_size)))
        return get_with_checks(cache, get, policy, value);
    xf_memory *records = xf_quick_records(cache);
    if (XF_UNLIKELY(!records))
        return type ? look_near(cache, get, policy, type, value)
                    : get_from_backend(cache, get, policy, value);
    get->key.hash = xf_key_of(xf_env_of(&cache->engine), key, key_size).hash;
    xfetch_status status;
    if (XF_LIKELY(xf_hit_quickly(cache, records, NULL, &get->key, policy, type, value, &status)))
        return status;
    return get_in_full(cache, get, policy, value);
}

static XF_NOINLINE __attribute__((nonnull(3, 4))) xfetch_status
look_for_object(xfetch_cache *cache, get_call *get, const xfetch_policy *policy,
                const xfetch_type *type, xfetch_value *value) {
    return look(cache, get, policy, type, value);
}

/* There are three copies of the look: for the default policy, and for others with a type and
 * without. */
xfetch_status xfetch_get(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, xfetch_recompute_fn *recompute, void *arg,
                         xfetch_value *value) {
    if (XF_UNLIKELY(!recompute) || XF_UNLIKELY(!value))
        return refuse(value);
    get_call get; /* An initialiser would also clear the hash, at a cost to every hit. */
    get.key.data = key;
    get.key.size = key_size;
    get.recompute = recompute;
    get.arg = arg;
    if (!policy)
        return look(cache, &get, &xf_default_policy, NULL, value);
    if (XF_UNLIKELY(!xf_usual_policy(policy)))
        return get_with_checks(cache, &get, policy, value);
    return XF_LIKELY(!policy->type) ? look(cache, &get, policy, NULL, value)
                                    : look_for_object(cache, &get, policy, policy->type, value);
}

xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                          xfetch_value *value) {
    if (XF_UNLIKELY(!value))
        return XFETCH_INVALID;
    get_call get = {.key = {key, key_size, 0}};
    return look(cache, &get, NULL, NULL, value);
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
    xfetch_status status = xf_items_check(
        cache, items, count, recompute ? XFETCH_OK : XFETCH_INVALID, policy, &call->policy);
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

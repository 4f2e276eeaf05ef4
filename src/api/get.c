/* The blocking reads, and what can be done with a value. */
#include "api/blocking.h"
#include "api/hit.h"
#include "api/items.h"

#include <xfetch/origin.h>

/* The arguments that matter only to a miss. They wait in the caller's value, which has no other use
 * until it is filled, and so take up no register. A peek has no callback, and no policy. */
static void set_aside(xfetch_value *value, xfetch_recompute_fn *recompute, void *arg) {
    memcpy(&value->private_[0], &recompute, sizeof recompute);
    value->private_[1] = arg;
}

static XF_NOINLINE xfetch_status refuse(xfetch_value *value) {
    if (value)
        *value = (xfetch_value){0};
    return XFETCH_INVALID;
}

/* A miss in memory passes through many small functions. All but those that are marked as rare are
 * inlined here, which makes it a tenth shorter. */
__attribute__((flatten)) static XF_NOINLINE xfetch_status after_miss(xfetch_cache *cache,
                                                                     const xfetch_policy *policy,
                                                                     xf_miss *miss,
                                                                     xfetch_value *value) {
    xf_single single;
    xf_blocking *call = &single.call;
    xf_request *request = &single.only.request;
    xf_callback callback = {.arg = value->private_[1]};
    memcpy(&callback.one, &value->private_[0], sizeof callback.one);
    *value = (xfetch_value){0};
    call->policy = policy ? *policy : xf_default_policy;
    xfetch_status status =
        xf_single_begin(&single, cache, policy ? XF_GET : XF_PEEK, miss->key, callback);
    xf_miss_pass_on(miss, status == XFETCH_OK ? request : NULL);
    if (status != XFETCH_OK)
        return status;
    xf_blocking_run(call);
    status = xf_request_answer(request, call->driver.now.record_ns, value);
    xf_blocking_end(call);
    return status;
}

/* For any store and any record, once the key is hashed. */
static XF_NOINLINE xfetch_status get_in_full(xfetch_cache *cache, const xf_key *key,
                                             const xfetch_policy *policy, xfetch_value *value) {
    if ((policy && policy != &xf_default_policy && XF_UNLIKELY(!xf_policy_valid(policy))) ||
        XF_UNLIKELY(xf_is_reserved_key(key->data, key->size)))
        return refuse(value);
    xfetch_status status;
    xf_miss miss;
    xf_memory *records = xf_quick_records(cache);
    if (records && xf_memory_lacks(records, key->hash))
        miss =
            (xf_miss){.key = *key, .peeked = !xf_is_unconfirmed(&cache->engine.store.writes, *key)};
    else if (xf_hit(cache, *key, policy, value, &status, &miss))
        return status;
    return after_miss(cache, policy, &miss, value);
}

static XF_NOINLINE xfetch_status get_with_checks(xfetch_cache *cache, const void *key,
                                                 size_t key_size, const xfetch_policy *given,
                                                 xfetch_value *value) {
    xf_key hashed;
    xfetch_policy policy;
    xfetch_status status = xf_check_call(cache, key, key_size, given, &hashed, &policy);
    if (status == XFETCH_OK)
        return get_in_full(cache, &hashed, given ? &policy : NULL, value);
    *value = (xfetch_value){0};
    return status;
}

/* A policy that is not yet `checked` is checked between the two halves of a short cut, while the
 * entry is on its way from memory. */
static XF_ALWAYS_INLINE xfetch_status look(xfetch_cache *cache, const void *data, size_t size,
                                           const xfetch_policy *policy, bool checked, bool typed,
                                           xfetch_value *value) {
    if (XF_UNLIKELY(!xf_usual_call(cache, data, size)))
        return get_with_checks(cache, data, size, policy, value);
    xf_memory *records = xf_quick_records(cache);
    xf_key key = xf_key_of(xf_env_of(&cache->engine), data, size);
    xf_located located;
    xfetch_status status;
    if (records) {
        if (XF_LIKELY(xf_memory_locate(records, key.hash, xf_front_size(typed, false), &located)) &&
            (checked || xf_policy_valid(policy)) &&
            XF_LIKELY(
                xf_hit_located(cache, located, NULL, &key, policy, typed, false, value, &status)))
            return status;
    } else if (XF_LIKELY(records = xf_quick_copies(cache)) &&
               XF_LIKELY(
                   xf_memory_locate(records, key.hash, xf_front_size(typed, true), &located)) &&
               (checked || xf_policy_valid(policy)) && xf_may_take_copy(cache, policy) &&
               XF_LIKELY(xf_hit_located(cache, located, NULL, &key, policy, typed, true, value,
                                        &status))) {
        return status;
    }
    return get_in_full(cache, &key, policy, value);
}

/* There are three copies of the look: for the default policy, and for others with a type and
 * without. If gcc stopped inlining for their size, views and records would leave the registers. */
__attribute__((flatten)) xfetch_status xfetch_get(xfetch_cache *cache, const void *key,
                                                  size_t key_size, const xfetch_policy *policy,
                                                  xfetch_recompute_fn *recompute, void *arg,
                                                  xfetch_value *value) {
    if (XF_UNLIKELY(!recompute) || XF_UNLIKELY(!value))
        return refuse(value);
    set_aside(value, recompute, arg);
    if (!policy)
        return look(cache, key, key_size, &xf_default_policy, true, false, value);
    if (XF_UNLIKELY(policy->struct_size != sizeof *policy))
        return get_with_checks(cache, key, key_size, policy, value);
    return policy->type ? look(cache, key, key_size, policy, false, true, value)
                        : look(cache, key, key_size, policy, false, false, value);
}

xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                          xfetch_value *value) {
    if (XF_UNLIKELY(!value))
        return XFETCH_INVALID;
    set_aside(value, NULL, NULL);
    return look(cache, key, key_size, NULL, true, false, value);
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
    if (XF_LIKELY(pin.release == xf_release_typed_slot))
        return value->private_[3];
    while (pin.release == xf_buffer_release)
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

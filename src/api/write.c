/* The blocking writes: of a key, of a tag, and of the whole cache. */
#include "api/write.h"

#include "api/blocking.h"
#include "engine/flight.h"

static xfetch_event_kind event_kind_of(const xf_write *write) {
    if (write->mutation == XF_MUTATE_SET)
        return XFETCH_EVENT_SET;
    if (write->mutation == XF_MUTATE_EXPIRE)
        return write->of_tag ? XFETCH_EVENT_EXPIRE_TAG : XFETCH_EVENT_EXPIRE;
    return write->of_tag ? XFETCH_EVENT_INVALIDATE_TAG : XFETCH_EVENT_INVALIDATE;
}

xfetch_status xf_write_prepare(const xf_write *write, xf_request *request) {
    request->op.mutation = write->mutation;
    request->event_kind = event_kind_of(write);
    if (write->of_tag)
        xf_store_aim_at_tag(&request->op);
    if (write->mutation != XF_MUTATE_SET)
        return XFETCH_OK;
    if (!write->data && write->size > 0)
        return XFETCH_INVALID;
    return xf_request_set_value(request, write->data, write->size, xf_store_now(request->op.store));
}

static xfetch_status mutate(xfetch_cache *cache, const void *data, size_t size, xf_write write) {
    xf_single single;
    xf_key key;
    xfetch_status status =
        xf_check_call(cache, data, size, write.policy, &key, &single.call.policy);
    if (status == XFETCH_OK)
        status = xf_single_begin(&single, cache, XF_MUTATION, key, (xf_callback){0});
    if (status != XFETCH_OK)
        return status;

    status = xf_write_prepare(&write, &single.only.request);
    if (status == XFETCH_OK) {
        xf_blocking_run(&single.call);
        status = single.only.request.outcome.status;
    }
    xf_blocking_end(&single.call);
    return status;
}

xfetch_status xfetch_set(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, const void *data, size_t size) {
    return mutate(cache, key, key_size, (xf_write){XF_MUTATE_SET, policy, data, size, false});
}

xfetch_status xfetch_invalidate(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, key, key_size, (xf_write){.mutation = XF_MUTATE_REMOVE});
}

xfetch_status xfetch_expire(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, key, key_size, (xf_write){.mutation = XF_MUTATE_EXPIRE});
}

xfetch_status xfetch_invalidate_tag(xfetch_cache *cache, const void *tag, size_t tag_size) {
    return mutate(cache, tag, tag_size, (xf_write){.mutation = XF_MUTATE_REMOVE, .of_tag = true});
}

xfetch_status xfetch_expire_tag(xfetch_cache *cache, const void *tag, size_t tag_size) {
    return mutate(cache, tag, tag_size, (xf_write){.mutation = XF_MUTATE_EXPIRE, .of_tag = true});
}

xfetch_status xfetch_clear(xfetch_cache *cache) {
    xf_guard guard;
    xfetch_status status = cache ? xf_enter(cache, &guard) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    xf_store *store = &cache->engine.store;
    uint64_t began_ns = xf_now_ns();
    status = xf_store_clear(store);
    if (status != XFETCH_INVALID && status != XFETCH_UNSUPPORTED)
        xf_flights_revoke_all(&cache->engine);
    xfetch_event event = {.kind = XFETCH_EVENT_CLEAR,
                          .key = "",
                          .status = status,
                          .backend_ns = xf_now_ns() - began_ns};
    if (store->config.on_event)
        store->config.on_event(store->config.user, &event);
    xf_leave(&guard);
    return status;
}

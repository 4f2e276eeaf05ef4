/* The blocking writes: of a key, of a tag, and of the whole cache. */
#include "api/write.h"

#include "api/blocking.h"
#include "engine/flight.h"
#include "engine/result.h"
#include "engine/value.h"

#include <xfetch/origin.h>

xfetch_status xf_write_check(xfetch_cache *cache, const xf_write_call *call, xf_key *key,
                             xfetch_policy *policy) {
    if ((!call->data && call->size > 0) ||
        (call->only_if_seen && (!call->seen || call->seen->source == XFETCH_FROM_NONE)))
        return XFETCH_INVALID;
    if (!xf_is_on_tag(call->kind))
        return xf_check_call(cache, call->key, call->key_size, call->policy, key, policy);
    *policy = xf_default_policy;
    *key = (xf_key){.data = call->key, .size = call->key_size};
    return cache ? xf_check_bytes(&key->data, key->size) : XFETCH_INVALID;
}

xfetch_status xf_write_prepare(const xf_write_call *call, xf_request *request) {
    xf_write *write = &request->op.read.write;
    request->event_kind = call->kind;
    if (call->kind == XFETCH_EVENT_SET)
        return xf_request_set_value(request, call->data, call->size,
                                    xf_engine_now(request->engine));
    bool expires = call->kind == XFETCH_EVENT_EXPIRE || call->kind == XFETCH_EVENT_EXPIRE_TAG;
    write->mutation = expires              ? XF_MUTATE_EXPIRE
                      : call->only_if_seen ? XF_MUTATE_REMOVE_IF
                                           : XF_MUTATE_REMOVE;
    if (call->only_if_seen)
        write->id = xf_value_id(call->seen);
    if (xf_is_on_tag(call->kind)) {
        xf_access_aim(write->access, XF_KEY_TAG, xf_tag_hash(request->job.key, call->key_size));
        request->shard = write->access->user.shard;
    }
    return XFETCH_OK;
}

static xfetch_status mutate(xfetch_cache *cache, const xf_write_call *write) {
    xf_single single;
    xf_key key;
    xfetch_status status = xf_write_check(cache, write, &key, &single.call.policy);
    if (status == XFETCH_OK)
        status = xf_single_begin(&single, cache, XF_MUTATION, key, (xf_callback){0});
    if (status != XFETCH_OK)
        return status;

    status = xf_write_prepare(write, &single.only.request);
    if (status == XFETCH_OK) {
        xf_blocking_run(&single.call);
        status = single.only.request.outcome.status;
    }
    xf_blocking_end(&single.call);
    return status;
}

xfetch_status xfetch_set(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, const void *data, size_t size) {
    return mutate(cache,
                  &(xf_write_call){XFETCH_EVENT_SET, key, key_size, policy, data, .size = size});
}

xfetch_status xfetch_invalidate(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, &(xf_write_call){XFETCH_EVENT_INVALIDATE, key, .key_size = key_size});
}

xfetch_status xfetch_invalidate_value(xfetch_cache *cache, const void *key, size_t key_size,
                                      const xfetch_value *seen) {
    return mutate(cache, &(xf_write_call){XFETCH_EVENT_INVALIDATE, key, key_size,
                                          .only_if_seen = true, .seen = seen});
}

xfetch_status xfetch_expire(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, &(xf_write_call){XFETCH_EVENT_EXPIRE, key, .key_size = key_size});
}

xfetch_status xfetch_invalidate_tag(xfetch_cache *cache, const void *tag, size_t tag_size) {
    return mutate(cache, &(xf_write_call){XFETCH_EVENT_INVALIDATE_TAG, tag, .key_size = tag_size});
}

xfetch_status xfetch_expire_tag(xfetch_cache *cache, const void *tag, size_t tag_size) {
    return mutate(cache, &(xf_write_call){XFETCH_EVENT_EXPIRE_TAG, tag, .key_size = tag_size});
}

xfetch_status xfetch_clear(xfetch_cache *cache) {
    xf_guard guard;
    xfetch_status status = cache ? xf_enter(cache, &guard) : XFETCH_INVALID;
    if (status != XFETCH_OK)
        return status;
    const xfetch_config *config = &xf_env_of(&cache->engine)->config;
    uint64_t began_ns = xf_now_ns();
    status = xf_clear(&cache->engine.store.writes);
    if (status != XFETCH_INVALID && status != XFETCH_UNSUPPORTED)
        xf_flights_revoke_all(&cache->engine);
    xfetch_event event = {.kind = XFETCH_EVENT_CLEAR,
                          .key = "",
                          .status = status,
                          .backend_ns = xf_now_ns() - began_ns};
    if (config->on_event)
        config->on_event(config->user, &event);
    xf_leave(&guard);
    return status;
}

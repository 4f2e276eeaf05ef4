/* xfetch_set, xfetch_invalidate and xfetch_expire. */
#include "api/write.h"

#include "api/blocking.h"

xfetch_status xf_write_prepare(const xf_write *write, xf_request *request) {
    request->op.mutation = write->mutation;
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
    return mutate(cache, key, key_size, (xf_write){XF_MUTATE_SET, policy, data, size});
}

xfetch_status xfetch_invalidate(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, key, key_size, (xf_write){.mutation = XF_MUTATE_REMOVE});
}

xfetch_status xfetch_expire(xfetch_cache *cache, const void *key, size_t key_size) {
    return mutate(cache, key, key_size, (xf_write){.mutation = XF_MUTATE_EXPIRE});
}

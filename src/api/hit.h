/* The hit path: the first look at a key, which for most calls is the only one. Gets, peeks, batches
 * and event loops all come through here. It takes no lock and no guard. */
#ifndef XF_API_HIT_H
#define XF_API_HIT_H

#include "api/cache.h"
#include "engine/policy.h"
#include "engine/request.h"
#include "engine/value.h"
#include "store/peek.h"

/* What a look that was no hit has learned, for the request that follows. */
typedef struct xf_miss {
    xf_key key;
    bool peeked; /* `view` is the key's record, or empty for none */
    xf_view view;
} xf_miss;

/* Whether a call's arguments can be used as they are. Otherwise xf_check_call has to say. */
static XF_ALWAYS_INLINE bool xf_usual_call(const xfetch_cache *cache, const void *key,
                                           size_t key_size, const xfetch_policy *policy) {
    return XF_LIKELY(cache) && XF_LIKELY(key) && XF_LIKELY(key_size <= XFETCH_MAX_KEY_SIZE) &&
           (policy == &xf_default_policy ||
            (XF_LIKELY(policy->struct_size == XF_FIRST_POLICY_SIZE ||
                       policy->struct_size == sizeof *policy) &&
             XF_LIKELY(xf_policy_valid(policy))));
}

/* The same as xf_hit for any store and any record, by the precise clock and with the draw. */
bool xf_hit_in_full(xfetch_cache *cache, xf_key key, const xfetch_policy *policy,
                    xfetch_value *value, xfetch_status *status, xf_miss *miss);

/* Whether no reading of the precise clock could make this anything but a hit. */
static XF_ALWAYS_INLINE bool xf_surely_a_hit(const xfetch_policy *policy, const xf_view *view,
                                             uint64_t coarse_ns) {
    uint64_t left_ns = xf_view_left_ns(view, coarse_ns + XF_COARSE_LAG_NS);
    return XF_LIKELY(left_ns > 0) &&
           (!policy || XF_LIKELY(!xf_may_refresh_early(policy, view->header, left_ns)));
}

/* Answers a call and counts it, if its key has a fresh record that it is not to refresh. Otherwise
 * it returns false and fills in `miss`. A peek has no policy. */
static XF_ALWAYS_INLINE bool xf_hit(xfetch_cache *cache, const void *data, size_t size,
                                    const xfetch_policy *policy, xfetch_value *value,
                                    xfetch_status *status, xf_miss *miss) {
    xf_store *store = &cache->engine.store;
    xf_key key = xf_store_key(store, data, size);
    if (XF_LIKELY(store->memory) && XF_LIKELY(xf_fork_unchanged(&cache->fork))) {
        unsigned lane = xf_lane(store->lanes);
        xf_view view;
        uint64_t now_ns;
        xf_peeked peeked = xf_store_peek_quickly(store, lane, key, &view, &now_ns);
        if (XF_UNLIKELY(peeked == XF_PEEK_ABSENT)) {
            *miss = (xf_miss){.key = key, .peeked = true};
            return false;
        }
        if (XF_LIKELY(xf_surely_a_hit(policy, &view, now_ns))) {
            xf_lane_count(&cache->engine.lane[lane].hits, lane);
            *status = xf_value_take(value, &view, XFETCH_FROM_CACHE, now_ns);
            return true;
        }
        xf_view_drop(&view);
    }
    return xf_hit_in_full(cache, key, policy, value, status, miss);
}

/* Hands a miss to its new request. With none, it only lets go. */
static inline void xf_miss_pass_on(xf_miss *miss, xf_request *request) {
    if (request && miss->peeked)
        xf_request_adopt(request, &miss->view);
    xf_view_drop(&miss->view);
}

#endif

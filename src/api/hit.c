#include "api/hit.h"

#include "api/driver.h"
#include "api/frame.h"

bool xf_hit(xfetch_cache *cache, xf_key key, const xfetch_policy *policy, xfetch_value *value,
            xfetch_status *status, xf_miss *miss) {
    xf_engine *engine = &cache->engine;
    *miss = (xf_miss){.key = key};
    xf_cache_recover(cache);
    if (atomic_load(&engine->closing))
        return false;

    xf_store *store = &engine->store;
    xf_driver *parent = store->copies || store->config.tags ? xf_enclosing_driver(cache) : NULL;
    bool direct = parent || (policy && policy->strategy & XFETCH_DIRECT);
    unsigned lane = xf_lane(store->lanes);
    uint64_t now_ns = 0;
    xf_view *view = &miss->view;
    miss->peeked = xf_store_peek(store, lane, key, direct ? XF_NO_COPIES : XF_ANY_COPIES, view,
                                 &now_ns) != XF_PEEK_UNKNOWN;
    if (xf_view_left_ns(view, now_ns) == 0 ||
        (policy && xf_wins_draw(engine, policy, view, now_ns)))
        return false;
    xf_lane_state *counts = &engine->lane[lane];
    xf_lane_count(store->copies && !direct ? &counts->near_hits : &counts->hits, lane);
    if (parent)
        xf_driver_inherit(parent, view, XFETCH_FROM_CACHE, XF_UNTAINTED);
    *status = xf_value_take(value, view, XFETCH_FROM_CACHE, now_ns);
    return true;
}

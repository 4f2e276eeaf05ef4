#include "api/hit.h"

bool xf_hit(xfetch_cache *cache, xf_key key, const xfetch_policy *policy, xfetch_value *value,
            xfetch_status *status, xf_miss *miss) {
    xf_engine *engine = &cache->engine;
    *miss = (xf_miss){.key = key};
    xf_cache_recover(cache);
    if (atomic_load(&engine->closing))
        return false;

    unsigned lane = xf_lane(engine->store.lanes);
    uint64_t now_ns = 0;
    xf_view *view = &miss->view;
    miss->peeked = xf_store_peek(&engine->store, lane, key, view, &now_ns) != XF_PEEK_UNKNOWN;
    if (xf_view_left_ns(view, now_ns) == 0 ||
        (policy && xf_wins_draw(engine, policy, view, now_ns)))
        return false;
    xf_lane_count(&engine->lane[lane].hits, lane);
    *status = xf_value_take(value, view, XFETCH_FROM_CACHE, now_ns);
    return true;
}

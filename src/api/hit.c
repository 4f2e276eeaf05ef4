#include "api/hit.h"

bool xf_hit(xfetch_cache *cache, xf_key key, const xfetch_policy *policy, xfetch_value *value,
            xfetch_status *status, xf_miss *miss) {
    xf_engine *engine = &cache->engine;
    *miss = (xf_miss){.key = key};
    xf_cache_recover(cache);
    if (atomic_load(&engine->closing))
        return false;

    bool nested = xf_enclosing_driver(NULL) != NULL;
    bool direct = nested || (policy && policy->strategy & XFETCH_DIRECT);
    unsigned lane = xf_own_lane(engine);
    xf_view *view = &miss->view;
    miss->peeked = xf_was_read(
        xf_store_peek(&engine->store, lane, key, direct ? XF_NO_COPIES : XF_ANY_COPIES, view));
    if (!view->header)
        return false;
    uint64_t now_ns = xf_backend_now_ns(&engine->store.backend);
    if (!xf_is_hit(engine, policy, view, now_ns))
        return false;
    const xfetch_type *type = policy && !xf_record_not_found(view->header) ? policy->type : NULL;
    xfetch_record pin = {.data = view->header, .release = view->release, .pin = view->pin};
    xf_entry *entry = type ? xf_pinned_entry(&pin) : NULL;
    bool near = engine->store.kept.copies && !direct;
    const xf_object_note *note = entry ? xf_quick_object(entry, &pin, near, type) : NULL;
    if (type && !note && xf_objects_find(&engine->store.objects, key, type, view) != XF_DECODED) {
        miss->peeked = false; /* A request would take a fresh record for one that won the draw. */
        return false;
    }
    xf_lane_state *counts = &engine->lane[lane];
    xf_lane_add(near ? &counts->near_hits : &counts->hits, lane, 1);
    if (nested)
        xf_pass_up(engine, view, (xf_lineage){0});
    *status = xf_value_take(value, view, XFETCH_FROM_CACHE, now_ns);
    if (note)
        xf_value_add_note(value, view->pin, note);
    else if (type)
        xf_value_add_object(value, view, type);
    return true;
}

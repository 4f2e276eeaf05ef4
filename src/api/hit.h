/* The hit path: the first look at a key, which for most calls is the only one. Gets, peeks, batches
 * and event loops all come through here. It takes no lock and no guard.
 *
 * xf_hit is the whole rule. xf_hit_quickly and xf_hit_near are inline short cuts, for records in
 * memory and for near copies, which give up on anything out of the ordinary. */
#ifndef XF_API_HIT_H
#define XF_API_HIT_H

#include "api/cache.h"
#include "api/frame.h"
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

/* Whether a policy can be used as it is. Otherwise xf_check_call has to say. */
static XF_ALWAYS_INLINE bool xf_usual_policy(const xfetch_policy *policy) {
    return (XF_LIKELY(policy->struct_size == XF_FIRST_POLICY_SIZE) ||
            policy->struct_size == sizeof *policy) &&
           XF_LIKELY(xf_policy_valid(policy));
}

/* Whether a call's cache and key can be used as they are. */
static XF_ALWAYS_INLINE bool xf_usual_call(const xfetch_cache *cache, const void *key,
                                           size_t key_size) {
    return XF_LIKELY(cache) && XF_LIKELY(key) && XF_LIKELY(key_size <= XFETCH_MAX_KEY_SIZE);
}

/* The records, if the quick look applies: they are in memory, and there was no fork or close. */
static XF_ALWAYS_INLINE xf_memory *xf_quick_records(const xfetch_cache *cache) {
    return xf_fork_guarded(&cache->fork);
}

/* Answers a call and counts it, if its key has a fresh record that it is not to refresh. Otherwise
 * it returns false and fills in `miss`. A peek has no policy. */
bool xf_hit(xfetch_cache *cache, xf_key key, const xfetch_policy *policy, xfetch_value *value,
            xfetch_status *status, xf_miss *miss);

/* Whether no reading of the precise clock could make this anything but a hit. */
static XF_ALWAYS_INLINE bool xf_surely_a_hit(const xfetch_policy *policy, const xf_view *view,
                                             uint64_t coarse_ns) {
    uint64_t now_ns = xf_reading_time_ns(view, coarse_ns);
    uint64_t age_ns = now_ns - xf_record_written_ns(view->header);
    uint64_t left_ns = xf_view_left_ns(view, now_ns);
    /* The lag counts twice, as it adds to the age and takes from what is left. */
    if (policy && xf_too_young_to_refresh(policy, age_ns + 2 * XF_COARSE_LAG_NS, left_ns))
        return true;
    return XF_LIKELY(left_ns > XF_COARSE_LAG_NS) &&
           (!policy ||
            XF_LIKELY(!xf_may_refresh_early(policy, view->header, left_ns - XF_COARSE_LAG_NS)));
}

/* What the quick look needs of the thread. */
typedef struct xf_reader {
    uint64_t now_ns;
    unsigned lane;
} xf_reader;

static XF_ALWAYS_INLINE xf_reader xf_reader_of(xfetch_cache *cache, xf_memory *records) {
    uint64_t now_ns = xf_store_coarse_ns(&cache->engine.store);
    return (xf_reader){now_ns, xf_lane(xf_memory_lanes(records))};
}

/* Ends a short cut: answers with a view that is surely a hit, or else drops it. `has_value` is
 * false for a not-found. */
static XF_ALWAYS_INLINE bool xf_take_if_sure(xf_view *view, bool has_value, xf_reader reader,
                                             _Atomic uint64_t *counter, const xfetch_policy *policy,
                                             xfetch_value *value, xfetch_status *status) {
    if (XF_UNLIKELY(!xf_surely_a_hit(policy, view, reader.now_ns))) {
        xf_view_drop(view);
        return false;
    }
    xf_value_fill(value, view, XFETCH_FROM_CACHE, reader.now_ns);
    xf_lane_count(counter, reader.lane);
    *status = XF_LIKELY(has_value) ? XFETCH_OK : xf_value_not_found(value);
    return true;
}

/* The quick look. False leaves the call to xf_hit. A batch shares one reader. Any other call gets
 * its own here, so that it reads the clock while it waits for the entry's memory. */
static XF_ALWAYS_INLINE bool xf_hit_quickly(xfetch_cache *cache, xf_memory *records,
                                            const xf_reader *shared, const xf_key *key,
                                            const xfetch_policy *policy, xfetch_value *value,
                                            xfetch_status *status) {
    xf_located place;
    if (XF_UNLIKELY(!xf_memory_locate(records, key->hash, &place)))
        return false;
    xf_reader reader = shared ? *shared : xf_reader_of(cache, records);
    xfetch_record record;
    if (XF_UNLIKELY(!xf_memory_pin(records, reader.lane, place, key->data, key->size, &record)))
        return false;
    _Atomic uint64_t *hits = &cache->engine.lane[reader.lane].hits;
    if (XF_LIKELY(xf_record_is_plain_value(record.data))) {
        xf_view view = xf_view_of(&record, record.size - XF_RECORD_OVERHEAD);
        return xf_take_if_sure(&view, true, reader, hits, policy, value, status);
    }
    /* A get inside a callback has to pass its tags up. */
    if (!xf_record_is_plain(record.data) &&
        (!xf_tags_known_current(&cache->engine.store, &record) || xf_in_any_callback())) {
        xf_record_drop(&record);
        return false;
    }
    xf_view view = xf_memory_view(&record);
    return xf_take_if_sure(&view, !xf_record_not_found(view.header), reader, hits, policy, value,
                           status);
}

/* The short cut to a near copy, for any cache. False leaves the call to xf_hit. */
static XF_ALWAYS_INLINE bool xf_hit_near(xfetch_cache *cache, xf_key key,
                                         const xfetch_policy *policy, xfetch_value *value,
                                         xfetch_status *status) {
    xf_store *store = &cache->engine.store;
    xf_located place;
    if (!store->copies || XF_UNLIKELY(policy && policy->strategy & XFETCH_DIRECT) ||
        XF_UNLIKELY(!xf_fork_unchanged(&cache->fork)) ||
        XF_UNLIKELY(!xf_near_locate(store, key, &place)) || XF_UNLIKELY(xf_in_any_callback()))
        return false;
    xf_reader reader = {.lane = xf_lane(store->lanes)};
    xf_view view;
    return xf_near_pin(store, reader.lane, key, place, &view, &reader.now_ns) &&
           xf_take_if_sure(&view, !xf_record_not_found(view.header), reader,
                           &cache->engine.lane[reader.lane].near_hits, policy, value, status);
}

/* Hands a miss to its new request. With none, it only lets go. */
static inline void xf_miss_pass_on(xf_miss *miss, xf_request *request) {
    if (request && miss->peeked)
        xf_request_adopt(request, &miss->view);
    xf_view_drop(&miss->view);
}

#endif

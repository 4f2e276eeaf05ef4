/* The hit path: the first look at a key, which for most calls is the only one. Gets, peeks, batches
 * and event loops all come through here. It takes no lock and no guard.
 *
 * xf_hit serves any cache and any record. Before it comes an inline short cut, for a record in
 * memory or a near copy, which gives up on anything out of the ordinary. Both judge a record by
 * xf_standing_of. Whether the policy is `typed` and the entry is `near` are arguments of their own,
 * so that the short cut can be compiled for each case. */
#ifndef XF_API_HIT_H
#define XF_API_HIT_H

#include "api/cache.h"
#include "engine/value.h"

/* What a look that was no hit has learned, for the request that follows. */
typedef struct xf_miss {
    xf_key key;
    bool peeked; /* `view` is the key's record, or empty for none */
    xf_view view;
} xf_miss;

/* Whether a policy can be used as it is. Otherwise xf_check_call has to say. */
static XF_ALWAYS_INLINE bool xf_usual_policy(const xfetch_policy *policy) {
    return XF_LIKELY(policy->struct_size == sizeof *policy) && XF_LIKELY(xf_policy_valid(policy));
}

/* Whether a call's cache and key will do for the short cuts. */
static XF_ALWAYS_INLINE bool xf_usual_call(const xfetch_cache *cache, const void *key,
                                           size_t key_size) {
    return XF_LIKELY(cache) && XF_LIKELY(key) && XF_LIKELY(key_size <= XFETCH_MAX_KEY_SIZE);
}

/* The records, if the quick look applies: they are in memory, and there was no fork or close. */
static XF_ALWAYS_INLINE xf_memory *xf_quick_records(const xfetch_cache *cache) {
    return xf_fork_guarded(&cache->engine.fork);
}

/* Answers a call and counts it, if its key has a fresh record that it is not to refresh. Otherwise
 * it returns false and fills in `miss`. The key has been checked, and a peek has no policy. */
bool xf_hit(xfetch_cache *cache, xf_key key, const xfetch_policy *policy, xfetch_value *value,
            xfetch_status *status, xf_miss *miss);

/* What a short cut needs of the thread. The time may be up to XF_COARSE_LAG_NS behind. */
typedef struct xf_reader {
    uint64_t now_ns;
    unsigned lane;
    xf_lane_state *own;
    xf_slot *slots;
} xf_reader;

static XF_ALWAYS_INLINE xf_reader xf_reader_of(xfetch_cache *cache) {
    xf_engine *engine = &cache->engine;
    uint64_t tick = xf_coarse_tick();
    xf_lanes *lanes = engine->store.env.lanes;
    unsigned lane = xf_lane(lanes);
    xf_lane_state *own = &engine->lane[lane];
    return (xf_reader){XF_LIKELY(xf_boot_clock_is_current(&own->clock, tick))
                           ? atomic_load(&own->clock.boot_ns)
                           : xf_engine_coarse_ns(engine, &own->clock, tick),
                       lane, own, xf_memory_slots(lanes, lane)};
}

/* The note of a pinned record's object, if a value can have that with no more than its slot. */
static XF_ALWAYS_INLINE const xf_object_note *
xf_quick_object(xf_entry *entry, const xfetch_record *record, bool near, const xfetch_type *type) {
    if (XF_UNLIKELY(record->release != xf_slot_release) ||
        XF_UNLIKELY(!(xf_entry_marks(entry) & XF_HAS_OBJECT)))
        return NULL;
    const xf_object_note *note =
        (const void *)((const char *)record->data - xf_front_size(true, near));
    return XF_LIKELY(xf_same_type(&note->type, type)) && XF_LIKELY(note->pointer) ? note : NULL;
}

static XF_ALWAYS_INLINE void xf_value_add_note(xfetch_value *value, void *slot,
                                               const xf_object_note *note) {
    xf_value_keep(value, xf_release_typed_slot, slot);
    value->private_[3] = note->pointer;
}

/* Ends a short cut: answers with a view that is surely a hit, or else drops it. `has_value` is
 * false for a not-found, and `note` is NULL without a type. */
static XF_ALWAYS_INLINE bool xf_take_if_sure(xf_view *view, bool has_value, xf_reader reader,
                                             _Atomic uint64_t *counter, const xfetch_policy *policy,
                                             const xf_object_note *note, xfetch_value *value,
                                             xfetch_status *status) {
    uint64_t now_ns = xf_reading_time_ns(view, reader.now_ns);
    if (XF_UNLIKELY(xf_standing_of(policy, view, now_ns, XF_COARSE_LAG_NS) != XF_HIT)) {
        xf_view_drop(view);
        return false;
    }
    xf_value_fill(value, view, XFETCH_FROM_CACHE, now_ns);
    if (note)
        xf_value_add_note(value, view->pin, note);
    xf_lane_add(counter, reader.lane, 1);
    *status = XF_LIKELY(has_value) ? XFETCH_OK : xf_value_not_found(value);
    return true;
}

/* A not-found may be the library's own, and a get inside a callback has to pass its tags up. */
static XF_ALWAYS_INLINE bool xf_needs_closer_look(xfetch_cache *cache, const xf_key *key,
                                                  const xfetch_record *record) {
    if (xf_record_is_plain(record->data))
        return xf_is_reserved_key(key->data, key->size);
    return atomic_load(xf_tags_note_of(record)) != xf_tags_note(&cache->engine.store.kept) ||
           xf_enclosing_driver(NULL);
}

/* The short cut's second half, after xf_memory_locate. False leaves the call to xf_hit. A batch has
 * a `shared` reader. Any other call reads the clock here, while it waits for the entry's memory. */
static XF_ALWAYS_INLINE bool xf_hit_located(xfetch_cache *cache, xf_located located,
                                            const xf_reader *shared, const xf_key *key,
                                            const xfetch_policy *policy, bool typed, bool near,
                                            xfetch_value *value, xfetch_status *status) {
    xf_reader reader = shared ? *shared : xf_reader_of(cache);
    xfetch_record record = {0};
    if (XF_UNLIKELY(!xf_memory_pin(reader.slots, located, key->data, key->size,
                                   xf_marks_for(typed, near), &record)))
        return false;
    const xf_object_note *note =
        typed ? xf_quick_object(located.entry, &record, near, policy->type) : NULL;
    if ((typed && XF_UNLIKELY(!note)) ||
        (near && XF_UNLIKELY(!xf_near_take(&cache->engine.store.kept, &record, &reader.now_ns)))) {
        xf_record_drop(&record);
        return false;
    }
    _Atomic uint64_t *hits = near ? &reader.own->near_hits : &reader.own->hits;
    if (XF_LIKELY(xf_record_is_plain_value(record.data))) {
        xf_view view = xf_view_of(&record, record.size - XF_RECORD_OVERHEAD);
        return xf_take_if_sure(&view, true, reader, hits, policy, note, value, status);
    }
    if (!near && xf_needs_closer_look(cache, key, &record)) {
        xf_record_drop(&record);
        return false;
    }
    xf_view view = xf_memory_view(&record);
    return xf_take_if_sure(&view, !xf_record_not_found(view.header), reader, hits, policy, note,
                           value, status);
}

/* Both halves, for records in memory. */
static XF_ALWAYS_INLINE bool xf_hit_quickly(xfetch_cache *cache, xf_memory *records,
                                            const xf_reader *shared, const xf_key *key,
                                            const xfetch_policy *policy, xfetch_value *value,
                                            xfetch_status *status) {
    xf_located located;
    if (XF_UNLIKELY(policy->type))
        return xf_memory_locate(records, key->hash, xf_front_size(true, false), &located) &&
               xf_hit_located(cache, located, shared, key, policy, true, false, value, status);
    return XF_LIKELY(xf_memory_locate(records, key->hash, 0, &located)) &&
           xf_hit_located(cache, located, shared, key, policy, false, false, value, status);
}

/* The near copies, if there are any and there was no fork or close. */
static XF_ALWAYS_INLINE xf_memory *xf_quick_copies(const xfetch_cache *cache) {
    return XF_LIKELY(xf_fork_unchanged(&cache->engine.fork)) ? cache->engine.store.kept.copies
                                                             : NULL;
}

/* Whether the short cut may give this call a near copy. It works the time out from the near clock,
 * which it cannot if that is fake and the backend has its own. */
static XF_ALWAYS_INLINE bool xf_may_take_copy(const xfetch_cache *cache,
                                              const xfetch_policy *policy) {
    const xf_store *store = &cache->engine.store;
    return (XF_LIKELY(!store->env.config.now_ns) || !store->backend.methods.now_ns) &&
           XF_LIKELY(!policy || !(policy->strategy & XFETCH_DIRECT)) &&
           XF_LIKELY(!xf_enclosing_driver(NULL));
}

/* Hands a miss to its new request. With none, it only lets go. */
static inline void xf_miss_pass_on(xf_miss *miss, xf_request *request) {
    if (request && miss->peeked)
        xf_request_adopt(request, &miss->view);
    else
        xf_view_drop(&miss->view);
}

#endif

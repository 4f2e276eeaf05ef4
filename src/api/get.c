/* xfetch_get, xfetch_peek and xfetch_release. */
#include "api/background.h"
#include "api/hit.h"
#include "api/single.h"
#include "engine/perform.h"
#include "engine/policy.h"

static xfetch_status answer(xf_single *get, xfetch_value *value) {
    xf_driver *driver = &get->driver;
    xf_drive(driver);
    xf_refresh_later(driver, &get->policy);
    xfetch_status status = xf_request_answer(&get->request, driver->now.record_ns, value);
    xf_single_end(get);
    return status;
}

/* Everything but the inline hit. `read` is the outcome of a read already made, or NULL. */
static XF_NOINLINE xfetch_status get_in_full(xfetch_cache *cache, const void *key, size_t key_size,
                                             const xfetch_policy *policy,
                                             xfetch_recompute_fn *recompute, void *arg,
                                             xfetch_value *value, const xfetch_record *read) {
    xf_single get;
    xfetch_record record = read ? *read : (xfetch_record){0};
    xfetch_status status = XFETCH_INVALID;
    if (value)
        *value = (xfetch_value){0};
    if (value && recompute)
        status = xf_enter_for_key(cache, &key, key_size, policy, &get.policy, &get.visit);
    if (status == XFETCH_OK) {
        if (!read)
            xf_read(&cache->engine, key, key_size, &record);
        if (xf_try_hit(&get.visit, &get.policy, &record, value, &status)) {
            xf_leave(&get.visit);
            return status;
        }
        status = xf_single_begin(&get, XF_GET, key, key_size, (xf_callback){recompute, NULL, arg});
    }
    if (status != XFETCH_OK) {
        xf_record_drop(&record);
        return status;
    }
    xf_request_adopt(&get.request, &record);
    return answer(&get, value);
}

/* Whether no reading of the precise clock could make this anything but a plain hit. */
static XF_ALWAYS_INLINE bool surely_a_hit(const xfetch_policy *policy, const void *record,
                                          uint64_t coarse_ns) {
    uint64_t left_ns = xf_record_left_ns(record, coarse_ns + XF_COARSE_LAG_NS);
    return XF_LIKELY(left_ns > 0) && XF_LIKELY(!xf_may_refresh_early(policy, record, left_ns));
}

/* For a call that passed the checks of xfetch_get, and whose guess was wrong. */
static XF_NOINLINE xfetch_status get_from_memory(xfetch_cache *cache, const void *key,
                                                 size_t key_size, const xfetch_policy *policy,
                                                 xfetch_recompute_fn *recompute, void *arg,
                                                 xfetch_value *value) {
    xf_engine *engine = &cache->engine;
    xfetch_record record = {0};
    if (engine->methods.get(engine->backend, key, key_size, &record) == XFETCH_OK) {
        uint64_t now_ns = xf_coarse_ns();
        if (surely_a_hit(policy, record.data, now_ns)) {
            xf_count_hit(engine, xf_lane(engine->lanes));
            return xf_value_take(value, &record, false, XFETCH_FROM_CACHE, now_ns);
        }
    }
    return get_in_full(cache, key, key_size, policy, recompute, arg, value, &record);
}

xfetch_status xfetch_get(xfetch_cache *cache, const void *key, size_t key_size,
                         const xfetch_policy *policy, xfetch_recompute_fn *recompute, void *arg,
                         xfetch_value *value) {
    if (!policy)
        policy = &xf_default_policy;
    else if (XF_UNLIKELY(policy->struct_size != sizeof *policy || !xf_policy_valid(policy)))
        return get_in_full(cache, key, key_size, policy, recompute, arg, value, NULL);
    if (XF_UNLIKELY(!cache || !key || key_size > XFETCH_MAX_KEY_SIZE || !recompute || !value ||
                    !cache->quick || !xf_fork_unchanged(&cache->guard)))
        return get_in_full(cache, key, key_size, policy, recompute, arg, value, NULL);

    xf_memory *memory = cache->quick;
    xf_guess guess;
    if (XF_LIKELY(xf_memory_guess(memory, key, key_size, &guess))) {
        uint64_t now_ns = xf_coarse_ns();
        unsigned lane = xf_lane(&memory->pins->lanes);
        xfetch_record record;
        if (XF_LIKELY(xf_memory_pin(memory, lane, guess, key, key_size, &record))) {
            if (XF_LIKELY(surely_a_hit(policy, record.data, now_ns))) {
                xf_count_hit(&cache->engine, lane);
                return xf_value_take(value, &record, false, XFETCH_FROM_CACHE, now_ns);
            }
            xf_record_drop(&record);
        }
    }
    return get_from_memory(cache, key, key_size, policy, recompute, arg, value);
}

xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                          xfetch_value *value) {
    if (!value)
        return XFETCH_INVALID;
    *value = (xfetch_value){0};
    xf_visit visit;
    xfetch_status status = xf_enter_for_key(cache, &key, key_size, NULL, NULL, &visit);
    if (status != XFETCH_OK)
        return status;

    xfetch_record record;
    status = xf_read(&cache->engine, key, key_size, &record);
    if (!xf_try_hit(&visit, NULL, &record, value, &status)) {
        atomic_fetch_add(&cache->engine.misses, 1);
        xf_record_drop(&record);
        status = status == XFETCH_OK ? XFETCH_NOT_FOUND : status;
    }
    xf_leave(&visit);
    return status;
}

void xfetch_release(xfetch_value *value) {
    if (!value)
        return;
    xfetch_record record = xf_value_pin(value);
    *value = (xfetch_value){0};
    if (record.release)
        record.release(record.pin);
}

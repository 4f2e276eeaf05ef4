#include "api/items.h"

#include "api/hit.h"

/* No key of a batch ends with this, so it marks those that have missed. Until they have an answer,
 * their values hold their misses, which spares a batch of hits any allocation. */
#define MISSED XFETCH_CANCELLED
_Static_assert(sizeof(xf_miss) <= sizeof(xfetch_value), "a miss must fit in a value");

enum {
    GROUP_SIZE = 32 /* keys whose waits for memory overlap */
};

static xf_miss take_miss(xfetch_item *item) {
    xf_miss miss;
    memcpy(&miss, &item->value, sizeof miss);
    item->value = (xfetch_value){0};
    return miss;
}

static xfetch_status fail_all(xfetch_item *items, size_t count, xfetch_status status) {
    for (size_t i = 0; i < count; i++) {
        items[i].status = status;
        items[i].value = (xfetch_value){0};
    }
    return status;
}

/* Answers what the quick look can, and leaves the other items as they are. */
static void answer_quickly(xfetch_cache *cache, xf_memory *records, xfetch_item *items,
                           const xf_key *keys, size_t count, const xfetch_policy *policy) {
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_bucket(records, keys[i].hash);
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_entry(records, keys[i].hash, keys[i].size);
    xf_reader reader = xf_reader_of(cache);
    for (size_t i = 0; i < count; i++)
        if (XF_LIKELY(items[i].status == MISSED))
            xf_hit_quickly(cache, records, &reader, &keys[i], policy, &items[i].value,
                           &items[i].status);
}

/* Returns how many have missed. */
static size_t answer_group(xfetch_cache *cache, xfetch_item *items, size_t count,
                           const xfetch_policy *policy) {
    xf_key keys[GROUP_SIZE];
    for (size_t i = 0; i < count; i++) {
        xfetch_status status = xf_check_key(cache, items[i].key, items[i].key_size, &keys[i]);
        if (XF_LIKELY(status == XFETCH_OK)) {
            items[i].status = MISSED;
        } else {
            keys[i] = (xf_key){0};
            fail_all(&items[i], 1, status);
        }
    }
    xf_memory *records = xf_quick_records(cache);
    if (records)
        answer_quickly(cache, records, items, keys, count, policy);
    size_t misses = 0;
    for (size_t i = 0; i < count; i++) {
        xfetch_item *item = &items[i];
        xf_miss miss;
        if (item->status == MISSED &&
            !xf_hit(cache, keys[i], policy, &item->value, &item->status, &miss)) {
            memcpy(&item->value, &miss, sizeof miss);
            misses++;
        }
    }
    return misses;
}

xfetch_status xf_items_check(xfetch_cache *cache, xfetch_item *items, size_t count,
                             xfetch_status so_far, const xfetch_policy *given,
                             xfetch_policy *policy) {
    if (count > XFETCH_MAX_BATCH)
        return XFETCH_TOO_LARGE;
    if (!items && count > 0)
        return XFETCH_INVALID;
    if (so_far != XFETCH_OK)
        return fail_all(items, count, so_far);
    if (!cache || !xf_policy_read(given, policy))
        return fail_all(items, count, XFETCH_INVALID);
    return count == 0 && atomic_load(&cache->engine.closing) ? XFETCH_CLOSED : XFETCH_OK;
}

xfetch_status xf_items_withdraw(xf_items *batch, xfetch_status status) {
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->items[i].status == MISSED) {
            xf_miss miss = take_miss(&batch->items[i]);
            xf_miss_pass_on(&miss, NULL);
        }
        xfetch_release(&batch->items[i].value);
    }
    return fail_all(batch->items, batch->count, status);
}

xfetch_status xf_items_look(xf_items *batch, xfetch_cache *cache, xfetch_item *items, size_t count,
                            const xfetch_policy *policy) {
    size_t misses = 0, slots = 2;
    for (size_t at = 0; at < count; at += GROUP_SIZE)
        misses += answer_group(cache, items + at, (size_t)xf_min(count - at, GROUP_SIZE), policy);
    *batch = (xf_items){.items = items, .count = count, .misses = misses};
    if (misses == 0)
        return XFETCH_OK;
    while (slots < 2 * misses)
        slots *= 2;
    batch->requests = xf_alloc(&xf_env_of(&cache->engine)->allocator,
                               misses * sizeof(xf_driven) + (2 * misses + slots) * sizeof(void *));
    if (!batch->requests)
        return xf_items_withdraw(batch, XFETCH_NO_MEMORY);
    batch->request_of = (void *)(batch->requests + misses);
    batch->seen = memset(batch->request_of + misses, 0, slots * sizeof(void *));
    batch->seen_mask = slots - 1;
    batch->jobs = (void *)(batch->seen + slots);
    return XFETCH_OK;
}

/* Returns NULL without memory. */
static xf_driven *find_or_add(xf_items *batch, xf_driver *driver, const xfetch_policy *policy,
                              xf_miss *miss) {
    xf_key key = miss->key;
    size_t at = (size_t)(key.hash & batch->seen_mask);
    while (batch->seen[at] && !xf_node_has_key(&batch->seen[at]->request.op.access.user.room.node,
                                               key.hash, key.data, key.size))
        at = (at + 1) & batch->seen_mask;
    xf_request *added = batch->seen[at] ? NULL : xf_driver_add(driver, XF_GET, key, policy);
    xf_miss_pass_on(miss, added);
    if (added)
        batch->seen[at] = XF_CONTAINER(added, xf_driven, request);
    return batch->seen[at];
}

void xf_items_add_requests(xf_items *batch, xf_driver *driver, const xfetch_policy *policy) {
    batch->began_ns = xf_engine_now(driver->engine).record_ns;
    for (size_t i = 0, missed = 0; i < batch->count; i++)
        if (batch->items[i].status == MISSED) {
            xf_miss miss = take_miss(&batch->items[i]);
            batch->request_of[missed++] = find_or_add(batch, driver, policy, &miss);
        }
}

/* Gives a repeated key a reference of its own to the first one's answer. */
static void repeat(const xf_allocator *allocator, xfetch_item *first, xfetch_item *item) {
    xfetch_record record = xf_value_pin(&first->value), copy = {0};
    if (record.release && xf_record_share(allocator, &record, &copy) != XFETCH_OK) {
        item->status = XFETCH_NO_MEMORY;
        return;
    }
    xf_value_keep(&first->value, record.release, record.pin);
    item->status = first->status;
    item->value = first->value;
}

/* A hit has aged while the other keys were being recomputed. */
static void age(xfetch_value *value, uint64_t ms) {
    if (value->source == XFETCH_FROM_NONE)
        return;
    value->age_ms += ms;
    if (value->ttl_left_ms != XFETCH_FOREVER)
        value->ttl_left_ms = xf_span(ms, value->ttl_left_ms);
}

void xf_items_answer(xf_items *batch, xf_driver *driver, uint64_t record_ns) {
    xfetch_item **first_of = (void *)batch->seen; /* by request; the set is no longer needed */
    for (size_t i = 0, missed = 0, answered = 0; i < batch->count; i++) {
        xfetch_item *item = &batch->items[i];
        if (item->status != MISSED) {
            age(&item->value, xf_span(batch->began_ns, record_ns) / XF_MS);
            continue;
        }
        xf_driven *driven = batch->request_of[missed++];
        if (!driven) {
            item->status = XFETCH_NO_MEMORY;
        } else if (driven < driver->requests + answered) {
            repeat(&driven->request.job.allocator, first_of[driven - driver->requests], item);
        } else {
            item->status = xf_request_answer(&driven->request, record_ns, &item->value);
            first_of[answered++] = item;
        }
    }
}

/* xfetch_get_many: hits are answered on the spot, and each other distinct key gets a request. */
#include "api/blocking.h"
#include "api/hit.h"
#include "api/refresh.h"

/* No key of a batch ends with this, so it marks those that have missed. Until they have an answer,
 * their values hold their misses, which spares a batch of hits any allocation. */
#define MISSED XFETCH_CANCELLED
_Static_assert(sizeof(xf_miss) <= sizeof(xfetch_value), "a miss must fit in a value");

enum {
    GROUP_SIZE = 32 /* keys whose waits for memory overlap */
};

typedef struct batch {
    xf_blocking call;
    xfetch_item *items;
    size_t count;
    xf_driven **request_of; /* for each item that missed, in order */
    xf_driven **seen;       /* an open-addressed set of the requests, to find repeated keys */
    size_t seen_mask;
} batch;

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
    xf_store_prefetch(&cache->engine.store, keys, count);
    xf_reader reader = xf_reader_of(cache, records);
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
        const void *key = items[i].key;
        xfetch_status status = xf_check_key(&key, items[i].key_size);
        if (XF_LIKELY(status == XFETCH_OK)) {
            keys[i] = xf_store_key(&cache->engine.store, key, items[i].key_size);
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

static size_t answer_hits(xfetch_cache *cache, xfetch_item *items, size_t count,
                          const xfetch_policy *policy) {
    size_t misses = 0;
    for (size_t at = 0; at < count; at += GROUP_SIZE)
        misses += answer_group(cache, items + at, (size_t)xf_min(count - at, GROUP_SIZE), policy);
    return misses;
}

/* For items that answer_hits has seen. */
static xfetch_status withdraw_all(xfetch_item *items, size_t count, xfetch_status status) {
    for (xfetch_item *item = items; item < items + count; item++) {
        if (item->status == MISSED) {
            xf_miss miss = take_miss(item);
            xf_miss_pass_on(&miss, NULL);
        }
        xfetch_release(&item->value);
    }
    return fail_all(items, count, status);
}

static void abandon(xf_blocking *call) {
    const batch *self = XF_CONTAINER(call, batch, call);
    withdraw_all(self->items, self->count, XFETCH_CANCELLED);
}

static xfetch_status begin(batch *self, xfetch_cache *cache, size_t misses, xf_callback callback) {
    const xf_allocator *allocator = &cache->engine.store.allocator;
    size_t places = 2;
    while (places < 2 * misses)
        places *= 2;
    xf_driven *requests =
        xf_alloc(allocator, misses * sizeof *requests + (2 * misses + places) * sizeof(void *));
    if (!requests)
        return XFETCH_NO_MEMORY;
    self->request_of = (void *)(requests + misses);
    self->seen = memset(self->request_of + misses, 0, places * sizeof(void *));
    self->seen_mask = places - 1;
    callback.jobs = (void *)(self->seen + places);
    xfetch_status status = xf_blocking_begin(&self->call, cache, callback, requests);
    if (status != XFETCH_OK) {
        xf_free(allocator, requests);
        return status;
    }
    self->call.memory = requests;
    self->call.abandon = abandon;
    return XFETCH_OK;
}

/* Returns NULL without memory. */
static xf_driven *find_or_add(batch *self, xf_miss *miss) {
    xf_key key = miss->key;
    size_t place = (size_t)(key.hash & self->seen_mask);
    while (self->seen[place] &&
           !xf_node_has_key(&self->seen[place]->request.node, key.hash, key.data, key.size))
        place = (place + 1) & self->seen_mask;
    xf_request *added = self->seen[place]
                            ? NULL
                            : xf_driver_add(&self->call.driver, XF_GET, key, &self->call.policy);
    xf_miss_pass_on(miss, added);
    if (added)
        self->seen[place] = XF_CONTAINER(added, xf_driven, request);
    return self->seen[place];
}

static void add_requests(batch *self) {
    xf_driven **next = self->request_of;
    for (xfetch_item *item = self->items; item < self->items + self->count; item++)
        if (item->status == MISSED) {
            xf_miss miss = take_miss(item);
            *next++ = find_or_add(self, &miss);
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

static void answer(batch *self, uint64_t began_ns) {
    xf_driver *driver = &self->call.driver;
    uint64_t now_ns = driver->now.record_ns;
    xfetch_item **first_of = (void *)self->seen; /* by request; the set is no longer needed */
    xf_driven *const *next = self->request_of;
    size_t answered = 0;
    for (xfetch_item *item = self->items; item < self->items + self->count; item++) {
        if (item->status != MISSED) {
            age(&item->value, xf_span(began_ns, now_ns) / XF_MS);
            continue;
        }
        xf_driven *driven = *next++;
        if (!driven) {
            item->status = XFETCH_NO_MEMORY;
        } else if (driven < driver->requests + answered) {
            repeat(&driver->cache->engine.store.allocator, first_of[driven - driver->requests],
                   item);
        } else {
            item->status = xf_request_answer(&driven->request, now_ns, &item->value);
            first_of[answered++] = item;
        }
    }
}

static xfetch_status answer_misses(batch *self, xfetch_cache *cache, size_t misses,
                                   xf_callback callback) {
    xfetch_status status = begin(self, cache, misses, callback);
    if (status != XFETCH_OK)
        return withdraw_all(self->items, self->count, status);
    xf_driver *driver = &self->call.driver;
    driver->now = xf_store_now(&cache->engine.store);
    uint64_t began_ns = driver->now.record_ns;
    add_requests(self);
    xf_blocking_run(&self->call);
    xf_refresh_later(&self->call);
    answer(self, began_ns);
    xf_blocking_end(&self->call);
    return XFETCH_OK;
}

xfetch_status xfetch_get_many(xfetch_cache *cache, xfetch_item *items, size_t count,
                              const xfetch_policy *policy, xfetch_recompute_many_fn *recompute,
                              void *arg) {
    if (count > XFETCH_MAX_BATCH)
        return XFETCH_TOO_LARGE;
    if (!items && count > 0)
        return XFETCH_INVALID;
    batch self;
    if (!cache || !recompute || !xf_policy_read(policy, &self.call.policy))
        return fail_all(items, count, XFETCH_INVALID);
    if (count == 0)
        return atomic_load(&cache->engine.closing) ? XFETCH_CLOSED : XFETCH_OK;
    self.items = items;
    self.count = count;
    size_t misses = answer_hits(cache, items, count, &self.call.policy);
    return misses > 0
               ? answer_misses(&self, cache, misses, (xf_callback){.many = recompute, .arg = arg})
               : XFETCH_OK;
}

#include "memory/numbered.h"

#include "base/bytes.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

/* The number comes first in some keys and last in others, so that every byte has to be compared. */
numbered_key key_of(uint32_t number) {
    numbered_key key = {0};
    if (number < 4) {
        key.size = number;
        return key;
    }
    key.size = 4 + number % (sizeof key.bytes - 3);
    uint32_t marked = number << 8 | 0x80000001;
    xf_store_le(key.bytes + (number % 2 ? key.size - 4 : 0), 4, marked);
    return key;
}

xfetch_cache *open_cache(const xfetch_config *config) {
    xfetch_cache *cache;
    assert_int_equal(xfetch_open(config, &cache, NULL), XFETCH_OK);
    return cache;
}

xfetch_counters counters_of(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    assert_int_equal(xfetch_stats(cache, &counters), XFETCH_OK);
    return counters;
}

static void fill(unsigned char *bytes, uint32_t number, uint32_t version, size_t size) {
    memset(bytes, (int)((number * 31 + version) % 255 + 1), size);
    xf_store_le(bytes, 4, number);
    xf_store_le(bytes + 4, 4, version);
    xf_store_le(bytes + size - 4, 4, size);
}

xfetch_status store(xfetch_cache *cache, uint32_t number, uint32_t version, size_t size,
                    const xfetch_policy *policy) {
    xfetch_policy lasting = XFETCH_POLICY_INIT;
    lasting.ttl_ms = XFETCH_FOREVER;
    unsigned char bytes[LARGEST_VALUE];
    fill(bytes, number, version, size);
    numbered_key key = key_of(number);
    return xfetch_set(cache, key.bytes, key.size, policy ? policy : &lasting, bytes, size);
}

xfetch_status discard(xfetch_cache *cache, uint32_t number) {
    numbered_key key = key_of(number);
    return xfetch_invalidate(cache, key.bytes, key.size);
}

uint32_t version_in(const xfetch_value *value, uint32_t number) {
    const unsigned char *bytes = value->data;
    if (!bytes)
        return ABSENT;
    if (value->size < SMALLEST_VALUE || value->size > LARGEST_VALUE ||
        (uintptr_t)bytes % alignof(max_align_t) != 0)
        return GARBLED;
    uint32_t version = (uint32_t)xf_load_le(bytes + 4, 4);
    unsigned char expected[LARGEST_VALUE + 1];
    fill(expected, number, version, value->size);
    expected[value->size] = 0;
    return memcmp(bytes, expected, value->size + 1) == 0 ? version : GARBLED;
}

static int refuse(xfetch_job *job, void *arg) {
    (void)job;
    (void)arg;
    return 1;
}

uint32_t hold(xfetch_cache *cache, uint32_t number, route way, xfetch_value *value) {
    /* Alone, this strategy neither waits nor backs off. */
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_EARLY;
    numbered_key key = key_of(number);
    if (way == BY_GET)
        xfetch_get(cache, key.bytes, key.size, &policy, refuse, NULL, value);
    else
        xfetch_peek(cache, key.bytes, key.size, value);
    return version_in(value, number);
}

uint32_t look(xfetch_cache *cache, uint32_t number, route way) {
    xfetch_value value;
    uint32_t version = hold(cache, number, way, &value);
    xfetch_release(&value);
    return version;
}

xfetch_status store_many(xfetch_cache *cache, uint32_t first, uint32_t count, size_t size,
                         const xfetch_policy *policy) {
    xfetch_status status = XFETCH_OK;
    for (uint32_t i = 0; i < count && status == XFETCH_OK; i++)
        status = store(cache, first + i, 1, size, policy);
    return status;
}

size_t count_found(xfetch_cache *cache, uint32_t first, uint32_t count) {
    size_t found = 0;
    for (uint32_t i = 0; i < count; i++)
        found += look(cache, first + i, BY_PEEK) == 1;
    return found;
}

struct helper {
    pthread_t thread;
    pthread_barrier_t barrier;
    void (*task)(void *); /* NULL ends the thread */
    void *arg;
};

static void *serve(void *arg) {
    helper *self = arg;
    for (bool serving = true; serving;) {
        pthread_barrier_wait(&self->barrier);
        serving = self->task != NULL;
        if (serving)
            self->task(self->arg);
        pthread_barrier_wait(&self->barrier);
    }
    return NULL;
}

helper *start_helper(void) {
    helper *self = calloc(1, sizeof *self);
    pthread_barrier_init(&self->barrier, NULL, 2);
    assert_int_equal(pthread_create(&self->thread, NULL, serve, self), 0);
    return self;
}

void run_on(helper *self, void (*task)(void *), void *arg) {
    self->task = task;
    self->arg = arg;
    pthread_barrier_wait(&self->barrier);
    pthread_barrier_wait(&self->barrier);
}

void end_helper(helper *self) {
    run_on(self, NULL, NULL);
    pthread_join(self->thread, NULL);
    pthread_barrier_destroy(&self->barrier);
    free(self);
}

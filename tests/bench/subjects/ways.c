/* xfetch in memory, reached in other ways than a plain get: `bench-ways CAPACITY WAY`. A new way is
 * a function here, a line in `ways`, and a line in driver/paths.py. */
#include "cache.h"
#include "subject.h"

#include <stdlib.h>
#include <xfetch/async.h>
#include <xfetch/object.h>
#include <xfetch/shm.h>

enum {
    HELD = 4,
    TAGS = 5
};

typedef void way_fn(const bench_key *keys, size_t count);

static xfetch_cache *cache;
static way_fn *chosen;

static void peek(const bench_key *keys, size_t count) {
    for (const bench_key *key = keys; key < keys + count; key++) {
        xfetch_value value;
        if (xfetch_peek(cache, key, sizeof *key, &value) != XFETCH_OK) {
            bench_get(cache, key, NULL);
            continue;
        }
        bench_read(key, value.data);
        xfetch_release(&value);
    }
}

/* Gets the first few keys and holds their values while it gets the rest. */
static void holding(const bench_key *keys, size_t count) {
    xfetch_value held[HELD];
    size_t first = (size_t)xf_min(count, HELD);
    for (size_t i = 0; i < first; i++)
        bench_require_ok(
            xfetch_get(cache, &keys[i], sizeof *keys, NULL, bench_recompute, NULL, &held[i]));
    for (size_t i = first; i < count; i++)
        bench_get(cache, &keys[i], NULL);
    for (size_t i = 0; i < first; i++) {
        bench_read(&keys[i], held[i].data);
        xfetch_release(&held[i]);
    }
}

static void start(xfetch_job *job, void *unused) {
    xfetch_async_finish(job, bench_recompute(job, unused));
}

/* `arg` points at the key that is awaited, and is cleared by its answer. */
static void done(xfetch_status status, xfetch_value *value, void *arg) {
    const bench_key **awaited = arg;
    bench_require_ok(status);
    bench_read(*awaited, value->data);
    xfetch_release(value);
    *awaited = NULL;
}

/* For one thread at a time. */
static void loop(const bench_key *keys, size_t count) {
    static xfetch_async *async;
    static const bench_key *awaited;
    if (!async)
        bench_require_ok(xfetch_async_open(cache, &async));
    for (const bench_key *key = keys; key < keys + count; key++) {
        awaited = key;
        bench_require_ok(
            xfetch_async_get(async, key, sizeof *key, NULL, start, done, &awaited, NULL));
        while (awaited)
            xfetch_async_dispatch(async);
    }
}

/* The first tag is every key's, and each further one is shared by a quarter as many. */
static int recompute_with_tags(xfetch_job *job, void *unused) {
    size_t hash = bench_hash(xfetch_job_key(job, NULL));
    for (size_t i = 0; i < TAGS; i++) {
        size_t tag[] = {i, hash % ((size_t)1 << 2 * i)};
        bench_require_ok(xfetch_job_tag(job, tag, sizeof tag));
    }
    return bench_recompute(job, unused);
}

static void tagged(const bench_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        bench_get_with(cache, &keys[i], NULL, recompute_with_tags);
}

static void allow_tags(xfetch_config *config) {
    config->tags = 1;
}

static void plain(const bench_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        bench_get(cache, &keys[i], NULL);
}

static void *copy_value(const void *data, size_t size, size_t *weight, void *unused) {
    (void)unused;
    *weight = size;
    void *copy = malloc(size);
    return copy ? memcpy(copy, data, size) : NULL;
}

static void free_copy(void *copy, void *unused) {
    (void)unused;
    free(copy);
}

/* It does not follow the pointer, since what that costs depends on the object and not the cache. */
static void object(const bench_key *keys, size_t count) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.type = &(xfetch_type){copy_value, free_copy, NULL};
    for (const bench_key *key = keys; key < keys + count; key++) {
        xfetch_value value;
        bench_require_ok(
            xfetch_get(cache, key, sizeof *key, &policy, bench_recompute, NULL, &value));
        bench_read(key, value.data);
        bench_require(xfetch_value_object(&value) != NULL, "no object");
        xfetch_release(&value);
    }
}

/* No hit reaches the backend, so it may as well be one that needs no server. */
static void keep_near_copies(xfetch_config *config) {
    bench_require_ok(xfetch_shm_open(NULL, NULL, &config->backend, NULL));
    config->near_ms = BENCH_TTL_S * UINT64_C(1000);
}

static const struct way {
    const char *name;
    way_fn *get;
    void (*configure)(xfetch_config *config);
} ways[] = {
    {"peek", peek, NULL},
    {"holding", holding, NULL},
    {"loop", loop, NULL},
    {"tagged", tagged, allow_tags},
    {"near", plain, keep_near_copies},
    {"object", object, NULL},
    {"near-object", object, keep_near_copies},
};

void subject_open(size_t capacity, const char *address) {
    xfetch_config config = bench_config(capacity);
    for (const struct way *way = ways; address && way < ways + sizeof ways / sizeof *ways; way++) {
        if (strcmp(address, way->name) != 0)
            continue;
        chosen = way->get;
        if (way->configure)
            way->configure(&config);
    }
    bench_require(chosen != NULL, "there is no such way");
    cache = bench_open(&config);
}

void subject_get(const bench_key *keys, size_t count) {
    chosen(keys, count);
}

void subject_set(const bench_key *key) {
    bench_set(cache, key);
}

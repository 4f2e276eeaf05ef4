#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

xfetch_backend *open_backend(fixture *f) {
    xfetch_backend *backend = backends_open(f->space);
    backend = backend && f->config.now_ns ? tap_open(&f->tap, backend) : backend;
    return f->wrap ? f->wrap(backend) : backend;
}

static xfetch_cache *open_cache(fixture *f) {
    xfetch_config config = f->config;
    config.backend = open_backend(f);
    xfetch_cache *cache;
    assert_int_equal(xfetch_open(&config, &cache, NULL), XFETCH_OK);
    return cache;
}

void close_cache(fixture *f) {
    xfetch_close(f->cache);
    f->cache = NULL;
}

static void close_all(fixture *f) {
    close_cache(f);
    for (size_t i = 0; i < MAX_PEERS; i++) {
        xfetch_close(f->peers[i]);
        f->peers[i] = NULL;
    }
}

void reopen(fixture *f) {
    close_all(f);
    f->space++;
    warp_forget_failures(&f->tap.time);
    f->cache = open_cache(f);
}

void reopen_in_real_time(fixture *f) {
    f->config.now_ns = NULL;
    reopen(f);
}

static xfetch_cache **free_peer(fixture *f) {
    size_t i = 0;
    while (i < MAX_PEERS - 1 && f->peers[i])
        i++;
    assert_null(f->peers[i]);
    return &f->peers[i];
}

xfetch_cache *open_peer(fixture *f) {
    xfetch_cache **peer = free_peer(f);
    *peer = open_cache(f);
    return *peer;
}

xfetch_cache *peer_or_self(fixture *f) {
    return f->kind & SHARED ? open_peer(f) : f->cache;
}

xfetch_backend *open_bare_backend(fixture *f) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = backends_open(f->space);
    assert_int_equal(xfetch_open(&config, free_peer(f), NULL), XFETCH_OK);
    return config.backend;
}

void advance_ms(fixture *f, uint64_t ms) {
    hooks_advance_ns(&f->hooks, ms * MS);
}

xfetch_counters counters_of(xfetch_cache *cache) {
    xfetch_counters read = XFETCH_COUNTERS_INIT;
    assert_int_equal(xfetch_stats(cache, &read), XFETCH_OK);
    return read;
}

xfetch_counters counters(fixture *f) {
    return counters_of(f->cache);
}

size_t scaled(const fixture *f, size_t full) {
    return SANITIZED + EMULATED > 0 || f->kind & SHARED ? full / 10 : full;
}

key_name numbered(size_t number) {
    key_name key;
    (void)snprintf(key.text, sizeof key.text, "k%zu", number);
    return key;
}

answer answer_of(xfetch_status status, xfetch_value *value) {
    answer got = {
        status, value->source, value->error, value->age_ms, value->ttl_left_ms, value->size, ""};
    if (value->data)
        memcpy(got.text, value->data, got.size < sizeof got.text ? got.size : sizeof got.text - 1);
    xfetch_release(value);
    return got;
}

answer get_from(xfetch_cache *cache, const char *key, const xfetch_policy *policy, origin *source) {
    xfetch_value value;
    return answer_of(xfetch_get(cache, key, strlen(key), policy, origin_recompute, source, &value),
                     &value);
}

answer get_on(fixture *f, xfetch_cache *cache, const char *key) {
    return get_from(cache, key, &f->policy, &f->origin);
}

answer get(fixture *f, const char *key) {
    return get_on(f, f->cache, key);
}

answer get_batch(fixture *f, const char *const *keys, size_t count) {
    xfetch_item items[8];
    assert_in_range(count, 1, COUNT(items));
    for (size_t i = 0; i < count; i++)
        items[i] = (xfetch_item){.key = keys[i], .key_size = strlen(keys[i])};
    assert_int_equal(
        xfetch_get_many(f->cache, items, count, &f->policy, origin_recompute_many, &f->origin),
        XFETCH_OK);
    answer got = {0};
    for (size_t i = 0; i < count; i++) {
        got = answer_of(items[i].status, &items[i].value);
        assert_status(got, XFETCH_OK);
    }
    return got;
}

answer peek(fixture *f, const char *key) {
    xfetch_value value;
    return answer_of(xfetch_peek(f->cache, key, strlen(key), &value), &value);
}

xfetch_status refresh(fixture *f, const char *key) {
    return xfetch_refresh(f->cache, key, strlen(key), &f->policy, origin_recompute, &f->origin);
}

void set(fixture *f, const char *key, const char *text) {
    assert_int_equal(xfetch_set(f->cache, key, strlen(key), &f->policy, text, strlen(text)),
                     XFETCH_OK);
}

void invalidate(fixture *f, const char *key) {
    assert_int_equal(xfetch_invalidate(f->cache, key, strlen(key)), XFETCH_OK);
}

void expire(fixture *f, const char *key) {
    assert_int_equal(xfetch_expire(f->cache, key, strlen(key)), XFETCH_OK);
}

bool holds(fixture *f, const char *key, const char *text) {
    answer got = peek(f, key);
    return got.status == XFETCH_OK && strcmp(got.text, text) == 0;
}

static backend_kind chosen_kind;

static void run_behaviour(void **state) {
    static unsigned last_space;
    static fixture storage;
    fixture *f = &storage;
    *f = (fixture){.config = XFETCH_CONFIG_INIT,
                   .policy = XFETCH_POLICY_INIT,
                   .origin.clock = &f->hooks,
                   .origin.script_arg = f,
                   .tap.time.clock = &f->hooks,
                   .kind = chosen_kind,
                   .space = last_space};
    hooks_install(&f->hooks, &f->config);
    f->config.seed = 1;
    f->policy.retain = origin_retain;
    f->policy.release = origin_release;
    alarm(2 * PATIENCE_MS / 1000);
    reopen(f);

    ((const behaviour *)*state)->run(f);

    close_all(f);
    assert_int_equal(f->hooks.live_blocks, 0);
    assert_int_equal(f->origin.released, f->origin.retained);
    assert_false(f->hooks.log_unprintable);
    last_space = f->space;
}

int run_behaviours(const behaviour *tests, size_t count, int argc, char **argv) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    struct CMUnitTest chosen[128] = {0};
    chosen_kind = argc > 1 && count <= COUNT(chosen) ? backends_start(argv[1]) : 0;
    if (!chosen_kind) {
        (void)fprintf(stderr, "usage: %s BACKEND [TEST]\n", argv[0]);
        return EXIT_FAILURE;
    }
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (tests[i].kinds & chosen_kind && (argc < 3 || strstr(tests[i].name, argv[2])))
            chosen[used++] = (struct CMUnitTest){.name = tests[i].name,
                                                 .test_func = run_behaviour,
                                                 .initial_state = (void *)&tests[i]};
    int failed = _cmocka_run_group_tests(argv[1], chosen, used, NULL, NULL);
    backends_stop();
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Release 1.0 and this library on one server, as during a rolling deploy.
 *
 *     XFETCH_RELEASE_1_0=DIRECTORY test-compat-mixed redis|memcached [TEST]
 *
 * The directory is what tests/compat/release-1.0 prints. This program is linked statically and
 * exports nothing, so the old libraries that it loads call only each other. */
#include "support/caller.h"
#include "support/server.h"
#include "support/tagging.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <xfetch/memcached.h>
#include <xfetch/redis.h>

enum {
    ROUNDS = 10
};

static void *old_core, *old_redis, *old_memcached;

/* The function of that name in one of the old libraries. */
#define OLD_IN(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))
#define OLD(name) OLD_IN(old_core, name)

static void *load(const char *name) {
    const char *release = getenv("XFETCH_RELEASE_1_0");
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/lib/%s.so", release ? release : "$XFETCH_RELEASE_1_0",
                   name);
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        (void)fprintf(stderr, "%s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    return library;
}

static xfetch_cache *old;

static void open_both(fixture *f) {
    f->config.now_ns = NULL;
    reopen_with_tags(f);
    assert_string_equal(OLD(xfetch_version)(), "1.0.0");

    const char *address = server_address(backends_servers()[0]);
    key_prefix prefix = backends_prefix(f->space);
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.struct_size = offsetof(xfetch_config, near_ms);
    xfetch_redis_options redis = XFETCH_REDIS_OPTIONS_INIT;
    xfetch_memcached_options memcached = XFETCH_MEMCACHED_OPTIONS_INIT;
    redis.struct_size = offsetof(xfetch_redis_options, tls_pinned_file);
    memcached.struct_size = offsetof(xfetch_memcached_options, username);
    redis.prefix = memcached.prefix = prefix.text;
    redis.timeout_ms = memcached.timeout_ms = PATIENCE_MS;
    redis.connect_timeout_ms = memcached.connect_timeout_ms = PATIENCE_MS;
    if (f->kind == REDIS)
        assert_ok(OLD_IN(old_redis, xfetch_redis_open)(address, &redis, &config.backend, NULL));
    else
        assert_ok(OLD_IN(old_memcached, xfetch_memcached_open)(address, &memcached, &config.backend,
                                                               NULL));
    OLD(xfetch_close)(old);
    assert_ok(OLD(xfetch_open)(&config, &old, NULL));
}

static latch in_old_callback;

static int old_recompute(xfetch_job *job, void *origin_) {
    latch_pass(&in_old_callback);
    int error = ((origin *)origin_)->error;
    return error ? error : (int)OLD(xfetch_job_set)(job, "from 1.0", strlen("from 1.0"));
}

static answer old_get_with(fixture *f, const char *key, const xfetch_policy *policy) {
    xfetch_value value;
    xfetch_status status =
        OLD(xfetch_get)(old, key, strlen(key), policy, old_recompute, &f->origin, &value);
    answer got = {.status = status, .source = value.source, .error = value.error};
    (void)snprintf(got.text, sizeof got.text, "%s", value.data ? (const char *)value.data : "");
    OLD(xfetch_release)(&value);
    return got;
}

static answer old_get(fixture *f, const char *key) {
    return old_get_with(f, key, &f->policy);
}

static answer call_old_get(caller *self) {
    return old_get_with(self->f, self->key, &self->policy);
}

static caller *start_old_leader(fixture *f, const char *key) {
    latch_arm(&in_old_callback);
    caller *leader = start_call(f, NULL, key, call_old_get);
    latch_await_arrival(&in_old_callback);
    return leader;
}

static uint64_t old_damage(void) {
    xfetch_counters read = {.struct_size = offsetof(xfetch_counters, overruns)};
    assert_ok(OLD(xfetch_stats)(old, &read));
    return read.damaged;
}

static void each_reads_the_others_untagged_values(fixture *f) {
    char long_key[300] = "";
    memset(long_key, '%', sizeof long_key - 1);
    const char *const keys[] = {"k", "", "a b\r\n\xff", long_key};
    open_both(f);
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_recomputed(old_get(f, keys[i]));
        assert_value(get(f, keys[i]), "from 1.0", XFETCH_FROM_CACHE);
        invalidate(f, keys[i]);
        answer made = get(f, keys[i]);
        assert_value(old_get(f, keys[i]), made.text, XFETCH_FROM_CACHE);
    }
    f->origin.not_found = true;
    assert_status(get(f, "absent"), XFETCH_NOT_FOUND);
    assert_status(old_get(f, "absent"), XFETCH_NOT_FOUND);
    assert_int_equal(old_damage() + counters(f).damaged, 0);
}

static void old_writes_reach_tagged_values(fixture *f) {
    open_both(f);
    f->policy.stale_if_error_ms = TTL_MS;
    f->policy.backoff_ms = 0;
    assert_recomputed(get(f, "k#a"));
    f->origin.error = ORIGIN_ERROR;
    assert_ok(OLD(xfetch_expire)(old, "k#a", 3));
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_STALE);
    assert_ok(OLD(xfetch_invalidate)(old, "k#a", 3));
    assert_origin_failed(get(f, "k#a"));
    f->origin.error = 0;
    assert_recomputed(get(f, "k#a"));
    assert_ok(OLD(xfetch_set)(old, "k#a", 3, NULL, "set", 3));
    assert_true(holds(f, "k#a", "set"));
    assert_int_equal(counters(f).damaged, 0);
}

static void they_do_not_overwrite_each_other_without_end(fixture *f) {
    open_both(f);
    assert_recomputed(get(f, "k#a"));
    assert_value(old_get(f, "k#a"), "from 1.0", XFETCH_FROM_RECOMPUTE);
    for (int i = 0; i < ROUNDS; i++) {
        assert_value(get(f, "k#a"), "from 1.0", XFETCH_FROM_CACHE);
        assert_value(old_get(f, "k#a"), "from 1.0", XFETCH_FROM_CACHE);
    }
}

static void each_waits_for_the_others_recompute(fixture *f) {
    open_both(f);
    caller *leader = start_old_leader(f, "old"), *waiter = start_waiter(f, "old");
    latch_open(&in_old_callback);
    assert_recomputed(finish(leader));
    assert_value(finish(waiter), "from 1.0", XFETCH_FROM_WAIT);

    leader = start_leader(f, "new");
    f->policy.wait_ms = 0;
    assert_status(old_get(f, "new"), XFETCH_BUSY);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
}

static void each_revokes_the_others_recompute(fixture *f) {
    open_both(f);
    caller *old_leader = start_old_leader(f, "old"), *new_leader = start_leader(f, "new#a");
    invalidate(f, "old");
    assert_ok(OLD(xfetch_invalidate)(old, "new#a", 5));
    latch_open(&in_old_callback);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(old_leader));
    assert_recomputed(finish(new_leader));
    assert_status(peek(f, "old"), XFETCH_NOT_FOUND);
    assert_status(peek(f, "new#a"), XFETCH_NOT_FOUND);
}

static void each_heeds_the_others_backoff(fixture *f) {
    open_both(f);
    f->policy.backoff_ms = 10 * PATIENCE_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "new"));
    assert_origin_failed(old_get(f, "old"));
    f->origin.error = 0;
    assert_origin_failed(get(f, "old"));
    assert_origin_failed(old_get(f, "new"));
}

static void marker_is_a_plain_miss_for_the_old_release(fixture *f) {
    open_both(f);
    f->policy.ttl_ms = 0;
    assert_recomputed(get(f, "k"));
    f->policy.ttl_ms = TTL_MS;
    f->policy.strategy = XFETCH_STALE;
    f->policy.stale_ms = XFETCH_FOREVER;
    assert_recomputed(old_get(f, "k"));
    assert_true(holds(f, "k", "from 1.0"));
    assert_int_equal(old_damage(), 0);
}

int main(int argc, char **argv) {
    old_core = load("libxfetch");
    old_redis = load("libxfetch-redis");
    old_memcached = load("libxfetch-memcached");
    const behaviour tests[] = {
        ON(REMOTE, each_reads_the_others_untagged_values),
        ON(REMOTE, old_writes_reach_tagged_values),
        ON(REMOTE, they_do_not_overwrite_each_other_without_end),
        ON(REMOTE, each_waits_for_the_others_recompute),
        ON(REMOTE, each_revokes_the_others_recompute),
        ON(REMOTE, each_heeds_the_others_backoff),
        ON(REMOTE, marker_is_a_plain_miss_for_the_old_release),
    };
    int result = run_behaviours(tests, COUNT(tests), argc, argv);
    OLD(xfetch_close)(old);
    return result;
}

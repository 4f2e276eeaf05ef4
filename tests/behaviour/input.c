/* Bad input gets a quick, clear error, and structs from an older header still work. */
#include "support/loop.h"
#include "support/plain.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define assert_invalid(call) assert_int_equal(call, XFETCH_INVALID)

/* Every call that takes a policy, and no other argument at fault. */
static void assert_policy_calls(fixture *f, xfetch_cache *cache, xfetch_async *loop,
                                const void *key, size_t key_size, xfetch_status expected) {
    xfetch_value value;
    ticket unanswered = {.f = f};
    const xfetch_policy *policy = &f->policy;
    memset(&value, 0xff, sizeof value);
    const xfetch_status statuses[] = {
        xfetch_get(cache, key, key_size, policy, origin_recompute, &f->origin, &value),
        xfetch_set(cache, key, key_size, policy, "", 0),
        xfetch_refresh(cache, key, key_size, policy, origin_recompute, &f->origin),
        xfetch_schedule(cache, key, key_size, policy, 1, origin_recompute, &f->origin),
        xfetch_async_get(loop, key, key_size, policy, ticket_start, ticket_done, &unanswered, NULL),
        xfetch_async_set(loop, key, key_size, policy, "", 0, ticket_done, &unanswered)};
    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_int_equal(statuses[i], expected);
    assert_null(value.data);
    xfetch_release(&value);
    xfetch_async_close(loop);
    assert_int_equal(unanswered.dones + f->origin.calls + f->origin.retained, 0);
}

static void assert_every_call(fixture *f, xfetch_cache *cache, const void *key, size_t key_size,
                              xfetch_status expected) {
    xfetch_async *loop = cache ? open_loop(f) : NULL;
    xfetch_value value;
    const xfetch_status statuses[] = {
        xfetch_peek(cache, key, key_size, &value),
        xfetch_invalidate(cache, key, key_size),
        xfetch_expire(cache, key, key_size),
        xfetch_unschedule(cache, key, key_size),
        xfetch_async_invalidate(loop, key, key_size, ticket_done, NULL),
        xfetch_async_expire(loop, key, key_size, ticket_done, NULL)};
    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_int_equal(statuses[i], expected);
    assert_policy_calls(f, cache, loop, key, key_size, expected);
}

static void null_cache_or_key_is_invalid_and_a_long_key_too_large(fixture *f) {
    reopen_in_real_time(f);
    assert_every_call(f, NULL, "k", 1, XFETCH_INVALID);
    assert_every_call(f, f->cache, NULL, 1, XFETCH_INVALID);
    assert_every_call(f, f->cache, "k", XFETCH_MAX_KEY_SIZE + 1, XFETCH_TOO_LARGE);
    assert_every_call(f, f->cache, "k", SIZE_MAX, XFETCH_TOO_LARGE);
}

static void other_null_arguments_are_invalid(fixture *f) {
    reopen_in_real_time(f);
    xfetch_value value;
    xfetch_item item = {.key = "k", .key_size = 1};
    set(f, "k", "kept");
    assert_invalid(xfetch_open(NULL, NULL, NULL));
    assert_invalid(xfetch_get(f->cache, "k", 1, NULL, NULL, NULL, &value));
    assert_invalid(xfetch_get(f->cache, "k", 1, NULL, origin_recompute, NULL, NULL));
    assert_invalid(xfetch_peek(f->cache, "k", 1, NULL));
    assert_invalid(xfetch_set(f->cache, "k", 1, NULL, NULL, 1));
    assert_invalid(xfetch_refresh(f->cache, "k", 1, NULL, NULL, NULL));
    assert_invalid(xfetch_schedule(f->cache, "k", 1, NULL, 1, NULL, NULL));
    assert_invalid(xfetch_get_many(NULL, &item, 1, NULL, origin_recompute_many, NULL));
    assert_invalid(xfetch_get_many(f->cache, NULL, 1, NULL, origin_recompute_many, NULL));
    assert_invalid(xfetch_get_many(f->cache, &item, 1, NULL, NULL, NULL));
    assert_invalid(xfetch_stats(NULL, &(xfetch_counters)XFETCH_COUNTERS_INIT));
    assert_invalid(xfetch_stats(f->cache, NULL));
    assert_invalid(xfetch_job_set(NULL, "", 0));
    xfetch_close(NULL);

    xfetch_async *loop = open_loop(f), *none = loop;
    assert_invalid(xfetch_async_open(NULL, &none));
    assert_null(none);
    assert_invalid(xfetch_async_open(f->cache, NULL));
    assert_invalid(xfetch_async_get(loop, "k", 1, NULL, NULL, ticket_done, NULL, NULL));
    assert_invalid(xfetch_async_get(loop, "k", 1, NULL, ticket_start, NULL, NULL, NULL));
    assert_invalid(xfetch_async_set(loop, "k", 1, NULL, NULL, 1, ticket_done, NULL));
    assert_invalid(xfetch_async_invalidate(loop, "k", 1, NULL, NULL));
    xfetch_async_close(loop);
    assert_true(holds(f, "k", "kept"));
}

static void null_job_call_or_handle_does_no_harm(fixture *f) {
    (void)f;
    size_t size = 1;
    assert_null(xfetch_job_key(NULL, &size));
    assert_int_equal(size, 0);
    assert_null(xfetch_job_reserve(NULL, 1));
    assert_null(xfetch_job_previous(NULL, NULL));
    assert_int_equal(xfetch_job_remaining_ms(NULL), 0);
    assert_true(xfetch_async_fd(NULL) < 0);
    xfetch_job_set_not_found(NULL);
    xfetch_job_set_ttl(NULL, 1, 1);
    xfetch_async_dispatch(NULL);
    xfetch_async_cancel(NULL);
    xfetch_async_finish(NULL, 0);
}

static void assert_policy_refused(fixture *f) {
    xfetch_item item = {.key = "k", .key_size = 1};
    assert_invalid(xfetch_get_many(f->cache, &item, 1, &f->policy, origin_recompute_many, NULL));
    assert_invalid(item.status);
    assert_policy_calls(f, f->cache, open_loop(f), "k", 1, XFETCH_INVALID);
    f->policy = (xfetch_policy)XFETCH_POLICY_INIT;
    assert_true(holds(f, "k", "kept"));
}

#define REFUSE(change) ((void)(f->policy.change), assert_policy_refused(f))

static void bad_policy_is_invalid_even_on_a_hit(fixture *f) {
    reopen_in_real_time(f);
    set(f, "k", "kept");
    REFUSE(struct_size = 0);
    REFUSE(struct_size = 1);
    REFUSE(struct_size = offsetof(xfetch_policy, retain) + sizeof(void *) / 2);
    REFUSE(struct_size = SIZE_MAX);
    REFUSE(strategy = 0);
    REFUSE(strategy = XFETCH_BACKGROUND);
    REFUSE(strategy = XFETCH_DIRECT);
    REFUSE(strategy = XFETCH_DETACH);
    REFUSE(strategy |= 64);
    REFUSE(max_age_ms = UINT64_MAX);
    REFUSE(keep_ms = UINT64_MAX);
    REFUSE(beta = NAN);
    REFUSE(beta = INFINITY);
    REFUSE(beta = -0.1);
    REFUSE(jitter = NAN);
    REFUSE(jitter = -0.1);
    REFUSE(jitter = 1.1);
    REFUSE(ttl_ms = XFETCH_FOREVER + 1);
    REFUSE(stale_ms = UINT64_MAX);
    REFUSE(stale_if_error_ms = UINT64_MAX);
    REFUSE(not_found_ttl_ms = UINT64_MAX);
    REFUSE(wait_ms = UINT64_MAX);
    REFUSE(recompute_ms = UINT64_MAX);
    REFUSE(recompute_ms = 0);
    REFUSE(backoff_ms = UINT64_MAX);
    REFUSE(retain = origin_retain);
    REFUSE(release = origin_release);
}

static void bad_period_is_invalid(fixture *f) {
    assert_invalid(xfetch_schedule(f->cache, "k", 1, NULL, 0, origin_recompute, NULL));
    assert_invalid(xfetch_schedule(f->cache, "k", 1, NULL, UINT64_MAX, origin_recompute, NULL));
    f->policy.ttl_ms = 0;
    assert_invalid(
        xfetch_schedule(f->cache, "k", 1, &f->policy, XFETCH_AUTO, origin_recompute, NULL));
}

static void value_or_batch_over_its_limit_is_refused_unread(fixture *f) {
    const size_t size = XFETCH_MAX_VALUE_SIZE + 1;
    xfetch_async *loop = open_loop(f);
    xfetch_item item = {.status = XFETCH_BUSY};
    set(f, "k", "old");
    assert_int_equal(xfetch_set(f->cache, "k", 1, NULL, "", size), XFETCH_TOO_LARGE);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    set(f, "k", "old");
    ticket write = {.f = f};
    assert_ok(xfetch_async_set(loop, "k", 1, NULL, "", size, ticket_done, &write));
    assert_status(await_answer(loop, &write), XFETCH_TOO_LARGE);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(
        xfetch_get_many(f->cache, &item, XFETCH_MAX_BATCH + 1, NULL, origin_recompute_many, NULL),
        XFETCH_TOO_LARGE);
    assert_int_equal(item.status, XFETCH_BUSY);
    xfetch_async_close(loop);
}

static int reserve_the_most(xfetch_job *job, void *arg) {
    (void)arg;
    return xfetch_job_reserve(job, XFETCH_MAX_VALUE_SIZE) ? 0 : ORIGIN_ERROR;
}

static void largest_value_reaches_its_caller(fixture *f) {
    xfetch_value value;
    assert_int_equal(xfetch_get(f->cache, "k", 1, NULL, reserve_the_most, NULL, &value), XFETCH_OK);
    assert_int_equal(value.size, XFETCH_MAX_VALUE_SIZE);
    xfetch_release(&value);
}

static void assert_open_names(fixture *f, xfetch_config *config, const char *field) {
    xfetch_cache *cache = f->cache;
    xfetch_error error = {""};
    assert_invalid(xfetch_open(config, &cache, &error));
    assert_null(cache);
    assert_non_null(strstr(error.message, field));
    *config = f->config;
}

static void open_names_the_bad_field_and_consumes_the_backend(fixture *f) {
    xfetch_config config = f->config;
    config.struct_size = 0;
    assert_open_names(f, &config, "struct_size");
    config.memory_bytes = 0;
    assert_open_names(f, &config, "memory_bytes");
    config.allocate = NULL;
    assert_open_names(f, &config, "allocate");
    config.deallocate = NULL;
    assert_open_names(f, &config, "deallocate");
    const uint64_t day_ms = 86400000;
    config.near_ms = day_ms + 1;
    assert_open_names(f, &config, "near_ms");
    config.outage_ms = day_ms + 1;
    assert_open_names(f, &config, "outage_ms");
    config.max_shared_recomputes = 65537;
    assert_open_names(f, &config, "max_shared_recomputes");
    config.workers = 1025;
    config.backend = open_backend(f);
    assert_open_names(f, &config, "workers");
    assert_int_equal(f->tap.closes, f->kind != MEMORY);
}

static void largest_settings_are_accepted(fixture *f) {
    f->config.near_ms = f->config.outage_ms = 86400000;
    f->config.max_shared_recomputes = 65536;
    reopen(f);
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
}

static void init_functions_write_the_defaults_and_no_more_than_they_may(fixture *f) {
    (void)f;
    struct {
        xfetch_policy policy;
        unsigned char after_policy;
        xfetch_config config;
        unsigned char after_config;
    } made;
    memset(&made, 0xff, sizeof made);
    xfetch_policy_init(&made.policy, sizeof made.policy);
    xfetch_config_init(&made.config, sizeof made.config);
    static const xfetch_policy policy = XFETCH_POLICY_INIT;
    static const xfetch_config config = XFETCH_CONFIG_INIT;
    assert_memory_equal(&made.policy, &policy, sizeof policy);
    assert_memory_equal(&made.config, &config, sizeof config);
    assert_int_equal(made.after_policy & made.after_config, 0xff);

    size_t smaller = sizeof policy < sizeof config ? sizeof policy : sizeof config;
    for (size_t size = 0; size < smaller; size++) {
        memset(&made, 0xff, sizeof made);
        xfetch_policy_init(&made.policy, size);
        xfetch_config_init(&made.config, size);
        assert_int_equal(((unsigned char *)&made.policy)[size], 0xff);
        assert_int_equal(((unsigned char *)&made.config)[size], 0xff);
        if (size >= sizeof size)
            assert_true(made.policy.struct_size == size && made.config.struct_size == size);
    }
    xfetch_policy_init(NULL, sizeof policy);
    xfetch_config_init(NULL, sizeof config);
}

static void config_from_release_1_0_switches_nothing_new_on(fixture *f) {
    f->config.struct_size = offsetof(xfetch_config, near_ms);
    f->config.near_ms = f->config.outage_ms = TTL_MS;
    reopen(f);
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    assert_recomputed(get(f, "k"));
}

static void open_refuses_an_incomplete_backend(fixture *f) {
    xfetch_backend *model = plain_open();
    xfetch_backend_methods tables[6];
    for (size_t i = 0; i < COUNT(tables); i++) {
        tables[i] = *model->methods;
        tables[i].close = NULL;
    }
    tables[0].struct_size = 0;
    tables[1].get = NULL;
    tables[2].set = NULL;
    tables[3].remove = NULL;
    tables[4].expire = tables[4].remove;
    for (size_t i = 0; i < COUNT(tables); i++) {
        xfetch_config config = f->config;
        config.backend = &(xfetch_backend){i < 5 ? &tables[i] : NULL};
        assert_open_names(f, &config, "backend");
    }
    model->methods->close(model);
}

/* On the heap and no longer than it says, so that a sanitizer sees any read past its end. */
static void *older(const void *full, size_t size) {
    size_t *copy = malloc(size);
    if (!copy)
        abort();
    memcpy(copy, full, size);
    *copy = size;
    return copy;
}

static void structs_from_an_older_header_get_defaults_for_the_rest(fixture *f) {
    xfetch_backend *backend = plain_open();
    const xfetch_backend_methods *methods = backend->methods;
    xfetch_backend_methods *short_methods =
        older(methods, offsetof(xfetch_backend_methods, acquire));
    backend->methods = short_methods;
    f->config.backend = backend;
    xfetch_config *config = older(&f->config, offsetof(xfetch_config, allocate));
    f->policy.ttl_ms = 1234;
    f->policy.recompute_ms = 0;
    xfetch_policy *policy = older(&f->policy, offsetof(xfetch_policy, beta));
    xfetch_counters few = {.struct_size = offsetof(xfetch_counters, misses), .misses = 99};

    xfetch_cache *cache;
    assert_int_equal(xfetch_open(config, &cache, NULL), XFETCH_OK);
    assert_int_equal(get_from(cache, "k", policy, &f->origin).ttl_left_ms, 1234);
    assert_value(get_from(cache, "k", policy, &f->origin), "v1", XFETCH_FROM_CACHE);
    assert_value(get_from(f->cache, "k", policy, &f->origin), "v2", XFETCH_FROM_RECOMPUTE);
    assert_value(get_from(f->cache, "k", policy, &f->origin), "v2", XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_stats(cache, &few), XFETCH_OK);
    assert_int_equal(few.hits, 1);
    assert_int_equal(few.misses, 99);
    assert_int_equal(few.struct_size, offsetof(xfetch_counters, misses));
    few.struct_size = 0;
    assert_invalid(xfetch_stats(cache, &few));
    xfetch_close(cache);
    methods->close(backend);
    free(short_methods);
    free(config);
    free(policy);
}

static void every_status_has_its_own_words_and_the_version_matches(fixture *f) {
    (void)f;
    for (xfetch_status a = XFETCH_OK; a <= XFETCH_UNSUPPORTED; a++)
        for (xfetch_status b = a + 1; b <= XFETCH_UNSUPPORTED + 1; b++)
            assert_string_not_equal(xfetch_strerror(a), xfetch_strerror(b));
    assert_non_null(xfetch_strerror((xfetch_status)-1));
    char version[32];
    (void)snprintf(version, sizeof version, "%d.%d.%d", XFETCH_VERSION_MAJOR, XFETCH_VERSION_MINOR,
                   XFETCH_VERSION_PATCH);
    assert_string_equal(xfetch_version(), version);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, null_cache_or_key_is_invalid_and_a_long_key_too_large),
        ON(ANY, other_null_arguments_are_invalid),
        ON(MEMORY, null_job_call_or_handle_does_no_harm),
        ON(ANY, bad_policy_is_invalid_even_on_a_hit),
        ON(ANY, bad_period_is_invalid),
        ON(ANY, value_or_batch_over_its_limit_is_refused_unread),
        ON(SANITIZED ? 0 : MEMORY, largest_value_reaches_its_caller),
        ON(ANY, open_names_the_bad_field_and_consumes_the_backend),
        ON(ANY, largest_settings_are_accepted),
        ON(MEMORY, init_functions_write_the_defaults_and_no_more_than_they_may),
        ON(TAPPED, config_from_release_1_0_switches_nothing_new_on),
        ON(PLAIN, open_refuses_an_incomplete_backend),
        ON(ANY, structs_from_an_older_header_get_defaults_for_the_rest),
        ON(MEMORY, every_status_has_its_own_words_and_the_version_matches),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

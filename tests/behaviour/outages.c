/* A backend that is down, refuses writes, cannot hold a value, or holds something else. */
#include "support/caller.h"

enum {
    LIMIT = 1 << 20
};

static void callers_share_one_recompute_while_the_backend_is_down(fixture *f) {
    caller *callers[32];
    f->tap.down = true;
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = i ? start_waiter(f, "k") : start_leader(f, "k");
    origin_let_go(&f->origin, 1);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_value(finish(callers[i]), "v1", i ? XFETCH_FROM_WAIT : XFETCH_FROM_RECOMPUTE);
    assert_true(counters(f).backend_errors >= COUNT(callers));

    f->tap.down = false;
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_CACHE);
}

static void failing_origin_backs_off_while_the_backend_is_down(fixture *f) {
    f->tap.down = true;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    assert_origin_failed(get(f, "k"));
    assert_int_equal(f->origin.calls, 1);
    f->origin.error = 0;
    advance_ms(f, 100);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void unconfirmed_calls_say_so(fixture *f) {
    set(f, "k", "old");
    set(f, "other", "kept");
    for (int round = 0; round < 2; round++) {
        f->tap.writes_fail = true;
        f->tap.down = round == 1;
        assert_int_equal(xfetch_set(f->cache, "k", 1, NULL, "new", 3), XFETCH_BACKEND_FAILED);
        assert_int_equal(xfetch_invalidate(f->cache, "k", 1), XFETCH_BACKEND_FAILED);
        assert_int_equal(xfetch_expire(f->cache, "k", 1), XFETCH_BACKEND_FAILED);
        assert_int_equal(refresh(f, numbered((size_t)round).text), XFETCH_BACKEND_FAILED);
        assert_status(peek(f, "other"), round == 1 ? XFETCH_BACKEND_FAILED : XFETCH_OK);
    }
}

static void result_reaches_its_callers_when_the_store_fails(fixture *f) {
    f->config.outage_ms = 0; /* so that the last peek shows what the backend has */
    reopen(f);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    f->tap.writes_fail = true;
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(finish(waiter), XFETCH_OK);
    assert_true(counters(f).backend_errors > 0);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static void recompute_begun_in_an_outage_is_not_stored_without_a_lease(fixture *f) {
    f->tap.down = true;
    caller *leader = start_leader(f, "k");
    f->tap.down = false;
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static void limit_values(fixture *f) {
    f->config.memory_bytes = LIMIT;
    f->tap.max_record_size = LIMIT;
    reopen(f);
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
}

static int give_too_much(xfetch_job *job, void *arg) {
    (void)arg;
    memset(xfetch_job_reserve(job, 2 * LIMIT), 'x', 2 * LIMIT);
    return 0;
}

static void oversized_result_is_returned_counted_and_logged(fixture *f) {
    limit_values(f);
    set(f, "k", "old");
    expire(f, "k");
    f->origin.script = give_too_much;
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    origin_let_go(&f->origin, 1);
    assert_int_equal(finish(leader).size, 2 * LIMIT);
    assert_int_equal(finish(waiter).size, 2 * LIMIT);
    assert_int_equal(counters(f).too_large, 1);
    assert_true(hooks_logged(&f->hooks, "W "));
    assert_true(hooks_logged(&f->hooks, "\"k\""));
    assert_int_equal(refresh(f, "k"), XFETCH_TOO_LARGE);

    /* The lease is free, and the old value is gone. */
    f->policy.wait_ms = 0;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
}

static xfetch_status set_too_much(fixture *f, const void *key, size_t key_size) {
    static char large[2 * LIMIT];
    return xfetch_set(f->cache, key, key_size, NULL, large, sizeof large);
}

static void oversized_set_is_refused_and_removes_the_old_value(fixture *f) {
    limit_values(f);
    set(f, "k", "old");
    assert_int_equal(set_too_much(f, "k", 1), XFETCH_TOO_LARGE);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(counters(f).too_large, 1);
}

static void log_lines_escape_keys(fixture *f) {
    static const char key[XFETCH_MAX_KEY_SIZE] = "a\nb\x1b%n\"\xff";
    limit_values(f);
    f->origin.script = give_too_much;
    xfetch_value value;
    assert_int_equal(
        xfetch_get(f->cache, key, sizeof key, NULL, origin_recompute, &f->origin, &value),
        XFETCH_OK);
    xfetch_release(&value);
    assert_true(hooks_logged(&f->hooks, "\"a\\x0ab\\x1b%n\\x22\\xff\\x00"));
    assert_false(f->hooks.log_unprintable);
}

/* Stores the key's record again with one byte changed, or cut short at that byte. */
static void damage(xfetch_backend *backend, size_t at, bool cut) {
    xfetch_record record;
    unsigned char bytes[128];
    assert_int_equal(backend->methods->get(backend, "k", 1, &record), XFETCH_OK);
    size_t size = record.size;
    memcpy(bytes, record.data, size);
    record.release(record.pin);
    bytes[at] ^= 0x10;
    assert_int_equal(backend->methods->set(backend, "k", 1, bytes, cut ? at : size, TTL_MS),
                     XFETCH_OK);
}

static void damaged_record_is_a_counted_miss_and_is_repaired(fixture *f) {
    static const size_t places[] = {0, 1, 3, 12, 17, XFETCH_RECORD_HEADER_SIZE, 34, 36};
    close_cache(f);
    xfetch_config config = f->config;
    config.backend = open_backend(f);
    assert_int_equal(xfetch_open(&config, &f->cache, NULL), XFETCH_OK);
    set(f, "k", "v0");
    for (size_t i = 0; i <= COUNT(places); i++) {
        uint64_t damaged = counters(f).damaged;
        damage(config.backend, i < COUNT(places) ? places[i] : 33, i == COUNT(places));
        assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
        assert_int_equal(counters(f).damaged, damaged + 1);
        answer repaired = get(f, "k");
        assert_int_equal(repaired.source, XFETCH_FROM_RECOMPUTE);
        assert_value(get(f, "k"), repaired.text, XFETCH_FROM_CACHE);
    }
}

static void cache_without_a_log_survives_what_it_would_log(fixture *f) {
    f->config.log = NULL;
    limit_values(f);
    f->origin.script = give_too_much;
    assert_int_equal(get(f, "k").size, 2 * LIMIT);
    assert_int_equal(f->hooks.log_lines, 0);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(TAPPED, callers_share_one_recompute_while_the_backend_is_down),
        ON(TAPPED, failing_origin_backs_off_while_the_backend_is_down),
        ON(TAPPED, unconfirmed_calls_say_so),
        ON(TAPPED, result_reaches_its_callers_when_the_store_fails),
        ON(SHARED, recompute_begun_in_an_outage_is_not_stored_without_a_lease),
        ON(ANY, oversized_result_is_returned_counted_and_logged),
        ON(ANY, oversized_set_is_refused_and_removes_the_old_value),
        ON(ANY, log_lines_escape_keys),
        ON(TAPPED, damaged_record_is_a_counted_miss_and_is_repaired),
        ON(ANY, cache_without_a_log_survives_what_it_would_log),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

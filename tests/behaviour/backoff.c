/* A failing origin: one failure answers all who waited for it, and then the key backs off. */
#include "support/caller.h"

static void one_failure_answers_every_waiter(fixture *f) {
    caller *callers[20];
    f->policy.backoff_ms = 0;
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = i ? start_waiter(f, "k") : start_leader(f, "k");
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, 1);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_origin_failed(finish(callers[i]));
    assert_int_equal(f->origin.calls, 1);
    assert_int_equal(counters(f).failures, 1);
}

/* Fails once, and checks that the next call reaches the origin exactly `pause_ms` later. */
static void assert_pause(fixture *f, uint64_t pause_ms) {
    unsigned calls = f->origin.calls;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    assert_int_equal(f->origin.calls, calls + 1);
    advance_ms(f, pause_ms - 1);
    f->origin.error = 0;
    assert_origin_failed(get(f, "k"));
    advance_ms(f, 1);
}

static void backoff_doubles_up_to_32_times_and_a_success_resets_it(fixture *f) {
    static const uint64_t pauses_ms[] = {2, 4, 8, 16, 32, 64, 64};
    f->policy.backoff_ms = 2;
    f->policy.ttl_ms = 1;
    for (size_t i = 0; i < COUNT(pauses_ms); i++)
        assert_pause(f, pauses_ms[i]);
    assert_int_equal(counters(f).backoffs, COUNT(pauses_ms));
    assert_status(get(f, "k"), XFETCH_OK);
    advance_ms(f, 1);
    assert_pause(f, 2);
    assert_status(get(f, "k"), XFETCH_OK);
}

static void backoff_is_per_key_and_never_wraps(fixture *f) {
    f->policy.backoff_ms = XFETCH_FOREVER;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    f->origin.error = 0;
    advance_ms(f, (uint64_t)365 * 86400000);
    assert_origin_failed(get(f, "k"));
    assert_value(get(f, "other"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void negative_error_code_comes_back_unchanged(fixture *f) {
    f->origin.error = INT32_MIN;
    assert_true(get(f, "k").error == INT32_MIN);
    assert_true(get(f, "k").error == INT32_MIN);
    assert_int_equal(f->origin.calls, 1);
}

static void there_is_no_backoff_at_zero_or_under_early_alone(fixture *f) {
    f->origin.error = ORIGIN_ERROR;
    for (unsigned i = 1; i <= 4; i++) {
        f->policy.strategy = i <= 2 ? XFETCH_LOCK : XFETCH_EARLY;
        f->policy.backoff_ms = i <= 2 ? 0 : PATIENCE_MS;
        assert_origin_failed(get(f, "k"));
        assert_int_equal(f->origin.calls, i);
    }
}

static void every_write_ends_the_backoff(fixture *f) {
    f->policy.backoff_ms = 10 * (uint64_t)PATIENCE_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    invalidate(f, "k");
    assert_origin_failed(get(f, "k"));
    expire(f, "k");
    assert_origin_failed(get(f, "k"));
    set(f, "k", "set");
    advance_ms(f, TTL_MS);
    assert_origin_failed(get(f, "k"));
    assert_int_equal(f->origin.calls, 4);
}

static void failure_of_an_invalidated_recompute_starts_no_backoff(fixture *f) {
    caller *leader = start_leader(f, "k");
    invalidate(f, "k");
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(leader));
    f->origin.error = 0;
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void failures_of_many_keys_do_not_pile_up(fixture *f) {
    const size_t keys = 5000;
    f->origin.error = ORIGIN_ERROR;
    for (size_t i = 0; i < keys; i++) {
        assert_origin_failed(get(f, numbered(i).text));
        advance_ms(f, 1000);
    }
    assert_true(f->hooks.live_blocks < (long)keys / 4);
}

static int misbehave(xfetch_job *job, void *arg) {
    const char *how = xfetch_job_key(job, NULL);
    char byte = 0;
    ((origin *)arg)->calls++;
    if (strcmp(how, "set too much") == 0) {
        assert_int_equal(xfetch_job_set(job, &byte, XFETCH_MAX_VALUE_SIZE + 1), XFETCH_TOO_LARGE);
    } else if (strcmp(how, "reserve too much") == 0) {
        assert_null(xfetch_job_reserve(job, SIZE_MAX));
    } else if (strcmp(how, "set null") == 0) {
        assert_int_equal(xfetch_job_set(job, NULL, 1), XFETCH_INVALID);
    } else if (strcmp(how, "grow in place") == 0) {
        assert_int_equal(xfetch_job_set(job, xfetch_job_reserve(job, 1), 2), XFETCH_INVALID);
    } else if (strcmp(how, "set and fail") == 0) {
        assert_int_equal(xfetch_job_set(job, &byte, 1), XFETCH_OK);
        return ORIGIN_ERROR;
    }
    return 0;
}

static void callback_without_a_good_result_fails(fixture *f) {
    static const struct {
        const char *how;
        xfetch_status status;
    } cases[] = {
        {"give nothing", XFETCH_RECOMPUTE_FAILED}, {"set and fail", XFETCH_RECOMPUTE_FAILED},
        {"set too much", XFETCH_TOO_LARGE},        {"reserve too much", XFETCH_TOO_LARGE},
        {"grow in place", XFETCH_INVALID},         {"set null", XFETCH_INVALID}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *key = cases[i].how;
        xfetch_value value;
        assert_int_equal(
            xfetch_get(f->cache, key, strlen(key), NULL, misbehave, &f->origin, &value),
            cases[i].status);
        assert_null(value.data);
        assert_status(get(f, key), XFETCH_RECOMPUTE_FAILED);
        assert_int_equal(f->origin.calls, i + 1);
    }
}

static int run_out_of_memory(xfetch_job *job, void *arg) {
    fixture *f = arg;
    fuse_set(&f->hooks.allocation, 1, true);
    assert_null(xfetch_job_reserve(job, 1 << 16));
    assert_true(fuse_clear(&f->hooks.allocation));
    return 0;
}

static void lack_of_memory_starts_no_backoff(fixture *f) {
    f->origin.script = run_out_of_memory;
    assert_status(get(f, "k"), XFETCH_NO_MEMORY);
    f->origin.script = NULL;
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void backoffs_take_a_sixteenth_of_memory_bytes_at_most(fixture *f) {
    f->config.memory_bytes = 4 << 20;
    reopen(f);
    long empty_bytes = f->hooks.live_bytes;
    size_t keys = scaled(f, 200000);
    f->tap.down = true; /* so that no server remembers them for the process */
    f->origin.error = ORIGIN_ERROR;
    for (size_t i = 0; i < keys; i++)
        assert_origin_failed(get(f, numbered(i).text));
    assert_in_range(f->hooks.live_bytes - empty_bytes, 0, f->config.memory_bytes / 16);
    assert_origin_failed(get(f, numbered(keys - 1).text));
    assert_int_equal(f->origin.calls, keys);
}

/* The test is each of the holders in turn. None stores anything, as when the origin is down. */
static void waiter_that_tires_of_changing_holders_still_has_its_old_value(fixture *f) {
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    assert_recomputed(get(f, "k"));
    expire(f, "k");
    f->origin.error = ORIGIN_ERROR;
    xfetch_backend *others = open_bare_backend(f);
    xfetch_lease lease = {.key = "k", .key_size = 1, .force = 1, .commit = XFETCH_COMMIT_KEEP};
    latch_arm(&f->tap.before_acquire);
    caller *waiter = start_get(f, "k");
    for (;;) {
        AWAIT(f->tap.before_acquire.occupied || f->origin.calls == 2);
        if (f->origin.calls == 2)
            break;
        if (lease.token != 0)
            others->methods->commit(others, &(xfetch_lease *){&lease}, 1);
        lease.token++;
        lease.lease_ms = PATIENCE_MS;
        others->methods->acquire(others, &(xfetch_lease *){&lease}, 1);
        assert_int_equal(lease.answer, XFETCH_LEASE_OK);
        latch_arm(&f->tap.before_acquire);
        latch_open(&f->tap.before_acquire);
    }
    AWAIT(waiter->returned || (latch_open(&f->tap.before_acquire), false));
    assert_value(finish(waiter), "v1", XFETCH_FROM_STALE);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, one_failure_answers_every_waiter),
        ON(ANY, backoff_doubles_up_to_32_times_and_a_success_resets_it),
        ON(ANY, backoff_is_per_key_and_never_wraps),
        ON(ANY, negative_error_code_comes_back_unchanged),
        ON(ANY, there_is_no_backoff_at_zero_or_under_early_alone),
        ON(ANY, every_write_ends_the_backoff),
        ON(ANY, failure_of_an_invalidated_recompute_starts_no_backoff),
        ON(LOCAL, failures_of_many_keys_do_not_pile_up),
        ON(ANY, callback_without_a_good_result_fails),
        ON(ANY, lack_of_memory_starts_no_backoff),
        ON(SHARED, waiter_that_tires_of_changing_holders_still_has_its_old_value),
        ON(ANY, backoffs_take_a_sixteenth_of_memory_bytes_at_most),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

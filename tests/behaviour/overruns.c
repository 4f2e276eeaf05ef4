/* Callbacks that use all of recompute_ms, or more. That limit is on the real clock. */
#include "support/caller.h"

enum {
    SHORT_MS = 20,
    SHORTEST_GRACE_MS = 50,
    HOUR_MS = 3600000
};

/* As an origin does that was given what is left of recompute_ms as its timeout. */
static int time_out(xfetch_job *job, void *arg) {
    (void)arg;
    AWAIT(xfetch_job_remaining_ms(job) == 0);
    return ORIGIN_ERROR;
}

static int fail_after_the_grace(xfetch_job *job, void *arg) {
    (void)arg;
    AWAIT(xfetch_job_remaining_ms(job) == 0);
    nap_ms(2 * SHORTEST_GRACE_MS);
    return ORIGIN_ERROR;
}

static void origin_that_times_out_is_asked_once_and_then_backs_off(fixture *f) {
    const uint64_t recompute_ms = 600, grace_ms = recompute_ms / 4;
    xfetch_cache *caches[] = {f->cache, f->kind & SHARED ? open_peer(f) : f->cache};
    caller *callers[10];
    f->policy.recompute_ms = recompute_ms;
    f->policy.backoff_ms = HOUR_MS;
    f->origin.script = time_out;
    uint64_t start_ns = real_ns();
    for (size_t i = 0; i < COUNT(callers); i++) {
        callers[i] = start_get_on(f, caches[i % 2], "k");
        AWAIT(f->origin.calls > 0);
    }
    assert_origin_failed(finish(callers[0]));
    /* A machine that stalls for the whole grace makes this a callback that hangs. */
    bool stalled = real_ns() - start_ns >= (recompute_ms + grace_ms) * MS;
    for (size_t i = 1; i < COUNT(callers); i++)
        assert_origin_failed(finish(callers[i]));
    assert_origin_failed(get(f, "k"));
    assert_in_range(f->origin.calls, 1, stalled ? COUNT(callers) / 2 : 1);
}

static void failure_after_the_grace_still_starts_a_backoff(fixture *f) {
    f->policy.recompute_ms = SHORT_MS;
    f->origin.script = fail_after_the_grace;
    assert_origin_failed(get(f, "k"));
    assert_origin_failed(get(f, "k"));
    if (f->kind & SHARED)
        assert_origin_failed(get_from(open_peer(f), "k", &f->policy, &f->origin));
    assert_int_equal(f->origin.calls, 1);

    f->origin.script = NULL;
    advance_ms(f, f->policy.backoff_ms);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void schedule_whose_origin_times_out_backs_off(fixture *f) {
    f->policy.recompute_ms = SHORT_MS;
    f->policy.backoff_ms = HOUR_MS;
    f->origin.script = time_out;
    assert_int_equal(
        xfetch_schedule(f->cache, "k", 1, &f->policy, HOUR_MS, origin_recompute, &f->origin),
        XFETCH_OK);
    AWAIT(counters(f).failures == 1);
    nap_ms(10 * SHORT_MS); /* in which a schedule that did not back off would run again */
    assert_int_equal(f->origin.calls, 1);
}

static caller *start_hung_leader(fixture *f, uint64_t recompute_ms) {
    f->policy.recompute_ms = recompute_ms;
    caller *hung = start_leader(f, "k");
    f->policy.recompute_ms = PATIENCE_MS;
    return hung;
}

static void hung_callback_is_taken_over_and_counted_and_logged_once(fixture *f) {
    uint64_t start_ns = real_ns();
    caller *hung = start_hung_leader(f, SHORT_MS);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_true(real_ns() - start_ns >= (SHORT_MS + SHORTEST_GRACE_MS) * MS);
    assert_int_equal(counters(f).overruns, 1);
    assert_true(hooks_logged(&f->hooks, "W key \"k\": its recompute has run past recompute_ms"));

    origin_let_go(&f->origin, 1);
    assert_value(finish(hung), "v1", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "v2"));
    assert_int_equal(counters(f).overruns, 1);
    assert_int_equal(counters(f).discarded, 1);
}

/* A lease is no longer than recompute_ms and its grace. This one has the usual 2 s, because a brief
 * stall of the machine would really lose a shorter one. */
static void overrun_is_not_counted_as_a_lost_lease(fixture *f) {
    caller *hung = start_hung_leader(f, 1600);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    nap_ms(1000); /* until over 2 s have passed since its only renewal, which was due at 0.5 s */
    origin_let_go(&f->origin, 1);
    assert_value(finish(hung), "v1", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(counters(f).overruns, 1);
    assert_int_equal(counters(f).leases_lost, 0);
}

static void late_failure_leaves_the_value_of_its_successor_alone(fixture *f) {
    f->policy.backoff_ms = 2 * TTL_MS;
    caller *hung = start_hung_leader(f, SHORT_MS);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(hung));
    f->origin.error = 0;
    assert_true(holds(f, "k", "v2"));
    advance_ms(f, TTL_MS);
    assert_value(get(f, "k"), "v3", XFETCH_FROM_RECOMPUTE);
}

/* The only permit keeps the first callback from starting until both waiters have come, and keeps
 * the one that takes over from starting another. */
static void late_result_reaches_waiters_who_came_before_its_callback(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    caller *blocker = start_leader(f, "other");
    f->policy.recompute_ms = SHORT_MS;
    caller *slow = start_waiter(f, "k");
    f->policy.recompute_ms = PATIENCE_MS;
    caller *waiters[] = {start_waiter(f, "k"), start_waiter(f, "k")};
    origin_hold(&f->origin, 2);
    origin_let_go(&f->origin, 1);
    assert_status(finish(blocker), XFETCH_OK);
    AWAIT(counters(f).overruns == 1);
    origin_let_go(&f->origin, 2);

    assert_value(finish(slow), "v2", XFETCH_FROM_RECOMPUTE);
    for (size_t i = 0; i < COUNT(waiters); i++)
        assert_status(finish(waiters[i]), XFETCH_OK);
    assert_in_range(f->origin.calls, 2,
                    3); /* the permit is free a moment before the result lands */
}

static void ask_in_every_way(fixture *f, origin *source, const char *key) {
    xfetch_policy policy = f->policy;
    policy.recompute_ms = SHORT_MS;
    assert_int_equal(get_from(f->cache, key, &policy, source).source, XFETCH_FROM_STALE);
    xfetch_status queued =
        xfetch_refresh(f->cache, key, strlen(key), &policy, origin_recompute, source);
    assert_int_equal(queued, XFETCH_OK);
}

static void hung_key_takes_half_of_the_workers_at_most(fixture *f) {
    origin hanging = {.clock = &f->hooks, .held = 1U << EVERY_CALL};
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "hung", "old");
    advance_ms(f, TTL_MS);
    xfetch_policy policy = f->policy;
    policy.recompute_ms = SHORT_MS;
    assert_int_equal(xfetch_schedule(f->cache, "hung", 4, &policy, 1, origin_recompute, &hanging),
                     XFETCH_OK);
    AWAIT(counters(f).overruns == 1);
    AWAIT(hooks_logged(&f->hooks, "key \"hung\""));

    for (size_t round = 0; round < 2 * f->config.workers; round++) {
        ask_in_every_way(f, &hanging, "hung");
        nap_ms(SHORT_MS + SHORTEST_GRACE_MS); /* so that a callback that has started overruns */
        assert_int_equal(refresh(f, numbered(round).text), XFETCH_OK);
        AWAIT(peek(f, numbered(round).text).status == XFETCH_OK);
    }
    assert_in_range(hanging.calls, 1, f->config.workers / 2);
    origin_let_go(&hanging, EVERY_CALL);
    close_cache(f);
    assert_int_equal(hanging.released, hanging.retained);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, origin_that_times_out_is_asked_once_and_then_backs_off),
        ON(ANY, failure_after_the_grace_still_starts_a_backoff),
        ON(ANY, schedule_whose_origin_times_out_backs_off),
        ON(ANY, hung_callback_is_taken_over_and_counted_and_logged_once),
        ON(SHARED, overrun_is_not_counted_as_a_lost_lease),
        ON(ANY, late_failure_leaves_the_value_of_its_successor_alone),
        ON(ANY, late_result_reaches_waiters_who_came_before_its_callback),
        ON(ANY, hung_key_takes_half_of_the_workers_at_most),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

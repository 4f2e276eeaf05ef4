/* Results that cannot be stored. For a while after one, caches recompute side by side. */
#include "support/caller.h"

enum {
    LIMIT = 1 << 20,
    MARKER_MS = 2000
};

static int give_too_much(xfetch_job *job, void *arg) {
    (void)arg;
    memset(xfetch_job_reserve(job, 2 * LIMIT), 0, 2 * LIMIT);
    return 0;
}

static void leave_a_marker(fixture *f) {
    f->policy.ttl_ms = 0;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
}

/* Whether another cache recomputes the key while this one does. */
static bool recomputes_side_by_side(fixture *f) {
    xfetch_policy impatient = f->policy;
    impatient.wait_ms = 0;
    caller *leader = start_leader(f, "k");
    xfetch_status status = get_from(open_peer(f), "k", &impatient, &f->origin).status;
    f->origin.held = 0;
    assert_status(finish(leader), XFETCH_OK);
    assert_true(status == XFETCH_OK || status == XFETCH_BUSY);
    return status == XFETCH_OK;
}

static void assert_one_recompute_in_each_cache(fixture *f) {
    caller *leaders[4], *waiters[COUNT(leaders)];
    unsigned calls = f->origin.calls;
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(leaders); i++) {
        xfetch_cache *cache = open_peer(f);
        leaders[i] = start_get_on(f, cache, "k");
        AWAIT(f->origin.running == i + 1);
        waiters[i] = start_waiter_on(f, cache, "k");
    }
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(leaders); i++) {
        answer own = finish(leaders[i]);
        assert_int_equal(own.source, XFETCH_FROM_RECOMPUTE);
        assert_value(finish(waiters[i]), own.text, XFETCH_FROM_WAIT);
    }
    assert_int_equal(f->origin.calls, calls + COUNT(leaders));
}

static void caches_do_not_take_turns_on_a_ttl_of_zero(fixture *f) {
    leave_a_marker(f);
    assert_one_recompute_in_each_cache(f);
}

static void caches_do_not_take_turns_on_a_value_that_is_too_large(fixture *f) {
    f->tap.max_record_size = LIMIT;
    f->origin.script = give_too_much;
    assert_int_equal(get(f, "k").size, 2 * LIMIT);
    assert_one_recompute_in_each_cache(f);
    f->origin.script = NULL;
    assert_value(get(f, "k"), "v6", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "v6"));
}

static void caches_that_waited_for_such_a_result_go_on_together(fixture *f) {
    caller *waiters[3];
    f->policy.ttl_ms = 0;
    origin_hold(&f->origin, EVERY_CALL);
    caller *leader = start_leader(f, "k");
    for (size_t i = 0; i < COUNT(waiters); i++)
        waiters[i] = start_waiter_on(f, open_peer(f), "k");
    f->origin.held = 1U << 2 | 1U << 3 | 1U << 4;
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    AWAIT(f->origin.running == COUNT(waiters));
    f->origin.held = 0;
    for (size_t i = 0; i < COUNT(waiters); i++)
        assert_int_equal(finish(waiters[i]).source, XFETCH_FROM_RECOMPUTE);
}

static void first_storable_result_ends_that(fixture *f) {
    leave_a_marker(f);
    f->policy.ttl_ms = 10;
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "v2"));
    advance_ms(f, 10);
    assert_false(recomputes_side_by_side(f));
}

static void marker_ends_by_itself_unless_such_results_keep_coming(fixture *f) {
    leave_a_marker(f);
    for (int i = 0; i < 3; i++) {
        advance_ms(f, MARKER_MS - 1);
        assert_true(recomputes_side_by_side(f));
    }
    advance_ms(f, MARKER_MS);
    assert_false(recomputes_side_by_side(f));
}

static void marker_of_a_slow_recompute_lasts_eight_times_as_long(fixture *f) {
    f->origin.takes_ms = 1000;
    leave_a_marker(f);
    f->origin.takes_ms = 0;
    advance_ms(f, 7999);
    assert_true(recomputes_side_by_side(f));
}

static int refuse_a_previous_value(xfetch_job *job, void *arg) {
    (void)arg;
    assert_null(xfetch_job_previous(job, NULL));
    return ORIGIN_ERROR;
}

static void marker_is_never_an_answer_and_failures_back_off_everywhere(fixture *f) {
    f->policy.strategy = XFETCH_STALE;
    f->policy.stale_ms = f->policy.stale_if_error_ms = XFETCH_FOREVER;
    leave_a_marker(f);
    answer got = peek(f, "k");
    assert_status(got, XFETCH_NOT_FOUND);
    assert_int_equal(got.source, XFETCH_FROM_NONE);
    f->origin.script = refuse_a_previous_value;
    assert_origin_failed(get(f, "k"));
    assert_origin_failed(get_from(open_peer(f), "k", &f->policy, &f->origin));
    assert_int_equal(f->origin.calls, 2);
    assert_int_equal(counters(f).damaged, 0);
}

static void no_invalidation_is_lost_under_a_marker(fixture *f) {
    xfetch_status (*const writes[])(xfetch_cache *, const void *, size_t) = {xfetch_invalidate,
                                                                             xfetch_expire};
    for (size_t i = 0; i < COUNT(writes); i++) {
        reopen(f);
        f->origin.calls = 0;
        leave_a_marker(f);
        f->policy.ttl_ms = TTL_MS;
        caller *leader = start_leader(f, "k");
        assert_int_equal(writes[i](open_peer(f), "k", 1), XFETCH_OK);
        caller *late = start_waiter(f, "k");
        origin_let_go(&f->origin, 2);
        assert_value(finish(leader), "v2", XFETCH_FROM_RECOMPUTE);
        assert_value(finish(late), "v3", XFETCH_FROM_RECOMPUTE);
        assert_true(holds(f, "k", "v3"));
    }
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(SHARED, caches_do_not_take_turns_on_a_ttl_of_zero),
        ON(SHARED, caches_do_not_take_turns_on_a_value_that_is_too_large),
        ON(SHARED, caches_that_waited_for_such_a_result_go_on_together),
        ON(SHARED, first_storable_result_ends_that),
        ON(SHARED, marker_ends_by_itself_unless_such_results_keep_coming),
        ON(SHARED, marker_of_a_slow_recompute_lasts_eight_times_as_long),
        ON(SHARED, marker_is_never_an_answer_and_failures_back_off_everywhere),
        ON(SHARED, no_invalidation_is_lost_under_a_marker),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

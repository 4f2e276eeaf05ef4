/* A recompute acts on the value that it replaces, and a write may come between the two. */
#include "support/caller.h"

#include <xfetch/origin.h>

static int keep_if_there_is_one(xfetch_job *job, void *arg) {
    (void)arg;
    return xfetch_job_previous(job, NULL) ? (int)xfetch_job_keep(job) : 0;
}

static int fail_for_good(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_job_fail(job, XFETCH_FAIL_FINAL, XFETCH_AUTO, NULL);
    return ORIGIN_ERROR;
}

/* Returns a get that has read a stale value, and has yet to ask for the lease. */
static caller *start_renewal(fixture *f) {
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    f->origin.script = keep_if_there_is_one;
    set(f, "k", "old");
    expire(f, "k");
    latch_arm(&f->tap.before_acquire);
    caller *renewal = start_get(f, "k");
    latch_await_arrival(&f->tap.before_acquire);
    return renewal;
}

static void value_that_is_invalidated_after_the_read_is_not_renewed(fixture *f) {
    caller *renewal = start_renewal(f);
    assert_ok(xfetch_invalidate(open_peer(f), "k", 1));
    latch_open(&f->tap.before_acquire);
    assert_value(finish(renewal), "v1", XFETCH_FROM_RECOMPUTE);
}

static void value_that_cannot_be_read_again_is_not_renewed(fixture *f) {
    caller *renewal = start_renewal(f);
    latch_arm(&f->tap.after_acquire);
    latch_open(&f->tap.before_acquire);
    latch_await_arrival(&f->tap.after_acquire);
    f->tap.down = true;
    latch_open(&f->tap.after_acquire);
    assert_value(finish(renewal), "v1", XFETCH_FROM_RECOMPUTE);
    f->tap.down = false;
}

static void value_that_is_invalidated_before_an_outage_is_not_renewed(fixture *f) {
    caller *renewal = start_renewal(f);
    assert_ok(xfetch_invalidate(open_peer(f), "k", 1));
    f->tap.down = true;
    latch_open(&f->tap.before_acquire);
    assert_value(finish(renewal), "v1", XFETCH_FROM_RECOMPUTE);
    f->tap.down = false;
}

static void result_from_an_outage_is_renewed_until_it_is_invalidated(fixture *f) {
    f->config.outage_ms = 1000;
    reopen(f);
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    f->origin.script = keep_if_there_is_one;
    f->tap.down = true;
    for (int i = 0; i < 2; i++) {
        assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
        advance_ms(f, 1000);
    }
    latch_arm(&f->tap.before_acquire);
    caller *renewal = start_get(f, "k");
    latch_await_arrival(&f->tap.before_acquire);
    assert_int_equal(xfetch_invalidate(f->cache, "k", 1), XFETCH_BACKEND_FAILED);
    latch_open(&f->tap.before_acquire);
    assert_value(finish(renewal), "v3", XFETCH_FROM_RECOMPUTE);
    f->tap.down = false;
}

static void final_failure_spares_a_value_that_was_set_during_its_callback(fixture *f) {
    f->origin.script = fail_for_good;
    caller *leader = start_leader(f, "k");
    advance_ms(f, 1000);
    assert_ok(xfetch_set(peer_or_self(f), "k", 1, NULL, "new", 3));
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(leader));
    assert_true(holds(f, "k", "new"));
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(SHARED, value_that_is_invalidated_after_the_read_is_not_renewed),
        ON(SHARED, value_that_cannot_be_read_again_is_not_renewed),
        ON(SHARED, value_that_is_invalidated_before_an_outage_is_not_renewed),
        ON(SHARED, result_from_an_outage_is_renewed_until_it_is_invalidated),
        ON(ANY, final_failure_spares_a_value_that_was_set_during_its_callback),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

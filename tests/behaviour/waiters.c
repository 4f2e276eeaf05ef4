/* What a waiter gets when its key is written while it waits. */
#include "support/caller.h"

/* Takes the only permit, so that callers can gather on a key before its callback starts. */
static caller *take_the_only_permit(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    return start_leader(f, "other");
}

static void invalidations_do_not_starve_waiters_who_came_before_the_callback(fixture *f) {
    caller *blocker = take_the_only_permit(f), *early[8];
    for (size_t i = 0; i < COUNT(early); i++)
        early[i] = start_waiter(f, "k");
    origin_hold(&f->origin, 2);
    origin_let_go(&f->origin, 1);
    assert_status(finish(blocker), XFETCH_OK);
    AWAIT(f->origin.calls == 2);

    for (int i = 0; i < 3; i++)
        invalidate(f, "k");
    caller *late = start_waiter(f, "k");
    origin_hold(&f->origin, 3); /* whose result would do for them too */
    origin_let_go(&f->origin, 2);
    for (size_t i = 0; i < COUNT(early); i++)
        assert_value(finish(early[i]), "v2", i ? XFETCH_FROM_WAIT : XFETCH_FROM_RECOMPUTE);
    origin_let_go(&f->origin, 3);
    assert_value(finish(late), "v3", XFETCH_FROM_RECOMPUTE);
}

static int invalidate_own_key(xfetch_job *job, void *arg) {
    fixture *f = arg;
    nap_ms(2);
    return (int)xfetch_invalidate(f->peers[0] ? f->peers[0] : f->cache, xfetch_job_key(job, NULL),
                                  1);
}

static answer get_again_and_again(caller *self) {
    for (int i = 0; i < 10; i++)
        assert_status(get_from(self->cache, "k", &self->policy, &self->f->origin), XFETCH_OK);
    return (answer){.status = XFETCH_OK};
}

static void every_get_is_answered_when_no_result_is_ever_stored(fixture *f) {
    xfetch_cache *caches[] = {f->cache, f->kind & SHARED ? open_peer(f) : f->cache};
    caller *callers[12];
    f->origin.script = invalidate_own_key;
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = start_call(f, caches[i % 2], "k", get_again_and_again);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_status(finish(callers[i]), XFETCH_OK);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static void hand_the_lease_to(xfetch_backend *server, uint64_t token) {
    xfetch_lease lease = {.key = "k", .key_size = 1, .token = token, .lease_ms = PATIENCE_MS};
    assert_int_equal(server->methods->remove(server, "k", 1), XFETCH_OK);
    server->methods->acquire(server, &(xfetch_lease *){&lease}, 1);
    assert_int_equal(lease.answer, XFETCH_LEASE_OK);
}

static void waiter_who_never_wins_the_lease_recomputes_without_it(fixture *f) {
    xfetch_backend *server = open_bare_backend(f);
    latch *stop = &f->tap.before_acquire;
    latch_arm(stop);
    caller *waiter = start_get(f, "k");
    for (uint64_t token = 1; f->origin.calls == 0; token++) {
        AWAIT(stop->occupied || f->origin.calls > 0);
        hand_the_lease_to(server, token);
        latch_arm(stop);
        latch_open(stop);
    }
    assert_value(finish(waiter), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(counters(f).discarded, 1);
}

static void assert_set_answers(fixture *f, xfetch_cache *waiting, xfetch_cache *writing) {
    f->policy.wait_ms = f->policy.recompute_ms = XFETCH_FOREVER;
    caller *hung = start_leader(f, "k"), *waiter = start_waiter_on(f, waiting, "k");
    assert_int_equal(xfetch_set(writing, "k", 1, NULL, "set", 3), XFETCH_OK);
    assert_value(finish(waiter), "set", XFETCH_FROM_WAIT);
    origin_let_go(&f->origin, 1);
    assert_value(finish(hung), "v1", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "set"));
}

static void set_answers_a_waiter_behind_a_hung_callback(fixture *f) {
    assert_set_answers(f, f->cache, f->cache);
}

static void set_answers_a_waiter_in_another_cache(fixture *f) {
    assert_set_answers(f, open_peer(f), f->cache);
}

static void set_from_another_cache_answers_a_waiter(fixture *f) {
    assert_set_answers(f, f->cache, open_peer(f));
}

static void set_answers_callers_in_line_for_a_permit(fixture *f) {
    caller *blocker = take_the_only_permit(f);
    f->policy.wait_ms = XFETCH_FOREVER;
    caller *queued = start_waiter(f, "k"), *behind = start_waiter(f, "k");
    set(f, "k", "set");
    assert_value(finish(queued), "set", XFETCH_FROM_WAIT);
    assert_value(finish(behind), "set", XFETCH_FROM_WAIT);
    origin_let_go(&f->origin, 1);
    assert_status(finish(blocker), XFETCH_OK);
}

static void wait_does_not_time_out_while_the_key_has_a_fresh_value(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    caller *hung = start_leader(f, "k");
    f->policy.wait_ms = 1;
    latch_arm(&f->tap.after_read);
    caller *waiter = start_get(f, "k");
    latch_await_arrival(&f->tap.after_read);
    assert_int_equal(xfetch_set(peer, "k", 1, NULL, "set", 3), XFETCH_OK);
    latch_open(&f->tap.after_read);
    assert_string_equal(finish(waiter).text, "set");
    assert_int_equal(counters(f).timeouts, 0);
    origin_let_go(&f->origin, 1);
    assert_status(finish(hung), XFETCH_OK);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, invalidations_do_not_starve_waiters_who_came_before_the_callback),
        ON(ANY, every_get_is_answered_when_no_result_is_ever_stored),
        ON(SHARED, waiter_who_never_wins_the_lease_recomputes_without_it),
        ON(ANY, set_answers_a_waiter_behind_a_hung_callback),
        ON(SHARED, set_answers_a_waiter_in_another_cache),
        ON(SHARED, set_from_another_cache_answers_a_waiter),
        ON(ANY, set_answers_callers_in_line_for_a_permit),
        ON(SHARED, wait_does_not_time_out_while_the_key_has_a_fresh_value),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

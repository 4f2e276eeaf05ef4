/* XFETCH_DETACH: a caller has a deadline, and the recompute that it caused has none. */
#include "support/caller.h"
#include "support/loop.h"

enum {
    QUEUE_SIZE = 1024
};

static void detach(fixture *f, uint64_t wait_ms) {
    f->policy.strategy |= XFETCH_DETACH;
    f->policy.wait_ms = wait_ms;
}

static void await_background(fixture *f) {
    AWAIT(f->origin.released == f->origin.retained);
}

EACH_WAY(caller_waits_for_the_result_or_the_failure_as_any_waiter_does) {
    static const unsigned strategies[] = {XFETCH_LOCK, XFETCH_EARLY, XFETCH_STALE};
    for (size_t i = 0; i < COUNT(strategies); i++) {
        f->policy.strategy = strategies[i];
        detach(f, PATIENCE_MS);
        assert_source(get_by(how, f, f->cache, &f->policy, numbered(i).text), XFETCH_FROM_WAIT);
        assert_hit(get_by(how, f, f->cache, &f->policy, numbered(i).text));
    }
    f->policy.ttl_ms = 0;
    assert_value(get_by(how, f, f->cache, &f->policy, "unstored"), "v4", XFETCH_FROM_WAIT);
    f->origin.error = ORIGIN_ERROR;
    for (int i = 0; i < 2; i++)
        assert_origin_failed(get_by(how, f, f->cache, &f->policy, "failing"));
    assert_int_equal(f->origin.calls, 5);
    await_background(f);
}

static void result_is_stored_after_its_caller_has_given_up_even_with_no_workers(fixture *f) {
    for (unsigned round = 0; round < 4; round++) {
        f->config.workers = round & 1;
        reopen(f);
        f->origin.calls = 0;
        detach(f, round & 2);
        origin_hold(&f->origin, 1);
        for (int i = 0; i < 3; i++)
            assert_status(get(f, "k"), round & 2 ? XFETCH_TIMEOUT : XFETCH_BUSY);
        origin_let_go(&f->origin, 1);
        await_background(f);
        assert_true(holds(f, "k", "v1"));
        assert_int_equal(f->origin.calls, 1);
    }
}

static void old_value_comes_at_once_or_at_the_deadline_as_the_policy_says(fixture *f) {
    for (unsigned call = 1; call <= 2; call++) {
        f->policy.strategy = call == 1 ? XFETCH_STALE : XFETCH_LOCK;
        f->policy.stale_if_error_ms = TTL_MS;
        detach(f, call == 1 ? XFETCH_FOREVER : 2);
        set(f, "k", "old");
        advance_ms(f, TTL_MS);
        origin_hold(&f->origin, call);
        assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
        origin_let_go(&f->origin, call);
        await_background(f);
        assert_int_equal(peek(f, "k").text[1], '0' + call);
    }
}

static void work_outlasts_its_callers_wait_for_a_permit_or_a_lease(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    caller *leader = start_leader(f, "held");
    detach(f, 1);
    xfetch_cache *peer = peer_or_self(f);
    assert_status(get(f, "queued"), XFETCH_TIMEOUT);
    assert_status(get_on(f, peer, "held"), XFETCH_TIMEOUT);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
    await_background(f);
    assert_true(holds(f, "queued", "v2"));
    assert_int_equal(f->origin.calls, 2);
}

static caller *occupy_the_only_worker(fixture *f) {
    f->config.workers = 1;
    reopen(f);
    detach(f, XFETCH_FOREVER);
    caller *busy = start_leader(f, "busy");
    AWAIT(counters(f).waits == 1);
    return busy;
}

static void callers_of_a_queued_key_share_one_recompute(fixture *f) {
    caller *busy = occupy_the_only_worker(f);
    caller *callers[] = {start_waiter(f, "k"), start_waiter(f, "k"), start_waiter(f, "k")};
    assert_int_equal(f->origin.retained, 2);
    origin_let_go(&f->origin, 1);
    assert_status(finish(busy), XFETCH_OK);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_value(finish(callers[i]), "v2", XFETCH_FROM_WAIT);
}

static void get_that_begins_after_an_invalidation_is_not_given_the_older_work(fixture *f) {
    detach(f, PATIENCE_MS);
    caller *early = start_leader(f, "k");
    invalidate(f, "k");
    assert_value(get(f, "k"), "v2", XFETCH_FROM_WAIT);
    origin_let_go(&f->origin, 1);
    assert_status(finish(early), XFETCH_OK);
    await_background(f);
    assert_true(holds(f, "k", "v2"));
}

static void batch_has_its_hits_at_the_deadline_and_one_callback_for_the_rest(fixture *f) {
    set(f, "b", "old");
    detach(f, 2);
    origin_hold(&f->origin, 1);
    xfetch_item items[4];
    for (size_t i = 0; i < COUNT(items); i++)
        items[i] = (xfetch_item){.key = &"abca"[i], .key_size = 1};
    assert_ok(xfetch_get_many(f->cache, items, 4, &f->policy, origin_recompute_many, &f->origin));
    for (size_t i = 0; i < COUNT(items); i++)
        assert_status(answer_of(items[i].status, &items[i].value),
                      i == 1 ? XFETCH_OK : XFETCH_TIMEOUT);
    origin_let_go(&f->origin, 1);
    await_background(f);
    assert_true(holds(f, "a", "a") && holds(f, "c", "c"));
    assert_int_equal(f->origin.calls, 1);
}

static void loop_answers_at_the_deadline_and_its_jobs_go_on(fixture *f) {
    detach(f, 2);
    xfetch_async *loop = open_loop(f);
    ticket single = {.f = f, .defers = true};
    batch_ticket batch = {.f = f, .defers = true};
    assert_ok(submit_get(loop, "k", &single));
    assert_ok(submit_batch(loop, "ab", &batch));
    RUN_UNTIL(loop, single.dones && single.starts && batch.dones && batch.starts);
    assert_status(single.got, XFETCH_TIMEOUT);
    assert_status(batch.got[1], XFETCH_TIMEOUT);
    finish_job(&single, "late");
    finish_jobs(&batch);
    RUN_UNTIL(loop, f->origin.released == 2);
    assert_true(holds(f, "k", "late") && holds(f, "a", "a") && holds(f, "b", "b"));
    xfetch_async_close(loop);
}

/* A thread is waiting for the work that the loop had queued. */
static void loop_that_closes_hands_its_detached_keys_on(fixture *f) {
    detach(f, PATIENCE_MS);
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f, .defers = true};
    assert_ok(submit_get(loop, "k", &call));
    RUN_UNTIL(loop, call.starts && counters(f).waits == 1);
    caller *waiter = start_waiter(f, "k");
    xfetch_async_close(loop);
    assert_status(call.got, XFETCH_CLOSED);
    assert_value(finish(waiter), "v1", XFETCH_FROM_WAIT);
    finish_job(&call, "late");
}

static void refresh_waits_for_its_work_until_the_deadline(fixture *f) {
    set(f, "k", "old");
    detach(f, PATIENCE_MS);
    assert_ok(refresh(f, "k"));
    assert_true(holds(f, "k", "v1"));
    detach(f, 2);
    origin_hold(&f->origin, 2);
    assert_int_equal(refresh(f, "k"), XFETCH_TIMEOUT);
    origin_let_go(&f->origin, 2);
    await_background(f);
    assert_true(holds(f, "k", "v2"));
    detach(f, PATIENCE_MS);
    f->origin.error = ORIGIN_ERROR;
    assert_int_equal(refresh(f, "k"), XFETCH_RECOMPUTE_FAILED);
}

static void full_queue_refuses_and_close_answers_those_who_wait(fixture *f) {
    caller *running = occupy_the_only_worker(f);
    caller *queued = start_waiter(f, "queued");
    detach(f, 0);
    for (size_t i = 1; i < QUEUE_SIZE; i++)
        assert_status(get(f, numbered(i).text), XFETCH_BUSY);
    assert_status(get(f, "one more"), XFETCH_OVERLOADED);

    caller *closer = start_close(f);
    assert_status(finish(running), XFETCH_CLOSED);
    assert_status(finish(queued), XFETCH_CLOSED);
    assert_false(closer->returned);
    origin_let_go(&f->origin, 1);
    (void)finish(closer);
    assert_int_equal(f->origin.calls, 1);
}

/* The sanitizers give false reports after pthread_cancel. */
static void caller_that_is_cancelled_leaves_the_work_running(fixture *f) {
    detach(f, XFETCH_FOREVER);
    caller *cancelled = start_leader(f, "k");
    assert_int_equal(pthread_cancel(cancelled->thread), 0);
    assert_status(finish(cancelled), XFETCH_CANCELLED);
    origin_let_go(&f->origin, 1);
    await_background(f);
    assert_true(holds(f, "k", "v1"));
}

static void callback_that_ends_its_thread_is_run_again(fixture *f) {
    detach(f, PATIENCE_MS);
    f->origin.exits = true;
    assert_value(get(f, "k"), "v2", XFETCH_FROM_WAIT);
}

static xfetch_cache *inner_cache;

static int get_inner_key(xfetch_job *job, void *arg) {
    const fixture *f = arg;
    origin inner = {.clock = f->origin.clock};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy |= XFETCH_DETACH;
    (void)job;
    return get_from(inner_cache, "inner", &policy, &inner).source != XFETCH_FROM_RECOMPUTE;
}

static void flag_is_ignored_inside_a_callback_of_any_cache(fixture *f) {
    f->config.workers = f->config.max_recomputes = 1;
    reopen(f);
    detach(f, PATIENCE_MS);
    f->origin.script = get_inner_key;
    inner_cache = f->cache;
    assert_status(get(f, "same"), XFETCH_OK);
    assert_ok(xfetch_open(NULL, &inner_cache, NULL));
    assert_status(get(f, "other"), XFETCH_OK);
    xfetch_close(inner_cache);
}

static void get_without_a_lock_waits_for_the_work_that_is_running(fixture *f) {
    f->policy.strategy = XFETCH_EARLY;
    detach(f, PATIENCE_MS);
    caller *first = start_leader(f, "k");
    detach(f, 20);
    assert_status(get(f, "k"), XFETCH_TIMEOUT);
    assert_int_equal(f->origin.retained, 1);
    origin_let_go(&f->origin, 1);
    assert_value(finish(first), "v1", XFETCH_FROM_WAIT);
}

static void refresh_of_a_key_that_is_backing_off_has_that_failure(fixture *f) {
    f->policy.backoff_ms = 10 * PATIENCE_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    detach(f, PATIENCE_MS);
    assert_int_equal(refresh(f, "k"), XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(f->origin.retained, 1);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        IN_EACH_WAY(ANY, caller_waits_for_the_result_or_the_failure_as_any_waiter_does),
        ON(ANY, result_is_stored_after_its_caller_has_given_up_even_with_no_workers),
        ON(ANY, old_value_comes_at_once_or_at_the_deadline_as_the_policy_says),
        ON(ANY, work_outlasts_its_callers_wait_for_a_permit_or_a_lease),
        ON(ANY, callers_of_a_queued_key_share_one_recompute),
        ON(ANY, get_that_begins_after_an_invalidation_is_not_given_the_older_work),
        ON(ANY, batch_has_its_hits_at_the_deadline_and_one_callback_for_the_rest),
        ON(ANY, loop_answers_at_the_deadline_and_its_jobs_go_on),
        ON(ANY, loop_that_closes_hands_its_detached_keys_on),
        ON(ANY, refresh_waits_for_its_work_until_the_deadline),
        ON(ANY, full_queue_refuses_and_close_answers_those_who_wait),
        ON(SANITIZED ? 0 : ANY, caller_that_is_cancelled_leaves_the_work_running),
        ON(ANY, callback_that_ends_its_thread_is_run_again),
        ON(ANY, flag_is_ignored_inside_a_callback_of_any_cache),
        ON(ANY, get_without_a_lock_waits_for_the_work_that_is_running),
        ON(ANY, refresh_of_a_key_that_is_backing_off_has_that_failure),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

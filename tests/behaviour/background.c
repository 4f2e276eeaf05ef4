/* Recomputing outside the request: XFETCH_BACKGROUND and xfetch_refresh. */
#include "support/caller.h"
#include "support/process.h"

#include <signal.h>
#include <sys/prctl.h>

enum {
    QUEUE_SIZE = 1024
};

static void store_stale(fixture *f, const char *key) {
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, key, "old");
    advance_ms(f, TTL_MS);
}

static void await_idle(fixture *f) {
    AWAIT(f->origin.released == f->origin.retained);
}

static void warm_key_passes_20_expiries_and_no_get_waits_or_recomputes(fixture *f) {
    store_stale(f, "k");
    for (unsigned expiry = 1; expiry <= 20; expiry++) {
        origin_hold(&f->origin, EVERY_CALL);
        for (int i = 0; i < 10; i++)
            assert_int_equal(get(f, "k").source, XFETCH_FROM_STALE);
        origin_let_go(&f->origin, EVERY_CALL);
        AWAIT(get(f, "k").source == XFETCH_FROM_CACHE);
        await_idle(f);
        assert_int_equal(f->origin.calls, expiry);
        advance_ms(f, TTL_MS);
    }
    assert_int_equal(counters(f).waits, 0);
    assert_true(f->origin.retained >= 20);
}

static void early_refresh_runs_on_a_worker(fixture *f) {
    f->policy.beta = 1e15;
    f->origin.takes_ms = 100;
    for (unsigned lock = 0; lock <= XFETCH_LOCK; lock++) {
        key_name key = numbered(lock);
        f->policy.strategy = XFETCH_EARLY | XFETCH_BACKGROUND | lock;
        f->origin.calls = 0;
        assert_value(get(f, key.text), "v1", XFETCH_FROM_RECOMPUTE);
        advance_ms(f, TTL_MS - 1000);
        origin_hold(&f->origin, 2);
        assert_value(get(f, key.text), "v1", XFETCH_FROM_CACHE);
        origin_let_go(&f->origin, 2);
        AWAIT(holds(f, key.text, "v2"));
    }
}

static void without_workers_or_beside_lock_alone_the_caller_recomputes(fixture *f) {
    store_stale(f, "k");
    f->policy.strategy = XFETCH_LOCK | XFETCH_BACKGROUND;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    f->config.workers = 0;
    reopen(f);
    store_stale(f, "k");
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(refresh(f, "k"), XFETCH_OK);
    assert_true(holds(f, "k", "v3"));
}

static void failed_refresh_is_retried_after_the_backoff_and_not_on_every_read(fixture *f) {
    store_stale(f, "k");
    f->origin.error = ORIGIN_ERROR;
    for (int i = 0; i < 10; i++) {
        assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
        await_idle(f);
    }
    assert_int_equal(f->origin.calls, 1);
    f->origin.error = 0;
    advance_ms(f, 100);
    AWAIT(get(f, "k").source == XFETCH_FROM_CACHE);
    assert_int_equal(f->origin.calls, 2);
}

static void caller_with_nothing_to_serve_waits_for_the_worker(fixture *f) {
    store_stale(f, "k");
    origin_hold(&f->origin, 1);
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(f->origin.calls == 1);
    f->policy.strategy = XFETCH_LOCK;
    caller *waiter = start_waiter(f, "k");
    origin_let_go(&f->origin, 1);
    assert_value(finish(waiter), "v1", XFETCH_FROM_WAIT);
}

static void occupy_the_only_worker(fixture *f) {
    f->config.workers = 1;
    reopen(f);
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    origin_hold(&f->origin, 1);
    assert_int_equal(refresh(f, "occupier"), XFETCH_OK);
    AWAIT(f->origin.calls == 1);
}

static void caller_with_nothing_to_serve_does_not_wait_for_the_queue(fixture *f) {
    occupy_the_only_worker(f);
    store_stale(f, "k");
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    advance_ms(f, TTL_MS);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    origin_let_go(&f->origin, 1);
    await_idle(f);
    assert_int_equal(f->origin.calls, 2);
}

static void full_queue_serves_the_old_value_and_a_later_get_tries_again(fixture *f) {
    occupy_the_only_worker(f);
    store_stale(f, "k");
    size_t queued = 0;
    xfetch_status status;
    while ((status = refresh(f, numbered(queued).text)) == XFETCH_OK)
        assert_true(++queued <= QUEUE_SIZE);
    assert_int_equal(status, XFETCH_OVERLOADED);
    assert_in_range(queued, QUEUE_SIZE - 1, QUEUE_SIZE);
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    assert_int_equal(counters(f).refusals, 2);

    origin_let_go(&f->origin, 1);
    await_idle(f);
    assert_int_equal(f->origin.calls, 1 + queued);
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(peek(f, "k").status == XFETCH_OK);
}

static void hot_stale_key_takes_one_place_in_the_queue(fixture *f) {
    occupy_the_only_worker(f);
    store_stale(f, "k");
    for (size_t i = 0; i < QUEUE_SIZE + 10; i++)
        assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    assert_int_equal(counters(f).refusals, 0);
    origin_let_go(&f->origin, 1);
    await_idle(f);
    assert_int_equal(f->origin.calls, 2);
}

static void queued_refresh_does_not_undo_a_set(fixture *f) {
    occupy_the_only_worker(f);
    store_stale(f, "k");
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    set(f, "k", "new");
    origin_let_go(&f->origin, 1);
    await_idle(f);
    assert_true(holds(f, "k", "new"));
}

static void workers_and_max_recomputes_bound_background_work(fixture *f) {
    for (unsigned limit = 2; limit <= 3; limit++) {
        f->config.workers = 3;
        f->config.max_recomputes = limit == 2 ? limit : 0;
        reopen(f);
        f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
        origin_hold(&f->origin, EVERY_CALL);
        for (size_t i = 0; i < 10; i++)
            assert_int_equal(refresh(f, numbered(i).text), XFETCH_OK);
        AWAIT(f->origin.running == limit);
        origin_let_go(&f->origin, EVERY_CALL);
        for (size_t i = 0; i < 10; i++)
            AWAIT(peek(f, numbered(i).text).status == XFETCH_OK);
        assert_int_equal(f->origin.most_running, limit);
    }
}

static void close_drops_queued_work_and_releases_it(fixture *f) {
    occupy_the_only_worker(f);
    for (size_t i = 0; i < 10; i++)
        assert_int_equal(refresh(f, numbered(i).text), XFETCH_OK);
    f->policy.strategy = XFETCH_LOCK;
    caller *waiter = start_waiter(f, "occupier"), *closer = start_close(f);
    assert_status(finish(waiter), XFETCH_CLOSED);
    origin_let_go(&f->origin, 1);
    assert_status(finish(closer), XFETCH_OK);
    assert_int_equal(f->origin.calls, 1);
    assert_int_equal(f->origin.released, 11);
}

static void *retain_another(void *arg) {
    return origin_retain(((origin *)arg)->script_arg);
}

static void callback_and_release_get_what_retain_returns(fixture *f) {
    origin copy = {.clock = &f->hooks};
    f->origin.script_arg = &copy;
    f->policy.retain = retain_another;
    store_stale(f, "k");
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(copy.released == 1);
    assert_int_equal(copy.calls, 1);
    assert_int_equal(f->origin.calls, 0);
}

static void arg_needs_no_hooks_when_it_outlives_the_cache(fixture *f) {
    f->policy.retain = NULL;
    f->policy.release = NULL;
    store_stale(f, "k");
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(holds(f, "k", "v1"));
}

static bool thread_has_a_library_name(void) {
    char name[16] = "";
    return prctl(PR_GET_NAME, name) == 0 && strncmp(name, "xfetch", 6) == 0;
}

static int inspect_thread(xfetch_job *job, void *arg) {
    (void)job;
    (void)arg;
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGALRM, SIGUSR1, SIGCHLD};
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (size_t i = 0; i < COUNT(signals); i++)
        assert_true(sigismember(&blocked, signals[i]));
    AWAIT(thread_has_a_library_name());
    return 0;
}

static void workers_have_names_block_signals_and_end_with_close(fixture *f) {
    f->origin.script = inspect_thread;
    store_stale(f, "k");
    assert_value(get(f, "k"), "old", XFETCH_FROM_STALE);
    AWAIT(holds(f, "k", "v1"));
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    assert_false(sigismember(&blocked, SIGTERM));
    assert_true(count_threads("xfetch").threads > 0);
    close_cache(f);
    AWAIT(count_threads("xfetch").threads == 0);
}

static void refresh_replaces_a_fresh_value_while_gets_go_on(fixture *f) {
    for (unsigned strategy = XFETCH_LOCK; strategy <= XFETCH_STALE; strategy *= 2) {
        f->policy.strategy = strategy;
        f->origin.calls = 0;
        set(f, "k", "old");
        origin_hold(&f->origin, 1);
        caller *refresher = start_refresh(f, "k");
        AWAIT(f->origin.calls == 1);
        assert_value(get(f, "k"), "old", XFETCH_FROM_CACHE);
        origin_let_go(&f->origin, 1);
        assert_status(finish(refresher), XFETCH_OK);
        assert_true(holds(f, "k", "v1"));
    }
}

static void refresh_waits_its_turn_and_does_not_share_an_earlier_recompute(fixture *f) {
    caller *leader = start_leader(f, "k"), *refresher = start_refresh(f, "k");
    AWAIT(counters(f).waiting == 1);
    f->policy.wait_ms = 0;
    assert_int_equal(refresh(f, "k"), XFETCH_BUSY);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_status(finish(refresher), XFETCH_OK);
    assert_true(holds(f, "k", "v2"));
    assert_int_equal(f->origin.most_running, 1);
}

static void queued_refresh_follows_a_running_recompute(fixture *f) {
    caller *leader = start_leader(f, "k");
    f->policy.strategy |= XFETCH_BACKGROUND;
    f->policy.wait_ms = 0; /* which is for callers, and must not make the worker give up */
    assert_int_equal(refresh(f, "k"), XFETCH_OK);
    AWAIT(counters(f).waiting == 1);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    AWAIT(holds(f, "k", "v2"));
    assert_int_equal(f->origin.most_running, 1);
}

static int answer_too_late(xfetch_job *job, void *arg) {
    (void)arg;
    AWAIT(xfetch_job_remaining_ms(job) == 0);
    return (int)xfetch_job_set(job, "late", 4);
}

static void late_refresh_says_that_it_was_not_stored(fixture *f) {
    set(f, "k", "old");
    f->policy.recompute_ms = 1;
    assert_int_equal(xfetch_refresh(f->cache, "k", 1, &f->policy, answer_too_late, NULL),
                     XFETCH_TIMEOUT);
    assert_true(holds(f, "k", "old"));
}

static void no_old_value_stands_in_for_a_failed_refresh(fixture *f) {
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    set(f, "k", "old");
    f->origin.error = ORIGIN_ERROR;
    assert_int_equal(refresh(f, "k"), XFETCH_RECOMPUTE_FAILED);
    assert_true(holds(f, "k", "old"));
}

static void queued_refresh_runs_while_max_waiters_is_reached(fixture *f) {
    f->config.max_waiters = 1;
    reopen(f);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    assert_status(get(f, "k"), XFETCH_OVERLOADED);
    f->policy.strategy |= XFETCH_BACKGROUND;
    assert_int_equal(refresh(f, "k"), XFETCH_OK);
    AWAIT(counters(f).waiting == 2);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_status(finish(waiter), XFETCH_OK);
    AWAIT(holds(f, "k", "v2"));
}

static void refreshes_that_wait_hold_no_worker(fixture *f) {
    const unsigned count = 2 * f->config.workers;
    xfetch_cache *holder = f->kind & SHARED ? open_peer(f) : f->cache;
    origin_hold(&f->origin, 1);
    caller *leader = start_get_on(f, holder, "busy");
    AWAIT(f->origin.calls == 1);
    f->policy.strategy |= XFETCH_BACKGROUND;
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(refresh(f, "busy"), XFETCH_OK);
    AWAIT(counters(f).waiting == count);
    assert_int_equal(refresh(f, "other"), XFETCH_OK);
    AWAIT(holds(f, "other", "v2"));
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    await_idle(f);
    assert_true(f->origin.calls > 2);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, warm_key_passes_20_expiries_and_no_get_waits_or_recomputes),
        ON(ANY, early_refresh_runs_on_a_worker),
        ON(ANY, without_workers_or_beside_lock_alone_the_caller_recomputes),
        ON(ANY, failed_refresh_is_retried_after_the_backoff_and_not_on_every_read),
        ON(ANY, caller_with_nothing_to_serve_waits_for_the_worker),
        ON(ANY, caller_with_nothing_to_serve_does_not_wait_for_the_queue),
        ON(SANITIZED ? LOCAL : ANY, full_queue_serves_the_old_value_and_a_later_get_tries_again),
        ON(SANITIZED ? LOCAL : ANY, hot_stale_key_takes_one_place_in_the_queue),
        ON(ANY, queued_refresh_does_not_undo_a_set),
        ON(ANY, workers_and_max_recomputes_bound_background_work),
        ON(ANY, close_drops_queued_work_and_releases_it),
        ON(ANY, callback_and_release_get_what_retain_returns),
        ON(ANY, arg_needs_no_hooks_when_it_outlives_the_cache),
        ON(ANY, workers_have_names_block_signals_and_end_with_close),
        ON(ANY, refresh_replaces_a_fresh_value_while_gets_go_on),
        ON(ANY, refresh_waits_its_turn_and_does_not_share_an_earlier_recompute),
        ON(ANY, queued_refresh_follows_a_running_recompute),
        ON(ANY, late_refresh_says_that_it_was_not_stored),
        ON(ANY, no_old_value_stands_in_for_a_failed_refresh),
        ON(ANY, queued_refresh_runs_while_max_waiters_is_reached),
        ON(ANY, refreshes_that_wait_hold_no_worker),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* `max_shared_recomputes`: a limit on callbacks in all the caches that share a backend. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void reopen_with_limit(fixture *f, unsigned places) {
    f->config.max_shared_recomputes = places;
    reopen(f);
}

static xfetch_status get_without_waiting(fixture *f, xfetch_cache *cache, const char *key) {
    xfetch_policy impatient = f->policy;
    impatient.wait_ms = 0;
    return get_from(cache, key, &impatient, &f->origin).status;
}

/* An event loop or a worker gives its place back just after it has been answered. */
static void assert_a_place_is_free(fixture *f) {
    xfetch_policy brief = f->policy;
    brief.wait_ms = PATIENCE_MS / 2;
    f->origin.error = 0;
    assert_recomputed(get_from(open_peer(f), "free", &brief, &f->origin));
}

static void callbacks_fill_the_limit_and_never_pass_it(fixture *f) {
    enum {
        PLACES = 3
    };
    xfetch_cache *caches[4];
    caller *callers[12];
    reopen_with_limit(f, PLACES);
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(caches); i++)
        caches[i] = peer_or_self(f);
    for (size_t i = 0; i < COUNT(callers); i++) {
        xfetch_cache *cache = caches[i % COUNT(caches)];
        callers[i] = (i < PLACES ? start_get_on : start_waiter_on)(f, cache, numbered(i).text);
        AWAIT(f->origin.running > i || i >= PLACES);
    }
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_recomputed(finish(callers[i]));
    assert_int_equal(f->origin.most_running, PLACES);
}

static void place_is_free_when_a_blocking_get_returns(fixture *f) {
    reopen_with_limit(f, 1);
    xfetch_cache *caches[] = {f->cache, open_peer(f)};
    for (size_t i = 0; i < 100; i++)
        assert_int_equal(get_without_waiting(f, caches[i % 2], numbered(i).text), XFETCH_OK);
}

static void wait_for_a_place_obeys_wait_ms_and_leaves_the_key_free(fixture *f) {
    reopen_with_limit(f, 1);
    xfetch_cache *peer = open_peer(f);
    caller *holder = start_leader(f, "held");
    assert_int_equal(get_without_waiting(f, peer, "k"), XFETCH_BUSY);
    f->policy.wait_ms = 20;
    assert_status(get_on(f, peer, "k"), XFETCH_TIMEOUT);
    assert_true(counters_of(peer).shared_waits > 0);

    f->config.max_shared_recomputes = 0;
    assert_ok(get_without_waiting(f, open_peer(f), "k"));
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static void caller_with_an_old_value_does_not_wait_for_a_place(fixture *f) {
    reopen_with_limit(f, 1);
    f->policy.strategy = XFETCH_STALE;
    set(f, "k", "old");
    expire(f, "k");
    caller *holder = start_leader(f, "held");
    assert_value(get_on(f, open_peer(f), "k"), "old", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static void caller_who_waits_for_anothers_recompute_holds_no_place(fixture *f) {
    reopen_with_limit(f, 2);
    caller *leader = start_leader(f, "k"), *here = start_waiter(f, "k");
    caller *elsewhere = start_waiter_on(f, open_peer(f), "k");
    assert_a_place_is_free(f);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
    assert_value(finish(here), "v1", XFETCH_FROM_WAIT);
    assert_value(finish(elsewhere), "v1", XFETCH_FROM_WAIT);
}

static void set_answers_a_caller_who_waits_for_a_place(fixture *f) {
    reopen_with_limit(f, 1);
    caller *holder = start_leader(f, "held"), *waiter = start_waiter_on(f, open_peer(f), "k");
    set(f, "k", "set");
    assert_string_equal(finish(waiter).text, "set");
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static int get_the_rest_of_the_key(xfetch_job *job, void *f) {
    const char *key = xfetch_job_key(job, NULL);
    return key[1] ? (int)get(f, key + 1).status : 0;
}

static void nested_gets_borrow_their_parents_place(fixture *f) {
    reopen_with_limit(f, 1);
    f->origin.script = get_the_rest_of_the_key;
    f->policy.wait_ms = 0;
    assert_recomputed(get(f, "abcd"));
    assert_int_equal(f->origin.calls, 4);
}

static void nested_get_runs_a_key_that_waits_for_its_parents_place(fixture *f) {
    reopen_with_limit(f, 1);
    f->origin.script = get_the_rest_of_the_key;
    f->policy.wait_ms = f->policy.recompute_ms = XFETCH_FOREVER;
    caller *parent = start_leader(f, "abc"), *here = start_waiter(f, "bc");
    caller *elsewhere = start_waiter_on(f, open_peer(f), "c");
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(parent));
    assert_string_equal(finish(here).text, "v2");
    assert_string_equal(finish(elsewhere).text, "v3");
}

static void batch_takes_one_place_and_makes_one_callback(fixture *f) {
    static const char *const keys[] = {"a", "b", "c", "d"};
    reopen_with_limit(f, 1);
    f->policy.wait_ms = 0;
    assert_recomputed(get_batch(f, keys, COUNT(keys)));
    assert_int_equal(f->origin.calls, 1);
    assert_a_place_is_free(f);
}

static answer call_batch_with_an_old_value_first(caller *self) {
    return get_batch(self->f, (const char *const[]){"old", self->key}, 2);
}

static void batch_with_an_old_value_waits_as_a_get_and_not_as_a_refresh(fixture *f) {
    reopen_with_limit(f, 1);
    f->policy.strategy = XFETCH_STALE;
    set(f, "old", "old");
    expire(f, "old");
    origin_hold(&f->origin, 1);
    caller *holder = start_get_on(f, open_peer(f), "held");
    AWAIT(f->origin.running == 1);
    caller *batch = start_call(f, f->cache, "missing", call_batch_with_an_old_value_first);
    AWAIT(counters(f).waits == 1);
    caller *later = start_waiter(f, "later");
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(batch));
    assert_string_equal(finish(later).text, "v3");
    finish(holder);
}

static void early_alone_a_loop_and_a_worker_each_wait_for_a_place(fixture *f) {
    reopen_with_limit(f, 1);
    origin_hold(&f->origin, 1);
    caller *holder = start_get_on(f, open_peer(f), "held");
    AWAIT(f->origin.running == 1);

    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    assert_ok(submit_get(loop, "loop", &call));
    RUN_UNTIL(loop, counters(f).waits == 1);
    f->policy.strategy = XFETCH_EARLY;
    caller *early = start_waiter(f, "early");
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    assert_ok(refresh(f, "worker"));
    RUN_UNTIL(loop, counters(f).waits == 3);

    origin_let_go(&f->origin, 1);
    RUN_UNTIL(loop, call.dones && f->origin.finished == 4);
    assert_recomputed(finish(holder));
    assert_recomputed(finish(early));
    assert_int_equal(f->origin.most_running, 1);
    xfetch_async_close(loop);
}

static void place_comes_back_however_the_callback_ends(fixture *f) {
    for (int ending = 0; ending < 3; ending++) {
        reopen_with_limit(f, 1);
        caller *leader = start_leader(f, "k");
        f->origin.error = ending == 0 ? ORIGIN_ERROR : 0;
        f->origin.exits = ending == 1;
        if (ending == 2)
            invalidate(f, "k");
        f->origin.held = 0;
        finish(leader);
        close_cache(f);
        f->origin.error = 0;
        assert_ok(get_without_waiting(f, open_peer(f), "other"));
    }
}

static void slow_callback_keeps_its_place(fixture *f) {
    reopen_with_limit(f, 1);
    caller *holder = start_leader(f, "held");
    f->policy.wait_ms = 2500; /* longer than a lease */
    assert_status(get_on(f, open_peer(f), "k"), XFETCH_TIMEOUT);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static int die(xfetch_job *job, void *arg) {
    (void)job;
    (void)arg;
    return raise(SIGKILL);
}

static void killed_holders_place_comes_back(fixture *f) {
    reopen_with_limit(f, 1);
    pid_t child = start_child();
    if (child == 0) {
        f->origin.script = die;
        get(f, "held");
        end_child();
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_a_place_is_free(f);
}

static atomic_bool others_are_served;

static int take_a_moment(xfetch_job *job, void *arg) {
    (void)job;
    (void)arg;
    nap_ms(3);
    return 0;
}

static answer miss_without_pause(caller *self) {
    for (size_t i = 0; !others_are_served; i++) {
        key_name key = numbered(i);
        key.text[0] = self->key[0];
        assert_recomputed(get_from(self->cache, key.text, &self->policy, &self->f->origin));
    }
    return (answer){.status = XFETCH_OK};
}

/* The busy cache makes about 30 calls in a turn, and chance decides who has the next. A get usually
 * waits for one turn. It would wait for five if the busy cache did not pause for others. */
static void busy_cache_does_not_keep_the_place_from_others(fixture *f) {
    const unsigned gets = 30;
    reopen_with_limit(f, 1);
    f->origin.script = take_a_moment;
    caller *busy[] = {start_call(f, f->cache, "x", miss_without_pause),
                      start_call(f, f->cache, "y", miss_without_pause)};
    AWAIT(f->origin.calls > 2);
    xfetch_cache *peer = open_peer(f);
    unsigned calls = f->origin.calls;
    for (size_t i = 0; i < gets; i++)
        assert_recomputed(get_on(f, peer, numbered(i).text));
    assert_in_range(f->origin.calls - calls, gets, gets * 80);
    others_are_served = true;
    for (size_t i = 0; i < COUNT(busy); i++)
        finish(busy[i]);
    assert_int_equal(f->origin.most_running, 1);
}

/* A busy machine only makes the wait send less. */
static void long_wait_for_a_place_sends_few_requests(fixture *f) {
    reopen_with_limit(f, 1);
    caller *holder = start_leader(f, "held"), *waiter = start_waiter_on(f, open_peer(f), "k");
    nap_ms(2000);
    uint64_t since_ns = real_ns();
    unsigned before = f->tap.reads + f->tap.acquires + f->tap.writes;
    nap_ms(1000);
    unsigned sent = f->tap.reads + f->tap.acquires + f->tap.writes - before;
    assert_in_range(sent, 0, 60 * (real_ns() - since_ns) / (1000 * MS));
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
    assert_recomputed(finish(waiter));
}

static void close_answers_a_caller_who_waits_for_a_place(fixture *f) {
    reopen_with_limit(f, 1);
    origin_hold(&f->origin, 1);
    caller *holder = start_get_on(f, open_peer(f), "held");
    AWAIT(f->origin.running == 1);
    caller *waiter = start_waiter(f, "k");
    close_cache(f);
    assert_status(finish(waiter), XFETCH_CLOSED);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static void only_the_local_limit_applies_while_the_backend_is_down(fixture *f) {
    f->config.max_recomputes = 1;
    reopen_with_limit(f, 1);
    f->tap.down = true;
    caller *holder = start_leader(f, "held");
    assert_int_equal(get_without_waiting(f, f->cache, "k"), XFETCH_BUSY);
    assert_ok(get_without_waiting(f, open_peer(f), "k"));
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

static void limit_costs_a_hit_nothing_and_a_miss_nothing_when_it_is_off(fixture *f) {
    assert_recomputed(get(f, "k"));
    assert_int_equal(f->tap.acquires + f->tap.writes, 2);
    f->config.max_shared_recomputes = 1;
    assert_hit(get_on(f, open_peer(f), "k"));
    assert_int_equal(f->tap.acquires + f->tap.writes, 2);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, callbacks_fill_the_limit_and_never_pass_it),
        ON(SHARED, place_is_free_when_a_blocking_get_returns),
        ON(SHARED, wait_for_a_place_obeys_wait_ms_and_leaves_the_key_free),
        ON(SHARED, caller_with_an_old_value_does_not_wait_for_a_place),
        ON(SHARED, caller_who_waits_for_anothers_recompute_holds_no_place),
        ON(SHARED, set_answers_a_caller_who_waits_for_a_place),
        ON(SHARED, nested_gets_borrow_their_parents_place),
        ON(SHARED, nested_get_runs_a_key_that_waits_for_its_parents_place),
        ON(SHARED, batch_takes_one_place_and_makes_one_callback),
        ON(SHARED, batch_with_an_old_value_waits_as_a_get_and_not_as_a_refresh),
        ON(SHARED, early_alone_a_loop_and_a_worker_each_wait_for_a_place),
        ON(SHARED, place_comes_back_however_the_callback_ends),
        ON(SHARED, slow_callback_keeps_its_place),
        ON(THREAD_SANITIZED ? 0 : SHARED, killed_holders_place_comes_back),
        ON(SHARED, busy_cache_does_not_keep_the_place_from_others),
        ON(SHM, long_wait_for_a_place_sends_few_requests),
        ON(SHARED, close_answers_a_caller_who_waits_for_a_place),
        ON(SHARED, only_the_local_limit_applies_while_the_backend_is_down),
        ON(SHARED, limit_costs_a_hit_nothing_and_a_miss_nothing_when_it_is_off),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

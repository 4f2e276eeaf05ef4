/* The adaptive limit. Callbacks take their time on the fake clock, which is also the rule's. */
#include "support/caller.h"
#include "support/loop.h"

#include <xfetch/inspect.h>

enum {
    SLOW_MS = 10000, /* of a failure, and so also a get's patience in real time */
    CROWD = 18,
    CUT = 2
};

static int copy_state(const xfetch_origin_state *state, void *copy) {
    *(xfetch_origin_state *)copy = *state;
    return 1;
}

static xfetch_origin_state state_of(xfetch_cache *cache) {
    xfetch_origin_state state;
    assert_ok(xfetch_origins(cache, copy_state, &state));
    return state;
}

static xfetch_origin_state fleet_state(fixture *f) {
    xfetch_origin_state state = {0};
    assert_ok(xfetch_shared_origins(f->cache, "", copy_state, &state));
    return state;
}

static key_name new_key(void) {
    static atomic_size_t keys;
    return numbered(keys++);
}

/* Runs callbacks for new keys side by side, spread over the caches, and ends them after `ms`. */
static void run_together(fixture *f, xfetch_cache *const *caches, size_t cache_count, size_t count,
                         uint64_t ms, int error) {
    caller *callers[CROWD];
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < count; i++)
        callers[i] = start_get_on(f, caches[i % cache_count], new_key().text);
    AWAIT(f->origin.running == count);
    advance_ms(f, ms);
    f->origin.error = error;
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(finish(callers[i]).error, error);
    f->origin.error = 0;
}

static void engage_after(fixture *f, uint64_t failure_ms) {
    run_together(f, &f->cache, 1, CROWD, failure_ms, ORIGIN_ERROR);
    AWAIT(hooks_logged(&f->hooks, "seems overloaded"));
    assert_int_equal(state_of(f->cache).limit, CUT);
}

static void engage(fixture *f) {
    engage_after(f, SLOW_MS);
}

/* Takes both turns of the cut, with callbacks that end when they are let go. */
static void occupy(fixture *f, caller *holders[CUT]) {
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CUT; i++)
        holders[i] = start_get(f, new_key().text);
    AWAIT(f->origin.running == CUT);
    f->origin.most_running = CUT;
}

static void release(fixture *f, caller *holders[CUT]) {
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CUT; i++)
        assert_recomputed(finish(holders[i]));
}

static xfetch_status get_without_waiting(fixture *f, xfetch_cache *cache, const char *key) {
    xfetch_policy impatient = f->policy;
    impatient.wait_ms = 0;
    return get_from(cache, key, &impatient, &f->origin).status;
}

static void slow_failures_of_many_keys_limit_every_way_of_asking(fixture *f) {
    caller *holders[CUT];
    engage(f);
    occupy(f, holders);
    assert_int_equal(get_without_waiting(f, f->cache, "k"), XFETCH_BUSY);

    caller *blocking = start_waiter(f, "blocking");
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    assert_ok(submit_get(loop, "loop", &call));
    assert_ok(xfetch_schedule(f->cache, "schedule", 8, &f->policy, XFETCH_AUTO, origin_recompute,
                              &f->origin));
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    assert_ok(refresh(f, "worker"));
    RUN_UNTIL(loop, state_of(f->cache).waiting == 4);
    assert_int_equal(state_of(f->cache).running, CUT);
    assert_int_equal(f->origin.most_running, CUT);

    release(f, holders);
    RUN_UNTIL(loop, call.dones && f->origin.finished == CROWD + CUT + 4);
    assert_recomputed(finish(blocking));
    xfetch_async_close(loop);
}

static void workers_that_each_fail_twice_engage_it_together(fixture *f) {
    xfetch_cache *caches[CROWD / 2] = {f->cache};
    caller *holders[CUT];
    for (size_t i = 1; i < COUNT(caches); i++)
        caches[i] = open_peer(f);
    run_together(f, caches, COUNT(caches), CROWD, SLOW_MS, ORIGIN_ERROR);
    for (size_t i = 0; i < COUNT(caches); i++)
        AWAIT(state_of(caches[i]).limit == CUT);
    occupy(f, holders);
    AWAIT(fleet_state(f).limit == CUT);
    for (size_t i = 1; i < COUNT(caches); i++)
        assert_int_equal(get_without_waiting(f, caches[i], "k"), XFETCH_BUSY);
    release(f, holders);
}

static void slow_success_makes_a_new_worker_join_the_fleet(fixture *f) {
    engage(f);
    xfetch_cache *peer = open_peer(f);
    f->origin.takes_ms = 300;
    assert_recomputed(get_on(f, peer, "k"));
    AWAIT(state_of(peer).limit > 0);
}

static void state_is_written_back_after_a_clear(fixture *f) {
    engage(f);
    assert_ok(xfetch_clear(f->cache));
    assert_recomputed(get(f, "k"));
    AWAIT(fleet_state(f).limit == CUT);
}

static void process_limits_itself_while_the_backend_is_down(fixture *f) {
    caller *holders[CUT];
    f->tap.down = true;
    engage(f);
    occupy(f, holders);
    assert_int_equal(get_without_waiting(f, f->cache, "k"), XFETCH_BUSY);
    release(f, holders);
}

static void limit_rises_while_calls_wait_and_callbacks_are_quick(fixture *f) {
    engage(f);
    advance_ms(f, 2 * SLOW_MS);
    for (unsigned limit; (limit = state_of(f->cache).limit) < 16;) {
        caller *callers[16];
        origin_hold(&f->origin, EVERY_CALL);
        for (size_t i = 0; i < COUNT(callers); i++)
            callers[i] = start_get(f, new_key().text);
        AWAIT(f->origin.running + counters(f).waiting == COUNT(callers));
        origin_let_go(&f->origin, EVERY_CALL);
        for (size_t i = 0; i < COUNT(callers); i++)
            assert_recomputed(finish(callers[i]));
        advance_ms(f, 50);
        assert_true(limit >= CUT);
    }
}

static void it_lets_go_when_nobody_has_waited_for_30_s(fixture *f) {
    engage(f);
    advance_ms(f, 30000);
    assert_recomputed(get(f, "k"));
    AWAIT(hooks_logged(&f->hooks, "no call has waited"));
    run_together(f, &f->cache, 1, CROWD, 0, 0);
}

static void it_lets_go_when_the_cut_does_not_help(fixture *f) {
    engage(f);
    for (int i = 0; i < 4; i++)
        run_together(f, &f->cache, 1, CUT, SLOW_MS * 6 / 10, 0);
    AWAIT(hooks_logged(&f->hooks, "load is not the cause"));
    run_together(f, &f->cache, 1, CROWD, 0, 0);
}

static void get_waits_no_longer_than_a_callback_took_to_fail(fixture *f) {
    caller *holders[CUT];
    f->config.max_shared_recomputes = CROWD; /* so that a hung callback keeps its place */
    reopen(f);
    engage_after(f, 600);
    occupy(f, holders);
    f->policy.wait_ms = XFETCH_FOREVER;
    assert_status(get(f, "k"), XFETCH_OVERLOADED);
    release(f, holders);
}

static void detached_get_is_refused_with_its_worker(fixture *f) {
    caller *holders[CUT];
    f->config.max_shared_recomputes = CROWD;
    reopen(f);
    engage_after(f, 600);
    occupy(f, holders);
    f->policy.strategy |= XFETCH_DETACH;
    f->policy.wait_ms = XFETCH_FOREVER;
    assert_status(get(f, "k"), XFETCH_OVERLOADED);
    release(f, holders);
}

static void callback_that_hangs_stops_counting(fixture *f) {
    caller *holders[CUT];
    engage_after(f, 600);
    occupy(f, holders);
    caller *next = NULL;
    for (bool refused = true; refused;) {
        next = start_get(f, "k");
        AWAIT(f->origin.running > CUT || next->returned);
        if ((refused = next->returned))
            assert_status(finish(next), XFETCH_OVERLOADED);
    }
    release(f, holders);
    assert_recomputed(finish(next));
}

static void dead_origin_is_refused_at_once_until_a_probe_succeeds(fixture *f) {
    f->policy.stale_if_error_ms = 100 * SLOW_MS;
    set(f, "old", "stale");
    expire(f, "old");
    engage(f);
    for (int i = 0; i < 2; i++)
        run_together(f, &f->cache, 1, CUT, SLOW_MS + 1000, ORIGIN_ERROR);
    AWAIT(hooks_logged(&f->hooks, "seems dead"));

    f->policy.wait_ms = XFETCH_FOREVER;
    origin_hold(&f->origin, EVERY_CALL);
    caller *probe = start_get(f, "probe");
    AWAIT(f->origin.running == 1);
    assert_status(get(f, "k"), XFETCH_OVERLOADED);
    assert_value(get(f, "old"), "stale", XFETCH_FROM_STALE);
    assert_status(get(f, "probe"), XFETCH_OVERLOADED);
    assert_true(state_of(f->cache).dead);
    f->policy.strategy |= XFETCH_DETACH;
    assert_status(get(f, "detached"), XFETCH_OVERLOADED);
    f->policy.strategy = XFETCH_LOCK;

    origin_let_go(&f->origin, EVERY_CALL);
    assert_recomputed(finish(probe));
    AWAIT(hooks_logged(&f->hooks, "has recovered"));
    assert_recomputed(get(f, "k"));
}

static int get_the_rest_of_the_key(xfetch_job *job, void *f) {
    const char *key = xfetch_job_key(job, NULL);
    return key[1] ? (int)get(f, key + 1).status : 0;
}

static void nested_gets_pass_the_limit(fixture *f) {
    engage(f);
    f->origin.script = get_the_rest_of_the_key;
    f->policy.wait_ms = 0;
    assert_recomputed(get(f, "abcdef"));
}

/* A page that does without its row if it cannot have that. Its result is the row's status. */
static int render_page(xfetch_job *job, void *arg) {
    fixture *f = arg;
    char status = (char)get(f, new_key().text).status;
    return (int)xfetch_job_set(job, &status, 1);
}

static answer get_page(caller *self) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    xfetch_value value;
    policy.origin = "pages";
    return answer_of(xfetch_get(self->cache, self->key, strlen(self->key), &policy, render_page,
                                self->f, &value),
                     &value);
}

static void nested_gets_of_another_origin_engage_its_limit_and_obey_it(fixture *f) {
    caller *pages[CROWD], *holders[CUT];
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        pages[i] = start_call(f, f->cache, new_key().text, get_page);
    AWAIT(f->origin.running == CROWD);
    advance_ms(f, SLOW_MS);
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        assert_int_equal(finish(pages[i]).text[0], XFETCH_RECOMPUTE_FAILED);
    f->origin.error = 0;
    AWAIT(state_of(f->cache).limit == CUT);

    occupy(f, holders);
    f->policy.wait_ms = 0;
    assert_int_equal(finish(start_call(f, f->cache, "page", get_page)).text[0], XFETCH_BUSY);
    release(f, holders);
}

static void assert_dormant(fixture *f) {
    nap_ms(300); /* for a merge that is due */
    assert_int_equal(state_of(f->cache).limit, 0);
}

static void slow_successes_and_quick_failures_engage_nothing(fixture *f) {
    run_together(f, &f->cache, 1, CROWD, 100, ORIGIN_ERROR);
    run_together(f, &f->cache, 1, CROWD, SLOW_MS, 0);
    assert_dormant(f);
}

static void batch_that_fails_slowly_counts_once(fixture *f) {
    key_name keys[100];
    xfetch_item items[COUNT(keys)];
    for (size_t i = 0; i < COUNT(keys); i++) {
        keys[i] = new_key();
        items[i] = (xfetch_item){.key = keys[i].text, .key_size = strlen(keys[i].text)};
    }
    f->origin.takes_ms = SLOW_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_ok(xfetch_get_many(f->cache, items, COUNT(items), &f->policy, origin_recompute_many,
                              &f->origin));
    for (size_t i = 0; i < COUNT(items); i++)
        assert_origin_failed(answer_of(items[i].status, &items[i].value));
    f->origin.takes_ms = 0;
    assert_dormant(f);
}

static void one_key_that_keeps_failing_slowly_engages_nothing(fixture *f) {
    caller *callers[CROWD];
    f->policy.strategy = XFETCH_EARLY;
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        callers[i] = start_get(f, "k");
    AWAIT(f->origin.running == CROWD);
    advance_ms(f, SLOW_MS);
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        assert_origin_failed(finish(callers[i]));
    assert_dormant(f);
}

static void overruns_engage_it(fixture *f) {
    caller *callers[CROWD];
    f->policy.recompute_ms = 200;
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        callers[i] = start_get(f, new_key().text);
    AWAIT(f->origin.running == CROWD);
    nap_ms(f->policy.recompute_ms + 10);
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < CROWD; i++)
        assert_recomputed(finish(callers[i]));
    AWAIT(state_of(f->cache).limit == CUT);
}

static void adaptive_limit_0_ignores_harm_and_the_fleets_state(fixture *f) {
    f->config.adaptive_limit = 0;
    f->config.max_shared_recomputes = CROWD; /* for which it reads the state */
    xfetch_cache *unlimited = open_peer(f);
    engage(f);
    for (int i = 0; i < 2; i++) {
        run_together(f, &unlimited, 1, CROWD, SLOW_MS, ORIGIN_ERROR);
        nap_ms(200); /* for a merge that is due */
    }
    assert_int_equal(state_of(unlimited).limit, CROWD);
}

static void dormant_limit_sends_and_allocates_nothing(fixture *f) {
    long cost[2][2];
    for (int adaptive = 0; adaptive < 2; adaptive++) {
        f->config.adaptive_limit = adaptive;
        reopen(f);
        unsigned requests = f->tap.reads + f->tap.acquires + f->tap.writes;
        long allocations = f->hooks.allocations;
        for (size_t i = 0; i < 70; i++) {
            f->origin.takes_ms = i % 2 * 50;
            assert_recomputed(get(f, numbered(i).text));
        }
        cost[adaptive][0] = (long)(f->tap.reads + f->tap.acquires + f->tap.writes - requests);
        cost[adaptive][1] = f->kind & SHARED ? 0 : f->hooks.allocations - allocations;
    }
    assert_int_equal(cost[1][0], cost[0][0]);
    assert_int_equal(cost[1][1], cost[0][1]);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, slow_failures_of_many_keys_limit_every_way_of_asking),
        ON(SHARED, workers_that_each_fail_twice_engage_it_together),
        ON(SHARED, slow_success_makes_a_new_worker_join_the_fleet),
        ON(SHM | REDIS, state_is_written_back_after_a_clear),
        ON(SHARED, process_limits_itself_while_the_backend_is_down),
        ON(ANY, limit_rises_while_calls_wait_and_callbacks_are_quick),
        ON(ANY, it_lets_go_when_nobody_has_waited_for_30_s),
        ON(ANY, it_lets_go_when_the_cut_does_not_help),
        ON(SHARED, get_waits_no_longer_than_a_callback_took_to_fail),
        ON(SHARED, detached_get_is_refused_with_its_worker),
        ON(ANY, callback_that_hangs_stops_counting),
        ON(ANY, dead_origin_is_refused_at_once_until_a_probe_succeeds),
        ON(ANY, nested_gets_pass_the_limit),
        ON(ANY, nested_gets_of_another_origin_engage_its_limit_and_obey_it),
        ON(ANY, slow_successes_and_quick_failures_engage_nothing),
        ON(ANY, batch_that_fails_slowly_counts_once),
        ON(ANY, one_key_that_keeps_failing_slowly_engages_nothing),
        ON(ANY, overruns_engage_it),
        ON(SHARED, adaptive_limit_0_ignores_harm_and_the_fleets_state),
        ON(ANY, dormant_limit_sends_and_allocates_nothing),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

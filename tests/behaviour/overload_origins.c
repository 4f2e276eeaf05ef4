/* `policy.origin`: a line, limits and a pause for each origin, and names as data. */
#include "support/caller.h"
#include "support/loop.h"

#include <xfetch/inspect.h>
#include <xfetch/origin.h>

enum {
    PAUSE_MS = 30000
};

typedef struct seen {
    const char *name;
    size_t count;
    xfetch_origin_state state; /* of that name */
} seen;

static int note_state(const xfetch_origin_state *state, void *arg) {
    seen *all = arg;
    all->count++;
    if (strcmp(state->name, all->name) == 0)
        all->state = *state;
    return 0;
}

static seen look(xfetch_cache *cache, const char *name) {
    seen all = {.name = name};
    assert_ok(xfetch_origins(cache, note_state, &all));
    return all;
}

static xfetch_origin_state fleet_state(fixture *f, const char *name) {
    seen all = {.name = name};
    assert_ok(xfetch_shared_origins(f->cache, name, note_state, &all));
    return all.state;
}

static answer ask(fixture *f, xfetch_cache *cache, const char *name, const char *key) {
    xfetch_policy policy = f->policy;
    policy.origin = name;
    policy.wait_ms = 0;
    return get_from(cache, key, &policy, &f->origin);
}

/* ---- Limits ---- */

static void fixed_limits_count_for_each_origin(fixture *f) {
    for (unsigned shared = 0; shared < 2; shared++) {
        f->config.max_recomputes = !shared;
        f->config.max_shared_recomputes = shared;
        reopen(f);
        f->policy.origin = "hung";
        caller *holder = start_leader(f, "held");
        xfetch_cache *other = shared ? peer_or_self(f) : f->cache;
        assert_status(ask(f, other, "hung", "a"), XFETCH_BUSY);
        assert_recomputed(ask(f, other, "healthy", "b"));
        assert_recomputed(ask(f, other, NULL, "c"));
        f->origin.held = 0;
        assert_recomputed(finish(holder));
    }
}

static int get_from_another_origin(xfetch_job *job, void *arg) {
    fixture *f = arg;
    return strcmp(xfetch_job_key(job, NULL), "outer") == 0
               ? (int)ask(f, f->cache, "full", "inner").status
               : 0;
}

static void nested_get_borrows_its_parents_turn_whatever_its_origin(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    f->policy.origin = "full";
    f->origin.script = get_from_another_origin;
    caller *holder = start_leader(f, "held");
    assert_recomputed(ask(f, f->cache, "other", "outer"));
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(holder));
}

/* Waiting counts for rank too, so the real time that this takes is given a wide margin. */
static void next_turn_goes_to_the_key_with_most_waiters_and_a_refresh_comes_last(fixture *f) {
    caller *popular[40];
    f->config.max_recomputes = 1;
    reopen(f);
    caller *holder = start_leader(f, "held");
    f->policy.strategy |= XFETCH_BACKGROUND;
    assert_ok(refresh(f, "refreshed"));
    AWAIT(counters(f).waiting == 1);
    caller *lonely = start_waiter(f, "lonely");
    for (size_t i = 0; i < COUNT(popular); i++)
        popular[i] = start_waiter(f, "popular");
    assert_int_equal(look(f->cache, "").state.waiting, COUNT(popular) + 2);
    origin_let_go(&f->origin, 1);
    for (size_t i = 0; i < COUNT(popular); i++)
        assert_string_equal(finish(popular[i]).text, "v2");
    assert_string_equal(finish(lonely).text, "v3");
    AWAIT(holds(f, "refreshed", "v4"));
    finish(holder);
}

static void key_that_has_waited_long_goes_before_a_more_popular_one(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    caller *holder = start_leader(f, "held"), *old = start_waiter(f, "old");
    nap_ms(600);
    caller *popular[] = {start_waiter(f, "popular"), start_waiter(f, "popular")};
    origin_let_go(&f->origin, 1);
    assert_string_equal(finish(old).text, "v2");
    for (size_t i = 0; i < COUNT(popular); i++)
        assert_string_equal(finish(popular[i]).text, "v3");
    finish(holder);
}

/* ---- Pauses ---- */

static int ask_for_a_pause(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_job_fail(job, XFETCH_FAIL_ORIGIN, PAUSE_MS, "429: slow down");
    return ORIGIN_ERROR;
}

/* Each time with a new key, since a server counts the last one's backoff in real time. */
static void pause_origin(fixture *f, xfetch_cache *cache, const char *name) {
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(ask(f, cache, name, numbered(1000 + f->origin.calls).text));
    f->origin.script = NULL;
}

static void assert_paused(fixture *f, xfetch_cache *cache, const char *name) {
    xfetch_policy policy = f->policy;
    xfetch_value value;
    unsigned calls = f->origin.calls;
    policy.origin = name;
    assert_int_equal(xfetch_get(cache, "new", 3, &policy, origin_recompute, &f->origin, &value),
                     XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(value.error, ORIGIN_ERROR);
    assert_string_equal(xfetch_value_message(&value), "429: slow down");
    xfetch_release(&value);
    assert_int_equal(f->origin.calls, calls);
}

static void pause_holds_for_every_key_of_its_origin_and_no_other(fixture *f) {
    static const char *const names[] = {NULL, "api"};
    for (size_t i = 0; i < COUNT(names); i++) {
        reopen(f);
        f->policy.stale_if_error_ms = TTL_MS;
        set(f, "fresh", "fresh");
        set(f, "old", "old");
        expire(f, "old");
        pause_origin(f, f->cache, names[i]);
        advance_ms(f, PAUSE_MS - 1);
        assert_paused(f, f->cache, names[i]);
        f->policy.origin = names[i];
        assert_origin_failed(get_by_loop(f, "loop"));
        assert_value(get(f, "fresh"), "fresh", XFETCH_FROM_CACHE);
        assert_value(get(f, "old"), "old", XFETCH_FROM_STALE);
        assert_recomputed(ask(f, f->cache, "other", "other"));
        advance_ms(f, 1);
        assert_recomputed(get(f, "new"));
    }
}

static void pause_answers_those_in_line(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    f->origin.script = ask_for_a_pause;
    caller *holder = start_leader(f, "held"), *waiter = start_waiter(f, "k");
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(holder));
    assert_origin_failed(finish(waiter));
    assert_int_equal(f->origin.calls, 1);
}

static void pause_answers_a_detached_refresh(fixture *f) {
    pause_origin(f, f->cache, NULL);
    f->policy.strategy |= XFETCH_DETACH;
    assert_int_equal(xfetch_refresh(f->cache, "k", 1, &f->policy, origin_recompute, &f->origin),
                     XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(f->origin.calls, 1);
}

static void pause_of_a_named_origin_reaches_other_processes(fixture *f) {
    xfetch_cache *busy = open_peer(f);
    assert_recomputed(ask(f, busy, "api", "before"));
    pause_origin(f, f->cache, "api");
    AWAIT(fleet_state(f, "api").pause_ms == PAUSE_MS);
    nap_ms(100);
    assert_paused(f, busy, "api");
    assert_paused(f, open_peer(f), "api");
}

static void unnamed_origin_hears_of_others_pauses_once_it_has_had_one(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    pause_origin(f, peer, NULL);
    AWAIT(fleet_state(f, "").pause_ms == PAUSE_MS);
    advance_ms(f, PAUSE_MS);
    for (size_t i = 0; i < 3; i++) { /* by which the peer has gone back to sleep */
        nap_ms(160);
        assert_recomputed(ask(f, peer, NULL, numbered(i).text));
    }
    pause_origin(f, f->cache, NULL);
    AWAIT(fleet_state(f, "").pause_ms == PAUSE_MS);
    nap_ms(100);
    assert_paused(f, peer, NULL);
}

static void pause_is_sent_before_the_cache_closes(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    pause_origin(f, f->cache, "api");
    close_cache(f);
    assert_paused(f, peer, "api");
}

static void pause_survives_a_clear(fixture *f) {
    pause_origin(f, f->cache, "api");
    AWAIT(fleet_state(f, "api").pause_ms > 0);
    assert_ok(xfetch_clear(f->cache));
    AWAIT((assert_paused(f, f->cache, "api"), fleet_state(f, "api").pause_ms > 0));
    assert_paused(f, open_peer(f), "api");
}

/* ---- Names ---- */

static void name_that_is_too_long_is_refused_by_every_way_of_asking(fixture *f) {
    char name[XFETCH_MAX_ORIGIN_SIZE + 2] = {0};
    f->policy.origin = memset(name, 'n', XFETCH_MAX_ORIGIN_SIZE + 1);
    assert_status(get(f, "k"), XFETCH_TOO_LARGE);
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    xfetch_status status = submit_get(loop, "k", &call);
    assert_int_equal(status == XFETCH_OK ? await_answer(loop, &call).status : status,
                     XFETCH_TOO_LARGE);
    xfetch_async_close(loop);
    assert_int_equal(refresh(f, "k"), XFETCH_TOO_LARGE);
    assert_int_equal(xfetch_schedule(f->cache, "k", 1, &f->policy, 1, origin_recompute, &f->origin),
                     XFETCH_TOO_LARGE);
    name[XFETCH_MAX_ORIGIN_SIZE] = 0;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
}

static void name_is_copied_for_work_that_outlasts_its_call(fixture *f) {
    char name[] = "db";
    f->config.workers = 1;
    reopen(f);
    f->policy.strategy |= XFETCH_BACKGROUND;
    origin_hold(&f->origin, 1);
    assert_ok(refresh(f, "first"));
    AWAIT(f->origin.running == 1);

    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    f->policy.origin = name;
    f->origin.takes_ms = 5;
    assert_ok(refresh(f, "queued"));
    assert_ok(submit_get(loop, "loop", &call));
    name[0] = 'x';
    assert_recomputed(await_answer(loop, &call));
    origin_let_go(&f->origin, 1);
    AWAIT(peek(f, "queued").status == XFETCH_OK);
    assert_int_equal(look(f->cache, "db").state.usual_ms, 5);
    assert_int_equal(look(f->cache, "").count, 2);
    xfetch_async_close(loop);
}

static void idle_origins_are_forgotten_and_one_too_many_in_use_is_refused(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    for (size_t i = 0; i < XFETCH_MAX_ORIGINS + 10; i++)
        assert_recomputed(ask(f, f->cache, numbered(i).text, numbered(i).text));
    assert_int_equal(look(f->cache, "").count, XFETCH_MAX_ORIGINS + 1);

    f->origin.script = ask_for_a_pause;
    for (size_t i = 0; i < XFETCH_MAX_ORIGINS; i++)
        assert_origin_failed(ask(f, f->cache, numbered(i).text, numbered(10000 + i).text));
    f->origin.script = NULL;
    assert_status(ask(f, f->cache, "one more", "k"), XFETCH_OVERLOADED);
    assert_recomputed(ask(f, f->cache, NULL, "k"));
}

static void names_are_data_in_metrics_and_in_the_backend(fixture *f) {
    static const char name[] = "a\"} 1\r\n%\xff";
    char text[16384];
    f->config.max_recomputes = 3;
    reopen(f);
    f->policy.origin = "db";
    caller *holder = start_leader(f, "held");
    pause_origin(f, f->cache, name);
    assert_true(xfetch_prometheus(f->cache, "c", text, sizeof text) < sizeof text);
    assert_non_null(strstr(text, "\nxfetch_origin_limit{cache=\"c\",origin=\"db\"} 3\n"));
    assert_non_null(strstr(text, "\nxfetch_origin_running{cache=\"c\",origin=\"db\"} 1\n"));
    assert_non_null(strstr(text, "\nxfetch_origin_waiting{cache=\"c\",origin=\"\"} 0\n"));
    assert_non_null(strstr(text, "refusing{cache=\"c\",origin=\"a\\\"} 1\r\\n%25%FF\"} 1\n"));
    if (f->kind & SHARED)
        AWAIT(fleet_state(f, name).error == ORIGIN_ERROR);
    origin_let_go(&f->origin, 1);
    finish(holder);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, fixed_limits_count_for_each_origin),
        ON(ANY, nested_get_borrows_its_parents_turn_whatever_its_origin),
        ON(LOCAL, next_turn_goes_to_the_key_with_most_waiters_and_a_refresh_comes_last),
        ON(LOCAL, key_that_has_waited_long_goes_before_a_more_popular_one),
        ON(ANY, pause_holds_for_every_key_of_its_origin_and_no_other),
        ON(ANY, pause_answers_those_in_line),
        ON(ANY, pause_answers_a_detached_refresh),
        ON(SHARED, pause_of_a_named_origin_reaches_other_processes),
        ON(SHARED, unnamed_origin_hears_of_others_pauses_once_it_has_had_one),
        ON(SHARED, pause_is_sent_before_the_cache_closes),
        ON(SHM | REDIS, pause_survives_a_clear),
        ON(ANY, name_that_is_too_long_is_refused_by_every_way_of_asking),
        ON(LOCAL, name_is_copied_for_work_that_outlasts_its_call),
        ON(LOCAL, idle_origins_are_forgotten_and_one_too_many_in_use_is_refused),
        ON(ANY, names_are_data_in_metrics_and_in_the_backend),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

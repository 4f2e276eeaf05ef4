/* Clocks that are stepped, that stand still, or that disagree. */
#include "support/caller.h"
#include "support/loop.h"

#include <time.h>
#include <xfetch/origin.h>

enum {
    HOUR_S = 3600
};

static atomic_int date_offset_s, suspended_s;

/* One thread's steady clock can be held, and then reads `held_ns`. */
static _Thread_local bool clock_is_held;
static _Atomic uint64_t held_ns;
static atomic_uint held_readings;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    int result = __real_clock_gettime(clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        now->tv_sec += date_offset_s + suspended_s;
    if (clock == CLOCK_BOOTTIME)
        now->tv_sec += suspended_s;
    if (clock == CLOCK_MONOTONIC && clock_is_held) {
        uint64_t ns = held_ns;
        held_readings++;
        *now = (struct timespec){(time_t)(ns / (1000 * MS)), (long)(ns % (1000 * MS))};
    }
    return result;
}

static void hold_clock(void) {
    held_ns = real_ns();
    clock_is_held = true;
}

/* Steps the machine's date, and the clock of a backend that has its own. */
static void step_date(fixture *f, int seconds) {
    date_offset_s += seconds;
    hooks_advance_ns(&f->hooks, (uint64_t)((int64_t)seconds * 1000) * MS);
}

/* The backend keeps what it has, and its own clock. */
static void restart_without_a_fake_clock(fixture *f) {
    close_cache(f);
    xfetch_config config = f->config;
    config.backend = open_backend(f);
    config.now_ns = NULL;
    assert_int_equal(xfetch_open(&config, &f->cache, NULL), XFETCH_OK);
}

static void reopen_in_an_outage_without_a_fake_clock(fixture *f) {
    restart_without_a_fake_clock(f);
    f->tap.down = true;
}

static void backoff_lasts_as_long_as_asked_when_the_date_is_stepped(fixture *f) {
    reopen_in_an_outage_without_a_fake_clock(f);
    f->origin.error = ORIGIN_ERROR;
    f->policy.backoff_ms = 20;
    assert_origin_failed(get(f, "short"));
    f->policy.backoff_ms = 10 * PATIENCE_MS;
    assert_origin_failed(get(f, "long"));
    f->origin.error = 0;

    step_date(f, -HOUR_S);
    AWAIT(get(f, "short").status == XFETCH_OK);
    step_date(f, 2 * HOUR_S);
    assert_origin_failed(get(f, "long"));
    step_date(f, -HOUR_S);
}

static int ask_for_a_pause(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_job_fail(job, XFETCH_FAIL_ORIGIN, 20, NULL);
    return ORIGIN_ERROR;
}

static void pause_lasts_no_longer_than_asked_when_the_date_is_set_back(fixture *f) {
    reopen_in_an_outage_without_a_fake_clock(f);
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(get(f, "first"));
    f->origin.script = NULL;
    step_date(f, -HOUR_S);
    AWAIT(get(f, "k").status == XFETCH_OK);
    step_date(f, HOUR_S);
}

static void pause_from_before_the_date_was_set_back_is_taken_up_once(fixture *f) {
    restart_without_a_fake_clock(f);
    f->policy.origin = "api";
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(get(f, "first"));
    f->origin.script = NULL;
    restart_without_a_fake_clock(f);
    step_date(f, -HOUR_S);
    AWAIT(get(f, "k").status == XFETCH_OK);
    /* A miss reads its key, and now and then the origin's state too. */
    for (size_t key = 0, reads_of_state = 0; reads_of_state < 2; key++) {
        unsigned reads = f->tap.reads;
        assert_recomputed(get(f, numbered(key).text));
        reads_of_state += f->tap.reads - reads > 1;
    }
    step_date(f, HOUR_S);
}

static int ask_for_a_long_pause(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_job_fail(job, XFETCH_FAIL_ORIGIN, 10 * PATIENCE_MS, NULL);
    return ORIGIN_ERROR + 1;
}

static void pause_from_before_the_date_was_set_back_gives_way_to_a_new_one(fixture *f) {
    restart_without_a_fake_clock(f);
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(get(f, "first"));
    restart_without_a_fake_clock(f);
    step_date(f, -HOUR_S);
    f->origin.script = ask_for_a_long_pause;
    assert_int_equal(get(f, "second").error, ORIGIN_ERROR + 1);
    restart_without_a_fake_clock(f);
    /* The unnamed origin begins to listen with a pause of its own. */
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(get(f, "third"));
    AWAIT(get(f, "k").error == ORIGIN_ERROR + 1);
    step_date(f, HOUR_S);
}

static int ask_for_a_pause_and_hold_up_its_merge(xfetch_job *job, void *arg) {
    latch_arm(&((fixture *)arg)->tap.after_read);
    xfetch_job_fail(job, XFETCH_FAIL_ORIGIN, 300, NULL);
    return ORIGIN_ERROR;
}

static void pause_is_shared_for_what_it_has_left_after_the_date_is_set_back(fixture *f) {
    restart_without_a_fake_clock(f);
    f->origin.script = ask_for_a_pause_and_hold_up_its_merge;
    f->origin.script_arg = f;
    caller *asker = start_get(f, "first");
    latch_await_arrival(&f->tap.after_read);
    step_date(f, -HOUR_S);
    latch_open(&f->tap.after_read);
    assert_origin_failed(finish(asker));
    restart_without_a_fake_clock(f);
    f->origin.script = ask_for_a_pause;
    assert_origin_failed(get(f, "second"));
    f->origin.script = NULL;
    AWAIT(get(f, "k").status == XFETCH_OK);
    step_date(f, HOUR_S);
}

static void result_is_kept_no_longer_than_outage_ms_when_the_date_is_stepped(fixture *f) {
    f->config.outage_ms = 20;
    reopen_in_an_outage_without_a_fake_clock(f);
    assert_recomputed(get(f, "k"));
    step_date(f, -HOUR_S);
    AWAIT(get(f, "k").source == XFETCH_FROM_RECOMPUTE);
    step_date(f, HOUR_S);
}

static void reader_whose_clock_lags_sees_no_more_than_the_ttl(fixture *f) {
    set(f, "k", "set");
    step_date(f, -2);
    answer got = get(f, "k");
    assert_value(got, "set", XFETCH_FROM_CACHE);
    assert_int_equal(got.age_ms, 0);
    assert_int_equal(got.ttl_left_ms, TTL_MS);
    step_date(f, 2);
}

static void real_clocks_never_give_more_than_the_ttl(fixture *f) {
    reopen_in_real_time(f);
    for (size_t i = 0; i < 100; i++) {
        assert_in_range(get(f, numbered(i).text).ttl_left_ms, 1, TTL_MS);
        assert_in_range(get(f, numbered(i).text).ttl_left_ms, 1, TTL_MS);
    }
}

static void automatic_ttl_is_for_ever(fixture *f) {
    f->policy.ttl_ms = XFETCH_AUTO;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    advance_ms(f, (uint64_t)100 * 365 * 86400000);
    answer got = get(f, "k");
    assert_value(got, "v1", XFETCH_FROM_CACHE);
    assert_true(got.ttl_left_ms == XFETCH_FOREVER);
}

/* Each key is hit just before, so that whatever reading of a clock is kept has to be renewed. */
static void values_have_expired_after_the_machine_was_suspended(fixture *f) {
    reopen_in_real_time(f);
    f->policy.ttl_ms = HOUR_S * 1000 / 2;
    for (way how = BY_GET; how <= WAYS; how++) {
        set(f, "k", "old");
        assert_hit(get(f, "k"));
        suspended_s += HOUR_S;
        if (how == WAYS)
            assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
        else
            assert_recomputed(get_by(how, f, f->cache, &f->policy, "k"));
    }
    assert_recomputed(get(f, "k"));
    assert_in_range(get(f, "k").ttl_left_ms, f->policy.ttl_ms - PATIENCE_MS, f->policy.ttl_ms);
}

static void near_copies_have_lapsed_after_the_machine_was_suspended(fixture *f) {
    f->config.near_ms = HOUR_S * 1000 / 2;
    f->policy.ttl_ms = XFETCH_FOREVER;
    reopen_in_real_time(f);
    set(f, "k", "old");
    for (way how = BY_GET; how < WAYS; how++) {
        uint64_t near_hits = counters(f).near_hits;
        AWAIT(get(f, "k").status == XFETCH_OK && counters(f).near_hits > near_hits);
        near_hits = counters(f).near_hits;
        suspended_s += HOUR_S;
        assert_hit(get_by(how, f, f->cache, &f->policy, "k"));
        assert_int_equal(counters(f).near_hits, near_hits);
    }
}

/* ---- A steady clock that stands still ---- */

static latch at_event;

static void stop_at_event(void *user, const xfetch_event *event) {
    (void)user;
    (void)event;
    if (clock_is_held)
        latch_pass(&at_event);
}

static int get_a_key_of_the_batch(xfetch_job *const *jobs, size_t count, void *arg) {
    fixture *f = arg;
    clock_is_held = false;
    assert_int_equal(count, 2);
    assert_status(get(f, "early"), XFETCH_CYCLE);
    return origin_recompute_many(jobs, count, &(origin){.clock = &f->hooks});
}

/* With the clock held, a key that waits for news is never due to ask again. */
static int get_a_batch_on_a_held_clock(xfetch_job *job, void *arg) {
    static const char *const keys[] = {"outer", "early", "found", "late"};
    fixture *f = arg;
    if (strcmp(xfetch_job_key(job, NULL), "outer") != 0)
        return 0;
    xfetch_item items[COUNT(keys)];
    for (size_t i = 0; i < COUNT(keys); i++)
        items[i] = (xfetch_item){.key = keys[i], .key_size = strlen(keys[i])};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.origin = "api";
    policy.wait_ms = PATIENCE_MS;
    hold_clock();
    (void)xfetch_get_many(f->cache, items, COUNT(items), &policy, get_a_key_of_the_batch, f);
    for (size_t i = 0; i < COUNT(items); i++)
        assert_status(answer_of(items[i].status, &items[i].value), i ? XFETCH_OK : XFETCH_CYCLE);
    return 0;
}

/* The events of "outer" and "found" stop the batch after its reads, and between the two keys that
 * get tokens. So "early" waits for news of a pause, and "late" finds that the news has come. */
static void key_of_a_nested_batch_that_waits_for_news_joins_the_callback(fixture *f) {
    f->config.max_recomputes = 1; /* so that the batch borrows its turn */
    f->config.on_event = stop_at_event;
    reopen(f);
    f->origin.script = get_a_batch_on_a_held_clock;
    latch_arm(&at_event);
    caller *outer = start_get(f, "outer");
    latch_await_arrival(&at_event);
    assert_ok(xfetch_set(open_peer(f), "found", 5, NULL, "set", 3));

    latch_arm(&f->tap.after_read); /* for the origin's state */
    latch_arm(&at_event);
    latch_open(&at_event);
    latch_await_arrival(&at_event);
    latch_await_arrival(&f->tap.after_read);
    latch_open(&f->tap.after_read);
    xfetch_policy named = f->policy;
    named.origin = "api";
    assert_recomputed(get_from(f->cache, "after the news", &named, &f->origin));
    latch_open(&at_event);
    assert_recomputed(finish(outer));
}

static answer get_on_a_held_clock(caller *self) {
    hold_clock();
    return call_get(self);
}

/* A waiter whose deadline has passed in real time keeps reading its held clock. After this many
 * readings it has done all that was due. */
static void await_held_waiter(void) {
    unsigned readings = held_readings;
    AWAIT(held_readings - readings > 100);
}

static xfetch_backend_methods tap_methods;

static void perform_unwatched(xfetch_backend *tapped, xfetch_operation *const *operations,
                              size_t count) {
    tap_methods.perform(tapped, operations, count);
    for (size_t i = 0; i < count; i++)
        operations[i]->watched = 0;
}

/* With no word from the backend, a waiter's first pause is 2 ms. */
static xfetch_backend *without_watch(xfetch_backend *tapped) {
    xfetch_backend_methods *methods = (xfetch_backend_methods *)tapped->methods;
    if (!tap_methods.perform)
        tap_methods = *methods;
    methods->perform = perform_unwatched;
    methods->watch = NULL;
    return tapped;
}

static void waiter_that_becomes_a_sentry_polls_no_later_than_it_would_have(fixture *f) {
    f->policy.wait_ms = f->policy.recompute_ms = XFETCH_FOREVER;
    f->wrap = without_watch;
    reopen(f);
    xfetch_cache *peer = open_peer(f);
    caller *first = start_leader(f, "first"), *second = start_leader(f, "second");
    caller *sentry = start_waiter_on(f, peer, "first");
    caller *heir = start_call(f, peer, "second", get_on_a_held_clock);
    AWAIT(counters_of(peer).waits == 2);

    held_ns += MS;
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(first));
    assert_value(finish(sentry), "v1", XFETCH_FROM_WAIT);
    await_held_waiter();
    unsigned acquires = f->tap.acquires;
    held_ns += MS;
    await_held_waiter();
    assert_int_equal(f->tap.acquires, acquires + 1);

    origin_let_go(&f->origin, 2);
    assert_recomputed(finish(second));
    held_ns += 1000 * MS;
    assert_value(finish(heir), "v2", XFETCH_FROM_WAIT);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, backoff_lasts_as_long_as_asked_when_the_date_is_stepped),
        ON(TAPPED, pause_lasts_no_longer_than_asked_when_the_date_is_set_back),
        ON(SHARED, pause_from_before_the_date_was_set_back_is_taken_up_once),
        ON(SHARED, pause_from_before_the_date_was_set_back_gives_way_to_a_new_one),
        ON(SHARED, pause_is_shared_for_what_it_has_left_after_the_date_is_set_back),
        ON(TAPPED, result_is_kept_no_longer_than_outage_ms_when_the_date_is_stepped),
        ON(ANY, reader_whose_clock_lags_sees_no_more_than_the_ttl),
        ON(ANY, real_clocks_never_give_more_than_the_ttl),
        ON(ANY, automatic_ttl_is_for_ever),
        ON(LOCAL | SHM, values_have_expired_after_the_machine_was_suspended),
        ON(TAPPED, near_copies_have_lapsed_after_the_machine_was_suspended),
        ON(SHARED, key_of_a_nested_batch_that_waits_for_news_joins_the_callback),
        ON(SHARED, waiter_that_becomes_a_sentry_polls_no_later_than_it_would_have),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* Keeping keys warm. Timers run on the real clock but ages are read from the fake one, so a
 * schedule with a short period keeps looking, and recomputes only when the test moves time. */
#include "support/caller.h"
#include "support/process.h"

enum {
    PERIOD_MS = 4,
    HOUR_MS = 3600000
};

static void schedule_on(fixture *f, xfetch_cache *cache, const char *key, uint64_t period_ms) {
    assert_int_equal(xfetch_schedule(cache, key, strlen(key), &f->policy, period_ms,
                                     origin_recompute, &f->origin),
                     XFETCH_OK);
}

static void schedule(fixture *f, const char *key, uint64_t period_ms) {
    schedule_on(f, f->cache, key, period_ms);
}

static xfetch_status unschedule(fixture *f, const char *key) {
    return xfetch_unschedule(f->cache, key, strlen(key));
}

/* Returns once a schedule of the same period has come round three times. */
static void let_periods_pass(fixture *f) {
    origin witness = {.clock = &f->hooks};
    xfetch_policy unstored = f->policy;
    unstored.ttl_ms = 0;
    assert_int_equal(
        xfetch_schedule(f->cache, "witness", 7, &unstored, PERIOD_MS, origin_recompute, &witness),
        XFETCH_OK);
    AWAIT(witness.finished >= 3);
    assert_int_equal(unschedule(f, "witness"), XFETCH_OK);
    AWAIT(witness.released == witness.retained);
}

static bool is_new(answer got) {
    return got.status == XFETCH_OK && got.age_ms == 0;
}

static void await_new_value(fixture *f) {
    AWAIT(is_new(peek(f, "k")));
}

static void key_is_computed_at_once_and_then_once_a_period(fixture *f) {
    schedule(f, "k", PERIOD_MS);
    AWAIT(holds(f, "k", "v1"));
    advance_ms(f, PERIOD_MS / 2);
    let_periods_pass(f);
    assert_int_equal(f->origin.calls, 1);
    advance_ms(f, PERIOD_MS / 2);
    AWAIT(holds(f, "k", "v2"));
}

static void scheduled_key_passes_20_expiries_and_no_get_waits_or_recomputes(fixture *f) {
    origin unused = {.clock = &f->hooks};
    f->policy.ttl_ms = 10;
    schedule(f, "k", XFETCH_AUTO);
    for (unsigned expiry = 1; expiry <= 21; expiry++) {
        await_new_value(f);
        assert_int_equal(f->origin.calls, expiry);
        origin_hold(&f->origin, EVERY_CALL);
        hooks_advance_ns(&f->hooks, f->policy.ttl_ms * MS - 1);
        AWAIT(f->origin.running == 1);
        assert_int_equal(get_from(f->cache, "k", &f->policy, &unused).source, XFETCH_FROM_CACHE);
        origin_let_go(&f->origin, EVERY_CALL);
    }
    assert_int_equal(counters(f).waits, 0);
}

static void period_longer_than_the_ttl_leaves_no_gap(fixture *f) {
    f->policy.ttl_ms = 10;
    schedule(f, "k", 1000000);
    AWAIT(holds(f, "k", "v1"));
    advance_ms(f, 9);
    AWAIT(holds(f, "k", "v2"));
}

static void schedule_runs_on_the_real_clock(fixture *f) {
    reopen_in_real_time(f);
    uint64_t start_ns = real_ns();
    schedule(f, "k", 20);
    AWAIT(f->origin.calls >= 4);
    assert_true(real_ns() - start_ns >= 40 * MS);
}

static void ten_caches_with_one_schedule_recompute_once_a_period(fixture *f) {
    for (size_t i = 0; i < MAX_PEERS; i++)
        schedule_on(f, open_peer(f), "k", PERIOD_MS);
    for (unsigned period = 1; period <= 4; period++) {
        await_new_value(f);
        let_periods_pass(f);
        assert_int_equal(f->origin.calls, period);
        advance_ms(f, PERIOD_MS);
    }
}

static void schedule_leaves_a_young_value_and_replaces_a_missing_one(fixture *f) {
    set(f, "k", "young");
    schedule(f, "k", PERIOD_MS);
    let_periods_pass(f);
    assert_int_equal(f->origin.calls, 0);
    /* A turn that overlaps a write is revoked by it, so the value's number is not certain. */
    invalidate(f, "k");
    await_new_value(f);
    unsigned calls = f->origin.calls;
    expire(f, "k");
    await_new_value(f);
    assert_true(f->origin.calls > calls);
}

static void failing_schedule_backs_off_and_recovers(fixture *f) {
    f->policy.backoff_ms = 5;
    f->origin.error = ORIGIN_ERROR;
    schedule(f, "k", PERIOD_MS);
    AWAIT(f->origin.finished == 1);
    let_periods_pass(f);
    assert_int_equal(f->origin.calls, 1);
    f->origin.error = 0;
    AWAIT((advance_ms(f, 5), peek(f, "k").status == XFETCH_OK));
}

static void schedule_outlasts_an_outage(fixture *f) {
    f->tap.down = true;
    schedule(f, "k", PERIOD_MS);
    AWAIT(f->tap.reads >= 2);
    f->tap.down = false;
    AWAIT(peek(f, "k").status == XFETCH_OK);
}

static void new_schedule_replaces_the_old_one(fixture *f) {
    origin first = {.clock = &f->hooks};
    assert_int_equal(
        xfetch_schedule(f->cache, "k", 1, &f->policy, PERIOD_MS, origin_recompute, &first),
        XFETCH_OK);
    AWAIT(holds(f, "k", "v1"));
    schedule(f, "k", PERIOD_MS);
    AWAIT(first.released == 1);
    advance_ms(f, PERIOD_MS);
    AWAIT(f->origin.calls == 1);
    assert_int_equal(first.calls, 1);
    assert_int_equal(unschedule(f, "k"), XFETCH_OK);
    assert_int_equal(unschedule(f, "k"), XFETCH_NOT_FOUND);
}

static answer call_unschedule(caller *self) {
    xfetch_status status = unschedule(self->f, self->key);
    return (answer){.status = status, .size = self->f->origin.running};
}

static void unschedule_waits_for_a_running_callback_and_none_starts_after(fixture *f) {
    origin_hold(&f->origin, 1);
    schedule(f, "k", PERIOD_MS);
    AWAIT(f->origin.running == 1);
    caller *unscheduler = start_call(f, f->cache, "k", call_unschedule);
    let_periods_pass(f);
    origin_let_go(&f->origin, 1);
    answer got = finish(unscheduler);
    assert_status(got, XFETCH_OK);
    assert_int_equal(got.size, 0);
    advance_ms(f, TTL_MS);
    let_periods_pass(f);
    assert_int_equal(f->origin.calls, 1);
    assert_int_equal(f->origin.released, 1);
}

static void unschedule_drops_a_turn_that_waits_for_a_worker_or_a_permit(fixture *f) {
    for (unsigned round = 0; round < 2; round++) {
        f->config.workers = 1 + round;
        f->config.max_recomputes = round;
        reopen(f);
        f->origin.calls = 0;
        origin_hold(&f->origin, 1);
        schedule(f, "running", HOUR_MS);
        AWAIT(f->origin.calls == 1);
        schedule(f, "k", PERIOD_MS);
        nap_ms(10); /* Nothing tells when the turn is queued; the rule holds either way. */
        assert_int_equal(unschedule(f, "k"), XFETCH_OK);
        origin_let_go(&f->origin, 1);
        let_periods_pass(f);
        assert_int_equal(f->origin.calls, 1);
    }
}

static int unschedule_itself(xfetch_job *job, void *arg) {
    return (int)unschedule(arg, xfetch_job_key(job, NULL));
}

static void callback_may_end_its_own_schedule_even_with_no_workers(fixture *f) {
    f->config.workers = 0;
    reopen(f);
    f->origin.script = unschedule_itself;
    schedule(f, "k", PERIOD_MS);
    AWAIT(f->origin.released == 1);
    AWAIT(holds(f, "k", "v1"));
    assert_int_equal(unschedule(f, "k"), XFETCH_NOT_FOUND);
}

static void schedule_survives_a_callback_that_ends_its_thread(fixture *f) {
    f->config.workers = 1;
    reopen(f);
    f->origin.exits = true;
    schedule(f, "k", PERIOD_MS);
    AWAIT(holds(f, "k", "v2"));
}

static bool library_threads_stay_asleep(void) {
    uint64_t sleeps = count_threads("xfetch").sleeps;
    nap_ms(250);
    return count_threads("xfetch").sleeps == sleeps;
}

static void hundred_thousand_schedules_share_one_timer_and_sleep_while_idle(fixture *f) {
    const size_t count = f->kind & SHARED ? 1000 : scaled(f, 100000);
    f->policy.ttl_ms = 2 * HOUR_MS;
    for (size_t i = 0; i < count; i++)
        schedule(f, numbered(i).text, i % 2 ? HOUR_MS : XFETCH_AUTO);
    AWAIT(f->origin.finished == count);
    assert_int_equal(count_threads("xfetch-timer").threads, 1);
    assert_true(count_threads("xfetch").threads <= 2 + f->config.workers);
    AWAIT(library_threads_stay_asleep());
    for (size_t i = 0; i < count; i += 2)
        assert_int_equal(unschedule(f, numbered(i).text), XFETCH_OK);
    assert_int_equal(f->origin.calls, count);
    assert_int_equal(f->origin.retained, count);
}

static int unschedule_k(xfetch_job *job, void *f) {
    xfetch_job_set_not_found(job);
    return (int)unschedule(f, "k");
}

static void callback_of_another_cache_unschedules_without_waiting(fixture *f) {
    origin_hold(&f->origin, 1);
    schedule(f, "k", PERIOD_MS);
    AWAIT(f->origin.running == 1);
    xfetch_cache *other;
    assert_ok(xfetch_open(NULL, &other, NULL));
    assert_int_equal(xfetch_refresh(other, "x", 1, NULL, unschedule_k, f), XFETCH_NOT_FOUND);
    xfetch_close(other);
    origin_let_go(&f->origin, 1);
    AWAIT(f->origin.released == 1);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, key_is_computed_at_once_and_then_once_a_period),
        ON(ANY, scheduled_key_passes_20_expiries_and_no_get_waits_or_recomputes),
        ON(ANY, schedule_runs_on_the_real_clock),
        ON(ANY, period_longer_than_the_ttl_leaves_no_gap),
        ON(SHARED, ten_caches_with_one_schedule_recompute_once_a_period),
        ON(ANY, schedule_leaves_a_young_value_and_replaces_a_missing_one),
        ON(ANY, failing_schedule_backs_off_and_recovers),
        ON(TAPPED, schedule_outlasts_an_outage),
        ON(ANY, new_schedule_replaces_the_old_one),
        ON(ANY, unschedule_waits_for_a_running_callback_and_none_starts_after),
        ON(ANY, unschedule_drops_a_turn_that_waits_for_a_worker_or_a_permit),
        ON(ANY, callback_may_end_its_own_schedule_even_with_no_workers),
        ON(ANY, schedule_survives_a_callback_that_ends_its_thread),
        ON(ANY, hundred_thousand_schedules_share_one_timer_and_sleep_while_idle),
        ON(ANY, callback_of_another_cache_unschedules_without_waiting),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* What a fleet does when the process that recomputes is killed, stopped, overtaken or fails. */
#include "fleet/fleet.h"

#include <stdio.h>

enum {
    TAKEOVER_MS = 3000,
    CALLERS = 5 /* in each process */
};

/* No load can fail the bound, since it is judged by a get that only starts once it has passed. */
static void killed_holder_is_replaced_within_three_seconds(site *place) {
    fleet *f = fleet_start(place, 3);
    call *waiters[2 * CALLERS];
    start_holder(f, 0, "awaited");
    start_holder(f, 0, "left alone");
    start_waiters(f, 1, "awaited", waiters, CALLERS);
    start_waiters(f, 2, "awaited", waiters + CALLERS, CALLERS);
    fleet_kill(f, 0);
    uint64_t killed_ns = real_ns();

    for (size_t i = 0; i < COUNT(waiters); i++)
        assert_value(finish(waiters[i]), 3);
    assert_int_equal(f->runs, 3);
    printf("a waiter took over after %.2f s\n", (double)(f->run[3].start_ns - killed_ns) / 1e9);

    EVENTUALLY(real_ns() >= killed_ns + TAKEOVER_MS * MS);
    f->policy.wait_ms = 0;
    assert_value(run(f, 1, GET, "left alone"), 4);
    assert_value(run(f, 2, PEEK, "left alone"), 4);
    fleet_end(f);
}

static void holder_stopped_past_its_lease_cannot_replace_the_newer_value(site *place) {
    fleet *f = fleet_start(place, 2);
    call *sleeper = start_holder(f, 0, "k");
    child_stop(f->pids[0]);
    assert_value(run(f, 1, GET, "k"), 2);
    child_continue(f->pids[0]);

    assert_value(let_go(sleeper), 1);
    assert_int_equal(counters(f, 0).discarded, 1);
    assert_value(run(f, 0, GET, "k"), 2);
    assert_value(run(f, 1, GET, "k"), 2);
    fleet_end(f);
}

static void holder_stopped_past_its_lease_cannot_free_its_successors(site *place) {
    fleet *f = fleet_start(place, 2);
    call *sleeper = start_holder(f, 0, "k");
    child_stop(f->pids[0]);
    call *successor = start_holder(f, 1, "k");
    child_continue(f->pids[0]);

    assert_value(let_go(sleeper), 1);
    f->policy.wait_ms = 0;
    assert_int_equal(run(f, 0, GET, "k")->status, XFETCH_BUSY);
    assert_value(let_go(successor), 2);
    assert_value(run(f, 0, GET, "k"), 2);
    fleet_end(f);
}

static void assert_origin_failed(const call *answer) {
    assert_int_equal(answer->status, XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(answer->error, ORIGIN_ERROR);
}

static void failing_callback_runs_once_in_the_whole_fleet(site *place) {
    fleet *f = fleet_start(place, 5);
    call *waiters[4 * CALLERS];
    f->origin_fails = true;
    call *holder = start_holder(f, 0, "k");
    for (size_t member = 0; member < 4; member++)
        start_waiters(f, member, "k", waiters + member * CALLERS, CALLERS);

    assert_origin_failed(let_go(holder));
    for (size_t i = 0; i < COUNT(waiters); i++)
        assert_origin_failed(finish(waiters[i]));
    for (size_t member = 0; member < f->size; member++)
        assert_origin_failed(run(f, member, GET, "k"));
    assert_int_equal(f->runs, 1);
    fleet_end(f);
}

/* Each turn comes from a process that has seen no failure of its own. */
static void backoff_doubles_across_processes_and_then_ends(site *place) {
    fleet *f = fleet_start(place, 4);
    f->policy.backoff_ms = 200;
    for (unsigned member = 0; member < f->size; member++) {
        f->origin_fails = member < f->size - 1;
        EVENTUALLY((run(f, member, GET, "k"), f->runs == member + 1));
    }
    for (unsigned failure = 1; failure < f->size; failure++) {
        uint64_t pause_ms = (f->run[failure + 1].start_ns - f->run[failure].start_ns) / MS;
        assert_in_range(pause_ms + 1, f->policy.backoff_ms << (failure - 1), UINT64_MAX);
    }
    assert_value(run(f, 0, GET, "k"), f->size);
    fleet_end(f);
}

static void write_from_another_process_outlasts_a_running_recompute(site *place) {
    static const struct {
        operation what;
        const char *key;
    } writes[] = {{INVALIDATE, "invalidated"}, {EXPIRE, "expired"}, {SET, "set"}};
    fleet *f = fleet_start(place, 3);
    for (size_t i = 0; i < COUNT(writes); i++) {
        const char *key = writes[i].key;
        call *holder = start_holder(f, 0, key);
        uint64_t old = f->runs, newer = writes[i].what == SET ? SET_VALUE : old + 1;
        assert_int_equal(run(f, 1, writes[i].what, key)->status, XFETCH_OK);
        assert_value(let_go(holder), old);
        for (size_t member = 0; member < f->size; member++)
            assert_value(run(f, member, GET, key), newer);
    }
    assert_int_equal(counters(f, 0).discarded, COUNT(writes));
    fleet_end(f);
}

/* Load can only stretch a period. Processes that did not share would cut it to a tenth. */
static void ten_processes_with_one_schedule_recompute_once_a_period(site *place) {
    fleet *f = fleet_start(place, 10);
    f->period_ms = 250;
    for (size_t member = 0; member < f->size; member++)
        assert_int_equal(run(f, member, SCHEDULE, "k")->status, XFETCH_OK);
    EVENTUALLY(f->runs >= 5);
    unsigned before = f->runs;
    EVENTUALLY(f->run[before].start_ns);
    EVENTUALLY(run(f, 0, PEEK, "k")->value >= before);
    fleet_kill(f, f->run[before].member);

    unsigned last = before + 5;
    EVENTUALLY(f->run[last].start_ns);
    uint64_t span_ms = (f->run[last].start_ns - f->run[1].start_ns) / MS;
    printf("%u periods of 250 ms took %.2f s\n", last - 1, (double)span_ms / 1e3);
    /* One recompute may have died with its process. */
    assert_in_range(span_ms, (last - 2) * f->period_ms, UINT64_MAX);
    fleet_end(f);
}

int main(int argc, char **argv) {
    const trial trials[] = {
        ON_ALL(killed_holder_is_replaced_within_three_seconds),
        ON_ALL(holder_stopped_past_its_lease_cannot_replace_the_newer_value),
        ON_ALL(holder_stopped_past_its_lease_cannot_free_its_successors),
        ON_ALL(failing_callback_runs_once_in_the_whole_fleet),
        ON_ALL(backoff_doubles_across_processes_and_then_ends),
        ON_ALL(write_from_another_process_outlasts_a_running_recompute),
        ON_ALL(ten_processes_with_one_schedule_recompute_once_a_period),
    };
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}

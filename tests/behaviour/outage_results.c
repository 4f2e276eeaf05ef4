/* Results that a process keeps for `outage_ms` while its backend is down. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

enum {
    OUTAGE_MS = 1000
};

static void keep_results(fixture *f) {
    f->config.outage_ms = OUTAGE_MS;
    reopen(f);
}

static void hot_key_is_recomputed_once_in_outage_ms(fixture *f) {
    keep_results(f);
    f->tap.down = true;
    for (unsigned strategy = XFETCH_LOCK; strategy <= XFETCH_STALE; strategy *= 2) {
        reopen(f);
        f->policy.strategy = strategy;
        f->origin.calls = 0;
        for (int i = 0; i < 60; i++) {
            assert_status(get(f, "k"), XFETCH_OK);
            advance_ms(f, OUTAGE_MS / 10);
        }
        assert_int_equal(f->origin.calls, 6);
        assert_int_equal(counters(f).outage_answers, 54);
    }
}

static void every_front_end_keeps_and_uses_them(fixture *f) {
    static const char *const keys[] = {"by get", "by loop", "by batch"};
    keep_results(f);
    f->tap.down = true;
    assert_recomputed(get(f, keys[0]));
    assert_recomputed(get_by_loop(f, keys[1]));
    assert_recomputed(get_batch(f, &keys[2], 1));
    assert_hit(get_batch(f, keys, COUNT(keys)));
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_hit(get(f, keys[i]));
        assert_hit(get_by_loop(f, keys[i]));
    }
    assert_int_equal(f->origin.calls, COUNT(keys));
}

static void result_is_kept_no_longer_than_its_ttl(fixture *f) {
    keep_results(f);
    f->tap.down = true;
    f->policy.ttl_ms = 100;
    assert_recomputed(get(f, "k"));
    advance_ms(f, 99);
    assert_hit(get(f, "k"));
    advance_ms(f, 1);
    f->policy.ttl_ms = 0;
    assert_recomputed(get(f, "k"));
    assert_recomputed(get(f, "k"));
}

/* The answer to another get's read counts as a copy. */
static void old_result_does_not_displace_the_copy_of_a_later_value(fixture *f) {
    f->config.near_ms = OUTAGE_MS;
    f->policy.strategy = XFETCH_STALE;
    f->policy.stale_ms = 10 * TTL_MS;
    keep_results(f);
    f->tap.leases_fail = true;
    assert_recomputed(get(f, "k"));
    advance_ms(f, 1);
    assert_ok(xfetch_set(open_peer(f), "k", 1, &f->policy, "later", 5));
    advance_ms(f, 2 * TTL_MS);
    xfetch_async *loop = open_loop(f);
    ticket calls[3];
    latch_arm(&f->tap.after_read);
    for (size_t i = 0; i < COUNT(calls); i++) {
        calls[i] = (ticket){.f = f, .defers = true};
        assert_ok(submit_get(loop, "k", &calls[i]));
    }
    turn_loop(loop, 0);
    latch_await_arrival(&f->tap.after_read);
    latch_open(&f->tap.after_read);
    for (ticket *call = calls; call < calls + COUNT(calls); call++)
        RUN_UNTIL(loop, call->starts + call->dones > 0);
    for (ticket *call = calls; call < calls + COUNT(calls); call++) {
        if (call->starts > 0)
            finish_job(call, "new");
        assert_string_equal(await_answer(loop, call).text, call->starts > 0 ? "new" : "later");
    }
    xfetch_async_close(loop);
}

static void not_found_is_kept_too(fixture *f) {
    keep_results(f);
    f->tap.down = true;
    f->origin.not_found = true;
    assert_status(get(f, "k"), XFETCH_NOT_FOUND);
    assert_status(get(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(f->origin.calls, 1);
}

static void nothing_is_kept_by_default(fixture *f) {
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    assert_recomputed(get(f, "k"));
}

static void direct_call_does_not_use_them(fixture *f) {
    keep_results(f);
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    f->policy.strategy |= XFETCH_DIRECT;
    assert_recomputed(get(f, "k"));
}

static void old_result_stands_in_as_any_old_value_does(fixture *f) {
    keep_results(f);
    f->tap.down = true;
    f->policy.strategy = XFETCH_STALE;
    assert_recomputed(get(f, "k"));
    advance_ms(f, OUTAGE_MS);
    caller *leader = start_leader(f, "k");
    assert_value(get(f, "k"), "v1", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 2);
    assert_recomputed(finish(leader));

    f->policy.strategy = XFETCH_LOCK;
    f->policy.stale_if_error_ms = 5000;
    f->origin.error = ORIGIN_ERROR;
    advance_ms(f, OUTAGE_MS);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_STALE);
    advance_ms(f, TTL_MS + 5000);
    assert_origin_failed(get(f, "k"));
}

static void write_here_drops_a_kept_result_and_revokes_a_running_one(fixture *f) {
    keep_results(f);
    xfetch_status (*const writes[])(xfetch_cache *, const void *, size_t) = {
        xfetch_invalidate, xfetch_expire, xfetch_invalidate_tag, xfetch_expire_tag};
    f->tap.down = true;
    for (size_t i = 0; i < COUNT(writes); i++) {
        const char *name = i < 2 ? "k#a" : "a";
        reopen_with_tags(f);
        assert_recomputed(get(f, "k#a"));
        assert_hit(get(f, "k#a"));
        (void)writes[i](f->cache, name, strlen(name));
        caller *leader = start_leader(f, "k#a");
        (void)writes[i](f->cache, name, strlen(name));
        origin_let_go(&f->origin, 2);
        assert_value(finish(leader), "v2", XFETCH_FROM_RECOMPUTE);
        assert_value(get(f, "k#a"), "v3", XFETCH_FROM_RECOMPUTE);
        assert_hit(get(f, "k#a"));
    }
}

static void results_are_dropped_and_never_written_when_the_backend_returns(fixture *f) {
    for (uint64_t near_ms = 0; near_ms <= 100; near_ms += 100) {
        f->config.near_ms = near_ms;
        f->config.outage_ms = TTL_MS;
        reopen(f);
        set(f, "old", "stored");
        advance_ms(f, near_ms);
        f->tap.down = true;
        assert_recomputed(get(f, "old"));
        assert_recomputed(get(f, "new"));
        f->tap.down = false;
        assert_recomputed(get(f, "other"));
        assert_value(get(f, "old"), "stored", XFETCH_FROM_CACHE);
        assert_status(peek(f, "new"), XFETCH_NOT_FOUND);
    }
}

/* As on a server that is full or read-only. */
static void result_is_kept_when_reads_work_and_no_lease_can_be_had(fixture *f) {
    keep_results(f);
    f->tap.leases_fail = f->tap.writes_fail = true;
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
    advance_ms(f, OUTAGE_MS);
    assert_recomputed(get(f, "k"));
}

/* A server that is full still removes keys. */
static void removal_that_succeeds_drops_no_other_keys_result(fixture *f) {
    keep_results(f);
    f->tap.leases_fail = f->tap.writes_fail = true;
    assert_recomputed(get(f, "k"));
    f->tap.writes_fail = false;
    invalidate(f, "other");
    f->tap.writes_fail = true;
    assert_hit(get(f, "k"));
}

static void results_stay_within_memory_bytes(fixture *f) {
    keep_results(f);
    f->config.memory_bytes = 128 << 10;
    reopen(f);
    f->tap.down = true;
    long before = f->hooks.live_bytes;
    for (size_t i = 0; i < 5000; i++)
        assert_recomputed(get(f, numbered(i).text));
    assert_true(f->hooks.live_bytes - before <= 2 * (long)f->config.memory_bytes);
}

static void by_default_no_value_outlives_another_processes_invalidation(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    f->tap.down = true;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    f->tap.down = false;
    assert_ok(xfetch_invalidate(peer, "k", 1));
    f->tap.down = true; /* The first cache has yet to see that its link is back. */
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void by_default_results_are_kept_for_near_ms(fixture *f) {
    f->config.near_ms = 300;
    reopen(f);
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    advance_ms(f, 299);
    assert_hit(get(f, "k"));
    advance_ms(f, 1);
    assert_recomputed(get(f, "k"));
}

/* The server is full, so it takes an invalidation and no result. */
static void parents_period_ends_with_its_childs_three_deep(fixture *f) {
    static const char *const keys[] = {"r#a", "q>r#a", "p>q>r#a", "o>p>q>r#a"};
    f->config.outage_ms = OUTAGE_MS;
    for (size_t waits = 0; waits <= 1; waits++) {
        reopen_with_tags(f);
        f->tap.leases_fail = f->tap.writes_fail = true;
        if (waits) { /* The first parent is given its child by that one's flight. */
            caller *child = start_leader(f, keys[0]), *parent = start_waiter(f, keys[1]);
            f->origin.held = 0;
            assert_recomputed(finish(child));
            assert_recomputed(finish(parent));
        }
        for (size_t i = 2 * waits; i < COUNT(keys); i++) {
            assert_value(get(f, keys[i]), "v1", XFETCH_FROM_RECOMPUTE);
            advance_ms(f, OUTAGE_MS / (4 - 2 * waits) - 1);
        }
        assert_value(get(f, keys[3]), "v1", XFETCH_FROM_CACHE);
        advance_ms(f, 4);
        assert_value(get(f, keys[3]), "v8", XFETCH_FROM_RECOMPUTE);
    }
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(TAPPED, hot_key_is_recomputed_once_in_outage_ms),
        ON(TAPPED, every_front_end_keeps_and_uses_them),
        ON(TAPPED, result_is_kept_no_longer_than_its_ttl),
        ON(REMOTE, old_result_does_not_displace_the_copy_of_a_later_value),
        ON(TAPPED, not_found_is_kept_too),
        ON(TAPPED, nothing_is_kept_by_default),
        ON(TAPPED, direct_call_does_not_use_them),
        ON(TAPPED, old_result_stands_in_as_any_old_value_does),
        ON(TAPPED, write_here_drops_a_kept_result_and_revokes_a_running_one),
        ON(TAPPED, results_are_dropped_and_never_written_when_the_backend_returns),
        ON(SHARED, result_is_kept_when_reads_work_and_no_lease_can_be_had),
        ON(TAPPED, removal_that_succeeds_drops_no_other_keys_result),
        ON(TAPPED, results_stay_within_memory_bytes),
        ON(SHARED, by_default_no_value_outlives_another_processes_invalidation),
        ON(TAPPED, by_default_results_are_kept_for_near_ms),
        ON(SHARED, parents_period_ends_with_its_childs_three_deep),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

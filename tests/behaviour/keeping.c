/* The previous value and its renewal, a value that was rejected, and readers who ask for youth. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

enum {
    KEEP_MS = 5 * TTL_MS
};

static answer ask(way how, fixture *f, const char *key) {
    return get_by(how, f, f->cache, &f->policy, key);
}

/* Without a previous value, the origin's new one stands. */
static int keep_previous(xfetch_job *job, void *f) {
    xfetch_status status = xfetch_job_keep(job);
    return status == XFETCH_NOT_FOUND ? build_from_key(job, f) : (int)status;
}

static int set_previous_again(xfetch_job *job, void *f) {
    size_t size;
    const void *previous = xfetch_job_previous(job, &size);
    return previous ? (int)xfetch_job_set(job, previous, size) : build_from_key(job, f);
}

/* ---- keep_ms and xfetch_job_keep ---- */

EACH_WAY(kept_value_is_renewed_until_keep_ms_has_passed) {
    f->policy.keep_ms = KEEP_MS;
    f->origin.script = keep_previous;
    assert_value(ask(how, f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(ask(how, f, "k"), "v1", XFETCH_FROM_CACHE);
    advance_ms(f, TTL_MS + KEEP_MS - 1);
    answer got = get_by(how, f, peer_or_self(f), &f->policy, "k");
    assert_value(got, "v1", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(got.ttl_left_ms, TTL_MS);
    assert_value(ask(how, f, "k"), "v1", XFETCH_FROM_CACHE);
    advance_ms(f, TTL_MS + KEEP_MS);
    assert_value(ask(how, f, "k"), "v3", XFETCH_FROM_RECOMPUTE);
}

EACH_WAY(kept_value_is_served_no_longer_than_its_writer_allowed) {
    f->policy.backoff_ms = 0;
    f->origin.error = ORIGIN_ERROR;
    for (uint64_t window_ms = 0; window_ms <= 1000; window_ms += 1000) {
        f->policy.keep_ms = XFETCH_FOREVER;
        f->policy.strategy = XFETCH_LOCK;
        f->policy.stale_if_error_ms = window_ms;
        set(f, "k", "old");
        f->policy.strategy = XFETCH_STALE;
        f->policy.stale_ms = f->policy.stale_if_error_ms = KEEP_MS;
        advance_ms(f, TTL_MS + window_ms - 1);
        assert_string_equal(ask(how, f, "k").text, "old");
        advance_ms(f, 1);
        assert_origin_failed(ask(how, f, "k"));
        assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    }
}

static void expired_value_is_the_previous_one_and_an_invalidated_one_is_not(fixture *f) {
    reopen_with_tags(f);
    f->policy.keep_ms = KEEP_MS;
    f->origin.script = keep_previous;
    xfetch_cache *peer = peer_or_self(f);
    assert_recomputed(get(f, "k#a"));
    assert_ok(xfetch_expire(peer, "k#a", 3));
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_RECOMPUTE);
    assert_ok(xfetch_invalidate(peer, "k#a", 3));
    assert_value(get(f, "k#a"), "v3", XFETCH_FROM_RECOMPUTE);
    advance_ms(f, TTL_MS);
    invalidate_tag(peer, "a");
    assert_value(get(f, "k#a"), "v4", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(xfetch_job_keep(NULL), XFETCH_INVALID);
}

/* A get that has read an expired value, and is held until `tap.before_acquire` is opened. */
static caller *start_get_of_old_value(fixture *f) {
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    latch_arm(&f->tap.before_acquire);
    caller *reader = start_get(f, "k");
    latch_await_arrival(&f->tap.before_acquire);
    return reader;
}

static void value_is_not_renewed_if_its_invalidation_fails_during_the_acquire(fixture *f) {
    f->policy.keep_ms = KEEP_MS;
    f->origin.script = keep_previous;
    caller *slow = start_get_of_old_value(f);
    f->tap.writes_fail = true;
    assert_int_equal(xfetch_invalidate(f->cache, "k", 1), XFETCH_BACKEND_FAILED);
    latch_open(&f->tap.before_acquire);
    assert_value(finish(slow), "v1", XFETCH_FROM_RECOMPUTE);
}

/* The get has read the old value, and the invalidation comes before it takes the key. */
static void value_that_is_invalidated_after_the_read_is_not_renewed(fixture *f) {
    xfetch_cache *peer = peer_or_self(f);
    f->origin.script = keep_previous;
    for (unsigned round = 0; round < 4; round++) {
        f->policy.strategy = round & 1 ? XFETCH_EARLY : XFETCH_LOCK;
        *(round & 2 ? &f->policy.keep_ms : &f->policy.stale_if_error_ms) = KEEP_MS + round;
        set(f, "k", "old");
        advance_ms(f, TTL_MS);
        latch_arm(&f->tap.after_read);
        caller *slow = start_get(f, "k");
        latch_await_arrival(&f->tap.after_read);
        assert_ok(xfetch_invalidate(round & 1 ? f->cache : peer, "k", 1));
        latch_open(&f->tap.after_read);
        assert_recomputed(finish(slow));
        assert_false(holds(f, "k", "old"));
    }
}

/* The waiter's get begins after the invalidation, and before the leader's callback. */
static void value_that_is_invalidated_after_the_read_reaches_no_later_waiter(fixture *f) {
    f->origin.script = keep_previous;
    f->policy.stale_if_error_ms = KEEP_MS;
    caller *leader = start_get_of_old_value(f);
    assert_ok(xfetch_invalidate(open_peer(f), "k", 1));
    caller *waiter = start_waiter(f, "k");
    latch_open(&f->tap.before_acquire);
    assert_recomputed(finish(leader));
    assert_int_equal(finish(waiter).text[0], 'v');
}

/* The second cache has no `config.tags`, so that it could not name them again. */
static void renewed_value_keeps_its_tags_however_it_expired(fixture *f) {
    for (unsigned round = 0; round < 6; round++) {
        reopen_with_tags(f);
        f->config.tags = 0;
        xfetch_cache *renewer = round & 1 ? peer_or_self(f) : f->cache;
        f->policy.keep_ms = KEEP_MS;
        f->origin.script = round & 1 ? keep_previous : set_previous_again;
        assert_value(get(f, "p#a>r#b"), "v2", XFETCH_FROM_RECOMPUTE);
        if (round / 2 == 0)
            advance_ms(f, TTL_MS);
        else if (round / 2 == 1)
            expire(f, "p#a>r#b");
        else
            expire_tag(f->cache, "b");
        assert_value(get_on(f, renewer, "p#a>r#b"), "v2", XFETCH_FROM_RECOMPUTE);
        assert_true(holds(f, "p#a>r#b", "v2"));
        invalidate_tag(f->cache, round % 3 ? "a" : "b");
        assert_status(peek(f, "p#a>r#b"), XFETCH_NOT_FOUND);
    }
}

static void write_of_a_tag_reaches_a_renewal_that_is_running(fixture *f) {
    void (*const writes[])(xfetch_cache *, const char *) = {invalidate_tag, expire_tag};
    for (unsigned round = 0; round < 8; round++) {
        reopen_with_tags(f);
        f->config.tags = round % 2 == 1;
        xfetch_cache *renewer = peer_or_self(f);
        f->policy.keep_ms = KEEP_MS;
        f->origin.script = keep_previous;
        assert_recomputed(get(f, "k#a"));
        if (round & 2)
            expire_tag(f->cache, "a");
        else
            advance_ms(f, TTL_MS);
        origin_hold(&f->origin, 2);
        caller *leader = start_get_on(f, renewer, "k#a");
        AWAIT(f->origin.calls == 2);
        writes[round / 4](f->cache, "a");
        origin_let_go(&f->origin, 2);
        assert_status(finish(leader), XFETCH_OK);
        assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
    }
}

/* Memory would hold the first for longer, and a server would drop the second without keep_ms. */
static void previous_value_is_the_same_on_every_backends_own_clock(fixture *f) {
    reopen_in_real_time(f);
    f->origin.script = keep_previous;
    f->policy.ttl_ms = 20;
    set(f, "gone", "old");
    f->policy.keep_ms = 10 * PATIENCE_MS;
    set(f, "kept", "old");
    AWAIT(peek(f, "kept").status == XFETCH_NOT_FOUND);
    nap_ms(20);
    assert_value(get(f, "gone"), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(get(f, "kept"), "old", XFETCH_FROM_RECOMPUTE);
}

/* ---- xfetch_invalidate_value ---- */

static xfetch_value see(fixture *f, xfetch_cache *cache, xfetch_status expected) {
    xfetch_value seen;
    assert_int_equal(xfetch_get(cache, "k", 1, &f->policy, origin_recompute, &f->origin, &seen),
                     expected);
    return seen;
}

static void callers_who_reject_one_token_mint_one_more(fixture *f) {
    for (uint64_t near_ms = 0; near_ms <= TTL_MS; near_ms += TTL_MS) {
        f->config.near_ms = near_ms;
        f->origin.calls = 0;
        reopen(f);
        xfetch_cache *caches[] = {f->cache, peer_or_self(f)};
        xfetch_value seen[6];
        for (size_t i = 0; i < COUNT(seen); i++)
            seen[i] = see(f, caches[i % 2], XFETCH_OK);
        advance_ms(f, 1);
        assert_ok(xfetch_invalidate_value(f->cache, "k", 1, &seen[0]));
        caller *minter = start_leader(f, "k");
        for (size_t i = 1; i < COUNT(seen); i++) {
            assert_ok(xfetch_invalidate_value(caches[i % 2], "k", 1, &seen[i]));
            if (i == 2) {
                origin_let_go(&f->origin, 2);
                assert_recomputed(finish(minter));
            }
            if (i >= 2)
                assert_value(get_on(f, caches[i % 2], "k"), "v2", XFETCH_FROM_CACHE);
        }
        for (size_t i = 0; i < COUNT(seen); i++)
            xfetch_release(&seen[i]);
    }
}

static void rejection_spares_a_newer_value_although_the_clock_stands_still(fixture *f) {
    xfetch_cache *caches[] = {f->cache, peer_or_self(f)};
    xfetch_value seen[6];
    f->policy.stale_if_error_ms = TTL_MS;
    for (size_t i = 0; i < COUNT(seen); i++) {
        if (i % 2)
            expire(f, "k");
        else
            invalidate(f, "k");
        seen[i] = see(f, caches[i == 1], XFETCH_OK);
        assert_int_equal(seen[i].ttl_left_ms, TTL_MS);
        for (size_t j = i > 1 ? 2 : 0; j < i; j++)
            assert_ok(xfetch_invalidate_value(f->cache, "k", 1, &seen[j]));
        assert_hit(get(f, "k"));
    }
    for (size_t i = 0; i < COUNT(seen); i++)
        xfetch_release(&seen[i]);
    advance_ms(f, TTL_MS);
    assert_recomputed(get(f, "k"));
}

static void rejected_token_is_replaced_once_in_an_outage_too(fixture *f) {
    f->config.outage_ms = TTL_MS;
    reopen(f);
    f->tap.down = true;
    xfetch_value seen = see(f, f->cache, XFETCH_OK);
    advance_ms(f, 1);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(xfetch_invalidate_value(f->cache, "k", 1, &seen), XFETCH_BACKEND_FAILED);
        assert_string_equal(get(f, "k").text, "v2");
    }
    xfetch_release(&seen);
}

static void any_answer_can_be_rejected_and_leaves_nothing_to_stand_in(fixture *f) {
    f->policy.stale_if_error_ms = f->policy.keep_ms = KEEP_MS;
    f->policy.backoff_ms = 0;
    f->origin.not_found = true;
    xfetch_value seen = see(f, f->cache, XFETCH_NOT_FOUND);
    assert_ok(xfetch_invalidate_value(f->cache, "k", 1, &seen));
    xfetch_release(&seen);
    f->origin.not_found = false;
    assert_recomputed(get(f, "k"));

    expire(f, "k");
    f->origin.error = ORIGIN_ERROR;
    seen = see(f, f->cache, XFETCH_OK);
    xfetch_async *loop = open_loop(f);
    ticket write = {.f = f};
    assert_ok(xfetch_async_invalidate_value(loop, "k", 1, &seen, ticket_done, &write));
    xfetch_release(&seen);
    assert_status(await_answer(loop, &write), XFETCH_OK);

    seen = see(f, f->cache, XFETCH_RECOMPUTE_FAILED);
    assert_int_equal(xfetch_invalidate_value(f->cache, "k", 1, &seen), XFETCH_INVALID);
    assert_int_equal(xfetch_invalidate_value(f->cache, "k", 1, NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_async_invalidate_value(loop, "k", 1, &seen, ticket_done, &write),
                     XFETCH_INVALID);
    xfetch_release(&seen);
    xfetch_async_close(loop);
}

static void rejection_does_not_end_a_backoff(fixture *f) {
    f->policy.backoff_ms = 10 * PATIENCE_MS;
    xfetch_value seen = see(f, f->cache, XFETCH_OK);
    f->origin.error = ORIGIN_ERROR;
    assert_int_equal(refresh(f, "k"), XFETCH_RECOMPUTE_FAILED);
    for (int i = 0; i < 2; i++) {
        assert_ok(xfetch_invalidate_value(f->cache, "k", 1, &seen));
        assert_origin_failed(get(f, "k"));
    }
    assert_int_equal(f->origin.calls, 2);
    xfetch_release(&seen);
}

static void value_that_was_written_at_the_same_moment_is_not_the_one_seen(fixture *f) {
    xfetch_value seen = see(f, f->cache, XFETCH_OK);
    set(f, "k", "newer");
    assert_ok(xfetch_invalidate_value(f->cache, "k", 1, &seen));
    assert_true(holds(f, "k", "newer"));
    xfetch_release(&seen);
}

/* ---- max_age_ms ---- */

EACH_WAY(value_that_is_too_old_has_expired_for_that_reader_alone) {
    f->config.near_ms = TTL_MS;
    reopen(f);
    set(f, "k", "old");
    xfetch_policy young = f->policy;
    young.max_age_ms = 1000;
    advance_ms(f, 999);
    assert_hit(ask(how, f, "k"));
    assert_value(get_by(how, f, f->cache, &young, "k"), "old", XFETCH_FROM_CACHE);
    advance_ms(f, 2);
    assert_hit(ask(how, f, "k"));
    answer got = get_by(how, f, f->cache, &young, "k");
    assert_value(got, "v1", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(got.ttl_left_ms, TTL_MS);
    assert_value(ask(how, f, "k"), "v1", XFETCH_FROM_CACHE);
}

static void readers_of_a_value_that_is_too_old_share_one_recompute(fixture *f) {
    xfetch_cache *peer = peer_or_self(f);
    const xfetch_policy any_age = f->policy;
    for (uint64_t max_age_ms = 0; max_age_ms <= 1000; max_age_ms += 1000) {
        set(f, "k", "old");
        advance_ms(f, 1001);
        f->origin.calls = 0;
        f->policy.max_age_ms = max_age_ms;
        caller *callers[] = {start_leader(f, "k"), start_waiter(f, "k"),
                             start_waiter_on(f, peer, "k")};
        assert_value(get_from(peer, "k", &any_age, &f->origin), "old", XFETCH_FROM_CACHE);
        advance_ms(f, 1);
        origin_let_go(&f->origin, 1);
        for (size_t i = 0; i < COUNT(callers); i++)
            assert_value(finish(callers[i]), "v1", i ? XFETCH_FROM_WAIT : XFETCH_FROM_RECOMPUTE);
    }
}

EACH_WAY(max_age_of_0_recomputes_each_time_and_has_the_previous_value) {
    reopen_in_real_time(f);
    f->policy.max_age_ms = 0;
    f->origin.script = keep_previous;
    for (int i = 0; i < 20; i++)
        assert_value(ask(how, f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
}

EACH_WAY(stale_windows_start_when_a_value_becomes_too_old) {
    f->policy.stale_if_error_ms = 500;
    f->policy.backoff_ms = 0;
    set(f, "k", "old");
    f->policy.max_age_ms = 1000;
    f->origin.error = ORIGIN_ERROR;
    advance_ms(f, 1499);
    answer got = ask(how, f, "k");
    assert_value(got, "old", XFETCH_FROM_STALE);
    assert_int_equal(got.ttl_left_ms, 0);
    advance_ms(f, 2);
    assert_origin_failed(ask(how, f, "k"));
    assert_true(holds(f, "k", "old"));
}

static void result_from_an_outage_can_be_too_old(fixture *f) {
    f->config.outage_ms = TTL_MS;
    reopen(f);
    f->tap.down = true;
    f->policy.max_age_ms = 1000;
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
    advance_ms(f, 1001);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static xfetch_status schedule_by_expiry(fixture *f, const char *key) {
    return xfetch_schedule(f->cache, key, strlen(key), &f->policy, XFETCH_AUTO, origin_recompute,
                           &f->origin);
}

static void schedule_heeds_the_ttl_or_the_max_age_whichever_is_sooner(fixture *f) {
    for (unsigned round = 0; round < 2; round++) {
        f->origin.calls = 0;
        f->policy.ttl_ms = round ? 10 : 10 * PATIENCE_MS;
        f->policy.max_age_ms = round ? 10 * PATIENCE_MS : 10;
        assert_ok(schedule_by_expiry(f, numbered(round).text));
        AWAIT(holds(f, numbered(round).text, "v1"));
        advance_ms(f, 11);
        AWAIT(holds(f, numbered(round).text, "v2"));
        reopen(f);
    }
    f->policy.max_age_ms = 0; /* It would never pause. */
    assert_int_equal(schedule_by_expiry(f, "k"), XFETCH_INVALID);
}

static void max_age_or_keep_out_of_range_is_invalid_even_on_a_hit(fixture *f) {
    set(f, "k", "old");
    uint64_t *const fields[] = {&f->policy.max_age_ms, &f->policy.keep_ms};
    for (size_t i = 0; i < COUNT(fields); i++) {
        *fields[i] = XFETCH_FOREVER + 1;
        assert_status(get(f, "k"), XFETCH_INVALID);
        *fields[i] = XFETCH_AUTO;
        assert_hit(get(f, "k"));
    }
    f->policy.strategy |= 2 * XFETCH_DETACH;
    assert_status(get(f, "k"), XFETCH_INVALID);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        IN_EACH_WAY(ANY, kept_value_is_renewed_until_keep_ms_has_passed),
        IN_EACH_WAY(ANY, kept_value_is_served_no_longer_than_its_writer_allowed),
        ON(ANY, expired_value_is_the_previous_one_and_an_invalidated_one_is_not),
        ON(SHARED, value_is_not_renewed_if_its_invalidation_fails_during_the_acquire),
        ON(TAPPED, value_that_is_invalidated_after_the_read_is_not_renewed),
        ON(SHARED, value_that_is_invalidated_after_the_read_reaches_no_later_waiter),
        ON(ANY, renewed_value_keeps_its_tags_however_it_expired),
        ON(ANY, write_of_a_tag_reaches_a_renewal_that_is_running),
        ON(ANY, previous_value_is_the_same_on_every_backends_own_clock),
        ON(ANY, callers_who_reject_one_token_mint_one_more),
        ON(ANY, rejection_spares_a_newer_value_although_the_clock_stands_still),
        ON(TAPPED, rejected_token_is_replaced_once_in_an_outage_too),
        ON(ANY, any_answer_can_be_rejected_and_leaves_nothing_to_stand_in),
        ON(ANY, rejection_does_not_end_a_backoff),
        ON(ANY, value_that_was_written_at_the_same_moment_is_not_the_one_seen),
        IN_EACH_WAY(ANY, value_that_is_too_old_has_expired_for_that_reader_alone),
        ON(ANY, readers_of_a_value_that_is_too_old_share_one_recompute),
        IN_EACH_WAY(ANY, max_age_of_0_recomputes_each_time_and_has_the_previous_value),
        IN_EACH_WAY(ANY, stale_windows_start_when_a_value_becomes_too_old),
        ON(TAPPED, result_from_an_outage_can_be_too_old),
        ON(ANY, schedule_heeds_the_ttl_or_the_max_age_whichever_is_sooner),
        ON(ANY, max_age_or_keep_out_of_range_is_invalid_even_on_a_hit),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* Several caches on one server, each standing for a process: they share only the leases. */
#include "support/caller.h"

static void caches_share_one_recompute(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    caller *leader = start_leader(f, "k");
    f->policy.wait_ms = 0;
    assert_status(get_on(f, peer, "k"), XFETCH_BUSY);
    f->policy.wait_ms = 10;
    assert_status(get_on(f, peer, "k"), XFETCH_TIMEOUT);
    f->policy.wait_ms = PATIENCE_MS;
    caller *first = start_waiter_on(f, peer, "k"), *second = start_waiter_on(f, peer, "k");
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(first), "v1", XFETCH_FROM_WAIT);
    assert_string_equal(finish(second).text, "v1");
    assert_int_equal(f->origin.calls, 1);
}

static void peer_serves_the_stale_value_meanwhile(fixture *f) {
    f->policy.strategy = XFETCH_STALE;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    caller *leader = start_leader(f, "k");
    assert_value(get_on(f, open_peer(f), "k"), "old", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
}

static void failure_and_backoff_reach_every_cache(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    f->policy.backoff_ms = PATIENCE_MS;
    caller *leader = start_leader(f, "k"), *waiter = start_waiter_on(f, peer, "k");
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(leader));
    assert_origin_failed(finish(waiter));
    assert_origin_failed(get_on(f, open_peer(f), "k"));
    assert_int_equal(f->origin.calls, 1);

    f->origin.error = 0;
    assert_int_equal(xfetch_invalidate(peer, "k", 1), XFETCH_OK);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void peer_takes_its_turn_after_a_result_that_is_not_stored(fixture *f) {
    f->policy.ttl_ms = 0;
    caller *leader = start_leader(f, "k"), *waiter = start_waiter_on(f, open_peer(f), "k");
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(waiter), "v2", XFETCH_FROM_RECOMPUTE);
}

static void peer_takes_over_a_hung_callback(fixture *f) {
    f->policy.recompute_ms = 30;
    caller *hung = start_leader(f, "k");
    f->policy.recompute_ms = PATIENCE_MS;
    assert_value(get_on(f, open_peer(f), "k"), "v2", XFETCH_FROM_RECOMPUTE);
    origin_let_go(&f->origin, 1);
    assert_value(finish(hung), "v1", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "v2"));
}

static void waiter_who_joins_after_a_peers_invalidation_gets_a_new_value(fixture *f) {
    caller *leader = start_leader(f, "k");
    assert_int_equal(xfetch_invalidate(open_peer(f), "k", 1), XFETCH_OK);
    caller *late = start_get(f, "k");
    AWAIT(counters(f).waiting == 1 || f->origin.calls == 2);
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(late), "v2", XFETCH_FROM_RECOMPUTE);
}

static void waiter_who_joins_during_the_commits_reply_gets_a_new_value(fixture *f) {
    latch_arm(&f->tap.after_write);
    caller *leader = start_get(f, "k");
    latch_await_arrival(&f->tap.after_write);
    assert_int_equal(xfetch_invalidate(open_peer(f), "k", 1), XFETCH_OK);
    caller *late = start_get(f, "k");
    AWAIT(counters(f).waiting == 1 || f->origin.calls == 2);
    latch_open(&f->tap.after_write);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(late), "v2", XFETCH_FROM_RECOMPUTE);
}

static void waiter_who_joins_during_the_acquires_reply_gets_a_new_value(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    latch_arm(&f->tap.after_read);
    caller *leader = start_get(f, "k");
    latch_await_arrival(&f->tap.after_read);
    assert_value(get_on(f, peer, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    latch_arm(&f->tap.after_acquire);
    latch_open(&f->tap.after_read);
    latch_await_arrival(&f->tap.after_acquire);

    assert_int_equal(xfetch_invalidate(peer, "k", 1), XFETCH_OK);
    caller *late = start_waiter(f, "k");
    latch_open(&f->tap.after_acquire);
    assert_string_equal(finish(leader).text, "v1");
    assert_value(finish(late), "v2", XFETCH_FROM_RECOMPUTE);
}

static void slow_recomputes_renew_their_leases_until_revoked(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    caller *kept = start_leader(f, "k"), *revoked = start_leader(f, "revoked");
    assert_int_equal(xfetch_invalidate(peer, "revoked", 7), XFETCH_OK);
    AWAIT(f->tap.renewals >= 2);
    f->policy.wait_ms = 0;
    assert_status(get_on(f, peer, "k"), XFETCH_BUSY);
    f->origin.held = 0;
    assert_status(finish(kept), XFETCH_OK);
    assert_status(finish(revoked), XFETCH_OK);
    assert_true(holds(f, "k", "v1"));
    assert_status(peek(f, "revoked"), XFETCH_NOT_FOUND);
}

static void waiting_for_a_peer_holds_no_permit(fixture *f) {
    f->config.max_recomputes = 1;
    xfetch_cache *peer = open_peer(f);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter_on(f, peer, "k");
    assert_value(get_from(peer, "other", NULL, &f->origin), "v2", XFETCH_FROM_RECOMPUTE);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_value(finish(waiter), "v1", XFETCH_FROM_WAIT);
}

static void close_answers_a_caller_who_waits_for_a_peer(fixture *f) {
    xfetch_cache *peer = open_peer(f);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter_on(f, peer, "k");
    xfetch_close(peer);
    f->peers[0] = NULL;
    assert_status(finish(waiter), XFETCH_CLOSED);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
}

static void lease_granted_just_after_a_local_write_is_not_wasted(fixture *f) {
    latch_arm(&f->tap.before_acquire);
    caller *leader = start_get(f, "k");
    AWAIT(f->tap.before_acquire.occupied);
    invalidate(f, "k");
    latch_open(&f->tap.before_acquire);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "k", "v1"));
}

static void peers_write_ends_the_backoff_of_a_background_refresh(fixture *f) {
    f->policy.strategy = XFETCH_STALE;
    f->policy.backoff_ms = XFETCH_FOREVER;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    f->origin.error = ORIGIN_ERROR;
    assert_int_equal(get(f, "k").error, ORIGIN_ERROR);
    f->origin.error = 0;
    f->policy.strategy |= XFETCH_BACKGROUND;
    assert_int_equal(get(f, "k").error, ORIGIN_ERROR);

    assert_int_equal(xfetch_expire(open_peer(f), "k", 1), XFETCH_OK);
    assert_int_equal(get(f, "k").error, 0);
    AWAIT(holds(f, "k", "v2"));
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(SHARED, caches_share_one_recompute),
        ON(SHARED, peer_serves_the_stale_value_meanwhile),
        ON(SHARED, failure_and_backoff_reach_every_cache),
        ON(SHARED, peer_takes_its_turn_after_a_result_that_is_not_stored),
        ON(SHARED, peer_takes_over_a_hung_callback),
        ON(SHARED, waiter_who_joins_after_a_peers_invalidation_gets_a_new_value),
        ON(SHARED, waiter_who_joins_during_the_commits_reply_gets_a_new_value),
        ON(SHARED, waiter_who_joins_during_the_acquires_reply_gets_a_new_value),
        ON(SHARED, slow_recomputes_renew_their_leases_until_revoked),
        ON(SHARED, waiting_for_a_peer_holds_no_permit),
        ON(SHARED, close_answers_a_caller_who_waits_for_a_peer),
        ON(SHARED, lease_granted_just_after_a_local_write_is_not_wasted),
        ON(SHARED, peers_write_ends_the_backoff_of_a_background_refresh),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

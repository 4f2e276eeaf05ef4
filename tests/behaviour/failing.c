/* What a callback says about a failure with xfetch_job_fail: a pause, finality and a message. */
#include "support/caller.h"
#include "support/loop.h"

enum {
    LONG_MS = 10 * PATIENCE_MS
};

static struct {
    unsigned flags;
    uint64_t pause_ms;
    const char *message;
    int code;
} said;

static int say_why(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_job_fail(job, said.flags, said.pause_ms, said.message);
    return said.code;
}

static void fail_with(fixture *f, unsigned flags, uint64_t pause_ms, const char *message) {
    said.flags = flags;
    said.pause_ms = pause_ms;
    said.message = message;
    said.code = ORIGIN_ERROR;
    f->origin.script = say_why;
}

static answer ask(way how, fixture *f, xfetch_cache *cache) {
    return get_by(how, f, cache, &f->policy, "k");
}

static void leave_an_old_value(fixture *f) {
    f->policy.stale_if_error_ms = LONG_MS;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
}

static way waiters_way;

/* Its answer's size says whether the message was the one that was given. */
static answer call_in_waiters_way(caller *self) {
    answer got = get_by(waiters_way, self->f, self->cache, &self->policy, self->key);
    got.size = strcmp(last_message, said.message) == 0;
    return got;
}

static caller *start_waiting(way how, fixture *f, xfetch_cache *cache) {
    uint64_t waits = counters_of(cache).waits;
    waiters_way = how;
    caller *waiter = start_call(f, cache, "k", call_in_waiters_way);
    AWAIT(counters_of(cache).waits > waits);
    return waiter;
}

/* ---- Pauses ---- */

EACH_WAY(pause_lasts_as_long_as_the_callback_says_in_every_cache) {
    xfetch_cache *peer = peer_or_self(f);
    f->policy.backoff_ms = 1;
    fail_with(f, 0, 30, NULL);
    for (unsigned round = 1; round <= 2; round++) { /* It does not double. */
        assert_origin_failed(ask(how, f, f->cache));
        advance_ms(f, 29);
        assert_origin_failed(ask(how, f, f->cache));
        assert_origin_failed(ask(how, f, peer));
        assert_int_equal(f->origin.calls, round);
        advance_ms(f, 1);
    }
    f->origin.script = NULL;
    assert_recomputed(ask(how, f, peer));
}

static void pause_replaces_the_policys_unless_it_is_auto(fixture *f) {
    static const struct {
        uint64_t backoff_ms, pause_ms;
        unsigned calls;
    } cases[] = {{0, LONG_MS, 1},     {LONG_MS, 0, 2},        {LONG_MS, XFETCH_AUTO, 1},
                 {0, XFETCH_AUTO, 2}, {0, XFETCH_FOREVER, 1}, {0, (uint64_t)40 * 86400000, 1}};
    xfetch_cache *peer = peer_or_self(f);
    for (size_t i = 0; i < COUNT(cases); i++) {
        f->origin.calls = 0;
        f->policy.backoff_ms = cases[i].backoff_ms;
        fail_with(f, 0, cases[i].pause_ms, "why");
        assert_origin_failed(get(f, numbered(i).text));
        assert_origin_failed(get_by(BY_GET, f, peer, &f->policy, numbered(i).text));
        assert_string_equal(last_message, "why");
        assert_int_equal(f->origin.calls, cases[i].calls);
    }
}

static void long_pause_holds_on_the_servers_own_clock(fixture *f) {
    static const uint64_t pauses[] = {LONG_MS, (uint64_t)40 * 86400000, XFETCH_FOREVER};
    reopen_in_real_time(f);
    xfetch_cache *peer = open_peer(f);
    for (size_t i = 0; i < COUNT(pauses); i++) {
        fail_with(f, 0, pauses[i], "429");
        assert_origin_failed(get(f, numbered(i).text));
        assert_origin_failed(get_by(BY_GET, f, peer, &f->policy, numbered(i).text));
        assert_string_equal(last_message, "429");
    }
    assert_int_equal(f->origin.calls, COUNT(pauses));
}

EACH_WAY(old_value_stands_in_during_a_pause_and_carries_the_message) {
    leave_an_old_value(f);
    fail_with(f, 0, LONG_MS, "slow down");
    xfetch_cache *caches[] = {f->cache, f->cache, peer_or_self(f)};
    for (size_t i = 0; i < COUNT(caches); i++) {
        answer got = ask(how, f, caches[i]);
        assert_value(got, "old", XFETCH_FROM_STALE);
        assert_int_equal(got.error, ORIGIN_ERROR);
        assert_string_equal(last_message, "slow down");
    }
    assert_int_equal(f->origin.calls, 1);
}

EACH_WAY(callback_that_succeeds_after_all_has_said_nothing) {
    fail_with(f, XFETCH_FAIL_FINAL, LONG_MS, "first try");
    said.code = 0;
    assert_value(ask(how, f, f->cache), "v1", XFETCH_FROM_RECOMPUTE);
    assert_string_equal(last_message, "");
    assert_true(holds(f, "k", "v1"));
    advance_ms(f, TTL_MS);
    assert_recomputed(ask(how, f, f->cache));
}

EACH_WAY(unknown_flag_or_pause_out_of_range_is_invalid_and_removes_nothing) {
    f->policy.backoff_ms = 0;
    f->policy.max_age_ms = 0;
    set(f, "k", "old");
    advance_ms(f, 1);
    for (int code = 0; code <= ORIGIN_ERROR; code += ORIGIN_ERROR) {
        fail_with(f, XFETCH_FAIL_FINAL | 4, 0, "why");
        said.code = code;
        assert_status(ask(how, f, f->cache), XFETCH_INVALID);
        said.flags = XFETCH_FAIL_FINAL;
        said.pause_ms = XFETCH_FOREVER + 1;
        assert_status(ask(how, f, f->cache), XFETCH_INVALID);
    }
    assert_true(holds(f, "k", "old"));
    xfetch_job_fail(NULL, 0, 0, "ignored");
    assert_string_equal(xfetch_value_message(NULL), "");
}

/* ---- Final failures ---- */

EACH_WAY(final_failure_takes_the_old_value_from_waiters_and_later_gets) {
    xfetch_cache *peer = peer_or_self(f);
    for (uint64_t pause_ms = 0; pause_ms <= LONG_MS; pause_ms += LONG_MS) {
        leave_an_old_value(f);
        fail_with(f, XFETCH_FAIL_FINAL, pause_ms, "403");
        caller *leader = start_leader(f, "k");
        caller *waiters[] = {start_waiting(how, f, f->cache), start_waiting(how, f, peer)};
        f->origin.held = 0;
        assert_origin_failed(finish(leader));
        for (size_t i = 0; i < COUNT(waiters); i++) {
            answer got = finish(waiters[i]);
            assert_origin_failed(got);
            assert_true(got.size);
        }
        assert_origin_failed(ask(how, f, f->cache));
        assert_origin_failed(ask(how, f, peer));
    }
}

static void final_failure_removes_a_value_under_every_strategy(fixture *f) {
    static const unsigned strategies[] = {XFETCH_LOCK, XFETCH_EARLY, XFETCH_STALE,
                                          XFETCH_STALE | XFETCH_BACKGROUND,
                                          XFETCH_LOCK | XFETCH_DETACH};
    xfetch_cache *peer = peer_or_self(f);
    for (size_t i = 0; i < COUNT(strategies); i++) {
        f->policy.strategy = strategies[i];
        leave_an_old_value(f);
        fail_with(f, XFETCH_FAIL_FINAL, 0, NULL);
        assert_status(get(f, "k"),
                      strategies[i] & XFETCH_BACKGROUND ? XFETCH_OK : XFETCH_RECOMPUTE_FAILED);
        AWAIT(f->origin.released == f->origin.retained);
        said.flags = 0;
        assert_origin_failed(get_on(f, peer, "k"));
        AWAIT(f->origin.released == f->origin.retained);
    }
}

static void final_failure_of_a_refresh_removes_a_fresh_value_and_its_near_copies(fixture *f) {
    f->config.near_ms = TTL_MS / 2;
    f->tap.passes_notices = true;
    reopen(f);
    xfetch_cache *peer = peer_or_self(f);
    set(f, "k", "old");
    assert_hit(get(f, "k"));
    assert_hit(get_on(f, peer, "k"));
    fail_with(f, XFETCH_FAIL_FINAL, LONG_MS, NULL);
    assert_int_equal(refresh(f, "k"), XFETCH_RECOMPUTE_FAILED);
    assert_origin_failed(get(f, "k"));
    if (f->kind != REDIS) /* which alone sends notices */
        advance_ms(f, f->config.near_ms);
    AWAIT(get_on(f, peer, "k").status == XFETCH_RECOMPUTE_FAILED);
}

/* The get has read the old value, and only then does the other fail. */
static void get_that_read_the_old_value_first_learns_that_a_failure_is_final(fixture *f) {
    for (int down = 0; down <= 1; down++) {
        leave_an_old_value(f);
        fail_with(f, XFETCH_FAIL_FINAL, LONG_MS, NULL);
        latch_arm(&f->tap.after_read);
        caller *slow = start_get(f, "k");
        latch_await_arrival(&f->tap.after_read);
        f->tap.down = down;
        assert_origin_failed(get(f, "k"));
        latch_open(&f->tap.after_read);
        assert_origin_failed(finish(slow));
    }
}

static void final_failure_in_an_outage_removes_the_value_here_and_later_there(fixture *f) {
    f->config.outage_ms = 1000;
    reopen(f);
    f->policy.stale_if_error_ms = LONG_MS;
    set(f, "k", "stored");
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    advance_ms(f, 1000);
    fail_with(f, XFETCH_FAIL_FINAL, 0, NULL);
    assert_origin_failed(get(f, "k"));
    said.flags = 0;
    assert_origin_failed(get(f, "k"));
    f->tap.down = false;
    AWAIT(counters(f).unconfirmed == 0);
    assert_origin_failed(get_on(f, peer_or_self(f), "k"));
}

/* ---- Messages ---- */

EACH_WAY(message_reaches_waiters_and_the_backoff_in_every_cache_and_no_later_failure) {
    xfetch_cache *peer = peer_or_self(f);
    fail_with(f, 0, LONG_MS, "%s%n \"quoted\"\r\n\x1b[2J\xff");
    caller *leader = start_leader(f, "k");
    caller *waiters[] = {start_waiting(how, f, f->cache), start_waiting(how, f, peer)};
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(leader));
    for (size_t i = 0; i < COUNT(waiters); i++)
        assert_true(finish(waiters[i]).size);
    xfetch_cache *caches[] = {f->cache, peer};
    for (size_t i = 0; i < COUNT(caches); i++) {
        assert_origin_failed(ask(how, f, caches[i]));
        assert_string_equal(last_message, said.message);
    }

    invalidate(f, "k");
    said.message = NULL;
    for (size_t i = 0; i < COUNT(caches); i++) {
        assert_origin_failed(ask(how, f, caches[i]));
        assert_string_equal(last_message, "");
    }
    assert_int_equal(f->origin.calls, 2);
}

static void long_message_is_cut_at_the_end_of_a_character(fixture *f) {
    static const char *const characters[] = {"e", "\xc3\xa9", "\xe2\x82\xac", "\xf0\x9f\x98\x80"};
    xfetch_cache *peer = peer_or_self(f);
    for (size_t width = 1; width <= COUNT(characters); width++)
        for (size_t before = 250; before <= 255; before++) {
            char text[400] = "";
            memset(text, 'a', before);
            for (size_t i = 0; i < 10; i++)
                memcpy(text + before + i * width, characters[width - 1], width);
            invalidate(f, "k");
            fail_with(f, 0, LONG_MS, text);
            assert_origin_failed(get(f, "k"));
            assert_origin_failed(ask(BY_GET, f, peer));
            text[before + (255 - before) / width * width] = 0;
            assert_string_equal(last_message, text);
        }
}

static void message_outlives_the_cache_and_the_callbacks_buffer(fixture *f) {
    char text[] = "gone fishing";
    leave_an_old_value(f);
    fail_with(f, 0, 0, text);
    xfetch_value value;
    assert_ok(xfetch_get(f->cache, "k", 1, &f->policy, origin_recompute, &f->origin, &value));
    text[0] = 0;
    close_cache(f);
    assert_string_equal(xfetch_value_message(&value), "gone fishing");
    assert_value(answer_of(XFETCH_OK, &value), "old", XFETCH_FROM_STALE);
    assert_string_equal(xfetch_value_message(&value), "");
}

static int refuse_the_key_b(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    for (size_t i = 0; i < count; i++)
        if (*(const char *)xfetch_job_key(jobs[i], NULL) == 'b')
            xfetch_job_fail(jobs[i], XFETCH_FAIL_FINAL, LONG_MS, "403");
        else
            (void)xfetch_job_set(jobs[i], "new", 3);
    return 0;
}

/* A batch has one code for all its jobs, so one that fails alone has none of its own. */
static void one_key_of_a_batch_fails_with_its_own_message(fixture *f) {
    f->policy.stale_if_error_ms = LONG_MS;
    set(f, "b", "old");
    advance_ms(f, TTL_MS);
    xfetch_cache *caches[] = {f->cache, peer_or_self(f)};
    for (size_t i = 0; i < COUNT(caches); i++) {
        xfetch_item items[] = {
            {.key = "a", .key_size = 1}, {.key = "b", .key_size = 1}, {.key = "b", .key_size = 1}};
        assert_ok(xfetch_get_many(caches[i], items, 3, &f->policy, refuse_the_key_b, NULL));
        for (size_t j = 0; j < COUNT(items); j++) {
            assert_string_equal(xfetch_value_message(&items[j].value), j > 0 ? "403" : "");
            assert_status(answer_of(items[j].status, &items[j].value),
                          j > 0 ? XFETCH_RECOMPUTE_FAILED : XFETCH_OK);
        }
    }
}

static void final_failure_leaves_a_value_that_was_set_during_its_callback(fixture *f) {
    xfetch_cache *peer = peer_or_self(f);
    leave_an_old_value(f);
    fail_with(f, XFETCH_FAIL_FINAL, LONG_MS, NULL);
    caller *leader = start_leader(f, "k");
    assert_ok(xfetch_set(peer, "k", 1, NULL, "new", 3));
    origin_let_go(&f->origin, 1);
    assert_origin_failed(finish(leader));
    assert_true(holds(f, "k", "new"));

    advance_ms(f, TTL_MS);
    leave_an_old_value(f);
    leader = start_leader(f, "k");
    assert_ok(xfetch_expire(peer, "k", 1)); /* which takes the token too, and leaves the value */
    origin_let_go(&f->origin, 2);
    assert_origin_failed(finish(leader));
    said.flags = 0;
    assert_origin_failed(get(f, "k"));
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        IN_EACH_WAY(ANY, pause_lasts_as_long_as_the_callback_says_in_every_cache),
        ON(ANY, pause_replaces_the_policys_unless_it_is_auto),
        ON(SHARED, long_pause_holds_on_the_servers_own_clock),
        IN_EACH_WAY(ANY, old_value_stands_in_during_a_pause_and_carries_the_message),
        IN_EACH_WAY(ANY, callback_that_succeeds_after_all_has_said_nothing),
        IN_EACH_WAY(ANY, unknown_flag_or_pause_out_of_range_is_invalid_and_removes_nothing),
        IN_EACH_WAY(ANY, final_failure_takes_the_old_value_from_waiters_and_later_gets),
        ON(ANY, final_failure_removes_a_value_under_every_strategy),
        ON(ANY, final_failure_of_a_refresh_removes_a_fresh_value_and_its_near_copies),
        ON(TAPPED, get_that_read_the_old_value_first_learns_that_a_failure_is_final),
        ON(TAPPED, final_failure_in_an_outage_removes_the_value_here_and_later_there),
        IN_EACH_WAY(ANY,
                    message_reaches_waiters_and_the_backoff_in_every_cache_and_no_later_failure),
        ON(ANY, long_message_is_cut_at_the_end_of_a_character),
        ON(ANY, message_outlives_the_cache_and_the_callbacks_buffer),
        ON(ANY, one_key_of_a_batch_fails_with_its_own_message),
        ON(ANY, final_failure_leaves_a_value_that_was_set_during_its_callback),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

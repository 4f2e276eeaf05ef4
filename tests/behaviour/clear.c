/* xfetch_clear. */
#include "support/caller.h"
#include "support/tagging.h"

enum {
    CLEARS = MEMORY | SHM | REDIS
};

static void clear_removes_every_value_and_leaves_no_stale_one(fixture *f) {
    const size_t keys = scaled(f, 3000);
    reopen_with_tags(f);
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    for (size_t i = 0; i < keys; i++)
        set(f, numbered(i).text, "old");
    assert_recomputed(get(f, "k#a"));
    xfetch_value held;
    assert_ok(xfetch_peek(f->cache, "k0", 2, &held));

    assert_ok(xfetch_clear(peer_or_self(f)));
    for (size_t i = 0; i < keys; i++)
        assert_status(peek(f, numbered(i).text), XFETCH_NOT_FOUND);
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k1"));
    f->origin.error = 0;
    assert_recomputed(get(f, "k#a"));
    assert_hit(get(f, "k#a"));
    assert_value(answer_of(XFETCH_OK, &held), "old", XFETCH_FROM_CACHE);
}

static void clear_revokes_running_recomputes(fixture *f) {
    for (unsigned strategy = XFETCH_LOCK; strategy <= XFETCH_EARLY; strategy++) {
        reopen(f);
        f->origin.calls = 0;
        f->policy.strategy = strategy;
        caller *leader = start_leader(f, "k");
        assert_ok(xfetch_clear(f->cache));
        assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
        origin_let_go(&f->origin, 1);
        assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
        assert_true(holds(f, "k", "v2"));
    }
}

static void clear_revokes_the_recomputes_of_other_caches(fixture *f) {
    caller *leader = start_leader(f, "k");
    assert_ok(xfetch_clear(open_peer(f)));
    caller *late = start_waiter(f, "k");
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(late), "v2", XFETCH_FROM_RECOMPUTE);
}

static void clear_ends_backoffs(fixture *f) {
    f->policy.backoff_ms = TTL_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "k"));
    f->origin.error = 0;
    assert_ok(xfetch_clear(f->cache));
    assert_recomputed(get(f, "k"));
}

static void clear_drops_near_copies_and_late_replies(fixture *f) {
    f->config.near_ms = TTL_MS;
    reopen(f);
    set(f, "copied", "old");
    assert_hit(get(f, "copied"));
    assert_recomputed(get_on(f, open_peer(f), "late"));
    latch_arm(&f->tap.after_read);
    caller *reader = start_get(f, "late");
    latch_await_arrival(&f->tap.after_read);
    assert_ok(xfetch_clear(f->cache));
    latch_open(&f->tap.after_read);
    assert_hit(finish(reader));
    assert_recomputed(get(f, "copied"));
    assert_recomputed(get(f, "late"));
}

static void clear_in_an_outage_says_so_and_drops_what_the_process_kept(fixture *f) {
    f->tap.down = true;
    assert_recomputed(get(f, "k"));
    assert_int_equal(xfetch_clear(f->cache), XFETCH_BACKEND_FAILED);
    assert_recomputed(get(f, "k"));
}

static int clear_the_cache(xfetch_job *job, void *f) {
    (void)job;
    return (int)xfetch_clear(((fixture *)f)->cache);
}

static void callback_may_clear_its_cache(fixture *f) {
    f->origin.script = clear_the_cache;
    assert_recomputed(get(f, "k"));
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static xfetch_cache *open_under(const char *prefix) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = backends_open_prefix(prefix);
    xfetch_cache *cache;
    assert_ok(xfetch_open(&config, &cache, NULL));
    return cache;
}

static void clear_touches_nothing_under_another_prefix_whatever_its_own_holds(fixture *f) {
    static const char *const prefixes[] = {"a*:", "a?:",     "[ab]b:", "a\\b:", "a\\",
                                           "*",   "a b\r\n", "{a}:",   "\xff:", "ab:"};
    xfetch_cache *caches[COUNT(prefixes)];
    for (size_t i = 0; i < COUNT(caches); i++) {
        caches[i] = open_under(prefixes[i]);
        assert_recomputed(get_on(f, caches[i], "k"));
    }
    for (size_t i = 0; i < COUNT(caches); i++) {
        assert_hit(get_on(f, caches[i], "k"));
        assert_ok(xfetch_clear(caches[i]));
        assert_recomputed(get_on(f, caches[i], "k"));
        xfetch_close(caches[i]);
    }
}

static void clear_is_refused_under_an_empty_prefix(fixture *f) {
    xfetch_cache *cache = open_under("");
    assert_recomputed(get_on(f, cache, "unprefixed"));
    assert_int_equal(xfetch_clear(cache), XFETCH_INVALID);
    assert_hit(get_on(f, cache, "unprefixed"));
    xfetch_close(cache);
}

static void backend_that_cannot_clear_says_so_and_loses_nothing(fixture *f) {
    set(f, "k", "kept");
    caller *leader = start_leader(f, "running");
    assert_int_equal(xfetch_clear(f->cache), XFETCH_UNSUPPORTED);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
    assert_true(holds(f, "k", "kept") && holds(f, "running", "v1"));
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(CLEARS, clear_removes_every_value_and_leaves_no_stale_one),
        ON(CLEARS, clear_revokes_running_recomputes),
        ON(CLEARS & SHARED, clear_revokes_the_recomputes_of_other_caches),
        ON(CLEARS, clear_ends_backoffs),
        ON(CLEARS & SHARED, clear_drops_near_copies_and_late_replies),
        ON(CLEARS & SHARED, clear_in_an_outage_says_so_and_drops_what_the_process_kept),
        ON(CLEARS, callback_may_clear_its_cache),
        ON(REDIS, clear_touches_nothing_under_another_prefix_whatever_its_own_holds),
        ON(REDIS, clear_is_refused_under_an_empty_prefix),
        ON(ANY & ~CLEARS, backend_that_cannot_clear_says_so_and_loses_nothing),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* Writes that the backend did not confirm, which the cache makes good when it can. */
#include "support/loop.h"
#include "support/tagging.h"

#define assert_unconfirmed(call) assert_int_equal(call, XFETCH_BACKEND_FAILED)

static bool is_fresh_in(xfetch_cache *cache, const char *key) {
    xfetch_value value;
    xfetch_status status = xfetch_peek(cache, key, strlen(key), &value);
    xfetch_release(&value);
    assert_true(status == XFETCH_OK || status == XFETCH_NOT_FOUND);
    return status == XFETCH_OK;
}

enum {
    INVALIDATE,
    SET,
    INVALIDATE_BY_LOOP,
    INVALIDATE_TAG,
    EXPIRE,
    EXPIRE_TAG,
    WRITES
};

static xfetch_status invalidate_by_loop(fixture *f, const char *key) {
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    assert_ok(xfetch_async_invalidate(loop, key, strlen(key), ticket_done, &call));
    xfetch_async_close(loop);
    return call.got.status;
}

/* Writes "k#a", by its key or by its tag. */
static xfetch_status write_by(fixture *f, int how) {
    switch (how) {
    case INVALIDATE:
        return xfetch_invalidate(f->cache, "k#a", 3);
    case SET:
        return xfetch_set(f->cache, "k#a", 3, NULL, "lost", 4);
    case INVALIDATE_BY_LOOP:
        return invalidate_by_loop(f, "k#a");
    case INVALIDATE_TAG:
        return xfetch_invalidate_tag(f->cache, "a", 1);
    case EXPIRE:
        return xfetch_expire(f->cache, "k#a", 3);
    default:
        return xfetch_expire_tag(f->cache, "a", 1);
    }
}

static void store_a_tagged_value(fixture *f) {
    f->tap.down = f->tap.writes_fail = false;
    f->origin.error = 0;
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    reopen_with_tags(f);
    assert_recomputed(get(f, "k#a"));
    set(f, "other", "kept");
}

/* After an expiry the old value still stands in for a failure. After the others it does not. */
static void assert_written(fixture *f, xfetch_cache *cache, int how) {
    f->origin.error = ORIGIN_ERROR;
    assert_status(get_on(f, cache, "k#a"), how >= EXPIRE ? XFETCH_OK : XFETCH_RECOMPUTE_FAILED);
    assert_true(is_fresh_in(cache, "other"));
}

static void write_is_made_good_though_nobody_asks_for_the_key(fixture *f) {
    for (int how = 0; how < WRITES; how++) {
        store_a_tagged_value(f);
        xfetch_cache *observer = open_peer(f);
        f->tap.down = true;
        assert_unconfirmed(write_by(f, how));
        assert_int_equal(counters(f).unconfirmed, 1);
        f->tap.down = false;
        AWAIT(!is_fresh_in(observer, "k#a"));
        AWAIT(counters(f).unconfirmed == 0);
        assert_written(f, observer, how);
    }
}

static void old_value_is_not_served_here_meanwhile(fixture *f) {
    for (int how = 0; how < WRITES; how++) {
        store_a_tagged_value(f);
        f->tap.writes_fail = true;
        if (write_by(f, how) ==
            XFETCH_OK) /* a backend without leases may keep tags in the process */
            assert_true(f->kind == PLAIN && (how == INVALIDATE_TAG || how == EXPIRE_TAG));
        assert_false(holds(f, "k#a", "v1"));
        assert_true(holds(f, "other", "kept"));
        if (how < EXPIRE) {
            assert_written(f, f->cache, how);
        } else {
            assert_value(get_by_loop(f, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
        }
    }
}

static void close_tries_once_more(fixture *f) {
    for (int how = 0; how < WRITES; how++) {
        store_a_tagged_value(f);
        xfetch_cache *observer = open_peer(f);
        f->tap.down = true;
        assert_unconfirmed(write_by(f, how));
        f->tap.down = false;
        close_cache(f);
        assert_false(is_fresh_in(observer, "k#a"));
        assert_written(f, observer, how);
    }
}

static void close_gives_up_and_logs_that(fixture *f) {
    f->tap.down = true;
    assert_unconfirmed(xfetch_invalidate(f->cache, "k", 1));
    unsigned lines = f->hooks.log_lines;
    close_cache(f);
    assert_true(f->hooks.log_lines > lines);
}

static void invalidation_outranks_an_expiry_in_either_order(fixture *f) {
    static const int orders[][2] = {{INVALIDATE, EXPIRE},
                                    {EXPIRE, INVALIDATE},
                                    {INVALIDATE_TAG, EXPIRE_TAG},
                                    {EXPIRE_TAG, INVALIDATE_TAG}};
    for (size_t i = 0; i < COUNT(orders); i++) {
        store_a_tagged_value(f);
        xfetch_cache *observer = open_peer(f);
        f->tap.down = true;
        assert_unconfirmed(write_by(f, orders[i][0]));
        assert_unconfirmed(write_by(f, orders[i][1]));
        f->tap.down = false;
        close_cache(f);
        assert_written(f, observer, INVALIDATE);
    }
}

static void confirmed_expiry_does_not_settle_an_invalidation(fixture *f) {
    for (int tag = 0; tag <= 1; tag++) {
        store_a_tagged_value(f);
        xfetch_cache *observer = open_peer(f);
        f->tap.down = true;
        assert_unconfirmed(write_by(f, tag ? INVALIDATE_TAG : INVALIDATE));
        f->tap.down = false;
        assert_ok(write_by(f, tag ? EXPIRE_TAG : EXPIRE));
        close_cache(f);
        assert_written(f, observer, INVALIDATE);
    }
}

static void key_is_cached_again_once_the_write_is_made_good(fixture *f) {
    set(f, "k", "old");
    f->tap.down = true;
    assert_unconfirmed(xfetch_invalidate(f->cache, "k", 1));
    unsigned writes = f->tap.writes;
    AWAIT(f->tap.writes > writes); /* a retry has failed too */
    f->tap.down = false;
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    AWAIT(counters(f).unconfirmed == 0);
    assert_status(get(f, "k"), XFETCH_OK);
    assert_hit(get(f, "k"));
}

static void list_is_bounded_and_what_overflows_is_counted_and_logged(fixture *f) {
    static char key[XFETCH_MAX_KEY_SIZE];
    f->config.memory_bytes = 1 << 20;
    reopen(f);
    f->tap.down = true;
    long before = f->hooks.live_bytes;
    const size_t writes = 1000;
    for (size_t i = 0; i < writes; i++) {
        memcpy(key, &i, sizeof i);
        assert_unconfirmed(xfetch_invalidate(f->cache, key, sizeof key));
    }
    assert_true(f->hooks.live_bytes - before < (long)(writes * sizeof key / 4));
    assert_int_equal(counters(f).unconfirmed + counters(f).unconfirmed_lost, writes);
    assert_in_range(f->hooks.log_lines, 1, 10);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(SHARED, write_is_made_good_though_nobody_asks_for_the_key),
        ON(TAPPED, old_value_is_not_served_here_meanwhile),
        ON(SHARED, close_tries_once_more),
        ON(TAPPED, close_gives_up_and_logs_that),
        ON(SHARED, invalidation_outranks_an_expiry_in_either_order),
        ON(SHARED, confirmed_expiry_does_not_settle_an_invalidation),
        ON(TAPPED, key_is_cached_again_once_the_write_is_made_good),
        ON(TAPPED, list_is_bounded_and_what_overflows_is_counted_and_logged),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

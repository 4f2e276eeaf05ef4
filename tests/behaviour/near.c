/* Near copies. Notices are lost here unless a test says otherwise, so that age alone is at work. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/process.h"
#include "support/server.h"
#include "support/tagging.h"

enum {
    NEAR_MS = 10000
};

static void reopen_near(fixture *f) {
    f->config.near_ms = NEAR_MS;
    reopen(f);
}

static void set_on(xfetch_cache *cache, const char *key, const char *text) {
    assert_ok(xfetch_set(cache, key, strlen(key), NULL, text, strlen(text)));
}

/* Leaves the cache with a copy of "old", while the backend has "new". */
static void fall_behind(fixture *f, const char *key) {
    xfetch_cache *writer = open_peer(f);
    set_on(writer, key, "old");
    assert_value(get(f, key), "old", XFETCH_FROM_CACHE);
    set_on(writer, key, "new");
    assert_value(get(f, key), "old", XFETCH_FROM_CACHE);
}

static answer get_by_batch(fixture *f, const char *key) {
    return get_batch(f, &key, 1);
}

static answer (*const readers[])(fixture *, const char *) = {get, peek, get_by_batch, get_by_loop};

static void every_front_end_makes_and_uses_copies(fixture *f) {
    for (size_t maker = 0; maker < COUNT(readers); maker++) {
        reopen_near(f);
        set(f, "k", "value");
        assert_hit(readers[maker](f, "k"));
        advance_ms(f, 7);
        unsigned reads = f->tap.reads;
        uint64_t near_hits = counters(f).near_hits;
        for (size_t i = 0; i < COUNT(readers); i++) {
            answer got = readers[i](f, "k");
            assert_value(got, "value", XFETCH_FROM_CACHE);
            assert_int_equal(got.age_ms, 7);
            assert_int_equal(got.ttl_left_ms, TTL_MS - 7);
        }
        assert_int_equal(f->tap.reads, reads);
        assert_int_equal(counters(f).near_hits - near_hits, COUNT(readers));
        assert_int_equal(counters(f).hits, 1 + COUNT(readers));
    }
}

static void no_front_end_serves_a_copy_past_near_ms(fixture *f) {
    for (size_t i = 0; i < COUNT(readers); i++) {
        reopen_near(f);
        fall_behind(f, "k");
        advance_ms(f, NEAR_MS);
        assert_value(readers[i](f, "k"), "new", XFETCH_FROM_CACHE);
    }
}

static void bound_holds_on_the_real_clock(fixture *f) {
    f->config.near_ms = 5;
    reopen_in_real_time(f);
    xfetch_cache *writer = open_peer(f);
    for (size_t i = 0; i < 20; i++) {
        set_on(writer, "k", numbered(i).text);
        for (uint64_t until_ns = real_ns() + 5 * MS; real_ns() < until_ns;)
            assert_hit(get(f, "k"));
        assert_string_equal(get(f, "k").text, numbered(i).text);
    }
}

static void copy_is_not_served_past_near_ms_while_the_backend_is_down(fixture *f) {
    reopen_near(f);
    fall_behind(f, "k");
    f->policy.strategy = XFETCH_STALE;
    f->policy.stale_if_error_ms = XFETCH_FOREVER;
    f->tap.down = true;
    f->origin.error = ORIGIN_ERROR;
    advance_ms(f, NEAR_MS);
    assert_origin_failed(get(f, "k"));
}

static void age_counts_from_when_the_read_was_sent(fixture *f) {
    reopen_near(f);
    xfetch_cache *writer = open_peer(f);
    set_on(writer, "k", "old");
    latch_arm(&f->tap.after_read);
    caller *slow = start_get(f, "k");
    latch_await_arrival(&f->tap.after_read);
    set_on(writer, "k", "new");
    advance_ms(f, NEAR_MS - 1);
    latch_open(&f->tap.after_read);
    assert_string_equal(finish(slow).text, "old");
    advance_ms(f, 1);
    assert_string_equal(get(f, "k").text, "new");
}

static void write_key(fixture *f, int how) {
    if (how == 0)
        set(f, "k", "v1");
    else if (how == 1)
        assert_ok(refresh(f, "k"));
    else
        (how == 2 ? invalidate : expire)(f, "k");
}

static void own_write_shows_at_once_and_a_late_reply_does_not_undo_it(fixture *f) {
    for (int how = 0; how < 4; how++)
        for (int late_reply = 0; late_reply <= 1; late_reply++) {
            reopen_near(f);
            f->origin.calls = 0;
            set(f, "k", "old");
            advance_ms(f, NEAR_MS);
            if (late_reply)
                latch_arm(&f->tap.after_read);
            caller *reader = start_get(f, "k");
            AWAIT(f->tap.after_read.occupied || reader->returned);
            write_key(f, how);
            latch_open(&f->tap.after_read);
            assert_string_equal(finish(reader).text, "old");
            assert_string_equal(get(f, "k").text, "v1");
        }
}

static answer call_set(caller *self) {
    set(self->f, self->key, "new");
    return (answer){.status = XFETCH_OK};
}

static void copy_made_while_a_write_is_on_its_way_does_not_outlast_it(fixture *f) {
    reopen_near(f);
    set(f, "k", "old");
    caller *writer = start_until_operation(f, 1, "k", call_set);
    assert_string_equal(get(f, "k").text, "old");
    latch_open(&f->tap.before_nth);
    finish(writer);
    assert_string_equal(get(f, "k").text, "new");
}

static void write_that_fails_drops_the_copy_too(fixture *f) {
    reopen_near(f);
    set(f, "k", "old");
    assert_hit(get(f, "k"));
    f->tap.down = true;
    assert_int_equal(xfetch_invalidate(f->cache, "k", 1), XFETCH_BACKEND_FAILED);
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
}

static void direct_call_uses_no_copy(fixture *f) {
    for (size_t i = 0; i < COUNT(readers); i++) {
        if (readers[i] == peek)
            continue;
        reopen_near(f);
        f->policy.strategy = XFETCH_LOCK;
        fall_behind(f, "k");
        f->policy.strategy |= XFETCH_DIRECT;
        assert_value(readers[i](f, "k"), "new", XFETCH_FROM_CACHE);
    }
}

typedef struct nested_read {
    fixture *f;
    answer (*reader)(fixture *f, const char *key);
} nested_read;

static int copy_the_row(xfetch_job *job, void *arg) {
    const nested_read *nested = arg;
    answer row = nested->reader(nested->f, "row");
    return (int)xfetch_job_set(job, row.text, row.size);
}

static void read_inside_a_callback_uses_no_copy(fixture *f) {
    f->origin.script = copy_the_row;
    for (size_t i = 0; i < COUNT(readers); i++) {
        reopen_near(f);
        fall_behind(f, "row");
        f->origin.script_arg = &(nested_read){f, readers[i]};
        assert_value(get(f, "page"), "new", XFETCH_FROM_RECOMPUTE);
    }
}

/* ---- Policies work as without copies ---- */

static void copy_expires_with_its_record(fixture *f) {
    reopen_near(f);
    f->policy.ttl_ms = 100;
    assert_recomputed(get(f, "k"));
    advance_ms(f, 99);
    assert_hit(get(f, "k"));
    advance_ms(f, 1);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_CACHE);
}

static void expired_copy_gives_way_to_a_peers_value_without_a_recompute(fixture *f) {
    reopen_near(f);
    f->policy.ttl_ms = 100;
    set(f, "k", "old");
    assert_hit(get(f, "k"));
    advance_ms(f, 1);
    set_on(open_peer(f), "k", "new");
    advance_ms(f, 99);
    assert_value(get(f, "k"), "new", XFETCH_FROM_CACHE);
}

static void not_found_is_copied_and_a_miss_is_not(fixture *f) {
    reopen_near(f);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    f->origin.not_found = true;
    assert_status(get_on(f, peer_or_self(f), "k"), XFETCH_NOT_FOUND);
    assert_int_equal(peek(f, "k").source, XFETCH_FROM_CACHE);
    unsigned reads = f->tap.reads;
    assert_status(get(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(f->tap.reads, reads);
    assert_int_equal(f->origin.calls, 1);
}

static void copy_is_refreshed_early(fixture *f) {
    reopen_near(f);
    f->policy.ttl_ms = 1000;
    f->origin.takes_ms = 1000;
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
    advance_ms(f, 999);
    for (int i = 0; i < 10 && f->origin.calls == 1; i++)
        assert_status(get(f, "k"), XFETCH_OK);
    assert_int_equal(counters(f).early_refreshes, 1);
    assert_value(get(f, "k"), "v2", XFETCH_FROM_CACHE);
}

static void stale_copy_is_served_while_a_peer_refreshes(fixture *f) {
    enum {
        GETS = 200
    };
    reopen_near(f);
    f->policy.strategy = XFETCH_STALE;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    caller *leader = start_leader(f, "k");
    xfetch_cache *peer = open_peer(f);
    unsigned calls = f->tap.reads + f->tap.acquires;
    for (int i = 0; i < GETS; i++)
        assert_value(get_on(f, peer, "k"), "old", XFETCH_FROM_STALE);
    assert_in_range(f->tap.reads + f->tap.acquires - calls, 1, GETS / 2);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(leader));
    advance_ms(f, 200);
    assert_value(get_on(f, peer, "k"), "v1", XFETCH_FROM_CACHE);
}

/* ---- Costs ---- */

static void hot_key_is_read_about_once_in_near_ms(fixture *f) {
    enum {
        PERIODS = 5,
        STEPS = 100
    };
    reopen_near(f);
    set(f, "k", "value");
    unsigned reads = f->tap.reads;
    for (int i = 0; i < PERIODS * STEPS; i++) {
        assert_hit(get(f, "k"));
        advance_ms(f, NEAR_MS / STEPS);
    }
    assert_in_range(f->tap.reads - reads, PERIODS, 2 * PERIODS);
}

static void next_copy_is_fetched_once_while_callers_use_the_last(fixture *f) {
    reopen_near(f);
    set(f, "k", "value");
    assert_hit(get(f, "k"));
    advance_ms(f, NEAR_MS - NEAR_MS / 50);
    unsigned reads = f->tap.reads;
    latch_arm(&f->tap.after_read);
    caller *fetcher = start_get(f, "k");
    latch_await_arrival(&f->tap.after_read);
    for (int i = 0; i < 10; i++)
        assert_hit(get(f, "k"));
    latch_open(&f->tap.after_read);
    assert_hit(finish(fetcher));
    assert_int_equal(f->tap.reads - reads, 1);
}

static void copies_stay_within_memory_bytes(fixture *f) {
    static char large[300 << 10];
    f->config.memory_bytes = 256 << 10;
    reopen_near(f);
    long before = 0;
    for (size_t i = 0; i < 100; i++) {
        key_name key = numbered(i);
        size_t size = i == 0 ? sizeof large : 16 << 10;
        assert_ok(xfetch_set(f->cache, key.text, strlen(key.text), NULL, large, size));
        assert_int_equal(peek(f, key.text).size, size);
        if (i == 0)
            before = f->hooks.live_bytes; /* with the connections' buffers */
    }
    assert_true(f->hooks.live_bytes - before <= 2 * (long)f->config.memory_bytes);
    assert_int_equal(counters(f).too_large, 0);
}

static void without_near_ms_every_hit_is_a_read_and_nothing_listens(fixture *f) {
    set(f, "k", "value");
    for (int i = 0; i < 3; i++)
        assert_hit(get(f, "k"));
    assert_int_equal(f->tap.reads, 3);
    assert_int_equal(f->tap.listens + counters(f).near_hits, 0);
}

static void near_ms_and_direct_change_nothing_in_memory(fixture *f) {
    reopen_near(f);
    assert_recomputed(get(f, "k"));
    assert_hit(get(f, "k"));
    f->policy.strategy |= XFETCH_DIRECT;
    assert_hit(get(f, "k"));
    assert_int_equal(counters(f).near_hits, 0);
    assert_int_equal(counters(f).entries, 1);
}

static void forked_child_starts_with_no_copies(fixture *f) {
    reopen_near(f);
    fall_behind(f, "k");
    pid_t child = start_child();
    if (child == 0) {
        assert_string_equal(get(f, "k").text, "new");
        end_child();
    }
    assert_child_passed(child);
    assert_string_equal(get(f, "k").text, "old");
}

/* ---- Tags ---- */

static void tagged_copy_needs_no_read_and_obeys_the_same_bound(fixture *f) {
    for (int soft = 0; soft <= 1; soft++) {
        void (*write)(xfetch_cache *, const char *) = soft ? expire_tag : invalidate_tag;
        reopen_near(f);
        reopen_with_tags(f);
        assert_recomputed(get(f, "k#a"));
        assert_hit(get(f, "k#a"));
        unsigned reads = f->tap.reads;
        assert_hit(get(f, "k#a"));
        assert_int_equal(f->tap.reads, reads);

        write(f->cache, "a");
        assert_value(get(f, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
        assert_hit(get(f, "k#a"));
        write(peer_or_self(f), "a");
        advance_ms(f, NEAR_MS);
        assert_value(get(f, "k#a"), "v3", XFETCH_FROM_RECOMPUTE);
    }
}

static void late_reply_does_not_undo_a_tags_invalidation(fixture *f) {
    for (long nth = 1;; nth++) {
        reopen_near(f);
        reopen_with_tags(f);
        caller *reader = start_until_operation(f, nth, "k#a", call_get);
        if (!reader)
            break;
        bool began_before = f->origin.calls == 1;
        invalidate_tag(f->cache, "a");
        latch_open(&f->tap.before_nth);
        assert_status(finish(reader), XFETCH_OK);
        assert_string_equal(get(f, "k#a").text, began_before ? "v2" : "v1");
    }
}

/* ---- Notices. The fake clock stands still, so nothing else can end a copy. ---- */

static void listen_for_notices(fixture *f, xfetch_cache *writer) {
    f->tap.passes_notices = true;
    set_on(writer, "k", "old");
    assert_hit(get(f, "k"));
}

static void notice_drops_the_copy_of_a_key_that_was_written_elsewhere(fixture *f) {
    reopen_near(f);
    xfetch_cache *writer = open_peer(f);
    listen_for_notices(f, writer);
    set_on(writer, "k", "new");
    AWAIT(holds(f, "k", "new"));
    for (test_server *const *server = backends_servers(); *server; server++)
        server_command(*server, "DEL %sk", backends_prefix(f->space).text);
    AWAIT(peek(f, "k").status == XFETCH_NOT_FOUND);

    listen_for_notices(f, writer);
    for (test_server *const *server = backends_servers(); *server; server++)
        server_command(*server, "FLUSHALL");
    AWAIT(peek(f, "k").status == XFETCH_NOT_FOUND);
}

static void notice_drops_copies_whose_tag_was_written_elsewhere(fixture *f) {
    reopen_near(f);
    reopen_with_tags(f);
    xfetch_cache *writer = open_peer(f);
    listen_for_notices(f, writer);
    for (int i = 0; i < 4; i++) {
        assert_recomputed(get(f, "k#a"));
        AWAIT(peek(f, "k#a").status == XFETCH_OK && counters(f).near_hits > 3U * (unsigned)i + 3);
        (i % 2 ? expire_tag : invalidate_tag)(writer, "a");
        AWAIT(peek(f, "k#a").status == XFETCH_NOT_FOUND);
    }
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(TAPPED, every_front_end_makes_and_uses_copies),
        ON(SHARED, no_front_end_serves_a_copy_past_near_ms),
        ON(SHARED, bound_holds_on_the_real_clock),
        ON(SHARED, copy_is_not_served_past_near_ms_while_the_backend_is_down),
        ON(SHARED, age_counts_from_when_the_read_was_sent),
        ON(TAPPED, own_write_shows_at_once_and_a_late_reply_does_not_undo_it),
        ON(TAPPED, copy_made_while_a_write_is_on_its_way_does_not_outlast_it),
        ON(TAPPED, write_that_fails_drops_the_copy_too),
        ON(SHARED, direct_call_uses_no_copy),
        ON(SHARED, read_inside_a_callback_uses_no_copy),
        ON(TAPPED, copy_expires_with_its_record),
        ON(SHARED, expired_copy_gives_way_to_a_peers_value_without_a_recompute),
        ON(TAPPED, not_found_is_copied_and_a_miss_is_not),
        ON(TAPPED, copy_is_refreshed_early),
        ON(SHARED, stale_copy_is_served_while_a_peer_refreshes),
        ON(TAPPED, hot_key_is_read_about_once_in_near_ms),
        ON(REMOTE, next_copy_is_fetched_once_while_callers_use_the_last),
        ON(TAPPED, copies_stay_within_memory_bytes),
        ON(TAPPED, without_near_ms_every_hit_is_a_read_and_nothing_listens),
        ON(MEMORY, near_ms_and_direct_change_nothing_in_memory),
        ON(THREAD_SANITIZED ? 0 : SHARED, forked_child_starts_with_no_copies),
        ON(TAPPED, tagged_copy_needs_no_read_and_obeys_the_same_bound),
        ON(SHARED, late_reply_does_not_undo_a_tags_invalidation),
        ON(REDIS, notice_drops_the_copy_of_a_key_that_was_written_elsewhere),
        ON(REDIS, notice_drops_copies_whose_tag_was_written_elsewhere),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

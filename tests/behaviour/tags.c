/* Invalidating and expiring by tag, through every front end, and the limits of tags. The keys here
 * name their own tags: see support/tagging.h. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/server.h"
#include "support/tagging.h"

#include <stdalign.h>
#include <stdlib.h>

enum {
    MOST_TAGS = 4096
};

/* ---- Invalidating ---- */

static void invalidation_kills_every_value_with_the_tag_and_no_other(fixture *f) {
    static const char *const killed[] = {"1#a", "2#a#b", "3#b#a"};
    static const char *const spared[] = {"4#b", "5#A", "untagged", "a"};
    for (unsigned strategy = 1; strategy <= 7; strategy++) {
        reopen_with_tags(f);
        f->policy.strategy = strategy;
        for (size_t i = 0; i < COUNT(killed); i++)
            assert_recomputed(get(f, killed[i]));
        for (size_t i = 0; i < COUNT(spared); i++)
            assert_recomputed(get(f, spared[i]));
        assert_value(get(f, "2#a#b"), "v2", XFETCH_FROM_CACHE);

        invalidate_tag(f->cache, "a");
        for (size_t i = 0; i < COUNT(killed); i++) {
            assert_recomputed(get(f, killed[i]));
            assert_hit(get(f, killed[i]));
        }
        for (size_t i = 0; i < COUNT(spared); i++)
            assert_hit(get(f, spared[i]));
        assert_int_equal(counters(f).damaged, 0);
    }
}

static void tag_that_is_used_again_does_not_revive_older_values(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "old#a"));
    invalidate_tag(f->cache, "a");
    assert_recomputed(get(f, "new#a"));
    assert_status(peek(f, "old#a"), XFETCH_NOT_FOUND);
    expire_tag(f->cache, "a");
    f->policy.strategy = XFETCH_STALE;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "old#a"));
}

static int fail_without_a_previous_value(xfetch_job *job, void *arg) {
    (void)arg;
    assert_null(xfetch_job_previous(job, NULL));
    return ORIGIN_ERROR;
}

static void killed_value_is_no_fallback_and_no_previous_value(fixture *f) {
    for (uint64_t age_ms = 0; age_ms <= TTL_MS; age_ms += TTL_MS) {
        reopen_with_tags(f);
        f->policy.strategy = XFETCH_STALE;
        f->policy.stale_ms = f->policy.stale_if_error_ms = XFETCH_FOREVER;
        assert_recomputed(get(f, "k#a"));
        advance_ms(f, age_ms);
        invalidate_tag(f->cache, "a");
        assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
        f->origin.script = fail_without_a_previous_value;
        assert_origin_failed(get(f, "k#a"));
    }
}

static int tag_then_reserve_and_shrink(xfetch_job *job, void *arg) {
    (void)arg;
    assert_ok(xfetch_job_tag(job, "a", 1));
    char *room = xfetch_job_reserve(job, 100);
    memset(room, 'x', 100);
    assert_ok(xfetch_job_tag(job, "b", 1));
    return (int)xfetch_job_set(job, room, 3);
}

static void tags_are_no_part_of_the_value(fixture *f) {
    reopen_with_tags(f);
    for (int i = 0; i < 2; i++) {
        xfetch_value value;
        assert_ok(xfetch_get(f->cache, "k", 1, NULL, tag_then_reserve_and_shrink, NULL, &value));
        assert_int_equal(value.source, i ? XFETCH_FROM_CACHE : XFETCH_FROM_RECOMPUTE);
        assert_int_equal(value.size, 3);
        assert_string_equal(value.data, "xxx");
        assert_int_equal((uintptr_t)value.data % alignof(max_align_t), 0);
        assert_int_equal(value.ttl_left_ms, TTL_MS);
        xfetch_release(&value);
    }
    invalidate_tag(f->cache, "a");
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static void not_found_carries_tags_too(fixture *f) {
    reopen_with_tags(f);
    f->origin.not_found = true;
    assert_status(get(f, "k#a"), XFETCH_NOT_FOUND);
    f->origin.not_found = false;
    assert_status(get(f, "k#a"), XFETCH_NOT_FOUND);
    invalidate_tag(f->cache, "a");
    assert_value(get(f, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
}

static void new_value_has_only_its_own_tags(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "set#a"));
    assert_recomputed(get(f, "refreshed#a"));
    set(f, "set#a", "plain");
    f->origin.script = NULL;
    assert_ok(refresh(f, "refreshed#a"));
    invalidate_tag(f->cache, "a");
    assert_true(holds(f, "set#a", "plain"));
    assert_true(holds(f, "refreshed#a", "v3"));
}

static void writes_of_a_key_reach_its_tagged_value_and_no_other(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "1#a"));
    assert_recomputed(get(f, "2#a"));
    invalidate(f, "a");
    invalidate(f, "1#a");
    assert_recomputed(get(f, "1#a"));
    expire(f, "1#a");
    assert_recomputed(get(f, "1#a"));
    assert_hit(get(f, "2#a"));
    assert_int_equal(counters(f).damaged, 0);
}

static void tag_outlives_the_longest_value_that_carries_it(fixture *f) {
    reopen_with_tags(f);
    f->policy.ttl_ms = 10;
    assert_recomputed(get(f, "brief#a"));
    f->policy.ttl_ms = XFETCH_FOREVER;
    assert_recomputed(get(f, "lasting#a"));
    f->policy.ttl_ms = 10;
    assert_recomputed(get(f, "later#a"));
    advance_ms(f, (uint64_t)1000 * 86400 * 1000);
    assert_recomputed(get(f, "other#b"));
    assert_hit(get(f, "lasting#a"));
}

static void reading_and_invalidating_need_no_setting(fixture *f) {
    reopen_with_tags(f);
    f->config.tags = 0;
    xfetch_cache *reader = open_peer(f), *writer = open_peer(f);
    assert_recomputed(get(f, "k#a"));
    assert_value(get_on(f, reader, "k#a"), "v1", XFETCH_FROM_CACHE);
    invalidate_tag(writer, "a");
    assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
    f->origin.script = NULL;
    assert_value(get_on(f, reader, "k#a"), "v2", XFETCH_FROM_RECOMPUTE);
}

/* ---- Expiring ---- */

static void expired_tag_makes_values_stale_and_nobody_waits(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE;
    assert_recomputed(get(f, "k#a"));
    assert_recomputed(get(f, "k#b"));
    xfetch_cache *other = peer_or_self(f);
    expire_tag(other, "a");
    assert_status(peek(f, "k#a"), XFETCH_NOT_FOUND);
    assert_hit(get(f, "k#b"));

    caller *leader = start_leader(f, "k#a");
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_STALE);
    assert_value(get_on(f, other, "k#a"), "v1", XFETCH_FROM_STALE);
    assert_int_equal(get(f, "k#a").ttl_left_ms, 0);
    origin_let_go(&f->origin, 3);
    assert_value(finish(leader), "v3", XFETCH_FROM_RECOMPUTE);
    assert_value(get(f, "k#a"), "v3", XFETCH_FROM_CACHE);
    assert_int_equal(counters(f).waits, 0);
}

static void stale_window_starts_when_the_tag_or_the_value_expires(fixture *f) {
    reopen_with_tags(f);
    f->policy.backoff_ms = 0;
    f->policy.stale_if_error_ms = 1000;
    assert_recomputed(get(f, "k#a"));
    f->origin.error = ORIGIN_ERROR;
    advance_ms(f, 5000);
    expire_tag(f->cache, "a");
    advance_ms(f, 999);
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_STALE);
    advance_ms(f, 1);
    assert_origin_failed(get(f, "k#a"));
    advance_ms(f, TTL_MS - 5000);
    expire_tag(f->cache, "a");
    assert_origin_failed(get(f, "k#a"));
}

/* ---- Front ends ---- */

static void each_key_of_a_batch_has_its_own_tags(fixture *f) {
    static const char *const keys[] = {"1#a", "2#b", "3", "4#b#a"};
    reopen_with_tags(f);
    assert_recomputed(get_batch(f, keys, COUNT(keys)));
    assert_hit(get_batch(f, keys, COUNT(keys)));
    invalidate_tag(f->cache, "a");
    assert_recomputed(get_batch(f, keys, COUNT(keys)));
    assert_int_equal(f->origin.calls, 2);
    assert_int_equal(counters(f).recomputes, COUNT(keys) + 2);
}

static void background_refresh_follows_an_expired_tag_and_names_it_again(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    assert_recomputed(get(f, "k#a"));
    expire_tag(f->cache, "a");
    assert_value(get(f, "k#a"), "v1", XFETCH_FROM_STALE);
    AWAIT(holds(f, "k#a", "v2"));
    invalidate_tag(f->cache, "a");
    assert_value(get(f, "k#a"), "v3", XFETCH_FROM_RECOMPUTE);
}

static void schedule_replaces_a_value_whose_tag_is_dead(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "k#a"));
    invalidate_tag(f->cache, "a");
    assert_ok(
        xfetch_schedule(f->cache, "k#a", 3, &f->policy, TTL_MS / 2, origin_recompute, &f->origin));
    AWAIT(holds(f, "k#a", "v2"));
    invalidate_tag(f->cache, "a");
    assert_false(holds(f, "k#a", "v2"));
}

static void event_loop_names_invalidates_and_expires_tags(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE;
    xfetch_async *loop = open_loop(f);
    ticket deferred = {.f = f, .defers = true}, expiry = {.f = f}, invalidation = {.f = f};
    assert_ok(submit_get(loop, "k", &deferred));
    RUN_UNTIL(loop, deferred.job);
    assert_ok(xfetch_job_tag(deferred.job, "a", 1));
    finish_job(&deferred, "late");
    assert_value(await_answer(loop, &deferred), "late", XFETCH_FROM_RECOMPUTE);
    assert_value(get_by_loop(f, "k"), "late", XFETCH_FROM_CACHE);

    char tag[] = "a"; /* which the call must copy */
    f->origin.error = ORIGIN_ERROR;
    assert_ok(xfetch_async_expire_tag(loop, tag, 1, ticket_done, &expiry));
    tag[0] = 'z';
    assert_status(await_answer(loop, &expiry), XFETCH_OK);
    assert_value(get_by_loop(f, "k"), "late", XFETCH_FROM_STALE);

    assert_ok(xfetch_async_invalidate_tag(loop, "a", 1, ticket_done, &invalidation));
    xfetch_async_close(loop);
    assert_int_equal(invalidation.dones, 1);
    assert_status(invalidation.got, XFETCH_OK);
    assert_origin_failed(get_by_loop(f, "k"));
}

/* ---- Costs ---- */

static unsigned backend_calls(const fixture *f) {
    return f->tap.reads + f->tap.acquires + f->tap.writes;
}

static void invalidation_costs_the_same_for_one_value_and_for_many(fixture *f) {
    unsigned costs[2];
    for (size_t round = 0; round < COUNT(costs); round++) {
        reopen_with_tags(f);
        for (size_t i = 0; i <= round * 50; i++) {
            key_name key = numbered(i);
            memcpy(key.text + strlen(key.text), "#a", sizeof "#a");
            assert_recomputed(get(f, key.text));
        }
        unsigned before = backend_calls(f);
        invalidate_tag(f->cache, "a");
        costs[round] = backend_calls(f) - before;
    }
    assert_int_equal(costs[0], costs[1]);
}

static void tagged_hit_is_one_round_trip_once_the_key_is_known(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get_on(f, open_peer(f), "k#a#b#c"));
    unsigned before = backend_calls(f);
    assert_hit(get(f, "k#a#b#c"));
    assert_int_equal(backend_calls(f) - before, 2);
    assert_hit(get(f, "k#a#b#c"));
    assert_int_equal(backend_calls(f) - before, 3);
}

static void untagged_value_stays_version_1_and_a_hit_one_read(fixture *f) {
    reopen_with_tags(f);
    xfetch_backend *bare = open_bare_backend(f);
    static const char *const keys[] = {"untagged", "tagged#a"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        xfetch_record record;
        assert_recomputed(get(f, keys[i]));
        assert_ok(bare->methods->get(bare, keys[i], strlen(keys[i]), &record));
        assert_int_equal(*(const char *)record.data, i + 1);
        record.release(record.pin);
    }
    unsigned before = backend_calls(f);
    assert_hit(get(f, "untagged"));
    assert_int_equal(backend_calls(f) - before, 1);
}

static void writes_of_an_unknown_tag_store_nothing(fixture *f) {
    reopen_with_tags(f);
    f->tap.notes_own_keys = true;
    invalidate_tag(f->cache, "a");
    expire_tag(f->cache, "b");
    assert_int_equal(f->tap.own_key_count, 0);
    if (f->kind & PEEKS)
        assert_int_equal(counters(f).entries, 0);
}

static int tag_with_the_key(xfetch_job *job, void *arg) {
    (void)arg;
    size_t size;
    const void *key = xfetch_job_key(job, &size);
    return (int)xfetch_job_tag(job, key, size);
}

static void storage_levels_off_when_tags_are_endless(fixture *f) {
    f->config.memory_bytes = 256 << 10;
    reopen_with_tags(f);
    f->origin.script = tag_with_the_key;
    long level = 0;
    for (size_t i = 1; i <= 20000; i++) {
        assert_recomputed(get(f, numbered(i).text));
        if (i % 3 == 0)
            (i % 2 ? invalidate_tag : expire_tag)(f->cache, numbered(i).text);
        if (i == 10000)
            level = f->hooks.live_bytes;
    }
    assert_in_range(f->hooks.live_bytes, 1, level + level / 4);
}

/* The journal is a head and a page here. */
static void keys_of_tags_expire_on_the_server(fixture *f) {
    f->config.now_ns = NULL;
    reopen_with_tags(f);
    assert_recomputed(get(f, "k#a#b#c"));
    expire_tag(f->cache, "b");
    long keys = 0, lasting = 0;
    for (test_server *const *server = backends_servers(); *server; server++) {
        static const char count[] =
            "EVAL \"local n = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do "
            "if redis.call('PTTL', key) < %s then n = n + 1 end end return n\" 0 %s*";
        key_prefix prefix = backends_prefix(f->space);
        keys += strtol(server_command(*server, count, "1e18", prefix.text) + 1, NULL, 10);
        lasting += strtol(server_command(*server, count, "0", prefix.text) + 1, NULL, 10);
    }
    assert_int_equal(keys, 6);
    assert_int_equal(lasting, 0);
}

/* ---- Bad input and limits ---- */

typedef struct one_tag {
    const void *data;
    size_t size;
    xfetch_status status;
} one_tag;

static int name_one_tag(xfetch_job *job, void *arg) {
    one_tag *tag = arg;
    tag->status = xfetch_job_tag(job, tag->data, tag->size);
    return 0;
}

static answer get_with_tag(fixture *f, const char *key, one_tag *tag) {
    f->origin.script = name_one_tag;
    f->origin.script_arg = tag;
    return get(f, key);
}

static void tag_is_any_bytes_up_to_the_key_limit(fixture *f) {
    static char longest[2][XFETCH_MAX_KEY_SIZE];
    longest[1][XFETCH_MAX_KEY_SIZE - 1] = 1;
    one_tag tags[] = {{.data = NULL, .size = 0},
                      {.data = "\0", .size = 1},
                      {.data = "\0\0", .size = 2},
                      {.data = "a b\r\n{*}%s\xff", .size = 11},
                      {.data = "\xff"
                               "xfetch:",
                       .size = 8},
                      {.data = longest[0], .size = XFETCH_MAX_KEY_SIZE},
                      {.data = longest[1], .size = XFETCH_MAX_KEY_SIZE}};
    reopen_with_tags(f);
    for (size_t i = 0; i < COUNT(tags); i++)
        assert_recomputed(get_with_tag(f, numbered(i).text, &tags[i]));
    for (size_t i = 0; i < COUNT(tags); i++) {
        assert_hit(peek(f, numbered(i).text));
        assert_ok(xfetch_invalidate_tag(f->cache, tags[i].data, tags[i].size));
        assert_status(peek(f, numbered(i).text), XFETCH_NOT_FOUND);
    }
}

static void bad_tag_is_refused_by_every_call_and_its_value_is_not_stored(fixture *f) {
    const one_tag bad[] = {{NULL, 1, XFETCH_INVALID},
                           {"a", XFETCH_MAX_KEY_SIZE + 1, XFETCH_TOO_LARGE},
                           {"a", SIZE_MAX, XFETCH_TOO_LARGE}};
    reopen_with_tags(f);
    xfetch_async *loop = open_loop(f);
    for (size_t i = 0; i < COUNT(bad); i++) {
        one_tag tag = {.data = bad[i].data, .size = bad[i].size};
        const xfetch_status statuses[] = {
            get_with_tag(f, numbered(i).text, &tag).status,
            xfetch_invalidate_tag(f->cache, tag.data, tag.size),
            xfetch_expire_tag(f->cache, tag.data, tag.size),
            xfetch_async_invalidate_tag(loop, tag.data, tag.size, ticket_done, NULL),
            xfetch_async_expire_tag(loop, tag.data, tag.size, ticket_done, NULL)};
        for (size_t j = 0; j < COUNT(statuses); j++)
            assert_int_equal(statuses[j], bad[i].status);
        assert_int_equal(tag.status, bad[i].status);
        assert_status(peek(f, numbered(i).text), XFETCH_NOT_FOUND);
    }
    const xfetch_status statuses[] = {xfetch_job_tag(NULL, "a", 1),
                                      xfetch_invalidate_tag(NULL, "a", 1),
                                      xfetch_expire_tag(NULL, "a", 1),
                                      xfetch_async_invalidate_tag(NULL, "a", 1, ticket_done, NULL),
                                      xfetch_async_expire_tag(loop, "a", 1, NULL, NULL)};
    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_int_equal(statuses[i], XFETCH_INVALID);
    xfetch_async_close(loop);
}

static void naming_a_tag_without_the_setting_is_invalid_and_the_log_says_why(fixture *f) {
    one_tag tag = {.data = "a", .size = 1};
    assert_status(get_with_tag(f, "k", &tag), XFETCH_INVALID);
    assert_int_equal(tag.status, XFETCH_INVALID);
    assert_true(hooks_logged(&f->hooks, "config.tags"));
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static int name_tags_twice(xfetch_job *job, void *count) {
    for (size_t i = 0; i < 2 * *(size_t *)count; i++) {
        key_name tag = numbered(i % *(size_t *)count);
        (void)xfetch_job_tag(job, tag.text, strlen(tag.text));
    }
    return 0;
}

static void value_carries_4096_tags_however_often_each_is_named(fixture *f) {
    reopen_with_tags(f);
    f->origin.script = name_tags_twice;
    f->origin.script_arg = &(size_t){MOST_TAGS};
    assert_value(get(f, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(get(f, "k"), "v1", XFETCH_FROM_CACHE);
    invalidate_tag(f->cache, numbered(MOST_TAGS - 1).text);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
}

static void value_with_more_tags_reaches_its_callers_and_is_counted_and_logged(fixture *f) {
    reopen_with_tags(f);
    f->origin.script = name_tags_twice;
    f->origin.script_arg = &(size_t){MOST_TAGS + 1};
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(finish(waiter), XFETCH_OK);
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    assert_int_equal(counters(f).tag_overflows, f->origin.calls);
    assert_true(hooks_logged(&f->hooks, "\"k\"") && hooks_logged(&f->hooks, "tags"));
}

static void *(*plain_allocate)(void *user, size_t size);
static atomic_long peak_bytes;

static void *allocate_and_note_peak(void *user, size_t size) {
    long live = ((hooks *)user)->live_bytes;
    if (live > peak_bytes)
        peak_bytes = live;
    return plain_allocate(user, size);
}

static int name_a_hundred_tags(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    for (size_t i = 0; i < count; i++) {
        for (size_t tag = 0; tag < 100; tag++)
            xfetch_job_tag(jobs[i], &tag, sizeof tag);
        xfetch_job_set(jobs[i], "v", 1);
    }
    return 0;
}

/* All at once, the reads of these tags would take over 40 MiB. */
static void batch_reads_its_tags_a_part_at_a_time(fixture *f) {
    static xfetch_item items[400];
    static size_t keys[COUNT(items)];
    plain_allocate = f->config.allocate;
    f->config.allocate = allocate_and_note_peak;
    reopen_with_tags(f);
    for (size_t pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < COUNT(items); i++) {
            keys[i] = i;
            items[i] = (xfetch_item){.key = &keys[i], .key_size = sizeof *keys};
        }
        /* The first key creates the tags, so that the others only read them. */
        xfetch_get_many(f->cache, items, 1, NULL, name_a_hundred_tags, NULL);
        xfetch_release(&items[0].value);
        xfetch_get_many(f->cache, items, COUNT(items), NULL, name_a_hundred_tags, NULL);
        for (size_t i = 0; i < COUNT(items); i++)
            assert_int_equal(answer_of(items[i].status, &items[i].value).source,
                             pass == 0 && i > 0 ? XFETCH_FROM_RECOMPUTE : XFETCH_FROM_CACHE);
    }
    assert_in_range(peak_bytes, 1, 32 << 20);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, invalidation_kills_every_value_with_the_tag_and_no_other),
        ON(ANY, tag_that_is_used_again_does_not_revive_older_values),
        ON(ANY, killed_value_is_no_fallback_and_no_previous_value),
        ON(ANY, tags_are_no_part_of_the_value),
        ON(ANY, not_found_carries_tags_too),
        ON(ANY, new_value_has_only_its_own_tags),
        ON(ANY, writes_of_a_key_reach_its_tagged_value_and_no_other),
        ON(ANY, tag_outlives_the_longest_value_that_carries_it),
        ON(SHARED, reading_and_invalidating_need_no_setting),
        ON(ANY, expired_tag_makes_values_stale_and_nobody_waits),
        ON(ANY, stale_window_starts_when_the_tag_or_the_value_expires),
        ON(ANY, each_key_of_a_batch_has_its_own_tags),
        ON(SHARED, batch_reads_its_tags_a_part_at_a_time),
        ON(ANY, background_refresh_follows_an_expired_tag_and_names_it_again),
        ON(ANY, schedule_replaces_a_value_whose_tag_is_dead),
        ON(ANY, event_loop_names_invalidates_and_expires_tags),
        ON(TAPPED, invalidation_costs_the_same_for_one_value_and_for_many),
        ON(REMOTE, tagged_hit_is_one_round_trip_once_the_key_is_known),
        ON(SHARED, untagged_value_stays_version_1_and_a_hit_one_read),
        ON(ANY, writes_of_an_unknown_tag_store_nothing),
        ON(SANITIZED ? 0 : MEMORY, storage_levels_off_when_tags_are_endless),
        ON(REDIS, keys_of_tags_expire_on_the_server),
        ON(ANY, tag_is_any_bytes_up_to_the_key_limit),
        ON(ANY, bad_tag_is_refused_by_every_call_and_its_value_is_not_stored),
        ON(ANY, naming_a_tag_without_the_setting_is_invalid_and_the_log_says_why),
        ON(ANY, value_carries_4096_tags_however_often_each_is_named),
        ON(ANY, value_with_more_tags_reaches_its_callers_and_is_counted_and_logged),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

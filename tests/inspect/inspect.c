/* xfetch_inspect, xfetch_list and xfetch_check, on every backend. The fixture's tap hides a
 * backend's methods for these, so the tests that need them run in real time, without it. */
#include "support/caller.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* On a server, real time passes too. */
#define assert_about(ms, expected) assert_in_range(ms, (expected)-SLACK_MS, (expected) + SLACK_MS)

enum {
    SLACK_MS = 5000,
    LISTS = MEMORY | SHM | REDIS,
    MANY = 150 /* more than a list reads at once */
};

static int copy_state(const xfetch_key_state *state, void *copy) {
    *(xfetch_key_state *)copy = *state;
    return 0;
}

static xfetch_key_state state_in(xfetch_cache *cache, const char *key) {
    xfetch_key_state state = {0};
    xfetch_status status = xfetch_inspect(cache, key, strlen(key), copy_state, &state);
    assert_int_equal(status, state.key ? XFETCH_OK : XFETCH_NOT_FOUND);
    return state;
}

static void value_is_described_through_its_life(fixture *f) {
    assert_null(state_in(f->cache, "key").key);
    f->policy.strategy = XFETCH_STALE;
    f->policy.stale_ms = 40000;
    f->origin.takes_ms = 30000;
    f->policy.recompute_ms = XFETCH_FOREVER;
    get(f, "key");
    advance_ms(f, 20000);
    xfetch_key_state state = state_in(f->cache, "key");
    assert_int_equal(state.freshness, XFETCH_KEY_FRESH);
    assert_true(state.size == 2 && !state.not_found && !state.held && !state.failures);
    assert_about(state.age_ms, 20000);
    assert_about(state.ttl_left_ms, TTL_MS - 20000);
    assert_int_equal(state.stale_left_ms, 40000);
    assert_about(state.recompute_us / 1000, 30000);

    expire(f, "key");
    advance_ms(f, 10000);
    state = state_in(f->cache, "key");
    assert_true(state.freshness == XFETCH_KEY_STALE && state.ttl_left_ms == 0);
    assert_about(state.stale_left_ms, 30000);

    advance_ms(f, 40000);
    state = state_in(f->cache, "key");
    assert_true(state.freshness == XFETCH_KEY_DEAD || state.freshness == XFETCH_KEY_ABSENT);
}

static void endless_and_not_found_results_are_told_apart(fixture *f) {
    f->policy.ttl_ms = XFETCH_FOREVER;
    set(f, "", "");
    xfetch_key_state state = state_in(f->cache, "");
    assert_true(state.ttl_left_ms == XFETCH_FOREVER && !state.not_found && !state.recompute_us);
    f->origin.not_found = true;
    get(f, "key");
    state = state_in(f->cache, "key");
    assert_true(state.not_found && state.freshness == XFETCH_KEY_FRESH);
}

static void inspecting_moves_no_counter(fixture *f) {
    set(f, "key", "value");
    xfetch_counters before = counters(f);
    state_in(f->cache, "key");
    state_in(f->cache, "other");
    xfetch_counters after = counters(f);
    assert_memory_equal(&before, &after, sizeof before);
}

/* Another process on a shared backend, and otherwise this one. */
static xfetch_cache *observer(fixture *f) {
    reopen_in_real_time(f);
    return f->kind & SHARED ? open_peer(f) : f->cache;
}

static void holder_is_named_while_it_recomputes(fixture *f) {
    xfetch_cache *cache = observer(f);
    caller *leader = start_leader(f, "key");
    assert_true(state_in(cache, "key").held);
    AWAIT(state_in(cache, "key").holder.held_ms > 0);
    xfetch_key_state state = state_in(cache, "key");
    char host[sizeof state.holder.host];
    assert_int_equal(gethostname(host, sizeof host), 0);
    assert_string_equal(state.holder.host, host);
    assert_int_equal(state.holder.pid, getpid());
    assert_int_equal(state.freshness, XFETCH_KEY_ABSENT);
    origin_let_go(&f->origin, 1);
    assert_value(finish(leader), "v1", XFETCH_FROM_RECOMPUTE);
    assert_false(state_in(cache, "key").held);
}

static void failure_shows_with_its_backoff(fixture *f) {
    xfetch_cache *cache = observer(f);
    f->policy.backoff_ms = 50000;
    f->origin.error = ORIGIN_ERROR;
    assert_origin_failed(get(f, "key"));
    xfetch_key_state state = state_in(cache, "key");
    assert_true(state.failures == 1 && state.error == ORIGIN_ERROR && !state.held);
    assert_about(state.backoff_ms, 50000);
}

static void damage_and_unstorable_results_are_named(fixture *f) {
    xfetch_backend *bare = open_bare_backend(f);
    static const char junk[64] = "junk";
    assert_int_equal(bare->methods->set(bare, "junk", 4, junk, sizeof junk, TTL_MS), XFETCH_OK);
    assert_int_equal(state_in(f->cache, "junk").freshness, XFETCH_KEY_DAMAGED);
    f->policy.ttl_ms = 0;
    get(f, "key");
    assert_int_equal(state_in(f->cache, "key").freshness, XFETCH_KEY_UNSTORABLE);
}

static int name_many_tags(xfetch_job *job, void *arg) {
    (void)arg;
    for (size_t i = 0; i < MANY; i++)
        xfetch_job_tag(job, numbered(i).text, strlen(numbered(i).text));
    return 0;
}

static int count_named_tags(const xfetch_key_state *state, void *count) {
    assert_int_equal(state->tag_count, MANY);
    for (size_t number = 0; number < MANY; number++) {
        key_name name = numbered(number);
        for (const xfetch_tag_state *tag = state->tags; tag < state->tags + MANY; tag++)
            *(size_t *)count += tag->name && tag->name_size == strlen(name.text) &&
                                memcmp(tag->name, name.text, tag->name_size) == 0;
    }
    return 0;
}

static size_t named_tags(fixture *f) {
    size_t count = 0;
    assert_int_equal(xfetch_inspect(f->cache, "key", 3, count_named_tags, &count), XFETCH_OK);
    return count;
}

static void tags_are_named_and_decide_the_state(fixture *f) {
    f->config.tags = 1;
    reopen_in_real_time(f);
    f->policy.strategy = XFETCH_STALE;
    f->origin.script = name_many_tags;
    get(f, "key");
    assert_int_equal(state_in(f->cache, "key").freshness, XFETCH_KEY_FRESH);
    assert_int_equal(named_tags(f), MANY);

    key_name tag = numbered(7);
    assert_int_equal(xfetch_expire_tag(f->cache, tag.text, strlen(tag.text)), XFETCH_OK);
    assert_int_equal(state_in(f->cache, "key").freshness, XFETCH_KEY_STALE);
    assert_int_equal(xfetch_invalidate_tag(f->cache, tag.text, strlen(tag.text)), XFETCH_OK);
    xfetch_key_state state = state_in(f->cache, "key");
    assert_true(state.freshness == XFETCH_KEY_DEAD && !state.ttl_left_ms && !state.stale_left_ms);
    assert_int_equal(named_tags(f), MANY - 1);
}

typedef struct census {
    xfetch_cache *cache;
    unsigned visits, stop_at;
    bool seen[MANY];
} census;

/* It also calls the cache, as a visitor may. */
static int count_and_invalidate(const xfetch_key_state *state, void *arg) {
    census *c = arg;
    char key[16] = "";
    assert_in_range(state->key_size, 3, sizeof key - 1);
    memcpy(key, state->key, state->key_size);
    assert_memory_equal(key, "a*", 2);
    assert_int_equal(state->size, state->key_size);
    c->seen[strtoul(key + 2, NULL, 10)] = true;
    assert_int_equal(xfetch_invalidate(c->cache, key, state->key_size), XFETCH_OK);
    return ++c->visits == c->stop_at;
}

static void list_visits_each_key_under_a_prefix_until_told_to_stop(fixture *f) {
    reopen_in_real_time(f);
    set(f, "a", "shorter than the prefix");
    set(f, "ab1", "matches it only as a pattern");
    for (unsigned i = 0; i < MANY; i++) {
        char key[16];
        snprintf(key, sizeof key, "a*%u", i);
        set(f, key, key);
    }
    census c = {f->cache, .stop_at = 3};
    assert_int_equal(xfetch_list(f->cache, "a*", 2, count_and_invalidate, &c), XFETCH_OK);
    assert_int_equal(c.visits, 3);
    assert_int_equal(xfetch_list(f->cache, "a*", 2, count_and_invalidate, &c), XFETCH_OK);
    assert_null(memchr(c.seen, false, sizeof c.seen));
}

static int add_key_sizes(const xfetch_key_state *state, void *sum) {
    *(size_t *)sum += state->key_size;
    return 0;
}

static void list_carries_the_longest_keys(fixture *f) {
    reopen_in_real_time(f);
    static char key[XFETCH_MAX_KEY_SIZE];
    for (key[0] = 0; key[0] < 3; key[0]++)
        assert_int_equal(xfetch_set(f->cache, key, sizeof key, NULL, "", 0), XFETCH_OK);
    size_t sum = 0;
    assert_int_equal(xfetch_list(f->cache, NULL, 0, add_key_sizes, &sum), XFETCH_OK);
    assert_int_equal(sum, 3 * sizeof key);
}

static void list_is_unsupported_without_the_method(fixture *f) {
    reopen_in_real_time(f);
    assert_int_equal(xfetch_list(f->cache, NULL, 0, copy_state, NULL), XFETCH_UNSUPPORTED);
}

static void note_error(xfetch_log_level level, const char *topic, const char *message, void *arg) {
    assert_true(topic[0] && message[0] && !strchr(message, '\n'));
    if (level == XFETCH_LOG_ERROR && !*(char *)arg)
        snprintf(arg, 32, "%s", topic);
}

static void assert_check_blames(fixture *f, const char *expected_topic) {
    char topic[32] = "";
    assert_int_equal(xfetch_check(f->cache, note_error, topic),
                     expected_topic[0] ? XFETCH_BACKEND_FAILED : XFETCH_OK);
    assert_string_equal(topic, expected_topic);
}

static void check_passes_on_a_sound_backend(fixture *f) {
    reopen_in_real_time(f);
    assert_check_blames(f, "");
}

static void failing_backend_is_reported(fixture *f) {
    f->tap.writes_fail = true;
    assert_check_blames(f, "writing");
    f->tap.down = true;
    assert_check_blames(f, "reading");
    assert_int_equal(xfetch_inspect(f->cache, "key", 3, copy_state, NULL), XFETCH_BACKEND_FAILED);
}

static void bad_arguments_are_refused(fixture *f) {
    assert_int_equal(xfetch_inspect(NULL, "k", 1, copy_state, NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_inspect(f->cache, NULL, 1, copy_state, NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_inspect(f->cache, "k", 1, NULL, NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_list(f->cache, "", XFETCH_MAX_KEY_SIZE + 1, copy_state, NULL),
                     XFETCH_TOO_LARGE);
    assert_int_equal(xfetch_check(f->cache, NULL, NULL), XFETCH_INVALID);
    assert_int_equal(xfetch_check(NULL, note_error, NULL), XFETCH_INVALID);
}

int main(int argc, char **argv) {
    static const behaviour tests[] = {
        ON(ANY, value_is_described_through_its_life),
        ON(ANY, endless_and_not_found_results_are_told_apart),
        ON(ANY, inspecting_moves_no_counter),
        ON(ANY, holder_is_named_while_it_recomputes),
        ON(ANY, failure_shows_with_its_backoff),
        ON(SHARED, damage_and_unstorable_results_are_named),
        ON(ANY, tags_are_named_and_decide_the_state),
        ON(LISTS, list_visits_each_key_under_a_prefix_until_told_to_stop),
        ON(LISTS, list_carries_the_longest_keys),
        ON(MEMCACHED | PLAIN, list_is_unsupported_without_the_method),
        ON(ANY, check_passes_on_a_sound_backend),
        ON(TAPPED, failing_backend_is_reported),
        ON(MEMORY, bad_arguments_are_refused),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

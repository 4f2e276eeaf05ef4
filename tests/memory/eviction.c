/* What goes to make room, and who does the work, when several threads have written. */
#include "memory/numbered.h"
#include "support/hooks.h"
#include "support/latch.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    VALUE_SIZE = 1000
};

typedef struct scene {
    hooks hooks; /* first, so that the hooks' `user` is the scene too */
    xfetch_config config;
    xfetch_cache *cache;
    xfetch_policy brief;
    helper *other;
    uint32_t first, count; /* what the other thread is to store */
    const xfetch_policy *policy;
    xfetch_status status;
    void (*deallocate)(void *user, void *memory);
    latch freeing;
} scene;

static void deallocate_at_latch(void *user, void *memory) {
    scene *s = user;
    latch_pass(&s->freeing);
    s->deallocate(user, memory);
}

static int set_up(void **state) {
    scene *s = calloc(1, sizeof *s);
    *state = s;
    s->config = (xfetch_config)XFETCH_CONFIG_INIT;
    hooks_install(&s->hooks, &s->config);
    s->deallocate = s->config.deallocate;
    s->config.deallocate = deallocate_at_latch;
    s->brief = (xfetch_policy)XFETCH_POLICY_INIT;
    s->brief.ttl_ms = 10;
    s->other = start_helper();
    return 0;
}

static int tear_down(void **state) {
    scene *s = *state;
    end_helper(s->other);
    xfetch_close(s->cache);
    long leaked = atomic_load(&s->hooks.live_blocks);
    free(s);
    return leaked != 0;
}

static scene *open_scene(void **state, size_t bytes, size_t entries) {
    scene *s = *state;
    xfetch_close(s->cache);
    s->config.memory_bytes = bytes;
    s->config.memory_entries = entries;
    s->cache = open_cache(&s->config);
    return s;
}

static void store_task(void *arg) {
    scene *s = arg;
    s->status = store_many(s->cache, s->first, s->count, VALUE_SIZE, s->policy);
}

static void store_there(scene *s, uint32_t first, uint32_t count, const xfetch_policy *policy) {
    s->first = first;
    s->count = count;
    s->policy = policy;
    run_on(s->other, store_task, s);
    assert_int_equal(s->status, XFETCH_OK);
}

static void store_here(scene *s, uint32_t first, uint32_t count, const xfetch_policy *policy) {
    assert_int_equal(store_many(s->cache, first, count, VALUE_SIZE, policy), XFETCH_OK);
}

/* ---- Dead entries ---- */

/* Keys below 5,000 last and the next 5,000 are brief. They come in runs of `run`, live ones first.
 */
static void assert_the_dead_go_first(scene *s, uint32_t run, bool elsewhere) {
    for (uint32_t first = 0; first < 5000; first += run) {
        store_here(s, first, run, NULL);
        (elsewhere ? store_there : store_here)(s, 5000 + first, run, &s->brief);
    }
    assert_int_equal(counters_of(s->cache).entries, 10000);
    hooks_advance_ns(&s->hooks, 10 * MS);
    store_here(s, 10000, 4000, NULL);
    assert_int_equal(count_found(s->cache, 0, 5000), 5000);
    assert_int_equal(count_found(s->cache, 10000, 4000), 4000);
    assert_int_equal(counters_of(s->cache).entries, 9000);
}

static void dead_entries_go_before_live_ones_wherever_they_lie(void **state) {
    assert_the_dead_go_first(open_scene(state, SIZE_MAX, 10000), 5000, false);
    assert_the_dead_go_first(open_scene(state, SIZE_MAX, 10000), 1, false);
    assert_the_dead_go_first(open_scene(state, 11 * MIB, 0), 5000, false);
}

static void dead_entries_of_an_idle_thread_go_before_live_ones(void **state) {
    assert_the_dead_go_first(open_scene(state, SIZE_MAX, 10000), 5000, true);
}

static void a_few_dead_entries_among_many_go_first(void **state) {
    scene *s = open_scene(state, SIZE_MAX, 10000);
    for (uint32_t i = 0; i < 10; i++) {
        store_here(s, i * 999, 999, NULL);
        store_here(s, 20000 + i, 1, &s->brief);
    }
    hooks_advance_ns(&s->hooks, 10 * MS);
    store_here(s, 9990, 10, NULL);
    assert_int_equal(count_found(s->cache, 0, 10000), 10000);
}

static void dead_entries_leave_a_cache_that_is_not_full(void **state) {
    scene *s = open_scene(state, SIZE_MAX, 0);
    store_there(s, 1, 5000, &s->brief);
    hooks_advance_ns(&s->hooks, 10 * MS);
    for (int i = 0; i < 200; i++)
        store_here(s, 0, 1, NULL);
    assert_int_equal(counters_of(s->cache).entries, 1);
}

static void dead_entries_make_room_for_a_large_value(void **state) {
    scene *s = open_scene(state, 11 * MIB, 0);
    store_here(s, 0, 5000, NULL);
    store_here(s, 5000, 5000, &s->brief);
    hooks_advance_ns(&s->hooks, 10 * MS);
    void *value = calloc(4, MIB);
    assert_int_equal(xfetch_set(s->cache, "large", 5, NULL, value, 4 * MIB), XFETCH_OK);
    free(value);
    assert_int_equal(count_found(s->cache, 0, 5000), 5000);
}

static void dead_entries_are_not_counted_in_a_cache_that_is_only_read(void **state) {
    scene *s = open_scene(state, SIZE_MAX, 0);
    store_here(s, 0, 10, NULL);
    store_there(s, 10, 10000, &s->brief);
    store_here(s, 10010, 10000, &s->brief);
    uint64_t bytes = counters_of(s->cache).bytes;
    hooks_advance_ns(&s->hooks, 10 * MS);
    assert_int_equal(counters_of(s->cache).entries, 10);
    assert_true(counters_of(s->cache).bytes < bytes / 20);
}

/* ---- Tags and costs ---- */

typedef struct recipe {
    scene *scene;
    const char *tag;
    uint64_t cost_ms;
    size_t computed;
} recipe;

static int compute(xfetch_job *job, void *arg) {
    recipe *r = arg;
    r->computed++;
    hooks_advance_ns(&r->scene->hooks, r->cost_ms * MS);
    if (r->tag)
        xfetch_job_tag(job, r->tag, strlen(r->tag));
    return xfetch_job_set(job, "value", 5) != XFETCH_OK;
}

/* Gets some keys, and returns how many had to be computed. */
static size_t get_many(recipe r, uint32_t first, uint32_t count) {
    xfetch_policy lasting = XFETCH_POLICY_INIT;
    lasting.ttl_ms = XFETCH_FOREVER;
    for (uint32_t key = first; key < first + count; key++) {
        xfetch_value value;
        assert_int_equal(
            xfetch_get(r.scene->cache, &key, sizeof key, &lasting, compute, &r, &value), XFETCH_OK);
        xfetch_release(&value);
    }
    return r.computed;
}

static void use_twice(recipe r, uint32_t first, uint32_t count) {
    for (uint32_t key = first; key < first + count; key++)
        assert_int_equal(get_many(r, key, 1) + get_many(r, key, 1), 1);
}

static scene *open_with_tags(void **state, size_t entries) {
    ((scene *)*state)->config.tags = 1;
    return open_scene(state, SIZE_MAX, entries);
}

static void values_that_a_tag_killed_go_before_live_ones(void **state) {
    static const uint32_t runs[] = {500, 1};
    for (size_t i = 0; i < COUNT(runs); i++) {
        scene *s = open_with_tags(state, 10000);
        recipe live = {s, .tag = "live"}, doomed = {s, .tag = "doomed"}, plain = {s, .tag = NULL};
        for (uint32_t first = 0; first < 5000; first += runs[i]) {
            get_many(live, first, runs[i]);
            get_many(doomed, 5000 + first, first < 4500 ? runs[i] : 0);
        }
        assert_int_equal(xfetch_invalidate_tag(s->cache, "doomed", 6), XFETCH_OK);
        get_many(plain, 10000, 4000);
        assert_int_equal(get_many(live, 0, 5000) + get_many(plain, 10000, 4000), 0);
    }
}

/* The main queue goes round many times, since the other keys are used too. */
static void a_value_in_use_keeps_the_key_of_its_tag(void **state) {
    scene *s = open_with_tags(state, 1000);
    recipe tagged = {s, .tag = "kept"}, plain = {s, .tag = NULL};
    use_twice(plain, 20000, 2000);
    assert_int_equal(get_many(tagged, 0, 1), 1);
    for (uint32_t first = 1; first < 20000; first += 20) {
        assert_int_equal(get_many(tagged, 0, 1), 0);
        use_twice(plain, first, 20);
    }
    assert_int_equal(xfetch_invalidate_tag(s->cache, "other", 5), XFETCH_OK);
    assert_int_equal(get_many(tagged, 0, 1), 0);
}

/* How many of 50 unused keys that took `cost_ms` are gone after many cheap ones. */
static size_t lost_among_cheap_keys(void **state, uint64_t cost_ms, const char *tag) {
    scene *s = open_with_tags(state, 1000);
    recipe cheap = {s, .cost_ms = 1}, other = {s, tag, .cost_ms = cost_ms};
    get_many(cheap, 1000, 3000);
    get_many(other, 0, 50);
    use_twice(cheap, 4000, 3000);
    return get_many(other, 0, 50);
}

static void a_value_that_took_long_to_compute_outlasts_cheap_ones(void **state) {
    assert_int_equal(lost_among_cheap_keys(state, 1, NULL), 50);
    assert_int_equal(lost_among_cheap_keys(state, 100, NULL), 0);
    assert_int_equal(lost_among_cheap_keys(state, 100, "tag"), 0);
}

/* ---- One order for all threads ---- */

static void an_idle_thread_keeps_its_used_entries_and_loses_the_rest(void **state) {
    scene *s = open_scene(state, SIZE_MAX, 4000);
    store_there(s, 0, 4000, NULL);
    assert_int_equal(count_found(s->cache, 0, 1000), 1000);
    store_here(s, 4000, 12000, NULL);
    assert_int_equal(count_found(s->cache, 0, 1000), 1000);
    assert_int_equal(count_found(s->cache, 1000, 3000), 0);
    /* A new key may be mistaken for one that was evicted lately, and so outstay a newer one. */
    assert_in_range(count_found(s->cache, 13000, 3000), 2990, 3000);
}

static void a_thread_that_seldom_writes_does_not_evict_its_own_new_entries(void **state) {
    scene *s = open_scene(state, SIZE_MAX, 4000);
    store_here(s, 1000, 8000, NULL);
    for (uint32_t i = 0; i < 20; i++) {
        store_there(s, i, 1, NULL);
        store_here(s, 10000 + 50 * i, 50, NULL);
    }
    assert_int_equal(count_found(s->cache, 0, 20), 20);
}

/* ---- A huge set ---- */

static void *set_huge_value(void *arg) {
    scene *s = arg;
    void *value = calloc(10, MIB);
    s->status = xfetch_set(s->cache, "huge", 4, NULL, value, 10 * MIB);
    free(value);
    return NULL;
}

/* It is stopped where it first frees memory. It must hold no lock there, must have evicted only a
 * little so far, and must not leave the rest of that work to others. */
static void a_huge_set_does_not_hold_up_other_writers(void **state) {
    scene *s = open_scene(state, 16 * MIB, 0);
    store_here(s, 0, 16000, NULL);
    uint64_t before = counters_of(s->cache).evictions;
    latch_arm(&s->freeing);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, set_huge_value, s), 0);
    latch_await_arrival(&s->freeing);
    store_here(s, 20000, 100, NULL);
    store_there(s, 21000, 100, NULL);
    assert_int_equal(discard(s->cache, 20000), XFETCH_OK);
    uint64_t evicted = counters_of(s->cache).evictions - before;
    latch_open(&s->freeing);
    pthread_join(thread, NULL);

    assert_in_range(evicted, 100, 2000);
    assert_int_equal(s->status, XFETCH_OK);
    assert_in_range(counters_of(s->cache).bytes, 15 * MIB, 16 * MIB);
    assert_true(counters_of(s->cache).evictions - before > 9000);
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENE_TEST(dead_entries_go_before_live_ones_wherever_they_lie),
        SCENE_TEST(dead_entries_of_an_idle_thread_go_before_live_ones),
        SCENE_TEST(a_few_dead_entries_among_many_go_first),
        SCENE_TEST(dead_entries_leave_a_cache_that_is_not_full),
        SCENE_TEST(dead_entries_make_room_for_a_large_value),
        SCENE_TEST(dead_entries_are_not_counted_in_a_cache_that_is_only_read),
        SCENE_TEST(values_that_a_tag_killed_go_before_live_ones),
        SCENE_TEST(a_value_in_use_keeps_the_key_of_its_tag),
        SCENE_TEST(a_value_that_took_long_to_compute_outlasts_cheap_ones),
        SCENE_TEST(an_idle_thread_keeps_its_used_entries_and_loses_the_rest),
        SCENE_TEST(a_thread_that_seldom_writes_does_not_evict_its_own_new_entries),
        SCENE_TEST(a_huge_set_does_not_hold_up_other_writers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

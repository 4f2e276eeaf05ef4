/* The memory backend on one thread: against a model, its bounds, and what it chooses to evict. */
#include "memory/numbered.h"
#include "support/hooks.h"
#include "support/latch.h"

#include <stdlib.h>

enum {
    KEYS = 4000,
    OPERATIONS = 15000
};

/* A cache with a counting allocator, and the latest version stored under each key. */
typedef struct bench {
    hooks hooks;
    xfetch_config config;
    xfetch_cache *cache;
    uint32_t versions[KEYS], last_version;
    size_t stored;
} bench;

static int set_up(void **state) {
    bench *b = *state = calloc(1, sizeof *b);
    b->config = (xfetch_config)XFETCH_CONFIG_INIT;
    hooks_install(&b->hooks, &b->config);
    return 0;
}

static int tear_down(void **state) {
    bench *b = *state;
    xfetch_close(b->cache);
    long leaked = atomic_load(&b->hooks.live_blocks);
    free(b);
    return leaked != 0;
}

static bench *open_bench(void **state, size_t bytes, size_t entries) {
    bench *b = *state;
    b->config.memory_bytes = bytes;
    b->config.memory_entries = entries;
    b->cache = open_cache(&b->config);
    return b;
}

/* Hits are served inline only on the real clock. */
static void use_the_real_clock(void **state) {
    ((bench *)*state)->config.now_ns = NULL;
}

static void store_range(bench *b, uint32_t first, uint32_t count, const xfetch_policy *policy) {
    assert_int_equal(store_many(b->cache, first, count, 100, policy), XFETCH_OK);
}

/* ---- The model ---- */

static void note(bench *b, uint32_t number, uint32_t version) {
    b->stored -= b->versions[number] != ABSENT;
    b->stored += version != ABSENT;
    b->versions[number] = version;
}

/* A key that has been seen missing is noted as such, so it may not come back either. */
static void check_key(bench *b, uint32_t number, route way, bool may_forget) {
    uint32_t found = look(b->cache, number, way);
    if (found == ABSENT && may_forget)
        note(b, number, ABSENT);
    assert_int_equal(found, b->versions[number]);
}

static void operate(bench *b, uint64_t *seed, bool may_forget) {
    uint32_t number = pick(seed, pick(seed, 2) ? KEYS : 50), choice = pick(seed, 10);
    if (choice < 4) {
        size_t size = SMALLEST_VALUE + pick(seed, pick(seed, 40) ? 100 : 8000);
        assert_int_equal(store(b->cache, number, ++b->last_version, size, NULL), XFETCH_OK);
        note(b, number, b->last_version);
        check_key(b, number, BY_PEEK, false);
    } else if (choice < 5) {
        assert_int_equal(discard(b->cache, number), XFETCH_OK);
        note(b, number, ABSENT);
    } else {
        check_key(b, number, choice % 2 ? BY_GET : BY_PEEK, may_forget);
    }
}

static xfetch_counters run_model(bench *b, uint64_t seed, bool may_forget) {
    size_t most_entries = b->config.memory_entries ? b->config.memory_entries : KEYS;
    for (size_t i = 0; i < OPERATIONS; i++) {
        operate(b, &seed, may_forget);
        if (i % 64 == 0) {
            xfetch_counters counters = counters_of(b->cache);
            assert_in_range(counters.bytes, 0, b->config.memory_bytes);
            assert_in_range(counters.entries, may_forget ? 0 : b->stored, most_entries);
        }
    }
    for (uint32_t number = 0; number < KEYS; number++)
        check_key(b, number, BY_GET, may_forget);
    xfetch_counters counters = counters_of(b->cache);
    assert_int_equal(counters.entries, b->stored);
    return counters;
}

static void unbounded_cache_matches_the_model_exactly(void **state) {
    use_the_real_clock(state);
    assert_int_equal(run_model(open_bench(state, SIZE_MAX, 0), 1, false).evictions, 0);
}

static void cache_bounded_by_bytes_only_ever_forgets(void **state) {
    use_the_real_clock(state);
    xfetch_counters counters = run_model(open_bench(state, 256 << 10, 0), 2, true);
    assert_true(counters.evictions > 0 && counters.bytes > 200 << 10);
}

static void cache_bounded_by_entries_only_ever_forgets(void **state) {
    xfetch_counters counters = run_model(open_bench(state, SIZE_MAX, 1000), 3, true);
    assert_true(counters.evictions > 0 && counters.entries > 950);
}

static void cache_of_one_entry_keeps_the_latest(void **state) {
    assert_in_range(run_model(open_bench(state, 9000, 1), 4, true).entries, 0, 1);
}

/* ---- Bounds ---- */

static void bounds_hold_after_every_write(void **state) {
    bench *b = open_bench(state, 100 << 10, 700);
    uint64_t seed = 5;
    for (uint32_t i = 0; i < 3000; i++) {
        /* Small values meet one bound and grow the index; then large ones meet the other. */
        size_t size = SMALLEST_VALUE + (i / 1000 % 2 ? pick(&seed, 4000) : 0);
        assert_int_equal(store(b->cache, pick(&seed, 2000), 1, size, NULL), XFETCH_OK);
        xfetch_counters counters = counters_of(b->cache);
        assert_in_range(counters.bytes, size, b->config.memory_bytes);
        assert_in_range(counters.entries, 1, b->config.memory_entries);
    }
}

static void evicted_entries_are_freed(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 100);
    store_range(b, 0, 1000, NULL);
    long blocks = atomic_load(&b->hooks.live_blocks);
    store_range(b, 1000, 10000, NULL);
    assert_in_range(atomic_load(&b->hooks.live_blocks), 1, blocks + 1);
}

static void value_over_the_bound_removes_only_its_own_key(void **state) {
    bench *b = open_bench(state, 4096, 0);
    store_range(b, 0, 5, NULL);
    assert_int_equal(store(b->cache, 0, 2, 4096, NULL), XFETCH_TOO_LARGE);
    assert_int_equal(look(b->cache, 0, BY_PEEK), ABSENT);
    assert_int_equal(count_found(b->cache, 1, 4), 4);
}

static void failed_allocation_while_growing_loses_nothing(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 0);
    for (uint32_t number = 0; number < 1000; number++) {
        xfetch_status status;
        for (long nth = 1;; nth++) {
            fuse_set(&b->hooks.allocation, nth, true);
            status = store(b->cache, number, 1, 100, NULL);
            if (!fuse_clear(&b->hooks.allocation) || status != XFETCH_NO_MEMORY)
                break;
            assert_int_equal(look(b->cache, number, BY_PEEK), ABSENT);
        }
        assert_int_equal(status, XFETCH_OK);
    }
    assert_int_equal(count_found(b->cache, 0, 1000), 1000);
}

/* ---- Eviction ---- */

static void dead_entries_go_before_live_ones(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 300);
    xfetch_policy brief = XFETCH_POLICY_INIT;
    brief.ttl_ms = 10;
    store_range(b, 0, 200, NULL);
    store_range(b, 200, 100, &brief);
    /* The live ones are now both the oldest and the least used. */
    assert_int_equal(count_found(b->cache, 200, 100), 100);
    hooks_advance_ns(&b->hooks, 10 * MS);
    store_range(b, 300, 100, NULL);
    assert_int_equal(count_found(b->cache, 0, 400), 300);
}

static void entry_inside_its_stale_window_is_not_dead(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 20);
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = 10;
    policy.stale_if_error_ms = 1000;
    store_range(b, 0, 19, NULL);
    store_range(b, 19, 1, &policy);
    hooks_advance_ns(&b->hooks, 500 * MS);
    store_range(b, 20, 1, NULL);
    assert_int_equal(count_found(b->cache, 0, 19), 18);
}

static void scan_does_not_flush_the_hot_set(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 1000);
    store_range(b, 0, 500, NULL);
    assert_int_equal(count_found(b->cache, 0, 500), 500);
    assert_int_equal(count_found(b->cache, 0, 500), 500);
    store_range(b, 1000, 4000, NULL);
    assert_int_equal(count_found(b->cache, 0, 500), 500);
}

static void key_that_returns_soon_after_eviction_survives_a_scan(void **state) {
    bench *b = open_bench(state, SIZE_MAX, 1000);
    store_range(b, 0, 1100, NULL);
    assert_int_equal(count_found(b->cache, 0, 100), 0);
    store_range(b, 0, 100, NULL);
    store_range(b, 2000, 3000, NULL);
    assert_in_range(count_found(b->cache, 0, 100), 90, 100);
}

/* ---- Hits ---- */

static void hits_allocate_nothing_and_share_one_copy(void **state) {
    use_the_real_clock(state);
    bench *b = open_bench(state, SIZE_MAX, 0);
    store_range(b, 7, 1, NULL);
    long allocations = atomic_load(&b->hooks.allocations);
    xfetch_value held[100];
    for (size_t i = 0; i < COUNT(held); i++) {
        assert_int_equal(hold(b->cache, 7, i % 2 ? BY_PEEK : BY_GET, &held[i]), 1);
        assert_ptr_equal(held[i].data, held[0].data);
    }
    for (size_t i = 0; i < COUNT(held); i++)
        xfetch_release(&held[i]);
    assert_int_equal(atomic_load(&b->hooks.allocations), allocations);
}

static void held_value_keeps_at_most_one_allocation_past_close(void **state) {
    use_the_real_clock(state);
    bench *b = open_bench(state, SIZE_MAX, 10);
    xfetch_value held[40];
    for (uint32_t i = 0; i < COUNT(held); i++) {
        store_range(b, i, 1, NULL);
        assert_int_equal(hold(b->cache, i, BY_GET, &held[i]), 1);
        store_range(b, 100 + 50 * i, 50, NULL);
    }
    xfetch_close(b->cache);
    b->cache = NULL;
    for (uint32_t i = 0; i < COUNT(held); i++) {
        long entries = (long)(COUNT(held) - i);
        assert_in_range(atomic_load(&b->hooks.live_blocks), 2, entries + 2);
        assert_int_equal(version_in(&held[i], i), 1);
        xfetch_release(&held[i]);
    }
}

#define BENCH_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        BENCH_TEST(unbounded_cache_matches_the_model_exactly),
        BENCH_TEST(cache_bounded_by_bytes_only_ever_forgets),
        BENCH_TEST(cache_bounded_by_entries_only_ever_forgets),
        BENCH_TEST(cache_of_one_entry_keeps_the_latest),
        BENCH_TEST(bounds_hold_after_every_write),
        BENCH_TEST(evicted_entries_are_freed),
        BENCH_TEST(value_over_the_bound_removes_only_its_own_key),
        BENCH_TEST(failed_allocation_while_growing_loses_nothing),
        BENCH_TEST(dead_entries_go_before_live_ones),
        BENCH_TEST(entry_inside_its_stale_window_is_not_dead),
        BENCH_TEST(scan_does_not_flush_the_hot_set),
        BENCH_TEST(key_that_returns_soon_after_eviction_survives_a_scan),
        BENCH_TEST(hits_allocate_nothing_and_share_one_copy),
        BENCH_TEST(held_value_keeps_at_most_one_allocation_past_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

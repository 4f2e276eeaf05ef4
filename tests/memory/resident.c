/* `memory_bytes` bounds what the kernel counts: the peak of resident memory stays within a quarter
 * above it. Each pattern runs in a process of its own, with the default allocator. */
#include "base/random.h"
#include "memory/numbered.h"
#include "support/process.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
    THREADS = 16,
    LARGEST = 8 * MIB
};

static xfetch_cache *cache;
static size_t bound;
static helper *helpers[THREADS];
static atomic_uint next_key;
static char source[LARGEST]; /* never written, so never resident */

static size_t status_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "re");
    assert_non_null(status);
    char line[256];
    size_t kib = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtoul(line + strlen(field), NULL, 10);
    assert_int_equal(fclose(status), 0);
    return kib * KIB;
}

/* ---- Writers ---- */

typedef struct writing {
    size_t bytes; /* in all */
    size_t least, most;
    unsigned keep_every; /* reads every nth value again and again; or 0 */
    uint64_t seed;
} writing;

static int fill(xfetch_job *job, void *size) {
    void *value = xfetch_job_reserve(job, *(size_t *)size);
    if (value)
        memset(value, 'v', *(size_t *)size);
    return 0;
}

static void get(uint32_t key, size_t size) {
    xfetch_value value;
    assert_int_equal(xfetch_get(cache, &key, sizeof key, NULL, fill, &size, &value), XFETCH_OK);
    xfetch_release(&value);
}

/* Sizes are spread evenly over the orders of magnitude. Half are set, and half recomputed. */
static void write_values(void *arg) {
    writing w = *(writing *)arg;
    for (size_t written = 0; written < w.bytes;) {
        double draw = xf_random_unit(xf_random_next(&w.seed));
        size_t size = (size_t)((double)w.least * pow((double)w.most / (double)w.least, draw));
        uint32_t key = atomic_fetch_add(&next_key, 1);
        if (key % 2)
            get(key, size);
        else
            assert_int_equal(xfetch_set(cache, &key, sizeof key, NULL, source, size), XFETCH_OK);
        for (int use = 0; use < 3 && w.keep_every && key % w.keep_every == 0; use++)
            get(key, size);
        written += size + 100;
    }
}

static void *write_on_thread(void *arg) {
    write_values(arg);
    return NULL;
}

/* ---- Patterns ---- */

static void take_turns(writing w) {
    for (size_t i = 0; i < THREADS || i * w.bytes < 2 * bound; i++) {
        w.seed = i;
        run_on(helpers[i % THREADS], write_values, &w);
    }
}

static void turns_of_a_share(size_t percent) {
    take_turns((writing){.bytes = bound / 100 * percent, .least = KIB, .most = KIB});
}

static void turns_with_large_values(size_t size) {
    take_turns((writing){.bytes = bound / 4, .least = size / 2, .most = size});
}

/* The entries that stay in use lie scattered over all the memory that the last size had. */
static void changing_sizes(size_t keep_every) {
    static const size_t sizes[] = {300, 5000, 200 * KIB, 1000, 40 * KIB, MIB, 500};
    for (size_t i = 0; i < COUNT(sizes); i++)
        run_on(helpers[i], write_values,
               &(writing){bound, sizes[i], sizes[i], (unsigned)keep_every, i});
}

static void all_at_once(size_t most) {
    pthread_t threads[THREADS];
    writing each[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        each[i] = (writing){bound / 4, 16, most, 10, i};
        assert_int_equal(pthread_create(&threads[i], NULL, write_on_thread, &each[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static int fail_always(xfetch_job *job, void *unused) {
    (void)job;
    (void)unused;
    return 1;
}

static void failures_in_a_full_cache(size_t count) {
    write_values(&(writing){.bytes = bound, .least = KIB, .most = KIB});
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.backoff_ms = 3600000;
    for (uint64_t key = 0; key < count; key++) {
        xfetch_value value;
        assert_int_equal(xfetch_get(cache, &key, sizeof key, &policy, fail_always, NULL, &value),
                         XFETCH_RECOMPUTE_FAILED);
    }
}

/* ---- The measure ---- */

/* A thread's stack and its first use of malloc are not the cache's. */
static void warm_up(void *unused) {
    (void)unused;
    volatile char stack[16 * KIB];
    for (size_t i = 0; i < sizeof stack; i += KIB)
        stack[i] = 1;
    void *volatile block = malloc(1);
    free(block);
}

static void assert_bound_holds(size_t memory_bytes, void (*pattern)(size_t), size_t argument) {
    assert_int_equal(fflush(stdout), 0);
    pid_t child = start_child();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        for (size_t i = 0; i < THREADS; i++) {
            helpers[i] = start_helper();
            run_on(helpers[i], warm_up, NULL);
        }
        size_t before = status_bytes("RssAnon:");
        xfetch_config config = XFETCH_CONFIG_INIT;
        config.memory_bytes = bound = memory_bytes;
        cache = open_cache(&config);
        pattern(argument);
        /* The kernel's peak includes the code that has been read in by now. */
        size_t peak = status_bytes("VmHWM:") - status_bytes("RssFile:") - before;
        print_message("%zu: %.2f of the bound\n", argument, (double)peak / (double)bound);
        assert_in_range(peak, bound / 10 * 9, bound / 4 * 5);
        assert_in_range(counters_of(cache).bytes, bound / 4 * 3, bound);
        assert_int_equal(fflush(stdout), 0);
        end_child();
    }
    assert_child_passed(child);
}

static void threads_that_take_turns_stay_within_the_bound(void **state) {
    (void)state;
    static const size_t percents[] = {1, 10, 25, 100};
    for (size_t i = 0; i < COUNT(percents); i++)
        assert_bound_holds(64 * MIB, turns_of_a_share, percents[i]);
}

static void large_values_leave_nothing_behind_in_their_threads(void **state) {
    (void)state;
    assert_bound_holds(64 * MIB, turns_with_large_values, 100 * KIB);
    assert_bound_holds(64 * MIB, turns_with_large_values, MIB);
    assert_bound_holds(64 * MIB, turns_with_large_values, LARGEST / 2);
}

static void sizes_that_change_stay_within_the_bound(void **state) {
    (void)state;
    assert_bound_holds(32 * MIB, changing_sizes, 10);
}

static void threads_that_write_all_sizes_at_once_stay_within_the_bound(void **state) {
    (void)state;
    assert_bound_holds(64 * MIB, all_at_once, 256 * KIB);
}

static void half_a_million_failing_keys_stay_within_the_bound(void **state) {
    (void)state;
    assert_bound_holds(4 * MIB, failures_in_a_full_cache, 500000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_that_take_turns_stay_within_the_bound),
        cmocka_unit_test(large_values_leave_nothing_behind_in_their_threads),
        cmocka_unit_test(sizes_that_change_stay_within_the_bound),
        cmocka_unit_test(threads_that_write_all_sizes_at_once_stay_within_the_bound),
        cmocka_unit_test(half_a_million_failing_keys_stay_within_the_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The memory backend under many threads, chiefly for the sanitizers to watch. Threads count what
 * is wrong, and the main thread asserts. Relaxed atomics here pair with nothing: ordering would
 * hide the library's races from ThreadSanitizer. */
#include "base/lanes.h"
#include "memory/numbered.h"
#include "support/hooks.h"
#include "support/latch.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_THREADS = XF_LANES + 32,
    MOST_HELD = 24, /* by each thread, which is more than a lane has slots */
    HOT_KEYS = 16,
    STEPS_PER_SHIFT = 4000
};

typedef struct held_value {
    xfetch_value value;
    uint32_t number, version;
} held_value;

typedef struct crowd crowd;

typedef struct member {
    crowd *all;
    uint32_t index;
    pthread_t thread;
    held_value held[MOST_HELD];
} member;

struct crowd {
    size_t threads, steps, largest;
    uint32_t keys;
    hooks hooks;
    xfetch_cache *cache;
    pthread_barrier_t barrier;
    atomic_size_t wrong, found;
    member members[MOST_THREADS];
};

static void tally(atomic_size_t *count, bool happened) {
    if (happened)
        atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

static void let_go(crowd *all, held_value *held) {
    tally(&all->wrong, version_in(&held->value, held->number) != held->version);
    xfetch_release(&held->value);
    held->version = ABSENT;
}

/* Any thread may write a hot key. Each has one more of its own, whose version it therefore knows.
 */
static void step(member *self, uint64_t *seed, uint32_t version) {
    crowd *all = self->all;
    uint32_t choice = pick(seed, 16), number = pick(seed, pick(seed, 2) ? all->keys : HOT_KEYS);
    /* Sizes shift to and fro, so that the holes which one kind leaves do not suit the next. */
    size_t largest = version / STEPS_PER_SHIFT % 2 ? all->largest : 200;
    size_t size = SMALLEST_VALUE + pick(seed, (uint32_t)largest);
    route way = choice % 2 ? BY_GET : BY_PEEK;
    if (choice < 5) {
        tally(&all->wrong, store(all->cache, number, version, size, NULL) != XFETCH_OK);
    } else if (choice < 6) {
        tally(&all->wrong, discard(all->cache, number) != XFETCH_OK);
    } else if (choice < 8) {
        uint32_t own = all->keys + self->index;
        tally(&all->wrong, store(all->cache, own, version, size, NULL) != XFETCH_OK);
        uint32_t found = look(all->cache, own, way);
        tally(&all->wrong, found != version && found != ABSENT);
    } else {
        /* Later places are chosen ever more rarely, so some values are held for long. */
        held_value *held = &self->held[pick(seed, pick(seed, MOST_HELD) + 1)];
        let_go(all, held);
        held->number = number;
        held->version = hold(all->cache, number, way, &held->value);
        tally(&all->wrong, held->version == GARBLED);
        tally(&all->found, held->version != ABSENT);
    }
}

static void *take_part(void *arg) {
    member *self = arg;
    crowd *all = self->all;
    uint64_t seed = self->index;
    pthread_barrier_wait(&all->barrier);
    for (uint32_t i = 1; i <= all->steps; i++)
        step(self, &seed, i);
    pthread_barrier_wait(&all->barrier);
    pthread_barrier_wait(&all->barrier);

    /* These releases of a neighbour's values race with close. The other half come after it. */
    member *neighbour = &all->members[(self->index + 1) % all->threads];
    for (size_t i = 0; i < MOST_HELD; i += 2)
        let_go(all, &neighbour->held[i]);
    return NULL;
}

static void start_members(crowd *all) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_barrier_init(&all->barrier, NULL, (unsigned)all->threads + 1);
    for (uint32_t i = 0; i < all->threads; i++) {
        member *one = &all->members[i];
        one->all = all;
        one->index = i;
        assert_int_equal(pthread_create(&one->thread, &attributes, take_part, one), 0);
    }
    pthread_attr_destroy(&attributes);
}

static void run_crowd(size_t threads, size_t steps, uint32_t keys, size_t memory_bytes,
                      size_t largest) {
    crowd *all = calloc(1, sizeof *all);
    all->threads = threads;
    all->steps = steps;
    all->keys = keys;
    all->largest = largest;
    xfetch_config config = XFETCH_CONFIG_INIT;
    hooks_install(&all->hooks, &config);
    config.now_ns = NULL;
    config.memory_bytes = memory_bytes;
    all->cache = open_cache(&config);

    start_members(all);
    pthread_barrier_wait(&all->barrier);
    pthread_barrier_wait(&all->barrier);
    xfetch_counters counters = counters_of(all->cache);
    size_t stored = 0;
    for (uint32_t number = 0; number < keys + threads; number++)
        stored += look(all->cache, number, BY_PEEK) != ABSENT;
    pthread_barrier_wait(&all->barrier);
    xfetch_close(all->cache);
    for (size_t i = 0; i < threads; i++)
        pthread_join(all->members[i].thread, NULL);
    for (size_t i = 0; i < threads * MOST_HELD; i++)
        let_go(all, &all->members[i / MOST_HELD].held[i % MOST_HELD]);

    assert_int_equal(atomic_load(&all->wrong), 0);
    assert_in_range(atomic_load(&all->found), threads * steps / 10, threads * steps);
    assert_in_range(counters.bytes, 1, memory_bytes);
    assert_int_equal(counters.entries, stored);
    assert_true(counters.evictions > 0);
    assert_int_equal(atomic_load(&all->hooks.live_blocks), 0);
    pthread_barrier_destroy(&all->barrier);
    free(all);
}

UNIT_TEST(held_values_survive_growth_eviction_replacement_and_close) {
    run_crowd(4, 12000, 50000, 512 << 10, LARGEST_VALUE - SMALLEST_VALUE);
}

UNIT_TEST(held_values_survive_in_a_cache_that_keeps_almost_nothing) {
    run_crowd(4, 6000, HOT_KEYS + 8, 3000, 200);
}

UNIT_TEST(more_threads_than_lanes_share_them_safely) {
    run_crowd(MOST_THREADS, 60, 5000, 256 << 10, 200);
}

UNIT_TEST(held_values_survive_writers_in_different_partitions) {
    run_crowd(4, 16000, 50000, 8 << 20, LARGEST_VALUE - SMALLEST_VALUE);
}

/* ---- A reader stopped at any instruction ----
 *
 * The windows in which a reader can go wrong are a few instructions wide. A signal stops it at a
 * random one, and holds it there while the table splits and its entry is replaced and freed. */

enum {
    STOPS = 150,
    KEYS_TO_SPLIT = 450
};

static int stopped[2], resumed[2];

static void stop_here(int signal) {
    char byte = (char)signal;
    if (write(stopped[1], &byte, 1) != 1 || read(resumed[0], &byte, 1) != 1)
        abort();
}

typedef struct reader {
    xfetch_cache *cache;
    route way;
    atomic_size_t reads, wrong;
    atomic_bool done;
} reader;

static void *read_on(void *arg) {
    reader *self = arg;
    for (uint32_t i = 0; !atomic_load_explicit(&self->done, memory_order_relaxed); i++) {
        uint32_t version = look(self->cache, i % HOT_KEYS, self->way);
        tally(&self->wrong, version != 1 && version != 2);
        tally(&self->reads, i == 100);
    }
    return NULL;
}

static void store_all(xfetch_cache *cache, uint32_t keys, uint32_t version) {
    for (uint32_t number = 0; number < keys; number++)
        assert_int_equal(store(cache, number, version, SMALLEST_VALUE, NULL), XFETCH_OK);
}

static void stop_one_reader(route way) {
    reader one = {.cache = open_cache(NULL), .way = way};
    store_all(one.cache, HOT_KEYS, 1);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, read_on, &one), 0);
    AWAIT(atomic_load_explicit(&one.reads, memory_order_relaxed) > 0);

    char byte;
    assert_int_equal(pthread_kill(thread, SIGUSR1), 0);
    assert_int_equal(read(stopped[0], &byte, 1), 1);
    store_all(one.cache, KEYS_TO_SPLIT, 2);
    store_all(one.cache, 50, 2); /* retires enough for the first replaced to be freed */
    atomic_store(&one.done, true);
    assert_int_equal(write(resumed[1], &byte, 1), 1);
    pthread_join(thread, NULL);

    assert_int_equal(atomic_load(&one.wrong), 0);
    assert_int_equal(counters_of(one.cache).misses, 0);
    xfetch_close(one.cache);
}

UNIT_TEST(stopped_reader_blocks_no_writer_and_never_misses_falsely) {
    assert_true(pipe(stopped) == 0 && pipe(resumed) == 0);
    assert_int_equal(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = stop_here}, NULL), 0);
    for (unsigned i = 0; i < STOPS; i++)
        stop_one_reader(i % 2 ? BY_GET : BY_PEEK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_values_survive_growth_eviction_replacement_and_close),
        cmocka_unit_test(held_values_survive_in_a_cache_that_keeps_almost_nothing),
        cmocka_unit_test(more_threads_than_lanes_share_them_safely),
        cmocka_unit_test(held_values_survive_writers_in_different_partitions),
        cmocka_unit_test(stopped_reader_blocks_no_writer_and_never_misses_falsely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

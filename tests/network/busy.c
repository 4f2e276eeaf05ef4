/* A server that is answering is not down, however much is asked of it. The timeouts are the
 * defaults. With "full", the sizes are those that take too long or too much memory for CI. */
#include "network/users.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfetch/backend.h>

enum {
    DEFAULT_TIMEOUT_MS = 1000,
    WINDOW_SIZE = 8 << 20, /* what a connection may have in flight */
    READERS = 32,
    HUGE_SIZE = 10 << 20
};

static bool full;

static farm start(server_kind kind, const char *megabytes) {
    char limit[32];
    (void)snprintf(limit, sizeof limit, "%smb", megabytes);
    const char *redis[] = {"--maxmemory", limit, "--maxmemory-policy", "allkeys-lru", NULL};
    const char *memcached[] = {"-m", megabytes, NULL};
    farm f = farm_start(kind, 1, kind == SERVER_REDIS ? redis : memcached);
    f.timeout_ms = DEFAULT_TIMEOUT_MS;
    return f;
}

static void finish(const farm *f, xfetch_cache *cache) {
    assert_int_equal(counters_of(cache).backend_errors, 0);
    xfetch_close(cache);
    farm_stop(f);
}

/* Another cache stores them, so the one under test has no idea of their size. Each value starts
 * with its key's name. */
static void store(farm f, size_t first, size_t count, size_t size) {
    f.direct = true;
    f.timeout_ms = PATIENCE_MS;
    xfetch_cache *writer = farm_open(&f);
    xfetch_policy policy = lasting_policy();
    char *bytes = calloc(1, size);
    assert_non_null(bytes);
    for (size_t number = first; number < first + count; number++) {
        key name = key_of(number);
        memcpy(bytes, name.text, name.size);
        assert_int_equal(xfetch_set(writer, name.text, name.size, &policy, bytes, size), XFETCH_OK);
    }
    free(bytes);
    xfetch_close(writer);
}

static void a_huge_cold_batch_is_all_stored(server_kind kind) {
    const size_t count = full ? 100000 : 20000;
    farm f = start(kind, "256");
    f.direct = true;
    xfetch_cache *cache = farm_open(&f);
    atomic_size_t computed = 0;
    for (int call = 0; call < 2; call++) {
        assert_int_equal(get_range(cache, 0, count, NULL, compute_many, &computed), count);
        assert_int_equal(computed, count);
    }
    finish(&f, cache);
}

static void assert_an_event_loop_hits(xfetch_cache *cache, size_t count) {
    event_loop loop = loop_open(cache);
    for (size_t number = 0; number < count; number++)
        loop_get(&loop, number, NULL, NULL);
    LOOP_UNTIL(&loop, loop.pending == 0);
    assert_int_equal(loop.statuses[XFETCH_OK], count);
    assert_int_equal(loop.computed, 0);
    xfetch_async_close(loop.async);
}

static void many_async_gets_of_large_values_all_hit(server_kind kind) {
    const size_t count = full ? 8000 : 1000;
    farm f = start(kind, full ? "2500" : "500");
    store(f, 0, count, 200000);
    f.direct = true;
    xfetch_cache *cache = farm_open(&f);
    assert_an_event_loop_hits(cache, count);
    finish(&f, cache);
}

/* The first pass teaches the sizes. In the second, the last get waits for several timeouts. */
static void gets_wait_their_turn_for_longer_than_the_timeout(server_kind kind) {
    const size_t count = 100, size = 500000;
    farm f = start(kind, "256");
    store(f, 0, count, size);
    xfetch_cache *cache = farm_open(&f);
    assert_an_event_loop_hits(cache, count);
    farm_delay(&f, 2 * DEFAULT_TIMEOUT_MS / 5);
    uint64_t start_ns = real_ns();
    assert_an_event_loop_hits(cache, count);
    assert_true(ms_since(start_ns) >= count * size / WINDOW_SIZE * 2 * DEFAULT_TIMEOUT_MS / 5);
    finish(&f, cache);
}

/* The cold key's read goes out first, so it is its acquire that has the large values before it. */
static void gets_that_outwait_their_turn_time_out_and_compute_nothing(server_kind kind) {
    const size_t count = 400, size = 500000, cold = count;
    farm f = start(kind, "400");
    store(f, 0, count, size);
    f.pool_size = 1;
    f.timeout_ms = 5 * DEFAULT_TIMEOUT_MS;
    xfetch_cache *cache = farm_open(&f);
    assert_an_event_loop_hits(cache, count);
    farm_delay(&f, DEFAULT_TIMEOUT_MS);
    event_loop loop = loop_open(cache);
    xfetch_policy policy = lasting_policy();
    policy.wait_ms = 2500;
    uint64_t before = proxy_count(f.proxies[0]).round_trips;
    loop_get(&loop, cold, &policy, NULL);
    for (size_t number = 0; number < count; number++)
        loop_get(&loop, number, number < count / 4 ? NULL : &policy, NULL);
    LOOP_UNTIL(&loop, loop.pending == 0);
    assert_int_equal(loop.computed, 0);
    assert_int_equal(loop.statuses[XFETCH_OK], count / 4);
    assert_int_equal(loop.statuses[XFETCH_TIMEOUT], count - count / 4 + 1);
    assert_int_equal(counters_of(cache).timeouts, loop.statuses[XFETCH_TIMEOUT]);
    assert_in_range(proxy_count(f.proxies[0]).round_trips - before, 1,
                    count * size / WINDOW_SIZE / 2);

    farm_delay(&f, 0);
    loop_get(&loop, cold, &policy, NULL);
    LOOP_UNTIL(&loop, loop.pending == 0);
    assert_true(is_cached(cache, cold));
    xfetch_async_close(loop.async);
    finish(&f, cache);
}

static void hit_the_first_key(crowd *c, size_t index) {
    (void)index;
    hit_once(c, 0);
}

static void readers_of_a_huge_value_share_it_and_evict_nothing(server_kind kind) {
    const size_t others = 1000, rounds = 3;
    farm f = start(kind, "128");
    store(f, 0, 1, HUGE_SIZE);
    store(f, 1, others, 20000);
    f.direct = full;
    crowd c = {.cache = farm_open(&f), .work = hit_the_first_key};
    farm_delay(&f, 100);
    for (size_t round = 0; round < rounds; round++) {
        crowd_start(&c, READERS);
        crowd_end(&c);
    }
    assert_int_equal(c.count, rounds * READERS);
    assert_true(proxy_count(f.proxies[0]).bytes_to_client < rounds * READERS * HUGE_SIZE / 4);
    atomic_size_t computed = 0;
    assert_int_equal(get_range(c.cache, 1, others, NULL, compute_many, &computed), others);
    assert_int_equal(computed, 0);
    finish(&f, c.cache);
}

static _Atomic uint64_t stored_version;

static void read_versions(crowd *c, size_t index) {
    while (!c->ending) {
        nap_ms(index);
        uint64_t oldest = stored_version, version;
        xfetch_value value;
        REQUIRE(xfetch_peek(c->cache, "v", 1, &value) == XFETCH_OK);
        memcpy(&version, value.data, sizeof version);
        REQUIRE(version >= oldest);
        xfetch_release(&value);
        c->count++;
    }
}

static void a_shared_read_is_never_older_than_its_readers(server_kind kind) {
    static uint64_t value[20000];
    farm f = farm_start(kind, 1, NULL);
    crowd c = {.cache = farm_open(&f), .work = read_versions};
    farm_delay(&f, 40);
    f.direct = true;
    xfetch_cache *writer = farm_open(&f);
    for (; c.count < (size_t)20 * READERS; value[0]++, nap_ms(2)) {
        assert_int_equal(xfetch_set(writer, "v", 1, NULL, value, sizeof value), XFETCH_OK);
        stored_version = value[0];
        if (value[0] == 0)
            crowd_start(&c, READERS);
    }
    crowd_end(&c);
    assert_true(proxy_count(f.proxies[0]).bytes_to_client < c.count * sizeof value / 2);
    xfetch_close(writer);
    finish(&f, c.cache);
}

/* A lone caller has opened the one connection, and another would cost a round trip or more. */
static void hits_take_two_round_trips_at_most_when_the_server_moves_away(server_kind kind) {
    const unsigned delay_ms = 600;
    farm f = start(kind, "64");
    store(f, 0, MOST_THREADS, 100);
    farm_delay(&f, 5);
    crowd c = {.cache = farm_open(&f), .work = hit_once};
    assert_true(is_cached(c.cache, 0));
    farm_delay(&f, delay_ms);
    for (int burst = 0; burst < 2; burst++) {
        uint64_t before = proxy_count(f.proxies[0]).round_trips;
        crowd_start(&c, MOST_THREADS);
        crowd_end(&c);
        assert_in_range(proxy_count(f.proxies[0]).round_trips - before, 1, 2);
    }
    assert_int_equal(c.count, 2 * MOST_THREADS);
    if (full)
        printf("the slowest took %ju ms\n", (uintmax_t)c.longest_ms);
    finish(&f, c.cache);
}

static atomic_bool given_up;
static atomic_size_t done_count;

static int is_wanted(const xfetch_operation *operation) {
    (void)operation;
    return !given_up;
}

static void count_done(xfetch_operation *operation) {
    done_count += operation->status == XFETCH_BACKEND_FAILED;
}

/* The connection never gets ready, and the timeout is an hour. Half of the reads ride on others. */
static void operations_that_nobody_wants_leave_the_queue(server_kind kind) {
    static xfetch_operation operations[100];
    static key keys[COUNT(operations)];
    farm f = farm_start(kind, 1, NULL);
    f.timeout_ms = (uint64_t)3600 * 1000;
    proxy_stall(f.proxies[0], PROXY_ALL);
    xfetch_backend *backend;
    xfetch_cache *cache = farm_open_backend(&f, &backend);
    for (size_t i = 0; i < COUNT(operations); i++) {
        keys[i] = key_of(i / 2);
        operations[i] = (xfetch_operation){.status = XFETCH_BACKEND_FAILED,
                                           .lease = {.key = keys[i].text, .key_size = keys[i].size},
                                           .wanted = i == 0 ? NULL : is_wanted,
                                           .done = count_done};
        backend->methods->submit(backend, &(xfetch_operation *){&operations[i]}, 1);
    }
    AWAIT(proxy_count(f.proxies[0]).connections > 0);
    assert_int_equal(done_count, 0);
    given_up = true;
    AWAIT(done_count == COUNT(operations) - 1);
    proxy_resume(f.proxies[0]);
    assert_false(is_cached(cache, 0));
    finish(&f, cache);
}

int main(int argc, char **argv) {
    /* The heavy ones would starve each other's servers. */
    const trial heavy[] = {FOR_BOTH(a_huge_cold_batch_is_all_stored),
                           FOR_BOTH(many_async_gets_of_large_values_all_hit),
                           FOR_BOTH(readers_of_a_huge_value_share_it_and_evict_nothing)};
    const trial light[] = {FOR_BOTH(gets_wait_their_turn_for_longer_than_the_timeout),
                           FOR_BOTH(gets_that_outwait_their_turn_time_out_and_compute_nothing),
                           FOR_BOTH(a_shared_read_is_never_older_than_its_readers),
                           FOR_BOTH(hits_take_two_round_trips_at_most_when_the_server_moves_away),
                           FOR_BOTH(operations_that_nobody_wants_leave_the_queue)};
    full = argc > 1 && strcmp(argv[1], "full") == 0;
    int status = run_side_by_side(light, COUNT(light), NULL);
    for (size_t i = 0; i < COUNT(heavy); i++)
        status |= run_side_by_side(&heavy[i], 1, NULL);
    return status;
}

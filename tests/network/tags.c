/* Tags in a fleet of real processes, and on servers that are far away, full or dead. */
#include "base/reserved.h"
#include "network/users.h"

#include <string.h>
#include <unistd.h>

static bool full_size;

/* A key's only tag is its own name. */
static int compute_tagged(xfetch_job *const *jobs, size_t count, void *computed) {
    for (size_t i = 0; i < count; i++) {
        size_t size;
        const void *name = xfetch_job_key(jobs[i], &size);
        REQUIRE(xfetch_job_tag(jobs[i], name, size) == XFETCH_OK);
    }
    return compute_many(jobs, count, computed);
}

/* Returns how many of the keys had to be computed. */
static size_t get_tagged(xfetch_cache *cache, size_t first, size_t count) {
    xfetch_policy policy = lasting_policy();
    atomic_size_t computed = 0;
    REQUIRE(get_range(cache, first, count, &policy, compute_tagged, &computed) == count);
    return computed;
}

static xfetch_status invalidate_tag(xfetch_cache *cache, size_t number) {
    key tag = key_of(number);
    return xfetch_invalidate_tag(cache, tag.text, tag.size);
}

static farm start_with_tags(server_kind kind, size_t size) {
    farm f = farm_start(kind, size, NULL);
    f.config.tags = 1;
    return f;
}

/* ---- Many writers ---- */

/* Processes that invalidate the tags from 1 to `processes * each`. */
typedef struct writers {
    size_t processes, each;
    void (*write)(xfetch_cache *cache, size_t first, size_t count);
} writers;

static void write_in_turn(xfetch_cache *cache, size_t first, size_t count) {
    for (size_t number = first; number < first + count; number++)
        REQUIRE(invalidate_tag(cache, number) == XFETCH_OK);
}

static void count_write(xfetch_status status, xfetch_value *value, void *loop) {
    (void)value;
    REQUIRE(status == XFETCH_OK);
    ((event_loop *)loop)->pending--;
}

static void write_from_a_loop(xfetch_cache *cache, size_t first, size_t count) {
    event_loop loop = loop_open(cache);
    for (size_t number = first; number < first + count; number++) {
        key tag = key_of(number);
        loop.pending++;
        REQUIRE(xfetch_async_invalidate_tag(loop.async, tag.text, tag.size, count_write, &loop) ==
                XFETCH_OK);
        if (loop.pending == 20000 || number + 1 == first + count)
            LOOP_UNTIL(&loop, loop.pending == 0);
    }
    xfetch_async_close(loop.async);
}

static void run_writers(const farm *f, writers fleet) {
    pid_t children[32];
    for (size_t i = 0; i < fleet.processes; i++)
        if ((children[i] = child_start()) == 0) {
            fleet.write(farm_open(f), 1 + i * fleet.each, fleet.each);
            _exit(0);
        }
    for (size_t i = 0; i < fleet.processes; i++)
        assert_true(child_passed(children[i]));
}

typedef struct slow_batch {
    const farm *f;
    writers fleet;
    atomic_size_t computed;
} slow_batch;

static int compute_during_writes(xfetch_job *const *jobs, size_t count, void *arg) {
    slow_batch *batch = arg;
    run_writers(batch->f, batch->fleet);
    return compute_tagged(jobs, count, &batch->computed);
}

/* One recompute has the last 30 tags that are written, and 30 that are not. */
static void assert_only_the_written_tags_void_a_result(server_kind kind, writers fleet) {
    const size_t half = 30, first = 1 + fleet.processes * fleet.each - half;
    farm f = start_with_tags(kind, 1);
    farm_delay(&f, 2);
    xfetch_cache *cache = farm_open(&f);
    xfetch_policy policy = lasting_policy();
    policy.recompute_ms = XFETCH_FOREVER;
    slow_batch batch = {&f, fleet, 0};
    assert_int_equal(get_range(cache, first, 2 * half, &policy, compute_during_writes, &batch),
                     2 * half);
    for (size_t i = 0; i < 2 * half; i++)
        assert_int_equal(is_cached(cache, first + i), i >= half);
    assert_int_equal(counters_of(cache).tag_overruns, 0);
    xfetch_close(cache);
    farm_stop(&f);
}

static void writes_by_32_processes_void_only_their_own_tags(server_kind kind) {
    assert_only_the_written_tags_void_a_result(kind,
                                               (writers){32, full_size ? 1000 : 30, write_in_turn});
}

static void a_flood_of_writes_voids_only_its_own_tags(server_kind kind) {
    assert_only_the_written_tags_void_a_result(
        kind, (writers){2, full_size ? 500000 : 5000, write_from_a_loop});
}

/* Returns the bytes that the server gets for each write. */
static uint64_t cost_of_writes(const farm *f, writers fleet) {
    uint64_t before = proxy_count(f->proxies[0]).bytes_to_server;
    run_writers(f, fleet);
    return (proxy_count(f->proxies[0]).bytes_to_server - before) / (fleet.processes * fleet.each);
}

/* Writers who took turns would each repeat their requests until they had won. */
static void a_write_costs_twelve_processes_what_it_costs_one(server_kind kind) {
    farm f = start_with_tags(kind, 1);
    xfetch_cache *cache = farm_open(&f);
    get_tagged(cache, 0, 1);
    write_in_turn(cache, 1, 2);
    farm_delay(&f, 5);
    uint64_t before = proxy_count(f.proxies[0]).round_trips;
    write_in_turn(cache, 1, 10);
    assert_int_equal(proxy_count(f.proxies[0]).round_trips - before, 30);
    uint64_t alone = cost_of_writes(&f, (writers){1, 40, write_in_turn});
    assert_in_range(cost_of_writes(&f, (writers){12, 40, write_in_turn}), 1, alone * 5 / 4);
    xfetch_close(cache);
    farm_stop(&f);
}

/* ---- A server that is full or dead ---- */

typedef struct full_server {
    const farm *f;
    xfetch_status (*write)(xfetch_cache *cache, const void *tag, size_t size);
    atomic_size_t computed;
} full_server;

static int write_while_the_server_is_full(xfetch_job *const *jobs, size_t count, void *arg) {
    full_server *test = arg;
    xfetch_cache *writer = farm_open(test->f);
    server_command(test->f->servers[0], "CONFIG SET maxmemory 1");
    assert_int_equal(test->write(writer, "k0", 2), XFETCH_OK);
    assert_int_equal(test->write(writer, "k1", 2), XFETCH_OK);
    server_command(test->f->servers[0], "CONFIG SET maxmemory 0");
    xfetch_close(writer);
    return compute_tagged(jobs, count, &test->computed);
}

static void writes_reach_values_and_recomputes_on_a_full_server(server_kind kind) {
    for (int round = 0; round < 4; round++) {
        farm f = start_with_tags(kind, 1);
        xfetch_cache *cache = farm_open(&f);
        get_tagged(cache, 0, 1);
        get_tagged(cache, 2, 1);
        if (round / 2) /* so that the journal has a page */
            write_in_turn(cache, 3, 1);
        full_server test = {&f, round % 2 ? xfetch_expire_tag : xfetch_invalidate_tag, 0};
        assert_int_equal(get_range(cache, 1, 1, NULL, write_while_the_server_is_full, &test), 1);
        for (size_t number = 0; number <= 2; number++)
            assert_int_equal(is_cached(cache, number), number == 2);
        xfetch_close(cache);
        farm_stop(&f);
    }
}

enum {
    KEYS = 60
};

static size_t get_one_by_one(xfetch_cache *cache, size_t first) {
    size_t computed = 0;
    for (size_t number = first; number < first + KEYS; number++)
        computed += get_tagged(cache, number, 1);
    return computed;
}

/* Each server dies in turn, so one of them has the journal's head, and one its page. */
static void results_are_kept_whichever_server_of_three_is_dead(server_kind kind) {
    for (size_t dead = 0; dead < 3; dead++) {
        farm f = start_with_tags(kind, 3);
        f.direct = true;
        f.config.outage_ms = 10 * PATIENCE_MS;
        xfetch_cache *cache = farm_open(&f);
        get_tagged(cache, 0, KEYS);
        write_in_turn(cache, 1000, 1);
        server_kill(f.servers[dead]);
        assert_in_range(get_one_by_one(cache, 0), 1, KEYS - 1);
        assert_int_equal(get_one_by_one(cache, KEYS), KEYS);
        assert_int_equal(get_one_by_one(cache, 0) + get_one_by_one(cache, KEYS), 0);
        xfetch_close(cache);
        farm_stop(&f);
    }
}

static size_t count_cached(xfetch_cache *cache, size_t first) {
    size_t cached = 0;
    for (size_t number = first; number < first + KEYS; number++)
        cached += is_cached(cache, number);
    return cached;
}

/* A third of these tags are on the dead server, but their writes still reach the journal. */
static int compute_while_pages_turn(xfetch_job *const *jobs, size_t count, void *cache) {
    for (size_t i = 0; i < 8 * XF_JOURNAL_PAGE; i++)
        (void)invalidate_tag(cache, 1000 + i % 10);
    atomic_size_t computed = 0;
    return compute_tagged(jobs, count, &computed);
}

static void the_journal_goes_round_a_dead_server_that_lacks_its_head(server_kind kind) {
    for (size_t further = 1; further < 3; further++) {
        farm f = start_with_tags(kind, 3);
        f.direct = true;
        xfetch_cache *cache = farm_open(&f);
        get_tagged(cache, 0, 1);
        write_in_turn(cache, 1000, 1);
        server_kill(f.servers[(farm_owner(&f, "%FFxfetch:j0000000000000000") + further) % 3]);
        get_tagged(cache, 100, KEYS);
        assert_true(count_cached(cache, 100) > 0);
        xfetch_policy policy = lasting_policy();
        assert_int_equal(get_range(cache, 200, KEYS, &policy, compute_while_pages_turn, cache),
                         KEYS);
        assert_true(count_cached(cache, 200) > 0);
        xfetch_close(cache);
        farm_stop(&f);
    }
}

int main(int argc, char **argv) {
    const trial trials[] = {
        FOR_BOTH(writes_by_32_processes_void_only_their_own_tags),
        FOR_BOTH(a_flood_of_writes_voids_only_its_own_tags),
        FOR_BOTH(a_write_costs_twelve_processes_what_it_costs_one),
        FOR(SERVER_REDIS, writes_reach_values_and_recomputes_on_a_full_server),
        FOR(SERVER_MEMCACHED, results_are_kept_whichever_server_of_three_is_dead),
        FOR(SERVER_MEMCACHED, the_journal_goes_round_a_dead_server_that_lacks_its_head)};
    full_size = argc > 1 && strcmp(argv[1], "full") == 0;
    return run_side_by_side(trials, COUNT(trials), argc > 1 && !full_size ? argv[1] : NULL);
}

/* What near copies and tags cost on a server.
 *
 *     bench-coherence redis|memcached reads NEAR_MS   reads that reach the server, and gets, for
 *                                                     each process and NEAR_MS
 *     bench-coherence redis|memcached notices COUNT   for each write, the ms until another process
 *                                                     serves it
 *     bench-coherence redis|memcached trips COUNT     the round trips of a key's first tagged hit,
 *                                                     and the mean of COUNT later ones
 *     bench-coherence redis|memcached writers ROUNDS  for each round, the tag writes a second of 32
 *                                                     processes at 2 ms, and of 12 and of 1 at 5 ms
 *     bench-coherence BACKEND invalidate COUNT        for each pair of tags, the µs to invalidate
 *                                                     one on 10 values and one on COUNT
 *
 * BACKEND may also be memory. */
#include "base/clock.h"
#include "support/farm.h"
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    READERS = 4,
    PERIODS = 20,
    LONG_NEAR_MS = 60000,
    TAGS = 5,
    FEW_VALUES = 10,
    BATCH = 1000,
    WARM_UP_MS = 250,
    WRITING_MS = 1000
};

static xfetch_policy policy = XFETCH_POLICY_INIT;
static farm servers;
static uint64_t computed;

static void require_ok(xfetch_status status) {
    bench_require(status == XFETCH_OK, xfetch_strerror(status));
}

static void await_children(void) {
    for (int status; wait(&status) > 0;)
        bench_require(status == 0, "a child failed");
}

/* ---- Near copies ---- */

static int never_called(xfetch_job *job, void *arg) {
    (void)job, (void)arg;
    bench_fail("a get missed");
}

static void set_stamp(xfetch_cache *cache, uint64_t stamp) {
    require_ok(xfetch_set(cache, "hot", 3, &policy, &stamp, sizeof stamp));
}

static uint64_t get_stamp(xfetch_cache *cache) {
    xfetch_value value;
    uint64_t stamp;
    require_ok(xfetch_get(cache, "hot", 3, &policy, never_called, NULL, &value));
    memcpy(&stamp, value.data, sizeof stamp);
    xfetch_release(&value);
    return stamp;
}

/* By the server's own count. */
static double reads_served(void) {
    bool redis = servers.kind == SERVER_REDIS;
    const char *label = redis ? "keyspace_hits:" : "STAT get_hits ";
    const char *at =
        strstr(server_command(servers.servers[0], redis ? "INFO stats" : "stats"), label);
    bench_require(at, "the server does not count its hits");
    return strtod(at + strlen(label), NULL);
}

static void count_reads(uint64_t near_ms) {
    servers.config.near_ms = near_ms;
    xfetch_cache *cache = farm_open(&servers);
    set_stamp(cache, 1);
    int counts[2];
    bench_require(pipe(counts) == 0, "cannot make a pipe");
    double before = reads_served();
    uint64_t end_ns = xf_after_ms(xf_now_ns(), PERIODS * near_ms), gets = 0, all_gets = 0;
    for (int i = 0; i < READERS; i++) {
        if (fork() != 0)
            continue;
        for (; xf_now_ns() < end_ns; gets++)
            get_stamp(cache);
        _exit(write(counts[1], &gets, sizeof gets) < 0);
    }
    await_children();
    for (close(counts[1]); read(counts[0], &gets, sizeof gets) > 0;)
        all_gets += gets;
    printf("%f %f\n", (reads_served() - before) / (READERS * PERIODS),
           (double)all_gets / (READERS * PERIODS));
}

/* Each value is the time just before its write, and the last is 0. A write waits for the reader to
 * have seen the one before. The reader naps, so that it takes no core from the server. */
static void time_notices(uint64_t count) {
    servers.config.near_ms = LONG_NEAR_MS;
    xfetch_cache *cache = farm_open(&servers);
    set_stamp(cache, 1);
    int seen[2];
    bench_require(pipe(seen) == 0, "cannot make a pipe");
    if (fork() == 0) {
        for (uint64_t last = 0, stamp; (stamp = get_stamp(cache)) != 0; last = stamp) {
            double late_ms = (double)(xf_now_ns() - stamp) / (double)XF_MS;
            bench_require(stamp == last || write(seen[1], &late_ms, sizeof late_ms) > 0, "no pipe");
            usleep(20);
        }
        _exit(EXIT_SUCCESS);
    }
    close(seen[1]);
    for (uint64_t i = 0; i <= count; i++) {
        double late_ms;
        bench_require(read(seen[0], &late_ms, sizeof late_ms) > 0, "the reader has ended");
        if (i > 0)
            printf("%f\n", late_ms);
        usleep(i > 0 ? 5000 : 200000); /* at first, for the reader to subscribe */
        set_stamp(cache, i < count ? xf_now_ns() : 0);
    }
    await_children();
}

/* ---- Tags ---- */

/* A key's first word is its group, and its tags are that group with each of TAGS numbers. */
static int compute_tagged(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    computed += count;
    for (size_t i = 0; i < count; i++) {
        bench_key key;
        memcpy(&key, xfetch_job_key(jobs[i], NULL), sizeof key);
        for (bench_key tag = {{key.words[0], 0}}; tag.words[1] < TAGS; tag.words[1]++)
            require_ok(xfetch_job_tag(jobs[i], &tag, sizeof tag));
        bench_write(&key, xfetch_job_reserve(jobs[i], BENCH_VALUE_SIZE));
    }
    return 0;
}

/* Gets the first `count` keys of a group, and returns how many of them missed. */
static uint64_t get_group(xfetch_cache *cache, uint64_t group, uint64_t count) {
    static bench_key keys[BATCH];
    static xfetch_item items[BATCH];
    computed = 0;
    for (uint64_t first = 0; first < count; first += BATCH) {
        size_t size = (size_t)xf_min(BATCH, count - first);
        for (size_t i = 0; i < size; i++) {
            keys[i] = (bench_key){{group, first + i}};
            items[i] = (xfetch_item){.key = &keys[i], .key_size = sizeof *keys};
        }
        require_ok(xfetch_get_many(cache, items, size, &policy, compute_tagged, NULL));
        for (size_t i = 0; i < size; i++)
            xfetch_release(&items[i].value);
    }
    return computed;
}

static double trips_of_hits(xfetch_cache *cache, uint64_t count) {
    uint64_t before = proxy_count(servers.proxies[0]).round_trips;
    for (uint64_t i = 0; i < count; i++) {
        xfetch_value value;
        require_ok(xfetch_get(cache, &(bench_key){{0, 0}}, sizeof(bench_key), &policy, never_called,
                              NULL, &value));
        xfetch_release(&value);
    }
    return (double)(proxy_count(servers.proxies[0]).round_trips - before) / (double)count;
}

static void count_trips(uint64_t count) {
    servers.direct = false;
    servers.config.tags = 1;
    get_group(farm_open(&servers), 0, 1);
    xfetch_cache *reader = farm_open(&servers);
    set_stamp(reader, 1); /* opens its connection */
    farm_delay(&servers, 5);
    double first = trips_of_hits(reader, 1);
    printf("%f %f\n", first, trips_of_hits(reader, count));
}

static double invalidation_us(xfetch_cache *cache, uint64_t group, uint64_t number) {
    uint64_t start_ns = xf_now_ns();
    require_ok(xfetch_invalidate_tag(cache, &(bench_key){{group, number}}, sizeof(bench_key)));
    return (double)(xf_now_ns() - start_ns) / 1000;
}

/* A group is named by its size. Each value has several tags, so that one fill gives several rounds.
 * The single value warms the path before each. */
static void time_invalidations(uint64_t count) {
    xfetch_cache *cache;
    servers.config.tags = 1;
    servers.config.memory_bytes = (size_t)1 << 30;
    if (servers.size)
        cache = farm_open(&servers);
    else
        require_ok(xfetch_open(&servers.config, &cache, NULL));
    get_group(cache, count, count);
    get_group(cache, FEW_VALUES, FEW_VALUES);
    get_group(cache, 1, 1);
    uint64_t sample = xf_min(count, BATCH);
    bench_require(get_group(cache, count, sample) == 0, "the values were not kept");
    for (uint64_t number = 0; number < TAGS; number++) {
        invalidation_us(cache, 1, number);
        double few_us = invalidation_us(cache, FEW_VALUES, number);
        printf("%f %f\n", few_us, invalidation_us(cache, count, number));
    }
    bench_require(get_group(cache, count, sample) == sample, "a value outlived its tag");
}

/* Each process writes tags of its own, one at a time, for as long as all the others do. */
static double writes_a_second(uint64_t processes, unsigned delay_ms) {
    int counts[2];
    bench_require(pipe(counts) == 0, "cannot make a pipe");
    farm_delay(&servers, delay_ms);
    uint64_t start_ns = xf_after_ms(xf_now_ns(), WARM_UP_MS), writes = 0, all_writes = 0;
    for (bench_key tag = {{1, 0}}; tag.words[0] <= processes; tag.words[0]++) {
        if (fork() != 0)
            continue;
        xfetch_cache *cache = farm_open(&servers);
        for (; xf_now_ns() < xf_after_ms(start_ns, WRITING_MS); tag.words[1]++) {
            writes += xf_now_ns() >= start_ns;
            require_ok(xfetch_invalidate_tag(cache, &tag, sizeof tag));
        }
        _exit(write(counts[1], &writes, sizeof writes) < 0);
    }
    await_children();
    for (close(counts[1]); read(counts[0], &writes, sizeof writes) > 0;)
        all_writes += writes;
    close(counts[0]);
    return (double)all_writes * 1000 / WRITING_MS;
}

/* The writes count only if a recompute that runs through them all is stored. */
static int write_meanwhile(xfetch_job *job, void *rates) {
    ((double *)rates)[0] = writes_a_second(32, 2);
    ((double *)rates)[1] = writes_a_second(12, 5);
    ((double *)rates)[2] = writes_a_second(1, 5);
    return (int)xfetch_job_tag(job, "spared", 6) || xfetch_job_set(job, "", 0);
}

static void count_writes(uint64_t rounds) {
    servers.config.tags = 1;
    xfetch_cache *cache = farm_open(&servers);
    servers.direct = false;
    while (rounds-- > 0) {
        double rates[3];
        require_ok(xfetch_refresh(cache, "slow", 4, &policy, write_meanwhile, rates));
        xfetch_counters counters = XFETCH_COUNTERS_INIT;
        require_ok(xfetch_stats(cache, &counters));
        bench_require(counters.discarded == 0, "the writes voided a recompute");
        printf("%f %f %f\n", rates[0], rates[1], rates[2]);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(uint64_t number);
    } works[] = {{"invalidate", time_invalidations},
                 {"reads", count_reads},
                 {"notices", time_notices},
                 {"trips", count_trips},
                 {"writers", count_writes}};
    bench_require(argc == 4, "usage: bench-coherence BACKEND WORK NUMBER");
    size_t work = 0;
    for (; strcmp(works[work].name, argv[2]) != 0; work++)
        bench_require(work + 1 < sizeof works / sizeof *works, "there is no such work");

    bool redis = strcmp(argv[1], "redis") == 0, memory = strcmp(argv[1], "memory") == 0;
    bench_require(!memory || work == 0, "that work needs a server");
    servers = farm_start(redis ? SERVER_REDIS : SERVER_MEMCACHED, memory ? 0 : 1,
                         redis ? NULL : (const char *[]){"-m", "1024", NULL});
    servers.direct = true;
    policy.ttl_ms = (uint64_t)BENCH_TTL_S * 1000;
    works[work].run(bench_number(argv[3]));
    farm_stop(&servers);
    return 0;
}

/* Runs traffic on memory, shared memory, Redis and memcached through one fault after another, with
 * near copies, tags and the limit for the fleet, and fails unless the process stays flat in memory,
 * descriptors and threads.
 *
 *     GLIBC_TUNABLES=glibc.malloc.tcache_count=0 test-fleet-soak [SECONDS]
 *
 * Without that variable, freed blocks that glibc keeps for each thread count as live heap.
 *
 * A cycle is traffic, a fault, recovery, a pause, and a sample. Pools and queues fill and drain,
 * but only a leak raises the floor, so the lowest sample of the last quarter is compared with that
 * of the second. Once the caches are closed, the counts must be exactly what they were before.
 *
 * Connections have no floor that a short run could find. Each opens when it is first needed, which
 * may be in any quarter; its block is kept for the next; and a sample may come while a fault or a
 * timeout has closed them all. So they are left out of the gauges, and held to their limit. */
#include "fleet/traffic.h"

#include "backends/memcached/polls.h"
#include "backends/net/line.h"
#include "base/clock.h"
#include "support/process.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SERVERS = 2, /* the first of the sites, and the only ones that faults reach */
    SITES = SERVERS + 1,
    CACHES = SITES + 1,
    WORKERS = 2,
    POOL_SIZE = 2,
    /* The pool, the connection for renewals, and the one that it replaces, which may be closing. */
    SERVER_CONNECTIONS = POOL_SIZE + 2,
    LISTENERS = 2, /* on Redis, for wake-ups and for notices */
    MOST_CONNECTIONS = SERVERS * SERVER_CONNECTIONS + LISTENERS,
    TIMEOUT_MS = 100,
    CALM_MS = 150, /* before and after each fault */
    FEWEST_CYCLES = 4
};

typedef enum gauge {
    CACHE_BYTES,
    HEAP_BYTES,
    RESIDENT_BYTES,
    DESCRIPTORS,
    THREADS,
    GAUGES
} gauge;

/* What a floor may rise by. It does not grow with the run, so a longer one finds a smaller leak. */
static const struct {
    const char *name;
    uint64_t unit, allowance;
} gauges[GAUGES] = {
    [CACHE_BYTES] = {"cache KiB", 1024, 192 << 10},
    [HEAP_BYTES] = {"heap KiB", 1024, 512 << 10},
    [RESIDENT_BYTES] = {"resident KiB", 1024, 3 << 20},
    [DESCRIPTORS] = {"descriptors", 1, 6},
    [THREADS] = {"threads", 1, 12},
};

typedef struct sample {
    uint64_t values[GAUGES];
    uint64_t tcp_sockets; /* which are not among the descriptors */
} sample;

/* ---- Gauges ---- */

static _Atomic uint64_t cache_bytes; /* without the next two */
static _Atomic uint64_t line_bytes;  /* a block for each connection, open or spare */
static _Atomic uint64_t
    poll_bytes; /* a table for each that has polled memcached for a large item */

#define LINE_SIZE sizeof(xf_line)
#define POLL_SIZE sizeof(xf_polls)

/* Allows for a protocol's state, and for malloc's rounding to pages. */
static bool is_about(size_t size, size_t wanted) {
    return size >= wanted && size - wanted < 1024 + (size_t)sysconf(_SC_PAGESIZE);
}

/* Nothing else that these caches allocate comes near either size. */
static _Atomic uint64_t *account_of(size_t size) {
    return is_about(size, LINE_SIZE)   ? &line_bytes
           : is_about(size, POLL_SIZE) ? &poll_bytes
                                       : &cache_bytes;
}

static void *allocate(void *user, size_t size) {
    (void)user;
    void *memory = malloc(size);
    size_t usable = malloc_usable_size(memory);
    *account_of(usable) += usable;
    return memory;
}

static void deallocate(void *user, void *memory) {
    (void)user;
    size_t usable = malloc_usable_size(memory);
    *account_of(usable) -= usable;
    free(memory);
}

static uint64_t resident_bytes(void) {
    char text[128], *resident;
    FILE *file = fopen("/proc/self/statm", "re");
    REQUIRE(file && fgets(text, sizeof text, file));
    fclose(file);
    strtoull(text, &resident, 10);
    return strtoull(resident, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void count_descriptors(sample *taken) {
    glob_t found;
    REQUIRE(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int descriptor = (int)strtol(strrchr(found.gl_pathv[i], '/') + 1, NULL, 10);
        struct sockaddr own = {0};
        bool named = getsockname(descriptor, &own, &(socklen_t){sizeof own}) == 0;
        if (named && own.sa_family == AF_INET)
            taken->tcp_sockets++;
        else if (named || errno != EBADF)
            taken->values[DESCRIPTORS]++;
    }
    globfree(&found);
}

/* A sanitizer replaces malloc and holds on to freed memory, so its heap and pages read as 0. */
static sample take_sample(void) {
    struct mallinfo2 heap = mallinfo2();
    bool sanitized = heap.uordblks == 0;
    uint64_t heap_bytes = heap.uordblks + heap.hblkhd - line_bytes - poll_bytes;
    sample taken = {.values = {[CACHE_BYTES] = cache_bytes,
                               [HEAP_BYTES] = sanitized ? 0 : heap_bytes,
                               [RESIDENT_BYTES] = sanitized ? 0 : resident_bytes(),
                               [THREADS] = count_threads("").threads}};
    count_descriptors(&taken);
    return taken;
}

static void check_connections(const sample *before, const sample *taken) {
    REQUIRE(taken->tcp_sockets <= before->tcp_sockets + MOST_CONNECTIONS);
    REQUIRE(line_bytes / LINE_SIZE <= MOST_CONNECTIONS);
    REQUIRE(poll_bytes / POLL_SIZE <= SERVER_CONNECTIONS);
}

static sample no_floor(void) {
    sample none = {0};
    for (gauge g = 0; g < GAUGES; g++)
        none.values[g] = UINT64_MAX;
    return none;
}

static void lower(sample *lowest, const sample *taken) {
    for (gauge g = 0; g < GAUGES; g++)
        lowest->values[g] = xf_min(lowest->values[g], taken->values[g]);
}

static void print_row(const char *label, const sample *row) {
    printf("%-15s", label);
    for (gauge g = 0; g < GAUGES; g++)
        if (row)
            printf(" %13" PRIu64, row->values[g] / gauges[g].unit);
        else
            printf(" %13s", gauges[g].name);
    putchar('\n');
    fflush(stdout);
}

static bool stayed_flat(const sample *early, const sample *late) {
    print_row("second quarter", early);
    print_row("last quarter", late);
    bool flat = true;
    for (gauge g = 0; g < GAUGES; g++)
        if (late->values[g] > early->values[g] + gauges[g].allowance) {
            printf("%s grew\n", gauges[g].name);
            flat = false;
        }
    return flat;
}

/* ---- Faults ---- */

static void freeze(const site *sites) {
    for (size_t i = 0; i < SERVERS; i++)
        server_freeze(sites[i].server);
    nap_ms(2 * TIMEOUT_MS);
    for (size_t i = 0; i < SERVERS; i++)
        server_thaw(sites[i].server);
}

static void restart(const site *sites) {
    for (size_t i = 0; i < SERVERS; i++)
        server_kill(sites[i].server);
    nap_ms(50);
    for (size_t i = 0; i < SERVERS; i++)
        server_restart(sites[i].server);
}

static void flush(const site *sites) {
    for (size_t i = 0; i < SERVERS; i++)
        site_flush(&sites[i]);
}

static void cut(const site *sites) {
    for (size_t i = 0; i < 5 * SERVERS; i++, nap_ms(10))
        site_cut(&sites[i % SERVERS]);
}

/* ---- The run ---- */

static bool caches_again(xfetch_cache *cache) {
    xfetch_value value = {0};
    bool cached = xfetch_set(cache, "probe", 5, NULL, "", 0) == XFETCH_OK &&
                  xfetch_peek(cache, "probe", 5, &value) == XFETCH_OK;
    xfetch_release(&value);
    if (!cached)
        nap_ms(20);
    return cached;
}

static sample run_cycle(const site *sites, traffic *lanes, uint64_t cycle) {
    static void (*const faults[FEWEST_CYCLES])(const site *) = {freeze, restart, flush, cut};
    for (size_t i = 0; i < CACHES; i++)
        traffic_start(&lanes[i]);
    nap_ms(CALM_MS);
    faults[cycle % COUNT(faults)](sites);
    for (size_t i = 0; i < CACHES; i++)
        AWAIT(caches_again(lanes[i].cache));
    nap_ms(CALM_MS);
    for (size_t i = 0; i < CACHES; i++)
        traffic_pause(&lanes[i]);
    return take_sample();
}

static bool ran_every_kind(const traffic *lanes) {
    for (size_t i = 0; i < CACHES; i++)
        for (traffic_kind kind = 0; kind < TRAFFIC_KINDS; kind++)
            if (lanes[i].recomputes[kind] == 0)
                return false;
    return true;
}

/* A quarter lasts for its share of the time, and for one cycle at least. */
static bool soak(const site *sites, traffic *lanes, const sample *before, uint64_t duration_s) {
    sample quarters[4], minute = no_floor();
    uint64_t start_ns = real_ns(), cycles = 0, minutes = 0;
    print_row("lowest in", NULL);
    for (size_t quarter = 0; quarter < COUNT(quarters); quarter++) {
        uint64_t end_ns = start_ns + duration_s * (XF_SECOND / 4) * (quarter + 1);
        quarters[quarter] = no_floor();
        do {
            sample taken = run_cycle(sites, lanes, cycles++);
            check_connections(before, &taken);
            lower(&quarters[quarter], &taken);
            lower(&minute, &taken);
            if (real_ns() - start_ns >= (minutes + 1) * 60 * XF_SECOND) {
                char label[32];
                snprintf(label, sizeof label, "minute %" PRIu64, ++minutes);
                print_row(label, &minute);
                minute = no_floor();
            }
            REQUIRE(cycles < 100 || ran_every_kind(lanes));
        } while (real_ns() < end_ns || !ran_every_kind(lanes));
    }
    double elapsed_ns = (double)(real_ns() - start_ns);
    bool flat = stayed_flat(&quarters[1], &quarters[3]);
    printf("%" PRIu64 " faults on each server in %.0f s, on %.1f%% of a core\n", cycles,
           elapsed_ns / 1e9, 100 * (double)xf_clock_ns(CLOCK_PROCESS_CPUTIME_ID) / elapsed_ns);
    return flat;
}

static xfetch_cache *open_cache(const site *place) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.memory_bytes = 1 << 20;
    config.memory_entries = 24; /* full within the first cycle */
    config.max_recomputes = 4;
    config.max_shared_recomputes = place ? 3 : 0;
    config.near_ms = 20;
    config.tags = 1;
    config.workers = WORKERS;
    config.allocate = allocate;
    config.deallocate = deallocate;
    if (place)
        return site_open(place, config);
    xfetch_cache *cache;
    REQUIRE(xfetch_open(&config, &cache, NULL) == XFETCH_OK);
    return cache;
}

static void close_cache(traffic *lane, const char *name) {
    xfetch_counters c = XFETCH_COUNTERS_INIT;
    REQUIRE(xfetch_stats(lane->cache, &c) == XFETCH_OK);
    printf("%-9s %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " recomputes, %" PRIu64
           " failures, %" PRIu64 " backend errors\n",
           name, c.hits, c.misses, c.recomputes, c.failures, c.backend_errors);
    xfetch_close(lane->cache);
    REQUIRE(lane->retained == 0);
}

static void *do_nothing(void *arg) {
    return arg;
}

int main(int argc, char **argv) {
    uint64_t duration_s = 4;
    if (argc > 2 || !read_number(argc, argv, 1, &duration_s)) {
        fprintf(stderr, "usage: %s [SECONDS]\n", argv[0]);
        return 2;
    }
    site sites[SITES] = {site_start(SERVER_REDIS), site_start(SERVER_MEMCACHED),
                         site_start(SITE_SHM)};
    for (size_t i = 0; i < SITES; i++) {
        sites[i].timeout_ms = TIMEOUT_MS;
        sites[i].pool_size = POOL_SIZE;
    }
    pthread_t first; /* ThreadSanitizer starts a thread of its own beside the first */
    REQUIRE(pthread_create(&first, NULL, do_nothing, NULL) == 0 && pthread_join(first, NULL) == 0);
    const sample before = take_sample();

    static traffic lanes[CACHES];
    for (size_t i = 0; i < CACHES; i++)
        lanes[i].cache = open_cache(i < SITES ? &sites[i] : NULL);
    bool flat = soak(sites, lanes, &before, duration_s);
    for (size_t i = 0; i < CACHES; i++)
        close_cache(&lanes[i], i < SITES ? site_name(sites[i].kind) : "memory");

    const sample after = take_sample();
    REQUIRE(cache_bytes == 0 && line_bytes == 0 && poll_bytes == 0);
    REQUIRE(after.values[DESCRIPTORS] == before.values[DESCRIPTORS]);
    REQUIRE(after.tcp_sockets == before.tcp_sockets);
    AWAIT(count_threads("").threads <= before.values[THREADS]); /* a joined one lingers briefly */
    for (size_t i = 0; i < SITES; i++)
        site_stop(&sites[i]);
    puts(flat ? "flat" : "not flat");
    return flat ? EXIT_SUCCESS : EXIT_FAILURE;
}

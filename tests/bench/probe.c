/* Measures what one xfetch cache costs, in a process that does nothing else, and prints the figures
 * on a line. The function for each command says which.
 *
 *   bench-probe entries CAPACITY KEYS
 *   bench-probe resident MEMORY_BYTES MIN_SIZE MAX_SIZE
 *   bench-probe growth ENTRIES
 *   bench-probe costs CAPACITY SEEN_RATIO < KEYS
 *   bench-probe open */
#include "base/clock.h"
#include "base/random.h"
#include "cache.h"

#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* What the cache holds of the heap, with malloc's rounding and headers. Only one thread runs. */
static size_t heap_bytes;

static size_t chunk_size(void *memory) {
    return memory ? malloc_usable_size(memory) + sizeof(size_t) : 0;
}

static void *allocate(void *user, size_t size) {
    (void)user;
    void *memory = malloc(size);
    heap_bytes += chunk_size(memory);
    return memory;
}

static void deallocate(void *user, void *memory) {
    (void)user;
    heap_bytes -= chunk_size(memory);
    free(memory);
}

/* The number after `field` in the kernel's account of this process. */
static double process_status(const char *field) {
    FILE *status = fopen("/proc/self/status", "re");
    bench_require(status != NULL, "cannot read /proc/self/status");
    char line[256];
    double number = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            number = strtod(line + strlen(field), NULL);
    (void)fclose(status);
    return number;
}

static double process_bytes(const char *field) {
    return process_status(field) * 1024;
}

/* Heap bytes and resident bytes for each entry, beyond its key and value. */
static void entries(size_t capacity, uint64_t keys) {
    double resident = process_bytes("RssAnon:");
    xfetch_config config = bench_config(capacity);
    config.allocate = allocate;
    config.deallocate = deallocate;
    xfetch_cache *cache = bench_open(&config);
    bench_get_range(cache, 0, keys);
    resident = process_bytes("RssAnon:") - resident;
    double count = (double)bench_counters(cache).entries;
    double payload = sizeof(bench_key) + BENCH_VALUE_SIZE;
    printf("%f %f\n", (double)heap_bytes / count - payload, resident / count - payload);
    xfetch_close(cache);
}

static int fill(xfetch_job *job, void *size) {
    void *value = xfetch_job_reserve(job, *(size_t *)size);
    if (value)
        memset(value, 'v', *(size_t *)size);
    return 0;
}

/* Spread evenly over the orders of magnitude from `low` to `high`. */
static double log_uniform(uint64_t *state, double low, double high) {
    return low * pow(high / low, xf_random_unit(xf_random_next(state)));
}

/* Peak resident memory over `memory_bytes`, while about six times that much is written. Keys
 * are skewed, so that long-lived entries lie among short-lived ones and fragment the heap. */
static void resident(size_t memory_bytes, double min_size, double max_size) {
    double before = process_bytes("VmRSS:");
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.memory_bytes = memory_bytes;
    xfetch_cache *cache = bench_open(&config);
    uint64_t state = 1;
    for (uint64_t written = 0; written < (uint64_t)memory_bytes * 6;) {
        bench_key key = {{0, (uint64_t)log_uniform(&state, 1, 1e9)}};
        size_t size = (size_t)log_uniform(&state, min_size, max_size);
        xfetch_value value;
        bench_require_ok(xfetch_get(cache, &key, sizeof key, NULL, fill, &size, &value));
        if (value.source == XFETCH_FROM_RECOMPUTE)
            written += size + 128; /* With its key and bookkeeping, roughly. */
        xfetch_release(&value);
    }
    printf("%f\n", (process_bytes("VmHWM:") - before) / (double)memory_bytes);
    xfetch_close(cache);
}

static long times_blocked(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* The slowest miss while a cache fills, in ns: by the wall clock, and without the time for which
 * the thread was preempted. The CPU clock is a system call, so it is read only around short spans
 * of calls, and the second figure errs upwards by one span at most. */
static void growth(size_t count) {
    enum {
        SPAN = 32
    };
    xfetch_config config = bench_config(count + SPAN);
    xfetch_cache *cache = bench_open(&config);
    uint64_t worst_wall_ns = 0;
    uint64_t worst_own_ns = 0;
    for (uint64_t first = 0; first < count; first += SPAN) {
        long blocked = times_blocked();
        uint64_t cpu_ns = xf_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        uint64_t wall_ns = 0;
        uint64_t before_ns = xf_now_ns();
        for (uint64_t i = first; i < first + SPAN; i++) {
            bench_get_range(cache, i, 1);
            uint64_t after_ns = xf_now_ns();
            wall_ns = xf_max(wall_ns, after_ns - before_ns);
            before_ns = after_ns;
        }
        worst_wall_ns = xf_max(worst_wall_ns, wall_ns);
        if (wall_ns <= worst_own_ns)
            continue;
        cpu_ns = xf_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
        bool slept = times_blocked() != blocked;
        worst_own_ns = xf_max(worst_own_ns, slept ? wall_ns : xf_min(wall_ns, cpu_ns));
    }
    printf("%" PRIu64 " %" PRIu64 "\n", worst_wall_ns, worst_own_ns);
    xfetch_close(cache);
}

typedef struct origin {
    uint64_t now_ns, seen_ratio, spent;
} origin;

static uint64_t origin_clock(void *o) {
    return ((origin *)o)->now_ns;
}

static int take_time(xfetch_job *job, void *arg) {
    origin *o = arg;
    bench_key key;
    memcpy(&key, xfetch_job_key(job, NULL), sizeof key);
    uint64_t state = key.words[0] * 31 + key.words[1];
    bool dear = xf_random_next(&state) % 10 == 0;
    o->spent += dear ? 100 : 1;
    o->now_ns += (dear ? o->seen_ratio : 1) * XF_MS;
    return bench_recompute(job, NULL);
}

/* Time in callbacks, when one key in ten takes 100 ms and the rest 1 ms. To the cache's clock those
 * keys take `seen_ratio` ms, so with 1 it is blind to cost. */
static void costs(size_t capacity, uint64_t seen_ratio) {
    origin o = {.now_ns = XF_MS, .seen_ratio = seen_ratio};
    xfetch_config config = bench_config(capacity);
    config.now_ns = origin_clock;
    config.user = &o;
    xfetch_cache *cache = bench_open(&config);
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = XFETCH_FOREVER;
    for (bench_key key; fread(&key, sizeof key, 1, stdin) == 1;) {
        xfetch_value value;
        bench_require_ok(xfetch_get(cache, &key, sizeof key, &policy, take_time, &o, &value));
        xfetch_release(&value);
    }
    printf("%" PRIu64 "\n", o.spent);
    xfetch_close(cache);
}

/* For an unused cache: ns to open and close it, its bytes of address space, and its threads. */
static void open_and_close(void) {
    enum {
        CACHES = 200
    };
    xfetch_cache *caches[CACHES];
    double bytes = process_bytes("VmSize:");
    double threads = process_status("Threads:");
    for (size_t i = 0; i < CACHES; i++)
        caches[i] = bench_open(NULL);
    bytes = process_bytes("VmSize:") - bytes;
    threads = process_status("Threads:") - threads;
    for (size_t i = 0; i < CACHES; i++)
        xfetch_close(caches[i]);

    uint64_t began_ns = xf_now_ns();
    for (size_t i = 0; i < CACHES; i++)
        xfetch_close(bench_open(NULL));
    double ns = (double)(xf_now_ns() - began_ns);
    printf("%f %f %f\n", ns / CACHES, bytes / CACHES, threads / CACHES);
}

int main(int argc, char **argv) {
    const char *command = argc > 1 ? argv[1] : "";
    if (argc == 4 && strcmp(command, "entries") == 0)
        entries((size_t)bench_number(argv[2]), bench_number(argv[3]));
    else if (argc == 5 && strcmp(command, "resident") == 0)
        resident((size_t)bench_number(argv[2]), (double)bench_number(argv[3]),
                 (double)bench_number(argv[4]));
    else if (argc == 3 && strcmp(command, "growth") == 0)
        growth((size_t)bench_number(argv[2]));
    else if (argc == 4 && strcmp(command, "costs") == 0)
        costs((size_t)bench_number(argv[2]), bench_number(argv[3]));
    else if (argc == 2 && strcmp(command, "open") == 0)
        open_and_close();
    else
        bench_fail("usage: bench-probe entries|resident|growth|costs|open [NUMBER...]");
    return 0;
}

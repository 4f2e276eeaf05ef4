#include "metrics.h"

#include <err.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

/* After its size, an xfetch_counters is all uint64_t. Each is copied atomically and without a lock,
 * so a worker may be killed while it publishes. */
#define FIRST offsetof(xfetch_counters, hits)
#define WORDS ((sizeof(xfetch_counters) - FIRST) / sizeof(uint64_t))

typedef struct published {
    _Atomic uint64_t words[WORDS];
} published;

static published *all, *own;
static unsigned worker_count;
static xfetch_counters inherited;

static uint64_t word_of(const xfetch_counters *counters, size_t index) {
    uint64_t word;
    memcpy(&word, (const char *)counters + FIRST + index * sizeof word, sizeof word);
    return word;
}

static xfetch_counters read_published(const published *from) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    for (size_t i = 0; i < WORDS; i++) {
        uint64_t word = from->words[i];
        memcpy((char *)&counters + FIRST + i * sizeof word, &word, sizeof word);
    }
    return counters;
}

void metrics_open(unsigned workers) {
    worker_count = workers;
    all = mmap(NULL, workers * sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
               0);
    if (all == MAP_FAILED)
        err(1, "mmap");
}

void metrics_join(unsigned worker) {
    own = &all[worker];
    inherited = read_published(own);
    inherited.entries = inherited.bytes = inherited.waiting = inherited.recomputing = 0;
    inherited.backend_id = 0;
}

void metrics_publish(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    xfetch_stats(cache, &counters);
    for (size_t i = 0; i < WORDS; i++)
        own->words[i] = word_of(&inherited, i) + word_of(&counters, i);
}

const char *metrics_page(xfetch_cache *cache) {
    static xfetch_counters counters[MAX_WORKERS];
    static char page[16384];
    const xfetch_counters *list[MAX_WORKERS];
    metrics_publish(cache);
    for (unsigned i = 0; i < worker_count; i++) {
        counters[i] = read_published(&all[i]);
        list[i] = &counters[i];
    }
    xfetch_prometheus_many(list, NULL, worker_count, page, sizeof page);
    return page;
}

/* xfetch through its shared library, with the default policy: in memory, or with BENCH_REMOTE on a
 * server. BENCH_BATCH makes each chunk of keys one xfetch_get_many. */
#include "cache.h"
#include "subject.h"

static xfetch_cache *cache;

void subject_open(size_t capacity, const char *address) {
#ifdef BENCH_REMOTE
    (void)capacity;
    cache = bench_connect(address);
#else
    (void)address;
    xfetch_config config = bench_config(capacity);
    cache = bench_open(&config);
#endif
}

#ifdef BENCH_BATCH
static int recompute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    for (size_t i = 0; i < count; i++)
        bench_recompute(jobs[i], arg);
    return 0;
}

void subject_get(const bench_key *keys, size_t count) {
    xfetch_item items[BENCH_CHUNK];
    for (size_t i = 0; i < count; i++)
        items[i] = (xfetch_item){.key = &keys[i], .key_size = sizeof *keys};
    bench_require_ok(xfetch_get_many(cache, items, count, NULL, recompute_many, NULL));
    for (size_t i = 0; i < count; i++) {
        bench_require_ok(items[i].status);
        bench_read(&keys[i], items[i].value.data);
        xfetch_release(&items[i].value);
    }
}
#else
void subject_get(const bench_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        bench_get(cache, &keys[i], NULL);
}
#endif

void subject_set(const bench_key *key) {
    bench_set(cache, key);
}

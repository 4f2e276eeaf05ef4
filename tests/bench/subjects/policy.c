/* xfetch in memory, with a policy of the caller's own. */
#include "cache.h"
#include "subject.h"

static xfetch_cache *cache;
static const xfetch_policy policy = XFETCH_POLICY_INIT;

void subject_open(size_t capacity, const char *address) {
    (void)address;
    xfetch_config config = bench_config(capacity);
    cache = bench_open(&config);
}

void subject_get(const bench_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        bench_get(cache, &keys[i], &policy);
}

void subject_set(const bench_key *key) {
    bench_set(cache, key);
}

/* The parts of cache.h that need only the core library. */
#include "cache.h"

xfetch_cache *bench_open(const xfetch_config *config) {
    xfetch_cache *cache;
    xfetch_error error;
    bench_require(xfetch_open(config, &cache, &error) == XFETCH_OK, error.message);
    return cache;
}

int bench_recompute(xfetch_job *job, void *unused) {
    (void)unused;
    bench_key key;
    memcpy(&key, xfetch_job_key(job, NULL), sizeof key);
    void *value = xfetch_job_reserve(job, BENCH_VALUE_SIZE);
    if (value)
        bench_compute(&key, value);
    return 0;
}

void bench_set(xfetch_cache *cache, const bench_key *key) {
    char value[BENCH_VALUE_SIZE];
    bench_write(key, value);
    bench_require_ok(xfetch_set(cache, key, sizeof *key, NULL, value, sizeof value));
}

void bench_get_range(xfetch_cache *cache, uint64_t first, uint64_t count) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms *= 1000;
    for (bench_key key = {{0, first}}; key.words[1] < first + count; key.words[1]++)
        bench_get(cache, &key, &policy);
}

xfetch_counters bench_counters(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    bench_require_ok(xfetch_stats(cache, &counters));
    return counters;
}

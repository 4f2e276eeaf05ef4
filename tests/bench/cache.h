/* The workload on xfetch, called as an application would call it. Any failure ends the process. */
#ifndef BENCH_CACHE_H
#define BENCH_CACHE_H

#include "workload.h"

#include <xfetch/xfetch.h>

xfetch_cache *bench_open(const xfetch_config *config);

/* Bounded by entries alone, as the peers are. Inline, so that it suits any release's header. */
static inline xfetch_config bench_config(size_t capacity) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.memory_entries = capacity;
    config.memory_bytes += capacity * 4 * BENCH_VALUE_SIZE;
    return config;
}

/* A cache on "redis://HOST:PORT" or "memcached://HOST:PORT". Defined in remote.c. */
xfetch_cache *bench_connect(const char *address);

int bench_recompute(xfetch_job *job, void *unused);

void bench_set(xfetch_cache *cache, const bench_key *key);

/* Gets the keys numbered from `first`, `count` of them, with a TTL that outlasts any run. */
void bench_get_range(xfetch_cache *cache, uint64_t first, uint64_t count);

xfetch_counters bench_counters(xfetch_cache *cache);

static inline void bench_require_ok(xfetch_status status) {
    if (status != XFETCH_OK)
        bench_fail(xfetch_strerror(status));
}

static inline void bench_get_with(xfetch_cache *cache, const bench_key *key,
                                  const xfetch_policy *policy, xfetch_recompute_fn *recompute) {
    xfetch_value value;
    bench_require_ok(xfetch_get(cache, key, sizeof *key, policy, recompute, NULL, &value));
    bench_read(key, value.data);
    xfetch_release(&value);
}

static inline void bench_get(xfetch_cache *cache, const bench_key *key,
                             const xfetch_policy *policy) {
    bench_get_with(cache, key, policy, bench_recompute);
}

#endif

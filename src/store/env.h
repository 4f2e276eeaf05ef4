/* What every layer of a cache may use: its settings, its allocator, its counters and log, and the
 * timer thread. */
#ifndef XF_STORE_ENV_H
#define XF_STORE_ENV_H

#include "base/hash.h"
#include "base/lanes.h"
#include "base/table.h"
#include "base/timers.h"

#include <stdalign.h>

typedef struct xf_time {
    uint64_t steady_ns; /* local and monotonic: for deadlines */
    uint64_t record_ns; /* the backend's: for expiry and age */
} xf_time;

typedef struct xf_key {
    const void *data;
    size_t size;
    uint64_t hash;
} xf_key;

/* Every field of xfetch_counters from `hits` on is a uint64_t, and this is its number. */
#define XF_COUNTER(name) ((offsetof(xfetch_counters, name) - offsetof(xfetch_counters, hits)) / 8)

enum {
    XF_COUNTERS = (sizeof(xfetch_counters) - offsetof(xfetch_counters, hits)) / 8
};

typedef struct xf_env {
    xf_hasher hasher;
    xf_lanes *lanes;      /* gives each thread its own cache lines */
    xfetch_config config; /* with every hook filled in, but for the clock */
    xf_allocator allocator;

    /* A forked child starts these afresh. */
    alignas(XF_CACHE_LINE) _Atomic uint64_t counts[XF_COUNTERS];
    _Atomic uint64_t logged_until_ns[XF_COUNTERS];
    xf_timers timers;
} xf_env;

/* For a zeroed struct, with a valid config. The owner gives it its lanes. */
void xf_env_init(xf_env *env, const xfetch_config *config);
void xf_env_after_fork(xf_env *env);

/* Adds the counts to `counters`. */
void xf_env_stats(xf_env *env, xfetch_counters *counters);

#define XF_COUNT(env, name) atomic_fetch_add(&(env)->counts[XF_COUNTER(name)], 1)

/* Logs what happened to a key. Each counter has its own allowance of lines, so that a storm of one
 * kind neither floods the log nor hides another kind. The hook may be slow, so hold no lock. */
void xf_warn(xf_env *env, size_t counter, xf_key key, const char *what);

/* Counts that, and logs it. */
#define XF_REPORT(env, name, key, what)                                                            \
    (XF_COUNT(env, name), xf_warn(env, XF_COUNTER(name), key, what))

static XF_ALWAYS_INLINE xf_key xf_key_of(const xf_env *env, const void *data, size_t size) {
    return (xf_key){data, size, xf_hash(&env->hasher, data, size)};
}

static inline xf_node xf_key_node(xf_key key) {
    return (xf_node){.hash = key.hash, .key = key.data, .key_size = key.size};
}

static inline xf_key xf_node_key(const xf_node *node) {
    return (xf_key){node->key, node->key_size, node->hash};
}

#endif

/* A cache, and the guard that every call but a hit holds while it uses one. */
#ifndef XF_API_CACHE_H
#define XF_API_CACHE_H

#include "api/scheduler.h"

struct xfetch_cache {
    xf_engine engine;
    xf_scheduler scheduler;
    atomic_size_t references; /* the user's, and one for each of this process's async handles */
};

/* The last one closes the backend and frees the cache. Cancellation must be held. */
void xf_cache_release(xfetch_cache *cache);

/* Rebuilds the cache if this process has been forked since its last use. */
void xf_cache_recover(xfetch_cache *cache);

/* A call in progress. Close waits for it, and cancellation is held for as long as it lasts. */
typedef struct xf_guard {
    xfetch_cache *cache;
    unsigned lane, generation;
    int cancel_state;
} xf_guard;

/* On XFETCH_CLOSED there is nothing to leave. */
xfetch_status xf_enter(xfetch_cache *cache, xf_guard *guard);
void xf_leave(const xf_guard *guard);

/* For a tag or a prefix, which may be any bytes. It makes NULL of no bytes into an empty string. */
static inline xfetch_status xf_check_bytes(const void **data, size_t size) {
    if (!*data && size > 0)
        return XFETCH_INVALID;
    if (!*data)
        *data = "";
    return size > XFETCH_MAX_KEY_SIZE ? XFETCH_TOO_LARGE : XFETCH_OK;
}

/* The same for a key, which must not be one of the library's own. It also hashes it. */
static inline xfetch_status xf_check_key(xfetch_cache *cache, const void *data, size_t size,
                                         xf_key *key) {
    xfetch_status status = cache ? xf_check_bytes(&data, size) : XFETCH_INVALID;
    if (status == XFETCH_OK && xf_is_reserved_key(data, size))
        status = XFETCH_INVALID;
    if (status == XFETCH_OK)
        *key = xf_key_of(xf_env_of(&cache->engine), data, size);
    return status;
}

/* Begins most calls: copies the policy, and checks that and the key. */
xfetch_status xf_check_call(xfetch_cache *cache, const void *data, size_t size,
                            const xfetch_policy *given, xf_key *key, xfetch_policy *policy);

#endif

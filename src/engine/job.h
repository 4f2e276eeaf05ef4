/* A job is the callback's side of a recompute: what it may read, and the result that it builds.
 * While a job runs, the engine leaves it alone, and it needs nothing from the engine. */
#ifndef XF_ENGINE_JOB_H
#define XF_ENGINE_JOB_H

#include "store/tagset.h"

struct xfetch_job {
    xf_allocator allocator;
    const void *key;
    size_t key_size;
    const void *previous;
    size_t previous_size;
    uint64_t deadline_ns;
    bool may_tag;
    void (*log)(void *user, xfetch_log_level level, const char *message);

    xf_draft draft;
    bool not_found;
    uint64_t ttl_ms, max_stale_ms;
    xf_tag_set tags;
    xfetch_status fault; /* of the first call that failed */
};

#endif

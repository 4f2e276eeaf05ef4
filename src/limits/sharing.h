/* An origin's state in the backend: one key, into which each process with news merges its report,
 * by compare and swap. A process that finds the key gone writes its own copy back. One that has no
 * backend to share, or cannot reach it, merges into its own copy, and so limits itself alone. */
#ifndef XF_LIMITS_SHARING_H
#define XF_LIMITS_SHARING_H

#include "limits/origin.h"

/* What the key holds. */
typedef struct xf_shared_state {
    xf_rule rule;
    xf_pause pause;
    char name[XFETCH_MAX_ORIGIN_SIZE + 1];
} xf_shared_state;

/* Returns false for no record, and for one that is no state of this version. */
bool xf_read_state(const xf_view *view, xf_shared_state *state);

/* Begins a merge, which goes on when the batch is run. It needs the mutex. */
void xf_begin_merge(xf_origin *origin, xf_batch *batch);

static inline uint32_t xf_rule_time(xf_time now) {
    return (uint32_t)(now.record_ns / XF_MS);
}

#endif

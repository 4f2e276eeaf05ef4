/* What the blocking writes share with their asynchronous twins. */
#ifndef XF_API_WRITE_H
#define XF_API_WRITE_H

#include "api/cache.h"

/* A write as the user asked for it. */
typedef struct xf_write_call {
    xfetch_event_kind kind;
    const void *key; /* or the tag */
    size_t key_size;
    const xfetch_policy *policy; /* these three are a set's */
    const void *data;
    size_t size;
    bool only_if_seen;
    const xfetch_value *seen;
} xf_write_call;

/* Checks the arguments, hashes the key and copies the policy. */
xfetch_status xf_write_check(xfetch_cache *cache, const xf_write_call *call, xf_key *key,
                             xfetch_policy *policy);

/* Tells a new XF_MUTATION request what to write. It fails only for memory. */
xfetch_status xf_write_prepare(const xf_write_call *call, xf_request *request);

#endif

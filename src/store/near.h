/* Near copies: a backend's records, kept in this process for `near_ms`. See docs/near.md.
 *
 * 1. A copy's age counts from when its request was sent, on a clock that goes on through a
 *    suspension. So no delay, pause or lost notice can make it seem newer than it is.
 * 2. Every request that may leave a copy has a use of its key while it is in flight. Dropping the
 *    key's copy overtakes them, under the same mutex, so a late reply cannot restore it.
 * 3. A write in this process drops the copy after the backend has answered or failed.
 * 4. Only a call's first read uses a copy, and not inside a callback. The engine says which may.
 *
 * All of this is only for a store with near copies. */
#ifndef XF_STORE_NEAR_H
#define XF_STORE_NEAR_H

#include "store/grants.h"

/* A request whose answer may become a near copy. It needs no setting up. */
typedef struct xf_near_request {
    xf_read *read;
    uint64_t number; /* in its shard's sequence; 0 unless it has a use of the key */
    uint64_t sent_ns, changes;
    xf_link followers; /* reads that share its answer */
    xf_link link;      /* among another's */
    bool served;
} xf_near_request;

/* The precise time on the clock of rule 1. */
uint64_t xf_near_now_ns(const xf_kept *kept);

/* Pins the key's copy, if it has one that is within its bound. It may begin to fetch the next. */
bool xf_near_peek(xf_writes *writes, unsigned lane, xf_key key, xf_view *view);

/* Ends the key's copy, since the backend says that the key has changed. */
void xf_near_take_notice(xf_kept *kept, xf_key key);

/* Routines that run the one of the layer below, and keep the copies in step with what it did. */
bool xf_near_read(xf_near_request *request, xf_read *read, bool may_copy);
bool xf_near_acquire(xf_near_request *request, xf_grant *grant);
bool xf_near_commit(xf_near_request *request, xf_grant *grant);

/* The hit path's own look at a copy. `now_ns` is from a coarse clock, or from the config's fake
 * one. It gives up on a copy that is due for a refill. Otherwise it moves `now_ns` to the records'
 * clock. */
static XF_ALWAYS_INLINE bool xf_near_take(xf_kept *kept, const xfetch_record *copy,
                                          uint64_t *now_ns) {
    xf_near_label *label = xf_label_of(copy->data);
    uint64_t refill_ns = atomic_load(&label->refill_ns); /* never after the copy's bound */
    if (XF_UNLIKELY(*now_ns + XF_COARSE_LAG_NS >= refill_ns) && xf_near_now_ns(kept) >= refill_ns)
        return false;
    *now_ns += label->clock_offset;
    return XF_LIKELY(xf_kept_is_current(kept, copy, &label->changes));
}

#endif

/* Near copies: a backend's records, kept in this process for `near_ms`. See docs/near.md.
 *
 * 1. A copy's age counts from when its request was sent, on a clock that goes on through a
 *    suspension. So no delay, pause or lost notice can make it seem newer than it is.
 * 2. Every request that may leave a copy is listed while it is in flight. Dropping a key's copy
 *    marks its requests as overtaken, under the same mutex, so a late reply cannot restore it.
 * 3. A write in this process drops the copy after the backend has answered or failed.
 * 4. Only a call's first read uses a copy, and not inside a callback. The engine says which may. */
#ifndef XF_STORE_NEAR_H
#define XF_STORE_NEAR_H

#include "store/changes.h"
#include "store/kept.h"
#include "store/local.h"

/* What follows the record in a copy. Its times are on the near clock. */
typedef struct xf_near_trailer {
    _Atomic uint64_t refill_ns; /* when to fetch the next copy; `until_ns` once that has begun */
    uint64_t changes;
    uint64_t clock_offset; /* from the near clock to the records', modulo 2^64 */
    uint64_t value_size;
    uint64_t until_ns;
    _Atomic uint64_t
        held_until_ns; /* another process is refreshing it, so do not ask before then */
} xf_near_trailer;

typedef struct xf_near_shard {
    alignas(XF_CACHE_LINE) xf_mutex mutex; /* guards the rest, and writes of its keys' copies */
    xf_table requests;
} xf_near_shard;

typedef struct xf_near {
    xf_boot_clock clock;
    xf_near_shard shards[XF_SHARDS];
} xf_near;

/* For a zeroed struct. */
void xf_near_init(xf_near *near);
void xf_near_destroy(xf_near *near, const xf_allocator *allocator);

/* The rest is only for a store with near copies. */

/* Pins the key's copy, if it has one that is within its bound. It may begin to fetch the next. */
bool xf_near_peek(xf_store *store, unsigned lane, xf_key key, xf_view *view);

void xf_near_drop(xf_store *store, xf_key key);

/* Routines that run the layer below, and keep the copies in step with what it did. */
void xf_near_read(xf_op *op);
void xf_near_acquire(xf_op *op);
void xf_near_commit(xf_op *op);

#endif

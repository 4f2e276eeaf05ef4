/* The front end for a call that blocks its thread. Cancellation is let in only while the call is
 * parked and while its callback runs. */
#ifndef XF_API_BLOCKING_H
#define XF_API_BLOCKING_H

#include "api/cache.h"

typedef struct xf_blocking {
    xf_guard guard;
    xfetch_policy policy;
    xf_callback callback;
    /* NULL, or frees what else the call holds if it is unwound. Every request is done by then. */
    void (*abandon)(struct xf_blocking *call);
    xf_driver driver;
    void *memory; /* NULL, or a block to free at the end */
} xf_blocking;

/* Enters the cache. The caller fills in `policy`. On XFETCH_CLOSED there is nothing to end. */
xfetch_status xf_blocking_begin(xf_blocking *call, xfetch_cache *cache, xf_callback callback,
                                xf_driven *requests);

/* Drives every request to its end, and queues the refreshes that they ask for. */
void xf_blocking_run(xf_blocking *call);

/* Destroys the requests and leaves the cache. */
void xf_blocking_end(xf_blocking *call);

/* A call for one key, with all that it needs on the caller's stack. */
typedef struct xf_single {
    xf_blocking call;
    xf_driven only;
} xf_single;

/* Begins the call and adds its request. On failure there is nothing to end. */
xfetch_status xf_single_begin(xf_single *single, xfetch_cache *cache, xf_kind kind, xf_key key,
                              xf_callback callback);

#endif

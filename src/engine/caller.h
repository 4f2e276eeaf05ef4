/* A caller is whatever drives requests: a blocking call with all its keys, a background task or an
 * asynchronous call. Limits count callers. A caller is driven by one thread at a time. */
#ifndef XF_ENGINE_CALLER_H
#define XF_ENGINE_CALLER_H

#include "store/places.h"

typedef struct xf_request xf_request;

/* Where a caller's callbacks run. */
typedef enum xf_caller_kind {
    XF_ON_THREAD,
    XF_ON_LOOP,
    XF_ON_WORKER
} xf_caller_kind;

/* Zeroed, but for the first three fields. */
typedef struct xf_caller {
    /* Asks for another step of one request, or of all with NULL. It comes from any thread, under
     * the engine's locks, and perhaps for a request that is not parked. */
    void (*wake)(struct xf_caller *caller, xf_request *request);
    xf_caller_kind kind;
    bool nested; /* made from a callback, whose permit it borrows */

    /* Set while a background task is stepped with no worker to run its callback. A request that
     * would lead then lets go of everything, and parks until it is woken. */
    bool yielding;
    bool postponed; /* one of them has */

    size_t waiting; /* requests that count against max_waiters */
    size_t claims;  /* requests that want or use the permit */
    /* Under the permits' mutex. */
    xf_link in_line;
    bool permitted;

    size_t place_claims; /* requests that want or use its place under max_shared_recomputes */
    xf_seeker seeker;
} xf_caller;

#endif

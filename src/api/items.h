/* The items of a batch, blocking or not. Hits are answered on the spot, and each other distinct key
 * gets a request. */
#ifndef XF_API_ITEMS_H
#define XF_API_ITEMS_H

#include "api/cache.h"

typedef struct xf_items {
    xfetch_item *items;
    size_t count, misses;
    uint64_t began_ns;

    /* One block, which the caller frees. */
    xf_driven *requests;
    xf_driven **request_of; /* for each item that missed, in order */
    xf_driven **seen;       /* an open-addressed set of the requests, to find repeated keys */
    size_t seen_mask;
    xfetch_job **jobs; /* room for one for each request */
} xf_items;

/* Checks a batch's arguments and copies its policy. It also gives a failure to the items, which
 * may be one that the caller has found `so_far`. */
xfetch_status xf_items_check(xfetch_cache *cache, xfetch_item *items, size_t count,
                             xfetch_status so_far, const xfetch_policy *given,
                             xfetch_policy *policy);

/* Answers the hits, and makes room for the others' requests. On failure, it gives that to all. */
xfetch_status xf_items_look(xf_items *batch, xfetch_cache *cache, xfetch_item *items, size_t count,
                            const xfetch_policy *policy);

/* For a driver that was given `batch->requests`. */
void xf_items_add_requests(xf_items *batch, xf_driver *driver, const xfetch_policy *policy);

/* Once the driver is done. */
void xf_items_answer(xf_items *batch, xf_driver *driver, uint64_t record_ns);

/* Takes back the answers so far, gives every item `status`, and returns that. */
xfetch_status xf_items_withdraw(xf_items *batch, xfetch_status status);

#endif

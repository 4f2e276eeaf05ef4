/* Drives one caller's requests, one key or a batch, as far as they can go without a callback or a
 * wait. Every front end is a host that supplies those two: a blocked thread (blocking.c), an event
 * loop (loop.c) or the workers (background.c).
 *
 * It groups I/O, makes one callback for all the jobs that are ready, and commits all that it owns
 * before it parks, so batches that cross cannot deadlock. One thread has a driver at a time. */
#ifndef XF_API_DRIVER_H
#define XF_API_DRIVER_H

#include "api/cache.h"
#include "engine/request.h"

typedef struct xf_driver xf_driver;

typedef struct xf_driven {
    xf_link link; /* in `ready` or in `wanting`, until it is done */
    xf_link woken_link;
    xf_deadline parked;
    xf_request request;
} xf_driven;

typedef struct xf_host {
    xf_caller_kind kind;
    /* A parked driver has been woken. It comes once for each XF_PARKED, from any thread and under
     * the engine's locks, so it must only arrange for xf_driver_advance to be called. */
    void (*notify)(xf_driver *driver);
    /* The I/O of a driver that is XF_AWAY is over. It comes from any thread, with no lock held,
     * and hands the driver to that thread. */
    void (*resume)(xf_driver *driver);
} xf_host;

struct xf_driver {
    xf_caller caller;
    const xf_host *host;
    xfetch_cache *cache;
    unsigned generation;
    bool blocks;       /* its I/O is done within xf_driver_advance, so it is never XF_AWAY */
    xf_copies copies;  /* the most that its requests may use */
    xf_driver *parent; /* whose callback this call is made from, while that is sure to last */

    /* What its running callback's nested calls need. */
    xf_copies nested_copies;
    xf_tag_set inherited;

    xf_driven *requests;
    size_t count, unfinished;
    xf_time now;
    bool now_is_current; /* so the next advance need not read the clock */
    xf_link ready, wanting[XF_PARK + 1];
    xf_heap parked;
    atomic_size_t away; /* operations in the store, and one for whoever is still starting them */

    pthread_mutex_t mutex; /* guards the rest */
    xf_link woken;
    bool all_woken;
    bool idle; /* it is parked, and its host has yet to be notified */
};

typedef enum xf_progress {
    XF_JOBS_READY, /* run them, then end or drop them */
    XF_PARKED,     /* advance it when notified, or at xf_driver_wake_ns; sooner is harmless */
    XF_AWAY,       /* do not touch it until `resume`, which may already have come */
    XF_ALL_DONE    /* `now` is the time by which to judge the answers */
} xf_progress;

/* `requests` has room for all that xf_driver_add will be given. `parent` may be NULL. */
void xf_driver_init(xf_driver *driver, const xf_host *host, xfetch_cache *cache, xf_driver *parent,
                    xf_driven *requests);

/* Adds a request before the first advance. Returns NULL without memory, and for an XF_BACKGROUND
 * whose key already has one queued. */
xf_request *xf_driver_add(xf_driver *driver, xf_kind kind, xf_key key, const xfetch_policy *policy);

/* Adds the refreshes that the finished gets of `gets` have asked for, except those that are already
 * queued. What is left out for lack of memory, a later get asks for again. */
void xf_driver_add_refreshes(xf_driver *driver, const xf_driver *gets, const xfetch_policy *policy);
size_t xf_driver_refreshes_wanted(const xf_driver *gets);

/* Needs nothing from the cache, which may be gone. */
void xf_driver_destroy(xf_driver *driver);

xf_progress xf_driver_advance(xf_driver *driver);

static inline uint64_t xf_driver_wake_ns(const xf_driver *driver) {
    return xf_heap_next_ns(&driver->parked);
}

/* Has every parked request stepped at the next advance. Any thread may call it. */
void xf_driver_wake(xf_driver *driver);

/* Makes every request give up at its next step. Any thread may call it. */
void xf_driver_cancel(xf_driver *driver);

/* These three follow XF_JOBS_READY. The first fills `jobs` and returns their number. */
size_t xf_driver_jobs(xf_driver *driver, xfetch_job **jobs);
void xf_driver_end_jobs(xf_driver *driver, int code);
void xf_driver_drop_jobs(xf_driver *driver);

/* With config.tags, these give the jobs that `heir` is running the tags of a value that their
 * callback got, or of all that a finished driver got. The second takes NULL for no heir. */
void xf_driver_inherit(xf_driver *heir, const xf_view *view, xfetch_source source, xf_taint taint);
void xf_driver_pass_tags_up(const xf_driver *driver, xf_driver *heir);

/* Whether the callback forked, and this is the child. Its requests then have their answers, but
 * the parent alone commits them. */
static inline bool xf_driver_forked(const xf_driver *driver) {
    return xf_forked_since(&driver->cache->fork, driver->generation);
}

#endif

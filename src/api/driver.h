/* Drives one caller's requests, one key or a batch, as far as they can go without a callback or a
 * wait. Every front end supplies those two: a blocked thread (blocking.c), an event loop (loop.c)
 * or the workers (scheduler.c).
 *
 * It groups I/O, makes one callback for all the jobs that are ready, and commits all that it owns
 * before it parks, so batches that cross cannot deadlock. One thread has a driver at a time. */
#ifndef XF_API_DRIVER_H
#define XF_API_DRIVER_H

#include "engine/request.h"

typedef struct xf_driver xf_driver;

typedef struct xf_driven {
    xf_link link; /* in `ready` or in `wanting`, until it is done */
    xf_link woken_link;
    xf_deadline parked;
    xf_request request;
} xf_driven;

typedef struct xf_front_end {
    xf_caller_kind kind;
    /* A parked driver has been woken. It comes once for each XF_PARKED, from any thread and under
     * the engine's locks, so it must only arrange for xf_driver_advance to be called. */
    void (*notify)(xf_driver *driver);
    /* The I/O of a driver that is XF_AWAY is over. It comes from any thread, with no lock held,
     * and hands the driver to that thread. */
    void (*resume)(xf_driver *driver);
} xf_front_end;

struct xf_driver {
    xf_caller caller;
    xf_driver *parent;    /* whose callback this call is made from, while that is sure to last */
    bool in_callback;     /* of any cache, so that its values may go into another */
    xf_tag_set inherited; /* from the calls that its own running callback makes */
    size_t count, unfinished;
    bool now_is_current; /* so the next advance need not read the clock */
    xf_heap parked;

    /* The rest is not zeroed. */
    const xf_front_end *front_end;
    xf_engine *engine;
    unsigned generation;
    bool blocks;             /* its I/O is done within xf_driver_advance, so it is never XF_AWAY */
    xf_copies copies;        /* the most that its requests may use */
    xf_copies nested_copies; /* and its running callback's calls */
    xf_driven *requests;
    xf_time now;
    xf_link ready, wanting[XF_PARK + 1];
    atomic_size_t away; /* operations in the store, and one for whoever is still starting them */

    xf_monitor monitor; /* guards the rest */
    xf_link woken;
    bool all_woken;
    bool idle; /* it is parked, and its front end has yet to be notified */
};

typedef enum xf_progress {
    XF_JOBS_READY,  /* run them, then end or drop them */
    XF_TO_DECODE,   /* call xf_driver_decode, and advance it again */
    XF_HANDING_OFF, /* start the refreshes that it wants, and advance it again */
    XF_PARKED,      /* advance it when notified, or at xf_driver_wake_ns; sooner is harmless */
    XF_AWAY,        /* do not touch it until `resume`, which may already have come */
    XF_ALL_DONE     /* `now` is the time by which to judge the answers */
} xf_progress;

/* `requests` has room for all that xf_driver_add will be given. A driver that `may_nest` is part of
 * the callback that its thread is inside, if there is one. */
void xf_driver_init(xf_driver *driver, const xf_front_end *front_end, xf_engine *engine,
                    bool may_nest, xf_driven *requests);

/* Adds a request before the first advance. Returns NULL without memory. */
xf_request *xf_driver_add(xf_driver *driver, xf_kind kind, xf_key key, const xfetch_policy *policy);

/* Adds the background work that the requests of `gets` have asked for, except what is already
 * queued. `policy` is the driver's own copy of theirs. */
void xf_driver_add_refreshes(xf_driver *driver, xf_driver *gets, xfetch_policy *policy);

static inline size_t xf_driver_refreshes_wanted(const xf_driver *gets) {
    size_t count = 0;
    for (size_t i = 0; i < gets->count; i++)
        count += gets->requests[i].request.outcome.wants_refresh;
    return count;
}

/* If the queue had room, a request with no work to wait for has met a lack of memory. */
static inline void xf_driver_fail_detaching(xf_driver *gets) {
    for (size_t i = 0; i < gets->count; i++) {
        xf_request *get = &gets->requests[i].request;
        if (get->state == XF_DETACHING) {
            get->answered = true;
            get->outcome.wants_refresh = false;
            get->outcome.status = XFETCH_NO_MEMORY;
        }
    }
}

/* Needs nothing from the cache, which may be gone. */
void xf_driver_destroy(xf_driver *driver);

xf_progress xf_driver_advance(xf_driver *driver);

/* It runs the caller's code, so it is not for the threads that complete I/O. */
void xf_driver_decode(xf_driver *driver);

static inline uint64_t xf_driver_wake_ns(const xf_driver *driver) {
    return xf_heap_next_ns(&driver->parked);
}

/* Has every parked request stepped at the next advance. Any thread may call it. */
void xf_driver_wake(xf_driver *driver);

/* Makes every request give up at its next step. Any thread may call it. */
void xf_driver_cancel(xf_driver *driver);

/* Whether the callback forked, and this is the child. Its requests then have their answers, but
 * the parent alone commits them. */
static inline bool xf_driver_forked(const xf_driver *driver) {
    return xf_forked_since(&driver->engine->fork, driver->generation);
}

/* ---- Jobs. These follow XF_JOBS_READY. ---- */

/* Fills `jobs`, and returns their number. */
size_t xf_driver_jobs(xf_driver *driver, xfetch_job **jobs);

/* With a `code` of 0, each job has its own. */
void xf_driver_end_jobs(xf_driver *driver, int code);
void xf_driver_drop_jobs(xf_driver *driver);

/* A user's blocking callback, which may fork, end its thread or throw. */
typedef struct xf_callback {
    xfetch_recompute_fn *one; /* exactly one of these two */
    xfetch_recompute_many_fn *many;
    void *arg;
    xfetch_job **jobs; /* for `many`: room for one for each request */
} xf_callback;

/* Runs and ends the jobs, with cancellation in `cancel_state` meanwhile. If the callback does not
 * return, `unwind` is called on the way out. */
void xf_run_callback(xf_driver *driver, const xf_callback *callback, int cancel_state,
                     void (*unwind)(xf_driver *driver));

static inline void *xf_retain_arg(const xfetch_policy *policy, void *arg) {
    return policy->retain ? policy->retain(arg) : arg;
}

static inline void xf_release_arg(const xfetch_policy *policy, void *arg) {
    if (policy->release)
        policy->release(arg);
}

/* ---- Nesting ---- */

/* A frame names the callback that a thread is inside, which is how a nested call finds the
 * recompute that it is part of. */
typedef struct xf_frame {
    xf_driver *driver;
    const xf_engine *engine;
    struct xf_frame *outer;
    const atomic_bool *ended; /* may be NULL; once set, the frame no longer counts */
} xf_frame;

void xf_frame_push(xf_frame *frame, xf_driver *driver, const atomic_bool *ended);
void xf_frame_pop(const xf_frame *frame);

/* The driver's job is over, so no callback that this thread is inside may refer to it any more. */
void xf_frames_end(const xf_driver *driver);

/* The innermost driver whose callback this thread is inside, or NULL. With an engine, only those of
 * its cache count. */
xf_driver *xf_enclosing_driver(const xf_engine *engine);

/* Whether this thread is inside a callback of that cache, other than an event loop's. */
bool xf_is_in_blocking_callback(const xf_engine *engine);

/* Tells the callbacks that this thread is inside of a value that they got from `engine`. Only the
 * same cache can use its tags, and only the innermost callback needs to know that it is stale. */
void xf_pass_up(const xf_engine *engine, const xf_view *view, xf_lineage lineage);

/* The same for all that a finished driver got. */
void xf_driver_pass_up(const xf_driver *driver);

#endif

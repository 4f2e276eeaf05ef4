/* The front end for an event loop.
 *
 * A call is in one place at a time: on the loop's thread, away in the store, parked, or in a job.
 * Other threads reach the loop only by posting a call to `posted`. The descriptor is an alarm, set
 * to the first deadline, or to fire at once while anything is posted.
 *
 * The thread that completes a call's I/O steps it on, until it needs a callback or has to wait. So
 * a busy loop delays its own answers, but no flight or write that others are waiting for. */
#ifndef XF_API_LOOP_H
#define XF_API_LOOP_H

#include "api/items.h"
#include "os/alarm.h"

#include <xfetch/async.h>

struct xfetch_call {
    xf_driver driver;
    xf_driven only;
    char origin[XF_NAME_ROOM];
    xfetch_async *async;
    xfetch_policy policy;
    xfetch_type type;
    xfetch_start_fn *start; /* or the next, for a batch */
    xfetch_start_many_fn *start_many;
    xfetch_done_fn *done; /* or the next. Both are NULL once fired, and for a background refresh. */
    xfetch_done_many_fn *done_many;
    void *arg;
    bool in_background;
    xf_items batch; /* whose block it owns, if it has more requests than `only` */

    /* The loop's thread alone uses these. */
    xf_link listed; /* in `calls`, and then perhaps in `spares` */
    /* The gets that its `start` submitted, on any handle, for as long as its job runs. */
    xf_link inner, inner_link;
    xfetch_call *outer; /* whose `inner` it is in */
    xf_deadline parked;
    xf_progress progress;
    bool in_job; /* started, and the loop has yet to hear of the last finish */
    bool in_backlog, cancelled;

    /* Under the handle's mutex. */
    xf_link post_link;
    bool returned; /* from the store, and having got as far as `returned_with` */
    xf_progress returned_with;
    size_t jobs_out;
    atomic_bool finished; /* all of those. A frame also reads it. */
    bool orphaned;        /* the handle has closed, so its finish frees it */
};

struct xfetch_async {
    xfetch_cache *cache;
    xf_allocator allocator;
    xf_fork_guard fork; /* its own, since a finish or a forked child may outlast the cache */
    xf_alarm alarm;
    bool closing, in_turn;
    unsigned depth; /* of hits whose `done` is running inside their submission */
    xf_link calls;
    xf_heap parked;
    xf_link spares; /* the blocks of calls that have ended */
    size_t spare_count;
    uint64_t trim_ns; /* when many of them may next be freed */

    xf_monitor monitor; /* guards the rest */
    xf_link posted;
    uint64_t armed_ns; /* when the descriptor fires; 0 during a dispatch, whose end sets it */
    size_t references; /* the user's, and one per orphaned call */
};

/* A call with no request yet, which nothing else knows of. `batch` may be NULL. */
xfetch_call *xf_call_new(xfetch_async *async, const xfetch_policy *policy, const xf_items *batch,
                         bool may_nest);
void xf_call_free(xfetch_call *call);

/* Takes a new call's first steps. It fires no callback. */
void xf_call_launch(xfetch_call *call);

void xf_call_cancel(xfetch_call *call);

/* Whether this is a forked child, which must leave the handle alone. */
static inline bool xf_loop_forked(const xfetch_async *async) {
    return xf_forked_since(&async->fork, 0);
}

/* Runs the calls that are posted or due, unless it is called from one of them. */
void xf_loop_turn(xfetch_async *async);

/* Ends every call, and drops the user's reference. Inside one of the handle's callbacks it only
 * begins to, and is to be called again when that has returned. */
void xf_loop_close(xfetch_async *async);

#endif

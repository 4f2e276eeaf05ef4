/* Drives requests from an event loop.
 *
 * A call is in one place at a time: on the loop's thread, on an I/O worker, parked, or in a job.
 * Other threads reach the loop only by posting a call to `posted`. The descriptor is an alarm, set
 * to the first deadline, or to fire at once while anything is posted.
 *
 * A worker steps its call on for as long as that asks for I/O. So a gate is never held by a call
 * that is waiting for the loop, which may itself be blocked at that gate. */
#ifndef XF_API_LOOP_H
#define XF_API_LOOP_H

#include "api/cache.h"
#include "os/alarm.h"

#include <xfetch/async.h>

struct xfetch_call {
    xf_request request;
    xf_caller caller;
    xf_task task;
    xfetch_async *async;
    xfetch_policy policy;
    xfetch_start_fn *start;
    xfetch_done_fn *done; /* NULL once fired, and for a background refresh */
    void *arg;
    xf_link listed; /* in `calls` */
    /* The call whose `start` submitted this one, for as long as its job runs. */
    xfetch_call *outer;
    xf_link inner, inner_link;
    xf_action action; /* what its last step asked for */
    bool in_job;      /* started, and the loop has yet to hear of its finish */
    bool in_backlog, cancelled;

    /* Under the handle's mutex. */
    bool away; /* on a worker, which posts it when it is through */
    bool finished;
    bool orphaned; /* the handle has closed, so its finish frees it */
    int code;
};

struct xfetch_async {
    xfetch_cache *cache;
    xf_allocator allocator;
    unsigned generation;
    pid_t pid; /* for a finish, which may come when the cache and its fork guard are gone */
    xf_alarm alarm;
    bool closing;
    xf_link calls;
    xf_heap parked;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    xf_link posted;    /* by their requests' `woken_link` */
    uint64_t armed_ns; /* when the descriptor fires; 0 while a dispatch will see to that */
    size_t references; /* the user's, and one per orphaned call */
};

/* A call with a new request, which nothing else knows of yet. */
xfetch_status xf_call_new(xfetch_async *async, xf_kind kind, const void *key, size_t key_size,
                          const xfetch_policy *policy, xfetch_call **call);
void xf_call_free(xfetch_call *call);

/* Makes a new get part of the recompute that it is submitted from, if any. Returns false, and does
 * nothing, when that recompute or one around it is for the same key. */
bool xf_call_nest(xfetch_call *call);

/* Takes a new call's first steps. It fires no callback. */
void xf_call_launch(xfetch_call *call);

void xf_call_post(xfetch_call *call);

/* Whether this is a forked child, which must leave the handle alone. */
bool xf_loop_forked(const xfetch_async *async);

/* Sees to the calls that are posted or due. */
void xf_loop_turn(xfetch_async *async);

/* Ends every call, and drops the user's reference. */
void xf_loop_close(xfetch_async *async);

#endif

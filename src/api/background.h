/* The host for work that nobody waits for. A task uses a worker only to step and to run its
 * callback: while it waits for I/O, a permit or another recompute, it holds no thread.
 *
 * A task that holds a key must not then wait long for a worker, since gets may be waiting for that
 * key. So tasks are let in only as fast as the workers get through callbacks, and one that is left
 * waiting all the same gives up what it holds and goes back in line. */
#ifndef XF_API_BACKGROUND_H
#define XF_API_BACKGROUND_H

#include "api/callback.h"

typedef struct xf_background_task xf_background_task;

/* A task's requests, which take too much memory to keep while it stands in line. */
typedef struct xf_work {
    xf_driver driver;
    xf_callback callback;
    xf_background_task *task;
} xf_work;

typedef enum xf_task_state {
    XF_TASK_IN_LINE,
    XF_TASK_QUEUED,   /* for a worker */
    XF_TASK_STEPPING, /* or away in the store */
    XF_TASK_IN_CALLBACK,
    XF_TASK_PARKED
} xf_task_state;

struct xf_background_task {
    /* The owner's. Both hooks run on a worker. */
    xf_work *work;                           /* may be NULL until `begin`, and even after it */
    void (*begin)(xf_background_task *task); /* called if it is */
    void (*end)(xf_background_task *task);   /* every request is done */
    bool in_backlog;

    xfetch_cache *cache;
    xf_task on_worker;
    xf_timer timer;
    /* Under the background's mutex. */
    xf_link in_line;
    xf_task_state state;
    bool notified; /* while it was stepping */
    uint64_t yield_ns;
};

/* Makes sure of the threads that a task needs. */
bool xf_background_prepare(xfetch_cache *cache);

/* Readies the driver, for which `requests` has room, and gives the work to the task. */
void xf_work_init(xf_work *work, xf_background_task *task, xf_callback callback,
                  xf_driven *requests);

/* For a task that is zeroed but for `cache` and the owner's fields, or that has ended. */
void xf_background_submit(xf_background_task *task);

/* A place among the refreshes that have yet to start their callback. */
bool xf_backlog_enter(xfetch_cache *cache);
void xf_backlog_leave(xfetch_cache *cache);

/* Once the engine is closing and nothing can submit: waits for every task and joins the workers. */
void xf_background_close(xfetch_cache *cache);

#endif

/* The front end for work that nobody's thread waits in: background refreshes and schedules. Each is
 * a task, which uses a worker only to step and to run its callback. While it waits for I/O, a turn
 * or another recompute, it holds no thread.
 *
 * A task that holds a key must not then wait long for a worker, since gets may be waiting for that
 * key. So tasks are let in only as fast as the workers get through callbacks, and one that is left
 * waiting all the same gives up what it holds and goes back in line.
 *
 * A schedule is a task that sleeps between runs. The record that a run finds or writes says when
 * the next is due. Processes therefore need no agreement: whoever is first recomputes, and the
 * others find a record that is not yet due. */
#ifndef XF_API_SCHEDULER_H
#define XF_API_SCHEDULER_H

#include "api/driver.h"
#include "base/workers.h"

typedef struct xf_scheduler {
    xf_engine *engine;
    xf_workers workers;
    atomic_size_t backlog; /* refreshes that have yet to start their callback */

    xf_monitor monitor; /* guards the rest, and the tasks' states; taken after a driver's */
    xf_table schedules;
    xf_link line; /* tasks that hold nothing, and wait for their turn */
    size_t awake, active;
    uint64_t callback_ns; /* a running average */
} xf_scheduler;

/* Also in a forked child. */
void xf_scheduler_init(xf_scheduler *scheduler, xf_engine *engine);

/* Once the engine is closing and no call is left: ends every task, and joins the workers. */
void xf_scheduler_close(xf_scheduler *scheduler);

/* Queues, as one task, the refreshes that a call's requests have asked for. It cannot fail: what is
 * not queued now, a later get asks for again. */
void xf_queue_refreshes(xf_scheduler *scheduler, xf_driver *gets, const xfetch_policy *policy,
                        xf_callback callback);

/* As xfetch_refresh with XFETCH_BACKGROUND, xfetch_schedule and xfetch_unschedule. */
xfetch_status xf_queue_refresh(xf_scheduler *scheduler, xf_key key, const xfetch_policy *policy,
                               xf_callback callback);
xfetch_status xf_schedule(xf_scheduler *scheduler, xf_key key, const xfetch_policy *policy,
                          xf_callback callback, uint64_t period_ms);
xfetch_status xf_unschedule(xf_scheduler *scheduler, xf_key key);

/* A place among the refreshes that have yet to start their callback, for an event loop's. */
bool xf_backlog_enter(xf_scheduler *scheduler);
void xf_backlog_leave(xf_scheduler *scheduler);

#endif

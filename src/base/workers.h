/* A bounded pool of threads, started on demand, that runs tasks in order of submission. */
#ifndef XF_BASE_WORKERS_H
#define XF_BASE_WORKERS_H

#include "base/alloc.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/monitor.h"

/* `run` starts with cancellation held. If it ends its thread, another takes that one's place. */
typedef struct xf_task {
    xf_link link;
    void (*run)(struct xf_task *task);
} xf_task;

typedef struct xf_workers {
    const xf_allocator *allocator;
    const char *name;
    unsigned limit;

    xf_monitor monitor; /* guards the rest */
    xf_link tasks, threads, exited;
    size_t unfinished; /* tasks queued or running */
    unsigned alive;
    bool stopping;
} xf_workers;

void xf_workers_init(xf_workers *workers, const char *name, unsigned limit,
                     const xf_allocator *allocator);

/* Runs what is queued, and joins the threads. */
void xf_workers_stop(xf_workers *workers);

/* Makes sure of one thread, so that xf_workers_submit has somebody to give its task to. */
bool xf_workers_prepare(xf_workers *workers);

void xf_workers_submit(xf_workers *workers, xf_task *task);

/* Takes a submitted task back, unless a thread has taken it first. */
bool xf_workers_withdraw(xf_workers *workers, xf_task *task);

/* Lets a running task do the work of others too: moves tasks from the front of the queue to
 * `group`, for as long as `joins` says so. That is asked with the pool's mutex held. */
void xf_workers_gather(xf_workers *workers, xf_link *group,
                       bool (*joins)(const xf_link *group, const xf_task *next));

#endif

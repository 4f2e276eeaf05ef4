/* How work on the store waits without a thread of its own.
 *
 * A routine is a function that returns true when it is done, and false when it has to wait. It is
 * then called again later, with the same arguments, and goes on from where it stopped:
 *
 *     bool read_then_remove(xf_access *access) {
 *         XF_BEGIN(&access->runner);
 *         XF_AWAIT(xf_fetch(access));
 *         if (access->status == XFETCH_OK)
 *             XF_AWAIT(xf_remove(access));
 *         XF_END;
 *     }
 *
 * Where nothing waits, as in memory, that is plain calls. There are three rules. Call a routine
 * only through XF_AWAIT. Keep nothing in a local variable across one, unless it is set before
 * XF_BEGIN. And do not put one inside a switch.
 *
 * Routines run in a batch, which collects their requests and sends them together. A blocking
 * caller's all run on its own thread. Any other goes on wherever its request completes. */
#ifndef XF_STORE_ROUTINE_H
#define XF_STORE_ROUTINE_H

#include "base/check.h"
#include "base/monitor.h"
#include "store/adapter.h"

typedef struct xf_batch {
    xf_backend *backend;
    xf_time now;       /* read again after each wait */
    xf_link ready;     /* runners to go on with */
    xf_link deferred;  /* runners that let those go first */
    xf_link sending;   /* requests */
    size_t unfinished; /* runners whose home this is; only a blocking batch has any */
    size_t children;   /* that those have at present */

    xf_monitor monitor; /* guards the inbox */
    xf_link inbox;      /* its runners, handed back by other threads */
} xf_batch;

enum {
    XF_DEEPEST_ROUTINE = 10
};

/* What runs one routine, and all that it calls. It needs no setting up, and must not move. */
typedef struct xf_runner {
    xf_batch *batch; /* that it is running in */
    xf_batch *home;  /* the blocking batch that it belongs to, or NULL */
    xf_link link;
    bool (*routine)(struct xf_runner *runner);
    void (*done)(struct xf_runner *runner);
    struct xf_runner *parent;
    atomic_uint expected; /* events still to come, and one more while it runs */
    unsigned depth;       /* of the routines that are waiting, with the line at which each is */
    uint16_t lines[XF_DEEPEST_ROUTINE];
    xf_io io;
} xf_runner;

typedef bool xf_routine(xf_runner *runner);

/* A wait notes each routine's line on its way out, and the next call takes them on its way in. */
#define XF_BEGIN(runner)                                                                           \
    xf_runner *const runner_ = (runner);                                                           \
    switch (runner_->depth > 0 ? runner_->lines[--runner_->depth] : 0) {                           \
    default:

#define XF_AWAIT(call)                                                                             \
    do {                                                                                           \
        if (0) {                                                                                   \
        case __LINE__:;                                                                            \
        }                                                                                          \
        if (!(call))                                                                               \
            return xf_suspend(runner_, __LINE__);                                                  \
    } while (0)

/* Waits for all that the runner expects: its request, its children, or its turn. */
#define XF_WAIT XF_AWAIT(atomic_load(&runner_->expected) == 1)

#define XF_END                                                                                     \
    }                                                                                              \
    return true

static inline bool xf_suspend(xf_runner *runner, uint16_t line) {
    XF_ASSERT(runner->depth < XF_DEEPEST_ROUTINE);
    runner->lines[runner->depth++] = line;
    return false;
}

void xf_batch_init(xf_batch *batch, xf_backend *backend, xf_time now);

/* Begins a routine. With a `done`, it blocks nobody and ends by calling that, on any thread.
 * Without one, it is over when xf_batch_run returns. */
void xf_batch_start(xf_batch *batch, xf_runner *runner, xf_routine *routine,
                    void (*done)(xf_runner *runner));

/* Sends what the batch's routines have asked for, until there is nothing left to do here. It must
 * run with cancellation held, and with no lock. */
void xf_batch_run(xf_batch *batch);

/* The next four give a running routine something to wait for, with XF_WAIT. */

/* The answer to the request that it has put in `runner->io`. */
void xf_send(xf_runner *runner);

/* The end of another routine, which runs beside it. */
void xf_start_child(xf_runner *parent, xf_runner *child, xf_routine *routine);

/* A turn after the batch's other routines, once their children are few enough. */
void xf_defer(xf_runner *runner);

/* A call of xf_wake, which may come from any thread as soon as this has returned. */
static inline void xf_expect(xf_runner *runner) {
    atomic_fetch_add(&runner->expected, 1);
}

/* `batch` is the one that the caller is running in. The runner goes on later, so locks are fine. */
void xf_wake(xf_runner *runner, xf_batch *batch);

/* Keeps a batch of many keys with many tags from having all of their children at once. */
bool xf_has_room_for_children(const xf_runner *runner);

#endif

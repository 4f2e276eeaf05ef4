#include "store/routine.h"

enum {
    MOST_CHILDREN = 8192,
    SUBMITTED_AT_ONCE = 256
};

static xf_runner *sender_of(xf_link *link) {
    return XF_CONTAINER(link, xf_runner, io.task.link);
}

void xf_batch_init(xf_batch *batch, xf_backend *backend, xf_time now) {
    batch->backend = backend;
    batch->now = now;
    batch->unfinished = 0;
    batch->children = 0;
    xf_monitor_init(&batch->monitor);
    xf_list_init(&batch->ready);
    xf_list_init(&batch->deferred);
    xf_list_init(&batch->sending);
    xf_list_init(&batch->inbox);
}

/* ---- Running ---- */

/* The count that a runner holds on itself keeps others from resuming it before it has stopped. */
static void resume(xf_runner *runner, xf_batch *batch) {
    runner->batch = batch;
    do {
        /* Relaxed: nothing is expected, so no other thread has the runner until it gives it out. */
        atomic_store_explicit(&runner->expected, 1, memory_order_relaxed);
        if (runner->routine(runner)) {
            runner->done(runner);
            return;
        }
    } while (atomic_fetch_sub(&runner->expected, 1) == 1);
}

static void start(xf_runner *runner, xf_batch *batch, xf_batch *home, xf_routine *routine,
                  void (*done)(xf_runner *runner)) {
    runner->home = home;
    runner->io.backend = batch->backend;
    runner->routine = routine;
    runner->done = done;
    runner->depth = 0;
    resume(runner, batch);
}

static void finish_at_home(xf_runner *runner) {
    runner->home->unfinished--;
}

void xf_batch_start(xf_batch *batch, xf_runner *runner, xf_routine *routine,
                    void (*done)(xf_runner *runner)) {
    batch->unfinished += !done;
    start(runner, batch, done ? NULL : batch, routine, done ? done : finish_at_home);
}

static void finish_child(xf_runner *child) {
    xf_wake(child->parent, child->batch);
}

void xf_start_child(xf_runner *parent, xf_runner *child, xf_routine *routine) {
    xf_expect(parent);
    child->parent = parent;
    start(child, parent->batch, parent->home, routine, finish_child);
}

void xf_wake(xf_runner *runner, xf_batch *batch) {
    if (atomic_fetch_sub(&runner->expected, 1) > 1)
        return;
    xf_batch *home = runner->home;
    if (!home || home == batch) {
        xf_list_append(&batch->ready, &runner->link);
        return;
    }
    xf_monitor_lock(&home->monitor);
    xf_list_append(&home->inbox, &runner->link);
    xf_monitor_wake_one(&home->monitor);
    xf_monitor_unlock(&home->monitor);
}

bool xf_has_room_for_children(const xf_runner *runner) {
    return !runner->home || runner->home->children < MOST_CHILDREN;
}

void xf_defer(xf_runner *runner) {
    xf_expect(runner);
    xf_list_append(&runner->batch->deferred, &runner->link);
}

/* ---- Sending ---- */

void xf_send(xf_runner *runner) {
    if (runner->io.backend->memory) {
        xf_backend_answer(runner->io.backend, &runner->io, runner->batch->now.record_ns);
        return;
    }
    xf_expect(runner);
    xf_list_append(&runner->batch->sending, &runner->io.task.link);
}

static void completed(xfetch_operation *operation) {
    xf_runner *runner = XF_CONTAINER(operation, xf_runner, io.operation);
    xf_batch batch;
    xf_batch_init(&batch, runner->io.backend, xf_backend_now(runner->io.backend));
    xf_wake(runner, &batch);
    xf_batch_run(&batch);
}

/* A runner is also kept waiting until `submit` has returned. A backend that fails at once could
 * otherwise start a recursion. */
static XF_NOINLINE void submit(xf_batch *batch, xf_link *requests) {
    while (!xf_list_empty(requests)) {
        xfetch_operation *some[SUBMITTED_AT_ONCE];
        size_t count = 0;
        for (xf_link *link; count < SUBMITTED_AT_ONCE && (link = xf_list_pop(requests));) {
            xf_expect(sender_of(link));
            some[count] = &sender_of(link)->io.operation;
            some[count++]->done = completed;
        }
        xf_backend_submit(batch->backend, some, count);
        for (size_t i = 0; i < count; i++)
            xf_wake(XF_CONTAINER(some[i], xf_runner, io.operation), batch);
    }
}

static size_t count_acquires(const xf_link *requests) {
    size_t count = 0;
    XF_LIST_EACH (link, requests)
        count += sender_of(link)->io.operation.kind == XFETCH_OP_ACQUIRE;
    return count;
}

static void flush(xf_batch *batch) {
    /* A lease must be renewed from the moment that it is granted, so a caller with several does
     * not wait for the slowest server before it hears from the others. */
    bool submit_all = batch->backend->methods.submit && count_acquires(&batch->sending) > 1;
    xf_link own, others;
    xf_list_init(&own);
    xf_list_init(&others);
    for (xf_link *link; (link = xf_list_pop(&batch->sending));)
        xf_list_append(sender_of(link)->home && !submit_all ? &own : &others, link);
    submit(batch, &others);
    if (!xf_list_empty(&own))
        xf_backend_perform(batch->backend, &own);
    for (xf_link *link; (link = xf_list_pop(&own));)
        xf_wake(sender_of(link), batch);
}

static void await_inbox(xf_batch *batch) {
    xf_monitor_lock(&batch->monitor);
    while (xf_list_empty(&batch->inbox))
        xf_monitor_wait(&batch->monitor, XF_NEVER);
    xf_list_splice(&batch->ready, &batch->inbox);
    xf_monitor_unlock(&batch->monitor);
}

void xf_batch_run(xf_batch *batch) {
    for (xf_link *link;;) {
        if ((link = xf_list_pop(&batch->ready))) {
            resume(XF_CONTAINER(link, xf_runner, link), batch);
            continue;
        }
        if (batch->children < MOST_CHILDREN && (link = xf_list_pop(&batch->deferred))) {
            xf_wake(XF_CONTAINER(link, xf_runner, link), batch);
            continue;
        }
        if (!xf_list_empty(&batch->sending))
            flush(batch);
        else if (batch->unfinished > 0)
            await_inbox(batch);
        else
            return;
        if (!xf_list_empty(&batch->ready))
            batch->now = xf_backend_now(batch->backend);
    }
}

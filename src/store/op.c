#include "store/op.h"

#include "base/check.h"
#include "store/io.h"
#include "store/store.h"

void xf_op_init(xf_op *op, xf_store *store, xf_key key) {
    op->store = store;
    op->key = key;
    op->io.lease.key = key.data;
    op->io.lease.key_size = key.size;
    xf_list_init(&op->local.claim_link);
    xf_list_init(&op->local.gate_link);
}

void xf_batch_init(xf_batch *batch, xf_store *store, xf_time now) {
    batch->store = store;
    batch->now = now;
    batch->unfinished = 0;
    batch->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    batch->arrived = NULL;
    xf_list_init(&batch->ready);
    xf_list_init(&batch->sending);
    xf_list_init(&batch->inbox);
}

void xf_then(xf_op *op, xf_stage *next) {
    XF_ASSERT(op->depth < XF_MOST_STAGES);
    op->stages[op->depth++] = next;
}

static void finish_at_home(xf_op *op) {
    op->home->unfinished--;
}

void xf_batch_start(xf_batch *batch, xf_op *op, xf_stage *routine, xf_stage *done) {
    XF_ASSERT(op->depth == 0);
    op->batch = batch;
    op->home = done ? NULL : batch;
    batch->unfinished += !done;
    xf_then(op, done ? done : finish_at_home);
    routine(op);
}

void xf_op_wake(xf_op *op, xf_batch *batch) {
    xf_batch *home = op->home;
    if (!home || home == batch) {
        xf_list_append(&batch->ready, &op->link);
        return;
    }
    pthread_mutex_lock(&home->mutex);
    xf_list_append(&home->inbox, &op->link);
    if (home->arrived)
        pthread_cond_signal(home->arrived);
    pthread_mutex_unlock(&home->mutex);
}

/* Most batches never come here, so they never pay for a condition variable. */
static void await_inbox(xf_batch *batch) {
    pthread_cond_t arrived;
    xf_cond_init(&arrived);
    pthread_mutex_lock(&batch->mutex);
    batch->arrived = &arrived;
    while (xf_list_empty(&batch->inbox))
        pthread_cond_wait(&arrived, &batch->mutex);
    batch->arrived = NULL;
    xf_list_splice(&batch->ready, &batch->inbox);
    pthread_mutex_unlock(&batch->mutex);
    pthread_cond_destroy(&arrived);
}

void xf_batch_run(xf_batch *batch) {
    for (;;) {
        for (xf_link *link; (link = xf_list_pop(&batch->ready));) {
            xf_op *op = XF_CONTAINER(link, xf_op, link);
            op->batch = batch;
            xf_return(op);
        }
        if (!xf_list_empty(&batch->sending))
            xf_io_flush(batch);
        else if (batch->unfinished > 0)
            await_inbox(batch);
        else
            return;
        batch->now = xf_store_now(batch->store);
    }
}

#include "store/op.h"

#include "base/check.h"
#include "store/io.h"
#include "store/store.h"

enum {
    MOST_CHILDREN = 8192
};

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
    batch->children = 0;
    batch->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    batch->arrived = NULL;
    xf_list_init(&batch->ready);
    xf_list_init(&batch->sending);
    xf_list_init(&batch->deferred);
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
static XF_NOINLINE void await_inbox(xf_batch *batch) {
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

static xf_link *next_to_run(xf_batch *batch) {
    xf_link *link = xf_list_pop(&batch->ready);
    return link || batch->children >= MOST_CHILDREN ? link : xf_list_pop(&batch->deferred);
}

void xf_batch_run(xf_batch *batch) {
    for (;;) {
        for (xf_link *link; (link = next_to_run(batch));) {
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

/* ---- Children ---- */

bool xf_has_room_for_children(const xf_op *op) {
    return !op->home || op->home->children < MOST_CHILDREN;
}

void xf_await_room_for_children(xf_op *op) {
    if (xf_has_room_for_children(op))
        xf_return(op);
    else
        xf_list_append(&op->home->deferred, &op->link);
}

bool xf_children_new(xf_op *op, size_t count) {
    op->children = xf_alloc_zeroed(&op->store->allocator, count * sizeof *op->children);
    op->child_count = op->children ? (unsigned)count : 0;
    for (size_t i = 0; i < op->child_count; i++)
        xf_op_init(&op->children[i], op->store, op->key);
    if (op->home)
        op->home->children += op->child_count;
    return op->children != NULL;
}

static void finish_child(xf_op *child) {
    xf_op *parent = child->parent;
    xf_batch *batch = child->batch;
    if (atomic_fetch_sub(&parent->children_away, 1) == 1)
        xf_op_wake(parent, batch);
}

void xf_children_start(xf_op *op, xf_stage *routine) {
    atomic_store(&op->children_away, op->child_count + 1);
    for (size_t i = 0; i < op->child_count; i++) {
        xf_op *child = &op->children[i];
        child->parent = op;
        child->batch = op->batch;
        child->home = op->home;
        child->quiet = op->quiet;
        child->io.insistent = op->io.insistent;
        xf_then(child, finish_child);
        routine(child);
    }
}

void xf_children_join(xf_op *op) {
    if (atomic_fetch_sub(&op->children_away, 1) == 1)
        xf_return(op);
}

void xf_children_free(xf_op *op) {
    for (size_t i = 0; i < op->child_count; i++)
        xf_op_destroy(&op->children[i]);
    xf_free(&op->store->allocator, op->children);
    if (op->home)
        op->home->children -= op->child_count;
    op->children = NULL;
    op->child_count = 0;
}

/* ---- Detached operations ---- */

void xf_detached_init(xf_detached *detached) {
    *detached = (xf_detached){.mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_cond_init(&detached->drained);
}

void xf_detached_drain(xf_detached *detached) {
    pthread_mutex_lock(&detached->mutex);
    while (detached->count > 0)
        pthread_cond_wait(&detached->drained, &detached->mutex);
    pthread_mutex_unlock(&detached->mutex);
}

void *xf_detached_new(xf_store *store, size_t size, xf_key key) {
    xf_op *op = xf_alloc_zeroed(&store->allocator, size + key.size);
    if (!op)
        return NULL;
    key.data = memcpy((char *)op + size, key.data, key.size);
    xf_op_init(op, store, key);
    pthread_mutex_lock(&store->detached.mutex);
    store->detached.count++;
    pthread_mutex_unlock(&store->detached.mutex);
    return op;
}

void xf_detached_free(xf_op *op) {
    xf_store *store = op->store;
    xf_op_destroy(op);
    xf_free(&store->allocator, op);
    pthread_mutex_lock(&store->detached.mutex);
    if (--store->detached.count == 0)
        pthread_cond_signal(&store->detached.drained);
    pthread_mutex_unlock(&store->detached.mutex);
}

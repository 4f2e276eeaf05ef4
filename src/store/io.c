#include "store/io.h"

#include "store/blocking.h"
#include "store/store.h"

enum {
    SUBMITTED_AT_ONCE = 256,
    GROUPED_AT_ONCE = 128,
    /* On top of a lease. With it, the renewals of a batch of any size come to 4,000 a second at
     * most, which leaves a slow server time for them and for its other work. */
    LEASE_MS_PER_KEY = 1,
    ACQUIRE_US_PER_KEY = 200,
    KEY_UNIT_SIZE = 256 /* a key counts once more for so many bytes, since Redis hashes it often */
};

/* Of a request given to `submit`. Whichever of the submitter and the completer is second takes the
 * operation on, so that a backend that fails at once cannot start a recursion. */
enum {
    SUBMITTING,
    IN_FLIGHT,
    COMPLETED
};

static xf_op *op_of(xf_link *link) {
    return XF_CONTAINER(link, xf_op, link);
}

/* ---- Memory ---- */

static xfetch_status perform_in_memory(xf_op *op) {
    xf_memory *memory = op->store->memory;
    xfetch_record *record = &op->io.lease.record;
    xf_key key = op->key;
    if (op->io.kind == XFETCH_OP_GET)
        return xf_memory_get(memory, xf_lane(op->store->lanes), key.hash, key.data, key.size,
                             record)
                   ? XFETCH_OK
                   : XFETCH_NOT_FOUND;
    if (op->io.kind == XFETCH_OP_SET && record->data == op->result.header &&
        xf_memory_can_adopt(op->result.release, op->result.pin, record->size))
        return xf_memory_adopt(memory, key.hash, op->result.pin, record->size,
                               op->batch->now.record_ns);
    if (op->io.kind == XFETCH_OP_SET)
        return xf_memory_set(memory, key.hash, key.data, key.size, record->data, record->size,
                             op->batch->now.record_ns);
    xf_memory_remove(memory, key.hash, key.data, key.size);
    return XFETCH_OK;
}

/* ---- Backends with `submit` ---- */

static void completed(xfetch_operation *io) {
    xf_op *op = XF_CONTAINER(io, xf_op, io);
    if (atomic_exchange(&op->io_state, COMPLETED) != IN_FLIGHT)
        return;
    xf_batch batch;
    xf_batch_init(&batch, op->store, xf_store_now(op->store));
    xf_op_wake(op, &batch);
    xf_batch_run(&batch);
}

static XF_NOINLINE void submit(xf_batch *batch, xf_link *ops) {
    const xf_store *store = batch->store;
    while (!xf_list_empty(ops)) {
        xfetch_operation *some[SUBMITTED_AT_ONCE];
        size_t count = 0;
        for (xf_link *link; count < SUBMITTED_AT_ONCE && (link = xf_list_pop(ops));) {
            xf_op *op = op_of(link);
            op->io.done = completed;
            atomic_store(&op->io_state, SUBMITTING);
            some[count++] = &op->io;
        }
        store->methods.submit(store->backend, some, count);
        for (size_t i = 0; i < count; i++) {
            xf_op *op = XF_CONTAINER(some[i], xf_op, io);
            if (atomic_exchange(&op->io_state, IN_FLIGHT) == COMPLETED)
                xf_op_wake(op, batch);
        }
    }
}

/* ---- I/O threads ---- */

static bool has_key(const xf_link *ops, xf_key key) {
    XF_LIST_EACH (link, ops)
        if (op_of(link)->key.hash == key.hash)
            return true;
    return false;
}

/* Takes the first request, and those behind it that can share its round trip. One call must not
 * name a key twice, as the renewals of a revoked leader and its successor would. */
static void take_group(xf_io_queue *queue, xf_link *group) {
    const xfetch_backend_methods *methods = &queue->store->methods;
    xfetch_operation_kind kind = op_of(queue->ops.next)->io.kind;
    bool groups = kind == XFETCH_OP_RENEW || (kind == XFETCH_OP_GET && methods->get_many);
    for (size_t room = groups ? GROUPED_AT_ONCE : 1; room > 0 && !xf_list_empty(&queue->ops);
         room--) {
        const xf_op *next = op_of(queue->ops.next);
        if (next->io.kind != kind || (kind == XFETCH_OP_RENEW && has_key(group, next->key)))
            return;
        xf_list_append(group, xf_list_pop(&queue->ops));
    }
}

static void serve_queue(xf_task *task) {
    struct xf_io_runner *runner = XF_CONTAINER(task, struct xf_io_runner, task);
    xf_io_queue *queue = runner->queue;
    pthread_mutex_lock(&queue->mutex);
    while (!xf_list_empty(&queue->ops)) {
        xf_batch batch;
        xf_batch_init(&batch, queue->store, (xf_time){0});
        take_group(queue, &batch.ready);
        pthread_mutex_unlock(&queue->mutex);
        xf_perform_blocking(queue->store, &batch.ready);
        batch.now = xf_store_now(queue->store);
        xf_batch_run(&batch);
        pthread_mutex_lock(&queue->mutex);
    }
    runner->busy = false;
    pthread_mutex_unlock(&queue->mutex);
}

static XF_NOINLINE void enqueue(xf_batch *batch, xf_op *op) {
    xf_io *io = &batch->store->io;
    xf_io_queue *queue = op->io.kind == XFETCH_OP_RENEW ? &io->renewals : &io->requests;
    if (!xf_workers_prepare(&queue->workers)) {
        op->io.status = XFETCH_NO_MEMORY;
        xf_op_wake(op, batch);
        return;
    }
    pthread_mutex_lock(&queue->mutex);
    xf_list_append(&queue->ops, &op->link);
    for (size_t i = 0; i < XF_IO_THREADS; i++)
        if (!queue->runners[i].busy) {
            queue->runners[i].busy = true;
            xf_workers_submit(&queue->workers, &queue->runners[i].task);
            break;
        }
    pthread_mutex_unlock(&queue->mutex);
}

static void init_queue(xf_io_queue *queue, xf_store *store, const char *name) {
    *queue = (xf_io_queue){.store = store, .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_workers_init(&queue->workers, name, XF_IO_THREADS, &store->allocator);
    xf_list_init(&queue->ops);
    for (size_t i = 0; i < XF_IO_THREADS; i++)
        queue->runners[i] = (struct xf_io_runner){.task.run = serve_queue, .queue = queue};
}

void xf_io_init(xf_io *io, xf_store *store) {
    init_queue(&io->requests, store, "xfetch-io");
    init_queue(&io->renewals, store, "xfetch-renew");
}

void xf_io_stop(xf_io *io) {
    xf_workers_stop(&io->requests.workers);
    xf_workers_stop(&io->renewals.workers);
}

/* ---- Sending ---- */

static int still_wanted(const xfetch_operation *io) {
    return !atomic_load(XF_CONTAINER(io, xf_op, io)->cancelled);
}

void xf_io_send(xf_op *op, xfetch_operation_kind kind) {
    xfetch_operation *io = &op->io;
    bool reads = kind == XFETCH_OP_GET || kind == XFETCH_OP_ACQUIRE;
    io->kind = kind;
    if (reads)
        io->lease.record = (xfetch_record){0};
    if (op->store->memory) {
        io->status = perform_in_memory(op);
        xf_return(op);
        return;
    }
    io->status = XFETCH_BACKEND_FAILED;
    io->lease.answer = XFETCH_LEASE_UNKNOWN;
    io->holder = 0;
    io->server = 0;
    io->wanted = reads && op->cancelled ? still_wanted : NULL;
    xf_list_append(&op->batch->sending, &op->link);
}

/* Returns how many there are. */
static size_t lengthen_leases(xf_link *ops) {
    size_t count = 0;
    uint64_t units = 0;
    XF_LIST_EACH (link, ops) {
        const xfetch_operation *io = &op_of(link)->io;
        if (io->kind == XFETCH_OP_ACQUIRE) {
            count++;
            units += 1 + io->lease.key_size / KEY_UNIT_SIZE;
        }
    }
    if (count == 0)
        return 0;
    XF_LIST_EACH (link, ops) {
        xf_op *op = op_of(link);
        xfetch_lease *lease = &op->io.lease;
        /* The recompute's own time starts only when the last of the acquires has been answered. */
        if (op->io.kind == XFETCH_OP_ACQUIRE)
            lease->lease_ms = xf_min(lease->lease_ms + units * LEASE_MS_PER_KEY,
                                     xf_add(op->hold_ms, units * ACQUIRE_US_PER_KEY / 1000));
    }
    return count;
}

void xf_io_flush(xf_batch *batch) {
    xf_store *store = batch->store;
    /* A lease must be renewed from the moment that it is granted, so a caller with several does
     * not wait for the slowest server before it hears from the others. */
    bool submit_all = lengthen_leases(&batch->sending) > 1 && store->methods.submit;
    xf_link own, others;
    xf_list_init(&own);
    xf_list_init(&others);
    for (xf_link *link; (link = xf_list_pop(&batch->sending));)
        xf_list_append(op_of(link)->home && !submit_all ? &own : &others, link);

    if (store->methods.submit && !xf_list_empty(&others))
        submit(batch, &others);
    for (xf_link *link; (link = xf_list_pop(&others));)
        enqueue(batch, op_of(link));
    if (!xf_list_empty(&own)) {
        xf_perform_blocking(store, &own);
        xf_list_splice(&batch->ready, &own);
    }
}

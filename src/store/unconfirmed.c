#include "store/unconfirmed.h"

#include "base/message.h"
#include "store/plain.h"
#include "store/reserved.h"
#include "store/store.h"
#include "store/tag.h"

enum {
    SHARE = 8, /* of memory_bytes, which the keys may take on top of it */
    LEAST_BYTES = 1 << 20,
    AT_ONCE = 256,
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 500,
    CLOSE_PATIENCE_MS = 250
};

typedef struct entry {
    xf_node node;
    xf_link link;
    uint64_t noted; /* its place among all unconfirmed writes */
    xf_mutation mutation;
    char key[];
} entry;

static entry *find(xf_unconfirmed *self, xf_key key) {
    xf_node like = xf_key_node(key), *node = xf_table_find(&self->keys, &like);
    return node ? XF_CONTAINER(node, entry, node) : NULL;
}

static void forget(xf_unconfirmed *self, entry *write) {
    xf_table_remove(&self->keys, &write->node);
    xf_list_remove(&write->link);
    self->bytes -= sizeof *write + write->node.key_size;
    xf_free(&self->store->allocator, write);
    if (atomic_fetch_sub(&self->count, 1) == 1)
        self->full = false;
}

static entry *add(xf_unconfirmed *self, xf_key key) {
    const xf_store *store = self->store;
    size_t size = sizeof(entry) + key.size;
    bool fits = self->bytes + size <= xf_max(store->config.memory_bytes / SHARE, LEAST_BYTES);
    entry *write = fits ? xf_alloc(&store->allocator, size) : NULL;
    if (!write)
        return NULL;
    key.data = memcpy(write->key, key.data, key.size);
    write->node = xf_key_node(key);
    write->mutation = XF_MUTATE_EXPIRE;
    xf_table_add(&self->keys, &write->node, &store->allocator);
    xf_list_append(&self->order, &write->link);
    self->bytes += size;
    atomic_fetch_add(&self->count, 1);
    return write;
}

static void retry_after(xf_unconfirmed *self, uint64_t now_ns, uint64_t pause_ms) {
    self->pause_ms = pause_ms;
    self->retrying = xf_any_unconfirmed(self) && xf_timers_set(&self->store->timers, &self->timer,
                                                               xf_after_ms(now_ns, pause_ms));
}

/* ---- Around a write ---- */

static void remember(xf_op *op) {
    xf_unconfirmed *self = &op->store->unconfirmed;
    xf_lock(&self->mutex);
    entry *write = find(self, op->key);
    if (!write)
        write = add(self, op->key);
    if (write) {
        write->noted = atomic_fetch_add(&self->noted, 1) + 1;
        if (op->mutation != XF_MUTATE_EXPIRE)
            write->mutation = XF_MUTATE_REMOVE;
    }
    if (!self->retrying)
        retry_after(self, op->batch->now.steady_ns, FIRST_PAUSE_MS);
    bool first_loss = !write && !self->full;
    self->full |= !write;
    xf_unlock(&self->mutex);

    if (!write)
        XF_COUNT(op->store, unconfirmed_lost);
    if (first_loss)
        xf_log(&op->store->config, XFETCH_LOG_ERROR,
               "no room to remember more unconfirmed writes, starting with key %s: their old "
               "values may be served when the backend returns",
               xf_quote(op->key.data, op->key.size).text);
}

/* A write that succeeded makes good only those that had failed before it began. */
static void settle(xf_op *op) {
    xf_unconfirmed *self = &op->store->unconfirmed;
    xf_lock(&self->mutex);
    entry *write = find(self, op->key);
    if (write && write->noted <= op->writes_seen &&
        (op->mutation != XF_MUTATE_EXPIRE || write->mutation == XF_MUTATE_EXPIRE))
        forget(self, write);
    xf_unlock(&self->mutex);
}

void xf_before_write(xf_op *op) {
    op->writes_seen = atomic_load(&op->store->unconfirmed.noted);
}

void xf_after_write(xf_op *op) {
    if (op->status == XFETCH_BACKEND_FAILED)
        remember(op);
    else if (op->status != XFETCH_NO_MEMORY && xf_any_unconfirmed(&op->store->unconfirmed))
        settle(op);
}

/* ---- Retrying one ---- */

bool xf_is_unconfirmed(xf_unconfirmed *unconfirmed, xf_key key) {
    if (!xf_any_unconfirmed(unconfirmed))
        return false;
    xf_lock(&unconfirmed->mutex);
    bool found = find(unconfirmed, key) != NULL;
    xf_unlock(&unconfirmed->mutex);
    return found;
}

static void after_retry(xf_op *op) {
    op->unconfirmed = op->status != XFETCH_OK;
    if (!op->unconfirmed && op->store->copies)
        xf_near_drop(op->store, op->key);
    if (!op->unconfirmed)
        settle(op);
    xf_return(op);
}

/* It revokes no claim. The write itself did that, and later recomputes are newer than the write. */
void xf_confirm(xf_op *op) {
    xf_unconfirmed *self = &op->store->unconfirmed;
    bool found = false;
    if (xf_any_unconfirmed(self)) {
        xf_lock(&self->mutex);
        const entry *write = find(self, op->key);
        found = write != NULL;
        if (found) {
            op->mutation = write->mutation;
            op->writes_seen = write->noted;
        }
        xf_unlock(&self->mutex);
    }
    op->unconfirmed = false;
    if (!found) {
        xf_return(op);
        return;
    }
    uint64_t hash;
    xf_then(op, after_retry);
    if (xf_reserved_number(op->key.data, op->key.size, XF_KEY_TAG, &hash))
        xf_tag_write(op, hash);
    else
        xf_plain_write(op);
}

/* ---- Retrying in rounds ---- */

/* Takes the next few keys, and puts them last, so that a dead server's keys do not keep those of a
 * live one waiting. Without `submit`, each would hold a thread that readers need. */
static size_t take_round(xf_unconfirmed *self, size_t wanted, xf_op *ops[AT_ONCE]) {
    xf_store *store = self->store;
    size_t most = (size_t)xf_min(wanted, store->methods.submit ? AT_ONCE : 1), count = 0;
    for (size_t i = 0; i < most; i++) {
        xf_link *link = xf_list_pop(&self->order);
        xf_list_append(&self->order, link);
        const xf_node *node = &XF_CONTAINER(link, entry, link)->node;
        ops[count] =
            xf_detached_new(store, sizeof(xf_op), (xf_key){node->key, node->key_size, node->hash});
        if (ops[count])
            ops[count++]->quiet = true;
    }
    return count;
}

static void run_round(xf_store *store, xf_op *const *ops, size_t count, xf_stage *done) {
    xf_batch batch;
    xf_batch_init(&batch, store, xf_store_now(store));
    for (size_t i = 0; i < count; i++)
        xf_batch_start(&batch, ops[i], xf_confirm, done);
    xf_batch_run(&batch);
}

static void end_round(xf_unconfirmed *self) {
    uint64_t pause_ms = xf_min(xf_max(2 * self->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
    retry_after(self, xf_now_ns(), self->progressed ? 0 : pause_ms);
}

static void after_timed_retry(xf_op *op) {
    xf_unconfirmed *self = &op->store->unconfirmed;
    xf_lock(&self->mutex);
    self->progressed |= !op->unconfirmed;
    if (--self->in_flight == 0)
        end_round(self);
    xf_unlock(&self->mutex);
    xf_detached_free(op);
}

static void begin_round(xf_timer *const *timers, size_t timer_count) {
    (void)timer_count;
    xf_unconfirmed *self = XF_CONTAINER(timers[0], xf_unconfirmed, timer);
    xf_op *ops[AT_ONCE];
    xf_lock(&self->mutex);
    size_t count = take_round(self, self->keys.count, ops);
    self->in_flight = count;
    self->progressed = false;
    if (count == 0)
        end_round(self);
    xf_unlock(&self->mutex);
    run_round(self->store, ops, count, after_timed_retry);
}

void xf_unconfirmed_init(xf_unconfirmed *unconfirmed, xf_store *store) {
    unconfirmed->store = store;
    unconfirmed->timer.fire = begin_round;
    xf_table_init(&unconfirmed->keys);
    xf_list_init(&unconfirmed->order);
}

/* Each key gets one more try, unless a silent server has already held the close up for long. */
void xf_unconfirmed_close(xf_unconfirmed *unconfirmed) {
    xf_store *store = unconfirmed->store;
    uint64_t progress_ns = xf_now_ns();
    for (size_t left = unconfirmed->keys.count;
         left > 0 && xf_now_ns() < xf_after_ms(progress_ns, CLOSE_PATIENCE_MS);) {
        size_t before = unconfirmed->keys.count;
        xf_op *ops[AT_ONCE];
        size_t count = take_round(unconfirmed, left, ops);
        left -= (size_t)xf_max(count, 1);
        for (size_t i = 0; i < count; i++)
            ops[i]->io.insistent = 1;
        run_round(store, ops, count, NULL);
        while (count > 0)
            xf_detached_free(ops[--count]);
        if (unconfirmed->keys.count < before)
            progress_ns = xf_now_ns();
    }
    if (unconfirmed->keys.count > 0)
        xf_log(&store->config, XFETCH_LOG_ERROR,
               "closing with %zu unconfirmed writes: their old values may be served when the "
               "backend returns",
               unconfirmed->keys.count);
    while (!xf_list_empty(&unconfirmed->order))
        forget(unconfirmed, XF_CONTAINER(unconfirmed->order.next, entry, link));
    xf_table_destroy(&unconfirmed->keys, &store->allocator);
}

#include "store/local.h"

#include "base/check.h"
#include "store/store.h"

void xf_local_init(xf_local *local, size_t backoff_bytes) {
    uint64_t secret;
    xf_random_secrets(&secret, 1);
    for (xf_local_shard *shard = local->shards; shard < local->shards + XF_SHARDS; shard++) {
        xf_table_init(&shard->keys);
        xf_backoffs_init(&shard->backoffs, backoff_bytes / XF_SHARDS);
        shard->tokens = xf_random_next(&secret);
    }
}

void xf_local_destroy(xf_local *local, const xf_allocator *allocator) {
    for (xf_local_shard *shard = local->shards; shard < local->shards + XF_SHARDS; shard++) {
        XF_ASSERT(shard->keys.count == 0);
        xf_table_destroy(&shard->keys, allocator);
        xf_backoffs_clear(&shard->backoffs, allocator);
    }
}

static xf_local_shard *lock_shard(const xf_op *op) {
    xf_local_shard *shard = &op->store->local.shards[xf_shard_of(op->key.hash)];
    xf_lock(&shard->mutex);
    return shard;
}

uint64_t xf_new_token(const xf_op *op) {
    xf_local_shard *shard = lock_shard(op);
    uint64_t token = xf_random_next(&shard->tokens) | 1;
    xf_unlock(&shard->mutex);
    return token;
}

/* ---- The lists of a key ---- */

static xf_op *claimant(xf_link *link) {
    return XF_CONTAINER(link, xf_op, local.claim_link);
}

static xf_op *gate_user(xf_link *link) {
    return XF_CONTAINER(link, xf_op, local.gate_link);
}

static xf_local_hold *lend_lists(xf_local_shard *shard, xf_op *op) {
    xf_local_hold *lists = &op->local;
    lists->node = xf_key_node(op->key);
    xf_list_init(&lists->claims);
    xf_list_init(&lists->writers);
    xf_list_init(&lists->line);
    xf_table_add(&shard->keys, &lists->node, &op->store->allocator);
    return lists;
}

/* The lists of the operation's key. They live in one of their members, so they need no memory. */
static xf_local_hold *lists_of(xf_local_shard *shard, xf_op *op) {
    xf_assert_held(&shard->mutex);
    if (op->local.node.owner)
        return &op->local;
    xf_node like = xf_key_node(op->key), *node = xf_table_find(&shard->keys, &like);
    return node ? XF_CONTAINER(node, xf_local_hold, node) : lend_lists(shard, op);
}

/* For an operation that is in none of its key's lists any more. */
static void take_lists_back(xf_local_shard *shard, xf_op *op) {
    xf_local_hold *lists = &op->local;
    if (!lists->node.owner)
        return;
    xf_table_remove(&shard->keys, &lists->node);
    xf_op *heir = !xf_list_empty(&lists->claims)    ? claimant(lists->claims.previous)
                  : !xf_list_empty(&lists->writers) ? gate_user(lists->writers.previous)
                                                    : NULL;
    XF_ASSERT(heir || xf_list_empty(&lists->line));
    if (!heir)
        return;
    xf_local_hold *moved = lend_lists(shard, heir);
    xf_list_splice(&moved->claims, &lists->claims);
    xf_list_splice(&moved->writers, &lists->writers);
    xf_list_splice(&moved->line, &lists->line);
}

/* ---- Backoffs ---- */

/* A step of the wall clock must not change how long a backoff lasts. */
static uint64_t backoff_clock_ns(const xf_op *op, xf_time now) {
    return op->store->config.now_ns ? now.record_ns : now.steady_ns;
}

/* Returns the mark of the record that the key had when it failed. */
static uint64_t recall_failure(xf_local_shard *shard, xf_op *op, xf_time now) {
    uint64_t now_ns = backoff_clock_ns(op, now);
    xf_backoff backoff = xf_backoff_find(&shard->backoffs, op->key.hash, now_ns);
    op->failure.error = backoff.error;
    op->failure.count = backoff.count;
    op->failure.backoff_ms = xf_ms_until(now_ns, backoff.until_ns);
    return backoff.record_mark;
}

static void note_failure(xf_local_shard *shard, const xf_op *op) {
    const xf_failure *failure = &op->failure;
    uint64_t now_ns = backoff_clock_ns(op, op->batch->now);
    uint64_t until_ns = xf_after_ms(now_ns, failure->backoff_ms);
    xf_backoff backoff = {failure->error, failure->count, until_ns, xf_view_mark(&op->view),
                          xf_after_ms(until_ns, failure->keep_ms)};
    xf_backoff_note(&shard->backoffs, op->key.hash, backoff, now_ns, &op->store->allocator);
}

void xf_remember_failure(xf_op *op) {
    xf_local_shard *shard = lock_shard(op);
    note_failure(shard, op);
    xf_unlock(&shard->mutex);
}

void xf_forget_failures(xf_op *op) {
    xf_local_shard *shard = lock_shard(op);
    xf_backoff_forget(&shard->backoffs, op->key.hash, &op->store->allocator);
    xf_unlock(&shard->mutex);
}

bool xf_is_backing_off(xf_op *op, xf_time now) {
    xf_local_shard *shard = lock_shard(op);
    uint64_t mark = recall_failure(shard, op, now);
    xf_unlock(&shard->mutex);
    return op->failure.backoff_ms > 0 && mark == xf_view_mark(&op->view);
}

/* ---- Claims ---- */

void xf_claim(xf_op *op) {
    xf_local_shard *shard = lock_shard(op);
    op->local.revoked = false;
    op->local.superseded = false;
    xf_list_append(&lists_of(shard, op)->claims, &op->local.claim_link);
    recall_failure(shard, op, op->batch->now);
    xf_unlock(&shard->mutex);
}

bool xf_unclaim(xf_op *op, bool failed) {
    xf_local_shard *shard = lock_shard(op);
    bool held = !op->local.revoked;
    if (failed && held && !op->local.superseded)
        note_failure(shard, op);
    xf_list_remove(&op->local.claim_link);
    take_lists_back(shard, op);
    xf_unlock(&shard->mutex);
    return held;
}

/* ---- The gate ---- */

static bool may_enter(const xf_local_hold *lists, const xf_op *op) {
    return xf_list_empty(&lists->writers) ||
           (!op->local.exclusive && !gate_user(lists->writers.next)->local.exclusive);
}

void xf_gate_enter(xf_op *op, bool exclusive) {
    xf_local_shard *shard = lock_shard(op);
    xf_local_hold *lists = lists_of(shard, op);
    op->local.exclusive = exclusive;
    bool enters = xf_list_empty(&lists->line) && may_enter(lists, op);
    op->local.inside = enters;
    xf_list_append(enters ? &lists->writers : &lists->line, &op->local.gate_link);
    xf_unlock(&shard->mutex);
    if (enters)
        xf_return(op);
}

void xf_gate_leave(xf_op *op, xf_gate_work work) {
    xf_local_shard *shard = lock_shard(op);
    xf_local_hold *lists = lists_of(shard, op);
    xf_list_remove(&op->local.claim_link);
    xf_list_remove(&op->local.gate_link);
    shard->awaited -= op->local.awaited;
    op->local.awaited = false;
    op->local.inside = false;
    if (work != XF_DID_NOTHING) {
        xf_backoff_forget(&shard->backoffs, op->key.hash, &op->store->allocator);
        XF_LIST_EACH (link, &lists->claims) {
            claimant(link)->local.superseded = true;
            claimant(link)->local.revoked |= work == XF_DID_MUTATE;
        }
    }
    while (!xf_list_empty(&lists->line) && may_enter(lists, gate_user(lists->line.next))) {
        xf_link *next = xf_list_pop(&lists->line);
        xf_list_append(&lists->writers, next);
        gate_user(next)->local.inside = true;
        xf_op_wake(gate_user(next), op->batch);
    }
    take_lists_back(shard, op);
    xf_unlock(&shard->mutex);
}

void xf_gate_pass(xf_op *op) {
    xf_gate_leave(op, XF_DID_NOTHING);
    xf_return(op);
}

/* ---- Clearing ---- */

/* Whoever has a gate alone is about to write what it made, or read, before the clear. */
static void revoke_and_await(xf_local_shard *shard, xf_local_hold *lists) {
    XF_LIST_EACH (link, &lists->claims)
        if (!claimant(link)->local.inside)
            claimant(link)->local.revoked = true;
    XF_LIST_EACH (link, &lists->writers) {
        xf_local_hold *writer = &gate_user(link)->local;
        shard->awaited += writer->exclusive && !writer->awaited;
        writer->awaited = writer->exclusive;
    }
}

void xf_local_clear(xf_local *local, const xf_allocator *allocator) {
    for (xf_local_shard *shard = local->shards; shard < local->shards + XF_SHARDS; shard++) {
        xf_lock(&shard->mutex);
        xf_backoffs_clear(&shard->backoffs, allocator);
        for (xf_node *node = NULL; (node = xf_table_next(&shard->keys, node));)
            revoke_and_await(shard, XF_CONTAINER(node, xf_local_hold, node));
        /* Polling here spares every commit the check for somebody to wake. */
        while (shard->awaited > 0) {
            xf_unlock(&shard->mutex);
            xf_sleep_ns(XF_MS / 4);
            xf_lock(&shard->mutex);
        }
        xf_unlock(&shard->mutex);
    }
}

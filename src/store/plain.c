#include "store/plain.h"

#include "store/read.h"
#include "store/records.h"
#include "store/store.h"

static void answer(xf_op *op, xf_answer how) {
    op->answer = how;
    if (how != XF_GRANTED)
        xf_unclaim(op, false);
    xf_return(op);
}

static void after_recheck(xf_op *op) {
    bool found = !op->force && xf_view_left_ns(&op->fetched, op->batch->now.record_ns) > 0 &&
                 xf_view_mark(&op->fetched) != op->seen_mark;
    if (xf_was_read(op->status))
        xf_adopt_fetched(op);
    if (!found && !op->force && xf_kept_exists(op->store))
        found = xf_outage_recall(op);
    if (found)
        answer(op, XF_FOUND);
    else
        answer(op, op->shared && op->failure.backoff_ms > 0 ? XF_BACKOFF : XF_GRANTED);
}

/* The claim comes before the read, so that a write is either seen by one or revokes the other. */
void xf_plain_acquire(xf_op *op, xf_token token) {
    op->token = token;
    op->outage.changes = atomic_load(&op->store->changes.count);
    xf_claim(op);
    if (!op->shared && !xf_view_may_be_old(op)) {
        answer(op, XF_GRANTED);
        return;
    }
    xf_then(op, after_recheck);
    xf_fetch_checked(op);
}

static void leave_after_commit(xf_op *op) {
    if (op->held && op->commit == XFETCH_COMMIT_STORE && op->status == XFETCH_BACKEND_FAILED)
        xf_outage_keep(op);
    else if (op->held && xf_kept_exists(op->store))
        xf_kept_remove(op->store, op->key);
    xf_gate_leave(op, op->held ? XF_DID_COMMIT : XF_DID_NOTHING);
    xf_return(op);
}

static void commit_at_gate(xf_op *op) {
    op->held = !op->local.revoked;
    if (op->token == XF_TOKEN_OUTAGE)
        op->status = XFETCH_BACKEND_FAILED;
    xf_then(op, leave_after_commit);
    if (!op->held || op->token == XF_TOKEN_OUTAGE)
        xf_return(op);
    else if (op->commit == XFETCH_COMMIT_STORE)
        xf_write_record(op, &op->result);
    else
        xf_remove_record(op);
}

void xf_plain_commit(xf_op *op) {
    if (op->commit == XFETCH_COMMIT_KEEP || op->commit == XFETCH_COMMIT_FAILURE) {
        op->held = xf_unclaim(op, op->commit == XFETCH_COMMIT_FAILURE);
        if (op->token == XF_TOKEN_OUTAGE)
            op->status = XFETCH_BACKEND_FAILED;
        xf_return(op);
        return;
    }
    xf_then(op, commit_at_gate);
    xf_gate_enter(op, true);
}

/* ---- Writes ---- */

/* Whether the write reads the record, and stores it again. */
static bool rewrites(const xf_op *op) {
    return op->mutation == XF_MUTATE_EXPIRE && !op->store->methods.expire;
}

static void enter_to_write(xf_op *op) {
    xf_gate_enter(op, rewrites(op));
}

/* A rewrite during a clear could bring back what that has removed, so it removes instead. */
static void write_at_gate(xf_op *op) {
    bool may_revive = rewrites(op) && atomic_load(&op->store->clears) > 0;
    if (op->mutation == XF_MUTATE_SET)
        xf_write_record(op, &op->result);
    else if (op->mutation == XF_MUTATE_EXPIRE && !may_revive)
        xf_expire_record(op);
    else
        xf_remove_record(op);
}

/* Claims are revoked even when the write failed, since it may have landed. */
static void leave_and_revoke(xf_op *op) {
    xf_gate_leave(op, XF_DID_MUTATE);
    xf_return(op);
}

void xf_plain_mutate(xf_op *op) {
    xf_then(op, leave_and_revoke);
    xf_then(op, write_at_gate);
    enter_to_write(op);
}

void xf_plain_write(xf_op *op) {
    xf_then(op, xf_gate_pass);
    xf_then(op, write_at_gate);
    enter_to_write(op);
}

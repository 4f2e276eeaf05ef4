#include "store/shared.h"

#include "store/lease.h"
#include "store/plain.h"
#include "store/read.h"
#include "store/store.h"
#include "store/tagging.h"

/* Goes on with `next` once any unconfirmed write of the key has been tried again. */
static void confirm_then(xf_op *op, xf_stage *next) {
    if (XF_LIKELY(!xf_any_unconfirmed(&op->store->unconfirmed))) {
        op->unconfirmed = false;
        next(op);
        return;
    }
    xf_then(op, next);
    xf_confirm(op);
}

void xf_shared_read(xf_op *op) {
    confirm_then(op, xf_read_checked);
}

/* ---- Acquiring ---- */

static void begin_journal_if_granted(xf_op *op) {
    op->journal.epoch = 0;
    if (op->answer == XF_GRANTED && op->token != XF_TOKEN_NONE && op->token != XF_TOKEN_OUTAGE)
        xf_journal_begin(op);
    else
        xf_return(op);
}

static void acquire(xf_op *op) {
    if (op->tags)
        xf_then(op, begin_journal_if_granted);
    if (!op->shared || !op->store->methods.acquire)
        xf_plain_acquire(op, XF_TOKEN_LOCAL);
    else if (op->unconfirmed)
        xf_plain_acquire(op, XF_TOKEN_OUTAGE);
    else
        xf_lease_acquire(op);
}

void xf_shared_acquire(xf_op *op) {
    confirm_then(op, acquire);
}

/* ---- Committing ---- */

static void commit(xf_op *op) {
    op->status = XFETCH_OK;
    if (op->token == XF_TOKEN_LOCAL || op->token == XF_TOKEN_OUTAGE)
        xf_plain_commit(op);
    else
        xf_lease_commit(op);
}

static void report_tags(xf_op *op) {
    if (op->verdict == XF_TAGS_UNKNOWN)
        op->status = XFETCH_BACKEND_FAILED;
    else if (op->tags->taint == XF_TAINT_OVERFLOW && op->held)
        op->status = XFETCH_TOO_LARGE;
    xf_return(op);
}

void xf_shared_commit(xf_op *op) {
    op->held = false;
    op->doubted = false;
    op->verdict = XF_TAGS_CURRENT;
    if (!op->tags || op->token == XF_TOKEN_NONE || op->commit == XFETCH_COMMIT_KEEP ||
        op->commit == XFETCH_COMMIT_FAILURE) {
        if (op->tags && op->tags->stale && op->result.header)
            xf_make_result_stale(op); /* it is not stored, but it still reaches its callers */
        commit(op);
        return;
    }
    xf_then(op, report_tags);
    xf_then(op, commit);
    xf_then(op, xf_tag_result);
    xf_await_room_for_children(op);
}

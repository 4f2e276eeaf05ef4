/* The routines of store.h: the top of the store's layers. */
#include "store/store.h"

#include "store/plain.h"
#include "store/records.h"
#include "store/reserved.h"
#include "store/shared.h"
#include "store/tag.h"

void xf_store_adopt(xf_op *op, xf_view *view) {
    op->status = view->header ? XFETCH_OK : XFETCH_NOT_FOUND;
    xf_view_move(&op->fetched, view);
    xf_adopt_fetched(op);
    op->from_copy = op->store->copies && op->copies == XF_ANY_COPIES;
    op->has_read = true;
}

static void after_get(xf_op *op) {
    op->has_read = true;
    if (op->verdict == XF_TAGS_UNKNOWN)
        op->status = XFETCH_BACKEND_FAILED;
    if (xf_kept_exists(op->store) && xf_view_left_ns(&op->view, op->batch->now.record_ns) == 0 &&
        xf_outage_recall(op))
        op->status = XFETCH_OK;
    xf_return(op);
}

void xf_store_get(xf_op *op) {
    op->verdict = XF_TAGS_CURRENT;
    xf_then(op, after_get);
    (op->store->copies ? xf_near_read : xf_shared_read)(op);
}

void xf_store_acquire(xf_op *op) {
    (op->store->copies ? xf_near_acquire : xf_shared_acquire)(op);
}

void xf_store_commit(xf_op *op) {
    (op->store->copies ? xf_near_commit : xf_shared_commit)(op);
}

/* ---- Mutations ---- */

void xf_store_aim_at_tag(xf_op *op) {
    xf_op_reserve(op, XF_KEY_TAG, xf_tag_hash(op->key.data, op->key.size));
}

static bool is_on_tag(const xf_op *op, uint64_t *hash) {
    return xf_reserved_number(op->key.data, op->key.size, XF_KEY_TAG, hash);
}

/* A failure is noted before the copies are dropped. A read that begins after the drop, and so could
 * leave a new copy, then knows not to trust the backend. */
static void after_mutation(xf_op *op) {
    xf_store *store = op->store;
    uint64_t hash;
    xf_after_write(op);
    if (is_on_tag(op, &hash)) {
        xf_changes_note_tag(&store->changes, hash);
    } else {
        if (store->copies)
            xf_near_drop(store, op->key);
        xf_kept_remove(store, op->key);
    }
    xf_return(op);
}

void xf_store_mutate(xf_op *op) {
    uint64_t hash;
    xf_before_write(op);
    xf_then(op, after_mutation);
    if (is_on_tag(op, &hash))
        xf_tag_write(op, hash);
    else
        xf_plain_mutate(op);
}

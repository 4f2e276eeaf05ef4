#include "store/tag.h"

#include "store/plain.h"
#include "store/records.h"
#include "store/reserved.h"
#include "store/store.h"

enum {
    FIXED_SIZE = 24, /* the nonces and the time, which the name follows */
    SPARE_LIFE_MS = 10000,
    MOST_SWAPS = 16
};

xf_tag_key xf_tag_key_of(const xf_view *view) {
    if (!view->header || view->size < FIXED_SIZE || view->size > FIXED_SIZE + XF_TAG_NAME_SIZE)
        return (xf_tag_key){0};
    const unsigned char *value = xf_view_value(view);
    return (xf_tag_key){xf_load_le(value, 8), xf_load_le(value + 8, 8), xf_load_le(value + 16, 8),
                        value + FIXED_SIZE, view->size - FIXED_SIZE};
}

static void swap_state(xf_op *op, xf_tag_key state, uint64_t until_ns) {
    unsigned char value[FIXED_SIZE + XF_TAG_NAME_SIZE];
    xf_store_le(value, 8, state.hard);
    xf_store_le(value + 8, 8, state.soft);
    xf_store_le(value + 16, 8, state.expired_ns);
    if (state.name)
        memcpy(value + FIXED_SIZE, state.name, state.name_size);
    xf_reserved_swap(op, value, FIXED_SIZE + state.name_size, until_ns);
}

/* ---- Reading ---- */

static void read_if_confirmed(xf_op *op) {
    if (op->unconfirmed)
        xf_return(op);
    else
        xf_read_unchecked(op);
}

void xf_tag_read(xf_op *op) {
    xf_then(op, read_if_confirmed);
    xf_confirm(op);
}

static void after_ensuring(xf_op *op) {
    if (op->status == XFETCH_BUSY && op->swaps < MOST_SWAPS) {
        xf_tag_ensure(op);
        return;
    }
    xf_view_move(&op->view, &op->result);
    xf_return(op);
}

/* The key gets twice the life that is needed, so that most later results need no write. */
static void create_or_extend(xf_op *op) {
    xf_tag_key state = xf_tag_key_of(&op->view);
    uint64_t needed_ns = xf_record_death_ns(op->parent->result.header);
    bool suffices =
        state.hard != 0 ? xf_view_expiry_ns(&op->view) >= needed_ns : op->tag->hard != 0;
    if (!xf_was_read(op->status) || suffices) {
        xf_return(op);
        return;
    }
    if (state.hard == 0)
        state =
            (xf_tag_key){xf_new_token(op), xf_new_token(op), 0, op->tag->name, op->tag->name_size};
    uint64_t until_ns = xf_add(needed_ns, xf_span(op->batch->now.record_ns, needed_ns));
    xf_then(op, after_ensuring);
    swap_state(op, state, xf_after_ms(until_ns, SPARE_LIFE_MS));
}

void xf_tag_ensure(xf_op *op) {
    xf_then(op, create_or_extend);
    xf_tag_read(op);
}

/* ---- Writing ---- */

static void expire_key(xf_op *op);

/* Removing the key is always safe, and only costs the stale window. */
static void after_expiring(xf_op *op) {
    if (op->status != XFETCH_BUSY) {
        xf_return(op);
    } else if (op->swaps < MOST_SWAPS) {
        expire_key(op);
    } else {
        op->mutation = XF_MUTATE_REMOVE;
        xf_plain_write(op);
    }
}

/* After a lost swap, a soft nonce other than the one before means that a rival has done the job. */
static void replace_soft_nonce(xf_op *op) {
    uint64_t soft_before = op->swaps > 0 ? xf_tag_key_of(&op->view).soft : 0;
    xf_adopt_fetched(op);
    xf_tag_key state = xf_tag_key_of(&op->view);
    if (state.hard == 0 || (op->swaps > 0 && state.soft != soft_before)) {
        op->status = xf_was_read(op->status) ? XFETCH_OK : op->status;
        xf_return(op);
        return;
    }
    state.soft = xf_new_token(op);
    state.expired_ns = op->batch->now.record_ns;
    xf_then(op, after_expiring);
    swap_state(op, state, xf_view_expiry_ns(&op->view));
}

static void expire_key(xf_op *op) {
    xf_then(op, replace_soft_nonce);
    xf_fetch_record(op);
}

static void after_writing_key(xf_op *op) {
    if (op->status == XFETCH_OK)
        op->status = op->journal.status;
    xf_return(op);
}

/* Even when the journal's server failed, this one can still reach the values that are stored. */
static void write_key(xf_op *op) {
    op->swaps = 0;
    xf_then(op, after_writing_key);
    if (op->mutation == XF_MUTATE_EXPIRE)
        expire_key(op);
    else
        xf_plain_write(op);
}

/* The journal comes first. A recompute that misses the entry has then read the old nonce. */
void xf_tag_write(xf_op *op, uint64_t hash) {
    xf_then(op, write_key);
    xf_journal_append(op, hash, op->mutation != XF_MUTATE_EXPIRE);
}

#include "store/records.h"

#include "base/message.h"
#include "store/store.h"

void xf_warn(const xf_op *op, const char *what) {
    xf_log(&op->store->config, XFETCH_LOG_WARNING, "key %s: %s",
           xf_quote(op->key.data, op->key.size).text, what);
}

xfetch_status xf_tally(xf_op *op, xfetch_status status) {
    if (status == XFETCH_OK) {
        xf_outage_note_answer(op);
        return status;
    }
    if (status == XFETCH_TOO_LARGE) {
        XF_COUNT(op->store, too_large);
        xf_warn(op, "the value is too large for the backend");
        return status;
    }
    bool wanted = !op->io.wanted || op->io.wanted(&op->io);
    if (wanted && !op->quiet)
        XF_COUNT(op->store, backend_errors);
    if (status == XFETCH_NO_MEMORY)
        return status;
    if (wanted)
        xf_outage_note_failure(op);
    return XFETCH_BACKEND_FAILED;
}

/* ---- Reading ---- */

xfetch_status xf_decode(xf_op *op, xfetch_record *record, xf_view *view) {
    xf_store *store = op->store;
    if (store->memory) {
        *view = xf_memory_view(record);
        return XFETCH_OK;
    }
    xfetch_status status = xf_view_check(&store->allocator, record, view);
    if (status == XFETCH_NOT_FOUND) {
        XF_COUNT(store, damaged);
        xf_warn(op, "ignoring foreign or damaged data");
    }
    return status;
}

static void after_fetch(xf_op *op) {
    xfetch_status status = op->io.status;
    xfetch_record *record = &op->io.lease.record;
    bool has_id = status == XFETCH_OK && record->size >= XFETCH_RECORD_HEADER_SIZE;
    op->fetched_id = has_id ? xf_record_id(record->data) : 0;
    if (xf_was_read(status))
        xf_outage_note_answer(op);
    if (status == XFETCH_OK)
        op->status = xf_decode(op, record, &op->fetched);
    else if (status == XFETCH_NOT_FOUND)
        op->status = status;
    else
        op->status = xf_tally(op, status == XFETCH_NO_MEMORY ? status : XFETCH_BACKEND_FAILED);
    xf_return(op);
}

void xf_fetch_record(xf_op *op) {
    xf_then(op, after_fetch);
    xf_io_send(op, XFETCH_OP_GET);
}

void xf_adopt_fetched(xf_op *op) {
    xf_view_move(&op->view, &op->fetched);
    op->from_copy = false;
    op->seen_mark = xf_view_mark(&op->view);
    if (op->view.header)
        op->seen_id = xf_view_id(&op->view);
}

void xf_adopt_if_read(xf_op *op) {
    if (xf_was_read(op->status))
        xf_adopt_fetched(op);
    xf_return(op);
}

void xf_read_unchecked(xf_op *op) {
    xf_then(op, xf_adopt_if_read);
    xf_fetch_record(op);
}

/* ---- Writing ---- */

static void after_write(xf_op *op) {
    op->status = xf_tally(op, op->io.status == XFETCH_NOT_FOUND ? XFETCH_OK : op->io.status);
    xf_return(op);
}

void xf_remove_record(xf_op *op) {
    xf_then(op, after_write);
    xf_io_send(op, XFETCH_OP_REMOVE);
}

static void after_removing_the_old(xf_op *op) {
    if (op->status == XFETCH_OK)
        op->status = XFETCH_TOO_LARGE;
    xf_return(op);
}

static void after_set(xf_op *op) {
    op->status = xf_tally(op, op->io.status);
    if (op->status != XFETCH_TOO_LARGE) {
        xf_return(op);
        return;
    }
    xf_then(op, after_removing_the_old);
    xf_remove_record(op);
}

void xf_offer_record(xf_op *op, const xf_view *record) {
    const void *header = record->header;
    uint64_t death_ns = xf_record_death_ns(header);
    uint64_t keep_ns = xf_span(xf_record_written_ns(header), death_ns);
    op->io.lease.record = xf_view_record(record, !op->store->memory);
    op->io.lease.keep_ms = death_ns == XF_NEVER ? XFETCH_FOREVER : xf_max(keep_ns / XF_MS, 1);
}

void xf_write_record(xf_op *op, const xf_view *record) {
    xf_offer_record(op, record);
    xf_then(op, after_set);
    xf_io_send(op, XFETCH_OP_SET);
}

/* ---- Expiring ---- */

static void after_rewrite(xf_op *op) {
    xf_view_drop(&op->fetched);
    if (op->status == XFETCH_TOO_LARGE)
        op->status = XFETCH_OK;
    xf_return(op);
}

static void rewrite_as_expired(xf_op *op) {
    if (!op->fetched.header) {
        op->status = xf_was_read(op->status) ? XFETCH_OK : op->status;
        xf_return(op);
        return;
    }
    uint64_t now_ns = op->batch->now.record_ns;
    xfetch_record old = xf_view_record(&op->fetched, !op->store->memory), copy;
    unsigned char *bytes = xf_record_new(&op->store->allocator, old.size, &copy);
    xf_then(op, after_rewrite);
    if (!bytes) {
        op->status = XFETCH_NO_MEMORY;
        xf_return(op);
        return;
    }
    /* Readers write to the end of a tagged record in memory, as peek.c explains. */
    size_t live = op->store->memory && !xf_record_is_plain(old.data) ? XF_RECORD_CHECKSUM_SIZE : 0;
    memset(bytes + old.size - live, 0, live);
    xf_record_expire(memcpy(bytes, old.data, old.size - live), now_ns);
    xf_view expired = xf_view_of(&copy, op->fetched.size);
    xf_view_move(&op->fetched, &expired);
    if (xf_record_death_ns(bytes) > now_ns)
        xf_write_record(op, &op->fetched);
    else
        xf_remove_record(op);
}

void xf_expire_record(xf_op *op) {
    if (op->store->methods.expire) {
        xf_then(op, after_write);
        xf_io_send(op, XFETCH_OP_EXPIRE);
    } else {
        xf_then(op, rewrite_as_expired);
        xf_fetch_record(op);
    }
}

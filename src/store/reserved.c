#include "store/reserved.h"

#include "store/records.h"
#include "store/store.h"

xf_key xf_reserved_key(const xf_store *store, xf_reserved_kind kind, uint64_t number,
                       char room[XF_RESERVED_KEY_SIZE]) {
    xf_reserved_name(kind, number, room);
    return xf_store_key(store, room, XF_RESERVED_KEY_SIZE);
}

void xf_op_reserve(xf_op *op, xf_reserved_kind kind, uint64_t number) {
    xf_op_init(op, op->store, xf_reserved_key(op->store, kind, number, op->reserved_key));
}

/* ---- Writing ---- */

/* The id takes the place of the time of writing. The longest TTL lets any expiry go with that. */
static bool make_record(xf_op *op, const void *value, size_t size, uint64_t until_ns) {
    xf_draft draft = {0};
    op->status = xf_draft_fill(&draft, &op->store->allocator, value, size);
    if (op->status != XFETCH_OK)
        return false;
    unsigned char *bytes = draft.bytes;
    xf_header header = {.ttl_ms = XF_RECORD_MAX_MS, .written_ns = xf_new_token(op) & XF_NEVER};
    xf_view record = xf_store_seal(op->store, &draft, &header);
    xf_store_le(bytes + XFETCH_RECORD_EXPIRY_OFFSET, 8, until_ns);
    record.expiry = until_ns;
    xf_view_move(&op->result, &record);
    return true;
}

static void after_write(xf_op *op) {
    op->status = op->io.status == XFETCH_BUSY ? XFETCH_BUSY : xf_tally(op, op->io.status);
    xf_return(op);
}

static void send_record(xf_op *op, xfetch_operation_kind kind) {
    xfetch_lease *request = &op->io.lease;
    uint64_t until_ns = op->result.expiry;
    request->record = xf_view_record(&op->result, !op->store->memory);
    request->keep_ms = until_ns == XF_NEVER
                           ? XFETCH_FOREVER
                           : xf_span(op->batch->now.record_ns, until_ns) / XF_MS + 1;
    xf_then(op, after_write);
    xf_io_send(op, kind);
}

void xf_reserved_set(xf_op *op, const void *value, size_t size, uint64_t until_ns) {
    if (make_record(op, value, size, until_ns))
        send_record(op, XFETCH_OP_SET);
    else
        xf_return(op);
}

/* A backend without `perform` has no swap. A read and a write stand for it, with the gate held
 * alone, which is atomic within this process. */

static void set_if_unchanged(xf_op *op) {
    xf_view_drop(&op->fetched);
    if (xf_was_read(op->status) && op->fetched_id == op->io.lease.seen_id) {
        send_record(op, XFETCH_OP_SET);
        return;
    }
    if (xf_was_read(op->status))
        op->status = XFETCH_BUSY;
    xf_return(op);
}

static void swap_at_gate(xf_op *op) {
    xf_then(op, xf_gate_pass);
    xf_then(op, set_if_unchanged);
    xf_fetch_record(op);
}

void xf_reserved_swap(xf_op *op, const void *value, size_t size, uint64_t until_ns) {
    op->swaps++;
    op->io.lease.seen_id = op->fetched_id;
    if (!make_record(op, value, size, until_ns)) {
        xf_return(op);
    } else if (op->store->methods.perform) {
        send_record(op, XFETCH_OP_SWAP);
    } else {
        xf_then(op, swap_at_gate);
        xf_gate_enter(op, true);
    }
}

#include "store/tagging.h"

#include "store/marker.h"
#include "store/read.h"
#include "store/records.h"
#include "store/reserved.h"
#include "store/store.h"
#include "store/tag.h"

/* Without `known`, the record has no nonces. Returns false without memory. */
static bool rewrite_result(xf_op *op, bool known) {
    const xf_tag_set *set = op->tags;
    size_t value_size = op->result.size, index = 0;
    size_t size = xf_record_tagged_size(value_size, set->count);
    xfetch_record record;
    unsigned char *bytes = xf_record_new(&op->store->allocator, size, &record);
    if (!bytes)
        return false;
    unsigned char *tags = xf_record_begin_tagged(bytes, op->result.header, value_size, set->count);
    XF_EACH_TAG (tag, set)
        xf_record_put_tag(tags, index++,
                          known ? (xf_record_tag){tag->hash, tag->hard, tag->soft}
                                : (xf_record_tag){.hash = tag->hash});
    xf_record_finish_tagged(bytes, size, !op->store->memory);
    xf_view tagged = xf_view_of(&record, value_size);
    xf_view_move(&op->result, &tagged);
    return true;
}

/* The operation made the result's bytes, and has yet to share them. */
void xf_make_result_stale(xf_op *op) {
    xf_record_expire((unsigned char *)op->result.header, op->batch->now.record_ns);
    op->result.expiry = xf_record_field(op->result.header, XFETCH_RECORD_EXPIRY_OFFSET, 8);
}

static void apply_verdict(xf_op *op) {
    xf_tag_set *set = op->tags;
    if (op->verdict != XF_TAGS_DEAD && set->count > 0 &&
        !rewrite_result(op, op->verdict != XF_TAGS_UNKNOWN))
        op->verdict = XF_TAGS_DEAD;
    if (op->verdict == XF_TAGS_EXPIRED || set->stale)
        xf_make_result_stale(op);
    op->doubted = op->verdict != XF_TAGS_CURRENT || set->stale;

    /* A result with unread tags may still be kept in the process, which a claim allows. */
    bool has_claim = op->token == XF_TOKEN_LOCAL || op->token == XF_TOKEN_OUTAGE;
    if (op->verdict == XF_TAGS_UNKNOWN && has_claim)
        op->token = XF_TOKEN_OUTAGE;
    else if (op->verdict == XF_TAGS_UNKNOWN && (!op->view.header || xf_is_marker(&op->view)))
        op->commit = XFETCH_COMMIT_REMOVE; /* whose marker spares processes from taking turns */
    else if (op->verdict >= XF_TAGS_UNKNOWN)
        op->commit = XFETCH_COMMIT_KEEP;
    else if (op->commit == XFETCH_COMMIT_STORE)
        xf_remember_tags(op, &op->result);
    if (op->verdict == XF_TAGS_DEAD)
        xf_tags_taint(set, XF_TAINT_DISCARDED);
    xf_return(op);
}

/* An inherited tag keeps the nonces that came with it, since its value is no newer than they. */
static void take_nonces(xf_op *op, xf_tag *tag, const xf_op *child) {
    xf_tag_key state = xf_tag_key_of(&child->view);
    if (!xf_was_read(child->status)) {
        xf_raise_verdict(op, XF_TAGS_UNKNOWN);
    } else if (tag->hard == 0) {
        tag->hard = state.hard;
        tag->soft = state.soft;
    } else if (tag->hard != state.hard) {
        xf_raise_verdict(op, XF_TAGS_DEAD);
    } else if (tag->soft != state.soft) {
        xf_raise_verdict(op, XF_TAGS_EXPIRED);
    }
}

/* The journal comes second. A write that it does not show yet will change a nonce just read. */
static void after_reading_tags(xf_op *op) {
    const xf_op *child = op->children;
    XF_EACH_TAG (tag, op->tags)
        take_nonces(op, tag, child++);
    xf_children_free(op);
    if (op->verdict < XF_TAGS_UNKNOWN)
        xf_journal_check(op);
    else
        xf_return(op);
}

static void read_tags(xf_op *op) {
    xf_op *child = op->children;
    XF_EACH_TAG (tag, op->tags) {
        xf_op_reserve(child, XF_KEY_TAG, tag->hash);
        child->tag = tag;
        child++;
    }
    xf_children_start(op, xf_tag_ensure);
    xf_then(op, after_reading_tags);
    xf_children_join(op);
}

/* It is treated as a result with no TTL, so that processes do not take turns to compute it. */
static void refuse_overflow(xf_op *op) {
    XF_COUNT(op->store, tag_overflows);
    xf_warn(op, "the value has more than 4096 tags, and is not stored");
    op->commit = XFETCH_COMMIT_REMOVE;
    op->doubted = true;
    xf_return(op);
}

void xf_tag_result(xf_op *op) {
    const xf_tag_set *set = op->tags;
    if (set->taint == XF_TAINT_OVERFLOW) {
        refuse_overflow(op);
        return;
    }
    if (set->taint == XF_TAINT_DISCARDED)
        op->verdict = XF_TAGS_DEAD;
    else if (set->count > 0 && (set->taint == XF_TAINT_UNREAD || op->journal.epoch == 0 ||
                                !xf_children_new(op, set->count)))
        op->verdict = XF_TAGS_UNKNOWN;
    xf_then(op, apply_verdict);
    if (op->children)
        read_tags(op);
    else
        xf_return(op);
}

#include "store/read.h"

#include "store/peek.h"
#include "store/records.h"
#include "store/reserved.h"
#include "store/tag.h"

/* ---- Judging ---- */

typedef struct judgement {
    xf_verdict verdict;
    uint64_t expiry_ns; /* the earliest of the record's own, and of those that its tags give it */
} judgement;

static judgement begin_judging(const xf_view *record) {
    return (judgement){XF_TAGS_CURRENT, xf_view_expiry_ns(record)};
}

/* `key` is what the tag's key holds, if `was_read`. */
static void judge(judgement *so_far, xf_record_tag tag, bool was_read, const xf_view *key) {
    xf_tag_key state = xf_tag_key_of(key);
    xf_verdict verdict = !was_read                                   ? XF_TAGS_UNKNOWN
                         : state.hard == 0 || state.hard != tag.hard ? XF_TAGS_DEAD
                         : state.soft != tag.soft                    ? XF_TAGS_EXPIRED
                                                                     : XF_TAGS_CURRENT;
    if (verdict == XF_TAGS_EXPIRED)
        so_far->expiry_ns = xf_min(so_far->expiry_ns, state.expired_ns);
    if (verdict > so_far->verdict)
        so_far->verdict = verdict;
}

static xf_verdict end_judging(judgement all, xf_view *record) {
    if (all.verdict == XF_TAGS_EXPIRED)
        record->expiry = all.expiry_ns | XFETCH_RECORD_EXPIRED;
    return all.verdict;
}

xf_verdict xf_check_by_peeking(xf_store *store, unsigned lane, xf_view *view) {
    xf_record_tags tags = xf_view_tags(view);
    judgement all = begin_judging(view);
    for (size_t i = 0; i < tags.count && all.verdict < XF_TAGS_UNKNOWN; i++) {
        xf_record_tag tag = xf_record_tag_at(tags, i);
        char room[XF_RESERVED_KEY_SIZE];
        xf_view key = {0};
        xf_peeked peeked = xf_peek_unchecked(
            store, lane, xf_reserved_key(store, XF_KEY_TAG, tag.hash, room), &key);
        judge(&all, tag, peeked != XF_PEEK_UNKNOWN, &key);
        xf_view_drop(&key);
    }
    return end_judging(all, view);
}

xf_verdict xf_check_against(xf_view *view, const xf_view *keys) {
    xf_record_tags tags = xf_view_tags(view);
    judgement all = begin_judging(view);
    for (size_t i = 0; i < tags.count; i++)
        judge(&all, xf_record_tag_at(tags, i), true, &keys[i]);
    return end_judging(all, view);
}

/* For an operation whose children have read the tags of `op->fetched`. */
static judgement judge_children(const xf_op *op) {
    xf_record_tags tags = xf_view_tags(&op->fetched);
    judgement all = begin_judging(&op->fetched);
    if (op->child_count != tags.count)
        all.verdict = XF_TAGS_UNKNOWN;
    for (size_t i = 0; i < op->child_count && all.verdict < XF_TAGS_UNKNOWN; i++) {
        const xf_op *child = &op->children[i];
        judge(&all, xf_record_tag_at(tags, i), xf_was_read(child->status), &child->view);
    }
    return all;
}

/* ---- Hints ---- */

/* Where reads never wait, a second one costs no round trip. */
static bool wants_hints(const xf_store *store) {
    return !store->memory && !store->methods.peek;
}

static xf_key hint_key(const xf_op *op, char room[XF_RESERVED_KEY_SIZE]) {
    return xf_reserved_key(op->store, XF_KEY_HINT, op->key.hash, room);
}

/* A hint is the record's header, so that it is evicted like the record, and then its tags. */
void xf_remember_tags(xf_op *op, const xf_view *view) {
    xf_record_tags tags = xf_view_tags(view);
    xf_memory *kept = tags.count > 0 && wants_hints(op->store) ? xf_kept_open(op->store) : NULL;
    if (!kept)
        return;
    char room[XF_RESERVED_KEY_SIZE];
    xf_key key = hint_key(op, room);
    size_t size = tags.count * XF_RECORD_TAG_SIZE;
    xf_entry *entry;
    xfetch_status status;
    unsigned char *hint = xf_memory_prepare(kept, key.data, key.size,
                                            XFETCH_RECORD_HEADER_SIZE + size, &entry, &status);
    if (!hint)
        return;
    memcpy(hint, view->header, XFETCH_RECORD_HEADER_SIZE);
    memcpy(hint + XFETCH_RECORD_HEADER_SIZE, tags.bytes, size);
    xf_memory_publish(kept, key.hash, entry, op->batch->now.record_ns);
}

static void start_reading_tags(xf_op *op, xf_record_tags tags) {
    xf_children_new(op, tags.count);
    for (size_t i = 0; i < op->child_count; i++) {
        xf_op_reserve(&op->children[i], XF_KEY_TAG, xf_record_tag_at(tags, i).hash);
        op->children[i].cancelled = op->cancelled;
    }
    xf_children_start(op, xf_tag_read);
}

/* Returns whether the operation now has children to join. */
static bool start_reading_hinted_tags(xf_op *op) {
    char room[XF_RESERVED_KEY_SIZE];
    xfetch_record hint;
    if (!xf_kept_exists(op->store) || !xf_has_room_for_children(op) ||
        !xf_kept_get(op->store, hint_key(op, room), &hint))
        return false;
    start_reading_tags(
        op, (xf_record_tags){xf_record_value(hint.data),
                             (hint.size - XFETCH_RECORD_HEADER_SIZE) / XF_RECORD_TAG_SIZE});
    xf_record_drop(&hint);
    return true;
}

/* ---- Reading ---- */

/* The backend still has a dead record, so the next acquire must know its id to get past it. */
static void apply_verdict(xf_op *op, xf_verdict verdict) {
    op->verdict = verdict;
    if (verdict >= XF_TAGS_UNKNOWN) {
        if (verdict == XF_TAGS_DEAD && xf_view_id(&op->fetched) != op->seen_id)
            XF_COUNT(op->store, tag_misses);
        op->seen_id = xf_view_id(&op->fetched);
        op->status = XFETCH_NOT_FOUND;
        xf_view_drop(&op->fetched);
    }
    xf_return(op);
}

static void after_reading_tags(xf_op *op) {
    xf_verdict verdict = end_judging(judge_children(op), &op->fetched);
    xf_children_free(op);
    xf_remember_tags(op, &op->fetched);
    apply_verdict(op, verdict);
}

static void read_tags(xf_op *op) {
    start_reading_tags(op, xf_view_tags(&op->fetched));
    xf_then(op, after_reading_tags);
    xf_children_join(op);
}

void xf_check_fetched(xf_op *op) {
    if (!op->fetched.header || xf_record_is_plain(op->fetched.header)) {
        xf_return(op);
        return;
    }
    xf_verdict verdict = xf_check_by_peeking(op->store, xf_lane(op->store->lanes), &op->fetched);
    if (verdict != XF_TAGS_UNKNOWN) {
        apply_verdict(op, verdict);
        return;
    }
    xf_then(op, read_tags);
    xf_await_room_for_children(op);
}

/* Nonces are never shared, so a match also shows that the hint named the right tags. A mismatch
 * shows nothing, since the tags may have been read before the record was written. */
static void after_hinted_fetch(xf_op *op) {
    bool current = op->fetched.header && judge_children(op).verdict == XF_TAGS_CURRENT;
    xf_children_free(op);
    if (op->fetched.header && xf_view_tags(&op->fetched).count == 0) {
        char room[XF_RESERVED_KEY_SIZE];
        xf_kept_remove(op->store, hint_key(op, room));
    }
    if (current)
        xf_return(op);
    else
        xf_check_fetched(op);
}

void xf_fetch_checked(xf_op *op) {
    if (op->unconfirmed) {
        op->status = XFETCH_BACKEND_FAILED;
        xf_return(op);
        return;
    }
    if (start_reading_hinted_tags(op)) {
        xf_then(op, after_hinted_fetch);
        xf_then(op, xf_children_join);
    } else {
        xf_then(op, xf_check_fetched);
    }
    xf_fetch_record(op);
}

void xf_read_checked(xf_op *op) {
    xf_then(op, xf_adopt_if_read);
    xf_fetch_checked(op);
}

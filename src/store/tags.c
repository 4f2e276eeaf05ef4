#include "store/tags.h"

enum {
    SPARE_LIFE_MS = 10000
};

/* A child that works on one tag's key. */
typedef struct tag_reader {
    xf_access access;
    xf_write write;
    const xf_tag *tag;  /* of a result */
    uint64_t needed_ns; /* until when that needs the key */
} tag_reader;

static tag_reader *aim_child(const xf_write *parent, size_t index, uint64_t hash) {
    tag_reader *child = xf_child(parent->access, index);
    xf_access_aim(&child->access, XF_KEY_TAG, hash);
    child->write = (xf_write){.writes = parent->writes, .access = &child->access};
    return child;
}

static bool read_tag_key(xf_runner *runner) {
    tag_reader *self = XF_CONTAINER(runner, tag_reader, access.runner);
    XF_BEGIN(runner);
    XF_AWAIT(xf_confirm(&self->write));
    if (!self->write.unconfirmed)
        XF_AWAIT(xf_fetch(&self->access));
    XF_END;
}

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
    xf_raise_verdict(&so_far->verdict, verdict);
}

static xf_verdict end_judging(judgement all, xf_view *record) {
    if (all.verdict == XF_TAGS_EXPIRED)
        record->expiry = all.expiry_ns | XFETCH_RECORD_EXPIRED;
    return all.verdict;
}

xf_verdict xf_check_by_peeking(xf_writes *writes, unsigned lane, xf_view *view) {
    xf_record_tags tags = xf_view_tags(view);
    judgement all = begin_judging(view);
    for (size_t i = 0; i < tags.count && all.verdict < XF_TAGS_UNKNOWN; i++) {
        xf_record_tag tag = xf_record_tag_at(tags, i);
        char name[XF_RESERVED_KEY_SIZE];
        xf_reserved_name(XF_KEY_TAG, tag.hash, name);
        xf_key key = xf_key_of(writes->records->env, name, sizeof name);
        xf_view found = {0};
        bool was_read = !xf_is_unconfirmed(writes, key) &&
                        xf_was_read(xf_backend_peek(writes->records->backend, lane, key, &found));
        judge(&all, tag, was_read, &found);
        xf_view_drop(&found);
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

/* For an access whose children have read the tags of what it has fetched. */
static judgement judge_children(const xf_access *access) {
    xf_record_tags tags = xf_view_tags(&access->fetched);
    judgement all = begin_judging(&access->fetched);
    if (access->child_count != tags.count)
        all.verdict = XF_TAGS_UNKNOWN;
    for (size_t i = 0; i < access->child_count && all.verdict < XF_TAGS_UNKNOWN; i++) {
        const xf_access *child = xf_child(access, i);
        judge(&all, xf_record_tag_at(tags, i), xf_was_read(child->status), &child->fetched);
    }
    return all;
}

/* ---- Reading ---- */

static void start_reading_tags(const xf_write *write, xf_record_tags tags) {
    xf_access *access = write->access;
    if (!xf_children_new(access, tags.count, sizeof(tag_reader)))
        return;
    for (size_t i = 0; i < tags.count; i++) {
        tag_reader *child = aim_child(write, i, xf_record_tag_at(tags, i).hash);
        child->access.cancelled = access->cancelled;
        child->access.give_up_ns = access->give_up_ns;
        xf_start_child(&access->runner, &child->access.runner, read_tag_key);
    }
}

bool xf_check_fetched(xf_read *read) {
    xf_access *access = read->write.access;
    xf_env *env = access->records->env;
    XF_BEGIN(&access->runner);
    if (!access->fetched.header || xf_record_is_plain(access->fetched.header))
        return true;
    read->verdict = xf_check_by_peeking(read->write.writes, xf_lane(env->lanes), &access->fetched);
    if (read->verdict == XF_TAGS_UNKNOWN) {
        if (!xf_has_room_for_children(&access->runner))
            xf_defer(&access->runner);
        XF_WAIT;
        start_reading_tags(&read->write, xf_view_tags(&access->fetched));
        XF_WAIT;
        read->verdict = end_judging(judge_children(access), &access->fetched);
        xf_children_free(access);
        xf_keep_hint(read->write.writes->kept, access, &access->fetched);
    }
    if (read->verdict < XF_TAGS_UNKNOWN)
        return true;
    /* The backend still has the record, so the next acquire must know its id to get past it. */
    if (read->verdict == XF_TAGS_DEAD && xf_view_id(&access->fetched) != read->seen_id)
        XF_COUNT(env, tag_misses);
    read->seen_id = xf_view_id(&access->fetched);
    access->status = XFETCH_NOT_FOUND;
    xf_view_drop(&access->fetched);
    XF_END;
}

static void start_reading_hinted_tags(const xf_write *write) {
    xfetch_record pin = {0};
    xf_record_tags tags = xf_find_hint(write->writes->kept, write->access, &pin);
    if (tags.count > 0 && xf_has_room_for_children(&write->access->runner))
        start_reading_tags(write, tags);
    xf_record_drop(&pin);
}

/* Nonces are never shared, so a match also shows that the hint named the right tags. A mismatch
 * shows nothing, since the tags may have been read before the record was written. */
static bool hint_shows_current(const xf_write *write) {
    xf_access *access = write->access;
    bool current = access->fetched.header && judge_children(access).verdict == XF_TAGS_CURRENT;
    xf_children_free(access);
    if (access->fetched.header && xf_view_tags(&access->fetched).count == 0)
        xf_drop_hint(write->writes->kept, access);
    return current;
}

bool xf_fetch_checked(xf_read *read) {
    xf_access *access = read->write.access;
    XF_BEGIN(&access->runner);
    read->verdict = XF_TAGS_CURRENT;
    if (read->write.unconfirmed) {
        access->status = XFETCH_BACKEND_FAILED;
        return true;
    }
    start_reading_hinted_tags(&read->write);
    XF_AWAIT(xf_fetch(access));
    if (!access->children || !hint_shows_current(&read->write))
        XF_AWAIT(xf_check_fetched(read));
    XF_END;
}

bool xf_read_checked(xf_read *read) {
    XF_BEGIN(&read->write.access->runner);
    XF_AWAIT(xf_confirm(&read->write));
    XF_AWAIT(xf_fetch_checked(read));
    if (xf_was_read(read->write.access->status))
        xf_adopt_fetched(read);
    XF_END;
}

bool xf_recall_result(xf_read *read) {
    const xf_access *access = read->write.access;
    xf_view result;
    if (read->copies == XF_NO_COPIES || !xf_find_result(read->write.writes->kept, access, &result))
        return false;
    bool fresh = xf_view_left_ns(&result, xf_access_now(access).record_ns) > 0;
    if (!fresh && read->view.header &&
        (!read->from_copy || xf_view_id(&result) < xf_view_id(&read->view))) {
        xf_view_drop(&result);
        return false;
    }
    xf_view_move(&read->view, &result);
    read->from_copy = true;
    read->is_kept = true;
    if (fresh)
        XF_COUNT(access->records->env, outage_answers);
    return fresh;
}

/* ---- Results ---- */

/* Makes sure that the key outlives the result, and creates it unless the tag was inherited. It gets
 * twice the life that is needed, so that most later results need no write. */
static bool ensure_tag_key(xf_runner *runner) {
    tag_reader *self = XF_CONTAINER(runner, tag_reader, access.runner);
    xf_access *access = &self->access;
    XF_BEGIN(runner);
    do {
        XF_AWAIT(read_tag_key(runner));
        xf_tag_key state = xf_tag_key_of(&access->fetched);
        if (!xf_was_read(access->status) ||
            (state.hard != 0 ? xf_view_expiry_ns(&access->fetched) >= self->needed_ns
                             : self->tag->hard != 0))
            return true;
        if (state.hard == 0)
            state = (xf_tag_key){xf_new_token(access->user.shard), xf_new_token(access->user.shard),
                                 0, self->tag->name, self->tag->name_size};
        uint64_t life_ns = xf_span(xf_access_now(access).record_ns, self->needed_ns);
        xf_draft_tag_key(access, state,
                         xf_after_ms(xf_add(self->needed_ns, life_ns), SPARE_LIFE_MS));
        XF_AWAIT(xf_swap_own(access));
    } while (access->status == XFETCH_BUSY && ++access->tries < XF_MOST_TAG_SWAPS);
    if (access->status == XFETCH_BUSY)
        XF_COUNT(access->records->env, backend_errors);
    XF_END;
}

static void start_ensuring(const xf_write *write, const xf_view *result, const xf_tag_set *tags) {
    size_t index = 0;
    XF_EACH_TAG (tag, tags) {
        tag_reader *child = aim_child(write, index++, tag->hash);
        child->tag = tag;
        child->needed_ns = xf_record_death_ns(result->header);
        xf_start_child(&write->access->runner, &child->access.runner, ensure_tag_key);
    }
}

/* An inherited tag keeps the nonces that came with it, since its value is no newer than they. */
static xf_verdict take_nonces(const xf_access *access, const xf_tag_set *tags) {
    xf_verdict verdict = XF_TAGS_CURRENT;
    size_t index = 0;
    XF_EACH_TAG (tag, tags) {
        const xf_access *child = xf_child(access, index++);
        xf_tag_key state = xf_tag_key_of(&child->fetched);
        if (!xf_was_read(child->status)) {
            xf_raise_verdict(&verdict, XF_TAGS_UNKNOWN);
            continue;
        }
        tag->hard = tag->hard != 0 ? tag->hard : state.hard;
        tag->soft = tag->soft != 0 ? tag->soft : state.soft;
        if (tag->hard != state.hard)
            xf_raise_verdict(&verdict, XF_TAGS_DEAD);
        else if (tag->soft != state.soft)
            xf_raise_verdict(&verdict, XF_TAGS_EXPIRED);
    }
    return verdict;
}

/* The journal comes second. A write that it does not show yet will change a nonce just read. */
bool xf_check_result(xf_write *write, const xf_view *result, xf_tag_set *tags,
                     xf_bookmark *bookmark) {
    xf_access *access = write->access;
    XF_BEGIN(&access->runner);
    if (!xf_has_room_for_children(&access->runner))
        xf_defer(&access->runner);
    XF_WAIT;
    bookmark->verdict = XF_TAGS_UNKNOWN;
    if (bookmark->page_id == 0 || !xf_children_new(access, tags->count, sizeof(tag_reader)))
        return true;
    start_ensuring(write, result, tags);
    XF_WAIT;
    bookmark->verdict = take_nonces(access, tags);
    xf_children_free(access);
    if (bookmark->verdict >= XF_TAGS_UNKNOWN)
        return true;
    tags->lineage.stale |= bookmark->verdict == XF_TAGS_EXPIRED;
    XF_AWAIT(xf_bookmark_check(write->writes->journal, access, bookmark, tags));
    XF_END;
}

bool xf_tag_result(const xf_access *access, xf_view *result, const xf_tag_set *tags, bool known) {
    size_t size = xf_record_tagged_size(result->size, tags->count) +
                  xf_record_sections_size(result->header, result->size);
    xfetch_record record;
    unsigned char *bytes = xf_record_new(xf_access_allocator(access), size, &record);
    if (!bytes)
        return false;
    unsigned char *room = xf_record_begin_tagged(bytes, result->header, result->size, tags->count);
    size_t index = 0;
    XF_EACH_TAG (tag, tags)
        xf_record_put_tag(room, index++,
                          known ? (xf_record_tag){tag->hash, tag->hard, tag->soft}
                                : (xf_record_tag){.hash = tag->hash});
    xf_record_finish_tagged(bytes, size, !access->records->backend->memory);
    xf_view tagged = xf_view_of(&record, result->size);
    bool given = xf_view_give(&tagged, xf_access_allocator(access),
                              xf_object_retain(xf_view_object(result)));
    if (given)
        xf_view_move(result, &tagged);
    xf_view_drop(&tagged);
    return given;
}

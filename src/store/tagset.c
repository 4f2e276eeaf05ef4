#include "store/tagset.h"

#include "base/checksum.h"

enum {
    FIRST_SIZE = 8
};

uint64_t xf_tag_hash(const void *name, size_t size) {
    return xf_xxh64(name, size, 0) | 1;
}

xf_tag *xf_tags_next(const xf_tag_set *set, xf_tag *after) {
    for (size_t at = after ? (size_t)(after - set->slots) + 1 : 0; at < set->size; at++)
        if (set->slots[at].hash != 0)
            return &set->slots[at];
    return NULL;
}

/* The slot that has the hash, or else the empty one where it belongs. */
static xf_tag *slot_for(const xf_tag_set *set, uint64_t hash) {
    size_t mask = set->size - 1, at = (size_t)(hash >> 1) & mask;
    while (set->slots[at].hash != 0 && set->slots[at].hash != hash)
        at = (at + 1) & mask;
    return &set->slots[at];
}

static bool has_tag(const xf_tag_set *set, uint64_t hash) {
    return set->count > 0 && slot_for(set, hash)->hash != 0;
}

static bool grow(xf_tag_set *set, const xf_allocator *allocator) {
    xf_tag_set larger = *set;
    larger.size = set->size > 0 ? 2 * set->size : FIRST_SIZE;
    larger.slots = xf_alloc_zeroed(allocator, larger.size * sizeof *larger.slots);
    if (!larger.slots)
        return false;
    XF_EACH_TAG (tag, set)
        *slot_for(&larger, tag->hash) = *tag;
    xf_free(allocator, set->slots);
    *set = larger;
    return true;
}

static xf_tag *find_or_add(xf_tag_set *set, const xf_allocator *allocator, uint64_t hash) {
    if (has_tag(set, hash))
        return slot_for(set, hash);
    if (set->count == XF_MOST_TAGS) {
        xf_tags_taint(set, XF_TAINT_OVERFLOW);
        return NULL;
    }
    if (2 * set->count >= set->size && !grow(set, allocator)) {
        xf_tags_taint(set, XF_TAINT_DISCARDED);
        return NULL;
    }
    xf_tag *tag = slot_for(set, hash);
    tag->hash = hash;
    set->count++;
    return tag;
}

bool xf_tags_name(xf_tag_set *set, const xf_allocator *allocator, const void *name, size_t size) {
    xf_tag *tag = find_or_add(set, allocator, xf_tag_hash(name, size));
    if (!tag)
        return set->lineage.taint == XF_TAINT_OVERFLOW;
    if (tag->name)
        return true;
    size = (size_t)xf_min(size, XF_TAG_NAME_SIZE);
    tag->name = xf_alloc(allocator, size + 1);
    if (!tag->name)
        return false;
    memcpy(tag->name, name, size);
    tag->name_size = size;
    return true;
}

/* Two nonces for one tag mean that it changed between two gets, so one of their values is old. */
static void inherit(xf_tag_set *set, const xf_allocator *allocator, xf_record_tag from) {
    xf_tag *tag = find_or_add(set, allocator, from.hash);
    if (!tag)
        return;
    if (from.hard == 0) {
        xf_tags_taint(set, XF_TAINT_UNREAD);
    } else if (tag->hard == 0) {
        tag->hard = from.hard;
        tag->soft = from.soft;
    } else if (tag->hard != from.hard) {
        xf_tags_taint(set, XF_TAINT_DISCARDED);
    } else if (tag->soft == 0) {
        tag->soft = from.soft;
    } else if (from.soft != 0 && tag->soft != from.soft) {
        set->lineage.stale = true;
    }
}

void xf_tags_inherit(xf_tag_set *set, const xf_allocator *allocator, const xf_view *view,
                     bool renews) {
    xf_record_tags tags = xf_view_tags(view);
    for (size_t i = 0; i < tags.count; i++) {
        xf_record_tag tag = xf_record_tag_at(tags, i);
        if (renews && view->expiry & XFETCH_RECORD_EXPIRED)
            tag.soft = 0;
        inherit(set, allocator, tag);
    }
}

void xf_tags_descend(xf_tag_set *set, xf_lineage from) {
    xf_lineage *own = &set->lineage;
    xf_tags_taint(set, from.taint);
    own->stale |= from.stale;
    if (from.kept_ns != 0 && (own->kept_ns == 0 || from.kept_ns < own->kept_ns))
        own->kept_ns = from.kept_ns;
}

void xf_tags_merge(xf_tag_set *set, const xf_allocator *allocator, const xf_tag_set *inherited) {
    xf_tags_descend(set, inherited->lineage);
    XF_EACH_TAG (tag, inherited)
        inherit(set, allocator, (xf_record_tag){tag->hash, tag->hard, tag->soft});
}

void xf_tags_clear(xf_tag_set *set, const xf_allocator *allocator) {
    XF_EACH_TAG (tag, set)
        xf_free(allocator, tag->name);
    xf_free(allocator, set->slots);
    *set = (xf_tag_set){0};
}

/* What one result depends on: the tags that its callback named, and all that it inherited from the
 * values that the callback got. */
#ifndef XF_STORE_TAGSET_H
#define XF_STORE_TAGSET_H

#include "store/view.h"

enum {
    XF_TAG_NAME_SIZE = 256 /* how much of a name is kept, for people to read */
};

typedef struct xf_tag {
    uint64_t hash;       /* 0 in an empty slot */
    uint64_t hard, soft; /* 0 until they are inherited or read */
    void *name;          /* NULL unless the callback named it */
    size_t name_size;
} xf_tag;

/* Why a value must not be built into a stored one, in rising order of weight. */
typedef enum xf_taint {
    XF_UNTAINTED,
    XF_TAINT_UNREAD,    /* its tags' nonces could not be read */
    XF_TAINT_DISCARDED, /* it was invalidated while it was computed, or came too late */
    XF_TAINT_OVERFLOW   /* it has more than XF_MOST_TAGS */
} xf_taint;

/* What a value passes on besides its record. Zeroed is nothing. */
typedef struct xf_lineage {
    xf_taint taint;
    bool stale;       /* it is stale, or was built from a value that was */
    uint64_t kept_ns; /* if not 0, it is from an outage, and may be used only until then */
} xf_lineage;

/* An open-addressed table. Zeroed is empty. */
typedef struct xf_tag_set {
    xf_tag *slots;
    uint32_t size, count;
    xf_lineage lineage;
} xf_tag_set;

#define XF_EACH_TAG(tag, set)                                                                      \
    for (xf_tag * (tag) = xf_tags_next(set, NULL); (tag); (tag) = xf_tags_next(set, tag))

/* What a record's tags say about it. The worst answer counts. */
typedef enum xf_verdict {
    XF_TAGS_CURRENT,
    XF_TAGS_EXPIRED,
    XF_TAGS_UNKNOWN, /* they could not be read */
    XF_TAGS_DEAD
} xf_verdict;

static inline void xf_raise_verdict(xf_verdict *verdict, xf_verdict to) {
    if (to > *verdict)
        *verdict = to;
}

/* The same in every process, and odd. */
uint64_t xf_tag_hash(const void *name, size_t size);

xf_tag *xf_tags_next(const xf_tag_set *set, xf_tag *after);

static inline void xf_tags_taint(xf_tag_set *set, xf_taint taint) {
    if (taint > set->lineage.taint)
        set->lineage.taint = taint;
}

static inline bool xf_tags_are_empty(const xf_tag_set *set) {
    return set->count == 0 && set->lineage.taint == XF_UNTAINTED && !set->lineage.stale &&
           set->lineage.kept_ns == 0;
}

void xf_tags_descend(xf_tag_set *set, xf_lineage from);

/* The next three taint the set when a tag finds no room or no memory, so none is lost unseen. */

/* Returns false without memory. */
bool xf_tags_name(xf_tag_set *set, const xf_allocator *allocator, const void *name, size_t size);

/* Takes the tags of a record, with the nonces that the record has for them. A result that `renews`
 * an expired record is not to be stale for the same reason, so it leaves out the soft nonces. */
void xf_tags_inherit(xf_tag_set *set, const xf_allocator *allocator, const xf_view *view,
                     bool renews);

/* Takes all that `inherited` has inherited. */
void xf_tags_merge(xf_tag_set *set, const xf_allocator *allocator, const xf_tag_set *inherited);

/* Empties the set. */
void xf_tags_clear(xf_tag_set *set, const xf_allocator *allocator);

#endif

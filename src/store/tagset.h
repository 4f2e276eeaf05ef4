/* The tags that one recompute has gathered: those that its callback named, and those that it
 * inherited from the values that it got. */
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

/* An open-addressed table. Zeroed is empty. */
typedef struct xf_tag_set {
    xf_tag *slots;
    uint32_t size, count;
    xf_taint taint;
    bool stale; /* a stale value went into the result */
} xf_tag_set;

#define XF_EACH_TAG(tag, set)                                                                      \
    for (xf_tag * (tag) = xf_tags_next(set, NULL); (tag); (tag) = xf_tags_next(set, tag))

/* The same in every process. It is odd, which leaves the journal a bit for itself. */
uint64_t xf_tag_hash(const void *name, size_t size);

xf_tag *xf_tags_next(const xf_tag_set *set, xf_tag *after);
bool xf_tags_have(const xf_tag_set *set, uint64_t hash);

static inline void xf_tags_taint(xf_tag_set *set, xf_taint taint) {
    if (taint > set->taint)
        set->taint = taint;
}

/* The next three taint the set when a tag finds no room or no memory, so none is lost unseen. */

/* Returns false without memory. */
bool xf_tags_name(xf_tag_set *set, const xf_allocator *allocator, const void *name, size_t size);

/* Takes the tags of a record, with the nonces that the record has for them. */
void xf_tags_inherit(xf_tag_set *set, const xf_allocator *allocator, const xf_view *view);

/* Takes all that `inherited` has inherited. */
void xf_tags_merge(xf_tag_set *set, const xf_allocator *allocator, const xf_tag_set *inherited);

/* Empties the set. */
void xf_tags_clear(xf_tag_set *set, const xf_allocator *allocator);

#endif

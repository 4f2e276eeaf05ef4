/* A view is a record as the engine sees it: checked, decoded and pinned. Only the store knows how
 * a record is laid out beyond its header. */
#ifndef XF_STORE_VIEW_H
#define XF_STORE_VIEW_H

#include "base/buffer.h"
#include "base/record.h"

/* Zeroed, it shows no record. */
typedef struct xf_view {
    const unsigned char *header;
    size_t size;     /* of the value, which follows the header */
    uint64_t expiry; /* the header's field, with XFETCH_RECORD_EXPIRED once it has been expired */
    void (*release)(void *pin);
    void *pin;
} xf_view;

/* A record that a callback or a set is still filling in. Zeroed is empty. */
typedef struct xf_draft {
    xfetch_record room;
    unsigned char *bytes; /* the same room, writable */
    size_t size;          /* of the value */
    const void *key;      /* only if the memory backend could adopt it as that key's entry */
    size_t key_size;
} xf_draft;

/* Takes over the pin of a sound record whose value has `size` bytes. */
static inline xf_view xf_view_of(const xfetch_record *record, size_t size) {
    return (xf_view){record->data, size,
                     xf_record_field(record->data, XFETCH_RECORD_EXPIRY_OFFSET, 8), record->release,
                     record->pin};
}

static inline const void *xf_view_value(const xf_view *view) {
    return xf_record_value(view->header);
}

static inline uint64_t xf_view_id(const xf_view *view) {
    return view->header ? xf_record_id(view->header) : 0;
}

static inline xf_record_tags xf_view_tags(const xf_view *view) {
    return view->header && !xf_record_is_plain(view->header)
               ? xf_record_find_tags(view->header, view->size)
               : (xf_record_tags){0};
}

static inline uint64_t xf_view_expiry_ns(const xf_view *view) {
    return view->expiry & ~XFETCH_RECORD_EXPIRED;
}

/* How long the record stays fresh; 0 when it is not, or there is none. */
static inline uint64_t xf_view_left_ns(const xf_view *view, uint64_t now_ns) {
    /* As a signed number, an expiry with XFETCH_RECORD_EXPIRED lies before every clock. */
    return (int64_t)view->expiry > (int64_t)now_ns ? view->expiry - now_ns : 0;
}

/* A number that any write of the key changes, an expire included. It is 0 for no record. */
static inline uint64_t xf_view_mark(const xf_view *view) {
    return view->header ? xf_record_id(view->header) +
                              xf_record_field(view->header, XFETCH_RECORD_EXPIRY_OFFSET, 8)
                        : 0;
}

static inline void xf_view_drop(xf_view *view) {
    if (view->release)
        view->release(view->pin);
    *view = (xf_view){0};
}

/* Replaces `to` with `from`, and leaves `from` empty. */
static inline void xf_view_move(xf_view *to, xf_view *from) {
    xf_view_drop(to);
    *to = *from;
    *from = (xf_view){0};
}

/* Turns bytes from outside the process into a view, or else drops them. Returns XFETCH_NOT_FOUND
 * for what is no sound record, and XFETCH_NO_MEMORY when it could not be aligned. */
xfetch_status xf_view_check(const xf_allocator *allocator, xfetch_record *record, xf_view *view);

/* Makes the empty `copy` a second view of the same bytes. Returns false without memory. */
bool xf_view_share(const xf_allocator *allocator, xf_view *view, xf_view *copy);

/* The bytes of the whole record, borrowed. Records that leave the process have a checksum. */
xfetch_record xf_view_record(const xf_view *view, bool checksum);

/* Gives a draft room for a value of `size` bytes, holding a copy of `data` unless that is NULL.
 * `data` may lie in the room that the draft had. */
xfetch_status xf_draft_fill(xf_draft *draft, const xf_allocator *allocator, const void *data,
                            size_t size);

/* Turns a draft into a record, and leaves the draft empty. */
xf_view xf_draft_seal(xf_draft *draft, const xf_header *header, bool checksum);

#endif

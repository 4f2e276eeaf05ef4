/* A view is a record as the engine sees it: checked, decoded and pinned. Only the store knows how
 * a record is laid out beyond its header. */
#ifndef XF_STORE_VIEW_H
#define XF_STORE_VIEW_H

#include "backends/memory/entry.h"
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

/* Records in memory have no checksum, and need no checking. */
static inline xf_view xf_memory_view(const xfetch_record *record) {
    return xf_view_of(record, xf_record_value_size(record->data, record->size, false));
}

/* The id of whatever a backend has lent, sound or not, as a swap compares it. */
static inline uint64_t xf_lent_id(const xfetch_record *record) {
    return record->size >= XFETCH_RECORD_HEADER_SIZE ? xf_record_id(record->data) : 0;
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

/* A coarse clock, or another machine's, may put the write in the future. The record must still not
 * seem to have more than its TTL left. */
static inline uint64_t xf_reading_time_ns(const xf_view *view, uint64_t now_ns) {
    return xf_max(now_ns, xf_record_written_ns(view->header));
}

/* When nothing may use the record any more. */
static inline uint64_t xf_view_death_ns(const xf_view *view) {
    return xf_after_ms(xf_view_expiry_ns(view), xf_record_stale_ms(view->header));
}

/* Whether a view has a value that may be served, or built on. */
static inline bool xf_view_is_of_use(const xf_view *view, uint64_t now_ns) {
    return view->header && !xf_record_not_found(view->header) && now_ns < xf_view_death_ns(view) &&
           (xf_view_left_ns(view, now_ns) > 0 || xf_record_stale_ms(view->header) > 0);
}

/* A number that any write of the key changes, an expire included. It is 0 for no record. */
static inline uint64_t xf_view_stamp(const xf_view *view) {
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

/* These change a record that its caller has made, and has yet to share. The second returns false
 * without memory. */
void xf_view_set_expiry(xf_view *view, uint64_t expiry);
bool xf_view_retain(xf_view *view, const xf_allocator *allocator, uint64_t keep_ms, bool checksum);

/* ---- Objects ----
 *
 * A view that is given an object gets a buffer around its pin, so whoever shares it has that too.
 */

/* It takes over a reference, and drops that if it returns false for want of memory. With NULL it
 * does nothing. */
bool xf_view_give(xf_view *view, const xf_allocator *allocator, xf_object *object);

xf_object *xf_buffer_object(const xf_buffer *buffer);

/* What a view with this pin was last given, or NULL. */
static inline xf_object *xf_pinned_object(void (*release)(void *pin), const void *pin) {
    const xf_buffer *buffer = pin;
    return release == xf_buffer_release && XF_UNLIKELY(buffer->inner.release)
               ? xf_buffer_object(buffer)
               : NULL;
}

static inline xf_object *xf_view_object(const xf_view *view) {
    return xf_pinned_object(view->release, view->pin);
}

/* The entry in memory that a view was read from, however it has been shared since; or NULL. */
xf_entry *xf_view_entry(const xf_view *view);

/* Whether two views show the same value of the same record. */
bool xf_views_agree(const xf_view *one, const xf_view *other);

/* ---- The marker ----
 *
 * It says that a key's last result could not be stored: its TTL was 0, or it was too large.
 * Processes that waited for each other's leases would then only take turns, which is slower than no
 * cache at all. So while the marker lasts they recompute side by side, with no lease.
 *
 * It is a not-found record with a TTL of 0, which is never fresh and never served. Any write of the
 * key replaces or changes it, so a recompute that finds the same marker at its end knows that no
 * write came between. */

bool xf_is_marker(const xf_view *view);

/* Whether the view shows a marker that still applies. */
bool xf_marker_applies(const xf_view *view, uint64_t now_ns);

/* Whether a marker is past the half of its life, and should be replaced. */
bool xf_marker_is_old(const xf_view *marker, uint64_t now_ns);

/* Whether a result is at least as large as the one that the marker says did not fit. */
bool xf_marker_refuses(const xf_view *marker, const xf_view *result);

uint64_t xf_marker_life_ms(const xf_view *marker);

/* Makes the marker for a result. Returns false without memory. */
bool xf_marker_new(const xf_allocator *allocator, const xf_view *result, bool too_large,
                   uint64_t now_ns, xf_view *marker);

#endif

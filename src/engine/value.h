/* A value is a record as its reader sees it. Its first two private words are the record's pin.
 * With an error, the third is the failure's message or NULL. A not-found has its id in the rest,
 * and a value with an object has that in the fourth. */
#ifndef XF_ENGINE_VALUE_H
#define XF_ENGINE_VALUE_H

#include "base/compiler.h"
#include "store/objects.h"

/* Copied, since C has no conversion between pointers to functions and to objects. */
static inline void xf_value_keep(xfetch_value *value, void (*release)(void *pin), void *pin) {
    memcpy(&value->private_[0], &release, sizeof release);
    value->private_[1] = pin;
}

static inline xfetch_record xf_value_pin(const xfetch_value *value) {
    xfetch_record record = {.pin = value->private_[1]};
    memcpy(&record.release, &value->private_[0], sizeof record.release);
    return record;
}

/* Lets go of a not-found's record, and keeps what the value says about it, with its id. */
static XF_NOINLINE XF_UNUSED xfetch_status xf_value_not_found(xfetch_value *value) {
    xfetch_record record = xf_value_pin(value);
    memcpy(&value->private_[3],
           (const char *)value->data - XFETCH_RECORD_HEADER_SIZE + XFETCH_RECORD_ID_OFFSET, 8);
    xf_record_drop(&record);
    xf_value_keep(value, NULL, NULL);
    value->data = NULL;
    value->size = 0;
    return XFETCH_NOT_FOUND;
}

/* The id of the record that an answer came from. */
static inline uint64_t xf_value_id(const xfetch_value *value) {
    return value->data ? xf_record_id((const char *)value->data - XFETCH_RECORD_HEADER_SIZE)
                       : xf_load_le(&value->private_[3], 8);
}

/* Gives a value the view's pin, at its reading time. If the record may be a not-found, use
 * xf_value_take. */
static XF_ALWAYS_INLINE void xf_value_fill(xfetch_value *value, const xf_view *view,
                                           xfetch_source source, uint64_t now_ns) {
    uint64_t written_ns = xf_record_written_ns(view->header);
    value->data = xf_view_value(view);
    value->size = view->size;
    value->age_ms = (now_ns - written_ns) / XF_MS;
    int64_t later; /* Only XF_NEVER overflows, and that test needs no 64-bit constant. */
    value->ttl_left_ms = XF_UNLIKELY(__builtin_add_overflow((int64_t)view->expiry, 1, &later))
                             ? XFETCH_FOREVER
                             : xf_view_left_ns(view, now_ns) / XF_MS;
    value->source = source;
    value->error = 0;
    xf_value_keep(value, view->release, view->pin);
}

/* The same for any record, with the status that goes with it. */
static XF_ALWAYS_INLINE xfetch_status xf_value_take(xfetch_value *value, const xf_view *view,
                                                    xfetch_source source, uint64_t now_ns) {
    xf_value_fill(value, view, source, xf_reading_time_ns(view, now_ns));
    return XF_UNLIKELY(xf_record_not_found(view->header)) ? xf_value_not_found(value) : XFETCH_OK;
}

/* For a value that has been filled from a view with an object. */
static inline void xf_value_add_object(xfetch_value *value, const xf_view *view,
                                       const xfetch_type *type) {
    if (value->data && (value->private_[3] = xf_view_pointer(view, type)))
        xf_value_keep(value, xf_release_typed_view, view->pin);
}

#endif

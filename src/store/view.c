#include "store/view.h"

#include "backends/memory/memory.h"

xfetch_status xf_view_check(const xf_allocator *allocator, xfetch_record *record, xf_view *view) {
    if (!xf_record_verify(record->data, record->size)) {
        xf_record_drop(record);
        return XFETCH_NOT_FOUND;
    }
    if (!xf_record_align(allocator, record))
        return XFETCH_NO_MEMORY;
    *view = xf_view_of(record, xf_record_value_size(record->data, record->size, true));
    return XFETCH_OK;
}

bool xf_view_share(const xf_allocator *allocator, xf_view *view, xf_view *copy) {
    xfetch_record pin = {.release = view->release, .pin = view->pin}, second;
    if (xf_record_share(allocator, &pin, &second) != XFETCH_OK)
        return false;
    view->release = pin.release;
    view->pin = pin.pin;
    *copy = *view;
    return true;
}

xfetch_record xf_view_record(const xf_view *view, bool checksum) {
    size_t size = xf_record_is_plain(view->header)
                      ? XF_RECORD_OVERHEAD + view->size + (checksum ? XF_RECORD_CHECKSUM_SIZE : 0)
                      : xf_record_sectioned_size(view->header, view->size);
    return (xfetch_record){.data = view->header, .size = size};
}

xfetch_status xf_draft_fill(xf_draft *draft, const xf_allocator *allocator, const void *data,
                            size_t size) {
    if (size > XFETCH_MAX_VALUE_SIZE)
        return XFETCH_TOO_LARGE;
    xfetch_record room;
    size_t most = XF_RECORD_OVERHEAD + size + XF_RECORD_CHECKSUM_SIZE;
    unsigned char *bytes = draft->key && size >= XF_LEAST_ADOPTED
                               ? xf_memory_draft(draft->key, draft->key_size, most, &room)
                               : xf_record_new(allocator, most, &room);
    if (!bytes)
        return XFETCH_NO_MEMORY;
    if (data)
        memcpy(bytes + XFETCH_RECORD_HEADER_SIZE, data, size);
    xf_record_drop(&draft->room);
    *draft = (xf_draft){room, bytes, size, draft->key, draft->key_size};
    return XFETCH_OK;
}

xf_view xf_draft_seal(xf_draft *draft, const xf_header *header, bool checksum) {
    xf_record_seal(draft->bytes, draft->size, header, checksum);
    xf_view view = xf_view_of(&draft->room, draft->size);
    *draft = (xf_draft){0};
    return view;
}

void xf_view_set_expiry(xf_view *view, uint64_t expiry) {
    xf_store_le((unsigned char *)view->header + XFETCH_RECORD_EXPIRY_OFFSET, 8, expiry);
    view->expiry = expiry;
}

bool xf_view_retain(xf_view *view, const xf_allocator *allocator, uint64_t keep_ms, bool checksum) {
    xfetch_record record;
    unsigned char *bytes = xf_record_new(allocator, xf_record_retained_size(view->size), &record);
    if (!bytes)
        return false;
    xf_record_retain(bytes, view->header, view->size, keep_ms, checksum);
    xf_view retained = xf_view_of(&record, view->size);
    xf_view_move(view, &retained);
    return true;
}

/* ---- Objects ---- */

/* The bytes of such a buffer. */
typedef struct holding {
    xfetch_record record;
    xf_object *object;
} holding;

static void release_holding(void *pin) {
    holding *held = pin;
    xf_record_drop(&held->record);
    xf_object_release(held->object);
}

bool xf_view_give(xf_view *view, const xf_allocator *allocator, xf_object *object) {
    xfetch_record around;
    holding *held = object ? (void *)xf_record_new(allocator, sizeof *held, &around) : NULL;
    if (!held) {
        xf_object_release(object);
        return !object;
    }
    *held = (holding){{.release = view->release, .pin = view->pin}, object};
    ((xf_buffer *)around.pin)->inner = (xfetch_record){.release = release_holding, .pin = held};
    view->release = around.release;
    view->pin = around.pin;
    return true;
}

xf_object *xf_buffer_object(const xf_buffer *buffer) {
    return buffer->inner.release == release_holding ? ((holding *)buffer->inner.pin)->object : NULL;
}

xf_entry *xf_view_entry(const xf_view *view) {
    xfetch_record pin = {.release = view->release, .pin = view->pin};
    while (pin.release == xf_buffer_release || pin.release == release_holding)
        pin = pin.release == release_holding ? ((holding *)pin.pin)->record
                                             : ((xf_buffer *)pin.pin)->inner;
    return xf_pinned_entry(&pin);
}

bool xf_views_agree(const xf_view *one, const xf_view *other) {
    return one->header == other->header ||
           (xf_view_id(one) == xf_view_id(other) && one->size == other->size &&
            xf_record_not_found(one->header) == xf_record_not_found(other->header) &&
            memcmp(xf_view_value(one), xf_view_value(other), one->size) == 0);
}

/* ---- The marker ---- */

enum {
    SHORTEST_LIFE_MS = 2000,
    LIFE_IN_RECOMPUTES = 8,
    VALUE_SIZE = 8 /* the size of the value that did not fit, or 0 */
};

bool xf_is_marker(const xf_view *view) {
    return view->header && view->expiry == 0 && view->size == VALUE_SIZE &&
           xf_record_not_found(view->header) && xf_record_ttl_ms(view->header) == 0;
}

uint64_t xf_marker_life_ms(const xf_view *marker) {
    return xf_max(SHORTEST_LIFE_MS,
                  LIFE_IN_RECOMPUTES * xf_record_delta_ns(marker->header) / XF_MS);
}

/* A marker from a clock that is ahead of ours, or that has since stepped back, ages too. */
static uint64_t age_ms(const xf_view *marker, uint64_t now_ns) {
    return xf_distance(xf_record_written_ns(marker->header), now_ns) / XF_MS;
}

bool xf_marker_applies(const xf_view *view, uint64_t now_ns) {
    return xf_is_marker(view) && age_ms(view, now_ns) < xf_marker_life_ms(view);
}

bool xf_marker_is_old(const xf_view *marker, uint64_t now_ns) {
    return age_ms(marker, now_ns) >= xf_marker_life_ms(marker) / 2;
}

bool xf_marker_refuses(const xf_view *marker, const xf_view *result) {
    uint64_t refused = xf_load_le(xf_view_value(marker), VALUE_SIZE);
    return refused > 0 && result->size >= refused;
}

bool xf_marker_new(const xf_allocator *allocator, const xf_view *result, bool too_large,
                   uint64_t now_ns, xf_view *marker) {
    unsigned char value[VALUE_SIZE];
    xf_store_le(value, VALUE_SIZE, too_large ? result->size : 0);
    xf_draft draft = {0};
    if (xf_draft_fill(&draft, allocator, value, VALUE_SIZE) != XFETCH_OK)
        return false;
    xf_header header = {
        .not_found = true, .delta_ns = xf_record_delta_ns(result->header), .written_ns = now_ns};
    *marker = xf_draft_seal(&draft, &header, true);
    /* An expiry of 0 is in the past on every clock, and an expire still changes it. */
    xf_view_set_expiry(marker, 0);
    return true;
}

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

#include "base/buffer.h"

#include <string.h>

void xf_buffer_release(void *pin) {
    xf_buffer *buffer = pin;
    if (atomic_fetch_sub(&buffer->references, 1) > 1)
        return;
    xf_record_drop(&buffer->inner);
    xf_free(&buffer->allocator, buffer);
}

unsigned char *xf_record_new(const xf_allocator *allocator, size_t size, xfetch_record *record) {
    xf_buffer *buffer = xf_alloc(allocator, sizeof *buffer + size);
    if (!buffer)
        return NULL;
    atomic_init(&buffer->references, 1);
    buffer->allocator = *allocator;
    buffer->inner = (xfetch_record){0};
    *record = (xfetch_record){buffer->bytes, size, xf_buffer_release, buffer};
    return buffer->bytes;
}

xfetch_status xf_record_share(const xf_allocator *allocator, xfetch_record *record,
                              xfetch_record *copy) {
    if (record->release != xf_buffer_release) {
        xfetch_record wrapper;
        if (!xf_record_new(allocator, 0, &wrapper))
            return XFETCH_NO_MEMORY;
        ((xf_buffer *)wrapper.pin)->inner = *record;
        record->release = wrapper.release;
        record->pin = wrapper.pin;
    }
    atomic_fetch_add(&((xf_buffer *)record->pin)->references, 1);
    *copy = *record;
    return XFETCH_OK;
}

bool xf_record_align(const xf_allocator *allocator, xfetch_record *record) {
    if ((uintptr_t)record->data % alignof(max_align_t) == 0)
        return true;
    xfetch_record copy = {0};
    unsigned char *bytes = xf_record_new(allocator, record->size, &copy);
    if (bytes)
        memcpy(bytes, record->data, record->size);
    xf_record_drop(record);
    *record = copy;
    return bytes != NULL;
}

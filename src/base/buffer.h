/* Reference-counted bytes that may outlive their cache: how a record reaches many callers without
 * a copy. Nobody writes to a buffer once it has a second reference. */
#ifndef XF_BASE_BUFFER_H
#define XF_BASE_BUFFER_H

#include "base/alloc.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <xfetch/backend.h>

typedef struct xf_buffer {
    atomic_size_t references;
    xf_allocator allocator;
    xfetch_record inner; /* a record kept alive in place of bytes of its own */
    alignas(max_align_t) unsigned char bytes[];
} xf_buffer;

/* The `release` of a record whose pin is a buffer. */
void xf_buffer_release(void *pin);

/* Makes `record` the owner of `size` new bytes, and returns them to be filled; or NULL. */
unsigned char *xf_record_new(const xf_allocator *allocator, size_t size, xfetch_record *record);

/* Makes `copy` a second reference to the bytes of `record`, which may gain a buffer for that. */
xfetch_status xf_record_share(const xf_allocator *allocator, xfetch_record *record,
                              xfetch_record *copy);

/* Replaces a record that is not aligned for any type with a copy that is. Without memory, it drops
 * the record and returns false. */
bool xf_record_align(const xf_allocator *allocator, xfetch_record *record);

/* Lets go of any record and zeroes it. Harmless on a zeroed one. */
static inline void xf_record_drop(xfetch_record *record) {
    if (record->release)
        record->release(record->pin);
    *record = (xfetch_record){0};
}

#endif

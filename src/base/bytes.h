/* Little-endian integers at any alignment, and comparison of keys. */
#ifndef XF_BASE_BYTES_H
#define XF_BASE_BYTES_H

#include "base/compiler.h"
#include "os/libc.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* `size` is 8 at most. With a constant size, each of these is a move or two. */
static inline uint64_t xf_load_le(const void *from, size_t size) {
    uint64_t value = 0;
    memcpy(&value, from, size);
    return xf_little_endian(value);
}

static inline void xf_store_le(void *to, size_t size, uint64_t value) {
    value = xf_little_endian(value);
    memcpy(to, &value, size);
}

/* For keys, which are mostly so short that calling memcmp would cost more than comparing them. */
static XF_ALWAYS_INLINE bool xf_same_bytes(const void *one, const void *other, size_t size) {
    const unsigned char *a = one, *b = other;
    if (XF_UNLIKELY(size < 8 || size > 16)) {
        if (size < 4)
            return size == 0 ||
                   (a[0] == b[0] && a[size / 2] == b[size / 2] && a[size - 1] == b[size - 1]);
        if (size < 8)
            return memcmp(a, b, 4) == 0 && memcmp(a + size - 4, b + size - 4, 4) == 0;
        for (size_t at = 8; at < size - 8; at += 8)
            if (xf_load_le(a + at, 8) != xf_load_le(b + at, 8))
                return false;
    }
    return XF_LIKELY(xf_load_le(a, 8) == xf_load_le(b, 8)) &&
           XF_LIKELY(xf_load_le(a + size - 8, 8) == xf_load_le(b + size - 8, 8));
}

#endif

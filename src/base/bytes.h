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

/* Inline for the lengths that most keys have, where calling memcmp costs more than comparing. */
static inline bool xf_same_bytes(const void *one, const void *other, size_t size) {
    const unsigned char *a = one, *b = other;
    if (XF_UNLIKELY(size < 8 || size > 16))
        return memcmp(a, b, size) == 0;
    return ((xf_load_le(a, 8) ^ xf_load_le(b, 8)) |
            (xf_load_le(a + size - 8, 8) ^ xf_load_le(b + size - 8, 8))) == 0;
}

#endif

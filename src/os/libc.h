/* What some C libraries lack. */
#ifndef XF_OS_LIBC_H
#define XF_OS_LIBC_H

#include <stdint.h>
#include <string.h>

/* Converts to little-endian order, or from it. */
static inline uint64_t xf_little_endian(uint64_t value) {
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? value : __builtin_bswap64(value);
}

static inline const char *xf_memrchr(const char *text, char wanted, size_t size) {
    while (size > 0 && text[size - 1] != wanted)
        size--;
    return size > 0 ? text + size - 1 : NULL;
}

/* Zeroes memory even when nothing reads it afterwards. */
static inline void xf_explicit_bzero(void *bytes, size_t size) {
    memset(bytes, 0, size);
    __asm__ volatile("" : : "r"(bytes) : "memory");
}

#endif

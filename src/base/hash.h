/* The keyed hash of in-process tables. Keys come from outside, so every constant is a secret that
 * never leaves the process. It folds 128-bit products, and is not a cryptographic hash. */
#ifndef XF_BASE_HASH_H
#define XF_BASE_HASH_H

#include "base/bytes.h"
#include "base/compiler.h"
#include "base/random.h"

typedef struct xf_hasher {
    uint64_t secrets[4];
} xf_hasher;

static inline void xf_hasher_init(xf_hasher *hasher) {
    xf_random_secrets(hasher->secrets, 4);
}

static inline uint64_t xf_fold(uint64_t a, uint64_t b) {
#ifdef __SIZEOF_INT128__
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    uint64_t halves[2]; /* For a shift, gcc moves the pair between registers. */
    memcpy(halves, &product, sizeof halves);
    return halves[0] ^ halves[1];
#else
    uint64_t a_low = (uint32_t)a, b_low = (uint32_t)b, a_high = a >> 32, b_high = b >> 32;
    return a * b ^ (a_high * b_high + (a_high * b_low >> 32) + (a_low * b_high >> 32));
#endif
}

static XF_ALWAYS_INLINE uint64_t xf_hash(const xf_hasher *hasher, const void *key, size_t size) {
    const unsigned char *bytes = key;
    const uint64_t *secrets = hasher->secrets;
    uint64_t state = secrets[1], first = 0, last = 0;
    if (XF_LIKELY(size >= 8 && size <= 16)) {
        first = xf_load_le(bytes, 8);
        last = xf_load_le(bytes + size - 8, 8);
    } else if (size > 16) {
        for (size_t at = 0; size - at > 16; at += 16)
            state = xf_fold(xf_load_le(bytes + at, 8) ^ secrets[0],
                            xf_load_le(bytes + at + 8, 8) ^ state);
        first = xf_load_le(bytes + size - 16, 8);
        last = xf_load_le(bytes + size - 8, 8);
    } else if (size >= 4) {
        first = xf_load_le(bytes, 4);
        last = xf_load_le(bytes + size - 4, 4);
    } else if (size > 0) {
        first = (uint64_t)bytes[0] << 16 | (uint64_t)bytes[size / 2] << 8 | bytes[size - 1];
    }
    return xf_fold(xf_fold(first ^ secrets[0], last ^ state) ^ secrets[2], secrets[3] ^ size);
}

#endif

/* Remembers the last four keys that were evicted from a bucket of the index, as 16-bit fingerprints
 * in one word, newest lowest. Being wrong costs only hit ratio. */
#ifndef XF_MEMORY_GHOST_H
#define XF_MEMORY_GHOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    XF_GHOST_WAYS = 4
};

/* Zeroed is empty. */
typedef uint64_t xf_ghost;

static inline uint64_t xf_ghost_print(uint64_t hash) {
    uint64_t print = hash >> 32 & 0xffff;
    return print + (print == 0);
}

/* Keeps only the newest `ways` keys. */
static inline void xf_ghost_add(xf_ghost *ghost, uint64_t hash, size_t ways) {
    *ghost = (*ghost << 16 | xf_ghost_print(hash)) & UINT64_MAX >> 16 * (XF_GHOST_WAYS - ways);
}

/* Whether the key was remembered. It no longer is. */
static inline bool xf_ghost_take(xf_ghost *ghost, uint64_t hash) {
    const uint64_t ones = UINT64_C(0x0001000100010001);
    uint64_t differences = *ghost ^ xf_ghost_print(hash) * ones;
    uint64_t matches = (differences - ones) & ~differences & ones << 15;
    if (matches)
        *ghost &= ~(UINT64_C(0xffff) << (__builtin_ctzll(matches) - 15));
    return matches != 0;
}

#endif

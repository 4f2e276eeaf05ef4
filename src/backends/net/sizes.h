/* Remembers which keys hold large values, so that a read of one can travel apart from small ones.
 * The table is lossy: a key that is forgotten or mistaken takes the other connection once. */
#ifndef XF_NET_SIZES_H
#define XF_NET_SIZES_H

#include "backends/net/stream.h"
#include "base/checksum.h"
#include "base/clock.h"

enum {
    XF_SIZED_KEYS = 1024
};

/* Zeroed is empty. An entry is the top half of a key's hash, and then a size. */
typedef struct xf_sizes {
    atomic_bool used; /* until then, no key is hashed */
    _Atomic uint64_t entries[XF_SIZED_KEYS];
} xf_sizes;

/* The size last noted for a key if that was large, or 0. For xf_exchange.size. */
static inline size_t xf_sizes_find(const xf_sizes *sizes, xf_text key) {
    if (!sizes->used)
        return 0;
    uint64_t hash = xf_xxh64(key.data, key.size, 0);
    uint64_t entry = sizes->entries[hash % XF_SIZED_KEYS];
    return entry >> 32 == hash >> 32 ? (uint32_t)entry : 0;
}

static inline void xf_sizes_note(xf_sizes *sizes, xf_text key, size_t size) {
    if (size < XF_LARGE_SIZE && xf_sizes_find(sizes, key) == 0)
        return;
    uint64_t hash = xf_xxh64(key.data, key.size, 0);
    uint64_t entry = hash >> 32 << 32 | xf_min(size, UINT32_MAX);
    sizes->entries[hash % XF_SIZED_KEYS] = size < XF_LARGE_SIZE ? 0 : entry;
    sizes->used = true;
}

#endif

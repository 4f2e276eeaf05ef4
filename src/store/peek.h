/* The store's look at a key that never waits. It takes no lock, and needs no operation. */
#ifndef XF_STORE_PEEK_H
#define XF_STORE_PEEK_H

#include "store/store.h"

typedef enum xf_peeked {
    XF_PEEK_FOUND, /* a record, fresh or not */
    XF_PEEK_ABSENT,
    XF_PEEK_UNKNOWN /* only a read can tell */
} xf_peeked;

/* `lane` is the calling thread's. With a record comes the time on its clock. */
xf_peeked xf_store_peek(xf_store *store, unsigned lane, xf_key key, xf_copies copies, xf_view *view,
                        uint64_t *now_ns);

/* What the backend has, with no near copy and no look at tags. */
xf_peeked xf_peek_unchecked(xf_store *store, unsigned lane, xf_key key, xf_view *view);

/* The clock of the records in memory. It may be up to XF_COARSE_LAG_NS behind. */
static XF_ALWAYS_INLINE uint64_t xf_store_coarse_ns(const xf_store *store) {
    return XF_UNLIKELY(store->config.now_ns) ? xf_store_record_ns(store) : xf_coarse_ns();
}

/* For a store in memory, inline and without a call. False proves nothing: ask xf_store_peek. */
static XF_ALWAYS_INLINE bool xf_store_peek_quickly(xf_store *store, unsigned lane, xf_key key,
                                                   xf_view *view) {
    xfetch_record record;
    if (XF_UNLIKELY(
            !xf_memory_get_quickly(store->memory, lane, key.hash, key.data, key.size, &record)))
        return false;
    if (XF_UNLIKELY(!xf_record_is_plain(record.data))) {
        xf_record_drop(&record);
        return false;
    }
    *view = xf_memory_view(&record);
    return true;
}

/* Starts to fetch into the processor's cache what quick peeks at these keys will read. */
void xf_store_prefetch(const xf_store *store, const xf_key *keys, size_t count);

#endif

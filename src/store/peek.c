#include "store/peek.h"

static xf_peeked peek_memory(xf_store *store, unsigned lane, xf_key key, xf_view *view) {
    xfetch_record record;
    if (!xf_memory_get(store->memory, lane, key.hash, key.data, key.size, &record))
        return XF_PEEK_ABSENT;
    *view = xf_memory_view(&record);
    return XF_PEEK_FOUND;
}

/* Whatever is wrong with the backend or the record is left for a read to count and to log. */
static xf_peeked peek_backend(xf_store *store, xf_key key, xf_view *view) {
    xfetch_record record = {0};
    xfetch_status status = store->methods.peek(store->backend, key.data, key.size, &record);
    if (status != XFETCH_OK)
        return status == XFETCH_NOT_FOUND ? XF_PEEK_ABSENT : XF_PEEK_UNKNOWN;
    return xf_view_check(&store->allocator, &record, view) == XFETCH_OK ? XF_PEEK_FOUND
                                                                        : XF_PEEK_UNKNOWN;
}

xf_peeked xf_store_peek(xf_store *store, unsigned lane, xf_key key, xf_view *view,
                        uint64_t *now_ns) {
    xf_peeked peeked = XF_PEEK_UNKNOWN;
    if (store->memory)
        peeked = peek_memory(store, lane, key, view);
    else if (store->methods.peek)
        peeked = peek_backend(store, key, view);
    if (peeked == XF_PEEK_FOUND)
        *now_ns = xf_store_record_ns(store);
    return peeked;
}

void xf_store_prefetch(const xf_store *store, const xf_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_bucket(store->memory, keys[i].hash);
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_entry(store->memory, keys[i].hash, keys[i].size);
}

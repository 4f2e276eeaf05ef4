#include "store/peek.h"

#include "store/read.h"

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
    if (xf_is_unconfirmed(&store->unconfirmed, key))
        return XF_PEEK_UNKNOWN;
    xfetch_status status = store->methods.peek(store->backend, key.data, key.size, &record);
    if (status != XFETCH_OK)
        return status == XFETCH_NOT_FOUND ? XF_PEEK_ABSENT : XF_PEEK_UNKNOWN;
    return xf_view_check(&store->allocator, &record, view) == XFETCH_OK ? XF_PEEK_FOUND
                                                                        : XF_PEEK_UNKNOWN;
}

xf_peeked xf_peek_unchecked(xf_store *store, unsigned lane, xf_key key, xf_view *view) {
    if (store->memory)
        return peek_memory(store, lane, key, view);
    return store->methods.peek ? peek_backend(store, key, view) : XF_PEEK_UNKNOWN;
}

/* A value that goes into another is always checked, since a tag that has been evicted would keep
 * that one from being stored. */
static xf_verdict check_in_memory(xf_store *store, unsigned lane, xf_copies copies, xf_view *view) {
    xfetch_record record = xf_view_record(view, false);
    _Atomic uint64_t *checked = xf_tags_note_of(&record);
    uint64_t note = xf_tags_note(store);
    if (copies == XF_ANY_COPIES && atomic_load(checked) == note)
        return XF_TAGS_CURRENT;
    xf_verdict verdict = xf_check_by_peeking(store, lane, view);
    atomic_store(checked, verdict == XF_TAGS_CURRENT ? note : 0);
    return verdict;
}

xf_peeked xf_store_peek(xf_store *store, unsigned lane, xf_key key, xf_copies copies, xf_view *view,
                        uint64_t *now_ns) {
    bool near = store->copies && copies == XF_ANY_COPIES;
    xf_peeked peeked = !near ? xf_peek_unchecked(store, lane, key, view)
                       : xf_near_peek(store, lane, key, view) ? XF_PEEK_FOUND
                                                              : XF_PEEK_UNKNOWN;
    if (peeked != XF_PEEK_FOUND)
        return peeked;
    *now_ns = xf_store_record_ns(store);
    if (near || xf_record_is_plain(view->header))
        return XF_PEEK_FOUND;
    xf_verdict verdict = store->memory ? check_in_memory(store, lane, copies, view)
                                       : xf_check_by_peeking(store, lane, view);
    if (verdict < XF_TAGS_UNKNOWN)
        return XF_PEEK_FOUND;
    xf_view_drop(view);
    return XF_PEEK_UNKNOWN;
}

void xf_store_prefetch(const xf_store *store, const xf_key *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_bucket(store->memory, keys[i].hash);
    for (size_t i = 0; i < count; i++)
        xf_memory_prefetch_entry(store->memory, keys[i].hash, keys[i].size);
}

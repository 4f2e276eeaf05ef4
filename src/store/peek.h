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

/* In memory, a tagged record notes in the place of its checksum that its tags were found current.
 * The note lasts until any tag is written. */
static inline _Atomic uint64_t *xf_tags_note_of(const xfetch_record *record) {
    return xf_copy_extra(record, sizeof(uint64_t));
}

static inline uint64_t xf_tags_note(const xf_store *store) {
    return atomic_load(&store->changes.count) << 1 | 1;
}

static inline bool xf_tags_known_current(const xf_store *store, const xfetch_record *record) {
    return atomic_load(xf_tags_note_of(record)) == xf_tags_note(store);
}

/* The same two halves for xf_near_peek. A copy ends in its trailer, which for a small value lies in
 * one of the next two lines. */
static XF_ALWAYS_INLINE bool xf_near_locate(const xf_store *store, xf_key key, xf_located *place) {
    if (XF_UNLIKELY(!xf_memory_locate(store->copies, key.hash, place)))
        return false;
    __builtin_prefetch((char *)place->entry + offsetof(xf_entry, uses) + 2 * XF_CACHE_LINE);
    __builtin_prefetch((char *)place->entry + offsetof(xf_entry, uses) + 3 * XF_CACHE_LINE);
    return true;
}

/* It also gives the time on the records' clock, which may be up to XF_COARSE_LAG_NS behind. It
 * works that out from the near clock, which a fake one prevents if the backend has its own. */
static XF_ALWAYS_INLINE bool xf_near_pin(xf_store *store, unsigned lane, xf_key key,
                                         xf_located place, xf_view *view, uint64_t *record_ns) {
    bool fake = XF_UNLIKELY(store->config.now_ns);
    if (fake && store->methods.now_ns)
        return false;
    uint64_t now_ns = fake ? xf_store_record_ns(store) : xf_boot_coarse_ns(&store->near.clock);
    xfetch_record copy;
    if (XF_UNLIKELY(!xf_memory_pin(store->copies, lane, place, key.data, key.size, &copy)))
        return false;
    xf_near_trailer *trailer = xf_copy_extra(&copy, sizeof *trailer);
    uint64_t refill_ns = atomic_load(&trailer->refill_ns); /* never after the copy's bound */
    uint64_t latest_ns = now_ns + XF_COARSE_LAG_NS;
    if (latest_ns >= refill_ns)
        latest_ns = fake ? now_ns : xf_boot_ns();
    if (XF_UNLIKELY(latest_ns >= refill_ns) ||
        XF_UNLIKELY(!xf_unchanged_since(&store->changes, copy.data, (size_t)trailer->value_size,
                                        trailer->changes))) {
        xf_record_drop(&copy);
        return false;
    }
    *view = xf_view_of(&copy, (size_t)trailer->value_size);
    *record_ns = now_ns + trailer->clock_offset;
    return true;
}

/* Starts to fetch into the processor's cache what quick peeks at these keys will read. */
void xf_store_prefetch(const xf_store *store, const xf_key *keys, size_t count);

#endif

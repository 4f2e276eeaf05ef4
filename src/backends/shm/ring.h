/* The words of the ring. A reader may copy words while a writer reuses them, so all access is
 * atomic. It is relaxed, and ordered by the slots and by the two fences here. */
#ifndef XF_SHM_RING_H
#define XF_SHM_RING_H

#include "backends/shm/layout.h"
#include "base/bytes.h"

#include <string.h>
#include <xfetch/xfetch.h>

enum {
    XF_SHM_MOST_TRIES = 1000 /* of a read that writers keep overtaking */
};

/* The process's copy of an entry's first words. */
typedef struct xf_shm_entry {
    uint64_t offset, position, hash, end_ns;
    uint32_t key_size, size;
} xf_shm_entry;

static inline uint64_t xf_shm_load(const xf_shm_word *word) {
    return atomic_load_explicit(word, memory_order_relaxed);
}

static inline void xf_shm_store(xf_shm_word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_relaxed);
}

/* Keeps a store behind all earlier ones, both for readers and for the next writer if this one is
 * killed. It pairs with the readers' acquiring loads of slots and of `intact`. */
static inline void xf_shm_publish(xf_shm_word *word, uint64_t value) {
    atomic_store_explicit(word, value, memory_order_release);
}

/* gcc refuses a fence under ThreadSanitizer, which needs none between atomic accesses. */
#ifdef __SANITIZE_THREAD__
#define XF_SHM_FENCE atomic_signal_fence
#else
#define XF_SHM_FENCE atomic_thread_fence
#endif

static inline uint64_t xf_shm_words(uint64_t bytes) {
    return (bytes + XF_SHM_WORD - 1) / XF_SHM_WORD;
}

static inline uint64_t xf_shm_entry_words(uint64_t key_size, uint64_t size) {
    return XF_ENTRY_KEY + xf_shm_words(key_size) + xf_shm_words(size);
}

static inline uint64_t xf_shm_words_of(const xf_shm_entry *entry) {
    return xf_shm_entry_words(entry->key_size, entry->size);
}

/* There must be room for an entry, for a copy of the largest one, and for leases. */
static inline uint64_t xf_ring_most_words(const xf_region *region) {
    return region->ring_words / 3;
}

/* `words` is less than the size of the ring. */
static inline uint64_t xf_ring_step(const xf_region *region, uint64_t offset, uint64_t words) {
    offset += words;
    return offset < region->ring_words ? offset : offset - region->ring_words;
}

static inline xf_shm_word *xf_ring_word(const xf_region *region, uint64_t offset, uint64_t words) {
    return &region->ring[xf_ring_step(region, offset, words)];
}

static inline uint64_t xf_ring_body(const xf_region *region, const xf_shm_entry *entry) {
    return xf_ring_step(region, entry->offset, xf_shm_entry_words(entry->key_size, 0));
}

/* Copies whole words out, so `to` needs room for the padding. */
void xf_ring_read(const xf_region *region, uint64_t offset, void *to, uint64_t words);

/* Returns false unless an entry of these sizes could be at `offset`. */
static inline bool xf_ring_entry(const xf_region *region, uint64_t offset, xf_shm_entry *entry) {
    if (XF_UNLIKELY(offset >= region->ring_words))
        return false;
    uint64_t words[XF_ENTRY_KEY];
    if (XF_LIKELY(offset + XF_ENTRY_KEY <= region->ring_words)) {
        const xf_shm_word *first = region->ring + offset;
        for (size_t i = 0; i < XF_ENTRY_KEY; i++)
            words[i] = xf_shm_load(&first[i]);
    } else {
        xf_ring_read(region, offset, words, XF_ENTRY_KEY);
    }
    *entry = (xf_shm_entry){.offset = offset,
                            .position = words[XF_ENTRY_POSITION],
                            .hash = words[XF_ENTRY_HASH],
                            .end_ns = words[XF_ENTRY_END_NS],
                            .key_size = (uint32_t)words[XF_ENTRY_SIZES],
                            .size = (uint32_t)(words[XF_ENTRY_SIZES] >> 32)};
    return xf_shm_words_of(entry) <= xf_ring_most_words(region);
}

static inline xf_shm_word *xf_ring_last_word(const xf_region *region, const xf_shm_entry *entry) {
    return xf_ring_word(region, entry->offset, xf_shm_words_of(entry) - 1);
}

static inline size_t xf_ring_record_size(const xf_region *region, const xf_shm_entry *entry) {
    if (XF_LIKELY(!(entry->end_ns & XF_ENTRY_GROWS)))
        return entry->size;
    /* Acquire: pairs with xf_ring_extend, which writes the bytes first. */
    uint64_t size = atomic_load_explicit(xf_ring_last_word(region, entry), memory_order_acquire);
    return size < entry->size ? (size_t)size : 0;
}

/* The next word of some bytes, of which `left` remain: at least one. The loads overlap, which is
 * much cheaper than a copy of a size that varies. */
static inline uint64_t xf_shm_padded(const unsigned char *bytes, size_t left) {
    uint64_t word;
    if (left >= 8)
        word = xf_load_le(bytes, 8);
    else if (left >= 4)
        word = xf_load_le(bytes, 4) | xf_load_le(bytes + left - 4, 4) << (left - 4) * 8;
    else
        word = bytes[0] | (uint64_t)bytes[left / 2] << left / 2 * 8 |
               (uint64_t)bytes[left - 1] << (left - 1) * 8;
    return xf_little_endian(word);
}

static inline bool xf_ring_equals(const xf_region *region, uint64_t offset, const void *bytes,
                                  size_t size) {
    for (size_t at = 0; at < size; at += XF_SHM_WORD) {
        uint64_t word = xf_shm_padded((const unsigned char *)bytes + at, size - at);
        if (xf_shm_load(xf_ring_word(region, offset, at / XF_SHM_WORD)) != word)
            return false;
    }
    return true;
}

/* A reader begins before it looks at the index. It passes the result to the two checks. */
static inline uint64_t xf_ring_begin_read(const xf_region *region) {
    return atomic_load_explicit(&region->header->intact, memory_order_acquire);
}

/* How many words have been given up for reuse since the read began. */
static inline uint64_t xf_ring_reused_since(const xf_region *region, uint64_t begun) {
    /* Pairs with the fence that begins an append. */
    XF_SHM_FENCE(memory_order_acquire);
    return xf_shm_load(&region->header->intact) - begun;
}

/* Whether all that was read of the entry at `offset` is its own. The entry was live after the read
 * began, so it lies less than a lap beyond `begun`, and its offset says how far. */
static inline bool xf_ring_read_is_whole(const xf_region *region, uint64_t begun, uint64_t offset) {
    uint64_t reused = xf_ring_reused_since(region, begun);
    if (XF_LIKELY(reused == 0))
        return true;
    uint64_t lap = region->ring_words;
    return reused <= (offset + lap - begun % lap) % lap;
}

/* The rest is for the holder of the lock. */

static inline uint64_t xf_ring_free_words(const xf_region *region) {
    const xf_shm_header *header = region->header;
    return region->ring_words - (xf_shm_load(&header->head) - xf_shm_load(&header->tail));
}

/* Tells those who wait for the lock that its holder is at work. */
void xf_shm_note_progress(const xf_region *region);

/* Whether the header's positions make sense together. */
bool xf_ring_is_sound(const xf_region *region);

/* Returns false if no entry starts at a position that the tail has not passed, which is damage. */
bool xf_ring_entry_at(const xf_region *region, uint64_t position, xf_shm_entry *entry);

void xf_ring_write(const xf_region *region, uint64_t offset, const void *bytes, size_t size);

/* Writes an entry in place of one of the same length, to which no slot points. */
void xf_ring_overwrite(const xf_region *region, const xf_shm_entry *entry, const void *key,
                       const void *body);

/* Appends an entry, for which there must be room, and sets its offset and position. */
void xf_ring_append(const xf_region *region, xf_shm_entry *entry, const void *key,
                    const void *body);
/* The same with the key and body that the entry has in the ring now, in a body of `size` bytes,
 * which is no smaller. */
void xf_ring_append_again(const xf_region *region, xf_shm_entry *entry, uint32_t size);

/* Adds bytes after the first `used` of an entry with XF_ENTRY_GROWS, which has room for them. */
void xf_ring_extend(const xf_region *region, const xf_shm_entry *entry, size_t used,
                    const void *bytes, size_t size);

#endif

#include "backends/shm/ring.h"

#include "base/clock.h"

enum {
    WORDS_PER_STEP = 1 << 17 /* of a long write, which must not look like a stall */
};

static unsigned char *read_run(const xf_shm_word *from, unsigned char *to, uint64_t words) {
#pragma GCC unroll 4
    for (uint64_t i = 0; i < words; i++) {
        uint64_t word = xf_shm_load(&from[i]);
        memcpy(to + i * sizeof word, &word, sizeof word);
    }
    return to + words * XF_SHM_WORD;
}

void xf_ring_read(const xf_region *region, uint64_t offset, void *to, uint64_t words) {
    uint64_t before_end = xf_min(words, region->ring_words - offset);
    to = read_run(region->ring + offset, to, before_end);
    if (XF_UNLIKELY(before_end < words))
        read_run(region->ring, to, words - before_end);
}

void xf_shm_note_progress(const xf_region *region) {
    xf_shm_store(&region->header->progress, xf_shm_load(&region->header->progress) + 1);
}

static const unsigned char *write_run(const xf_region *region, uint64_t offset,
                                      const unsigned char *from, uint64_t words) {
    xf_shm_word *to = region->ring + offset;
    for (uint64_t done = 0; done < words;) {
        if (done > 0)
            xf_shm_note_progress(region);
        uint64_t end = xf_min(done + WORDS_PER_STEP, words);
#pragma GCC unroll 4
        for (; done < end; done++)
            xf_shm_store(&to[done], xf_shm_padded(from + done * XF_SHM_WORD, XF_SHM_WORD));
    }
    return from + words * XF_SHM_WORD;
}

void xf_ring_write(const xf_region *region, uint64_t offset, const void *bytes, size_t size) {
    uint64_t words = size / XF_SHM_WORD;
    uint64_t before_end = xf_min(words, region->ring_words - offset);
    bytes = write_run(region, offset, bytes, before_end);
    bytes = write_run(region, 0, bytes, words - before_end);
    if (size % XF_SHM_WORD)
        xf_shm_store(xf_ring_word(region, offset, words), xf_shm_padded(bytes, size % XF_SHM_WORD));
}

bool xf_ring_is_sound(const xf_region *region) {
    const xf_shm_header *header = region->header;
    uint64_t intact = xf_shm_load(&header->intact);
    uint64_t tail = xf_shm_load(&header->tail);
    uint64_t head = xf_shm_load(&header->head);
    return intact <= tail && tail <= head && head <= XF_NEVER &&
           head - intact <= region->ring_words && xf_shm_load(&header->cleared) <= head &&
           xf_shm_load(&header->largest) <= xf_ring_most_words(region);
}

bool xf_ring_entry_at(const xf_region *region, uint64_t position, xf_shm_entry *entry) {
    return xf_ring_entry(region, position % region->ring_words, entry) &&
           entry->position == position &&
           position + xf_shm_words_of(entry) <= xf_shm_load(&region->header->head);
}

/* Places the entry at the head. `intact` moves only when it must, and
 * then as far as it can, so that readers seldom find its cache line changed. */
static void begin_append(const xf_region *region, xf_shm_entry *entry, uint64_t words) {
    xf_shm_header *header = region->header;
    entry->position = xf_shm_load(&header->head);
    entry->offset = entry->position % region->ring_words;
    if (entry->position + words - xf_shm_load(&header->intact) > region->ring_words)
        xf_shm_publish(&header->intact, xf_shm_load(&header->tail));
    /* Pairs with the fence in xf_ring_reused_since: whoever sees a new word sees `intact` moved. */
    XF_SHM_FENCE(memory_order_release);
}

static void write_first_words(const xf_region *region, const xf_shm_entry *entry) {
    const uint64_t first[XF_ENTRY_KEY] = {
        [XF_ENTRY_POSITION] = entry->position,
        [XF_ENTRY_HASH] = entry->hash,
        [XF_ENTRY_SIZES] = (uint64_t)entry->size << 32 | entry->key_size,
        [XF_ENTRY_END_NS] = entry->end_ns,
    };
    xf_ring_write(region, entry->offset, first, sizeof first);
}

void xf_ring_overwrite(const xf_region *region, const xf_shm_entry *entry, const void *key,
                       const void *body) {
    write_first_words(region, entry);
    xf_ring_write(region, xf_ring_step(region, entry->offset, XF_ENTRY_KEY), key, entry->key_size);
    xf_ring_write(region, xf_ring_body(region, entry), body, entry->size);
}

void xf_ring_append(const xf_region *region, xf_shm_entry *entry, const void *key,
                    const void *body) {
    uint64_t words = xf_shm_words_of(entry);
    begin_append(region, entry, words);
    xf_ring_overwrite(region, entry, key, body);
    xf_shm_publish(&region->header->head, entry->position + words);
}

void xf_ring_append_again(const xf_region *region, xf_shm_entry *entry, uint32_t size) {
    uint64_t old_words = xf_shm_words_of(entry);
    uint64_t words = xf_shm_entry_words(entry->key_size, size), old_offset = entry->offset;
    entry->size = size;
    begin_append(region, entry, words);
    write_first_words(region, entry);
    for (uint64_t done = XF_ENTRY_KEY; done < old_words;) {
        uint64_t from = xf_ring_step(region, old_offset, done);
        uint64_t to = xf_ring_step(region, entry->offset, done);
        uint64_t run = xf_min(old_words - done, region->ring_words - xf_max(from, to));
        write_run(region, to, (const unsigned char *)(region->ring + from), run);
        done += run;
    }
    xf_shm_publish(&region->header->head, entry->position + words);
}

void xf_ring_extend(const xf_region *region, const xf_shm_entry *entry, size_t used,
                    const void *bytes, size_t size) {
    uint64_t body = xf_ring_body(region, entry);
    size_t filled = used % XF_SHM_WORD, first = (size_t)xf_min(XF_SHM_WORD - filled, size);
    xf_shm_word *shared = xf_ring_word(region, body, used / XF_SHM_WORD);
    uint64_t word = xf_shm_load(shared);
    memcpy((unsigned char *)&word + filled, bytes, first);
    xf_shm_store(shared, word);
    xf_ring_write(region, xf_ring_step(region, body, used / XF_SHM_WORD + 1),
                  (const unsigned char *)bytes + first, size - first);
    xf_shm_publish(xf_ring_last_word(region, entry), used + size);
}

#include "backends/shm/index.h"

#include "base/clock.h"
#include "base/reserved.h"

bool xf_shm_index_find_slot(const xf_region *region, xf_shm_item *item) {
    for (unsigned choice = 0; choice < 2; choice++) {
        xf_shm_word *bucket = xf_shm_index_bucket(region, item->entry.hash, choice);
        for (unsigned i = 0; i < XF_SHM_BUCKET_SLOTS; i++) {
            uint64_t value = xf_shm_load(&bucket[i]);
            if (value >> XF_SLOT_OFFSET_SHIFT == item->entry.offset && value != 0) {
                item->slot = &bucket[i];
                item->value = value;
                return true;
            }
        }
    }
    return false;
}

static void point(xf_shm_word *slot, const xf_shm_entry *entry, uint64_t flags) {
    xf_shm_publish(slot,
                   entry->offset << XF_SLOT_OFFSET_SHIFT | (entry->hash & XF_SLOT_TAG) | flags);
}

static void add(xf_shm_word *counter, uint64_t amount) {
    xf_shm_store(counter, xf_shm_load(counter) + amount);
}

static void subtract(xf_shm_word *counter, uint64_t amount) {
    xf_shm_store(counter, xf_span(amount, xf_shm_load(counter)));
}

bool xf_shm_is_page(const xf_region *region, const xf_shm_entry *entry, uint64_t *number) {
    if (entry->key_size != XF_RESERVED_KEY_SIZE)
        return false;
    uint64_t key[XF_RESERVED_KEY_SIZE / XF_SHM_WORD + 1];
    xf_ring_read(region, xf_ring_step(region, entry->offset, XF_ENTRY_KEY), key,
                 sizeof key / sizeof *key);
    return xf_reserved_number(key, entry->key_size, XF_KEY_JOURNAL_PAGE, number);
}

static void count(const xf_region *region, const xf_shm_entry *entry, uint64_t flags,
                  void (*change)(xf_shm_word *counter, uint64_t amount)) {
    xf_shm_header *header = region->header;
    uint64_t words = xf_shm_words_of(entry), number;
    change(&header->records, (flags & XF_SLOT_RECORD) != 0);
    change(&header->live_words, words);
    if (xf_shm_is_page(region, entry, &number))
        change(&header->page_words[entry->position / region->ring_words % 2], words);
}

static void uncount(const xf_region *region, const xf_shm_item *item) {
    if (item->value != 0 && !xf_shm_index_is_void(region, &item->entry))
        count(region, &item->entry, item->value, subtract);
}

void xf_shm_index_replace(const xf_region *region, const xf_shm_item *old,
                          const xf_shm_entry *entry, unsigned kind) {
    point(old->slot, entry, kind | (old->value & XF_SLOT_USES));
    uncount(region, old);
    count(region, entry, kind, add);
}

void xf_shm_index_move(const xf_region *region, xf_shm_item *item) {
    xf_shm_item old = *item;
    xf_ring_append_again(region, &item->entry, item->entry.size);
    xf_shm_index_replace(region, &old, &item->entry,
                         item->value & (XF_SLOT_RECORD | XF_SLOT_LEASE));
}

void xf_shm_index_remove(const xf_region *region, const xf_shm_item *item) {
    xf_shm_publish(item->slot, 0);
    uncount(region, item);
}

void xf_shm_index_clear(const xf_region *region) {
    xf_shm_header *header = region->header;
    xf_shm_publish(&header->cleared, xf_shm_load(&header->head));
    xf_shm_store(&header->records, 0);
    xf_shm_store(&header->live_words, 0);
    xf_shm_store(&header->page_words[0], 0);
    xf_shm_store(&header->page_words[1], 0);
}

void xf_shm_index_wipe(xf_shm_writer *writer) {
    const xf_region *region = writer->region;
    writer->wiped = true;
    xf_shm_header *header = region->header;
    for (uint64_t i = 0; i < region->buckets * XF_SHM_BUCKET_SLOTS; i++)
        xf_shm_store(&region->slots[i], 0);
    /* A lap ahead, so that reads in progress are not confirmed. */
    uint64_t position = xf_shm_load(&header->intact) % (XF_NEVER / 2) + region->ring_words;
    xf_shm_publish(&header->intact, position);
    xf_shm_publish(&header->tail, position);
    xf_shm_publish(&header->head, position);
    xf_shm_store(&header->largest, 0);
    xf_shm_index_clear(region);
}

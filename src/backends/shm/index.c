#include "backends/shm/index.h"

#include "base/clock.h"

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

void xf_shm_index_point(xf_shm_word *slot, const xf_shm_entry *entry, uint64_t flags) {
    xf_shm_publish(slot,
                   entry->offset << XF_SLOT_OFFSET_SHIFT | (entry->hash & XF_SLOT_TAG) | flags);
}

static void add(xf_shm_word *counter, uint64_t amount) {
    xf_shm_store(counter, xf_shm_load(counter) + amount);
}

static void subtract(xf_shm_word *counter, uint64_t amount) {
    xf_shm_store(counter, xf_span(amount, xf_shm_load(counter)));
}

static void uncount(const xf_region *region, const xf_shm_item *item) {
    if (item->value == 0 || xf_shm_index_is_void(region, &item->entry))
        return;
    xf_shm_header *header = region->header;
    subtract(&header->records, (item->value & XF_SLOT_RECORD) != 0);
    subtract(&header->live_words, xf_shm_words_of(&item->entry));
}

void xf_shm_index_replace(const xf_region *region, const xf_shm_item *old,
                          const xf_shm_entry *entry, unsigned kind) {
    xf_shm_header *header = region->header;
    xf_shm_index_point(old->slot, entry, kind | (old->value & XF_SLOT_USES));
    uncount(region, old);
    add(&header->records, kind == XF_SLOT_RECORD);
    add(&header->live_words, xf_shm_words_of(entry));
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

/* The index. A key's record and its lease state each have a slot, in either of the key's two
 * buckets. An entry keeps its slot for as long as it is live, so a reader cannot miss it. */
#ifndef XF_SHM_INDEX_H
#define XF_SHM_INDEX_H

#include "backends/shm/ring.h"
#include "base/checksum.h"

typedef struct xf_shm_key {
    const void *data;
    size_t size;
    uint64_t hash;
} xf_shm_key;

/* An entry and the slot that points to it. */
typedef struct xf_shm_item {
    xf_shm_word *slot; /* NULL when there is no entry */
    uint64_t value;    /* of the slot, when it was read */
    xf_shm_entry entry;
} xf_shm_item;

static inline xf_shm_key xf_shm_key_of(const xf_region *region, const void *data, size_t size) {
    return (xf_shm_key){data, size, xf_xxh64(data, size, region->seed)};
}

/* `choice` is 0 or 1. A record goes to the second bucket only while the first is crowded. */
static inline xf_shm_word *xf_shm_index_bucket(const xf_region *region, uint64_t hash,
                                               unsigned choice) {
    uint64_t bits = choice ? hash * UINT64_C(0x9e3779b97f4a7c15) : hash;
    return region->slots + ((bits >> 32) * region->buckets >> 32) * XF_SHM_BUCKET_SLOTS;
}

static inline bool xf_shm_index_is_void(const xf_region *region, const xf_shm_entry *entry) {
    return entry->position < xf_shm_load(&region->header->cleared);
}

/* Finds a key's entry of a kind, XF_SLOT_RECORD or XF_SLOT_LEASE. Without the lock, the result
 * counts only once the ring has confirmed the read. */
static XF_ALWAYS_INLINE bool xf_shm_index_find(const xf_region *region, const xf_shm_key *key,
                                               unsigned kind, xf_shm_item *item) {
    const uint64_t mask = XF_SLOT_TAG | XF_SLOT_RECORD | XF_SLOT_LEASE;
    const uint64_t wanted = (key->hash & XF_SLOT_TAG) | kind;
    xf_shm_entry *entry = &item->entry;
    for (unsigned choice = 0; choice < 2; choice++) {
        xf_shm_word *bucket = xf_shm_index_bucket(region, key->hash, choice);
        for (unsigned i = 0; i < XF_SHM_BUCKET_SLOTS; i++) {
            /* Acquire: pairs with xf_shm_publish of the slot, which follows the entry's words. */
            uint64_t value = atomic_load_explicit(&bucket[i], memory_order_acquire);
            if ((value & mask) == wanted &&
                xf_ring_entry(region, value >> XF_SLOT_OFFSET_SHIFT, entry) &&
                entry->hash == key->hash && entry->key_size == key->size &&
                !xf_shm_index_is_void(region, entry) &&
                xf_ring_equals(region, xf_ring_step(region, entry->offset, XF_ENTRY_KEY), key->data,
                               key->size)) {
                item->slot = &bucket[i];
                item->value = value;
                return true;
            }
        }
    }
    *item = (xf_shm_item){0};
    return false;
}

/* Counts a use, without the lock. It writes nothing once the count is full. */
static inline void xf_shm_index_touch(const xf_shm_item *item) {
    uint64_t value = item->value;
    if ((value & XF_SLOT_USES) != XF_SLOT_USES)
        atomic_compare_exchange_strong(item->slot, &value, value + 1);
}

static inline uint64_t xf_shm_lease_check(const xf_lease_state *state, uint64_t hash) {
    return xf_xxh64(state, sizeof *state, hash);
}

static inline xf_shm_lease xf_shm_lease_read(const xf_region *region, const xf_shm_item *item) {
    xf_shm_lease lease;
    if (!(item->value & XF_SLOT_LEASE) || item->entry.size != sizeof lease)
        return (xf_shm_lease){0};
    xf_ring_read(region, xf_ring_body(region, &item->entry), &lease, sizeof lease / XF_SHM_WORD);
    bool whole = lease.check == xf_shm_lease_check(&lease.state, item->entry.hash);
    return whole ? lease : (xf_shm_lease){0};
}

/* The rest is for the holder of the lock. */

typedef struct xf_shm_writer {
    const xf_region *region;
    uint64_t now_ns;
    /* These are reported after unlocking, since no hook may run under the lock. */
    uint64_t evictions;
    bool wiped; /* the region was damaged, and is empty now */
} xf_shm_writer;

/* Finds the slot that points to `item->entry`. Returns false if the entry is dead. */
bool xf_shm_index_find_slot(const xf_region *region, xf_shm_item *item);

/* Makes an appended entry live, in place of `old`, which may be only an empty slot. */
void xf_shm_index_replace(const xf_region *region, const xf_shm_item *old,
                          const xf_shm_entry *entry, unsigned kind);
void xf_shm_index_remove(const xf_region *region, const xf_shm_item *item);

/* Whether an entry is a page of the journal of tags. If so, it fills in the number in its key. */
bool xf_shm_is_page(const xf_region *region, const xf_shm_entry *entry, uint64_t *number);

/* Appends a live entry again, with the uses that `item->value` has now. */
void xf_shm_index_move(const xf_region *region, xf_shm_item *item);

/* Makes every entry void, with one store. Their slots are freed as the tail reaches them. */
void xf_shm_index_clear(const xf_region *region);

/* Empties the index and the ring, whatever they and the header hold. It is the answer to damage. */
void xf_shm_index_wipe(xf_shm_writer *writer);

#endif

/* The default backend: records in this process's memory, bounded by bytes and by entries.
 *
 * Readers take no lock (index.h, pins.h). Writers share one mutex, which keeps the bounds exact and
 * the eviction order global (queues.h); they allocate, copy and free entries outside it. */
#ifndef XF_MEMORY_MEMORY_H
#define XF_MEMORY_MEMORY_H

#include "backends/memory/ghost.h"
#include "backends/memory/index.h"
#include "backends/memory/pins.h"
#include "backends/memory/queues.h"
#include "base/lock.h"

#include <xfetch/backend.h>

typedef struct xf_memory {
    xfetch_backend backend;
    xf_pins *pins;
    xf_index index;
    size_t max_bytes, max_entries;
    uint64_t (*now_ns)(void *user);
    void *user;

    alignas(XF_CACHE_LINE) xf_mutex mutex; /* guards the rest, and changes to the index */
    xf_queues queues;
    xf_ghost ghost;
    xf_link retired; /* out of the index, and waiting to share one look through the slots */
    size_t retired_count, retired_bytes;
    uint64_t evictions;
} xf_memory;

/* Uses the config's limits and allocator. Every `hash` below is the key's, by this hasher, which is
 * copied and survives a fork. Returns NULL when out of memory. */
xf_memory *xf_memory_new(const xfetch_config *config, const xf_hasher *hasher);

/* Records that readers still hold stay valid. Every prepared entry must have been published or
 * discarded. */
void xf_memory_free(xf_memory *memory);

/* Empties the store in a forked child. An entry that was prepared before the fork may still be
 * published or discarded. */
void xf_memory_after_fork(xf_memory *memory);

/* Fills in `entries`, `bytes` and `evictions`. */
void xf_memory_usage(xf_memory *memory, xfetch_counters *counters);

static inline xf_lanes *xf_memory_lanes(xf_memory *memory) {
    return &memory->pins->lanes;
}

bool xf_memory_find(xf_memory *memory, unsigned lane, uint64_t hash, const void *key,
                    size_t key_size, xfetch_record *record);

/* Pins the key's record, or returns false and leaves `record` alone. It takes no lock. `lane` is
 * the calling thread's, among xf_memory_lanes. */
static inline bool xf_memory_get(xf_memory *memory, unsigned lane, uint64_t hash, const void *key,
                                 size_t key_size, xfetch_record *record) {
    return xf_memory_find(memory, lane, hash, key, key_size, record);
}

/* Stores a copy of a record, which is any bytes that start with the record header. The copy is
 * aligned to 16 bytes. `now_ns` is on the records' clock. A failure leaves the key as it was. */
xfetch_status xf_memory_set(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                            const void *record, size_t size, uint64_t now_ns);

void xf_memory_remove(xf_memory *memory, uint64_t hash, const void *key, size_t key_size);

/* Removes every entry that was there when it was called. */
void xf_memory_clear(xf_memory *memory);

/* The same set in two halves, so that a caller can copy outside a lock of its own and publish
 * inside it. Prepare returns room for a record of `size` bytes, or NULL with the cause in `status`.
 * Publish consumes the entry, even when it fails; so does discard. */
unsigned char *xf_memory_prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                                 xf_entry **entry, xfetch_status *status);
xfetch_status xf_memory_publish(xf_memory *memory, uint64_t hash, xf_entry *entry, uint64_t now_ns);
void xf_memory_discard(xf_memory *memory, xf_entry *entry);

/* The store as a backend, on the config's clock. NULL when out of memory. */
xfetch_backend *xf_memory_open(const xfetch_config *config);

/* A quick `get`, in two halves, so that the caller can work while the entry is being fetched. It
 * tries one cell and one slot. When it fails, only the backend's `get` knows whether the key is
 * there. */
typedef struct xf_guess {
    xf_cell *cell;
    xf_entry *entry; /* may be freed at any moment, until it is pinned */
} xf_guess;

static XF_ALWAYS_INLINE bool xf_memory_guess(const xf_memory *memory, const void *key,
                                             size_t key_size, xf_guess *guess) {
    xf_probe probe = xf_probe_start(&memory->index, xf_hash(&memory->index.hasher, key, key_size));
    if (XF_UNLIKELY(!probe.matches))
        return false;
    guess->cell = xf_probe_next(&probe);
    guess->entry = atomic_load(guess->cell);
    if (XF_UNLIKELY(!guess->entry))
        return false;
    __builtin_prefetch(&guess->entry->references);
    __builtin_prefetch((char *)&guess->entry->references + XF_CACHE_LINE);
    return true;
}

static XF_ALWAYS_INLINE bool xf_memory_pin(xf_memory *memory, unsigned lane, xf_guess guess,
                                           const void *key, size_t key_size,
                                           xfetch_record *record) {
    xf_slot *slot = memory->pins->lane[lane].slots;
    xf_entry *entry = guess.entry;
    if (XF_UNLIKELY(!xf_slot_claim(slot, entry)))
        return false;
    if (XF_UNLIKELY(atomic_load(guess.cell) != entry || !xf_entry_has_key(entry, key, key_size))) {
        xf_slot_release(slot);
        return false;
    }
    xf_entry_touch(entry);
    *record = (xfetch_record){entry->key + xf_entry_record_offset(key_size), entry->record_size,
                              xf_slot_release, slot};
    return true;
}

#endif

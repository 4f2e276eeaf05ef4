/* The default backend: records in this process's memory, bounded by bytes and by entries.
 *
 * Readers find an entry in the index and pin it, with no lock (pins.h). A writer takes a block
 * from its thread's partition (partition.h), fills it, puts it in the index, and evicts until the
 * bounds hold again (room.h). */
#ifndef XF_MEMORY_MEMORY_H
#define XF_MEMORY_MEMORY_H

#include "backends/memory/room.h"

typedef struct xf_memory {
    xf_room room;
    size_t small_block; /* the largest that a set stores in one step */
    bool adopts;        /* drafts, which it does not with allocator hooks or AddressSanitizer */
} xf_memory;

/* Uses the config's limits and allocator. Every `hash` below is the key's, by this hasher, which is
 * copied and survives a fork. Returns NULL when out of memory. */
xf_memory *xf_memory_new(const xfetch_config *config, const xf_hasher *hasher);

/* Records that readers still hold stay valid. No entry may still be prepared and unpublished. */
void xf_memory_free(xf_memory *memory);

/* Empties the store in a forked child. An entry that was prepared before the fork may still be
 * published or discarded. */
void xf_memory_after_fork(xf_memory *memory);

/* Fills in `entries`, `bytes` and `evictions`. */
void xf_memory_usage(xf_memory *memory, xfetch_counters *counters);

/* Removes the entries that are dead by `now_ns`. Writes do that too, a few at a time. It gives up
 * where the dead are too few among the living to be worth finding. */
void xf_memory_sweep(xf_memory *memory, uint64_t now_ns);

/* Values that a tag has killed are evicted first. A store of a cache without a backend holds the
 * tags' keys, and sees to that itself. Any other is given a way to ask, before it is used, and is
 * told after each invalidation of a tag that it should. */
void xf_memory_ask(xf_memory *memory, xf_void_fn *is_void, void *arg);
void xf_memory_doubt(xf_memory *memory);

static inline xf_lanes *xf_memory_lanes(xf_memory *memory) {
    return &memory->room.commons.pins->lanes;
}

/* A lane's hazard slots, given xf_memory_lanes. */
static inline xf_slot *xf_memory_slots(xf_lanes *lanes, unsigned lane) {
    return XF_CONTAINER(lanes, xf_pins, lanes)->lane[lane].slots;
}

/* True says that the key is absent, and false says nothing. Most absent keys get true. */
static XF_ALWAYS_INLINE bool xf_memory_lacks(const xf_memory *memory, uint64_t hash) {
    return xf_index_lacks(&memory->room.commons.index, hash);
}

/* Pins the key's record, or returns false and leaves `record` alone. It takes no lock. `lane` is
 * the calling thread's, among xf_memory_lanes. */
static inline bool xf_memory_get(xf_memory *memory, unsigned lane, uint64_t hash, const void *key,
                                 size_t key_size, xfetch_record *record) {
    return !xf_memory_lacks(memory, hash) &&
           xf_lookup(&memory->room.commons.index, memory->room.commons.pins, lane, hash, key,
                     key_size, record);
}

/* How far into an entry a hit reads, with a short key and no front: to the start of the value. */
enum {
    XF_USUAL_REACH = sizeof(xf_entry) + XF_UNIT + XFETCH_RECORD_HEADER_SIZE
};

/* The same for the hit path, in two halves. The first starts to fetch the likeliest entry, which is
 * expected to have a front of this size. They overlook about one key in a hundred. */
static XF_ALWAYS_INLINE bool xf_memory_locate(const xf_memory *memory, uint64_t hash, size_t front,
                                              xf_located *place) {
    if (XF_UNLIKELY(!xf_segment_likely_cell(xf_index_segment(&memory->room.commons.index, hash),
                                            hash, &place->cell)))
        return false;
    place->entry = atomic_load(place->cell);
    if (XF_UNLIKELY(!place->entry))
        return false;
    __builtin_prefetch((char *)place->entry + offsetof(xf_entry, marks));
    __builtin_prefetch((char *)place->entry + offsetof(xf_entry, marks) + XF_CACHE_LINE);
    if (front > XF_CACHE_LINE)
        __builtin_prefetch((char *)place->entry + offsetof(xf_entry, marks) + 2 * XF_CACHE_LINE);
    if (front > 0)
        __builtin_prefetch((char *)place->entry + XF_USUAL_REACH + front);
    return true;
}

static XF_ALWAYS_INLINE bool xf_memory_pin(xf_slot *slots, xf_located place, const void *key,
                                           size_t key_size, unsigned usual, xfetch_record *record) {
    return xf_pin_located(slots, place, key, key_size, usual, record) == XF_PINNED;
}

/* A get waits for memory twice: for the bucket, then for the entry. A batch overlaps those waits by
 * calling the first of these for several keys, then the second, and only then getting them. */
static inline void xf_memory_prefetch_bucket(const xf_memory *memory, uint64_t hash) {
    __builtin_prefetch(xf_segment_home(xf_index_segment(&memory->room.commons.index, hash), hash));
}

/* The entry may already be freed, which does a prefetch no harm. */
static inline void xf_memory_prefetch_entry(const xf_memory *memory, uint64_t hash,
                                            size_t key_size) {
    xf_cell *cell;
    char *entry =
        xf_segment_likely_cell(xf_index_segment(&memory->room.commons.index, hash), hash, &cell)
            ? (char *)atomic_load(cell)
            : NULL;
    if (!entry)
        return;
    char *record = entry + sizeof(xf_entry) + xf_whole_units(key_size);
    __builtin_prefetch(entry + offsetof(xf_entry, marks));
    __builtin_prefetch(record);
    __builtin_prefetch(record + XFETCH_RECORD_HEADER_SIZE);
}

/* Starts to fetch what a set of this key will write, which another processor may have. A miss calls
 * it before it recomputes. */
static inline void xf_memory_expect_set(const xf_memory *memory, uint64_t hash) {
    xf_index_prefetch(&memory->room.commons.index, hash);
}

/* Stores a copy of a record, which is any bytes that start with the record header. The copy is
 * aligned to 16 bytes. `now_ns` is on the records' clock. A failure leaves the key as it was.
 *
 * The store may move a record. A holder may write an aligned atomic word in one or in its label,
 * but a write that crosses a move is lost. */
xfetch_status xf_memory_set(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                            const void *record, size_t size, uint64_t now_ns);

/* The same, for a record that may have an object. */
xfetch_status xf_memory_set_with(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                                 const void *record, size_t size, xf_object *object,
                                 uint64_t now_ns);

void xf_memory_remove(xf_memory *memory, uint64_t hash, const void *key, size_t key_size);

/* Removes every entry that was there when it was called. */
void xf_memory_clear(xf_memory *memory);

/* As xf_memory_get, but eviction does not count it as a use. It takes a lock for a moment. */
bool xf_memory_look(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                    xfetch_record *record);

/* As a backend's method `list`. It cannot fail. */
xfetch_status xf_memory_list(xf_memory *memory, xfetch_key_fn *visit, void *arg);

/* A large record is written where it will stay, in a draft: pages of its own, laid out as an entry.
 * That saves a copy, and malloc would keep a freed buffer of this size for each thread. */
enum {
    XF_LEAST_ADOPTED = 128 << 10
};

/* As xf_record_new. A draft belongs to no store, and may outlive them all. */
unsigned char *xf_memory_draft(const void *key, size_t key_size, size_t size,
                               xfetch_record *record);

/* Whether a pin is that of a draft that is not yet adopted, and that a record of `size` fills. */
bool xf_memory_can_adopt(void (*release)(void *pin), void *pin, size_t size);

/* As xf_memory_set of the draft's first `size` bytes, with no copy. The caller keeps its pin. */
xfetch_status xf_memory_adopt(xf_memory *memory, uint64_t hash, void *pin, size_t size,
                              uint64_t now_ns);

/* A set in two halves, so that a caller can copy outside a lock of its own and publish inside it.
 * Prepare returns room for a record of `size` bytes, or NULL with the cause in `status`. The entry
 * shares `object`, unless that is NULL. With `labelled` it has a label, for the caller to fill in.
 * Publish consumes the entry even when it fails, as discard does. */
unsigned char *xf_memory_prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                                 xf_object *object, bool labelled, xf_entry **entry,
                                 xfetch_status *status);
xfetch_status xf_memory_publish(xf_memory *memory, uint64_t hash, xf_entry *entry, uint64_t now_ns);
void xf_memory_discard(xf_memory *memory, xf_entry *entry);

/* Replaces a pinned entry with a copy that shares `object`. It fails with XFETCH_BUSY if the entry
 * is no longer its key's. */
xfetch_status xf_memory_attach(xf_memory *memory, uint64_t hash, xf_entry *entry, xf_object *object,
                               uint64_t now_ns);

#endif

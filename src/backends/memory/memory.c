#include "backends/memory/memory.h"

#include "base/clock.h"
#include "base/reserved.h"

enum {
    SMALL_BLOCK = 2048,    /* is filled under the lock, which saves taking that twice */
    MOST_UNUSED_SHARE = 32 /* of a draft that is adopted */
};

/* ---- Writes ---- */

static xf_partition *own_partition(xf_memory *memory) {
    return xf_room_partition(&memory->room, xf_lane(xf_memory_lanes(memory)));
}

static xf_entry *allocate_in_new_chunk(xf_writer *writer, size_t key_size, size_t size) {
    const xf_chunks *chunks = &writer->room->commons.chunks;
    size_t block_size = xf_block_size(key_size, size);
    bool shared = xf_chunks_would_share(chunks, block_size);
    xf_chunk *chunk =
        xf_writer_new_chunk(writer, xf_chunks_size_for(chunks, key_size, size), shared);
    if (!chunk)
        return NULL;
    if (shared)
        xf_writer_lock(writer, writer->home);
    xf_partition_adopt(writer->home, chunk);
    return shared ? xf_arena_take(&writer->home->arena, block_size) : xf_chunk_first(chunk);
}

static bool is_too_large(const xf_memory *memory, size_t key_size, size_t size, size_t weight) {
    if (key_size > INT32_MAX / 2 || size > INT32_MAX || weight > SIZE_MAX / 2)
        return true;
    int64_t room = memory->room.max.bytes - xf_gauge_read(&memory->room.commons.index.bytes);
    return room < 0 || (uint64_t)xf_block_size(key_size, size) + weight > (uint64_t)room;
}

static void name_entry(xf_entry *entry, const void *key, size_t key_size, size_t size) {
    entry->key_size = (uint32_t)key_size;
    entry->record_size = (uint32_t)size;
    xf_entry_set_marks(entry, XF_USES_LACKING);
    if (key_size >= 8 && key_size <= 16) {
        memcpy(entry->key, key, 8);
        memcpy(entry->key + key_size - 8, (const char *)key + key_size - 8, 8);
    } else {
        memcpy(entry->key, key, key_size);
    }
}

static xfetch_status prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                             xf_object *object, bool labelled, uint64_t now_ns,
                             xf_entry **prepared) {
    size_t contents = xf_front_size(object, labelled) + size, weight = object ? object->weight : 0;
    if (is_too_large(memory, key_size, contents, weight))
        return XFETCH_TOO_LARGE;
    xf_writer writer = {.room = &memory->room, .home = own_partition(memory), .now_ns = now_ns};
    size_t block_size = xf_block_size(key_size, contents);
    size_t reserved = xf_room_is_large(writer.room, block_size + weight) ? block_size + weight : 0;
    writer.patient = reserved > 0;
    xf_writer_reserve(&writer, reserved);
    xf_entry *entry = NULL;
    if (xf_chunks_would_share(&memory->room.commons.chunks, block_size)) {
        xf_writer_lock(&writer, writer.home);
        entry = xf_partition_take(writer.home, block_size);
    }
    writer.patient = true;
    if (!entry && !(entry = allocate_in_new_chunk(&writer, key_size, contents)))
        writer.change.bytes -= (int64_t)reserved;
    xf_writer_finish(&writer);
    if (!entry)
        return XFETCH_NO_MEMORY;
    name_entry(entry, key, key_size, size);
    xf_entry_set_marks(entry, xf_marks_for(object, labelled) | XF_USES_LACKING);
    if (object)
        *xf_entry_note(entry) =
            (xf_object_note){object->type, object->pointer, xf_object_retain(object)};
    *prepared = entry;
    return XFETCH_OK;
}

/* The copy has the entry's record and label, and `object` in place of the entry's own. */
static xfetch_status prepare_copy(xf_memory *memory, xf_entry *entry, xf_object *object,
                                  uint64_t now_ns, xf_entry **copy) {
    size_t label = xf_entry_marks(entry) & XF_HAS_LABEL ? XF_LABEL_SIZE : 0;
    xfetch_status status = prepare(memory, entry->key, entry->key_size, entry->record_size, object,
                                   label > 0, now_ns, copy);
    if (status == XFETCH_OK)
        xf_copy_held(xf_entry_record(*copy) - label, xf_entry_record(entry) - label,
                     label + entry->record_size);
    return status;
}

unsigned char *xf_memory_prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                                 xf_object *object, bool labelled, xf_entry **entry,
                                 xfetch_status *status) {
    uint64_t now_ns = (uint64_t)xf_gauge_read(&own_partition(memory)->now_ns);
    *entry = NULL;
    *status = prepare(memory, key, key_size, size, object, labelled, now_ns, entry);
    return *entry ? xf_entry_record(*entry) : NULL;
}

/* Whether an entry was prepared before a fork, in memory that this process has forgotten. */
static bool is_inherited(const xf_memory *memory, const xf_chunk *chunk) {
    return chunk->generation != memory->room.commons.chunks.generation;
}

void xf_memory_discard(xf_memory *memory, xf_entry *entry) {
    if (!is_inherited(memory, xf_chunk_of(entry)))
        xf_writer_discard(&(xf_writer){.room = &memory->room}, entry);
}

static inline xfetch_status publish_locked(xf_memory *memory, xf_partition *home, uint64_t hash,
                                           xf_arrival arrival, const xf_entry *only,
                                           uint64_t now_ns) {
    xf_writer writer = {.room = &memory->room, .home = home, .locked = home, .now_ns = now_ns};
    return xf_writer_publish(&writer, hash, arrival, only) ? XFETCH_OK
           : only                                          ? XFETCH_BUSY
                                                           : XFETCH_NO_MEMORY;
}

/* Returns false, and does nothing, if the entry's chunk has been given up since it was prepared. */
static bool try_publish(xf_memory *memory, uint64_t hash, xf_entry *entry, const xf_entry *only,
                        uint64_t now_ns, xfetch_status *status) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (XF_UNLIKELY(is_inherited(memory, chunk)))
        return false;
    xf_memory_expect_set(memory, hash);
    xf_partition *home = xf_room_partition_of(&memory->room, entry);
    xf_partition_lock(home);
    if (XF_UNLIKELY(chunk->owner)) {
        xf_partition_unlock(home);
        return false;
    }
    xf_arrival arrival = {entry, xf_entry_record(entry), xf_entry_size(entry)};
    *status = publish_locked(memory, home, hash, arrival, only, now_ns);
    return true;
}

static xfetch_status publish(xf_memory *memory, uint64_t hash, xf_entry *entry,
                             const xf_entry *only, uint64_t now_ns) {
    xfetch_status status;
    while (!try_publish(memory, hash, entry, only, now_ns, &status)) {
        xf_entry *stranded = entry;
        status = prepare_copy(memory, stranded, xf_entry_object(stranded), now_ns, &entry);
        xf_memory_discard(memory, stranded);
        if (status != XFETCH_OK)
            break;
    }
    return status;
}

xfetch_status xf_memory_publish(xf_memory *memory, uint64_t hash, xf_entry *entry,
                                uint64_t now_ns) {
    return publish(memory, hash, entry, NULL, now_ns);
}

xfetch_status xf_memory_attach(xf_memory *memory, uint64_t hash, xf_entry *entry, xf_object *object,
                               uint64_t now_ns) {
    xf_entry *copy;
    xfetch_status status = prepare_copy(memory, entry, object, now_ns, &copy);
    return status == XFETCH_OK ? publish(memory, hash, copy, entry, now_ns) : status;
}

XF_NOINLINE xfetch_status xf_memory_set_with(xf_memory *memory, uint64_t hash, const void *key,
                                             size_t key_size, const void *record, size_t size,
                                             xf_object *object, uint64_t now_ns) {
    xf_entry *entry;
    xfetch_status status = prepare(memory, key, key_size, size, object, false, now_ns, &entry);
    if (status != XFETCH_OK)
        return status;
    memcpy(xf_entry_record(entry), record, size);
    return xf_memory_publish(memory, hash, entry, now_ns);
}

/* Most of a miss's work in this backend, so everything that is not marked as rare is inlined. */
__attribute__((flatten)) XF_NOINLINE xfetch_status xf_memory_set(xf_memory *memory, uint64_t hash,
                                                                 const void *key, size_t key_size,
                                                                 const void *record, size_t size,
                                                                 uint64_t now_ns) {
    size_t block_size = xf_block_size(key_size, size);
    if (XF_LIKELY(block_size <= memory->small_block)) {
        xf_partition *home = own_partition(memory);
        xf_partition_lock(home);
        xf_entry *entry = xf_partition_take(home, block_size);
        if (XF_LIKELY(entry)) {
            name_entry(entry, key, key_size, size);
            void *copy = memcpy(entry->key + xf_record_offset(key_size, 0), record, size);
            return publish_locked(memory, home, hash, (xf_arrival){entry, copy, block_size}, NULL,
                                  now_ns);
        }
        xf_partition_unlock(home);
    }
    return xf_memory_set_with(memory, hash, key, key_size, record, size, NULL, now_ns);
}

/* Until it is adopted, a draft is like an abandoned chunk with no owner. */
unsigned char *xf_memory_draft(const void *key, size_t key_size, size_t size,
                               xfetch_record *record) {
    xf_chunk *chunk = xf_chunk_map_alone(key_size, size);
    if (!chunk)
        return NULL;
    xf_entry *entry = xf_chunk_first(chunk);
    name_entry(entry, key, key_size, size);
    *record = (xfetch_record){xf_entry_record(entry), size, xf_entry_release, entry};
    return xf_entry_record(entry);
}

bool xf_memory_can_adopt(void (*release)(void *pin), void *pin, size_t size) {
    xf_entry *entry = pin;
    return release == xf_entry_release && xf_chunk_of(entry)->partition == XF_NO_PARTITION &&
           size >= entry->record_size - entry->record_size / MOST_UNUSED_SHARE;
}

xfetch_status xf_memory_adopt(xf_memory *memory, uint64_t hash, void *pin, size_t size,
                              uint64_t now_ns) {
    xf_entry *entry = pin;
    if (is_too_large(memory, entry->key_size, size, 0))
        return XFETCH_TOO_LARGE;
    entry->record_size = (uint32_t)size;
    xf_chunk *chunk = xf_chunk_of(entry);
    xf_writer writer = {
        .room = &memory->room, .home = own_partition(memory), .patient = true, .now_ns = now_ns};
    if (xf_room_is_large(&memory->room, xf_entry_size(entry)))
        xf_writer_reserve(&writer, xf_entry_size(entry));
    xf_writer_admit_chunk(&writer, chunk);
    xf_partition_adopt(writer.home, chunk);
    atomic_fetch_add(&entry->references, 1);
    return xf_memory_publish(memory, hash, entry, now_ns);
}

void xf_memory_remove(xf_memory *memory, uint64_t hash, const void *key, size_t key_size) {
    xf_entry *entry = xf_index_take(&memory->room.commons.index, hash, key, key_size);
    if (!entry)
        return;
    xf_writer writer = {.room = &memory->room};
    xf_writer_retire(&writer, entry);
    xf_writer_finish(&writer);
    uint64_t tag;
    if (memory->room.has_tag_keys && xf_reserved_number(key, key_size, XF_KEY_TAG, &tag))
        xf_memory_doubt(memory);
}

void xf_memory_ask(xf_memory *memory, xf_void_fn *is_void, void *arg) {
    memory->room.commons.is_void = is_void;
    memory->room.commons.arg = arg;
}

void xf_memory_doubt(xf_memory *memory) {
    xf_room_doubt(&memory->room);
}

void xf_memory_sweep(xf_memory *memory, uint64_t now_ns) {
    xf_writer_sweep(&(xf_writer){.room = &memory->room, .patient = true, .now_ns = now_ns});
}

/* It walks the index, since an entry may move in the queues but not to an earlier segment. */
void xf_memory_clear(xf_memory *memory) {
    xf_writer writer = {.room = &memory->room, .patient = true};
    uint64_t from = 0;
    do {
        xf_entry *taken[XF_MOST_CELLS];
        size_t count = xf_index_take_segment(&memory->room.commons.index, &from, taken);
        for (size_t i = 0; i < count; i++)
            xf_writer_retire(&writer, taken[i]);
        xf_writer_finish(&writer);
    } while (from != 0);
}

/* ---- Inspection ---- */

static bool hold(xf_entry *entry, void *record) {
    xf_entry_hold(entry);
    *(xfetch_record *)record =
        (xfetch_record){xf_entry_record(entry), entry->record_size, xf_entry_release, entry};
    return true;
}

bool xf_memory_look(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                    xfetch_record *record) {
    return xf_index_visit(&memory->room.commons.index, hash, key, key_size, hold, record);
}

xfetch_status xf_memory_list(xf_memory *memory, xfetch_key_fn *visit, void *arg) {
    bool ended = false;
    uint64_t from = 0;
    do {
        xf_entry *held[XF_MOST_CELLS];
        size_t count = xf_index_hold_segment(&memory->room.commons.index, &from, held);
        for (size_t i = 0; i < count; i++) {
            ended = ended || visit(held[i]->key, held[i]->key_size, arg) != 0;
            xf_entry_release(held[i]);
        }
    } while (from != 0 && !ended);
    return XFETCH_OK;
}

/* ---- The store as a whole ---- */

void xf_memory_usage(xf_memory *memory, xfetch_counters *counters) {
    xf_room_usage(&memory->room, counters);
}

xf_memory *xf_memory_new(const xfetch_config *config, const xf_hasher *hasher) {
    xf_allocator allocator = xf_allocator_of(config);
    xf_memory *memory = xf_alloc_lines(&allocator, sizeof *memory);
    if (!memory || !xf_room_init(&memory->room, config, hasher)) {
        xf_free_lines(&allocator, memory);
        return NULL;
    }
    const xf_chunks *chunks = &memory->room.commons.chunks;
    memory->adopts = chunks->mapped;
    if (!chunks->separate)
        memory->small_block = (size_t)xf_min(SMALL_BLOCK, config->memory_bytes / 4);
    return memory;
}

void xf_memory_after_fork(xf_memory *memory) {
    xf_room_forget(&memory->room);
}

void xf_memory_free(xf_memory *memory) {
    xf_allocator allocator = memory->room.commons.pins->owner.allocator;
    xf_room_destroy(&memory->room);
    xf_free_lines(&allocator, memory);
}

#include "backends/memory/memory.h"

#include "backends/memory/room.h"

enum {
    MOST_UNUSED_SHARE = 32 /* of a draft that is adopted */
};

/* ---- Writes ---- */

static xf_partition *own_partition(xf_memory *memory) {
    return xf_room_partition(memory->room, xf_lane(&memory->pins->lanes));
}

/* A large entry takes its room when it is prepared, and a small one when it is published. */
static bool is_large(const xf_memory *memory, size_t block_size) {
    return block_size >= memory->room->chunks.large_block;
}

static XF_NOINLINE xf_entry *allocate_in_new_chunk(xf_memory *memory, xf_partition *home,
                                                   size_t key_size, size_t size, uint64_t now_ns) {
    xf_writer writer = {.room = memory->room, .home = home, .patient = true, .now_ns = now_ns};
    size_t block_size = xf_block_size(key_size, size);
    size_t reserved = is_large(memory, block_size) ? block_size : 0;
    bool shared = xf_chunks_would_share(&memory->room->chunks, block_size);
    xf_writer_reserve(&writer, reserved);
    xf_chunk *chunk = xf_writer_new_chunk(
        &writer, xf_chunks_size_for(&memory->room->chunks, key_size, size), shared);
    xf_entry *entry = NULL;
    if (!chunk) {
        writer.change.bytes -= (int64_t)reserved;
    } else if (shared) {
        xf_writer_lock(&writer, home);
        xf_partition_adopt(home, chunk);
        entry = xf_arena_take(&home->arena, block_size);
    } else {
        xf_partition_adopt(home, chunk);
        entry = xf_chunk_first(chunk);
    }
    xf_writer_finish(&writer);
    return entry;
}

static xf_entry *allocate_in_arena(xf_partition *home, size_t block_size) {
    xf_partition_lock(home);
    xf_entry *entry = xf_arena_take(&home->arena, block_size);
    if (XF_UNLIKELY(!entry)) {
        xf_partition_collect(home);
        entry = xf_arena_take(&home->arena, block_size);
    }
    xf_partition_unlock(home);
    return entry;
}

static bool is_too_large(const xf_memory *memory, size_t key_size, size_t size) {
    if (key_size > INT32_MAX / 2 || size > INT32_MAX)
        return true;
    int64_t room = memory->room->max.bytes - xf_gauge_read(&memory->index.bytes);
    return (int64_t)xf_block_size(key_size, size) > room;
}

static void name_entry(xf_entry *entry, const void *key, size_t key_size, size_t size) {
    entry->key_size = (uint32_t)key_size;
    entry->record_size = (uint32_t)size;
    xf_entry_set_uses(entry, 0);
    memcpy(entry->key, key, key_size);
}

static inline xfetch_status prepare(xf_memory *memory, xf_partition *home, const void *key,
                                    size_t key_size, size_t size, uint64_t now_ns,
                                    xf_entry **prepared) {
    if (XF_UNLIKELY(is_too_large(memory, key_size, size)))
        return XFETCH_TOO_LARGE;
    size_t block_size = xf_block_size(key_size, size);
    xf_entry *entry = NULL;
    if (XF_LIKELY(xf_chunks_would_share(&memory->room->chunks, block_size)))
        entry = allocate_in_arena(home, block_size);
    if (XF_UNLIKELY(!entry))
        entry = allocate_in_new_chunk(memory, home, key_size, size, now_ns);
    if (XF_UNLIKELY(!entry))
        return XFETCH_NO_MEMORY;
    name_entry(entry, key, key_size, size);
    *prepared = entry;
    return XFETCH_OK;
}

unsigned char *xf_memory_prepare(xf_memory *memory, const void *key, size_t key_size, size_t size,
                                 xf_entry **entry, xfetch_status *status) {
    xf_partition *home = own_partition(memory);
    *entry = NULL;
    *status =
        prepare(memory, home, key, key_size, size, (uint64_t)xf_gauge_read(&home->now_ns), entry);
    return *entry ? xf_entry_record(*entry) : NULL;
}

/* Whether an entry was prepared before a fork, in memory that this process has forgotten. */
static bool is_inherited(const xf_memory *memory, const xf_chunk *chunk) {
    return chunk->generation != memory->room->chunks.generation;
}

static void discard(xf_memory *memory, xf_writer *writer, xf_entry *entry) {
    if (is_large(memory, xf_entry_size(entry)))
        writer->change.bytes -= (int64_t)xf_entry_size(entry);
    xf_writer_lock(writer, writer->home);
    xf_partition_retire(writer->home, entry);
    xf_writer_finish(writer);
}

void xf_memory_discard(xf_memory *memory, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (!is_inherited(memory, chunk))
        discard(memory, &(xf_writer){.room = memory->room, .home = chunk->partition}, entry);
}

/* A replacement keeps the standing that its key has earned. */
static void enqueue(xf_memory *memory, xf_writer *writer, xf_entry *entry, const xf_put *put) {
    bool proven = put->remembered;
    if (put->replaced) {
        proven = xf_entry_place(put->replaced) == XF_MAIN;
        xf_entry_set_uses(entry, xf_entry_uses(put->replaced));
    }
    size_t size = xf_entry_size(entry);
    writer->added = entry;
    writer->added_queue = proven ? XF_MAIN : XF_SMALL;
    writer->added_bytes = (int64_t)size;
    writer->change.bytes += is_large(memory, size) ? 0 : (int64_t)size;
    writer->change.entries++;
    xf_partition_add(writer->home, entry, writer->added_queue, atomic_load(&memory->room->clock));
}

/* Returns false, and does nothing, if the entry's chunk has been given up since it was prepared. */
static bool try_publish(xf_memory *memory, uint64_t hash, xf_entry *entry, uint64_t now_ns,
                        xfetch_status *status) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (XF_UNLIKELY(is_inherited(memory, chunk)))
        return false;
    xf_index_prefetch(&memory->index, hash);
    xf_partition *home = chunk->partition;
    xf_partition_lock(home);
    if (XF_UNLIKELY(chunk->owner)) {
        xf_partition_unlock(home);
        return false;
    }
    xf_gauge_set(&home->now_ns, (int64_t)now_ns);
    xf_put put;
    bool stored = xf_index_put(&memory->index, hash, entry, &put);
    xf_writer writer = {.room = memory->room,
                        .home = home,
                        .locked = home,
                        .now_ns = now_ns,
                        .change.bytes = (int64_t)put.grown};
    *status = stored ? XFETCH_OK : XFETCH_NO_MEMORY;
    if (XF_UNLIKELY(!stored)) {
        discard(memory, &writer, entry);
        return true;
    }
    enqueue(memory, &writer, entry, &put);
    if (put.replaced)
        xf_writer_retire(&writer, put.replaced);
    xf_writer_make_room(&writer);
    return true;
}

xfetch_status xf_memory_publish(xf_memory *memory, uint64_t hash, xf_entry *entry,
                                uint64_t now_ns) {
    xfetch_status status;
    while (!try_publish(memory, hash, entry, now_ns, &status)) {
        xf_entry *stranded = entry;
        status = prepare(memory, own_partition(memory), stranded->key, stranded->key_size,
                         stranded->record_size, now_ns, &entry);
        if (status == XFETCH_OK)
            memcpy(xf_entry_record(entry), xf_entry_record(stranded), stranded->record_size);
        xf_memory_discard(memory, stranded);
        if (status != XFETCH_OK)
            break;
    }
    return status;
}

xfetch_status xf_memory_set(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                            const void *record, size_t size, uint64_t now_ns) {
    xf_entry *entry;
    xfetch_status status =
        prepare(memory, own_partition(memory), key, key_size, size, now_ns, &entry);
    if (status != XFETCH_OK)
        return status;
    memcpy(xf_entry_record(entry), record, size);
    return xf_memory_publish(memory, hash, entry, now_ns);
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
    return release == xf_entry_release && !xf_chunk_of(entry)->partition &&
           size >= entry->record_size - entry->record_size / MOST_UNUSED_SHARE;
}

xfetch_status xf_memory_adopt(xf_memory *memory, uint64_t hash, void *pin, size_t size,
                              uint64_t now_ns) {
    xf_entry *entry = pin;
    if (is_too_large(memory, entry->key_size, size))
        return XFETCH_TOO_LARGE;
    entry->record_size = (uint32_t)size;
    xf_chunk *chunk = xf_chunk_of(entry);
    xf_writer writer = {
        .room = memory->room, .home = own_partition(memory), .patient = true, .now_ns = now_ns};
    if (is_large(memory, xf_entry_size(entry)))
        xf_writer_reserve(&writer, xf_entry_size(entry));
    xf_writer_admit_chunk(&writer, chunk);
    xf_partition_adopt(writer.home, chunk);
    atomic_fetch_add(&entry->references, 1);
    return xf_memory_publish(memory, hash, entry, now_ns);
}

void xf_memory_remove(xf_memory *memory, uint64_t hash, const void *key, size_t key_size) {
    xf_entry *entry = xf_index_take(&memory->index, hash, key, key_size);
    if (!entry)
        return;
    xf_writer writer = {.room = memory->room};
    xf_writer_retire(&writer, entry);
    xf_writer_finish(&writer);
}

/* It walks the index, since an entry may move in the queues but not to an earlier segment. */
void xf_memory_clear(xf_memory *memory) {
    xf_writer writer = {.room = memory->room, .patient = true};
    uint64_t from = 0;
    do {
        xf_entry *taken[XF_MOST_CELLS];
        size_t count = xf_index_take_segment(&memory->index, &from, taken);
        for (size_t i = 0; i < count; i++)
            xf_writer_retire(&writer, taken[i]);
        xf_writer_finish(&writer);
    } while (from != 0);
}

/* ---- Inspection ---- */

bool xf_memory_look(xf_memory *memory, uint64_t hash, const void *key, size_t key_size,
                    xfetch_record *record) {
    xf_entry *entry = xf_index_hold(&memory->index, hash, key, key_size);
    if (entry)
        *record =
            (xfetch_record){xf_entry_record(entry), entry->record_size, xf_entry_release, entry};
    return entry != NULL;
}

xfetch_status xf_memory_list(xf_memory *memory, xfetch_key_fn *visit, void *arg) {
    bool ended = false;
    uint64_t from = 0;
    do {
        xf_entry *held[XF_MOST_CELLS];
        size_t count = xf_index_hold_segment(&memory->index, &from, held);
        for (size_t i = 0; i < count; i++) {
            ended = ended || visit(held[i]->key, held[i]->key_size, arg) != 0;
            xf_entry_release(held[i]);
        }
    } while (from != 0 && !ended);
    return XFETCH_OK;
}

/* ---- The store as a whole ---- */

void xf_memory_usage(xf_memory *memory, xfetch_counters *counters) {
    xf_room_usage(memory->room, counters);
}

xf_memory *xf_memory_new(const xfetch_config *config, const xf_hasher *hasher) {
    xf_allocator allocator = xf_allocator_of(config);
    xf_pins *pins = xf_pins_new(&allocator);
    if (!pins)
        return NULL;
    xf_memory *memory = xf_alloc_lines(&allocator, sizeof *memory);
    if (memory && xf_index_init(&memory->index, hasher, &pins->allocator)) {
        memory->pins = pins;
        memory->room = xf_room_new(config, &memory->index, pins, &memory->epoch);
        if (memory->room) {
            memory->adopts = memory->room->chunks.mapped;
            return memory;
        }
        xf_index_destroy(&memory->index);
    }
    xf_free_lines(&allocator, memory);
    xf_pins_release(pins);
    return NULL;
}

/* A thread of the parent may have been halfway through anything, so its entries are left as they
 * are, in pages that stay shared. Inherited values go on using the slots, which must stay too. */
void xf_memory_after_fork(xf_memory *memory) {
    atomic_fetch_add(&memory->pins->references, 1);
    for (unsigned lane = 0; lane < XF_LANES; lane++)
        atomic_store(&memory->pins->lane[lane].slots[XF_SPARE_SLOT], NULL);
    xf_index_forget(&memory->index);
    xf_room_forget(memory->room);
}

void xf_memory_free(xf_memory *memory) {
    xf_pins *pins = memory->pins;
    xf_room_free(memory->room);
    xf_index_destroy(&memory->index);
    xf_free_lines(&pins->allocator, memory);
    xf_pins_release(pins);
}

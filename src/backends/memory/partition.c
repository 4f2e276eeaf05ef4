#include "backends/memory/partition.h"

#include "base/check.h"
#include "base/record.h"

enum {
    COLLECTED_AT_ONCE = 2 * XF_MOST_RETIRED,
    GOOD_GAIN_SHARE = 4
};

static xf_entry *pop_entry(xf_link *list) {
    xf_link *link = xf_list_pop(list);
    return link ? XF_CONTAINER(link, xf_entry, link) : NULL;
}

void xf_partition_init(xf_partition *partition, xf_index *index, xf_pins *pins, xf_chunks *chunks,
                       size_t max_retired_bytes) {
    *partition = (xf_partition){.first_death_ns = (int64_t)XF_NEVER,
                                .index = index,
                                .pins = pins,
                                .chunks = chunks,
                                .max_retired_bytes = max_retired_bytes};
    xf_list_init(&partition->queues[XF_SMALL].entries);
    xf_list_init(&partition->queues[XF_MAIN].entries);
    xf_list_init(&partition->retired);
    xf_list_init(&partition->held);
    xf_list_init(&partition->emptied);
    xf_arena_init(&partition->arena);
}

void xf_partition_lock_in_turn(xf_partition *partition) {
    xf_lock(&partition->turnstile);
    xf_lock(&partition->mutex);
    xf_unlock(&partition->turnstile);
}

/* ---- Deaths ---- */

static void publish_first_death(xf_partition *partition) {
    int64_t first_ns = (int64_t)xf_heap_next_ns(&partition->deaths);
    if (xf_gauge_read(&partition->first_death_ns) != first_ns)
        xf_gauge_set(&partition->first_death_ns, first_ns);
}

static void set_first_death(xf_partition *partition, xf_chunk *chunk, uint64_t death_ns) {
    if (death_ns == XF_NEVER)
        xf_heap_remove(&partition->deaths, &chunk->first_death);
    else
        xf_heap_set(&partition->deaths, &chunk->first_death, death_ns);
    chunk->first_death.at_ns = death_ns;
    publish_first_death(partition);
}

static void note_death(xf_partition *partition, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    uint64_t death_ns = xf_record_death_ns(xf_entry_record(entry));
    if (XF_UNLIKELY(death_ns < chunk->first_death.at_ns))
        set_first_death(partition, chunk, death_ns);
}

int64_t xf_partition_sweep(xf_partition *partition, uint64_t now_ns, xf_load *change) {
    xf_deadline *due = xf_heap_pop(&partition->deaths, now_ns);
    if (!due)
        return 0;
    xf_chunk *chunk = XF_CONTAINER(due, xf_chunk, first_death);
    uint64_t first_ns = XF_NEVER;
    int64_t looks = 0;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block)) {
        looks++;
        if (!xf_entry_is_queued(block))
            continue;
        uint64_t death_ns = xf_record_death_ns(xf_entry_record(block));
        if (death_ns <= now_ns)
            xf_partition_evict(partition, block, false, change);
        else
            first_ns = xf_min(first_ns, death_ns);
    }
    set_first_death(partition, chunk, first_ns);
    return looks;
}

/* ---- Coming and going ---- */

void xf_partition_adopt(xf_partition *partition, xf_chunk *chunk) {
    chunk->partition = partition;
    if (chunk->shared)
        xf_arena_add(&partition->arena, chunk);
}

void xf_partition_add(xf_partition *partition, xf_entry *entry, xf_block_place queue,
                      uint32_t stamp) {
    xf_assert_held(&partition->mutex);
    xf_queues_append(partition->queues, queue, entry, stamp);
    note_death(partition, entry);
}

void xf_partition_retire(xf_partition *partition, xf_entry *entry) {
    xf_assert_held(&partition->mutex);
    XF_ASSERT(xf_chunk_of(entry)->partition == partition);
    if (xf_entry_is_queued(entry))
        xf_queues_remove(partition->queues, entry);
    xf_list_append(&partition->retired, &entry->link);
    partition->retired_count++;
    partition->retired_bytes += xf_entry_size(entry);
}

void xf_partition_evict(xf_partition *partition, xf_entry *entry, bool remember, xf_load *change) {
    if (XF_UNLIKELY(!xf_index_remove(partition->index, entry, remember))) {
        xf_queues_remove(partition->queues, entry);
        return;
    }
    change->bytes -= (int64_t)xf_entry_size(entry);
    change->entries--;
    xf_gauge_add(&partition->evictions, 1);
    xf_partition_retire(partition, entry);
}

/* ---- Abandoned chunks ---- */

/* Gives the chunk a reference from each entry, and one for the caller. */
static void begin_abandon(xf_partition *partition, xf_chunk *chunk) {
    set_first_death(partition, chunk, XF_NEVER);
    if (chunk->shared)
        xf_arena_remove(&partition->arena, chunk);
    chunk->owner = partition->pins;
    atomic_fetch_add(&partition->pins->references, 1);
    atomic_store(&chunk->references, 1);
    size_t entries = 0;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block))
        entries += atomic_load(&block->references) > 0;
    atomic_fetch_add(&chunk->references, entries);
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block))
        if (xf_entry_place(block) == XF_STILL_HELD) {
            xf_list_remove(&block->link);
            xf_entry_release(block);
        }
}

/* Keeps the chunk after all if it has become empty. */
static void end_abandon(xf_partition *partition, xf_chunk *chunk) {
    if (atomic_load(&chunk->references) == 1) {
        xf_pins_release(chunk->owner);
        xf_list_append(&partition->emptied, &chunk->link);
        return;
    }
    xf_chunk_trim(partition->chunks, chunk);
    atomic_fetch_sub(&partition->chunks->footprint, chunk->size);
    xf_chunk_release(chunk);
}

/* ---- Freeing ---- */

static void free_entry(xf_partition *partition, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (!chunk->shared || xf_arena_free(&partition->arena, entry)) {
        set_first_death(partition, chunk, XF_NEVER);
        xf_list_append(&partition->emptied, &chunk->link);
    }
}

static void drop(xf_partition *partition, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (XF_UNLIKELY(chunk->owner)) {
        xf_entry_release(entry);
    } else if (XF_LIKELY(atomic_load(&entry->references) == 1)) {
        free_entry(partition, entry);
    } else if (chunk->shared) {
        xf_arena_write_off(&partition->arena, entry);
        xf_entry_set_place(entry, XF_STILL_HELD);
        xf_list_append(&partition->held, &entry->link);
    } else {
        begin_abandon(partition, chunk);
        xf_entry_release(entry);
        end_abandon(partition, chunk);
    }
}

/* Looks at a few held entries in turn, and frees those that have been released. */
static void check_held(xf_partition *partition, size_t count) {
    xf_link kept;
    xf_list_init(&kept);
    for (size_t i = 0; i < count && !xf_list_empty(&partition->held); i++) {
        xf_entry *entry = pop_entry(&partition->held);
        if (atomic_load(&entry->references) == 1)
            free_entry(partition, entry);
        else
            xf_list_append(&kept, &entry->link);
    }
    xf_list_splice(&partition->held, &kept);
}

void xf_partition_collect(xf_partition *partition) {
    xf_assert_held(&partition->mutex);
    check_held(partition, 2 * partition->retired_count);
    while (partition->retired_count > 0) {
        xf_entry *batch[COLLECTED_AT_ONCE];
        size_t count = (size_t)xf_min(partition->retired_count, COLLECTED_AT_ONCE);
        for (size_t i = 0; i < count; i++)
            batch[i] = pop_entry(&partition->retired);
        partition->retired_count -= count;
        xf_pins_count_slots(partition->pins, batch, count);
        for (size_t i = 0; i < count; i++)
            drop(partition, batch[i]);
    }
    partition->retired_bytes = 0;
}

void xf_partition_collect_and_unlock(xf_partition *partition) {
    xf_partition_collect(partition);
    xf_link emptied;
    xf_list_init(&emptied);
    xf_list_splice(&emptied, &partition->emptied);
    xf_unlock(&partition->mutex);
    while (!xf_list_empty(&emptied))
        xf_chunks_return(partition->chunks, XF_CONTAINER(xf_list_pop(&emptied), xf_chunk, link));
}

void xf_partition_destroy(xf_partition *partition) {
    xf_partition_lock(partition);
    for (size_t i = 0; i < XF_QUEUES; i++)
        while (!xf_list_empty(&partition->queues[i].entries)) {
            xf_partition_retire(partition, xf_queue_first(&partition->queues[i]));
            if (partition->retired_count == COLLECTED_AT_ONCE)
                xf_partition_collect(partition);
        }
    xf_partition_collect(partition);
    while (!xf_list_empty(&partition->arena.chunks)) {
        xf_chunk *chunk = XF_CONTAINER(partition->arena.chunks.next, xf_chunk, link);
        begin_abandon(partition, chunk);
        end_abandon(partition, chunk);
    }
    xf_partition_collect_and_unlock(partition);
}

/* ---- Compaction ---- */

/* A holder of the entry may be writing an atomic word in its record, so this reads atomically.
 * Relaxed, pairing with nothing: such a word orders nothing, and its last write may be lost. */
static void copy_contents(xf_entry *copy, xf_entry *entry) {
    copy->key_size = entry->key_size;
    copy->record_size = entry->record_size;
    xf_entry_set_uses(copy, xf_entry_uses(entry));
    size_t size = xf_whole_units(entry->key_size) + entry->record_size;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        _Atomic uint64_t *from = (void *)(entry->key + at);
        uint64_t word = atomic_load_explicit(from, memory_order_relaxed);
        memcpy(copy->key + at, &word, sizeof word);
    }
}

/* The copy takes the entry's place in its queue. */
static void move_entry(xf_partition *partition, xf_entry *entry, xf_entry *copy) {
    copy_contents(copy, entry);
    if (!xf_index_move(partition->index, entry, copy)) {
        xf_queues_remove(partition->queues, entry);
        free_entry(partition, copy);
        return;
    }
    copy->stamp = entry->stamp;
    xf_entry_set_place(copy, xf_entry_place(entry));
    xf_queue_insert(&partition->queues[xf_entry_place(entry)], &entry->link, copy);
    note_death(partition, copy);
    xf_partition_retire(partition, entry);
}

/* Adds a chunk for what fits no hole, and returns its size or 0. It may pass the footprint's limit,
 * since a chunk at least as large is about to go. */
static size_t add_overflow_chunk(xf_partition *partition, size_t room) {
    size_t size = xf_chunks_shared_size(partition->chunks, room);
    xf_chunks_reserve(partition->chunks, size, SIZE_MAX);
    xf_chunk *chunk = xf_chunks_allocate(partition->chunks, size, true);
    if (!chunk)
        return 0;
    xf_partition_adopt(partition, chunk);
    return size;
}

bool xf_partition_compact(xf_partition *partition, xf_load *change) {
    xf_partition_collect(partition);
    xf_chunk *chunk = xf_arena_sparse_chunk(&partition->arena);
    if (!chunk)
        return false;
    begin_abandon(partition, chunk);
    size_t left = chunk->used, added = 0;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block)) {
        if (!xf_entry_is_queued(block))
            continue;
        size_t size = xf_entry_size(block);
        xf_entry *copy = xf_arena_take(&partition->arena, size);
        if (!copy) {
            added += add_overflow_chunk(partition, left);
            copy = xf_arena_take(&partition->arena, size);
        }
        if (copy)
            move_entry(partition, block, copy);
        else
            xf_partition_evict(partition, block, false, change);
        left -= size;
    }
    xf_partition_collect(partition);
    bool gained = added <= chunk->size - chunk->size / GOOD_GAIN_SHARE;
    end_abandon(partition, chunk);
    return gained;
}

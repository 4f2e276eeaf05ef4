#include "backends/memory/partition.h"

#include "base/check.h"
#include "base/record.h"

enum {
    GOOD_GAIN_SHARE = 4,
    LOOKS_PER_TAG = 4 /* finding a tag's key is this much more work than a look at a block */
};

void xf_partition_init(xf_partition *partition, xf_commons *commons, unsigned number) {
    *partition = (xf_partition){
        .first_death_ns = (int64_t)XF_NEVER, .commons = commons, .number = (uint8_t)number};
    xf_list_init(&partition->queues[XF_SMALL].entries);
    xf_list_init(&partition->queues[XF_MAIN].entries);
    xf_list_init(&partition->tagged);
    xf_list_init(&partition->suspects);
    xf_list_init(&partition->held);
    xf_list_init(&partition->emptied);
    xf_arena_init(&partition->arena);
}

XF_NOINLINE void xf_partition_lock_in_turn(xf_partition *partition) {
    xf_lock(&partition->turnstile);
    xf_lock(&partition->mutex);
    xf_unlock(&partition->turnstile);
}

/* ---- Queues ---- */

/* Links an entry in front of `next`, which is another entry's link or the queue's head. */
static inline void enqueue(xf_partition *partition, xf_entry *entry, size_t size,
                           xf_block_place place, uint32_t stamp, xf_link *next) {
    xf_queue *queue = xf_partition_queue(partition, place);
    entry->stamp = stamp;
    if (XF_UNLIKELY(queue->entries.next == next)) {
        xf_gauge_set(&queue->first_stamp, stamp);
        queue->hashed = false;
    }
    xf_list_append(next, &entry->link);
    xf_gauge_add(&queue->count, 1);
    xf_gauge_add(&queue->bytes, (int64_t)size);
    xf_entry_set_place(entry, place);
}

static inline void dequeue(xf_partition *partition, xf_entry *entry, size_t size) {
    xf_queue *queue = xf_partition_queue(partition, xf_entry_place(entry));
    xf_link *previous = entry->link.previous, *next = entry->link.next;
    previous->next = next;
    next->previous = previous;
    if (previous == &queue->entries) {
        queue->hashed = false;
        if (next != previous)
            xf_gauge_set(&queue->first_stamp, xf_entry_of(next)->stamp);
    }
    xf_gauge_add(&queue->count, -1);
    xf_gauge_add(&queue->bytes, -(int64_t)size);
    xf_entry_set_place(entry, XF_UNLISTED);
}

void xf_partition_requeue(xf_partition *partition, xf_entry *entry, xf_block_place queue,
                          uint32_t stamp) {
    size_t size = xf_entry_size(entry);
    dequeue(partition, entry, size);
    enqueue(partition, entry, size, queue, stamp, &xf_partition_queue(partition, queue)->entries);
}

/* ---- Deaths ---- */

static void publish_first_death(xf_partition *partition) {
    int64_t first_ns = (int64_t)xf_heap_next_ns(&partition->deaths);
    if (xf_gauge_read(&partition->first_death_ns) != first_ns)
        xf_gauge_set(&partition->first_death_ns, first_ns);
}

static XF_NOINLINE void set_first_death(xf_partition *partition, xf_chunk *chunk,
                                        uint64_t death_ns) {
    if (death_ns == XF_NEVER)
        xf_heap_remove(&partition->deaths, &chunk->first_death);
    else
        xf_heap_set(&partition->deaths, &chunk->first_death, death_ns);
    chunk->first_death.at_ns = death_ns;
    publish_first_death(partition);
}

static void forget_deaths(xf_partition *partition, xf_chunk *chunk) {
    set_first_death(partition, chunk, XF_NEVER);
    xf_list_remove(&chunk->tagged);
}

/* Makes sure that a sweep will find the entry once it is dead. */
static inline void note_death(xf_partition *partition, xf_chunk *chunk, const void *record) {
    if (XF_UNLIKELY(xf_record_expiry_ns(record) < chunk->first_death.at_ns) &&
        xf_record_death_ns(record) < chunk->first_death.at_ns)
        set_first_death(partition, chunk, xf_record_death_ns(record));
    if (XF_UNLIKELY(!xf_record_is_plain(record)) && partition->commons->is_void &&
        xf_list_empty(&chunk->tagged))
        xf_list_append(&partition->tagged, &chunk->tagged);
}

/* After an invalidation, every chunk with tags is looked at once more. */
static xf_chunk *next_suspect(xf_partition *partition) {
    if (xf_list_empty(&partition->suspects) && atomic_exchange(&partition->doubted, false))
        xf_list_splice(&partition->suspects, &partition->tagged);
    xf_link *link = xf_list_pop(&partition->suspects);
    atomic_store(&partition->suspect, !xf_list_empty(&partition->suspects));
    return link ? XF_CONTAINER(link, xf_chunk, tagged) : NULL;
}

int64_t xf_partition_sweep(xf_partition *partition, uint64_t now_ns, xf_load *change,
                           int64_t *fruitful) {
    const xf_commons *commons = partition->commons;
    xf_deadline *due = xf_heap_pop(&partition->deaths, now_ns);
    xf_chunk *chunk = due ? XF_CONTAINER(due, xf_chunk, first_death) : next_suspect(partition);
    if (!chunk)
        return 0;
    set_first_death(partition, chunk, XF_NEVER);
    int64_t looks = 0;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block)) {
        looks++;
        if (!xf_entry_is_queued(block))
            continue;
        const void *record = xf_entry_record(block);
        bool asks = !due && !xf_record_is_plain(record);
        looks += asks * LOOKS_PER_TAG;
        if (xf_record_death_ns(record) <= now_ns ||
            (asks && commons->is_void(commons->arg, record, block->record_size))) {
            *fruitful += 1 + asks * LOOKS_PER_TAG;
            xf_partition_evict(partition, block, xf_index_hash(&partition->commons->index, block),
                               false, change);
        } else {
            note_death(partition, chunk, record);
        }
    }
    return looks;
}

/* ---- Coming and going ---- */

void xf_partition_adopt(xf_partition *partition, xf_chunk *chunk) {
    chunk->partition = partition->number;
    if (chunk->shared)
        xf_arena_add(&partition->arena, chunk);
}

void xf_partition_add(xf_partition *partition, xf_entry *entry, const void *record, size_t size,
                      xf_block_place queue, uint32_t stamp) {
    xf_assert_held(&partition->mutex);
    note_death(partition, xf_chunk_of(entry), record);
    enqueue(partition, entry, size, queue, stamp, &xf_partition_queue(partition, queue)->entries);
}

static inline void retire(xf_partition *partition, xf_entry *entry, size_t size) {
    xf_assert_held(&partition->mutex);
    XF_ASSERT(xf_chunk_of(entry)->partition == partition->number);
    partition->retired_bytes += size;
    if (xf_entry_is_queued(entry))
        dequeue(partition, entry, size);
    entry->link.next = partition->retired;
    partition->retired = &entry->link;
    /* An object is not kept waiting for more entries to retire. */
    if (XF_UNLIKELY(++partition->retired_count > XF_MOST_RETIRED || xf_entry_has_object(entry) ||
                    partition->retired_bytes > partition->commons->max_retired_bytes))
        partition->untidy = true;
}

void xf_partition_retire(xf_partition *partition, xf_entry *entry) {
    retire(partition, entry, xf_entry_size(entry));
}

void xf_partition_evict(xf_partition *partition, xf_entry *entry, uint64_t hash, bool remember,
                        xf_load *change) {
    bool removed = xf_index_remove(&partition->commons->index, hash, entry, remember);
    size_t size = xf_entry_size(entry);
    if (XF_UNLIKELY(!removed)) {
        dequeue(partition, entry, size);
        return;
    }
    change->bytes -= (int64_t)size;
    retire(partition, entry, size);
    change->entries--;
    xf_gauge_add(&partition->evictions, 1);
}

/* ---- Abandoned chunks ---- */

static void return_later(xf_partition *partition, xf_chunk *chunk) {
    xf_list_append(&partition->emptied, &chunk->link);
    partition->untidy = true;
}

/* Gives the chunk a reference from each entry, and one for the caller. */
static void begin_abandon(xf_partition *partition, xf_chunk *chunk) {
    forget_deaths(partition, chunk);
    if (chunk->shared)
        xf_arena_remove(&partition->arena, chunk);
    chunk->owner = &partition->commons->pins->owner;
    atomic_fetch_add(&chunk->owner->references, 1);
    atomic_store(&chunk->references, 1);
    size_t entries = 0;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block))
        entries += atomic_load(&block->references) > 0;
    atomic_fetch_add(&chunk->references, entries);
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block))
        if (xf_entry_place(block) == XF_STILL_HELD) {
            xf_list_remove(&block->link);
            xf_entry_release_block(block);
        }
}

/* Keeps the chunk after all if it has become empty. */
static void end_abandon(xf_partition *partition, xf_chunk *chunk) {
    if (atomic_load(&chunk->references) == 1) {
        xf_owner_release(chunk->owner);
        return_later(partition, chunk);
        return;
    }
    xf_chunk_trim(&partition->commons->chunks, chunk);
    atomic_fetch_sub(&partition->commons->chunks.footprint, chunk->size);
    xf_chunk_release(chunk);
}

/* ---- Freeing ---- */

static void free_entry(xf_partition *partition, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    if (!chunk->shared || xf_arena_free(&partition->arena, entry)) {
        forget_deaths(partition, chunk);
        return_later(partition, chunk);
    }
}

static XF_NOINLINE void drop(xf_partition *partition, xf_entry *entry) {
    xf_chunk *chunk = xf_chunk_of(entry);
    xf_object_release(xf_entry_object(entry));
    if (XF_UNLIKELY(chunk->owner)) {
        xf_entry_release_block(entry);
    } else if (XF_LIKELY(atomic_load(&entry->references) == 1)) {
        free_entry(partition, entry);
    } else if (chunk->shared) {
        xf_arena_write_off(&partition->arena, entry);
        xf_entry_set_place(entry, XF_STILL_HELD);
        xf_list_append(&partition->held, &entry->link);
    } else {
        begin_abandon(partition, chunk);
        xf_entry_release_block(entry);
        end_abandon(partition, chunk);
    }
}

/* Looks at a few held entries in turn, and frees those that have been released. */
static void check_held(xf_partition *partition, size_t count) {
    xf_link kept;
    xf_list_init(&kept);
    for (size_t i = 0; i < count && !xf_list_empty(&partition->held); i++) {
        xf_entry *entry = xf_entry_of(xf_list_pop(&partition->held));
        if (atomic_load(&entry->references) == 1)
            free_entry(partition, entry);
        else
            xf_list_append(&kept, &entry->link);
    }
    xf_list_splice(&partition->held, &kept);
}

static xf_entry *pop_counted(xf_partition *partition) {
    xf_entry *entry = xf_entry_of(partition->counted);
    partition->counted = entry->link.next;
    return entry;
}

/* Frees the counted entries, and counts the readers of the retired ones. */
static XF_NOINLINE void count_retired(xf_partition *partition) {
    xf_assert_held(&partition->mutex);
    while (partition->counted)
        drop(partition, pop_counted(partition));
    if (!partition->retired)
        return;
    check_held(partition, 2 * partition->retired_count);
    xf_pins_count_slots(partition->commons->pins, partition->retired);
    partition->counted = partition->retired;
    partition->retired = NULL;
    partition->retired_count = partition->retired_bytes = 0;
}

void xf_partition_collect(xf_partition *partition) {
    count_retired(partition);
    count_retired(partition);
}

static XF_NOINLINE xf_entry *take_from_arena(xf_partition *partition, size_t size) {
    xf_entry *entry = xf_arena_take(&partition->arena, size);
    if (entry)
        return entry;
    xf_partition_collect(partition);
    return xf_arena_take(&partition->arena, size);
}

xf_entry *xf_partition_take(xf_partition *partition, size_t size) {
    if (XF_UNLIKELY(partition->retired_count == XF_MOST_RETIRED))
        count_retired(partition);
    if (XF_LIKELY(partition->counted)) {
        xf_entry *entry = pop_counted(partition);
        if (XF_LIKELY(entry->units == size / XF_UNIT && atomic_load(&entry->references) == 1 &&
                      !xf_chunk_of(entry)->owner))
            return entry;
        drop(partition, entry);
    }
    return take_from_arena(partition, size);
}

XF_NOINLINE void xf_partition_collect_and_unlock(xf_partition *partition) {
    xf_partition_collect(partition);
    partition->untidy = false;
    xf_link emptied;
    xf_list_init(&emptied);
    xf_list_splice(&emptied, &partition->emptied);
    xf_unlock(&partition->mutex);
    while (!xf_list_empty(&emptied))
        xf_chunks_return(&partition->commons->chunks,
                         XF_CONTAINER(xf_list_pop(&emptied), xf_chunk, link));
}

void xf_partition_destroy(xf_partition *partition) {
    xf_partition_lock(partition);
    for (size_t i = 0; i < XF_QUEUES; i++)
        while (!xf_list_empty(&partition->queues[i].entries)) {
            xf_partition_retire(partition, xf_queue_first(&partition->queues[i]));
            if (partition->retired_count == XF_MOST_RETIRED)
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
void xf_copy_held(unsigned char *to, unsigned char *from, size_t size) {
    size_t words = size - size % sizeof(uint64_t);
    memcpy(to + words, from + words, size - words);
    for (size_t at = 0; at < words; at += sizeof(uint64_t)) {
        _Atomic uint64_t *source = (void *)(from + at);
        uint64_t word = atomic_load_explicit(source, memory_order_relaxed);
        memcpy(to + at, &word, sizeof word);
    }
}

/* The copy takes the entry's place in its queue. */
static void move_entry(xf_partition *partition, xf_entry *entry, xf_entry *copy) {
    copy->key_size = entry->key_size;
    copy->record_size = entry->record_size;
    xf_entry_set_marks(copy, xf_entry_marks(entry));
    xf_copy_held(copy->key, entry->key, xf_entry_block_size(entry) - sizeof *entry);
    if (!xf_index_move(&partition->commons->index, entry, copy)) {
        dequeue(partition, entry, xf_entry_size(entry));
        free_entry(partition, copy);
        return;
    }
    xf_object_retain(xf_entry_object(copy));
    enqueue(partition, copy, xf_entry_size(copy), xf_entry_place(entry), entry->stamp,
            &entry->link);
    note_death(partition, xf_chunk_of(copy), xf_entry_record(copy));
    xf_partition_retire(partition, entry);
}

/* Adds a chunk for what fits no hole, and returns its size or 0. It may pass the footprint's limit,
 * since a chunk at least as large is about to go. */
static size_t add_overflow_chunk(xf_partition *partition, size_t room) {
    size_t size = xf_chunks_shared_size(&partition->commons->chunks, room);
    xf_chunks_reserve(&partition->commons->chunks, size, SIZE_MAX);
    xf_chunk *chunk = xf_chunks_allocate(&partition->commons->chunks, size, true);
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
        size_t size = xf_entry_block_size(block);
        xf_entry *copy = xf_arena_take(&partition->arena, size);
        if (!copy) {
            added += add_overflow_chunk(partition, left);
            copy = xf_arena_take(&partition->arena, size);
        }
        if (copy)
            move_entry(partition, block, copy);
        else
            xf_partition_evict(partition, block, xf_index_hash(&partition->commons->index, block),
                               false, change);
        left -= size;
    }
    xf_partition_collect(partition);
    bool gained = added <= chunk->size - chunk->size / GOOD_GAIN_SHARE;
    end_abandon(partition, chunk);
    return gained;
}

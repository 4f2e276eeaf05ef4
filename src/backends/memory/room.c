#include "backends/memory/room.h"

#include "base/clock.h"

enum {
    MOST_PARTITIONS = 16,
    BYTES_PER_PARTITION = 4 << 20,
    ENTRIES_PER_PARTITION = 256,

    SLACK_SHARE = 8, /* of memory_bytes, which chunks may take on top of it */
    LEAST_SLACK = 16 << 10,
    RETIRED_SHARE = 128, /* of memory_bytes, which may wait to be freed */
    MOST_RETIRED_BYTES = 64 << 10,
    TOLERATED_WASTE = 256 << 10, /* in a partition, beyond as much as it stores */
    STEP_BYTES = 16 << 10,       /* evicted by one step of a long job */

    SMALL_SHARE = 10, /* the small queues get one part in this many */
    MOST_TURNS = 64,
    ENTRIES_PER_TURN = 256,
    MOST_LOOKS = 1024, /* per eviction, so that a cache of hot entries cannot stall a call */

    /* A sweep pays one credit for each block that it looks at. So it runs at full speed while one
     * entry in CREDIT_PER_DEAD is dead, and costs little when fewer are. */
    CREDIT_PER_WRITE = 2,
    CREDIT_PER_DEAD = 16,
    MOST_CREDIT = 32768,
    LOOKS_PER_SWEEP = 64 /* at least, if that many are in chunks with a death due */
};

/* Leaves room for sums. */
#define UNBOUNDED (INT64_MAX / 4)

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* ---- Partitions ---- */

xf_room *xf_room_new(const xfetch_config *config, xf_index *index, xf_pins *pins, xf_gauge *epoch) {
    uint64_t bytes = xf_min(config->memory_bytes, UNBOUNDED);
    uint64_t entries =
        config->memory_entries ? xf_min(config->memory_entries, UNBOUNDED) : UNBOUNDED;
    uint64_t affordable = xf_min(bytes / BYTES_PER_PARTITION, entries / ENTRIES_PER_PARTITION);
    unsigned count = (unsigned)xf_max(xf_min(affordable, MOST_PARTITIONS), 1);
    xf_room *room = xf_alloc_lines(&pins->allocator, sizeof *room + count * sizeof(xf_partition));
    if (!room)
        return NULL;
    room->max = (xf_load){(int64_t)bytes, (int64_t)entries};
    room->max_footprint = (size_t)xf_min(bytes + bytes / SLACK_SHARE + LEAST_SLACK, SIZE_MAX);
    room->index = index;
    room->pins = pins;
    room->epoch = epoch;
    room->partition_count = count;
    xf_chunks_init(&room->chunks, config, &pins->allocator);
    xf_room_forget(room);
    return room;
}

void xf_room_forget(xf_room *room) {
    atomic_init(&room->bytes, 0);
    atomic_init(&room->entries, 0);
    xf_chunks_forget(&room->chunks);
    int64_t share = room->max.bytes / RETIRED_SHARE / room->partition_count;
    size_t retired = room->chunks.separate ? 0 : (size_t)lesser(share, MOST_RETIRED_BYTES);
    for (unsigned i = 0; i < room->partition_count; i++) {
        xf_partition_init(&room->partitions[i], room->index, room->pins, &room->chunks, retired);
        xf_gauge_set(&room->partitions[i].sweep_credit, MOST_CREDIT);
    }
}

void xf_room_free(xf_room *room) {
    for (unsigned i = 0; i < atomic_load(&room->partitions_in_use); i++)
        xf_partition_destroy(&room->partitions[i]);
    while (xf_chunks_free_spare(&room->chunks))
        continue;
    xf_free_lines(&room->pins->allocator, room);
}

/* A total may dip below zero, if an entry is removed before the write that added it has ended. */
static uint64_t total_of(_Atomic int64_t *total) {
    int64_t value = atomic_load(total);
    return value > 0 ? (uint64_t)value : 0;
}

void xf_room_usage(xf_room *room, xfetch_counters *counters) {
    counters->entries = total_of(&room->entries);
    counters->bytes = total_of(&room->bytes);
    counters->evictions = 0;
    for (unsigned i = 0; i < room->partition_count; i++)
        counters->evictions += (uint64_t)xf_gauge_read(&room->partitions[i].evictions);
}

xf_partition *xf_room_assign_partition(xf_room *room, unsigned lane) {
    unsigned number = atomic_fetch_add(&room->writers, 1) % room->partition_count + 1;
    unsigned in_use = atomic_load(&room->partitions_in_use);
    while (in_use < number &&
           !atomic_compare_exchange_weak(&room->partitions_in_use, &in_use, number))
        continue;
    atomic_store(&room->partition_of_lane[lane], (uint8_t)number);
    return &room->partitions[number - 1];
}

static xf_partition *end_of_partitions(xf_room *room) {
    return room->partitions + atomic_load(&room->partitions_in_use);
}

static void unlock(xf_writer *writer) {
    if (writer->locked)
        xf_partition_unlock(writer->locked);
    writer->locked = NULL;
}

/* ---- Moving entries together ---- */

static xf_partition *most_wasteful_partition(xf_writer *writer) {
    xf_partition *worst = writer->home;
    for (xf_partition *partition = writer->room->partitions;
         partition < end_of_partitions(writer->room); partition++)
        if (xf_gauge_read(&partition->arena.waste) > xf_gauge_read(&worst->arena.waste))
            worst = partition;
    return worst;
}

/* Even far from the bound, this gives memory back from a partition that is over half empty. */
static void compact_if_sparse(xf_writer *writer, xf_partition *partition) {
    int64_t stored = xf_gauge_read(&partition->queues[XF_SMALL].bytes) +
                     xf_gauge_read(&partition->queues[XF_MAIN].bytes);
    if (xf_gauge_read(&partition->arena.waste) <= stored + TOLERATED_WASTE)
        return;
    xf_writer_lock(writer, partition);
    xf_partition_compact(partition, &writer->change);
}

/* ---- Dead entries ---- */

static bool has_death_due(const xf_partition *partition, uint64_t now_ns) {
    return (uint64_t)xf_gauge_read(&partition->first_death_ns) <= now_ns;
}

static void add_credit(xf_writer *writer, int64_t credit) {
    xf_gauge *account = &writer->home->sweep_credit;
    xf_gauge_set(account, lesser(xf_gauge_read(account) + credit, MOST_CREDIT));
}

static XF_NOINLINE bool sweep_partition(xf_writer *writer, xf_partition *partition) {
    if (xf_gauge_read(&writer->home->sweep_credit) <= 0)
        return false;
    xf_writer_lock(writer, partition);
    int64_t entries = writer->change.entries, looks = 0;
    while (looks < LOOKS_PER_SWEEP && has_death_due(partition, writer->now_ns))
        looks += xf_partition_sweep(partition, writer->now_ns, &writer->change);
    add_credit(writer, (entries - writer->change.entries) * CREDIT_PER_DEAD - looks);
    compact_if_sparse(writer, partition);
    return true;
}

/* Looks through a chunk that may have dead entries. Returns false without one, or any credit. */
static inline bool sweep(xf_writer *writer) {
    xf_partition *end = end_of_partitions(writer->room);
    for (xf_partition *partition = writer->room->partitions; partition < end; partition++)
        if (XF_UNLIKELY(has_death_due(partition, writer->now_ns)))
            return sweep_partition(writer, partition);
    return false;
}

/* ---- Eviction ---- */

/* The queues of one kind, in all partitions. */
typedef struct survey {
    xf_load load;
    xf_partition *oldest; /* the partition to evict from, or NULL if they are empty */
} survey;

/* The queues of all partitions act as one, whose first entry is the oldest of theirs. But the
 * writer's own partition wins unless another is clearly older, since its lines are cached here. */
static survey survey_queues(const xf_writer *writer, xf_block_place place, uint32_t clock) {
    survey found = {{0, 0}, NULL};
    int64_t greatest_age = INT64_MIN;
    for (xf_partition *partition = writer->room->partitions;
         partition < end_of_partitions(writer->room); partition++) {
        const xf_queue *queue = &partition->queues[place];
        xf_load load = {xf_gauge_read(&queue->bytes), xf_gauge_read(&queue->count)};
        if (partition == writer->home && writer->added && place == writer->added_queue)
            load = (xf_load){load.bytes - writer->added_bytes, load.entries - 1};
        if (load.entries <= 0)
            continue;
        found.load.bytes += load.bytes;
        found.load.entries += load.entries;
        int64_t age = (uint32_t)(clock - (uint32_t)xf_gauge_read(&queue->first_stamp));
        if (partition == writer->home)
            age += age / 4 + 2;
        if (age > greatest_age) {
            greatest_age = age;
            found.oldest = partition;
        }
    }
    return found;
}

/* Hits read this line, so it is written only when it changes. */
static void advance_epoch(const xf_writer *writer) {
    int64_t epoch = (int64_t)((writer->now_ns >> 30) + 1) & 0xffffff;
    if (xf_gauge_read(writer->room->epoch) != epoch)
        xf_gauge_set(writer->room->epoch, epoch);
}

/* Locks the partition that should give up entries, and grants it some turns. Returns false if no
 * partition has any. `by_count` says which bound is pressing. */
static XF_NOINLINE bool choose_queue(xf_writer *writer, bool by_count) {
    advance_epoch(writer);
    /* A little ahead, so that an entry that is stamped during the survey does not seem ancient. */
    uint32_t clock = atomic_fetch_add(&writer->room->clock, 1) + MOST_PARTITIONS;
    survey small = survey_queues(writer, XF_SMALL, clock);
    survey main = survey_queues(writer, XF_MAIN, clock);
    int64_t entries = small.load.entries + main.load.entries;
    bool small_is_over =
        by_count ? small.load.entries > entries / SMALL_SHARE
                 : small.load.bytes > (small.load.bytes + main.load.bytes) / SMALL_SHARE;
    bool from_small = !main.oldest || (small.oldest && small_is_over);
    xf_partition *partition = from_small ? small.oldest : main.oldest;
    if (!partition)
        return false;
    xf_writer_lock(writer, partition);
    partition->turn_queue = from_small ? XF_SMALL : XF_MAIN;
    partition->turns = lesser(entries / ENTRIES_PER_TURN + 1, MOST_TURNS);
    return true;
}

/* The oldest entries are the coldest memory there is, so fetch what the next evictions need. */
static void fetch_ahead(const xf_partition *partition, const xf_queue *queue) {
    if (xf_list_empty(&queue->entries))
        return;
    xf_entry *next = xf_queue_first(queue);
    __builtin_prefetch(next->link.next, 1);
    __builtin_prefetch((char *)next->link.next + XF_CACHE_LINE);
    xf_index_prefetch(partition->index, xf_index_hash(partition->index, next));
}

/* Evicts the entry least worth keeping. Returns false if there is none. */
static bool evict(xf_writer *writer, bool by_count) {
    for (unsigned looks = 1;; looks++) {
        if ((!writer->locked || writer->locked->turns == 0) && !choose_queue(writer, by_count))
            return false;
        xf_partition *partition = writer->locked;
        xf_block_place place = partition->turn_queue;
        xf_queue *queue = &partition->queues[place];
        if (xf_list_empty(&queue->entries)) {
            partition->turns = 0;
            continue;
        }
        partition->turns--;
        xf_entry *oldest = xf_queue_first(queue);
        uint32_t clock = atomic_load(&writer->room->clock);
        if (XF_UNLIKELY(oldest == writer->added)) {
            /* Another writer may have moved it to a queue where the survey would pick it. */
            if (looks >= 2 * MOST_LOOKS)
                return false;
            xf_queues_remove(partition->queues, oldest);
            xf_queues_append(partition->queues, place, oldest, clock);
        } else if (looks >= MOST_LOOKS || !xf_queues_reprieve(partition->queues, oldest, clock)) {
            xf_partition_evict(partition, oldest, place == XF_SMALL, &writer->change);
            fetch_ahead(partition, queue);
            return true;
        }
    }
}

/* ---- The totals ---- */

static bool fits(_Atomic int64_t *total, int64_t change, int64_t max) {
    return atomic_load(total) + change <= max;
}

/* Moves a change into its total, unless another writer has taken the room meanwhile. */
static bool settle(_Atomic int64_t *total, int64_t *change, int64_t max) {
    int64_t before = atomic_load(total);
    while (*change != 0 && before + *change <= max)
        if (atomic_compare_exchange_weak(total, &before, before + *change))
            *change = 0;
    return *change == 0;
}

void xf_writer_retire(xf_writer *writer, xf_entry *entry) {
    writer->change.bytes -= (int64_t)xf_entry_size(entry);
    writer->change.entries--;
    xf_writer_lock(writer, xf_chunk_of(entry)->partition);
    xf_partition_retire(writer->locked, entry);
}

void xf_writer_finish(xf_writer *writer) {
    if (writer->change.bytes != 0)
        atomic_fetch_add(&writer->room->bytes, writer->change.bytes);
    if (writer->change.entries != 0)
        atomic_fetch_add(&writer->room->entries, writer->change.entries);
    writer->change = (xf_load){0, 0};
    unlock(writer);
}

/* With nothing left to evict, the room is taken by entries that are still being prepared. The write
 * then goes ahead, and those make room when they are published. */
void xf_writer_make_room(xf_writer *writer) {
    xf_room *room = writer->room;
    xf_load *change = &writer->change;
    add_credit(writer, CREDIT_PER_WRITE);
    bool swept = sweep(writer);
    for (;;) {
        bool by_count = !fits(&room->entries, change->entries, room->max.entries);
        if (by_count || !fits(&room->bytes, change->bytes, room->max.bytes)) {
            swept = swept && sweep(writer);
            if (!swept && !evict(writer, by_count))
                break;
        } else if (settle(&room->entries, &change->entries, room->max.entries) &&
                   settle(&room->bytes, &change->bytes, room->max.bytes)) {
            break;
        }
    }
    xf_writer_finish(writer);
}

/* ---- Long jobs ---- */

/* Evicts about `bytes`, and frees them at once. Returns false if there was nothing to evict. */
static bool shed(xf_writer *writer, int64_t bytes) {
    int64_t goal = writer->change.bytes - bytes;
    bool progress = false;
    while (writer->change.bytes > goal && (sweep(writer) || evict(writer, false)))
        progress = true;
    if (writer->locked)
        xf_partition_collect(writer->locked);
    return progress;
}

static int64_t free_bytes(const xf_writer *writer) {
    int64_t used = atomic_load(&writer->room->bytes) + writer->change.bytes;
    return writer->room->max.bytes - lesser(used, writer->room->max.bytes);
}

/* It takes the room as it makes it. If it took all at the start, other writers would find the store
 * far over its bound, and do this work themselves. */
void xf_writer_reserve(xf_writer *writer, size_t bytes) {
    xf_room *room = writer->room;
    for (int64_t left = (int64_t)bytes; left > 0; xf_writer_finish(writer)) {
        int64_t lacking = left - free_bytes(writer);
        bool overdraw = lacking > 0 && !shed(writer, lesser(lacking, STEP_BYTES));
        int64_t taken = overdraw ? left : lesser(left, free_bytes(writer));
        writer->change.bytes += taken;
        if (overdraw || settle(&room->bytes, &writer->change.bytes, room->max.bytes))
            left -= taken;
        else
            writer->change.bytes -= taken;
    }
}

/* One step towards a smaller footprint. Returns false if there is none to take. */
static bool shrink(xf_writer *writer) {
    xf_chunks *chunks = &writer->room->chunks;
    if (xf_chunks_free_spare(chunks))
        return true;
    xf_writer_lock(writer, most_wasteful_partition(writer));
    /* When the holes are too few or too small, eviction makes more. */
    bool progress =
        xf_partition_compact(writer->locked, &writer->change) || shed(writer, STEP_BYTES);
    xf_writer_finish(writer);
    return progress;
}

static size_t footprint_limit(const xf_writer *writer) {
    if (writer->room->chunks.separate)
        return SIZE_MAX;
    uint64_t index_bytes = (uint64_t)xf_gauge_read(&writer->room->index->bytes);
    return (size_t)xf_span(index_bytes, writer->room->max_footprint);
}

/* One try at adding `size` to the footprint. If nothing can go, the rest is entries that are still
 * being prepared, and the limit gives way. */
static bool reserve_or_shrink(xf_writer *writer, size_t size) {
    xf_chunks *chunks = &writer->room->chunks;
    return xf_chunks_reserve(chunks, size, footprint_limit(writer)) ||
           (!shrink(writer) && xf_chunks_reserve(chunks, size, SIZE_MAX));
}

void xf_writer_admit_chunk(xf_writer *writer, xf_chunk *chunk) {
    while (!reserve_or_shrink(writer, chunk->size))
        continue;
    chunk->generation = writer->room->chunks.generation;
}

xf_chunk *xf_writer_new_chunk(xf_writer *writer, size_t size, bool shared) {
    xf_chunks *chunks = &writer->room->chunks;
    compact_if_sparse(writer, most_wasteful_partition(writer));
    xf_writer_finish(writer);
    do {
        xf_chunk *spare = xf_chunks_reuse(chunks, size, shared);
        if (spare)
            return spare;
    } while (!reserve_or_shrink(writer, size));
    return xf_chunks_allocate(chunks, size, shared);
}

#include "backends/memory/room.h"

#include "base/record.h"
#include "base/reserved.h"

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

    LINES_AHEAD = 4, /* of an entry that is about to be evicted */

    TICK = 16, /* of the clock. A stamp's lower bits count the laps that are left */
    MOST_WEIGHT = TICK - 1,
    LEAST_COST_US = 100, /* shorter times are noise */
    COSTS_KEPT = 4096,
    DELTA_US_OFFSET = 12, /* in a record */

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

/* ---- Tags ---- */

typedef struct tag_check {
    uint64_t hard;
    bool keeps, keeps_proven; /* whether the key counts as used: any key, or one in a main queue */
} tag_check;

static bool has_nonce(xf_entry *key, void *arg) {
    const tag_check *check = arg;
    if (key->record_size < XF_RECORD_OVERHEAD + sizeof check->hard ||
        xf_record_field(xf_entry_record(key), XFETCH_RECORD_HEADER_SIZE, 8) != check->hard)
        return false;
    bool keeps = check->keeps || (check->keeps_proven && xf_entry_place(key) == XF_MAIN);
    if (keeps && xf_entry_uses(key) < XF_MAX_USES)
        xf_entry_set_uses(key, XF_MAX_USES);
    return true;
}

/* Whether the key of each of a record's tags is there, with the record's nonce. */
static XF_NOINLINE bool check_tags(xf_index *index, const void *record, size_t size,
                                   tag_check check) {
    xf_record_tags tags = xf_record_find_tags(record, xf_record_value_size(record, size, false));
    for (size_t i = 0; i < tags.count; i++) {
        xf_record_tag tag = xf_record_tag_at(tags, i);
        char name[XF_RESERVED_KEY_SIZE];
        xf_reserved_name(XF_KEY_TAG, tag.hash, name);
        check.hard = tag.hard;
        uint64_t hash = xf_hash(&index->hasher, name, sizeof name);
        if (!xf_index_visit(index, hash, name, sizeof name, has_nonce, &check))
            return false;
    }
    return true;
}

static bool has_lost_a_tag(void *index, const void *record, size_t size) {
    return !check_tags(index, record, size, (tag_check){0});
}

/* Hits do not read the keys of a value's tags, so the value keeps them for as long as it is kept
 * itself: when it comes, and for each further lap. Returns false if it is void. */
static inline bool keep_tags(xf_room *room, xf_entry *entry, const void *record, bool all) {
    return XF_LIKELY(xf_record_is_plain(record)) || !room->has_tag_keys ||
           check_tags(&room->commons.index, record, entry->record_size,
                      (tag_check){.keeps = all, .keeps_proven = true});
}

void xf_room_doubt(xf_room *room) {
    for (unsigned i = 0; room->commons.is_void && i < room->partition_count; i++)
        if (!atomic_load(&room->partitions[i].doubted))
            atomic_store(&room->partitions[i].doubted, true);
}

/* ---- Partitions ---- */

static void start_empty(xf_room *room) {
    atomic_init(&room->bytes, 0);
    atomic_init(&room->entries, 0);
    xf_chunks_forget(&room->commons.chunks);
    for (unsigned i = 0; i < room->partition_count; i++) {
        xf_partition_init(&room->partitions[i], &room->commons, i);
        room->partitions[i].mean_cost_us = LEAST_COST_US;
        xf_gauge_set(&room->partitions[i].sweep_credit, MOST_CREDIT);
    }
}

bool xf_room_init(xf_room *room, const xfetch_config *config, const xf_hasher *hasher) {
    uint64_t bytes = xf_min(config->memory_bytes, UNBOUNDED);
    uint64_t entries =
        config->memory_entries ? xf_min(config->memory_entries, UNBOUNDED) : UNBOUNDED;
    uint64_t affordable = xf_min(bytes / BYTES_PER_PARTITION, entries / ENTRIES_PER_PARTITION);
    room->partition_count = (unsigned)xf_max(xf_min(affordable, MOST_PARTITIONS), 1);
    room->max = (xf_load){(int64_t)bytes, (int64_t)entries};
    room->max_footprint = (size_t)xf_min(bytes + bytes / SLACK_SHARE + LEAST_SLACK, SIZE_MAX);

    xf_commons *commons = &room->commons;
    xf_allocator allocator = xf_allocator_of(config);
    xf_pins *pins = commons->pins = xf_alloc_lines(&allocator, sizeof *pins);
    if (!pins)
        return false;
    pins->owner = (xf_owner){allocator, 1};
    room->partitions = xf_alloc_lines(&allocator, room->partition_count * sizeof(xf_partition));
    if (!room->partitions || !xf_index_init(&commons->index, hasher, &pins->owner.allocator)) {
        xf_free_lines(&allocator, room->partitions);
        xf_owner_release(&pins->owner);
        return false;
    }
    xf_chunks_init(&commons->chunks, config, &pins->owner.allocator);
    if (!commons->chunks.separate)
        commons->max_retired_bytes =
            (size_t)xf_min(bytes / RETIRED_SHARE / room->partition_count, MOST_RETIRED_BYTES);
    room->has_tag_keys = config->tags && !config->backend;
    if (room->has_tag_keys) {
        commons->is_void = has_lost_a_tag;
        commons->arg = &commons->index;
    }
    start_empty(room);
    return true;
}

/* A thread of the parent may have been halfway through anything, so its entries are left as they
 * are, in pages that stay shared. Inherited values go on using the slots, which must stay too. */
void xf_room_forget(xf_room *room) {
    xf_pins *pins = room->commons.pins;
    atomic_fetch_add(&pins->owner.references, 1);
    for (unsigned lane = 0; lane < XF_LANES; lane++)
        atomic_store(&pins->lane[lane].slots[XF_SPARE_SLOT], NULL);
    xf_index_forget(&room->commons.index);
    start_empty(room);
}

void xf_room_destroy(xf_room *room) {
    xf_owner *owner = &room->commons.pins->owner;
    for (unsigned i = 0; i < atomic_load(&room->partitions_in_use); i++)
        xf_partition_destroy(&room->partitions[i]);
    while (xf_chunks_free_spare(&room->commons.chunks))
        continue;
    xf_free_lines(&owner->allocator, room->partitions);
    xf_index_destroy(&room->commons.index);
    xf_owner_release(owner);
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

XF_NOINLINE xf_partition *xf_room_assign_partition(xf_room *room, unsigned lane) {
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

static void add_credit(xf_writer *writer, int64_t credit) {
    xf_gauge *account = &writer->home->sweep_credit;
    xf_gauge_set(account, lesser(xf_gauge_read(account) + credit, MOST_CREDIT));
}

/* Returns the credit that it has earned, which may be negative. */
static int64_t sweep_step(xf_writer *writer, xf_partition *partition) {
    xf_writer_lock(writer, partition);
    int64_t looks = 0, fruitful = 0;
    while (looks < LOOKS_PER_SWEEP && xf_partition_may_have_dead(partition, writer->now_ns))
        looks += 1 + xf_partition_sweep(partition, writer->now_ns, &writer->change, &fruitful);
    compact_if_sparse(writer, partition);
    return fruitful * CREDIT_PER_DEAD - looks;
}

static XF_NOINLINE bool sweep_partition(xf_writer *writer, xf_partition *partition) {
    if (xf_gauge_read(&writer->home->sweep_credit) <= 0)
        return false;
    add_credit(writer, sweep_step(writer, partition));
    return true;
}

void xf_writer_sweep(xf_writer *writer) {
    for (xf_partition *partition = writer->room->partitions;
         partition < end_of_partitions(writer->room); partition++)
        for (int64_t credit = MOST_CREDIT;
             credit > 0 && xf_partition_may_have_dead(partition, writer->now_ns);
             xf_writer_finish(writer))
            credit = lesser(credit + sweep_step(writer, partition), MOST_CREDIT);
}

/* Looks through a chunk that may have dead entries. Returns false without one, or any credit. */
static inline bool sweep(xf_writer *writer) {
    xf_partition *end = end_of_partitions(writer->room);
    for (xf_partition *partition = writer->room->partitions; partition < end; partition++)
        if (XF_UNLIKELY(xf_partition_may_have_dead(partition, writer->now_ns)))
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
        int64_t age =
            (uint32_t)(clock - (uint32_t)xf_gauge_read(&queue->first_stamp) / TICK * TICK);
        if (partition == writer->home)
            age += age / 4 + 2 * TICK;
        if (age > greatest_age) {
            greatest_age = age;
            found.oldest = partition;
        }
    }
    return found;
}

static uint64_t cost_us(const void *record) {
    return xf_max(xf_record_field(record, DELTA_US_OFFSET, 4), LEAST_COST_US);
}

/* Adds a partition's latest costs to those of the store, of which the older ones fade. */
static void pool_costs(xf_room *room, xf_partition *partition) {
    int64_t sum_us = xf_gauge_read(&room->cost_us) + (int64_t)partition->cost_us;
    int64_t count = xf_gauge_read(&room->costs) + (int64_t)partition->costs;
    for (; count > COSTS_KEPT; count /= 2)
        sum_us /= 2;
    xf_gauge_set(&room->cost_us, sum_us);
    xf_gauge_set(&room->costs, count);
    partition->cost_us = partition->costs = 0;
    partition->mean_cost_us =
        count ? xf_max((uint64_t)(sum_us / count), LEAST_COST_US) : UINT32_MAX;
}

/* How many times the mean a cost is, from 1 to MOST_WEIGHT. */
static inline unsigned weight_of(const xf_partition *partition, uint64_t cost) {
    if (XF_LIKELY(cost < 2 * partition->mean_cost_us))
        return 1;
    return (unsigned)xf_min(cost / partition->mean_cost_us, MOST_WEIGHT);
}

/* The laps that an entry at the head of its queue has before it, for which it may spend a use. */
static inline unsigned take_laps(const xf_partition *partition, xf_block_place place,
                                 xf_entry *entry) {
    unsigned uses = xf_entry_uses(entry), laps = entry->stamp % TICK;
    unsigned weight = weight_of(partition, cost_us(xf_entry_record(entry)));
    if (place == XF_SMALL) {
        if (uses == 0)
            return weight - 1;
        xf_entry_set_uses(entry, 0);
    } else if (laps > 0 || uses == 0) {
        return laps;
    } else {
        xf_entry_set_uses(entry, uses - 1);
    }
    return weight;
}

/* Locks the partition that should give up entries, and grants it some turns. Returns false if no
 * partition has any. `by_count` says which bound is pressing. */
static XF_NOINLINE bool choose_queue(xf_writer *writer, bool by_count) {
    /* A little ahead, so that an entry that is stamped during the survey does not seem ancient. */
    uint32_t clock = atomic_fetch_add(&writer->room->clock, TICK) + MOST_PARTITIONS * TICK;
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
    pool_costs(writer->room, partition);
    partition->turn_queue = from_small ? XF_SMALL : XF_MAIN;
    partition->turns = lesser(entries / ENTRIES_PER_TURN + 1, MOST_TURNS);
    return true;
}

/* The oldest entries are the coldest memory there is, so fetch what the next evictions need. A new
 * entry will then be written over the old one, and the next lock waits for those writes. */
static inline void fetch_ahead(const xf_index *index, xf_queue *queue) {
    if (xf_list_empty(&queue->entries))
        return;
    xf_entry *next = xf_queue_first(queue);
    for (size_t line = 0; line < LINES_AHEAD; line++)
        xf_prefetch_to_write((char *)next->link.next + line * XF_CACHE_LINE);
    uint64_t hash = queue->first_hash = xf_index_hash(index, next);
    queue->hashed = true;
    xf_index_prefetch(index, hash);
}

/* Evicts the entry least worth keeping. Returns false if there is none. */
static bool evict(xf_writer *writer, bool by_count) {
    xf_room *room = writer->room;
    for (unsigned looks = 1;; looks++) {
        if ((!writer->locked || writer->locked->turns == 0) && !choose_queue(writer, by_count))
            return false;
        xf_partition *partition = writer->locked;
        xf_block_place place = partition->turn_queue;
        xf_queue *queue = xf_partition_queue(partition, place);
        if (xf_list_empty(&queue->entries)) {
            partition->turns = 0;
            continue;
        }
        partition->turns--;
        xf_entry *oldest = xf_queue_first(queue);
        if (XF_UNLIKELY(oldest == writer->added)) {
            /* Another writer may have moved it to a queue where the survey would pick it. */
            if (looks >= 2 * MOST_LOOKS)
                return false;
            xf_partition_requeue(partition, oldest, place, atomic_load(&room->clock));
            continue;
        }
        unsigned laps = looks < MOST_LOOKS ? take_laps(partition, place, oldest) : 0;
        if (laps == 0 || !keep_tags(room, oldest, xf_entry_record(oldest), true)) {
            uint64_t hash = XF_LIKELY(queue->hashed) ? queue->first_hash
                                                     : xf_index_hash(&room->commons.index, oldest);
            xf_partition_evict(partition, oldest, hash, place == XF_SMALL, &writer->change);
            fetch_ahead(&room->commons.index, queue);
            return true;
        }
        xf_partition_requeue(partition, oldest, XF_MAIN, atomic_load(&room->clock) + laps - 1);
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
    xf_writer_lock(writer, xf_room_partition_of(writer->room, entry));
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
static inline void make_room(xf_writer *writer) {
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
        } else if (XF_LIKELY(change->entries == 0 && change->bytes == 0)) {
            unlock(writer);
            return;
        } else if (settle(&room->entries, &change->entries, room->max.entries) &&
                   settle(&room->bytes, &change->bytes, room->max.bytes)) {
            break;
        }
    }
    xf_writer_finish(writer);
}

/* A replacement keeps the standing that its key has earned. */
static inline void enqueue(xf_writer *writer, xf_arrival arrival, const xf_put *put) {
    xf_room *room = writer->room;
    xf_partition *home = writer->home;
    xf_entry *entry = arrival.entry;
    bool proven = put->remembered;
    if (put->replaced) {
        proven = xf_entry_place(put->replaced) == XF_MAIN;
        xf_entry_set_uses(entry, xf_entry_uses(put->replaced));
    }
    size_t size = arrival.size;
    writer->added = entry;
    writer->added_queue = proven ? XF_MAIN : XF_SMALL;
    writer->added_bytes = (int64_t)size;
    writer->change.bytes += xf_room_is_large(room, size) ? 0 : (int64_t)size;
    writer->change.entries++;
    uint64_t cost = cost_us(arrival.record);
    unsigned laps = weight_of(home, cost) - 1;
    home->cost_us += cost;
    home->costs++;
    keep_tags(room, entry, arrival.record, proven || laps > 0);
    xf_partition_add(home, entry, arrival.record, size, proven ? XF_MAIN : XF_SMALL,
                     atomic_load(&room->clock) + laps);
}

bool xf_writer_publish(xf_writer *writer, uint64_t hash, xf_arrival arrival, const xf_entry *only) {
    xf_gauge_set(&writer->home->now_ns, (int64_t)writer->now_ns);
    xf_put put;
    bool stored = xf_index_put(&writer->room->commons.index, hash, arrival.entry, only, &put);
    writer->change.bytes += (int64_t)put.grown;
    if (XF_UNLIKELY(!stored)) {
        xf_writer_discard(writer, arrival.entry);
        return false;
    }
    enqueue(writer, arrival, &put);
    if (put.replaced)
        xf_writer_retire(writer, put.replaced);
    make_room(writer);
    return true;
}

XF_NOINLINE void xf_writer_discard(xf_writer *writer, xf_entry *entry) {
    if (xf_room_is_large(writer->room, xf_entry_size(entry)))
        writer->change.bytes -= (int64_t)xf_entry_size(entry);
    xf_writer_lock(writer, xf_room_partition_of(writer->room, entry));
    xf_partition_retire(writer->locked, entry);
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
    xf_chunks *chunks = &writer->room->commons.chunks;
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
    if (writer->room->commons.chunks.separate)
        return SIZE_MAX;
    uint64_t index_bytes = (uint64_t)xf_gauge_read(&writer->room->commons.index.bytes);
    return (size_t)xf_span(index_bytes, writer->room->max_footprint);
}

/* One try at adding `size` to the footprint. If nothing can go, the rest is entries that are still
 * being prepared, and the limit gives way. */
static bool reserve_or_shrink(xf_writer *writer, size_t size) {
    xf_chunks *chunks = &writer->room->commons.chunks;
    return xf_chunks_reserve(chunks, size, footprint_limit(writer)) ||
           (!shrink(writer) && xf_chunks_reserve(chunks, size, SIZE_MAX));
}

void xf_writer_admit_chunk(xf_writer *writer, xf_chunk *chunk) {
    while (!reserve_or_shrink(writer, chunk->size))
        continue;
    chunk->generation = writer->room->commons.chunks.generation;
}

xf_chunk *xf_writer_new_chunk(xf_writer *writer, size_t size, bool shared) {
    xf_chunks *chunks = &writer->room->commons.chunks;
    compact_if_sparse(writer, most_wasteful_partition(writer));
    xf_writer_finish(writer);
    do {
        xf_chunk *spare = xf_chunks_reuse(chunks, size, shared);
        if (spare)
            return spare;
    } while (!reserve_or_shrink(writer, size));
    return xf_chunks_allocate(chunks, size, shared);
}

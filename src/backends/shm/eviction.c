#include "backends/shm/eviction.h"

#include "backends/shm/lease.h"
#include "base/clock.h"

enum {
    MARGIN_SHARE = 64, /* the margin is one part in this many of the ring */
    /* A write may move this many words for each of its own, and a few more, to save entries. At
     * that rate the tail gets through half a ring of live entries before the margin is used up. */
    MOVES_PER_WORD = 32,
    MOVES_PER_WRITE = 4096,
    SEVERAL_LEASES = 2 /* in a bucket */
};

/* One writer's pass over the tail. */
typedef struct sweep {
    xf_shm_writer *writer;
    uint64_t goal;        /* free words to reach */
    uint64_t moves;       /* words that may still be moved */
    uint64_t lease_moves; /* and after those, words of held leases */
} sweep;

static bool is_dead(const xf_shm_writer *writer, const xf_shm_entry *entry) {
    return (entry->end_ns & ~XF_ENTRY_GROWS) <= writer->now_ns ||
           xf_shm_index_is_void(writer->region, entry);
}

static bool is_held(const xf_shm_writer *writer, const xf_shm_item *item) {
    return xf_shm_lease_holder(writer->region, item, writer->now_ns) != 0;
}

static void drop(xf_shm_writer *writer, const xf_shm_item *item) {
    if ((item->value & XF_SLOT_RECORD) && !is_dead(writer, &item->entry))
        writer->evictions++;
    xf_shm_index_remove(writer->region, item);
}

/* Whether the live entry at the tail gets another lap. If so, this pays for it. */
static bool earns_lap(sweep *pass, xf_shm_item *item, uint64_t words) {
    const xf_region *region = pass->writer->region;
    if (is_dead(pass->writer, &item->entry) || words > xf_ring_free_words(region))
        return false;
    bool held = is_held(pass->writer, item);
    if (pass->moves == 0) {
        if (!held || pass->lease_moves == 0)
            return false;
        pass->lease_moves = xf_span(words, pass->lease_moves);
        return true;
    }
    bool roomy = xf_shm_load(&region->header->live_words) <= (region->ring_words - pass->goal) / 2;
    if (!held && !roomy) {
        if ((item->value & XF_SLOT_USES) == 0)
            return false;
        item->value--;
    }
    pass->moves = xf_span(words, pass->moves);
    return true;
}

/* Returns false if there is no entry at the tail, which is damage. */
static bool advance_tail(sweep *pass) {
    const xf_region *region = pass->writer->region;
    xf_shm_header *header = region->header;
    uint64_t tail = xf_shm_load(&header->tail);
    xf_shm_item item;
    if (!xf_ring_entry(region, tail % region->ring_words, &item.entry) ||
        item.entry.position != tail)
        return false;
    uint64_t words = xf_shm_entry_words(item.entry.key_size, item.entry.size);
    if (tail + words > xf_shm_load(&header->head))
        return false;

    if (xf_shm_index_find_slot(region, &item)) {
        if (earns_lap(pass, &item, words)) {
            xf_ring_append_again(region, &item.entry, item.entry.size);
            xf_shm_index_point(item.slot, &item.entry,
                               item.value & (XF_SLOT_RECORD | XF_SLOT_LEASE | XF_SLOT_USES));
            if (words > region->ring_words / MARGIN_SHARE)
                xf_shm_store(&header->largest_end, xf_shm_load(&header->head));
        } else {
            drop(pass->writer, &item);
        }
    }
    xf_shm_publish(&header->tail, tail + words);
    xf_shm_note_progress(region);
    return true;
}

/* An entry is copied before its old words are freed, so the largest must always fit in what is
 * free. Returns how much that is, counting one of `words` that is about to be appended. */
static uint64_t words_to_keep_free(const xf_region *region, uint64_t words, uint64_t margin) {
    xf_shm_header *header = region->header;
    uint64_t largest = xf_shm_load(&header->largest);
    if (xf_shm_load(&header->tail) >= xf_shm_load(&header->largest_end))
        largest = 0;
    if (words > margin)
        largest = xf_max(largest, words);
    xf_shm_store(&header->largest, largest);
    return xf_min(xf_max(largest, margin), xf_ring_most_words(region));
}

/* The goal is a margin beyond what is needed, so that a long run of entries worth keeping is moved
 * a little by each write. Only a write that runs out of both moves and margin drops such entries.
 * If leases fill the ring, they go too, a margin at a time, so that the next writes are quick. */
void xf_shm_make_room(xf_shm_writer *writer, uint64_t words) {
    const xf_region *region = writer->region;
    uint64_t margin = region->ring_words / MARGIN_SHARE;
    uint64_t needed = words + words_to_keep_free(region, words, margin);
    sweep pass = {.writer = writer,
                  .goal = needed + margin,
                  .moves = words * MOVES_PER_WORD + MOVES_PER_WRITE,
                  .lease_moves = region->ring_words * 3 / 10};
    while (xf_ring_free_words(region) < (pass.moves || !pass.lease_moves ? pass.goal : needed)) {
        if (!advance_tail(&pass)) {
            xf_shm_wipe(writer);
            break;
        }
    }
    if (words > margin)
        xf_shm_store(&region->header->largest_end, xf_shm_load(&region->header->head) + words);
}

/* Orders the entries of full buckets: the dead first, held leases last, and otherwise the least
 * used, oldest first. It reads `item->entry`. */
static uint64_t worth(const xf_shm_writer *writer, xf_shm_item *item) {
    const xf_region *region = writer->region;
    item->entry = (xf_shm_entry){0};
    if (!xf_ring_entry(region, item->value >> XF_SLOT_OFFSET_SHIFT, &item->entry))
        return 0;
    uint64_t age = xf_shm_load(&region->header->head) - item->entry.position;
    if (age > region->ring_words || is_dead(writer, &item->entry))
        return 0;
    uint64_t laps = is_held(writer, item) ? XF_SLOT_USES + 1 : item->value & XF_SLOT_USES;
    return (laps + 1) * region->ring_words - age + 1;
}

static unsigned count_leases(const xf_shm_word *bucket) {
    unsigned count = 0;
    for (unsigned i = 0; i < XF_SHM_BUCKET_SLOTS; i++)
        count += (xf_shm_load(&bucket[i]) & XF_SLOT_LEASE) != 0;
    return count;
}

/* Leases that fell at random would now and then fill both buckets of some key, whose record would
 * push one out. So a new lease avoids a bucket that has several, if the other has fewer. */
static void spread_leases(xf_shm_word *buckets[2]) {
    unsigned first = count_leases(buckets[0]), second = count_leases(buckets[1]);
    if (first > second && first >= SEVERAL_LEASES)
        buckets[0] = buckets[1];
    else if (second > first && second >= SEVERAL_LEASES)
        buckets[1] = buckets[0];
}

xf_shm_word *xf_shm_free_slot(xf_shm_writer *writer, uint64_t hash, unsigned kind) {
    xf_shm_word *buckets[] = {xf_shm_index_bucket(writer->region, hash, 0),
                              xf_shm_index_bucket(writer->region, hash, 1)};
    if (kind == XF_SLOT_LEASE)
        spread_leases(buckets);
    xf_shm_word *slots[2 * XF_SHM_BUCKET_SLOTS];
    const unsigned count = sizeof slots / sizeof *slots;
    for (unsigned i = 0; i < count; i++) {
        slots[i] = buckets[i / XF_SHM_BUCKET_SLOTS] + i % XF_SHM_BUCKET_SLOTS;
        if (xf_shm_load(slots[i]) == 0)
            return slots[i];
    }

    xf_shm_item victim = {0};
    uint64_t least = UINT64_MAX;
    for (unsigned i = 0; i < count && least > 0; i++) {
        xf_shm_item item = {.slot = slots[i], .value = xf_shm_load(slots[i])};
        uint64_t its = worth(writer, &item);
        if (its < least) {
            least = its;
            victim = item;
        }
    }
    drop(writer, &victim);
    return victim.slot;
}

#include "backends/shm/eviction.h"

#include "base/record.h"
#include "base/reserved.h"

enum {
    MARGIN_SHARE = 64, /* the margin is one part in this many of the ring */
    /* The ring has room while one part in this many is not live. A write then moves 15 words for
     * each of its own at worst, on average. */
    ROOM_SHARE = 16,
    /* For so many words of the ring, a page of the journal is kept. They take half of that room. */
    WORDS_PER_PAGE = 2 * ROOM_SHARE * (XF_JOURNAL_PAGE + XF_JOURNAL_PAGE / 8),
    /* A write may move this many words for each of its own, and a few more, and sweep as many. At
     * that rate either gets through the whole ring before half of the margin is used up. */
    WORK_PER_WORD = 2 * MARGIN_SHARE,
    WORK_PER_WRITE = 4096,
    REST_NS_PER_RECORD = 2000, /* between sweeps, and at least a second */
    SEVERAL_LEASES = 2,        /* in a bucket */
    CROWDED_BUCKET = 4
};

/* ---- Tags ---- */

static uint64_t body_word(const xf_region *region, const xf_shm_entry *entry, uint64_t index) {
    return xf_little_endian(xf_shm_load(xf_ring_word(region, xf_ring_body(region, entry), index)));
}

/* Where a record's tags lie, in words of its body. */
typedef struct tag_words {
    uint64_t at, end;
} tag_words;

/* As xf_record_find_tags, for a record that may wrap around the ring and has not been verified. */
static tag_words find_tags(const xf_region *region, const xf_shm_entry *entry) {
    uint64_t words = entry->size / XF_SHM_WORD;
    if (!xf_shm_load(&region->header->has_tags) || entry->size < XF_RECORD_OVERHEAD ||
        (uint8_t)body_word(region, entry, 0) != XF_RECORD_SECTIONED)
        return (tag_words){0};
    uint64_t value_size = body_word(region, entry, words - 2) >> 32;
    for (uint64_t at = xf_shm_words(XF_RECORD_OVERHEAD + value_size); at < words - 2;) {
        uint64_t section = body_word(region, entry, at++), end = at + xf_shm_words(section >> 32);
        if ((uint16_t)section == XF_RECORD_SECTION_TAGS && end <= words - 2)
            return (tag_words){at, end};
        at = end;
    }
    return (tag_words){0};
}

/* Returns false if the entry is a record that one of its tags has killed. It counts `uses` for the
 * key of each tag that has fewer. */
static bool visit_tags(const xf_region *region, const xf_shm_entry *entry, uint64_t uses) {
    const uint64_t step = XF_RECORD_TAG_SIZE / XF_SHM_WORD;
    for (tag_words tags = find_tags(region, entry); tags.at + step <= tags.end; tags.at += step) {
        char name[XF_RESERVED_KEY_SIZE];
        xf_reserved_name(XF_KEY_TAG, body_word(region, entry, tags.at) | 1, name);
        xf_shm_key key = xf_shm_key_of(region, name, sizeof name);
        xf_shm_item tag;
        if (!xf_shm_index_find(region, &key, XF_SLOT_RECORD, &tag) ||
            body_word(region, &tag.entry, XFETCH_RECORD_HEADER_SIZE / XF_SHM_WORD) !=
                body_word(region, entry, tags.at + 1))
            return false;
        if ((tag.value & XF_SLOT_USES) < uses)
            xf_shm_publish(tag.slot, (tag.value & ~(uint64_t)XF_SLOT_USES) | uses);
    }
    return true;
}

/* `has_tags` spares other regions the search. It also protects the values of a backend that wraps
 * this one and renames its keys, whose tags could not be found here. */
void xf_shm_note_tags(const xf_region *region, const xf_shm_key *key, const xf_shm_entry *stored) {
    uint64_t number;
    if (xf_reserved_number(key->data, key->size, XF_KEY_JOURNAL_PAGE, &number)) {
        xf_shm_store(&region->header->newest_page, number);
    } else if (xf_reserved_number(key->data, key->size, XF_KEY_TAG, &number)) {
        xf_shm_store(&region->header->has_tags, 1);
        if (!stored)
            xf_shm_store(&region->header->tag_died, 1);
    } else if (stored) {
        visit_tags(region, stored, 1);
    }
}

/* ---- The dead ---- */

static bool is_dead(const xf_shm_writer *writer, const xf_shm_item *item) {
    const xf_shm_entry *entry = &item->entry;
    return (entry->end_ns & ~XF_ENTRY_GROWS) <= writer->now_ns ||
           xf_shm_index_is_void(writer->region, entry) ||
           (item->value & XF_SLOT_RECORD && !visit_tags(writer->region, entry, 0));
}

static bool is_held(const xf_shm_writer *writer, const xf_shm_item *item) {
    xf_lease_state state = xf_shm_lease_read(writer->region, item).state;
    return state.token && writer->now_ns < state.lease_end_ns;
}

static void drop(xf_shm_writer *writer, const xf_shm_item *item) {
    xf_shm_word *rest = &writer->region->header->sweep_rest;
    xf_shm_store(rest, xf_span(xf_shm_words_of(&item->entry), xf_shm_load(rest)));
    uint64_t number;
    if ((item->value & XF_SLOT_RECORD) && !is_dead(writer, item) &&
        !xf_shm_is_page(writer->region, &item->entry, &number))
        writer->evictions++;
    xf_shm_index_remove(writer->region, item);
}

static bool is_sweeping(const xf_shm_header *header) {
    return xf_shm_load(&header->sweep_at) < xf_shm_load(&header->sweep_end);
}

bool xf_shm_sweep_is_due(const xf_region *region, uint64_t now_ns) {
    const xf_shm_header *header = region->header;
    uint64_t rest_ns = xf_max(XF_SECOND, xf_shm_load(&header->records) * REST_NS_PER_RECORD);
    return is_sweeping(header) || xf_distance(xf_shm_load(&header->swept_ns), now_ns) >= rest_ns;
}

static void begin_sweep(const xf_shm_writer *writer) {
    xf_shm_header *header = writer->region->header;
    xf_shm_store(&header->sweep_at, xf_shm_load(&header->tail));
    xf_shm_store(&header->sweep_end, xf_shm_load(&header->head));
    xf_shm_store(&header->swept_ns, writer->now_ns);
    /* Looking up tags is worth its cost only where room may soon be short. */
    bool tags = xf_shm_load(&header->live_words) > writer->region->ring_words / 4;
    xf_shm_store(&header->sweeps_tags, tags);
    if (tags)
        xf_shm_store(&header->tag_died, 0);
}

/* A lapsed token stays, since its holder may still commit. */
void xf_shm_sweep(xf_shm_writer *writer, uint64_t words) {
    const xf_region *region = writer->region;
    xf_shm_header *header = region->header;
    if (!is_sweeping(header) && xf_shm_sweep_is_due(region, writer->now_ns))
        begin_sweep(writer);
    uint64_t at = xf_max(xf_shm_load(&header->sweep_at), xf_shm_load(&header->tail));
    uint64_t end = xf_shm_load(&header->sweep_end);
    for (uint64_t stop = at + xf_min(words, xf_span(at, end)); at < stop;) {
        /* Until its slot has been found, it counts as a record if tags are to be looked up. */
        xf_shm_item item = {.value = xf_shm_load(&header->sweeps_tags) ? XF_SLOT_RECORD : 0};
        if (!xf_ring_entry_at(region, at, &item.entry)) {
            at = end;
            break;
        }
        at += xf_shm_words_of(&item.entry);
        if (is_dead(writer, &item) && xf_shm_index_find_slot(region, &item) &&
            is_dead(writer, &item) && !xf_shm_lease_read(region, &item).state.token)
            drop(writer, &item);
        xf_shm_note_progress(region);
    }
    xf_shm_store(&header->sweep_at, at);
}

/* Sweeps a region that has no room, and returns whether there is more to sweep. Tags may die all
 * the time, so they begin a sweep only once for each sixteenth of the ring that is dropped. */
static bool sweep_for_room(xf_shm_writer *writer, uint64_t words) {
    xf_shm_header *header = writer->region->header;
    if (xf_shm_load(&header->tag_died) && !is_sweeping(header) &&
        !xf_shm_load(&header->sweep_rest)) {
        begin_sweep(writer);
        xf_shm_store(&header->sweep_rest, writer->region->ring_words / ROOM_SHARE);
    }
    xf_shm_sweep(writer, words);
    return is_sweeping(header);
}

/* ---- Room in the ring ---- */

/* One writer's pass over the tail. */
typedef struct tail_pass {
    xf_shm_writer *writer;
    uint64_t needed;      /* free words that the write must have */
    uint64_t most_live;   /* words, for the ring to have room */
    uint64_t work;        /* words that may still be moved, or dropped beyond those needed */
    uint64_t lease_moves; /* and after those, words of held leases */
} tail_pass;

static bool has_room(const tail_pass *pass) {
    const xf_shm_header *header = pass->writer->region->header;
    uint64_t pages = xf_shm_load(&header->page_words[0]) + xf_shm_load(&header->page_words[1]);
    return xf_shm_load(&header->live_words) <= pass->most_live + pages;
}

/* The page after the last to be written counts as new, since a slow writer may have been last. */
static bool is_new_page(const xf_region *region, uint64_t number) {
    return (xf_shm_load(&region->header->newest_page) + 1 - number) % XF_JOURNAL_PAGES <=
           1 + region->ring_words / WORDS_PER_PAGE;
}

/* Whether the live entry at the tail gets another lap. If so, this pays for it. */
static bool earns_lap(tail_pass *pass, xf_shm_item *item, uint64_t words) {
    const xf_region *region = pass->writer->region;
    if (is_dead(pass->writer, item) || words > xf_ring_free_words(region))
        return false;
    bool held = is_held(pass->writer, item);
    uint64_t number;
    if (xf_shm_is_page(region, &item->entry, &number)) {
        held = is_new_page(region, number);
        if (!held && xf_shm_load(&region->header->live_words) > pass->most_live)
            return false;
    }
    if (pass->work == 0) {
        if (!held || pass->lease_moves == 0)
            return false;
        pass->lease_moves = xf_span(words, pass->lease_moves);
        return true;
    }
    if (!held && !has_room(pass)) {
        if ((item->value & XF_SLOT_USES) == 0)
            return false;
        item->value--;
    }
    pass->work = xf_span(words, pass->work);
    return true;
}

/* A record's tags get one use more than it has, so that they outlast it. Hits do not see to that,
 * since one on a near copy reads no tags. */
static void give_lap(const xf_region *region, xf_shm_item *item) {
    xf_shm_index_move(region, item);
    if (xf_shm_words_of(&item->entry) > region->ring_words / MARGIN_SHARE)
        xf_shm_store(&region->header->largest_end, xf_shm_load(&region->header->head));
    if (item->value & XF_SLOT_RECORD)
        visit_tags(region, &item->entry, xf_min((item->value & XF_SLOT_USES) + 1, XF_SLOT_USES));
}

static bool advance_tail(tail_pass *pass) {
    const xf_region *region = pass->writer->region;
    uint64_t tail = xf_shm_load(&region->header->tail);
    xf_shm_item item;
    if (!xf_ring_entry_at(region, tail, &item.entry))
        return false;
    uint64_t words = xf_shm_words_of(&item.entry);
    bool ends_lap = item.entry.offset + words >= region->ring_words;
    if (xf_shm_index_find_slot(region, &item)) {
        if (earns_lap(pass, &item, words)) {
            give_lap(region, &item);
        } else {
            drop(pass->writer, &item);
            if (xf_ring_free_words(region) >= pass->needed)
                pass->work = xf_span(words, pass->work);
        }
    }
    if (ends_lap)
        xf_shm_store(&region->header->page_words[tail / region->ring_words % 2], 0);
    xf_shm_publish(&region->header->tail, tail + words);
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
 * a little by each write. Only a write that runs out of both work and margin drops such entries.
 * Half of the margin is lent to a sweep, so that it finds the dead before any other entry goes.
 * If leases fill the ring, they go too, a margin at a time, so that the next writes are quick. */
void xf_shm_make_room(xf_shm_writer *writer, uint64_t words) {
    const xf_region *region = writer->region;
    uint64_t margin = region->ring_words / MARGIN_SHARE;
    uint64_t needed = words + words_to_keep_free(region, words, margin), goal = needed + margin;
    tail_pass pass = {.writer = writer,
                      .needed = needed,
                      .most_live = (region->ring_words - goal) / ROOM_SHARE * (ROOM_SHARE - 1),
                      .work = words * WORK_PER_WORD + WORK_PER_WRITE,
                      .lease_moves = region->ring_words * 3 / 10};
    if (xf_ring_free_words(region) < goal && !has_room(&pass) && sweep_for_room(writer, pass.work))
        goal -= margin / 2;
    while (xf_ring_free_words(region) < (pass.work || !pass.lease_moves ? goal : needed)) {
        if (!advance_tail(&pass)) {
            xf_shm_index_wipe(writer);
            break;
        }
    }
    if (words > margin)
        xf_shm_store(&region->header->largest_end, xf_shm_load(&region->header->head) + words);
}

/* ---- Room in the index ---- */

/* Orders the entries of full buckets: the dead first, held leases last, and otherwise the least
 * used, oldest first. It reads `item->entry`. */
static uint64_t worth(const xf_shm_writer *writer, xf_shm_item *item) {
    const xf_region *region = writer->region;
    item->entry = (xf_shm_entry){0};
    if (!xf_ring_entry(region, item->value >> XF_SLOT_OFFSET_SHIFT, &item->entry))
        return 0;
    uint64_t age = xf_shm_load(&region->header->head) - item->entry.position;
    if (age > region->ring_words || is_dead(writer, item))
        return 0;
    uint64_t laps = is_held(writer, item) ? XF_SLOT_USES + 1 : item->value & XF_SLOT_USES;
    return (laps + 1) * region->ring_words - age + 1;
}

static unsigned count_slots(const xf_shm_word *bucket, unsigned kinds) {
    unsigned count = 0;
    for (unsigned i = 0; i < XF_SHM_BUCKET_SLOTS; i++)
        count += (xf_shm_load(&bucket[i]) & kinds) != 0;
    return count;
}

/* Entries that fell at random would now and then fill both buckets of some key, whose record would
 * push one out of a region that has room. So an entry prefers the emptier bucket once its first is
 * crowded, and a lease keeps out of one that has several leases, if the other has fewer. */
static void choose_buckets(xf_shm_word *buckets[2], unsigned kind) {
    xf_shm_word *first = buckets[0], *second = buckets[1];
    unsigned taken = count_slots(first, XF_SLOT_RECORD | XF_SLOT_LEASE);
    if (taken < SEVERAL_LEASES)
        return;
    if (taken >= CROWDED_BUCKET && count_slots(second, XF_SLOT_RECORD | XF_SLOT_LEASE) < taken) {
        buckets[0] = second;
        buckets[1] = first;
    }
    if (kind != XF_SLOT_LEASE)
        return;
    unsigned here = count_slots(first, kind), there = count_slots(second, kind);
    if (here != there && xf_max(here, there) >= SEVERAL_LEASES)
        buckets[0] = buckets[1] = here < there ? first : second;
}

xf_shm_word *xf_shm_free_slot(xf_shm_writer *writer, uint64_t hash, unsigned kind) {
    xf_shm_word *buckets[] = {xf_shm_index_bucket(writer->region, hash, 0),
                              xf_shm_index_bucket(writer->region, hash, 1)};
    choose_buckets(buckets, kind);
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

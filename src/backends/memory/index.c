#include "backends/memory/index.h"

#define OVERFLOW_ONE (UINT64_C(1) << 8 * XF_CELLS)

enum {
    MAX_DEPTH = 24, /* leaves the tag's bits alone */
    MAX_OVERFLOW = 0xff
};

typedef struct segment_block {
    unsigned depth; /* top bits of the hash that all its entries share */
    size_t count;
    xf_bucket buckets[];
} segment_block;

static segment_block *block_of(xf_segment segment) {
    return XF_CONTAINER(xf_segment_buckets(segment), segment_block, buckets);
}

static size_t segment_bytes(size_t buckets) {
    return sizeof(segment_block) + buckets * sizeof(xf_bucket);
}

static size_t directory_size(const xf_directory *directory) {
    return (size_t)1 << (64 - directory->shift);
}

/* Hashes fill all segments at the same pace. Equal ones would all split together and leave the
 * table half empty, so sizes rise along the range of hashes, about as 64 * 2^(step / 16). */
static xf_segment new_segment(uint64_t first_hash, unsigned depth, const xf_allocator *allocator) {
    size_t step = (size_t)(first_hash >> 60), extra = step * (step + 32) / 12;
    segment_block *block = xf_alloc_lines(allocator, segment_bytes(XF_FEWEST_BUCKETS + extra));
    if (!block)
        return NULL;
    block->depth = depth;
    return (char *)block->buckets + extra;
}

static xf_directory *new_directory(unsigned depth, const xf_allocator *allocator) {
    xf_directory *directory =
        xf_alloc_lines(allocator, sizeof *directory + (sizeof(xf_segment) << depth));
    if (directory)
        directory->shift = 64 - depth;
    return directory;
}

static void start_over(xf_index *index, xf_directory *directory, xf_segment segment) {
    atomic_init(&directory->segments[0], segment);
    atomic_init(&directory->segments[1], segment);
    atomic_init(&index->directory, directory);
    index->bytes = 0;
}

bool xf_index_init(xf_index *index, const xf_hasher *hasher, const xf_allocator *allocator) {
    index->hasher = *hasher;
    xf_directory *directory = new_directory(1, allocator);
    xf_segment segment = directory ? new_segment(0, 0, allocator) : NULL;
    if (!segment) {
        xf_free_lines(allocator, directory);
        return false;
    }
    start_over(index, directory, segment);
    return true;
}

void xf_index_destroy(xf_index *index, const xf_allocator *allocator) {
    xf_directory *directory = atomic_load(&index->directory);
    for (size_t i = 0; i < directory_size(directory);) {
        segment_block *block = block_of(atomic_load(&directory->segments[i]));
        i += directory_size(directory) >> block->depth;
        xf_free_lines(allocator, block);
    }
    for (xf_directory *older; directory; directory = older) {
        older = directory->older;
        xf_free_lines(allocator, directory);
    }
}

/* The first directory and the first segment are always there to begin again with. */
void xf_index_forget(xf_index *index) {
    xf_directory *directory = atomic_load(&index->directory);
    while (directory->older)
        directory = directory->older;
    xf_segment segment = atomic_load(&directory->segments[0]);
    memset(block_of(segment), 0, segment_bytes(xf_segment_size(segment)));
    start_over(index, directory, segment);
}

xf_cell *xf_index_find(xf_index *index, uint64_t hash, const void *key, size_t key_size) {
    xf_probe probe = xf_probe_start(index, hash);
    for (xf_cell *cell; (cell = xf_probe_next(&probe));) {
        const xf_entry *entry = atomic_load(cell);
        if (entry && xf_entry_has_key(entry, key, key_size))
            return cell;
    }
    return NULL;
}

/* Release: pairs with a reader's load of the tags. */
static void set_tags(xf_bucket *bucket, uint64_t tags) {
    atomic_store_explicit(&bucket->tags, tags, memory_order_release);
}

/* A count that has reached its top has lost track, and stays there. */
static void count_overflow(xf_bucket *bucket, uint64_t change) {
    uint64_t tags = atomic_load(&bucket->tags);
    if (tags / OVERFLOW_ONE != MAX_OVERFLOW)
        set_tags(bucket, tags + change);
}

static void add_to(xf_segment segment, uint64_t hash, xf_entry *entry) {
    xf_bucket *bucket = xf_segment_home(segment, hash);
    uint64_t empty;
    while (!(empty = xf_tags_match(atomic_load(&bucket->tags), 0))) {
        count_overflow(bucket, OVERFLOW_ONE);
        bucket = xf_segment_next(segment, bucket);
    }
    unsigned i = xf_first_match(empty);
    /* Release: pairs with a reader's load of the cell, and publishes the entry's bytes. */
    atomic_store_explicit(&bucket->cells[i], entry, memory_order_release);
    set_tags(bucket, atomic_load(&bucket->tags) | xf_tag_of(hash) << 8 * i);
    block_of(segment)->count++;
}

static void remove_from(xf_segment segment, uint64_t hash, xf_cell *cell) {
    xf_bucket *first = xf_segment_buckets(segment);
    xf_bucket *holder = first + (size_t)((char *)cell - (char *)first) / sizeof *first;
    atomic_store(cell, NULL);
    set_tags(holder, atomic_load(&holder->tags) & ~(UINT64_C(0xff) << 8 * (cell - holder->cells)));
    for (xf_bucket *passed = xf_segment_home(segment, hash); passed != holder;
         passed = xf_segment_next(segment, passed))
        count_overflow(passed, -OVERFLOW_ONE);
    block_of(segment)->count--;
}

void xf_index_add(xf_index *index, uint64_t hash, xf_entry *entry) {
    add_to(xf_index_segment(index, hash), hash, entry);
}

void xf_index_remove(xf_index *index, uint64_t hash, xf_cell *cell) {
    remove_from(xf_index_segment(index, hash), hash, cell);
}

static bool double_directory(xf_index *index, const xf_allocator *allocator) {
    xf_directory *old = atomic_load(&index->directory);
    xf_directory *directory = new_directory(64 - old->shift + 1, allocator);
    if (!directory)
        return false;
    directory->older = old;
    for (size_t i = 0; i < directory_size(directory); i++)
        atomic_init(&directory->segments[i], atomic_load(&old->segments[i / 2]));
    atomic_store(&index->directory, directory);
    index->bytes += directory_size(directory) * sizeof(xf_segment);
    return true;
}

/* Copies to `upper` the entries whose hashes have `bit`; without `upper`, removes them. */
static void move_entries(xf_index *index, xf_segment segment, uint64_t bit, xf_segment upper) {
    xf_bucket *buckets = xf_segment_buckets(segment);
    for (size_t i = 0; i < xf_segment_size(segment) * XF_CELLS; i++) {
        xf_cell *cell = &buckets[i / XF_CELLS].cells[i % XF_CELLS];
        xf_entry *entry = atomic_load(cell);
        uint64_t hash = entry ? xf_hash(&index->hasher, entry->key, entry->key_size) : 0;
        if (hash & bit && upper)
            add_to(upper, hash, entry);
        else if (hash & bit)
            remove_from(segment, hash, cell);
    }
}

static bool split(xf_index *index, uint64_t hash, const xf_allocator *allocator) {
    xf_segment segment = xf_index_segment(index, hash);
    unsigned depth = block_of(segment)->depth + 1;
    if (depth > MAX_DEPTH ||
        (depth > 64 - atomic_load(&index->directory)->shift && !double_directory(index, allocator)))
        return false;

    uint64_t bit = UINT64_C(1) << (64 - depth), first_hash = (hash | bit) & -bit;
    xf_segment upper = new_segment(first_hash, depth, allocator);
    if (!upper)
        return false;
    index->bytes += segment_bytes(xf_segment_size(upper)) + XF_CACHE_LINE;
    block_of(segment)->depth = depth;

    move_entries(index, segment, bit, upper);
    xf_directory *directory = atomic_load(&index->directory);
    for (uint64_t i = 0; i < bit >> directory->shift; i++)
        atomic_store(&directory->segments[(first_hash >> directory->shift) + i], upper);
    move_entries(index, segment, bit, NULL);
    return true;
}

bool xf_index_reserve(xf_index *index, uint64_t hash, const xf_allocator *allocator) {
    for (;;) {
        xf_segment segment = xf_index_segment(index, hash);
        if (block_of(segment)->count < xf_segment_size(segment) * XF_CELLS * 6 / 7)
            return true;
        if (!split(index, hash, allocator))
            return false;
    }
}

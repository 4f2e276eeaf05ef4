#include "backends/memory/index.h"

#include "backends/memory/ghost.h"

#define OVERFLOW_ONE (UINT64_C(1) << 8 * XF_CELLS)

enum {
    MAX_DEPTH = 24, /* leaves the tag's bits alone */
    MAX_OVERFLOW = 0xff
};

/* After the buckets come a word of zeros, and a ghost for each bucket. */
typedef struct segment_block {
    xf_mutex mutex; /* guards the rest, the ghosts, and changes to the buckets */
    unsigned depth; /* top bits of the hash that all its entries share */
    bool evicting;  /* since it last split */
    size_t count;
    xf_bucket buckets[];
} segment_block;

static segment_block *block_of(xf_segment segment) {
    return XF_CONTAINER(xf_segment_buckets(segment), segment_block, buckets);
}

static size_t segment_bytes(size_t buckets) {
    return sizeof(segment_block) + sizeof(uint64_t) +
           buckets * (sizeof(xf_bucket) + sizeof(xf_ghost));
}

static xf_ghost *ghost_of(xf_segment segment, uint64_t hash) {
    xf_bucket *buckets = xf_segment_buckets(segment);
    xf_ghost *ghosts = (void *)(buckets + xf_segment_size(segment));
    return ghosts + 1 + (xf_segment_home(segment, hash) - buckets);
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
    index->growth = (xf_mutex){0};
    xf_gauge_set(&index->bytes, 0);
}

bool xf_index_init(xf_index *index, const xf_hasher *hasher, const xf_allocator *allocator) {
    index->hasher = *hasher;
    index->allocator = allocator;
    xf_directory *directory = new_directory(1, allocator);
    xf_segment segment = directory ? new_segment(0, 0, allocator) : NULL;
    if (!segment) {
        xf_free_lines(allocator, directory);
        return false;
    }
    start_over(index, directory, segment);
    return true;
}

void xf_index_destroy(xf_index *index) {
    const xf_allocator *allocator = index->allocator;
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

void xf_index_prefetch(const xf_index *index, uint64_t hash) {
    xf_segment segment = xf_index_segment(index, hash);
    __builtin_prefetch(block_of(segment), 1);
    __builtin_prefetch(xf_segment_home(segment, hash), 1);
    __builtin_prefetch(ghost_of(segment, hash), 1);
}

/* The segment may split while its lock is awaited. */
static inline xf_segment lock_segment(xf_index *index, uint64_t hash) {
    for (;;) {
        xf_segment segment = xf_index_segment(index, hash);
        xf_lock(&block_of(segment)->mutex);
        if (XF_LIKELY(xf_index_segment(index, hash) == segment))
            return segment;
        xf_unlock(&block_of(segment)->mutex);
    }
}

static inline void unlock_segment(xf_segment segment) {
    xf_unlock(&block_of(segment)->mutex);
}

static inline xf_cell *find_key(xf_segment segment, uint64_t hash, const void *key,
                                size_t key_size) {
    xf_probe probe = xf_probe_start(segment, hash);
    for (xf_cell *cell; (cell = xf_probe_next(&probe));) {
        const xf_entry *entry = atomic_load(cell);
        if (entry && xf_entry_has_key(entry, key, key_size))
            return cell;
    }
    return NULL;
}

static inline xf_cell *find_entry(xf_segment segment, uint64_t hash, const xf_entry *entry) {
    xf_probe probe = xf_probe_start(segment, hash);
    for (xf_cell *cell; (cell = xf_probe_next(&probe));)
        if (atomic_load(cell) == entry)
            return cell;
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
    while (!(empty = xf_cells_match(atomic_load(&bucket->tags), 0))) {
        count_overflow(bucket, OVERFLOW_ONE);
        bucket = xf_segment_next(segment, bucket);
    }
    xf_cell *cell = xf_matched_cell(bucket, empty);
    /* Release: pairs with a reader's load of the cell, and publishes the entry's bytes. */
    atomic_store_explicit(cell, entry, memory_order_release);
    set_tags(bucket, atomic_load(&bucket->tags) | xf_cell_tag(hash) << 8 * (cell - bucket->cells));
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

static bool double_directory(xf_index *index) {
    xf_directory *old = atomic_load(&index->directory);
    xf_directory *directory = new_directory(64 - old->shift + 1, index->allocator);
    if (!directory)
        return false;
    directory->older = old;
    for (size_t i = 0; i < directory_size(directory); i++)
        atomic_init(&directory->segments[i], atomic_load(&old->segments[i / 2]));
    atomic_store(&index->directory, directory);
    xf_gauge_add(&index->bytes, (int64_t)(directory_size(directory) * sizeof(xf_segment)));
    return true;
}

static xf_cell *cell_at(xf_segment segment, size_t i) {
    return &xf_segment_buckets(segment)[i / XF_CELLS].cells[i % XF_CELLS];
}

/* Copies to `upper` the entries whose hashes have `bit`; without `upper`, removes them. */
static void move_entries(xf_index *index, xf_segment segment, uint64_t bit, xf_segment upper) {
    for (size_t i = 0; i < xf_segment_size(segment) * XF_CELLS; i++) {
        xf_entry *entry = atomic_load(cell_at(segment, i));
        uint64_t hash = entry ? xf_index_hash(index, entry) : 0;
        if (hash & bit && upper)
            add_to(upper, hash, entry);
        else if (hash & bit)
            remove_from(segment, hash, cell_at(segment, i));
    }
}

/* The new segment stays locked until the old one is clear of its entries. Otherwise a writer could
 * free an entry that a reader can still reach through the old cell. */
static bool split(xf_index *index, xf_segment segment, uint64_t hash) {
    unsigned depth = block_of(segment)->depth + 1;
    if (depth > MAX_DEPTH ||
        (depth > 64 - atomic_load(&index->directory)->shift && !double_directory(index)))
        return false;

    uint64_t bit = UINT64_C(1) << (64 - depth), first_hash = (hash | bit) & -bit;
    xf_segment upper = new_segment(first_hash, depth, index->allocator);
    if (!upper)
        return false;
    xf_gauge_add(&index->bytes, (int64_t)(segment_bytes(xf_segment_size(upper)) + XF_CACHE_LINE));
    block_of(segment)->depth = depth;
    block_of(segment)->evicting = false;

    xf_lock(&block_of(upper)->mutex);
    move_entries(index, segment, bit, upper);
    xf_directory *directory = atomic_load(&index->directory);
    for (uint64_t i = 0; i < bit >> directory->shift; i++)
        atomic_store(&directory->segments[(first_hash >> directory->shift) + i], upper);
    move_entries(index, segment, bit, NULL);
    unlock_segment(upper);
    return true;
}

static XF_NOINLINE bool grow(xf_index *index, xf_segment segment, uint64_t hash, size_t *grown) {
    xf_lock(&index->growth);
    int64_t before = xf_gauge_read(&index->bytes);
    bool done = split(index, segment, hash);
    *grown += (size_t)(xf_gauge_read(&index->bytes) - before);
    xf_unlock(&index->growth);
    return done;
}

/* Once entries come and go, a segment's count wanders by some tens. It is given room for that, or
 * every segment that is nearly full would split sooner or later. */
static bool is_full(xf_segment segment) {
    const segment_block *block = block_of(segment);
    size_t size = xf_segment_size(segment);
    return block->count >= size * (XF_CELLS - 1) + (block->evicting ? size / 2 : 0);
}

bool xf_index_put(xf_index *index, uint64_t hash, xf_entry *entry, xf_put *put) {
    *put = (xf_put){0};
    for (;;) {
        xf_segment segment = lock_segment(index, hash);
        xf_cell *cell = find_key(segment, hash, entry->key, entry->key_size);
        if (cell) {
            put->replaced = atomic_exchange(cell, entry);
        } else if (XF_LIKELY(!is_full(segment))) {
            put->remembered = xf_ghost_take(ghost_of(segment, hash), hash);
            add_to(segment, hash, entry);
        } else {
            bool grown = grow(index, segment, hash, &put->grown);
            unlock_segment(segment);
            if (grown)
                continue;
            return false;
        }
        unlock_segment(segment);
        return true;
    }
}

xf_entry *xf_index_take(xf_index *index, uint64_t hash, const void *key, size_t key_size) {
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell = find_key(segment, hash, key, key_size);
    xf_entry *entry = cell ? atomic_load(cell) : NULL;
    if (cell)
        remove_from(segment, hash, cell);
    unlock_segment(segment);
    return entry;
}

/* A segment remembers about as many keys as it has entries. */
static size_t ghost_ways(xf_segment segment) {
    size_t count = block_of(segment)->count, size = xf_segment_size(segment);
    return count < (XF_GHOST_WAYS - 1) * size ? count / size + 1 : XF_GHOST_WAYS;
}

bool xf_index_remove(xf_index *index, xf_entry *entry, bool remember) {
    uint64_t hash = xf_index_hash(index, entry);
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell = find_entry(segment, hash, entry);
    if (cell)
        remove_from(segment, hash, cell);
    if (cell && remember)
        xf_ghost_add(ghost_of(segment, hash), hash, ghost_ways(segment));
    block_of(segment)->evicting = true;
    unlock_segment(segment);
    return cell != NULL;
}

bool xf_index_move(xf_index *index, xf_entry *entry, xf_entry *copy) {
    uint64_t hash = xf_index_hash(index, entry);
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell = find_entry(segment, hash, entry);
    if (cell)
        atomic_store(cell, copy);
    unlock_segment(segment);
    return cell != NULL;
}

static uint64_t hashes_in(xf_segment segment) {
    return (UINT64_MAX >> block_of(segment)->depth) + 1;
}

size_t xf_index_take_segment(xf_index *index, uint64_t *from, xf_entry *taken[XF_MOST_CELLS]) {
    xf_segment segment = lock_segment(index, *from);
    segment_block *block = block_of(segment);
    size_t count = 0;
    for (size_t i = 0; i < xf_segment_size(segment) * XF_CELLS; i++)
        if (atomic_load(cell_at(segment, i)))
            taken[count++] = atomic_exchange(cell_at(segment, i), NULL);
    for (size_t i = 0; i < xf_segment_size(segment); i++)
        set_tags(&block->buckets[i], 0);
    block->count = 0;
    *from += hashes_in(segment);
    unlock_segment(segment);
    return count;
}

/* Under the segment's lock, nobody can take the entry out and free it. */
static xf_entry *hold_cell(xf_cell *cell) {
    xf_entry *entry = atomic_load(cell);
    atomic_fetch_add(&entry->references, 1);
    return entry;
}

size_t xf_index_hold_segment(xf_index *index, uint64_t *from, xf_entry *held[XF_MOST_CELLS]) {
    xf_segment segment = lock_segment(index, *from);
    size_t count = 0;
    for (size_t i = 0; i < xf_segment_size(segment) * XF_CELLS; i++)
        if (atomic_load(cell_at(segment, i)))
            held[count++] = hold_cell(cell_at(segment, i));
    *from += hashes_in(segment);
    unlock_segment(segment);
    return count;
}

xf_entry *xf_index_hold(xf_index *index, uint64_t hash, const void *key, size_t key_size) {
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell = find_key(segment, hash, key, key_size);
    xf_entry *entry = cell ? hold_cell(cell) : NULL;
    unlock_segment(segment);
    return entry;
}

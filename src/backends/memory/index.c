#include "backends/memory/index.h"

#include "base/clock.h"

#define ONE_AWAY (UINT64_C(1) << 8 * XF_CELLS) /* in a bucket's tags */
#define ONE_REACH (ONE_AWAY << 4)

enum {
    MAX_DEPTH = 24, /* leaves half of a ghost's bits alone */
    MOST_AWAY = 15,
    GHOST_WAYS = 4
};

/* Remembers the last four keys that were evicted from a bucket, as 16-bit fingerprints in one word,
 * newest lowest. Being wrong costs only hit ratio. */
typedef uint64_t ghosts;

static uint64_t ghost_print(uint64_t hash) {
    uint64_t print = hash >> 32 & 0xffff;
    return print + (print == 0);
}

/* Keeps only the newest `ways` keys. */
static void ghost_add(ghosts *word, uint64_t hash, size_t ways) {
    *word = (*word << 16 | ghost_print(hash)) & UINT64_MAX >> 16 * (GHOST_WAYS - ways);
}

/* Whether the key was remembered. It no longer is. */
static bool ghost_take(ghosts *word, uint64_t hash) {
    const uint64_t ones = UINT64_C(0x0001000100010001);
    uint64_t differences = *word ^ ghost_print(hash) * ones;
    uint64_t matches = (differences - ones) & ~differences & ones << 15;
    if (matches)
        *word &= ~(UINT64_C(0xffff) << (__builtin_ctzll(matches) - 15));
    return matches != 0;
}

/* After the buckets comes a word of ghosts for each of them. */
typedef struct segment_block {
    xf_mutex mutex;      /* guards the rest, the ghosts, and changes to the buckets */
    unsigned depth;      /* top bits of the hash that all its entries share */
    bool evicting;       /* since it last split */
    uint64_t split_bits; /* a hash that once led here has left if it has one of these */
    size_t count;
    xf_bucket buckets[];
} segment_block;

static segment_block *block_of(xf_segment segment) {
    return XF_CONTAINER(xf_segment_buckets(segment), segment_block, buckets);
}

static size_t segment_bytes(size_t buckets) {
    return sizeof(segment_block) + buckets * (sizeof(xf_bucket) + sizeof(ghosts));
}

static ghosts *ghost_of(xf_segment segment, uint64_t hash) {
    xf_bucket *buckets = xf_segment_buckets(segment);
    ghosts *first = (void *)(buckets + xf_segment_size(segment));
    return first + (xf_segment_home(segment, hash) - buckets);
}

static xf_directory *newest_directory(xf_index *index) {
    return xf_directory_of(atomic_load(&index->segments));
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
    atomic_init(&index->segments, directory->segments);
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
    xf_directory *directory = newest_directory(index);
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
    xf_directory *directory = newest_directory(index);
    while (directory->older)
        directory = directory->older;
    xf_segment segment = atomic_load(&directory->segments[0]);
    memset(block_of(segment), 0, segment_bytes(xf_segment_size(segment)));
    start_over(index, directory, segment);
}

void xf_index_prefetch(const xf_index *index, uint64_t hash) {
    xf_segment segment = xf_index_segment(index, hash);
    xf_prefetch_to_write(block_of(segment));
    xf_prefetch_to_write(xf_segment_home(segment, hash));
    xf_prefetch_to_write(ghost_of(segment, hash));
}

/* The segment may split while its lock is awaited. */
static XF_ALWAYS_INLINE xf_segment lock_segment(xf_index *index, uint64_t hash) {
    for (;;) {
        xf_segment segment = xf_index_segment(index, hash);
        xf_lock(&block_of(segment)->mutex);
        if (XF_LIKELY(!(hash & block_of(segment)->split_bits)))
            return segment;
        xf_unlock(&block_of(segment)->mutex);
    }
}

static inline void unlock_segment(xf_segment segment) {
    xf_unlock(&block_of(segment)->mutex);
}

static XF_NOINLINE xf_cell *find_key(xf_segment segment, uint64_t hash, const void *key,
                                     size_t key_size) {
    xf_probe probe = xf_probe_start(segment, hash);
    for (xf_cell *cell; xf_probe_next(&probe, &cell);) {
        const xf_entry *entry = atomic_load(cell);
        if (entry && xf_entry_has_key(entry, key, key_size))
            return cell;
    }
    return NULL;
}

static XF_NOINLINE xf_cell *find_entry(xf_segment segment, uint64_t hash, const xf_entry *entry) {
    xf_probe probe = xf_probe_start(segment, hash);
    for (xf_cell *cell; xf_probe_next(&probe, &cell);)
        if (atomic_load(cell) == entry)
            return cell;
    return NULL;
}

/* Release: pairs with a reader's load of the tags. */
static void set_tags(xf_bucket *bucket, uint64_t tags) {
    atomic_store_explicit(&bucket->tags, tags, memory_order_release);
}

/* A count that has reached its top has lost track, and stays there. */
static uint64_t count_away(uint64_t tags, uint64_t change) {
    return tags % ONE_REACH / ONE_AWAY == MOST_AWAY ? tags : tags + change;
}

static XF_ALWAYS_INLINE void add_to(xf_segment segment, uint64_t hash, xf_entry *entry) {
    xf_bucket *home = xf_segment_home(segment, hash), *bucket = home;
    size_t strides = 0;
    uint64_t empty;
    while (!(empty = xf_cells_match(atomic_load(&bucket->tags), 0)))
        bucket = xf_segment_next(segment, bucket,
                                 strides++ < XF_MOST_REACH ? xf_stride(xf_cell_tag(hash)) : 1);
    if (strides > 0) {
        uint64_t tags = count_away(atomic_load(&home->tags), ONE_AWAY);
        uint64_t reach = xf_max(xf_bucket_reach(tags), xf_min(strides, XF_MOST_REACH));
        set_tags(home, tags % ONE_REACH + reach * ONE_REACH);
    }
    xf_cell *cell = xf_matched_cell(bucket, empty);
    /* Release: pairs with a reader's load of the cell, and publishes the entry's bytes. */
    atomic_store_explicit(cell, entry, memory_order_release);
    set_tags(bucket, atomic_load(&bucket->tags) | (xf_cell_tag(hash) & 0xff)
                                                      << 8 * (cell - bucket->cells));
    block_of(segment)->count++;
}

static XF_ALWAYS_INLINE void remove_from(xf_segment segment, uint64_t hash, xf_cell *cell) {
    xf_bucket *first = xf_segment_buckets(segment);
    xf_bucket *holder = first + (size_t)((char *)cell - (char *)first) / sizeof *first;
    /* Release: the exchange that unlocks the segment puts it before any look at readers' slots. */
    atomic_store_explicit(cell, NULL, memory_order_release);
    set_tags(holder, atomic_load(&holder->tags) & ~(UINT64_C(0xff) << 8 * (cell - holder->cells)));
    xf_bucket *home = xf_segment_home(segment, hash);
    if (holder != home) {
        uint64_t tags = count_away(atomic_load(&home->tags), -ONE_AWAY);
        set_tags(home, tags % ONE_REACH < ONE_AWAY ? tags % ONE_REACH : tags);
    }
    block_of(segment)->count--;
}

static bool double_directory(xf_index *index) {
    xf_directory *old = newest_directory(index);
    xf_directory *directory = new_directory(64 - old->shift + 1, index->allocator);
    if (!directory)
        return false;
    directory->older = old;
    for (size_t i = 0; i < directory_size(directory); i++)
        atomic_init(&directory->segments[i], atomic_load(&old->segments[i / 2]));
    atomic_store(&index->segments, directory->segments);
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
        (depth > 64 - newest_directory(index)->shift && !double_directory(index)))
        return false;

    uint64_t bit = UINT64_C(1) << (64 - depth), first_hash = (hash | bit) & -bit;
    xf_segment upper = new_segment(first_hash, depth, index->allocator);
    if (!upper)
        return false;
    xf_gauge_add(&index->bytes, (int64_t)(segment_bytes(xf_segment_size(upper)) + XF_CACHE_LINE));
    block_of(segment)->depth = depth;
    block_of(segment)->split_bits |= bit;
    block_of(segment)->evicting = false;

    xf_lock(&block_of(upper)->mutex);
    move_entries(index, segment, bit, upper);
    xf_directory *directory = newest_directory(index);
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
    *grown = (size_t)(xf_gauge_read(&index->bytes) - before);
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

bool xf_index_put(xf_index *index, uint64_t hash, xf_entry *entry, const xf_entry *only,
                  xf_put *put) {
    *put = (xf_put){0};
    for (;;) {
        xf_segment segment = lock_segment(index, hash);
        xf_cell *cell = xf_segment_lacks(segment, hash)
                            ? NULL
                            : find_key(segment, hash, entry->key, entry->key_size);
        if (XF_UNLIKELY(only) && (!cell || atomic_load(cell) != only)) {
            unlock_segment(segment);
            return false;
        }
        if (cell) {
            put->replaced = atomic_exchange(cell, entry);
        } else if (XF_LIKELY(!is_full(segment))) {
            put->remembered = ghost_take(ghost_of(segment, hash), hash);
            add_to(segment, hash, entry);
        } else {
            size_t bytes;
            bool grown = grow(index, segment, hash, &bytes);
            put->grown += bytes;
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
    return count < (GHOST_WAYS - 1) * size ? count / size + 1 : GHOST_WAYS;
}

bool xf_index_remove(xf_index *index, uint64_t hash, xf_entry *entry, bool remember) {
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell;
    if (XF_UNLIKELY(!xf_segment_likely_cell(segment, hash, &cell)) ||
        XF_UNLIKELY(atomic_load(cell) != entry))
        cell = find_entry(segment, hash, entry);
    if (cell)
        remove_from(segment, hash, cell);
    if (cell && remember)
        ghost_add(ghost_of(segment, hash), hash, ghost_ways(segment));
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
    xf_entry_hold(entry);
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

bool xf_index_visit(xf_index *index, uint64_t hash, const void *key, size_t key_size,
                    bool (*visit)(xf_entry *entry, void *arg), void *arg) {
    xf_segment segment = lock_segment(index, hash);
    xf_cell *cell = find_key(segment, hash, key, key_size);
    bool answer = cell && visit(atomic_load(cell), arg);
    unlock_segment(segment);
    return answer;
}

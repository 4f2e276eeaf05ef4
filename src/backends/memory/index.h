/* Finds entries by key: any number of lock-free readers, and one writer in each segment.
 *
 * It is an extendible hash table. A hash's top bits pick a segment through a directory, its low 32
 * bits a bucket there, and the lowest 8, which hardly sway that choice, are a tag. A full segment
 * splits in two, so growth never moves more than a few hundred entries at once. Segments and
 * directories are freed only with the index, so readers need no protection from them.
 *
 * An entry whose home bucket is full goes on from there in strides that its tag sets, and the home
 * notes how far. A search for an absent key therefore stays short in a segment that is nearly full.
 *
 * An entry never moves within a segment. A split publishes the new segment before it clears the
 * old cells, so a reader that misses and then finds the same segment listed has truly missed. */
#ifndef XF_MEMORY_INDEX_H
#define XF_MEMORY_INDEX_H

#include "backends/memory/entry.h"
#include "base/alloc.h"
#include "base/hash.h"
#include "base/lock.h"

#include <stdalign.h>

enum {
    XF_CELLS = 7,
    XF_FEWEST_BUCKETS = 64,
    XF_MOST_REACH = 15,                              /* which stands for the whole segment */
    XF_MOST_CELLS = XF_CELLS * 2 * XF_FEWEST_BUCKETS /* in a segment */
};

typedef _Atomic(xf_entry *) xf_cell;

typedef struct xf_bucket {
    /* A byte per cell, 0 when empty. Then four bits count the entries that have this home and lie
     * elsewhere, and the top four are the reach: the most strides that one of those may be away. */
    alignas(XF_CACHE_LINE) _Atomic uint64_t tags;
    xf_cell cells[XF_CELLS];
} xf_bucket;

/* A segment's first bucket, plus its number of buckets beyond the fewest: one load gives both. */
typedef char *xf_segment;

typedef struct xf_directory {
    unsigned shift;
    struct xf_directory *older;
    _Atomic(xf_segment) segments[];
} xf_directory;

typedef struct xf_index {
    _Atomic(_Atomic(xf_segment) *) segments; /* of the newest directory */
    xf_hasher hasher;
    const xf_allocator *allocator;
    xf_mutex growth; /* guards changes to the directory */
    xf_gauge bytes;  /* added by growth */
} xf_index;

static inline xf_directory *xf_directory_of(_Atomic(xf_segment) *segments) {
    return XF_CONTAINER(segments, xf_directory, segments);
}

static inline xf_segment xf_index_segment(const xf_index *index, uint64_t hash) {
    _Atomic(xf_segment) *segments = atomic_load(&index->segments);
    return atomic_load(&segments[hash >> xf_directory_of(segments)->shift]);
}

static inline xf_bucket *xf_segment_buckets(xf_segment segment) {
    return (void *)(segment - (uintptr_t)segment % XF_CACHE_LINE);
}

static inline size_t xf_segment_size(const char *segment) {
    return XF_FEWEST_BUCKETS + (uintptr_t)segment % XF_CACHE_LINE;
}

static inline xf_bucket *xf_segment_home(xf_segment segment, uint64_t hash) {
    return xf_segment_buckets(segment) +
           ((uint32_t)hash * (uint64_t)xf_segment_size(segment) >> 32);
}

static inline xf_bucket *xf_segment_next(xf_segment segment, xf_bucket *bucket, size_t stride) {
    size_t size = xf_segment_size(segment);
    return bucket < xf_segment_buckets(segment) + size - stride ? bucket + stride
                                                                : bucket - (size - stride);
}

static inline size_t xf_stride(uint64_t tag) {
    return (size_t)tag % 32 | 1;
}

#define XF_EACH_CELL UINT64_C(0x0001010101010101)

/* A hash's tag, once for each cell. */
static inline uint64_t xf_cell_tag(uint64_t hash) {
    uint64_t tag = (uint8_t)hash;
    return (tag ? tag : 1) * XF_EACH_CELL;
}

/* One bit for each cell with this tag. The lowest is exact; higher ones may be false alarms. */
static inline uint64_t xf_cells_match(uint64_t tags, uint64_t tag) {
    uint64_t differences = tags ^ tag;
    return (differences - XF_EACH_CELL) & ~differences & XF_EACH_CELL << 7;
}

static inline size_t xf_bucket_reach(uint64_t tags) {
    return (size_t)(tags >> 60);
}

/* The first match is bit 7 of its byte, which gives the cell's address with one addition. */
static inline xf_cell *xf_matched_cell(xf_bucket *bucket, uint64_t matches) {
    size_t bit = (unsigned)__builtin_ctzll(matches);
    return (void *)((char *)bucket->cells + (bit - 7) / (8 / sizeof(xf_cell)));
}

/* Whether no cell is a candidate. It is false if the reach has lost track. */
static XF_ALWAYS_INLINE bool xf_segment_lacks(xf_segment segment, uint64_t hash) {
    xf_bucket *bucket = xf_segment_home(segment, hash);
    uint64_t tag = xf_cell_tag(hash), tags = atomic_load(&bucket->tags);
    size_t left = xf_bucket_reach(tags);
    if (XF_UNLIKELY(left == XF_MOST_REACH))
        return false;
    for (; !xf_cells_match(tags, tag); tags = atomic_load(&bucket->tags)) {
        if (left-- == 0)
            return true;
        bucket = xf_segment_next(segment, bucket, xf_stride(tag));
    }
    return false;
}

/* Walks the cells that may hold a hash's entry. Past a home that has lost track of its reach, that
 * is the whole segment, in strides of one. */
typedef struct xf_probe {
    xf_segment segment;
    xf_bucket *bucket;
    uint64_t tag, matches;
    size_t stride, left;
} xf_probe;

static XF_ALWAYS_INLINE xf_probe xf_probe_start(xf_segment segment, uint64_t hash) {
    xf_bucket *home = xf_segment_home(segment, hash);
    uint64_t tag = xf_cell_tag(hash), tags = atomic_load(&home->tags);
    bool lost = xf_bucket_reach(tags) == XF_MOST_REACH;
    return (xf_probe){segment,
                      home,
                      tag,
                      xf_cells_match(tags, tag),
                      lost ? 1 : xf_stride(tag),
                      lost ? xf_segment_size(segment) - 1 : xf_bucket_reach(tags)};
}

/* Finds the next candidate, which may be empty or hold another key. */
static XF_ALWAYS_INLINE bool xf_probe_next(xf_probe *probe, xf_cell **cell) {
    for (; !probe->matches; probe->left--) {
        if (probe->left == 0)
            return false;
        probe->bucket = xf_segment_next(probe->segment, probe->bucket, probe->stride);
        probe->matches = xf_cells_match(atomic_load(&probe->bucket->tags), probe->tag);
    }
    *cell = xf_matched_cell(probe->bucket, probe->matches);
    probe->matches &= probe->matches - 1;
    return true;
}

/* Finds a probe's first candidate, unless that lies beyond the most that a reach can say. */
static XF_ALWAYS_INLINE bool xf_segment_likely_cell(xf_segment segment, uint64_t hash,
                                                    xf_cell **cell) {
    xf_bucket *bucket = xf_segment_home(segment, hash);
    uint64_t tag = xf_cell_tag(hash), tags = atomic_load(&bucket->tags);
    uint64_t matches = xf_cells_match(tags, tag);
    if (XF_UNLIKELY(!matches))
        for (size_t left = xf_bucket_reach(tags); !matches; left--) {
            if (left == 0)
                return false;
            bucket = xf_segment_next(segment, bucket, xf_stride(tag));
            matches = xf_cells_match(atomic_load(&bucket->tags), tag);
        }
    *cell = xf_matched_cell(bucket, matches);
    return true;
}

/* Whether no cell is a candidate, as with most absent keys. If so, the key is surely absent. */
static XF_ALWAYS_INLINE bool xf_index_lacks(const xf_index *index, uint64_t hash) {
    xf_segment segment = xf_index_segment(index, hash);
    return xf_segment_lacks(segment, hash) && xf_index_segment(index, hash) == segment;
}

static inline uint64_t xf_index_hash(const xf_index *index, const xf_entry *entry) {
    return xf_hash(&index->hasher, entry->key, entry->key_size);
}

/* The rest is for writers. Whoever takes an entry out of the index must retire it (partition.h). */

/* `allocator` must outlive the index. */
bool xf_index_init(xf_index *index, const xf_hasher *hasher, const xf_allocator *allocator);
void xf_index_destroy(xf_index *index);

/* Empties an index in a forked child, whatever a writer was doing to it. Frees nothing. */
void xf_index_forget(xf_index *index);

/* Starts to fetch the lines that a write of this hash will change. */
void xf_index_prefetch(const xf_index *index, uint64_t hash);

typedef struct xf_put {
    xf_entry *replaced; /* or NULL */
    bool remembered;    /* the key was evicted lately */
    size_t grown;       /* bytes that the index took */
} xf_put;

/* Makes `entry` its key's. Returns false when that needs memory and there is none, or if `only` is
 * given and is not what it would replace. */
bool xf_index_put(xf_index *index, uint64_t hash, xf_entry *entry, const xf_entry *only,
                  xf_put *put);

/* Takes out the entry of a key and returns it, or NULL. */
xf_entry *xf_index_take(xf_index *index, uint64_t hash, const void *key, size_t key_size);

/* Both return false if another writer has already taken `entry` out. With `remember`, the next put
 * of the key says that it was evicted lately. */
bool xf_index_remove(xf_index *index, uint64_t hash, xf_entry *entry, bool remember);
bool xf_index_move(xf_index *index, xf_entry *entry, xf_entry *copy);

/* Returns what `visit` says of a key's entry, which stays in the index meanwhile; or false if there
 * is none. `visit` runs under a lock. */
bool xf_index_visit(xf_index *index, uint64_t hash, const void *key, size_t key_size,
                    bool (*visit)(xf_entry *entry, void *arg), void *arg);

/* Takes out all entries of the segment that begins at the hash `*from`, and returns their number.
 * Advances `*from` to the next segment, or to 0 after the last. */
size_t xf_index_take_segment(xf_index *index, uint64_t *from, xf_entry *taken[XF_MOST_CELLS]);

/* The same, but it leaves the entries in, and gives the caller a counted reference to each. */
size_t xf_index_hold_segment(xf_index *index, uint64_t *from, xf_entry *held[XF_MOST_CELLS]);

#endif

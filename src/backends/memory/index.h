/* Finds entries by key: any number of lock-free readers, and one writer in each segment.
 *
 * It is an extendible hash table. A hash's top bits pick a segment through a directory, its low 32
 * bits a bucket there, and the 8 bits between are a tag. A full segment splits in two, so growth
 * never moves more than a few hundred entries at once. Segments and directories are freed only
 * with the index, so readers need no protection from them.
 *
 * An entry never moves within a segment. A split publishes the new segment before it clears the
 * old cells, so a reader that misses and then finds the same segment listed has truly missed. */
#ifndef XF_MEMORY_INDEX_H
#define XF_MEMORY_INDEX_H

#include "backends/memory/entry.h"
#include "backends/memory/gauge.h"
#include "base/alloc.h"
#include "base/hash.h"
#include "base/lock.h"

#include <stdalign.h>

enum {
    XF_CELLS = 7,
    XF_FEWEST_BUCKETS = 64,
    XF_MOST_CELLS = XF_CELLS * 2 * XF_FEWEST_BUCKETS /* in a segment */
};

typedef _Atomic(xf_entry *) xf_cell;

typedef struct xf_bucket {
    /* A byte per cell, 0 when empty. The top byte counts entries that overflowed past here. */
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
    _Atomic(xf_directory *) directory;
    xf_hasher hasher;
    const xf_allocator *allocator;
    xf_mutex growth; /* guards changes to the directory */
    xf_gauge bytes;  /* added by growth */
} xf_index;

static inline xf_segment xf_index_segment(const xf_index *index, uint64_t hash) {
    xf_directory *directory = atomic_load(&index->directory);
    return atomic_load(&directory->segments[hash >> directory->shift]);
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

static inline xf_bucket *xf_segment_next(xf_segment segment, xf_bucket *bucket) {
    xf_bucket *first = xf_segment_buckets(segment);
    return bucket + 1 == first + xf_segment_size(segment) ? first : bucket + 1;
}

static inline uint64_t xf_cell_tag(uint64_t hash) {
    uint32_t tag = (uint8_t)(hash >> 32);
    return tag + (tag == 0);
}

/* One bit for each cell with this tag. The lowest is exact; higher ones may be false alarms. */
static inline uint64_t xf_cells_match(uint64_t tags, uint64_t tag) {
    const uint64_t ones = UINT64_C(0x0001010101010101);
    uint64_t differences = tags ^ tag * ones;
    return (differences - ones) & ~differences & ones << 7;
}

static inline bool xf_bucket_overflowed(uint64_t tags) {
    return tags >> 8 * XF_CELLS != 0;
}

/* The first match is bit 7 of its byte, which gives the cell's address with one addition. */
static inline xf_cell *xf_matched_cell(xf_bucket *bucket, uint64_t matches) {
    size_t bit = (unsigned)__builtin_ctzll(matches);
    return (void *)((char *)bucket->cells + (bit - 7) / (8 / sizeof(xf_cell)));
}

/* Walks the cells that may hold a hash's entry. */
typedef struct xf_probe {
    xf_segment segment;
    xf_bucket *bucket;
    uint64_t tag, tags, matches;
    size_t buckets_left;
} xf_probe;

static inline xf_probe xf_probe_start(xf_segment segment, uint64_t hash) {
    xf_probe probe = {.segment = segment, .tag = xf_cell_tag(hash)};
    probe.bucket = xf_segment_home(probe.segment, hash);
    probe.tags = atomic_load(&probe.bucket->tags);
    probe.matches = xf_cells_match(probe.tags, probe.tag);
    probe.buckets_left = xf_segment_size(probe.segment);
    return probe;
}

/* The next candidate, which may be empty or hold another key; or NULL. */
static inline xf_cell *xf_probe_next(xf_probe *probe) {
    while (!probe->matches) {
        if (!xf_bucket_overflowed(probe->tags) || --probe->buckets_left == 0)
            return NULL;
        probe->bucket = xf_segment_next(probe->segment, probe->bucket);
        probe->tags = atomic_load(&probe->bucket->tags);
        probe->matches = xf_cells_match(probe->tags, probe->tag);
    }
    xf_cell *cell = xf_matched_cell(probe->bucket, probe->matches);
    probe->matches &= probe->matches - 1;
    return cell;
}

/* Finds a probe's first candidate, unless that lies round the segment's end. It needs to know
 * nothing of that end, since a word of zeros there looks like a bucket with no overflow. */
static XF_ALWAYS_INLINE bool xf_index_likely_cell(const xf_index *index, uint64_t hash,
                                                  xf_cell **cell) {
    xf_bucket *bucket = xf_segment_home(xf_index_segment(index, hash), hash);
    for (uint64_t tag = xf_cell_tag(hash);; bucket++) {
        uint64_t tags = atomic_load(&bucket->tags);
        uint64_t matches = xf_cells_match(tags, tag);
        if (XF_LIKELY(matches)) {
            *cell = xf_matched_cell(bucket, matches);
            return true;
        }
        if (!xf_bucket_overflowed(tags))
            return false;
    }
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

/* Makes `entry` its key's. Returns false when that needs memory and there is none. */
bool xf_index_put(xf_index *index, uint64_t hash, xf_entry *entry, xf_put *put);

/* Takes out the entry of a key and returns it, or NULL. */
xf_entry *xf_index_take(xf_index *index, uint64_t hash, const void *key, size_t key_size);

/* Both return false if another writer has already taken `entry` out. With `remember`, the next put
 * of the key says that it was evicted lately. */
bool xf_index_remove(xf_index *index, xf_entry *entry, bool remember);
bool xf_index_move(xf_index *index, xf_entry *entry, xf_entry *copy);

/* Takes out all entries of the segment that begins at the hash `*from`, and returns their number.
 * Advances `*from` to the next segment, or to 0 after the last. */
size_t xf_index_take_segment(xf_index *index, uint64_t *from, xf_entry *taken[XF_MOST_CELLS]);

/* The same, but it leaves the entries in, and gives the caller a counted reference to each. */
size_t xf_index_hold_segment(xf_index *index, uint64_t *from, xf_entry *held[XF_MOST_CELLS]);

/* Returns a key's entry with a counted reference, or NULL. */
xf_entry *xf_index_hold(xf_index *index, uint64_t hash, const void *key, size_t key_size);

#endif

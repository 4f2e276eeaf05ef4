/* The memory that entries live in, which comes in chunks.
 *
 * With a malloc for each entry, resident memory has no bound: malloc keeps what is freed in an
 * arena for each thread, and in holes that other sizes cannot use. So the store maps chunks itself,
 * or asks the allocator hooks for them, and limits their total size. Small entries share a chunk
 * (arena.h), and a large one has its own.
 *
 * In a program that runs under AddressSanitizer, every entry has a chunk of its own from the
 * allocator, so that the sanitizer sees each one's bounds and lifetime. */
#ifndef XF_MEMORY_CHUNKS_H
#define XF_MEMORY_CHUNKS_H

#include "backends/memory/entry.h"
#include "base/alloc.h"
#include "base/heap.h"
#include "base/lock.h"

/* What must last as long as any entry does, which may be longer than the store. It is the first
 * member of a block from xf_alloc_lines. */
typedef struct xf_owner {
    xf_allocator allocator;
    atomic_size_t references; /* the store's, and one for each abandoned chunk */
} xf_owner;

void xf_owner_release(xf_owner *owner);

typedef struct xf_chunk {
    xf_link link;
    xf_link tagged;          /* in a list of its partition, if it may have entries with tags */
    xf_deadline first_death; /* none of its entries dies before this */
    size_t size;
    size_t used; /* by entries that are stored or being prepared, in a shared chunk */
    /* A chunk that its partition has abandoned has an owner, and a reference from each entry. */
    xf_owner *owner;
    atomic_size_t references;
    unsigned generation;
    uint8_t partition; /* its number, or XF_NO_PARTITION in a draft */
    bool shared, mapped;
} xf_chunk;

enum {
    XF_NO_PARTITION = UINT8_MAX,
    /* Puts the first key, and so every key, on a multiple of XF_UNIT. */
    XF_FIRST_BLOCK =
        (sizeof(xf_chunk) + sizeof(xf_entry) + XF_UNIT - 1) / XF_UNIT * XF_UNIT - sizeof(xf_entry),
    /* A shared chunk ends with the header of an empty block. */
    XF_CHUNK_OVERHEAD = XF_FIRST_BLOCK + sizeof(xf_entry)
};

typedef struct xf_chunks {
    const xf_allocator *allocator;
    bool mapped;   /* chunks come from mmap, and not from the allocator */
    bool separate; /* no chunk is shared */
    size_t page_size;
    size_t largest_shared; /* chunk */
    size_t large_block;    /* blocks of this size or more have a chunk of their own */
    unsigned generation;   /* counts forks */

    _Alignas(XF_CACHE_LINE) atomic_size_t footprint; /* of all chunks that are not abandoned */
    xf_mutex mutex;                                  /* guards the rest */
    xf_link spares;                                  /* empty chunks, oldest first */
    size_t spare_count, spare_bytes;
} xf_chunks;

/* `allocator` must outlive `chunks`. xf_chunks_forget comes next. */
void xf_chunks_init(xf_chunks *chunks, const xfetch_config *config, const xf_allocator *allocator);

/* Starts with no chunk, whatever there was. Frees nothing. */
void xf_chunks_forget(xf_chunks *chunks);

static inline bool xf_chunks_would_share(const xf_chunks *chunks, size_t block_size) {
    return block_size < chunks->large_block && !chunks->separate;
}

/* The size of a shared chunk with room for this many bytes of blocks. */
size_t xf_chunks_shared_size(const xf_chunks *chunks, size_t room);

/* The size of the chunk to get for an entry that has found no room. */
size_t xf_chunks_size_for(const xf_chunks *chunks, size_t key_size, size_t record_size);

/* Returns a spare chunk that has about this size or more, or NULL. */
xf_chunk *xf_chunks_reuse(xf_chunks *chunks, size_t size, bool shared);

/* Adds `size` to the footprint, unless that would pass `limit`. */
bool xf_chunks_reserve(xf_chunks *chunks, size_t size, size_t limit);

/* Allocates what was reserved. When that fails, it undoes the reservation and returns NULL. */
xf_chunk *xf_chunks_allocate(xf_chunks *chunks, size_t size, bool shared);

/* Maps a chunk for one entry, outside any store. Releasing that entry frees it. */
xf_chunk *xf_chunk_map_alone(size_t key_size, size_t record_size);

/* Takes back an empty chunk, and keeps it as a spare or frees it. */
void xf_chunks_return(xf_chunks *chunks, xf_chunk *chunk);

/* Frees one spare chunk. Returns false if there is none. */
bool xf_chunks_free_spare(xf_chunks *chunks);

/* Gives the system back the pages of an abandoned chunk that no entry uses any more. */
void xf_chunk_trim(const xf_chunks *chunks, xf_chunk *chunk);

/* Drops a reference to an abandoned chunk. */
void xf_chunk_release(xf_chunk *chunk);

static inline xf_entry *xf_block_at(void *from, ptrdiff_t bytes) {
    return (void *)((char *)from + bytes);
}

static inline xf_entry *xf_chunk_first(xf_chunk *chunk) {
    return xf_block_at(chunk, XF_FIRST_BLOCK);
}

/* The next block of the same chunk, or NULL. */
static inline xf_entry *xf_chunk_next(xf_entry *block) {
    return block->units ? xf_block_at(block, block->units * XF_UNIT) : NULL;
}

static inline xf_chunk *xf_chunk_of(xf_entry *entry) {
    return (void *)((char *)entry - entry->offset * XF_UNIT - XF_FIRST_BLOCK);
}

#endif

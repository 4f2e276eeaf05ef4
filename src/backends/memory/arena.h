/* Divides shared chunks into blocks, in constant time. Free blocks are kept in lists by size, four
 * lists for each doubling, and merge with free neighbours. The owner does the locking. */
#ifndef XF_MEMORY_ARENA_H
#define XF_MEMORY_ARENA_H

#include "backends/memory/chunks.h"

enum {
    XF_BINS = 60
};

typedef struct xf_arena {
    xf_link chunks;
    xf_gauge waste;  /* bytes of its chunks that are not used */
    uint64_t filled; /* a bit for each list that has a block */
    xf_link *bins[XF_BINS];
} xf_arena;

void xf_arena_init(xf_arena *arena);

/* Adds a new shared chunk. */
void xf_arena_add(xf_arena *arena, xf_chunk *chunk);

/* Returns a block with one reference, or NULL. */
xf_entry *xf_arena_take(xf_arena *arena, size_t size);

/* Counts a block as waste, although a reader keeps it from being freed. */
void xf_arena_write_off(xf_arena *arena, xf_entry *block);

/* Frees a block. Returns true if that emptied its chunk, which has then left the arena. */
bool xf_arena_free(xf_arena *arena, xf_entry *block);

/* The emptiest of a few chunks, which differ from call to call; or NULL if they are all full. */
xf_chunk *xf_arena_sparse_chunk(xf_arena *arena);

/* Takes a chunk out, with whatever it holds. None of its blocks may be freed afterwards. */
void xf_arena_remove(xf_arena *arena, xf_chunk *chunk);

#endif

#include "backends/memory/arena.h"

#include "base/check.h"

enum {
    FEWEST_UNITS = 4, /* no entry is smaller */
    SAMPLED_CHUNKS = 32,
    FULL_SHARE = 16 /* a chunk is full when less than one part in this many is waste */
};

void xf_arena_init(xf_arena *arena) {
    *arena = (xf_arena){0};
    xf_list_init(&arena->chunks);
}

static unsigned bin_of(unsigned units) {
    unsigned shift = 29 - (unsigned)__builtin_clz(units);
    return 4 * shift + (units >> shift);
}

/* These lists end in NULL at both ends, so that a zeroed arena has only empty ones. */
static void list_block(xf_arena *arena, xf_entry *block, unsigned bin) {
    xf_link *next = arena->bins[bin];
    block->link = (xf_link){next, NULL};
    if (next)
        next->previous = &block->link;
    arena->bins[bin] = &block->link;
    arena->filled |= UINT64_C(1) << bin;
}

static void unlist_block(xf_arena *arena, const xf_entry *block, unsigned bin) {
    xf_link link = block->link;
    if (link.next)
        link.next->previous = link.previous;
    if (link.previous)
        link.previous->next = link.next;
    else
        arena->bins[bin] = link.next;
    if (!link.previous && !link.next)
        arena->filled &= ~(UINT64_C(1) << bin);
}

static void set_units(xf_entry *block, unsigned units) {
    block->units = (uint16_t)units;
    xf_block_at(block, (ptrdiff_t)units * XF_UNIT)->units_before = (uint16_t)units;
}

static void make_free(xf_arena *arena, xf_entry *block, unsigned units) {
    set_units(block, units);
    xf_entry_set_place(block, XF_FREE_BLOCK);
    atomic_init(&block->references, 0);
    list_block(arena, block, bin_of(units));
}

static void count_use(xf_arena *arena, xf_entry *block, int sign) {
    int bytes = sign * block->units * XF_UNIT;
    xf_chunk_of(block)->used += (size_t)bytes;
    xf_gauge_add(&arena->waste, -bytes);
}

void xf_arena_add(xf_arena *arena, xf_chunk *chunk) {
    unsigned units = (unsigned)((chunk->size - XF_CHUNK_OVERHEAD) / XF_UNIT);
    xf_entry *first = xf_chunk_first(chunk);
    *xf_block_at(first, (ptrdiff_t)units * XF_UNIT) = (xf_entry){.place = XF_UNLISTED};
    make_free(arena, first, units);
    xf_list_append(&arena->chunks, &chunk->link);
    xf_gauge_add(&arena->waste, (int64_t)chunk->size);
}

xf_entry *xf_arena_take(xf_arena *arena, size_t size) {
    unsigned units = (unsigned)(size / XF_UNIT);
    unsigned bin = bin_of(units);
    /* A block of the same list may be too small, and any block of a later one is large enough. */
    if (!arena->bins[bin] || xf_entry_of(arena->bins[bin])->units < units) {
        uint64_t later = arena->filled >> (bin + 1);
        if (!later)
            return NULL;
        bin += 1 + (unsigned)__builtin_ctzll(later);
    }
    xf_entry *block = xf_entry_of(arena->bins[bin]);
    unlist_block(arena, block, bin);
    unsigned left = block->units - units;
    if (left >= FEWEST_UNITS) {
        xf_entry *rest = xf_block_at(block, (ptrdiff_t)size);
        rest->offset = (uint16_t)(block->offset + units);
        set_units(block, units);
        make_free(arena, rest, left);
    }
    xf_entry_set_place(block, XF_UNLISTED);
    atomic_init(&block->references, 1);
    count_use(arena, block, 1);
    return block;
}

void xf_arena_write_off(xf_arena *arena, xf_entry *block) {
    count_use(arena, block, -1);
}

static void unlist_chunk(xf_arena *arena, xf_chunk *chunk) {
    xf_list_remove(&chunk->link);
    xf_gauge_add(&arena->waste, -(int64_t)(chunk->size - chunk->used));
}

bool xf_arena_free(xf_arena *arena, xf_entry *block) {
    XF_ASSERT(xf_entry_place(block) == XF_UNLISTED || xf_entry_place(block) == XF_STILL_HELD);
    if (xf_entry_place(block) != XF_STILL_HELD)
        count_use(arena, block, -1);
    unsigned units = block->units;
    xf_entry *after = xf_block_at(block, (ptrdiff_t)units * XF_UNIT);
    if (xf_entry_place(after) == XF_FREE_BLOCK) {
        unlist_block(arena, after, bin_of(after->units));
        units += after->units;
    }
    /* A chunk's first block finds itself here, and it is not yet free. */
    xf_entry *before = xf_block_at(block, -block->units_before * XF_UNIT);
    if (xf_entry_place(before) == XF_FREE_BLOCK) {
        unlist_block(arena, before, bin_of(before->units));
        units += before->units;
        block = before;
    }
    if (block->offset == 0 && xf_block_at(block, (ptrdiff_t)units * XF_UNIT)->units == 0) {
        XF_ASSERT(xf_chunk_of(block)->used == 0);
        unlist_chunk(arena, xf_chunk_of(block));
        return true;
    }
    make_free(arena, block, units);
    return false;
}

xf_chunk *xf_arena_sparse_chunk(xf_arena *arena) {
    xf_chunk *best = NULL;
    for (unsigned i = 0; i < SAMPLED_CHUNKS && !xf_list_empty(&arena->chunks); i++) {
        xf_chunk *chunk = XF_CONTAINER(xf_list_pop(&arena->chunks), xf_chunk, link);
        xf_list_append(&arena->chunks, &chunk->link);
        if (!best || (uint64_t)chunk->used * best->size < (uint64_t)best->used * chunk->size)
            best = chunk;
    }
    return best && best->size - best->used >= best->size / FULL_SHARE ? best : NULL;
}

void xf_arena_remove(xf_arena *arena, xf_chunk *chunk) {
    unlist_chunk(arena, chunk);
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block))
        if (xf_entry_place(block) == XF_FREE_BLOCK)
            unlist_block(arena, block, bin_of(block->units));
}

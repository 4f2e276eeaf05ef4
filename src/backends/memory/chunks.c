#include "backends/memory/chunks.h"

#include "base/clock.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    SMALLEST_SHARED = 16 << 10,
    USUAL_SHARED = 64 << 10,  /* the least, in a store that can afford it */
    LARGEST_SHARED = 1 << 20, /* so that offsets fit 16 bits, and emptying one takes a moment */
    BUDGET_SHARE = 32,        /* a shared chunk takes one part in this many at most */
    GROWTH_SHARE = 256,       /* of the footprint, which bounds the room that is never used */
    FEWEST_BLOCKS = 4,
    WANTED_BLOCKS = 8,
    MOST_SPARES = 8,
    SPARE_SHARE = 16 /* of the footprint */
};

/* The program may have the sanitizer although the library was built without it. */
#ifdef __ELF__
__attribute__((weak, visibility("default"))) int __asan_address_is_poisoned(const volatile void *);
#define UNDER_ADDRESS_SANITIZER (__asan_address_is_poisoned != NULL)
#else
#define UNDER_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#endif

static size_t clamp(size_t size, size_t least, size_t most) {
    return (size_t)xf_min(xf_max(size, least), most);
}

static size_t whole_pages(const xf_chunks *chunks, size_t size) {
    return (size + chunks->page_size - 1) & ~(chunks->page_size - 1);
}

static size_t rounded(const xf_chunks *chunks, size_t size) {
    return chunks->mapped ? whole_pages(chunks, size) : size;
}

void xf_chunks_init(xf_chunks *chunks, const xfetch_config *config, const xf_allocator *allocator) {
    chunks->allocator = allocator;
    chunks->separate = UNDER_ADDRESS_SANITIZER;
    chunks->mapped = allocator->allocate == xf_allocator_of(NULL).allocate && !chunks->separate;
    chunks->page_size = (size_t)sysconf(_SC_PAGESIZE);
    chunks->largest_shared = whole_pages(
        chunks, clamp(config->memory_bytes / BUDGET_SHARE, SMALLEST_SHARED, LARGEST_SHARED));
    chunks->large_block = (chunks->largest_shared - XF_CHUNK_OVERHEAD) / FEWEST_BLOCKS;
}

void xf_chunks_forget(xf_chunks *chunks) {
    chunks->generation++;
    atomic_init(&chunks->footprint, 0);
    chunks->mutex = (xf_mutex){0};
    xf_list_init(&chunks->spares);
    chunks->spare_count = 0;
    chunks->spare_bytes = 0;
}

size_t xf_chunks_shared_size(const xf_chunks *chunks, size_t room) {
    return rounded(chunks, XF_CHUNK_OVERHEAD + room);
}

static size_t size_for_one(size_t key_size, size_t record_size) {
    return XF_FIRST_BLOCK + sizeof(xf_entry) + xf_whole_units(key_size) + record_size;
}

size_t xf_chunks_size_for(const xf_chunks *chunks, size_t key_size, size_t record_size) {
    size_t block = xf_block_size(key_size, record_size);
    if (!xf_chunks_would_share(chunks, block))
        return rounded(chunks, size_for_one(key_size, record_size));
    size_t wanted = (size_t)xf_max(atomic_load(&chunks->footprint) / GROWTH_SHARE,
                                   XF_CHUNK_OVERHEAD + WANTED_BLOCKS * block);
    size_t room = clamp(wanted, USUAL_SHARED, chunks->largest_shared) - XF_CHUNK_OVERHEAD;
    /* More entries of the same size are likely to follow, and should leave no remainder. */
    return xf_chunks_shared_size(chunks, room - room % block);
}

static xf_chunk *start_chunk(const xf_chunks *chunks, xf_chunk *chunk, size_t size, bool shared) {
    *chunk = (xf_chunk){.first_death.at_ns = XF_NEVER,
                        .size = size,
                        .generation = chunks->generation,
                        .partition = XF_NO_PARTITION,
                        .shared = shared,
                        .mapped = chunks->mapped};
    xf_list_init(&chunk->tagged);
    *xf_chunk_first(chunk) = (xf_entry){.place = XF_UNLISTED, .references = 1};
    return chunk;
}

static xf_chunk *take_spare(xf_chunks *chunks, size_t least, size_t most) {
    xf_chunk *found = NULL;
    xf_lock(&chunks->mutex);
    XF_LIST_EACH (link, &chunks->spares) {
        xf_chunk *spare = XF_CONTAINER(link, xf_chunk, link);
        if (spare->size >= least && spare->size <= most) {
            xf_list_remove(link);
            chunks->spare_count--;
            chunks->spare_bytes -= spare->size;
            found = spare;
            break;
        }
    }
    xf_unlock(&chunks->mutex);
    return found;
}

xf_chunk *xf_chunks_reuse(xf_chunks *chunks, size_t size, bool shared) {
    xf_chunk *spare = take_spare(chunks, size, shared ? chunks->largest_shared : size + size / 8);
    return spare ? start_chunk(chunks, spare, spare->size, shared) : NULL;
}

bool xf_chunks_reserve(xf_chunks *chunks, size_t size, size_t limit) {
    size_t footprint = atomic_load(&chunks->footprint);
    while (size <= limit && footprint <= limit - size)
        if (atomic_compare_exchange_weak(&chunks->footprint, &footprint, footprint + size))
            return true;
    return false;
}

static void *map(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

xf_chunk *xf_chunks_allocate(xf_chunks *chunks, size_t size, bool shared) {
    xf_chunk *chunk = chunks->mapped ? map(size) : xf_alloc(chunks->allocator, size);
    if (chunk)
        return start_chunk(chunks, chunk, size, shared);
    atomic_fetch_sub(&chunks->footprint, size);
    return NULL;
}

xf_chunk *xf_chunk_map_alone(size_t key_size, size_t record_size) {
    xf_chunks alone = {.mapped = true, .page_size = (size_t)sysconf(_SC_PAGESIZE)};
    size_t size = whole_pages(&alone, size_for_one(key_size, record_size));
    xf_chunk *chunk = map(size);
    if (chunk)
        atomic_init(&start_chunk(&alone, chunk, size, false)->references, 1);
    return chunk;
}

static void free_chunk(const xf_allocator *allocator, xf_chunk *chunk) {
    if (chunk->mapped)
        munmap(chunk, chunk->size);
    else
        xf_free(allocator, chunk);
}

void xf_owner_release(xf_owner *owner) {
    if (atomic_fetch_sub(&owner->references, 1) == 1)
        xf_free_lines(&owner->allocator, owner);
}

void xf_chunk_release(xf_chunk *chunk) {
    if (atomic_fetch_sub(&chunk->references, 1) > 1)
        return;
    xf_owner *owner = chunk->owner;
    if (!owner) { /* a draft */
        munmap(chunk, chunk->size);
        return;
    }
    free_chunk(&owner->allocator, chunk);
    xf_owner_release(owner);
}

/* The footprint falls last, so that nobody maps new pages while these are still resident. */
static void free_counted(xf_chunks *chunks, xf_chunk *chunk) {
    size_t size = chunk->size;
    free_chunk(chunks->allocator, chunk);
    atomic_fetch_sub(&chunks->footprint, size);
}

bool xf_chunks_free_spare(xf_chunks *chunks) {
    xf_chunk *spare = take_spare(chunks, 0, SIZE_MAX);
    if (spare)
        free_counted(chunks, spare);
    return spare != NULL;
}

void xf_chunks_return(xf_chunks *chunks, xf_chunk *chunk) {
    size_t allowed = atomic_load(&chunks->footprint) / SPARE_SHARE + USUAL_SHARED;
    xf_link surplus;
    xf_list_init(&surplus);
    xf_lock(&chunks->mutex);
    if (chunk->size <= allowed && !chunks->separate) {
        xf_list_append(&chunks->spares, &chunk->link);
        chunks->spare_count++;
        chunks->spare_bytes += chunk->size;
    } else {
        xf_list_append(&surplus, &chunk->link);
    }
    while (chunks->spare_count > MOST_SPARES || chunks->spare_bytes > allowed) {
        xf_chunk *oldest = XF_CONTAINER(xf_list_pop(&chunks->spares), xf_chunk, link);
        chunks->spare_count--;
        chunks->spare_bytes -= oldest->size;
        xf_list_append(&surplus, &oldest->link);
    }
    xf_unlock(&chunks->mutex);
    while (!xf_list_empty(&surplus))
        free_counted(chunks, XF_CONTAINER(xf_list_pop(&surplus), xf_chunk, link));
}

static void discard_pages(const xf_chunks *chunks, xf_chunk *chunk, size_t from, size_t to) {
    size_t first = whole_pages(chunks, from);
    size_t end = to & ~(chunks->page_size - 1);
    if (first < end)
        madvise((char *)chunk + first, end - first, MADV_DONTNEED);
}

void xf_chunk_trim(const xf_chunks *chunks, xf_chunk *chunk) {
    if (!chunk->mapped || !chunk->shared)
        return;
    size_t unused_from = XF_FIRST_BLOCK;
    for (xf_entry *block = xf_chunk_first(chunk); block; block = xf_chunk_next(block)) {
        if (atomic_load(&block->references) == 0)
            continue;
        size_t at = XF_FIRST_BLOCK + (size_t)block->offset * XF_UNIT;
        discard_pages(chunks, chunk, unused_from, at);
        unused_from = at + (size_t)block->units * XF_UNIT;
    }
    discard_pages(chunks, chunk, unused_from, chunk->size);
}

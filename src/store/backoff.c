#include "store/backoff.h"

#include "base/clock.h"

enum {
    FEWEST = 16,
    MOST = 8192,
    OVERHEAD = 32 /* for each entry, in malloc and the table */
};

typedef struct entry {
    xf_node node;
    xf_link link;
    xf_backoff backoff;
} entry;

void xf_backoffs_init(xf_backoffs *backoffs, size_t bytes) {
    backoffs->most = (size_t)xf_min(xf_max(bytes / (sizeof(entry) + OVERHEAD), FEWEST), MOST);
    xf_table_init(&backoffs->table);
    xf_list_init(&backoffs->by_age);
}

static xf_node node_for(uint64_t hash) {
    return (xf_node){.hash = hash, .key = ""};
}

static entry *find(const xf_backoffs *backoffs, uint64_t hash) {
    xf_node like = node_for(hash), *node = xf_table_find(&backoffs->table, &like);
    return node ? XF_CONTAINER(node, entry, node) : NULL;
}

/* Forgets the oldest, for as long as they have ended or more than `room` are left. */
static void trim(xf_backoffs *backoffs, size_t room, uint64_t now_ns,
                 const xf_allocator *allocator) {
    while (backoffs->table.count > 0) {
        entry *oldest = XF_CONTAINER(backoffs->by_age.next, entry, link);
        if (backoffs->table.count <= room && oldest->backoff.forget_ns > now_ns)
            return;
        xf_table_remove(&backoffs->table, &oldest->node);
        xf_list_pop(&backoffs->by_age);
        xf_free(allocator, oldest);
    }
}

void xf_backoffs_clear(xf_backoffs *backoffs, const xf_allocator *allocator) {
    trim(backoffs, 0, 0, allocator);
    xf_table_destroy(&backoffs->table, allocator);
    xf_table_init(&backoffs->table);
}

xf_backoff xf_backoff_find(const xf_backoffs *backoffs, uint64_t hash, uint64_t now_ns) {
    const entry *found = find(backoffs, hash);
    return found && found->backoff.forget_ns > now_ns ? found->backoff : (xf_backoff){0};
}

void xf_backoff_note(xf_backoffs *backoffs, uint64_t hash, xf_backoff backoff, uint64_t now_ns,
                     const xf_allocator *allocator) {
    entry *noted = find(backoffs, hash);
    if (noted) {
        xf_list_remove(&noted->link);
    } else {
        trim(backoffs, backoffs->most - 1, now_ns, allocator);
        noted = xf_alloc(allocator, sizeof *noted);
        if (!noted)
            return;
        noted->node = node_for(hash);
        xf_table_add(&backoffs->table, &noted->node, allocator);
    }
    noted->backoff = backoff;
    xf_list_append(&backoffs->by_age, &noted->link);
}

void xf_backoff_forget(xf_backoffs *backoffs, uint64_t hash, const xf_allocator *allocator) {
    entry *found = find(backoffs, hash);
    if (!found)
        return;
    xf_table_remove(&backoffs->table, &found->node);
    xf_list_remove(&found->link);
    xf_free(allocator, found);
}

/* The order of eviction, which is S3-FIFO (Yang and others, SOSP 2023).
 *
 * A new key waits in a small queue, and moves to the main one if it is used there. The main queue
 * gives an entry one more round for each use. Each partition has both queues, under its lock. */
#ifndef XF_MEMORY_QUEUES_H
#define XF_MEMORY_QUEUES_H

#include "backends/memory/entry.h"
#include "backends/memory/gauge.h"
#include "base/alloc.h"

enum {
    XF_QUEUES = XF_MAIN + 1
};

typedef struct xf_queue {
    xf_link entries;
    xf_gauge count, bytes;
    xf_gauge first_stamp; /* of its first entry */
} xf_queue;

static inline xf_entry *xf_queue_first(const xf_queue *queue) {
    return XF_CONTAINER(queue->entries.next, xf_entry, link);
}

/* Links an entry in front of `next`, which is another entry's link or the queue's head. */
static inline void xf_queue_insert(xf_queue *queue, xf_link *next, xf_entry *entry) {
    if (queue->entries.next == next)
        xf_gauge_set(&queue->first_stamp, entry->stamp);
    xf_list_append(next, &entry->link);
    xf_gauge_add(&queue->count, 1);
    xf_gauge_add(&queue->bytes, (int64_t)xf_entry_size(entry));
}

static inline void xf_queues_append(xf_queue *queues, xf_block_place place, xf_entry *entry,
                                    uint32_t stamp) {
    entry->stamp = stamp;
    xf_entry_set_place(entry, place);
    xf_queue_insert(&queues[place], &queues[place].entries, entry);
}

static inline void xf_queues_remove(xf_queue *queues, xf_entry *entry) {
    xf_queue *queue = &queues[xf_entry_place(entry)];
    bool first = queue->entries.next == &entry->link;
    xf_list_remove(&entry->link);
    xf_entry_set_place(entry, XF_UNLISTED);
    xf_gauge_add(&queue->count, -1);
    xf_gauge_add(&queue->bytes, -(int64_t)xf_entry_size(entry));
    if (first && !xf_list_empty(&queue->entries))
        xf_gauge_set(&queue->first_stamp, xf_queue_first(queue)->stamp);
}

/* If an entry has been used, spends that on another round and returns true. */
static inline bool xf_queues_reprieve(xf_queue *queues, xf_entry *entry, uint32_t stamp) {
    unsigned uses = xf_entry_uses(entry);
    if (uses == 0)
        return false;
    xf_entry_set_uses(entry, xf_entry_place(entry) == XF_SMALL ? 0 : uses - 1);
    xf_queues_remove(queues, entry);
    xf_queues_append(queues, XF_MAIN, entry, stamp);
    return true;
}

#endif

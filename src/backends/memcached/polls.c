#include "backends/memcached/polls.h"

#include "base/checksum.h"

#include <string.h>

enum {
    WAYS = 8 /* the entries that a name may use, so that few names push each other out */
};

static uint64_t hash_of(const xf_name *name) {
    return xf_xxh64(name->text, name->size, 0) | 1;
}

/* The entry of this name's set that has `wanted` as its hash, or NULL. */
static xf_polled_item *search(xf_polls *polls, uint64_t hash, uint64_t wanted) {
    for (size_t way = 0; way < WAYS; way++) {
        xf_polled_item *entry = &polls->entries[(hash / 2 + way) % XF_POLLED_ITEMS];
        if (entry->name_hash == wanted)
            return entry;
    }
    return NULL;
}

xf_polled_item *xf_poll_find(xf_polls *polls, const xf_name *name) {
    uint64_t hash = polls ? hash_of(name) : 0;
    return polls ? search(polls, hash, hash) : NULL;
}

void xf_poll_remember(xf_polls *polls, const xf_name *name, const xf_meta_reply *reply,
                      const xf_item *item) {
    xf_poll_forget(polls, name);
    uint64_t hash = hash_of(name);
    xf_polled_item *entry = search(polls, hash, 0);
    /* Old entries are never swept out, so the CAS value serves as a random choice among them. */
    if (!entry)
        entry = &polls->entries[(hash / 2 + reply->cas % WAYS) % XF_POLLED_ITEMS];
    *entry = (xf_polled_item){hash, reply->cas, reply->stamp, .item = *item};
    entry->item.record = memcpy(entry->record_header, item->record, sizeof entry->record_header);
    entry->item.record_size = sizeof entry->record_header;
}

void xf_poll_forget(xf_polls *polls, const xf_name *name) {
    xf_polled_item *entry = xf_poll_find(polls, name);
    if (entry)
        entry->name_hash = 0;
}

/* Renewing a stamped lease changes the CAS value and leaves the item's bytes as they were. */
const xf_item *xf_poll_recall(xf_polls *polls, const xf_name *name, const xf_meta_reply *reply) {
    const xf_polled_item *entry = xf_poll_find(polls, name);
    if (entry && (entry->cas == reply->cas || (entry->stamp && entry->stamp == reply->stamp)))
        return &entry->item;
    return NULL;
}

#include "backends/memcached/polls.h"

enum {
    WAYS = 8 /* the entries that a name may use, so that few names push each other out */
};

static uint64_t hash_of(const xf_name *name) {
    return xf_xxh64(name->text, name->size, 0) | 1;
}

/* The entry of this name's set that has `wanted` as its hash, or NULL. */
static xf_polled_item *search(const xf_meta_session *session, uint64_t hash, uint64_t wanted) {
    for (size_t way = 0; way < WAYS; way++) {
        xf_polled_item *entry = &session->polled[(hash / 2 + way) % XF_POLLED_ITEMS];
        if (entry->name_hash == wanted)
            return entry;
    }
    return NULL;
}

static xf_polled_item *find(const xf_meta_session *session, const xf_name *name) {
    if (!session->polled)
        return NULL;
    uint64_t hash = hash_of(name);
    return search(session, hash, hash);
}

void xf_poll_remember(xf_pipeline *pipeline, const xf_name *name, const xf_item *item) {
    xf_meta_session *session = pipeline->state;
    if (!session->polled)
        session->polled = xf_alloc_zeroed(&pipeline->stream.net->allocator,
                                          XF_POLLED_ITEMS * sizeof *session->polled);
    if (!session->polled)
        return;
    xf_poll_forget(pipeline, name);
    uint64_t hash = hash_of(name), cas = session->reply.cas;
    xf_polled_item *entry = search(session, hash, 0);
    /* Old entries are never swept out, so the CAS value serves as a random choice among them. */
    if (!entry)
        entry = &session->polled[(hash / 2 + cas % WAYS) % XF_POLLED_ITEMS];
    *entry =
        (xf_polled_item){.name_hash = hash, .cas = cas, .tag = session->reply.tag, .item = *item};
    memcpy(entry->record_header, item->record, sizeof entry->record_header);
    entry->item.record = entry->record_header;
    entry->item.record_size = sizeof entry->record_header;
}

void xf_poll_forget(const xf_pipeline *pipeline, const xf_name *name) {
    xf_polled_item *entry = find(pipeline->state, name);
    if (entry)
        entry->name_hash = 0;
}

bool xf_poll_known(const xf_pipeline *pipeline, const xf_name *name) {
    return find(pipeline->state, name) != NULL;
}

/* Renewing a tagged lease changes the CAS value and leaves the item's bytes as they were. */
const xf_item *xf_poll_recall(const xf_pipeline *pipeline, const xf_name *name) {
    const xf_meta_session *session = pipeline->state;
    const xf_polled_item *entry = find(session, name);
    if (entry &&
        (entry->cas == session->reply.cas || (entry->tag && entry->tag == session->reply.tag)))
        return &entry->item;
    return NULL;
}

#include "backends/memcached/parts.h"

#include "backends/memcached/wire.h"
#include "base/buffer.h"
#include "base/random.h"

enum {
    /* With its name, this fills one of memcached's largest slots. A larger item is chained. */
    LARGEST_PART = (512 << 10) - 512,
    UPLOAD_S = 60 /* parts are written before their item, and must outlast it */
};

static xf_name name_of(const xf_pipeline *pipeline, xf_parts parts, size_t index) {
    const xf_meta_server *server = pipeline->owner;
    return xf_name_of_part(&server->shared->prefix, parts.nonce, index);
}

static size_t offset_of(xf_parts parts, size_t index) {
    return XFETCH_RECORD_HEADER_SIZE + index * parts.part_size;
}

static size_t size_of(xf_parts parts, size_t index) {
    return (size_t)xf_min(parts.part_size, parts.record_size - offset_of(parts, index));
}

static size_t part_size_of(const xf_pipeline *pipeline) {
    xf_location location = {name_of(pipeline, (xf_parts){0}, 0), xf_text_of("")};
    return (size_t)xf_min(LARGEST_PART, xf_meta_room(pipeline, &location));
}

/* A record that nearly fills its server would evict everything else, and then itself. */
size_t xf_parts_room(const xf_pipeline *pipeline) {
    const xf_meta_session *session = pipeline->state;
    uint64_t room = xf_min(XF_LARGEST_IN_PARTS, XF_MOST_PARTS * part_size_of(pipeline));
    return (size_t)(session->settings.memory ? xf_min(room, session->settings.memory / 4 * 3)
                                             : room);
}

static void send_to_each(xf_pipeline *pipeline, xf_exchange *exchange, xf_parts parts,
                         const char *verb, const char *flags, uint64_t ttl_s,
                         xf_reply_fn *handler) {
    for (size_t i = 0; parts.nonce && i < xf_parts_count(parts); i++) {
        xf_name name = name_of(pipeline, parts, i);
        xf_meta_send(pipeline, verb, &name, flags, ttl_s, XF_ALWAYS);
        xf_pipeline_await(pipeline, exchange, handler);
    }
}

/* Counts a reply, and keeps the first thing that went wrong. */
static bool take(xf_transfer *transfer, xf_transfer_state verdict, size_t replies) {
    if (transfer->verdict == XF_TRANSFER_WHOLE)
        transfer->verdict = verdict;
    if (++transfer->taken == replies)
        transfer->state = transfer->verdict;
    return transfer->taken == replies;
}

/* A full server has little memory for items of this size until it has moved some, and meanwhile
 * evicts the first parts to take the last. Naming those would make every get a miss under a lease.
 */
void xf_parts_store(xf_pipeline *pipeline, xf_exchange *exchange, xf_transfer *transfer,
                    const xfetch_lease *lease, xf_reply_fn *handler) {
    xf_parts parts = {0, (uint32_t)lease->record.size, (uint32_t)part_size_of(pipeline)};
    xf_random_secrets(&parts.nonce, 1);
    parts.nonce |= 1;
    *transfer = (xf_transfer){parts, XF_TRANSFER_RUNNING, .verdict = XF_TRANSFER_WHOLE};
    uint64_t ttl_s = xf_min(xf_item_keep_s(lease->keep_ms) + UPLOAD_S, XF_LONGEST_TTL_S);
    exchange->size = parts.part_size;
    for (size_t i = 0; i < xf_parts_count(parts); i++) {
        xf_name name = name_of(pipeline, parts, i);
        xf_text bytes = {(const char *)lease->record.data + offset_of(parts, i), size_of(parts, i)};
        xf_meta_store(pipeline, &name, "", bytes, ttl_s);
        xf_pipeline_await(pipeline, exchange, handler);
    }
    exchange->size = 0;
    send_to_each(pipeline, exchange, parts, "mg", " u", XF_NEVER, handler);
}

bool xf_parts_stored(xf_pipeline *pipeline, xf_transfer *transfer) {
    size_t count = xf_parts_count(transfer->parts);
    xf_meta_code code = transfer->taken < count
                            ? xf_meta_written(pipeline, size_of(transfer->parts, transfer->taken))
                            : xf_meta_fetched(pipeline, XF_META_DONE);
    return take(transfer, code == XF_META_DONE ? XF_TRANSFER_WHOLE : XF_TRANSFER_LOST, 2 * count);
}

/* An item that is kept for ever lends its parts the longest TTL anew with each read. */
void xf_parts_fetch(xf_pipeline *pipeline, xf_exchange *exchange, xf_transfer *transfer,
                    const xf_item *item, bool counts, xfetch_record *record, xf_reply_fn *handler) {
    xf_record_drop(record);
    unsigned char *bytes =
        xf_record_new(&pipeline->stream.net->allocator, item->parts.record_size, record);
    *transfer = (xf_transfer){item->parts, bytes ? XF_TRANSFER_RUNNING : XF_TRANSFER_NO_MEMORY,
                              .verdict = XF_TRANSFER_WHOLE};
    if (!bytes)
        return;
    memcpy(bytes, item->record, XFETCH_RECORD_HEADER_SIZE);
    bool renews = counts && (item->lasting || !item->written_ttl_s);
    exchange->size = item->parts.part_size;
    send_to_each(pipeline, exchange, item->parts, "mg", counts ? " v" : " v u",
                 renews ? XF_LONGEST_TTL_S : XF_NEVER, handler);
}

bool xf_parts_fetched(xf_pipeline *pipeline, xf_transfer *transfer, const xfetch_record *record) {
    const xf_meta_session *session = pipeline->state;
    xf_parts parts = transfer->parts;
    size_t size = size_of(parts, transfer->taken);
    xf_meta_code code = xf_meta_fetched(pipeline, XF_META_VALUE);
    xf_transfer_state verdict = XF_TRANSFER_WHOLE;
    if (code != XF_META_VALUE && code != XF_META_MISS)
        verdict = XF_TRANSFER_FAILED;
    else if (code == XF_META_MISS || session->reply.size != size)
        verdict = XF_TRANSFER_LOST;
    else if (!session->value)
        verdict = XF_TRANSFER_NO_MEMORY;
    else
        memcpy((char *)record->data + offset_of(parts, transfer->taken), session->value, size);
    return take(transfer, verdict, xf_parts_count(parts));
}

void xf_parts_end(xf_pipeline *pipeline, xf_exchange *exchange, xf_parts parts, uint64_t keep_s) {
    if (!parts.nonce)
        return;
    exchange->size = 0;
    send_to_each(pipeline, exchange, parts, keep_s ? "mg" : "md", "",
                 keep_s ? xf_min(keep_s, XF_LONGEST_TTL_S) : XF_NEVER, NULL);
}

/* Fuzzes what the memcached backend reads from a server: a reply line, then an item. */
#include "backends/memcached/item.h"
#include "backends/memcached/reply.h"
#include "base/record.h"

#include <stdlib.h>

#define NOW_NS (1800000000 * XF_SECOND)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds) {
    if (!holds)
        abort();
}

/* Whatever a rule leaves is stored with a TTL that memcached takes, and reads back as it was. */
static void apply(xfetch_operation_kind kind, xf_item item, xfetch_commit commit) {
    xfetch_operation operation = {
        .kind = kind, .lease = {.token = item.token | 1, .lease_ms = 2000, .commit = commit}};
    if (xf_item_apply(&item, SIZE_MAX, NOW_NS, &operation) == XF_CHANGE_NOTHING)
        return;
    unsigned char header[XF_ITEM_HEADER_SIZE + XFETCH_RECORD_HEADER_SIZE + XF_PARTS_FIELDS_SIZE] = {
        0};
    xf_item_seal_parts(item.parts, header + sizeof header - XF_PARTS_FIELDS_SIZE);
    uint64_t ttl_s = xf_item_seal(&item, 0, NOW_NS, header);
    require(ttl_s <= 30 * 24 * 3600 && (ttl_s == 0 || ttl_s * 1000 > item.lease_ms));

    xf_item again;
    require(xf_item_parse(header, sizeof header, "", 0, &again));
    xf_item_age(&again, NOW_NS, ttl_s ? ttl_s : XF_NEVER);
    require(again.token == item.token && again.parts.nonce == item.parts.nonce &&
            again.lease_ms == xf_min(item.lease_ms, XF_RECORD_MAX_MS) &&
            again.backoff_ms == item.backoff_ms && again.error == item.error);
}

static void read_item(const uint8_t *data, size_t size, size_t key_size, uint64_t ttl_s) {
    xf_item item;
    if (xf_item_parse(data, size, "key", key_size, &item))
        require(XF_ITEM_HEADER_SIZE + item.record_size +
                    (item.parts.nonce ? XF_PARTS_FIELDS_SIZE : 0) + key_size ==
                size);
    xf_item_age(&item, NOW_NS, ttl_s);
    for (int kind = XFETCH_OP_EXPIRE; kind <= XFETCH_OP_REMOVE_IF; kind++)
        for (int commit = XFETCH_COMMIT_KEEP; commit <= XFETCH_COMMIT_FAILURE; commit++)
            apply((xfetch_operation_kind)kind, item, (xfetch_commit)commit);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *end = size ? memchr(data, '\n', size) : NULL;
    size_t line_size = end ? (size_t)(end - data) : size;

    xf_meta_reply reply = xf_meta_parse((const char *)data, line_size);
    require(reply.size <= XF_META_MAX_VALUE_SIZE);
    xf_meta_settings settings = {0};
    xf_meta_parse_setting((const char *)data, line_size, &settings);
    require(settings.item_size_max <= XF_META_MAX_VALUE_SIZE);

    for (size_t key_size = 0; end && key_size <= 3; key_size += 3)
        read_item(end + 1, size - line_size - 1, key_size, reply.ttl_s);
    return 0;
}

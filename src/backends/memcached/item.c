/* Encodes and decodes items, and tells how old one is. No I/O and no clock. */
#include "backends/memcached/item.h"

#include "base/record.h"

enum {
    FLAGS = 4,
    KEY_SIZE = 5,
    TOKEN = 8,
    WRITTEN_NS = 16,
    LEASE_MS = 24,
    BACKOFF_MS = 29,
    REMEMBER_MS = 34,
    TTL_S = 39,
    FAILURES = 42,
    ERROR = 44
};

enum {
    LASTING = 1, /* in FLAGS: the record is kept for ever, whatever the item's TTL */
    /* memcached takes a longer TTL for a date, which would depend on its clock being right. */
    LONGEST_TTL_S = 30 * 24 * 3600,
    /* Its clock counts whole seconds and is read once a second, so a step can be two. */
    TICK_SLACK_S = 2
};

static const unsigned char magic[4] = {'x', 'f', 'm', 1};

/* How long the item makes others wait. */
static uint64_t wait_ms_of(const xf_item *item) {
    return xf_max(item->lease_ms, item->backoff_ms);
}

/* The header has no checksum, and damage to it must not hold a key for years. A wait that
 * xf_item_seal wrote has a start, and ends within the TTL unless none is long enough. */
static bool is_plausible(const xf_item *item) {
    uint64_t wait_ms = wait_ms_of(item), wait_s = xf_item_keep_s(wait_ms);
    return wait_ms == 0 || (item->written_ns && (item->written_ttl_s ? wait_s <= item->written_ttl_s
                                                                     : wait_s > LONGEST_TTL_S));
}

/* A field of 3 or 5 bytes. None ends the header, so one load of 8 reads it. */
static uint64_t odd_field(const unsigned char *header, size_t offset, size_t size) {
    return xf_load_le(header + offset, 8) & (((uint64_t)1 << 8 * size) - 1);
}

bool xf_item_parse(const unsigned char *bytes, size_t size, const void *key, size_t key_size,
                   xf_item *item) {
    *item = (xf_item){0};
    if (size < XF_ITEM_HEADER_SIZE + key_size || memcmp(bytes, magic, sizeof magic) != 0 ||
        odd_field(bytes, KEY_SIZE, 3) != key_size ||
        (key_size && memcmp(bytes + size - key_size, key, key_size) != 0))
        return false;
    *item = (xf_item){.record = bytes + XF_ITEM_HEADER_SIZE,
                      .record_size = size - XF_ITEM_HEADER_SIZE - key_size,
                      .token = xf_load_le(bytes + TOKEN, 8),
                      .lease_ms = odd_field(bytes, LEASE_MS, 5),
                      .backoff_ms = odd_field(bytes, BACKOFF_MS, 5),
                      .remember_ms = odd_field(bytes, REMEMBER_MS, 5),
                      .failures = (unsigned)xf_load_le(bytes + FAILURES, 2),
                      .error = (int32_t)xf_load_le(bytes + ERROR, 4),
                      .written_ns = xf_load_le(bytes + WRITTEN_NS, 8),
                      .written_ttl_s = odd_field(bytes, TTL_S, 3),
                      .lasting = bytes[FLAGS] & LASTING};
    if (is_plausible(item))
        return true;
    *item = (xf_item){0};
    return false;
}

/* The wall clocks of writer and reader give the age to the millisecond, if they agree. The TTL that
 * the server has counted down bounds it whatever they say. */
static uint64_t age_ms_of(const xf_item *item, uint64_t now_ns, uint64_t ttl_left_s) {
    uint64_t age_ms = xf_span(item->written_ns, now_ns) / XF_MS;
    if (item->written_ttl_s == 0 || ttl_left_s > item->written_ttl_s)
        return age_ms;
    uint64_t ticks = item->written_ttl_s - ttl_left_s;
    return xf_min(xf_max(age_ms, xf_span(TICK_SLACK_S, ticks) * 1000), ticks * 1000 + 999);
}

void xf_item_age(xf_item *item, uint64_t now_ns, uint64_t ttl_left_s) {
    uint64_t age_ms = age_ms_of(item, now_ns, ttl_left_s);
    item->keep_s = item->lasting ? XF_NEVER : ttl_left_s;
    item->lease_ms = item->token ? xf_span(age_ms, item->lease_ms) : 0;
    item->backoff_ms = xf_span(age_ms, item->backoff_ms);
    item->remember_ms = xf_span(age_ms, item->remember_ms);
    if (!item->remember_ms)
        item->failures = 0;
}

uint64_t xf_item_keep_s(uint64_t keep_ms) {
    return keep_ms / 1000 + (keep_ms % 1000 != 0) + TICK_SLACK_S;
}

bool xf_item_empty(const xf_item *item) {
    return !item->record_size && !item->token && !item->backoff_ms && !item->failures;
}

uint64_t xf_item_seal(const xf_item *item, size_t key_size, uint64_t now_ns,
                      unsigned char header[XF_ITEM_HEADER_SIZE]) {
    uint64_t state_ms = xf_max(wait_ms_of(item), item->remember_ms);
    uint64_t state_s = state_ms ? xf_item_keep_s(state_ms) : 1;
    uint64_t record_s = item->record_size ? item->keep_s : 0;
    uint64_t ttl_s = xf_max(state_s, record_s);
    if (ttl_s > LONGEST_TTL_S) {
        /* A wait needs a TTL that counts down, so it lends one to an item that would have none. */
        bool lend = wait_ms_of(item) && xf_item_keep_s(wait_ms_of(item)) <= LONGEST_TTL_S;
        ttl_s = lend ? LONGEST_TTL_S : 0;
    }
    bool lasting = ttl_s && record_s > LONGEST_TTL_S;

    memcpy(header, magic, sizeof magic);
    header[FLAGS] = lasting ? LASTING : 0;
    xf_store_le(header + KEY_SIZE, 3, key_size);
    xf_store_le(header + TOKEN, 8, item->token);
    xf_store_le(header + WRITTEN_NS, 8, item->token || state_ms ? now_ns : 0);
    xf_store_le(header + LEASE_MS, 5, xf_min(item->lease_ms, XF_RECORD_MAX_MS));
    xf_store_le(header + BACKOFF_MS, 5, xf_min(item->backoff_ms, XF_RECORD_MAX_MS));
    xf_store_le(header + REMEMBER_MS, 5, xf_min(item->remember_ms, XF_RECORD_MAX_MS));
    xf_store_le(header + TTL_S, 3, ttl_s);
    xf_store_le(header + FAILURES, 2, xf_min(item->failures, UINT16_MAX));
    xf_store_le(header + ERROR, 4, (uint32_t)item->error);
    return ttl_s;
}

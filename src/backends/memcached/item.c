#include "backends/memcached/item.h"

#include "base/random.h"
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
    IN_PARTS = 2,
    TICK_SLACK_S = 2, /* the server counts whole seconds and looks once a second, so may step two */
    MOST_TICKS = 64,  /* a lease that has gone unrenewed for longer is renewed by rewriting it */
    SURPLUS_STEPS = 3 /* and so is one that was stored this many seconds longer than is now asked */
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
                                                                     : wait_s > XF_LONGEST_TTL_S));
}

/* A field of 3 or 5 bytes. None ends the header, so one load of 8 reads it. */
static uint64_t odd_field(const unsigned char *header, size_t offset, size_t size) {
    return xf_load_le(header + offset, 8) & (((uint64_t)1 << 8 * size) - 1);
}

static bool parse_parts(xf_item *item) {
    if (item->record_size != XFETCH_RECORD_HEADER_SIZE + XF_PARTS_FIELDS_SIZE)
        return false;
    const unsigned char *fields = item->record + XFETCH_RECORD_HEADER_SIZE;
    xf_parts parts = {xf_load_le(fields, 8), (uint32_t)xf_load_le(fields + 8, 4),
                      (uint32_t)xf_load_le(fields + 12, 4)};
    item->parts = parts;
    item->record_size = XFETCH_RECORD_HEADER_SIZE;
    return parts.nonce && parts.part_size && parts.record_size > XFETCH_RECORD_HEADER_SIZE &&
           parts.record_size <= XF_LARGEST_IN_PARTS && xf_parts_count(parts) <= XF_MOST_PARTS;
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
    if (is_plausible(item) && (!(bytes[FLAGS] & IN_PARTS) || parse_parts(item)))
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
    if (ttl_s > XF_LONGEST_TTL_S) {
        /* A wait needs a TTL that counts down, so it lends one to an item that would have none. */
        bool lend = wait_ms_of(item) && xf_item_keep_s(wait_ms_of(item)) <= XF_LONGEST_TTL_S;
        ttl_s = lend ? XF_LONGEST_TTL_S : 0;
    }
    bool lasting = ttl_s && record_s > XF_LONGEST_TTL_S;

    memcpy(header, magic, sizeof magic);
    header[FLAGS] = (unsigned char)((lasting ? LASTING : 0) | (item->parts.nonce ? IN_PARTS : 0));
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

void xf_item_seal_parts(xf_parts parts, unsigned char fields[XF_PARTS_FIELDS_SIZE]) {
    xf_store_le(fields, 8, parts.nonce);
    xf_store_le(fields + 8, 4, parts.record_size);
    xf_store_le(fields + 12, 4, parts.part_size);
}

/* ---- Operations ---- */

/* An item's durations count from now, which makes them times on a clock that stands at 0. */
static xf_lease_state state_of(const xf_item *item) {
    return (xf_lease_state){.token = item->token,
                            .lease_end_ns = xf_after_ms(0, item->lease_ms),
                            .backoff_end_ns = xf_after_ms(0, item->backoff_ms),
                            .failures_end_ns = xf_after_ms(0, item->remember_ms),
                            .failures = item->failures,
                            .error = item->error};
}

static xf_item item_of(const xf_lease_state *state) {
    return (xf_item){.token = state->token,
                     .lease_ms = state->lease_end_ns / XF_MS,
                     .backoff_ms = state->backoff_end_ns / XF_MS,
                     .remember_ms = state->failures_end_ns / XF_MS,
                     .failures = state->failures,
                     .error = state->error};
}

/* The server's next tick may follow a renewal at once, so a stamped lease has a second to spare. */
static uint64_t stamped_lease_s(const xfetch_lease *lease) {
    return (xf_min(lease->lease_ms, XF_RECORD_MAX_MS) + 999) / 1000 + 1;
}

xf_change xf_item_apply(xf_item *item, size_t room, uint64_t now_ns, xfetch_operation *operation) {
    const xfetch_lease *lease = &operation->lease;
    xf_lease_state state = state_of(item);
    xf_rule_input input = {item->record, item->record_size, room, .record_now_ns = now_ns};
    if (item->parts.nonce && operation->kind == XFETCH_OP_APPEND)
        input.room = 0;
    xf_change change = xf_rule_apply(&state, &input, operation);
    if (change == XF_CHANGE_NOTHING)
        return change;

    xf_item old = *item;
    *item = item_of(&state);
    if (change == XF_CHANGE_STORE) {
        item->record = lease->record.data;
        item->record_size = lease->record.size;
        item->keep_s = xf_item_keep_s(lease->keep_ms);
    } else if (change != XF_CHANGE_REMOVE && change != XF_CHANGE_FORGET &&
               old.record_size <= room) {
        /* Another client may have filled the item closer to the limit than is safe to send. */
        item->record = old.record;
        item->record_size = old.record_size;
        item->keep_s = old.keep_s;
        item->parts = old.parts;
        item->expires = change == XF_CHANGE_EXPIRE;
    }
    if (item->expires)
        item->keep_s = xf_min(item->keep_s, xf_item_keep_s(xf_record_stale_ms(item->record)));
    if (change == XF_CHANGE_APPEND) {
        item->addition = lease->record.data;
        item->addition_size = lease->record.size;
        item->record_size += lease->record.size;
    }
    if (item->token && item->record_size >= XF_STAMPED_SIZE) {
        item->lease_ms = xf_max((item->lease_ms + 999) / 1000, stamped_lease_s(lease)) * 1000;
        item->stamped = true;
    }
    return change;
}

static uint32_t stamp_base(uint64_t token, uint64_t lease_s) {
    uint64_t state = xf_random_next(&token) + lease_s;
    return (uint32_t)xf_random_next(&state);
}

uint32_t xf_item_stamp(const xf_item *item, uint64_t ttl_s) {
    if (!item->stamped || ttl_s == 0)
        return 0;
    return stamp_base(item->token, item->lease_ms / 1000) + (uint32_t)ttl_s;
}

uint64_t xf_stamp_ttl_s(uint32_t stamp, uint64_t ttl_left_s, const xfetch_lease *lease) {
    for (uint64_t surplus_s = 0; stamp && surplus_s < SURPLUS_STEPS; surplus_s++) {
        uint32_t ttl_s = stamp - stamp_base(lease->token, stamped_lease_s(lease) + surplus_s);
        if (ttl_s >= ttl_left_s && ttl_s - ttl_left_s < MOST_TICKS)
            return ttl_s;
    }
    return 0;
}

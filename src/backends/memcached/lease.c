#include "backends/memcached/lease.h"

#include "base/random.h"
#include "base/record.h"

enum {
    MOST_TICKS = 64,  /* a lease that has gone unrenewed for longer is renewed by rewriting it */
    SURPLUS_STEPS = 3 /* and so is one that was stored this many seconds longer than is now asked */
};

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

/* The server's next tick may follow a renewal at once, so a tagged lease has a second to spare. */
static uint64_t tagged_lease_s(const xfetch_lease *lease) {
    return (xf_min(lease->lease_ms, XF_RECORD_MAX_MS) + 999) / 1000 + 1;
}

xf_change xf_item_apply(xf_item *item, size_t room, uint64_t now_ns, xfetch_operation *operation) {
    const xfetch_lease *lease = &operation->lease;
    xf_lease_state state = state_of(item);
    xf_rule_input input = {item->record, item->record_size, room, .record_now_ns = now_ns};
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
        item->expires = change == XF_CHANGE_EXPIRE;
    }
    if (change == XF_CHANGE_APPEND) {
        item->addition = lease->record.data;
        item->addition_size = lease->record.size;
        item->record_size += lease->record.size;
    }
    if (item->token && item->record_size >= XF_TAGGED_SIZE) {
        item->lease_ms = xf_max((item->lease_ms + 999) / 1000, tagged_lease_s(lease)) * 1000;
        item->tagged = true;
    }
    return change;
}

static uint32_t tag_base(uint64_t token, uint64_t lease_s) {
    uint64_t state = xf_random_next(&token) + lease_s;
    return (uint32_t)xf_random_next(&state);
}

uint32_t xf_item_tag(const xf_item *item, uint64_t ttl_s) {
    if (!item->tagged || ttl_s == 0)
        return 0;
    return tag_base(item->token, item->lease_ms / 1000) + (uint32_t)ttl_s;
}

uint64_t xf_tag_ttl_s(uint32_t tag, uint64_t ttl_left_s, const xfetch_lease *lease) {
    for (uint64_t surplus_s = 0; tag && surplus_s < SURPLUS_STEPS; surplus_s++) {
        uint32_t ttl_s = tag - tag_base(lease->token, tagged_lease_s(lease) + surplus_s);
        if (ttl_s >= ttl_left_s && ttl_s - ttl_left_s < MOST_TICKS)
            return ttl_s;
    }
    return 0;
}

#include "backends/redis/answers.h"

#include "backends/common/report.h"
#include "backends/redis/scripts.h"
#include "base/clock.h"
#include "os/libc.h"

#include <limits.h>

/* Servers give numbers as integers in some replies and as strings in others. */
static bool number_of(const xf_reply *item, uint64_t limit, uint64_t *number) {
    if (!xf_reply_is(item, XF_REPLY_INTEGER))
        return xf_reply_is(item, XF_REPLY_STRING) &&
               xf_text_number(xf_reply_text(item), limit, number);
    *number = (uint64_t)item->number;
    return item->number >= 0 && *number <= limit;
}

static bool address_of(xf_text host, uint64_t port, const xf_address *from, xf_address *address) {
    return xf_address_of_host(host.size > 0 ? host : xf_text_of(from->host), (uint16_t)port,
                              address, NULL) == XFETCH_OK;
}

bool xf_parse_redirect(const xf_reply *reply, const xf_address *from, xf_redirect *redirect) {
    redirect->lasting = xf_reply_is_error(reply, "MOVED ");
    if (!redirect->lasting && !xf_reply_is_error(reply, "ASK "))
        return false;
    xf_text rest = xf_reply_text(reply);
    xf_text_cut(&rest, ' ');
    uint64_t slot = 0, port = 0;
    if (!xf_text_number(xf_text_cut(&rest, ' '), XF_SLOTS - 1, &slot))
        return false;
    redirect->slot = (unsigned)slot;

    /* An IPv6 host comes without brackets. */
    const char *colon = xf_memrchr(rest.data, ':', rest.size);
    if (!colon)
        return false;
    xf_text host = {rest.data, (size_t)(colon - rest.data)};
    return xf_text_number(xf_text_skip(rest, host.size + 1), UINT16_MAX, &port) &&
           address_of(host, port, from, &redirect->to);
}

bool xf_parse_master(xf_reply *reply, const xf_address *from, xf_address *master) {
    uint64_t port = 0;
    return number_of(xf_reply_at(reply, 1), UINT16_MAX, &port) &&
           address_of(xf_reply_text(xf_reply_at(reply, 0)), port, from, master);
}

bool xf_parse_slot_range(xf_reply *element, const xf_address *from, xf_slot_range *range) {
    uint64_t first = 0, last = 0;
    if (!number_of(xf_reply_at(element, 1), XF_SLOTS - 1, &last) ||
        !number_of(xf_reply_at(element, 0), last, &first))
        return false;
    range->first = (unsigned)first;
    range->last = (unsigned)last;
    return xf_parse_master(xf_reply_at(element, 2), from, &range->master);
}

bool xf_parse_time(xf_reply *reply, uint64_t *time_ns) {
    uint64_t seconds = 0, us = 0;
    if (!number_of(xf_reply_at(reply, 0), XF_NEVER / XF_SECOND - 1, &seconds) ||
        !number_of(xf_reply_at(reply, 1), 999999, &us))
        return false;
    *time_ns = seconds * XF_SECOND + us * XF_US;
    return true;
}

static unsigned failures_of(const xf_reply *item) {
    uint64_t failures = 0;
    return number_of(item, UINT_MAX, &failures) ? (unsigned)failures : 0;
}

bool xf_parse_acquire(xf_reply *reply, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    uint64_t answer = 0;
    xf_reply *detail = xf_reply_at(reply, 1);
    if (!number_of(xf_reply_at(reply, 0), XF_SCRIPT_HELD, &answer))
        return false;

    if (answer == XF_SCRIPT_OK) {
        lease->failures = failures_of(detail);
        lease->answer = XFETCH_LEASE_OK;
    } else if (answer == XF_SCRIPT_FOUND && xf_reply_is(detail, XF_REPLY_STRING) &&
               detail->bytes.size >= XFETCH_RECORD_HEADER_SIZE) {
        lease->record = xf_reply_take(detail);
        lease->answer = XFETCH_LEASE_FOUND;
    } else if (answer == XF_SCRIPT_BACKOFF && xf_reply_is(detail, XF_REPLY_INTEGER) &&
               number_of(xf_reply_at(reply, 2), XF_NEVER, &lease->backoff_ms)) {
        lease->error = (int)detail->number;
        lease->failures = failures_of(xf_reply_at(reply, 3));
        lease->answer = XFETCH_LEASE_BACKOFF;
    } else if (answer == XF_SCRIPT_HELD) {
        if (!number_of(detail, UINT64_MAX, &operation->holder))
            operation->holder = 0;
        operation->watched = xf_reply_at(reply, 2) != NULL;
        lease->answer = XFETCH_LEASE_HELD;
    } else {
        return false;
    }
    return true;
}

bool xf_parse_lease_state(xf_reply *reply, xfetch_inspection *inspection) {
    const xf_reply *error = xf_reply_at(reply, 2);
    uint64_t failures = 0, held_ms = 0, pid = 0, left_out = 0;
    if (!xf_reply_is(error, XF_REPLY_INTEGER) ||
        !number_of(xf_reply_at(reply, 3), XF_NEVER, &inspection->backoff_ms) ||
        !number_of(xf_reply_at(reply, 4), XFETCH_MAX_VALUE_SIZE, &left_out))
        return false;
    inspection->left_out = (size_t)left_out;
    if (number_of(xf_reply_at(reply, 1), UINT_MAX, &failures) && failures > 0) {
        inspection->failures = (unsigned)failures;
        inspection->error = (int)error->number;
    }
    inspection->held = xf_reply_at(reply, 5) != NULL;
    if (number_of(xf_reply_at(reply, 5), XF_NEVER, &held_ms) &&
        number_of(xf_reply_at(reply, 6), UINT32_MAX, &pid)) {
        xf_text host = xf_reply_text(xf_reply_at(reply, 7));
        inspection->holder = (xfetch_holder){.held_ms = held_ms, .pid = (uint32_t)pid};
        xf_holder_set_host(&inspection->holder, host.data, host.size);
    }
    return true;
}

xf_quoted xf_parse_refusal(const xf_reply *reply) {
    static const char *const tails[] = {", with args", " script: ", " to access "};
    static const char head[] = "ERR ACL failure in script: ";
    xf_text text = xf_reply_text(reply);
    if (xf_text_starts(text, head))
        text = xf_text_skip(text, strlen(head));
    for (size_t i = 0; i < sizeof tails / sizeof *tails; i++) {
        const char *tail = memmem(text.data, text.size, tails[i], strlen(tails[i]));
        if (tail)
            text.size = (size_t)(tail - text.data);
    }
    return xf_quote(text.data, text.size);
}

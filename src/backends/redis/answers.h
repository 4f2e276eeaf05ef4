/* What replies mean. Pure functions that check every type and range, and return false for a reply
 * of any other shape. */
#ifndef XF_REDIS_ANSWERS_H
#define XF_REDIS_ANSWERS_H

#include "backends/net/address.h"
#include "backends/redis/reply.h"
#include "backends/redis/slot.h"
#include "base/message.h"

typedef struct xf_redirect {
    bool lasting; /* MOVED, and not ASK */
    unsigned slot;
    xf_address to;
} xf_redirect;

/* Here and below, a node without a host is on the host that the reply came `from`. */
bool xf_parse_redirect(const xf_reply *reply, const xf_address *from, xf_redirect *redirect);

typedef struct xf_slot_range {
    unsigned first, last;
    xf_address master;
} xf_slot_range;

/* One element of the reply to CLUSTER SLOTS. */
bool xf_parse_slot_range(xf_reply *element, const xf_address *from, xf_slot_range *range);

/* The reply to SENTINEL GET-MASTER-ADDR-BY-NAME. */
bool xf_parse_master(xf_reply *reply, const xf_address *from, xf_address *master);

bool xf_parse_time(xf_reply *reply, uint64_t *time_ns);

/* Fills in the lease's answer and what goes with it. A record moves out of the reply. */
bool xf_parse_acquire(xf_reply *reply, xfetch_operation *operation);

/* The inspect script's reply, but for its first element, the record. */
bool xf_parse_lease_state(xf_reply *reply, xfetch_inspection *inspection);

/* An error's words for the log, without the parts that repeat a request or vary with it. */
xf_quoted xf_parse_refusal(const xf_reply *reply);

#endif

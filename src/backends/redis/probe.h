/* What `clear`, `list` and `check` find out before they trust a command that has no key. */
#ifndef XF_REDIS_PROBE_H
#define XF_REDIS_PROBE_H

#include "backends/redis/dispatch.h"

/* A question may change what a connection can be asked, or end it, so each has one of its own. */
typedef struct xf_question {
    xf_exchange exchange;
    xf_reply_fn *write;
    unsigned tries;
    bool answered, granted;
    xfetch_record text; /* of a reply that is a string; the asker drops it */
    xf_quoted refusal;
} xf_question;

/* `write` sends the request. Its last step awaits the reply with the second function. */
xf_question xf_question_ask(xf_peer *peer, xf_reply_fn *write);
void xf_question_take(xf_pipeline *pipeline, xf_exchange *exchange);

/* Gets, sets or removes the probe keys of a `seed`, which are enough to fall on every server that
 * shares the cache's keys. Returns whether each was not found. */
bool xf_probe_keys(xf_redis *redis, xfetch_operation_kind kind, uint64_t seed);

/* XFETCH_OK when the peers that are marked `master` have all the keys; XFETCH_UNSUPPORTED behind a
 * proxy; or XFETCH_BACKEND_FAILED. */
xfetch_status xf_probe_masters(xf_redis *redis);

#endif

/* Follows the server's clock. Each greeting reads it, and so, about once a second, does a TIME that
 * rides in front of somebody's command. No command ever waits for another server's clock.
 *
 * A cluster has one clock for all its keys: that of the master of slot 0. Until that has been read,
 * the first node to answer stands in. */
#ifndef XF_REDIS_CLOCK_H
#define XF_REDIS_CLOCK_H

#include "backends/net/client.h"

#include <xfetch/backend.h>

struct xf_redis;

/* The server's clock is the local monotonic one plus an offset, modulo 2^64. The offset starts as
 * the wall clock's, and moves only as far as a reading proves it wrong. */
typedef struct xf_server_clock {
    _Atomic uint64_t offset_ns;
    _Atomic uint64_t next_reading_ns;
    _Atomic uint64_t met_ns; /* when it was first read, or 0 */
    uint64_t wall_offset_ns;
    atomic_bool fetching; /* `fetch` is under way */
    xf_exchange fetch;    /* reads the clock of a node that gets no commands */
} xf_server_clock;

void xf_clock_init(xf_server_clock *clock);
uint64_t xf_redis_now_ns(xfetch_backend *backend);

/* Asks for the time. The handler must be xf_clock_take, or call it. */
void xf_clock_ask(xf_pipeline *pipeline, xf_reply_fn *handler);
void xf_clock_take(xf_pipeline *pipeline, xf_exchange *exchange);

/* Before a command is written: has the clock read if that is due. */
void xf_clock_ride(xf_pipeline *pipeline);

/* A process that starts with xfetch_set stamps its record by the wall clock. If that has since
 * proved wrong, this makes `*copy` a corrected record, to be dropped. False without memory. */
bool xf_clock_restamp(struct xf_redis *redis, const xfetch_record *record, xfetch_record *copy);

#endif

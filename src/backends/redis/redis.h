/* The Redis backend's state, shared by its life cycle (redis.c) and its methods (commands.c). */
#ifndef XF_REDIS_REDIS_H
#define XF_REDIS_REDIS_H

#include "backends/redis/dispatch.h"
#include "backends/redis/subscriber.h"
#include "backends/redis/tls.h"

/* The server's clock is the local monotonic one plus an offset, modulo 2^64. The offset starts as
 * the wall clock's, and moves only as far as a reading of TIME proves it wrong. */
typedef struct xf_server_clock {
    _Atomic uint64_t offset_ns;
    _Atomic uint64_t next_reading_ns; /* 0 until the server has answered once */
    _Atomic uint64_t met_ns;          /* when that was */
    uint64_t wall_offset_ns;
} xf_server_clock;

typedef struct xf_redis {
    xfetch_backend backend;
    xf_server_clock clock;
    xf_text prefix;
    xf_topology topology;
    xf_old_tls tls;
    char prefix_bytes[256];
    xf_url url;
    xf_subscriber subscriber;
} xf_redis;

static inline xf_redis *xf_redis_of(xfetch_backend *backend) {
    return (xf_redis *)backend;
}

/* Runs a list of commands, which may be empty, and reads the clock with them when that is due. */
void xf_redis_run(xf_redis *redis, xf_command *commands);

/* Reads the server's clock if that has never been done. now_ns cannot: event loops call it. */
void xf_redis_meet_clock(xf_redis *redis);

/* A process that starts with xfetch_set stamps its record by the wall clock. If that has since
 * proved wrong, this replaces a borrowed `*record` with a corrected copy, to be dropped. */
xfetch_status xf_redis_restamp(xf_redis *redis, xfetch_record *record);

/* Methods, as <xfetch/backend.h> describes them. */
uint64_t xf_redis_now_ns(xfetch_backend *backend);
xfetch_status xf_redis_get(xfetch_backend *backend, const void *key, size_t key_size,
                           xfetch_record *record);
void xf_redis_get_many(xfetch_backend *backend, xfetch_read *const *reads, size_t count);
xfetch_status xf_redis_set(xfetch_backend *backend, const void *key, size_t key_size,
                           const void *record, size_t size, uint64_t keep_ms);
xfetch_status xf_redis_remove(xfetch_backend *backend, const void *key, size_t key_size);
xfetch_status xf_redis_expire(xfetch_backend *backend, const void *key, size_t key_size);
void xf_redis_acquire(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
void xf_redis_renew(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
void xf_redis_commit(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);

#endif

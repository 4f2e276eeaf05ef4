/* Gets operations to their servers and back: routing, redirects, and what to make of an error. */
#ifndef XF_REDIS_DISPATCH_H
#define XF_REDIS_DISPATCH_H

#include "backends/net/sizes.h"
#include "backends/redis/commands.h"
#include "backends/redis/listener.h"

/* The backend. */
typedef struct xf_redis {
    xfetch_backend backend;
    xf_timekeeping time;
    xf_topology topology;
    xf_listeners listeners;
    xf_redis_settings settings;
    xf_sizes sizes;
} xf_redis;

static inline xf_redis *xf_redis_of(xfetch_backend *backend) {
    return (xf_redis *)backend;
}

/* The methods `perform` and `submit`. */
void xf_redis_perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);
void xf_redis_submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);

/* As `perform`, for operations that are all of one variant. */
void xf_dispatch(xf_redis *redis, xfetch_operation *const *operations, size_t count,
                 xf_variant variant);

#endif

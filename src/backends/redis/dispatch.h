/* Gets operations to their servers and back: routing, redirects, and what to make of an error. */
#ifndef XF_REDIS_DISPATCH_H
#define XF_REDIS_DISPATCH_H

#include "backends/redis/commands.h"

/* The methods `perform` and `submit`. */
void xf_redis_perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);
void xf_redis_submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);

/* As `perform`, for operations that are all of one variant. */
void xf_dispatch(xf_redis *redis, xfetch_operation *const *operations, size_t count,
                 xf_variant variant);

/* Goes on with a list of commands that waited for a survey. */
void xf_dispatch_resume(xf_redis *redis, xf_exchange *commands);

#endif

/* The methods `list` and `clear`, which walk the cache's keys with SCAN, on each master in turn.
 * Each step is a request like any other, so the server goes on serving everybody else. */
#ifndef XF_REDIS_SCAN_H
#define XF_REDIS_SCAN_H

#include <xfetch/backend.h>

xfetch_status xf_redis_clear(xfetch_backend *backend);
xfetch_status xf_redis_list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg);

#endif

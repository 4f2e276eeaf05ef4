/* The methods for operators. `list` and `clear` walk the cache's keys with SCAN, on each master in
 * turn, in steps that are requests like any other. Like `check`, they first find out whether a
 * command that has no key can be trusted to reach every server. */
#ifndef XF_REDIS_INSPECT_H
#define XF_REDIS_INSPECT_H

#include <xfetch/backend.h>

void xf_redis_inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count);
xfetch_status xf_redis_list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg);
xfetch_status xf_redis_clear(xfetch_backend *backend);
void xf_redis_check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg);

#endif

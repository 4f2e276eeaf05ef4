/* The method `check`: each master's version and memory settings, and whether listeners work. */
#ifndef XF_REDIS_CHECK_H
#define XF_REDIS_CHECK_H

#include <xfetch/backend.h>

void xf_redis_check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg);

#endif

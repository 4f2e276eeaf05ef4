/* What a backend tells an operator: the findings of xfetch_check, and who holds a lease. */
#ifndef XF_COMMON_REPORT_H
#define XF_COMMON_REPORT_H

#include "base/message.h"

#include <xfetch/inspect.h>

typedef struct xf_findings {
    xfetch_finding_fn *report;
    void *arg;
} xf_findings;

/* Text from a server must go through xf_quote. */
XF_PRINTF(4)
void xf_report_finding(const xf_findings *findings, xfetch_log_level level, const char *topic,
                       const char *format, ...);

/* This process, with `held_ms` 0. It makes system calls, so call it at open and after a fork. */
xfetch_holder xf_this_holder(void);

/* Sets the host from stored bytes, which may be too many and need not end in a zero. */
void xf_holder_set_host(xfetch_holder *holder, const void *name, size_t size);

#endif

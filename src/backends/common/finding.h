/* Words for a finding of xfetch_check. */
#ifndef XF_COMMON_FINDING_H
#define XF_COMMON_FINDING_H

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

#endif

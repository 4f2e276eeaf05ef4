#include "backends/common/finding.h"

#include <stdarg.h>
#include <stdio.h>

void xf_report_finding(const xf_findings *findings, xfetch_log_level level, const char *topic,
                       const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    findings->report(level, topic, line, findings->arg);
}

#include "backends/common/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    LONGEST_HOST = 64
};

void xf_report_finding(const xf_findings *findings, xfetch_log_level level, const char *topic,
                       const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    findings->report(level, topic, line, findings->arg);
}

xfetch_holder xf_this_holder(void) {
    xfetch_holder holder = {.pid = (uint32_t)getpid()};
    struct utsname system;
    if (uname(&system) == 0)
        xf_holder_set_host(&holder, system.nodename, strlen(system.nodename));
    return holder;
}

void xf_holder_set_host(xfetch_holder *holder, const void *name, size_t size) {
    memset(holder->host, 0, sizeof holder->host);
    memcpy(holder->host, name, size < LONGEST_HOST ? size : LONGEST_HOST);
}

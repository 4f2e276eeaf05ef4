/* A timer that an event loop can poll. Its descriptor is readable from the time that was last set.
 * Any thread may set it. A forked child may only close it. */
#ifndef XF_OS_ALARM_H
#define XF_OS_ALARM_H

#include "os/thread.h"
#include "os/wakeup.h"

#include <sys/types.h>

/* It must not move while it is open. */
typedef struct xf_alarm {
#if XF_OS_LINUX
    int fd;
#else
    xf_wakeup wakeup;
    pid_t pid; /* of the process that has the thread */
    pthread_t thread;
    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    uint64_t at_ns; /* XF_NEVER once it has fired */
    bool fired, closing;
#endif
} xf_alarm;

/* Opens it unset. Returns false when descriptors or threads have run out. */
bool xf_alarm_open(xf_alarm *alarm);
void xf_alarm_close(xf_alarm *alarm);

int xf_alarm_fd(const xf_alarm *alarm);

/* Makes the descriptor unreadable until `at_ns` on the clock of xf_now_ns. A time that has passed,
 * such as 0, fires at once, and XF_NEVER does not fire. */
void xf_alarm_set(xf_alarm *alarm, uint64_t at_ns);

#endif

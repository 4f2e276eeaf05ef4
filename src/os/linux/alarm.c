#include "os/alarm.h"

#include "os/clock.h"
#include "os/descriptor.h"

#include <sys/timerfd.h>
#include <unistd.h>

bool xf_alarm_open(xf_alarm *alarm) {
    alarm->fd = xf_descriptor_raise(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    return alarm->fd >= 0;
}

void xf_alarm_close(xf_alarm *alarm) {
    close(alarm->fd);
}

int xf_alarm_fd(const xf_alarm *alarm) {
    return alarm->fd;
}

void xf_alarm_set(xf_alarm *alarm, uint64_t at_ns) {
    /* To a timerfd, 0 means never. */
    struct itimerspec when = {.it_value = xf_timespec(at_ns > 0 ? at_ns : 1)};
    timerfd_settime(alarm->fd, TFD_TIMER_ABSTIME, &when, NULL);
}

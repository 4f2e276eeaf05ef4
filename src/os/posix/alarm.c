/* Each alarm has a thread, which sleeps until the time and then makes a pipe readable. */
#include "os/alarm.h"

#include "os/clock.h"

#include <unistd.h>

/* With the mutex held. */
static void fire_if_due(xf_alarm *alarm) {
    if (alarm->at_ns > xf_now_ns())
        return;
    alarm->at_ns = XF_NEVER;
    alarm->fired = true;
    xf_wakeup_signal(&alarm->wakeup);
}

static void *keep_time(void *arg) {
    xf_alarm *alarm = arg;
    pthread_mutex_lock(&alarm->mutex);
    while (!alarm->closing) {
        xf_cond_wait_until(&alarm->changed, &alarm->mutex, alarm->at_ns);
        fire_if_due(alarm);
    }
    pthread_mutex_unlock(&alarm->mutex);
    return NULL;
}

static void destroy(xf_alarm *alarm) {
    pthread_cond_destroy(&alarm->changed);
    pthread_mutex_destroy(&alarm->mutex);
    xf_wakeup_close(&alarm->wakeup);
}

bool xf_alarm_open(xf_alarm *alarm) {
    *alarm = (xf_alarm){.pid = getpid(), .mutex = PTHREAD_MUTEX_INITIALIZER, .at_ns = XF_NEVER};
    if (!xf_wakeup_open(&alarm->wakeup))
        return false;
    xf_cond_init(&alarm->changed);
    if (xf_thread_start(&alarm->thread, "xfetch-alarm", keep_time, alarm))
        return true;
    destroy(alarm);
    return false;
}

void xf_alarm_close(xf_alarm *alarm) {
    if (alarm->pid != getpid()) {
        xf_wakeup_close(&alarm->wakeup);
        return;
    }
    pthread_mutex_lock(&alarm->mutex);
    alarm->closing = true;
    pthread_cond_signal(&alarm->changed);
    pthread_mutex_unlock(&alarm->mutex);
    pthread_join(alarm->thread, NULL);
    destroy(alarm);
}

int xf_alarm_fd(const xf_alarm *alarm) {
    return xf_wakeup_fd(&alarm->wakeup);
}

void xf_alarm_set(xf_alarm *alarm, uint64_t at_ns) {
    /* Reading and writing the pipe are cancellation points, which setting a timerfd is not. */
    int cancel_state = xf_cancel_hold();
    pthread_mutex_lock(&alarm->mutex);
    if (alarm->fired)
        xf_wakeup_clear(&alarm->wakeup);
    uint64_t before_ns = alarm->at_ns;
    alarm->fired = false;
    alarm->at_ns = at_ns;
    fire_if_due(alarm);
    if (alarm->at_ns < before_ns)
        pthread_cond_signal(&alarm->changed);
    pthread_mutex_unlock(&alarm->mutex);
    xf_cancel_restore(cancel_state);
}

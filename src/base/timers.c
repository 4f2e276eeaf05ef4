#include "base/timers.h"

#include "base/list.h"

void xf_timers_init(xf_timers *timers) {
    *timers = (xf_timers){0};
    xf_monitor_init(&timers->monitor);
}

static size_t take_due(xf_timers *timers, xf_timer *due[XF_TIMERS_AT_ONCE]) {
    uint64_t now_ns = xf_now_ns();
    size_t count = 0;
    while (count < XF_TIMERS_AT_ONCE && xf_heap_next_ns(&timers->heap) <= now_ns) {
        xf_timer *timer = XF_CONTAINER(timers->heap.first, xf_timer, deadline);
        if (count > 0 && timer->fire != due[0]->fire)
            break;
        xf_heap_remove(&timers->heap, &timer->deadline);
        timer->firing = true;
        due[count++] = timer;
    }
    return count;
}

static void *run(void *arg) {
    xf_timers *timers = arg;
    xf_monitor_lock(&timers->monitor);
    while (!timers->stopping) {
        xf_timer *due[XF_TIMERS_AT_ONCE];
        size_t count = take_due(timers, due);
        if (count == 0) {
            timers->asleep_until_ns = xf_heap_next_ns(&timers->heap);
            xf_monitor_wait(&timers->monitor, timers->asleep_until_ns);
            timers->asleep_until_ns = 0;
            continue;
        }
        xf_monitor_unlock(&timers->monitor);
        due[0]->fire(due, count);
        xf_monitor_lock(&timers->monitor);
        while (count > 0)
            due[--count]->firing = false;
        xf_monitor_wake_all(&timers->monitor);
    }
    xf_monitor_unlock(&timers->monitor);
    return NULL;
}

void xf_timers_stop(xf_timers *timers) {
    xf_monitor_lock(&timers->monitor);
    timers->stopping = true;
    xf_monitor_wake_all(&timers->monitor);
    xf_monitor_unlock(&timers->monitor);
    if (timers->started)
        pthread_join(timers->thread, NULL);
}

/* A timer that is set while the thread is stopping never fires, so it needs no thread. */
static bool start(xf_timers *timers) {
    if (!timers->started && !timers->stopping)
        timers->started = xf_thread_start(&timers->thread, "xfetch-timer", run, timers);
    return timers->started;
}

bool xf_timers_prepare(xf_timers *timers) {
    xf_monitor_lock(&timers->monitor);
    bool started = start(timers);
    xf_monitor_unlock(&timers->monitor);
    return started;
}

bool xf_timers_set(xf_timers *timers, xf_timer *timer, uint64_t at_ns) {
    xf_monitor_lock(&timers->monitor);
    bool started = start(timers);
    if (started && !timer->cancelling)
        xf_heap_set(&timers->heap, &timer->deadline, at_ns);
    if (at_ns < timers->asleep_until_ns)
        xf_monitor_wake_all(&timers->monitor);
    xf_monitor_unlock(&timers->monitor);
    return started;
}

void xf_timers_cancel(xf_timers *timers, xf_timer *timer) {
    xf_monitor_lock(&timers->monitor);
    xf_heap_remove(&timers->heap, &timer->deadline);
    /* Or a timer that keeps setting itself could be firing again each time that this wakes. */
    timer->cancelling = true;
    while (timer->firing)
        xf_monitor_wait(&timers->monitor, XF_NEVER);
    timer->cancelling = false;
    xf_monitor_unlock(&timers->monitor);
}

#include "base/monitor.h"

typedef struct xf_sleeper {
    struct xf_sleeper *next;
    xf_monitor *monitor; /* NULL once it has been woken, which takes it off the list */
    pthread_cond_t woken;
} xf_sleeper;

static void get_up(void *arg) {
    xf_sleeper *self = arg;
    if (self->monitor) {
        xf_sleeper **at = &self->monitor->sleepers;
        while (*at != self)
            at = &(*at)->next;
        *at = self->next;
    }
    pthread_cond_destroy(&self->woken);
}

void xf_monitor_wait(xf_monitor *monitor, uint64_t deadline_ns) {
    xf_sleeper self = {.next = monitor->sleepers, .monitor = monitor};
    xf_cond_init(&self.woken);
    monitor->sleepers = &self;
    pthread_cleanup_push(get_up, &self);
    xf_cond_wait_until(&self.woken, &monitor->mutex, deadline_ns);
    pthread_cleanup_pop(1);
}

void xf_monitor_wake_one(xf_monitor *monitor) {
    xf_sleeper *first = monitor->sleepers;
    if (!first)
        return;
    monitor->sleepers = first->next;
    first->monitor = NULL;
    pthread_cond_signal(&first->woken);
}

void xf_monitor_wake_all(xf_monitor *monitor) {
    while (monitor->sleepers)
        xf_monitor_wake_one(monitor);
}

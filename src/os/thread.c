#include "os/thread.h"

#include "os/clock.h"

#include <errno.h>
#include <signal.h>

bool xf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, arg) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#ifdef __APPLE__
    (void)name;
#else
    if (started)
        pthread_setname_np(*thread, name);
#endif
    return started;
}

#ifdef __APPLE__

/* macOS cannot give a condition variable a clock, but it can wait for a span of time. */
void xf_cond_init(pthread_cond_t *cond) {
    pthread_cond_init(cond, NULL);
}

bool xf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
    uint64_t now_ns = xf_now_ns();
    if (now_ns >= deadline_ns)
        return false;
    struct timespec span = xf_timespec(deadline_ns - now_ns);
    pthread_cond_timedwait_relative_np(cond, mutex, &span);
    return xf_now_ns() < deadline_ns;
}

#else

void xf_cond_init(pthread_cond_t *cond) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* A cancellation unwinds this frame behind AddressSanitizer's back, whose marks would stay. */
__attribute__((no_sanitize_address)) bool
xf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
    struct timespec deadline = xf_timespec(deadline_ns);
    return pthread_cond_timedwait(cond, mutex, &deadline) != ETIMEDOUT;
}

#endif

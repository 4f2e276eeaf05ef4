#include "backends/net/errand.h"

#include "base/clock.h"
#include "os/thread.h"

#include <stdlib.h>

enum {
    SLOW_MS = 1000,
    LONGEST_TLS_MS = 30000, /* it can wait after all, on a pipe that is given as a certificate */
    LOOK_US = 100
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* held across a fork */
static atomic_bool closed, exiting, cut;
static atomic_uint inside[XF_ERRANDS];
static _Atomic uint64_t slow_begun_ns; /* by the latest */

/* A hook, a signal handler or another fork handler must not wait for its own thread. */
static _Thread_local unsigned own[XF_ERRANDS];
static _Thread_local bool forking;

bool xf_errand_begin(xf_errand errand) {
    for (;;) {
        if (errand == XF_ERRAND_SLOW)
            slow_begun_ns = xf_now_ns();
        own[errand]++;
        inside[errand]++;
        if (!closed || forking || own[XF_ERRAND_SLOW] + own[XF_ERRAND_TLS] > 1)
            break;
        xf_errand_end(errand);
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
    }
    if (errand == XF_ERRAND_SLOW || !exiting)
        return true;
    xf_errand_end(errand);
    return false;
}

void xf_errand_end(xf_errand errand) {
    inside[errand]--;
    own[errand]--;
}

static void await_ends(xf_errand errand) {
    int cancel_state = xf_cancel_hold();
    uint64_t until_ns = errand == XF_ERRAND_SLOW ? xf_after_ms(slow_begun_ns, SLOW_MS)
                                                 : xf_after_ms(xf_now_ns(), LONGEST_TLS_MS);
    while (inside[errand] > own[errand] && xf_now_ns() < until_ns)
        xf_sleep_ns(LOOK_US * XF_US);
    xf_cancel_restore(cancel_state);
}

static void before_fork(void) {
    pthread_mutex_lock(&mutex);
    forking = true;
    closed = true;
    await_ends(XF_ERRAND_SLOW);
    await_ends(XF_ERRAND_TLS);
}

static void reopen(void) {
    closed = false;
    forking = false;
    pthread_mutex_unlock(&mutex);
}

static void reopen_in_child(void) {
    if (inside[XF_ERRAND_SLOW] > own[XF_ERRAND_SLOW])
        cut = true;
    for (xf_errand errand = 0; errand < XF_ERRANDS; errand++)
        inside[errand] = own[errand];
    reopen();
}

bool xf_errand_was_cut(void) {
    return cut;
}

static void before_exit(void) {
    exiting = true;
    await_ends(XF_ERRAND_TLS);
}

static void install_for_forks(void) {
    (void)pthread_atfork(before_fork, reopen, reopen_in_child);
}

static void install_for_exit(void) {
    (void)atexit(before_exit);
}

void xf_errands_guard_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_for_forks);
}

void xf_errands_guard_exit(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_for_exit);
}

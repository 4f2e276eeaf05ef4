/* Library threads and waits on the monotonic clock. */
#ifndef XF_OS_THREAD_H
#define XF_OS_THREAD_H

#include "os/os.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts a thread with every signal blocked. `name` has 15 characters at most. It is not used on
 * macOS, where only a thread itself can set its name. */
bool xf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* A condition variable for xf_cond_wait_until. On Linux, neither it nor a mutex can fail to
 * initialise or holds anything to free. */
void xf_cond_init(pthread_cond_t *cond);

/* One wait, which may end for no reason. Returns false once `deadline_ns` has passed. */
bool xf_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

/* Differs among the threads that are alive, and is never 0. */
static inline uintptr_t xf_thread_address(void) {
#if XF_OS_LINUX && (defined(__clang__) || __GNUC__ >= 11)
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* Brackets work that cancellation must not cut short. */
static inline int xf_cancel_hold(void) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void xf_cancel_restore(int state) {
    pthread_setcancelstate(state, &state);
}

#endif

/* One thread sleeps until another has finished its work, once. The sleeper may free the handoff as
 * soon as it wakes. With a futex that is one system call on each side. A condition variable takes
 * up to twice as many, since the sleeper wakes to find its mutex still held. */
#ifndef XF_OS_HANDOFF_H
#define XF_OS_HANDOFF_H

#include "os/futex.h"
#include "os/thread.h"

#if XF_OS_LINUX

typedef struct xf_handoff {
    atomic_int done;
} xf_handoff;

#define XF_HANDOFF_INIT                                                                            \
    { 0 }

static inline void xf_handoff_wait(xf_handoff *handoff) {
    while (!handoff->done)
        xf_futex_wait(&handoff->done, 0);
}

/* The wake may reach memory that has found another use, but a futex may always wake for nothing. */
static inline void xf_handoff_complete(xf_handoff *handoff) {
    handoff->done = 1;
    xf_futex_wake_one(&handoff->done);
}

#else

typedef struct xf_handoff {
    pthread_mutex_t mutex;
    pthread_cond_t completed;
    bool done;
} xf_handoff;

#define XF_HANDOFF_INIT                                                                            \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false }

/* The caller must hold off cancellation. */
static inline void xf_handoff_wait(xf_handoff *handoff) {
    pthread_mutex_lock(&handoff->mutex);
    while (!handoff->done)
        pthread_cond_wait(&handoff->completed, &handoff->mutex);
    pthread_mutex_unlock(&handoff->mutex);
    pthread_cond_destroy(&handoff->completed);
    pthread_mutex_destroy(&handoff->mutex);
}

static inline void xf_handoff_complete(xf_handoff *handoff) {
    pthread_mutex_lock(&handoff->mutex);
    handoff->done = true;
    pthread_cond_signal(&handoff->completed);
    pthread_mutex_unlock(&handoff->mutex);
}

#endif
#endif

/* A mutex for sections that last nanoseconds. It is inline, since a miss takes five and pthread's
 * cost as much as what they guard, and it spins briefly before it sleeps. Zeroed is unlocked. */
#ifndef XF_BASE_LOCK_H
#define XF_BASE_LOCK_H

#include "base/compiler.h"
#include "os/futex.h"
#include "os/thread.h"

#include <stdatomic.h>

enum {
    XF_UNLOCKED,
    XF_LOCKED,
    XF_CONTENDED /* locked, and somebody may be asleep */
};

typedef struct xf_mutex {
    atomic_int state;
#ifdef XF_CHECKED
    atomic_uintptr_t holder; /* for xf_assert_held */
#endif
} xf_mutex;

void xf_lock_slowly(xf_mutex *mutex);

static inline void xf_mutex_set_holder(xf_mutex *mutex, uintptr_t holder) {
#ifdef XF_CHECKED
    /* Relaxed, pairing with nothing: a thread only asks whether it finds its own address. */
    atomic_store_explicit(&mutex->holder, holder, memory_order_relaxed);
#else
    (void)mutex;
    (void)holder;
#endif
}

static inline void xf_lock(xf_mutex *mutex) {
    int state = XF_UNLOCKED;
    if (XF_UNLIKELY(!atomic_compare_exchange_strong(&mutex->state, &state, XF_LOCKED)))
        xf_lock_slowly(mutex);
    xf_mutex_set_holder(mutex, xf_thread_address());
}

static inline void xf_unlock(xf_mutex *mutex) {
    xf_mutex_set_holder(mutex, 0);
    if (XF_UNLIKELY(atomic_exchange(&mutex->state, XF_UNLOCKED) == XF_CONTENDED))
        xf_futex_wake_one(&mutex->state);
}

#endif

#include "base/lock.h"

enum {
    LONGEST_SPIN = 256
};

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

void xf_lock_slowly(xf_mutex *mutex) {
    for (unsigned spins = 2; spins <= LONGEST_SPIN; spins *= 2) {
        for (unsigned i = 0; i < spins; i++)
            relax();
        int state = atomic_load(&mutex->state);
        if (state == XF_UNLOCKED &&
            atomic_compare_exchange_strong(&mutex->state, &state, XF_LOCKED))
            return;
    }
    while (atomic_exchange(&mutex->state, XF_CONTENDED) != XF_UNLOCKED)
        xf_futex_wait(&mutex->state, XF_CONTENDED);
}

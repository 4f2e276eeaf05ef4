#include "os/futex.h"

#include "os/clock.h"
#include "os/thread.h"

/* A lock is held for nanoseconds. Another process is waited for while it recomputes. */
#define LOCK_POLL_NS (50 * XF_US)
#define SHARED_POLL_NS (500 * XF_US)

static void sleep_if_unchanged(atomic_int *word, int expected, uint64_t span_ns) {
    if (atomic_load(word) != expected)
        return;
    int cancel_state = xf_cancel_hold();
    xf_sleep_ns(span_ns);
    xf_cancel_restore(cancel_state);
}

void xf_futex_wait(atomic_int *word, int expected) {
    sleep_if_unchanged(word, expected, LOCK_POLL_NS);
}

void xf_futex_wake_one(atomic_int *word) {
    (void)word;
}

void xf_shared_futex_wait(atomic_int *word, int expected, uint64_t timeout_ns) {
    sleep_if_unchanged(word, expected, timeout_ns < SHARED_POLL_NS ? timeout_ns : SHARED_POLL_NS);
}

void xf_shared_futex_wake_all(atomic_int *word) {
    (void)word;
}

#include "os/futex.h"

#include "os/clock.h"

#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From <linux/futex.h>, which musl's toolchains leave out. */
enum {
    WAIT = 0,
    WAKE = 1,
    PRIVATE = 128
};

void xf_futex_wait(atomic_int *word, int expected) {
    syscall(SYS_futex, word, WAIT | PRIVATE, expected, NULL);
}

void xf_futex_wake_one(atomic_int *word) {
    syscall(SYS_futex, word, WAKE | PRIVATE, 1);
}

void xf_shared_futex_wait(atomic_int *word, int expected, uint64_t timeout_ns) {
    /* The kernel reads two longs, even where the C library's time_t is wider. */
    struct timespec span = xf_timespec(timeout_ns);
    const long timeout[2] = {(long)span.tv_sec, span.tv_nsec};
    syscall(SYS_futex, word, WAIT, expected, timeout);
}

void xf_shared_futex_wake_all(atomic_int *word) {
    syscall(SYS_futex, word, WAKE, INT_MAX);
}

/* Sleeping until a word of memory changes. A wait may end for no reason, so the caller looks at the
 * word again. It is not a cancellation point.
 *
 * POSIX has nothing of the kind. There a wait is a short sleep, and a wake does nothing. */
#ifndef XF_OS_FUTEX_H
#define XF_OS_FUTEX_H

#include <stdatomic.h>
#include <stdint.h>

/* Among the threads of one process. Returns at once unless the word is `expected`. */
void xf_futex_wait(atomic_int *word, int expected);
void xf_futex_wake_one(atomic_int *word);

/* The same for a word in memory that processes share. */
void xf_shared_futex_wait(atomic_int *word, int expected, uint64_t timeout_ns);
void xf_shared_futex_wake_all(atomic_int *word);

#endif

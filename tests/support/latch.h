/* Ways for a test to force the order of events. They poll and hold no lock, so a thread may be
 * cancelled, and the process may fork, at any moment of a wait. */
#ifndef SUPPORT_LATCH_H
#define SUPPORT_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define MS ((uint64_t)1000000)

/* Far more than any step takes, even on a loaded machine. */
#define PATIENCE_MS 60000

uint64_t real_ns(void);
void nap_ms(uint64_t ms);

/* Naps between two looks at `condition`, and aborts once the wait has outlasted PATIENCE_MS. */
void await_again(uint64_t since_ns, const char *condition, const char *file, int line);

/* Waits until a condition holds. Usable on any thread, and a cancellation point. */
#define AWAIT(condition)                                                                           \
    for (uint64_t awaited_since_ns = real_ns(); !(condition);)                                     \
    await_again(awaited_since_ns, #condition, __FILE__, __LINE__)

/* A place where one thread is held. Starts zeroed, which lets everybody through. */
typedef struct latch {
    atomic_bool armed, occupied;
} latch;

/* The next thread to pass stops there. */
void latch_arm(latch *stop);
void latch_pass(latch *stop);
/* A pass in two steps, for a thread that must not stop: if it claims the latch, another holds. */
bool latch_claim(latch *stop);
void latch_hold(latch *stop);
void latch_await_arrival(latch *stop);
void latch_open(latch *stop);

#endif

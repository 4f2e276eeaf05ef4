/* The threads of the simulated processes, the library's own included. They take turns on one real
 * thread, in an order that the seed decides, and the clock moves only when they let it.
 *
 * Time has two scales. Threads overtake each other by microseconds. Calls, callbacks and replies
 * end on whole ticks of a millisecond, so that they often meet within those microseconds. */
#ifndef SIMULATION_FIBER_H
#define SIMULATION_FIBER_H

#include "simulation/world.h"

typedef struct fiber fiber;

/* Runs `first` and all that it starts, until nothing is left to run or one calls fibers_halt. */
void fibers_run(void (*first)(void *));
_Noreturn void fibers_halt(void);

/* A fiber stands still while its process is paused, and dies with it. `owner` may be NULL. The
 * fiber stays valid until fiber_join or fiber_detach. */
fiber *fiber_start(process *owner, void (*run)(void *), void *arg);
void fiber_join(fiber *f);
void fiber_detach(fiber *f);

fiber *fiber_self(void);
process *fiber_process(void);

/* Tells this fiber from the others, as a thread's control block does. It points at nothing. */
void *fiber_address(void);

/* Now and then lets other fibers overtake this one. */
void fiber_preempt(void);

/* Whether each of a process's other fibers is waiting, and none was merely overtaken. */
bool fibers_at_rest(const process *p);

/* Sleeps until the last tick within `duration_ns`. */
void fiber_spend(uint64_t duration_ns);

/* Waits for a wake on `address`, or until the deadline. */
void fiber_wait(const void *address, uint64_t deadline_ns);
void fiber_wake_one(const void *address);
void fiber_wake_all(const void *address);

/* As fiber_wait, for a lock that another fiber holds. */
void fiber_wait_for_lock(const void *address);

/* Deferred cancellation, as in POSIX. It ends a wait on `fiber_self()` or on a condition variable;
 * fiber_exit then runs the cleanup handlers. */
void fiber_cancel(fiber *f);
bool fiber_allow_cancel(bool allowed); /* returns what it was */
bool fiber_cancelled(void);
void fiber_wait_or_cancel(const void *address, uint64_t deadline_ns);
_Noreturn void fiber_exit(void);

/* The last tick within `duration_ns` from now. */
uint64_t tick_within(uint64_t duration_ns);

#endif

/* Comes before each of the library's files when they are compiled for the simulation. It covers
 * what the compiler emits inline, where the linker cannot put system.c in the way. */
#ifndef SIMULATION_PRELUDE_H
#define SIMULATION_PRELUDE_H

void fiber_preempt(void);
void *fiber_address(void);

/* fiber.c saves and restores this section at each switch. */
#define _Thread_local __attribute__((section("fiber_local")))
#define __builtin_thread_pointer() fiber_address()

/* Another thread may run before any atomic operation, and so around the library's own locks. These
 * are what <stdatomic.h> expands to with gcc, and then with clang. */
#define PREEMPTED(operation) (fiber_preempt(), operation)
#define __atomic_load(...) PREEMPTED(__atomic_load(__VA_ARGS__))
#define __atomic_store(...) PREEMPTED(__atomic_store(__VA_ARGS__))
#define __atomic_exchange(...) PREEMPTED(__atomic_exchange(__VA_ARGS__))
#define __atomic_compare_exchange(...) PREEMPTED(__atomic_compare_exchange(__VA_ARGS__))
#define __atomic_fetch_add(...) PREEMPTED(__atomic_fetch_add(__VA_ARGS__))
#define __atomic_fetch_sub(...) PREEMPTED(__atomic_fetch_sub(__VA_ARGS__))

#define __c11_atomic_load(...) PREEMPTED(__c11_atomic_load(__VA_ARGS__))
#define __c11_atomic_store(...) PREEMPTED(__c11_atomic_store(__VA_ARGS__))
#define __c11_atomic_exchange(...) PREEMPTED(__c11_atomic_exchange(__VA_ARGS__))
#define __c11_atomic_compare_exchange_strong(...)                                                  \
    PREEMPTED(__c11_atomic_compare_exchange_strong(__VA_ARGS__))
#define __c11_atomic_compare_exchange_weak(...)                                                    \
    PREEMPTED(__c11_atomic_compare_exchange_weak(__VA_ARGS__))
#define __c11_atomic_fetch_add(...) PREEMPTED(__c11_atomic_fetch_add(__VA_ARGS__))
#define __c11_atomic_fetch_sub(...) PREEMPTED(__c11_atomic_fetch_sub(__VA_ARGS__))

#endif

/* Notices a fork with one load, through a page that is zeroed in the child. Where the system fails
 * to do that, it compares process ids. */
#ifndef XF_BASE_FORK_H
#define XF_BASE_FORK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct xf_fork_page {
    atomic_int owner; /* the process that the state belongs to; negated while it is rebuilding */
    atomic_bool unchanged;   /* set while a look at the process id is not needed */
    _Atomic(void *) guarded; /* the guard's while `unchanged` is set, and otherwise NULL */
} xf_fork_page;

typedef struct xf_fork_guard {
    xf_fork_page *page;
    void *guarded;
    bool wipes;
    unsigned generation; /* forks survived */
} xf_fork_guard;

bool xf_fork_guard_init(xf_fork_guard *guard);
void xf_fork_guard_destroy(xf_fork_guard *guard);

/* True when there has been no fork, and no xf_fork_divert. False calls for xf_fork_recover. */
static inline bool xf_fork_unchanged(const xf_fork_guard *guard) {
    /* Acquire: pairs with the store that ends xf_fork_recover. */
    return atomic_load_explicit(&guard->page->unchanged, memory_order_acquire);
}

/* Gives the guard a pointer for xf_fork_guarded, before other threads can use it. */
void xf_fork_guard_pointer(xf_fork_guard *guard, void *guarded);

/* That pointer if xf_fork_unchanged holds, and otherwise NULL. It saves a fast path a test. */
static inline void *xf_fork_guarded(const xf_fork_guard *guard) {
    /* Acquire: pairs with the store that ends xf_fork_recover. */
    return atomic_load_explicit(&guard->page->guarded, memory_order_acquire);
}

/* Turns xf_fork_unchanged false, so that the owner can send every call off its fast path. */
static inline void xf_fork_divert(xf_fork_guard *guard) {
    atomic_store(&guard->page->guarded, NULL);
    atomic_store(&guard->page->unchanged, false);
}

/* After a fork, one thread runs `rebuild` while the others wait. Otherwise does nothing. */
void xf_fork_recover(xf_fork_guard *guard, void (*rebuild)(void *arg), void *arg);

/* Whether this process is a child of the one in which the guard had `generation`. */
bool xf_forked_since(const xf_fork_guard *guard, unsigned generation);

#endif

#include "base/fork.h"

#include "base/compiler.h"
#include "os/wiped.h"

#include <sched.h>
#include <unistd.h>

static void settle(xf_fork_guard *guard) {
    atomic_store(&guard->page->unchanged, guard->wipes);
    atomic_store(&guard->page->guarded, guard->wipes ? guard->guarded : NULL);
    atomic_store(&guard->page->owner, getpid());
}

bool xf_fork_guard_init(xf_fork_guard *guard) {
    bool wipes;
    void *page = xf_wiped_map(sizeof *guard->page, &wipes);
    if (!page)
        return false;
    *guard = (xf_fork_guard){.page = page, .wipes = wipes};
    settle(guard);
    return true;
}

void xf_fork_guard_pointer(xf_fork_guard *guard, void *guarded) {
    guard->guarded = guarded;
    settle(guard);
}

void xf_fork_guard_destroy(xf_fork_guard *guard) {
    xf_wiped_unmap(guard->page, sizeof *guard->page);
}

XF_NOINLINE void xf_fork_recover(xf_fork_guard *guard, void (*rebuild)(void *arg), void *arg) {
    int self = getpid();
    for (int owner; (owner = atomic_load(&guard->page->owner)) != self; sched_yield())
        if (owner != -self && atomic_compare_exchange_strong(&guard->page->owner, &owner, -self)) {
            guard->generation++;
            rebuild(arg);
            settle(guard);
            return;
        }
}

bool xf_forked_since(const xf_fork_guard *guard, unsigned generation) {
    return (!xf_fork_unchanged(guard) && atomic_load(&guard->page->owner) != getpid()) ||
           guard->generation != generation;
}

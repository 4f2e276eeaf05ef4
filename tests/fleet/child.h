/* Child processes, the memory that they share, and tests that run side by side in them. */
#ifndef FLEET_CHILD_H
#define FLEET_CHILD_H

#include "fleet/site.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/types.h>

#include <cmocka.h>

/* Zeroed, and at the same address in later children. Give it back with munmap. */
void *shared_memory(size_t size);

/* As fork, but the child dies with its parent, even while it is stopped. */
pid_t child_start(void);

/* Each returns once it has taken effect. */
void child_stop(pid_t child);
void child_continue(pid_t child);
void child_kill(pid_t child);

/* Waits for its end. */
bool child_passed(pid_t child);

typedef struct trial {
    const char *name;
    void (*run)(site *place);
    server_kind kind;
    void (*run_bare)(server_kind kind); /* in place of `run`, for one that starts its own servers */
} trial;

#define ON(kind, test)                                                                             \
    { #test, test, kind, NULL }
#define ON_BOTH(test) ON(SERVER_REDIS, test), ON(SERVER_MEMCACHED, test)
#define FOR(kind, test)                                                                            \
    { #test, NULL, kind, test }
#define FOR_BOTH(test) FOR(SERVER_REDIS, test), FOR(SERVER_MEMCACHED, test)
#define ON_ALL(test) ON_BOTH(test), ON(SITE_SHM, test)

/* Most of a trial's time goes on waiting out real leases, so they all run at once, each with a
 * process and a server of its own. `part`, unless NULL, selects by "server: name". Returns the
 * program's exit status. */
int run_side_by_side(const trial *trials, size_t count, const char *part);
/* The same, for trials that would starve each other. */
int run_so_many_at_once(size_t most, const trial *trials, size_t count, const char *part);

#endif

/* A cache's hooks under a test's control: a fake clock, an allocator that counts and fails, and a
 * captured log. Relaxed atomics here pair with nothing: ordering would hide the library's races
 * from ThreadSanitizer. */
#ifndef SUPPORT_HOOKS_H
#define SUPPORT_HOOKS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <xfetch/xfetch.h>

/* Makes the nth use of something fail. Starts zeroed, which fails none. */
typedef struct fuse {
    atomic_long uses_left;
    atomic_bool lasting; /* every later use fails too */
    atomic_bool blown;
} fuse;

void fuse_set(fuse *fault, long nth, bool lasting);
bool fuse_fails(fuse *fault);
/* Ends the fault, and says whether it struck. */
bool fuse_clear(fuse *fault);

typedef struct hooks {
    _Atomic uint64_t now_ns;
    atomic_long allocations, live_blocks, live_bytes;
    fuse allocation;
    pthread_mutex_t log_mutex;
    atomic_uint log_lines;
    atomic_bool log_unprintable;
    char log[4096];
} hooks;

/* The clock starts a day ahead of the wall clock and moves only when told to. */
void hooks_install(hooks *self, xfetch_config *config);
uint64_t hooks_now_ns(void *self);
void hooks_advance_ns(hooks *self, uint64_t ns);
bool hooks_logged(hooks *self, const char *text);

#endif

/* What processes need to share memory safely. Linux and FreeBSD have it, and macOS does not. */
#ifndef XF_OS_SHARING_H
#define XF_OS_SHARING_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Programs can share a mutex only if this text is the same for them. It has under 16 characters. */
const char *xf_robust_platform(void);

/* A mutex for shared memory, which passes to the next process when its holder dies. */
typedef union xf_robust_mutex {
    pthread_mutex_t mutex;
    uint64_t space[16];
} xf_robust_mutex;

/* Returns false where the system has no such mutex. */
bool xf_robust_init(xf_robust_mutex *mutex);

/* Returns 0 with the mutex held, ETIMEDOUT, or another code if the mutex is damaged. It does not
 * say whether the last holder died, so what it guards must be whole after every store. `model` is
 * an unused mutex from xf_robust_init, in private memory, by which damage is recognised. */
int xf_robust_lock(xf_robust_mutex *mutex, const xf_robust_mutex *model, uint64_t timeout_ns);
void xf_robust_unlock(xf_robust_mutex *mutex);

/* Grows a file to `size` and allocates all its blocks. Returns 0 or an error number. */
int xf_file_reserve(int fd, uint64_t size);

/* A number that changes when the machine restarts, or 0 if the system does not tell. */
uint64_t xf_boot_id(void);

/* A number that is the same for processes whose time namespaces give them the same clocks, or 0 if
 * the system does not tell. */
uint64_t xf_clock_offset(void);

#endif

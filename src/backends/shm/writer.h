/* The writers' lock, and what a writer knows while it holds it. */
#ifndef XF_SHM_WRITER_H
#define XF_SHM_WRITER_H

#include "backends/shm/layout.h"

typedef struct xf_shm_writer {
    const xf_region *region;
    uint64_t now_ns;
    /* These are reported after unlocking, since no hook may run under the lock. */
    uint64_t evictions;
    bool wiped; /* the region was damaged, and is empty now */
} xf_shm_writer;

typedef enum xf_shm_locking {
    XF_SHM_LOCKED,
    XF_SHM_STALLED, /* the holder is not getting on */
    XF_SHM_BROKEN   /* the lock is damaged */
} xf_shm_locking;

/* Waits for as long as holders get on, up to 5 s. When one has done nothing for half a second,
 * every writer of every process gives up at once, until that holder goes on or dies. */
xf_shm_locking xf_shm_lock(const xf_region *region, xf_shm_writer *writer);
void xf_shm_unlock(const xf_shm_writer *writer);

/* The answer to damage in the structure of the ring. */
void xf_shm_wipe(xf_shm_writer *writer);

#endif

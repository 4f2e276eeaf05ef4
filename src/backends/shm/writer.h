/* The writers' lock, and the operations that are carried out under it. */
#ifndef XF_SHM_WRITER_H
#define XF_SHM_WRITER_H

#include "backends/shm/index.h"

#include <sys/types.h>

typedef enum xf_shm_locking {
    XF_SHM_LOCKED,
    XF_SHM_STALLED, /* the holder is not getting on */
    XF_SHM_BROKEN   /* the lock is damaged */
} xf_shm_locking;

/* Waits for as long as holders get on, up to 5 s. When one has done nothing for half a second,
 * every writer of every process gives up at once, until that holder goes on or dies. */
xf_shm_locking xf_shm_lock(const xf_region *region, xf_shm_writer *writer);
void xf_shm_unlock(const xf_shm_writer *writer);

/* Fills in the operation's outcome, but lends no record: with XFETCH_LEASE_FOUND, `record` says
 * where it is. Returns whether a token lost the key, so that waiters should look again. */
bool xf_shm_update(xf_shm_writer *writer, const xf_shm_key *key, pid_t pid,
                   xfetch_operation *operation, xf_shm_item *record);

#endif

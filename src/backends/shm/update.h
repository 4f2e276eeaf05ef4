/* Carries out one operation under the writers' lock. */
#ifndef XF_SHM_UPDATE_H
#define XF_SHM_UPDATE_H

#include "backends/shm/index.h"
#include "backends/shm/writer.h"

#include <sys/types.h>
#include <xfetch/backend.h>

/* Fills in the operation's outcome, but lends no record: with XFETCH_LEASE_FOUND, `record` says
 * where it is. Returns whether a token lost the key, so that waiters should look again. */
bool xf_shm_update(xf_shm_writer *writer, const xf_shm_key *key, pid_t pid,
                   xfetch_operation *operation, xf_shm_item *record);

#endif

/* Stands in for the wake-ups that memcached lacks, when a process waits for a crowd of keys.
 *
 * On a connection of its own, the client's thread sweeps over the leases that are waited for, and
 * asks for hundreds in one command. It wakes a key whose lease has ended. A lease on a large item
 * that only runs out is left for the library's own polls to find. */
#ifndef XF_MEMCACHED_WATCHER_H
#define XF_MEMCACHED_WATCHER_H

#include "backends/memcached/session.h"

typedef struct xf_meta_watcher xf_meta_watcher;

/* From malloc, or NULL. It connects when it is first used, and is freed after the client. */
xf_meta_watcher *xf_meta_watcher_new(xf_client *client, xf_meta_server *server);
void xf_meta_watcher_free(xf_meta_watcher *watcher);

/* In a forked child: forgets the parent's watches without touching them. */
void xf_meta_watcher_reset(xf_meta_watcher *watcher);

/* For a key whose item has just shown `token` and `stamp`. Returns whether a wake is sure. */
bool xf_meta_watch(xf_meta_watcher *watcher, xf_text key, const xf_name *name, uint64_t token,
                   uint32_t stamp);

#endif

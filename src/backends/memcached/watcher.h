/* Stands in for the wake-ups that memcached lacks, when a process waits for a crowd of keys.
 *
 * On a connection of its own, the client's thread sweeps over the leases that are waited for, and
 * asks for hundreds in one command. It wakes a key whose lease has ended, or seems to have. */
#ifndef XF_MEMCACHED_WATCHER_H
#define XF_MEMCACHED_WATCHER_H

#include "backends/memcached/session.h"

typedef struct xf_meta_watcher xf_meta_watcher;

/* From malloc, or NULL. It connects when it is first used, and is freed after the client. */
xf_meta_watcher *xf_meta_watcher_new(xf_client *client, xf_meta_server *server);
void xf_meta_watcher_free(xf_meta_watcher *watcher);

/* In a forked child: forgets the parent's watches without touching them. */
void xf_meta_watcher_reset(xf_meta_watcher *watcher);

/* For a key that `reply` has just shown to be held; `item` is as it was stored. Returns whether a
 * wake is sure. A large item with no stamp is not watched, since each sweep would move it. */
bool xf_meta_watch(xf_meta_watcher *watcher, xf_text key, const xf_name *name, const xf_item *item,
                   const xf_meta_reply *reply);

#endif

/* Connections on which a server speaks unasked, and which the client's thread keeps open.
 *
 * One turns published keys into the host's `wake`. It starts when a lease is first found held. And
 * after `listen`, one to each master turns tracking's notices into the host's `changed`. All of
 * that is a hint: where it is lost or refused, waiters poll and copies age out. */
#ifndef XF_REDIS_LISTENER_H
#define XF_REDIS_LISTENER_H

#include "backends/net/client.h"

struct xf_peer;
struct xf_redis;

typedef enum xf_listener_kind {
    XF_LISTENER_WAKE,
    XF_LISTENER_NOTICES,
    XF_LISTENER_KINDS
} xf_listener_kind;

/* A peer has one of each kind. Zeroed is unused. The topology's mutex guards it. */
typedef struct xf_listener {
    xf_server *server;
    uint64_t from_ns; /* when it may try again after a refusal */
} xf_listener;

/* Zeroed, nothing is listened for. */
typedef struct xf_listening {
    atomic_bool wanted[XF_LISTENER_KINDS];
    atomic_bool refusal_logged[XF_LISTENER_KINDS];
} xf_listening;

/* Never waits for a server. Costs one load when it has been done. */
void xf_listeners_start(struct xf_redis *redis, xf_listener_kind kind);

/* Has a peer's listeners connect again, since its name may lead elsewhere now. */
void xf_listeners_retire(struct xf_peer *peer);

/* Moves the listeners to where the routes now lead. */
void xf_listeners_update(struct xf_redis *redis);

/* A listener's requests, which `check` tries too. `id` is the connection's own CLIENT ID. */
void xf_listener_write_tracking(xf_pipeline *pipeline, uint64_t id);
void xf_listener_write_subscribe(xf_pipeline *pipeline, xf_listener_kind kind);

#endif

/* Connections on which a server speaks unasked, and which the client's thread keeps open.
 *
 * One turns published keys into the host's `wake`. It starts when a lease is first found held, and
 * its one channel carries every key, so a watch costs the server nothing. And after `listen`, one
 * to each master turns tracking's notices into the host's `changed`. */
#ifndef XF_REDIS_LISTENER_H
#define XF_REDIS_LISTENER_H

#include "backends/redis/topology.h"

typedef enum xf_listener_kind {
    XF_LISTENER_WAKE,
    XF_LISTENER_NOTICES,
    XF_LISTENER_KINDS
} xf_listener_kind;

typedef struct xf_listeners {
    xf_topology *topology;
    atomic_bool wanted[XF_LISTENER_KINDS];
    atomic_bool refusal_logged[XF_LISTENER_KINDS];
    atomic_uint subscriptions, epoch; /* for wake-ups: how many stand, and how often that changed */
    atomic_bool
        closing; /* set it before the client is freed, since the host may not be woken then */
    pthread_mutex_t mutex;           /* is held to add or move a listener */
    struct xf_listener *_Atomic all; /* only grows, at the front */
} xf_listeners;

/* The first also has the listeners follow the topology's routes. Destroy them after the client. */
void xf_listeners_init(xf_listeners *listeners, xf_topology *topology);
void xf_listeners_destroy(xf_listeners *listeners);
void xf_listeners_after_fork(xf_listeners *listeners);

/* Never waits for a server. Costs one load when it has been done. */
void xf_listeners_start(xf_listeners *listeners, xf_listener_kind kind);

/* Has a peer's listeners connect again, since its name may lead elsewhere now. */
void xf_listeners_retire(xf_listeners *listeners, const xf_peer *peer);

/* Tells the present subscription for wake-ups from every other, and is 0 while there is none.
 * Whenever it changes, every key is woken. */
static inline unsigned xf_listeners_subscription(const xf_listeners *listeners) {
    return listeners->subscriptions > 0 ? listeners->epoch : 0;
}

/* A listener's requests, which `check` tries too. `id` is the connection's own CLIENT ID. */
void xf_listener_write_publish(xf_pipeline *pipeline);
void xf_listener_write_tracking(xf_pipeline *pipeline, uint64_t id);
void xf_listener_write_subscribe(xf_pipeline *pipeline, xf_listener_kind kind);

#endif

/* Which server has which key: one server, the master that Sentinels name, or a cluster's slots.
 *
 * Routing takes no lock. It may be out of date: servers correct it by redirecting or failing, and
 * then a survey asks a node or a Sentinel again. One survey runs at a time, and commands that have
 * nowhere to go wait for it. A peer lasts until close, so a pointer to one never dangles. */
#ifndef XF_REDIS_TOPOLOGY_H
#define XF_REDIS_TOPOLOGY_H

#include "backends/net/client.h"
#include "backends/redis/answers.h"
#include "backends/redis/listener.h"

/* Whether a peer is a proxy, as far as its greetings have shown. A proxy such as twemproxy hangs up
 * on commands that have no key, so it gets a brief greeting. A server that is restarting hangs up
 * too, so a proxy is a peer that has hung up both before and after it answered the brief one. */
typedef enum xf_detection {
    XF_DETECTION_UNKNOWN,
    XF_DETECTION_HUNG_UP,          /* on the full greeting, so the brief one is next */
    XF_DETECTION_ANSWERED_BRIEFLY, /* so the full one is tried again */
    XF_DETECTION_PROXY,
    XF_DETECTION_SERVER
} xf_detection;

/* A server, or a Sentinel. */
typedef struct xf_peer {
    struct xf_peer *next;
    struct xf_redis *redis;
    xf_server *server;
    xf_address address;
    unsigned number; /* for xfetch_operation.server; Sentinel's masters all have 0 */
    bool sentinel;
    atomic_bool master; /* it has keys, as far as is known */

    xf_trouble refusals, logins;
    atomic_bool refuses_writes;  /* then a read that works is no recovery */
    _Atomic uint64_t recheck_ns; /* when an ordinary refusal next puts its address in doubt */

    _Atomic xf_detection detection;
    atomic_bool lacks_time;

    xf_listener listeners[XF_LISTENER_KINDS];
    xf_server
        *examiner; /* the connections of `check`; made on demand, under the topology's mutex */
} xf_peer;

typedef xf_peer *_Atomic xf_slot_owner;

/* Asks one peer after another, until one tells where the keys are. */
typedef struct xf_survey {
    xf_exchange exchange;
    struct xf_topology *topology;
    xf_peer *first, *asked;
    bool answered;
    bool unclustered; /* the reply was an error, from a server that is not known as a cluster's */
} xf_survey;

/* Must not move once initialised. */
typedef struct xf_topology {
    struct xf_redis *redis;
    xf_slot_owner primary; /* for keys without a slot's route; NULL until a survey finds one */
    xf_slot_owner *_Atomic slots; /* XF_SLOTS of them, or NULL outside a cluster */
    xf_peer *_Atomic servers;     /* both lists only grow, at the front */
    xf_peer *_Atomic sentinels;
    _Atomic uint64_t due_ns; /* when a call should next start a survey */

    pthread_mutex_t mutex; /* guards the rest, and is held to add a peer or the slots */
    bool surveying;
    bool troubled;       /* the last survey got no answer */
    uint64_t ended_ns;   /* when it ended */
    uint64_t resting_ns; /* no survey starts before this */
    xf_peer *contact;    /* whom to ask first */
    xf_exchange *kept;   /* commands that wait for the survey */
    xf_survey survey;
} xf_topology;

/* Adds the peers that the address names. False without memory. Destroy it either way. */
bool xf_topology_init(xf_topology *topology, struct xf_redis *redis);
void xf_topology_destroy(xf_topology *topology);
void xf_topology_after_fork(xf_topology *topology);

/* The server for a key; with a NULL `key`, the one whose clock is the backend's. May be NULL. */
xf_peer *xf_topology_route(xf_topology *topology, const xf_text *key);

/* Learns from a redirect, and returns its target; or NULL without memory. */
xf_peer *xf_topology_follow(xf_topology *topology, const xf_redirect *redirect);

/* Starts each call: has a survey made if one is due. A caller that may `block` makes it itself
 * while the client has no thread. Returns false if the routes are so old that the call's commands
 * should wait for the survey. */
bool xf_topology_prepare(xf_topology *topology, bool block);

/* Has a survey made because `suspect`, which may be NULL, has failed, unless one was just made.
 * Returns whether it keeps `command`, which may be NULL, for xf_dispatch_resume afterwards. */
bool xf_topology_doubt(xf_topology *topology, const xf_peer *suspect, xf_exchange *command);

/* Makes a survey now, which also finds out whether a plain address is a cluster's. Returns whether
 * the peers that are marked `master` then have all the keys. */
bool xf_topology_confirm(xf_topology *topology);

/* Whether commands without a key would only make the server hang up. It may ask the server. */
bool xf_topology_behind_proxy(xf_topology *topology);

/* Logs, once, that a peer answered with an error or with something else of no use. */
void xf_peer_report(xf_peer *peer, const char *what, const xf_reply *reply);
void xf_peer_recovered(xf_peer *peer);

static inline bool xf_peer_is_proxy(const xf_peer *peer) {
    return peer->detection == XF_DETECTION_PROXY;
}

#endif

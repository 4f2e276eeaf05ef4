/* Which server has which key: one server, the master that Sentinels name, or a cluster's slots.
 *
 * Routing takes no lock. It may be out of date: servers correct it by redirecting or failing, and
 * then a survey asks a node or a Sentinel again. One survey runs at a time, and commands that have
 * nowhere to go wait for it. A peer lasts until close, so a pointer to one never dangles. */
#ifndef XF_REDIS_TOPOLOGY_H
#define XF_REDIS_TOPOLOGY_H

#include "backends/redis/peer.h"

typedef xf_peer *_Atomic xf_slot_owner;

/* Asks one peer after another, until one tells where the keys are. */
typedef struct xf_survey {
    xf_exchange exchange;
    struct xf_topology *topology;
    xf_peer *first, *asked;
    bool answered;
} xf_survey;

/* Must not move once initialised. */
typedef struct xf_topology {
    const xf_redis_settings *settings;
    xf_timekeeping *time;
    void (*surveyed)(void *arg); /* called, with no lock held, after each survey's answer */
    void *surveyed_arg;
    xf_peer *sole; /* the URL's one plain address, if it has one */
    atomic_bool clustered;
    atomic_uint changes;   /* how often keys have been found on another server */
    xf_slot_owner primary; /* for keys without a slot's route; NULL until a survey finds one */
    xf_slot_owner *_Atomic slots; /* XF_SLOTS of them, or NULL until a cluster is met */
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
bool xf_topology_init(xf_topology *topology, const xf_redis_settings *settings,
                      xf_timekeeping *time);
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
 * Returns whether it keeps `command`, which may be NULL, until the survey has ended. It is then
 * resumed with no server, and so comes back to its `finish`. */
bool xf_topology_doubt(xf_topology *topology, const xf_peer *suspect, xf_exchange *command);

/* Makes a survey now, which also finds out whether a plain address is a cluster's. Returns whether
 * the peers that are marked `master` then have all the keys. */
bool xf_topology_confirm(xf_topology *topology);

#endif

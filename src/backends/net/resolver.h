/* Turns one address into socket addresses, without waiting.
 *
 * IP addresses and paths need no lookup. getaddrinfo takes no deadline, so a name is looked up on
 * a short-lived thread, afresh for each new connection; connections that open meanwhile share it.
 * When it fails or is slow, the last good answer stands for a minute. Only xf_resolver_destroy
 * waits for it. */
#ifndef XF_NET_RESOLVER_H
#define XF_NET_RESOLVER_H

#include "backends/net/address.h"

#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
    XF_MOST_ENDPOINTS = 6
};

typedef struct xf_endpoint {
    socklen_t size;
    union {
        struct sockaddr any;
        struct sockaddr_in ip4;
        struct sockaddr_in6 ip;
        struct sockaddr_un local;
    } as;
} xf_endpoint;

typedef struct xf_endpoints {
    size_t count;
    xf_endpoint each[XF_MOST_ENDPOINTS];
} xf_endpoints;

typedef struct xf_resolver {
    const xf_address *address;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_t thread;
    bool running, joinable;
    int error; /* of the last lookup */
    xf_endpoints known;
    uint64_t doubted_ns; /* when the first lookup since that answer began, or 0 */
} xf_resolver;

/* For one that is zeroed, or that a fork has inherited with its last good answer. `address` must
 * outlive it. */
void xf_resolver_init(xf_resolver *resolver, const xf_address *address);

/* Returns false if it has left a lookup running, and so it and `address` must never be freed. That
 * happens only after a fork that cut an errand short, when a lookup may never end. */
bool xf_resolver_destroy(xf_resolver *resolver);

/* Returns true, with the endpoints, when no lookup is needed. Otherwise one is now running. */
bool xf_resolver_start(xf_resolver *resolver, xf_endpoints *endpoints);

/* Returns whether the lookup has ended. Either way it gives the last good answer if that stands,
 * and the error for gai_strerror in case that is empty. */
bool xf_resolver_ended(xf_resolver *resolver, xf_endpoints *endpoints, int *error);

#endif

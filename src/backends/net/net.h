/* What all the connections of one backend share. Fixed once the backend is attached. */
#ifndef XF_NET_NET_H
#define XF_NET_NET_H

#include "backends/net/address.h"
#include "base/alloc.h"

typedef struct xf_connection xf_connection;
typedef struct xf_tls xf_tls;

/* How bytes cross a connected socket. None of these waits. One that cannot go on returns 0 and
 * adds what it needs to `*events`; one that fails calls xf_connection_fail. */
typedef struct xf_transport xf_transport;
struct xf_transport {
    /* Called until it returns true. May be NULL, as may `end`. */
    bool (*handshake)(xf_connection *connection, short *events);
    size_t (*write)(xf_connection *connection, const void *bytes, size_t size, short *events);
    size_t (*read)(xf_connection *connection, void *bytes, size_t size, short *events);
    /* Frees `session` without touching the socket. */
    void (*end)(xf_connection *connection);
};

typedef struct xf_net {
    const char *name;              /* starts each log line, such as "redis" */
    const xfetch_config *config;   /* for its log hook */
    xf_allocator allocator;        /* for connections and their buffers */
    uint64_t connect_timeout_ms;   /* for the name, the socket and the handshake together */
    uint64_t timeout_ms;           /* for a server's silence, and for a pool that stands still */
    unsigned pool_size;            /* connections to each server, at least 1 */
    xf_tls *tls;                   /* NULL is plain; see tls.h */
    const xf_transport *transport; /* NULL is plain; see tls.h */

    /* Optional. Speaks first on each new connection; refuses it with xf_connection_fail. */
    void (*greet)(xf_connection *connection);
    /* Optional. Frees a closing connection's `state`, if it has one. */
    void (*forget)(xf_connection *connection);
} xf_net;

/* The checks that every backend's options share. The error names the field. */
xfetch_status xf_net_check(const xf_net *net, xfetch_error *error);

#endif

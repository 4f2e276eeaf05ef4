/* What all the connections of one backend share. Fixed once the backend is attached. */
#ifndef XF_NET_NET_H
#define XF_NET_NET_H

#include "backends/net/address.h"
#include "base/alloc.h"

typedef struct xf_tls xf_tls;

typedef struct xf_net {
    const char *name;            /* starts each log line, such as "redis" */
    const xfetch_config *config; /* for its log hook */
    xf_allocator allocator;      /* for connections and their buffers */
    uint64_t connect_timeout_ms; /* for the name, the socket and the handshake together */
    uint64_t timeout_ms;         /* from an exchange's submission to its end; see client.h */
    unsigned pool_size;          /* connections for requests to each server, at least 1 */
    xf_tls *tls;                 /* NULL is plain; see tls.h */
} xf_net;

/* The checks that every backend's options share. The error names the field. */
xfetch_status xf_net_check(const xf_net *net, xfetch_error *error);

#endif

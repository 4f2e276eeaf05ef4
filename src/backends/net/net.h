/* What all the connections of one backend share: its settings, and its log. */
#ifndef XF_NET_NET_H
#define XF_NET_NET_H

#include "backends/net/address.h"
#include "base/alloc.h"

#include <stdatomic.h>

typedef struct xf_tls xf_tls;

/* Fixed once the backend is attached. */
typedef struct xf_net {
    const char *name;            /* starts each log line, such as "redis" */
    const xfetch_config *config; /* for its log hook */
    xf_allocator allocator;      /* for connections and their buffers */
    uint64_t connect_timeout_ms; /* for the name, the socket and the handshake together */
    uint64_t timeout_ms;         /* for a server's silence; see client.h */
    unsigned pool_size;          /* connections for requests to each server, at least 1 */
    xf_tls *tls;                 /* NULL is plain; see tls.h */
} xf_net;

/* The checks that every backend's options share. The error names the field. */
xfetch_status xf_net_check(const xf_net *net, xfetch_error *error);

/* Logs "NAME ADDRESS: TEXT", where `text` must be printable. No fork meets the hook half done. */
void xf_net_log(const xf_net *net, const xf_address *address, xfetch_log_level level,
                const char *text);

enum {
    XF_TROUBLE_CAUSES = 4 /* further causes of one fault go unlogged */
};

/* Has each cause of a lasting fault logged once, and its end once, however many calls meet it.
 * Zeroed is untroubled. */
typedef struct xf_trouble {
    _Atomic uint32_t causes[XF_TROUBLE_CAUSES]; /* hashes of what has been logged */
} xf_trouble;

/* Logs `cause` as an error, unless it has done so since the trouble began. */
void xf_trouble_report(xf_trouble *trouble, const xf_net *net, const xf_address *address,
                       const char *cause);

/* Logs `news` if there was trouble. Otherwise it costs one load. */
void xf_trouble_end(xf_trouble *trouble, const xf_net *net, const xf_address *address,
                    const char *news);

#endif

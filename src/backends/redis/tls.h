/* TLS 1.2 or later as a transport, with the certificate checked against the host. It lives here and
 * not in net/ so that only this library links OpenSSL. */
#ifndef XF_REDIS_TLS_H
#define XF_REDIS_TLS_H

#include "backends/net/net.h"

#include <xfetch/redis.h>

/* Zeroed is unused. */
typedef struct xf_old_tls {
    xf_transport transport;
    struct ssl_ctx_st *context;
    struct bio_method_st *socket_method;
    xf_address expected; /* its host, if any, stands for every server's */
} xf_old_tls;

/* Reads the files now, so that a wrong path is an error from open. Destroy it either way. */
xfetch_status xf_old_tls_init(xf_old_tls *tls, const xfetch_redis_options *options, xfetch_error *error);
void xf_old_tls_destroy(xf_old_tls *tls);

#endif

/* TLS 1.2 or later under a stream, with the server's certificate checked. In a build without
 * OpenSSL, xf_tls_open fails and says so. */
#ifndef XF_NET_TLS_H
#define XF_NET_TLS_H

#include "backends/net/stream.h"

/* Each may be NULL. Errors call them tls_ca_file and so on, as the backends' options do. */
typedef struct xf_tls_options {
    const char *ca_file, *cert_file, *key_file, *server_name;
    const char *pinned_file; /* PEM certificates, of which the server's own must be one */
    /* A host name that will also do for a server which is known by its IP address, as a cluster's
     * nodes are. `server_name` overrides it. */
    const char *alias;
} xf_tls_options;

/* From the fields that the options of Redis and of memcached both have. */
#define XF_TLS_FILES(options)                                                                      \
    (options)->tls_ca_file, (options)->tls_cert_file, (options)->tls_key_file,                     \
        (options)->tls_server_name, (options)->tls_pinned_file

/* Whether any is given. Naming a certificate and then speaking in the clear would be a silent
 * surprise, so a backend refuses that. */
static inline bool xf_tls_options_given(const xf_tls_options *options) {
    return options->ca_file || options->cert_file || options->key_file || options->server_name ||
           options->pinned_file;
}

/* Makes what xf_net.tls points to. It reads the files now, so that a wrong path is an error from
 * open, and again for a new connection when one of them has changed. */
xfetch_status xf_tls_open(const xf_tls_options *options, xf_tls **tls, xfetch_error *error);

/* Takes NULL. Close it after the client is freed. */
void xf_tls_close(xf_tls *tls);

/* For a thread of ours that is about to end, which would enter OpenSSL outside any errand. */
void xf_tls_end_thread(void);

/* Sets a connected stream's cipher. It does not wait, and is called until it returns true or fails
 * the stream. */
bool xf_tls_handshake(xf_stream *stream);

#endif

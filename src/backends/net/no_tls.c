/* Stands in for tls.c in a build without OpenSSL. No xf_tls can be made, so no handshake is ever
 * asked for. */
#include "backends/net/tls.h"

xfetch_status xf_tls_open(const xf_tls_options *options, xf_tls **tls, xfetch_error *error) {
    (void)options;
    *tls = NULL;
    return xf_fail(error, XFETCH_INVALID, "TLS is asked for, but xfetch was built without OpenSSL");
}

void xf_tls_close(xf_tls *tls) {
    (void)tls;
}

void xf_tls_end_thread(void) {
}

bool xf_tls_handshake(xf_stream *stream) {
    (void)stream;
    return false;
}

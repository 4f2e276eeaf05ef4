/* Stands in for tls.c in a build without OpenSSL. No xf_tls can be made, so no stream ever calls
 * the last four functions, which are here only for the linker. */
#include "backends/net/tls.h"

xfetch_status xf_tls_open(const xf_tls_options *options, xf_tls **tls, xfetch_error *error) {
    (void)options;
    *tls = NULL;
    return xf_fail(error, XFETCH_INVALID, "TLS is asked for, but xfetch was built without OpenSSL");
}

void xf_tls_close(xf_tls *tls) {
    (void)tls;
}

void xf_tls_after_fork(xf_tls *tls) {
    (void)tls;
}

bool xf_tls_handshake(xf_stream *stream) {
    (void)stream;
    return false;
}

size_t xf_tls_write(xf_stream *stream, const void *bytes, size_t size) {
    (void)stream, (void)bytes, (void)size;
    return 0;
}

size_t xf_tls_read(xf_stream *stream, void *bytes, size_t size) {
    (void)stream, (void)bytes, (void)size;
    return 0;
}

void xf_tls_end(xf_stream *stream) {
    (void)stream;
}

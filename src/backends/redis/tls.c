/* OpenSSL reaches the socket through the plain transport, so it cannot block or raise SIGPIPE.
 * Its error queue belongs to the calling thread: it is emptied before and after each call. */
#include "backends/redis/tls.h"

#include "backends/net/socket.h"
#include "base/clock.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

static int result_of(BIO *bio, size_t moved, int direction) {
    const xf_connection *connection = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (moved == 0 && !connection->failure)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return moved > 0 ? (int)moved : -1;
}

static int write_socket(BIO *bio, const char *bytes, int size) {
    short events = 0;
    size_t sent = xf_plain_transport.write(BIO_get_data(bio), bytes, (size_t)size, &events);
    return result_of(bio, sent, BIO_FLAGS_WRITE);
}

static int read_socket(BIO *bio, char *bytes, int size) {
    short events = 0;
    size_t got = xf_plain_transport.read(BIO_get_data(bio), bytes, (size_t)size, &events);
    return result_of(bio, got, BIO_FLAGS_READ);
}

static long control_socket(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static const char *take_reason(void) {
    unsigned long error = ERR_get_error();
    const char *reason = ERR_GET_LIB(error) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(error))
                                                           : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

/* Turns what an SSL call returned into what a transport returns. */
static size_t settle(xf_connection *connection, int result, short *events) {
    if (result > 0)
        return (size_t)result;
    int error = SSL_get_error(connection->session, result);
    long verdict = SSL_get_verify_result(connection->session);
    if (error == SSL_ERROR_WANT_READ)
        *events |= POLLIN;
    else if (error == SSL_ERROR_WANT_WRITE)
        *events |= POLLOUT;
    else if (error == SSL_ERROR_ZERO_RETURN)
        xf_connection_fail(connection, XF_FAILURE_CLOSED, "connection lost: the server closed it");
    else if (verdict != X509_V_OK)
        xf_connection_fail(connection, XF_FAILURE_REFUSED, "the TLS certificate is refused: %s",
                           X509_verify_cert_error_string(verdict));
    else
        xf_connection_fail(connection, XF_FAILURE_REFUSED, "TLS failed: %s", take_reason());
    ERR_clear_error();
    return 0;
}

static bool start_session(xf_connection *connection) {
    const xf_old_tls *tls = (const xf_old_tls *)connection->net->transport;
    SSL *session = connection->session = SSL_new(tls->context);
    BIO *bio = session ? BIO_new(tls->socket_method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, connection);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);

    xf_address expected = tls->expected.host[0] ? tls->expected : *connection->address;
    char *host = expected.host;
    host[strcspn(host, "%")] = 0;
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host))
        return true;
    if (strlen(host) > 1 && host[strlen(host) - 1] == '.')
        host[strlen(host) - 1] = 0;
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host);
}

static bool shake_hands(xf_connection *connection, short *events) {
    bool started = connection->session || start_session(connection);
    ERR_clear_error();
    if (!started)
        return xf_connection_fail(connection, XF_FAILURE_MEMORY, "out of memory");
    return settle(connection, SSL_connect(connection->session), events) > 0;
}

static size_t write_tls(xf_connection *connection, const void *bytes, size_t size, short *events) {
    ERR_clear_error();
    int result = SSL_write(connection->session, bytes, (int)xf_min(size, INT_MAX));
    return settle(connection, result, events);
}

static size_t read_tls(xf_connection *connection, void *bytes, size_t size, short *events) {
    ERR_clear_error();
    int result = SSL_read(connection->session, bytes, (int)xf_min(size, INT_MAX));
    return settle(connection, result, events);
}

static void end_tls(xf_connection *connection) {
    SSL_free(connection->session);
}

/* Or OpenSSL would ask the terminal for the passphrase of an encrypted key. */
static int no_passphrase(char *passphrase, int size, int writing, void *arg) {
    (void)passphrase, (void)size, (void)writing, (void)arg;
    return -1;
}

static xfetch_status load_files(SSL_CTX *context, const xfetch_redis_options *options,
                                xfetch_error *error) {
    const char *ca = options->tls_ca_file, *cert = options->tls_cert_file;
    const char *key = options->tls_key_file ? options->tls_key_file : cert, *field = NULL;
    if (key && !cert)
        return xf_fail(error, XFETCH_INVALID, "tls_key_file needs tls_cert_file");
    if (!(ca ? SSL_CTX_load_verify_locations(context, ca, NULL)
             : SSL_CTX_set_default_verify_paths(context)))
        field = "tls_ca_file";
    else if (cert && !SSL_CTX_use_certificate_chain_file(context, cert))
        field = "tls_cert_file";
    else if (key && !(SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) &&
                      SSL_CTX_check_private_key(context)))
        field = "tls_key_file";
    return field ? xf_fail(error, XFETCH_INVALID, "%s cannot be used: %s", field, take_reason())
                 : XFETCH_OK;
}

xfetch_status xf_old_tls_init(xf_old_tls *tls, const xfetch_redis_options *options, xfetch_error *error) {
    const char *name = options->tls_server_name;
    if (name && xf_address_of_host(xf_text_of(name), 1, &tls->expected, NULL) != XFETCH_OK)
        return xf_fail(error, XFETCH_INVALID,
                       "tls_server_name is neither a name nor an IP address");

    ERR_clear_error();
    tls->transport = (xf_transport){shake_hands, write_tls, read_tls, end_tls};
    tls->context = SSL_CTX_new(TLS_client_method());
    tls->socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "xfetch");
    if (!tls->context || !tls->socket_method)
        return xf_fail(error, XFETCH_NO_MEMORY, "cannot set up TLS: %s", take_reason());
    BIO_meth_set_write(tls->socket_method, write_socket);
    BIO_meth_set_read(tls->socket_method, read_socket);
    BIO_meth_set_ctrl(tls->socket_method, control_socket);

    if (SSL_CTX_get_min_proto_version(tls->context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(tls->context, TLS1_2_VERSION);
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(tls->context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_read_ahead(tls->context, 1);
    SSL_CTX_set_default_passwd_cb(tls->context, no_passphrase);
    return load_files(tls->context, options, error);
}

void xf_old_tls_destroy(xf_old_tls *tls) {
    SSL_CTX_free(tls->context);
    BIO_meth_free(tls->socket_method);
}

/* OpenSSL reaches the socket through the stream, so it cannot block or raise SIGPIPE. Its error
 * queue belongs to the calling thread: it is emptied before and after each call. Every call
 * is part of an errand, and so is every use of the mutex. */
#include "backends/net/tls.h"

#include "backends/net/errand.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "os/thread.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    CA_FILE,
    CERT_FILE,
    KEY_FILE,
    PINNED_FILE,
    FILES
};

struct xf_tls {
    char *files[FILES];  /* NULL for one that was not given */
    xf_address expected; /* its host, if any, stands for every server's */
    xf_address alias;    /* its host may be empty */
    BIO_METHOD *socket_method;

    pthread_mutex_t mutex; /* guards the rest */
    SSL_CTX *context;      /* a session keeps the one that it was made from */
    uint64_t version;      /* of the files, when they were last read */
};

static const char *take_reason(void) {
    unsigned long error = ERR_get_error();
    const char *reason = ERR_GET_LIB(error) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(error))
                                                           : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

/* ---- Certificates ---- */

/* Or OpenSSL would ask the terminal for the passphrase of an encrypted key. */
static int no_passphrase(char *passphrase, int size, int writing, void *arg) {
    (void)passphrase, (void)size, (void)writing, (void)arg;
    return -1;
}

/* Replaces the check of the chain and the name. The handshake still proves that the server holds
 * the certificate's key. */
static int check_pin(X509_STORE_CTX *check, void *arg) {
    (void)arg;
    STACK_OF(X509_OBJECT) *pins = X509_STORE_get0_objects(X509_STORE_CTX_get0_store(check));
    for (int i = 0; i < sk_X509_OBJECT_num(pins); i++) {
        const X509 *pin = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(pins, i));
        if (pin && X509_cmp(pin, X509_STORE_CTX_get0_cert(check)) == 0)
            return 1;
    }
    X509_STORE_CTX_set_error(check, X509_V_ERR_APPLICATION_VERIFICATION);
    return 0;
}

/* Returns NULL, or the option whose file cannot be used. */
static const char *load_files(SSL_CTX *context, char *const files[FILES]) {
    const char *trusted = files[PINNED_FILE] ? files[PINNED_FILE] : files[CA_FILE];
    const char *key = files[KEY_FILE] ? files[KEY_FILE] : files[CERT_FILE];
    if (!(trusted ? SSL_CTX_load_verify_locations(context, trusted, NULL)
                  : SSL_CTX_set_default_verify_paths(context)))
        return files[PINNED_FILE] ? "tls_pinned_file" : "tls_ca_file";
    if (files[CERT_FILE] && !SSL_CTX_use_certificate_chain_file(context, files[CERT_FILE]))
        return "tls_cert_file";
    if (key && !(SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) &&
                 SSL_CTX_check_private_key(context)))
        return "tls_key_file";
    return NULL;
}

/* On failure the old context stays. */
static xfetch_status replace_context(xf_tls *tls, xfetch_error *error) {
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        return xf_fail(error, XFETCH_NO_MEMORY, "cannot set up TLS: %s", take_reason());
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_passwd_cb(context, no_passphrase);
    if (tls->files[PINNED_FILE])
        SSL_CTX_set_cert_verify_callback(context, check_pin, NULL);

    const char *option = load_files(context, tls->files);
    if (option) {
        SSL_CTX_free(context);
        return xf_fail(error, XFETCH_INVALID, "%s cannot be used: %s", option, take_reason());
    }
    SSL_CTX *old = tls->context;
    tls->context = context;
    SSL_CTX_free(old);
    return XFETCH_OK;
}

/* A hash of the files' contents, since their times may not tell two writes in one second apart. A
 * pipe can be read only once, so only regular files count. */
static uint64_t version_of_files(const xf_tls *tls) {
    uint64_t version = 0;
    for (size_t i = 0; i < FILES; i++) {
        struct stat about;
        bool regular = tls->files[i] && stat(tls->files[i], &about) == 0 && S_ISREG(about.st_mode);
        FILE *file = regular ? fopen(tls->files[i], "re") : NULL;
        if (!file)
            continue;
        char bytes[4096];
        size_t size = sizeof bytes;
        while (size == sizeof bytes) {
            size = fread(bytes, 1, sizeof bytes, file);
            version = xf_xxh64(bytes, size, version);
        }
        OPENSSL_cleanse(bytes, sizeof bytes);
        (void)fclose(file);
    }
    return version;
}

/* A certificate and its key are seldom replaced together. Until they match, the old ones serve. */
static SSL *new_session(xf_tls *tls, xfetch_error *warning) {
    uint64_t version = version_of_files(tls);
    pthread_mutex_lock(&tls->mutex);
    if (version != tls->version)
        replace_context(tls, warning);
    tls->version = version;
    SSL *session = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->mutex);
    return session;
}

/* ---- Sessions ---- */

static int result_of(BIO *bio, size_t moved, int direction) {
    const xf_stream *stream = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (moved == 0 && !stream->fault)
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return moved > 0 ? (int)moved : -1;
}

static int write_socket(BIO *bio, const char *bytes, int size) {
    size_t sent = xf_stream_write_socket(BIO_get_data(bio), bytes, (size_t)size);
    return result_of(bio, sent, BIO_FLAGS_WRITE);
}

static int read_socket(BIO *bio, char *bytes, int size) {
    size_t got = xf_stream_read_socket(BIO_get_data(bio), bytes, (size_t)size);
    return result_of(bio, got, BIO_FLAGS_READ);
}

static long control_socket(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Turns what an SSL call returned into a size, and a failure into the stream's. */
static size_t settle(xf_stream *stream, int result) {
    if (result > 0)
        return (size_t)result;
    int error = SSL_get_error(stream->session, result);
    long verdict = SSL_get_verify_result(stream->session);
    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return 0;
    if (error == SSL_ERROR_ZERO_RETURN || stream->fault)
        xf_stream_fail(stream, XF_FAULT_CLOSED, "connection lost: the server closed it");
    else if (verdict != X509_V_OK)
        xf_stream_fail(stream, XF_FAULT_REFUSED, "the TLS certificate is refused: %s",
                       verdict == X509_V_ERR_APPLICATION_VERIFICATION
                           ? "it is not in tls_pinned_file"
                           : X509_verify_cert_error_string(verdict));
    else
        xf_stream_fail(stream, XF_FAULT_REFUSED, "TLS failed: %s", take_reason());
    ERR_clear_error();
    return 0;
}

static bool enter(xf_stream *stream) {
    if (!xf_errand_begin(XF_ERRAND_TLS))
        return xf_stream_fail(stream, XF_FAULT_REFUSED, "TLS has ended, as the process exits");
    ERR_clear_error();
    return true;
}

static size_t leave(xf_stream *stream, int result) {
    size_t size = settle(stream, result);
    xf_errand_end(XF_ERRAND_TLS);
    return size;
}

static size_t write_session(xf_stream *stream, const void *bytes, size_t size) {
    int most = (int)xf_min(size, INT_MAX);
    return enter(stream) ? leave(stream, SSL_write(stream->session, bytes, most)) : 0;
}

static size_t read_session(xf_stream *stream, void *bytes, size_t size) {
    int most = (int)xf_min(size, INT_MAX);
    return enter(stream) ? leave(stream, SSL_read(stream->session, bytes, most)) : 0;
}

static void end_session(xf_stream *stream) {
    if (xf_errand_begin(XF_ERRAND_TLS)) {
        SSL_free(stream->session);
        xf_errand_end(XF_ERRAND_TLS);
    }
}

static int accept_alias(int verified, X509_STORE_CTX *check) {
    const SSL *session = X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx());
    if (X509_STORE_CTX_get_error(check) != X509_V_ERR_IP_ADDRESS_MISMATCH ||
        X509_check_host(X509_STORE_CTX_get0_cert(check), SSL_get_app_data(session), 0,
                        X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) != 1)
        return verified;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return 1;
}

static void drop_final_dot(char *host) {
    if (strlen(host) > 1 && host[strlen(host) - 1] == '.')
        host[strlen(host) - 1] = 0;
}

static bool start_session(xf_stream *stream, xfetch_error *warning) {
    static const xf_cipher cipher = {write_session, read_session, end_session};
    xf_tls *tls = stream->net->tls;
    SSL *session = new_session(tls, warning);
    stream->session = session;
    stream->cipher = &cipher;
    BIO *bio = session ? BIO_new(tls->socket_method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);

    xf_address expected = tls->expected.host[0] ? tls->expected : *stream->address;
    char *host = expected.host;
    host[strcspn(host, "%")] = 0;
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) {
        char *alias = stream->net->tls->alias.host;
        if (!alias[0])
            return true;
        SSL_set_verify(session, SSL_VERIFY_PEER, accept_alias);
        return SSL_set_app_data(session, alias) && SSL_set_tlsext_host_name(session, alias);
    }
    drop_final_dot(host);
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host);
}

bool xf_tls_handshake(xf_stream *stream) {
    if (!enter(stream))
        return false;
    xfetch_error warning = {""};
    bool started = stream->session || start_session(stream, &warning);
    ERR_clear_error();
    if (!started)
        xf_stream_fail(stream, XF_FAULT_MEMORY, "out of memory");
    bool done = started && settle(stream, SSL_connect(stream->session)) > 0;
    xf_errand_end(XF_ERRAND_TLS);
    if (warning.message[0]) {
        char text[sizeof warning.message + 50];
        (void)snprintf(text, sizeof text, "the old certificates stay in use, since %s",
                       warning.message);
        xf_net_log(stream->net, stream->address, XFETCH_LOG_WARNING, text);
    }
    return done;
}

/* ---- Life cycle ---- */

static xfetch_status set_up(xf_tls *tls, const xf_tls_options *options, xfetch_error *error) {
    const char *name = options->server_name;
    pthread_mutex_init(&tls->mutex, NULL);
    if (name && xf_address_of_host(xf_text_of(name), 1, &tls->expected, NULL) != XFETCH_OK)
        return xf_fail(error, XFETCH_INVALID,
                       "tls_server_name is neither a name nor an IP address");
    if (options->alias && !name)
        (void)snprintf(tls->alias.host, sizeof tls->alias.host, "%s", options->alias);
    drop_final_dot(tls->alias.host);
    if (options->key_file && !options->cert_file)
        return xf_fail(error, XFETCH_INVALID, "tls_key_file needs tls_cert_file");
    if (options->pinned_file && options->ca_file)
        return xf_fail(error, XFETCH_INVALID, "give tls_pinned_file or tls_ca_file, not both");

    const char *files[FILES] = {options->ca_file, options->cert_file, options->key_file,
                                options->pinned_file};
    for (size_t i = 0; i < FILES; i++) {
        tls->files[i] = files[i] ? strdup(files[i]) : NULL;
        if (files[i] && !tls->files[i])
            return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    }
    tls->socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "xfetch");
    if (!tls->socket_method)
        return xf_fail(error, XFETCH_NO_MEMORY, "cannot set up TLS: %s", take_reason());
    BIO_meth_set_write(tls->socket_method, write_socket);
    BIO_meth_set_read(tls->socket_method, read_socket);
    BIO_meth_set_ctrl(tls->socket_method, control_socket);
    tls->version = version_of_files(tls);
    return replace_context(tls, error);
}

xfetch_status xf_tls_open(const xf_tls_options *options, xf_tls **tls, xfetch_error *error) {
    *tls = NULL;
    xf_errands_guard_forks();
    if (!xf_errand_begin(XF_ERRAND_TLS))
        return xf_fail(error, XFETCH_BACKEND_FAILED, "TLS has ended, as the process exits");
    int cancel_state = xf_cancel_hold();
    xf_tls *made = calloc(1, sizeof *made);
    xfetch_status status =
        made ? set_up(made, options, error) : xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    xf_cancel_restore(cancel_state);
    xf_errand_end(XF_ERRAND_TLS);
    if (status != XFETCH_OK) {
        xf_tls_close(made);
        return status;
    }
    xf_errands_guard_exit();
    *tls = made;
    return XFETCH_OK;
}

void xf_tls_close(xf_tls *tls) {
    if (!tls)
        return;
    if (xf_errand_begin(XF_ERRAND_TLS)) {
        SSL_CTX_free(tls->context);
        BIO_meth_free(tls->socket_method);
        xf_errand_end(XF_ERRAND_TLS);
    }
    for (size_t i = 0; i < FILES; i++)
        free(tls->files[i]);
    free(tls);
}

void xf_tls_end_thread(void) {
    if (xf_errand_begin(XF_ERRAND_TLS)) {
        OPENSSL_thread_stop();
        xf_errand_end(XF_ERRAND_TLS);
    }
}

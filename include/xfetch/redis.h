/**
 * @file redis.h
 * @brief Keeps records and leases in Redis or Valkey, so that a fleet shares one recompute per key.
 *
 * Link `xfetch-redis`. Open a backend, put it in xfetch_config::backend, and open the cache.
 *
 * | Server | Address |
 * |---|---|
 * | One server, or any node of a cluster | `redis://user:password@host:6379/0` |
 * | The same over TLS | `rediss://host` |
 * | A Unix socket | `unix:///run/redis.sock?db=0` |
 * | A cluster, by several nodes | `redis+cluster://host1,host2` |
 * | A master that Sentinels watch | `redis+sentinel://host1,host2/mymaster/0` |
 *
 * Only the host is required, and `valkey` may stand for `redis`.
 */
#ifndef XFETCH_REDIS_H
#define XFETCH_REDIS_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What a credentials hook fills in. It starts zeroed, and later versions may add fields. */
typedef struct xfetch_redis_credentials {
    char username[1024];  /**< The ACL user, as a string. Empty for the default user. */
    char password[16384]; /**< The password or token, as a string. */
    /** How long from now they stay valid, or 0 for ever. Connections log in again halfway. */
    uint64_t lifetime_ms;
} xfetch_redis_credentials;

/**
 * Supplies the login for a connection, and returns 0; or another number when it has none.
 *
 * It is called for each new connection, and again before the lifetime ends. Calls may come on any
 * thread, several at once. Other requests wait for it, so it must return at once: fetch tokens
 * elsewhere, and copy the latest one here. It must not call the cache.
 */
typedef int xfetch_redis_credentials_fn(void *user, xfetch_redis_credentials *credentials);

/** How to use the servers. NULL options mean the defaults. Strings are copied. */
typedef struct xfetch_redis_options {
    size_t struct_size; /**< Set by ::XFETCH_REDIS_OPTIONS_INIT. */
    /** Starts every key. Up to 255 bytes. Default: NULL, which means `"xfetch:"`. */
    const char *prefix;
    /** The time to resolve the name, connect and set up TLS. From 1 ms to an hour. Default: 1 s. */
    uint64_t connect_timeout_ms;
    /** How long a server that owes a reply may be silent. Large values get longer. Default: 1 s. */
    uint64_t timeout_ms;
    /** The most connections for requests to each server, up to 4,096. Default: 16. */
    unsigned pool_size;
    const char *username; /**< The ACL user to log in as. Default: the one in the URL. */
    /** The password, which is not percent-decoded. Default: the one in the URL. */
    const char *password;
    /** A PEM file of the authorities to trust. Default: the system's. */
    const char *tls_ca_file;
    /** A PEM file of the client's certificate chain. Default: none. */
    const char *tls_cert_file;
    /** A PEM file of the client's unencrypted key. Default: `tls_cert_file`. */
    const char *tls_key_file;
    /**
     * The name or IP address that a certificate must contain. Default: each server's host; for a
     * node that is known by its IP address, the URL's first host name will also do.
     */
    const char *tls_server_name;
    /**
     * A PEM file of certificates, of which the server's own must be one. Its issuer, names and
     * dates are then not checked. Default: none.
     */
    const char *tls_pinned_file;
    /** Supplies the servers' login, in place of any other user and password. Default: none. */
    xfetch_redis_credentials_fn *credentials;
    void *credentials_user; /**< Passed to `credentials`. */
    /**
     * Nonzero has the servers report writes to a cache with xfetch_config::near_ms. 0 spares them
     * that work. Default: 1.
     */
    int notices;
    /**
     * The name in `CLIENT LIST`, with no space, or `""` for none. Default: NULL, which means
     * `"xfetch"`.
     */
    const char *client_name;
} xfetch_redis_options;

/** The default options. */
#define XFETCH_REDIS_OPTIONS_INIT                                                                  \
    {                                                                                              \
        sizeof(xfetch_redis_options), NULL, 1000, 1000, 16, NULL, NULL, NULL, NULL, NULL, NULL,    \
            NULL, NULL, NULL, 1, NULL                                                              \
    }

/**
 * Makes a backend for xfetch_config::backend. It connects on first use, so a service starts while
 * its server is down; a wrong password or certificate then goes to the cache's log hook.
 *
 * @return ::XFETCH_OK, ::XFETCH_NO_MEMORY, or ::XFETCH_INVALID with an `error` that names the part
 * of the address or the option. On failure `*backend` is NULL.
 */
XFETCH_API xfetch_status xfetch_redis_open(const char *url, const xfetch_redis_options *options,
                                           xfetch_backend **backend, xfetch_error *error);

#ifdef __cplusplus
}
#endif
#endif

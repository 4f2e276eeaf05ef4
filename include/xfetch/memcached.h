/**
 * @file memcached.h
 * @brief A backend on one or more memcached servers, with leases.
 *
 * Link `xfetch-memcached` (pkg-config) or `xfetch::memcached` (CMake).
 *
 * @par Caveats
 * - The servers must be 1.6.13 or later and keep CAS values: one started with `-C` is refused.
 * - Every process must spell each server the same way, since the spelling decides where keys live.
 * - Each name must lead to one server. One that resolves to several loses invalidations.
 * - Records expire by the clients' wall clocks, so keep those in step. The servers' do not matter.
 * - A value over 64 MiB, or over three quarters of its server's memory, is returned but not cached,
 *   unless it fits in one item.
 */
#ifndef XFETCH_MEMCACHED_H
#define XFETCH_MEMCACHED_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How to use the servers. NULL options mean the defaults. Strings are copied. */
typedef struct xfetch_memcached_options {
    size_t struct_size; /**< Set by ::XFETCH_MEMCACHED_OPTIONS_INIT. */
    /** Starts every key. Up to 64 bytes. Default: NULL, which means `"xfetch:"`. */
    const char *prefix;
    /** The time to resolve the name and connect. From 1 ms to an hour. Default: 1 s. */
    uint64_t connect_timeout_ms;
    /**
     * How long a server may be silent while it owes a reply. From 1 ms to an hour. Default: 1 s.
     */
    uint64_t timeout_ms;
    /**
     * The most connections to each server, from 1 to 4,096. Renewals have one more. Default: 16.
     */
    unsigned pool_size;
    /** The user, for a server that runs with `-Y`. Default: no login. */
    const char *username;
    const char *password; /**< That user's password. Neither may contain a space. */
    /** Nonzero uses TLS, for a server that runs with `-Z`. Default: 0. */
    int tls;
    /** A PEM file of the authorities to trust. Default: the system's. */
    const char *tls_ca_file;
    /** A PEM file of the client's certificate chain. Default: none. */
    const char *tls_cert_file;
    /** A PEM file of the client's unencrypted key. Default: `tls_cert_file`. */
    const char *tls_key_file;
    /** The name or IP address that a certificate must contain. Default: each server's host. */
    const char *tls_server_name;
    /**
     * A PEM file of certificates, of which the server's own must be one. Its issuer, names and
     * dates are then not checked. Default: none.
     */
    const char *tls_pinned_file;
} xfetch_memcached_options;

/** The default options. */
#define XFETCH_MEMCACHED_OPTIONS_INIT                                                              \
    {                                                                                              \
        sizeof(xfetch_memcached_options), NULL, 1000, 1000, 16, NULL, NULL, 0, NULL, NULL, NULL,   \
            NULL, NULL                                                                             \
    }

/**
 * Makes a backend for `config.backend`. It connects on first use, so a service starts while its
 * servers are down.
 *
 * `servers` lists up to 256 addresses, in any order, with commas between them: `host`, `host:port`,
 * `[::1]:11211`, `memcached://host:port`, `/path/to/socket` or `unix:///path/to/socket`.
 *
 * @return ::XFETCH_OK, ::XFETCH_INVALID or ::XFETCH_NO_MEMORY. On failure `*backend` is NULL and
 * `error` names the cause.
 */
XFETCH_API xfetch_status xfetch_memcached_open(const char *servers,
                                               const xfetch_memcached_options *options,
                                               xfetch_backend **backend, xfetch_error *error);

#ifdef __cplusplus
}
#endif
#endif

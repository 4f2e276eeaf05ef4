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
 * - A value that does not fit in an item, 1 MiB unless `-I` says more, is returned but not cached.
 */
#ifndef XFETCH_MEMCACHED_H
#define XFETCH_MEMCACHED_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How to use the servers. NULL means the defaults, which each field gives first. Strings are
 * copied. */
typedef struct xfetch_memcached_options {
    size_t struct_size; /**< Set by ::XFETCH_MEMCACHED_OPTIONS_INIT. */
    /** NULL, which is `"xfetch:"`. Starts every key; up to 64 bytes. */
    const char *prefix;
    uint64_t connect_timeout_ms; /**< 1 s, to resolve and connect. From 1 ms to an hour. */
    /** 1 s for an operation, counted from when it is asked for. From 1 ms to an hour. */
    uint64_t timeout_ms;
    /** 16 connections at most to each server, and one more for renewals. From 1 to 4,096. */
    unsigned pool_size;
    const char *username; /**< NULL, no login. For a server that runs with `-Y`. */
    const char *password; /**< NULL. Given with `username`. Neither may hold a space. */
    int tls;              /**< 0. When nonzero, every connection uses TLS, as `-Z` needs. */
    /** NULL, the system's authorities. A PEM file of those to trust instead. */
    const char *tls_ca_file;
    const char *tls_cert_file; /**< NULL, none. A PEM file of the client's certificate chain. */
    const char *tls_key_file;  /**< NULL, `tls_cert_file`. A PEM file of its unencrypted key. */
    /** NULL, each server's own host. The name or IP address that certificates must hold. */
    const char *tls_server_name;
    /** NULL, none. A PEM file of certificates, of which the server's own must be one. */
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

/* Where a server listens, parsed from what people type. Pure functions: nothing is resolved. */
#ifndef XF_NET_ADDRESS_H
#define XF_NET_ADDRESS_H

#include "backends/net/text.h"

#include <xfetch/xfetch.h>

typedef struct xf_address {
    char host[256]; /* a name in lower case, an IP address without brackets, or a socket's path */
    uint16_t port;  /* 0 for a Unix socket */
} xf_address;

/* Takes "host", "host:port", "[::1]", "[::1]:port", "::1", "/path", "unix:/path" and
 * "unix:///path", with space around it and a slash after a host or port. The error names the part
 * and never repeats it, since a mistyped URL can put a password anywhere. */
xfetch_status xf_address_parse(xf_text text, uint16_t default_port, xf_address *address,
                               xfetch_error *error);

/* Without the space, byte order mark and pair of quotes that come along from a file of settings. */
xf_text xf_address_unwrap(xf_text text);

/* For a host or a scheme that has been refused: what was pasted in its place, or NULL. */
const char *xf_address_mistake(xf_text text);

/* The same checks for parts that arrive separately. */
xfetch_status xf_address_of_host(xf_text host, uint16_t port, xf_address *address,
                                 xfetch_error *error);
xfetch_status xf_address_of_path(xf_text path, xf_address *address, xfetch_error *error);

static inline bool xf_address_same(const xf_address *a, const xf_address *b) {
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

/* "host:port", "[::1]:port" or the path: one spelling for each address, fit for a message. */
typedef struct xf_address_name {
    char text[sizeof(xf_address) + sizeof "[]:65535"];
} xf_address_name;

xf_address_name xf_address_format(const xf_address *address);

#endif

/* What the backend keeps for all its servers, for each, and for each connection. */
#ifndef XF_MEMCACHED_SESSION_H
#define XF_MEMCACHED_SESSION_H

#include "backends/memcached/item.h"
#include "backends/memcached/name.h"
#include "backends/memcached/reply.h"
#include "backends/net/client.h"
#include "backends/net/sizes.h"

#include <xfetch/backend.h>

typedef struct xf_meta_shared {
    xf_net net;
    xf_name prefix;
    char *login;          /* the whole command, or NULL */
    xfetch_holder holder; /* this process */
    xf_sizes sizes;
} xf_meta_shared;

/* A connection's `owner`. */
typedef struct xf_meta_server {
    xf_server *server;
    xf_meta_shared *shared;
    xf_trouble refusals, ambiguity;
    atomic_size_t refused_size; /* a store this large must succeed before refusals count as over */
    _Atomic uint64_t tagged_until_ns; /* until then, one of our leases here may be tagged */
} xf_meta_server;

/* The headers of a large item that made us wait, so that polling need not fetch it again. */
typedef struct xf_polled_item {
    uint64_t name_hash, cas;
    uint32_t tag;
    xf_item item; /* as it was stored, not aged */
    unsigned char record_header[XFETCH_RECORD_HEADER_SIZE];
} xf_polled_item;

enum {
    XF_POLLED_ITEMS = 1024
};

/* A connection's `state`. It ends with the socket, as it must: a server that restarts may have
 * other limits, and counts CAS values from 1 again. */
typedef struct xf_meta_session {
    xf_meta_settings settings;
    unsigned setting_count;
    bool greeted; /* from then on, every reply is one of the meta protocol */

    /* The last reply. Its bytes last until its handler returns. */
    xf_text line; /* without its CRLF; empty with a value */
    xf_meta_reply reply;
    const unsigned char *value; /* NULL without one, or without memory for it */

    /* A value too large to wait for in the stream's input is gathered here. */
    bool gathering, discarding;
    size_t gathered;
    xfetch_record buffer;

    xf_polled_item *polled; /* XF_POLLED_ITEMS of them, by the hash of the name; or NULL */
} xf_meta_session;

#endif

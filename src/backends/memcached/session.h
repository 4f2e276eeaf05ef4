/* One connection to memcached: its greeting, and its input cut into replies. Also what connections
 * share, for each server and for all. */
#ifndef XF_MEMCACHED_SESSION_H
#define XF_MEMCACHED_SESSION_H

#include "backends/memcached/polls.h"
#include "backends/net/client.h"
#include "backends/net/sizes.h"

#include <xfetch/backend.h>

typedef struct xf_meta_shared {
    xf_net net;
    const xfetch_host *host;
    xf_name prefix;
    char *login;          /* the whole command, or NULL */
    xfetch_holder holder; /* this process */
    xf_sizes sizes;
} xf_meta_shared;

/* A connection's `owner`. */
typedef struct xf_meta_server {
    xf_server *server;
    xf_meta_shared *shared;
    struct xf_meta_watcher *watcher;
    xf_trouble refusals, ambiguity;
    atomic_size_t refused_size; /* a store this large must succeed before refusals count as over */
    _Atomic uint64_t stamped_until_ns; /* until then, one of our leases here may be stamped */
} xf_meta_server;

/* A connection's `state`. It ends with the socket, as it must: a server that restarts may have
 * other limits, and counts CAS values from 1 again. */
typedef struct xf_meta_session {
    xf_meta_settings settings;
    unsigned setting_count;
    uint64_t greeted_ns; /* once this is set, every reply is one of the meta protocol */
    bool classic;        /* or, with this, a line of a classic `get` */

    /* The last reply. Its bytes last until its handler returns. */
    xf_text line; /* without its CRLF; empty with a value */
    xf_meta_reply reply;
    uint64_t name_hash;         /* of the item, after a classic `get` */
    const unsigned char *value; /* NULL without one, or without memory for it */

    /* A value too large to wait for in the stream's input is gathered here. */
    bool gathering, discarding;
    size_t gathered;
    xfetch_record buffer;

    xf_polls *polls;            /* NULL until it is needed */
    uint64_t head_id, head_cas; /* of the journal's head when it was last read here, or 0 */
} xf_meta_session;

const xf_protocol *xf_meta_protocol(void);

/* Makes `login` of xf_meta_shared, from malloc. It stays NULL when neither is given. */
xfetch_status xf_meta_login(const char *username, const char *password, char **login,
                            xfetch_error *error);

/* Whether the server's name may lead to several servers, and what to say if so. */
bool xf_meta_is_ambiguous(const xf_pipeline *pipeline);
#define XF_META_AMBIGUITY                                                                          \
    "the name has several addresses. If they are different servers, invalidations are lost: list " \
    "each server by a name of its own"

void xf_meta_refuse_without_cas(xf_pipeline *pipeline);

/* Says that the server's settings, as the greeting learnt or guessed them, have cost a value its
 * place. Unless they are new, connections are replaced, which asks again. */
void xf_meta_doubt_settings(const xf_pipeline *pipeline);

/* Fails the connection, and quotes the last reply's line. Returns false. */
bool xf_meta_reject(xf_pipeline *pipeline, const char *complaint);

/* Makes the last reply's value outlast its handler. Returns its bytes, or NULL without memory. */
const unsigned char *xf_meta_keep_value(xf_pipeline *pipeline, xfetch_record *owner);

#endif

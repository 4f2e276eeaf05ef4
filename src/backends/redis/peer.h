/* A server or a Sentinel, and what happens on each connection to it: the greeting, logging in
 * again, reading the clock, and the reading of replies.
 *
 * A proxy shows itself by the greeting's PING, which has an argument. A server repeats that, Envoy
 * says PONG, and twemproxy hangs up. A server that is restarting hangs up too, so the brief
 * greeting that follows is a guess. It lasts a second at first, and never much over a minute. */
#ifndef XF_REDIS_PEER_H
#define XF_REDIS_PEER_H

#include "backends/redis/answers.h"
#include "backends/redis/clock.h"
#include "backends/redis/resp.h"
#include "backends/redis/scripts.h"
#include "backends/redis/settings.h"

/* Each greeting reads the clock, and so, about once a second, does a TIME that rides in front of
 * somebody's command. No command ever waits for another server's clock. */
typedef struct xf_timekeeping {
    xf_server_clock clock;
    /* A cluster has one clock for all its keys: that of the master of slot 0. Until that has been
     * read, the first node to answer stands in. */
    xf_server *_Atomic keeper;
    _Atomic uint64_t next_reading_ns;
    atomic_bool fetching; /* `fetch` is under way */
    xf_exchange fetch;    /* reads the clock of a keeper that gets no commands */
} xf_timekeeping;

typedef struct xf_peer {
    struct xf_peer *next;
    const xf_redis_settings *settings;
    xf_timekeeping *time;
    xf_server *server;
    xf_server *_Atomic examiner; /* for questions that may end a connection; made on demand */
    xf_address address;
    unsigned number; /* for xfetch_operation.server; Sentinel's masters all have 0 */
    bool sentinel;
    bool sole;          /* it is the URL's one plain address, which alone may be a proxy's */
    atomic_bool master; /* it has keys, as far as is known */
    atomic_bool proxy;  /* by its last greeting */
    _Atomic uint64_t brief_ms, brief_until_ns; /* how long the last guess lasts, and its end */

    xf_trouble refusals, logins;
    atomic_bool refuses_writes;  /* then a read that works is no recovery */
    _Atomic uint64_t recheck_ns; /* when an ordinary refusal next puts its address in doubt */
} xf_peer;

/* Logs, once, that a peer answered with an error or with something else of no use. */
void xf_peer_report(xf_peer *peer, const char *what, const xf_reply *reply);
void xf_peer_recovered(xf_peer *peer);

/* The start of a pipeline's `state`. Its `owner` is an xf_peer. */
typedef struct xf_session {
    xf_reply_reader reader;
    unsigned scripts_sent;  /* a bit for each xf_script_id */
    uint64_t time_asked_ns; /* when the unanswered request for the time was sent, or 0 */
    bool brief;             /* it keeps to commands that twemproxy passes on */
    bool proxied;           /* the greeting has shown a proxy */
    bool time_by_script;
    bool served; /* its whole greeting has been answered */
} xf_session;

extern const xf_protocol xf_server_protocol, xf_sentinel_protocol;

static inline xf_session *xf_session_of(const xf_pipeline *pipeline) {
    return pipeline->state;
}

static inline const xf_redis_settings *xf_session_settings(const xf_pipeline *pipeline) {
    return ((const xf_peer *)pipeline->owner)->settings;
}

/* For a handler: the reply that it is to take. */
static inline xf_reply *xf_session_reply(const xf_pipeline *pipeline) {
    return xf_session_of(pipeline)->reader.items;
}

/* Fails the connection over a reply of the wrong shape. */
void xf_session_reject(xf_pipeline *pipeline);

/* Closes the connection without blaming the server. What it awaited is sent again. */
void xf_session_hang_up(xf_pipeline *pipeline);

/* Before a command is written: has the clock read, or a guess made again, if that is due. */
void xf_session_ride(xf_pipeline *pipeline);

/* Starts a script on a key; `count` more arguments follow. Its text goes once per connection. */
void xf_session_script(xf_pipeline *pipeline, xf_script_id id, xf_text key, size_t count);

/* What a server repeats after PING, and a proxy does not. */
#define XF_PING_WORD "xfetch"

/* The parts of other protocols. The first logs in and, unless it is brief, gives its name. */
void xf_session_greet(xf_pipeline *pipeline);
bool xf_session_parse(xf_pipeline *pipeline);
void xf_session_end(xf_pipeline *pipeline);

#endif

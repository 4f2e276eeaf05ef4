/* What happens on each connection to a server or a Sentinel: the greeting, logging in again, and
 * the reading of replies. */
#ifndef XF_REDIS_SESSION_H
#define XF_REDIS_SESSION_H

#include "backends/redis/resp.h"
#include "backends/redis/scripts.h"
#include "backends/redis/topology.h"

/* A pipeline's `state`. Its `owner` is an xf_peer. */
typedef struct xf_session {
    xf_reply_reader reader;
    unsigned scripts_sent;  /* a bit for each xf_script_id */
    uint64_t time_asked_ns; /* when the unanswered request for the time was sent, or 0 */
    xf_detection detection; /* the peer's, when the greeting was sent */
    bool greeted;           /* the server has answered the whole greeting */
    bool subscribed;        /* a listener's */
} xf_session;

/* The second is for connections that read no keys, such as a Sentinel's. */
extern const xf_protocol xf_server_protocol, xf_plain_protocol;

static inline xf_session *xf_session_of(const xf_pipeline *pipeline) {
    return pipeline->state;
}

/* Whether it keeps to commands that a proxy passes on. */
static inline bool xf_session_is_brief(const xf_session *session) {
    return session->detection == XF_DETECTION_HUNG_UP || session->detection == XF_DETECTION_PROXY;
}

/* For a handler: the reply that it is to take. */
static inline xf_reply *xf_session_reply(const xf_pipeline *pipeline) {
    return xf_session_of(pipeline)->reader.items;
}

/* Fails the connection over a reply of the wrong shape. */
void xf_session_reject(xf_pipeline *pipeline);

/* Closes the connection without blaming the server. What it awaited is sent again. */
void xf_session_hang_up(xf_pipeline *pipeline);

/* Starts a script on a key; `count` more arguments follow. Its text goes once per connection. */
void xf_session_script(xf_pipeline *pipeline, xf_script_id id, xf_text key, size_t count);

/* The parts that the listeners' protocols share. The first logs in and gives its name. */
void xf_session_greet(xf_pipeline *pipeline);
bool xf_session_parse(xf_pipeline *pipeline);
void xf_session_end(xf_pipeline *pipeline);

#endif

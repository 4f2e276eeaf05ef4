#include "backends/redis/listener.h"

#include "backends/redis/redis.h"
#include "backends/redis/session.h"

enum {
    PAUSE_WHEN_REFUSED_MS = 60000
};

static xf_redis *redis_of(const xf_pipeline *pipeline) {
    return ((xf_peer *)pipeline->owner)->redis;
}

static void note_refusal(xf_pipeline *pipeline, xf_listener_kind kind, const char *cause) {
    static const char *const consequences[] = {
        [XF_LISTENER_WAKE] = "waiters will poll, since the server refuses to subscribe",
        [XF_LISTENER_NOTICES] = "copies will last for near_ms, since the server refuses tracking"};
    xf_peer *peer = pipeline->owner;
    xf_redis *redis = peer->redis;
    if (!atomic_exchange(&redis->listening.refusal_logged[kind], true))
        xf_log(redis->net.config, XFETCH_LOG_WARNING, "redis %s: %s: %s",
               xf_address_format(&peer->address).text, consequences[kind], cause);
    pthread_mutex_lock(&redis->topology.mutex);
    peer->listeners[kind].from_ns = xf_after_ms(xf_now_ns(), PAUSE_WHEN_REFUSED_MS);
    pthread_mutex_unlock(&redis->topology.mutex);
    xf_listeners_update(redis);
}

/* Returns the reply if it has that type. Anything else is a refusal. */
static xf_reply *expect(xf_pipeline *pipeline, xf_listener_kind kind, xf_reply_type type) {
    xf_reply *reply = xf_session_reply(pipeline);
    if (reply->type == type)
        return reply;
    note_refusal(pipeline, kind, xf_parse_refusal(reply).text);
    xf_session_hang_up(pipeline);
    return NULL;
}

void xf_listener_write_subscribe(xf_pipeline *pipeline, xf_listener_kind kind) {
    xf_resp_begin(&pipeline->stream, "SUBSCRIBE", 2);
    if (kind == XF_LISTENER_WAKE)
        xf_resp_joined(&pipeline->stream, redis_of(pipeline)->prefix, xf_text_of("wake"));
    else
        xf_resp_word(&pipeline->stream, "__redis__:invalidate");
}

static void close_listener(xf_pipeline *pipeline, xf_listener_kind kind) {
    xf_peer *peer = pipeline->owner;
    bool subscribed = xf_session_of(pipeline)->subscribed;
    xf_session_end(pipeline);
    if (pipeline->excused)
        return;
    if (!subscribed && pipeline->stream.fault == XF_FAULT_CLOSED && xf_peer_is_proxy(peer))
        note_refusal(pipeline, kind, "it hangs up");
    else if (subscribed)
        xf_topology_doubt(&peer->redis->topology, peer, NULL);
}

/* ---- Wake-ups ---- */

static void take_wake_subscription(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xfetch_host *host = redis_of(pipeline)->host;
    if (!expect(pipeline, XF_LISTENER_WAKE, XF_REPLY_ARRAY))
        return;
    xf_session_of(pipeline)->subscribed = true;
    /* Whatever was published before now has been missed. */
    host->wake(host, NULL, 0);
}

static void greet_for_wake(xf_pipeline *pipeline) {
    xf_session_greet(pipeline);
    xf_listener_write_subscribe(pipeline, XF_LISTENER_WAKE);
    xf_pipeline_await(pipeline, NULL, take_wake_subscription);
}

static void relay_wake(xf_pipeline *pipeline) {
    const xfetch_host *host = redis_of(pipeline)->host;
    const xf_reply *key = xf_reply_at(xf_session_reply(pipeline), 2);
    if (xf_reply_is(key, XF_REPLY_STRING) && key->bytes.size <= XFETCH_MAX_KEY_SIZE)
        host->wake(host, key->bytes.data, key->bytes.size);
}

static void close_wake(xf_pipeline *pipeline) {
    close_listener(pipeline, XF_LISTENER_WAKE);
}

/* Notices. In RESP2 they come as messages, so the connection redirects them to itself. */

static void take_notice_subscription(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xfetch_host *host = redis_of(pipeline)->host;
    if (!expect(pipeline, XF_LISTENER_NOTICES, XF_REPLY_ARRAY))
        return;
    xf_session_of(pipeline)->subscribed = true;
    host->changed(host, NULL, 0);
}

static void take_tracking(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    expect(pipeline, XF_LISTENER_NOTICES, XF_REPLY_STRING);
}

void xf_listener_write_tracking(xf_pipeline *pipeline, uint64_t id) {
    xf_stream *stream = &pipeline->stream;
    xf_text prefix = redis_of(pipeline)->prefix;
    xf_resp_begin(stream, "CLIENT", prefix.size > 0 ? 8 : 6);
    xf_resp_word(stream, "TRACKING");
    xf_resp_word(stream, "ON");
    xf_resp_word(stream, "REDIRECT");
    xf_resp_number(stream, id);
    xf_resp_word(stream, "BCAST");
    if (prefix.size > 0) {
        xf_resp_word(stream, "PREFIX");
        xf_resp_text(stream, prefix);
    }
}

static void take_id(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_reply *id = expect(pipeline, XF_LISTENER_NOTICES, XF_REPLY_INTEGER);
    if (!id)
        return;
    xf_listener_write_tracking(pipeline, (uint64_t)id->number);
    xf_pipeline_await(pipeline, NULL, take_tracking);
    xf_listener_write_subscribe(pipeline, XF_LISTENER_NOTICES);
    xf_pipeline_await(pipeline, NULL, take_notice_subscription);
}

static void greet_for_notices(xf_pipeline *pipeline) {
    xf_session_greet(pipeline);
    xf_resp_begin(&pipeline->stream, "CLIENT", 2);
    xf_resp_word(&pipeline->stream, "ID");
    xf_pipeline_await(pipeline, NULL, take_id);
}

static void relay_notice(xf_pipeline *pipeline) {
    const xf_redis *redis = redis_of(pipeline);
    const xfetch_host *host = redis->host;
    xf_reply *names = xf_reply_at(xf_session_reply(pipeline), 2);
    if (xf_reply_is(names, XF_REPLY_NIL))
        host->changed(host, NULL, 0);
    if (!xf_reply_is(names, XF_REPLY_ARRAY))
        return;
    xf_reply *name = names + 1;
    for (int64_t i = 0; i < names->number; i++) {
        xf_text key;
        if (xf_redis_key_of(redis, name, &key))
            host->changed(host, key.data, key.size);
        name = xf_reply_after(name);
    }
}

static void close_notices(xf_pipeline *pipeline) {
    close_listener(pipeline, XF_LISTENER_NOTICES);
}

/* A subscriber may not send AUTH, so it renews its login by connecting again. */
static const xf_protocol PROTOCOLS[] = {[XF_LISTENER_WAKE] = {.state_size = sizeof(xf_session),
                                                              .greet = greet_for_wake,
                                                              .parse = xf_session_parse,
                                                              .close = close_wake,
                                                              .tend = xf_session_hang_up,
                                                              .notice = relay_wake},
                                        [XF_LISTENER_NOTICES] = {.state_size = sizeof(xf_session),
                                                                 .greet = greet_for_notices,
                                                                 .parse = xf_session_parse,
                                                                 .close = close_notices,
                                                                 .tend = xf_session_hang_up,
                                                                 .notice = relay_notice}};

static void place(xf_peer *peer, xf_listener_kind kind, bool here) {
    xf_redis *redis = peer->redis;
    xf_listener *listener = &peer->listeners[kind];
    bool wanted = here && redis->listening.wanted[kind];
    if (wanted && !listener->server)
        listener->server = xf_client_add(redis->client, &peer->address, &PROTOCOLS[kind], peer);
    if (listener->server)
        xf_server_listen(listener->server, wanted ? listener->from_ns : XF_NEVER);
}

void xf_listeners_update(xf_redis *redis) {
    xf_topology *topology = &redis->topology;
    pthread_mutex_lock(&topology->mutex);
    /* What is published reaches every node of a cluster, so any one will do. */
    const xf_peer *first = xf_topology_route(topology, NULL);
    for (xf_peer *peer = topology->servers; peer; peer = peer->next) {
        place(peer, XF_LISTENER_WAKE, peer == first);
        place(peer, XF_LISTENER_NOTICES, peer->master);
    }
    pthread_mutex_unlock(&topology->mutex);
}

void xf_listeners_retire(xf_peer *peer) {
    xf_topology *topology = &peer->redis->topology;
    pthread_mutex_lock(&topology->mutex);
    for (size_t kind = 0; kind < XF_LISTENER_KINDS; kind++)
        if (peer->listeners[kind].server)
            xf_server_retire(peer->listeners[kind].server);
    pthread_mutex_unlock(&topology->mutex);
}

void xf_listeners_start(xf_redis *redis, xf_listener_kind kind) {
    if (redis->listening.wanted[kind])
        return;
    redis->listening.wanted[kind] = true;
    xf_listeners_update(redis);
    xf_topology_prepare(&redis->topology, false);
}

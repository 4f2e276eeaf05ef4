#include "backends/redis/listener.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    PAUSE_WHEN_REFUSED_MS = 60000,
    SHORTEST_PAUSE_MS = 1000,
    PING_PERIOD_MS = 4000 /* a connection that is silent for a whole period is replaced */
};

typedef struct xf_listener {
    xf_peer self; /* first, since it is the owner of the connections */
    struct xf_listener *next;
    xf_listeners *listeners;
    const xf_peer *peer; /* at the same address */
    xf_listener_kind kind;
    bool placed;      /* it is to listen here; under the mutex */
    uint64_t from_ns; /* when it may try again after a refusal; likewise */
} xf_listener;

typedef struct subscriber {
    xf_session session;
    bool subscribed;
    bool silent;       /* nothing has come since the last PING */
    uint64_t login_ns; /* when its login is to be renewed */
} subscriber;

static void tell_of_every_key(const xf_listener *listener) {
    const xfetch_host *host = listener->self.settings->host;
    (listener->kind == XF_LISTENER_WAKE ? host->wake : host->changed)(host, NULL, 0);
}

/* Under the mutex. */
static void place(const xf_listener *listener) {
    xf_server_listen(listener->self.server, listener->placed ? listener->from_ns : XF_NEVER);
}

static void note_refusal(xf_listener *listener, const char *cause, uint64_t pause_ms) {
    static const char *const consequences[] = {
        [XF_LISTENER_WAKE] = "waiters will poll, since the server refuses wake-ups",
        [XF_LISTENER_NOTICES] = "copies will last for near_ms, since the server refuses tracking"};
    xf_listeners *listeners = listener->listeners;
    char text[256];
    (void)snprintf(text, sizeof text, "%s: %s", consequences[listener->kind], cause);
    if (!atomic_exchange(&listeners->refusal_logged[listener->kind], true))
        xf_net_log(&listener->self.settings->net, &listener->self.address, XFETCH_LOG_WARNING,
                   text);
    pthread_mutex_lock(&listeners->mutex);
    listener->from_ns = xf_after_ms(xf_now_ns(), pause_ms);
    place(listener);
    pthread_mutex_unlock(&listeners->mutex);
}

/* ---- Subscribing ---- */

/* Returns the reply if it has that type. Anything else is a refusal. A proxy may take a
 * subscription, and yet not pass on what a script publishes. */
static xf_reply *expect(xf_pipeline *pipeline, xf_reply_type type) {
    xf_reply *reply = xf_session_reply(pipeline);
    bool proxied = xf_session_of(pipeline)->proxied;
    if (reply->type == type && !proxied)
        return reply;
    note_refusal(pipeline->owner, proxied ? "it is a proxy" : xf_parse_refusal(reply).text,
                 PAUSE_WHEN_REFUSED_MS);
    xf_session_hang_up(pipeline);
    return NULL;
}

static void write_channel(xf_pipeline *pipeline, xf_listener_kind kind) {
    if (kind == XF_LISTENER_WAKE)
        xf_resp_joined(&pipeline->stream, xf_session_settings(pipeline)->prefix,
                       xf_text_of("wake"));
    else
        xf_resp_word(&pipeline->stream, "__redis__:invalidate");
}

void xf_listener_write_subscribe(xf_pipeline *pipeline, xf_listener_kind kind) {
    xf_resp_begin(&pipeline->stream, "SUBSCRIBE", 2);
    write_channel(pipeline, kind);
}

/* This wakes the empty key, which only makes its waiters poll once more. */
void xf_listener_write_publish(xf_pipeline *pipeline) {
    xf_resp_begin(&pipeline->stream, "PUBLISH", 3);
    write_channel(pipeline, XF_LISTENER_WAKE);
    xf_resp_word(&pipeline->stream, "");
}

void xf_listener_write_tracking(xf_pipeline *pipeline, uint64_t id) {
    xf_stream *stream = &pipeline->stream;
    xf_text prefix = xf_session_settings(pipeline)->prefix;
    xf_resp_begin(stream, "CLIENT TRACKING ON REDIRECT", prefix.size > 0 ? 8 : 6);
    xf_resp_number(stream, id);
    xf_resp_word(stream, "BCAST");
    if (prefix.size > 0) {
        xf_resp_word(stream, "PREFIX");
        xf_resp_text(stream, prefix);
    }
}

static void plan_ping(xf_pipeline *pipeline) {
    const subscriber *self = pipeline->state;
    pipeline->tend_ns = xf_min(self->login_ns, xf_after_ms(xf_now_ns(), PING_PERIOD_MS));
}

static void take_subscription(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    subscriber *self = pipeline->state;
    const xf_listener *listener = pipeline->owner;
    if (!expect(pipeline, XF_REPLY_ARRAY))
        return;
    self->subscribed = true;
    self->login_ns = pipeline->tend_ns;
    plan_ping(pipeline);
    if (listener->kind == XF_LISTENER_WAKE) {
        listener->listeners->epoch++;
        listener->listeners->subscriptions++;
    }
    /* Whatever was said before now has been missed. */
    tell_of_every_key(listener);
}

static void take_tracking(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    expect(pipeline, XF_REPLY_STRING);
}

/* Takes the reply to PUBLISH or CLIENT ID. In RESP2 notices come as messages, so the connection
 * redirects them to itself. */
static void subscribe(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_listener *listener = pipeline->owner;
    const xf_reply *reply = expect(pipeline, XF_REPLY_INTEGER);
    if (!reply)
        return;
    if (listener->kind == XF_LISTENER_NOTICES) {
        xf_listener_write_tracking(pipeline, (uint64_t)reply->number);
        xf_pipeline_await(pipeline, NULL, take_tracking);
    }
    xf_listener_write_subscribe(pipeline, listener->kind);
    xf_pipeline_await(pipeline, NULL, take_subscription);
}

/* A holder most likely logs in as this process does, so wake-ups need our right to publish. */
static void greet(xf_pipeline *pipeline) {
    const xf_listener *listener = pipeline->owner;
    xf_session_greet(pipeline);
    if (listener->kind == XF_LISTENER_WAKE) {
        xf_listener_write_publish(pipeline);
    } else {
        xf_resp_begin(&pipeline->stream, "CLIENT ID", 2);
    }
    xf_pipeline_await(pipeline, NULL, subscribe);
}

/* ---- Listening ---- */

static void relay_notice(const xf_redis_settings *settings, xf_reply *names) {
    const xfetch_host *host = settings->host;
    if (names->type == XF_REPLY_NIL)
        host->changed(host, NULL, 0);
    const xf_reply *end = xf_reply_after(names);
    for (const xf_reply *name = names + 1; name < end; name++) {
        xf_text key;
        if (xf_redis_key_of(settings, name, &key))
            host->changed(host, key.data, key.size);
    }
}

/* The answer to a PING comes here too, and has no third element. */
static void relay(xf_pipeline *pipeline) {
    const xf_listener *listener = pipeline->owner;
    const xfetch_host *host = listener->self.settings->host;
    xf_reply *news = xf_reply_at(xf_session_reply(pipeline), 2);
    ((subscriber *)pipeline->state)->silent = false;
    if (news && listener->kind == XF_LISTENER_NOTICES)
        relay_notice(listener->self.settings, news);
    else if (xf_reply_is(news, XF_REPLY_STRING) && news->bytes.size <= XFETCH_MAX_KEY_SIZE)
        host->wake(host, news->bytes.data, news->bytes.size);
}

/* A subscriber may not send AUTH, so it renews its login by connecting again. */
static void tend(xf_pipeline *pipeline) {
    subscriber *self = pipeline->state;
    if (xf_now_ns() >= self->login_ns) {
        xf_session_hang_up(pipeline);
    } else if (self->silent) {
        xf_stream_fail(&pipeline->stream, XF_FAULT_TIMEOUT, "no reply to a subscriber's PING");
    } else {
        self->silent = true;
        xf_resp_begin(&pipeline->stream, "PING", 1);
        plan_ping(pipeline);
    }
}

static void close_connection(xf_pipeline *pipeline) {
    const subscriber *self = pipeline->state;
    xf_listener *listener = pipeline->owner;
    xf_listeners *listeners = listener->listeners;
    xf_session_end(pipeline);
    if (self->subscribed && listener->kind == XF_LISTENER_WAKE) {
        listeners->subscriptions--;
        listeners->epoch++;
        /* The waiters ask again, and so learn that they must poll. */
        if (!listeners->closing)
            tell_of_every_key(listener);
    }
    if (pipeline->excused)
        return;
    if (self->subscribed)
        xf_topology_doubt(listeners->topology, listener->peer, NULL);
    else if (pipeline->stream.fault == XF_FAULT_CLOSED && listener->peer->proxy)
        note_refusal(listener, "it hangs up", xf_max(listener->peer->brief_ms, SHORTEST_PAUSE_MS));
}

/* ---- Placing ---- */

/* Under the mutex. NULL without memory. */
static xf_listener *add(xf_listeners *listeners, const xf_peer *peer, xf_listener_kind kind) {
    static const xf_protocol protocol = {.state_size = sizeof(subscriber),
                                         .greet = greet,
                                         .parse = xf_session_parse,
                                         .close = close_connection,
                                         .tend = tend,
                                         .notice = relay};
    xf_listener *listener = malloc(sizeof *listener);
    if (!listener)
        return NULL;
    *listener = (xf_listener){.self = {.settings = peer->settings, .address = peer->address},
                              .next = listeners->all,
                              .listeners = listeners,
                              .peer = peer,
                              .kind = kind};
    listener->self.server =
        xf_client_add(peer->settings->client, &peer->address, &protocol, listener);
    if (!listener->self.server) {
        free(listener);
        return NULL;
    }
    listeners->all = listener;
    return listener;
}

static void move(xf_listeners *listeners, const xf_peer *peer, xf_listener_kind kind, bool here) {
    bool wanted = here && listeners->wanted[kind];
    xf_listener *listener = listeners->all;
    while (listener && (listener->peer != peer || listener->kind != kind))
        listener = listener->next;
    if (!listener && wanted)
        listener = add(listeners, peer, kind);
    if (listener) {
        listener->placed = wanted;
        place(listener);
    }
}

static void follow_routes(void *arg) {
    xf_listeners *listeners = arg;
    pthread_mutex_lock(&listeners->mutex);
    /* What is published reaches every node of a cluster, so any one will do. */
    const xf_peer *first = xf_topology_route(listeners->topology, NULL);
    for (const xf_peer *peer = listeners->topology->servers; peer; peer = peer->next) {
        move(listeners, peer, XF_LISTENER_WAKE, peer == first);
        move(listeners, peer, XF_LISTENER_NOTICES, peer->master);
    }
    pthread_mutex_unlock(&listeners->mutex);
}

void xf_listeners_retire(xf_listeners *listeners, const xf_peer *peer) {
    for (const xf_listener *listener = listeners->all; listener; listener = listener->next)
        if (listener->peer == peer)
            xf_server_retire(listener->self.server);
}

void xf_listeners_start(xf_listeners *listeners, xf_listener_kind kind) {
    if (listeners->wanted[kind])
        return;
    listeners->wanted[kind] = true;
    follow_routes(listeners);
    xf_topology_prepare(listeners->topology, false);
}

void xf_listeners_init(xf_listeners *listeners, xf_topology *topology) {
    listeners->topology = topology;
    topology->surveyed = follow_routes;
    topology->surveyed_arg = listeners;
    pthread_mutex_init(&listeners->mutex, NULL);
}

void xf_listeners_after_fork(xf_listeners *listeners) {
    pthread_mutex_init(&listeners->mutex, NULL);
    listeners->subscriptions = 0;
    for (size_t kind = 0; kind < XF_LISTENER_KINDS; kind++)
        listeners->wanted[kind] = false;
}

void xf_listeners_destroy(xf_listeners *listeners) {
    for (xf_listener *listener = listeners->all, *next; listener; listener = next) {
        next = listener->next;
        free(listener);
    }
    pthread_mutex_destroy(&listeners->mutex);
}

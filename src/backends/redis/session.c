#include "backends/redis/session.h"

#include "backends/redis/redis.h"
#include "os/libc.h"

enum {
    SHORTEST_LOGIN_MS = 100,
    LOGIN_RETRY_MS = 1000
};

static xf_peer *peer_of(const xf_pipeline *pipeline) {
    return pipeline->owner;
}

void xf_session_reject(xf_pipeline *pipeline) {
    xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED,
                   "the reply makes no sense; is this a Redis server, and is TLS needed?");
}

void xf_session_hang_up(xf_pipeline *pipeline) {
    pipeline->excused = true;
    xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "the connection is no longer needed");
}

bool xf_session_parse(xf_pipeline *pipeline) {
    xf_stream *stream = &pipeline->stream;
    xf_text input = xf_stream_input(stream), rest = input;
    xf_reading reading = xf_reader_next(&xf_session_of(pipeline)->reader, &rest);
    xf_stream_consume(stream, input.size - rest.size);
    if (reading == XF_READ_SENSELESS)
        xf_session_reject(pipeline);
    else if (reading == XF_READ_NO_MEMORY)
        xf_stream_fail(stream, XF_FAULT_MEMORY, "out of memory");
    return reading == XF_READ_DONE;
}

static void finish_reading(xf_pipeline *pipeline) {
    if (!xf_reader_finish(&xf_session_of(pipeline)->reader))
        xf_session_reject(pipeline);
}

void xf_session_script(xf_pipeline *pipeline, xf_script_id id, xf_text key, size_t count) {
    xf_session *session = xf_session_of(pipeline);
    xf_stream *stream = &pipeline->stream;
    xf_text prefix = peer_of(pipeline)->redis->prefix;
    const xf_script *script = &xf_scripts[id];
    bool known = session->scripts_sent & 1U << id;
    session->scripts_sent |= 1U << id;
    xf_resp_begin(stream, known ? "EVALSHA" : "EVAL", 5 + count);
    xf_resp_text(stream, known ? xf_text_of(script->sha)
                               : (xf_text){(const char *)script->text, script->size});
    xf_resp_word(stream, "1");
    xf_resp_joined(stream, prefix, key);
    xf_resp_text(stream, prefix);
}

/* ---- Logging in ---- */

/* A server may repeat the password in its error, so that is never quoted. */
static const char *login_refusal(const xf_reply *reply) {
    if (xf_reply_is_error(reply, "WRONGPASS") || xf_reply_is_error(reply, "ERR invalid pass"))
        return "WRONGPASS, the username or password is wrong";
    if (xf_reply_is_error(reply, "ERR max number of clients"))
        return "too many clients";
    return "does the server take a password?";
}

static void take_login(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_reply *reply = xf_session_reply(pipeline);
    if (reply->type == XF_REPLY_ERROR)
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "authentication failed: %s",
                       login_refusal(reply));
}

/* The old login holds until the server ends it, so the connection goes on meanwhile. */
static void retry_login(xf_pipeline *pipeline, const char *cause) {
    xf_peer *peer = peer_of(pipeline);
    pipeline->tend_ns = xf_after_ms(xf_now_ns(), LOGIN_RETRY_MS);
    xf_trouble_report(&peer->logins, pipeline->stream.net, &peer->address, cause);
}

static void take_later_login(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_peer *peer = peer_of(pipeline);
    if (xf_session_reply(pipeline)->type == XF_REPLY_ERROR)
        retry_login(pipeline, "the server refuses the credentials hook's new login");
    else
        xf_trouble_end(&peer->logins, pipeline->stream.net, &peer->address,
                       "the login is renewed again");
}

static void send_login(xf_pipeline *pipeline, xf_text username, xf_text password,
                       xf_reply_fn *handler) {
    xf_stream *stream = &pipeline->stream;
    if (username.size == 0 && password.size == 0)
        return;
    xf_resp_begin(stream, "AUTH", username.size > 0 ? 3 : 2);
    if (username.size > 0)
        xf_resp_text(stream, username);
    xf_resp_text(stream, password);
    xf_pipeline_await(pipeline, NULL, handler);
}

/* Returns false if the hook has no credentials. */
static bool log_in_by_hook(xf_pipeline *pipeline, xf_reply_fn *handler) {
    const xf_redis *redis = peer_of(pipeline)->redis;
    xfetch_redis_credentials given = {.lifetime_ms = 0};
    _Static_assert(sizeof given.password < XF_LARGE_SIZE, "the stream must copy it");
    bool supplied = redis->credentials(redis->credentials_user, &given) == 0;
    if (supplied) {
        send_login(
            pipeline, (xf_text){given.username, strnlen(given.username, sizeof given.username)},
            (xf_text){given.password, strnlen(given.password, sizeof given.password)}, handler);
        if (given.lifetime_ms > 0)
            pipeline->tend_ns =
                xf_after_ms(xf_now_ns(), xf_max(given.lifetime_ms / 2, SHORTEST_LOGIN_MS));
    }
    xf_explicit_bzero(&given, sizeof given);
    return supplied;
}

static void log_in_again(xf_pipeline *pipeline) {
    if (!log_in_by_hook(pipeline, take_later_login))
        retry_login(pipeline, "the credentials hook has no new login");
}

/* ---- The greeting ---- */

static void refuse(xf_pipeline *pipeline, const char *words) {
    xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "%s: %s", words,
                   xf_parse_refusal(xf_session_reply(pipeline)).text);
}

static void take_pong(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    const xf_reply *reply = xf_session_reply(pipeline);
    /* A server that cannot save says so even to PING, yet it serves hits. */
    if (reply->type == XF_REPLY_ERROR && !xf_reply_is_error(reply, "MISCONF"))
        refuse(pipeline, "the server refuses the connection");
}

static void take_database(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    if (xf_session_reply(pipeline)->type == XF_REPLY_ERROR)
        refuse(pipeline, "cannot select the database");
}

/* A server that lacks ROLE is taken at the Sentinel's word. If it is a replica, it will say so. */
static void take_role(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_reply *reply = xf_session_reply(pipeline);
    if (reply->type != XF_REPLY_ERROR &&
        !xf_text_is(xf_reply_text(xf_reply_at(reply, 0)), "master"))
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "the server is not a master");
}

static void log_in(xf_pipeline *pipeline) {
    const xf_peer *peer = peer_of(pipeline);
    const xf_redis *redis = peer->redis;
    const xf_login *login = peer->sentinel ? &redis->url.sentinel_login : &redis->url.login;
    xf_reader_init(&xf_session_of(pipeline)->reader, &redis->net.allocator);
    if (peer->sentinel || !redis->credentials)
        send_login(pipeline, xf_word_text(&login->username), xf_word_text(&login->password),
                   take_login);
    else if (!log_in_by_hook(pipeline, take_login))
        xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "the credentials hook has no login");

    /* Some reply is needed, so that a server that turns us away opens the breaker. */
    xf_resp_begin(&pipeline->stream, "PING", 1);
    xf_pipeline_await(pipeline, NULL, take_pong);
}

/* A server that refuses the name is used all the same. */
static void give_name(xf_pipeline *pipeline) {
    const char *name = peer_of(pipeline)->redis->client_name;
    if (!name[0])
        return;
    xf_resp_begin(&pipeline->stream, "CLIENT", 3);
    xf_resp_word(&pipeline->stream, "SETNAME");
    xf_resp_word(&pipeline->stream, name);
    xf_pipeline_await(pipeline, NULL, NULL);
}

/* Of connections that open together, only the first to learn something moves the peer on. */
static void advance_detection(xf_pipeline *pipeline, xf_detection detection) {
    xf_detection before = xf_session_of(pipeline)->detection;
    atomic_compare_exchange_strong(&peer_of(pipeline)->detection, &before, detection);
}

static void take_first_time(xf_pipeline *pipeline, xf_exchange *none) {
    xf_session *session = xf_session_of(pipeline);
    session->greeted = true;
    xf_clock_take(pipeline, none);
    if (session->detection == XF_DETECTION_HUNG_UP) {
        advance_detection(pipeline, XF_DETECTION_ANSWERED_BRIEFLY);
        xf_session_hang_up(pipeline);
    } else if (!xf_session_is_brief(session)) {
        peer_of(pipeline)->detection = XF_DETECTION_SERVER;
    }
}

static void greet_server(xf_pipeline *pipeline) {
    xf_peer *peer = peer_of(pipeline);
    const xf_url *url = &peer->redis->url;
    xf_stream *stream = &pipeline->stream;
    log_in(pipeline);
    if (url->database != 0) {
        xf_resp_begin(stream, "SELECT", 2);
        xf_resp_number(stream, url->database);
        xf_pipeline_await(pipeline, NULL, take_database);
    }
    xf_session_of(pipeline)->detection = peer->detection;
    bool full = !xf_session_is_brief(xf_session_of(pipeline));
    if (full)
        give_name(pipeline);
    if (full && url->mode == XF_REDIS_SENTINEL) {
        xf_resp_begin(stream, "ROLE", 1);
        xf_pipeline_await(pipeline, NULL, take_role);
    }
    xf_clock_ask(pipeline, take_first_time);
}

void xf_session_greet(xf_pipeline *pipeline) {
    log_in(pipeline);
    give_name(pipeline);
}

void xf_session_end(xf_pipeline *pipeline) {
    xf_reader_destroy(&xf_session_of(pipeline)->reader);
}

static void take_lost_greeting(xf_pipeline *pipeline) {
    xf_detection detection = xf_session_of(pipeline)->detection;
    if (detection == XF_DETECTION_HUNG_UP) {
        advance_detection(pipeline, XF_DETECTION_UNKNOWN);
    } else if (detection == XF_DETECTION_UNKNOWN || detection == XF_DETECTION_ANSWERED_BRIEFLY) {
        advance_detection(pipeline, detection == XF_DETECTION_UNKNOWN ? XF_DETECTION_HUNG_UP
                                                                      : XF_DETECTION_PROXY);
        pipeline->excused = true;
    }
}

static void close_server(xf_pipeline *pipeline) {
    if (pipeline->stream.fault == XF_FAULT_CLOSED && !xf_session_of(pipeline)->greeted)
        take_lost_greeting(pipeline);
    xf_session_end(pipeline);
}

const xf_protocol xf_server_protocol = {.state_size = sizeof(xf_session),
                                        .greet = greet_server,
                                        .parse = xf_session_parse,
                                        .rest = finish_reading,
                                        .close = close_server,
                                        .tend = log_in_again};

const xf_protocol xf_plain_protocol = {.state_size = sizeof(xf_session),
                                       .greet = xf_session_greet,
                                       .parse = xf_session_parse,
                                       .rest = finish_reading,
                                       .close = xf_session_end};

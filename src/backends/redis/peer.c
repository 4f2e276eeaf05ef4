#include "backends/redis/peer.h"

#include "os/libc.h"

#include <stdio.h>

enum {
    SHORTEST_LOGIN_MS = 100,
    LOGIN_RETRY_MS = 1000,
    READING_PERIOD_MS = 1000,
    SHORTEST_GUESS_MS = 1000,
    LONGEST_GUESS_MS = 64000
};

void xf_peer_report(xf_peer *peer, const char *what, const xf_reply *reply) {
    char cause[256];
    bool quoted = xf_reply_is(reply, XF_REPLY_ERROR);
    (void)snprintf(cause, sizeof cause, "%s%s%s", what, quoted ? ": " : "",
                   quoted ? xf_parse_refusal(reply).text : "");
    xf_trouble_report(&peer->refusals, &peer->settings->net, &peer->address, cause);
}

void xf_peer_recovered(xf_peer *peer) {
    xf_trouble_end(&peer->refusals, &peer->settings->net, &peer->address,
                   "the server accepts commands again");
}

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
    xf_text prefix = xf_session_settings(pipeline)->prefix;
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
    const xf_redis_settings *settings = xf_session_settings(pipeline);
    xfetch_redis_credentials given = {.lifetime_ms = 0};
    _Static_assert(sizeof given.password < XF_LARGE_SIZE, "the stream must copy it");
    bool supplied = settings->credentials(settings->credentials_user, &given) == 0;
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

/* ---- The clock ---- */

static void take_time(xf_pipeline *pipeline, xf_exchange *none);

static void ask_time(xf_pipeline *pipeline) {
    xf_session *session = xf_session_of(pipeline);
    xf_stream *stream = &pipeline->stream;
    session->time_asked_ns = xf_now_ns();
    if (session->time_by_script) {
        /* A proxy needs a key to choose a server by. With one key, it always chooses the same. */
        xf_resp_begin(stream, "EVAL", 4);
        xf_resp_word(stream, "return redis.call('TIME')");
        xf_resp_word(stream, "1");
        xf_resp_joined(stream, xf_session_settings(pipeline)->prefix, xf_text_of("clock"));
    } else {
        xf_resp_begin(stream, "TIME", 1);
    }
    xf_pipeline_await(pipeline, NULL, take_time);
}

/* A proxy answers TIME by its own clock, or does not know it. */
static void take_time(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_peer *peer = peer_of(pipeline);
    xf_timekeeping *time = peer->time;
    xf_session *session = xf_session_of(pipeline);
    xf_reply *reply = xf_session_reply(pipeline);
    uint64_t sent_ns = session->time_asked_ns, server_ns = 0;
    session->time_asked_ns = 0;

    /* The time is the last thing that a greeting asks for. */
    if (!session->served) {
        session->served = true;
        peer->proxy = session->proxied;
        if (!session->brief)
            peer->brief_ms = 0;
    }
    bool unknown = xf_reply_is_error(reply, "ERR ") || xf_reply_is_error(reply, "unsupported");
    bool keeper = pipeline->server == time->keeper;
    if (!session->time_by_script && (session->proxied || unknown)) {
        session->time_by_script = true;
        ask_time(pipeline);
    } else if (xf_parse_time(reply, &server_ns) && (keeper || time->clock.met_ns == 0)) {
        xf_clock_correct(&time->clock, sent_ns, server_ns);
        time->next_reading_ns = xf_after_ms(sent_ns, keeper ? READING_PERIOD_MS : 0);
    }
}

/* The exchange only finds a connection. The reading is that connection's own business. */
static void write_fetch(xf_pipeline *pipeline, xf_exchange *exchange) {
    (void)exchange;
    if (xf_session_of(pipeline)->time_asked_ns == 0)
        ask_time(pipeline);
}

static xf_sequel finish_fetch(xf_exchange *exchange, xf_ending ending) {
    (void)ending;
    XF_CONTAINER(exchange, xf_timekeeping, fetch)->fetching = false;
    return XF_FINISHED;
}

void xf_session_ride(xf_pipeline *pipeline) {
    static const xf_exchange_methods methods = {.write = write_fetch, .finish = finish_fetch};
    const xf_peer *peer = peer_of(pipeline);
    const xf_session *session = xf_session_of(pipeline);
    xf_timekeeping *time = peer->time;
    uint64_t due_ns = time->next_reading_ns, now_ns = xf_coarse_ns();
    if (session->brief && now_ns >= peer->brief_until_ns)
        xf_server_retire(pipeline->server);
    if (now_ns < due_ns || session->time_asked_ns != 0)
        return;
    /* A command for the node that keeps the clock gets a period in which to come by. */
    xf_server *keeper = time->keeper;
    bool here = keeper == pipeline->server;
    if (!keeper || (!here && now_ns < xf_after_ms(due_ns, READING_PERIOD_MS)) ||
        !atomic_compare_exchange_strong(&time->next_reading_ns, &due_ns,
                                        xf_after_ms(now_ns, READING_PERIOD_MS)))
        return;
    if (here) {
        ask_time(pipeline);
    } else if (!atomic_exchange(&time->fetching, true)) {
        time->fetch = (xf_exchange){.methods = &methods, .server = keeper};
        xf_client_submit(peer->settings->client, &time->fetch);
    }
}

/* ---- The greeting ---- */

static void refuse(xf_pipeline *pipeline, const char *words) {
    xf_stream_fail(&pipeline->stream, XF_FAULT_REFUSED, "%s: %s", words,
                   xf_parse_refusal(xf_session_reply(pipeline)).text);
}

static void take_pong(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_session *session = xf_session_of(pipeline);
    const xf_reply *reply = xf_session_reply(pipeline);
    /* A server that cannot save says so even to PING, yet it serves hits. */
    if (reply->type == XF_REPLY_ERROR && !xf_reply_is_error(reply, "MISCONF"))
        refuse(pipeline, "the server refuses the connection");
    session->proxied = xf_text_is(xf_reply_text(reply), "PONG");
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

void xf_session_greet(xf_pipeline *pipeline) {
    const xf_peer *peer = peer_of(pipeline);
    const xf_redis_settings *settings = peer->settings;
    const xf_login *login = peer->sentinel ? &settings->url.sentinel_login : &settings->url.login;
    xf_session *session = xf_session_of(pipeline);
    xf_stream *stream = &pipeline->stream;
    xf_reader_init(&session->reader, &settings->net.allocator);
    if (peer->sentinel || !settings->credentials)
        send_login(pipeline, login->username, login->password, take_login);
    else if (!log_in_by_hook(pipeline, take_login))
        xf_stream_fail(stream, XF_FAULT_REFUSED, "the credentials hook has no login");

    /* Some reply is needed in any case, so that a server that turns us away opens the breaker. */
    xf_resp_begin(stream, session->brief ? "PING" : "PING " XF_PING_WORD, session->brief ? 1 : 2);
    xf_pipeline_await(pipeline, NULL, take_pong);

    /* A server that refuses the name is used all the same. */
    if (!session->brief && settings->client_name.size > 0) {
        xf_resp_begin(stream, "CLIENT SETNAME", 3);
        xf_resp_text(stream, settings->client_name);
        xf_pipeline_await(pipeline, NULL, NULL);
    }
}

static void greet_server(xf_pipeline *pipeline) {
    const xf_peer *peer = peer_of(pipeline);
    const xf_url *url = &peer->settings->url;
    xf_session *session = xf_session_of(pipeline);
    xf_stream *stream = &pipeline->stream;
    session->brief = xf_now_ns() < peer->brief_until_ns;
    session->time_by_script = session->brief;
    xf_session_greet(pipeline);
    if (url->database != 0) {
        xf_resp_begin(stream, "SELECT", 2);
        xf_resp_number(stream, url->database);
        xf_pipeline_await(pipeline, NULL, take_database);
    }
    if (url->mode == XF_REDIS_SENTINEL) {
        xf_resp_begin(stream, "ROLE", 1);
        xf_pipeline_await(pipeline, NULL, take_role);
    }
    ask_time(pipeline);
}

void xf_session_end(xf_pipeline *pipeline) {
    xf_reader_destroy(&xf_session_of(pipeline)->reader);
}

/* A peer that hangs up on the brief greeting too is no proxy, but a server in trouble. */
static void close_server(xf_pipeline *pipeline) {
    xf_peer *peer = peer_of(pipeline);
    const xf_session *session = xf_session_of(pipeline);
    bool hung_up = peer->sole && pipeline->stream.fault == XF_FAULT_CLOSED && !pipeline->excused &&
                   !session->served;
    if (hung_up && session->brief) {
        peer->brief_ms = 0;
        peer->brief_until_ns = 0;
    } else if (hung_up) {
        pipeline->excused = true;
        uint64_t now_ns = xf_now_ns();
        if (now_ns >= peer->brief_until_ns) {
            peer->brief_ms =
                xf_min(xf_max(2 * peer->brief_ms, SHORTEST_GUESS_MS), LONGEST_GUESS_MS);
            peer->brief_until_ns = xf_after_ms(now_ns, peer->brief_ms);
        }
    }
    xf_session_end(pipeline);
}

const xf_protocol xf_server_protocol = {.state_size = sizeof(xf_session),
                                        .greet = greet_server,
                                        .parse = xf_session_parse,
                                        .rest = finish_reading,
                                        .close = close_server,
                                        .tend = log_in_again};

const xf_protocol xf_sentinel_protocol = {.state_size = sizeof(xf_session),
                                          .greet = xf_session_greet,
                                          .parse = xf_session_parse,
                                          .rest = finish_reading,
                                          .close = xf_session_end};

#include "backends/redis/probe.h"

#include "base/reserved.h"

enum {
    MOST_TRIES = 3, /* of a question on which the peer hangs up */
    PROBE_KEYS = 64,
    PROBE_KEEP_MS = 24 * 60 * 60 * 1000
};

/* ---- Questions ---- */

static xf_question *question_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_question, exchange);
}

void xf_question_take(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_question *self = question_of(exchange);
    xf_reply *reply = xf_session_reply(pipeline);
    self->answered = true;
    self->granted = reply->type != XF_REPLY_ERROR;
    if (self->granted)
        self->text = xf_reply_take(reply);
    else
        self->refusal = xf_parse_refusal(reply);
    xf_session_hang_up(pipeline);
}

static void write_question(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_question *self = question_of(exchange);
    xf_session_of(pipeline)->served = true;
    if (self->tries++ < MOST_TRIES)
        self->write(pipeline, exchange);
}

static xf_sequel finish_question(xf_exchange *exchange, xf_ending ending) {
    (void)exchange, (void)ending;
    return XF_FINISHED;
}

static void greet_briefly(xf_pipeline *pipeline) {
    xf_session_of(pipeline)->brief = true;
    xf_session_greet(pipeline);
}

/* A hang-up on the question itself is an answer of a kind, and no fault to log. */
static void close_examiner(xf_pipeline *pipeline) {
    if (pipeline->stream.fault == XF_FAULT_CLOSED && xf_session_of(pipeline)->served)
        pipeline->excused = true;
    xf_session_end(pipeline);
}

xf_question xf_question_ask(xf_peer *peer, xf_reply_fn *write) {
    static const xf_exchange_methods methods = {write_question, finish_question};
    static const xf_protocol protocol = {.state_size = sizeof(xf_session),
                                         .greet = greet_briefly,
                                         .parse = xf_session_parse,
                                         .close = close_examiner};
    xf_client *client = peer->settings->client;
    /* If two threads add one each, the client frees both. */
    if (!peer->examiner)
        peer->examiner = xf_client_add(client, &peer->address, &protocol, peer);
    xf_question asked = {.exchange = {.methods = &methods, .server = peer->examiner},
                         .write = write,
                         .refusal = {"no answer"}};
    xf_client_perform(client, &asked.exchange);
    return asked;
}

/* ---- Where the keys are ---- */

bool xf_probe_keys(xf_redis *redis, xfetch_operation_kind kind, uint64_t seed) {
    char names[PROBE_KEYS][XF_RESERVED_KEY_SIZE];
    xfetch_operation each[PROBE_KEYS], *operations[PROBE_KEYS];
    for (size_t i = 0; i < PROBE_KEYS; i++) {
        /* Every digit varies, since a proxy's hash may be a weak one. */
        xf_reserved_name(XF_KEY_PROBE, seed + i * UINT64_C(0x9e3779b97f4a7c15), names[i]);
        each[i] = (xfetch_operation){.kind = kind,
                                     .status = XFETCH_BACKEND_FAILED,
                                     .lease = {.key = names[i],
                                               .key_size = sizeof names[i],
                                               .record = {.data = "?", .size = 1},
                                               .keep_ms = PROBE_KEEP_MS}};
        operations[i] = &each[i];
    }
    xf_dispatch(redis, operations, PROBE_KEYS, XF_VARIANT_NONE);
    bool absent = true;
    for (size_t i = 0; i < PROBE_KEYS; i++) {
        absent &= each[i].status == XFETCH_NOT_FOUND;
        xf_record_drop(&each[i].lease.record);
    }
    return absent;
}

static void ask_ping(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_session_write_ping(pipeline);
    xf_pipeline_await(pipeline, exchange, xf_question_take);
}

/* The last greeting may have met a server that was restarting, so this asks again. */
static bool is_proxy(xf_peer *peer) {
    if (!peer->proxy)
        return false;
    xf_question asked = xf_question_ask(peer, ask_ping);
    bool echoed =
        asked.text.data && xf_text_is((xf_text){asked.text.data, asked.text.size}, XF_PING_WORD);
    xf_record_drop(&asked.text);
    return asked.granted ? !echoed : asked.tries > MOST_TRIES;
}

xfetch_status xf_probe_masters(xf_redis *redis) {
    xf_topology *topology = &redis->topology;
    if (topology->sole && !topology->clustered) {
        /* These reads greet the server. A node of a cluster redirects some, which gives it away
         * even to a user who may not ask for the map. */
        xf_probe_keys(redis, XFETCH_OP_GET, 0);
        if (is_proxy(topology->sole))
            return XFETCH_UNSUPPORTED;
    }
    return xf_topology_confirm(topology) ? XFETCH_OK : XFETCH_BACKEND_FAILED;
}

#include "backends/redis/clock.h"

#include "backends/redis/redis.h"
#include "backends/redis/session.h"
#include "base/record.h"

enum {
    READING_PERIOD_MS = 1000,
    OLDEST_SET_MS = 24 * 60 * 60 * 1000,
    NEGLIGIBLE_SKEW_MS = 50
};

void xf_clock_init(xf_server_clock *clock) {
    clock->wall_offset_ns = xf_clock_ns(CLOCK_REALTIME) - xf_now_ns();
    clock->offset_ns = clock->wall_offset_ns;
}

uint64_t xf_redis_now_ns(xfetch_backend *backend) {
    return xf_min(xf_now_ns() + xf_redis_of(backend)->clock.offset_ns, XF_NEVER);
}

static bool needs_script(const xf_pipeline *pipeline) {
    const xf_peer *peer = pipeline->owner;
    return peer->lacks_time || xf_session_is_brief(xf_session_of(pipeline));
}

static void write_request(xf_pipeline *pipeline) {
    const xf_peer *peer = pipeline->owner;
    xf_stream *stream = &pipeline->stream;
    xf_session_of(pipeline)->time_asked_ns = xf_now_ns();
    if (!needs_script(pipeline)) {
        xf_resp_begin(stream, "TIME", 1);
        return;
    }
    /* A proxy needs a key to choose a server by. With the same key, it always chooses the same. */
    xf_resp_begin(stream, "EVAL", 4);
    xf_resp_word(stream, "return redis.call('TIME')");
    xf_resp_word(stream, "1");
    xf_resp_joined(stream, peer->redis->prefix, xf_text_of("clock"));
}

void xf_clock_ask(xf_pipeline *pipeline, xf_reply_fn *handler) {
    write_request(pipeline);
    xf_pipeline_await(pipeline, NULL, handler);
}

/* The server looked at its clock between the request and the reply, so a slow round trip proves
 * little and moves the offset little. */
static void correct(xf_server_clock *clock, uint64_t sent_ns, uint64_t server_ns) {
    uint64_t now_ns = xf_now_ns(), offset_ns = clock->offset_ns;
    if (now_ns + offset_ns < server_ns)
        clock->offset_ns = server_ns - now_ns;
    else if (sent_ns + offset_ns > server_ns)
        clock->offset_ns = server_ns - sent_ns;
    if (clock->met_ns == 0)
        clock->met_ns = xf_now_ns();
}

/* The second wording is Envoy's. */
static bool is_unknown_command(const xf_reply *reply) {
    return xf_reply_is_error(reply, "ERR ") || xf_reply_is_error(reply, "unsupported command");
}

void xf_clock_take(xf_pipeline *pipeline, xf_exchange *exchange) {
    (void)exchange;
    xf_peer *peer = pipeline->owner;
    xf_server_clock *clock = &peer->redis->clock;
    xf_session *session = xf_session_of(pipeline);
    xf_reply *reply = xf_session_reply(pipeline);
    uint64_t sent_ns = session->time_asked_ns, server_ns = 0;
    session->time_asked_ns = 0;

    bool keeper = peer == xf_topology_route(&peer->redis->topology, NULL);
    if (xf_parse_time(reply, &server_ns)) {
        if (!keeper && clock->met_ns != 0)
            return;
        correct(clock, sent_ns, server_ns);
        clock->next_reading_ns = xf_after_ms(sent_ns, keeper ? READING_PERIOD_MS : 0);
    } else if (is_unknown_command(reply) && !needs_script(pipeline)) {
        peer->lacks_time = true;
        xf_clock_ask(pipeline, xf_clock_take);
    }
}

/* The exchange only finds a connection. The reading is that connection's own business. */
static void write_fetch(xf_pipeline *pipeline, xf_exchange *exchange) {
    (void)exchange;
    if (xf_session_of(pipeline)->time_asked_ns == 0)
        xf_clock_ask(pipeline, xf_clock_take);
}

static xf_sequel finish_fetch(xf_exchange *exchange, xf_ending ending) {
    (void)ending;
    XF_CONTAINER(exchange, xf_server_clock, fetch)->fetching = false;
    return XF_FINISHED;
}

void xf_clock_ride(xf_pipeline *pipeline) {
    static const xf_exchange_methods methods = {write_fetch, finish_fetch};
    const xf_peer *peer = pipeline->owner;
    xf_redis *redis = peer->redis;
    xf_server_clock *clock = &redis->clock;
    uint64_t due_ns = clock->next_reading_ns, now_ns = xf_coarse_ns();
    if (now_ns < due_ns || xf_session_of(pipeline)->time_asked_ns != 0)
        return;
    /* A command for the node that keeps the clock gets a period in which to come by. */
    const xf_peer *keeper = xf_topology_route(&redis->topology, NULL);
    if (!keeper || (keeper != peer && now_ns < xf_after_ms(due_ns, READING_PERIOD_MS)) ||
        !atomic_compare_exchange_strong(&clock->next_reading_ns, &due_ns,
                                        xf_after_ms(now_ns, READING_PERIOD_MS)))
        return;
    if (keeper == peer) {
        xf_clock_ask(pipeline, xf_clock_take);
    } else if (!atomic_exchange(&clock->fetching, true)) {
        clock->fetch = (xf_exchange){.methods = &methods, .server = keeper->server};
        xf_client_submit(redis->client, &clock->fetch);
    }
}

bool xf_clock_restamp(xf_redis *redis, const xfetch_record *record, xfetch_record *copy) {
    const xf_server_clock *clock = &redis->clock;
    /* A record with tags was made after its tags were read, and so on the server's clock. */
    if (record->size < XF_RECORD_OVERHEAD || !xf_record_is_plain(record->data))
        return true;
    uint64_t now_ns = xf_now_ns(), written_ns = xf_record_written_ns(record->data);
    uint64_t wall_ns = now_ns + clock->wall_offset_ns, server_ns = now_ns + clock->offset_ns;
    /* The library's own records have a random id where others have a time. */
    if (xf_distance(written_ns, wall_ns) > OLDEST_SET_MS * XF_MS ||
        written_ns > clock->met_ns + clock->wall_offset_ns ||
        xf_distance(wall_ns, server_ns) < NEGLIGIBLE_SKEW_MS * XF_MS ||
        xf_distance(written_ns, wall_ns) > xf_distance(written_ns, server_ns) ||
        !xf_record_verify(record->data, record->size))
        return true;

    const void *old = record->data;
    xf_header header = {.not_found = xf_record_not_found(old),
                        .ttl_ms = (xf_record_expiry_ns(old) - written_ns) / XF_MS,
                        .stale_ms = xf_record_stale_ms(old),
                        .delta_ns = xf_record_delta_ns(old),
                        .written_ns = xf_min(written_ns - wall_ns + server_ns, XF_NEVER)};
    unsigned char *bytes = xf_record_new(&redis->net.allocator, record->size, copy);
    if (!bytes)
        return false;
    memcpy(bytes, old, record->size);
    xf_record_seal(bytes, record->size - XF_RECORD_OVERHEAD - XF_RECORD_CHECKSUM_SIZE, &header,
                   true);
    return true;
}

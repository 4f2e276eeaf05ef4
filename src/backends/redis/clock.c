/* Follows the server's clock. About once a second, TIME rides in front of somebody's commands. A
 * cluster has one clock for all its keys: that of the master of slot 0. */
#include "backends/redis/redis.h"

#include "backends/redis/resp.h"
#include "base/record.h"

enum {
    READING_PERIOD_MS = 1000,
    NEGLIGIBLE_SKEW_MS = 50
};

static void write_time(xf_connection *connection, xf_command *command) {
    *(uint64_t *)command->subject = xf_now_ns();
    xf_resp_begin(connection, "TIME", 1);
}

/* The server looked at its clock between the request and the reply, so a slow round trip proves
 * little and moves the offset little. */
static bool read_time(xf_command *command, xf_item *reply) {
    xf_server_clock *clock = &command->redis->clock;
    uint64_t sent_ns = *(uint64_t *)command->subject, now_ns = xf_now_ns(), server_ns = 0;
    if (!xf_parse_time(reply, &server_ns))
        return false;
    uint64_t offset_ns = clock->offset_ns;
    if (now_ns + offset_ns < server_ns)
        clock->offset_ns = server_ns - now_ns;
    else if (sent_ns + offset_ns > server_ns)
        clock->offset_ns = server_ns - sent_ns;
    if (clock->met_ns == 0)
        clock->met_ns = xf_now_ns();
    clock->next_reading_ns = xf_after_ms(now_ns, READING_PERIOD_MS);
    return true;
}

/* Until the first reading every caller takes one. After it, one caller does in each period. */
static bool claim_reading(xf_server_clock *clock) {
    uint64_t due_ns = clock->next_reading_ns, now_ns = xf_coarse_ns();
    return due_ns == 0 || (now_ns >= due_ns &&
                           atomic_compare_exchange_strong(&clock->next_reading_ns, &due_ns,
                                                          xf_after_ms(now_ns, READING_PERIOD_MS)));
}

void xf_redis_run(xf_redis *redis, xf_command *commands) {
    static const xf_command_kind time_kind = {write_time, read_time, XF_REPEATABLE, false};
    if (!claim_reading(&redis->clock)) {
        xf_dispatch(&redis->topology, redis->prefix, commands);
        return;
    }
    /* A master that Sentinel has replaced goes on taking writes until somebody tells it. */
    if (redis->url.mode == XF_REDIS_SENTINEL)
        xf_topology_survey(&redis->topology);
    uint64_t sent_ns = 0;
    xf_command reading = {
        .kind = &time_kind, .redis = redis, .subject = &sent_ns, .next = commands};
    xf_dispatch(&redis->topology, redis->prefix, &reading);

    /* A server that answers, but will not tell the time, is not asked on every call. */
    if (redis->clock.next_reading_ns == 0 && reading.peer && sent_ns != 0 && !reading.sent)
        redis->clock.next_reading_ns = xf_after_ms(sent_ns, READING_PERIOD_MS);
}

uint64_t xf_redis_now_ns(xfetch_backend *backend) {
    return xf_min(xf_now_ns() + xf_redis_of(backend)->clock.offset_ns, XF_NEVER);
}

void xf_redis_meet_clock(xf_redis *redis) {
    if (redis->clock.next_reading_ns == 0)
        xf_redis_run(redis, NULL);
}

static uint64_t distance(uint64_t a, uint64_t b) {
    return xf_span(a, b) + xf_span(b, a);
}

xfetch_status xf_redis_restamp(xf_redis *redis, xfetch_record *record) {
    const xf_server_clock *clock = &redis->clock;
    if (record->size < XF_RECORD_OVERHEAD)
        return XFETCH_OK;
    uint64_t now_ns = xf_now_ns(), written_ns = xf_record_written_ns(record->data);
    uint64_t wall_ns = now_ns + clock->wall_offset_ns, server_ns = now_ns + clock->offset_ns;
    if (written_ns > clock->met_ns + clock->wall_offset_ns ||
        distance(wall_ns, server_ns) < NEGLIGIBLE_SKEW_MS * XF_MS ||
        distance(written_ns, wall_ns) > distance(written_ns, server_ns) ||
        !xf_record_verify(record->data, record->size))
        return XFETCH_OK;

    const void *old = record->data;
    xf_header header = {.not_found = xf_record_not_found(old),
                        .ttl_ms = (xf_record_expiry_ns(old) - written_ns) / XF_MS,
                        .stale_ms = xf_record_stale_ms(old),
                        .delta_ns = xf_record_delta_ns(old),
                        .written_ns = xf_min(written_ns - wall_ns + server_ns, XF_NEVER)};
    unsigned char *copy = xf_record_new(&redis->topology.net.allocator, record->size, record);
    if (!copy)
        return XFETCH_NO_MEMORY;
    memcpy(copy, old, record->size);
    xf_record_seal(copy, record->size - XF_RECORD_OVERHEAD - XF_RECORD_CHECKSUM_SIZE, &header,
                   true);
    return XFETCH_OK;
}

/* Removes the cache's keys: SCAN on each master in turn, and a script for each name that it finds.
 * Each step is a request like any other, so the server goes on serving everybody else. */
#include "backends/common/blocking.h"
#include "backends/redis/dispatch.h"
#include "backends/redis/session.h"

enum {
    KEYS_PER_STEP = 1000
};

/* A key that a step found. */
typedef struct found {
    xfetch_operation removal;
    xfetch_record name;
} found;

typedef struct scan {
    xf_exchange exchange;
    xf_peer *peer;
    uint64_t cursor;
    xfetch_status status;
    size_t count;
    found *keys;
    xfetch_operation **removals; /* follows `keys`, in the same block */
} scan;

static scan *scan_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, scan, exchange);
}

static bool take_names(scan *self, xf_item *names) {
    const xf_redis *redis = self->peer->redis;
    size_t count = (size_t)names->number;
    if (count == 0)
        return true;
    self->keys = xf_alloc(&redis->net.allocator, count * (sizeof(found) + sizeof(void *)));
    if (!self->keys)
        return false;
    self->removals = (xfetch_operation **)(void *)(self->keys + count);
    xf_item *name = names + 1;
    for (size_t i = 0; i < count; i++, name = xf_item_after(name)) {
        xf_text key;
        if (!xf_redis_key_of(redis, name, &key))
            continue;
        found *entry = &self->keys[self->count];
        *entry = (found){.removal = {.kind = XFETCH_OP_REMOVE,
                                     .status = XFETCH_BACKEND_FAILED,
                                     .lease = {.key = key.data, .key_size = key.size}},
                         .name = xf_item_take(name)};
        self->removals[self->count] = &entry->removal;
        self->count++;
    }
    return true;
}

static void take_step(xf_pipeline *pipeline, xf_exchange *exchange) {
    scan *self = scan_of(exchange);
    xf_item *reply = xf_session_reply(pipeline), *names = xf_item_at(reply, 1);
    if (reply->type == XF_ITEM_ERROR)
        xf_peer_report(self->peer, "the server refuses to list its keys", reply);
    else if (xf_item_is(names, XF_ITEM_ARRAY) &&
             xf_text_number(xf_item_text(xf_item_at(reply, 0)), UINT64_MAX, &self->cursor))
        self->status = take_names(self, names) ? XFETCH_OK : XFETCH_NO_MEMORY;
    else
        xf_session_reject(pipeline);
}

static void write_step(xf_pipeline *pipeline, xf_exchange *exchange) {
    const scan *self = scan_of(exchange);
    const xf_redis *redis = self->peer->redis;
    /* A backslash makes any byte stand for itself. */
    char pattern[2 * sizeof redis->prefix_bytes];
    for (size_t i = 0; i < redis->prefix.size; i++) {
        pattern[2 * i] = '\\';
        pattern[2 * i + 1] = redis->prefix.data[i];
    }
    xf_stream *stream = &pipeline->stream;
    xf_resp_begin(stream, "SCAN", 6);
    xf_resp_number(stream, self->cursor);
    xf_resp_word(stream, "MATCH");
    xf_resp_joined(stream, (xf_text){pattern, 2 * redis->prefix.size}, xf_text_of("*"));
    xf_resp_word(stream, "COUNT");
    xf_resp_number(stream, KEYS_PER_STEP);
    xf_pipeline_await(pipeline, exchange, take_step);
}

static xf_sequel finish_step(xf_exchange *exchange, xf_ending ending) {
    if (ending == XF_ENDED_NO_MEMORY)
        scan_of(exchange)->status = XFETCH_NO_MEMORY;
    return XF_FINISHED;
}

/* A cursor means nothing to a server that has restarted, so a step is not repeatable. */
static xfetch_status clear_step(xf_peer *peer, uint64_t *cursor) {
    static const xf_exchange_methods methods = {write_step, finish_step};
    xf_redis *redis = peer->redis;
    scan step = {.exchange = {.methods = &methods, .server = peer->server},
                 .peer = peer,
                 .cursor = *cursor,
                 .status = XFETCH_BACKEND_FAILED};
    xf_client_perform(redis->client, &step.exchange);
    xf_dispatch_discard(redis, step.removals, step.count);
    for (size_t i = 0; i < step.count; i++) {
        if (step.keys[i].removal.status != XFETCH_OK)
            step.status = step.keys[i].removal.status;
        xf_record_drop(&step.keys[i].name);
    }
    xf_free(&redis->net.allocator, step.keys);
    *cursor = step.cursor;
    return step.status;
}

static xfetch_status clear_peer(xf_peer *peer) {
    uint64_t cursor = 0;
    xfetch_status status = clear_step(peer, &cursor);
    while (status == XFETCH_OK && cursor != 0)
        status = clear_step(peer, &cursor);
    return status;
}

/* A proxy would hang up on SCAN. If the server has not been met yet, a read does that. */
static bool behind_proxy(xf_redis *redis) {
    const xf_peer *peer = redis->topology.primary;
    if (peer && peer->manner != XF_MANNER_SERVER) {
        xfetch_record record = {0};
        xf_blocking_get(&redis->backend, "", 0, &record);
        xf_record_drop(&record);
    }
    return peer && xf_peer_is_proxy(peer);
}

xfetch_status xf_redis_clear(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    if (redis->prefix.size == 0)
        return XFETCH_INVALID;
    if (behind_proxy(redis))
        return XFETCH_UNSUPPORTED;
    /* One master's failure is no reason to leave the others' keys. */
    xfetch_status status =
        xf_topology_confirm(&redis->topology) ? XFETCH_OK : XFETCH_BACKEND_FAILED;
    for (xf_peer *peer = redis->topology.servers; peer; peer = peer->next) {
        xfetch_status cleared = peer->master ? clear_peer(peer) : XFETCH_OK;
        if (cleared != XFETCH_OK)
            status = cleared;
    }
    return status;
}

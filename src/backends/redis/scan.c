#include "backends/redis/scan.h"

#include "backends/redis/probe.h"
#include "base/random.h"

enum {
    KEYS_PER_STEP = 1000
};

typedef struct found {
    xfetch_record name;
    xf_text key; /* the end of the name */
} found;

typedef struct walk walk;

struct walk {
    xf_redis *redis;
    xfetch_status (*take)(walk *self, const found *keys, size_t count); /* for each step's keys */
    xfetch_key_fn *visit;
    void *arg;
    bool stopped;
    bool again;       /* it looks only for keys that may have moved since it began */
    unsigned changes; /* the topology's, when it began */
};

typedef struct scan {
    xf_exchange exchange;
    const walk *walk;
    xf_peer *peer;
    uint64_t cursor;
    xfetch_status status;
    size_t count;
    found *keys;
} scan;

static scan *scan_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, scan, exchange);
}

static bool is_wanted(const scan *self, const xf_text *key) {
    xf_topology *topology = &self->walk->redis->topology;
    return !self->walk->again || topology->changes != self->walk->changes ||
           xf_topology_route(topology, key) != self->peer;
}

static bool take_names(scan *self, xf_reply *names) {
    const xf_redis_settings *settings = self->peer->settings;
    size_t count = (size_t)names->number;
    if (count == 0)
        return true;
    self->keys = xf_alloc(&settings->net.allocator, count * sizeof(found));
    if (!self->keys)
        return false;
    xf_reply *name = names + 1;
    for (size_t i = 0; i < count; i++, name = xf_reply_after(name)) {
        found *entry = &self->keys[self->count];
        if (xf_redis_key_of(settings, name, &entry->key) && is_wanted(self, &entry->key)) {
            entry->name = xf_reply_take(name);
            self->count++;
        }
    }
    return true;
}

static void take_step(xf_pipeline *pipeline, xf_exchange *exchange) {
    scan *self = scan_of(exchange);
    xf_reply *reply = xf_session_reply(pipeline), *names = xf_reply_at(reply, 1);
    if (reply->type == XF_REPLY_ERROR)
        xf_peer_report(self->peer, "the server refuses to list its keys", reply);
    else if (xf_reply_is(names, XF_REPLY_ARRAY) &&
             xf_text_number(xf_reply_text(xf_reply_at(reply, 0)), UINT64_MAX, &self->cursor))
        self->status = take_names(self, names) ? XFETCH_OK : XFETCH_NO_MEMORY;
    else
        xf_session_reject(pipeline);
}

static void write_step(xf_pipeline *pipeline, xf_exchange *exchange) {
    const scan *self = scan_of(exchange);
    const xf_redis_settings *settings = self->peer->settings;
    /* A backslash makes any byte stand for itself. */
    char pattern[2 * XF_LONGEST_PREFIX];
    for (size_t i = 0; i < settings->prefix.size; i++) {
        pattern[2 * i] = '\\';
        pattern[2 * i + 1] = settings->prefix.data[i];
    }
    xf_stream *stream = &pipeline->stream;
    xf_resp_begin(stream, "SCAN", 6);
    xf_resp_number(stream, self->cursor);
    xf_resp_word(stream, "MATCH");
    xf_resp_joined(stream, (xf_text){pattern, 2 * settings->prefix.size}, xf_text_of("*"));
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
static xfetch_status walk_step(walk *self, xf_peer *peer, uint64_t *cursor) {
    static const xf_exchange_methods methods = {write_step, finish_step};
    scan step = {.exchange = {.methods = &methods, .server = peer->server},
                 .walk = self,
                 .peer = peer,
                 .cursor = *cursor,
                 .status = XFETCH_BACKEND_FAILED};
    xf_client_perform(self->redis->settings.client, &step.exchange);
    if (step.count > 0)
        step.status = self->take(self, step.keys, step.count);
    for (size_t i = 0; i < step.count; i++)
        xf_record_drop(&step.keys[i].name);
    xf_free(&self->redis->settings.net.allocator, step.keys);
    *cursor = step.cursor;
    return step.status;
}

static xfetch_status walk_peer(walk *self, xf_peer *peer) {
    uint64_t cursor = 0;
    xfetch_status status = walk_step(self, peer, &cursor);
    while (status == XFETCH_OK && cursor != 0 && !self->stopped)
        status = walk_step(self, peer, &cursor);
    return status;
}

/* One master's failure is no reason to leave out the others' keys. */
static xfetch_status walk_masters(walk *self, xfetch_status status) {
    for (xf_peer *peer = self->redis->topology.servers; peer && !self->stopped; peer = peer->next) {
        xfetch_status walked = peer->master ? walk_peer(self, peer) : XFETCH_OK;
        if (walked != XFETCH_OK)
            status = walked;
    }
    return status;
}

/* `masters` is from xf_probe_masters. A key that moves during the walk may leave a master before
 * its turn, for one that has had its turn. It is then on the new master throughout a second pass.
 */
static xfetch_status walk_keys(walk *self, xfetch_status masters) {
    xf_topology *topology = &self->redis->topology;
    self->changes = topology->changes;
    xfetch_status status = walk_masters(self, masters);
    if (status != XFETCH_OK || self->stopped || (topology->sole && !topology->clustered))
        return status;
    self->again = true;
    status = xf_topology_confirm(topology) ? XFETCH_OK : XFETCH_BACKEND_FAILED;
    return topology->clustered || topology->changes != self->changes ? walk_masters(self, status)
                                                                     : status;
}

static xfetch_status visit_keys(walk *self, const found *keys, size_t count) {
    for (size_t i = 0; i < count && !self->stopped; i++)
        self->stopped = self->visit(keys[i].key.data, keys[i].key.size, self->arg) != 0;
    return XFETCH_OK;
}

xfetch_status xf_redis_list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg) {
    walk self = {.redis = xf_redis_of(backend), .take = visit_keys, .visit = visit, .arg = arg};
    xfetch_status masters = xf_probe_masters(self.redis);
    return masters == XFETCH_UNSUPPORTED ? masters : walk_keys(&self, masters);
}

static xfetch_status discard_keys(walk *self, const found *keys, size_t count) {
    const xf_allocator *allocator = &self->redis->settings.net.allocator;
    xfetch_operation *removals = xf_alloc(allocator, count * (sizeof *removals + sizeof(void *)));
    if (!removals)
        return XFETCH_NO_MEMORY;
    xfetch_operation **pointers = (xfetch_operation **)(void *)(removals + count);
    for (size_t i = 0; i < count; i++) {
        removals[i] =
            (xfetch_operation){.kind = XFETCH_OP_REMOVE,
                               .status = XFETCH_BACKEND_FAILED,
                               .lease = {.key = keys[i].key.data, .key_size = keys[i].key.size}};
        pointers[i] = &removals[i];
    }
    xf_dispatch(self->redis, pointers, count, XF_VARIANT_DISCARD);
    xfetch_status status = XFETCH_OK;
    for (size_t i = 0; i < count && status == XFETCH_OK; i++)
        status = removals[i].status;
    xf_free(allocator, removals);
    return status;
}

/* A proxy that looks like a server may pass SCAN to only one of its own. So keys are planted
 * first, wherever values would go, and the clear has failed if one of them outlasts it. */
xfetch_status xf_redis_clear(xfetch_backend *backend) {
    xf_redis *redis = xf_redis_of(backend);
    if (redis->settings.prefix.size == 0)
        return XFETCH_INVALID;
    xfetch_status status = xf_probe_masters(redis);
    if (status == XFETCH_UNSUPPORTED)
        return status;
    xf_peer *doubted =
        status == XFETCH_OK && !redis->topology.clustered ? redis->topology.sole : NULL;
    uint64_t seed = 0;
    xf_random_secrets(&seed, 1);
    if (doubted)
        xf_probe_keys(redis, XFETCH_OP_SET, seed);
    status = walk_keys(&(walk){.redis = redis, .take = discard_keys}, status);
    if (!doubted || (status == XFETCH_OK && xf_probe_keys(redis, XFETCH_OP_GET, seed)))
        return status;
    if (status == XFETCH_OK)
        xf_net_log(&redis->settings.net, &doubted->address, XFETCH_LOG_ERROR,
                   "keys outlast a clear; is this a proxy that scans only one server?");
    xf_probe_keys(redis, XFETCH_OP_REMOVE, seed);
    return status == XFETCH_OK ? XFETCH_BACKEND_FAILED : status;
}

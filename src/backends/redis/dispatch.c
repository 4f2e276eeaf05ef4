#include "backends/redis/dispatch.h"

enum {
    MOST_ROUNDS = 8,
    RECHECK_PERIOD_MS = 10000,
    /* A server copies a record before it says a word, which for a huge one outlasts the timeout and
     * looks like death. So the size is asked first of a key that has had such a record, or that has
     * met silence. The latter is noted with exactly this size. */
    HUGE_SIZE = 4 << 20
};

/* What the server's reply means for a command. */
typedef enum verdict {
    VERDICT_NONE,
    VERDICT_FINAL,
    VERDICT_AGAIN,    /* it is to go to `peer` */
    VERDICT_ELSEWHERE /* this server cannot serve it, and another may have taken over */
} verdict;

/* A command on its way. */
typedef struct dispatched {
    xf_exchange exchange;
    xf_command command;
    xf_redis *redis;
    xf_peer *peer;
    unsigned subscription; /* for wake-ups, when an acquire was sent */
    unsigned char rounds;
    unsigned char verdict;
    bool asking;     /* it follows an ASK */
    bool needs_text; /* the server did not know its script */
    bool measure;    /* it asks for the size of the stored record first */
    bool surveyed;   /* it has asked for a survey */
    bool kept;       /* and is waiting for it */
} dispatched;

static dispatched *dispatched_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, dispatched, exchange);
}

static xf_peer *route(const dispatched *self) {
    xf_text key = xf_operation_key(self->command.operation);
    return xf_topology_route(&self->redis->topology, &key);
}

static void aim(dispatched *self, xf_peer *peer) {
    self->peer = peer;
    self->exchange.server = peer ? peer->server : NULL;
    self->verdict = VERDICT_NONE;
    if (peer)
        self->command.operation->server = peer->number;
}

static void note_size(const dispatched *self, size_t size) {
    xf_sizes_note(&self->redis->sizes, xf_operation_key(self->command.operation), size);
}

/* ---- Replies ---- */

/* Before Redis 7, a script's error has other words in front. */
static bool means_wrong_server(const xf_reply *reply) {
    static const char *const codes[] = {"READONLY ", "MASTERDOWN ", "NOREPLICAS ", "CLUSTERDOWN ",
                                        "LOADING ",  "UNBLOCKED ",  "NOAUTH "};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (xf_text_has(xf_reply_text(reply), codes[i]))
            return true;
    return false;
}

/* New connections look the name up and log in afresh, and a survey asks who has the keys now. Any
 * error may come from a server that was left behind, but one such as OOM seldom does. */
static void take_refusal(dispatched *self, const xf_reply *reply) {
    xf_peer *peer = self->peer;
    if (self->exchange.traffic != XF_TRAFFIC_READ)
        peer->refuses_writes = true;
    xf_peer_report(peer, "the server refuses a command", reply);
    uint64_t now_ns = xf_now_ns();
    if (means_wrong_server(reply)) {
        self->verdict = VERDICT_ELSEWHERE;
        xf_server_retire(peer->server);
    } else if (now_ns >= peer->recheck_ns) {
        peer->recheck_ns = xf_after_ms(now_ns, RECHECK_PERIOD_MS);
        xf_server_retire(peer->server);
        xf_topology_doubt(&self->redis->topology, peer, NULL);
    }
}

/* None of the errors that earn a command another round lets it store anything. */
static void take_error(xf_pipeline *pipeline, dispatched *self, const xf_reply *reply) {
    xf_redirect redirect;
    self->verdict = VERDICT_AGAIN;
    if (xf_parse_redirect(reply, &self->peer->address, &redirect)) {
        self->peer = xf_topology_follow(&self->redis->topology, &redirect);
        self->asking = !redirect.lasting;
    } else if (xf_reply_is_error(reply, "NOSCRIPT")) {
        /* Only its own command can bring the text to the right server behind a proxy. */
        self->needs_text = true;
    } else if (xf_reply_is_error(reply, "ERR Protocol error: invalid bulk length") &&
               xf_operation_stores(self->command.operation) && !self->command.too_large) {
        /* The server hangs up on an argument over its proto-max-bulk-len, and runs nothing more. */
        self->command.too_large = true;
        xf_session_hang_up(pipeline);
    } else if (!xf_text_has(xf_reply_text(reply), "non local key")) {
        /* With those words, the script emptied a key of a migrating slot, and next gets ASK. */
        self->verdict = VERDICT_FINAL;
        take_refusal(self, reply);
    }
}

static void take_answer(dispatched *self) {
    xfetch_operation *operation = self->command.operation;
    const xfetch_lease *lease = &operation->lease;
    xf_peer *peer = self->peer;
    /* The release may have been published already, so the subscription must be older than this. */
    if (operation->watched)
        operation->watched =
            self->subscription != 0 &&
            self->subscription == xf_listeners_subscription(&self->redis->listeners);

    bool succeeded = operation->status == XFETCH_OK || lease->answer == XFETCH_LEASE_OK;
    bool stored = succeeded && xf_operation_stores(operation);
    if (stored || operation->kind == XFETCH_OP_GET || lease->answer == XFETCH_LEASE_FOUND)
        note_size(self, operation->status == XFETCH_NOT_FOUND ? 0 : lease->record.size);

    /* A full server still commits, renews and removes. */
    bool took_space =
        succeeded && (operation->kind == XFETCH_OP_SET || operation->kind == XFETCH_OP_ACQUIRE);
    if (took_space && peer->refuses_writes)
        peer->refuses_writes = false;
    if (!peer->refuses_writes)
        xf_peer_recovered(peer);
}

static void take_reply(xf_pipeline *pipeline, xf_exchange *exchange) {
    dispatched *self = dispatched_of(exchange);
    xf_reply *reply = xf_session_reply(pipeline);
    bool foreign = exchange->traffic == XF_TRAFFIC_READ && xf_reply_is_error(reply, "WRONGTYPE");
    self->verdict = VERDICT_FINAL;
    if (reply->type == XF_REPLY_ERROR && !foreign)
        take_error(pipeline, self, reply);
    else if (xf_command_read(pipeline, &self->command))
        take_answer(self);
    else
        xf_session_reject(pipeline);
}

/* ---- Requests ---- */

static void write_command(xf_pipeline *pipeline, dispatched *self) {
    if (self->needs_text)
        xf_session_of(pipeline)->scripts_sent = 0;
    if (self->asking) {
        xf_resp_begin(&pipeline->stream, "ASKING", 1);
        xf_pipeline_await(pipeline, &self->exchange, NULL);
    }
    xf_command_write(pipeline, &self->command);
    xf_pipeline_await(pipeline, &self->exchange, take_reply);
}

static void take_size(xf_pipeline *pipeline, xf_exchange *exchange) {
    dispatched *self = dispatched_of(exchange);
    const xf_reply *reply = xf_session_reply(pipeline);
    uint64_t size = reply->type == XF_REPLY_INTEGER ? (uint64_t)reply->number : 0;
    exchange->size = (size_t)xf_min(size, XFETCH_MAX_VALUE_SIZE);
    self->measure = false;
    note_size(self, exchange->size);
    write_command(pipeline, self);
}

static void write_first(xf_pipeline *pipeline, xf_exchange *exchange) {
    dispatched *self = dispatched_of(exchange);
    const xfetch_operation *operation = self->command.operation;
    if (operation->kind == XFETCH_OP_SET && !self->command.restamped.data &&
        !xf_clock_restamp(&self->redis->time.clock, &self->redis->settings.net.allocator,
                          &operation->lease.record, &self->command.restamped)) {
        self->command.operation->status = XFETCH_NO_MEMORY;
        self->verdict = VERDICT_FINAL;
        return;
    }
    xf_session_ride(pipeline);
    if (operation->kind == XFETCH_OP_ACQUIRE)
        self->subscription = xf_listeners_subscription(&self->redis->listeners);
    if (self->measure) {
        xf_resp_begin(&pipeline->stream, "HSTRLEN", 3);
        xf_resp_joined(&pipeline->stream, self->redis->settings.prefix,
                       xf_operation_key(self->command.operation));
        xf_resp_word(&pipeline->stream, "record");
        xf_pipeline_await(pipeline, exchange, take_size);
    } else {
        write_command(pipeline, self);
    }
}

/* ---- Endings ---- */

/* Whether the server has to copy the key's stored record. */
static bool reads_record(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_GET || operation->kind == XFETCH_OP_ACQUIRE ||
           operation->kind == XFETCH_OP_EXPIRE;
}

/* For a command that its server did not serve: tries the one that has taken over, if any has. */
static xf_sequel seek_successor(dispatched *self, xf_ending ending) {
    xf_exchange *exchange = &self->exchange;
    xf_topology *topology = &self->redis->topology;
    bool hopeful = ending != XF_ENDED_LATE && (!exchange->sent || exchange->repeatable) &&
                   !self->asking && !self->surveyed;
    if (self->kept) {
        self->kept = false;
    } else if (!hopeful) {
        xf_topology_doubt(topology, self->peer, NULL);
        return XF_FINISHED;
    } else if (!self->peer || route(self) == self->peer) {
        /* Once it is kept, another thread may have it. */
        self->kept = true;
        if (xf_topology_doubt(topology, self->peer, exchange))
            return XF_KEPT;
        self->kept = false;
    }
    self->surveyed = true;
    xf_peer *successor = route(self);
    if (successor == self->peer)
        return XF_FINISHED;
    aim(self, successor);
    return XF_RESEND;
}

static xf_sequel decide(dispatched *self, xf_ending ending) {
    if (self->verdict == VERDICT_FINAL || ending == XF_ENDED_SPARED)
        return XF_FINISHED;
    if (ending == XF_ENDED_NO_MEMORY) {
        self->command.operation->status = XFETCH_NO_MEMORY;
        return XF_FINISHED;
    }
    if (self->verdict != VERDICT_AGAIN)
        return seek_successor(self, ending);
    self->rounds++;
    if (self->rounds < MOST_ROUNDS) {
        aim(self, self->peer);
        return XF_RESEND;
    }
    if (self->peer)
        xf_peer_report(self->peer, "a command is redirected without end", NULL);
    return XF_FINISHED;
}

static xf_sequel finish(xf_exchange *exchange, xf_ending ending) {
    dispatched *self = dispatched_of(exchange);
    if (exchange->silenced && reads_record(exchange->operation) && exchange->size == 0)
        note_size(self, HUGE_SIZE);
    /* A listener would be slow to find out for itself. */
    if (exchange->silenced || self->verdict == VERDICT_ELSEWHERE)
        xf_listeners_retire(&self->redis->listeners, self->peer);
    xf_sequel sequel = decide(self, ending);
    if (sequel == XF_FINISHED)
        xf_record_drop(&self->command.restamped);
    return sequel;
}

/* ---- Calls ---- */

typedef struct call {
    xf_redis *redis;
    xf_variant variant;
    bool routed; /* or else its commands have no server, and so wait for the survey under way */
} call;

static void set_up(xf_exchange *exchange, void *arg) {
    static const xf_exchange_methods methods = {write_first, finish};
    const call *common = arg;
    dispatched *self = dispatched_of(exchange);
    xfetch_operation *operation = exchange->operation;
    xfetch_operation_kind kind = operation->kind;
    exchange->methods = &methods;
    self->redis = common->redis;
    self->command = (xf_command){.operation = operation, .variant = common->variant};
    aim(self, common->routed ? route(self) : NULL);
    if (common->variant == XF_VARIANT_INSPECT) /* A server that pauses writes pauses scripts. */
        exchange->traffic = XF_TRAFFIC_WRITE;
    /* A second renew changes nothing, a second commit is refused, and a second remove or expire
     * only costs a recompute. A second set or swap could undo somebody's later write. So could an
     * acquire's first copy, if it came late and restored a token that had been revoked. */
    exchange->repeatable =
        kind != XFETCH_OP_SET && kind != XFETCH_OP_SWAP && kind != XFETCH_OP_ACQUIRE;

    if (xf_operation_stores(operation)) {
        exchange->size = operation->lease.record.size;
    } else if (reads_record(operation)) {
        size_t size = xf_sizes_find(&self->redis->sizes, xf_operation_key(self->command.operation));
        exchange->size = size == HUGE_SIZE ? 0 : size;
        /* An expire rewrites a record that this process may never have read. */
        self->measure = size >= HUGE_SIZE || kind == XFETCH_OP_EXPIRE;
    }
}

void xf_dispatch(xf_redis *redis, xfetch_operation *const *operations, size_t count,
                 xf_variant variant) {
    call common = {redis, variant, xf_topology_prepare(&redis->topology, true)};
    xf_client_perform_all(redis->settings.client, operations, count,
                          (xf_maker){sizeof(dispatched), set_up, &common});
}

void xf_redis_perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    xf_dispatch(xf_redis_of(backend), operations, count, XF_VARIANT_NONE);
}

void xf_redis_submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    xf_redis *redis = xf_redis_of(backend);
    call common = {redis, XF_VARIANT_NONE, xf_topology_prepare(&redis->topology, false)};
    xf_client_submit_all(redis->settings.client, operations, count,
                         (xf_maker){sizeof(dispatched), set_up, &common});
}

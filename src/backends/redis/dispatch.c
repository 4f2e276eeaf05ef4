#include "backends/redis/dispatch.h"

#include "backends/redis/session.h"

enum {
    MOST_ROUNDS = 8,
    COMMANDS_ON_STACK = 8,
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

static xf_command *command_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_command, exchange);
}

static xf_peer *route(const xf_command *command) {
    xf_text key = xf_command_key(command);
    return xf_topology_route(&command->redis->topology, &key);
}

static void aim(xf_command *command, xf_peer *peer) {
    command->peer = peer;
    command->exchange.server = peer ? peer->server : NULL;
    command->verdict = VERDICT_NONE;
    if (peer)
        command->operation->server = peer->number;
}

static void note_size(const xf_command *command, size_t size) {
    xf_sizes_note(&command->redis->sizes, xf_command_key(command), size);
}

/* ---- Replies ---- */

static bool mentions(const xf_reply *reply, const char *word) {
    xf_text text = xf_reply_text(reply);
    return memmem(text.data, text.size, word, strlen(word));
}

/* Before Redis 7, a script's error has other words in front. */
static bool means_wrong_server(const xf_reply *reply) {
    static const char *const codes[] = {"READONLY ", "MASTERDOWN ", "NOREPLICAS ", "CLUSTERDOWN ",
                                        "LOADING ",  "UNBLOCKED ",  "NOAUTH "};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (mentions(reply, codes[i]))
            return true;
    return false;
}

/* New connections look the name up and log in afresh, and a survey asks who has the keys now. Any
 * error may come from a server that was left behind, but one such as OOM seldom does. */
static void take_refusal(xf_command *command, const xf_reply *reply) {
    xf_peer *peer = command->peer;
    if (command->exchange.traffic != XF_TRAFFIC_READ)
        peer->refuses_writes = true;
    xf_peer_report(peer, "the server refuses a command", reply);
    uint64_t now_ns = xf_now_ns();
    if (means_wrong_server(reply)) {
        command->verdict = VERDICT_ELSEWHERE;
        xf_server_retire(peer->server);
    } else if (now_ns >= peer->recheck_ns) {
        peer->recheck_ns = xf_after_ms(now_ns, RECHECK_PERIOD_MS);
        xf_server_retire(peer->server);
        xf_topology_doubt(&command->redis->topology, peer, NULL);
    }
}

/* None of the errors that earn a command another round lets it store anything. */
static void take_error(xf_pipeline *pipeline, xf_command *command, const xf_reply *reply) {
    xf_redirect redirect;
    command->verdict = VERDICT_AGAIN;
    if (xf_parse_redirect(reply, &command->peer->address, &redirect)) {
        command->peer = xf_topology_follow(&command->redis->topology, &redirect);
        command->asking = !redirect.lasting;
    } else if (xf_reply_is_error(reply, "NOSCRIPT")) {
        /* Only its own command can bring the text to the right server behind a proxy. */
        command->needs_text = true;
    } else if (xf_reply_is_error(reply, "ERR Protocol error: invalid bulk length") &&
               xf_operation_stores(command->operation) && !command->too_large) {
        /* The server hangs up on an argument over its proto-max-bulk-len, and runs nothing more. */
        command->too_large = true;
        xf_session_hang_up(pipeline);
    } else if (!mentions(reply, "non local key")) {
        /* With those words, the script emptied a key of a migrating slot, and next gets ASK. */
        command->verdict = VERDICT_FINAL;
        take_refusal(command, reply);
    }
}

static void take_answer(xf_command *command) {
    const xfetch_operation *operation = command->operation;
    const xfetch_lease *lease = &operation->lease;
    xf_peer *peer = command->peer;
    bool succeeded = operation->status == XFETCH_OK || lease->answer == XFETCH_LEASE_OK;
    bool stored = succeeded && xf_operation_stores(operation);
    if (stored || operation->kind == XFETCH_OP_GET || lease->answer == XFETCH_LEASE_FOUND)
        note_size(command, operation->status == XFETCH_NOT_FOUND ? 0 : lease->record.size);

    /* A full server still commits, renews and removes. */
    bool took_space =
        succeeded && (operation->kind == XFETCH_OP_SET || operation->kind == XFETCH_OP_ACQUIRE);
    if (took_space && peer->refuses_writes)
        peer->refuses_writes = false;
    if (!peer->refuses_writes)
        xf_peer_recovered(peer);
}

static void take_reply(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_command *command = command_of(exchange);
    xf_reply *reply = xf_session_reply(pipeline);
    bool foreign = exchange->traffic == XF_TRAFFIC_READ && xf_reply_is_error(reply, "WRONGTYPE");
    command->verdict = VERDICT_FINAL;
    if (reply->type == XF_REPLY_ERROR && !foreign)
        take_error(pipeline, command, reply);
    else if (xf_command_read(command, reply))
        take_answer(command);
    else
        xf_session_reject(pipeline);
}

/* ---- Requests ---- */

static void write_command(xf_pipeline *pipeline, xf_command *command) {
    if (command->needs_text)
        xf_session_of(pipeline)->scripts_sent = 0;
    if (command->asking) {
        xf_resp_begin(&pipeline->stream, "ASKING", 1);
        xf_pipeline_await(pipeline, &command->exchange, NULL);
    }
    xf_command_write(pipeline, command);
    xf_pipeline_await(pipeline, &command->exchange, take_reply);
}

static void take_size(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_command *command = command_of(exchange);
    const xf_reply *reply = xf_session_reply(pipeline);
    uint64_t size = reply->type == XF_REPLY_INTEGER ? (uint64_t)reply->number : 0;
    exchange->size = (size_t)xf_min(size, XFETCH_MAX_VALUE_SIZE);
    command->measure = false;
    note_size(command, exchange->size);
    write_command(pipeline, command);
}

static void write_first(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_command *command = command_of(exchange);
    const xfetch_operation *operation = command->operation;
    if (operation->wanted && !operation->wanted(operation)) {
        command->verdict = VERDICT_FINAL;
        return;
    }
    if (operation->kind == XFETCH_OP_SET && !command->restamped.data &&
        !xf_clock_restamp(command->redis, &operation->lease.record, &command->restamped)) {
        command->operation->status = XFETCH_NO_MEMORY;
        command->verdict = VERDICT_FINAL;
        return;
    }
    xf_clock_ride(pipeline);
    if (command->measure) {
        xf_resp_begin(&pipeline->stream, "HSTRLEN", 3);
        xf_resp_joined(&pipeline->stream, command->redis->prefix, xf_command_key(command));
        xf_resp_word(&pipeline->stream, "record");
        xf_pipeline_await(pipeline, exchange, take_size);
    } else {
        write_command(pipeline, command);
    }
}

/* ---- Endings ---- */

/* Whether the server has to copy the key's stored record. */
static bool reads_record(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_GET || operation->kind == XFETCH_OP_ACQUIRE ||
           operation->kind == XFETCH_OP_EXPIRE;
}

/* For a command that its server did not serve: tries the one that has taken over, if any has. */
static xf_sequel seek_successor(xf_command *command, xf_ending ending) {
    xf_exchange *exchange = &command->exchange;
    xf_topology *topology = &command->redis->topology;
    bool hopeful = ending != XF_ENDED_LATE && (!exchange->sent || exchange->repeatable) &&
                   !command->asking && !command->surveyed;
    if (!hopeful) {
        xf_topology_doubt(topology, command->peer, NULL);
        return XF_FINISHED;
    }
    command->surveyed = true;
    bool replaced = command->peer && route(command) != command->peer;
    if (!replaced && xf_topology_doubt(topology, command->peer, exchange))
        return XF_KEPT;
    xf_peer *successor = route(command);
    if (successor == command->peer)
        return XF_FINISHED;
    aim(command, successor);
    return XF_RESEND;
}

void xf_dispatch_resume(xf_redis *redis, xf_exchange *commands) {
    for (xf_exchange *exchange = commands; exchange; exchange = exchange->next) {
        xf_command *command = command_of(exchange);
        xf_peer *successor = route(command);
        if (successor != command->peer) {
            aim(command, successor);
        } else {
            exchange->server = NULL;
            command->verdict = VERDICT_FINAL;
        }
    }
    xf_client_resume(redis->client, commands);
}

static xf_sequel decide(xf_command *command, xf_ending ending) {
    if (command->verdict == VERDICT_FINAL || ending == XF_ENDED_SPARED)
        return XF_FINISHED;
    if (ending == XF_ENDED_NO_MEMORY) {
        command->operation->status = XFETCH_NO_MEMORY;
        return XF_FINISHED;
    }
    if (command->verdict != VERDICT_AGAIN)
        return seek_successor(command, ending);
    command->rounds++;
    if (command->rounds < MOST_ROUNDS) {
        aim(command, command->peer);
        return XF_RESEND;
    }
    if (command->peer)
        xf_peer_report(command->peer, "a command is redirected without end", NULL);
    return XF_FINISHED;
}

static xf_sequel finish(xf_exchange *exchange, xf_ending ending) {
    xf_command *command = command_of(exchange);
    xfetch_operation *operation = command->operation;
    if (exchange->silenced && reads_record(operation) && exchange->size == 0)
        note_size(command, HUGE_SIZE);
    /* A listener asks nothing, so it would never find out for itself. */
    if (exchange->silenced || command->verdict == VERDICT_ELSEWHERE)
        xf_listeners_retire(command->peer);
    xf_sequel sequel = decide(command, ending);
    if (sequel != XF_FINISHED)
        return sequel;
    xf_record_drop(&command->restamped);
    if (command->submitted) {
        xf_free(&command->redis->net.allocator, command);
        operation->done(operation);
    }
    return XF_FINISHED;
}

/* ---- Calls ---- */

/* Without `routed`, it has no server, and so waits for the survey that is under way. */
static void set_up(xf_command *command, xf_redis *redis, xfetch_operation *operation,
                   xf_variant variant, bool routed) {
    static const xf_exchange_methods methods = {write_first, finish};
    xf_exchange *exchange = &command->exchange;
    xfetch_operation_kind kind = operation->kind;
    *command = (xf_command){
        .exchange.methods = &methods, .redis = redis, .operation = operation, .variant = variant};
    aim(command, routed ? route(command) : NULL);
    exchange->operation = operation;
    exchange->insistent = operation->insistent;
    /* A server that pauses writes pauses every script. */
    if (kind != XFETCH_OP_GET || variant == XF_VARIANT_INSPECT)
        exchange->traffic = kind == XFETCH_OP_RENEW ? XF_TRAFFIC_RENEWAL : XF_TRAFFIC_WRITE;
    /* A second renew changes nothing, a second commit is refused, and a second remove or expire
     * only costs a recompute. A second set or swap could undo somebody's later write. So could an
     * acquire's first copy, if it came late and restored a token that had been revoked. */
    exchange->repeatable =
        kind != XFETCH_OP_SET && kind != XFETCH_OP_SWAP && kind != XFETCH_OP_ACQUIRE;

    if (xf_operation_stores(operation)) {
        exchange->size = operation->lease.record.size;
    } else if (reads_record(operation)) {
        size_t size = xf_sizes_find(&redis->sizes, xf_command_key(command));
        exchange->size = size == HUGE_SIZE ? 0 : size;
        /* An expire rewrites a record that this process may never have read. */
        command->measure = size >= HUGE_SIZE || kind == XFETCH_OP_EXPIRE;
    }
}

/* Without memory it only makes more round trips. */
void xf_dispatch(xf_redis *redis, xfetch_operation *const *operations, size_t count,
                 xf_variant variant) {
    const xf_allocator *allocator = &redis->net.allocator;
    xf_command few[COMMANDS_ON_STACK];
    xf_command *all = count > COMMANDS_ON_STACK ? xf_alloc(allocator, count * sizeof *all) : NULL;
    xf_command *commands = all ? all : few;
    for (size_t done = 0, size = 0; done < count; done += size) {
        size = all ? count : (size_t)xf_min(count - done, COMMANDS_ON_STACK);
        bool routed = xf_topology_prepare(&redis->topology, true);
        for (size_t i = 0; i < size; i++) {
            set_up(&commands[i], redis, operations[done + i], variant, routed);
            commands[i].exchange.next = i + 1 < size ? &commands[i + 1].exchange : NULL;
        }
        xf_client_perform(redis->client, &commands[0].exchange);
    }
    xf_free(allocator, all);
}

void xf_redis_perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    xf_dispatch(xf_redis_of(backend), operations, count, XF_VARIANT_NONE);
}

void xf_redis_submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    xf_redis *redis = xf_redis_of(backend);
    bool routed = xf_topology_prepare(&redis->topology, false);
    xf_exchange *list = NULL, **end = &list;
    for (size_t i = 0; i < count; i++) {
        xfetch_operation *operation = operations[i];
        xf_command *command = xf_alloc(&redis->net.allocator, sizeof *command);
        if (!command) {
            operation->status = XFETCH_NO_MEMORY;
            operation->done(operation);
            continue;
        }
        set_up(command, redis, operation, XF_VARIANT_NONE, routed);
        command->submitted = true;
        *end = &command->exchange;
        end = &command->exchange.next;
    }
    xf_client_submit(redis->client, list);
}

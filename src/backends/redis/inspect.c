#include "backends/redis/inspect.h"

#include "backends/common/report.h"
#include "backends/redis/dispatch.h"
#include "base/random.h"
#include "base/reserved.h"

enum {
    INSPECTIONS_PER_ROUND = 128,
    MOST_TRIES = 3, /* of a question on which the peer hangs up */
    PROBE_KEYS = 64,
    KEYS_PER_STEP = 1000,
    OLDEST_MAJOR_VERSION = 5
};

static void inspect_some(xf_redis *redis, xfetch_inspection *const *inspections, size_t count) {
    xf_inspecting each[INSPECTIONS_PER_ROUND];
    xfetch_operation *gets[INSPECTIONS_PER_ROUND] = {0};
    for (size_t i = 0; i < count; i++) {
        const xfetch_read *read = &inspections[i]->read;
        each[i] = (xf_inspecting){.get = {.kind = XFETCH_OP_GET,
                                          .status = XFETCH_BACKEND_FAILED,
                                          .lease = {.key = read->key, .key_size = read->key_size}},
                                  .inspection = inspections[i]};
        gets[i] = &each[i].get;
    }
    xf_dispatch(redis, gets, count, XF_VARIANT_INSPECT);
    for (size_t i = 0; i < count; i++) {
        inspections[i]->read.status = gets[i]->status;
        inspections[i]->read.record = gets[i]->lease.record;
    }
}

void xf_redis_inspect(xfetch_backend *backend, xfetch_inspection *const *inspections,
                      size_t count) {
    for (size_t done = 0; done < count; done += INSPECTIONS_PER_ROUND)
        inspect_some(xf_redis_of(backend), inspections + done,
                     (size_t)xf_min(count - done, INSPECTIONS_PER_ROUND));
}

/* ---- Questions ---- */

/* A question may change what a connection can be asked, or end it, so each has one of its own. */
typedef struct question {
    xf_exchange exchange;
    xf_reply_fn *write;
    unsigned tries;
    bool answered, granted;
    xfetch_record text; /* of a reply that is a string; the asker drops it */
    xf_quoted refusal;
} question;

static question *question_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, question, exchange);
}

static void take_answer(xf_pipeline *pipeline, xf_exchange *exchange) {
    question *self = question_of(exchange);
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
    question *self = question_of(exchange);
    xf_session_of(pipeline)->served = true;
    if (self->tries++ < MOST_TRIES)
        self->write(pipeline, exchange);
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

/* `write` sends the request. Its last step awaits the reply with take_answer. */
static question ask(xf_peer *peer, xf_reply_fn *write) {
    static const xf_exchange_methods methods = {.write = write_question};
    static const xf_protocol protocol = {.state_size = sizeof(xf_session),
                                         .greet = greet_briefly,
                                         .parse = xf_session_parse,
                                         .close = close_examiner};
    xf_client *client = peer->settings->client;
    /* If two threads add one each, the client frees both. */
    if (!peer->examiner)
        peer->examiner = xf_client_add(client, &peer->address, &protocol, peer);
    question asked = {.exchange = {.methods = &methods, .server = peer->examiner},
                      .write = write,
                      .refusal = {"no answer"}};
    xf_client_perform(client, &asked.exchange);
    return asked;
}

/* ---- Where the keys are ---- */

/* Gets, sets or removes the probe keys of a `seed`, which are enough to fall on every server that
 * shares the cache's keys. Returns whether each was not found. */
static bool probe_keys(xf_redis *redis, xfetch_operation_kind kind, uint64_t seed) {
    char names[PROBE_KEYS][XF_RESERVED_KEY_SIZE];
    xfetch_operation each[PROBE_KEYS], *operations[PROBE_KEYS];
    for (size_t i = 0; i < PROBE_KEYS; i++) {
        /* Every digit varies, since a proxy's hash may be a weak one. */
        xf_reserved_name(XF_KEY_PROBE, seed + i * UINT64_C(0x9e3779b97f4a7c15), names[i]);
        each[i] = (xfetch_operation){.kind = kind,
                                     .status = XFETCH_BACKEND_FAILED,
                                     .lease = {.key = names[i], .key_size = sizeof names[i]}};
        operations[i] = &each[i];
    }
    xf_dispatch(redis, operations, PROBE_KEYS,
                kind == XFETCH_OP_SET ? XF_VARIANT_PLANT : XF_VARIANT_NONE);
    bool absent = true;
    for (size_t i = 0; i < PROBE_KEYS; i++) {
        absent &= each[i].status == XFETCH_NOT_FOUND;
        xf_record_drop(&each[i].lease.record);
    }
    return absent;
}

static void ask_ping(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_resp_begin(&pipeline->stream, "PING " XF_PING_WORD, 2);
    xf_pipeline_await(pipeline, exchange, take_answer);
}

/* The last greeting may have met a server that was restarting, so this asks again. */
static bool is_proxy(xf_peer *peer) {
    if (!peer->proxy)
        return false;
    question asked = ask(peer, ask_ping);
    bool echoed =
        asked.text.data && xf_text_is((xf_text){asked.text.data, asked.text.size}, XF_PING_WORD);
    xf_record_drop(&asked.text);
    return asked.granted ? !echoed : asked.tries > MOST_TRIES;
}

/* XFETCH_OK when the peers that are marked `master` have all the keys; XFETCH_UNSUPPORTED behind a
 * proxy; or XFETCH_BACKEND_FAILED. */
static xfetch_status probe_masters(xf_redis *redis) {
    xf_topology *topology = &redis->topology;
    if (topology->sole && !topology->clustered) {
        /* These reads greet the server. A node of a cluster redirects some, which gives it away
         * even to a user who may not ask for the map. */
        probe_keys(redis, XFETCH_OP_GET, 0);
        if (is_proxy(topology->sole))
            return XFETCH_UNSUPPORTED;
    }
    return xf_topology_confirm(topology) ? XFETCH_OK : XFETCH_BACKEND_FAILED;
}

/* ---- Listing and clearing ---- */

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

/* `masters` is from probe_masters. A key that moves during the walk may leave a master before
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
    xfetch_status masters = probe_masters(self.redis);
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
    xfetch_status status = probe_masters(redis);
    if (status == XFETCH_UNSUPPORTED)
        return status;
    xf_peer *doubted =
        status == XFETCH_OK && !redis->topology.clustered ? redis->topology.sole : NULL;
    uint64_t seed = 0;
    xf_random_secrets(&seed, 1);
    if (doubted)
        probe_keys(redis, XFETCH_OP_SET, seed);
    status = walk_keys(&(walk){.redis = redis, .take = discard_keys}, status);
    if (!doubted || (status == XFETCH_OK && probe_keys(redis, XFETCH_OP_GET, seed)))
        return status;
    if (status == XFETCH_OK)
        xf_net_log(&redis->settings.net, &doubted->address, XFETCH_LOG_ERROR,
                   "keys outlast a clear; is this a proxy that scans only one server?");
    probe_keys(redis, XFETCH_OP_REMOVE, seed);
    return status == XFETCH_OK ? XFETCH_BACKEND_FAILED : status;
}

/* ---- Checking ---- */

static void ask_info(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_resp_begin(&pipeline->stream, "INFO", 1);
    xf_pipeline_await(pipeline, exchange, take_answer);
}

static void ask_wake_channel(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_listener_write_subscribe(pipeline, XF_LISTENER_WAKE);
    xf_pipeline_await(pipeline, exchange, take_answer);
}

static void ask_publish(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_listener_write_publish(pipeline);
    xf_pipeline_await(pipeline, exchange, take_answer);
}

static void take_tracking(xf_pipeline *pipeline, xf_exchange *exchange) {
    if (xf_session_reply(pipeline)->type == XF_REPLY_ERROR) {
        take_answer(pipeline, exchange);
        return;
    }
    xf_listener_write_subscribe(pipeline, XF_LISTENER_NOTICES);
    xf_pipeline_await(pipeline, exchange, take_answer);
}

static void take_id(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_reply *id = xf_session_reply(pipeline);
    if (id->type == XF_REPLY_ERROR) {
        take_answer(pipeline, exchange);
        return;
    }
    xf_listener_write_tracking(pipeline, (uint64_t)id->number);
    xf_pipeline_await(pipeline, exchange, take_tracking);
}

static void ask_tracking(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_resp_begin(&pipeline->stream, "CLIENT ID", 2);
    xf_pipeline_await(pipeline, exchange, take_id);
}

/* INFO has a line "name:value" for each field. Empty if there is none. */
static xf_text field(xf_text info, const char *name) {
    while (info.size > 0) {
        xf_text line = xf_text_cut(&info, '\n');
        if (xf_text_is(xf_text_cut(&line, ':'), name))
            return xf_text_cut(&line, '\r');
    }
    return info;
}

static void check_version(const xf_findings *findings, const char *where, xf_text info) {
    xf_text valkey = field(info, "valkey_version");
    xf_text version = valkey.size > 0 ? valkey : field(info, "redis_version");
    xf_quoted quoted = xf_quote(version.data, version.size);
    uint64_t major = 0;
    bool old = xf_text_number(xf_text_cut(&version, '.'), OLDEST_MAJOR_VERSION - 1, &major);
    xf_report_finding(findings, old ? XFETCH_LOG_ERROR : XFETCH_LOG_INFO, "version",
                      "%s is %s %s%s", where, valkey.size > 0 ? "Valkey" : "Redis", quoted.text,
                      old ? ", and Redis 5 or later is needed" : "");
}

static void check_eviction(const xf_findings *findings, const char *where, xf_text info) {
    xf_text policy = field(info, "maxmemory_policy");
    const char *risk = NULL;
    if (xf_text_is(field(info, "maxmemory"), "0"))
        risk = "it has no maxmemory, so it may grow until the system ends it";
    else if (xf_text_is(policy, "noeviction"))
        risk = "once it is full, nothing new is stored";
    else if (xf_text_is(policy, "volatile-ttl") || xf_text_is(policy, "volatile-lfu") ||
             xf_text_is(policy, "allkeys-lfu"))
        risk = "once it is full, leases go first, so that recomputes run twice";
    else if (xf_text_is(policy, "volatile-random") || xf_text_is(policy, "allkeys-random"))
        risk = "once it is full, leases go as readily as values, so that recomputes run twice";
    xf_report_finding(findings, risk ? XFETCH_LOG_WARNING : XFETCH_LOG_INFO, "eviction",
                      "%s has the policy %s%s%s", where, xf_quote(policy.data, policy.size).text,
                      risk ? ": " : "", risk ? risk : "");
}

/* Returns whether the server answers. */
static bool check_settings(const xf_findings *findings, xf_peer *peer, const char *where) {
    question asked = ask(peer, ask_info);
    xf_text info = {asked.text.data, asked.text.size};
    if (!asked.answered) {
        xf_report_finding(findings, XFETCH_LOG_ERROR, "servers",
                          "%s does not answer, so its keys are not cached", where);
        return false;
    }
    if (!asked.granted) {
        xf_report_finding(findings, XFETCH_LOG_WARNING, "version",
                          "%s does not tell its version and settings: %s", where,
                          asked.refusal.text);
        return true;
    }
    check_version(findings, where, info);
    check_eviction(findings, where, info);
    if (xf_text_is(field(info, "role"), "slave"))
        xf_report_finding(findings, XFETCH_LOG_ERROR, "role",
                          "%s is a replica, which takes no writes", where);
    xf_record_drop(&asked.text);
    return true;
}

static void check_listeners(const xf_findings *findings, xf_peer *peer, const char *where) {
    static const struct {
        xf_reply_fn *ask;
        const char *topic, *request, *consequence;
    } needs[] = {{ask_wake_channel, "wake-ups", "SUBSCRIBE", "waiters poll"},
                 {ask_publish, "wake-ups", "PUBLISH", "waiters poll"},
                 {ask_tracking, "notices", "tracking", "near copies last for all of near_ms"}};
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) {
        if (needs[i].ask == ask_tracking && !peer->settings->notices)
            continue;
        question asked = ask(peer, needs[i].ask);
        if (asked.granted)
            xf_report_finding(findings, XFETCH_LOG_INFO, needs[i].topic, "%s allows %s", where,
                              needs[i].request);
        else
            xf_report_finding(findings, XFETCH_LOG_WARNING, needs[i].topic,
                              "%s refuses %s, so %s: %s", where, needs[i].request,
                              needs[i].consequence, asked.refusal.text);
        xf_record_drop(&asked.text);
    }
}

void xf_redis_check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg) {
    xf_redis *redis = xf_redis_of(backend);
    xf_findings findings = {report, arg};
    xfetch_status masters = probe_masters(redis);
    if (masters == XFETCH_UNSUPPORTED) {
        xf_report_finding(&findings, XFETCH_LOG_WARNING, "proxy",
                          "the server is a proxy that passes only commands with a key, so waiters "
                          "poll, and there are no notices, list or clear");
        return;
    }
    if (masters != XFETCH_OK) {
        xf_report_finding(&findings, XFETCH_LOG_ERROR, "servers",
                          "some or all keys have no server that answers");
        return;
    }
    for (xf_peer *peer = redis->topology.servers; peer; peer = peer->next) {
        if (!peer->master)
            continue;
        xf_address_name where = xf_address_format(&peer->address);
        if (check_settings(&findings, peer, where.text))
            check_listeners(&findings, peer, where.text);
    }
}

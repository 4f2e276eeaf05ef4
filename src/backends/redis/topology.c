#include "backends/redis/topology.h"

#include "backends/common/methods.h"
#include "backends/redis/dispatch.h"
#include "backends/redis/session.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SURVEY_PAUSE_MS = 100,
    /* A master that Sentinel has replaced goes on taking writes until somebody tells it. */
    SENTINEL_PERIOD_MS = 1000,
    OLDEST_SURVEY_MS = 3 * SENTINEL_PERIOD_MS,
    MOST_PEERS = 4096
};

static bool by_sentinel(const xf_topology *topology) {
    return topology->redis->url.mode == XF_REDIS_SENTINEL;
}

static bool clustered(const xf_topology *topology) {
    return topology->redis->url.mode == XF_REDIS_CLUSTER || topology->slots;
}

/* ---- Peers ---- */

void xf_peer_report(xf_peer *peer, const char *what, const xf_reply *reply) {
    char cause[256];
    bool quoted = xf_reply_is(reply, XF_REPLY_ERROR);
    (void)snprintf(cause, sizeof cause, "%s%s%s", what, quoted ? ": " : "",
                   quoted ? xf_parse_refusal(reply).text : "");
    xf_trouble_report(&peer->refusals, &peer->redis->net, &peer->address, cause);
}

void xf_peer_recovered(xf_peer *peer) {
    xf_trouble_end(&peer->refusals, &peer->redis->net, &peer->address,
                   "the server accepts commands again");
}

static xf_peer *new_peer(xf_redis *redis, const xf_address *address, bool sentinel) {
    xf_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->redis = redis;
    peer->address = *address;
    peer->sentinel = sentinel;
    peer->server = xf_client_add(redis->client, address,
                                 sentinel ? &xf_plain_protocol : &xf_server_protocol, peer);
    if (peer->server)
        return peer;
    free(peer);
    return NULL;
}

/* Finds or adds a peer. NULL without memory, or past the limit. */
static xf_peer *peer_at(xf_topology *topology, const xf_address *address, bool sentinel) {
    xf_peer *_Atomic *list = sentinel ? &topology->sentinels : &topology->servers;
    pthread_mutex_lock(&topology->mutex);
    size_t count = 0;
    xf_peer *peer = *list;
    for (; peer && !xf_address_same(&peer->address, address); peer = peer->next)
        count++;
    if (!peer && count < MOST_PEERS) {
        peer = new_peer(topology->redis, address, sentinel);
        if (peer) {
            peer->number = by_sentinel(topology) ? 0 : (unsigned)count;
            peer->next = *list;
            *list = peer;
        }
    }
    pthread_mutex_unlock(&topology->mutex);
    return peer;
}

/* The one after it in a circle of those that a survey may ask. */
static xf_peer *next_peer(const xf_topology *topology, const xf_peer *peer) {
    if (peer->next)
        return peer->next;
    return peer->sentinel ? topology->sentinels : topology->servers;
}

/* ---- Routes ---- */

static xf_slot_owner *ensure_slots(xf_topology *topology) {
    pthread_mutex_lock(&topology->mutex);
    if (!topology->slots)
        topology->slots =
            xf_alloc_zeroed(&topology->redis->net.allocator, XF_SLOTS * sizeof(xf_slot_owner));
    pthread_mutex_unlock(&topology->mutex);
    return topology->slots;
}

xf_peer *xf_topology_route(xf_topology *topology, const xf_text *key) {
    xf_slot_owner *slots = topology->slots;
    xf_peer *owner = slots ? slots[key ? xf_slot_of(topology->redis->prefix, *key) : 0] : NULL;
    return owner ? owner : topology->primary;
}

xf_peer *xf_topology_follow(xf_topology *topology, const xf_redirect *redirect) {
    xf_peer *peer = peer_at(topology, &redirect->to, false);
    xf_slot_owner *slots = ensure_slots(topology);
    if (peer && slots && redirect->lasting) {
        slots[redirect->slot] = peer;
        topology->due_ns = 0;
    }
    return peer;
}

static bool owns_slots(const xf_slot_owner *slots, const xf_peer *peer) {
    for (size_t slot = 0; slot < XF_SLOTS; slot++)
        if (slots[slot] == peer)
            return true;
    return false;
}

static bool learn_slots(xf_topology *topology, xf_reply *reply, const xf_address *from) {
    xf_slot_owner *slots = xf_reply_is(reply, XF_REPLY_ARRAY) ? ensure_slots(topology) : NULL;
    size_t learnt = 0;
    xf_reply *element = reply + 1;
    for (int64_t i = 0; slots && i < reply->number && learnt < XF_SLOTS; i++) {
        xf_slot_range range;
        xf_peer *master = xf_parse_slot_range(element, from, &range)
                              ? peer_at(topology, &range.master, false)
                              : NULL;
        for (; master && range.first <= range.last; range.first++, learnt++)
            slots[range.first] = master;
        element = xf_reply_after(element);
    }
    for (xf_peer *peer = topology->servers; peer && learnt > 0; peer = peer->next)
        peer->master = owns_slots(slots, peer);
    return learnt > 0;
}

static bool learn_master(xf_topology *topology, xf_reply *reply, const xf_address *from) {
    xf_address address;
    xf_peer *master =
        xf_parse_master(reply, from, &address) ? peer_at(topology, &address, false) : NULL;
    if (!master)
        return false;
    master->master = true;
    xf_peer *former = atomic_exchange(&topology->primary, master);
    if (former && former != master) {
        former->master = false;
        xf_server_retire(former->server);
    }
    return true;
}

/* ---- Surveys ---- */

static xf_survey *survey_of(xf_exchange *exchange) {
    return XF_CONTAINER(exchange, xf_survey, exchange);
}

static void take_master(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_survey *survey = survey_of(exchange);
    xf_reply *reply = xf_session_reply(pipeline);
    survey->answered = learn_master(survey->topology, reply, &survey->asked->address);
    if (survey->answered)
        xf_peer_recovered(survey->asked);
    else
        xf_peer_report(survey->asked, "the Sentinel knows no master of that name", reply);
}

static void take_slots(xf_pipeline *pipeline, xf_exchange *exchange) {
    xf_survey *survey = survey_of(exchange);
    xf_topology *topology = survey->topology;
    xf_reply *reply = xf_session_reply(pipeline);
    survey->unclustered = reply->type == XF_REPLY_ERROR && !clustered(topology);
    survey->answered = learn_slots(topology, reply, &survey->asked->address);
    if (survey->answered)
        topology->primary = survey->asked;
    else if (!survey->unclustered)
        xf_peer_report(survey->asked, "the server gives no map of a cluster", reply);
}

static void write_survey(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_peer *peer = pipeline->owner;
    xf_stream *stream = &pipeline->stream;
    if (peer->sentinel) {
        xf_resp_begin(stream, "SENTINEL", 3);
        xf_resp_word(stream, "get-master-addr-by-name");
        xf_resp_text(stream, xf_word_text(&peer->redis->url.master));
    } else {
        xf_resp_begin(stream, "CLUSTER", 2);
        xf_resp_word(stream, "SLOTS");
    }
    xf_pipeline_await(pipeline, exchange, peer->sentinel ? take_master : take_slots);
}

/* Returns the commands that were waiting for it. */
static xf_exchange *end_survey(xf_topology *topology, xf_ending ending) {
    uint64_t now_ns = xf_now_ns();
    pthread_mutex_lock(&topology->mutex);
    topology->surveying = false;
    topology->troubled = !topology->survey.answered;
    topology->contact = topology->survey.asked;
    topology->ended_ns = now_ns;
    /* One that ran out of time goes on with the next peer as soon as it is needed. */
    topology->resting_ns = xf_after_ms(now_ns, ending == XF_ENDED_LATE ? 0 : SURVEY_PAUSE_MS);
    if (!topology->primary)
        topology->due_ns = topology->resting_ns;
    else if (by_sentinel(topology))
        topology->due_ns = xf_after_ms(now_ns, SENTINEL_PERIOD_MS);
    else
        topology->due_ns = XF_NEVER;
    xf_exchange *kept = topology->kept;
    topology->kept = NULL;
    pthread_mutex_unlock(&topology->mutex);
    return kept;
}

static xf_sequel finish_survey(xf_exchange *exchange, xf_ending ending) {
    xf_survey *survey = survey_of(exchange);
    xf_topology *topology = survey->topology;
    if (survey->answered) {
        xf_listeners_update(topology->redis);
    } else {
        survey->asked = next_peer(topology, survey->asked);
        exchange->server = survey->asked->server;
        if (survey->asked != survey->first && ending != XF_ENDED_LATE)
            return XF_RESEND;
    }
    if (survey == &topology->survey)
        xf_dispatch_resume(topology->redis, end_survey(topology, ending));
    return XF_FINISHED;
}

/* Under the mutex. */
static void set_up(xf_survey *survey, xf_topology *topology) {
    static const xf_exchange_methods methods = {write_survey, finish_survey};
    xf_peer *first = topology->contact;
    *survey = (xf_survey){.topology = topology, .first = first, .asked = first};
    survey->exchange =
        (xf_exchange){.methods = &methods, .server = first->server, .repeatable = true};
}

/* Under the mutex. Returns whether the caller is to hand the topology's survey to the client. */
static bool claim_survey(xf_topology *topology, const xf_peer *suspect) {
    if (topology->surveying || xf_now_ns() < topology->resting_ns)
        return false;
    /* A node or Sentinel that is cut off from the others goes on giving its old answer. */
    if (suspect) {
        xf_peer *next = next_peer(topology, topology->contact);
        topology->contact = next == suspect ? next_peer(topology, next) : next;
    }
    topology->surveying = true;
    set_up(&topology->survey, topology);
    return true;
}

bool xf_topology_prepare(xf_topology *topology, bool block) {
    uint64_t due_ns = topology->due_ns;
    if (due_ns == XF_NEVER || xf_coarse_ns() < due_ns)
        return true;
    xf_client *client = topology->redis->client;
    pthread_mutex_lock(&topology->mutex);
    bool claimed = claim_survey(topology, NULL), troubled = topology->troubled;
    bool old = by_sentinel(topology) && !troubled &&
               xf_now_ns() > xf_after_ms(topology->ended_ns, OLDEST_SURVEY_MS);
    pthread_mutex_unlock(&topology->mutex);

    if (claimed && block && !troubled && !xf_client_threaded(client)) {
        xf_client_perform(client, &topology->survey.exchange);
        return true;
    }
    if (claimed)
        xf_client_submit(client, &topology->survey.exchange);
    return !old;
}

bool xf_topology_doubt(xf_topology *topology, const xf_peer *suspect, xf_exchange *command) {
    if (!by_sentinel(topology) && !clustered(topology))
        return false;
    pthread_mutex_lock(&topology->mutex);
    bool claimed = claim_survey(topology, suspect);
    bool kept = command && topology->surveying;
    if (kept) {
        command->next = topology->kept;
        topology->kept = command;
    }
    pthread_mutex_unlock(&topology->mutex);
    if (claimed)
        xf_client_submit(topology->redis->client, &topology->survey.exchange);
    return kept;
}

bool xf_topology_confirm(xf_topology *topology) {
    xf_survey survey;
    pthread_mutex_lock(&topology->mutex);
    set_up(&survey, topology);
    pthread_mutex_unlock(&topology->mutex);
    xf_client_perform(topology->redis->client, &survey.exchange);
    if (!survey.answered)
        return survey.unclustered;
    return by_sentinel(topology) || !owns_slots(topology->slots, NULL);
}

bool xf_topology_behind_proxy(xf_topology *topology) {
    const xf_peer *peer = topology->primary;
    /* If the server has not been met yet, a read does that. */
    if (peer && peer->detection != XF_DETECTION_SERVER) {
        xfetch_record record = {0};
        xf_blocking_get(&topology->redis->backend, "", 0, &record);
        xf_record_drop(&record);
    }
    return peer && xf_peer_is_proxy(peer);
}

/* ---- Life cycle ---- */

bool xf_topology_init(xf_topology *topology, xf_redis *redis) {
    const xf_url *url = &redis->url;
    topology->redis = redis;
    pthread_mutex_init(&topology->mutex, NULL);
    for (size_t i = url->host_count; i-- > 0;) {
        topology->contact = peer_at(topology, &url->hosts[i], by_sentinel(topology));
        if (!topology->contact)
            return false;
    }
    if (url->mode == XF_REDIS_SINGLE) {
        topology->primary = topology->contact;
        topology->contact->master = true;
        topology->due_ns = XF_NEVER;
    }
    return true;
}

static void free_peers(xf_peer *peer) {
    for (xf_peer *next; peer; peer = next) {
        next = peer->next;
        free(peer);
    }
}

void xf_topology_destroy(xf_topology *topology) {
    if (!topology->redis)
        return;
    free_peers(topology->servers);
    free_peers(topology->sentinels);
    xf_free(&topology->redis->net.allocator, (void *)topology->slots);
    pthread_mutex_destroy(&topology->mutex);
}

void xf_topology_after_fork(xf_topology *topology) {
    pthread_mutex_init(&topology->mutex, NULL);
    topology->surveying = false;
    topology->kept = NULL;
}

#include "backends/redis/topology.h"

#include "backends/redis/slot.h"

#include <stdlib.h>

enum {
    SURVEY_PAUSE_MS = 100,
    /* A master that Sentinel has replaced goes on taking writes until somebody tells it. */
    SENTINEL_PERIOD_MS = 1000,
    OLDEST_SURVEY_MS = 3 * SENTINEL_PERIOD_MS,
    MOST_PEERS = 4096
};

static bool by_sentinel(const xf_topology *topology) {
    return topology->settings->url.mode == XF_REDIS_SENTINEL;
}

/* ---- Peers ---- */

static xf_peer *new_peer(const xf_topology *topology, const xf_address *address, bool sentinel) {
    xf_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->settings = topology->settings;
    peer->time = topology->time;
    peer->address = *address;
    peer->sentinel = sentinel;
    peer->server = xf_client_add(topology->settings->client, address,
                                 sentinel ? &xf_sentinel_protocol : &xf_server_protocol, peer);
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
        peer = new_peer(topology, address, sentinel);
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
            xf_alloc_zeroed(&topology->settings->net.allocator, XF_SLOTS * sizeof(xf_slot_owner));
    topology->clustered = true;
    pthread_mutex_unlock(&topology->mutex);
    return topology->slots;
}

xf_peer *xf_topology_route(xf_topology *topology, const xf_text *key) {
    xf_slot_owner *slots = topology->slots;
    xf_peer *owner = slots ? slots[key ? xf_slot_of(topology->settings->prefix, *key) : 0] : NULL;
    return owner ? owner : topology->primary;
}

static void note_keeper(xf_topology *topology) {
    const xf_peer *keeper = xf_topology_route(topology, NULL);
    topology->time->keeper = keeper ? keeper->server : NULL;
}

static void assign(xf_topology *topology, xf_slot_owner *route, xf_peer *owner) {
    if (atomic_exchange(route, owner) != owner)
        topology->changes++;
}

xf_peer *xf_topology_follow(xf_topology *topology, const xf_redirect *redirect) {
    xf_peer *peer = peer_at(topology, &redirect->to, false);
    xf_slot_owner *slots = ensure_slots(topology);
    if (peer && slots && redirect->lasting) {
        assign(topology, &slots[redirect->slot], peer);
        note_keeper(topology);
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
            assign(topology, &slots[range.first], master);
        element = xf_reply_after(element);
    }
    for (xf_peer *peer = topology->servers; peer && learnt > 0; peer = peer->next)
        peer->master = owns_slots(slots, peer);
    return learnt > 0;
}

/* The URL's address led to a cluster once, and now leads to a server of its own. */
static void forget_cluster(xf_topology *topology) {
    pthread_mutex_lock(&topology->mutex);
    topology->clustered = false;
    topology->contact = topology->sole;
    pthread_mutex_unlock(&topology->mutex);
    xf_slot_owner *slots = topology->slots;
    for (size_t slot = 0; slots && slot < XF_SLOTS; slot++)
        assign(topology, &slots[slot], NULL);
    for (xf_peer *peer = topology->servers; peer; peer = peer->next)
        peer->master = peer == topology->sole;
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
        topology->changes++;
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
    bool sole = survey->asked == topology->sole && reply->type == XF_REPLY_ERROR;
    if (sole && topology->clustered &&
        xf_text_has(xf_reply_text(reply), "cluster support disabled"))
        forget_cluster(topology);
    survey->answered =
        (sole && !topology->clustered) || learn_slots(topology, reply, &survey->asked->address);
    if (survey->answered)
        topology->primary = survey->asked;
    else
        xf_peer_report(survey->asked, "the server gives no map of a cluster", reply);
}

static void write_survey(xf_pipeline *pipeline, xf_exchange *exchange) {
    const xf_peer *peer = pipeline->owner;
    xf_stream *stream = &pipeline->stream;
    if (peer->sentinel) {
        xf_resp_begin(stream, "SENTINEL get-master-addr-by-name", 3);
        xf_resp_text(stream, peer->settings->url.master);
    } else {
        xf_resp_begin(stream, "CLUSTER SLOTS", 2);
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
        note_keeper(topology);
        topology->surveyed(topology->surveyed_arg);
    } else {
        survey->asked = next_peer(topology, survey->asked);
        exchange->server = survey->asked->server;
        if (survey->asked != survey->first && ending != XF_ENDED_LATE)
            return XF_RESEND;
    }
    if (survey == &topology->survey)
        xf_client_resume(topology->settings->client, end_survey(topology, ending));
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
    xf_client *client = topology->settings->client;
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
    if (!by_sentinel(topology) && !topology->clustered)
        return false;
    pthread_mutex_lock(&topology->mutex);
    bool claimed = claim_survey(topology, suspect);
    bool kept = command && topology->surveying;
    if (kept) {
        command->server = NULL;
        command->next = topology->kept;
        topology->kept = command;
    }
    pthread_mutex_unlock(&topology->mutex);
    if (claimed)
        xf_client_submit(topology->settings->client, &topology->survey.exchange);
    return kept;
}

bool xf_topology_confirm(xf_topology *topology) {
    xf_survey survey;
    pthread_mutex_lock(&topology->mutex);
    set_up(&survey, topology);
    pthread_mutex_unlock(&topology->mutex);
    xf_client_perform(topology->settings->client, &survey.exchange);
    const xf_slot_owner *slots = topology->slots;
    return survey.answered && (!topology->clustered || (slots && !owns_slots(slots, NULL)));
}

/* ---- Life cycle ---- */

bool xf_topology_init(xf_topology *topology, const xf_redis_settings *settings,
                      xf_timekeeping *time) {
    const xf_url *url = &settings->url;
    topology->settings = settings;
    topology->time = time;
    topology->clustered = url->mode == XF_REDIS_CLUSTER;
    pthread_mutex_init(&topology->mutex, NULL);
    for (size_t i = url->host_count; i-- > 0;) {
        topology->contact = peer_at(topology, &url->hosts[i], by_sentinel(topology));
        if (!topology->contact)
            return false;
    }
    if (url->mode == XF_REDIS_SINGLE) {
        topology->sole = topology->contact;
        topology->sole->sole = true;
        topology->sole->master = true;
        topology->primary = topology->sole;
        note_keeper(topology);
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
    if (!topology->settings)
        return;
    free_peers(topology->servers);
    free_peers(topology->sentinels);
    xf_free(&topology->settings->net.allocator, (void *)topology->slots);
    pthread_mutex_destroy(&topology->mutex);
}

void xf_topology_after_fork(xf_topology *topology) {
    pthread_mutex_init(&topology->mutex, NULL);
    topology->surveying = false;
    topology->kept = NULL;
}

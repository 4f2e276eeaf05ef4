#include "engine/flight.h"

#include "engine/result.h"

static xf_request *waiter_of(xf_link *link) {
    return XF_CONTAINER(link, xf_request, waiter_link);
}

static xf_request *listed_after(const xf_busy_key *entry, const xf_link *link) {
    return link->next != &entry->flights ? XF_CONTAINER(link->next, xf_request, flight.link) : NULL;
}

static xf_request *first_listed(const xf_busy_key *entry) {
    return entry ? listed_after(entry, &entry->flights) : NULL;
}

static xf_busy_key *entry_of(const xf_request *request) {
    const xf_key_user *user = &request->op.access.user;
    return user->entry ? user->entry : xf_busy_find(request->shard, &user->room.node);
}

#define EACH_LISTED(peer, key)                                                                     \
    for (xf_request * (peer) = first_listed(key); (peer);                                          \
         (peer) = listed_after((peer)->op.access.user.entry, &(peer)->flight.link))

/* The listed requests with the key of `request`, which may itself be among them. */
#define EACH_PEER(peer, request) EACH_LISTED (peer, entry_of(request))

static void relist(xf_request *request) {
    xf_key_user *user = &request->op.access.user;
    bool wanted = request->flight.phase != XF_NO_FLIGHT || request->reserved;
    if (wanted && !request->listed) {
        xf_list_append(&xf_key_use(user)->flights, &request->flight.link);
    } else if (!wanted && request->listed) {
        xf_list_remove(&request->flight.link);
        xf_key_leave(user);
    }
    request->listed = wanted;
}

static void wake(xf_request *request) {
    request->caller->wake(request->caller, request);
}

static void look_again(xf_request *request) {
    request->look_again = true;
    wake(request);
}

static void lose_lease(xf_lease *lease);

/* ---- Joining and leaving ---- */

xf_request *xf_flight_find(xf_request *request) {
    EACH_PEER (peer, request) {
        request->saw_overrun |= xf_flight_check_time(peer, request->now.steady_ns);
        if (peer->flight.phase == XF_OPEN)
            return peer;
    }
    return NULL;
}

void xf_flight_lead(xf_request *request) {
    request->flight.phase = request->op.grant.shared ? XF_OPEN : XF_PRIVATE;
    request->flight.started = 0;
    request->flight.inherited_status = XFETCH_OK;
    request->op.grant.lease.lost = lose_lease;
    relist(request);
}

void xf_flight_join(xf_request *request, xf_request *leader) {
    request->leader = leader;
    xf_list_append(&leader->flight.waiters, &request->waiter_link);
    if (leader->wait.claims_turn && leader->state != XF_RUNNING)
        xf_turn_add_call(&leader->engine->limits, &leader->caller->turn);
    if (leader->state == XF_POLLING && !leader->wait.poll.eager)
        look_again(leader);
}

void xf_flight_leave(xf_request *request) {
    request->leader = NULL;
    xf_list_remove(&request->waiter_link);
}

void xf_flight_begin_job(xf_request *leader) {
    leader->state = XF_RUNNING;
    leader->flight.started = xf_next_in_sequence(leader);
    leader->flight.takeover_ns = xf_after_ms(leader->now.steady_ns, xf_hold_ms(leader->policy));
    leader->reserved = false;
    leader->reports = !leader->caller->has_reporter;
    leader->caller->has_reporter = true;
    xf_request_begin_job(leader);
    xf_lane_add(&leader->engine->lane[leader->lane].recomputes, leader->lane, 1);
}

void xf_flight_wake_nested(xf_request *leader) {
    XF_LIST_EACH (link, &leader->flight.waiters)
        if (waiter_of(link)->caller->turn.nested)
            wake(waiter_of(link));
}

static void dismiss(xf_request *waiter) {
    xf_flight_leave(waiter);
    wake(waiter);
}

static void dismiss_all(xf_request *leader) {
    while (!xf_list_empty(&leader->flight.waiters))
        dismiss(waiter_of(leader->flight.waiters.next));
}

void xf_flight_abandon(xf_request *leader) {
    dismiss_all(leader);
    leader->flight.phase = XF_NO_FLIGHT;
    relist(leader);
}

/* ---- Landing ---- */

/* Rule 4. A value is only known to be current as of the request that vouched for it, so it is no
 * answer to a get that began later. A refresh wants more: a recompute that began later, or the
 * backoff that it would meet itself. */
static bool accepts(const xf_request *waiter, const xf_request *leader, uint64_t stamp) {
    if (waiter->kind == XF_REFRESH) {
        bool met_backoff = leader->flight.started == 0 && leader->outcome.status != XFETCH_OK;
        return waiter->began < (met_backoff ? stamp : leader->flight.started);
    }
    if (leader->outcome.status != XFETCH_OK)
        return true;
    const xf_view *view = &leader->outcome.view;
    if (waiter->kind == XF_GET && waiter->policy->type && !xf_record_not_found(view->header) &&
        !xf_view_pointer(view, waiter->policy->type))
        return false; /* It reads the record for itself, and decodes it. */
    bool was_found = leader->flight.started == 0;
    if (was_found && ((leader->op.read.from_copy && waiter->op.read.copies == XF_NO_COPIES) ||
                      waiter->asked_ns >= xf_too_old_ns(waiter->policy, &leader->outcome.view)))
        return false;
    return waiter->began < stamp;
}

/* Without memory to share the record, the waiter reads it for itself. */
static void relay(xf_request *waiter, xf_request *leader) {
    xf_outcome *from = &leader->outcome, *to = &waiter->outcome;
    if (from->status != XFETCH_OK ||
        xf_view_share(&leader->job.allocator, &from->view, &to->view)) {
        waiter->answered = true;
        to->status = from->status;
        to->error = from->error;
        to->stored = from->stored;
        to->lineage = from->lineage;
        to->final = from->final;
        to->late = from->late;
        if (from->error != 0)
            memcpy(waiter->job.message, leader->job.message, strlen(leader->job.message) + 1);
    }
    dismiss(waiter);
}

static void offer(xf_request *leader, const xf_flight *flight, uint64_t stamp) {
    for (xf_link *link = flight->waiters.next, *next; link != &flight->waiters; link = next) {
        next = link->next;
        if (accepts(waiter_of(link), leader, stamp))
            relay(waiter_of(link), leader);
    }
}

/* A get that has taken a key over is still a waiter while it has no permit or no lease. */
static bool leads_and_waits(const xf_request *request) {
    return request->kind == XF_GET && !request->answered &&
           (request->state == XF_QUEUED || request->state == XF_POLLING);
}

void xf_flight_land(xf_request *leader, uint64_t stamp) {
    const xf_outcome *outcome = &leader->outcome;
    offer(leader, &leader->flight, stamp);
    if (leader->op.grant.shared)
        EACH_PEER (peer, leader) {
            if (peer == leader)
                continue;
            /* Waiters that have moved to another flight are still owed any value that is good for
             * them. A failure that comes so late only stops them from moving a second time. */
            if (outcome->status == XFETCH_OK) {
                offer(leader, &peer->flight, stamp);
                if (leads_and_waits(peer) && accepts(peer, leader, stamp))
                    relay(peer, leader);
            } else if (leader->flight.phase == XF_OVERRUN && peer->flight.phase == XF_OPEN) {
                peer->flight.inherited_status = outcome->status;
                peer->flight.inherited_error = outcome->error;
                peer->flight.inherited_final = outcome->final;
            }
        }
    xf_flight_abandon(leader);
}

/* ---- Losing the key ---- */

static void lose_key(xf_request *leader, xf_flight_phase phase) {
    xf_flight *flight = &leader->flight;
    flight->phase = phase;
    if (leader->state == XF_RUNNING && leader->caller->kind == XF_ON_WORKER && !flight->stuck) {
        flight->stuck = true;
        atomic_fetch_add(&leader->engine->stuck_jobs, 1);
    }
}

bool xf_key_is_stuck(const xf_request *request) {
    const xf_engine *engine = request->engine;
    uint64_t limit = xf_max(engine->store.env.config.workers / 2, 1), on_workers = 0;
    bool stuck = false;
    EACH_PEER (peer, request) {
        stuck |= peer->flight.stuck;
        /* One whose acquire was crossed by a write is not stuck, and yet others do not join it. */
        on_workers += peer->caller->kind == XF_ON_WORKER && peer->flight.phase != XF_NO_FLIGHT &&
                      peer->flight.phase != XF_OPEN && peer->state != XF_COMMITTING;
    }
    return on_workers >= limit || (stuck && atomic_load(&engine->stuck_jobs) >= limit);
}

/* The limits hear of it at once, since the callback may never return. Returns false when it has
 * been counted before. */
static bool count_overrun(xf_request *leader, uint64_t now_ns) {
    if (leader->outcome.late)
        return false;
    leader->outcome.late = true;
    XF_COUNT(xf_env_of(leader->engine), overruns);
    uint64_t job_ns = xf_span(leader->job_began.steady_ns, now_ns);
    if (leader->reports)
        xf_limits_note(&leader->engine->limits, &leader->caller->turn,
                       &(xf_news){leader->policy->origin,
                                  leader->op.access.key.hash,
                                  XF_FAILED,
                                  job_ns,
                                  1,
                                  {now_ns, leader->job_began.record_ns + job_ns}});
    return true;
}

static void pass_on_inherited_failure(const xf_flight *flight) {
    XF_LIST_EACH (link, &flight->waiters) {
        xf_request *waiter = waiter_of(link);
        if (waiter->kind == XF_REFRESH)
            continue;
        waiter->answered = true;
        waiter->outcome.status = flight->inherited_status;
        waiter->outcome.error = flight->inherited_error;
        waiter->outcome.final = flight->inherited_final;
        waiter->job.message[0] = 0;
    }
}

bool xf_flight_check_time(xf_request *leader, uint64_t now_ns) {
    xf_flight *flight = &leader->flight;
    if (leader->state != XF_RUNNING || now_ns < flight->takeover_ns)
        return false;
    if (flight->phase != XF_REVOKED)
        lose_key(leader, XF_OVERRUN);
    if (flight->inherited_status != XFETCH_OK)
        pass_on_inherited_failure(flight);
    dismiss_all(leader);
    return count_overrun(leader, now_ns);
}

bool xf_flight_end_job(xf_request *leader) {
    if (leader->flight.stuck)
        atomic_fetch_sub(&leader->engine->stuck_jobs, 1);
    leader->flight.stuck = false;
    if (leader->now.steady_ns >= leader->job.deadline_ns)
        leader->saw_overrun = count_overrun(leader, leader->now.steady_ns);
    return leader->outcome.late;
}

/* A waiter that the doomed result is good for stays, so that it cannot be starved by further
 * writes. The others would only be turned away at the end, so they start again at once. */
static void revoke(xf_request *leader, bool may_have_value) {
    xf_flight *flight = &leader->flight;
    /* A write that crosses an acquire either revokes its token or comes before it. Only the store
     * knows which, so the commit is left to say. */
    if (leader->state == XF_QUEUED || leader->state == XF_POLLING)
        look_again(leader);
    else if (leader->state == XF_ACQUIRING || leader->state == XF_PLACING)
        flight->phase = XF_PRIVATE;
    else if (flight->phase != XF_NO_FLIGHT) /* or it is only reserved, and may have waiters */
        lose_key(leader, XF_REVOKED);
    for (xf_link *link = flight->waiters.next, *next; link != &flight->waiters; link = next) {
        next = link->next;
        if (leader->state == XF_RUNNING && waiter_of(link)->began >= flight->started)
            dismiss(waiter_of(link));
        else if (may_have_value)
            look_again(waiter_of(link));
    }
}

void xf_flights_revoke(const xf_request *mutator) {
    EACH_PEER (peer, mutator)
        revoke(peer, mutator->op.read.write.mutation == XF_MUTATE_SET);
}

static void lose_lease(xf_lease *lease) {
    xf_request *leader = XF_CONTAINER(lease, xf_request, op.grant.lease);
    xf_lock(&leader->shard->mutex);
    if (leader->state == XF_RUNNING && leader->flight.phase != XF_OVERRUN)
        revoke(leader, true);
    xf_unlock(&leader->shard->mutex);
}

/* ---- Reservations and cycles ---- */

bool xf_is_reserved(const xf_request *request) {
    EACH_PEER (peer, request)
        if (peer->reserved)
            return true;
    return false;
}

/* One that is waiting may be on a flight whose result is too old for later callers. */
xf_request *xf_find_detached(const xf_request *request) {
    EACH_PEER (peer, request)
        if (peer->reserved && peer->detached && peer->state != XF_WAITING)
            return peer;
    return NULL;
}

/* The get joins under the same mutex, or the work could be over before it began to wait. */
bool xf_reserve(xf_request *request, xf_request *get) {
    xf_lock(&request->shard->mutex);
    request->detached = get->state == XF_DETACHING;
    request->replaces_id = get->replaces_id;
    xf_request *earlier = request->detached ? xf_find_detached(request) : NULL;
    bool reserved = request->detached ? !earlier : !xf_is_reserved(request);
    request->reserved = reserved;
    relist(request);
    if (request->detached) {
        get->state = XF_WAITING;
        xf_flight_join(get, earlier ? earlier : request);
    }
    xf_unlock(&request->shard->mutex);
    return reserved;
}

XF_NOINLINE bool xf_is_recomputing(const xf_caller *caller, const xf_request *request) {
    bool found = false;
    xf_lock(&request->shard->mutex);
    EACH_PEER (peer, request)
        found |= peer->caller == caller && peer->state == XF_RUNNING;
    xf_unlock(&request->shard->mutex);
    return found;
}

uint64_t xf_running_since_ns(xf_engine *engine, xf_key key) {
    xf_shard *shard = xf_shard_of(&engine->store.busy, key.hash);
    xf_node like = xf_key_node(key);
    uint64_t began_ns = XF_NEVER;
    xf_lock(&shard->mutex);
    EACH_LISTED (peer, xf_busy_find(shard, &like))
        if (peer->state == XF_RUNNING && peer->flight.phase <= XF_PRIVATE)
            began_ns = xf_min(began_ns, peer->job_began.steady_ns);
    xf_unlock(&shard->mutex);
    return began_ns;
}

/* ---- Word from outside ---- */

void xf_each_listed(xf_engine *engine, void (*visit)(xf_request *request, void *arg), void *arg) {
    xf_shard *shards = engine->store.busy.shards;
    for (xf_shard *shard = shards; shard < shards + XF_SHARDS; shard++) {
        xf_lock(&shard->mutex);
        for (xf_node *node = NULL; (node = xf_table_next(&shard->keys, node));)
            EACH_LISTED (peer, XF_CONTAINER(node, xf_busy_key, node))
                visit(peer, arg);
        xf_unlock(&shard->mutex);
    }
}

/* A hint that crosses an acquire is kept, since the answer on its way may be out of date. */
static void hint(xf_request *leader, void *unused) {
    (void)unused;
    if (leader->state == XF_POLLING)
        look_again(leader);
    else if (leader->state == XF_ACQUIRING)
        leader->look_again = true;
}

void xf_flights_wake(const xfetch_host *host, const void *key, size_t key_size) {
    xf_engine *engine = XF_CONTAINER(host, xf_engine, store.host);
    if (!key) {
        xf_each_listed(engine, hint, NULL);
        return;
    }
    xf_node like = xf_key_node(xf_key_of(xf_env_of(engine), key, key_size));
    xf_shard *shard = xf_shard_of(&engine->store.busy, like.hash);
    xf_lock(&shard->mutex);
    EACH_LISTED (peer, xf_busy_find(shard, &like))
        hint(peer, NULL);
    xf_unlock(&shard->mutex);
}

static void revoke_for_clear(xf_request *request, void *unused) {
    (void)unused;
    revoke(request, false);
}

void xf_flights_revoke_all(xf_engine *engine) {
    xf_each_listed(engine, revoke_for_clear, NULL);
}

static void wake_with_waiters(xf_request *leader, void *unused) {
    (void)unused;
    wake(leader);
    XF_LIST_EACH (link, &leader->flight.waiters)
        wake(waiter_of(link));
}

void xf_flights_close(xf_engine *engine) {
    atomic_store(&engine->closing, true);
    xf_each_listed(engine, wake_with_waiters, NULL);
}

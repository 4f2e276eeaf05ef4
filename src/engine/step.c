/* The protocol. A request is in one of these states, named for what it is waiting to hear:
 *
 * | State      | It waits for             | It holds              | Next                       |
 * |------------|--------------------------|-----------------------|----------------------------|
 * | STARTING   | its first step, a worker |                       | READING, MUTATING          |
 * | READING    | the store's read         |                       | WAITING, QUEUED, ACQUIRING |
 * | DETACHING  | its caller, for a worker |                       | WAITING                    |
 * | WAITING    | another request's flight | a link in its list    | READING, ACQUIRING         |
 * | QUEUED     | its turn                 | a flight              | ACQUIRING                  |
 * | ACQUIRING  | the store's acquire      | a flight, a turn      | RUNNING, POLLING, PLACING  |
 * | POLLING    | another process's lease  | a flight              | QUEUED, ACQUIRING          |
 * | PLACING    | a first try for a place  | a flight, a token     | RUNNING, COMMITTING        |
 * | RUNNING    | its callback             | those two, a turn     | COMMITTING                 |
 * | COMMITTING | the store's commit       | a flight, a token     | QUEUED, if it had no turn  |
 * | MUTATING   | the store's write        |                       |                            |
 *
 * A turn is the right to run a callback under the limits on its origin: see limits/limits.h.
 * Any state but RUNNING may lead to FINISHED, which holds nothing. invariants.h checks all this.
 *
 * The rules, which docs/architecture.md explains:
 *
 * 1. An acquire looks at the key again, atomically with taking its token.
 * 2. Every grant ends in one commit, which checks the token. An unknown outcome is a refusal.
 * 3. A write revokes the key's token and its flights, and later callers start afresh.
 * 4. A waiter accepts a value only if its get began before the request that vouches for the value
 *    was sent. A refused result is vouched for by the start of its callback.
 * 5. A leader that gives up, or overruns, hands the key on. A failure is shared, however late.
 * 6. No wait ends in a timeout without another look at the key.
 *
 * lone.c has the two steps that a plain miss in memory takes. This file reads from the bottom up.
 * Every function runs under the shard's mutex, and returns the caller's next action. */
#include "engine/step.h"

#include "engine/decode.h"
#include "engine/flight.h"
#include "engine/invariants.h"
#include "engine/lone.h"
#include "engine/outcome.h"
#include "engine/polls.h"
#include "engine/result.h"

enum {
    PATIENCE_MS = 500, /* for a lease that keeps changing hands */
    /* Under a fleet's limit, a get in line reads its key at half the time waited, within these. */
    REREAD_MIN_MS = 20,
    REREAD_MAX_MS = 210,
    STUCK_RETRY_MS = 100
};

static xf_action start(xf_request *request);
static xf_action acquire(xf_request *request);
static xf_action back_off(xf_request *request);

static xf_action ask(xf_request *request, xf_state state, xf_action action) {
    request->state = state;
    return action;
}

/* A read or an acquire is given up when its caller has left, or has no time left to wait. A commit
 * or a write goes out whatever happens. */
static xf_action ask_store(xf_request *request, xf_state state, xf_action action) {
    xf_access *access = &request->op.access;
    uint64_t left_ms = xf_span(xf_waited_ms(request), request->policy->wait_ms);
    access->cancelled = action == XF_READ || action == XF_ACQUIRE ? &request->cancelled : NULL;
    access->give_up_ns = xf_after_ms(request->now.steady_ns, xf_max(left_ms, XF_LEAST_QUEUEING_MS));
    return ask(request, state, action);
}

static bool has_fresh(const xf_request *request) {
    return xf_is_fresh(request, &request->op.read.view);
}

static bool can_serve(const xf_request *request) {
    return request->kind == XF_GET && (!request->needs_fresh || has_fresh(request)) &&
           xf_servable(request->policy, &request->op.read.view, request->now.record_ns);
}

/* Whether nobody would miss this recompute if another were already under way. */
static bool is_optional(const xf_request *request) {
    return request->kind == XF_BACKGROUND || request->kind == XF_SCHEDULED;
}

static xf_action start_again(xf_request *request) {
    xf_let_go(request);
    return start(request);
}

static xf_action start_later(xf_request *request, uint64_t at_ns) {
    xf_let_go(request);
    request->wait.wake_ns = at_ns;
    return ask(request, XF_STARTING, XF_PARK);
}

static xf_action postpone(xf_request *request) {
    request->caller->postponed = true;
    return start_later(request, XF_NEVER);
}

/* ---- Committing ---- */

/* One that got no turn keeps its flight and its rank in line, unless a write has come meanwhile. */
static xf_action after_giving_token_back(xf_request *request) {
    if (request->caller->yielding)
        return postpone(request);
    bool intact = request->flight.phase == (request->op.grant.shared ? XF_OPEN : XF_PRIVATE);
    return request->wait.claims_turn && intact ? acquire(request) : start_again(request);
}

static xf_action after_commit(xf_request *request) {
    xf_grant *grant = &request->op.grant;
    xf_outcome *outcome = &request->outcome;
    if (xf_is_interruption(outcome->status))
        return xf_finish_failed(request, outcome->status);
    if (request->flight.started == 0)
        return after_giving_token_back(request);

    bool vouched = grant->held && grant->commit != XFETCH_COMMIT_KEEP;
    outcome->stored = request->op.access.status;
    outcome->discarded = outcome->status == XFETCH_OK && !vouched && outcome->stored == XFETCH_OK;
    if (outcome->discarded)
        XF_COUNT(xf_env_of(request->engine), discarded);
    if (grant->commit == XFETCH_COMMIT_FAILURE)
        outcome->backoff_ms = grant->failure.backoff_ms;
    if (!vouched)
        xf_tags_taint(grant->tags, XF_TAINT_DISCARDED);
    if (outcome->status == XFETCH_OK)
        outcome->lineage = grant->tags->lineage;
    xf_view_move(&outcome->view, &grant->result);

    xf_flight_land(request,
                   vouched && !grant->doubted ? request->flight.sent : request->flight.started);
    return outcome->status == XFETCH_OK ? xf_finish(request, XFETCH_FROM_RECOMPUTE)
                                        : xf_finish_failed(request, outcome->status);
}

/* Rule 2: even with nothing to store. */
static xf_action commit(xf_request *request) {
    request->flight.sent = xf_next_in_sequence(request);
    return ask_store(request, XF_COMMITTING, XF_COMMIT);
}

static xf_action give_token_back(xf_request *request) {
    request->op.grant.commit = XFETCH_COMMIT_KEEP;
    return commit(request);
}

/* ---- Running ---- */

static bool starts_backoff(const xf_request *request) {
    xfetch_status status = request->outcome.status;
    if (status == XFETCH_NO_MEMORY || xf_is_interruption(status) || !request->op.grant.shared)
        return false;
    uint64_t pause_ms = request->job.retry_after_ms;
    return (pause_ms == XFETCH_AUTO ? request->policy->backoff_ms : pause_ms) > 0;
}

static xf_action commit_failure(xf_request *request) {
    xf_failure *failure = &request->op.grant.failure;
    failure->error = request->outcome.error;
    failure->count = (unsigned)xf_min(failure->count + 1, XF_MOST_FAILURES);
    failure->backoff_ms = request->job.retry_after_ms == XFETCH_AUTO
                              ? xf_backoff_ms(request->policy, failure->count)
                              : request->job.retry_after_ms;
    failure->keep_ms = xf_failure_memory_ms(request->policy);
    request->op.grant.commit = XFETCH_COMMIT_FAILURE;
    return commit(request);
}

static xf_action after_run(xf_request *request) {
    xf_count_job(request);
    request->op.grant.late = xf_flight_end_job(request);
    xf_report_job(request);
    xf_drop_turn(request);
    if (request->flight.phase == XF_REVOKED)
        return give_token_back(request);
    if (request->outcome.status == XFETCH_OK)
        return request->op.grant.late ? give_token_back(request) : commit(request);
    return starts_backoff(request) ? commit_failure(request) : give_token_back(request);
}

static XF_NOINLINE xf_admission ask_limits(xf_request *request, xf_wish *wish) {
    wish->origin = request->policy->origin;
    wish->now = request->now;
    wish->since_ns = xf_request_waited(request) ? request->wait.since_ns : request->now.steady_ns;
    wish->needed = request->detached || !(is_optional(request) || can_serve(request) ||
                                          request->caller->kind == XF_ON_WORKER);
    wish->failure = &request->op.grant.failure;
    bool first = !request->wait.claims_turn;
    xf_limits *limits = &request->engine->limits;
    xf_turn *turn = &request->caller->turn;
    xf_admission admission = xf_turn_ask(limits, turn, wish, &request->wait.claims_turn);
    if (first && request->wait.claims_turn)
        XF_LIST_EACH (link, &request->flight.waiters)
            xf_turn_add_call(limits, turn);
    return admission;
}

static XF_ALWAYS_INLINE bool is_limited(xf_request *request) {
    return request->wait.claims_turn ||
           xf_limits_apply(&request->engine->limits, request->policy->origin);
}

/* The place comes after the token, so that a caller who waits for another's recompute takes none.
 * But nobody stands in line with a token: the holder of a place might need that very key. */
static xf_action run(xf_request *request) {
    request->outcome.status = xf_interruption(request);
    if (request->outcome.status != XFETCH_OK || request->caller->yielding)
        return give_token_back(request);
    /* A batch has one callback for all its jobs, so once that is admitted none of them waits. */
    if (is_limited(request) && !request->caller->has_reporter) {
        xf_wish wish = {.has_token = true};
        xf_admission admission = ask_limits(request, &wish);
        if (admission > XF_ASKING)
            return give_token_back(request);
        if (admission == XF_ASKING) {
            request->wait.wake_ns = wish.patience_ns;
            return ask(request, XF_PLACING, XF_PARK);
        }
    }
    xf_stop_polling(request);
    xf_waiter_leave(request);
    if (has_fresh(request))
        XF_COUNT(xf_env_of(request->engine), early_refreshes);
    xf_flight_begin_job(request);
    return XF_RUN;
}

/* ---- Waiting ---- */

static xf_action refuse(xf_request *request, xfetch_status status) {
    if (status == XFETCH_TIMEOUT)
        XF_COUNT(xf_env_of(request->engine), timeouts);
    else
        XF_COUNT(xf_env_of(request->engine), refusals);
    return xf_finish_failed(request, status);
}

static xf_action reread(xf_request *request, xf_state state) {
    request->look_again = false;
    request->wait.rereading = true;
    return ask_store(request, state, XF_READ);
}

/* Parks until `until_ns`, if the request needs to, may, and has time left. Rule 5: a leader that
 * stops here abandons its flight. */
static xf_action park(xf_request *request, xf_state state, uint64_t until_ns) {
    xf_wait *wait = &request->wait;
    bool optional = is_optional(request);
    if (can_serve(request))
        return xf_finish_with_read(request);
    if (optional && state != XF_QUEUED && !(request->detached && state == XF_POLLING))
        return xf_finish_failed(request, XFETCH_BUSY);
    /* The probe of a dead origin would hold up every thread that came for its key. */
    if (state != XF_QUEUED &&
        xf_limits_dead(&request->engine->limits, request->policy->origin, request->now.steady_ns))
        return refuse(request, XFETCH_OVERLOADED);
    if (request->policy->wait_ms == 0)
        return refuse(request, XFETCH_BUSY);
    if (!optional && !xf_waiter_enter(request))
        return refuse(request, XFETCH_OVERLOADED);
    if (!xf_request_waited(request)) {
        wait->since_ns = request->now.steady_ns;
        if (!optional)
            XF_COUNT(xf_env_of(request->engine), waits);
    }

    /* Rule 6. A poller's acquire has just looked, and a refresh has no use for what is there. */
    uint64_t deadline_ns = xf_after_ms(wait->since_ns, request->policy->wait_ms);
    bool may_look = state != XF_POLLING && request->kind == XF_GET;
    if (request->now.steady_ns >= deadline_ns) {
        if (!may_look || wait->looked_last)
            return refuse(request, XFETCH_TIMEOUT);
        wait->looked_last = true;
        return reread(request, state);
    }
    if (may_look && request->look_again)
        return reread(request, state);
    wait->wake_ns = xf_min(until_ns, deadline_ns);
    return ask(request, state, XF_PARK);
}

/* Waiters enforce the leader's time limit. A callback that has yet to start cannot overrun any
 * sooner than one that starts now. */
static xf_action park_on_flight(xf_request *request) {
    const xf_request *leader = request->leader;
    return park(request, XF_WAITING,
                leader->state == XF_RUNNING
                    ? leader->flight.takeover_ns
                    : xf_after_ms(request->now.steady_ns, xf_hold_ms(leader->policy)));
}

/* ---- Acquiring ---- */

/* It looks at the key once more before it is refused, unless it has only just come. */
static xf_action refuse_turn(xf_request *request) {
    if (can_serve(request))
        return xf_finish_with_read(request);
    if (request->detached) { /* Its waiters would only start another like it. */
        request->outcome.status = XFETCH_OVERLOADED;
        xf_flight_land(request, request->flight.sent);
    }
    if (request->kind != XF_GET || request->detached || !xf_request_waited(request) ||
        request->wait.looked_for_turn)
        return refuse(request, XFETCH_OVERLOADED);
    request->wait.looked_for_turn = true;
    return reread(request, XF_QUEUED);
}

/* Another process may store the value meanwhile, and nobody would say so. */
static xf_action wait_for_turn(xf_request *request, const xf_wish *wish) {
    xf_wait *wait = &request->wait;
    xf_flight_wake_nested(request);
    if (request->kind != XF_GET || !wish->scarce)
        return park(request, XF_QUEUED, wish->patience_ns);
    if (request->now.steady_ns >= wait->reread_ns) {
        uint64_t pause_ms = xf_min(xf_max(xf_waited_ms(request) / 2, REREAD_MIN_MS), REREAD_MAX_MS);
        request->look_again |= wait->reread_ns != 0;
        wait->reread_ns =
            xf_max(xf_next_poll_ns(request, false), xf_after_ms(request->now.steady_ns, pause_ms));
    }
    return park(request, XF_QUEUED, xf_min(wait->reread_ns, wish->patience_ns));
}

/* One that was waiting asks for its key even during a pause. The pause must not hide what became of
 * the key meanwhile, such as a new value or a final failure. */
static bool was_waiting(const xf_request *request) {
    return request->state == XF_POLLING || request->state == XF_QUEUED;
}

/* A caller stands in line before it takes the lease, so that nobody waits for one that waits. */
static xf_action acquire(xf_request *request) {
    xf_grant *grant = &request->op.grant;
    const xfetch_policy *policy = request->policy;
    if (xf_interruption(request) != XFETCH_OK)
        return start_again(request);
    if (request->caller->yielding)
        return postpone(request);
    request->flight.sent = xf_next_in_sequence(request); /* It vouches for a refusal too. */
    xf_wish wish = {0};
    xf_admission admission = is_limited(request) ? ask_limits(request, &wish) : XF_ADMITTED;
    if (XF_UNLIKELY(admission != XF_ADMITTED) && !(admission == XF_PAUSED && was_waiting(request)))
        return admission == XF_PAUSED    ? back_off(request)
               : admission == XF_REFUSED ? refuse_turn(request)
                                         : wait_for_turn(request, &wish);
    grant->waited = xf_request_waited(request);
    /* Under a fleet's limit a lease also changes hands when its holder finds no place, and a
     * recompute without a token would spend a scarce place on a result that is not stored. */
    grant->impatient = grant->waited && !wish.scarce &&
                       xf_waited_ms(request) >= xf_min(PATIENCE_MS, policy->wait_ms / 4);
    grant->rereads = xf_has_previous(request);
    grant->reread_failed |= !grant->rereads; /* A clock that is set back may revive the record. */
    grant->hold_ms = xf_hold_ms(policy);
    request->look_again = false;
    return ask_store(request, XF_ACQUIRING, XF_ACQUIRE);
}

/* Rule 4: the record is vouched for by the acquire that returned it. */
static xf_action found(xf_request *request) {
    const xf_view *view = &request->op.read.view; /* which is empty if it did not decode */
    if (!view->header || request->asked_ns >= xf_too_old_ns(request->policy, view)) {
        request->op.read.copies = XF_NO_COPIES; /* A kept result would be found again and again. */
        return acquire(request);
    }
    xf_take_read(request);
    xf_flight_land(request, request->flight.sent);
    return xf_finish(request, xf_request_waited(request) ? XFETCH_FROM_WAIT : XFETCH_FROM_CACHE);
}

static xf_action back_off(xf_request *request) {
    xf_outcome *outcome = &request->outcome;
    XF_COUNT(xf_env_of(request->engine), backoffs);
    outcome->status = XFETCH_RECOMPUTE_FAILED;
    outcome->error = request->op.grant.failure.error;
    outcome->backoff_ms = request->op.grant.failure.backoff_ms;
    outcome->final = request->op.grant.failure.final;
    xf_flight_land(request, request->flight.sent);
    return xf_finish_failed(request, outcome->status);
}

/* One leader polls for all of the process's waiters. */
static xf_action poll_later(xf_request *request, uint64_t by_ns) {
    if (xf_interruption(request) != XFETCH_OK)
        return start_again(request);
    if (request->flight.phase == XF_PRIVATE) { /* a write crossed the acquire */
        if (xf_flight_find(request))
            return start_again(request);
        request->flight.phase = XF_OPEN;
        request->look_again = true;
    }
    xf_drop_turn(request);
    uint64_t next_ns = xf_min(xf_next_poll_ns(request, request->op.grant.watched), by_ns);
    return park(request, XF_POLLING, request->look_again ? request->now.steady_ns : next_ns);
}

/* Rule 1. After waiting on another process, only another acquire says how that ended. */
static xf_action after_acquire(xf_request *request) {
    bool gave_up = atomic_load(&request->op.access.gave_up);
    if (gave_up && request->op.grant.answer == XF_GRANTED &&
        request->op.grant.token == XF_TOKEN_OUTAGE)
        return refuse(request, XFETCH_TIMEOUT); /* The server is busy, and not down. */
    if (request->wait.poll.unprompted)
        xf_share_news(request);
    switch (request->op.grant.answer) {
    case XF_GRANTED:
        return run(request);
    case XF_FOUND:
        return found(request);
    case XF_BACKOFF:
        return back_off(request);
    default:
        return poll_later(request, XF_NEVER);
    }
}

/* One that is woken for nothing may have become a scout or a sentry, which must not put off its
 * next poll. */
static xf_action after_poll(xf_request *request) {
    if (xf_poll_is_due(request) || xf_interruption(request) != XFETCH_OK)
        return acquire(request);
    return xf_is_promoted(request) ? poll_later(request, request->wait.wake_ns) : XF_PARK;
}

/* ---- Contending ---- */

static xf_action lead(xf_request *request) {
    /* A callback that hangs keeps its worker. More of them for that key would take all the rest. */
    if (request->caller->kind == XF_ON_WORKER && xf_key_is_stuck(request))
        return is_optional(request) && !request->detached
                   ? xf_finish_failed(request, XFETCH_BUSY)
                   : start_later(request, xf_after_ms(request->now.steady_ns, STUCK_RETRY_MS));
    xf_flight_lead(request);
    /* No flight was there to hear of a value stored since the read, so look before any queueing. */
    request->look_again = true;
    return acquire(request);
}

/* The turn that the flight is in line for may be the one that this request has borrowed. */
static xf_action wait_or_take_over(xf_request *request) {
    xf_request *leader = request->leader;
    if (!request->caller->turn.nested || leader->state != XF_QUEUED)
        return park_on_flight(request);
    xf_flight_leave(request);
    xf_flight_abandon(leader);
    leader->caller->wake(leader->caller, leader);
    return lead(request);
}

static xf_action take_answer(xf_request *request) {
    xfetch_status status = request->outcome.status;
    return status == XFETCH_OK ? xf_finish(request, XFETCH_FROM_WAIT)
                               : xf_finish_failed(request, status);
}

static xf_action after_queue(xf_request *request) {
    return request->flight.phase == XF_NO_FLIGHT ? start_again(request) : acquire(request);
}

static xf_action after_wait(xf_request *request) {
    if (request->leader)
        request->saw_overrun |= xf_flight_check_time(request->leader, request->now.steady_ns);
    if (request->answered)
        return take_answer(request);
    if (!request->leader || xf_interruption(request) != XFETCH_OK)
        return start_again(request);
    return wait_or_take_over(request);
}

static xf_action serve_and_refresh_later(xf_request *request) {
    if (xf_is_backing_off(&request->op.grant, request->now))
        return back_off(request);
    request->outcome.wants_refresh =
        !xf_is_reserved(request) && !xf_flight_find(request) &&
        (request->caller->kind == XF_ON_LOOP || !xf_key_is_stuck(request));
    request->replaces_id = xf_view_id(&request->op.read.view);
    return xf_finish_with_read(request);
}

/* Whether its recomputes are for another request to do. One that is made from a callback has that
 * one's turn and its rules for nested gets, which a worker would not. */
static bool detaches(const xf_request *request) {
    return request->policy->strategy & XFETCH_DETACH && !request->detached &&
           !is_optional(request) && request->caller->kind != XF_ON_WORKER && !request->needs_fresh;
}

static xf_action detach(xf_request *request) {
    request->outcome.wants_refresh = true;
    request->replaces_id = xf_view_id(&request->op.read.view);
    return ask(request, XF_DETACHING, XF_DETACH);
}

/* A request that did get a worker is waiting by now. */
static xf_action after_detaching(xf_request *request) {
    request->outcome.wants_refresh = false;
    xfetch_status status = xf_interruption(request);
    return xf_finish_failed(request, status != XFETCH_OK ? status : XFETCH_OVERLOADED);
}

static xf_action contend(xf_request *request) {
    if (xf_interruption(request) != XFETCH_OK)
        return xf_finish_failed(request, xf_interruption(request));
    if (xf_name_is_too_long(request->policy->origin)) {
        request->outcome.status = XFETCH_TOO_LARGE;
        return xf_finish(request, XFETCH_FROM_NONE);
    }
    if (request->in_cycle)
        return request->kind == XF_GET && has_fresh(request)
                   ? xf_finish_with_read(request)
                   : xf_finish_failed(request, XFETCH_CYCLE);
    if ((xf_in_background(request->engine, request->policy) || detaches(request)) &&
        can_serve(request))
        return serve_and_refresh_later(request);

    bool takes_turns = request->op.grant.shared || detaches(request);
    xf_request *leader = takes_turns ? xf_flight_find(request) : NULL;
    if (!leader && !detaches(request))
        return lead(request);
    if (!leader && !(leader = xf_find_detached(request)))
        return detach(request);
    xf_flight_join(request, leader);
    return wait_or_take_over(request);
}

/* ---- Reading ---- */

/* Whether a fresh record is to be replaced all the same. A get draws once at most. */
static bool wants_newer(const xf_request *request) {
    const xf_view *view = &request->op.read.view;
    uint64_t now_ns = request->now.record_ns;
    switch (request->kind) {
    case XF_GET:
        return request->first_read == XF_WON_DRAW ||
               (request->first_read == XF_UNREAD &&
                !xf_is_hit(request->engine, request->policy, view, now_ns));
    case XF_PEEK:
        return false;
    case XF_BACKGROUND:
        return xf_view_id(view) == request->replaces_id;
    case XF_SCHEDULED:
        return xf_due_ns(request->policy, view, request->period_ms) <= now_ns;
    default:
        return true;
    }
}

static xf_action after_read(xf_request *request) {
    bool fresh = has_fresh(request);
    bool satisfied = fresh && !wants_newer(request);
    if (request->kind <= XF_PEEK && request->first_read < XF_FRESH)
        xf_count_first_read(request, fresh);
    if (satisfied)
        return xf_finish_with_read(request);
    if (request->kind != XF_PEEK)
        return atomic_load(&request->op.access.gave_up) ? refuse(request, XFETCH_TIMEOUT)
                                                        : contend(request);
    xfetch_status status = request->op.access.status;
    return xf_finish_failed(request, xf_was_read(status) ? XFETCH_NOT_FOUND : status);
}

/* Rule 3. The store has revoked the token. A tag's flights learn of its write when they commit. */
static xf_action after_mutation(xf_request *request) {
    if (!xf_is_on_tag(request->event_kind) &&
        request->op.read.write.mutation != XF_MUTATE_REMOVE_IF)
        xf_flights_revoke(request);
    xfetch_status status = request->op.access.status;
    request->outcome.status = status == XFETCH_OK ? request->outcome.stored : status;
    return xf_finish(request, XFETCH_FROM_NONE);
}

static xf_action start(xf_request *request) {
    if (request->kind == XF_MUTATION)
        return ask_store(request, XF_MUTATING, XF_MUTATE);
    if (xf_interruption(request) != XFETCH_OK)
        return xf_finish_failed(request, xf_interruption(request));
    request->look_again = false;
    return ask_store(request, XF_READING, XF_READ);
}

static XF_NOINLINE xf_action resume(xf_request *request) {
    static xf_action (*const next[])(xf_request *) = {[XF_STARTING] = start,
                                                      [XF_READING] = after_read,
                                                      [XF_DETACHING] = after_detaching,
                                                      [XF_WAITING] = after_wait,
                                                      [XF_QUEUED] = after_queue,
                                                      [XF_ACQUIRING] = after_acquire,
                                                      [XF_POLLING] = after_poll,
                                                      [XF_PLACING] = run,
                                                      [XF_RUNNING] = after_run,
                                                      [XF_COMMITTING] = after_commit,
                                                      [XF_MUTATING] = after_mutation};
    bool reread = request->wait.rereading;
    request->wait.rereading = false;
    if (request->answered)
        return take_answer(request);
    if (reread && has_fresh(request))
        return xf_finish_with_read(request);
    return next[request->state](request);
}

/* The log hook may be slow, so it is called with the mutex free. */
static XF_NOINLINE void log_overrun(xf_request *request) {
    xf_warn(xf_env_of(request->engine), XF_COUNTER(overruns), request->op.access.key,
            "its recompute has run past recompute_ms, and will not be stored");
}

static XF_NOINLINE void report(xf_request *request) {
    xf_env *env = xf_env_of(request->engine);
    if (request->outcome.discarded && !request->outcome.late)
        xf_warn(env, XF_COUNTER(discarded), request->op.access.key,
                "its result is not stored, since it or something that it depends on was written "
                "during the recompute");
    if (env->config.on_event)
        xf_request_report(request);
}

xf_action xf_step(xf_request *request, xf_time now) {
    xf_action action;
    if (XF_UNLIKELY(request->policy->type) && !xf_request_ready_object(request, now, &action))
        return action;
    bool has_hook = xf_env_of(request->engine)->config.on_event != NULL;
    if (has_hook && request->began != 0)
        request->spent_ns[request->last_action] += xf_span(request->now.steady_ns, now.steady_ns);
    request->lane = xf_own_lane(request->engine);
    xf_lock(&request->shard->mutex);
    request->now = now;
    if (request->began == 0) {
        request->began = xf_next_in_sequence(request);
        request->asked_ns = now.record_ns;
    }
    if (request->state == XF_READING && xf_lone_begin(request))
        action = XF_RUN;
    else if (request->state == XF_RUNNING && xf_lone_end(request))
        action = XF_DONE;
    else
        action = resume(request);
    xf_check_request(request, action);
    bool saw_overrun = request->saw_overrun;
    request->saw_overrun = false;
    xf_unlock(&request->shard->mutex);
    if (saw_overrun)
        log_overrun(request);
    request->last_action = action;
    if (action == XF_DONE && XF_UNLIKELY(request->listing))
        xf_objects_unlist(&request->engine->store.objects, request->listing,
                          !request->outcome.discarded &&
                              request->outcome.stored != XFETCH_TOO_LARGE,
                          now.record_ns);
    if (action == XF_DONE && (has_hook || request->outcome.discarded))
        report(request);
    return action;
}

void xf_step_aside(xf_request *request) {
    xf_lock(&request->shard->mutex);
    XF_ASSERT(request->state != XF_PLACING);
    if (request->state == XF_QUEUED || request->state == XF_POLLING ||
        request->state == XF_STARTING) {
        request->reserved &= !request->detached; /* Its callers are not to wait for other keys. */
        start_later(request, XF_NEVER);
    }
    xf_unlock(&request->shard->mutex);
}

void xf_check_overrun(xf_request *request, uint64_t now_ns) {
    xf_lock(&request->shard->mutex);
    bool saw_overrun = xf_flight_check_time(request, now_ns);
    xf_unlock(&request->shard->mutex);
    if (saw_overrun)
        log_overrun(request);
}

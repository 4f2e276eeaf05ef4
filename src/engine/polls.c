#include "engine/polls.h"

enum {
    /* With no word from the backend, the pause is an eighth of the wait so far, within these. */
    PAUSE_MIN_MS = 2,
    PAUSE_MAX_MS = 20,
    WATCHED_PAUSE_MS = 400, /* and a sentry's longest */
    IDLE_PAUSE_MS = 1000,   /* of a request that is not eager */
    /* The least time between a process's polls of each kind, on average. */
    GAP_US = 500,
    WATCHED_GAP_US = 2500,
    IDLE_GAP_US = 4000,
    SENTRY_GAP_US = 4000,
    ROUND_GAP_US = 100,
    ROUNDS_BURST_MS = 2000, /* so much of that rate can be saved up */
    /* So many that came before a crowd, and so many that came after it, are not slowed by it. */
    FEW = 8
};

/* It becomes the scout if its caller has none, and otherwise the next in line. */
static bool is_scout(xf_request *request) {
    xf_caller *caller = request->caller;
    if (!caller->scout)
        caller->scout = request;
    else if (caller->scout != request)
        caller->deputy = request;
    return caller->scout == request;
}

/* ---- Parties. These need the engine's `polls_mutex`. ---- */

static xf_request *sentry_at(xf_link *link) {
    return XF_CONTAINER(link, xf_request, wait.poll.sentry_link);
}

static xf_request *next_in_party(const xf_request *request) {
    return XF_CONTAINER(request->wait.poll.party.next, xf_request, wait.poll.party);
}

static void join_party(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_poll *poll = &request->wait.poll;
    poll->mark = xf_mark_of(request->op.grant.holder);
    XF_LIST_EACH (link, &engine->sentries)
        if (sentry_at(link)->wait.poll.mark == poll->mark) {
            xf_list_append(&sentry_at(link)->wait.poll.party, &poll->party);
            return;
        }
    xf_list_init(&poll->party);
    xf_list_append(&engine->sentries, &poll->sentry_link);
    poll->sentry = true;
    engine->parties++;
}

static void leave_party(xf_request *request) {
    xf_poll *poll = &request->wait.poll;
    xf_request *heir = next_in_party(request);
    xf_list_remove(&poll->party);
    if (!atomic_exchange(&poll->sentry, false))
        return;
    xf_list_remove(&poll->sentry_link);
    if (heir == request) {
        request->engine->parties--;
        return;
    }
    xf_list_append(&request->engine->sentries, &heir->wait.poll.sentry_link);
    heir->wait.poll.sentry = true;
    heir->caller->wake(heir->caller, heir);
}

/* Has the members poll at once: all of them, or those that a crowd has slowed. Returns the size of
 * the party. */
static size_t prompt_party(xf_request *first, bool all) {
    xf_request *member = first;
    size_t size = 0;
    do {
        size++;
        if (atomic_exchange(&member->wait.poll.slowed, false) || all) {
            member->wait.poll.prompted = true;
            member->caller->wake(member->caller, member);
        }
    } while ((member = next_in_party(member)) != first);
    return size;
}

/* ---- Pauses ---- */

/* With the engine's `polls_mutex`. */
static void count(xf_request *request, bool eager) {
    xf_engine *engine = request->engine;
    xf_poll *poll = &request->wait.poll;
    bool moves = poll->counted && poll->mark != xf_mark_of(request->op.grant.holder);
    if (moves)
        leave_party(request);
    if (moves || !poll->counted)
        join_party(request);
    if (eager && !poll->eager)
        poll->slowed_from = engine->eager_pollers < FEW ? SIZE_MAX : engine->arrivals++ + FEW;
    engine->pollers += !poll->counted;
    engine->eager_pollers += (size_t)eager - poll->eager;
    poll->counted = true;
    poll->eager = eager;
}

/* The pause for one of `crowd`. A draw spreads those that began together. */
static uint64_t pause_among(xf_engine *engine, uint64_t least_ms, size_t crowd, uint64_t gap_us) {
    uint64_t ms = crowd * gap_us / 1000;
    return ms > least_ms ? (uint64_t)(2 * (double)ms * xf_engine_draw(engine)) : least_ms;
}

/* A crowd does not slow a request whose backend has yet to be told of it, for this holder. */
static uint64_t eager_pause_ms(xf_request *request, bool watched) {
    xf_engine *engine = request->engine;
    xf_poll *poll = &request->wait.poll;
    size_t crowd = engine->arrivals <= poll->slowed_from ? 0 : engine->eager_pollers;
    xf_grant *grant = &request->op.grant;
    bool told = poll->told_for > grant->handovers;
    grant->crowded = crowd * GAP_US / 1000 > PAUSE_MAX_MS;
    poll->told_for = grant->crowded ? grant->handovers + 1 : 0;
    if (!watched && !told && grant->crowded)
        return PAUSE_MIN_MS;

    uint64_t gap_us = watched ? WATCHED_GAP_US : GAP_US;
    uint64_t least_ms = watched
                            ? WATCHED_PAUSE_MS
                            : xf_min(xf_max(xf_waited_ms(request) / 8, PAUSE_MIN_MS), PAUSE_MAX_MS);
    poll->slowed = crowd * gap_us / 1000 > least_ms;
    if (poll->slowed)
        engine->largest_crowd = (size_t)xf_max(engine->largest_crowd, crowd);
    return pause_among(engine, least_ms, crowd, gap_us);
}

uint64_t xf_next_poll_ns(xf_request *request, bool watched) {
    xf_engine *engine = request->engine;
    xf_poll *poll = &request->wait.poll;
    bool eager = is_scout(request) || !xf_list_empty(&request->flight.waiters);
    xf_lock(&engine->polls_mutex);
    count(request, eager);
    poll->prompted = false;
    poll->slowed = false;
    poll->rounds = request->caller->rounds;
    poll->guards = poll->sentry;
    uint64_t pause_ms = eager ? eager_pause_ms(request, watched)
                              : pause_among(engine, IDLE_PAUSE_MS, engine->pollers, IDLE_GAP_US);
    if (poll->guards)
        pause_ms =
            xf_min(pause_ms, xf_max(WATCHED_PAUSE_MS, engine->parties * SENTRY_GAP_US / 1000));
    xf_unlock(&engine->polls_mutex);
    return xf_after_ms(request->now.steady_ns, pause_ms);
}

/* When most of a crowd has left, the rest are not to sit out pauses that were meant for all. */
void xf_stop_polling(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_caller *caller = request->caller;
    xf_poll *poll = &request->wait.poll;
    if (!poll->counted)
        return;
    xf_lock(&engine->polls_mutex);
    leave_party(request);
    engine->pollers--;
    engine->eager_pollers -= poll->eager;
    if (4 * engine->eager_pollers < engine->largest_crowd) {
        engine->largest_crowd = engine->eager_pollers;
        XF_LIST_EACH (link, &engine->sentries)
            prompt_party(sentry_at(link), false);
    }
    xf_unlock(&engine->polls_mutex);
    poll->counted = poll->eager = poll->unprompted = request->op.grant.crowded = false;
    poll->told_for = 0;
    if (caller->deputy == request)
        caller->deputy = NULL;
    if (caller->scout == request) {
        caller->scout = caller->deputy;
        caller->wake(caller, caller->scout);
    }
}

/* A poll that follows a wake says nothing of the crowd. If the lease stands, the backend would only
 * watch it and be wrong again, as fast as it could. */
bool xf_poll_is_due(xf_request *request) {
    xf_poll *poll = &request->wait.poll;
    request->op.grant.crowded &= !request->look_again;
    bool told = request->look_again || poll->prompted || poll->rounds != request->caller->rounds;
    poll->unprompted = !told;
    return told || request->now.steady_ns >= request->wait.wake_ns;
}

bool xf_is_promoted(xf_request *request) {
    const xf_poll *poll = &request->wait.poll;
    return (is_scout(request) && !poll->eager) || (poll->sentry && !poll->guards);
}

/* ---- Rounds ---- */

static bool may_start_round(const xf_request *request) {
    return request->engine->rounds_paid_ns <= request->now.steady_ns;
}

static void pay_for_round(const xf_request *request, size_t polls) {
    uint64_t *paid_ns = &request->engine->rounds_paid_ns;
    *paid_ns = xf_max(*paid_ns, xf_span(ROUNDS_BURST_MS * XF_MS, request->now.steady_ns)) +
               polls * ROUND_GAP_US * XF_US;
}

/* A lease that is free with no word of it may be a dead holder's. */
void xf_share_news(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_caller *caller = request->caller;
    xf_poll *poll = &request->wait.poll;
    poll->unprompted = false;
    if (request->op.grant.answer == XF_HELD || request->look_again)
        return;
    bool died = request->op.grant.answer == XF_GRANTED && poll->sentry;
    xf_lock(&engine->polls_mutex);
    if (caller->waiting > 1 && poll->rounds == caller->rounds && may_start_round(request)) {
        pay_for_round(request, caller->waiting);
        caller->rounds++;
        caller->wake(caller, NULL);
    }
    if ((died || poll->slowed) && may_start_round(request))
        pay_for_round(request, prompt_party(request, died));
    xf_unlock(&engine->polls_mutex);
}

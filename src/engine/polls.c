#include "engine/polls.h"

#include "engine/flight.h"

enum {
    /* With no word from the backend, the pause is an eighth of the wait so far, within these. */
    PAUSE_MIN_MS = 2,
    PAUSE_MAX_MS = 20,
    WATCHED_PAUSE_MS = 400,
    IDLE_PAUSE_MS = 1000, /* of a request that is not eager */
    /* The least time between a process's polls of each kind, on average. */
    GAP_US = 500,
    WATCHED_GAP_US = 2500,
    IDLE_GAP_US = 4000,
    ROUND_GAP_US = 100,
    ROUNDS_BURST_MS = 2000, /* so much of that rate can be saved up */
    /* So many that came before a crowd, and so many that came after it, are not slowed by it. */
    FEW = 8
};

bool xf_is_scout(xf_request *request) {
    xf_caller *caller = request->caller;
    if (!caller->scout)
        caller->scout = request;
    else if (caller->scout != request)
        caller->deputy = request;
    return caller->scout == request;
}

uint64_t xf_next_poll_ns(xf_request *request, bool watched) {
    xf_engine *engine = request->engine;
    xf_poll *poll = &request->wait.poll;
    bool eager = xf_is_scout(request) || !xf_list_empty(&request->flight.waiters);
    size_t pollers = atomic_fetch_add(&engine->pollers, !poll->counted);
    size_t crowd = atomic_fetch_add(&engine->eager_pollers, (size_t)eager - poll->eager);
    if (eager && !poll->eager)
        poll->slowed_from = crowd < FEW ? SIZE_MAX : atomic_fetch_add(&engine->arrivals, 1) + FEW;
    poll->counted = true;
    poll->eager = eager;
    poll->prompted = false;
    poll->rounds = request->caller->rounds;

    uint64_t pause_ms = IDLE_PAUSE_MS, crowded_ms = pollers * IDLE_GAP_US / 1000;
    if (eager) {
        pause_ms = watched ? WATCHED_PAUSE_MS
                           : xf_min(xf_max(xf_waited_ms(request) / 8, PAUSE_MIN_MS), PAUSE_MAX_MS);
        bool spared = atomic_load(&engine->arrivals) <= poll->slowed_from;
        crowded_ms = spared ? 0 : crowd * (watched ? WATCHED_GAP_US : GAP_US) / 1000;
    }
    poll->slowed = eager && crowded_ms > pause_ms;
    if (poll->slowed && crowd > atomic_load(&engine->largest_crowd))
        atomic_store(&engine->largest_crowd, crowd);
    if (crowded_ms > pause_ms) /* A draw spreads those that began together. */
        pause_ms = (uint64_t)(2 * (double)crowded_ms * xf_engine_draw(engine));
    return xf_after_ms(request->now.steady_ns, pause_ms);
}

/* When most of a crowd has left, the rest are not to sit out pauses that were meant for all. */
void xf_stop_polling(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_caller *caller = request->caller;
    xf_poll *poll = &request->wait.poll;
    if (!poll->counted)
        return;
    atomic_fetch_sub(&engine->pollers, 1);
    size_t crowd = atomic_fetch_sub(&engine->eager_pollers, poll->eager) - poll->eager;
    if (4 * crowd < atomic_load(&engine->largest_crowd)) {
        atomic_store(&engine->largest_crowd, crowd);
        poll->prompts_crowd = true;
    }
    poll->counted = poll->eager = poll->slowed = poll->unprompted = false;
    if (caller->deputy == request)
        caller->deputy = NULL;
    if (caller->scout == request) {
        caller->scout = caller->deputy;
        caller->wake(caller, caller->scout);
    }
}

bool xf_poll_is_due(xf_request *request) {
    xf_poll *poll = &request->wait.poll;
    bool told = request->look_again || poll->rounds != request->caller->rounds;
    poll->unprompted = !told;
    return told || poll->prompted || request->now.steady_ns >= request->wait.wake_ns;
}

/* Threads that race here may each start one, which costs only polls. */
static bool may_start_round(const xf_request *request, size_t polls) {
    _Atomic uint64_t *paid_ns = &request->engine->rounds_paid_ns;
    uint64_t now_ns = request->now.steady_ns, from_ns = atomic_load(paid_ns);
    if (from_ns > now_ns)
        return false;
    from_ns = xf_max(from_ns, xf_span(ROUNDS_BURST_MS * XF_MS, now_ns));
    atomic_store(paid_ns, from_ns + polls * ROUND_GAP_US * XF_US);
    return true;
}

void xf_share_news(xf_request *request) {
    xf_caller *caller = request->caller;
    xf_poll *poll = &request->wait.poll;
    poll->unprompted = false;
    if (request->op.grant.answer == XF_HELD || request->look_again)
        return;
    if (caller->waiting > 1 && poll->rounds == caller->rounds &&
        may_start_round(request, caller->waiting)) {
        caller->rounds++;
        caller->wake(caller, NULL);
    }
    poll->prompts_crowd =
        poll->slowed && may_start_round(request, atomic_load(&request->engine->eager_pollers));
}

static void prompt(xf_request *leader) {
    xf_poll *poll = &leader->wait.poll;
    if (!poll->slowed)
        return;
    poll->slowed = false;
    poll->prompted = true;
    leader->caller->wake(leader->caller, leader);
}

void xf_prompt_crowd(xf_request *request) {
    request->wait.poll.prompts_crowd = false;
    xf_flights_tell(request->engine, prompt);
}

#include "limits/limits.h"

#include "limits/places.h"
#include "limits/sharing.h"

enum {
    LONGEST_PAUSE_MS = 86400000
};

/* ---- The timer ---- */

/* Under max_shared_recomputes the place is kept, since that limit is a promise. */
static void take_as_hung(xf_origin *origin, uint64_t now_ns) {
    xf_turn *turn = XF_CONTAINER(origin->running.next, xf_turn, link);
    xf_report_ending(&origin->report, &origin->rule, turn->repeats ? XF_FAILED_AGAIN : XF_FAILED,
                     true, (float)xf_span(turn->since_ns, now_ns) / XF_MS, 1);
    origin->news = true;
    xf_turn_move(turn, XF_TURN_HUNG);
    if (origin->origins->env->config.max_shared_recomputes == 0)
        xf_turn_yield_place(turn, now_ns);
}

static void attend(xf_timer *const *timers, size_t count) {
    (void)count;
    xf_limits *limits = XF_CONTAINER(timers[0], xf_limits, timer);
    xf_backend *backend = limits->leases->records->backend;
    xf_batch batch;
    xf_batch_init(&batch, backend, xf_backend_now(backend));
    uint64_t now_ns = batch.now.steady_ns;
    xf_monitor_lock(&limits->monitor);
    for (xf_deadline *due; (due = xf_heap_pop(&limits->due, now_ns));) {
        xf_origin *origin = XF_CONTAINER(due, xf_origin, due);
        while (xf_hang_due_ns(origin) <= now_ns)
            take_as_hung(origin, now_ns);
        if (xf_merge_due_ns(origin) <= now_ns)
            xf_begin_merge(origin, &batch);
        if (xf_round_due_ns(origin) <= now_ns)
            xf_begin_round(origin, &batch);
        xf_origin_advance(origin, now_ns);
    }
    if (limits->due.first)
        xf_timers_set(&limits->env->timers, &limits->timer, xf_heap_next_ns(&limits->due));
    xf_monitor_unlock(&limits->monitor);
    xf_batch_run(&batch);
}

void xf_limits_init(xf_limits *limits, xf_leases *leases) {
    memset(limits, 0, sizeof *limits);
    limits->timer.fire = attend;
    xf_origins_init(limits, leases);
}

void xf_limits_close(xf_limits *limits) {
    xf_monitor_lock(&limits->monitor);
    limits->closing = true;
    XF_LIST_EACH (link, &limits->all)
        xf_origin_advance(XF_CONTAINER(link, xf_origin, link), xf_now_ns());
    while (limits->errands > 0 || limits->due.first)
        xf_monitor_wait(&limits->monitor, XF_NEVER);
    xf_monitor_unlock(&limits->monitor);
    xf_timers_cancel(&limits->env->timers, &limits->timer);
    while (!xf_list_empty(&limits->all))
        xf_origin_forget(XF_CONTAINER(limits->all.next, xf_origin, link));
    xf_table_destroy(&limits->named, &limits->env->allocator);
    xf_table_destroy(&limits->places, &limits->env->allocator);
}

/* Without the timer thread nothing could be shared, and only this process's counts apply. */
static bool has_timer(xf_limits *limits) {
    return xf_timers_prepare(&limits->env->timers);
}

/* ---- Turns ---- */

/* A process that is awake reads the state again while it has misses. So does one that listens
 * for pauses, and the miss then waits for the answer, which comes with that of its acquire. */
static void keep_informed(xf_origin *origin, const xf_turn *turn, const xf_wish *wish) {
    uint64_t age_ms = xf_span(origin->shared_ns, wish->now.steady_ns) / XF_MS;
    if (!origin->origins->shared || age_ms < XF_REPORT_MS)
        return;
    origin->news |= origin->awake;
    if ((xf_listens_for_pauses(origin) && (origin->in_line == 0 || turn->nested)) ||
        (xf_is_dead(origin) && age_ms >= 2 * XF_PROBE_MS))
        origin->unsure = has_timer(origin->origins);
}

/* Returns false for one that is refused. */
static bool arrive(xf_origin *origin, xf_turn *turn, const xf_wish *wish) {
    uint64_t now_ns = wish->now.steady_ns;
    bool others_wait = now_ns < origin->others_wait_until_ns;
    bool must_wait = !xf_list_empty(&origin->waiting) || xf_free_permits(origin) <= origin->in_line;
    unsigned width;
    if (xf_is_dead(origin) && !origin->unsure) {
        if (must_wait || now_ns < origin->probe_ns)
            return false;
        origin->probe_ns = xf_roughly_after(origin->origins, now_ns, XF_PROBE_MS);
    } else if (others_wait && !wish->needed && xf_fleet_limit(origin) > 0 && !must_wait) {
        must_wait = true;
        origin->try_ns = xf_next_try_ns(origin, now_ns, &width);
    } else if (!others_wait && wish->needed && origin->in_line == 0) {
        origin->try_ns = 0;
    }
    turn->origin = origin;
    turn->calls = wish->needed;
    turn->since_ns = wish->since_ns;
    xf_turn_move(turn, must_wait ? XF_TURN_WAITING : XF_TURN_PERMITTED);
    if (must_wait) {
        xf_note_waiting(origin, now_ns);
        if (origin->full)
            XF_COUNT(origin->origins->env, shared_waits);
    }
    return true;
}

static xf_admission admit(xf_origin *origin, xf_turn *turn, xf_wish *wish) {
    uint64_t now_ns = wish->now.steady_ns;
    if (turn->state == XF_TURN_NONE && !arrive(origin, turn, wish)) {
        xf_note_waiting(origin, now_ns);
        origin->news = true;
        return XF_REFUSED;
    }
    if (wish->needed && turn->calls == 0) /* A batch's first key may have had an old value. */
        xf_turn_set_calls(turn, 1);
    if (turn->state == XF_TURN_PERMITTED && wish->has_token) {
        bool asks = (origin->unsure || xf_fleet_limit(origin) > 0) && has_timer(origin->origins);
        xf_turn_move(turn, asks ? XF_TURN_ASKING : XF_TURN_GRANTED);
        xf_origin_advance(origin, now_ns);
    }
    if (turn->state == XF_TURN_GRANTED && wish->has_token) {
        turn->limited = xf_adaptive_limit(origin) > 0;
        turn->repeats = wish->failure->count > 0;
        turn->since_ns = now_ns;
        xf_turn_move(turn, XF_TURN_RUNNING);
    }
    if (turn->state != XF_TURN_WAITING)
        return turn->state == XF_TURN_ASKING && wish->has_token ? XF_ASKING : XF_ADMITTED;
    if (xf_adaptive_limit(origin) > 0 && wish->needed)
        wish->patience_ns = xf_after_ms(wish->since_ns, xf_rule_patience_ms(&origin->rule));
    return now_ns >= wish->patience_ns || (xf_is_dead(origin) && !origin->unsure) ? XF_REFUSED
                                                                                  : XF_IN_LINE;
}

/* A call that borrows its turn stands in no line, so nothing would wake it. */
static xf_admission await_news(xf_wish *wish) {
    wish->patience_ns = xf_after_ms(wish->now.steady_ns, 1);
    return XF_ASKING;
}

static xf_admission tell_of_pause(const xf_pause *pause, const xf_wish *wish) {
    if (!wish->has_token) {
        wish->failure->error = pause->error;
        wish->failure->final = false;
        wish->failure->backoff_ms = xf_ms_until(wish->now.record_ns, pause->until_ns);
        memcpy(wish->failure->message, pause->message, sizeof pause->message);
    }
    return XF_PAUSED;
}

xf_admission xf_turn_ask(xf_limits *limits, xf_turn *turn, xf_wish *wish, bool *claims) {
    xf_admission admission = turn->nested ? XF_ADMITTED : XF_REFUSED;
    wish->patience_ns = XF_NEVER;
    xf_monitor_lock(&limits->monitor);
    xf_origin *origin = turn->origin;
    if (!origin)
        origin = xf_origin_find(limits, wish->origin, true, wish->now.steady_ns);
    if (origin) {
        if (turn->state == XF_TURN_NONE)
            keep_informed(origin, turn, wish);
        if (wish->now.record_ns < xf_pause_until_ns(origin, wish->now))
            admission = tell_of_pause(&origin->pause, wish);
        else if (!turn->nested)
            admission = admit(origin, turn, wish);
        else if (wish->has_token && origin->unsure && xf_listens_for_pauses(origin))
            admission = await_news(wish);
        wish->scarce = xf_fleet_limit(origin) > 0;
        if (turn->origin && !*claims) {
            *claims = true;
            turn->claims++;
        }
        xf_origin_advance(origin, wish->now.steady_ns);
    }
    xf_monitor_unlock(&limits->monitor);
    return admission;
}

XF_NOINLINE void xf_turn_drop(xf_limits *limits, xf_turn *turn, uint64_t now_ns) {
    if (--turn->claims > 0)
        return;
    xf_monitor_lock(&limits->monitor);
    xf_origin *origin = turn->origin;
    if (turn->state == XF_TURN_WAITING)
        xf_note_waiting(origin, now_ns);
    xf_turn_yield_place(turn, now_ns);
    xf_turn_move(turn, XF_TURN_NONE);
    turn->origin = NULL;
    turn->limited = false;
    xf_origin_advance(origin, now_ns);
    xf_monitor_unlock(&limits->monitor);
}

void xf_turn_add_call(xf_limits *limits, xf_turn *turn) {
    xf_monitor_lock(&limits->monitor);
    xf_turn_set_calls(turn, turn->calls + 1);
    xf_monitor_unlock(&limits->monitor);
}

XF_NOINLINE void xf_turn_await_return(xf_limits *limits, const xf_turn *turn) {
    xf_monitor_lock(&limits->monitor);
    while (!xf_list_empty(&limits->returning) &&
           XF_CONTAINER(limits->returning.next, xf_place, returning)->ticket <= turn->ticket)
        xf_monitor_wait(&limits->monitor, XF_NEVER);
    xf_monitor_unlock(&limits->monitor);
}

bool xf_limits_dead(xf_limits *limits, const char *name, uint64_t now_ns) {
    if (atomic_load(&limits->watchful) == 0)
        return false;
    xf_monitor_lock(&limits->monitor);
    xf_origin *origin = xf_origin_find(limits, name, false, now_ns);
    bool dead = origin && xf_is_dead(origin);
    if (dead) {
        /* An old copy of the state is believed only while this process's own probe goes on. */
        dead = origin->permits > 0 || now_ns < xf_after_ms(origin->shared_ns, 2 * XF_PROBE_MS);
        origin->news = true;
        xf_origin_advance(origin, now_ns);
    }
    xf_monitor_unlock(&limits->monitor);
    return dead;
}

/* ---- What callbacks say ---- */

void xf_limits_pause(xf_limits *limits, const char *name, const xf_failure *failure, xf_time now) {
    uint64_t until_ns = xf_after_ms(now.record_ns, xf_min(failure->backoff_ms, LONGEST_PAUSE_MS));
    xf_monitor_lock(&limits->monitor);
    xf_origin *origin = xf_origin_find(limits, name, true, now.steady_ns);
    if (origin && until_ns > xf_pause_until_ns(origin, now)) {
        xf_pause pause = {.until_ns = until_ns, .error = failure->error};
        memcpy(pause.message, failure->message, strlen(failure->message));
        xf_origin_set_pause(origin, &pause, now);
        xf_origin_set_awake(origin, true);
        origin->news = true;
        origin->share_ns = 0;
        xf_turn_away(origin, true);
        xf_origin_advance(origin, now.steady_ns);
    }
    xf_monitor_unlock(&limits->monitor);
}

static void learn_alone(xf_origin *origin, xf_time now) {
    xf_rule_merge(&origin->rule, &origin->report, xf_rule_time(now));
    origin->report = (xf_report){0};
}

/* A key's failures are not on record when it overruns, or when its policy has no backoff. */
static bool has_just_harmed(xf_origin *origin, uint32_t key) {
    for (size_t i = 0; i < XF_HARMFUL_KEYS; i++)
        if (origin->harmful_keys[i] == key)
            return true;
    origin->harmful_keys[origin->harms++ % XF_HARMFUL_KEYS] = key;
    return false;
}

/* One slow failure is enough to begin reporting, so that many workers that each time out once
 * engage the limit together. None of them starts another callback before it has heard the state. */
static void note(xf_origin *origin, const xf_turn *turn, const xf_news *news) {
    xf_time now = news->now;
    xf_ending ending = news->ending;
    float ms = (float)news->job_ns / XF_MS;
    bool harm = ending != XF_SUCCEEDED && xf_rule_is_harm(&origin->rule, ms);
    if (harm && !origin->awake) {
        if (!has_timer(origin->origins))
            return;
        learn_alone(origin, now);
        xf_report_history(&origin->report, &origin->rule);
        xf_origin_set_awake(origin, true);
        origin->unsure = true;
    }
    if (harm)
        origin->wary_until_ns = xf_after_ms(now.steady_ns, XF_WARY_MS);
    if (harm && has_just_harmed(origin, (uint32_t)news->key_hash))
        ending = XF_FAILED_AGAIN;
    if (turn->state != XF_TURN_HUNG || ending == XF_SUCCEEDED)
        xf_report_ending(&origin->report, &origin->rule, ending, turn->limited, ms,
                         (float)news->count);
    if (origin->awake || (origin->origins->shared && xf_rule_is_suspect(&origin->rule, ms))) {
        origin->news = true;
        xf_origin_advance(origin, now.steady_ns);
    }
    if (!origin->awake && xf_rule_time(now) - origin->rule.now_ms >= XF_REPORT_MS)
        learn_alone(origin, now);
}

XF_NOINLINE void xf_limits_note(xf_limits *limits, const xf_turn *turn, const xf_news *news) {
    if (turn->nested || !limits->env->config.adaptive_limit)
        return;
    xf_monitor_lock(&limits->monitor);
    xf_origin *origin = xf_origin_find(limits, news->origin, true, news->now.steady_ns);
    if (origin)
        note(origin, turn, news);
    xf_monitor_unlock(&limits->monitor);
}

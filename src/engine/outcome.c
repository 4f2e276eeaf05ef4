#include "engine/outcome.h"

#include "engine/flight.h"
#include "engine/polls.h"

#include <xfetch/origin.h>

/* ---- What a waiting request holds ---- */

bool xf_waiter_enter(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_caller *caller = request->caller;
    if (request->wait.counts_as_waiter)
        return true;
    if (caller->waiting == 0 && caller->kind == XF_ON_WORKER) {
        atomic_fetch_add(&engine->queued_waiters, 1);
    } else if (caller->waiting == 0) {
        size_t waiters = atomic_load(&engine->waiters),
               most = xf_env_of(engine)->config.max_waiters;
        do {
            if (most > 0 && waiters >= most)
                return false;
        } while (!atomic_compare_exchange_weak(&engine->waiters, &waiters, waiters + 1));
    }
    caller->waiting++;
    request->wait.counts_as_waiter = true;
    return true;
}

void xf_waiter_leave(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_caller *caller = request->caller;
    if (request->wait.counts_as_waiter && --caller->waiting == 0)
        atomic_fetch_sub(caller->kind == XF_ON_WORKER ? &engine->queued_waiters : &engine->waiters,
                         1);
    request->wait.counts_as_waiter = false;
}

void xf_drop_turn(xf_request *request) {
    if (request->wait.claims_turn)
        xf_turn_drop(&request->engine->limits, &request->caller->turn, request->now.steady_ns);
    request->wait.claims_turn = false;
    request->wait.reread_ns = 0;
}

void xf_let_go(xf_request *request) {
    if (request->leader)
        xf_flight_leave(request);
    if (request->listed)
        xf_flight_abandon(request);
    xf_stop_polling(request);
    xf_drop_turn(request);
}

/* ---- Endings ---- */

xf_action xf_finish(xf_request *request, xfetch_source source) {
    request->state = XF_FINISHED;
    request->outcome.source = source;
    request->reserved = false;
    xf_let_go(request);
    xf_waiter_leave(request);
    if (request->kind == XF_GET && source == XFETCH_FROM_STALE)
        XF_COUNT(xf_env_of(request->engine), stale_answers);
    if (request->flight.started == 0 && request->first_read == XF_MISSED &&
        request->outcome.view.header)
        XF_COUNT(xf_env_of(request->engine), recomputes_saved);
    return XF_DONE;
}

void xf_take_read(xf_request *request) {
    xf_outcome *outcome = &request->outcome;
    xf_view_move(&outcome->view, &request->op.read.view);
    if (request->op.read.is_kept)
        outcome->lineage.kept_ns = xf_view_expiry_ns(&outcome->view);
}

xf_action xf_finish_with_read(xf_request *request) {
    xf_take_read(request);
    if (!xf_is_fresh(request, &request->outcome.view))
        return xf_finish(request, XFETCH_FROM_STALE);
    return xf_finish(request, xf_request_waited(request) ? XFETCH_FROM_WAIT : XFETCH_FROM_CACHE);
}

xf_action xf_finish_failed(xf_request *request, xfetch_status status) {
    request->outcome.status = status;
    if (request->kind == XF_GET && !xf_is_interruption(status) && status != XFETCH_CYCLE &&
        !request->outcome.final &&
        xf_servable_on_error(request->policy, &request->op.read.view, request->now.record_ns))
        return xf_finish_with_read(request);
    return xf_finish(request, XFETCH_FROM_NONE);
}

void xf_count_first_read(xf_request *request, bool fresh) {
    xf_lane_state *own = &request->engine->lane[request->lane];
    request->first_read = fresh ? XF_FRESH : XF_MISSED;
    xf_lane_add(fresh ? &own->hits : &own->misses, request->lane, 1);
}

/* Quick jobs are counted by lane, so that threads that miss all the time share no cache line. */
void xf_count_job(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_lane_state *own = &engine->lane[request->lane];
    if (xf_is_interruption(request->outcome.status)) {
        atomic_fetch_add(&engine->dropped_jobs, 1);
        return;
    }
    if (request->outcome.status != XFETCH_OK)
        XF_COUNT(xf_env_of(engine), failures);
    xf_lane_add(&own->recompute_ns, request->lane, request->job_ns);
    size_t bucket = 0;
    while (bucket < XFETCH_HISTOGRAM_SIZE - 1 && request->job_ns > (XF_MS / 4) << 2 * bucket)
        bucket++;
    if (bucket == 0)
        xf_lane_add(&own->quick_jobs, request->lane, 1);
    else
        atomic_fetch_add(&xf_env_of(engine)->counts[XF_COUNTER(recompute_histogram) + bucket], 1);
}

static XF_NOINLINE void pause_origin(xf_request *request) {
    xf_failure pause = request->op.grant.failure;
    pause.error = request->outcome.error;
    pause.backoff_ms = request->job.retry_after_ms == XFETCH_AUTO
                           ? xf_backoff_ms(request->policy, pause.count + 1)
                           : request->job.retry_after_ms;
    xf_limits_pause(&request->engine->limits, request->policy->origin, &pause, request->now);
}

void xf_report_job(xf_request *request) {
    xf_engine *engine = request->engine;
    xfetch_status status = request->outcome.status;
    bool failed = status == XFETCH_RECOMPUTE_FAILED;
    if (XF_UNLIKELY(failed) && request->job.fail_flags & XFETCH_FAIL_ORIGIN)
        pause_origin(request);
    if (!request->reports)
        return;
    request->reports = request->caller->has_reporter = false;
    /* Relaxed: the count only chooses a sample. */
    unsigned count = xf_limits_sample(
        &engine->limits, request->job_ns,
        atomic_load_explicit(&engine->lane[request->lane].recomputes, memory_order_relaxed));
    if (count == 0 || (status != XFETCH_OK && !failed) || request->outcome.late)
        return;
    xf_ending failure = request->op.grant.failure.count > 0 ? XF_FAILED_AGAIN : XF_FAILED;
    xf_limits_note(&engine->limits, &request->caller->turn,
                   &(xf_news){request->policy->origin, request->op.access.key.hash,
                              failed ? failure : XF_SUCCEEDED, request->job_ns, count,
                              request->now});
}

#include "engine/outcome.h"

#include "engine/flight.h"
#include "engine/policy.h"

void xf_stop_polling(xf_request *request) {
    if (request->wait.counts_as_poller)
        atomic_fetch_sub(&request->engine->pollers, 1);
    request->wait.counts_as_poller = false;
}

void xf_drop_limits(xf_request *request) {
    xf_engine *engine = request->engine;
    xf_permit_drop(&engine->admission, request->caller, &request->wait.claims_permit);
    xf_place_drop(&engine->store.places, request->caller, &request->wait.claims_place);
}

void xf_let_go(xf_request *request) {
    xf_flight_leave(request);
    xf_flight_abandon(request);
    xf_stop_polling(request);
    xf_drop_limits(request);
}

xf_action xf_finish(xf_request *request, xfetch_source source) {
    request->state = XF_FINISHED;
    request->outcome.source = source;
    xf_let_go(request);
    xf_unreserve(request);
    xf_waiter_leave(&request->engine->admission, request->caller, &request->wait.counts_as_waiter);

    xfetch_counters *counters = &request->shard->counters;
    bool ran = request->flight.started != 0;
    counters->stale_answers += request->kind == XF_GET && source == XFETCH_FROM_STALE;
    counters->recomputes_saved +=
        request->first_read == XF_MISSED && request->outcome.view.header && !ran;
    return XF_DONE;
}

xf_action xf_finish_with_read(xf_request *request) {
    xf_view_move(&request->outcome.view, &request->op.view);
    if (xf_view_left_ns(&request->outcome.view, request->now.record_ns) == 0)
        return xf_finish(request, XFETCH_FROM_STALE);
    return xf_finish(request, xf_request_waited(request) ? XFETCH_FROM_WAIT : XFETCH_FROM_CACHE);
}

xf_action xf_finish_failed(xf_request *request, xfetch_status status) {
    request->outcome.status = status;
    if (request->kind == XF_GET && !xf_is_interruption(status) && status != XFETCH_CYCLE &&
        xf_servable_on_error(request->policy, &request->op.view, request->now.record_ns))
        return xf_finish_with_read(request);
    return xf_finish(request, XFETCH_FROM_NONE);
}

void xf_count_job(xf_request *request) {
    xfetch_counters *counters = &request->shard->counters;
    counters->recomputing--;
    if (xf_is_interruption(request->outcome.status))
        return;
    counters->failures += request->outcome.status != XFETCH_OK;
    counters->recompute_ns += request->job_ns;
    size_t bucket = 0;
    while (bucket < XFETCH_HISTOGRAM_SIZE - 1 && request->job_ns > (XF_MS / 4) << 2 * bucket)
        bucket++;
    counters->recompute_histogram[bucket]++;
}

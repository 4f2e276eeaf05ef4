#include "engine/lone.h"

#include "engine/flight.h"
#include "engine/outcome.h"

static bool is_ordinary(xf_request *request) {
    const xfetch_policy *policy = request->policy;
    return request->kind == XF_GET && request->first_read < XF_FRESH &&
           !(policy->strategy & XFETCH_DETACH) && !xf_name_is_too_long(policy->origin) &&
           xf_interruption(request) == XFETCH_OK &&
           !xf_limits_apply(&request->engine->limits, policy->origin);
}

bool xf_lone_begin(xf_request *request) {
    if (!is_ordinary(request) ||
        !xf_acquire_alone(&request->op.grant, request->lane, request->now.record_ns))
        return false;
    xf_count_first_read(request, false);
    xf_flight_lead(request);
    xf_claim(&request->op.access.user);
    request->flight.sent = xf_next_in_sequence(request);
    xf_flight_begin_job(request);
    return true;
}

static bool has_ended_well(const xf_request *request) {
    const xf_flight *flight = &request->flight;
    return request->outcome.status == XFETCH_OK && flight->phase <= XF_PRIVATE &&
           request->now.steady_ns < request->job.deadline_ns && xf_list_empty(&flight->waiters);
}

bool xf_lone_end(xf_request *request) {
    if (!has_ended_well(request) || !xf_commit_alone(&request->op.grant, request->now.record_ns))
        return false;
    xf_count_job(request);
    xf_report_job(request);
    xf_view_move(&request->outcome.view, &request->op.grant.result);
    xf_finish(request, XFETCH_FROM_RECOMPUTE);
    return true;
}

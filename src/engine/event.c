#include "engine/event.h"

void xf_event_note_time(xf_request *request, xf_time now) {
    if (request->now.steady_ns != 0)
        request->spent_ns[request->last_action] += xf_span(request->now.steady_ns, now.steady_ns);
}

static bool is_plain_hit(const xf_request *request) {
    const xf_outcome *outcome = &request->outcome;
    return outcome->source == XFETCH_FROM_CACHE && outcome->status == XFETCH_OK &&
           request->first_read != XF_MISSED && request->flight.sent == 0 && !outcome->wants_refresh;
}

static xfetch_status status_of(const xf_request *request) {
    const xf_outcome *outcome = &request->outcome;
    if (request->kind == XF_REFRESH)
        return xf_status_of_refresh(outcome);
    if (!outcome->view.header)
        return outcome->status;
    return xf_record_not_found(outcome->view.header) ? XFETCH_NOT_FOUND : XFETCH_OK;
}

void xf_event_report(const xf_request *request) {
    if (is_plain_hit(request))
        return;
    xfetch_event event = {.kind = request->event_kind,
                          .key = request->job.key,
                          .key_size = request->job.key_size,
                          .status = status_of(request),
                          .source = request->outcome.source,
                          .error = request->outcome.error,
                          .wait_ns = request->spent_ns[XF_PARK],
                          .callback_ns = request->spent_ns[XF_RUN]};
    for (xf_action action = XF_MUTATE; xf_is_io(action); action++)
        event.backend_ns += request->spent_ns[action];
    const xfetch_config *config = &request->engine->store.config;
    config->on_event(config->user, &event);
}

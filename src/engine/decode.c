#include "engine/decode.h"

enum {
    /* A wait for another thread's decode looks again after an eighth of its time, within these. */
    DECODE_POLL_MIN_US = 50,
    DECODE_POLL_MAX_US = 5000,
    /* After that or wait_ms, whichever is longer, the request decodes for itself. */
    LEAST_DECODE_WAIT_MS = 1000
};

static bool has_waited_for_decode(const xf_request *request, xf_time now) {
    return request->decoding_since_ns != 0 &&
           now.steady_ns >= xf_after_ms(request->decoding_since_ns,
                                        xf_max(request->policy->wait_ms, LEAST_DECODE_WAIT_MS));
}

/* A record that is dropped here has been seen, so the next acquire gets past it. A task with no
 * worker only gives back what it holds, and needs no object for that. */
XF_NOINLINE bool xf_request_ready_object(xf_request *request, xf_time now, xf_action *first) {
    xf_store *store = &request->engine->store;
    xf_view *view = &request->op.read.view, *result = &request->op.grant.result;
    xf_key key = request->op.access.key;
    if (!request->listing && !store->backend.memory && xf_view_object(result))
        request->listing = xf_objects_list(&store->objects, key, result);
    /* What an acquire has found is fresh by the backend's clock, whatever ours says. */
    bool found = request->state == XF_ACQUIRING && view->header &&
                 !xf_record_not_found(view->header) && request->op.grant.answer == XF_FOUND;
    if (!(found || xf_view_is_of_use(view, now.record_ns)) || request->caller->yielding ||
        request->job_began.steady_ns != 0)
        return true;
    xf_decoding state = xf_objects_find(&store->objects, key, request->policy->type, view);
    if (state == XF_DECODED || state == XF_UNUSABLE || xf_interruption(request) != XFETCH_OK) {
        if (state != XF_DECODED)
            xf_view_drop(view);
        request->decoding_since_ns = 0;
        return true;
    }
    *first = state == XF_UNDECODED || has_waited_for_decode(request, now) ? XF_DECODE : XF_PARK;
    if (*first == XF_PARK) {
        if (request->decoding_since_ns == 0)
            request->decoding_since_ns = now.steady_ns;
        uint64_t pause_us = xf_span(request->decoding_since_ns, now.steady_ns) / 8 / XF_US;
        request->wait.wake_ns =
            now.steady_ns +
            xf_min(xf_max(pause_us, DECODE_POLL_MIN_US), DECODE_POLL_MAX_US) * XF_US;
    }
    return false;
}

void xf_request_decode(xf_request *request, xf_time now) {
    xf_view *view = &request->op.read.view;
    if (!xf_objects_decode(&request->engine->store.objects, request->op.access.key,
                           request->policy->type, view, !has_waited_for_decode(request, now),
                           now.record_ns))
        xf_view_drop(view);
}

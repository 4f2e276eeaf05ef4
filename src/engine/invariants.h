/* The table at the top of step.c, as assertions. Only test builds run them. */
#ifndef XF_ENGINE_INVARIANTS_H
#define XF_ENGINE_INVARIANTS_H

#include "base/check.h"
#include "engine/request.h"

static inline xf_action xf_action_of_state(const xf_request *request) {
    static const xf_action actions[] = {
        [XF_STARTING] = XF_PARK,   [XF_READING] = XF_READ,      [XF_WAITING] = XF_PARK,
        [XF_QUEUED] = XF_PARK,     [XF_ACQUIRING] = XF_ACQUIRE, [XF_POLLING] = XF_PARK,
        [XF_PLACING] = XF_PARK,    [XF_RUNNING] = XF_RUN,       [XF_COMMITTING] = XF_COMMIT,
        [XF_MUTATING] = XF_MUTATE, [XF_DETACHING] = XF_DETACH,  [XF_FINISHED] = XF_DONE};
    return request->wait.rereading ? XF_READ : actions[request->state];
}

/* For a request whose step has just returned `action`. */
static inline void xf_check_request(const xf_request *request, xf_action action) {
    xf_state state = request->state;
    const xf_flight *flight = &request->flight;
    const xf_wait *wait = &request->wait;
    bool leads = state >= XF_QUEUED && state <= XF_COMMITTING;
    bool has_token = state >= XF_PLACING && state <= XF_COMMITTING;
    xf_assert_held(&request->shard->mutex);
    XF_ASSERT(action == xf_action_of_state(request));

    XF_ASSERT(leads == (flight->phase != XF_NO_FLIGHT));
    XF_ASSERT(leads || request->reserved || xf_list_empty(&flight->waiters));
    XF_ASSERT(has_token || flight->phase < XF_REVOKED);
    XF_ASSERT((leads || request->reserved) == request->listed);
    XF_ASSERT((state == XF_WAITING) == (request->leader != NULL));
    XF_ASSERT((state == XF_WAITING) == !xf_list_empty(&request->waiter_link));
    XF_ASSERT(!request->answered || state == XF_FINISHED);

    XF_ASSERT(!wait->rereading || state == XF_WAITING || state == XF_QUEUED);
    XF_ASSERT(!wait->claims_turn || (leads && state != XF_POLLING));
    XF_ASSERT(!wait->poll.counted || leads);
    XF_ASSERT(!wait->counts_as_waiter || (state != XF_RUNNING && state != XF_FINISHED));
    XF_ASSERT(!flight->stuck || state == XF_RUNNING);
    XF_ASSERT(has_token || (!request->op.grant.has_bookmark && !request->op.grant.lease.renewing));
    XF_ASSERT(request->op.access.user.uses == request->listed);
}

#endif

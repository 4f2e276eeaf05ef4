/* The ways in which a step ends a request. Each lets go of all that the request holds, counts it,
 * and returns XF_DONE. They need the shard's mutex. */
#ifndef XF_ENGINE_OUTCOME_H
#define XF_ENGINE_OUTCOME_H

#include "engine/request.h"

/* With `outcome` as it stands. */
xf_action xf_finish(xf_request *request, xfetch_source source);

/* With the record that the request itself read. */
xf_action xf_finish_with_read(xf_request *request);

/* With a failure; or with the record that the request read, where the policy lets it stand in. */
xf_action xf_finish_failed(xf_request *request, xfetch_status status);

/* The first leaves the request's flight without ending the request, and does the second too. */
void xf_let_go(xf_request *request);
void xf_drop_turn(xf_request *request);

/* Whether the request may wait, under max_waiters. Calling either twice is harmless. */
bool xf_waiter_enter(xf_request *request);
void xf_waiter_leave(xf_request *request);

/* Makes the record that the request read its outcome. */
void xf_take_read(xf_request *request);

/* Whether a status means that the caller left, rather than that anything failed. */
static inline bool xf_is_interruption(xfetch_status status) {
    return status == XFETCH_CLOSED || status == XFETCH_CANCELLED;
}

void xf_count_first_read(xf_request *request, bool fresh);

/* Counts a job that has ended. */
void xf_count_job(xf_request *request);

/* Tells the limits how it ended, before its turn is dropped. They have heard of an overrun. */
void xf_report_job(xf_request *request);

#endif

/* The protocol, as one function that moves a request from each action to the next. */
#ifndef XF_ENGINE_STEP_H
#define XF_ENGINE_STEP_H

#include "engine/request.h"

xf_action xf_step(xf_request *request, xf_time now);

/* For a parked request whose caller is about to be busy with a callback: gives up a flight that it
 * leads, so that nobody waits on the busy caller. Step it when the callback is over. */
void xf_step_aside(xf_request *request);

/* Notices an overrun that no waiter is there to notice. It may be called from any thread. */
void xf_check_overrun(xf_request *request, uint64_t now_ns);

#endif

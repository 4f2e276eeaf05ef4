/* Gets the record that a request has read its object, outside the lock that a step holds. */
#ifndef XF_ENGINE_DECODE_H
#define XF_ENGINE_DECODE_H

#include "engine/request.h"

/* Comes before each step of a request with a type, so that the step sees only records that have an
 * object. Returns false, with what is to be done first, if the step must wait. */
bool xf_request_ready_object(xf_request *request, xf_time now, xf_action *first);

/* After XF_DECODE. */
void xf_request_decode(xf_request *request, xf_time now);

#endif

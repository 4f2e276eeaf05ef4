/* Readies a request's job, and makes a record of what the callback, or a set, has given. */
#ifndef XF_ENGINE_RESULT_H
#define XF_ENGINE_RESULT_H

#include "engine/request.h"

/* Makes a new XF_MUTATION a set. A TTL of 0 makes it a removal. */
xfetch_status xf_request_set_value(xf_request *request, const void *data, size_t size, xf_time now);

/* Whether the record that it has read would be its job's previous value. */
bool xf_has_previous(const xf_request *request);

/* For the step that returns XF_RUN: readies `job`. */
void xf_request_begin_job(xf_request *request);

/* After XF_RUN: the callback returned `code`. */
void xf_request_end_job(xf_request *request, int code, xf_time now);

/* After XF_RUN: the callback did not run, or will never return. The key is handed on. */
void xf_request_drop_job(xf_request *request, xfetch_status why);

#endif

/* The protocol's two steps for a get in memory that has its key to itself, as straight code. Most
 * misses are like that. Each step first makes sure that nobody else is involved, and otherwise
 * leaves the request, unchanged, to step.c. In between, the request is a leader like any other, so
 * others can wait for it and a write can revoke it. */
#ifndef XF_ENGINE_LONE_H
#define XF_ENGINE_LONE_H

#include "engine/request.h"

/* These need the shard's mutex, and return whether they have taken the step. */

/* From READING to RUNNING. */
bool xf_lone_begin(xf_request *request);

/* From RUNNING to FINISHED. */
bool xf_lone_end(xf_request *request);

#endif

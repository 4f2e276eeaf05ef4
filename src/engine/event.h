/* config.on_event. Neither of these needs the shard's mutex, and the second must not hold it. */
#ifndef XF_ENGINE_EVENT_H
#define XF_ENGINE_EVENT_H

#include "engine/request.h"

/* Before a step: charges the time since the last one to the action that it asked for. */
void xf_event_note_time(xf_request *request, xf_time now);

/* For a request that is done. It says nothing of a plain hit. */
void xf_event_report(const xf_request *request);

#endif

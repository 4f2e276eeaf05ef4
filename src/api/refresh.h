/* Refreshes that run on the workers. */
#ifndef XF_API_REFRESH_H
#define XF_API_REFRESH_H

#include "api/blocking.h"

/* Queues, as one task, the refreshes that a finished call's gets asked for. It cannot fail: what
 * is not queued now, a later get asks for again. */
void xf_refresh_later(const xf_blocking *gets);

#endif

/* When a request that waits for another process's lease asks again. Four things keep that cheap:
 *
 * - Where the backend sends word of a release, polls only have to notice a holder's death.
 * - A holder's leases all end with it. So the requests that wait for one holder make a party, whose
 *   oldest is its sentry. That one is not slowed by the number of the others.
 * - A caller cannot return before its last key does, so one of its requests is its scout. Only
 *   scouts, and requests that others wait for, poll eagerly.
 * - In a crowd each polls less often, which bounds what the whole process sends. The backend is
 *   told of that, since it may have a cheaper way to look at many keys.
 *
 * Keys that are awaited together tend to be released together. So a poll that finds news starts a
 * round, in which the rest of its caller's keys, or of its party, are polled at once. */
#ifndef XF_ENGINE_POLLS_H
#define XF_ENGINE_POLLS_H

#include "engine/request.h"

/* These need the shard's mutex. */

/* Counts the request as a poller, until xf_stop_polling. */
uint64_t xf_next_poll_ns(xf_request *request, bool watched);
void xf_stop_polling(xf_request *request);

bool xf_poll_is_due(xf_request *request);

/* Whether it has become a scout or a sentry, and so needs a shorter pause. */
bool xf_is_promoted(xf_request *request);

/* After the acquire of a poll that was `unprompted`. */
void xf_share_news(xf_request *request);

#endif

/* A limit for the fleet, as that many of the library's own keys. A callback runs only while its
 * process holds the lease on one of them, so a killed holder's place comes back by itself.
 *
 * A process asks on behalf of its whole line, in rounds of requests. For a new caller it sweeps the
 * keys, in rounds that double in width. If they are held, it tries one or a few at the pace that
 * the rule sets, which keeps the tries of the whole fleet in proportion to its turns. */
#ifndef XF_LIMITS_PLACES_H
#define XF_LIMITS_PLACES_H

#include "limits/origin.h"

/* Begins a round, which goes out when the batch is run. It needs the mutex. */
void xf_begin_round(xf_origin *origin, xf_batch *batch);

#endif

/* The limits on callbacks: max_recomputes as permits handed out in order, and max_shared_recomputes
 * as places that places.h finds. */
#ifndef XF_LIMITS_LIMITS_H
#define XF_LIMITS_LIMITS_H

#include "limits/places.h"

typedef struct xf_limits {
    unsigned max_recomputes;
    xf_places places;

    pthread_mutex_t mutex; /* guards the rest; taken after a shard's */
    unsigned permits_out;
    xf_link line;
} xf_limits;

/* One caller's standing. Zeroed, but for the first two fields. */
typedef struct xf_turn {
    void (*wake)(struct xf_turn *turn); /* from any thread, under the limits' locks */
    bool nested;                        /* it borrows its parent's turn */

    size_t claims, place_claims; /* requests that want or use its permit, and its place */
    xf_link in_line;             /* these two are under the limits' mutex */
    bool permitted;
    xf_seeker seeker;
} xf_turn;

/* Also in a forked child. */
void xf_limits_init(xf_limits *limits, xf_leases *leases);

/* Once no caller is left. */
void xf_limits_close(xf_limits *limits);

/* Each of these keeps `*flag`, which is the request's note of what it holds, so calling one
 * twice is harmless. */

/* Whether the caller has a permit. If not, it is now in line, and is woken when it gets one. */
bool xf_permit_claim(xf_limits *limits, xf_turn *turn, bool *flag);
void xf_permit_drop(xf_limits *limits, xf_turn *turn, bool *flag);

/* How the caller stands. It is woken when that changes. */
xf_seeking xf_place_claim(xf_limits *limits, xf_turn *turn, bool *flag);
void xf_place_drop(xf_limits *limits, xf_turn *turn, bool *flag);

#endif

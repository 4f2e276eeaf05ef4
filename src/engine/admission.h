/* The cache-wide limits: max_recomputes as permits handed out in order, max_shared_recomputes as
 * places that the store finds, and max_waiters. */
#ifndef XF_ENGINE_ADMISSION_H
#define XF_ENGINE_ADMISSION_H

#include "engine/caller.h"

#include <pthread.h>
#include <stdatomic.h>
#include <xfetch/xfetch.h>

typedef struct xf_admission {
    unsigned max_recomputes, max_waiters;
    atomic_size_t waiters;
    atomic_size_t queued_waiters; /* background refreshes, which max_waiters does not refuse */

    pthread_mutex_t mutex; /* guards the rest; taken after a shard's */
    unsigned permits_out;
    xf_link line;
} xf_admission;

void xf_admission_init(xf_admission *admission, const xfetch_config *config);

/* Each of these keeps `*flag`, which is the request's note of what it holds, so calling one
 * twice is harmless. */

/* Whether the caller has a permit. If not, it is now in line, and is woken when it gets one. */
bool xf_permit_claim(xf_admission *admission, xf_caller *caller, bool *flag);
void xf_permit_drop(xf_admission *admission, xf_caller *caller, bool *flag);

/* How the caller stands. It is woken when that changes. A nested one borrows its parent's place. */
xf_seeking xf_place_claim(xf_places *places, xf_caller *caller, bool *flag);
void xf_place_drop(xf_places *places, xf_caller *caller, bool *flag);

/* Whether the caller may wait. */
bool xf_waiter_enter(xf_admission *admission, xf_caller *caller, bool *flag);
void xf_waiter_leave(xf_admission *admission, xf_caller *caller, bool *flag);

#endif

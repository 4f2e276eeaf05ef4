/* Calls a user's blocking callback, which may fork, end its thread or throw. */
#ifndef XF_API_CALLBACK_H
#define XF_API_CALLBACK_H

#include "api/driver.h"

typedef struct xf_callback {
    xfetch_recompute_fn *one; /* exactly one of these two */
    xfetch_recompute_many_fn *many;
    void *arg;
    xfetch_job **jobs; /* for `many`: room for one for each request */
} xf_callback;

/* Runs and ends the jobs that are ready, with cancellation in `cancel_state` meanwhile. If the
 * callback does not return, `unwind` is called on the way out. */
void xf_run_callback(xf_driver *driver, const xf_callback *callback, int cancel_state,
                     void (*unwind)(xf_driver *driver));

static inline void *xf_retain_arg(const xfetch_policy *policy, void *arg) {
    return policy->retain ? policy->retain(arg) : arg;
}

static inline void xf_release_arg(const xfetch_policy *policy, void *arg) {
    if (policy->release)
        policy->release(arg);
}

#endif

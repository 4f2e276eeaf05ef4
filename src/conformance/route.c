/* Turns a check's calls into operations, and waits for those that it submits. */
#include "conformance/route.h"

#include "backends/common/methods.h"
#include "base/list.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct submission {
    pthread_mutex_t mutex;
    pthread_cond_t finished;
    size_t pending;
} submission;

/* The backend gets a copy, and the outcome is read from it in `done`, where a cache reads it. */
typedef struct submitted {
    xfetch_operation copy, *original;
    submission *whole;
    unsigned done_calls;
} submitted;

static void note_done(xfetch_operation *operation) {
    submitted *one = XF_CONTAINER(operation, submitted, copy);
    submission *whole = one->whole;
    pthread_mutex_lock(&whole->mutex);
    if (++one->done_calls == 1) {
        *one->original = *operation;
        whole->pending--;
    }
    pthread_cond_signal(&whole->finished);
    pthread_mutex_unlock(&whole->mutex);
}

static void submit_and_wait(const xf_route_adapter *self, xfetch_operation *const *operations,
                            size_t count) {
    submission whole = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, count};
    submitted *all = xf_trial_allocate(self->trial, count * (sizeof *all + sizeof(void *)));
    if (!all)
        return;
    xfetch_operation **list = (xfetch_operation **)(all + count);
    for (size_t i = 0; i < count; i++) {
        all[i] = (submitted){.copy = *operations[i], .original = operations[i], .whole = &whole};
        all[i].copy.done = note_done;
        list[i] = &all[i].copy;
    }
    self->subject_methods->submit(self->trial->subject, list, count);
    /* The array was borrowed only for the call. */
    memset((void *)list, 0, count * sizeof(void *));

    pthread_mutex_lock(&whole.mutex);
    while (whole.pending > 0)
        pthread_cond_wait(&whole.finished, &whole.mutex);
    for (size_t i = 0; i < count; i++)
        xf_expect(self->trial, all[i].done_calls == 1, "done was called %u times",
                  all[i].done_calls);
    pthread_mutex_unlock(&whole.mutex);
    pthread_cond_destroy(&whole.finished);
    pthread_mutex_destroy(&whole.mutex);
    free(all);
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    const xf_route_adapter *self = XF_CONTAINER(backend, xf_route_adapter, base);
    if (self->route == XF_ROUTE_SUBMIT)
        submit_and_wait(self, operations, count);
    else
        self->subject_methods->perform(self->trial->subject, operations, count);
}

void xf_route_take(xf_trial *trial, xf_route route, xf_route_adapter *adapter) {
    const xfetch_backend_methods *own = trial->methods;
    if (route == XF_ROUTE_BLOCKING)
        return;
    *adapter =
        (xf_route_adapter){.base.methods = &adapter->methods,
                           .methods = {XF_BLOCKING_METHODS, .perform = perform, .watch = own->watch,
                                       .now_ns = own->now_ns, .after_fork = own->after_fork,
                                       .close = own->close, .peek = own->peek},
                           .trial = trial,
                           .route = route,
                           .subject_methods = own};
    trial->backend = &adapter->base;
    trial->methods = &adapter->methods;
}

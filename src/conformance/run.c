/* Runs each check on a backend of its own, playing the part of the cache that hosts it.
 *
 * A route is a way to call a backend: its blocking methods, `perform` or `submit`. All must keep
 * the same contract, so a check runs once along each route that the backend has. */
#include <xfetch/conformance.h>

#include "backends/common/methods.h"
#include "base/list.h"
#include "base/random.h"
#include "base/sized.h"
#include "conformance/trial.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum xf_route {
    XF_ROUTE_BLOCKING,
    XF_ROUTE_PERFORM,
    XF_ROUTE_SUBMIT,
    XF_ROUTE_COUNT
} xf_route;

/* A trial, and what a cache would own for its backend. */
typedef struct runner {
    xf_trial trial;
    xfetch_backend_methods methods;
    xfetch_config config;
    xfetch_host host;
    atomic_long allocations;

    /* Stands in front of the backend. Its blocking methods call its `perform`, which takes `route`.
     */
    xfetch_backend adapter;
    xfetch_backend_methods adapter_methods;
    xf_route route;
} runner;

/* ---- Routes ---- */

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

static void submit_and_wait(runner *self, xfetch_operation *const *operations, size_t count) {
    submission whole = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, count};
    submitted *all = xf_trial_allocate(&self->trial, count * (sizeof *all + sizeof(void *)));
    if (!all)
        return;
    xfetch_operation **list = (xfetch_operation **)(all + count);
    for (size_t i = 0; i < count; i++) {
        all[i] = (submitted){.copy = *operations[i], .original = operations[i], .whole = &whole};
        all[i].copy.done = note_done;
        list[i] = &all[i].copy;
    }
    self->methods.submit(self->trial.subject, list, count);
    /* The array was borrowed only for the call. */
    memset((void *)list, 0, count * sizeof(void *));

    pthread_mutex_lock(&whole.mutex);
    while (whole.pending > 0)
        pthread_cond_wait(&whole.finished, &whole.mutex);
    for (size_t i = 0; i < count; i++)
        xf_expect(&self->trial, all[i].done_calls == 1, "done was called %u times",
                  all[i].done_calls);
    pthread_mutex_unlock(&whole.mutex);
    pthread_cond_destroy(&whole.finished);
    pthread_mutex_destroy(&whole.mutex);
    free(all);
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    runner *self = XF_CONTAINER(backend, runner, adapter);
    if (self->route == XF_ROUTE_SUBMIT)
        submit_and_wait(self, operations, count);
    else
        self->methods.perform(self->trial.subject, operations, count);
}

static void take_route(runner *self) {
    if (self->route == XF_ROUTE_BLOCKING)
        return;
    const xfetch_backend_methods *own = &self->methods;
    self->adapter_methods = (xfetch_backend_methods){XF_BLOCKING_METHODS,
                                                     .perform = perform,
                                                     .watch = own->watch,
                                                     .now_ns = own->now_ns,
                                                     .after_fork = own->after_fork,
                                                     .close = own->close,
                                                     .peek = own->peek,
                                                     .last_kind = own->last_kind};
    self->trial.methods = self->adapter.methods = &self->adapter_methods;
    self->trial.backend = &self->adapter;
}

/* ---- The host ---- */

static void *count_allocate(void *user, size_t size) {
    void *memory = malloc(size);
    if (memory)
        atomic_fetch_add(&((runner *)user)->allocations, 1);
    return memory;
}

static void count_deallocate(void *user, void *memory) {
    if (memory)
        atomic_fetch_sub(&((runner *)user)->allocations, 1);
    free(memory);
}

static void ignore_log(void *user, xfetch_log_level level, const char *message) {
    (void)user, (void)level, (void)message;
}

static void note_wake(const xfetch_host *host, const void *key, size_t key_size) {
    xf_trial *trial = &((runner *)host->config->user)->trial;
    xf_key_bytes own = trial->keys[0];
    trial->wakes += !key || (key_size == own.size && memcmp(key, own.data, own.size) == 0);
}

static void note_change(const xfetch_host *host, const void *key, size_t key_size) {
    xf_trial *trial = &((runner *)host->config->user)->trial;
    xf_key_bytes own = trial->keys[0];
    if (key && key_size >= own.size &&
        memcmp((const char *)key + key_size - own.size, own.data, own.size) == 0)
        atomic_fetch_add(key_size == own.size ? &trial->notices : &trial->prefixed_notices, 1);
}

/* ---- Checks ---- */

/* Whether the table is one that xfetch_open accepts. */
static bool read_methods(runner *self) {
    xf_trial *trial = &self->trial;
    const xfetch_backend_methods *given = trial->backend->methods, *all = &self->methods;
    if (!xf_expect(trial, given && xf_sized_read(&self->methods, sizeof self->methods, given),
                   "the methods are NULL or have a wrong struct_size"))
        return false;
    trial->methods = all;
    int lease_methods = !!all->acquire + !!all->renew + !!all->commit + !!all->expire;
    return xf_expect(trial, all->get && all->set && all->remove, "get, set or remove is NULL") &&
           xf_expect(trial, lease_methods == 0 || lease_methods == 4,
                     "acquire, renew, commit and expire come all or none") &&
           xf_expect(trial, !all->perform || lease_methods, "perform needs leases") &&
           xf_expect(trial, !all->submit || all->perform, "submit needs perform");
}

static bool applies(const xf_check *check, const xfetch_backend_methods *methods) {
    void (*method)(void);
    memcpy(&method, (const char *)methods + check->needs, sizeof method);
    return (!check->needs || method) && (size_t)check->kind <= methods->last_kind;
}

static void attach_and_run(runner *self, const xf_check *check) {
    xf_trial *trial = &self->trial;
    self->config = (xfetch_config)XFETCH_CONFIG_INIT;
    self->config.user = self;
    self->config.allocate = count_allocate;
    self->config.deallocate = count_deallocate;
    self->config.log = ignore_log;
    if (self->methods.configure)
        self->methods.configure(trial->subject, &self->config);
    self->host = (xfetch_host){&self->config, note_wake, note_change};
    if (self->methods.attach)
        self->methods.attach(trial->subject, &self->host);

    /* This also lets a backend connect, and learn its server's clock. */
    xf_expect_sample(trial, trial->keys[0], NULL, "on a key never written");
    if (!trial->failed)
        check->run(trial);
    for (unsigned i = 0; i < XF_TRIAL_KEYS && trial->methods; i++)
        xf_trial_remove(trial, trial->keys[i]);
}

static xfetch_verdict run_on_route(const xfetch_conformance *run, const xf_check *check,
                                   xf_route route, runner *self) {
    xfetch_backend *subject = run->open(run->user);
    *self = (runner){.trial = {.subject = subject, .backend = subject}, .route = route};
    xf_trial *trial = &self->trial;
    xf_random_secrets(&trial->nonce, 1);
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++)
        trial->keys[i] = xf_trial_key(trial, i, &trial->key_buffers[i]);

    xfetch_verdict verdict = XFETCH_CHECK_SKIPPED;
    if (!subject) {
        xf_expect(trial, false, "open returned NULL");
    } else if (read_methods(self) && applies(check, &self->methods)) {
        take_route(self);
        attach_and_run(self, check);
        verdict = XFETCH_CHECK_PASSED;
    }
    xf_trial_close(trial);
    long leaked = self->allocations;
    xf_expect(trial, leaked == 0, "%ld blocks from the allocator hooks outlived close", leaked);
    return trial->failed ? XFETCH_CHECK_FAILED : verdict;
}

static bool has_route_after(const xfetch_backend_methods *methods, xf_route route) {
    return (route == XF_ROUTE_BLOCKING && methods->perform) ||
           (route == XF_ROUTE_PERFORM && methods->submit);
}

/* Stops at the first route that fails, or before one that the backend lacks. */
static xfetch_verdict run_check(const xfetch_conformance *run, const xf_check *check) {
    static const char labels[XF_ROUTE_COUNT][20] = {"", "through perform: ", "through submit: "};
    runner self;
    bool needs_perform = check->needs == XF_METHOD(perform);
    xf_route route = needs_perform ? XF_ROUTE_PERFORM : XF_ROUTE_BLOCKING;
    xfetch_verdict verdict = run_on_route(run, check, route, &self);
    while (verdict == XFETCH_CHECK_PASSED && !check->direct &&
           has_route_after(&self.methods, route)) {
        route++;
        verdict = run_on_route(run, check, route, &self);
    }

    char detail[sizeof *labels + sizeof self.trial.failure] = "";
    if (verdict == XFETCH_CHECK_FAILED)
        (void)snprintf(detail, sizeof detail, "%.19s%s", labels[route], self.trial.failure);
    if (run->report)
        run->report(run->user, check->name, verdict, detail);
    return verdict;
}

xfetch_status xfetch_conformance_run(const xfetch_conformance *conformance) {
    xfetch_conformance run = XFETCH_CONFORMANCE_INIT;
    if (!xf_sized_read(&run, sizeof run, conformance) || !run.open)
        return XFETCH_INVALID;

    const xf_check *lists[] = {xf_storage_checks, xf_lease_checks,     xf_timing_checks,
                               xf_race_checks,    xf_operation_checks, xf_agreement_checks,
                               xf_optional_checks};
    bool ran = false, failed = false;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        for (const xf_check *check = lists[i]; check->name; check++) {
            if (run.only && strcmp(run.only, check->name) != 0)
                continue;
            ran = true;
            failed |= run_check(&run, check) == XFETCH_CHECK_FAILED;
        }
    }
    if (!ran)
        return XFETCH_INVALID;
    return failed ? XFETCH_BACKEND_FAILED : XFETCH_OK;
}

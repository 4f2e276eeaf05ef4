/* Runs each check on a backend of its own, playing the part of the cache that hosts it. */
#include <xfetch/conformance.h>

#include "base/random.h"
#include "base/sized.h"
#include "conformance/route.h"

#include <stdio.h>
#include <stdlib.h>

/* A trial, and what a cache would own for its backend. */
typedef struct runner {
    xf_trial trial;
    xfetch_backend_methods methods;
    xf_route_adapter adapter;
    xfetch_config config;
    xfetch_host host;
    atomic_long allocations;
} runner;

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

static void ignore_wake(const xfetch_host *host, const void *key, size_t key_size) {
    (void)host, (void)key, (void)key_size;
}

static void note_change(const xfetch_host *host, const void *key, size_t key_size) {
    xf_trial *trial = &((runner *)host->config->user)->trial;
    xf_key_bytes own = trial->keys[0];
    if (key && key_size >= own.size &&
        memcmp((const char *)key + key_size - own.size, own.data, own.size) == 0)
        atomic_fetch_add(key_size == own.size ? &trial->notices : &trial->prefixed_notices, 1);
}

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

static bool has_method(const xfetch_backend_methods *methods, size_t offset) {
    void (*method)(void);
    memcpy(&method, (const char *)methods + offset, sizeof method);
    return method != NULL;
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
    self->host = (xfetch_host){&self->config, ignore_wake, note_change};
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
    *self = (runner){.trial = {.subject = subject, .backend = subject}};
    xf_trial *trial = &self->trial;
    xf_random_secrets(&trial->nonce, 1);
    for (unsigned i = 0; i < XF_TRIAL_KEYS; i++)
        trial->keys[i] = xf_trial_key(trial, i, &trial->key_buffers[i]);

    xfetch_verdict verdict = XFETCH_CHECK_SKIPPED;
    if (!subject) {
        xf_expect(trial, false, "open returned NULL");
    } else if (read_methods(self) && (!check->needs || has_method(&self->methods, check->needs))) {
        xf_route_take(trial, route, &self->adapter);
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
    bool needs_perform = check->needs == offsetof(xfetch_backend_methods, perform);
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

    const xf_check *lists[] = {xf_storage_checks(),  xf_lease_checks(),     xf_timing_checks(),
                               xf_race_checks(),     xf_operation_checks(), xf_agreement_checks(),
                               xf_optional_checks(), xf_inspection_checks()};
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

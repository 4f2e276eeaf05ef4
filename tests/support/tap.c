#include "support/tap.h"

#include "backends/common/methods.h"
#include "base/list.h"
#include "support/plain.h"

#include <stdlib.h>
#include <string.h>

typedef struct tapped {
    xfetch_backend backend;
    xfetch_backend_methods methods;
    xfetch_backend *inner;
    tap *controls;
    xfetch_host host; /* what the inner backend sees */
    const xfetch_host *cache;
    atomic_uint threads;
} tapped;

static tap *controls_of(xfetch_backend *backend) {
    return ((tapped *)backend)->controls;
}

static xfetch_backend *inner_of(xfetch_backend *backend) {
    return ((tapped *)backend)->inner;
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        abort();
    return memory;
}

/* ---- What happens to each operation ---- */

/* The controls for one kind of operation. A latch may be NULL. */
typedef struct station {
    atomic_uint *calls;
    latch *before, *after;
} station;

static station station_of(tap *controls, xfetch_operation_kind kind) {
    switch (kind) {
    case XFETCH_OP_GET:
        return (station){&controls->reads, NULL, &controls->after_read};
    case XFETCH_OP_ACQUIRE:
        return (station){&controls->acquires, &controls->before_acquire, &controls->after_acquire};
    case XFETCH_OP_RENEW:
        return (station){&controls->renewals, NULL, NULL};
    default:
        return (station){&controls->writes, &controls->before_write, &controls->after_write};
    }
}

static void count_call(tap *controls, xfetch_operation *const *operations, size_t count) {
    const atomic_uint *counted = NULL;
    for (size_t i = 0; i < count; i++) {
        atomic_uint *calls = station_of(controls, operations[i]->kind).calls;
        if (calls != counted)
            ++*calls;
        counted = calls;
    }
}

/* One operation on its way through. The inner backend gets a copy, which the tap may change. */
typedef struct passage {
    xfetch_operation copy;
    xfetch_operation *original;
    tapped *tap;
    bool sent, too_large;
    latch *stop;                        /* that it has claimed */
    void (*next)(struct passage *self); /* NULL unless it has a thread of its own to run that */
} passage;

static int still_wanted(const xfetch_operation *copy) {
    const xfetch_operation *original = ((const passage *)copy)->original;
    return !original->wanted || original->wanted(original);
}

static passage passage_of(xfetch_backend *backend, xfetch_operation *operation) {
    passage made = {.copy = *operation, .original = operation, .tap = (tapped *)backend};
    made.copy.wanted = operation->wanted ? still_wanted : NULL;
    return made;
}

static bool has_leases(const passage *self) {
    return self->tap->methods.acquire != NULL;
}

static station station_at(const passage *self) {
    return station_of(self->tap->controls, self->copy.kind);
}

static bool is_nth(const passage *self, fuse *count) {
    return self->copy.kind != XFETCH_OP_RENEW && fuse_fails(count);
}

static latch *stop_before(const passage *self) {
    tap *controls = self->tap->controls;
    return is_nth(self, &controls->nth_stops) ? &controls->before_nth : station_at(self).before;
}

static void note_own_key(tap *controls, const xfetch_lease *lease) {
    static const char prefix[] = "\xff"
                                 "xfetch:";
    if (lease->key_size < strlen(prefix) || lease->key_size > sizeof controls->own_keys->data ||
        memcmp(lease->key, prefix, strlen(prefix)) != 0)
        return;
    size_t slot = controls->own_key_count++;
    if (slot >= MOST_OWN_KEYS)
        abort();
    controls->own_keys[slot].size = lease->key_size;
    memcpy(controls->own_keys[slot].data, lease->key, lease->key_size);
}

static bool stores(const xfetch_operation *operation) {
    return operation->kind == XFETCH_OP_SET || operation->kind == XFETCH_OP_SWAP ||
           (operation->kind == XFETCH_OP_COMMIT && operation->lease.commit == XFETCH_COMMIT_STORE);
}

/* Returns whether the operation goes on to the inner backend. */
static bool admit(passage *self) {
    tap *controls = self->tap->controls;
    xfetch_operation *copy = &self->copy;
    if (controls->down || (controls->writes_fail && station_at(self).calls == &controls->writes))
        return false;
    if ((controls->leases_fail && copy->kind == XFETCH_OP_ACQUIRE) ||
        is_nth(self, &controls->nth_fails))
        return false;
    if (controls->notes_own_keys && stores(copy))
        note_own_key(controls, &copy->lease);
    size_t limit = controls->max_record_size;
    self->too_large = limit > 0 && stores(copy) && copy->lease.record.size > limit;
    if (self->too_large && copy->kind != XFETCH_OP_COMMIT) {
        copy->status = XFETCH_TOO_LARGE;
        return false;
    }
    if (self->too_large)
        copy->lease.commit = XFETCH_COMMIT_REMOVE;
    if (has_leases(self))
        warp_request(&controls->time, self->tap->inner, copy);
    self->sent = true;
    return true;
}

static void misalign(xfetch_record *record) {
    xfetch_record lent = *record;
    lend_copy(lent.data, lent.size, 1, record);
    if (lent.release)
        lent.release(lent.pin);
}

/* Gives the original its outcome. */
static void settle(passage *self, bool may_wait) {
    tap *controls = self->tap->controls;
    xfetch_operation *copy = &self->copy, *original = self->original;
    if (self->sent && has_leases(self))
        warp_reply(&controls->time, self->tap->inner, copy, may_wait);
    if (copy->kind == XFETCH_OP_GET && copy->status == XFETCH_OK && controls->misaligns)
        misalign(&copy->lease.record);
    if (self->too_large && copy->lease.answer == XFETCH_LEASE_OK)
        copy->lease.answer = XFETCH_LEASE_TOO_LARGE;

    original->status = copy->status;
    original->holder = copy->holder;
    original->size = copy->size;
    original->watched = copy->watched;
    original->lease.answer = copy->lease.answer;
    if (copy->kind == XFETCH_OP_GET || copy->kind == XFETCH_OP_ACQUIRE) {
        original->lease.record = copy->lease.record;
        original->lease.error = copy->lease.error;
        original->lease.backoff_ms = copy->lease.backoff_ms;
        original->lease.failures = copy->lease.failures;
    }
}

/* ---- Blocking calls ---- */

typedef void perform_fn(xfetch_backend *inner, xfetch_operation *const *operations, size_t count);

static void pass(latch *stop) {
    if (stop)
        latch_pass(stop);
}

static void pass_through(xfetch_backend *backend, xfetch_operation *const *operations, size_t count,
                         perform_fn *perform) {
    passage *passages = allocate(count, sizeof *passages);
    xfetch_operation **admitted = allocate(count, sizeof *admitted);
    size_t sent = 0;
    count_call(controls_of(backend), operations, count);
    for (size_t i = 0; i < count; i++) {
        passages[i] = passage_of(backend, operations[i]);
        pass(stop_before(&passages[i]));
        if (admit(&passages[i]))
            admitted[sent++] = &passages[i].copy;
    }
    if (sent > 0)
        perform(inner_of(backend), admitted, sent);
    for (size_t i = 0; i < count; i++) {
        settle(&passages[i], true);
        pass(station_at(&passages[i]).after);
    }
    free(admitted);
    free(passages);
}

/* These two take one operation, and give it to the method that the cache chose. */

static void call_plain(xfetch_backend *inner, xfetch_operation *const *operations, size_t count) {
    (void)count;
    const xfetch_backend_methods *methods = inner->methods;
    xfetch_operation *only = operations[0];
    xfetch_lease *lease = &only->lease;
    if (only->kind == XFETCH_OP_GET)
        only->status = methods->get(inner, lease->key, lease->key_size, &lease->record);
    else if (only->kind == XFETCH_OP_SET)
        only->status = methods->set(inner, lease->key, lease->key_size, lease->record.data,
                                    lease->record.size, lease->keep_ms);
    else
        only->status = methods->remove(inner, lease->key, lease->key_size);
}

static void call_peek(xfetch_backend *inner, xfetch_operation *const *operations, size_t count) {
    (void)count;
    xfetch_lease *lease = &operations[0]->lease;
    operations[0]->status =
        inner->methods->peek(inner, lease->key, lease->key_size, &lease->record);
}

static void tap_perform(xfetch_backend *backend, xfetch_operation *const *operations,
                        size_t count) {
    pass_through(backend, operations, count, inner_of(backend)->methods->perform);
}

static xfetch_status pass_one(xfetch_backend *backend, xfetch_operation_kind kind,
                              xfetch_lease lease, perform_fn *perform, xfetch_record *record) {
    xfetch_operation operation = {.kind = kind, .status = XFETCH_BACKEND_FAILED, .lease = lease};
    pass_through(backend, &(xfetch_operation *){&operation}, 1, perform);
    if (record)
        *record = operation.lease.record;
    return operation.status;
}

static xfetch_status tap_peek(xfetch_backend *backend, const void *key, size_t key_size,
                              xfetch_record *record) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    return pass_one(backend, XFETCH_OP_GET, lease, call_peek, record);
}

static xfetch_status tap_get(xfetch_backend *backend, const void *key, size_t key_size,
                             xfetch_record *record) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    return pass_one(backend, XFETCH_OP_GET, lease, call_plain, record);
}

static xfetch_status tap_set(xfetch_backend *backend, const void *key, size_t key_size,
                             const void *record, size_t size, uint64_t keep_ms) {
    xfetch_lease lease = {
        .key = key, .key_size = key_size, .record = {record, size, NULL, NULL}, .keep_ms = keep_ms};
    return pass_one(backend, XFETCH_OP_SET, lease, call_plain, NULL);
}

static xfetch_status tap_remove(xfetch_backend *backend, const void *key, size_t key_size) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    return pass_one(backend, XFETCH_OP_REMOVE, lease, call_plain, NULL);
}

/* ---- Submitted operations ----
 *
 * Neither the submitter nor the inner backend's thread may wait. So an operation that must stop at
 * a latch, or needs I/O of the warp's, moves to a thread of its own. All others run as shipped. */

static void *run_next(void *arg) {
    passage *self = arg;
    tapped *owner = self->tap;
    self->next(self);
    owner->threads--;
    return NULL;
}

static void go_on(passage *self, void (*next)(passage *self), latch *stop, bool needs_io) {
    self->stop = stop && latch_claim(stop) ? stop : NULL;
    self->next = self->stop || needs_io ? next : NULL;
    if (!self->next) {
        next(self);
        return;
    }
    pthread_t thread;
    self->tap->threads++;
    if (pthread_create(&thread, NULL, run_next, self) == 0)
        pthread_detach(thread);
    else
        run_next(self); /* a test is failing thread creation */
}

static void complete(passage *self) {
    xfetch_operation *original = self->original;
    settle(self, self->next != NULL);
    if (self->stop)
        latch_hold(self->stop);
    free(self);
    original->done(original);
}

static void replied(xfetch_operation *copy) {
    passage *self = (passage *)copy;
    go_on(self, complete, station_at(self).after,
          warp_reply_needs_io(&self->tap->controls->time, copy));
}

static void send_on(passage *self) {
    xfetch_backend *inner = self->tap->inner;
    if (self->stop)
        latch_hold(self->stop);
    if (admit(self))
        inner->methods->submit(inner, &(xfetch_operation *){&self->copy}, 1);
    else
        replied(&self->copy);
}

static void tap_submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    count_call(controls_of(backend), operations, count);
    for (size_t i = 0; i < count; i++) {
        passage *self = allocate(1, sizeof *self);
        *self = passage_of(backend, operations[i]);
        self->copy.done = replied;
        go_on(self, send_on, stop_before(self), warp_request_needs_io(&self->copy));
    }
}

/* ---- The rest ---- */

static xfetch_status tap_clear(xfetch_backend *backend) {
    tap *controls = controls_of(backend);
    if (controls->down || controls->writes_fail)
        return XFETCH_BACKEND_FAILED;
    warp_forget_failures(&controls->time);
    return inner_of(backend)->methods->clear(inner_of(backend));
}

static void tap_watch(xfetch_backend *backend, const void *key, size_t key_size) {
    inner_of(backend)->methods->watch(inner_of(backend), key, key_size);
}

static void tap_listen(xfetch_backend *backend) {
    controls_of(backend)->listens++;
    inner_of(backend)->methods->listen(inner_of(backend));
}

static void tap_usage(xfetch_backend *backend, xfetch_counters *counters) {
    inner_of(backend)->methods->usage(inner_of(backend), counters);
}

static uint64_t tap_now_ns(xfetch_backend *backend) {
    return hooks_now_ns(controls_of(backend)->time.clock);
}

static void tap_wake(const xfetch_host *host, const void *key, size_t key_size) {
    const tapped *self = XF_CONTAINER(host, tapped, host);
    self->cache->wake(self->cache, key, key_size);
}

static void tap_changed(const xfetch_host *host, const void *key, size_t key_size) {
    const tapped *self = XF_CONTAINER(host, tapped, host);
    if (!self->controls->passes_notices)
        return;
    self->cache->changed(self->cache, key, key_size);
    self->controls->notices++;
}

static void tap_attach(xfetch_backend *backend, const xfetch_host *host) {
    tapped *self = (tapped *)backend;
    self->cache = host;
    self->host = *host;
    self->host.wake = tap_wake;
    self->host.changed = tap_changed;
    self->inner->methods->attach(self->inner, &self->host);
}

static void tap_after_fork(xfetch_backend *backend) {
    ((tapped *)backend)->threads = 0;
    inner_of(backend)->methods->after_fork(inner_of(backend));
}

static void tap_close(xfetch_backend *backend) {
    tapped *self = (tapped *)backend;
    while (self->threads > 0)
        nap_ms(1);
    self->inner->methods->close(self->inner);
    self->controls->closes++;
    free(self);
}

xfetch_backend *tap_open(tap *controls, xfetch_backend *inner) {
    static const xfetch_backend_methods with_leases = {XF_BLOCKING_METHODS, .perform = tap_perform};
    static const xfetch_backend_methods plain = {
        .get = tap_get, .set = tap_set, .remove = tap_remove};
    tapped *self = allocate(1, sizeof *self);
    xfetch_backend_methods *methods = &self->methods;
    const xfetch_backend_methods *has = inner->methods;
    self->backend.methods = methods;
    self->inner = inner;
    self->controls = controls;
    *methods = has->acquire ? with_leases : plain;
    methods->struct_size = sizeof *methods;
    methods->submit = has->submit ? tap_submit : NULL;
    methods->peek = has->peek ? tap_peek : NULL;
    methods->listen = has->listen ? tap_listen : NULL;
    methods->clear = has->clear ? tap_clear : NULL;
    methods->watch = has->watch ? tap_watch : NULL;
    methods->usage = has->usage ? tap_usage : NULL;
    methods->now_ns = has->now_ns ? tap_now_ns : NULL;
    methods->attach = has->attach ? tap_attach : NULL;
    methods->after_fork = has->after_fork ? tap_after_fork : NULL;
    methods->close = tap_close;
    methods->last_kind = has->last_kind;
    return &self->backend;
}

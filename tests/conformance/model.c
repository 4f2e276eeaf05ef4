/* A list of entries under one mutex. Each `has` marks the place where a flaw takes effect. */
#include "conformance/model.h"

#include "base/buffer.h"
#include "base/record.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LARGEST_RECORD = 100000
};

typedef struct entry {
    struct entry *next;
    xfetch_record record;
    uint64_t kept_until_ns, token, held_until_ns, backoff_until_ns;
    unsigned failures;
    int error;
    size_t key_size;
    char key[];
} entry;

typedef struct model {
    xfetch_backend base;
    xfetch_backend_methods methods;
    flaw flaw;
    xf_allocator allocator;
    pthread_mutex_t mutex;
    entry *entries;
    const xfetch_host *host;
    bool forked, listening;
} model;

static bool has(const model *self, flaw which) {
    return self->flaw == which;
}

static uint64_t now_ns(xfetch_backend *backend) {
    return has((model *)backend, CLOCK_STANDS_STILL) ? XF_SECOND : xf_now_ns();
}

/* Locks the model and returns the key's entry, which it makes if need be. */
static entry *enter(model *self, const void *key, size_t size) {
    if (has(self, KEYS_END_AT_A_ZERO))
        size = strnlen(key, size);
    if (has(self, KEYS_END_AT_250_BYTES))
        size = (size_t)xf_min(size, 250);
    pthread_mutex_lock(&self->mutex);
    entry *e = self->entries;
    while (e && (e->key_size != size || memcmp(e->key, key, size) != 0))
        e = e->next;
    if (!e) {
        e = calloc(1, sizeof *e + size);
        if (!e)
            abort();
        *e = (entry){.next = self->entries, .key_size = size};
        memcpy(e->key, key, size);
        self->entries = e;
    }
    if (xf_now_ns() > e->kept_until_ns)
        xf_record_drop(&e->record);
    return e;
}

static void leave(model *self) {
    pthread_mutex_unlock(&self->mutex);
}

/* Lets other threads in, halfway through what should be one step. */
static void gape_if(model *self, flaw which) {
    if (!has(self, which))
        return;
    leave(self);
    usleep(500);
    pthread_mutex_lock(&self->mutex);
}

static unsigned char *copy(const model *self, const void *bytes, size_t size, xfetch_record *to) {
    unsigned char *made = xf_record_new(&self->allocator, size, to);
    if (!made)
        abort();
    return memcpy(made, bytes, size);
}

static void forget_failures(entry *e) {
    e->failures = 0;
    e->backoff_until_ns = 0;
}

static void store(model *self, entry *e, const void *record, size_t size, uint64_t keep_ms) {
    xf_record_drop(&e->record);
    if (has(self, SET_KEEPS_THE_POINTER))
        e->record = (xfetch_record){.data = record, .size = size};
    else
        copy(self, record, size - (has(self, RECORDS_ARE_CUT_SHORT) && size > 65536), &e->record);
    e->kept_until_ns =
        xf_after_ms(xf_now_ns(), has(self, KEEP_MS_WRAPS) ? (uint32_t)keep_ms : keep_ms);
}

static bool fresh(const model *self, const entry *e) {
    if (e->record.data && has(self, IGNORES_THE_EXPIRED_FLAG))
        return xf_record_expiry_ns(e->record.data) > xf_now_ns();
    return e->record.data && xf_record_left_ns(e->record.data, xf_now_ns());
}

static xfetch_status get(xfetch_backend *backend, const void *key, size_t key_size,
                         xfetch_record *record) {
    static unsigned char buffer[LARGEST_RECORD];
    model *self = (model *)backend;
    entry *e = enter(self, key, key_size);
    bool found = has(self, GET_HIDES_STALE_RECORDS) ? fresh(self, e) : e->record.data != NULL;
    if (found && has(self, GET_REUSES_ONE_BUFFER))
        *record = (xfetch_record){.data = memcpy(buffer, e->record.data, e->record.size),
                                  .size = e->record.size};
    else if (found)
        copy(self, e->record.data, e->record.size, record);
    leave(self);
    return found ? XFETCH_OK : XFETCH_NOT_FOUND;
}

static void notify(const model *self, const void *key, size_t key_size) {
    if (!self->listening && !has(self, NOTICES_NEED_NO_LISTEN))
        return;
    char name[64];
    (void)snprintf(name, sizeof name, "%s%.*s", has(self, NOTICES_KEEP_A_PREFIX) ? "model:" : "",
                   (int)key_size, (const char *)key);
    self->host->changed(self->host, name, strlen(name));
}

static xfetch_status set(xfetch_backend *backend, const void *key, size_t key_size,
                         const void *record, size_t size, uint64_t keep_ms) {
    model *self = (model *)backend;
    if (self->forked && has(self, CHILD_CANNOT_WRITE))
        return XFETCH_BACKEND_FAILED;
    if (size > LARGEST_RECORD)
        return XFETCH_TOO_LARGE;
    entry *e = enter(self, key, key_size);
    xf_record_drop(&e->record);
    gape_if(self, SET_REMOVES_FIRST);
    store(self, e, record, size, keep_ms);
    forget_failures(e);
    if (!has(self, SET_KEEPS_THE_TOKEN))
        e->token = 0;
    leave(self);
    notify(self, key, key_size);
    return XFETCH_OK;
}

static xfetch_status remove_key(xfetch_backend *backend, const void *key, size_t key_size) {
    model *self = (model *)backend;
    entry *e = enter(self, key, key_size);
    bool found = e->record.data != NULL;
    if (found || !has(self, REMOVE_NEEDS_A_RECORD))
        e->token = 0;
    xf_record_drop(&e->record);
    forget_failures(e);
    leave(self);
    return !found && has(self, REMOVE_OF_NOTHING_FAILS) ? XFETCH_NOT_FOUND : XFETCH_OK;
}

static xfetch_status expire(xfetch_backend *backend, const void *key, size_t key_size) {
    model *self = (model *)backend;
    entry *e = enter(self, key, key_size);
    e->token = 0;
    if (!has(self, EXPIRE_KEEPS_FAILURES))
        forget_failures(e);
    unsigned char *record = (unsigned char *)e->record.data;
    if (record && has(self, EXPIRE_EXTENDS_STALENESS))
        xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8, xf_now_ns());
    if (record)
        xf_record_expire(record, xf_now_ns());
    leave(self);
    return XFETCH_OK;
}

static void hold(const model *self, entry *e, const xfetch_lease *lease) {
    e->token = lease->token;
    e->held_until_ns = xf_after_ms(xf_now_ns(), lease->lease_ms);
    if (has(self, LEASES_END_AT_ONCE) || has(self, LEASES_NEVER_END))
        e->held_until_ns = has(self, LEASES_NEVER_END) ? XF_NEVER : 0;
}

static xfetch_lease_answer acquire_one(model *self, entry *e, xfetch_lease *lease) {
    bool held = e->token && xf_now_ns() < e->held_until_ns &&
                (e->token != lease->token || has(self, HOLDS_THE_HOLDER_OFF));
    if (held && has(self, HELD_COMES_FIRST))
        return XFETCH_LEASE_HELD;
    if (fresh(self, e) && (!lease->force || has(self, IGNORES_FORCE)) &&
        (xf_record_id(e->record.data) != lease->seen_id || has(self, FINDS_THE_SEEN_RECORD))) {
        copy(self, e->record.data, e->record.size, &lease->record);
        return XFETCH_LEASE_FOUND;
    }
    if (xf_now_ns() < e->backoff_until_ns) {
        lease->error = has(self, BACKOFF_LOSES_THE_ERROR) ? (int16_t)e->error : e->error;
        lease->backoff_ms = xf_span(xf_now_ns(), e->backoff_until_ns) / XF_MS + 1;
        return XFETCH_LEASE_BACKOFF;
    }
    if (held)
        return XFETCH_LEASE_HELD;
    gape_if(self, ACQUIRE_IS_TWO_STEPS);
    if (has(self, ACQUIRE_DROPS_THE_RECORD))
        xf_record_drop(&e->record);
    hold(self, e, lease);
    lease->failures = e->failures;
    return XFETCH_LEASE_OK;
}

static bool holds(const model *self, const entry *e, const xfetch_lease *lease) {
    return has(self, TOKENS_ARE_ROUNDED) ? e->token >> 11 == lease->token >> 11
                                         : e->token == lease->token;
}

static xfetch_lease_answer renew_one(model *self, entry *e, xfetch_lease *lease) {
    if (!holds(self, e, lease))
        return XFETCH_LEASE_LOST;
    if (!has(self, RENEW_DOES_NOTHING))
        hold(self, e, lease);
    return XFETCH_LEASE_OK;
}

static xfetch_lease_answer commit_one(model *self, entry *e, xfetch_lease *lease) {
    bool storing = lease->commit == XFETCH_COMMIT_STORE;
    bool too_large = storing && lease->record.size > LARGEST_RECORD;
    if (!holds(self, e, lease) && !(too_large && has(self, TOO_LARGE_SKIPS_THE_TOKEN)))
        return XFETCH_LEASE_LOST;
    gape_if(self, COMMIT_IS_TWO_STEPS);
    if (!has(self, COMMIT_KEEPS_THE_LEASE))
        e->token = 0;
    if (lease->commit == XFETCH_COMMIT_FAILURE) {
        e->error = lease->error;
        e->failures = lease->failures;
        e->backoff_until_ns = has(self, BACKOFF_OVERFLOWS)
                                  ? xf_now_ns() + lease->backoff_ms * XF_MS
                                  : xf_after_ms(xf_now_ns(), lease->backoff_ms);
    } else if (lease->commit != XFETCH_COMMIT_KEEP) {
        if (!has(self, STORE_REMEMBERS_FAILURES))
            forget_failures(e);
        if (storing && !too_large)
            store(self, e, lease->record.data, lease->record.size, lease->keep_ms);
        else if (!has(self, TOO_LARGE_KEEPS_THE_OLD_RECORD))
            xf_record_drop(&e->record);
    } else if (has(self, KEEP_FORGETS_FAILURES)) {
        forget_failures(e);
    }
    return too_large ? XFETCH_LEASE_TOO_LARGE : XFETCH_LEASE_OK;
}

static void each(model *self, xfetch_lease *const *leases, size_t count,
                 xfetch_lease_answer (*answer)(model *, entry *, xfetch_lease *)) {
    for (size_t i = 0; i < count && !(i == 256 && has(self, ANSWERS_ONLY_256_LEASES)); i++) {
        entry *e = enter(self, leases[i]->key, leases[i]->key_size);
        leases[i]->answer = answer(self, e, leases[i]);
        leave(self);
    }
}

static void acquire(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    each((model *)backend, leases, count, acquire_one);
}

static void renew(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    each((model *)backend, leases, count, renew_one);
}

static void commit(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    model *self = (model *)backend;
    each(self, leases, count, commit_one);
    for (size_t i = 0; i < count && !has(self, PROMISED_WAKE_NEVER_COMES); i++)
        self->host->wake(self->host, leases[i]->key, leases[i]->key_size);
}

static void get_many(xfetch_backend *backend, xfetch_read *const *reads, size_t count) {
    for (size_t i = 0; i + has((model *)backend, GET_MANY_SKIPS_THE_LAST) < count; i++)
        reads[i]->status = get(backend, reads[i]->key, reads[i]->key_size, &reads[i]->record);
}

static xfetch_status swap(model *self, const xfetch_lease *lease) {
    entry *e = enter(self, lease->key, lease->key_size);
    uint64_t id = e->record.size >= XFETCH_RECORD_HEADER_SIZE ? xf_record_id(e->record.data) : 0;
    bool matches = id == lease->seen_id ||
                   (has(self, SWAP_ROUNDS_IDS) && id >> 8 == lease->seen_id >> 8) ||
                   (has(self, SWAP_TAKES_ANY_ID_FOR_NOTHING) && id == 0);
    gape_if(self, SWAP_IS_TWO_STEPS);
    if (matches) {
        store(self, e, lease->record.data, lease->record.size, lease->keep_ms);
        forget_failures(e);
        if (!has(self, SWAP_KEEPS_THE_TOKEN))
            e->token = 0;
    } else if (has(self, REFUSED_SWAP_FORGETS_FAILURES)) {
        forget_failures(e);
    }
    leave(self);
    return matches ? XFETCH_OK : XFETCH_BUSY;
}

static xfetch_status append(model *self, xfetch_operation *operation) {
    const xfetch_lease *lease = &operation->lease;
    entry *e = enter(self, lease->key, lease->key_size);
    size_t old_size = e->record.size, size = old_size + lease->record.size;
    xfetch_status status = !old_size               ? XFETCH_NOT_FOUND
                           : size > LARGEST_RECORD ? XFETCH_TOO_LARGE
                                                   : XFETCH_OK;
    if (status == XFETCH_NOT_FOUND && has(self, APPEND_MAKES_A_RECORD))
        store(self, e, lease->record.data, size, XFETCH_FOREVER);
    if (status == XFETCH_TOO_LARGE && has(self, APPEND_CUTS_WHAT_IS_TOO_LARGE))
        e->record.size--;
    xfetch_record longer;
    unsigned char *bytes =
        status == XFETCH_OK ? xf_record_new(&self->allocator, size, &longer) : NULL;
    if (bytes) {
        memcpy(bytes, e->record.data, old_size);
        memcpy(bytes + old_size, lease->record.data, lease->record.size);
        gape_if(self, APPEND_IS_TWO_STEPS);
        xf_record_drop(&e->record);
        e->record = longer;
        if (has(self, APPEND_ENDS_THE_RECORD))
            e->kept_until_ns = xf_after_ms(xf_now_ns(), 3);
    }
    operation->size = has(self, APPEND_GIVES_THE_OLD_SIZE) ? old_size : size;
    leave(self);
    return status;
}

static xfetch_status remove_if(model *self, const xfetch_lease *lease) {
    entry *e = enter(self, lease->key, lease->key_size);
    unsigned shift = has(self, REMOVE_IF_ROUNDS_IDS) ? 8 : 0;
    if (e->record.size >= XFETCH_RECORD_HEADER_SIZE &&
        xf_record_id(e->record.data) >> shift == lease->seen_id >> shift) {
        gape_if(self, REMOVE_IF_IS_TWO_STEPS);
        xf_record_drop(&e->record);
        if (has(self, REMOVE_IF_REVOKES))
            e->token = 0;
        if (has(self, REMOVE_IF_FORGETS_FAILURES))
            forget_failures(e);
    }
    leave(self);
    return XFETCH_OK;
}

static void acquire_and_name_holder(model *self, xfetch_operation *operation) {
    xfetch_lease *lease = &operation->lease;
    entry *e = enter(self, lease->key, lease->key_size);
    lease->answer = acquire_one(self, e, lease);
    if (lease->answer == XFETCH_LEASE_HELD)
        operation->holder = has(self, NAMES_THE_ASKER_AS_HOLDER) ? lease->token : e->token;
    operation->watched = lease->answer == XFETCH_LEASE_HELD;
    leave(self);
}

static void carry_out(model *self, xfetch_operation *operation) {
    xfetch_backend *backend = &self->base;
    xfetch_lease *lease = &operation->lease;
    operation->server =
        operation->kind == XFETCH_OP_SET || !has(self, ONLY_WRITES_NAME_THEIR_SERVER);
    if (operation->wanted && !has(self, IGNORES_WANTED) && !operation->wanted(operation))
        return;
    switch (operation->kind) {
    case XFETCH_OP_GET:
        operation->status = get(backend, lease->key, lease->key_size, &lease->record);
        break;
    case XFETCH_OP_SET:
        operation->status = set(backend, lease->key, lease->key_size, lease->record.data,
                                lease->record.size, lease->keep_ms);
        break;
    case XFETCH_OP_REMOVE:
        operation->status = remove_key(backend, lease->key, lease->key_size);
        break;
    case XFETCH_OP_EXPIRE:
        operation->status = has(self, PERFORM_SKIPS_EXPIRE)
                                ? XFETCH_OK
                                : expire(backend, lease->key, lease->key_size);
        break;
    case XFETCH_OP_ACQUIRE:
        acquire_and_name_holder(self, operation);
        break;
    case XFETCH_OP_RENEW:
        renew(backend, &lease, 1);
        break;
    case XFETCH_OP_COMMIT:
        commit(backend, &lease, 1);
        break;
    case XFETCH_OP_SWAP:
        operation->status = swap(self, lease);
        break;
    case XFETCH_OP_APPEND:
        operation->status = append(self, operation);
        break;
    case XFETCH_OP_REMOVE_IF:
        operation->status = remove_if(self, lease);
        break;
    }
}

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    model *self = (model *)backend;
    for (size_t i = 0; i < count; i++) {
        if (!has(self, PERFORM_TAKES_ONE_KIND) || operations[i]->kind == operations[0]->kind)
            carry_out(self, operations[i]);
        if (has(self, PERFORM_CALLS_DONE) && operations[i]->done)
            operations[i]->done(operations[i]);
    }
}

static void submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    static _Thread_local unsigned depth;
    model *self = (model *)backend;
    depth++;
    for (size_t i = 0; i < count; i++) {
        xfetch_operation *operation = operations[i];
        bool early = has(self, DONE_COMES_BEFORE_THE_OUTCOME);
        if (early)
            operation->done(operation);
        if (depth == 1 || !has(self, SUBMIT_FAILS_INSIDE_DONE))
            carry_out(self, operation);
        if (!early)
            operation->done(operation);
        if (has(self, DONE_COMES_TWICE))
            operation->done(operation);
    }
    depth--;
}

static xfetch_status peek(xfetch_backend *backend, const void *key, size_t key_size,
                          xfetch_record *record) {
    xfetch_status status = get(backend, key, key_size, record);
    if (status != XFETCH_OK || !has((model *)backend, PEEK_HIDES_STALE_RECORDS) ||
        xf_record_left_ns(record->data, xf_now_ns()))
        return status;
    xf_record_drop(record);
    return XFETCH_NOT_FOUND;
}

static void listen_for_changes(xfetch_backend *backend) {
    ((model *)backend)->listening = true;
}

static xfetch_status clear(xfetch_backend *backend) {
    model *self = (model *)backend;
    size_t left = has(self, CLEAR_STOPS_AT_1000_KEYS) ? 1000 : SIZE_MAX;
    pthread_mutex_lock(&self->mutex);
    for (entry *e = self->entries; e && left > 0; e = e->next, left--) {
        xf_record_drop(&e->record);
        forget_failures(e);
        if (!has(self, CLEAR_KEEPS_TOKENS))
            e->token = 0;
    }
    leave(self);
    return XFETCH_OK;
}

static void inspect(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count) {
    model *self = (model *)backend;
    for (size_t i = 0; i < count; i++) {
        xfetch_inspection *one = inspections[i];
        one->read.status = get(backend, one->read.key, one->read.key_size, &one->read.record);
        entry *e = enter(self, one->read.key, one->read.key_size);
        one->held = e->token && xf_now_ns() < e->held_until_ns;
        if (one->held)
            one->holder.pid = (uint32_t)getpid() + has(self, INSPECT_NAMES_ANOTHER_PROCESS);
        one->failures = e->failures;
        one->error = e->error;
        if (!has(self, INSPECT_MISSES_THE_BACKOFF))
            one->backoff_ms = xf_span(xf_now_ns(), e->backoff_until_ns) / XF_MS;
        if (has(self, INSPECT_FREES_THE_LEASE))
            e->token = 0;
        leave(self);
    }
}

/* Entries are only ever added at the front, so the walk needs no lock. */
static xfetch_status list(xfetch_backend *backend, xfetch_key_fn *visit, void *arg) {
    model *self = (model *)backend;
    size_t left = has(self, LIST_STOPS_AT_1000_KEYS) ? 1000 : SIZE_MAX;
    for (const entry *e = self->entries; e && left > 0; e = e->next, left--)
        if (visit(e->key, e->key_size, arg) && !has(self, LIST_CANNOT_BE_ENDED))
            break;
    return XFETCH_OK;
}

static void check(xfetch_backend *backend, xfetch_finding_fn *report, void *arg) {
    bool flawed = has((model *)backend, FINDINGS_HAVE_LINE_ENDS);
    report(XFETCH_LOG_INFO, "version", flawed ? "model 1\r\n" : "model 1", arg);
}

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    if (has((model *)backend, WATCH_FREES_THE_LEASE))
        expire(backend, key, key_size);
}

static void usage(xfetch_backend *backend, xfetch_counters *counters) {
    model *self = (model *)backend;
    for (const entry *e = self->entries; e && !has(self, USAGE_IS_ZERO); e = e->next) {
        counters->entries += e->record.data != NULL;
        counters->bytes += e->record.size;
    }
}

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    model *self = (model *)backend;
    self->host = host;
    self->allocator = xf_allocator_of(host->config);
    /* Given back behind the hook's back, so that the test itself does not leak. */
    if (has(self, LEAKS_HOOKED_MEMORY))
        free(xf_alloc(&self->allocator, 1));
}

static void after_fork(xfetch_backend *backend) {
    ((model *)backend)->forked = true;
}

static void close_model(xfetch_backend *backend) {
    model *self = (model *)backend;
    for (entry *e = self->entries, *next; e; e = next) {
        next = e->next;
        xf_record_drop(&e->record);
        free(e);
    }
    free(self);
}

xfetch_backend *model_open(void *user) {
    model *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->flaw = *(const flaw *)user;
    self->methods =
        (xfetch_backend_methods){.struct_size = sizeof self->methods,
                                 .get = get,
                                 .set = set,
                                 .remove = has(self, LACKS_REMOVE) ? NULL : remove_key,
                                 .acquire = acquire,
                                 .renew = has(self, LACKS_RENEW) ? NULL : renew,
                                 .commit = commit,
                                 .expire = expire,
                                 .get_many = get_many,
                                 .watch = watch,
                                 .now_ns = now_ns,
                                 .usage = usage,
                                 .attach = attach,
                                 .after_fork = after_fork,
                                 .close = close_model,
                                 .perform = has(self, LACKS_PERFORM_BUT_SUBMITS) ? NULL : perform,
                                 .submit = submit,
                                 .peek = peek,
                                 .listen = listen_for_changes,
                                 .clear = clear,
                                 .inspect = inspect,
                                 .list = list,
                                 .check = check,
                                 .last_kind = XFETCH_OP_REMOVE_IF};
    self->base.methods = &self->methods;
    pthread_mutex_init(&self->mutex, NULL);
    return &self->base;
}

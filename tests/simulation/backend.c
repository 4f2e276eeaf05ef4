#include "simulation/backend.h"

#include "simulation/fiber.h"
#include "simulation/server.h"
#include "simulation/system.h"

#include <ctype.h>

enum {
    MAX_AT_ONCE = 64, /* operations in one call */
    MAX_STRAGGLERS = 8,
    TIMEOUT_MS = 200
};

typedef struct client {
    xfetch_backend backend;
    xfetch_backend_methods methods;
    process *process;
    const xfetch_host *host; /* NULL once it is closed */
    unsigned submitted;      /* operations that are not yet done */
    unsigned notifying;      /* threads that are in a method of the host */
    bool listening;
    unsigned storing[MAX_KEYS];
    size_t straggler_count;
    struct straggler {
        const process *sender;
        uint64_t delay_ns;
        xfetch_operation operation;
        unsigned char bytes[2 * MAX_RECORD_SIZE]; /* the key, and the record */
    } stragglers[MAX_STRAGGLERS];
} client;

static client clients[MAX_PROCESSES];

static client *client_of(xfetch_backend *backend) {
    return XF_CONTAINER(backend, client, backend);
}

static uint32_t key_of(const xfetch_operation *operation) {
    return key_number(operation->lease.key, operation->lease.key_size);
}

static bool is_about_a_lease(const xfetch_operation *operation) {
    return operation->kind >= XFETCH_OP_ACQUIRE && operation->kind <= XFETCH_OP_COMMIT;
}

static void tell_outcome(const process *p, const xfetch_operation *operation) {
    static const char *const kinds[] = {"get",   "set",    "remove", "expire", "acquire",
                                        "renew", "commit", "swap",   "append", "remove if"};
    static const char *const commits[] = {" keep", " store", " remove", " failure"};
    static const char *const answers[] = {"unknown", "ok",   "found",    "backoff",
                                          "held",    "lost", "too large"};
    const xfetch_lease *lease = &operation->lease;
    const unsigned char *bytes = lease->key;
    char key[32] = "k";
    for (size_t i = key_of(operation) == HISTORY_ALL ? 7 : 0; i < lease->key_size && i < 18; i++)
        sprintf(key + strlen(key), isgraph(bytes[i]) ? "%c" : "%x", bytes[i]);
    tell("p%u     %s     server: %s%s: %s", p->number, key, kinds[operation->kind],
         operation->kind == XFETCH_OP_COMMIT ? commits[lease->commit] : "",
         is_about_a_lease(operation) ? answers[lease->answer] : xfetch_strerror(operation->status));
}

static void apply(const process *sender, xfetch_operation *operation) {
    server_apply(sender, operation);
    if (world.timeline)
        tell_outcome(sender, operation);
}

/* ---- The network ---- */

static bool reachable(const process *p) {
    return world.now_ns >= p->unreachable_until_ns && world.now_ns >= p->silent_until_ns;
}

static void travel(const process *p, const xfetch_operation *operation) {
    uint64_t delay_ns = one_in(2) ? 0 : below(world.settings.latency_ns + 1);
    if (happens(LATE)) {
        delay_ns = up_to(PICK(100, 5000) * XF_MS);
        note_fault(LATE, HISTORY_DELAY, p->number, key_of(operation), delay_ns);
    } else if (key_of(operation) == HISTORY_ALL && happens(OWN_KEY_LATE)) {
        delay_ns = below(40 * XF_MS);
        note_fault(OWN_KEY_LATE, HISTORY_DELAY, p->number, HISTORY_ALL, delay_ns);
    }
    fiber_spend(delay_ns);
}

/* On a silent link, a request fails only when its time is up. */
static void time_out(const process *p) {
    fiber_spend(xf_min(xf_span(world.now_ns, p->silent_until_ns), TIMEOUT_MS * XF_MS));
}

static bool lost(tally what, const process *p, const xfetch_operation *operation) {
    if (!happens(what))
        return false;
    note_fault(what, HISTORY_OUTAGE, p->number, key_of(operation), 0);
    return true;
}

static void land(void *arg) {
    struct straggler *late = arg;
    fiber_spend(late->delay_ns);
    TELL("p%u's late request lands", late->sender->number);
    apply(late->sender, &late->operation);
}

/* A request that its sender has given up on may still be on its way. Only lease operations land
 * late: promise 2 assumes that a write that timed out does not. */
static bool straggles(client *c, const xfetch_operation *operation) {
    const xfetch_lease *lease = &operation->lease;
    size_t size = lease->commit == XFETCH_COMMIT_STORE ? lease->record.size : 0;
    if (!is_about_a_lease(operation) || c->straggler_count == MAX_STRAGGLERS ||
        size > MAX_RECORD_SIZE || !happens(STRAGGLED))
        return false;
    struct straggler *late = &c->stragglers[c->straggler_count++];
    late->sender = c->process;
    late->delay_ns = up_to(PICK(10, 3000) * XF_MS);
    late->operation = *operation;
    late->operation.lease.key = memcpy(late->bytes, lease->key, lease->key_size);
    if (operation->kind == XFETCH_OP_COMMIT && size)
        late->operation.lease.record.data =
            memcpy(late->bytes + MAX_RECORD_SIZE, lease->record.data, size);
    note_fault(STRAGGLED, HISTORY_OUTAGE, c->process->number, key_of(operation),
               late->delay_ns + XF_MS);
    fiber_detach(fiber_start(NULL, land, late));
    return true;
}

static void release_record(void *pin) {
    process_free(NULL, pin);
}

static void copy_record(process *p, xfetch_record *record) {
    size_t skew = one_in(8); /* an unaligned record has a path of its own */
    unsigned char *bytes = process_allocate(p, record->size + skew);
    memcpy(bytes + skew, record->data, record->size);
    *record = (xfetch_record){bytes + skew, record->size, release_record, bytes};
}

/* Returns whether a reply came. It writes only what the contract calls outputs. */
static bool exchange(client *c, xfetch_operation *operation) {
    process *p = c->process;
    xfetch_operation heard = *operation;
    if (!reachable(p) || lost(REQUEST_LOST, p, operation) || straggles(c, operation))
        return false;
    apply(p, &heard);
    if (lost(REPLY_LOST, p, operation))
        return false;

    xfetch_lease *lease = &operation->lease;
    bool acquiring = operation->kind == XFETCH_OP_ACQUIRE;
    if ((operation->kind == XFETCH_OP_GET && heard.status == XFETCH_OK) ||
        (acquiring && heard.lease.answer == XFETCH_LEASE_FOUND)) {
        lease->record = heard.lease.record;
        copy_record(p, &lease->record);
    }
    operation->status = heard.status;
    operation->holder = heard.holder;
    operation->size = heard.size;
    operation->watched = heard.lease.answer == XFETCH_LEASE_HELD && world.settings.watched;
    lease->answer = heard.lease.answer;
    lease->error = heard.lease.error;
    lease->backoff_ms = heard.lease.backoff_ms;
    lease->failures = heard.lease.failures;
    return true;
}

static void carry_out(void *arg) {
    xfetch_operation *operation = arg;
    client *c = &clients[fiber_process()->number];
    uint32_t key = key_of(operation);
    bool stores = operation->kind == XFETCH_OP_SET && key != HISTORY_ALL;
    if (stores)
        c->storing[key]++;
    uint64_t began_ns = world.now_ns;
    travel(c->process, operation);
    bool wanted = !operation->wanted || operation->wanted(operation);
    bool failed = wanted ? !exchange(c, operation) : world.now_ns > began_ns + XF_SECOND;
    if (wanted && failed) {
        time_out(c->process);
        world.tallies[UNFENCED] += operation->kind == XFETCH_OP_ACQUIRE;
        world.tallies[COMMIT_UNKNOWN] += operation->kind == XFETCH_OP_COMMIT;
        if (world.timeline)
            tell_outcome(c->process, operation);
    }
    travel(c->process, operation);
    /* A request that is given up for a long silence is an outage. So is the news of a failure about
     * the journal, which also answers those who came after it. */
    if (failed && (!wanted || key == HISTORY_ALL) && world.event_count < MAX_EVENTS / 4)
        note_fault(REQUEST_LOST, HISTORY_OUTAGE, c->process->number, key, XF_MS);
    if (stores)
        c->storing[key]--;
}

bool backend_is_storing(const process *p, uint32_t key) {
    return world.settings.backend != BACKEND_MEMORY && clients[p->number].storing[key] > 0;
}

/* ---- Operations ---- */

static void perform(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    fiber *others[MAX_AT_ONCE];
    for (size_t i = 1; i < count; i++)
        others[i] = fiber_start(client_of(backend)->process, carry_out, operations[i]);
    if (count > 0)
        carry_out(operations[0]);
    for (size_t i = 1; i < count; i++)
        fiber_join(others[i]);
}

static void complete(client *c, xfetch_operation *operation) {
    c->submitted--;
    c->notifying++;
    operation->done(operation);
    c->notifying--;
    fiber_wake_all(c);
}

static void carry_out_and_complete(void *operation) {
    carry_out(operation);
    complete(&clients[fiber_process()->number], operation);
}

static void submit(xfetch_backend *backend, xfetch_operation *const *operations, size_t count) {
    client *c = client_of(backend);
    for (size_t i = 0; i < count; i++) {
        c->submitted++;
        if (!reachable(c->process) && one_in(2)) /* as when a breaker is open */
            complete(c, operations[i]);
        else
            fiber_detach(fiber_start(c->process, carry_out_and_complete, operations[i]));
    }
}

/* ---- The blocking methods ---- */

static xfetch_operation about(xfetch_operation_kind kind, const void *key, size_t key_size) {
    return (xfetch_operation){
        .kind = kind, .status = XFETCH_BACKEND_FAILED, .lease = {.key = key, .key_size = key_size}};
}

static xfetch_status perform_one(xfetch_backend *backend, xfetch_operation *operation) {
    perform(backend, &operation, 1);
    return operation->status;
}

static void perform_array(xfetch_backend *backend, xfetch_operation *operations, size_t count) {
    xfetch_operation *pointers[MAX_AT_ONCE] = {0};
    for (size_t i = 0; i < count; i++)
        pointers[i] = &operations[i];
    perform(backend, pointers, count);
}

static xfetch_status get(xfetch_backend *backend, const void *key, size_t key_size,
                         xfetch_record *record) {
    xfetch_operation operation = about(XFETCH_OP_GET, key, key_size);
    if (perform_one(backend, &operation) == XFETCH_OK)
        *record = operation.lease.record;
    return operation.status;
}

static xfetch_status peek(xfetch_backend *backend, const void *key, size_t key_size,
                          xfetch_record *record) {
    xfetch_operation operation = about(XFETCH_OP_GET, key, key_size);
    if (exchange(client_of(backend), &operation) && operation.status == XFETCH_OK)
        *record = operation.lease.record;
    return operation.status;
}

static void get_many(xfetch_backend *backend, xfetch_read *const *reads, size_t count) {
    xfetch_operation operations[MAX_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        operations[i] = about(XFETCH_OP_GET, reads[i]->key, reads[i]->key_size);
    perform_array(backend, operations, count);
    for (size_t i = 0; i < count; i++) {
        reads[i]->status = operations[i].status;
        reads[i]->record = operations[i].lease.record;
    }
}

static xfetch_status set(xfetch_backend *backend, const void *key, size_t key_size,
                         const void *record, size_t size, uint64_t keep_ms) {
    xfetch_operation operation = about(XFETCH_OP_SET, key, key_size);
    operation.lease.record = (xfetch_record){.data = record, .size = size};
    operation.lease.keep_ms = keep_ms;
    return perform_one(backend, &operation);
}

static xfetch_status remove_key(xfetch_backend *backend, const void *key, size_t key_size) {
    xfetch_operation operation = about(XFETCH_OP_REMOVE, key, key_size);
    return perform_one(backend, &operation);
}

static xfetch_status expire(xfetch_backend *backend, const void *key, size_t key_size) {
    xfetch_operation operation = about(XFETCH_OP_EXPIRE, key, key_size);
    return perform_one(backend, &operation);
}

static void perform_leases(xfetch_backend *backend, xfetch_operation_kind kind,
                           xfetch_lease *const *leases, size_t count) {
    xfetch_operation operations[MAX_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        operations[i] = (xfetch_operation){.kind = kind, .lease = *leases[i]};
    perform_array(backend, operations, count);
    for (size_t i = 0; i < count; i++)
        *leases[i] = operations[i].lease;
}

static void acquire(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_leases(backend, XFETCH_OP_ACQUIRE, leases, count);
}

static void renew(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_leases(backend, XFETCH_OP_RENEW, leases, count);
}

static void commit(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_leases(backend, XFETCH_OP_COMMIT, leases, count);
}

/* Other operations take effect between one key and the next, and a fault may leave the rest. */
static xfetch_status clear(xfetch_backend *backend) {
    const process *p = client_of(backend)->process;
    const xfetch_operation scan = about(XFETCH_OP_REMOVE, NULL, 0);
    size_t cursor = 0;
    do {
        travel(p, &scan);
        if (!reachable(p) || lost(REQUEST_LOST, p, &scan))
            return XFETCH_BACKEND_FAILED;
    } while (server_clear_next(&cursor));
    return XFETCH_OK;
}

static uint64_t now_ns(xfetch_backend *backend) {
    (void)backend;
    return system_wall_ns();
}

/* ---- Word from the server ---- */

typedef struct notice {
    bool of_write; /* and not of a free lease */
    const void *key;
    size_t key_size;
} notice;

static void watch(xfetch_backend *backend, const void *key, size_t key_size) {
    server_watch(client_of(backend)->process, key, key_size);
}

static void listen(xfetch_backend *backend) {
    client_of(backend)->listening = true;
}

static void deliver(void *arg) {
    client *c = &clients[fiber_process()->number];
    notice heard = *(notice *)arg;
    process_free(NULL, arg);
    fiber_spend(below(world.settings.latency_ns + 1));
    if (!c->host)
        return;
    c->notifying++;
    world.tallies[NOTICE] += heard.of_write;
    (heard.of_write ? c->host->changed : c->host->wake)(c->host, one_in(4) ? NULL : heard.key,
                                                        heard.key_size);
    c->notifying--;
    fiber_wake_all(c);
}

static void send_notice(process *p, notice what) {
    notice *sent = process_allocate(p, sizeof *sent);
    *sent = what;
    fiber_detach(fiber_start(p, deliver, sent));
}

void backend_wake(process *p, const void *key, size_t key_size) {
    if (world.settings.watched || !happens(WAKE_LOST))
        send_notice(p, (notice){false, key, key_size});
}

void backend_announce(const void *key, size_t key_size) {
    for (const client *c = clients; c < clients + world.settings.processes; c++)
        if (c->listening && !c->process->dead && reachable(c->process) && !happens(NOTICE_LOST))
            send_notice(c->process, (notice){true, key, key_size});
}

/* ---- Life cycle ---- */

static void attach(xfetch_backend *backend, const xfetch_host *host) {
    client_of(backend)->host = host;
}

static void close_backend(xfetch_backend *backend) {
    client *c = client_of(backend);
    if (c->submitted > 0)
        world_fail(7, "a backend was closed before its operations were done");
    while (c->notifying > 0)
        fiber_wait(c, XF_NEVER);
    c->host = NULL;
    c->listening = false;
}

xfetch_backend *backend_open(process *p) {
    const settings *s = &world.settings;
    if (s->backend == BACKEND_MEMORY)
        return NULL;
    client *c = memset(&clients[p->number], 0, offsetof(client, stragglers));
    c->process = p;
    c->backend.methods = &c->methods;
    c->methods = (xfetch_backend_methods){.struct_size = sizeof c->methods,
                                          .get = get,
                                          .set = set,
                                          .remove = remove_key,
                                          .get_many = s->get_many ? get_many : NULL,
                                          .attach = attach,
                                          .close = close_backend,
                                          .peek = s->peek ? peek : NULL,
                                          .listen = s->listen ? listen : NULL,
                                          .clear = clear};
    if (s->backend >= BACKEND_LEASES) {
        c->methods.acquire = acquire;
        c->methods.renew = renew;
        c->methods.commit = commit;
        c->methods.expire = expire;
        c->methods.now_ns = now_ns;
        c->methods.watch = s->watch ? watch : NULL;
    }
    c->methods.perform = s->backend >= BACKEND_PERFORM ? perform : NULL;
    c->methods.submit = s->backend >= BACKEND_SUBMIT ? submit : NULL;
    c->methods.last_kind = s->all_kinds ? XFETCH_OP_REMOVE_IF : 0;
    return &c->backend;
}

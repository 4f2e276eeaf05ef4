#include "store/records.h"

void xf_records_init(xf_records *records, xf_env *env, xf_backend *backend, xf_busy_keys *busy) {
    *records = (xf_records){.env = env, .backend = backend, .busy = busy};
    xf_monitor_init(&records->monitor);
}

static bool backend_can(const xf_access *access, xfetch_operation_kind kind) {
    return kind <= access->records->backend->last_kind;
}

/* ---- Accesses ---- */

void xf_access_aim(xf_access *access, xf_reserved_kind kind, uint64_t number) {
    xf_reserved_name(kind, number, access->name);
    access->key = xf_key_of(access->records->env, access->name, sizeof access->name);
    xf_key_user_init(&access->user, access->records->busy, access->key);
}

bool xf_children_new(xf_access *access, size_t count, size_t size) {
    access->children = xf_alloc_zeroed(xf_access_allocator(access), count * size);
    access->child_count = access->children ? (unsigned)count : 0;
    access->child_size = size;
    for (size_t i = 0; i < access->child_count; i++) {
        xf_access *child = xf_child(access, i);
        child->records = access->records;
        child->runner.batch = access->runner.batch;
        child->quiet = access->quiet;
        child->insistent = access->insistent;
    }
    if (access->runner.home)
        access->runner.home->children += access->child_count;
    return access->children != NULL;
}

void xf_children_free(xf_access *access) {
    for (size_t i = 0; i < access->child_count; i++) {
        xf_access *child = xf_child(access, i);
        xf_view_drop(&child->fetched);
        if (child->outage.epoch != 0 && !xf_outage_lasts(access->records, access->outage))
            access->outage = child->outage;
        if (atomic_load(&child->gave_up))
            atomic_store(&access->gave_up, true);
    }
    xf_free(xf_access_allocator(access), access->children);
    if (access->runner.home)
        access->runner.home->children -= access->child_count;
    access->children = NULL;
    access->child_count = 0;
}

void *xf_detached_new(xf_records *records, size_t size, xf_key key) {
    xf_access *access = xf_alloc_zeroed(&records->env->allocator, size + key.size);
    if (!access)
        return NULL;
    key.data = memcpy((char *)access + size, key.data, key.size);
    xf_access_init(access, records, key);
    xf_monitor_lock(&records->monitor);
    records->detached++;
    xf_monitor_unlock(&records->monitor);
    return access;
}

void xf_detached_free(xf_runner *runner) {
    xf_access *access = xf_access_of(runner);
    xf_records *records = access->records;
    xf_view_drop(&access->fetched);
    xf_free(&records->env->allocator, access);
    xf_monitor_lock(&records->monitor);
    if (--records->detached == 0)
        xf_monitor_wake_all(&records->monitor);
    xf_monitor_unlock(&records->monitor);
}

void xf_detached_drain(xf_records *records) {
    xf_monitor_lock(&records->monitor);
    while (records->detached > 0)
        xf_monitor_wait(&records->monitor, XF_NEVER);
    xf_monitor_unlock(&records->monitor);
}

/* ---- Outages ---- */

/* A server's word holds its epoch above these flags. */
enum {
    READS_FAIL = 1,
    WRITES_FAIL = 2,
    FLAGS = READS_FAIL | WRITES_FAIL
};

enum {
    HEARD_STEP_MS = 100 /* so that threads seldom write to the same cache line */
};

static _Atomic uint64_t *word_of(xf_records *records, unsigned server) {
    return &records->servers[server % XF_OUTAGE_SERVERS];
}

/* Never 0. */
static uint64_t epoch_of(uint64_t word) {
    return word | FLAGS;
}

bool xf_outage_lasts(xf_records *records, xf_outage outage) {
    return outage.epoch == epoch_of(atomic_load(word_of(records, outage.server)));
}

static void note_failure(xf_access *access) {
    uint64_t flag = xf_reply(access)->kind == XFETCH_OP_GET ? READS_FAIL : WRITES_FAIL;
    uint64_t word = atomic_fetch_or(word_of(access->records, access->server), flag);
    access->outage = (xf_outage){epoch_of(word), access->server};
}

static void note_answer(xf_access *access) {
    xfetch_operation_kind kind = xf_reply(access)->kind;
    bool needed_room = kind != XFETCH_OP_GET && kind != XFETCH_OP_REMOVE &&
                       kind != XFETCH_OP_EXPIRE && kind != XFETCH_OP_REMOVE_IF;
    _Atomic uint64_t *at = word_of(access->records, access->server);
    uint64_t word = atomic_load(at);
    while (word & (needed_room ? FLAGS : READS_FAIL) &&
           !atomic_compare_exchange_weak(at, &word, epoch_of(word) + 1))
        continue;
    _Atomic uint64_t *heard_ns = &access->records->heard_ns[access->server % XF_OUTAGE_SERVERS];
    uint64_t now_ns = xf_access_now(access).steady_ns;
    if (now_ns > xf_after_ms(atomic_load(heard_ns), HEARD_STEP_MS))
        atomic_store(heard_ns, now_ns);
}

static bool is_silent(const xf_access *access) {
    uint64_t heard_ns = atomic_load(&access->records->heard_ns[access->server % XF_OUTAGE_SERVERS]);
    return xf_access_now(access).steady_ns >= xf_after_ms(heard_ns, XF_LEAST_QUEUEING_MS);
}

/* ---- Single requests ---- */

static int still_wanted(const xfetch_operation *operation) {
    xf_access *access = XF_CONTAINER(operation, xf_access, runner.io.operation);
    if (xf_now_ns() >= access->give_up_ns)
        atomic_store(&access->gave_up, true);
    return !atomic_load(access->cancelled) && !atomic_load(&access->gave_up);
}

xfetch_lease *xf_prepare_request(xf_access *access, xfetch_operation_kind kind) {
    xf_io *io = &access->runner.io;
    bool may_give_up = access->cancelled && (kind == XFETCH_OP_GET || kind == XFETCH_OP_ACQUIRE);
    memset(&io->operation, 0, sizeof io->operation);
    io->operation.kind = kind;
    io->operation.status = XFETCH_BACKEND_FAILED;
    io->operation.wanted = may_give_up ? still_wanted : NULL;
    io->operation.insistent = access->insistent;
    io->operation.lease.key = access->key.data;
    io->operation.lease.key_size = access->key.size;
    io->hash = access->key.hash;
    return &io->operation.lease;
}

void xf_offer_record(xf_access *access, const xf_view *record) {
    xfetch_lease *request = &xf_reply(access)->lease;
    uint64_t death_ns = xf_record_death_ns(record->header);
    uint64_t keep_ns = xf_span(xf_record_written_ns(record->header), death_ns);
    bool in_memory = access->records->backend->memory != NULL;
    request->record = xf_view_record(record, !in_memory);
    request->keep_ms = death_ns == XF_NEVER ? XFETCH_FOREVER : xf_max(keep_ns / XF_MS, 1);
    if (in_memory) {
        request->record.release = record->release;
        request->record.pin = record->pin;
    }
}

xfetch_status xf_tally(xf_access *access, xfetch_status status) {
    xf_env *env = access->records->env;
    access->server = xf_reply(access)->server;
    if (xf_was_read(status)) {
        note_answer(access);
        return status;
    }
    if (status == XFETCH_TOO_LARGE) {
        XF_REPORT(env, too_large, access->key, "the value is too large for the backend");
        return status;
    }
    if (atomic_load(&access->gave_up) && is_silent(access)) /* That is an outage. */
        atomic_store(&access->gave_up, false);
    bool wanted = !xf_reply(access)->wanted ||
                  (!atomic_load(access->cancelled) && !atomic_load(&access->gave_up));
    if (wanted && !access->quiet)
        XF_COUNT(env, backend_errors);
    if (status == XFETCH_NO_MEMORY)
        return status;
    if (wanted)
        note_failure(access);
    return XFETCH_BACKEND_FAILED;
}

void xf_take_record(xf_access *access) {
    xfetch_record *record = &xf_reply(access)->lease.record;
    access->fetched_id = xf_lent_id(record);
    access->status = xf_backend_decode(access->records->backend, record, &access->fetched);
    if (access->status == XFETCH_NOT_FOUND)
        XF_REPORT(access->records->env, damaged, access->key, "ignoring foreign or damaged data");
}

/* ---- Routines ---- */

bool xf_fetch(xf_access *access) {
    XF_BEGIN(&access->runner);
    xf_view_drop(&access->fetched);
    xf_prepare_request(access, XFETCH_OP_GET);
    xf_send(&access->runner);
    XF_WAIT;
    xfetch_status status = xf_reply(access)->status;
    access->fetched_id = 0;
    access->status = xf_tally(access, status == XFETCH_TOO_LARGE ? XFETCH_BACKEND_FAILED : status);
    if (access->status == XFETCH_OK)
        xf_take_record(access);
    XF_END;
}

/* For a request that has been prepared, and to which a missing key is fine. */
static bool send_write(xf_access *access) {
    XF_BEGIN(&access->runner);
    xf_send(&access->runner);
    XF_WAIT;
    xfetch_status status = xf_reply(access)->status;
    if (status == XFETCH_BUSY && xf_reply(access)->kind == XFETCH_OP_SWAP)
        access->status = XFETCH_BUSY;
    else
        access->status = xf_tally(access, status == XFETCH_NOT_FOUND ? XFETCH_OK : status);
    XF_END;
}

bool xf_remove(xf_access *access) {
    XF_BEGIN(&access->runner);
    xf_prepare_request(access, XFETCH_OP_REMOVE);
    XF_AWAIT(send_write(access));
    XF_END;
}

bool xf_put_record(xf_access *access, const xf_view *record) {
    XF_BEGIN(&access->runner);
    xf_prepare_request(access, XFETCH_OP_SET);
    xf_offer_record(access, record);
    XF_AWAIT(send_write(access));
    if (access->status != XFETCH_TOO_LARGE)
        return true;
    XF_AWAIT(xf_remove(access));
    if (access->status == XFETCH_OK)
        access->status = XFETCH_TOO_LARGE;
    XF_END;
}

/* Replaces `fetched` with a copy that has expired. Returns false without memory. */
static bool copy_as_expired(xf_access *access) {
    bool in_memory = access->records->backend->memory != NULL;
    xfetch_record old = xf_view_record(&access->fetched, !in_memory), copy;
    unsigned char *bytes = xf_record_new(xf_access_allocator(access), old.size, &copy);
    if (!bytes)
        return false;
    /* Readers write to the end of a tagged record in memory, as tags.h explains. */
    size_t live = in_memory && !xf_record_is_plain(old.data) ? XF_RECORD_CHECKSUM_SIZE : 0;
    memset(bytes + old.size - live, 0, live);
    xf_record_expire(memcpy(bytes, old.data, old.size - live), xf_access_now(access).record_ns);
    xf_view expired = xf_view_of(&copy, access->fetched.size);
    xf_object *object =
        in_memory ? xf_object_retain(xf_entry_object(xf_view_entry(&access->fetched))) : NULL;
    xf_view_move(&access->fetched, &expired);
    return xf_view_give(&access->fetched, xf_access_allocator(access), object);
}

bool xf_expire(xf_access *access) {
    XF_BEGIN(&access->runner);
    if (backend_can(access, XFETCH_OP_EXPIRE)) {
        xf_prepare_request(access, XFETCH_OP_EXPIRE);
        XF_AWAIT(send_write(access));
        return true;
    }
    XF_AWAIT(xf_fetch(access));
    if (access->fetched.header && !copy_as_expired(access))
        access->status = XFETCH_NO_MEMORY;
    else if (access->fetched.header &&
             xf_record_death_ns(access->fetched.header) > xf_access_now(access).record_ns)
        XF_AWAIT(xf_put_record(access, &access->fetched));
    else if (access->fetched.header)
        XF_AWAIT(xf_remove(access));
    xf_view_drop(&access->fetched);
    if (access->status == XFETCH_NOT_FOUND || access->status == XFETCH_TOO_LARGE)
        access->status = XFETCH_OK;
    XF_END;
}

/* Made of two steps, it may remove a newer record or a lease. That costs only a recompute. */
bool xf_remove_if(xf_access *access, uint64_t id) {
    XF_BEGIN(&access->runner);
    if (backend_can(access, XFETCH_OP_REMOVE_IF)) {
        xf_prepare_request(access, XFETCH_OP_REMOVE_IF)->seen_id = id;
        XF_AWAIT(send_write(access));
        return true;
    }
    XF_AWAIT(xf_fetch(access));
    xf_view_drop(&access->fetched);
    if (access->status == XFETCH_OK && access->fetched_id == id)
        XF_AWAIT(xf_remove(access));
    else if (access->status == XFETCH_NOT_FOUND)
        access->status = XFETCH_OK;
    XF_END;
}

/* ---- The library's own keys ---- */

/* The id takes the place of the time of writing, and the longest TTL lets any expiry go with that.
 * In memory it is a not-found, which the hit path looks at more closely, and so never serves. */
void xf_draft_own(xf_access *access, const void *value, size_t size, uint64_t until_ns) {
    bool in_memory = access->records->backend->memory != NULL;
    xf_draft draft = {0};
    access->outgoing_size = 0;
    if (xf_draft_fill(&draft, xf_access_allocator(access), value, size) != XFETCH_OK)
        return;
    xf_header header = {.not_found = in_memory,
                        .ttl_ms = XF_RECORD_MAX_MS,
                        .written_ns = xf_new_token(access->user.shard) & XF_NEVER};
    access->outgoing = xf_draft_seal(&draft, &header, !in_memory);
    xf_view_set_expiry(&access->outgoing, until_ns);
}

static bool send_own(xf_access *access, xfetch_operation_kind kind) {
    XF_BEGIN(&access->runner);
    access->status = XFETCH_NO_MEMORY;
    if (!access->outgoing.header)
        return true;
    xfetch_lease *request = xf_prepare_request(access, kind);
    uint64_t until_ns = access->outgoing.expiry;
    xf_offer_record(access, &access->outgoing);
    if (access->outgoing_size > 0)
        request->record.size = access->outgoing_size;
    request->seen_id = access->fetched_id;
    request->keep_ms = until_ns == XF_NEVER
                           ? XFETCH_FOREVER
                           : xf_span(xf_access_now(access).record_ns, until_ns) / XF_MS + 1;
    XF_AWAIT(send_write(access));
    if (access->status == XFETCH_OK) {
        access->fetched_id = xf_view_id(&access->outgoing);
        xf_view_move(&access->fetched, &access->outgoing);
    }
    xf_view_drop(&access->outgoing);
    XF_END;
}

bool xf_put_own(xf_runner *runner) {
    return send_own(xf_access_of(runner), XFETCH_OP_SET);
}

/* Without leases there is no swap. A read and a write stand for it, with the gate held alone, which
 * is atomic within this process. */
static bool swap_at_gate(xf_access *access) {
    XF_BEGIN(&access->runner);
    xf_gate_enter(&access->user, &access->runner, true);
    XF_WAIT;
    access->swapped_id = access->fetched_id;
    XF_AWAIT(xf_fetch(access));
    if (xf_was_read(access->status) && access->fetched_id == access->swapped_id)
        XF_AWAIT(send_own(access, XFETCH_OP_SET));
    else if (xf_was_read(access->status))
        access->status = XFETCH_BUSY;
    xf_view_drop(&access->outgoing);
    xf_gate_leave(&access->user, access->runner.batch, XF_DID_NOTHING);
    XF_END;
}

bool xf_swap_own(xf_access *access) {
    return backend_can(access, XFETCH_OP_SWAP) ? send_own(access, XFETCH_OP_SWAP)
                                               : swap_at_gate(access);
}

bool xf_run_fetch(xf_runner *runner) {
    return xf_fetch(xf_access_of(runner));
}

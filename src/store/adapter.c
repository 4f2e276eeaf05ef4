#include "store/adapter.h"

#include "base/monitor.h"

enum {
    FEW = 16, /* requests that go together without allocating */
    IO_THREADS = 8,
    GROUPED_AT_ONCE = 128,
    SWAP_LEASE_MS = 2000,
    SWAP_PATIENCE_MS = 25
};

static xf_io *io_of(xf_link *link) {
    return XF_CONTAINER(link, xf_io, task.link);
}

/* ---- Memory ---- */

void xf_backend_answer(xf_backend *backend, xf_io *io, uint64_t record_ns) {
    xf_memory *memory = backend->memory;
    xfetch_operation *operation = &io->operation;
    xfetch_record *record = &operation->lease.record;
    const void *key = operation->lease.key;
    size_t size = operation->lease.key_size;
    operation->status = XFETCH_OK;
    if (operation->kind == XFETCH_OP_REMOVE)
        xf_memory_remove(memory, io->hash, key, size);
    else if (operation->kind == XFETCH_OP_GET)
        operation->status =
            xf_memory_get(memory, xf_lane(backend->env->lanes), io->hash, key, size, record)
                ? XFETCH_OK
                : XFETCH_NOT_FOUND;
    else if (xf_memory_can_adopt(record->release, record->pin, record->size))
        operation->status = xf_memory_adopt(memory, io->hash, record->pin, record->size, record_ns);
    else
        operation->status =
            xf_store_in_memory(memory, (xf_key){key, size, io->hash}, record, record_ns);
}

xfetch_status xf_backend_decode(const xf_backend *backend, xfetch_record *record, xf_view *view) {
    if (!backend->memory)
        return xf_view_check(&backend->env->allocator, record, view);
    *view = xf_memory_view(record);
    return XFETCH_OK;
}

/* ---- Blocking methods ---- */

static void pause_briefly(void) {
    xf_monitor monitor;
    xf_monitor_init(&monitor);
    xf_monitor_lock(&monitor);
    xf_monitor_wait(&monitor, xf_after_ms(xf_now_ns(), 1));
    xf_monitor_unlock(&monitor);
}

/* A compare and swap made of a lease, which keeps other swaps out and which any write revokes. A
 * caller has only so many tries, so this waits for a rival who has yet to change anything. */
static xfetch_status swap_under_lease(const xf_backend *backend, const xfetch_lease *swap) {
    const xfetch_backend_methods *methods = &backend->methods;
    xfetch_lease lease = {.key = swap->key,
                          .key_size = swap->key_size,
                          .token = xf_record_id(swap->record.data), /* which is random */
                          .lease_ms = SWAP_LEASE_MS,
                          .force = 1};
    for (uint64_t end_ns = xf_after_ms(xf_now_ns(), SWAP_PATIENCE_MS);; pause_briefly()) {
        lease.answer = XFETCH_LEASE_UNKNOWN;
        methods->acquire(backend->given, &(xfetch_lease *){&lease}, 1);
        if (lease.answer != XFETCH_LEASE_HELD || xf_now_ns() >= end_ns)
            break;
    }
    if (lease.answer != XFETCH_LEASE_OK)
        return lease.answer == XFETCH_LEASE_UNKNOWN ? XFETCH_BACKEND_FAILED : XFETCH_BUSY;

    xfetch_record old = {0};
    xfetch_status status = methods->get(backend->given, swap->key, swap->key_size, &old);
    bool matches = xf_was_read(status) && swap->seen_id == xf_lent_id(&old);
    xf_record_drop(&old);
    lease.commit = matches ? XFETCH_COMMIT_STORE : XFETCH_COMMIT_KEEP;
    lease.record = swap->record;
    lease.keep_ms = swap->keep_ms;
    lease.answer = XFETCH_LEASE_UNKNOWN;
    methods->commit(backend->given, &(xfetch_lease *){&lease}, 1);
    if (!xf_was_read(status) ||
        (lease.answer != XFETCH_LEASE_OK && lease.answer != XFETCH_LEASE_LOST))
        return XFETCH_BACKEND_FAILED;
    return matches && lease.answer == XFETCH_LEASE_OK ? XFETCH_OK : XFETCH_BUSY;
}

static xfetch_status perform_alone(const xf_backend *backend, xfetch_operation *operation) {
    const xfetch_backend_methods *methods = &backend->methods;
    xfetch_lease *lease = &operation->lease;
    switch (operation->kind) {
    case XFETCH_OP_GET:
        return methods->get(backend->given, lease->key, lease->key_size, &lease->record);
    case XFETCH_OP_SET:
        return methods->set(backend->given, lease->key, lease->key_size, lease->record.data,
                            lease->record.size, lease->keep_ms);
    case XFETCH_OP_EXPIRE:
        return methods->expire(backend->given, lease->key, lease->key_size);
    case XFETCH_OP_SWAP:
        return swap_under_lease(backend, lease);
    default:
        return methods->remove(backend->given, lease->key, lease->key_size);
    }
}

/* Room for a call's arrays, in whichever form its method takes. */
typedef struct arrays {
    size_t room;
    xfetch_operation **operations;
    void *pointers;
    xfetch_read *reads;
} arrays;

static void read_together(const xf_backend *backend, const arrays *call, size_t count) {
    xfetch_read **pointers = call->pointers;
    for (size_t i = 0; i < count; i++) {
        const xfetch_lease *lease = &call->operations[i]->lease;
        call->reads[i] = (xfetch_read){lease->key, lease->key_size, XFETCH_BACKEND_FAILED, {0}};
        pointers[i] = &call->reads[i];
    }
    backend->methods.get_many(backend->given, pointers, count);
    for (size_t i = 0; i < count; i++) {
        call->operations[i]->status = call->reads[i].status;
        call->operations[i]->lease.record = call->reads[i].record;
    }
}

/* Without `perform`, the requests are all of one kind. */
static void perform_together(const xf_backend *backend, const arrays *call, size_t count) {
    const xfetch_backend_methods *methods = &backend->methods;
    xfetch_operation_kind kind = call->operations[0]->kind;
    if (methods->perform) {
        methods->perform(backend->given, call->operations, count);
    } else if (kind >= XFETCH_OP_ACQUIRE && kind <= XFETCH_OP_COMMIT) {
        xfetch_lease **leases = call->pointers;
        for (size_t i = 0; i < count; i++)
            leases[i] = &call->operations[i]->lease;
        (kind == XFETCH_OP_ACQUIRE ? methods->acquire
         : kind == XFETCH_OP_RENEW ? methods->renew
                                   : methods->commit)(backend->given, leases, count);
    } else if (kind == XFETCH_OP_GET && methods->get_many && count > 1) {
        read_together(backend, call, count);
    } else {
        for (size_t i = 0; i < count; i++)
            call->operations[i]->status = perform_alone(backend, call->operations[i]);
    }
}

/* `kinds` has a bit for each kind of request to perform. */
static void perform_kinds(const xf_backend *backend, const xf_link *requests, unsigned kinds,
                          const arrays *call) {
    size_t count = 0;
    XF_LIST_EACH (link, requests) {
        xfetch_operation *operation = &io_of(link)->operation;
        if (kinds >> operation->kind & 1 && (!operation->wanted || operation->wanted(operation)))
            call->operations[count++] = operation;
        if (count == call->room || (count > 0 && link->next == requests)) {
            perform_together(backend, call, count);
            count = 0;
        }
    }
}

void xf_backend_perform(xf_backend *backend, const xf_link *requests) {
    size_t count = 0;
    unsigned kinds = 0;
    XF_LIST_EACH (link, requests) {
        count++;
        kinds |= 1U << io_of(link)->operation.kind;
    }
    xfetch_operation *operations[FEW];
    union {
        xfetch_read *reads[FEW];
        xfetch_lease *leases[FEW];
    } pointers;
    xfetch_read reads[FEW];
    arrays call = {FEW, operations, &pointers, reads};
    const xf_allocator *allocator = &backend->env->allocator;
    xfetch_read *block =
        count > FEW ? xf_alloc(allocator, count * (sizeof *block + 2 * sizeof(void *))) : NULL;
    if (block) {
        xfetch_operation **all = (void *)(block + count);
        call = (arrays){count, all, all + count, block};
    }
    while (kinds != 0) {
        unsigned now = backend->methods.perform ? kinds : kinds & -kinds;
        perform_kinds(backend, requests, now, &call);
        kinds &= ~now;
    }
    xf_free(allocator, block);
}

/* ---- I/O threads ---- */

static xf_workers *threads_for(const xf_io *io) {
    return io->operation.kind == XFETCH_OP_RENEW ? &io->backend->renewals : &io->backend->requests;
}

/* One call must not name a key twice, as the renewals of two leaders of a key would. */
static bool can_share_round_trip(const xf_link *group, const xf_task *task) {
    const xf_io *next = XF_CONTAINER(task, xf_io, task);
    xfetch_operation_kind kind = next->operation.kind;
    size_t count = 0;
    XF_LIST_EACH (link, group)
        if (++count == GROUPED_AT_ONCE || io_of(link)->operation.kind != kind ||
            (kind == XFETCH_OP_RENEW && io_of(link)->hash == next->hash))
            return false;
    return kind == XFETCH_OP_RENEW || (kind == XFETCH_OP_GET && next->backend->methods.get_many);
}

static void perform_on_thread(xf_task *task) {
    const xf_io *first = io_of(&task->link);
    xf_link group;
    xf_list_init(&group);
    xf_list_append(&group, &task->link);
    xf_workers_gather(threads_for(first), &group, can_share_round_trip);
    xf_backend_perform(first->backend, &group);
    for (xf_link *link; (link = xf_list_pop(&group));)
        io_of(link)->operation.done(&io_of(link)->operation);
}

void xf_backend_submit(xf_backend *backend, xfetch_operation *const *operations, size_t count) {
    if (backend->methods.submit) {
        backend->methods.submit(backend->given, operations, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        xf_io *io = XF_CONTAINER(operations[i], xf_io, operation);
        io->task.run = perform_on_thread;
        if (xf_workers_prepare(threads_for(io))) {
            xf_workers_submit(threads_for(io), &io->task);
        } else {
            io->operation.status = XFETCH_NO_MEMORY;
            io->operation.done(&io->operation);
        }
    }
}

/* ---- The whole backend ---- */

static void init_threads(xf_backend *backend) {
    xf_workers_init(&backend->requests, "xfetch-io", IO_THREADS, &backend->env->allocator);
    xf_workers_init(&backend->renewals, "xfetch-renew", IO_THREADS, &backend->env->allocator);
}

bool xf_backend_open(xf_backend *backend, const xf_env *env,
                     const xfetch_backend_methods *methods) {
    backend->env = env;
    backend->given = env->config.backend;
    backend->methods = *methods;
    backend->last_kind = methods->acquire ? XFETCH_OP_SWAP : XFETCH_OP_REMOVE;
    if (methods->perform && methods->last_kind > XFETCH_OP_SWAP)
        backend->last_kind = (xfetch_operation_kind)xf_min(methods->last_kind, XFETCH_OP_REMOVE_IF);
    init_threads(backend);
    return backend->given || (backend->memory = xf_memory_new(&env->config, &env->hasher));
}

void xf_backend_after_fork(xf_backend *backend) {
    init_threads(backend);
    if (backend->memory)
        xf_memory_after_fork(backend->memory);
    if (backend->methods.after_fork)
        backend->methods.after_fork(backend->given);
}

void xf_backend_close(xf_backend *backend) {
    xf_workers_stop(&backend->requests);
    xf_workers_stop(&backend->renewals);
    if (backend->memory)
        xf_memory_free(backend->memory);
    if (backend->methods.close)
        backend->methods.close(backend->given);
}

/* Records in memory age while the machine is suspended, as those on a server do. */
uint64_t xf_backend_now_ns(const xf_backend *backend) {
    const xfetch_config *config = &backend->env->config;
    if (backend->methods.now_ns)
        return xf_min(backend->methods.now_ns(backend->given), XF_NEVER - 1);
    if (config->now_ns)
        return xf_min(config->now_ns(config->user), XF_NEVER - 1);
    return backend->memory ? xf_boot_ns() : xf_clock_ns(CLOCK_REALTIME);
}

void xf_backend_inspect(xf_backend *backend, xfetch_inspection *const *inspections, size_t count) {
    if (backend->methods.inspect && count > 0) {
        backend->methods.inspect(backend->given, inspections, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        xfetch_read *read = &inspections[i]->read;
        xf_key key = xf_key_of(backend->env, read->key, read->key_size);
        if (!backend->memory)
            read->status = backend->methods.get(backend->given, key.data, key.size, &read->record);
        else if (xf_memory_look(backend->memory, key.hash, key.data, key.size, &read->record))
            read->status = XFETCH_OK;
        else
            read->status = XFETCH_NOT_FOUND;
    }
}

xfetch_status xf_backend_list(xf_backend *backend, xfetch_key_fn *visit, void *arg) {
    if (backend->memory)
        return xf_memory_list(backend->memory, visit, arg);
    return backend->methods.list ? backend->methods.list(backend->given, visit, arg)
                                 : XFETCH_UNSUPPORTED;
}

xfetch_status xf_backend_clear(xf_backend *backend) {
    if (!backend->memory)
        return backend->methods.clear(backend->given);
    xf_memory_clear(backend->memory);
    return XFETCH_OK;
}

void xf_backend_usage(xf_backend *backend, xfetch_counters *counters) {
    if (backend->memory) {
        xf_memory_sweep(backend->memory, xf_backend_now_ns(backend));
        xf_memory_usage(backend->memory, counters);
    }
    if (backend->methods.usage)
        backend->methods.usage(backend->given, counters);
}

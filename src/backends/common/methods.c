/* Turns each blocking call into operations, and their outcomes back into its results. */
#include "backends/common/methods.h"

#include <stdlib.h>

static xfetch_operation operation_of(xfetch_operation_kind kind, xfetch_lease lease) {
    return (xfetch_operation){.kind = kind, .status = XFETCH_BACKEND_FAILED, .lease = lease};
}

static xfetch_status perform_one(xfetch_backend *backend, xfetch_operation_kind kind,
                                 xfetch_lease *lease) {
    xfetch_operation operation = operation_of(kind, *lease), *list = &operation;
    backend->methods->perform(backend, &list, 1);
    *lease = operation.lease;
    return operation.status;
}

xfetch_status xf_blocking_get(xfetch_backend *backend, const void *key, size_t key_size,
                              xfetch_record *record) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    xfetch_status status = perform_one(backend, XFETCH_OP_GET, &lease);
    *record = lease.record;
    return status;
}

xfetch_status xf_blocking_set(xfetch_backend *backend, const void *key, size_t key_size,
                              const void *record, size_t size, uint64_t keep_ms) {
    xfetch_lease lease = {.key = key,
                          .key_size = key_size,
                          .record = {.data = record, .size = size},
                          .keep_ms = keep_ms};
    return perform_one(backend, XFETCH_OP_SET, &lease);
}

xfetch_status xf_blocking_remove(xfetch_backend *backend, const void *key, size_t key_size) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    return perform_one(backend, XFETCH_OP_REMOVE, &lease);
}

xfetch_status xf_blocking_expire(xfetch_backend *backend, const void *key, size_t key_size) {
    xfetch_lease lease = {.key = key, .key_size = key_size};
    return perform_one(backend, XFETCH_OP_EXPIRE, &lease);
}

/* The keys of one call: reads when the kind is XFETCH_OP_GET, and leases otherwise. */
typedef struct batch {
    xfetch_operation_kind kind;
    union {
        xfetch_read *const *reads;
        xfetch_lease *const *leases;
    };
} batch;

static xfetch_operation operation_at(const batch *b, size_t i) {
    if (b->kind != XFETCH_OP_GET)
        return operation_of(b->kind, *b->leases[i]);
    const xfetch_read *read = b->reads[i];
    return operation_of(b->kind, (xfetch_lease){.key = read->key, .key_size = read->key_size});
}

static void report_at(const batch *b, size_t i, const xfetch_operation *operation) {
    if (b->kind == XFETCH_OP_GET) {
        b->reads[i]->status = operation->status;
        b->reads[i]->record = operation->lease.record;
    } else {
        *b->leases[i] = operation->lease;
    }
}

/* Without memory for the whole batch it goes key by key, which still frees leases. */
static void perform_all(xfetch_backend *backend, const batch *b, size_t count) {
    xfetch_operation one, *only;
    xfetch_operation *many = count > 1 ? calloc(count, sizeof one + sizeof(void *)) : NULL;
    xfetch_operation *operations = many ? many : &one;
    xfetch_operation **list = many ? (xfetch_operation **)(many + count) : &only;
    size_t step = many ? count : 1;

    for (size_t first = 0; first < count; first += step) {
        for (size_t i = 0; i < step; i++) {
            operations[i] = operation_at(b, first + i);
            list[i] = &operations[i];
        }
        backend->methods->perform(backend, list, step);
        for (size_t i = 0; i < step; i++)
            report_at(b, first + i, &operations[i]);
    }
    free(many);
}

void xf_blocking_acquire(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_all(backend, &(batch){.kind = XFETCH_OP_ACQUIRE, .leases = leases}, count);
}

void xf_blocking_renew(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_all(backend, &(batch){.kind = XFETCH_OP_RENEW, .leases = leases}, count);
}

void xf_blocking_commit(xfetch_backend *backend, xfetch_lease *const *leases, size_t count) {
    perform_all(backend, &(batch){.kind = XFETCH_OP_COMMIT, .leases = leases}, count);
}

void xf_blocking_get_many(xfetch_backend *backend, xfetch_read *const *reads, size_t count) {
    perform_all(backend, &(batch){.kind = XFETCH_OP_GET, .reads = reads}, count);
}

/* Gives every backend one interface, whatever methods it has. Only xfetch_check and xfetch_inspect
 * call those for a key themselves.
 *
 * | The backend has       | xf_backend_perform | xf_backend_submit                 |
 * |-----------------------|--------------------|-----------------------------------|
 * | `submit`              | `perform`          | `submit`                          |
 * | Only blocking methods | Those methods      | Those methods, on the I/O threads |
 *
 * Memory needs neither, since it answers on the spot. */
#ifndef XF_STORE_ADAPTER_H
#define XF_STORE_ADAPTER_H

#include "backends/memory/memory.h"
#include "base/workers.h"
#include "store/env.h"
#include "store/view.h"

/* One request to the backend. */
typedef struct xf_io {
    xfetch_operation operation;
    struct xf_backend *backend;
    xf_task task;  /* whose link also puts it in a list of requests */
    uint64_t hash; /* of its key */
} xf_io;

typedef struct xf_backend {
    xf_memory *memory; /* or else `given`. In memory, `methods` is all NULL. */
    xfetch_backend *given;
    xfetch_backend_methods methods;
    xfetch_operation_kind last_kind; /* that it can carry out. records.h makes up for the rest. */
    const xf_env *env;
    /* The I/O threads. Renewals have their own, so that no amount of reading can delay them. */
    xf_workers requests, renewals;
} xf_backend;

/* For `env->config.backend`, which has `methods`. Without memory it returns false. */
bool xf_backend_open(xf_backend *backend, const xf_env *env, const xfetch_backend_methods *methods);
void xf_backend_after_fork(xf_backend *backend);
void xf_backend_close(xf_backend *backend);

static inline bool xf_backend_has_leases(const xf_backend *backend) {
    return backend->methods.acquire != NULL;
}

/* ---- Requests ---- */

/* For memory. A set may adopt a record that comes with its pin. */
void xf_backend_answer(xf_backend *backend, xf_io *io, uint64_t record_ns);

/* Gives each request in the list its outcome, in as few calls as the methods allow. */
void xf_backend_perform(xf_backend *backend, const xf_link *requests);

/* Each operation is that of an xf_io. Its `done` may come on any thread, and at once. */
void xf_backend_submit(xf_backend *backend, xfetch_operation *const *operations, size_t count);

/* Turns bytes that the backend has lent into a view, or else gives them back. Returns
 * XFETCH_NOT_FOUND for what is no sound record. */
xfetch_status xf_backend_decode(const xf_backend *backend, xfetch_record *record, xf_view *view);

/* Reads a key if that takes no waiting, and otherwise gives XFETCH_BUSY. So does any trouble, which
 * is left for a request to count and to log. `lane` is the calling thread's. */
static inline xfetch_status xf_backend_peek(const xf_backend *backend, unsigned lane, xf_key key,
                                            xf_view *view) {
    xfetch_record record = {0};
    if (backend->memory) {
        if (!xf_memory_get(backend->memory, lane, key.hash, key.data, key.size, &record))
            return XFETCH_NOT_FOUND;
        *view = xf_memory_view(&record);
        return XFETCH_OK;
    }
    xfetch_status status = backend->methods.peek
                               ? backend->methods.peek(backend->given, key.data, key.size, &record)
                               : XFETCH_BUSY;
    if (status == XFETCH_OK && xf_backend_decode(backend, &record, view) == XFETCH_OK)
        return XFETCH_OK;
    return status == XFETCH_NOT_FOUND ? XFETCH_NOT_FOUND : XFETCH_BUSY;
}

/* Whether a read's status tells what the key holds, even if that is nothing. */
static inline bool xf_was_read(xfetch_status status) {
    return status == XFETCH_OK || status == XFETCH_NOT_FOUND;
}

/* ---- The clock of the records ---- */

uint64_t xf_backend_now_ns(const xf_backend *backend);

static inline xf_time xf_backend_now(const xf_backend *backend) {
    uint64_t steady_ns = xf_now_ns();
    return (xf_time){steady_ns, xf_backend_now_ns(backend)};
}

/* ---- The whole backend. These are as the methods of their names, and block. ---- */

void xf_backend_inspect(xf_backend *backend, xfetch_inspection *const *inspections, size_t count);
xfetch_status xf_backend_list(xf_backend *backend, xfetch_key_fn *visit, void *arg);
xfetch_status xf_backend_clear(xf_backend *backend);
void xf_backend_usage(xf_backend *backend, xfetch_counters *counters);

/* Stores a record with the object that its pin has. One that is too heavy is left out if it can be
 * decoded again. */
static inline xfetch_status xf_store_in_memory(xf_memory *memory, xf_key key,
                                               const xfetch_record *record, uint64_t now_ns) {
    xf_object *object = xf_pinned_object(record->release, record->pin);
    if (object) {
        xfetch_status status = xf_memory_set_with(memory, key.hash, key.data, key.size,
                                                  record->data, record->size, object, now_ns);
        if (status != XFETCH_TOO_LARGE || object->bare)
            return status;
    }
    return xf_memory_set(memory, key.hash, key.data, key.size, record->data, record->size, now_ns);
}

#endif

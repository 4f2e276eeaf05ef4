/* Carries an operation's request, `op->io`, to the backend and back. This is the only code that
 * calls a backend's methods for keys.
 *
 * | The backend has       | For a blocking caller | For anybody else                  |
 * |-----------------------|-----------------------|-----------------------------------|
 * | Nothing: memory       | Done on the spot      | Done on the spot                  |
 * | `submit`              | `perform`             | `submit`                          |
 * | Only blocking methods | Those methods         | Those methods, on the I/O threads | */
#ifndef XF_STORE_IO_H
#define XF_STORE_IO_H

#include "base/workers.h"
#include "store/op.h"

enum {
    XF_IO_THREADS = 8
};

/* Requests that wait for a thread. */
typedef struct xf_io_queue {
    xf_store *store;
    xf_workers workers;
    pthread_mutex_t mutex; /* guards the rest */
    xf_link ops;
    struct xf_io_runner {
        xf_task task;
        struct xf_io_queue *queue;
        bool busy;
    } runners[XF_IO_THREADS];
} xf_io_queue;

typedef struct xf_io {
    /* Renewals have threads of their own, so that no amount of reading can delay them. */
    xf_io_queue requests, renewals;
} xf_io;

void xf_io_init(xf_io *io, xf_store *store);
void xf_io_stop(xf_io *io);

/* A routine. The outcome is in `op->io`, whose arguments the caller has filled in. */
void xf_io_send(xf_op *op, xfetch_operation_kind kind);

/* Sends the batch's `sending` list, and moves what has been answered by then to `ready`. */
void xf_io_flush(xf_batch *batch);

#endif

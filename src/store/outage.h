/* Results that could not go to the backend, kept in the process for `outage_ms` so that a hot key
 * is not recomputed back to back. They are never written to the backend later.
 *
 * Each server has an epoch, which moves on when it answers after a failure. A result is good only
 * in the epoch of the failure that it met, so all of a server's results go when that server
 * returns. A server that is full or read-only answers reads, so only a write ends its outage. */
#ifndef XF_STORE_OUTAGE_H
#define XF_STORE_OUTAGE_H

#include "store/op.h"

enum {
    XF_OUTAGE_SERVERS = 128 /* beyond that they share epochs, and so drop each other's results */
};

/* Zeroed is ready. */
typedef struct xf_outages {
    _Atomic uint64_t servers[XF_OUTAGE_SERVERS];
} xf_outages;

/* For the request in `op->io`, which has just failed or succeeded. */
void xf_outage_note_failure(xf_op *op);
void xf_outage_note_answer(const xf_op *op);

/* Keeps `op->result`, if the operation has met an outage. Its claim holds, and it has the gate. */
void xf_outage_keep(xf_op *op);

/* After a read that gave nothing fresh: puts the key's kept result in `op->view`, if there is one
 * that is fresh or that is better than nothing. Returns whether it is fresh. */
bool xf_outage_recall(xf_op *op);

#endif

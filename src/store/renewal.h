/* Keeps leases alive. A lease is short, so that a dead holder costs little, and is renewed for as
 * long as its recompute may run, so that a slow holder keeps its key. The timer thread only submits
 * renewals, so a server that does not answer delays no other. */
#ifndef XF_STORE_RENEWAL_H
#define XF_STORE_RENEWAL_H

#include "store/op.h"

/* For a lease that was just granted. */
void xf_renewal_start(xf_op *op);

/* A renewal that is still in flight goes on without the operation. */
void xf_renewal_stop(xf_op *op);

/* For a lease that the backend says is gone. That is usual after a write of the key, so it is
 * counted and logged only when the lease had run out. */
void xf_note_lost_lease(xf_op *op, uint64_t now_ns);

#endif

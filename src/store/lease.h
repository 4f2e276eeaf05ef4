/* The routines of the protocol on a backend with leases, where the token is kept with the key. */
#ifndef XF_STORE_LEASE_H
#define XF_STORE_LEASE_H

#include "store/op.h"

/* When the backend does not answer, the grant is plain.h's, with XF_TOKEN_OUTAGE. */
void xf_lease_acquire(xf_op *op);

/* For XF_TOKEN_LEASE, XF_TOKEN_MARKER and XF_TOKEN_NONE. */
void xf_lease_commit(xf_op *op);

#endif

/* The protocol where there is no lease: in memory, on a backend of three methods, under
 * XFETCH_EARLY alone, and while a backend with leases does not answer. The token is a claim in this
 * process, and a second read after taking it stands for the atomic recheck. */
#ifndef XF_STORE_PLAIN_H
#define XF_STORE_PLAIN_H

#include "store/op.h"

/* A routine. A grant carries `token`, which is XF_TOKEN_LOCAL or XF_TOKEN_OUTAGE. */
void xf_plain_acquire(xf_op *op, xf_token token);

void xf_plain_commit(xf_op *op);

/* A routine for every kind of backend, since any key may have a claim on it. */
void xf_plain_mutate(xf_op *op);

/* The same, but it leaves claims alone. */
void xf_plain_write(xf_op *op);

#endif

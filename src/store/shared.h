/* The store's protocol below the near copies, where every answer comes from what all of the
 * backend's users share. Each of these routines makes good an unconfirmed write, heeds tags, and
 * picks between leases and claims. */
#ifndef XF_STORE_SHARED_H
#define XF_STORE_SHARED_H

#include "store/op.h"

void xf_shared_read(xf_op *op);
void xf_shared_acquire(xf_op *op);
void xf_shared_commit(xf_op *op);

#endif

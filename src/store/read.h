/* Reads of a user's key that give only what may be served. A record counts as absent when one of
 * its tags is gone, changed or cannot be read, and as stale when one has been expired. */
#ifndef XF_STORE_READ_H
#define XF_STORE_READ_H

#include "store/op.h"

/* Routines. The first reads into `op->fetched`, which the caller must then move or drop, and the
 * second into `op->view`. Both fail for a key whose write is unconfirmed. */
void xf_fetch_checked(xf_op *op);
void xf_read_checked(xf_op *op);

/* A routine, for a record that is already in `op->fetched`. It drops one that is dead. */
void xf_check_fetched(xf_op *op);

/* Checks a record's tags, if that takes no waiting. XF_TAGS_EXPIRED makes the view stale. */
xf_verdict xf_check_by_peeking(xf_store *store, unsigned lane, xf_view *view);

/* The same from what each of its tags' keys holds, which the caller has read. */
xf_verdict xf_check_against(xf_view *view, const xf_view *keys);

/* Remembers a key's tags, so that its next read can ask for them in the same round trip. */
void xf_remember_tags(xf_op *op, const xf_view *view);

#endif

/* Routines that read and write one record, check what comes back, and count what goes wrong. Each
 * leaves its outcome in `op->status`. */
#ifndef XF_STORE_RECORDS_H
#define XF_STORE_RECORDS_H

#include "store/op.h"

/* Reads into `op->fetched`, which the caller must then move or drop. Damage is XFETCH_NOT_FOUND. */
void xf_fetch_record(xf_op *op);

/* Reads into `op->view`. Like the fetch, it does not look at tags, which is the job of read.h. */
void xf_read_unchecked(xf_op *op);

/* The stage that ends a read, by moving what was fetched to `op->view`. */
void xf_adopt_if_read(xf_op *op);

/* Writes a record. One that does not fit is XFETCH_TOO_LARGE, and takes the old one with it. */
void xf_write_record(xf_op *op, const xf_view *record);

void xf_remove_record(xf_op *op);

/* Without the backend's `expire`, this is a read and a write, which need the gate to themselves. */
void xf_expire_record(xf_op *op);

/* The rest are plain functions. */

/* Turns bytes that a backend has lent into a view, or else gives them back. */
xfetch_status xf_decode(xf_op *op, xfetch_record *record, xf_view *view);

/* Makes `op->fetched`, which may be empty, the latest record. */
void xf_adopt_fetched(xf_op *op);

/* Makes `record` the argument of the next request, which stores it. */
void xf_offer_record(xf_op *op, const xf_view *record);

/* Notes how a request went, and reduces the backend's status to one that users are promised. */
xfetch_status xf_tally(xf_op *op, xfetch_status status);

void xf_warn(const xf_op *op, const char *what);

#endif

/* Moves a record that no item could hold, as parts on its key's server.
 *
 * Parts are written once, under a random nonce, before any item names them. So a reader never mixes
 * two records, and whatever replaces or deletes the key's item invalidates the whole value. Every
 * part has a TTL, so one that nothing names ends by itself. */
#ifndef XF_MEMCACHED_PARTS_H
#define XF_MEMCACHED_PARTS_H

#include "backends/memcached/session.h"

typedef enum xf_transfer_state {
    XF_TRANSFER_NONE,
    XF_TRANSFER_RUNNING,
    XF_TRANSFER_WHOLE,
    XF_TRANSFER_LOST, /* the server lacks a part, or has no room for one */
    XF_TRANSFER_FAILED,
    XF_TRANSFER_NO_MEMORY
} xf_transfer_state;

typedef struct xf_transfer {
    xf_parts parts;
    xf_transfer_state state, verdict; /* the state that it will have after its last reply */
    unsigned taken;                   /* replies so far */
} xf_transfer;

/* The most bytes of records that one key may have in parts on this server. */
size_t xf_parts_room(const xf_pipeline *pipeline);

/* Sends the parts of a record that is within that room, and asks whether all have stayed. `handler`
 * must pass each reply to the second, which returns whether that was the last. */
void xf_parts_store(xf_pipeline *pipeline, xf_exchange *exchange, xf_transfer *transfer,
                    const xfetch_lease *lease, xf_reply_fn *handler);
bool xf_parts_stored(xf_pipeline *pipeline, xf_transfer *transfer);

/* The same pair to read the parts of an item into `record`, which is the caller's to drop whatever
 * happens. Unless it `counts` as a use, the read changes nothing on the server. */
void xf_parts_fetch(xf_pipeline *pipeline, xf_exchange *exchange, xf_transfer *transfer,
                    const xf_item *item, bool counts, xfetch_record *record, xf_reply_fn *handler);
bool xf_parts_fetched(xf_pipeline *pipeline, xf_transfer *transfer, const xfetch_record *record);

/* Gives the parts, if any, this long to live. With 0 it deletes them. */
void xf_parts_end(xf_pipeline *pipeline, xf_exchange *exchange, xf_parts parts, uint64_t keep_s);

#endif

/* The meta commands mg, ms and md, and the check that a reply is one that its command can have. A
 * reply that is not fails the connection, and reads as XF_META_MALFORMED. */
#ifndef XF_MEMCACHED_WIRE_H
#define XF_MEMCACHED_WIRE_H

#include "backends/memcached/session.h"

/* A key's location on its server. */
typedef struct xf_location {
    xf_name name;
    xf_text carried_key; /* what its item ends with: the key if the name is hashed, or nothing */
} xf_location;

void xf_location_of(xf_location *location, const xf_name *prefix, const void *key, size_t key_size);

/* The largest record that the server takes at this location; 0 if not even a lease fits. Nothing
 * larger may be sent: memcached would delete the item, whatever CAS value came with it. */
size_t xf_meta_room(const xf_pipeline *pipeline, const xf_location *location);

/* The condition of a write, when it is not a CAS value. No item has either of these. */
#define XF_IF_ABSENT ((uint64_t)0)
#define XF_ALWAYS UINT64_MAX

/* Sends a command without a value, such as "mg", `name`, " v". With a `ttl_s` other than XF_NEVER,
 * it gives the item that TTL. */
void xf_meta_send(xf_pipeline *pipeline, const char *verb, const xf_name *name, const char *flags,
                  uint64_t ttl_s, uint64_t condition);

/* Sends an `ms` of bytes that are not an item of item.h. They are lent to the stream. */
void xf_meta_store(xf_pipeline *pipeline, const xf_name *name, const char *flags, xf_text bytes,
                   uint64_t ttl_s);

/* Stores the item, or deletes it when it is empty. Its record and key are lent to the stream. */
void xf_meta_write(xf_pipeline *pipeline, const xf_location *location, const xf_item *item,
                   uint64_t now_ns, uint64_t condition);

/* After an `mg`: `hit`, which is XF_META_VALUE with " v" and otherwise XF_META_DONE; XF_META_MISS;
 * or XF_META_REFUSED. */
xf_meta_code xf_meta_fetched(xf_pipeline *pipeline, xf_meta_code hit);

/* After an `ms` or `md`: XF_META_DONE; XF_META_NOT_STORED, XF_META_CHANGED or XF_META_NOT_FOUND for
 * a condition that did not hold, and the last also for nothing to delete; or XF_META_REFUSED. */
xf_meta_code xf_meta_written(xf_pipeline *pipeline, size_t record_size);

/* Lends the record of the item that was just fetched, which is `size` bytes long. */
bool xf_meta_lend(xf_pipeline *pipeline, size_t size, xfetch_record *record);

/* Takes the reply to an `mg` with " v", and returns the status of a get. `item` is not aged. If it
 * has parts, nothing is lent and the status is XFETCH_BACKEND_FAILED so far. */
xfetch_status xf_meta_take_record(xf_pipeline *pipeline, xf_text carried_key, xf_item *item,
                                  xfetch_record *record);

#endif

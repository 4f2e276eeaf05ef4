/* The meta commands mg, ms, md and mn, and the check that a reply is one that its command can have.
 * A reply that is not fails the connection, and reads as XF_META_MALFORMED. */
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

typedef enum xf_fetch {
    XF_FETCH_VALUE,
    XF_FETCH_ALL,     /* also the CAS value, the TTL and the tag */
    XF_FETCH_VERSION, /* only those three */
    XF_FETCH_SIZE,    /* only the size of the value */
    XF_FETCH_UNUSED   /* the value and the TTL, without counting as a use of the item */
} xf_fetch;

void xf_meta_fetch(xf_pipeline *pipeline, const xf_location *location, xf_fetch what);

/* XF_META_VALUE, or XF_META_DONE for a version; XF_META_MISS; or XF_META_REFUSED. */
xf_meta_code xf_meta_fetched(xf_pipeline *pipeline, xf_fetch what);

/* Lends the record of the item that was just fetched, which is `size` bytes long. */
bool xf_meta_lend(xf_pipeline *pipeline, size_t size, xfetch_record *record);

/* Takes the reply to a fetch of a value, and returns the status of a get. `item` is not aged. */
xfetch_status xf_meta_take_record(xf_pipeline *pipeline, xf_text carried_key, xf_item *item,
                                  xfetch_record *record);

/* The condition of a write, when it is not a CAS value. No item has either of these. */
#define XF_IF_ABSENT ((uint64_t)0)
#define XF_ALWAYS UINT64_MAX

/* Stores the item, or deletes it when it is empty. Its record and key are lent to the stream. */
void xf_meta_write(xf_pipeline *pipeline, const xf_location *location, const xf_item *item,
                   uint64_t now_ns, uint64_t condition);

/* Adds a copy of the bytes to the end of the item. */
void xf_meta_append(xf_pipeline *pipeline, const xf_location *location, const void *bytes,
                    size_t size);

/* Gives the item a new TTL and CAS value, if it still has this one. */
void xf_meta_touch(xf_pipeline *pipeline, const xf_location *location, uint64_t ttl_s,
                   uint64_t cas);

/* After either: XF_META_DONE; XF_META_NOT_STORED, XF_META_CHANGED or XF_META_NOT_FOUND for a
 * condition that did not hold, and the last also for nothing to delete; or XF_META_REFUSED. */
xf_meta_code xf_meta_written(xf_pipeline *pipeline, size_t record_size);

/* For a small value that is not one of our items: stores a copy, and gives it a new TTL. */
void xf_meta_store(xf_pipeline *pipeline, const xf_location *location, const void *value,
                   size_t size, uint64_t ttl_s);
void xf_meta_extend(xf_pipeline *pipeline, const xf_location *location, uint64_t ttl_s);

/* A command that does nothing, and whether the last reply is its answer. */
void xf_meta_ping(xf_pipeline *pipeline);
bool xf_meta_pinged(xf_pipeline *pipeline);

#endif

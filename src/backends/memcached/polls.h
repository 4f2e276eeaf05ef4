/* Remembers the headers of large items that a connection waits on. A poll then asks only whether
 * the item has changed. The table is lossy: an item that is forgotten is fetched again. */
#ifndef XF_MEMCACHED_POLLS_H
#define XF_MEMCACHED_POLLS_H

#include "backends/memcached/item.h"
#include "backends/memcached/name.h"
#include "backends/memcached/reply.h"

enum {
    XF_POLLED_ITEMS = 1024
};

typedef struct xf_polled_item {
    uint64_t name_hash, cas;
    uint32_t stamp;
    xf_item item; /* as it was stored, not aged. Its record has only a header. */
    unsigned char record_header[XFETCH_RECORD_HEADER_SIZE];
} xf_polled_item;

/* Zeroed is empty. So is NULL, to all but xf_poll_remember. */
typedef struct xf_polls {
    xf_polled_item entries[XF_POLLED_ITEMS];
} xf_polls;

void xf_poll_remember(xf_polls *polls, const xf_name *name, const xf_meta_reply *reply,
                      const xf_item *item);
void xf_poll_forget(xf_polls *polls, const xf_name *name);
xf_polled_item *xf_poll_find(xf_polls *polls, const xf_name *name);

/* The item, if the version in `reply` shows that it is unchanged; or NULL. */
const xf_item *xf_poll_recall(xf_polls *polls, const xf_name *name, const xf_meta_reply *reply);

#endif

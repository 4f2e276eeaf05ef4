/* Remembers the headers of large items that a connection waits on. A poll then asks only whether
 * the item has changed. The table is lossy: an item that is forgotten is fetched again. */
#ifndef XF_MEMCACHED_POLLS_H
#define XF_MEMCACHED_POLLS_H

#include "backends/memcached/session.h"

/* `item` is as parsed from the last reply, and not aged. */
void xf_poll_remember(xf_pipeline *pipeline, const xf_name *name, const xf_item *item);
void xf_poll_forget(const xf_pipeline *pipeline, const xf_name *name);
bool xf_poll_known(const xf_pipeline *pipeline, const xf_name *name);

/* The item, if the version in the last reply shows that it is unchanged; or NULL. Its record has
 * only a header. */
const xf_item *xf_poll_recall(const xf_pipeline *pipeline, const xf_name *name);

#endif

/* The hash by which Redis Cluster assigns keys to slots. */
#ifndef XF_REDIS_SLOT_H
#define XF_REDIS_SLOT_H

#include "backends/net/text.h"

enum {
    XF_SLOTS = 16384
};

/* The cluster slot of a prefix and a key, as if they were joined. */
unsigned xf_slot_of(xf_text prefix, xf_text key);

#endif

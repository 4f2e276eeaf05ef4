/* What this process knows of its origins, for the metrics. */
#ifndef XF_API_ORIGINS_H
#define XF_API_ORIGINS_H

#include "api/cache.h"

#include <xfetch/inspect.h>

typedef struct xf_origin_copy {
    xfetch_origin_state state;
    char name[XFETCH_MAX_ORIGIN_SIZE + 1], message[XF_MESSAGE_SIZE];
} xf_origin_copy;

/* One block for xf_free, with the unnamed origin among them; or NULL without memory. */
xf_origin_copy *xf_copy_origins(xf_engine *engine, size_t *count);

#endif

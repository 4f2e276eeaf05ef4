/* Makes, opens and closes a region. */
#ifndef XF_SHM_REGION_H
#define XF_SHM_REGION_H

#include "backends/shm/layout.h"

#include <xfetch/shm.h>

/* Fails as xfetch_shm_open does, but `error` does not name the path. The options have been checked.
 * Call xf_region_close whatever the result. */
xfetch_status xf_region_open(xf_region *region, const char *path, const xfetch_shm_options *options,
                             xfetch_error *error);
void xf_region_close(xf_region *region);

#endif

/* Makes, opens and closes a region, and refuses a file that it cannot trust. */
#ifndef XF_SHM_REGION_H
#define XF_SHM_REGION_H

#include "backends/shm/layout.h"

#include <xfetch/xfetch.h>

typedef struct xf_region_request {
    const char *path; /* absolute, or NULL for a region without a name */
    size_t bytes;     /* or 0 for the default, with `any_size` */
    bool any_size;    /* a region that exists may have other `bytes` */
    unsigned mode;
    uint64_t patience_ns; /* with another process that is making the region */
} xf_region_request;

/* Fails as xfetch_shm_open does, but `error` does not name the path. */
xfetch_status xf_region_open(const xf_region_request *request, xf_region **opened,
                             xfetch_error *error);

typedef enum xf_region_standing {
    XF_REGION_NAMED,   /* as far as this process can tell */
    XF_REGION_REMOVED, /* and no other region has its name yet */
    XF_REGION_REPLACED
} xf_region_standing;

xf_region_standing xf_region_standing_at(const xf_region *region, const char *path);

/* Lets go of the file. The region's addresses stay readable, and hold zeroes. */
void xf_region_release(xf_region *region);
void xf_region_close(xf_region *region);

#endif

/* What inspection sees of a region besides records. It takes no lock, so it works while a writer is
 * stopped, and it changes nothing. */
#ifndef XF_SHM_INSPECT_H
#define XF_SHM_INSPECT_H

#include "backends/shm/index.h"
#include "base/alloc.h"

#include <xfetch/backend.h>

/* Fills in all but `read`. */
void xf_shm_inspect_lease(const xf_region *region, xfetch_inspection *inspection);

xfetch_status xf_shm_list(const xf_region *region, const xf_allocator *allocator,
                          xfetch_key_fn *visit, void *arg);

#endif

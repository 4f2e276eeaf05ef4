/* Keeps a process on the region that its path names, when the file is removed or replaced.
 *
 * No thread does this, so it also holds for a process that was idle or stopped: whoever is about to
 * use the region first looks at the path, if the last look is a tenth of a second old.
 *
 * A hit does not announce itself, so a region that has been left is never unmapped while the
 * backend is open. Once nothing pins it, its memory is replaced by zeroes. A reader without a pin
 * must therefore see that its region is still the current one, after it has read. */
#ifndef XF_SHM_PATH_H
#define XF_SHM_PATH_H

#include "backends/shm/layout.h"
#include "base/compiler.h"
#include "base/message.h"
#include "os/clock.h"

#include <xfetch/backend.h>
#include <xfetch/shm.h>

typedef struct xf_shm_path {
    _Atomic(xf_region *) current; /* NULL while the path names a file that cannot be used */
    _Atomic uint64_t look_ns;     /* when the next look is due */
    char *name;                   /* absolute, or NULL for a region without one */
    xf_quoted quoted;
    unsigned mode;
    const xfetch_host *host; /* NULL before attach */
    atomic_bool listening;

    pthread_mutex_t mutex; /* guards the rest */
    uint64_t seen_ns;      /* when the path last named the current region */
    size_t bytes;          /* of the newest region, and so of one that must be made again */
    xf_region *regions;    /* all that were opened, the newest first */
} xf_shm_path;

/* Fails as xfetch_shm_open does. `path` starts zeroed, and is to be closed whatever the result. */
xfetch_status xf_shm_path_open(xf_shm_path *path, const char *name,
                               const xfetch_shm_options *options, xfetch_error *error);
void xf_shm_path_after_fork(xf_shm_path *path);
void xf_shm_path_close(xf_shm_path *path);

void xf_shm_path_look(xf_shm_path *path);

/* The region to use, or NULL. This and xf_shm_path_pin may call the host, so hold no lock. */
static inline xf_region *xf_shm_path_region(xf_shm_path *path) {
    if (path->name && XF_UNLIKELY(xf_coarse_ns() >= atomic_load(&path->look_ns)))
        xf_shm_path_look(path);
    return atomic_load(&path->current);
}

/* The same, and it keeps its memory until xf_shm_path_unpin. With `surely`, the path named no other
 * region at some moment of this call. */
xf_region *xf_shm_path_pin(xf_shm_path *path, bool surely);

static inline void xf_shm_path_unpin(xf_region *region) {
    if (region)
        atomic_fetch_sub(&region->pins, 1);
}

#endif

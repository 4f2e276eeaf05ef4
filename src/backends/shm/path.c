#include "backends/shm/path.h"

#include "backends/shm/region.h"
#include "os/thread.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOOK_NS (100 * XF_MS)
/* A removed region stays in use for this long, so that whoever removed it can make one of another
 * size. Staying longer could miss a region that came, took an invalidation and went. */
#define GRACE_NS (700 * XF_MS)
#define OPEN_PATIENCE_NS (10 * XF_SECOND)
#define MOVE_PATIENCE_NS (500 * XF_MS)

_Static_assert(GRACE_NS + LOOK_NS + XF_COARSE_LAG_NS < XF_SECOND, "the bound in docs/shm.md");

static xfetch_status enter(xf_shm_path *path, const xf_region_request *request, uint64_t now_ns,
                           xfetch_error *error) {
    xf_region *region;
    xfetch_status status = xf_region_open(request, &region, error);
    if (status != XFETCH_OK)
        return status;
    region->older = path->regions;
    path->regions = region;
    path->bytes = region->bytes;
    path->seen_ns = now_ns;
    atomic_store(&path->current, region);
    return XFETCH_OK;
}

/* A move holds up calls, so only its first try waits for another process to make the region. */
static void move(xf_shm_path *path, uint64_t now_ns, xfetch_error *error) {
    xf_region_request request = {.path = path->name,
                                 .bytes = path->bytes,
                                 .any_size = true,
                                 .mode = path->mode,
                                 .patience_ns = path->current ? MOVE_PATIENCE_NS : 0};
    if (enter(path, &request, now_ns, error) != XFETCH_OK)
        atomic_store(&path->current, NULL);
}

static void report_move(const xf_shm_path *path, bool moved, const xfetch_error *error) {
    const xfetch_host *host = path->host;
    if (!host)
        return;
    if (atomic_load(&path->listening))
        host->changed(host, NULL, 0);
    host->wake(host, NULL, 0);
    xf_log(host->config, moved ? XFETCH_LOG_WARNING : XFETCH_LOG_ERROR,
           "shared memory %s was removed or replaced, and the new file %s%s", path->quoted.text,
           moved ? "is in use" : "cannot be used: ", error->message);
}

void xf_shm_path_look(xf_shm_path *path) {
    int cancel_state = xf_cancel_hold();
    pthread_mutex_lock(&path->mutex);
    uint64_t now_ns = xf_coarse_ns();
    xf_region *old = atomic_load(&path->current);
    bool due = now_ns >= atomic_load(&path->look_ns);
    for (xf_region *each = path->regions; each && due; each = each->older)
        if (each != old && atomic_load(&each->pins) == 0)
            xf_region_release(each);

    xfetch_error error = {""};
    xf_region_standing standing = old ? xf_region_standing_at(old, path->name) : XF_REGION_REPLACED;
    if (standing == XF_REGION_NAMED)
        path->seen_ns = now_ns;
    else if ((old || due) && (standing == XF_REGION_REPLACED || now_ns >= path->seen_ns + GRACE_NS))
        move(path, now_ns, &error);
    xf_region *region = atomic_load(&path->current);
    atomic_store(&path->look_ns, now_ns + LOOK_NS);
    pthread_mutex_unlock(&path->mutex);
    if (region != old)
        report_move(path, region != NULL, &error);
    xf_cancel_restore(cancel_state);
}

/* A pin is counted and then the region is checked. A release does these in the opposite order. */
static xf_region *pin_current(xf_shm_path *path) {
    for (xf_region *region; (region = atomic_load(&path->current));) {
        atomic_fetch_add(&region->pins, 1);
        if (atomic_load(&path->current) == region)
            return region;
        xf_shm_path_unpin(region);
    }
    return NULL;
}

xf_region *xf_shm_path_pin(xf_shm_path *path, bool surely) {
    const xf_region *region = xf_shm_path_region(path);
    if (surely && region && path->name &&
        xf_region_standing_at(region, path->name) == XF_REGION_REPLACED)
        xf_shm_path_look(path);
    return pin_current(path);
}

/* The path must mean the same after a chdir. */
static xfetch_status keep_name(xf_shm_path *path, const char *name, xfetch_error *error) {
    char directory[PATH_MAX] = "";
    if (*name != '/' && !getcwd(directory, sizeof directory))
        return xf_fail(error, XFETCH_INVALID, "cannot find the current directory: %s",
                       strerror(errno));
    size_t size = strlen(directory) + strlen(name) + 2;
    path->name = malloc(size);
    if (!path->name)
        return xf_fail(error, XFETCH_NO_MEMORY, "out of memory");
    (void)snprintf(path->name, size, "%s%s%s", directory, *directory ? "/" : "", name);
    return XFETCH_OK;
}

xfetch_status xf_shm_path_open(xf_shm_path *path, const char *name,
                               const xfetch_shm_options *options, xfetch_error *error) {
    pthread_mutex_init(&path->mutex, NULL);
    path->quoted = name ? xf_quote(name, strlen(name)) : (xf_quoted){"without a name"};
    path->mode = options->mode;
    xfetch_error cause;
    xfetch_status status = name ? keep_name(path, name, &cause) : XFETCH_OK;
    xf_region_request request = {.path = path->name,
                                 .bytes = options->bytes,
                                 .any_size = options->bytes == 0,
                                 .mode = options->mode,
                                 .patience_ns = OPEN_PATIENCE_NS};
    if (status == XFETCH_OK)
        status = enter(path, &request, xf_coarse_ns(), &cause);
    if (status != XFETCH_OK)
        return xf_fail(error, status, "shared memory %s: %s", path->quoted.text, cause.message);
    return XFETCH_OK;
}

void xf_shm_path_after_fork(xf_shm_path *path) {
    pthread_mutex_init(&path->mutex, NULL);
    for (xf_region *each = path->regions; each; each = each->older)
        atomic_store(&each->pins, 0);
}

void xf_shm_path_close(xf_shm_path *path) {
    for (xf_region *each = path->regions, *older; each; each = older) {
        older = each->older;
        xf_region_close(each);
    }
    free(path->name);
    pthread_mutex_destroy(&path->mutex);
}

#include "backends/shm/writer.h"

#include "backends/shm/index.h"
#include "base/clock.h"

#include <errno.h>

/* A writer waits in short spells. A waiter that is stopped or killed just as it is woken takes the
 * wake-up with it, and a pause of the whole machine must count as one spell and not as a stall. */
enum {
    SPINS = 100,
    SPELL_MS = 10,
    STALL_SPELLS = 50,
    MOST_SPELLS = 500
};

static int try_lock(const xf_region *region, uint64_t timeout_ns) {
    return xf_robust_lock(&region->header->lock, &region->model_lock, timeout_ns);
}

static int wait_for_lock(const xf_region *region) {
    xf_shm_header *header = region->header;
    int result = ETIMEDOUT;
    for (unsigned spins = 0; spins < SPINS && result == ETIMEDOUT; spins++)
        result = try_lock(region, 0);

    unsigned idle_spells = 0;
    for (unsigned spells = 0; spells < MOST_SPELLS && result == ETIMEDOUT; spells++) {
        uint64_t progress = xf_shm_load(&header->progress);
        if (progress == xf_shm_load(&header->stalled))
            break;
        result = try_lock(region, SPELL_MS * XF_MS);
        idle_spells = xf_shm_load(&header->progress) == progress ? idle_spells + 1 : 0;
        if (idle_spells == STALL_SPELLS)
            xf_shm_store(&header->stalled, progress);
    }
    return result;
}

xf_shm_locking xf_shm_lock(const xf_region *region, xf_shm_writer *writer) {
    int result = wait_for_lock(region);
    if (result != 0)
        return result == ETIMEDOUT ? XF_SHM_STALLED : XF_SHM_BROKEN;
    xf_shm_note_progress(region);
    *writer = (xf_shm_writer){.region = region, .now_ns = xf_boot_ns()};
    if (!xf_ring_is_sound(region))
        xf_shm_wipe(writer);
    return XF_SHM_LOCKED;
}

void xf_shm_unlock(const xf_shm_writer *writer) {
    xf_shm_note_progress(writer->region);
    xf_robust_unlock(&writer->region->header->lock);
}

void xf_shm_wipe(xf_shm_writer *writer) {
    xf_shm_index_wipe(writer->region);
    writer->wiped = true;
}

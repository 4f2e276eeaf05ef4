/* Gives each thread an index of its own into per-cache arrays, so that hits share no cache line.
 *
 * A thread claims a lane under the address of its control block, and keeps it for good: a later
 * thread at the same address inherits it, and nothing runs at thread exit. Threads that find no
 * free lane share the last few, which is slower and still correct. */
#ifndef XF_BASE_LANES_H
#define XF_BASE_LANES_H

#include "base/compiler.h"
#include "os/thread.h"

#include <stdatomic.h>
#include <stdint.h>

enum {
    XF_OWN_LANES = 256,
    XF_LANES = XF_OWN_LANES + 32
};

/* Zeroed is empty. */
typedef struct xf_lanes {
    atomic_uintptr_t owners[XF_OWN_LANES];
    _Atomic uint32_t used[XF_LANES / 32]; /* a lane's bit is set before anyone is given the lane */
} xf_lanes;

unsigned xf_lane_claim(xf_lanes *lanes, uintptr_t thread, unsigned home);

/* The first lane in use from `lane` on, or XF_LANES. */
unsigned xf_lane_next_used(const xf_lanes *lanes, unsigned lane);

static XF_ALWAYS_INLINE unsigned xf_lane(xf_lanes *lanes) {
    uintptr_t thread = xf_thread_address();
    unsigned home = (unsigned)(thread * UINT64_C(0x9e3779b97f4a7c15) >> 56);
    /* Relaxed, pairing with nothing: only this thread ever stores its own address. */
    if (XF_LIKELY(atomic_load_explicit(&lanes->owners[home], memory_order_relaxed) == thread))
        return home;
    return xf_lane_claim(lanes, thread, home);
}

#endif

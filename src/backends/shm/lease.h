/* The body of a lease entry. It is changed in place, so it has a checksum: a state that is damaged,
 * or that a killed writer left half written, counts as none and cannot hold a key for ever. */
#ifndef XF_SHM_LEASE_H
#define XF_SHM_LEASE_H

#include "backends/common/rules.h"
#include "backends/shm/index.h"

typedef struct xf_shm_lease {
    xf_lease_state state;
    uint64_t check;
    uint64_t acquired_ns, pid; /* of the token. Only inspection reads them. */
} xf_shm_lease;

_Static_assert(sizeof(xf_shm_lease) == 64, "a stored format");

static inline uint64_t xf_shm_lease_check(const xf_lease_state *state, uint64_t hash) {
    return xf_xxh64(state, sizeof *state, hash);
}

static inline xf_shm_lease xf_shm_lease_read(const xf_region *region, const xf_shm_item *item) {
    xf_shm_lease lease;
    if (!(item->value & XF_SLOT_LEASE) || item->entry.size != sizeof lease)
        return (xf_shm_lease){0};
    xf_ring_read(region, xf_ring_body(region, &item->entry), &lease, sizeof lease / XF_SHM_WORD);
    bool whole = lease.check == xf_shm_lease_check(&lease.state, item->entry.hash);
    return whole ? lease : (xf_shm_lease){0};
}

/* The token that holds the item's key at `now_ns`, or 0. A record has none. */
static inline uint64_t xf_shm_lease_holder(const xf_region *region, const xf_shm_item *item,
                                           uint64_t now_ns) {
    xf_lease_state state = xf_shm_lease_read(region, item).state;
    return now_ns < state.lease_end_ns ? state.token : 0;
}

#endif

/* The body of a lease entry. It is changed in place, so it has a checksum: a state that is damaged,
 * or that a killed writer left half written, counts as none and cannot hold a key for ever. */
#ifndef XF_SHM_LEASE_H
#define XF_SHM_LEASE_H

#include "backends/common/rules.h"
#include "backends/shm/index.h"

typedef struct xf_shm_lease {
    xf_lease_state state;
    uint64_t check;
} xf_shm_lease;

_Static_assert(sizeof(xf_shm_lease) == 48, "a stored format");

static inline xf_shm_lease xf_shm_lease_seal(const xf_lease_state *state, uint64_t hash) {
    return (xf_shm_lease){*state, xf_xxh64(state, sizeof *state, hash)};
}

static inline xf_lease_state xf_shm_lease_read(const xf_region *region, const xf_shm_item *item) {
    xf_shm_lease lease;
    if (!(item->value & XF_SLOT_LEASE) || item->entry.size != sizeof lease)
        return (xf_lease_state){0};
    xf_ring_read(region, xf_ring_body(region, &item->entry), &lease, sizeof lease / XF_SHM_WORD);
    bool whole = lease.check == xf_shm_lease_seal(&lease.state, item->entry.hash).check;
    return whole ? lease.state : (xf_lease_state){0};
}

/* The token that holds the item's key at `now_ns`, or 0. A record has none. */
static inline uint64_t xf_shm_lease_holder(const xf_region *region, const xf_shm_item *item,
                                           uint64_t now_ns) {
    xf_lease_state state = xf_shm_lease_read(region, item);
    return now_ns < state.lease_end_ns ? state.token : 0;
}

#endif

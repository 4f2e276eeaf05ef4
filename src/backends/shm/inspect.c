#include "backends/shm/inspect.h"

#include "backends/common/report.h"
#include "backends/shm/lease.h"
#include "base/clock.h"

static xf_shm_lease read_lease(const xf_region *region, const xf_shm_key *key) {
    for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES; tries++) {
        uint64_t begun = xf_ring_begin_read(region);
        xf_shm_item item;
        xf_shm_index_find(region, key, XF_SLOT_LEASE, &item);
        xf_shm_lease lease = xf_shm_lease_read(region, &item);
        if (xf_ring_reused_since(region, begun) == 0)
            return lease;
    }
    return (xf_shm_lease){0};
}

void xf_shm_inspect_lease(const xf_region *region, xfetch_inspection *inspection) {
    xf_shm_key key = xf_shm_key_of(region, inspection->read.key, inspection->read.key_size);
    xf_shm_lease lease = read_lease(region, &key);
    const xf_lease_state *state = &lease.state;
    uint64_t now_ns = xf_boot_ns();
    inspection->held = state->token && now_ns < state->lease_end_ns;
    if (inspection->held) {
        inspection->holder = xf_this_holder(); /* for the name of the host */
        inspection->holder.pid = (uint32_t)lease.pid;
        inspection->holder.held_ms = xf_span(lease.acquired_ns, now_ns) / XF_MS;
    }
    if (now_ns < state->failures_end_ns) {
        inspection->failures = state->failures;
        inspection->error = state->error;
        inspection->backoff_ms = xf_ms_until(now_ns, state->backoff_end_ns);
    }
}

/* When in doubt it says no, since a repeated key does less harm than a missing one. */
static bool has_record(const xf_region *region, const xf_shm_key *key) {
    uint64_t begun = xf_ring_begin_read(region);
    xf_shm_item item;
    return xf_shm_index_find(region, key, XF_SLOT_RECORD, &item) &&
           item.entry.end_ns > xf_boot_ns() &&
           xf_ring_read_is_whole(region, begun, item.entry.offset);
}

/* Copies the key of a slot's entry. A key with both a record and a lease state has two slots, and
 * is found only in the record's. It is XFETCH_BUSY if a writer reused the entry's words. */
static xfetch_status copy_key(const xf_region *region, const xf_shm_word *slot, void *key,
                              size_t *size) {
    uint64_t begun = xf_ring_begin_read(region);
    uint64_t value = atomic_load(slot);
    if (!(value & (XF_SLOT_RECORD | XF_SLOT_LEASE)))
        return XFETCH_NOT_FOUND;
    xf_shm_entry entry = {0};
    bool listed = xf_ring_entry(region, value >> XF_SLOT_OFFSET_SHIFT, &entry) &&
                  entry.key_size <= XFETCH_MAX_KEY_SIZE && !xf_shm_index_is_void(region, &entry) &&
                  entry.end_ns > xf_boot_ns();
    if (listed) {
        *size = entry.key_size;
        xf_ring_read(region, xf_ring_step(region, entry.offset, XF_ENTRY_KEY), key,
                     xf_shm_words(*size));
    }
    if (!xf_ring_read_is_whole(region, begun, value >> XF_SLOT_OFFSET_SHIFT))
        return XFETCH_BUSY;
    if (!listed)
        return XFETCH_NOT_FOUND;
    xf_shm_key copied = xf_shm_key_of(region, key, *size);
    if (copied.hash != entry.hash) /* The key is damaged. */
        return XFETCH_NOT_FOUND;
    return value & XF_SLOT_RECORD || !has_record(region, &copied) ? XFETCH_OK : XFETCH_NOT_FOUND;
}

/* It goes through the index, since an entry moves in the ring but keeps its slot. */
xfetch_status xf_shm_list(const xf_region *region, const xf_allocator *allocator,
                          xfetch_key_fn *visit, void *arg) {
    void *key = xf_alloc(allocator, XFETCH_MAX_KEY_SIZE);
    if (!key)
        return XFETCH_NO_MEMORY;
    xfetch_status status = XFETCH_OK;
    for (uint64_t i = 0; i < region->buckets * XF_SHM_BUCKET_SLOTS && status != XFETCH_BUSY; i++) {
        size_t size = 0;
        status = XFETCH_BUSY;
        for (unsigned tries = 0; tries < XF_SHM_MOST_TRIES && status == XFETCH_BUSY; tries++)
            status = copy_key(region, &region->slots[i], key, &size);
        if (status == XFETCH_OK && visit(key, size, arg))
            break;
    }
    xf_free(allocator, key);
    return status == XFETCH_BUSY ? XFETCH_BACKEND_FAILED : XFETCH_OK;
}

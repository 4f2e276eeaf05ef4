#include "store/kept.h"

#include "store/store.h"

size_t xf_kept_bytes(const xfetch_config *config) {
    return config->near_ms > 0 ? config->memory_bytes / 4 : config->memory_bytes;
}

xf_memory *xf_kept_open(xf_store *store) {
    xf_memory *kept = atomic_load(&store->kept);
    if (kept)
        return kept;
    xfetch_config config = store->config;
    config.memory_bytes = (size_t)xf_max(xf_kept_bytes(&config), 1);
    xf_memory *made = xf_memory_new(&config, &store->hasher);
    if (!made || atomic_compare_exchange_strong(&store->kept, &kept, made))
        return made;
    xf_memory_free(made);
    return kept;
}

bool xf_kept_get(xf_store *store, xf_key key, xfetch_record *record) {
    xf_memory *kept = atomic_load(&store->kept);
    return kept && xf_memory_get(kept, xf_lane(xf_memory_lanes(kept)), key.hash, key.data, key.size,
                                 record);
}

void xf_kept_remove(xf_store *store, xf_key key) {
    xf_memory *kept = atomic_load(&store->kept);
    if (kept)
        xf_memory_remove(kept, key.hash, key.data, key.size);
}

void *xf_prepare_copy(xf_memory *memory, xf_key key, const xf_view *view, size_t extra,
                      unsigned char **header, xf_entry **entry) {
    xfetch_record record = xf_view_record(view, false);
    size_t padded = (record.size + 7) & ~(size_t)7;
    xfetch_status status;
    *header = xf_memory_prepare(memory, key.data, key.size, padded + extra, entry, &status);
    if (!*header)
        return NULL;
    memcpy(*header, record.data, record.size);
    /* A tag may have made the view stale, which its record does not show. */
    xf_store_le(*header + XFETCH_RECORD_EXPIRY_OFFSET, 8, view->expiry);
    return *header + padded;
}

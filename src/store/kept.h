/* A table in memory beside a backend, for results that are kept through an outage and for hints
 * about tags. It is made when it is first needed, so a cache that needs neither pays nothing. */
#ifndef XF_STORE_KEPT_H
#define XF_STORE_KEPT_H

#include "backends/memory/memory.h"
#include "store/op.h"

/* Its share of memory_bytes. Near copies have the rest. */
size_t xf_kept_bytes(const xfetch_config *config);

/* Returns NULL without memory. */
xf_memory *xf_kept_open(xf_store *store);

/* These two do nothing before it is made. */
bool xf_kept_get(xf_store *store, xf_key key, xfetch_record *record);
void xf_kept_remove(xf_store *store, xf_key key);

/* Prepares a copy of a record for any table in memory, followed by `extra` bytes that are aligned
 * for a word. Returns the place of those, or NULL. The copy's header is at `*header`. */
void *xf_prepare_copy(xf_memory *memory, xf_key key, const xf_view *view, size_t extra,
                      unsigned char **header, xf_entry **entry);

/* The extra bytes of such a copy. */
static inline void *xf_copy_extra(const xfetch_record *copy, size_t extra) {
    return (unsigned char *)copy->data + copy->size - extra;
}

#endif

/* The blocking methods of backend.h, for a backend that does all its work in `perform`. The cache
 * calls `perform` itself, so only a backend that wraps this one comes here. */
#ifndef XF_COMMON_METHODS_H
#define XF_COMMON_METHODS_H

#include <xfetch/backend.h>

xfetch_status xf_blocking_get(xfetch_backend *backend, const void *key, size_t key_size,
                              xfetch_record *record);
xfetch_status xf_blocking_set(xfetch_backend *backend, const void *key, size_t key_size,
                              const void *record, size_t size, uint64_t keep_ms);
xfetch_status xf_blocking_remove(xfetch_backend *backend, const void *key, size_t key_size);
xfetch_status xf_blocking_expire(xfetch_backend *backend, const void *key, size_t key_size);
void xf_blocking_acquire(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
void xf_blocking_renew(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
void xf_blocking_commit(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
void xf_blocking_get_many(xfetch_backend *backend, xfetch_read *const *reads, size_t count);

/* All of them, for the initialiser of an xfetch_backend_methods. */
#define XF_BLOCKING_METHODS                                                                        \
    .get = xf_blocking_get, .set = xf_blocking_set, .remove = xf_blocking_remove,                  \
    .expire = xf_blocking_expire, .acquire = xf_blocking_acquire, .renew = xf_blocking_renew,      \
    .commit = xf_blocking_commit, .get_many = xf_blocking_get_many

#endif

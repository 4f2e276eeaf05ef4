/* A number that is changed under one lock, and that other threads read without the lock to choose
 * where to work. It orders nothing, so every access is relaxed. */
#ifndef XF_MEMORY_GAUGE_H
#define XF_MEMORY_GAUGE_H

#include <stdatomic.h>
#include <stdint.h>

typedef _Atomic int64_t xf_gauge;

static inline int64_t xf_gauge_read(const xf_gauge *gauge) {
    return atomic_load_explicit(gauge, memory_order_relaxed);
}

static inline void xf_gauge_set(xf_gauge *gauge, int64_t value) {
    atomic_store_explicit(gauge, value, memory_order_relaxed);
}

static inline void xf_gauge_add(xf_gauge *gauge, int64_t change) {
    xf_gauge_set(gauge, xf_gauge_read(gauge) + change);
}

#endif

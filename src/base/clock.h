/* Clocks, and arithmetic on times that saturates at XF_NEVER instead of wrapping. */
#ifndef XF_BASE_CLOCK_H
#define XF_BASE_CLOCK_H

#include "os/clock.h"

static inline uint64_t xf_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t xf_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* Both terms are XF_NEVER at most, so their sum fits. */
static inline uint64_t xf_add(uint64_t a, uint64_t b) {
    return xf_min(a + b, XF_NEVER);
}

/* How far `to` lies after `from`, or 0. */
static inline uint64_t xf_span(uint64_t from, uint64_t to) {
    return to > from ? to - from : 0;
}

/* The same in milliseconds, rounded up so that 0 means that `to_ns` has really passed. */
static inline uint64_t xf_ms_until(uint64_t from_ns, uint64_t to_ns) {
    return (xf_span(from_ns, to_ns) + XF_MS - 1) / XF_MS;
}

/* How far apart two times are, whichever comes first. */
static inline uint64_t xf_distance(uint64_t a, uint64_t b) {
    return xf_span(a, b) + xf_span(b, a);
}

static inline uint64_t xf_after_ms(uint64_t time_ns, uint64_t ms) {
    return ms > XF_NEVER / XF_MS ? XF_NEVER : xf_add(time_ns, ms * XF_MS);
}

#endif

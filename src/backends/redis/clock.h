/* An estimate of the server's clock: the local monotonic one plus an offset, modulo 2^64. The
 * offset starts as the wall clock's, and moves only as far as a reading proves it wrong. */
#ifndef XF_REDIS_CLOCK_H
#define XF_REDIS_CLOCK_H

#include "base/alloc.h"
#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <xfetch/backend.h>

typedef struct xf_server_clock {
    _Atomic uint64_t offset_ns;
    _Atomic uint64_t met_ns; /* when it was first read, or 0 */
    uint64_t wall_offset_ns;
} xf_server_clock;

void xf_clock_init(xf_server_clock *clock);

static inline uint64_t xf_clock_now_ns(const xf_server_clock *clock) {
    return xf_min(xf_now_ns() + clock->offset_ns, XF_NEVER);
}

/* Takes a reading that has just arrived, and that was asked for at `sent_ns`. */
void xf_clock_correct(xf_server_clock *clock, uint64_t sent_ns, uint64_t server_ns);

/* A process that starts with xfetch_set stamps its record by the wall clock. If that has since
 * proved wrong, this makes `*copy` a corrected record, to be dropped. False without memory. */
bool xf_clock_restamp(const xf_server_clock *clock, const xf_allocator *allocator,
                      const xfetch_record *record, xfetch_record *copy);

#endif

/* Keeps many reads of one large value from filling the server's buffers with copies of it.
 *
 * Until a key's value is known to be small, it has at most two reads in flight: one on a blocking
 * caller's connection, and one on the client's thread. There, further reads ride on the latest.
 * Those that came before it was written take its outcome, which is as new as their own would have
 * been. Those that came later wait for its end, and then share the next.
 *
 * The tables are lossy. A key that is pushed out is only read more often. */
#ifndef XF_NET_READS_H
#define XF_NET_READS_H

#include "backends/net/pipeline.h"

enum {
    XF_READ_SLOTS = 1024
};

/* Zeroed is empty. */
typedef struct xf_reads {
    _Atomic uint64_t marks[XF_READ_SLOTS]; /* a key's hash, and what is known of it */
    xf_exchange *latest[XF_READ_SLOTS];    /* for the client's thread alone */
} xf_reads;

/* Readies any exchange for the functions below, which do nothing unless it is a read. */
void xf_reads_accept(xf_exchange *exchange);

/* Whether a blocking call may send it on a connection of its own. */
bool xf_reads_may_borrow(xf_reads *reads, xf_exchange *exchange);

/* For the client's thread. Returns whether it now rides on another. If not, others may on it. */
bool xf_reads_join(xf_reads *reads, xf_exchange *exchange);

/* For the client's thread, before it routes or ends an exchange. Moves its riders to `riders`. */
void xf_reads_part(xf_reads *reads, xf_exchange *exchange, xf_link *riders);

/* Before `finish`, on any thread. Gives its outcome to the riders that may have it, and marks them
 * as spared. */
void xf_reads_end(xf_reads *reads, xf_exchange *exchange, const xf_allocator *allocator);

#endif

/* Writes that the backend did not confirm. The process remembers each key, and removes or expires
 * it once its server answers again: from a timer, or first thing in any operation on that key.
 * Until then it does not trust the server's record of it. A set is made good by a removal, since
 * its value may be out of date by then. */
#ifndef XF_STORE_UNCONFIRMED_H
#define XF_STORE_UNCONFIRMED_H

#include "base/lock.h"
#include "store/op.h"

typedef struct xf_unconfirmed {
    atomic_size_t count;    /* of keys */
    _Atomic uint64_t noted; /* writes so far, which orders them against their retries */

    xf_mutex mutex; /* guards the rest */
    xf_table keys;
    xf_link order; /* in which they are next retried */
    size_t bytes;
    bool full; /* and that has been logged */

    xf_store *store;
    xf_timer timer;
    bool retrying; /* the timer is set, or a round is under way */
    size_t in_flight;
    bool progressed; /* in this round */
    uint64_t pause_ms;
} xf_unconfirmed;

/* For a zeroed struct. */
void xf_unconfirmed_init(xf_unconfirmed *unconfirmed, xf_store *store);

/* Tries once more, and forgets the keys. The timers have stopped, and nothing is in flight. */
void xf_unconfirmed_close(xf_unconfirmed *unconfirmed);

static inline bool xf_any_unconfirmed(const xf_unconfirmed *unconfirmed) {
    return atomic_load(&unconfirmed->count) > 0;
}

bool xf_is_unconfirmed(xf_unconfirmed *unconfirmed, xf_key key);

/* These two go around a user's write. */
void xf_before_write(xf_op *op);
void xf_after_write(xf_op *op);

/* A routine that makes good any such write of the operation's key. If it cannot, it sets
 * `op->unconfirmed`, and the status is a failure. */
void xf_confirm(xf_op *op);

#endif

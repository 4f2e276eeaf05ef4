/* Leases in the backend. A lease is short, so that a dead holder costs little, and is renewed for
 * as long as it may be needed, so that a slow holder keeps its key. The timer thread only submits
 * renewals, so a server that does not answer delays no other. */
#ifndef XF_STORE_LEASES_H
#define XF_STORE_LEASES_H

#include "store/records.h"

typedef struct xf_leases {
    xf_records *records;
    uint64_t mark; /* that this process's tokens carry */
    _Atomic uint64_t tokens, round_trip_ms;
    _Atomic uint64_t asked, held; /* the weight of acquires under way, and of renewed leases */
    pthread_mutex_t mutex;        /* guards each renewed lease; taken before a shard's */
} xf_leases;

typedef struct xf_lease {
    xf_leases *leases;
    xf_access *access;
    /* May be NULL. It comes from any thread, once a lease that is being renewed is known lost. */
    void (*lost)(struct xf_lease *lease);

    uint64_t token;
    uint64_t hold_ms; /* after which it is of no use */
    _Atomic uint64_t lease_ms;
    _Atomic uint64_t sent_ns; /* of the last request that granted or extended it */
    uint64_t until_ns;        /* when renewals stop */
    bool renewing;
    bool lapsed; /* and that has been counted */
    xf_timer timer;
    struct xf_renewal *renewal; /* in flight */
} xf_lease;

void xf_leases_init(xf_leases *leases, xf_records *records);

/* What the tokens of one holder share, and those of two seldom do. It is 0 for the odd tokens of
 * earlier releases, and when the backend does not say who holds a key. */
uint64_t xf_mark_of(uint64_t token);

/* Prepares an acquire with a new token, for a lease that is of no use after `hold_ms`. The caller
 * adds its own arguments, and awaits the routine. */
xfetch_lease *xf_prepare_acquire(xf_lease *lease, uint64_t hold_ms);
bool xf_send_acquire(xf_lease *lease);

/* Prepares a commit, for xf_send. To store, the caller first offers a record. */
xfetch_lease *xf_prepare_commit(xf_lease *lease, xfetch_commit commit);

/* For a lease that was just granted. Stop before the commit. */
void xf_renewal_start(xf_lease *lease);
void xf_renewal_stop(xf_lease *lease);

/* For a lease that the backend says is gone. That is usual after a write of the key, so it is
 * counted and logged only when the lease had run out. */
void xf_note_lost_lease(xf_lease *lease, uint64_t now_ns);

#endif

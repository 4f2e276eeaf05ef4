/* The store is all that the engine knows of where records are kept. It has one protocol, whatever
 * the backend can do:
 *
 *     peek      the record, if that takes no waiting
 *     get       the record
 *     acquire   a fresh record, a backoff, word that another process is at work, or a grant
 *     commit    ends a grant, and says whether its token held
 *     mutate    sets, removes or expires, and revokes the key's tokens
 *
 * This file only puts its layers together. Each includes those below it, and has its own state,
 * both for the cache and for one operation:
 *
 *     near.h      near copies
 *     grants.h    the right to store a result
 *     leases.h    leases, and their renewal
 *     tags.h      reads that heed tags, and the tags of a result
 *     writes.h    writes of keys and tags, and those that were not confirmed
 *     journal.h   the latest writes of tags
 *     objects.h   what records are decoded to
 *     kept.h      what the process keeps beside a backend
 *     records.h   one request about one record
 *     busy.h      the table of keys in progress
 *     routine.h   waiting without a thread
 *     adapter.h   one interface for every backend */
#ifndef XF_STORE_STORE_H
#define XF_STORE_STORE_H

#include "store/near.h"
#include "store/objects.h"

typedef struct xf_store {
    xf_env env;
    xf_backend backend;
    xfetch_host host;
    xf_busy_keys busy;
    xf_records records;
    xf_kept kept;
    xf_objects objects;
    xf_journal journal;
    xf_writes writes;
    xf_leases leases;
    xf_lanes own_lanes; /* unless it shares those of a table in memory */
} xf_store;

/* Sets up a zeroed store, with a valid config whose backend has `methods`. `wake` is the host's.
 * Without memory it returns false, and leaves the backend unused. */
bool xf_store_init(xf_store *store, const xfetch_config *config,
                   const xfetch_backend_methods *methods,
                   void (*wake)(const xfetch_host *host, const void *key, size_t key_size));

/* Lets the backend begin, and call `wake`. */
void xf_store_attach(xf_store *store);

/* Leaves the parent's operations and locks behind, untouched. */
void xf_store_after_fork(xf_store *store);

/* Once the engine has no operation left. Closes the backend. */
void xf_store_destroy(xf_store *store);

/* Adds the store's counts. */
void xf_store_stats(xf_store *store, xfetch_counters *counters);

/* Looks at a key without waiting, and takes no lock. It gives XFETCH_OK for a record, fresh or not,
 * XFETCH_NOT_FOUND, or XFETCH_BUSY when only a read can tell. `lane` is the calling thread's. */
xfetch_status xf_store_peek(xf_store *store, unsigned lane, xf_key key, xf_copies copies,
                            xf_view *view);

/* One caller's work on one key. One routine after another may use it, and it must not move. */
typedef struct xf_op {
    xf_read read;
    bool has_read; /* so it may use no near copy again */
    xf_grant grant;
    xf_access access;
    xf_near_request near;
} xf_op;

/* The key must outlive it. */
static inline void xf_op_init(xf_op *op, xf_store *store, xf_key key) {
    memset(op, 0, offsetof(xf_op, grant.lease));
    xf_access_init(&op->access, &store->records, key);
    op->read.write.writes = &store->writes;
    op->read.write.access = op->grant.access = op->grant.lease.access = &op->access;
    op->grant.read = &op->read;
    op->grant.lease.leases = &store->leases;
    op->grant.lease.renewing = false;
    op->grant.failure.final = false;
    op->grant.failure.message[0] = 0;
}

/* Needs nothing from the store, which may be gone. */
static inline void xf_op_destroy(xf_op *op) {
    xf_view_drop(&op->read.view);
    xf_view_drop(&op->grant.result);
}

/* Gives a new operation the outcome of a peek, in place of its first read. It takes the view. */
static inline void xf_store_adopt(xf_op *op, xf_view *view) {
    op->access.status = view->header ? XFETCH_OK : XFETCH_NOT_FOUND;
    if (view->header) {
        xf_view_move(&op->access.fetched, view);
        xf_adopt_fetched(&op->read);
    }
    op->read.from_copy = op->read.write.writes->kept->copies && op->read.copies == XF_ANY_COPIES;
    op->has_read = true;
}

/* Routines for the runner of an operation's access. */
xf_routine xf_store_get, xf_store_acquire, xf_store_commit, xf_store_mutate;

#endif

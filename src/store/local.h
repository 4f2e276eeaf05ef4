/* What one process can enforce on a key without the backend's help.
 *
 * - A claim is the right to store one result. A write of the key revokes it.
 * - The gate is held across a request to the backend. A commit holds it alone while it checks its
 *   claim and stores, so no write can come between the two. Writes share it, since the backend
 *   orders them. It passes on in order of arrival, and waiting for it holds no thread.
 * - A backoff is a failure that this process remembers. */
#ifndef XF_STORE_LOCAL_H
#define XF_STORE_LOCAL_H

#include "base/lock.h"
#include "store/backoff.h"
#include "store/op.h"

enum {
    XF_SHARD_BITS = 5,
    XF_SHARDS = 1 << XF_SHARD_BITS
};

static inline size_t xf_shard_of(uint64_t hash) {
    return (size_t)(hash >> (64 - XF_SHARD_BITS));
}

typedef struct xf_local_shard {
    alignas(XF_CACHE_LINE) xf_mutex mutex; /* guards the rest, and its operations' holds */
    xf_table keys;                         /* those with a claim, or a user of the gate */
    xf_backoffs backoffs;
    size_t awaited;  /* writes at their gates that a clear is waiting for */
    uint64_t tokens; /* a random stream */
} xf_local_shard;

typedef struct xf_local {
    xf_local_shard shards[XF_SHARDS];
} xf_local;

/* For a zeroed struct. Backoffs take about `backoff_bytes` at most. */
void xf_local_init(xf_local *local, size_t backoff_bytes);
void xf_local_destroy(xf_local *local, const xf_allocator *allocator);

/* Takes a claim, and puts what is known of the key's failures in `op->failure`. */
void xf_claim(xf_op *op);

/* Gives the claim up, and returns whether it had held. If so, and `failed`, it also remembers
 * `op->failure`, unless another recompute has succeeded meanwhile. */
bool xf_unclaim(xf_op *op, bool failed);

/* A routine that returns with the gate. While that is held alone, `local.revoked` is final. */
void xf_gate_enter(xf_op *op, bool exclusive);

/* What the holder of the gate did there. */
typedef enum xf_gate_work {
    XF_DID_NOTHING,
    XF_DID_COMMIT, /* which ends the key's backoff */
    XF_DID_MUTATE  /* which also revokes its claims */
} xf_gate_work;

/* Gives up the gate, and any claim. */
void xf_gate_leave(xf_op *op, xf_gate_work work);

/* A stage that gives up the gate, having done nothing that concerns claims. */
void xf_gate_pass(xf_op *op);

/* Revokes every claim and ends every backoff. It returns once the commits and expires that had
 * already reached their gates are over, so it must run with cancellation held and no lock. */
void xf_local_clear(xf_local *local, const xf_allocator *allocator);

/* For failures that a lease has carried. The process keeps those too, in case of an outage. */
void xf_remember_failure(xf_op *op);
void xf_forget_failures(xf_op *op);

/* Whether the key is backing off, as far as this process knows; if so, it fills in `op->failure`.
 * Another process's write ends a backoff too, and shows here as a change in `op->view`. It may be
 * called with no batch, and under the engine's locks. */
bool xf_is_backing_off(xf_op *op, xf_time now);

/* Random, and never 0. */
uint64_t xf_new_token(const xf_op *op);

#endif

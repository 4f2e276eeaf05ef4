/* An operation on the store, and how it runs without needing a thread of its own.
 *
 * An operation is a chain of stages. A stage that needs another routine first names its own
 * continuation, and then calls that routine:
 *
 *     xf_then(op, after_read);
 *     xf_read_record(op);          which ends, now or later, with xf_return(op)
 *
 * Once a stage has called such a routine, or xf_return, the operation may be running on another
 * thread or be gone. The stage must not touch it again.
 *
 * Stages run inside a batch, which collects their I/O and sends it together. A blocking caller's
 * operations all run on its own thread, and xf_batch_run returns when they are over. Any other
 * operation goes on wherever its I/O completes. */
#ifndef XF_STORE_OP_H
#define XF_STORE_OP_H

#include "base/list.h"
#include "base/table.h"
#include "base/timers.h"
#include "store/view.h"

typedef struct xf_store xf_store;
typedef struct xf_op xf_op;
typedef void xf_stage(xf_op *op);

typedef struct xf_time {
    uint64_t steady_ns; /* local and monotonic: for deadlines */
    uint64_t record_ns; /* the backend's: for expiry and age */
} xf_time;

typedef struct xf_key {
    const void *data;
    size_t size;
    uint64_t hash;
} xf_key;

static inline xf_node xf_key_node(xf_key key) {
    return (xf_node){.hash = key.hash, .key = key.data, .key_size = key.size};
}

typedef struct xf_batch {
    xf_store *store;
    xf_time now;       /* read again after each wait */
    xf_link ready;     /* operations to continue */
    xf_link sending;   /* operations with I/O to send */
    size_t unfinished; /* operations that belong to this batch; only a blocking one has any */

    pthread_mutex_t mutex;   /* guards the rest */
    pthread_cond_t *arrived; /* while the owner sleeps */
    xf_link inbox;           /* its operations, handed back by other threads */
} xf_batch;

/* How an acquire ends. */
typedef enum xf_answer {
    XF_GRANTED, /* recompute, and then commit */
    XF_FOUND,   /* `view` is a fresh record that the owner had not seen */
    XF_BACKOFF, /* `failure` is on record */
    XF_HELD     /* another process is recomputing */
} xf_answer;

/* What stands behind a grant. */
typedef enum xf_token {
    XF_TOKEN_NONE,   /* nothing: the result is not stored */
    XF_TOKEN_LOCAL,  /* a claim in this process, which only this process's writes revoke */
    XF_TOKEN_OUTAGE, /* the same, for want of a lease: the result does not go to the backend */
    XF_TOKEN_LEASE,
    XF_TOKEN_MARKER /* the key's results cannot be stored, and the marker that says so is intact */
} xf_token;

typedef enum xf_mutation {
    XF_MUTATE_SET, /* to `result` */
    XF_MUTATE_REMOVE,
    XF_MUTATE_EXPIRE
} xf_mutation;

typedef struct xf_failure {
    int error;
    unsigned count;      /* in a row; 0 for a key that is not failing */
    uint64_t backoff_ms; /* in an answer, what is left of it */
    uint64_t keep_ms;    /* how long `count` is remembered */
} xf_failure;

/* What the process holds on a key without the backend's help. See local.h. */
typedef struct xf_local_hold {
    xf_node node; /* one operation on each key lends its node and these lists to all of them */
    xf_link claims, writers, line;
    xf_link claim_link, gate_link;
    bool revoked;    /* by a write */
    bool superseded; /* by another recompute's result */
    bool exclusive;  /* at the gate */
} xf_local_hold;

/* A lease in the backend. See lease.h and renewal.h. */
typedef struct xf_lease_hold {
    uint64_t token, lease_ms;
    uint64_t sent_ns;   /* of the last request that granted or extended it */
    uint64_t until_ns;  /* when renewals stop */
    uint64_t holder;    /* the rival that the last acquire met */
    unsigned handovers; /* how often that rival has changed */
    bool renewing;
    bool lapsed; /* and has been counted */
    xf_timer timer;
    struct xf_renewal *renewal; /* in flight */
} xf_lease_hold;

enum {
    XF_MOST_STAGES = 12
};

/* One operation after another may use the same struct, which must not move. */
struct xf_op {
    xf_store *store;
    xf_key key;

    /* The owner's arguments to a read or an acquire. */
    const atomic_bool *cancelled; /* may be NULL; once set, the requests are not sent */
    bool shared;                  /* exclude other processes, and heed the key's failures */
    bool force;                   /* no record counts as found */
    bool waited;                  /* `view` is old, so read it again before a recompute */
    bool impatient;               /* recompute without a token if the lease keeps changing hands */
    uint64_t hold_ms;             /* how long a granted lease is kept alive */
    /* Called from any thread, between a grant and its commit, when the lease is known to be gone.
     */
    xf_stage *lost;

    /* The owner's arguments to a commit or a mutation. */
    xfetch_commit commit;
    xf_mutation mutation;
    bool late; /* the lease may have run out, and a failure should be recorded all the same */
    xf_view result;
    xf_failure failure; /* also out, from an acquire */

    /* Outcomes. */
    xfetch_status status;
    xf_answer answer;
    bool held;    /* a commit found its token intact */
    xf_view view; /* the latest record that was read; a read that fails leaves it alone */

    /* The store's own. */
    xf_token token;
    uint64_t seen_id, seen_mark; /* of the latest record, even one that was not usable */
    xf_view fetched;             /* on its way to `view`, or wanted only for a look */
    xf_local_hold local;
    xf_lease_hold lease;
    xfetch_operation io;

    /* How it runs. */
    xf_batch *batch; /* that its present stage runs in */
    xf_batch *home;  /* the blocking batch that it belongs to, or NULL */
    xf_link link;
    atomic_int io_state;
    unsigned depth;
    xf_stage *stages[XF_MOST_STAGES];
};

/* For a zeroed struct. The key must outlive it. */
void xf_op_init(xf_op *op, xf_store *store, xf_key key);

/* Needs nothing from the store, which may be gone. */
static inline void xf_op_destroy(xf_op *op) {
    xf_view_drop(&op->view);
    xf_view_drop(&op->result);
}

void xf_batch_init(xf_batch *batch, xf_store *store, xf_time now);

/* Begins `routine`. With a `done`, the operation blocks nobody and ends by calling that, on any
 * thread. Without one, it is over when xf_batch_run returns. */
void xf_batch_start(xf_batch *batch, xf_op *op, xf_stage *routine, xf_stage *done);

/* Sends what the batch's operations have asked for, until there is nothing left to do here. It must
 * run with cancellation held, and with no lock. */
void xf_batch_run(xf_batch *batch);

void xf_then(xf_op *op, xf_stage *next);

static inline void xf_return(xf_op *op) {
    op->stages[--op->depth](op);
}

/* Has an operation that was waiting for another one return, without recursion. `batch` is the one
 * that the caller is running in. */
void xf_op_wake(xf_op *op, xf_batch *batch);

#endif

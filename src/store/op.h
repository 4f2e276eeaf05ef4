/* An operation on the store, and how it runs without needing a thread of its own.
 *
 * An operation is a chain of stages. A stage that needs another routine first names its own
 * continuation, and then calls that routine:
 *
 *     xf_then(op, after_read);
 *     xf_fetch_record(op);         which ends, now or later, with xf_return(op)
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
#include "base/reserved.h"
#include "base/table.h"
#include "base/timers.h"
#include "store/tagset.h"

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
    size_t children;   /* that those have at present */
    xf_link deferred;  /* those that wait until there are fewer */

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
    bool inside;     /* it has the gate, and is not just in line */
    bool awaited;    /* by a clear */
} xf_local_hold;

/* A lease in the backend. See lease.h and renewal.h. */
typedef struct xf_lease_hold {
    uint64_t token, lease_ms;
    _Atomic uint64_t sent_ns; /* of the last request that granted or extended it */
    uint64_t until_ns;        /* when renewals stop */
    uint64_t holder;          /* the rival that the last acquire met */
    unsigned handovers;       /* how often that rival has changed */
    bool renewing;
    bool lapsed; /* and has been counted */
    xf_timer timer;
    struct xf_renewal *renewal; /* in flight */
} xf_lease_hold;

/* Which of the records that the process keeps may answer an operation. */
typedef enum xf_copies {
    XF_NO_COPIES,
    XF_OUTAGE_COPIES, /* results that were kept through an outage */
    XF_ANY_COPIES     /* near copies too */
} xf_copies;

/* A request whose answer may become a near copy. See near.h. */
typedef struct xf_near_hold {
    xf_node node;
    xf_link followers; /* reads that share its answer */
    uint64_t sent_ns, changes;
    bool reads, overtaken;
} xf_near_hold;

/* The outage that an operation has met. See outage.h. */
typedef struct xf_outage_hold {
    uint64_t epoch;   /* 0 until a request fails */
    uint64_t changes; /* at its grant */
    unsigned server;
} xf_outage_hold;

/* What the tags of a record, or of a result, say about it. The worst answer counts. */
typedef enum xf_verdict {
    XF_TAGS_CURRENT,
    XF_TAGS_EXPIRED,
    XF_TAGS_UNKNOWN, /* they could not be read */
    XF_TAGS_DEAD
} xf_verdict;

/* An operation's part in the journal. See journal.h. */
typedef struct xf_journal_hold {
    uint64_t epoch, sequence; /* where it stood at the grant; the epoch is 0 if that is unknown */
    uint64_t entry;           /* to append */
    bool leads;               /* the request that it and others are waiting for */
    xfetch_status status;     /* of its append */
} xf_journal_hold;

enum {
    XF_MOST_STAGES = 16
};

/* One operation after another may use the same struct, which must not move. */
struct xf_op {
    xf_store *store;
    xf_key key;

    /* The owner's arguments to a read or an acquire. */
    const atomic_bool *cancelled; /* may be NULL; once set, the requests are not sent */
    xf_copies copies;
    bool shared;      /* exclude other processes, and heed the key's failures */
    bool force;       /* no record counts as found */
    bool waited;      /* `view` is old, so read it again before a recompute */
    bool impatient;   /* recompute without a token if the lease keeps changing hands */
    uint64_t hold_ms; /* how long a granted lease is kept alive */
    /* Called from any thread, between a grant and its commit, once the lease is known lost. */
    xf_stage *lost;

    /* The owner's arguments to a commit or a mutation. */
    xfetch_commit commit;
    xf_mutation mutation;
    bool late; /* the lease may have run out, and a failure should be recorded all the same */
    xf_view result;
    xf_tag_set *tags;   /* of the result; NULL unless the cache has tags */
    xf_failure failure; /* also out, from an acquire */

    /* Outcomes. */
    xfetch_status status;
    xf_answer answer;
    bool held;      /* a commit found its token intact */
    bool doubted;   /* and yet its tags do not vouch for the result as of the commit */
    bool from_copy; /* `view` did not come from the backend just now */
    xf_view view;   /* the latest record that was read; a read that fails leaves it alone */

    /* The store's own. */
    xf_token token;
    uint64_t seen_id, seen_mark; /* of the latest record, even one that was not usable */
    xf_view fetched;             /* on its way to `view`, or wanted only for a look */
    xf_local_hold local;
    xf_lease_hold lease;
    xf_near_hold near;
    xf_outage_hold outage;
    xf_journal_hold journal;
    xf_verdict verdict;
    bool has_read;        /* so it may use no near copy again */
    bool unconfirmed;     /* a write of its key has yet to be made good */
    bool quiet;           /* its failures are not counted */
    uint64_t writes_seen; /* unconfirmed writes so far, when its own write began */
    xfetch_operation io;

    /* For one of the library's own keys. See reserved.h. */
    char reserved_key[XF_RESERVED_KEY_SIZE];
    unsigned swaps;      /* tried so far */
    uint64_t fetched_id; /* of whatever the last fetch found, sound or not */
    const xf_tag *tag;

    /* How it runs. */
    xf_batch *batch; /* that its present stage runs in */
    xf_batch *home;  /* the blocking batch that it belongs to, or NULL */
    xf_link link;
    xf_op *parent, *children;
    unsigned child_count;
    atomic_uint children_away; /* and one more until it joins them */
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

/* Whether `view` must be read again before a recompute builds on it. */
static inline bool xf_view_may_be_old(const xf_op *op) {
    return op->waited || op->from_copy;
}

static inline void xf_raise_verdict(xf_op *op, xf_verdict verdict) {
    if (verdict > op->verdict)
        op->verdict = verdict;
}

/* Has an operation that was waiting for another one return, without recursion. `batch` is the one
 * that the caller is running in. */
void xf_op_wake(xf_op *op, xf_batch *batch);

/* Children work on other keys for an operation, side by side. It allocates them, gives each a key,
 * starts them, joins them, looks at their outcomes and frees them. Only the join is a routine. */
bool xf_children_new(xf_op *op, size_t count);
void xf_children_start(xf_op *op, xf_stage *routine);
void xf_children_join(xf_op *op);
void xf_children_free(xf_op *op);

/* Keeps a batch of many keys with many tags from having all of their children at once. The second
 * is a routine, which returns when the first holds. */
bool xf_has_room_for_children(const xf_op *op);
void xf_await_room_for_children(xf_op *op);

/* Operations that no caller waits for, and that must end before their store closes. */
typedef struct xf_detached {
    pthread_mutex_t mutex; /* guards the rest; taken after any other */
    pthread_cond_t drained;
    size_t count;
} xf_detached;

void xf_detached_init(xf_detached *detached);
void xf_detached_drain(xf_detached *detached);

/* A zeroed struct of `size` bytes that starts with an operation on a copy of the key; or NULL. */
void *xf_detached_new(xf_store *store, size_t size, xf_key key);
void xf_detached_free(xf_op *op);

#endif

/* The right to store one result: how it is granted, and how it ends in a commit.
 *
 * On a backend with leases, the token is a lease there. Otherwise it is a claim in this process,
 * and a second read after taking it stands for the atomic recheck. That is so in memory, on a
 * backend of three methods, under XFETCH_EARLY alone, and while the backend does not answer. */
#ifndef XF_STORE_GRANTS_H
#define XF_STORE_GRANTS_H

#include "store/leases.h"
#include "store/tags.h"

enum {
    XF_MOST_FAILURES = 0x7fff /* in a row. A lease carries the count, and a flag above it. */
};

/* How an acquire ends. */
typedef enum xf_answer {
    XF_GRANTED, /* recompute, and then commit */
    XF_FOUND,   /* the latest record is a fresh one that the owner had not seen */
    XF_BACKOFF, /* `failure` is on record */
    XF_HELD     /* another process is recomputing */
} xf_answer;

/* What stands behind a grant. */
typedef enum xf_token {
    XF_TOKEN_NONE,   /* nothing: the result is not stored */
    XF_TOKEN_CLAIM,  /* which only this process's writes revoke */
    XF_TOKEN_OUTAGE, /* the same, for want of a lease: the result does not go to the backend */
    XF_TOKEN_LEASE,
    XF_TOKEN_MARKER /* the key's results cannot be stored, and the marker that says so is intact */
} xf_token;

/* Its access must have a use of the key from an acquire until the commit is over. */
typedef struct xf_grant {
    xf_read *read;
    xf_access *access;

    /* The owner's arguments to an acquire. */
    bool shared;      /* exclude other processes, and heed the key's failures */
    bool force;       /* no record counts as found */
    bool waited;      /* for another recompute */
    bool rereads;     /* the latest record must be read again before a recompute builds on it */
    bool impatient;   /* recompute without a token if the lease keeps changing hands */
    bool crowded;     /* as in xfetch_operation */
    uint64_t hold_ms; /* how long a granted lease is kept alive */

    /* The owner's arguments to a commit. */
    xfetch_commit commit;
    bool late; /* the lease may have run out, and a failure should be recorded all the same */
    uint64_t began_ns; /* when the callback did, on the records' clock */
    xf_view result;
    xf_tag_set *tags;

    /* Outcomes, besides the access's status. */
    xf_answer answer;
    xf_token token;
    bool watched;       /* with XF_HELD: the backend will send word when the lease is free */
    bool reread_failed; /* so the latest record may have been invalidated before the grant */
    bool held;          /* a commit found its token intact */
    bool doubted;       /* and yet its tags do not vouch for the result as of the commit */

    uint64_t holder;    /* the rival that the last acquire met */
    unsigned handovers; /* how often that rival has changed */
    uint64_t changes;   /* of what the process keeps, at the grant */
    xf_verdict verdict;
    bool has_bookmark;

    /* These are set up when they are used, but for the first three fields of the lease. */
    xf_lease lease;
    xf_bookmark bookmark;
    xf_failure failure; /* in to a commit, and out from an acquire */
} xf_grant;

/* Routines. Every grant ends in one commit, even with nothing to store. */
bool xf_acquire(xf_grant *grant);
bool xf_commit(xf_grant *grant);

/* The same in memory, for a key that nobody else is at work on, with the shard's mutex held. They
 * return false, having changed nothing, when the routine is needed. The first is only for a key
 * with no record of any use, and its caller makes the claim once it has a use of the key. */
bool xf_acquire_alone(xf_grant *grant, unsigned lane, uint64_t now_ns);
bool xf_commit_alone(xf_grant *grant, uint64_t now_ns);

/* Whether the key is backing off, as far as this process knows; if so, it fills in `failure`.
 * Another process's write ends a backoff too, and shows here as a change in the latest record. It
 * needs the shard's mutex. */
bool xf_is_backing_off(xf_grant *grant, xf_time now);

#endif

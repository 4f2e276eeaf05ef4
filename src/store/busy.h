/* The keys that this process is at work on. Each has one entry, under its shard's mutex, with all
 * that the process enforces on it without the backend's help:
 *
 * - Its flights, which the engine lists here.
 * - Claims. A claim is the right to store one result, and a write of the key revokes it.
 * - The gate, which is held across a request to the backend. A commit holds it alone while it
 *   checks its claim and stores, so no write can come between the two. Writes share it, since the
 *   backend orders them. It passes on in order of arrival, and waiting for it holds no thread.
 * - The read that others may share, and which answers are too old to leave a near copy.
 *
 * An entry lives in one of its key's users, so the table allocates nothing for it. A shard also
 * remembers its keys' failures. */
#ifndef XF_STORE_BUSY_H
#define XF_STORE_BUSY_H

#include "store/routine.h"

typedef struct xf_busy_key {
    xf_node node;
    xf_link users, flights, line;
    struct xf_busy_state {
        unsigned writers; /* inside the gate */
        bool alone;       /* the one who is there has it alone */
        bool awaited;     /* and a clear is waiting for that one to leave */
        unsigned writes;  /* so far. Each revoked the claims that came before it. */
        unsigned changes; /* those, and the results that were stored */
        struct xf_near_request *read;
        uint64_t overtaken; /* requests up to this one in the shard's sequence leave no copy */
    } is;
} xf_busy_key;

typedef struct xf_shard {
    alignas(XF_CACHE_LINE) xf_mutex mutex; /* guards the rest, and its keys' entries and users */
    uint64_t sequence;                     /* orders what happens to its keys */
    xf_table keys;
    unsigned failing, failure_bytes;
    xf_table failures;
    xf_link failures_by_age;
    uint64_t tokens; /* a random stream */
    struct xf_busy_keys *table;
} xf_shard;

enum {
    XF_SHARD_BITS = 5,
    XF_SHARDS = 1 << XF_SHARD_BITS
};

typedef struct xf_busy_keys {
    xf_shard shards[XF_SHARDS];
    const xf_env *env;
    xf_monitor clearing; /* guards `awaited`; taken after a shard's mutex */
    size_t awaited;
} xf_busy_keys;

/* One piece of work on one key. */
typedef struct xf_key_user {
    xf_shard *shard;
    xf_busy_key *entry; /* while it has a use */
    unsigned uses;
    unsigned writes, changes; /* the entry's, at its claim */
    bool held;                /* its claim, when it last entered the gate */
    bool alone;
    xf_link link, line_link;
    xf_runner *runner; /* that is in line */
    xf_busy_key room;  /* for the entry. Its node always has the user's key. */
} xf_key_user;

void xf_busy_init(xf_busy_keys *table, const xf_env *env);
void xf_busy_destroy(xf_busy_keys *table);

static inline xf_shard *xf_shard_of(xf_busy_keys *table, uint64_t hash) {
    return &table->shards[hash >> (64 - XF_SHARD_BITS)];
}

/* The key must outlive the user, which must not move. */
static inline void xf_key_user_init(xf_key_user *user, xf_busy_keys *table, xf_key key) {
    user->shard = xf_shard_of(table, key.hash);
    user->entry = NULL;
    user->uses = 0;
    user->room.node = xf_key_node(key);
}

/* Random, and never 0. */
uint64_t xf_new_token(xf_shard *shard);

/* ---- Entries and claims. These need the shard's mutex. ---- */

/* The entry of the key in `like`, or NULL. */
static inline xf_busy_key *xf_busy_find(const xf_shard *shard, const xf_node *like) {
    xf_assert_held(&shard->mutex);
    xf_node *node = xf_table_find(&shard->keys, like);
    return node ? XF_CONTAINER(node, xf_busy_key, node) : NULL;
}

/* Gives `user->entry` one more use, or one less. Another user's leaving may move the entry. */
xf_busy_key *xf_key_use(xf_key_user *user);
void xf_key_leave(xf_key_user *user);

/* Whether the user's key has neither an entry nor failures. */
bool xf_key_is_idle(const xf_key_user *user);

static inline bool xf_is_only_user(const xf_key_user *user) {
    return user->link.next == user->link.previous;
}

/* A claim lasts for as long as its user has a use. */
static inline void xf_claim(xf_key_user *user) {
    user->writes = user->entry->is.writes;
    user->changes = user->entry->is.changes;
}

static inline bool xf_claim_holds(const xf_key_user *user) {
    return user->writes == user->entry->is.writes;
}

/* What a user has done to its key's record. */
typedef enum xf_deed {
    XF_DID_NOTHING,
    XF_DID_COMMIT, /* which ends the key's backoff */
    XF_DID_MUTATE  /* which also revokes its claims */
} xf_deed;

void xf_key_changed(xf_key_user *user, xf_deed deed);

/* ---- Failures. These need the shard's mutex too. ---- */

enum {
    XF_MESSAGE_SIZE = 256
};

typedef struct xf_failure {
    int error;
    unsigned count;      /* in a row; 0 for a key that is not failing */
    uint64_t backoff_ms; /* in an answer, what is left of it */
    uint64_t keep_ms;    /* how long `count` is remembered after that */
    bool final;          /* the old value must not stand in */
    char message[XF_MESSAGE_SIZE];
} xf_failure;

/* `stamp` is that of the record which the key had. The memory is bounded, oldest out first. */
void xf_failure_remember(xf_key_user *user, const xf_failure *failure, uint64_t stamp, xf_time now);

/* Fills in all but `keep_ms`, and returns the stamp. */
uint64_t xf_failure_recall(xf_key_user *user, xf_failure *failure, xf_time now);

/* ---- The gate. These take the mutex themselves. ---- */

/* The runner must then XF_WAIT. With the gate held alone, `user->held` is final. */
void xf_gate_enter(xf_key_user *user, xf_runner *runner, bool alone);
void xf_gate_leave(xf_key_user *user, xf_batch *batch, xf_deed deed);

/* Revokes every claim and forgets every failure. It returns once those who had a gate alone have
 * left it, so it must run with cancellation held and no lock. */
void xf_busy_clear(xf_busy_keys *table);

#endif

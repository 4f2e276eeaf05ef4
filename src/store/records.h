/* Reads and writes of one key's record: they check what comes back, count what goes wrong, and make
 * up for the kinds of operation that the backend lacks. Each leaves its outcome in `status`. */
#ifndef XF_STORE_RECORDS_H
#define XF_STORE_RECORDS_H

#include "base/reserved.h"
#include "store/busy.h"

enum {
    XF_OUTAGE_SERVERS = 128,    /* beyond that they share epochs */
    XF_LEAST_QUEUEING_MS = 2000 /* before a request may be given up for time */
};

typedef struct xf_records {
    xf_env *env;
    xf_backend *backend;
    xf_busy_keys *busy;

    /* Each server has an epoch, which moves on when it answers after a failure. One that is full or
     * read-only answers reads, so only a write ends its outage. */
    _Atomic uint64_t servers[XF_OUTAGE_SERVERS];
    _Atomic uint64_t heard_ns[XF_OUTAGE_SERVERS]; /* about when each last answered */

    xf_monitor monitor; /* guards the count; taken after any other lock */
    size_t detached;    /* accesses that no caller waits for */
} xf_records;

/* An outage that a request has met. The epoch is 0 for none. */
typedef struct xf_outage {
    uint64_t epoch;
    unsigned server;
} xf_outage;

/* What it takes to work on one key. One routine after another may use it, and it must not move. */
typedef struct xf_access {
    xf_records *records;
    xf_key key;

    /* Reads and acquires are not sent once `cancelled` is set, nor after `give_up_ns`. */
    const atomic_bool *cancelled; /* may be NULL, and then neither applies */
    uint64_t give_up_ns;
    bool quiet;     /* its failures are not counted */
    bool insistent; /* see xfetch_operation */

    atomic_bool gave_up; /* on a server that is answering, but has too much to do */
    xfetch_status status;
    xf_view fetched;      /* what a read has found. Whoever asked for it moves it or drops it. */
    uint64_t fetched_id;  /* of that, whether or not it was sound */
    xf_view outgoing;     /* a record of the library's own making */
    size_t outgoing_size; /* if not 0, only so much of that is written */
    uint64_t swapped_id;  /* of the record that this is to replace */
    xf_outage outage;
    unsigned server; /* that has the key */
    unsigned tries;

    unsigned child_count;
    size_t child_size;
    void *children;

    /* These are set up when they are used. */
    xf_key_user user;
    xf_runner runner;
    char name[XF_RESERVED_KEY_SIZE];
} xf_access;

void xf_records_init(xf_records *records, xf_env *env, xf_backend *backend, xf_busy_keys *busy);

/* Whether the outage is still going on, as far as this process has heard. */
bool xf_outage_lasts(xf_records *records, xf_outage outage);

/* ---- Accesses ---- */

/* The key must outlive it. */
static inline void xf_access_init(xf_access *access, xf_records *records, xf_key key) {
    memset(access, 0, offsetof(xf_access, user));
    access->records = records;
    access->key = key;
    xf_key_user_init(&access->user, records->busy, key);
}

/* Gives an access that is idle one of the library's own keys, in place of the one that it had. */
void xf_access_aim(xf_access *access, xf_reserved_kind kind, uint64_t number);

static inline xf_access *xf_access_of(xf_runner *runner) {
    return XF_CONTAINER(runner, xf_access, runner);
}

/* These two are for an access whose routine is running. */
static inline xf_time xf_access_now(const xf_access *access) {
    return access->runner.batch->now;
}

static inline const xf_allocator *xf_access_allocator(const xf_access *access) {
    return &access->records->env->allocator;
}

/* Children work on other keys for an access, side by side. Each is a zeroed struct of `size` bytes
 * that starts with an access. The parent aims and starts each, waits, and then frees them. Without
 * memory there are none. */
bool xf_children_new(xf_access *access, size_t count, size_t size);
void xf_children_free(xf_access *access);

static inline void *xf_child(const xf_access *access, size_t index) {
    return (char *)access->children + index * access->child_size;
}

/* A struct like a child's, with a copy of the key, for work that no caller waits for; or NULL. */
void *xf_detached_new(xf_records *records, size_t size, xf_key key);
void xf_detached_free(xf_runner *runner);

/* Returns when all of them have been freed. */
void xf_detached_drain(xf_records *records);

/* ---- Single requests ---- */

/* Readies a request of this kind. The caller fills in its arguments, calls xf_send and waits. */
xfetch_lease *xf_prepare_request(xf_access *access, xfetch_operation_kind kind);

/* Makes a record the argument of such a request, to be kept for as long as it can be used. */
void xf_offer_record(xf_access *access, const xf_view *record);

static inline xfetch_operation *xf_reply(xf_access *access) {
    return &access->runner.io.operation;
}

/* Notes how the request went, and reduces the backend's status to one that users are promised. */
xfetch_status xf_tally(xf_access *access, xfetch_status status);

/* Makes the record that the reply has lent `fetched`. Damage counts as XFETCH_NOT_FOUND. */
void xf_take_record(xf_access *access);

/* ---- Routines ---- */

bool xf_fetch(xf_access *access);

/* A record that does not fit is XFETCH_TOO_LARGE, and takes the old one with it. */
bool xf_put_record(xf_access *access, const xf_view *record);

bool xf_remove(xf_access *access);

/* Where the backend cannot do these two in one step, they need the gate to themselves. */
bool xf_expire(xf_access *access);
bool xf_remove_if(xf_access *access, uint64_t id);

/* One of the library's own keys holds a plain record with a random id. The first of these makes one
 * in `outgoing`, and the routines write that and move it to `fetched`. The swap ends with
 * XFETCH_BUSY unless the key's record still has `fetched_id`. */
void xf_draft_own(xf_access *access, const void *value, size_t size, uint64_t until_ns);
bool xf_put_own(xf_runner *runner);
bool xf_swap_own(xf_access *access);

/* Whether a fetch found a damaged record. A writer must not take that for none: a swap by somebody
 * who read it earlier would restore what it held. */
static inline bool xf_fetched_damage(const xf_access *access) {
    return access->status == XFETCH_NOT_FOUND && access->fetched_id != 0;
}

/* xf_fetch as the whole work of a child. */
bool xf_run_fetch(xf_runner *runner);

#endif

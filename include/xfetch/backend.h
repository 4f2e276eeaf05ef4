/**
 * @file backend.h
 * @brief The contract between xfetch and the place where records are kept.
 *
 * A backend is a struct that starts with an ::xfetch_backend. It stores bytes and holds no policy.
 *
 * | Methods | Give |
 * |---|---|
 * | `get`, `set`, `remove` | Every promise, within one process |
 * | `acquire`, `renew`, `commit`, `expire`: all or none | The promises across processes |
 * | `perform`, with leases | Operations of all kinds together, and tags in fewer round trips |
 * | `submit`, with `perform` | I/O that holds no thread |
 * | The rest, each optional | Batches, wake-ups, notices, a shared clock, life cycle, inspection |
 *
 * @par Rules for every method
 * - It is called from many threads at once, with no lock of the library held.
 * - It returns in bounded time, and does not call the cache.
 * - Operations on one key are atomic, and one that has returned is seen by all that start later.
 * - Keys are any bytes, from 0 to ::XFETCH_MAX_KEY_SIZE, and never NULL. Arguments are borrowed
 *   for the length of the call.
 * - A backend may forget a key at any time, record and lease together.
 *
 * @par Records
 * A backend without leases never looks inside a record. One with leases uses two little-endian
 * 64-bit fields of a record that is at least ::XFETCH_RECORD_HEADER_SIZE long. The record is
 * *fresh* while its expiry is after the backend's clock and lacks ::XFETCH_RECORD_EXPIRED.
 */
#ifndef XFETCH_BACKEND_H
#define XFETCH_BACKEND_H

#include <xfetch/inspect.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XFETCH_RECORD_HEADER_SIZE 32   /**< Bytes before the value. */
#define XFETCH_RECORD_ID_OFFSET 16     /**< Tells one record of a key from the next. */
#define XFETCH_RECORD_EXPIRY_OFFSET 24 /**< Nanoseconds on the backend's clock. */
/** Set in the expiry by `expire`, so that a reader whose clock lags also finds the record stale. */
#define XFETCH_RECORD_EXPIRED ((uint64_t)1 << 63)

/**
 * A record lent to the library. Its bytes must not change until `release(pin)`, which may come on
 * any thread and after the backend has closed. A copy from `malloc`, with `free`, will do.
 */
typedef struct xfetch_record {
    const void *data;           /**< Copied once more unless it is aligned for any type. */
    size_t size;                /**< In bytes. */
    void (*release)(void *pin); /**< May be NULL. */
    void *pin;                  /**< Whatever keeps `data` alive. */
} xfetch_record;

/** One key of a `get_many`. */
typedef struct xfetch_read {
    const void *key;      /**< In. */
    size_t key_size;      /**< In. */
    xfetch_status status; /**< Out, as from `get`. Preset to ::XFETCH_BACKEND_FAILED. */
    xfetch_record record; /**< Out, with ::XFETCH_OK. */
} xfetch_read;

/** A backend's answer to a lease operation. */
typedef enum xfetch_lease_answer {
    XFETCH_LEASE_UNKNOWN = 0, /**< Preset. The server failed, refused or did not reply. */
    XFETCH_LEASE_OK,          /**< The token was granted, renewed or committed. */
    XFETCH_LEASE_FOUND,       /**< Acquire: there is a different fresh record. */
    XFETCH_LEASE_BACKOFF,     /**< Acquire: a failure is on record. */
    XFETCH_LEASE_HELD,        /**< Acquire: another token holds the key. */
    XFETCH_LEASE_LOST,        /**< Renew, commit: the key has another token or none. */
    XFETCH_LEASE_TOO_LARGE    /**< Commit: the token held, but the record does not fit. */
} xfetch_lease_answer;

/** What a commit does besides freeing the lease. */
typedef enum xfetch_commit {
    XFETCH_COMMIT_KEEP = 0, /**< Nothing. */
    XFETCH_COMMIT_STORE,    /**< Replaces the record, and forgets failures. */
    XFETCH_COMMIT_REMOVE,   /**< Removes the record, and forgets failures. */
    XFETCH_COMMIT_FAILURE   /**< Keeps the record, and notes `error`, `failures`, `backoff_ms`. */
} xfetch_commit;

/** One key of a lease operation. The library owns it. */
typedef struct xfetch_lease {
    const void *key;   /**< In. */
    size_t key_size;   /**< In. */
    uint64_t token;    /**< In: unique, and never 0. */
    uint64_t lease_ms; /**< In, to acquire and renew: hold for this long from now, at least. */
    uint64_t seen_id;  /**< In, to acquire: the id of the record that the caller has read. */
    int force;         /**< In, to acquire: when nonzero, never answer with a record. */

    xfetch_commit commit; /**< In, to commit. */
    xfetch_record record; /**< In, to store, and only borrowed. Out, with ::XFETCH_LEASE_FOUND. */
    uint64_t keep_ms;     /**< In, to store: as for `set`. In, with a failure: see `failures`. */

    int error; /**< In, with a failure. Out, with ::XFETCH_LEASE_BACKOFF. */
    /** In, with a failure: how long to back off. Out, with ::XFETCH_LEASE_BACKOFF: what is left. */
    uint64_t backoff_ms;
    /**
     * Failures in a row, and flags, below 65,536. In, with a failure: remember it for `keep_ms`.
     * Out, with a grant and with ::XFETCH_LEASE_BACKOFF.
     */
    unsigned failures;

    xfetch_lease_answer answer; /**< Out. */
} xfetch_lease;

/** What an ::xfetch_operation asks for. The first seven are as the methods of those names. */
typedef enum xfetch_operation_kind {
    XFETCH_OP_GET = 0, /**< Lends `lease.record`. */
    XFETCH_OP_SET,     /**< Stores `lease.record` for `lease.keep_ms`. */
    XFETCH_OP_REMOVE,  /**< Needs only the key. */
    XFETCH_OP_EXPIRE,  /**< Needs only the key. */
    XFETCH_OP_ACQUIRE, /**< Answers in `lease.answer`, and names a rival in `holder`. */
    XFETCH_OP_RENEW,   /**< Answers in `lease.answer`. Other traffic should not delay it. */
    XFETCH_OP_COMMIT,  /**< Answers in `lease.answer`. */
    /**
     * Compare and swap. If the id of the key's record is `lease.seen_id`, it atomically does what
     * `set` does, and the status is ::XFETCH_OK. A key with no record, or with data too short to be
     * one, has the id 0. Otherwise it changes nothing, and the status is ::XFETCH_BUSY. It must not
     * be sent again once the server may have received it.
     */
    XFETCH_OP_SWAP,
    /**
     * Atomically adds the bytes of `lease.record` to the end of the key's record, and leaves the
     * time for which that is kept as it is. The status is ::XFETCH_OK, with the record's size at
     * some later moment in `size`; ::XFETCH_NOT_FOUND, and no record is made; or
     * ::XFETCH_TOO_LARGE. The library appends only to keys of its own, which have no lease. Sending
     * it twice is harmless.
     */
    XFETCH_OP_APPEND,
    /**
     * Atomically removes the key's record if its id is `lease.seen_id`, and leaves the key's token
     * and failures as they are. The status is ::XFETCH_OK whether or not the record was there.
     */
    XFETCH_OP_REMOVE_IF
} xfetch_operation_kind;

typedef struct xfetch_operation xfetch_operation;

/** One request about one key. The library owns it, and later versions may add fields. */
struct xfetch_operation {
    xfetch_operation_kind kind; /**< In. */
    /** Out, except for acquire, renew and commit. Preset to ::XFETCH_BACKEND_FAILED. */
    xfetch_status status;
    xfetch_lease lease; /**< The key, and the arguments and answers that `kind` uses. */
    uint64_t holder;    /**< Out, with ::XFETCH_LEASE_HELD: the token that holds the key, or 0. */
    /**
     * In, and may be NULL. Ask it just before sending. When it returns 0, the caller has given up:
     * complete the operation with its preset outcome, and do not send it.
     */
    int (*wanted)(const xfetch_operation *operation);
    /**
     * In, to `submit`. Call it once, on any thread, with none of the backend's locks held. It may
     * be called before `submit` returns. It never waits for I/O, and may itself call `submit`.
     */
    void (*done)(xfetch_operation *operation);
    /**
     * Out, whether or not it succeeds, and preset to 0. A backend with several servers gives the
     * number of the one that has the key, so that one server's outage is told from the others'.
     */
    unsigned server;
    /** In. Nonzero for a last try as the cache closes: send it even to a server that seems down. */
    int insistent;
    size_t size; /**< Out, from ::XFETCH_OP_APPEND. */
    /**
     * Out, with ::XFETCH_LEASE_HELD, and preset to 0. Nonzero says that after `watch`, the host's
     * `wake` is sure to come when this lease is freed. The library then polls only rarely.
     */
    int watched;
    /**
     * In, to acquire. Nonzero when its caller waits among too many others for the library to poll
     * each key often. A backend that can look at many keys at once may do so, and set `watched`.
     * It is 0 in the acquire that follows a wake.
     */
    int crowded;
};

/** One key of an `inspect`. The library owns it, and zeroes all that it does not preset. */
typedef struct xfetch_inspection {
    xfetch_read read;     /**< The key, and its record as from `get_many`. */
    int held;             /**< Out: nonzero while a token holds the key, within its lease. */
    xfetch_holder holder; /**< Out, while it is held: who acquired it, if the backend knows. */
    unsigned failures;    /**< Out: failures in a row, while they are remembered. */
    int error;            /**< Out, with `failures`: the last one's code. */
    uint64_t backoff_ms;  /**< Out, with `failures`: what is left of the backoff. */
    /**
     * Out, optional: the record is that of a value which is shorter by this many bytes, and its
     * checksum is not checked. A list then need not move large values.
     */
    size_t left_out;
} xfetch_inspection;

/** Takes one key of a `list`, and returns nonzero to end the list. It may call any method. */
typedef int xfetch_key_fn(const void *key, size_t key_size, void *arg);

typedef struct xfetch_host xfetch_host;

/** What the cache offers its backend. Valid until `close` returns; later versions may add to it. */
struct xfetch_host {
    /** The cache's config, for its allocator and log hooks. They are never NULL here. */
    const xfetch_config *config;
    /** Tells waiters that a key's lease may be free; with a NULL key, that any may be. */
    void (*wake)(const xfetch_host *host, const void *key, size_t key_size);
    /**
     * After `listen`: says that a key may have been written; with a NULL key, that any may have.
     * Call it with none of the backend's locks held.
     */
    void (*changed)(const xfetch_host *host, const void *key, size_t key_size);
};

/** A backend's methods. The table only ever grows at its end; leave what you lack NULL. */
typedef struct xfetch_backend_methods {
    size_t struct_size; /**< `sizeof(xfetch_backend_methods)`. */

    /**
     * Lends the key's record, fresh or not. For foreign data, lend an empty record: the library
     * counts the damage and repairs it.
     *
     * @return ::XFETCH_OK, ::XFETCH_NOT_FOUND, ::XFETCH_BACKEND_FAILED or ::XFETCH_NO_MEMORY.
     */
    xfetch_status (*get)(xfetch_backend *backend, const void *key, size_t key_size,
                         xfetch_record *record);
    /**
     * Stores a copy of a record. It is needed for `keep_ms`, which is at least 1 and may be
     * ::XFETCH_FOREVER; keeping it longer is harmless. With leases, the same atomic step revokes
     * the key's token and forgets its failures.
     *
     * @return ::XFETCH_OK, ::XFETCH_BACKEND_FAILED, ::XFETCH_NO_MEMORY, or ::XFETCH_TOO_LARGE,
     * which the library follows with `remove`.
     */
    xfetch_status (*set)(xfetch_backend *backend, const void *key, size_t key_size,
                         const void *record, size_t size, uint64_t keep_ms);
    /** Removes the record, token and failures, if any. ::XFETCH_OK confirms that they are gone. */
    xfetch_status (*remove)(xfetch_backend *backend, const void *key, size_t key_size);

    /**
     * Answers each lease, atomically for its key, with the first of these that applies:
     * 1. ::XFETCH_LEASE_FOUND, lending the record, if it is fresh, its id is not `seen_id` and
     *    `force` is 0.
     * 2. ::XFETCH_LEASE_BACKOFF, until a committed failure's `backoff_ms` has passed.
     * 3. ::XFETCH_LEASE_HELD, until the key's token has outlived its `lease_ms`.
     * 4. ::XFETCH_LEASE_OK: `token` is now the key's token. The record stays readable.
     *
     * If the server does not answer, give ::XFETCH_LEASE_UNKNOWN. The library then recomputes here
     * and stores nothing in the backend, instead of waiting for a holder that may not exist.
     *
     * The keys of one call are distinct, here and in `renew` and `commit`.
     */
    void (*acquire)(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
    /** Extends each lease whose `token` is still the key's. The others are ::XFETCH_LEASE_LOST. */
    void (*renew)(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
    /**
     * If `token` is still the key's, atomically frees the lease and applies `commit`; a record that
     * does not fit acts as ::XFETCH_COMMIT_REMOVE. Otherwise it changes nothing. A token that
     * outlived its lease, but that nothing replaced or revoked, may be accepted or refused.
     */
    void (*commit)(xfetch_backend *backend, xfetch_lease *const *leases, size_t count);
    /**
     * Atomically revokes the key's token, forgets its failures and, if it has a record, makes the
     * expiry the earlier of itself and now, with ::XFETCH_RECORD_EXPIRED set.
     */
    xfetch_status (*expire)(xfetch_backend *backend, const void *key, size_t key_size);

    /** As `get` for each read, in one round trip per server. */
    void (*get_many)(xfetch_backend *backend, xfetch_read *const *reads, size_t count);
    /**
     * Follows ::XFETCH_LEASE_HELD: asks for the host's `wake` when that lease is freed. It must not
     * wait for the server. It is only a hint, since the library also polls.
     */
    void (*watch)(xfetch_backend *backend, const void *key, size_t key_size);
    /** The clock that all users of the records share. Called on every hit. NULL: the wall clock. */
    uint64_t (*now_ns)(xfetch_backend *backend);
    /** Fills in `entries`, `bytes` and `evictions`, and `backend_id` if caches can share it. */
    void (*usage)(xfetch_backend *backend, xfetch_counters *counters);
    /** Called once by xfetch_open(), before any method but `close`. */
    void (*attach)(xfetch_backend *backend, const xfetch_host *host);
    /**
     * Called in a forked child before any other method, while none runs. Drop the parent's locks,
     * threads and connections without waiting for them or writing to them.
     */
    void (*after_fork)(xfetch_backend *backend);
    /** Frees the backend. Called last, and once, even when xfetch_open() fails. */
    void (*close)(xfetch_backend *backend);

    /**
     * Carries out operations of any kinds, side by side, and returns when all have their outcomes.
     * It ignores their `done`. Keys may repeat, and the operations take effect in any order. Gets
     * and writes then use only this method. Inspection still calls the blocking ones, so they must
     * all be there.
     */
    void (*perform)(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);
    /**
     * As `perform`, but it never waits for a server, and reports each outcome through `done`. The
     * array is borrowed for the call, and each operation until its `done`. All are done before
     * `close` is called. In a forked child, forget the parent's operations without touching them.
     */
    void (*submit)(xfetch_backend *backend, xfetch_operation *const *operations, size_t count);
    /** As `get`, for a backend whose reads never wait. An event loop then gets its hits at once. */
    xfetch_status (*peek)(xfetch_backend *backend, const void *key, size_t key_size,
                          xfetch_record *record);
    /**
     * Asks for the host's `changed` from now on, and is called again in a forked child. It must not
     * wait for the server. Notices are only a hint, and may be late or lost.
     */
    void (*listen)(xfetch_backend *backend);
    /**
     * Does what `remove` does to every key that existed when it was called. It may take time in
     * proportion to their number, but must not hold up other operations.
     *
     * @return ::XFETCH_OK, ::XFETCH_BACKEND_FAILED, ::XFETCH_NO_MEMORY, or ::XFETCH_INVALID when it
     * cannot tell this cache's keys from those of other programs.
     */
    xfetch_status (*clear)(xfetch_backend *backend);

    /**
     * Reads each key's record, lease and failures, and changes none of them. If it can, it keeps
     * the read from counting as a use. Without it, xfetch_inspect() sees only the record.
     */
    void (*inspect)(xfetch_backend *backend, xfetch_inspection *const *inspections, size_t count);
    /**
     * Calls `visit`, on this thread and with no lock held, at least once for each key that has a
     * record throughout. It may add other keys. It must not hold up other operations.
     *
     * @return ::XFETCH_OK, also when `visit` ended the list; ::XFETCH_BACKEND_FAILED,
     * ::XFETCH_NO_MEMORY or ::XFETCH_UNSUPPORTED.
     */
    xfetch_status (*list)(xfetch_backend *backend, xfetch_key_fn *visit, void *arg);
    /** For xfetch_check(): reports on the servers' versions and settings, on this thread. */
    void (*check)(xfetch_backend *backend, xfetch_finding_fn *report, void *arg);
    /**
     * Called once by xfetch_open(), before `attach`. It changes the fields of the cache's config
     * that the backend's address has set, such as `near_ms`.
     */
    void (*configure)(xfetch_backend *backend, xfetch_config *config);
    /**
     * The last ::xfetch_operation_kind that `perform` knows; 0 stands for ::XFETCH_OP_SWAP. The
     * library makes up for later kinds with several operations.
     */
    size_t last_kind;
} xfetch_backend_methods;

/** The first member of a backend's own struct. */
struct xfetch_backend {
    const xfetch_backend_methods *methods; /**< Must outlive the backend. */
};

#ifdef __cplusplus
}
#endif
#endif

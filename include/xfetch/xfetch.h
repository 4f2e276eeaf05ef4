/**
 * @file xfetch.h
 * @brief Stampede-safe cache fetching.
 *
 * Open a cache, wrap the expensive work in an ::xfetch_recompute_fn, and call xfetch_get().
 *
 * @par Caveats
 * - Start a policy from ::XFETCH_POLICY_INIT and a config from ::XFETCH_CONFIG_INIT. A zeroed one
 *   is refused, so that a partial initialiser cannot switch the protection off.
 * - Give every ::xfetch_value to xfetch_release().
 * - A callback may call the cache, be cancelled, or call `pthread_exit`. With glibc it may also
 *   throw a C++ exception, which passes through to its caller. It must not be left by `longjmp`,
 *   or switch stacks.
 * - Keys of 25 bytes that start with 0xff and `xfetch:` are the library's own: ::XFETCH_INVALID.
 * - Every function is thread-safe, and none is async-signal-safe. A job belongs to one thread at a
 *   time.
 * - A cache works on both sides of a `fork`. The child inherits no lock, lease, queued refresh or
 *   schedule, and a memory cache starts empty there. Inherited values stay valid.
 *
 * @par Promises
 * One recompute per key, no lost invalidation, no value past its bound, an end to every wait,
 * shared failures, and an origin that stays protected when the backend is gone. docs/failures.md
 * states each of them, with its limits.
 */
#ifndef XFETCH_XFETCH_H
#define XFETCH_XFETCH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Marks what the shared libraries export. With gcc, calls to it skip the linker's stubs. */
#if defined(__ELF__) && __GNUC__ >= 6 && !defined(__clang__)
#define XFETCH_API __attribute__((visibility("default"), noplt))
#else
#define XFETCH_API __attribute__((visibility("default")))
#endif

#define XFETCH_VERSION_MAJOR 1 /**< Changes with the soname. */
#define XFETCH_VERSION_MINOR 2 /**< Changes when the API grows. */
#define XFETCH_VERSION_PATCH 0 /**< Changes with fixes. */

#define XFETCH_MAX_KEY_SIZE ((size_t)64 << 10)    /**< Keys are any bytes, up to 64 KiB. */
#define XFETCH_MAX_VALUE_SIZE ((size_t)512 << 20) /**< Values are any bytes, up to 512 MiB. */
#define XFETCH_MAX_BATCH ((size_t)100000)         /**< Keys in one xfetch_get_many(). */
#define XFETCH_MAX_ORIGIN_SIZE 255                /**< Bytes in the name of an origin. */
#define XFETCH_MAX_ORIGINS 4096                   /**< Named origins that are in use at once. */

/** A duration without end. Longer ones are ::XFETCH_INVALID; sums saturate and never wrap. */
#define XFETCH_FOREVER ((uint64_t)INT64_MAX)
/** Lets the library choose a duration. Each field or argument that takes it says how. */
#define XFETCH_AUTO ((uint64_t)INT64_MAX - 1)

/** A backend with the locks, workers and counters in front of it. */
typedef struct xfetch_cache xfetch_cache;
/** Where records are kept. See shm.h, redis.h and memcached.h, or backend.h to write one. */
typedef struct xfetch_backend xfetch_backend;
/** One run of a recompute callback for one key. */
typedef struct xfetch_job xfetch_job;
/** How to make an object of a value's bytes. See object.h. */
typedef struct xfetch_type xfetch_type;
/** A report on one call, for the `on_event` hook. See inspect.h. */
typedef struct xfetch_event xfetch_event;

/** How a call ended. */
typedef enum xfetch_status {
    XFETCH_OK = 0,           /**< Success. */
    XFETCH_NOT_FOUND,        /**< The origin has no such thing; for a peek, nothing is fresh. */
    XFETCH_BUSY,             /**< The call would have to wait, and `wait_ms` is 0. */
    XFETCH_TIMEOUT,          /**< `wait_ms` passed. */
    XFETCH_OVERLOADED,       /**< The origin is overloaded or dead, or too many calls wait. */
    XFETCH_RECOMPUTE_FAILED, /**< The callback failed, or the key is backing off after it did. */
    XFETCH_CYCLE,            /**< A recompute asked, on its own thread, for its own key. */
    XFETCH_BACKEND_FAILED,   /**< The backend did not confirm. A get never returns this. */
    XFETCH_TOO_LARGE,        /**< A key, value or batch is over its limit. */
    XFETCH_INVALID,          /**< A null argument, an unknown flag or a number out of range. */
    XFETCH_NO_MEMORY,        /**< Out of memory, threads or descriptors. The cache stays usable. */
    XFETCH_CLOSED,           /**< The cache is closing. */
    XFETCH_CANCELLED,        /**< An asynchronous call was cancelled. */
    XFETCH_UNSUPPORTED       /**< This backend, or this platform, cannot do that. */
} xfetch_status;

/** Strategies. The first three each work alone, and all combine with `|`. */
enum {
    /** One caller per key recomputes. The others wait for up to `wait_ms`. */
    XFETCH_LOCK = 1,
    /**
     * A hit recomputes when `now - delta * beta * ln(U) >= expiry`, where U is uniform in (0,1] and
     * delta is how long the last recompute took. Alone, it takes no lock and does not protect a
     * cold key. With ::XFETCH_LOCK or ::XFETCH_STALE, one winner refreshes while the others keep
     * hitting, and never in the first half of a TTL.
     */
    XFETCH_EARLY = 2,
    /**
     * For `stale_ms` after expiry, one caller recomputes and the others get the old value at once.
     * With nothing to serve, it acts as ::XFETCH_LOCK.
     */
    XFETCH_STALE = 4,
    /**
     * With ::XFETCH_EARLY or ::XFETCH_STALE: a refresh that has a value to serve runs on a
     * worker, so no caller waits for it. Up to 1,024 refreshes queue; past that the old value is
     * served and a later get tries again. `arg` is then used after the get has returned.
     */
    XFETCH_BACKGROUND = 8,
    /** With any strategy: this call asks the backend, and uses no copy kept in the process. */
    XFETCH_DIRECT = 16,
    /**
     * With any strategy: every recompute runs on a worker, and the call that caused it waits as any
     * other does, for `wait_ms` at most. The result is stored even if nobody waits for it any more.
     * `arg` is kept as for ::XFETCH_BACKGROUND, and a full queue gives ::XFETCH_OVERLOADED. There
     * is one worker even when `workers` is 0. Inside a callback the flag is ignored.
     */
    XFETCH_DETACH = 32
};

/**
 * How one call treats its key. A NULL policy means the defaults.
 *
 * The call that writes a value fixes its TTL and how long it is kept after that: the longer of the
 * two stale windows, which both start at expiry. A reader's policy can only narrow them.
 */
typedef struct xfetch_policy {
    size_t struct_size; /**< Set by ::XFETCH_POLICY_INIT. */
    unsigned strategy;  /**< Default: `XFETCH_LOCK | XFETCH_EARLY`. */
    /**
     * How long a value is fresh. With 0, a result goes to its waiters and is not stored. With
     * ::XFETCH_FOREVER or ::XFETCH_AUTO, it never expires. Default: 60 s.
     */
    uint64_t ttl_ms;
    /** A larger one refreshes earlier. It must be finite and not negative. Default: 1. */
    double beta;
    /** Shortens each TTL by a random share up to this, which is in [0,1]. Default: 0. */
    double jitter;
    /**
     * How long after expiry ::XFETCH_STALE serves the old value. Default: ::XFETCH_AUTO, which is
     * the value's TTL.
     */
    uint64_t stale_ms;
    /** How long after expiry a value stands in for a failure, timeout or refusal. Default: 0. */
    uint64_t stale_if_error_ms;
    /**
     * How long "no such thing" is cached.
     * Default: ::XFETCH_AUTO, which is `ttl_ms` but 5 s at most.
     */
    uint64_t not_found_ttl_ms;
    /** The most that a call waits for others, in all. With 0 it never waits. Default: 30 s. */
    uint64_t wait_ms;
    /**
     * How long a callback may take; not 0. A later result is not stored. After a grace, which is a
     * quarter of this time but between 50 ms and 1 s, another caller takes over. Default: 30 s.
     */
    uint64_t recompute_ms;
    /**
     * The pause after a failure, or 0 for none. It doubles with each failure in a row, up to 32
     * times this. Default: 100 ms.
     */
    uint64_t backoff_ms;
    /**
     * Called before `arg` is kept for background work; the callback and `release` get what it
     * returns. Give both hooks or neither. Without them, `arg` must outlive the cache.
     */
    void *(*retain)(void *arg);
    void (*release)(void *arg); /**< Called once for each `retain`, on any thread. */
    /**
     * Names what the callback asks, such as "db". Each origin has limits of its own: see
     * docs/overload.md. The name is copied if it is needed after the call returns. One longer than
     * ::XFETCH_MAX_ORIGIN_SIZE makes a miss ::XFETCH_TOO_LARGE. Default: NULL, which is an origin
     * too.
     */
    const char *origin;
    const xfetch_type *type; /**< Gives values as objects too. See object.h. Default: NULL. */
    /** To this call, a value that is older has expired. Default: ::XFETCH_FOREVER. */
    uint64_t max_age_ms;
    /**
     * Keeps a value for at least this long after expiry, for xfetch_job_previous(). That does not
     * let it be served. Default: 0.
     */
    uint64_t keep_ms;
} xfetch_policy;

/** The default policy. */
#define XFETCH_POLICY_INIT                                                                         \
    {                                                                                              \
        sizeof(xfetch_policy), XFETCH_LOCK | XFETCH_EARLY, 60000, 1.0, 0.0, XFETCH_AUTO, 0,        \
            XFETCH_AUTO, 30000, 30000, 100, NULL, NULL, NULL, NULL, XFETCH_FOREVER, 0              \
    }

/** Writes up to `struct_size` bytes of the default policy, for languages without macros. */
XFETCH_API void xfetch_policy_init(xfetch_policy *policy, size_t struct_size);

/** How much a log line matters. */
typedef enum xfetch_log_level {
    XFETCH_LOG_ERROR,   /**< Caching is impaired until somebody acts, or a server returns. */
    XFETCH_LOG_WARNING, /**< One key was not cached as asked. */
    XFETCH_LOG_INFO     /**< A recovery. */
} xfetch_log_level;

/** How a cache is set up. A NULL config means the defaults. */
typedef struct xfetch_config {
    size_t struct_size; /**< Set by ::XFETCH_CONFIG_INIT. */
    /**
     * Where values are kept. xfetch_open() takes it over, even on failure. Default: NULL, which
     * keeps them in this process's memory.
     */
    xfetch_backend *backend;
    /** The memory for values in this process, with their bookkeeping; not 0. Default: 64 MiB. */
    size_t memory_bytes;
    /** The most entries to keep in memory. Default: 0, for no limit but `memory_bytes`. */
    size_t memory_entries;
    /** The most callbacks of an origin that run at once in this cache. Default: 0, for no limit. */
    unsigned max_recomputes;
    unsigned max_waiters; /**< The most calls that wait at once. Default: 0, for no limit. */
    /**
     * The most background threads, up to 1,024. They start on demand. With 0, a refresh runs on its
     * caller's thread. Default: 4.
     */
    unsigned workers;
    /**
     * Makes the random draws repeatable. It never affects lease tokens or hashing. Default: 0, for
     * a seed from the system.
     */
    uint64_t seed;
    /**
     * A clock for tests. It drives expiry, age, delta and backoff on a backend that has no clock of
     * its own, such as memory, and `near_ms` on any backend. `wait_ms` and `recompute_ms` always
     * use real time. Default: NULL, for the real clock.
     */
    uint64_t (*now_ns)(void *user);
    void *user; /**< Passed to every hook in this struct. Hooks run on any thread. */
    /**
     * Returns memory aligned for any type, or NULL. It must not call the cache. Give both this hook
     * and `deallocate`, or neither. Default: `malloc`.
     */
    void *(*allocate)(void *user, size_t size);
    /** Frees that memory, also for a value that is released after close. Default: `free`. */
    void (*deallocate)(void *user, void *memory);
    /** Takes one printable line, with keys escaped. It must not call the cache. Default: no log. */
    void (*log)(void *user, xfetch_log_level level, const char *message);

    /**
     * Keeps copies of the backend's values in this process, and serves each for this long after
     * asking the backend. Another process's write may take that long to be seen. Up to a day.
     * Default: 0, for no copies.
     */
    uint64_t near_ms;
    /**
     * How long this process keeps a result while the backend fails. Other processes' writes cannot
     * reach it meanwhile. Up to a day. Default: ::XFETCH_AUTO, which is `near_ms`.
     */
    uint64_t outage_ms;
    /**
     * The most callbacks of an origin that run at once in all processes on this backend, up to
     * 65,536. Default: 0, for no limit.
     */
    unsigned max_shared_recomputes;
    /** Nonzero lets callbacks name tags. Default: 0. */
    int tags;
    /**
     * Called at the end of each call that was not a plain hit. It must not call the cache.
     * Default: NULL.
     */
    void (*on_event)(void *user, const xfetch_event *event);
    /**
     * Nonzero limits the callbacks of an origin once it shows overload, in all processes on this
     * backend. See docs/overload.md. Default: 1.
     */
    int adaptive_limit;
} xfetch_config;

/** The default config. */
#define XFETCH_CONFIG_INIT                                                                         \
    {                                                                                              \
        sizeof(xfetch_config), NULL, 64u << 20, 0, 0, 0, 4, 0, NULL, NULL, NULL, NULL, NULL, 0,    \
            XFETCH_AUTO, 0, 0, NULL, 1                                                             \
    }

/** Writes up to `struct_size` bytes of the default config, for languages without macros. */
XFETCH_API void xfetch_config_init(xfetch_config *config, size_t struct_size);

/** Where an answer came from. */
typedef enum xfetch_source {
    XFETCH_FROM_NONE = 0,  /**< There is no answer. */
    XFETCH_FROM_CACHE,     /**< A fresh record. */
    XFETCH_FROM_STALE,     /**< A record past its TTL, inside a window that the policy allows. */
    XFETCH_FROM_RECOMPUTE, /**< This call ran the callback. */
    XFETCH_FROM_WAIT       /**< Another caller ran it while this one waited. */
} xfetch_source;

/**
 * A read-only view of a value. It stays valid until released, through eviction, invalidation and
 * xfetch_close(). It may be moved by assignment; release one copy, on any thread.
 */
typedef struct xfetch_value {
    const void *data;     /**< Aligned for any type and followed by a zero byte; or NULL. */
    size_t size;          /**< In bytes, without that zero. */
    uint64_t age_ms;      /**< Since it was computed. A hit may read a clock a few ms behind. */
    uint64_t ttl_left_ms; /**< Until it expires; 0 when stale. */
    xfetch_source source; /**< Also set with ::XFETCH_NOT_FOUND, when the origin said so. */
    int error;            /**< The callback's code, also when an old value stands in for it. */
    void *private_[5];    /**< The library's. */
} xfetch_value;

/** Why a cache or backend did not open. Always optional. */
typedef struct xfetch_error {
    char message[256]; /**< One line that names the field or part. Never holds a password. */
} xfetch_error;

/**
 * Computes the value of the job's key.
 *
 * @return 0 once it has given a result with xfetch_job_set(), xfetch_job_reserve() or
 * xfetch_job_set_not_found(); otherwise the application's own error code. Returning 0 without a
 * result is a failure. After a job call has failed, the get ends with that call's status.
 */
typedef int xfetch_recompute_fn(xfetch_job *job, void *arg);

/** @name Caches
 * @{ */

/** Opens a cache. On failure `*cache` is NULL and `error` names the cause. */
XFETCH_API xfetch_status xfetch_open(const xfetch_config *config, xfetch_cache **cache,
                                     xfetch_error *error);

/**
 * Answers waiting calls with ::XFETCH_CLOSED, lets running callbacks finish, drops queued work and
 * schedules, joins the library's threads and closes the backend. NULL is ignored.
 *
 * Once it has begun, only running callbacks and async handles may call the cache, and they get
 * ::XFETCH_CLOSED. The backend and the config's hooks stay in use until the last handle is closed.
 * Inside one of the cache's own recompute callbacks it does nothing. An event loop's may call it.
 */
XFETCH_API void xfetch_close(xfetch_cache *cache);

/** @} */
/** @name Reading
 * @{ */

/**
 * Gets a key's value, running `recompute(job, arg)` when the policy says that this caller should.
 *
 * A backend that fails counts as empty. `key` may be NULL when `key_size` is 0. `*value` is
 * overwritten whatever the status. The call is a cancellation point while it waits; a cancelled
 * caller hands the key on.
 */
XFETCH_API xfetch_status xfetch_get(xfetch_cache *cache, const void *key, size_t key_size,
                                    const xfetch_policy *policy, xfetch_recompute_fn *recompute,
                                    void *arg, xfetch_value *value);

/** Ends a view and zeroes it. Safe after any status, a second time, on a zeroed struct and NULL. */
XFETCH_API void xfetch_release(xfetch_value *value);

/**
 * Gets a fresh value without recomputing or waiting for a recompute.
 *
 * @return ::XFETCH_OK, ::XFETCH_NOT_FOUND, or ::XFETCH_BACKEND_FAILED when the backend is down.
 */
XFETCH_API xfetch_status xfetch_peek(xfetch_cache *cache, const void *key, size_t key_size,
                                     xfetch_value *value);

/** One key of a batch, and its answer. */
typedef struct xfetch_item {
    const void *key;      /**< In. */
    size_t key_size;      /**< In. */
    xfetch_status status; /**< Out: what xfetch_get() would return. */
    xfetch_value value;   /**< Out: release it. */
} xfetch_item;

/**
 * Computes several distinct keys at once.
 *
 * @return 0, or an error code that fails every job. With 0, only the jobs without a result fail.
 */
typedef int xfetch_recompute_many_fn(xfetch_job *const *jobs, size_t count, void *arg);

/**
 * Gets many keys with one read per server, and one callback for all that it must recompute. If
 * another caller gives up a key that the batch was waiting for, the callback runs again for it.
 *
 * Keys may repeat and batches may cross. A batch counts once against `max_recomputes` and
 * `max_waiters`. A cached value is judged when it is read, so it may have expired by the time that
 * the batch's other keys are ready: `ttl_left_ms` is as of the return.
 *
 * @return ::XFETCH_OK when each item has its own status. Any other status is also every item's,
 * except that a batch over ::XFETCH_MAX_BATCH is ::XFETCH_TOO_LARGE and is left untouched.
 */
XFETCH_API xfetch_status xfetch_get_many(xfetch_cache *cache, xfetch_item *items, size_t count,
                                         const xfetch_policy *policy,
                                         xfetch_recompute_many_fn *recompute, void *arg);

/** @} */
/**
 * @name Writing
 * Each of these ends the key's backoff, and keeps a running recompute from storing its result.
 * They return ::XFETCH_BACKEND_FAILED when the backend did not confirm. The cache then removes or
 * expires the value as soon as the backend answers again, and does not serve it as fresh meanwhile.
 * @{
 */

/**
 * Stores a copy of `data` under the policy's TTL, jitter and stale windows. A TTL of 0 invalidates.
 *
 * @return ::XFETCH_TOO_LARGE when the value cannot be held; the old one is then removed.
 */
XFETCH_API xfetch_status xfetch_set(xfetch_cache *cache, const void *key, size_t key_size,
                                    const xfetch_policy *policy, const void *data, size_t size);

/** Removes a key's value, so that not even a stale window serves it. A missing key is fine. */
XFETCH_API xfetch_status xfetch_invalidate(xfetch_cache *cache, const void *key, size_t key_size);

/** Makes a key's value stale now: its stale windows begin. A missing key is fine. */
XFETCH_API xfetch_status xfetch_expire(xfetch_cache *cache, const void *key, size_t key_size);

/** @} */
/** @name Writing many keys at once
 * @{ */

/**
 * Removes every value that carries a tag, in a time that does not depend on their number. That
 * includes the results of recomputes that are running, even if they name the tag later. An unknown
 * tag is fine. A call that the backend did not confirm is repeated, as for xfetch_invalidate().
 */
XFETCH_API xfetch_status xfetch_invalidate_tag(xfetch_cache *cache, const void *tag,
                                               size_t tag_size);

/** As xfetch_invalidate_tag(), but the values become stale, as by xfetch_expire(). */
XFETCH_API xfetch_status xfetch_expire_tag(xfetch_cache *cache, const void *tag, size_t tag_size);

/**
 * Removes all of the cache's values, and keeps running recomputes from storing their results. It
 * takes time in proportion to the backend's keys, while other calls go on. On Redis it first
 * writes 64 keys of its own, which show whether the walk has reached every server.
 *
 * @return ::XFETCH_OK; ::XFETCH_UNSUPPORTED when the backend cannot do it; ::XFETCH_INVALID on a
 * server without a prefix; or ::XFETCH_BACKEND_FAILED, when values may remain and you must retry.
 */
XFETCH_API xfetch_status xfetch_clear(xfetch_cache *cache);

/** @} */
/** @name Recomputing outside the request
 * @{ */

/**
 * Recomputes a key now, whatever is cached, while gets go on being served the old value. If the
 * key is being recomputed, it waits for that to end. It shares only a recompute that starts after
 * this call. A key that is backing off is not recomputed: the call gets that failure.
 *
 * With ::XFETCH_BACKGROUND it queues the work and returns ::XFETCH_OK, or ::XFETCH_OVERLOADED.
 *
 * @return As xfetch_get(), but no old value stands in for a failure. A result that could not be
 * stored gives ::XFETCH_BACKEND_FAILED, ::XFETCH_TOO_LARGE or, past `recompute_ms`,
 * ::XFETCH_TIMEOUT. A result that was discarded because of a write or a flush gives ::XFETCH_OK.
 */
XFETCH_API xfetch_status xfetch_refresh(xfetch_cache *cache, const void *key, size_t key_size,
                                        const xfetch_policy *policy, xfetch_recompute_fn *recompute,
                                        void *arg);

/**
 * Keeps a key warm from a worker, starting now. An earlier schedule of the key ends as by
 * xfetch_unschedule().
 *
 * The key is recomputed when its value is `period_ms` old. With ::XFETCH_AUTO, or if the value
 * would expire by then, it is recomputed shortly before it expires. Age is read from the backend,
 * so processes with the same schedule share the work. A period or a `max_age_ms` of 0, or
 * ::XFETCH_AUTO with a TTL of 0, is ::XFETCH_INVALID.
 *
 * `arg` is kept as for ::XFETCH_BACKGROUND. Schedules get one worker even when `workers` is 0.
 */
XFETCH_API xfetch_status xfetch_schedule(xfetch_cache *cache, const void *key, size_t key_size,
                                         const xfetch_policy *policy, uint64_t period_ms,
                                         xfetch_recompute_fn *recompute, void *arg);

/**
 * Ends a key's schedule: its callback does not start again. One that is running is waited for,
 * unless this call is itself made from a callback.
 *
 * @return ::XFETCH_NOT_FOUND when the key has no schedule.
 */
XFETCH_API xfetch_status xfetch_unschedule(xfetch_cache *cache, const void *key, size_t key_size);

/** @} */
/** @name Inside a callback
 * @{ */

/** The job's key, followed by a zero byte. `size` may be NULL. */
XFETCH_API const void *xfetch_job_key(const xfetch_job *job, size_t *size);

/**
 * Gives a copy of `data` as the result, replacing any earlier one. Given the reserved pointer and
 * a smaller size, it truncates without copying.
 */
XFETCH_API xfetch_status xfetch_job_set(xfetch_job *job, const void *data, size_t size);

/** Gives a result of `size` bytes to fill in place, with room for a zero after it; or NULL. */
XFETCH_API void *xfetch_job_reserve(xfetch_job *job, size_t size);

/** Gives "no such thing" as the result. It is cached for `not_found_ttl_ms`. */
XFETCH_API void xfetch_job_set_not_found(xfetch_job *job);

/**
 * Sets the result's TTL, and caps each of its stale windows at `max_stale_ms`. ::XFETCH_AUTO keeps
 * the policy's TTL, or sets no cap.
 */
XFETCH_API void xfetch_job_set_ttl(xfetch_job *job, uint64_t ttl_ms, uint64_t max_stale_ms);

/**
 * Gives the result a tag, which is any bytes up to ::XFETCH_MAX_KEY_SIZE. Naming one twice is
 * harmless. A result with over 4,096 tags, inherited ones included, is returned but not stored.
 *
 * @return ::XFETCH_INVALID unless the cache was opened with `config.tags`.
 */
XFETCH_API xfetch_status xfetch_job_tag(xfetch_job *job, const void *tag, size_t tag_size);

/**
 * The value being replaced, valid as long as the job; or NULL. `size` may be NULL. An expired value
 * is there for as long as a stale window or `keep_ms` keeps it. The result inherits its tags.
 */
XFETCH_API const void *xfetch_job_previous(const xfetch_job *job, size_t *size);

/** What is left of `recompute_ms`. At 0 the result will not be stored: give up. */
XFETCH_API uint64_t xfetch_job_remaining_ms(const xfetch_job *job);

/** @} */
/** @name Observing
 * @{ */

/** Buckets of recompute time. Bucket `i` ends at 4^i / 4 ms, and the last has no end. */
#define XFETCH_HISTOGRAM_SIZE 12

/** What a cache has done in this process. Each key of a batch counts as a get. */
typedef struct xfetch_counters {
    size_t struct_size;        /**< Set by ::XFETCH_COUNTERS_INIT. */
    uint64_t hits;             /**< Gets and peeks that found a fresh record. */
    uint64_t misses;           /**< Gets and peeks that did not. */
    uint64_t stale_answers;    /**< Gets answered with a value past its TTL. */
    uint64_t early_refreshes;  /**< Recomputes begun while the value was fresh. */
    uint64_t recomputes;       /**< Jobs begun. */
    uint64_t recomputes_saved; /**< Misses answered with a value without running a job. */
    uint64_t waits;            /**< Gets that waited for another caller or for a permit. */
    uint64_t failures;         /**< Jobs that failed. */
    uint64_t backoffs;         /**< Gets that met a key backing off. */
    uint64_t timeouts;         /**< Waits that reached `wait_ms`. */
    uint64_t refusals;         /**< Waits refused as busy or overloaded; refreshes not queued. */
    uint64_t discarded;        /**< Results not stored because they were invalidated or late. */
    uint64_t too_large;        /**< Values that the backend could not hold. */
    uint64_t damaged;          /**< Reads of foreign or damaged data. */
    uint64_t backend_errors;   /**< Backend operations that failed. */
    uint64_t evictions;        /**< Entries dropped for room, where the backend tells. */
    uint64_t entries;          /**< Now stored, where the backend tells. */
    uint64_t bytes;            /**< Now used, where the backend tells. */
    uint64_t waiting;          /**< Calls now waiting. */
    uint64_t recomputing;      /**< Jobs now running. */
    uint64_t recompute_ns;     /**< Time in jobs that have ended. */
    uint64_t recompute_histogram[XFETCH_HISTOGRAM_SIZE]; /**< Those jobs; not cumulative. */
    uint64_t overruns;                                   /**< Jobs that ran past `recompute_ms`. */
    uint64_t leases_lost;      /**< Leases that ran out under a live holder. */
    uint64_t unconfirmed;      /**< Unconfirmed writes now waiting to be repeated. */
    uint64_t unconfirmed_lost; /**< Unconfirmed writes that there was no room to remember. */
    uint64_t near_hits;        /**< Those of the hits that came from a near copy. */
    uint64_t notices;          /**< Times that the backend said that a key had changed. */
    uint64_t outage_answers;   /**< Reads given a result that was kept through an outage. */
    uint64_t shared_waits;     /**< Times that a call found a limit for the fleet reached. */
    uint64_t tag_misses;       /**< Reads of a value whose tag had been invalidated or lost. */
    uint64_t tag_overflows;    /**< Results not stored for having over 4,096 tags. */
    uint64_t tag_overruns;     /**< Results not stored for outlasting the journal of tags. */
    /** No count: equal in all caches that report the same `entries` and `bytes`, or else 0. */
    uint64_t backend_id;
} xfetch_counters;

/** Counters ready for xfetch_stats(). */
#define XFETCH_COUNTERS_INIT                                                                       \
    {                                                                                              \
        sizeof(xfetch_counters), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,    \
            {0}, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0                                                \
    }

/** Reads the counters. Calls in progress may be counted in some and not yet in others. */
XFETCH_API xfetch_status xfetch_stats(xfetch_cache *cache, xfetch_counters *counters);

/**
 * Renders the counters as Prometheus text. A `name` in UTF-8 becomes the `cache` label of every
 * sample; NULL gives none. 8 KiB holds the text for any name of up to 32 bytes, and each
 * named origin adds four lines.
 *
 * @return As `snprintf`: the length of the whole text, of which `size - 1` bytes at most and a
 * zero are written. 0 when the counters cannot be read.
 */
XFETCH_API size_t xfetch_prometheus(xfetch_cache *cache, const char *name, char *text, size_t size);

/**
 * Renders one page for several caches, or for counters that a prefork server has gathered from its
 * workers. `names[i]` labels `counters[i]` as in xfetch_prometheus(), and `names` may be NULL.
 *
 * Counters with the same name are added up. The `entries` and `bytes` of a backend that they share
 * count once.
 *
 * @return As xfetch_prometheus(). 0 when one of the counters is NULL or was not initialised, or
 * when `malloc` fails.
 */
XFETCH_API size_t xfetch_prometheus_many(const xfetch_counters *const *counters,
                                         const char *const *names, size_t count, char *text,
                                         size_t size);

/** A status in words. Never NULL. */
XFETCH_API const char *xfetch_strerror(xfetch_status status);

/** The version of the linked library, such as "1.2.0". */
XFETCH_API const char *xfetch_version(void);

/** @} */

#ifdef __cplusplus
}
#endif
#endif

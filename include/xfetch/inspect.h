/**
 * @file inspect.h
 * @brief Looks into a cache: the state of a key, a list of keys, and the health of its backend.
 *
 * These calls ask the backend, and block until it answers. They use no near copy, and count as
 * neither hits nor misses. The `xfetch` command is built on them.
 */
#ifndef XFETCH_INSPECT_H
#define XFETCH_INSPECT_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What an ::xfetch_event reports on. Later versions may add to these. */
typedef enum xfetch_event_kind {
    XFETCH_EVENT_GET = 0,    /**< A get, or one key of a batch. */
    XFETCH_EVENT_PEEK,       /**< A peek. */
    XFETCH_EVENT_REFRESH,    /**< xfetch_refresh(), a background refresh, or a run of a schedule. */
    XFETCH_EVENT_SET,        /**< A set. */
    XFETCH_EVENT_INVALIDATE, /**< An invalidation of a key. */
    XFETCH_EVENT_EXPIRE,     /**< An expire of a key. */
    XFETCH_EVENT_INVALIDATE_TAG, /**< An invalidation of the tag that is in `key`. */
    XFETCH_EVENT_EXPIRE_TAG,     /**< An expire of the tag that is in `key`. */
    XFETCH_EVENT_CLEAR           /**< xfetch_clear(), with an empty `key`. */
} xfetch_event_kind;

/**
 * A call that was not a plain hit, as it is given to `config.on_event`. A plain hit finds a fresh
 * value at its first look and does no more. A blocking call reports on its own thread, before it
 * returns, and the three times add up to its length. The event is valid until the hook returns, and
 * later versions may add fields.
 */
struct xfetch_event {
    xfetch_event_kind kind; /**< Which call it was. */
    const void *key;        /**< Any bytes. Escape them before you log them. */
    size_t key_size;        /**< In bytes. */
    xfetch_status status;   /**< How it ended. */
    xfetch_source source;   /**< Where its value came from. */
    int error;              /**< The code of a callback that failed. */
    uint64_t wait_ns;       /**< Time spent waiting for other callers, or for a limit. */
    uint64_t backend_ns;    /**< Time spent asking the backend. */
    uint64_t callback_ns;   /**< Time spent in the callback. */
};

/** The process that is recomputing a key. All zero when that is not known. */
typedef struct xfetch_holder {
    uint64_t held_ms; /**< How long ago it took the key. */
    uint32_t pid;     /**< Its process id, as it sees that itself. */
    char host[68];    /**< The name of its host, as a string of up to 64 bytes. */
} xfetch_holder;

/** What a key has stored. */
typedef enum xfetch_freshness {
    XFETCH_KEY_ABSENT = 0, /**< Nothing. */
    XFETCH_KEY_FRESH,      /**< A result within its TTL. */
    XFETCH_KEY_STALE,      /**< A result past its TTL, which a stale window may still serve. */
    XFETCH_KEY_DEAD,       /**< A result past every window, or one whose tag was invalidated. */
    XFETCH_KEY_UNSTORABLE, /**< A note that the last result had a TTL of 0, or was too large. */
    XFETCH_KEY_DAMAGED     /**< Data that this release cannot read, which a get would replace. */
} xfetch_freshness;

/** One tag of a value. */
typedef struct xfetch_tag_state {
    /** The tag's first 256 bytes. It is NULL after an invalidation, until the tag is used again. */
    const void *name;
    size_t name_size; /**< In bytes. */
} xfetch_tag_state;

/** A key's state. The library owns it, and later versions may add fields. */
typedef struct xfetch_key_state {
    const void *key; /**< Any bytes. */
    size_t key_size; /**< In bytes. */

    xfetch_freshness freshness;   /**< The next eight fields are 0 unless there is a result. */
    int not_found;                /**< Nonzero when the result is "no such thing". */
    size_t size;                  /**< Of the value, in bytes. */
    uint64_t age_ms;              /**< Since the result was computed. */
    uint64_t ttl_left_ms;         /**< Until it expires, or ::XFETCH_FOREVER. */
    uint64_t stale_left_ms;       /**< How much longer than that a stale window may serve it. */
    uint64_t recompute_us;        /**< How long its callback took. 0 after xfetch_set(). */
    const xfetch_tag_state *tags; /**< Its tags, inherited ones included. */
    size_t tag_count;             /**< Their number. */

    int held;             /**< Nonzero while a recompute holds the key. */
    xfetch_holder holder; /**< Whose recompute that is. Release 1.0 leaves no name. */

    unsigned failures;   /**< Recomputes that have failed in a row. */
    int error;           /**< The last one's code. */
    uint64_t backoff_ms; /**< What is left of the pause after it. */
} xfetch_key_state;

/**
 * Takes a key's state, which is valid until it returns. It may call the cache. It must return, and
 * not throw an exception or jump.
 *
 * @return 0 to go on, or another number to end a list.
 */
typedef int xfetch_visit_fn(const xfetch_key_state *state, void *arg);

/**
 * Calls `visit` once with a key's state, and changes nothing.
 *
 * On a backend without leases, it sees only the recomputes and failures of this cache.
 *
 * @return ::XFETCH_OK; or, without calling `visit`, ::XFETCH_NOT_FOUND when the key has no result,
 * holder or failure, and ::XFETCH_BACKEND_FAILED when the backend did not answer.
 */
XFETCH_API xfetch_status xfetch_inspect(xfetch_cache *cache, const void *key, size_t key_size,
                                        xfetch_visit_fn *visit, void *arg);

/**
 * Calls `visit` for each key that starts with `prefix`, in no particular order.
 *
 * A key that has a result throughout is visited at least once, and perhaps twice. The call walks
 * all of the backend's keys, without holding up other callers. It leaves values of 1 KiB or more on
 * a server, so only xfetch_inspect() notices damage inside one.
 *
 * @return ::XFETCH_OK, also when `visit` ended the list; ::XFETCH_UNSUPPORTED when the backend
 * cannot list its keys; or ::XFETCH_BACKEND_FAILED, when some keys may have been left out.
 */
XFETCH_API xfetch_status xfetch_list(xfetch_cache *cache, const void *prefix, size_t prefix_size,
                                     xfetch_visit_fn *visit, void *arg);

/** The limits on one origin. The library owns it, and later versions may add fields. */
typedef struct xfetch_origin_state {
    const char *name;    /**< Any bytes but zero, so escape them. "" is the unnamed origin. */
    unsigned limit;      /**< The most callbacks that may run at once, or 0 for any number. */
    int dead;            /**< Nonzero while misses are refused, because nothing succeeds. */
    uint64_t running;    /**< Callbacks. */
    uint64_t waiting;    /**< Calls that wait for a turn. */
    uint64_t usual_ms;   /**< What a callback takes when the origin is not loaded; 0 if unknown. */
    uint64_t wait_ms;    /**< The mean of the fleet's latest waits for a turn. */
    uint64_t pause_ms;   /**< What is left of a pause from ::XFETCH_FAIL_ORIGIN. */
    int error;           /**< The code of the failure that began that pause. */
    const char *message; /**< Its message, or "". */
} xfetch_origin_state;

/** As ::xfetch_visit_fn, for an origin. */
typedef int xfetch_origin_fn(const xfetch_origin_state *state, void *arg);

/**
 * Calls `visit` for each origin that this process has used lately, in order of name. `limit` is the
 * lowest of the limits that apply, and `running` and `waiting` count this process's calls. It does
 * not ask the backend.
 */
XFETCH_API xfetch_status xfetch_origins(xfetch_cache *cache, xfetch_origin_fn *visit, void *arg);

/**
 * Calls `visit` with the fleet's state for the origin `name`, or with NULL for every origin, which
 * walks the backend's keys as xfetch_list() does. Only an origin that has lately had a slow
 * failure, a pause or a wait has such a state. `limit` is the adaptive one, `running` counts all
 * processes' callbacks under it up to 1,024, and `waiting` is 0.
 *
 * @return As xfetch_list(). It is ::XFETCH_UNSUPPORTED on a backend without leases, such as memory.
 */
XFETCH_API xfetch_status xfetch_shared_origins(xfetch_cache *cache, const char *name,
                                               xfetch_origin_fn *visit, void *arg);

/**
 * Takes one finding of xfetch_check(). `topic` is a word such as "eviction", and `message` is one
 * printable line. An error means that caching does not work, and a warning that something is risky.
 */
typedef void xfetch_finding_fn(xfetch_log_level level, const char *topic, const char *message,
                               void *arg);

/**
 * Tries each of the backend's operations on a key of the library's own, measures the delay, and
 * examines the servers' settings. Why a server cannot be reached, such as a wrong password, goes
 * to the cache's log hook as usual.
 *
 * @return ::XFETCH_OK, or ::XFETCH_BACKEND_FAILED when one of the findings was an error.
 */
XFETCH_API xfetch_status xfetch_check(xfetch_cache *cache, xfetch_finding_fn *report, void *arg);

#ifdef __cplusplus
}
#endif
#endif

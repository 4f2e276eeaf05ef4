/**
 * @file async.h
 * @brief xfetch for event loops.
 *
 * Open one ::xfetch_async per loop, poll its descriptor, and call xfetch_async_dispatch() whenever
 * it is readable. Nothing here blocks the loop: a backend's I/O runs on library threads. The calls
 * share locks, limits and promises with the blocking ones on the same cache.
 *
 * @par Caveats
 * - Use a handle and its calls on one thread. Only xfetch_async_finish() may come from any.
 * - A call that fails at submission never fires its `done`. Any other fires it exactly once.
 * - A job stays valid until it is finished, even after its handle and its cache are closed.
 * - A forked child opens handles of its own. An inherited one refuses calls with ::XFETCH_CLOSED
 *   and fires nothing.
 */
#ifndef XFETCH_ASYNC_H
#define XFETCH_ASYNC_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** One event loop's handle on a cache. */
typedef struct xfetch_async xfetch_async;
/** A get in progress. Valid until its `done` is called. */
typedef struct xfetch_call xfetch_call;

/**
 * Begins a recompute, on the loop's thread. Give the job its result, now or later, and then call
 * xfetch_async_finish() exactly once, even if the get was cancelled or the handle closed meanwhile.
 * It may finish the job before it returns.
 *
 * Gets that it submits before it returns, to any handle, are nested in its recompute. So are the
 * gets that their `done` callbacks submit before the job is finished. However many there are, they
 * do not count again towards `max_recomputes`. One for the job's own key, or for the key of a job
 * that it is nested in, is refused with ::XFETCH_CYCLE.
 *
 * A get from one of your own I/O callbacks is not nested, since the cache cannot tell whose that
 * is. If a job waits for such a get, give the get another origin, or a limit could hold up both.
 */
typedef void xfetch_start_fn(xfetch_job *job, void *arg);

/**
 * Takes a call's answer, on the loop's thread. It owns `*value`: release it, or move it elsewhere
 * by assignment. A write's value is empty. It may submit and cancel calls.
 */
typedef void xfetch_done_fn(xfetch_status status, xfetch_value *value, void *arg);

/** As ::xfetch_start_fn, for the keys of a batch. Each job is ended by its own finish. */
typedef void xfetch_start_many_fn(xfetch_job *const *jobs, size_t count, void *arg);

/**
 * Takes a batch's answers, on the loop's thread. `status` is what xfetch_get_many() would return,
 * or ::XFETCH_CANCELLED. It owns the items' values.
 */
typedef void xfetch_done_many_fn(xfetch_status status, xfetch_item *items, size_t count, void *arg);

/**
 * Opens a handle. On failure `*async` is NULL. It may be closed before or after its cache: see
 * xfetch_close().
 */
XFETCH_API xfetch_status xfetch_async_open(xfetch_cache *cache, xfetch_async **async);

/**
 * Answers unfinished gets with ::XFETCH_CLOSED, hands their keys on, completes writes and frees the
 * handle. It waits for backend I/O, but not for jobs. Stop polling first. NULL is ignored.
 *
 * Called from one of the handle's callbacks, it returns at once. The dispatch or the get that ran
 * the callback then does the rest before it returns.
 */
XFETCH_API void xfetch_async_close(xfetch_async *async);

/** The descriptor to poll for reading. Do not read or close it. */
XFETCH_API int xfetch_async_fd(const xfetch_async *async);

/** Runs the callbacks that are due. It does nothing when none is, or inside another dispatch. */
XFETCH_API void xfetch_async_dispatch(xfetch_async *async);

/**
 * As xfetch_get(), with the answer going to `done`. The key and policy are copied.
 *
 * A fresh hit in memory, in shared memory or on a near copy fires `done` before this returns, with
 * `*call` set to NULL, unless 16 such calls are already nested. Every other callback comes from
 * xfetch_async_dispatch(). `call` may be NULL.
 *
 * With ::XFETCH_BACKGROUND or ::XFETCH_DETACH, `start` may be called after `done`, even if the call
 * was cancelled. It gets what `retain` returned. Without that hook it gets `arg` itself, even if
 * `done` has freed it.
 */
XFETCH_API xfetch_status xfetch_async_get(xfetch_async *async, const void *key, size_t key_size,
                                          const xfetch_policy *policy, xfetch_start_fn *start,
                                          xfetch_done_fn *done, void *arg, xfetch_call **call);

/**
 * As xfetch_get_many(), with the answers going to `done` from a dispatch. `items` and their keys
 * stay the caller's, and must live until then. The jobs that one `start` was given are stored
 * together, when the last of them is finished.
 */
XFETCH_API xfetch_status xfetch_async_get_many(xfetch_async *async, xfetch_item *items,
                                               size_t count, const xfetch_policy *policy,
                                               xfetch_start_many_fn *start,
                                               xfetch_done_many_fn *done, void *arg,
                                               xfetch_call **call);

/**
 * Gives up on a get or a batch: a coming dispatch fires its `done` with ::XFETCH_CANCELLED, and its
 * `start` is not called from now on. A job already started goes on for the key's other callers.
 */
XFETCH_API void xfetch_async_cancel(xfetch_call *call);

/** Ends a job from an ::xfetch_start_fn. `error` is what an ::xfetch_recompute_fn would return. */
XFETCH_API void xfetch_async_finish(xfetch_job *job, int error);

/**
 * As xfetch_set(), with the status going to `done` from a dispatch. Calls in progress together take
 * effect in any order: wait for `done`.
 */
XFETCH_API xfetch_status xfetch_async_set(xfetch_async *async, const void *key, size_t key_size,
                                          const xfetch_policy *policy, const void *data,
                                          size_t size, xfetch_done_fn *done, void *arg);

/** As xfetch_invalidate(). */
XFETCH_API xfetch_status xfetch_async_invalidate(xfetch_async *async, const void *key,
                                                 size_t key_size, xfetch_done_fn *done, void *arg);

/** As xfetch_invalidate_value(). `seen` may be released as soon as this returns. */
XFETCH_API xfetch_status xfetch_async_invalidate_value(xfetch_async *async, const void *key,
                                                       size_t key_size, const xfetch_value *seen,
                                                       xfetch_done_fn *done, void *arg);

/** As xfetch_expire(). */
XFETCH_API xfetch_status xfetch_async_expire(xfetch_async *async, const void *key, size_t key_size,
                                             xfetch_done_fn *done, void *arg);

/** As xfetch_invalidate_tag(). */
XFETCH_API xfetch_status xfetch_async_invalidate_tag(xfetch_async *async, const void *tag,
                                                     size_t tag_size, xfetch_done_fn *done,
                                                     void *arg);

/** As xfetch_expire_tag(). */
XFETCH_API xfetch_status xfetch_async_expire_tag(xfetch_async *async, const void *tag,
                                                 size_t tag_size, xfetch_done_fn *done, void *arg);

#ifdef __cplusplus
}
#endif
#endif

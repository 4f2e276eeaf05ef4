/**
 * @file origin.h
 * @brief What a callback can say about its origin, and a reader about a value that was rejected.
 */
#ifndef XFETCH_ORIGIN_H
#define XFETCH_ORIGIN_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Flags for xfetch_job_fail(). */
enum {
    XFETCH_FAIL_FINAL = 1, /**< The old value is wrong now: it is removed, and does not stand in. */
    XFETCH_FAIL_ORIGIN = 2 /**< The pause is for every key of the policy's origin. */
};

/**
 * Describes the failure that the callback is about to return. If the callback succeeds after all,
 * this has no effect. An unknown flag, or a pause out of range, ends the get with ::XFETCH_INVALID.
 *
 * To fail one job of a batch, call this and give that job no result. If the callback then returns
 * 0, the code that goes with the message is ::XFETCH_RECOMPUTE_FAILED.
 *
 * @param job The callback's.
 * @param flags 0, or any of the flags above.
 * @param retry_after_ms The pause before the next recompute, which does not double. ::XFETCH_AUTO
 * keeps the policy's. Under ::XFETCH_EARLY alone a key never pauses.
 * @param message For xfetch_value_message(), or NULL. It is copied, and cut to 255 bytes at the end
 * of a UTF-8 character.
 */
XFETCH_API void xfetch_job_fail(xfetch_job *job, unsigned flags, uint64_t retry_after_ms,
                                const char *message);

/**
 * The message of the failure in `value->error`, valid until the value is released. It is empty if
 * there is none, and never NULL. It is whatever the callback gave, so escape it before you log it.
 */
XFETCH_API const char *xfetch_value_message(const xfetch_value *value);

/**
 * Says that the previous value is still right. It becomes the result, with a new TTL and with its
 * tags and its object.
 *
 * @return ::XFETCH_NOT_FOUND when there is no previous value. The job can then still give another.
 */
XFETCH_API xfetch_status xfetch_job_keep(xfetch_job *job);

/**
 * Removes a key's value only if it is still the one in `seen`, which has not been released. Unlike
 * xfetch_invalidate(), it leaves a running recompute alone. So when many callers find that a token
 * was rejected, one new token is minted.
 *
 * @return As xfetch_invalidate(), also when the key has another value by now; or ::XFETCH_INVALID
 * when `seen` is no answer.
 */
XFETCH_API xfetch_status xfetch_invalidate_value(xfetch_cache *cache, const void *key,
                                                 size_t key_size, const xfetch_value *seen);

#ifdef __cplusplus
}
#endif
#endif

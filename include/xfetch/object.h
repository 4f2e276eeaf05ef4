/**
 * @file object.h
 * @brief Values as objects.
 *
 * A get whose policy has a `type` gives an object as well as bytes. A process decodes each stored
 * value once, and all callers share the object, so none may change it. The object belongs to those
 * bytes: it expires, is invalidated and is evicted with them. docs/objects.md has recipes.
 */
#ifndef XFETCH_OBJECT_H
#define XFETCH_OBJECT_H

#include <xfetch/xfetch.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * How bytes become an object. The cache copies this struct, and two types with the same three
 * fields are the same type. Both functions run with no lock held, on any thread that calls the
 * cache or runs its callbacks. They must not throw, and only `destroy` may call the cache.
 */
struct xfetch_type {
    /**
     * Returns the object, or NULL for bytes that it cannot use. Stored bytes are then a miss, and a
     * callback's own result is a failure. The bytes are followed by a zero, and are valid only
     * during the call. `*weight`, which is preset to `size`, is what the object counts against
     * `memory_bytes`. Without this function, objects come only from xfetch_job_set_object().
     */
    void *(*decode)(const void *data, size_t size, size_t *weight, void *user);
    /**
     * Runs once for each object, when the cache has let go of it and its last value is released.
     * That may be after xfetch_close(), but never in a forked child for an object of its parent.
     * May be NULL.
     */
    void (*destroy)(void *object, void *user);
    void *user; /**< Passed to both. */
};

/** The object of a value that was got with a type, valid until the value is released; or NULL. */
XFETCH_API void *xfetch_value_object(const xfetch_value *value);

/**
 * Gives the result its object, which saves decoding it in this process. The cache takes the object
 * over even when this call fails, and destroys one that a later call replaces.
 *
 * With a backend, give the result bytes as well, for other processes to decode. In memory they may
 * be left out. A reader without a type then gets an empty value, and one with another type a miss.
 *
 * @return ::XFETCH_INVALID for a NULL object, or when the job's policy has no type. In that case
 * alone the object stays the caller's, since the cache has no way to destroy it.
 */
XFETCH_API xfetch_status xfetch_job_set_object(xfetch_job *job, void *object, size_t weight);

#ifdef __cplusplus
}
#endif
#endif

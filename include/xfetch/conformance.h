/**
 * @file conformance.h
 * @brief Checks a backend against the contract in backend.h.
 *
 * Link `xfetch-conformance` (pkg-config) or `xfetch::conformance` (CMake). It needs no test
 * framework and prints nothing.
 *
 * @par Caveats
 * - Use a scratch store. The checks overwrite and remove keys, the empty one among them. One
 *   calls `clear`.
 * - Give the store 64 MiB, and the backend generous timeouts. The contract lets a backend forget
 *   keys and report failures; here both count against it.
 * - The checks start threads, and one forks when the backend has `after_fork`.
 */
#ifndef XFETCH_CONFORMANCE_H
#define XFETCH_CONFORMANCE_H

#include <xfetch/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How one check ended. */
typedef enum xfetch_verdict {
    XFETCH_CHECK_PASSED = 0, /**< The backend kept that part of the contract. */
    XFETCH_CHECK_FAILED,     /**< It did not. */
    XFETCH_CHECK_SKIPPED     /**< It lacks the optional method or operation in question. */
} xfetch_verdict;

/** What to check, and whom to tell. */
typedef struct xfetch_conformance {
    size_t struct_size; /**< Set by ::XFETCH_CONFORMANCE_INIT. */
    /** Required. Returns a new backend, or NULL. Each check opens and closes its own. */
    xfetch_backend *(*open)(void *user);
    /**
     * Optional. Takes each check's verdict, on the calling thread. `detail` is empty unless the
     * check failed.
     */
    void (*report)(void *user, const char *check, xfetch_verdict verdict, const char *detail);
    void *user;       /**< Passed to both. */
    const char *only; /**< The name of the one check to run. Default: NULL, for all. */
} xfetch_conformance;

/** A run that lacks only `open`. */
#define XFETCH_CONFORMANCE_INIT                                                                    \
    { sizeof(xfetch_conformance), NULL, NULL, NULL, NULL }

/**
 * Runs the checks, which takes a few seconds. A slow machine does not change a verdict. A check
 * runs through the blocking methods, and again through `perform` and `submit` if they are there.
 *
 * @return ::XFETCH_OK when none failed, and ::XFETCH_BACKEND_FAILED when one did.
 * ::XFETCH_INVALID without `open`, or when `only` names no check.
 */
XFETCH_API xfetch_status xfetch_conformance_run(const xfetch_conformance *conformance);

#ifdef __cplusplus
}
#endif
#endif

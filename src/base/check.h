/* Checks of invariants. Test builds define XF_CHECKED, and abort when one fails. Other builds
 * compile the condition, so that it cannot rot, and never evaluate it. */
#ifndef XF_BASE_CHECK_H
#define XF_BASE_CHECK_H

#include "base/lock.h"

#ifdef XF_CHECKED

#include <stdio.h>
#include <stdlib.h>

static inline _Noreturn void xf_check_failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: xfetch: broken invariant: %s\n", file, line, condition);
    abort();
}

#define XF_ASSERT(condition)                                                                       \
    ((condition) ? (void)0 : xf_check_failed(__FILE__, __LINE__, #condition))

/* Checks that the calling thread holds an xf_mutex. */
#define xf_assert_held(mutex) XF_ASSERT(atomic_load(&(mutex)->holder) == xf_thread_address())

#else

#define XF_ASSERT(condition) ((void)(0 && (condition)))
#define xf_assert_held(mutex) ((void)(mutex))

#endif

#endif

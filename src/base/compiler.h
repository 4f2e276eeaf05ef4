/* Hints that keep the hit path straight and short. */
#ifndef XF_BASE_COMPILER_H
#define XF_BASE_COMPILER_H

#define XF_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define XF_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define XF_ALWAYS_INLINE inline __attribute__((always_inline))
#define XF_UNUSED __attribute__((unused))
#define XF_NOINLINE __attribute__((noinline))

#endif

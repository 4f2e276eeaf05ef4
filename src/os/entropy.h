/* Random bytes from the system. */
#ifndef XF_OS_ENTROPY_H
#define XF_OS_ENTROPY_H

#include <stdbool.h>
#include <sys/random.h> /* where macOS declares getentropy */
#include <unistd.h>

/* `size` is 256 at most. */
static inline bool xf_entropy(void *bytes, size_t size) {
    return getentropy(bytes, size) == 0;
}

#endif

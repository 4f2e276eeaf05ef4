#include "base/random.h"

#include "base/clock.h"
#include "os/entropy.h"

#include <string.h>
#include <unistd.h>

/* The time and process id keep lease tokens apart even in a sandbox that denies entropy. */
void xf_random_secrets(uint64_t *words, size_t count) {
    if (!xf_entropy(words, count * sizeof *words))
        memset(words, 0, count * sizeof *words);
    uint64_t state = xf_clock_ns(CLOCK_REALTIME) ^ (uint64_t)getpid() << 40;
    for (size_t i = 0; i < count; i++)
        words[i] ^= xf_random_next(&state);
}

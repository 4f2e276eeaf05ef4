/* Turns a --backend address into a cache. */
#ifndef EXAMPLES_OPEN_CACHE_H
#define EXAMPLES_OPEN_CACHE_H

#include <xfetch/xfetch.h>

#define BACKEND_HELP "memory, shm:///PATH, redis://HOST:PORT or memcached://HOST:PORT,..."

/* Opens a cache that logs to stderr, or exits with the reason. */
xfetch_cache *open_cache(const char *address, unsigned max_recomputes);

#endif

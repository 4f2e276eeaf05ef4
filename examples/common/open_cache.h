/* Opens the cache that --backend names. */
#ifndef EXAMPLES_OPEN_CACHE_H
#define EXAMPLES_OPEN_CACHE_H

#include <xfetch/xfetch.h>

#define BACKEND_HELP "a URL such as shm:///PATH or redis://HOST?prefix=NAME:"

/* Opens a cache that logs to stderr unless the config has a hook, or exits with the reason. */
xfetch_cache *open_cache(const char *url, xfetch_config config);

#endif

/* Chooses a backend by its address. Nothing else in an example depends on which one it is. */
#include "open_cache.h"

#include "options.h"

#include <err.h>
#include <string.h>
#include <xfetch/shm.h>

#ifdef HAVE_REDIS
#include <xfetch/redis.h>
#endif
#ifdef HAVE_MEMCACHED
#include <xfetch/memcached.h>
#endif

static void log_line(void *user, xfetch_log_level level, const char *message) {
    (void)user;
    (void)level;
    warnx("%s", message);
}

static xfetch_backend *open_backend(const char *address) {
    static const char shm[] = "shm://", memcached[] = "memcached://";
    xfetch_backend *backend = NULL;
    xfetch_error error = {"this build has no such backend"};

    if (strcmp(address, "memory") == 0)
        return NULL;
    if (!strstr(address, "://"))
        usage_error("--backend takes %s", BACKEND_HELP);
    if (strncmp(address, shm, strlen(shm)) == 0) {
        xfetch_shm_open(address + strlen(shm), NULL, &backend, &error);
    } else if (strncmp(address, memcached, strlen(memcached)) == 0) {
#ifdef HAVE_MEMCACHED
        xfetch_memcached_open(address + strlen(memcached), NULL, &backend, &error);
#endif
    } else {
#ifdef HAVE_REDIS
        xfetch_redis_open(address, NULL, &backend, &error);
#endif
    }
    if (!backend)
        usage_error("--backend: %s\n--backend takes %s", error.message, BACKEND_HELP);
    return backend;
}

xfetch_cache *open_cache(const char *address, unsigned max_recomputes) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = open_backend(address);
    config.max_recomputes = max_recomputes;
    config.log = log_line;

    xfetch_cache *cache;
    xfetch_error error;
    if (xfetch_open(&config, &cache, &error) != XFETCH_OK)
        errx(1, "%s", error.message);
    return cache;
}

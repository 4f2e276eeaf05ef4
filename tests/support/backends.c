#include "support/backends.h"

#include "support/latch.h"
#include "support/plain.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfetch/shm.h>

#if defined(WITH_REDIS) || defined(WITH_MEMCACHED)
#include "support/proxy.h"
#include "support/server.h"

static test_server *server;
static test_proxy *proxy;
static char prefix[16];

static void start_server(server_kind kind) {
    server = server_start(kind, NULL);
    if (getenv("XFETCH_TEST_DELAYED"))
        proxy = proxy_start(server_port(server), (proxy_delay){.ms = 1, .uneven_ms = 2, .seed = 1});
}

static xfetch_backend *must_open(xfetch_status status, xfetch_backend **backend) {
    if (status != XFETCH_OK)
        abort();
    return *backend;
}

/* Timeouts are long, since no test here wants to meet one. */
#define SET_OPTIONS(options, space)                                                                \
    do {                                                                                           \
        (void)snprintf(prefix, sizeof prefix, "%u:", space);                                       \
        (options).connect_timeout_ms = (options).timeout_ms = PATIENCE_MS;                         \
        (options).prefix = prefix;                                                                 \
        (options).pool_size = 2;                                                                   \
    } while (0)

static void stop_server(void) {
    proxy_stop(proxy);
    server_stop(server);
}
#endif

#ifdef WITH_REDIS
#include <xfetch/redis.h>

static void start_redis(void) {
    start_server(SERVER_REDIS);
}

static xfetch_backend *open_redis(unsigned space) {
    xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
    SET_OPTIONS(options, space);
    xfetch_backend *backend;
    const char *url = proxy ? proxy_redis_url(proxy) : server_address(server);
    return must_open(xfetch_redis_open(url, &options, &backend, NULL), &backend);
}
#endif

#ifdef WITH_MEMCACHED
#include <xfetch/memcached.h>

static void start_memcached(void) {
    start_server(SERVER_MEMCACHED);
}

static xfetch_backend *open_memcached(unsigned space) {
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    SET_OPTIONS(options, space);
    xfetch_backend *backend;
    const char *address = proxy ? proxy_address(proxy) : server_address(server);
    return must_open(xfetch_memcached_open(address, &options, &backend, NULL), &backend);
}
#endif

/* Each space is a file. Only the latest is kept, since a test never goes back to an earlier one. */
static char shm_path[64];
static pid_t shm_owner;

static void start_shm(void) {
    shm_owner = getpid();
}

static void remove_shm(void) {
    if (getpid() == shm_owner)
        unlink(shm_path);
}

static xfetch_backend *open_shm(unsigned space) {
    char path[sizeof shm_path];
    (void)snprintf(path, sizeof path, "/dev/shm/xfetch-test-%ld-%u", (long)shm_owner, space);
    if (strcmp(path, shm_path) != 0) {
        remove_shm();
        memcpy(shm_path, path, sizeof path);
        remove_shm(); /* in case a failed run with this process id left it */
    }
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = 16 << 20; /* quicker to reserve, for tests that reopen hundreds of times */
    xfetch_backend *backend;
    if (xfetch_shm_open(path, &options, &backend, NULL) != XFETCH_OK)
        abort();
    return backend;
}

static xfetch_backend *open_plain(unsigned space) {
    (void)space;
    return plain_open();
}

static const struct choice {
    const char *name;
    backend_kind kind;
    xfetch_backend *(*open)(unsigned space);
    void (*start)(void);
    void (*stop)(void);
} choices[] = {
    {"memory", MEMORY, NULL, NULL, NULL},
    {"plain", PLAIN, open_plain, NULL, NULL},
    {"shm", SHM, open_shm, start_shm, remove_shm},
#ifdef WITH_REDIS
    {"redis", REDIS, open_redis, start_redis, stop_server},
#endif
#ifdef WITH_MEMCACHED
    {"memcached", MEMCACHED, open_memcached, start_memcached, stop_server},
#endif
};

static const struct choice *chosen;

backend_kind backends_start(const char *name) {
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        if (strcmp(choices[i].name, name) != 0)
            continue;
        chosen = &choices[i];
        if (chosen->start)
            chosen->start();
        return chosen->kind;
    }
    return 0;
}

void backends_stop(void) {
    if (chosen->stop)
        chosen->stop();
}

xfetch_backend *backends_open(unsigned space) {
    return chosen->open ? chosen->open(space) : NULL;
}

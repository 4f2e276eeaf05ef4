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

enum {
    MOST_SERVERS = 3
};

static test_server *servers[MOST_SERVERS + 1];
static test_proxy *proxy;
static char address[128];

static void start_server(server_kind kind) {
    servers[0] = server_start(kind, NULL);
    const char *reached = server_address(servers[0]);
    if (getenv("XFETCH_TEST_DELAYED")) {
        proxy_delay delay = {.ms = 1, .uneven_ms = 2, .seed = 1};
        proxy = proxy_start(server_port(servers[0]), delay);
        reached = kind == SERVER_REDIS ? proxy_redis_url(proxy) : proxy_address(proxy);
    }
    (void)snprintf(address, sizeof address, "%s", reached);
}

test_server *const *backends_servers(void) {
    return servers;
}

static xfetch_backend *must_open(xfetch_status status, xfetch_backend **backend) {
    if (status != XFETCH_OK)
        abort();
    return *backend;
}

/* Timeouts are long, since no test here wants to meet one. */
#define SET_OPTIONS(options, space)                                                                \
    do {                                                                                           \
        (options).connect_timeout_ms = (options).timeout_ms = PATIENCE_MS;                         \
        (options).prefix = space;                                                                  \
        (options).pool_size = 2;                                                                   \
    } while (0)

static void stop_servers(void) {
    proxy_stop(proxy);
    for (size_t i = 0; i < MOST_SERVERS; i++)
        server_stop(servers[i]);
}
#else
struct test_server *const *backends_servers(void) {
    static struct test_server *const none = NULL;
    return &none;
}
#endif

#ifdef WITH_REDIS
#include <xfetch/redis.h>

static void start_redis(void) {
    start_server(SERVER_REDIS);
}

static void start_cluster(void) {
    static const char *const arguments[] = {"--cluster-enabled",
                                            "yes",
                                            "--cluster-port",
                                            "{port2}",
                                            "--cluster-node-timeout",
                                            "60000",
                                            NULL};
    for (int i = 0; i < MOST_SERVERS; i++) {
        servers[i] = server_start(SERVER_REDIS, arguments);
        server_command(servers[i], "CLUSTER SET-CONFIG-EPOCH %d", i + 1);
        server_command(servers[i], "CLUSTER ADDSLOTSRANGE %d %d", 16384 * i / MOST_SERVERS,
                       16384 * (i + 1) / MOST_SERVERS - 1);
        for (int j = 0; j < i; j++)
            server_command(servers[i], "CLUSTER MEET 127.0.0.1 %d %d", server_port(servers[j]),
                           server_second_port(servers[j]));
    }
    for (int i = 0; i < MOST_SERVERS; i++)
        if (!server_await(servers[i], "CLUSTER INFO", "cluster_state:ok"))
            abort();
    (void)snprintf(address, sizeof address, "redis+cluster://127.0.0.1:%d",
                   server_port(servers[0]));
}

static xfetch_backend *open_redis(const char *space) {
    xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
    SET_OPTIONS(options, space);
    xfetch_backend *backend;
    return must_open(xfetch_redis_open(address, &options, &backend, NULL), &backend);
}
#endif

#ifdef WITH_MEMCACHED
#include <xfetch/memcached.h>

static void start_memcached(void) {
    start_server(SERVER_MEMCACHED);
}

static void start_memcached_list(void) {
    for (int i = 0, used = 0; i < MOST_SERVERS; i++) {
        servers[i] = server_start(SERVER_MEMCACHED, NULL);
        used += snprintf(address + used, sizeof address - (size_t)used, "%s%s", i ? "," : "",
                         server_address(servers[i]));
    }
}

static xfetch_backend *open_memcached(const char *space) {
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    SET_OPTIONS(options, space);
    xfetch_backend *backend;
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

static xfetch_backend *open_shm(const char *space) {
    char path[sizeof shm_path];
    (void)snprintf(path, sizeof path, "/dev/shm/xfetch-test-%ld-%s", (long)shm_owner, space);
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

static xfetch_backend *open_plain(const char *space) {
    (void)space;
    return plain_open();
}

static const struct choice {
    const char *name;
    backend_kind kind;
    xfetch_backend *(*open)(const char *space);
    void (*start)(void);
    void (*stop)(void);
} choices[] = {
    {"memory", MEMORY, NULL, NULL, NULL},
    {"plain", PLAIN, open_plain, NULL, NULL},
    {"shm", SHM, open_shm, start_shm, remove_shm},
#ifdef WITH_REDIS
    {"redis", REDIS, open_redis, start_redis, stop_servers},
    {"cluster", REDIS, open_redis, start_cluster, stop_servers},
#endif
#ifdef WITH_MEMCACHED
    {"memcached", MEMCACHED, open_memcached, start_memcached, stop_servers},
    {"memcached-list", MEMCACHED, open_memcached, start_memcached_list, stop_servers},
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

xfetch_backend *backends_open_prefix(const char *prefix) {
    return chosen->open ? chosen->open(prefix) : NULL;
}

key_prefix backends_prefix(unsigned space) {
    key_prefix prefix;
    (void)snprintf(prefix.text, sizeof prefix.text, "%u:", space);
    return prefix;
}

xfetch_backend *backends_open(unsigned space) {
    return backends_open_prefix(backends_prefix(space).text);
}

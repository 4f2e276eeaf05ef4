#include "support/farm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfetch/memcached.h>
#include <xfetch/redis.h>

enum {
    SLOTS = 16384,
    PATIENT_MS = 60000
};

static void require(bool condition, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "test farm: %s\n", what);
        abort();
    }
}

static void require_ok(const char *reply) {
    require(strcmp(reply, "+OK\r\n") == 0, reply);
}

/* Each node gives clients its proxy's port as its own. */
static void join_cluster(const farm *f) {
    for (size_t i = 0; i < f->size; i++) {
        test_server *node = f->servers[i];
        require_ok(
            server_command(node, "CONFIG SET cluster-announce-port %d", proxy_port(f->proxies[i])));
        require_ok(server_command(node, "CLUSTER SET-CONFIG-EPOCH %zu", i + 1));
        require_ok(server_command(node, "CLUSTER ADDSLOTSRANGE %zu %zu", i * SLOTS / f->size,
                                  (i + 1) * SLOTS / f->size - 1));
    }
    for (size_t i = 0; i < f->size; i++)
        for (size_t other = 0; other < i; other++)
            require_ok(server_command(f->servers[i], "CLUSTER MEET 127.0.0.1 %d %d",
                                      proxy_port(f->proxies[other]),
                                      server_second_port(f->servers[other])));
    for (size_t i = 0; i < f->size; i++)
        require(server_await(f->servers[i], "CLUSTER INFO", "cluster_state:ok"),
                "the cluster did not form");
}

farm farm_start(server_kind kind, size_t size, const char *const *arguments) {
    static const char *const node_arguments[] = {"--cluster-enabled",
                                                 "yes",
                                                 "--cluster-port",
                                                 "{port2}",
                                                 "--cluster-announce-ip",
                                                 "127.0.0.1",
                                                 "--cluster-announce-bus-port",
                                                 "{port2}",
                                                 NULL};
    bool cluster = kind == SERVER_REDIS && size > 1;
    farm f = {.kind = kind, .size = size, .config = XFETCH_CONFIG_INIT, .timeout_ms = PATIENT_MS};
    for (size_t i = 0; i < size; i++) {
        f.servers[i] = server_start(kind, cluster ? node_arguments : arguments);
        f.proxies[i] = proxy_start(server_port(f.servers[i]), (proxy_delay){0});
    }
    if (cluster)
        join_cluster(&f);
    return f;
}

void farm_stop(const farm *f) {
    for (size_t i = 0; i < f->size; i++) {
        proxy_stop(f->proxies[i]);
        server_stop(f->servers[i]);
    }
}

void farm_delay(const farm *f, unsigned ms) {
    for (size_t i = 0; i < f->size; i++)
        proxy_set_delay(f->proxies[i], (proxy_delay){.ms = ms});
}

xfetch_cache *farm_open(const farm *f) {
    xfetch_backend *backend;
    return farm_open_backend(f, &backend);
}

xfetch_cache *farm_open_backend(const farm *f, xfetch_backend **backend) {
    const char *scheme = f->kind != SERVER_REDIS ? ""
                         : f->size > 1           ? "redis+cluster://"
                                                 : "redis://";
    char list[32 * FARM_MOST_SERVERS];
    size_t used = 0;
    for (size_t i = 0; i < f->size; i++)
        used +=
            (size_t)snprintf(list + used, sizeof list - used, "%s127.0.0.1:%d", i ? "," : scheme,
                             f->direct ? server_port(f->servers[i]) : proxy_port(f->proxies[i]));

    xfetch_config config = f->config;
    xfetch_error error = {""};
    if (f->kind == SERVER_REDIS) {
        xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
        options.timeout_ms = options.connect_timeout_ms = f->timeout_ms;
        options.pool_size = f->pool_size ? f->pool_size : options.pool_size;
        xfetch_redis_open(list, &options, &config.backend, &error);
    } else {
        xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
        options.timeout_ms = options.connect_timeout_ms = f->timeout_ms;
        options.pool_size = f->pool_size ? f->pool_size : options.pool_size;
        xfetch_memcached_open(list, &options, &config.backend, &error);
    }
    xfetch_cache *cache = NULL;
    require(config.backend && xfetch_open(&config, &cache, &error) == XFETCH_OK, error.message);
    *backend = config.backend;
    return cache;
}

size_t farm_owner(const farm *f, const char *key) {
    bool redis = f->kind == SERVER_REDIS;
    for (size_t i = 0;; i++) {
        require(i < f->size, "no server has the key");
        const char *reply =
            server_command(f->servers[i], "%s xfetch:%s", redis ? "EXISTS" : "mg", key);
        if (strcmp(reply, redis ? ":1\r\n" : "HD\r\n") == 0)
            return i;
    }
}

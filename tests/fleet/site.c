#include "fleet/site.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfetch/memcached.h>
#include <xfetch/redis.h>
#include <xfetch/shm.h>

enum {
    MOST_DESCRIPTORS = 256
};

void requirement_failed(const char *condition, const char *file, int line) {
    fflush(stdout);
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

bool read_number(int argc, char **argv, int index, uint64_t *number) {
    if (index >= argc)
        return true;
    char *end;
    *number = strtoull(argv[index], &end, 10);
    return end != argv[index] && *end == 0 && *number <= UINT32_MAX;
}

site site_start(server_kind kind) {
    site place = {.kind = kind, .timeout_ms = PATIENCE_MS, .pool_size = 4};
    if (kind == SITE_SHM) {
        (void)snprintf(place.path, sizeof place.path, "/dev/shm/xfetch-test-XXXXXX");
        REQUIRE(close(mkstemp(place.path)) == 0);
        place.region_bytes = 1 << 20; /* so that a history goes round the ring */
    } else {
        place.server = server_start(kind, NULL);
    }
    return place;
}

void site_stop(site *place) {
    proxy_stop(place->proxy);
    server_stop(place->server);
    if (place->kind == SITE_SHM)
        unlink(place->path);
}

static int port_of(const site *place) {
    return place->proxy ? proxy_port(place->proxy) : server_port(place->server);
}

void site_delay(site *place, proxy_delay delay) {
    place->proxy = proxy_start(port_of(place), delay);
}

const char *site_name(server_kind kind) {
    return kind == SERVER_REDIS ? "redis" : kind == SITE_SHM ? "shm" : "memcached";
}

xfetch_cache *site_open(const site *place, xfetch_config config) {
    char address[32];
    if (place->server)
        (void)snprintf(address, sizeof address, "%s://127.0.0.1:%d", site_name(place->kind),
                       port_of(place));
    if (place->kind == SITE_SHM) {
        xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
        options.bytes = place->region_bytes;
        REQUIRE(xfetch_shm_open(place->path, &options, &config.backend, NULL) == XFETCH_OK);
    } else if (place->kind == SERVER_REDIS) {
        xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
        options.timeout_ms = options.connect_timeout_ms = place->timeout_ms;
        options.pool_size = place->pool_size;
        REQUIRE(xfetch_redis_open(address, &options, &config.backend, NULL) == XFETCH_OK);
    } else {
        xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
        options.timeout_ms = options.connect_timeout_ms = place->timeout_ms;
        options.pool_size = place->pool_size;
        REQUIRE(xfetch_memcached_open(address, &options, &config.backend, NULL) == XFETCH_OK);
    }
    xfetch_cache *cache;
    REQUIRE(xfetch_open(&config, &cache, NULL) == XFETCH_OK);
    return cache;
}

void site_flush(const site *place) {
    if (place->kind == SITE_SHM) {
        REQUIRE(unlink(place->path) == 0);
        return;
    }
    const char *command = place->kind == SERVER_REDIS ? "FLUSHALL" : "flush_all";
    REQUIRE(strstr(server_command(place->server, "%s", command), "OK"));
}

/* memcached has no command that drops a client, so the cut is made at this end. */
unsigned site_cut(const site *place) {
    unsigned cut = 0;
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct sockaddr_in peer = {0};
        socklen_t size = sizeof peer;
        if (getpeername(descriptor, (struct sockaddr *)&peer, &size) == 0 &&
            peer.sin_family == AF_INET && peer.sin_addr.s_addr == htonl(INADDR_LOOPBACK) &&
            ntohs(peer.sin_port) == port_of(place))
            cut += shutdown(descriptor, SHUT_RDWR) == 0;
    }
    return cut;
}

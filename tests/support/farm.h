/* Servers of one kind that serve one cache, each behind a proxy of its own. Several Redis servers
 * are a cluster, whose nodes talk among themselves directly. This uses no cmocka. */
#ifndef TESTS_SUPPORT_FARM_H
#define TESTS_SUPPORT_FARM_H

#include "support/proxy.h"
#include "support/server.h"

#include <xfetch/xfetch.h>

enum {
    FARM_MOST_SERVERS = 32
};

typedef struct farm {
    server_kind kind;
    size_t size;
    test_server *servers[FARM_MOST_SERVERS];
    test_proxy *proxies[FARM_MOST_SERVERS];
    /* For the caches that are opened from now on. */
    xfetch_config config;
    uint64_t timeout_ms; /* a minute at first, so that no load can pass for an outage */
    unsigned pool_size;  /* 0 for the default */
    bool direct;         /* they bypass a lone server's proxy; addresses place keys among several */
} farm;

/* There is no delay at first. `arguments` is NULL, or as for server_start on a lone server. */
farm farm_start(server_kind kind, size_t size, const char *const *arguments);
void farm_stop(const farm *f);

/* Sets the round trip of every proxy. */
void farm_delay(const farm *f, unsigned ms);

xfetch_cache *farm_open(const farm *f);
/* The same, for a test that calls the backend too. */
xfetch_cache *farm_open_backend(const farm *f, xfetch_backend **backend);

/* The index of the server that has a key, which must be stored, and be letters and digits. */
size_t farm_owner(const farm *f, const char *key);

#endif

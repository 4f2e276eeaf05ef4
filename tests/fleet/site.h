/* A private server of either kind, and what can be done to it whichever it is. */
#ifndef FLEET_SITE_H
#define FLEET_SITE_H

#include "support/latch.h"
#include "support/proxy.h"
#include "support/server.h"

#include <xfetch/xfetch.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The engine's lease, which every backend is given. */
#define LEASE_MS 2000

/* An assertion for any thread and process: it ends the process. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

/* Reads an argument that may be absent. Returns false if it is not a whole number below 2^32. */
bool read_number(int argc, char **argv, int index, uint64_t *number);

/* A region of shared memory stands in for the server. It cannot be delayed, frozen or cut off. */
#define SITE_SHM ((server_kind)(SERVER_MEMCACHED + 1))

typedef struct site {
    server_kind kind;
    test_server *server;
    uint64_t timeout_ms; /* of the backends that are opened from now on */
    unsigned pool_size;
    test_proxy *proxy; /* NULL unless the site is delayed */
    char path[32];     /* of the region */
    size_t region_bytes;
} site;

/* Its backends wait as long as the test does, so that no load can pass for an outage. */
site site_start(server_kind kind);
void site_stop(site *place);
/* Puts a proxy between the server and the caches that are opened from now on. */
void site_delay(site *place, proxy_delay delay);
const char *site_name(server_kind kind);

xfetch_cache *site_open(const site *place, xfetch_config config);
/* A region must not be open meanwhile. */
void site_flush(const site *place);

/* Cuts this process's connections to the server, in use or not. Returns how many there were. */
unsigned site_cut(const site *place);

#endif

/* The backends that a test program can be told to run on. */
#ifndef SUPPORT_BACKENDS_H
#define SUPPORT_BACKENDS_H

#include <stdbool.h>
#include <xfetch/backend.h>

typedef enum backend_kind {
    MEMORY = 1,
    PLAIN = 2,
    REDIS = 4,     /* one server, or a cluster */
    MEMCACHED = 8, /* one server, or a list */
    SHM = 16,
    REMOTE = REDIS | MEMCACHED,
    SHARED = REMOTE | SHM,   /* several caches can use one server or region */
    TAPPED = PLAIN | SHARED, /* the fixture's tap is in front of it */
    PEEKS = MEMORY | SHM,    /* a read never waits, so an event loop makes it inline */
    LOCAL = MEMORY | PLAIN,
    ANY = MEMORY | TAPPED
} backend_kind;

/* Chooses one by name and starts its server, if it has one. Returns 0 when that fails. */
backend_kind backends_start(const char *name);
void backends_stop(void);

/* Backends with the same `space` see the same keys, where they share a server. A server's has a
 * pool of two connections. NULL stands for memory. */
xfetch_backend *backends_open(unsigned space);

typedef struct key_prefix {
    char text[16];
} key_prefix;

/* On a server, a space is a prefix. A test may also choose its own. */
key_prefix backends_prefix(unsigned space);
xfetch_backend *backends_open_prefix(const char *prefix);

/* The servers of the chosen backend, and then NULL. */
struct test_server *const *backends_servers(void);

#endif

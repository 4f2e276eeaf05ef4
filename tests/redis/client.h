/* What the Redis tests share: a cache with a captured log and a counting allocator, and load. */
#ifndef TESTS_REDIS_CLIENT_H
#define TESTS_REDIS_CLIENT_H

#include "support/hooks.h"
#include "support/latch.h"
#include "support/server.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfetch/backend.h>
#include <xfetch/redis.h>

#include <cmocka.h>

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct client {
    hooks hooks;
    xfetch_cache *cache;
    xfetch_backend *backend; /* the cache's, for tests that go behind it */
    atomic_uint recomputes;
} client;

/* The defaults, with timeouts that a loaded machine does not reach. */
xfetch_redis_options patient_options(void);

/* NULL `options` are the patient ones. */
__attribute__((format(printf, 2, 3))) client *client_open(const xfetch_redis_options *options,
                                                          const char *url_format, ...);

/* Also checks that every allocation was freed. */
void client_close(client *self);

/* Gets a key whose value is its own name. XFETCH_FROM_NONE means a failure or another value. */
xfetch_source client_get(client *self, const char *key);

/* Whether a key that is not cached gets recomputed, and is then a hit. */
bool client_caches(client *self, const char *key);

/* How often the log has `text`. */
unsigned client_logged(client *self, const char *text);

xfetch_counters client_counters(client *self);

/* Checks that the client caches, and has logged nothing. Both of these close it. */
void assert_works(client *user);
/* Checks that it caches nothing, and that the log names the cause once and no "secret". */
void assert_logged_once(client *user, const char *cause);

/* What the backend's `check` reports: a line "level topic: message" for each finding. */
typedef struct findings {
    char text[4096];
} findings;

findings client_check(client *self);

void expect_ok(const char *reply);

/* How often a server has run a command, such as "hget" or "client|id". */
unsigned calls_of(test_server *server, const char *command);

/* A lease on `key` that lasts a minute. */
xfetch_lease lease_on(const char *key, uint64_t token);
xfetch_lease_answer client_acquire(client *self, xfetch_lease *lease);
xfetch_lease_answer client_commit(client *self, xfetch_lease *lease);

/* Has a get of "held" wait for a lease, where the server refuses wake-ups, and then recompute. */
void assert_waits_by_polling(client *user);

/* Threads that get "{tag}0" to "{tag}49", and invalidate some, until they are stopped. */
typedef struct load {
    client *client;
    const char *tag;
    size_t thread_count;
    pthread_t threads[200];
    atomic_bool stopping;
    atomic_uint gets, failures;
} load;

void load_start(load *self, client *target, const char *tag, size_t thread_count);

/* Waits for some hundred more gets. */
void load_advance(load *self);

/* Also checks that every get had the right value. */
void load_stop(load *self);

#endif

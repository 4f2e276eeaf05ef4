/* For programs in which each test has a server of its own. */
#ifndef TESTS_REDIS_OWN_SERVER_H
#define TESTS_REDIS_OWN_SERVER_H

#include "redis/client.h"

static test_server *server;

static inline int start_server(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    return 0;
}

static inline int stop_server(void **state) {
    (void)state;
    server_stop(server);
    return 0;
}

#endif

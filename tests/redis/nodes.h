/* A cluster of three masters and a replica of the first. The tags "b", "c" and "a" are on the
 * first, second and third master. No node suspects another until a test shortens its timeout. */
#ifndef TESTS_REDIS_NODES_H
#define TESTS_REDIS_NODES_H

#include "redis/listener.h"
#include "support/proxy.h"

enum {
    MASTERS = 3,
    NODES = 4
};

extern test_server *nodes[NODES];
extern test_proxy *buses[NODES]; /* through which the other nodes reach each */
extern char ids[NODES][41];

/* Whether they have two databases, as from Valkey 9 on. */
bool nodes_have_databases(void);

/* For cmocka. */
int start_cluster(void **state);
int stop_cluster(void **state);

#endif

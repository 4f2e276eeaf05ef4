#include "redis/nodes.h"

test_server *nodes[NODES];
test_proxy *buses[NODES];
char ids[NODES][41];

bool nodes_have_databases(void) {
    test_server *sample = server_start(SERVER_REDIS, NULL);
    bool known = strstr(server_command(sample, "CONFIG GET cluster-databases"), "databases");
    server_stop(sample);
    return known;
}

int start_cluster(void **state) {
    (void)state;
    const char *databases = nodes_have_databases() ? "--cluster-databases" : NULL;
    for (int i = 0; i < NODES; i++) {
        nodes[i] = server_start(SERVER_REDIS,
                                ARGUMENTS("--cluster-enabled", "yes", "--cluster-port", "{port2}",
                                          "--repl-diskless-sync-delay", "0",
                                          "--cluster-node-timeout", "60000", databases, "2"));
        buses[i] = proxy_start(server_second_port(nodes[i]), (proxy_delay){0});
        expect_ok(server_command(nodes[i], "CONFIG SET cluster-announce-bus-port %d",
                                 proxy_port(buses[i])));
        memcpy(ids[i], server_command(nodes[i], "CLUSTER MYID") + strlen("$40\r\n"), 40);
        expect_ok(server_command(nodes[i], "CLUSTER SET-CONFIG-EPOCH %d", i + 1));
        if (i < MASTERS)
            expect_ok(server_command(nodes[i], "CLUSTER ADDSLOTSRANGE %d %d", 16384 * i / MASTERS,
                                     16384 * (i + 1) / MASTERS - 1));
        for (int j = 0; j < i; j++)
            expect_ok(server_command(nodes[i], "CLUSTER MEET 127.0.0.1 %d %d",
                                     server_port(nodes[j]), proxy_port(buses[j])));
    }
    AWAIT(server_command(nodes[3], "CLUSTER REPLICATE %s", ids[0])[0] == '+');
    for (int i = 0; i < NODES; i++)
        assert_true(server_await(nodes[i], "CLUSTER INFO", "cluster_state:ok"));
    assert_true(server_await(nodes[3], "INFO replication", "master_link_status:up"));
    return 0;
}

int stop_cluster(void **state) {
    (void)state;
    for (int i = 0; i < NODES; i++) {
        proxy_stop(buses[i]);
        server_stop(nodes[i]);
    }
    return 0;
}

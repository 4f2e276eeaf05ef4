/* A cluster elects a new master by itself. Each test has its own cluster. */
#include "redis/nodes.h"

static void set_node_timeout(int first, int last, int ms) {
    for (int i = first; i <= last; i++)
        expect_ok(server_command(
            nodes[i], "CONFIG SET cluster-node-timeout %d cluster-replica-validity-factor 0", ms));
}

static void await_election(void) {
    set_node_timeout(1, 3, 1000);
    assert_true(server_await(nodes[3], "ROLE", "master"));
    set_node_timeout(1, 3, 60000);
}

static void await_caching_on_the_new_master(client *user) {
    AWAIT(client_get(user, "{b}after") == XFETCH_FROM_CACHE);
    assert_string_equal(server_command(nodes[3], "EXISTS xfetch:{b}after"), ":1\r\n");
}

static void gets_and_notices_follow_an_election_after_a_kill(void **state) {
    (void)state;
    char url[64];
    snprintf(url, sizeof url, "redis+cluster://127.0.0.1:%d", server_port(nodes[0]));
    client *user = client_open(NULL, "%s", url);
    listener *hearer = listener_open(NULL, url);
    AWAIT(hearer->resets == MASTERS);
    load crowd;
    load_start(&crowd, user, "b", 2);
    server_kill(nodes[0]);
    await_election();
    await_caching_on_the_new_master(user);
    load_stop(&crowd);

    AWAIT(listener_read(hearer, "{b}after") == XFETCH_OK && hearer->resets > MASTERS);
    server_command(nodes[3], "DEL xfetch:{b}after");
    AWAIT(listener_heard(hearer, "{b}after"));
    listener_close(hearer);
    client_close(user);
}

/* The first node is frozen during the election, and the whole bus stalls before it wakes, so it
 * never hears the result. The links between the others must work until then: Redis keeps a stalled
 * link to a node that it still hears from, and would send its vote there. */
static void elect_without_the_first_node(void) {
    proxy_stall(buses[0], PROXY_ALL);
    server_freeze(nodes[0]);
    await_election();
    for (int i = 1; i < NODES; i++)
        assert_true(server_await(nodes[i], "CLUSTER INFO", "cluster_state:ok"));
    for (int i = 1; i < NODES; i++)
        proxy_stall(buses[i], PROXY_ALL);
    server_thaw(nodes[0]);
    set_node_timeout(0, 0, 100);
    assert_true(server_await(nodes[0], "CLUSTER INFO", "cluster_state:fail"));
}

static void others_are_asked_when_the_seed_is_cut_off_from_the_bus(void **state) {
    (void)state;
    client *user = client_open(NULL, "redis+cluster://127.0.0.1:%d", server_port(nodes[0]));
    assert_true(client_caches(user, "{b}before"));
    elect_without_the_first_node();
    await_caching_on_the_new_master(user);
    assert_non_null(strstr(server_command(nodes[0], "ROLE"), "master"));
    client_close(user);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_cluster, stop_cluster)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(gets_and_notices_follow_an_election_after_a_kill),
        TEST(others_are_asked_when_the_seed_is_cut_off_from_the_bus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

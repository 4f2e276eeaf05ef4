/* Routing in a cluster. The tests share one, and run in order. */
#include "redis/nodes.h"

static bool redirected(test_server *node, const char *kind) {
    return strstr(server_command(node, "INFO errorstats"), kind);
}

static void cache_many_keys(client *user, const char *start) {
    static const char *const odd[] = {"",    "{",     "}",       "{}",    "}{",
                                      "{a}", "{}{a}", "a{b}{c}", "\xff\n"};
    for (size_t i = 0; i < 60; i++) {
        char key[32];
        snprintf(key, sizeof key, "%s%s%zu", odd[i % COUNT(odd)], start, i);
        assert_true(client_caches(user, key));
    }
    assert_string_equal(user->hooks.log, "");
    client_close(user);
}

static void seeds_give_the_map_so_no_command_is_redirected(void **state) {
    (void)state;
    cache_many_keys(client_open(NULL, "redis+cluster://127.0.0.1:%d, 127.0.0.1:%d",
                                server_port(nodes[3]), server_port(nodes[1])),
                    "seeded");
    for (int i = 0; i < MASTERS; i++) {
        assert_false(redirected(nodes[i], "MOVED"));
        assert_string_not_equal(server_command(nodes[i], "DBSIZE"), ":0\r\n");
    }
}

static void plain_address_of_any_node_finds_the_cluster(void **state) {
    (void)state;
    expect_ok(
        server_command(nodes[2], "CONFIG SET cluster-preferred-endpoint-type unknown-endpoint"));
    cache_many_keys(client_open(NULL, "%s", server_address(nodes[2])), "plain");
    cache_many_keys(client_open(NULL, "%s", server_address(nodes[3])), "replica");
}

static int count_key(const void *key, size_t key_size, void *count) {
    (void)key, (void)key_size;
    ++*(size_t *)count;
    return 0;
}

/* Each client is new, and has only the replica's address. */
static void list_and_clear_reach_every_master(void **state) {
    (void)state;
    size_t count = 0;
    client *user = client_open(NULL, "%s", server_address(nodes[3]));
    assert_int_equal(user->backend->methods->list(user->backend, count_key, &count), XFETCH_OK);
    assert_int_equal(count, 3 * 60);
    client_close(user);

    user = client_open(NULL, "%s", server_address(nodes[3]));
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    for (int i = 0; i < MASTERS; i++)
        assert_string_equal(server_command(nodes[i], "DBSIZE"), ":0\r\n");
    client_close(user);
}

static void clear_fails_for_a_user_who_may_not_ask_for_the_map(void **state) {
    (void)state;
    for (int i = 0; i < NODES; i++)
        expect_ok(server_command(nodes[i], "ACL SETUSER ann on >pw ~* +@all -cluster"));
    client *user = client_open(NULL, "redis://ann:pw@127.0.0.1:%d", server_port(nodes[0]));
    assert_int_equal(xfetch_clear(user->cache), XFETCH_BACKEND_FAILED);
    assert_true(client_logged(user, "gives no map of a cluster") > 0);
    client_close(user);
}

/* A key on each master, and its slot. */
static const char *const SPREAD[MASTERS] = {"{b}", "{c}", "{a}"};
static const int SPREAD_SLOTS[MASTERS] = {3300, 7365, 15495};

/* Moves the next master's key to the master that is walked first, once that has had its turn. */
static int move_a_key_behind_the_walk(const void *key, size_t key_size, void *arg) {
    unsigned *seen = arg;
    int to = 0;
    while (to < MASTERS - 1 && memcmp(key, SPREAD[to], key_size) != 0)
        to++;
    int from = (to + 1) % MASTERS, slot = SPREAD_SLOTS[from];
    if (*seen == 0) {
        expect_ok(server_command(nodes[to], "CLUSTER SETSLOT %d IMPORTING %s", slot, ids[from]));
        expect_ok(server_command(nodes[from], "CLUSTER SETSLOT %d MIGRATING %s", slot, ids[to]));
        expect_ok(server_command(nodes[from], "MIGRATE 127.0.0.1 %d xfetch:%s 0 30000",
                                 server_port(nodes[to]), SPREAD[from]));
    }
    *seen |= 1U << to;
    return 0;
}

static void walk_finds_a_key_that_moves_behind_it(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s", server_address(nodes[0]));
    for (int i = 0; i < MASTERS; i++)
        assert_true(client_caches(user, SPREAD[i]));
    unsigned seen = 0;
    assert_int_equal(user->backend->methods->list(user->backend, move_a_key_behind_the_walk, &seen),
                     XFETCH_OK);
    assert_int_equal(seen, 7);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    for (int i = 0; i < MASTERS; i++) {
        assert_string_equal(server_command(nodes[i], "DBSIZE"), ":0\r\n");
        for (int j = 0; j < MASTERS; j++)
            expect_ok(server_command(nodes[i], "CLUSTER SETSLOT %d STABLE", SPREAD_SLOTS[j]));
    }
    client_close(user);
}

static void database_number_works_where_the_server_allows_it(void **state) {
    (void)state;
    client *user = client_open(NULL, "redis+cluster://127.0.0.1:%d/1", server_port(nodes[0]));
    if (!nodes_have_databases()) {
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
        assert_true(client_logged(user, "cannot select the database") > 0);
        client_close(user);
        return;
    }
    for (int i = 0; i < MASTERS; i++) {
        assert_true(client_caches(user, SPREAD[i]));
        assert_string_equal(server_command(nodes[i], "DBSIZE\r\nSELECT 1\r\nDBSIZE"),
                            ":0\r\n+OK\r\n:1\r\n");
    }
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    assert_true(client_caches(user, SPREAD[0]));
    assert_int_equal(xfetch_invalidate(user->cache, SPREAD[0], 3), XFETCH_OK);
    client_close(user);
}

static void each_operation_names_the_master_of_its_key(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s", server_address(nodes[0]));
    xfetch_operation gets[] = {{.lease = lease_on("{b}1", 0)},
                               {.lease = lease_on("{c}1", 0)},
                               {.lease = lease_on("{a}1", 0)},
                               {.lease = lease_on("{a}2", 0)}};
    for (size_t i = 0; i < COUNT(gets); i++)
        user->backend->methods->perform(user->backend, &(xfetch_operation *){&gets[i]}, 1);
    assert_true(gets[0].server != gets[1].server && gets[1].server != gets[2].server);
    assert_int_equal(gets[2].server, gets[3].server);
    client_close(user);
}

static void notices_come_from_every_master(void **state) {
    (void)state;
    static const char *const keys[MASTERS] = {"{b}k", "{c}k", "{a}k"};
    listener *hearer = listener_open(NULL, server_address(nodes[0]));
    for (int i = 0; i < 2 * MASTERS; i++)
        assert_int_equal(listener_read(hearer, keys[i % MASTERS]), XFETCH_NOT_FOUND);
    AWAIT(hearer->resets >= MASTERS);
    for (int i = 0; i < MASTERS; i++) {
        server_command(nodes[i], "HSET xfetch:%s record x", keys[i]);
        AWAIT(listener_heard(hearer, keys[i]));
    }
    listener_close(hearer);
}

/* The clock is read from the master of slot 0, two seconds after the last time at the latest. A hit
 * that waited for that would take the whole timeout. */
static void frozen_master_of_slot_0_delays_no_hit_on_the_others(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s", server_address(nodes[1]));
    assert_true(client_caches(user, "{b}frozen") && client_caches(user, "{a}alive"));
    server_freeze(nodes[0]);
    uint64_t start_ns = real_ns();
    for (; real_ns() < start_ns + 2300 * MS; nap_ms(5))
        assert_int_equal(client_get(user, "{a}alive"), XFETCH_FROM_CACHE);
    assert_true(real_ns() < start_ns + patient_options().timeout_ms * MS);
    server_thaw(nodes[0]);
    client_close(user);
}

/* Slot 15495, of the tag "a", starts on the third master. */
static void slot_migrates_under_load_without_a_failure(void **state) {
    (void)state;
    test_server *from = nodes[2], *to = nodes[1];
    client *user = client_open(NULL, "%s", server_address(nodes[0]));
    xfetch_lease lease = lease_on("{a}leased", 1), rival = lease_on("{a}leased", 2);
    assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_OK);
    load crowd;
    load_start(&crowd, user, "a", 4);

    expect_ok(server_command(to, "CLUSTER SETSLOT 15495 IMPORTING %s", ids[2]));
    expect_ok(server_command(from, "CLUSTER SETSLOT 15495 MIGRATING %s", ids[1]));
    expect_ok(server_command(to, "SCRIPT FLUSH"));
    load_advance(&crowd);
    char key[64];
    while (sscanf(server_command(from, "CLUSTER GETKEYSINSLOT 15495 1"), "*1 %*s %63s", key) == 1)
        assert_int_equal(
            server_command(from, "MIGRATE 127.0.0.1 %d %s 0 30000", server_port(to), key)[0], '+');
    assert_int_equal(client_acquire(user, &rival), XFETCH_LEASE_HELD);
    for (int i = 1; i <= MASTERS; i++)
        expect_ok(server_command(nodes[i % MASTERS], "CLUSTER SETSLOT 15495 NODE %s", ids[1]));
    load_advance(&crowd);
    load_stop(&crowd);

    assert_true(redirected(from, "ASK"));
    assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_OK);
    assert_int_equal(client_counters(user).backend_errors, 0);
    client_close(user);
}

/* Once a script has emptied a key of a migrating slot, the server refuses it that key. Slot 11298,
 * of the tag "d", is on the third master. */
static void scripts_that_empty_a_migrating_key_finish_their_work(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s", server_address(nodes[2]));
    xfetch_lease failed = lease_on("{d}failed", 1), expired = lease_on("{d}expired", 1);
    assert_int_equal(client_acquire(user, &failed), XFETCH_LEASE_OK);
    assert_int_equal(client_acquire(user, &expired), XFETCH_LEASE_OK);
    expect_ok(server_command(nodes[2], "SET xfetch:{d}foreign text"));
    expect_ok(server_command(nodes[1], "CLUSTER SETSLOT 11298 IMPORTING %s", ids[2]));
    expect_ok(server_command(nodes[2], "CLUSTER SETSLOT 11298 MIGRATING %s", ids[1]));

    failed.commit = XFETCH_COMMIT_FAILURE;
    failed.backoff_ms = failed.keep_ms = 60000;
    assert_int_equal(client_commit(user, &failed), XFETCH_LEASE_OK);
    assert_int_equal(client_acquire(user, &failed), XFETCH_LEASE_BACKOFF);
    assert_int_equal(xfetch_expire(user->cache, expired.key, expired.key_size), XFETCH_OK);
    assert_int_equal(client_commit(user, &expired), XFETCH_LEASE_LOST);
    assert_true(client_caches(user, "{d}foreign"));
    assert_int_equal(client_counters(user).backend_errors, 0);
    client_close(user);
}

/* The tag "b" is on the first master. */
static void replica_takes_over_under_load_and_caching_resumes(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s", server_address(nodes[0]));
    assert_true(client_caches(user, "{a}elsewhere"));
    load crowd;
    load_start(&crowd, user, "b", 4);
    server_kill(nodes[0]);
    load_advance(&crowd);
    assert_int_equal(client_get(user, "{a}elsewhere"), XFETCH_FROM_CACHE);
    assert_non_null(strstr(client_check(user).text, "error servers"));
    expect_ok(server_command(nodes[3], "CLUSTER FAILOVER TAKEOVER"));
    AWAIT(client_get(user, "{b}after") == XFETCH_FROM_CACHE);
    load_stop(&crowd);
    assert_string_equal(server_command(nodes[3], "EXISTS xfetch:{b}after"), ":1\r\n");
    client_close(user);
}

/* It ends the cluster. The proxy stands for a name. */
static void address_that_no_longer_leads_to_a_cluster_is_used_by_itself(void **state) {
    (void)state;
    test_server *plain = server_start(SERVER_REDIS, NULL);
    test_proxy *name = proxy_start(server_port(nodes[1]), (proxy_delay){0});
    client *user = client_open(NULL, "%s", proxy_redis_url(name));
    AWAIT(client_get(user, "{b}before") == XFETCH_FROM_CACHE);
    proxy_set_server(name, server_port(plain));
    for (int i = 0; i < NODES; i++)
        server_kill(nodes[i]);
    AWAIT(client_get(user, "{b}before") == XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    client_close(user);
    proxy_stop(name);
    server_stop(plain);
}

static void cluster_address_of_a_plain_server_logs_the_cause(void **state) {
    (void)state;
    test_server *plain = server_start(SERVER_REDIS, NULL);
    client *user = client_open(NULL, "redis+cluster://127.0.0.1:%d", server_port(plain));
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
    assert_int_equal(client_logged(user, "cluster support disabled"), 1);
    client_close(user);
    server_stop(plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seeds_give_the_map_so_no_command_is_redirected),
        cmocka_unit_test(plain_address_of_any_node_finds_the_cluster),
        cmocka_unit_test(list_and_clear_reach_every_master),
        cmocka_unit_test(clear_fails_for_a_user_who_may_not_ask_for_the_map),
        cmocka_unit_test(walk_finds_a_key_that_moves_behind_it),
        cmocka_unit_test(database_number_works_where_the_server_allows_it),
        cmocka_unit_test(each_operation_names_the_master_of_its_key),
        cmocka_unit_test(notices_come_from_every_master),
        cmocka_unit_test(frozen_master_of_slot_0_delays_no_hit_on_the_others),
        cmocka_unit_test(slot_migrates_under_load_without_a_failure),
        cmocka_unit_test(scripts_that_empty_a_migrating_key_finish_their_work),
        cmocka_unit_test(replica_takes_over_under_load_and_caching_resumes),
        cmocka_unit_test(address_that_no_longer_leads_to_a_cluster_is_used_by_itself),
        cmocka_unit_test(cluster_address_of_a_plain_server_logs_the_cause),
    };
    return cmocka_run_group_tests(tests, start_cluster, stop_cluster);
}

/* A master and its replica, and a Sentinel that needs a password. Each test has its own. */
#include "redis/listener.h"

static test_server *master, *replica, *sentinel;

static int start(void **state) {
    (void)state;
    master = server_start(SERVER_REDIS, ARGUMENTS("--repl-diskless-sync-delay", "0"));
    replica = server_start(SERVER_REDIS, NULL);
    sentinel = server_start(SERVER_SENTINEL, ARGUMENTS("--requirepass", "guard"));
    server_command(replica, "REPLICAOF 127.0.0.1 %d", server_port(master));
    assert_true(server_await(replica, "INFO replication", "master_link_status:up"));
    assert_string_equal(server_command(sentinel,
                                       "AUTH guard\r\nSENTINEL MONITOR main 127.0.0.1 %d 1\r\n"
                                       "SENTINEL SET main down-after-milliseconds 60000",
                                       server_port(master)),
                        "+OK\r\n+OK\r\n+OK\r\n");
    return 0;
}

static int stop(void **state) {
    (void)state;
    server_stop(sentinel);
    server_stop(replica);
    server_stop(master);
    return 0;
}

/* Nothing listens on the first Sentinel's port. */
static client *open_client(const char *name) {
    return client_open(NULL,
                       "redis+sentinel://127.0.0.1:%d, 127.0.0.1:%d/%s?sentinel_password=guard",
                       server_second_port(sentinel), server_port(sentinel), name);
}

static void fail_over(void) {
    assert_true(server_await(sentinel, "AUTH guard\r\nSENTINEL FAILOVER main", "+OK\r\n+OK"));
    assert_true(server_await(replica, "ROLE", "master"));
    server_command(replica, "DEL xfetch:after");
}

static void replace_master(void) {
    server_command(replica, "REPLICAOF NO ONE");
    server_command(sentinel,
                   "AUTH guard\r\nSENTINEL REMOVE main\r\nSENTINEL MONITOR main 127.0.0.1 %d 1",
                   server_port(replica));
}

static bool caches_on_replica(client *user) {
    return xfetch_set(user->cache, "after", 5, NULL, "after", 5) == XFETCH_OK &&
           strcmp(server_command(replica, "EXISTS xfetch:after"), ":1\r\n") == 0;
}

static void master_dies_under_load_and_caching_resumes(void **state) {
    (void)state;
    client *user = open_client("main");
    assert_true(client_caches(user, "before"));
    load crowd;
    load_start(&crowd, user, "k", 4);
    assert_true(
        server_await(sentinel, "AUTH guard\r\nSENTINEL REPLICAS main", "status\r\n$2\r\nok"));
    server_kill(master);
    fail_over();
    AWAIT(caches_on_replica(user));
    load_stop(&crowd);
    assert_int_equal(client_get(user, "after"), XFETCH_FROM_CACHE);
    client_close(user);
}

/* The old master takes writes for seconds more, so only asking the Sentinel reveals the change. */
static void client_leaves_a_replaced_master_that_still_answers(void **state) {
    (void)state;
    client *user = open_client("main");
    assert_true(client_caches(user, "before"));
    replace_master();
    AWAIT(caches_on_replica(user));
    assert_int_equal(client_counters(user).backend_errors, 0);
    client_close(user);
}

static void notices_and_clear_move_to_the_new_master(void **state) {
    (void)state;
    char url[128];
    snprintf(url, sizeof url, "redis+sentinel://%s/main?sentinel_password=guard",
             server_address(sentinel));
    listener *hearer = listener_open(NULL, url);
    AWAIT(hearer->resets == 1);
    server_command(master, "HSET xfetch:old record x");
    AWAIT(listener_heard(hearer, "old"));

    replace_master();
    AWAIT(listener_read(hearer, "k") == XFETCH_NOT_FOUND && hearer->resets > 1);
    server_command(replica, "HSET xfetch:new record x");
    AWAIT(listener_heard(hearer, "new"));
    assert_int_equal(hearer->backend->methods->clear(hearer->backend), XFETCH_OK);
    assert_string_equal(server_command(replica, "DBSIZE"), ":0\r\n");
    assert_string_equal(server_command(master, "DBSIZE"), ":1\r\n");
    listener_close(hearer);
}

/* The two Sentinels know nothing of each other, and only the second has seen the failover. */
static void another_sentinel_is_asked_when_the_first_is_out_of_date(void **state) {
    (void)state;
    test_server *second = server_start(SERVER_SENTINEL, ARGUMENTS("--requirepass", "guard"));
    client *user = client_open(NULL, "redis+sentinel://%s,%s/main?sentinel_password=guard",
                               server_address(sentinel), server_address(second));
    assert_true(client_caches(user, "before"));
    server_kill(master);
    server_command(replica, "REPLICAOF NO ONE");
    server_command(second, "AUTH guard\r\nSENTINEL MONITOR main 127.0.0.1 %d 2",
                   server_port(replica));
    AWAIT(caches_on_replica(user));
    client_close(user);
    server_stop(second);
}

static void unknown_name_and_replica_named_as_master_are_logged(void **state) {
    (void)state;
    server_command(sentinel, "AUTH guard\r\nSENTINEL MONITOR wrong 127.0.0.1 %d 2",
                   server_port(replica));
    static const char *const cases[][2] = {{"typo", "knows no master"}, {"wrong", "not a master"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        client *user = open_client(cases[i][0]);
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
        assert_int_equal(client_logged(user, cases[i][1]), 1);
        client_close(user);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(master_dies_under_load_and_caching_resumes),
        TEST(client_leaves_a_replaced_master_that_still_answers),
        TEST(notices_and_clear_move_to_the_new_master),
        TEST(another_sentinel_is_asked_when_the_first_is_out_of_date),
        TEST(unknown_name_and_replica_named_as_master_are_logged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Notices from one server. Those of a cluster and of Sentinel's master are tested with them. */
#include "redis/listener.h"
#include "redis/own_server.h"
#include "support/proxy.h"

#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

static void every_write_under_the_prefix_is_noticed_and_no_other(void **state) {
    (void)state;
    xfetch_redis_options options = patient_options();
    options.prefix = "a*\xff:";
    listener *hearer = listener_open(&options, server_address(server));
    client *writer = client_open(&options, "%s", server_address(server));
    server_command(server, "HSET \"a*\\xff:deleted\" record x");
    AWAIT(hearer->resets == 1);

    server_command(server, "SET \"ab\\xff:unrelated\" x");
    server_command(server, "DEL \"a*\\xff:deleted\"");
    assert_int_equal(xfetch_set(writer->cache, "", 0, NULL, "v", 1), XFETCH_OK);
    assert_true(client_caches(writer, "recomputed"));
    AWAIT(listener_heard(hearer, "recomputed"));
    assert_true(listener_heard(hearer, "deleted") && listener_heard(hearer, ""));
    assert_false(listener_heard(hearer, "unrelated"));

    assert_int_equal(hearer->resets, 1);
    server_command(server, "FLUSHALL");
    AWAIT(hearer->resets == 2);
    client_close(writer);
    listener_close(hearer);
}

/* The copy would last ten minutes. Subscribing drops it too, but only in one round of the three. */
static bool copy_is_dropped_by_a_del(client *user, const char *key, unsigned listeners) {
    char subscribed[16];
    snprintf(subscribed, sizeof subscribed, ":%u\r\n", listeners);
    for (int round = 0; round < 3; round++) {
        for (unsigned reads = UINT_MAX; reads != calls_of(server, "hget");) {
            reads = calls_of(server, "hget");
            client_get(user, key);
        }
        if (!server_await(server, "PUBSUB NUMSUB __redis__:invalidate", subscribed))
            return false;
        server_command(server, "DEL xfetch:%s", key);
        AWAIT(client_get(user, key) == XFETCH_FROM_RECOMPUTE);
    }
    return true;
}

static void another_clients_del_drops_the_copy_in_a_parent_and_its_child(void **state) {
    (void)state;
    client *user = client_open(NULL, "%s?near_ms=600000", server_address(server));
    assert_true(copy_is_dropped_by_a_del(user, "parent", 1));
    pid_t child = fork();
    if (child == 0)
        _exit(!copy_is_dropped_by_a_del(user, "child", 2));
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    assert_true(copy_is_dropped_by_a_del(user, "parent", 1));
    client_close(user);
}

static void lost_connection_is_replaced_and_drops_every_copy(void **state) {
    (void)state;
    listener *hearer = listener_open(NULL, server_address(server));
    AWAIT(hearer->resets == 1);
    server_restart(server);
    AWAIT(hearer->resets == 2);
    server_command(server, "SET xfetch:k x");
    AWAIT(listener_heard(hearer, "k"));
    listener_close(hearer);
}

static void silent_listener_is_replaced_once_a_read_meets_the_silence(void **state) {
    (void)state;
    test_proxy *proxy = proxy_start(server_port(server), (proxy_delay){0});
    xfetch_redis_options options = patient_options();
    options.timeout_ms = 300;
    listener *hearer = listener_open(&options, proxy_redis_url(proxy));
    AWAIT(listener_read(hearer, "k") == XFETCH_NOT_FOUND && hearer->resets >= 1);
    proxy_stall(proxy, PROXY_OPEN);
    unsigned resets = hearer->resets;
    AWAIT(listener_read(hearer, "k") == XFETCH_NOT_FOUND && hearer->resets > resets);
    server_command(server, "SET xfetch:k x");
    AWAIT(listener_heard(hearer, "k"));
    listener_close(hearer);
    proxy_stop(proxy);
}

static void refused_tracking_is_logged_once_and_reads_go_on(void **state) {
    (void)state;
    static const char *const rules[] = {"-client|id", "-client|tracking", "resetchannels"};
    for (size_t i = 0; i < COUNT(rules); i++) {
        char url[64];
        snprintf(url, sizeof url, "redis://ann:pw@127.0.0.1:%d", server_port(server));
        expect_ok(server_command(server, "ACL SETUSER ann reset on >pw ~* &* +@all %s", rules[i]));
        expect_ok(server_command(server, "CONFIG RESETSTAT"));
        listener *hearer = listener_open(NULL, url);
        AWAIT(hooks_logged(&hearer->hooks, "refuses tracking"));
        /* Long enough for the pause between two connections that were merely lost. */
        for (int reads = 0; reads < 6; reads++, nap_ms(25))
            assert_int_equal(listener_read(hearer, "k"), XFETCH_NOT_FOUND);
        assert_int_equal(calls_of(server, "auth"), 2);
        assert_int_equal(hearer->hooks.log_lines, 1);
        assert_int_equal(hearer->resets, 0);
        listener_close(hearer);
    }
}

static void notices_that_are_turned_off_cost_no_connection(void **state) {
    (void)state;
    xfetch_redis_options options = patient_options();
    options.notices = 0;
    listener *deaf = listener_open(&options, server_address(server));
    listener *hearer = listener_open(NULL, server_address(server));
    assert_int_equal(listener_read(deaf, "k"), XFETCH_NOT_FOUND);
    AWAIT(hearer->resets == 1);
    assert_int_equal(calls_of(server, "client|id"), 1);
    listener_close(hearer);
    listener_close(deaf);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_server, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_write_under_the_prefix_is_noticed_and_no_other),
        TEST(another_clients_del_drops_the_copy_in_a_parent_and_its_child),
        TEST(lost_connection_is_replaced_and_drops_every_copy),
        TEST(silent_listener_is_replaced_once_a_read_meets_the_silence),
        TEST(refused_tracking_is_logged_once_and_reads_go_on),
        TEST(notices_that_are_turned_off_cost_no_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

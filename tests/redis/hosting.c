/* What hosted services and proxies do: move a name, pause writes, hide commands and evict. */
#include "redis/listener.h"
#include "redis/own_server.h"
#include "support/proxy.h"

/* The proxy stands for a name: connections that are open stay with the old server. */
static void assert_name_is_followed(const char *demotion, const char *error) {
    test_server *old = server_start(SERVER_REDIS, NULL);
    test_proxy *name = proxy_start(server_port(old), (proxy_delay){0});
    client *user = client_open(NULL, "%s", proxy_redis_url(name));
    listener *hearer = listener_open(NULL, proxy_redis_url(name));
    assert_true(client_caches(user, "before"));
    AWAIT(hearer->resets == 1);
    assert_int_equal(listener_read(hearer, "before"), XFETCH_OK);

    proxy_set_server(name, server_port(server));
    expect_ok(server_command(old, "%s", demotion));
    if (strcmp(error, "NOREPLICAS") != 0)
        server_command(old, "REPLICAOF 127.0.0.1 %d", server_second_port(old));
    AWAIT(client_get(user, "moved") == XFETCH_FROM_CACHE);
    assert_string_equal(server_command(server, "EXISTS xfetch:moved"), ":1\r\n");
    assert_int_equal(client_logged(user, error), 1);

    AWAIT(hearer->backend->methods->remove(hearer->backend, "k", 1) == XFETCH_OK &&
          hearer->resets > 1);
    server_command(server, "DEL xfetch:moved");
    AWAIT(listener_heard(hearer, "moved"));
    listener_close(hearer);
    client_close(user);
    proxy_stop(name);
    server_stop(old);
}

static void moved_name_is_followed_whatever_the_old_server_says(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    assert_name_is_followed("CONFIG SET replica-serve-stale-data yes", "READONLY");
    assert_name_is_followed("CONFIG SET replica-serve-stale-data no", "MASTERDOWN");
    assert_name_is_followed("CONFIG SET min-replicas-to-write 1", "NOREPLICAS");
}

static void paused_writes_leave_hits_alone(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    xfetch_redis_options options = patient_options();
    options.timeout_ms = 1000;
    client *user = client_open(&options, "%s", server_address(server));
    AWAIT(client_get(user, "hit") == XFETCH_FROM_CACHE);
    expect_ok(server_command(server, "CLIENT PAUSE 600000 WRITE"));
    load crowd;
    load_start(&crowd, user, "cold", 2);
    for (int i = 0; i < 20; i++, nap_ms(5))
        assert_int_equal(client_get(user, "hit"), XFETCH_FROM_CACHE);
    assert_true(client_counters(user).backend_errors > 0);
    expect_ok(server_command(server, "CLIENT UNPAUSE"));
    load_stop(&crowd);
    AWAIT(client_get(user, "after") == XFETCH_FROM_CACHE);
    client_close(user);
}

static void twemproxy_carries_everything_that_has_a_key(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    test_server *second = server_start(SERVER_REDIS, NULL);
    char ports[2][8];
    snprintf(ports[0], sizeof ports[0], "%d", server_port(server));
    snprintf(ports[1], sizeof ports[1], "%d", server_port(second));
    test_server *proxy = server_start(SERVER_TWEMPROXY, ARGUMENTS(ports[0], ports[1]));
    client *user = client_open(NULL, "%s", server_address(proxy));
    for (unsigned i = 0; i < 100; i++) {
        char key[16];
        snprintf(key, sizeof key, "%u-key", i);
        assert_true(client_caches(user, key));
        assert_int_equal(xfetch_expire(user->cache, key, strlen(key)), XFETCH_OK);
        assert_true(client_caches(user, key));
    }
    assert_true(calls_of(server, "hget") > 0 && calls_of(second, "hget") > 0);
    assert_string_equal(user->hooks.log, "");

    assert_waits_by_polling(user);
    assert_int_equal(client_counters(user).backend_errors, 0);
    client_close(user);

    user = client_open(NULL, "%s", server_address(proxy));
    assert_int_equal(xfetch_clear(user->cache), XFETCH_UNSUPPORTED);
    assert_non_null(strstr(client_check(user).text, "warning proxy"));
    assert_works(user);

    listener *hearer = listener_open(NULL, server_address(proxy));
    AWAIT(listener_read(hearer, "held") == XFETCH_OK &&
          hooks_logged(&hearer->hooks, "refuses tracking"));
    listener_close(hearer);
    server_stop(proxy);
    server_stop(second);
}

static void server_that_hangs_up_for_a_while_is_not_taken_for_a_proxy(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    test_proxy *proxy = proxy_start(server_port(server), (proxy_delay){0});
    client *user = client_open(NULL, "%s", proxy_redis_url(proxy));
    proxy_cut(proxy, PROXY_ALL);
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
    proxy_resume(proxy);
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    client_close(user);
    proxy_stop(proxy);
}

static void server_without_role_or_client_works_behind_sentinel(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, ARGUMENTS("--rename-command", "ROLE", "HIDDEN1",
                                                  "--rename-command", "CLIENT", "HIDDEN2"));
    test_server *sentinel = server_start(SERVER_SENTINEL, NULL);
    expect_ok(
        server_command(sentinel, "SENTINEL MONITOR main 127.0.0.1 %d 1", server_port(server)));
    assert_works(client_open(NULL, "redis+sentinel://%s/main", server_address(sentinel)));
    server_stop(sentinel);
}

/* Of 50 leases, while a third of 3,000 idle values of an hour's TTL make way. */
static unsigned leases_evicted_under(const char *policy) {
    server_command(server, "FLUSHALL\r\nCONFIG SET maxmemory 0 maxmemory-policy %s", policy);
    server_command(server,
                   "EVAL \"redis.call('SET', 0, string.rep('x', 1000)) for i = 1, 3000 do "
                   "redis.call('RESTORE', i, 3600000, redis.call('DUMP', 0), 'IDLETIME', 60) "
                   "end\" 0");
    client *user = client_open(NULL, "%s", server_address(server));
    char keys[50][8];
    xfetch_lease leases[COUNT(keys)];
    for (size_t i = 0; i < COUNT(keys); i++) {
        snprintf(keys[i], sizeof keys[i], "%zu", i);
        leases[i] = lease_on(keys[i], 1);
        assert_int_equal(client_acquire(user, &leases[i]), XFETCH_LEASE_OK);
    }
    const char *used = strstr(server_command(server, "INFO memory"), "used_memory:");
    server_command(server, "CONFIG SET maxmemory %lu",
                   strtoul(used + strlen("used_memory:"), NULL, 10) - 1000000);
    AWAIT(strtoul(server_command(server, "DBSIZE") + 1, NULL, 10) < 2500);

    unsigned evicted = 0;
    for (size_t i = 0; i < COUNT(keys); i++)
        evicted += client_commit(user, &leases[i]) != XFETCH_LEASE_OK;
    client_close(user);
    return evicted;
}

/* This is the advice of docs/redis.md. */
static void leases_outlast_eviction_by_use_but_not_by_ttl(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    assert_int_equal(leases_evicted_under("allkeys-lru"), 0);
    assert_int_equal(leases_evicted_under("volatile-lru"), 0);
    assert_true(leases_evicted_under("volatile-ttl") > 10);
}

static atomic_size_t operations_done;

static void note_done(xfetch_operation *operation) {
    (void)operation;
    operations_done++;
}

/* Later connections reach a frozen server, as they would a full backlog. The renewal opens one. */
static void connection_that_hangs_while_opening_spares_the_one_that_works(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    test_server *frozen = server_start(SERVER_REDIS, NULL);
    test_proxy *proxy = proxy_start(server_port(server), (proxy_delay){0});
    client *user = client_open(NULL, "%s?timeout_ms=1000", proxy_redis_url(proxy));
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE);
    server_freeze(frozen);
    proxy_set_server(proxy, server_port(frozen));

    xfetch_operation renewal = {
        .kind = XFETCH_OP_RENEW, .lease = lease_on("k", 1), .done = note_done};
    user->backend->methods->submit(user->backend, &(xfetch_operation *){&renewal}, 1);
    AWAIT(operations_done == 1);
    AWAIT(client_logged(user, "no reply"));
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_CACHE);
    client_close(user);
    proxy_stop(proxy);
    server_stop(frozen);
}

/* Each get is allowed 50 ms for its size, and they come faster than that. */
static void stream_of_large_gets_does_not_put_off_a_frozen_servers_timeout(void **state) {
    (void)state;
    static char large[1 << 20];
    static xfetch_operation gets[400];
    server = server_start(SERVER_REDIS, NULL);
    client *user = client_open(NULL, "%s?timeout_ms=500", server_address(server));
    AWAIT(xfetch_set(user->cache, "k", 1, NULL, large, sizeof large) == XFETCH_OK);
    server_freeze(server);
    operations_done = 0;
    size_t sent = 0;
    for (; sent < COUNT(gets) && operations_done == 0; sent++, nap_ms(10)) {
        gets[sent] = (xfetch_operation){.lease = lease_on("k", 0), .done = note_done};
        user->backend->methods->submit(user->backend, &(xfetch_operation *){&gets[sent]}, 1);
    }
    AWAIT(operations_done == sent);
    assert_true(sent < COUNT(gets));
    client_close(user);
}

#define TEST(name) cmocka_unit_test_teardown(name, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(moved_name_is_followed_whatever_the_old_server_says),
        TEST(paused_writes_leave_hits_alone),
        TEST(twemproxy_carries_everything_that_has_a_key),
        TEST(server_that_hangs_up_for_a_while_is_not_taken_for_a_proxy),
        TEST(server_without_role_or_client_works_behind_sentinel),
        TEST(leases_outlast_eviction_by_use_but_not_by_ttl),
        TEST(connection_that_hangs_while_opening_spares_the_one_that_works),
        TEST(stream_of_large_gets_does_not_put_off_a_frozen_servers_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The ways to reach one server: addresses, passwords, ACL users, databases and credentials that
 * change. */
#include "redis/listener.h"
#include "redis/own_server.h"

static void unix_socket_ipv6_and_host_name_all_reach_the_server(void **state) {
    (void)state;
    server = server_start(
        SERVER_REDIS, ARGUMENTS("--bind", "127.0.0.1", "::1", "--unixsocket", "{dir}/redis.sock"));
    assert_works(client_open(NULL, "unix://%s/redis.sock", server_directory(server)));
    assert_works(client_open(NULL, "valkey://[::1]:%d/", server_port(server)));
    assert_works(client_open(NULL, "localhost:%d\n", server_port(server)));
    assert_logged_once(client_open(NULL, "%s/missing.sock", server_directory(server)),
                       "cannot connect");
}

static void database_and_prefix_place_the_key(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    xfetch_redis_options options = patient_options();
    options.prefix = "app:";
    client *user = client_open(&options, "%s/3", server_address(server));
    assert_true(client_caches(user, "k"));
    assert_string_equal(server_command(server, "DBSIZE"), ":0\r\n");
    assert_string_equal(server_command(server, "SELECT 3\r\nHEXISTS app:k record"),
                        "+OK\r\n:1\r\n");
    client_close(user);

    assert_logged_once(client_open(NULL, "%s/99", server_address(server)), "database");
    assert_string_equal(server_command(server, "DBSIZE"), ":0\r\n");
}

static void password_is_sent_and_a_wrong_one_is_logged_once(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, ARGUMENTS("--requirepass", "p@ss/secret"));
    int port = server_port(server);
    assert_works(client_open(NULL, "redis://:p%%40ss%%2Fsecret@127.0.0.1:%d", port));
    xfetch_redis_options options = patient_options();
    options.password = "p@ss/secret";
    assert_works(client_open(&options, "redis://:other@127.0.0.1:%d", port));
    assert_logged_once(client_open(NULL, "redis://:secret@127.0.0.1:%d", port), "WRONGPASS");
    assert_logged_once(client_open(NULL, "redis://127.0.0.1:%d", port), "NOAUTH");
}

static void password_that_the_server_echoes_stays_out_of_the_log(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, ARGUMENTS("--rename-command", "AUTH", "HIDDEN"));
    assert_logged_once(client_open(NULL, "redis://secret@127.0.0.1:%d", server_port(server)),
                       "authentication failed");
}

/* The commands are those that docs/redis.md lists. */
#define BASIC_RULES                                                                                \
    "ACL SETUSER ann on >pw ~xfetch:* resetchannels +ping +time +eval +evalsha +hget +hmget "      \
    "+hset +hdel +hkeys +hexists +hstrlen +del +pttl +pexpire +persist +publish +subscribe"

static void acl_user_without_channels_waits_by_polling(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    expect_ok(server_command(server, BASIC_RULES));
    client *user = client_open(NULL, "redis://ann:pw@127.0.0.1:%d", server_port(server));
    assert_waits_by_polling(user);
    assert_int_equal(client_get(user, "held"), XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_expire(user->cache, "held", 4), XFETCH_OK);
    assert_int_equal(client_counters(user).backend_errors, 0);
    client_close(user);
}

static void documented_permissions_suffice_for_notices_clear_and_check(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS,
                          ARGUMENTS("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"));
    expect_ok(server_command(server,
                             BASIC_RULES " &xfetch:wake &__redis__:invalidate +client|setname "
                                         "+client|id +client|tracking +scan +info"));
    char url[64];
    snprintf(url, sizeof url, "redis://ann:pw@127.0.0.1:%d", server_port(server));
    listener *hearer = listener_open(NULL, url);
    AWAIT(hearer->resets == 1);
    client *user = client_open(NULL, "%s", url);
    assert_true(client_caches(user, "k"));
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    assert_null(strstr(client_check(user).text, "warning"));
    assert_works(user);
    listener_close(hearer);
}

static void command_that_a_script_may_not_run_is_logged_with_its_cause(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    assert_string_equal(server_command(server, "ACL SETUSER ann on >secret ~* +@all -hset -del"),
                        "+OK\r\n");
    client *user = client_open(NULL, "redis://ann:secret@127.0.0.1:%d", server_port(server));
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_RECOMPUTE);
    /* Redis 7.0 does not say which command. */
    assert_int_equal(client_logged(user, "'hset'") + client_logged(user, "can't run"), 1);
    client_close(user);
}

/* Credentials that change */

typedef struct tokens {
    atomic_uint newest; /* the password is "secret" and this number; the hook has none at 0 */
    uint64_t lifetime_ms;
} tokens;

static int give_token(void *user, xfetch_redis_credentials *credentials) {
    const tokens *source = user;
    unsigned newest = source->newest;
    snprintf(credentials->username, sizeof credentials->username, "ann");
    snprintf(credentials->password, sizeof credentials->password, "secret%u", newest);
    credentials->lifetime_ms = source->lifetime_ms;
    return newest == 0;
}

static xfetch_redis_options serve_with_tokens(tokens *source) {
    server = server_start(SERVER_REDIS, NULL);
    expect_ok(server_command(server, "ACL SETUSER ann on >secret1 ~* &* +@all"));
    xfetch_redis_options options = patient_options();
    options.credentials = give_token;
    options.credentials_user = source;
    return options;
}

static void changed_password_comes_from_the_hook_at_the_next_connection(void **state) {
    (void)state;
    tokens source = {.newest = 1};
    xfetch_redis_options options = serve_with_tokens(&source);
    client *user = client_open(&options, "redis://bob:unused@127.0.0.1:%d", server_port(server));
    assert_true(client_caches(user, "before"));
    expect_ok(server_command(server, "ACL SETUSER ann resetpass >secret2"));
    source.newest = 2;
    assert_string_equal(server_command(server, "CLIENT KILL USER ann"), ":1\r\n");
    assert_int_equal(client_get(user, "before"), XFETCH_FROM_CACHE);
    assert_works(user);

    source.newest = 0;
    assert_logged_once(client_open(&options, "%s", server_address(server)), "hook has no login");
}

static void open_connection_logs_in_again_and_outlasts_a_refused_token(void **state) {
    (void)state;
    tokens source = {.newest = 1, .lifetime_ms = 200};
    xfetch_redis_options options = serve_with_tokens(&source);
    client *user = client_open(&options, "%s", server_address(server));
    assert_true(client_caches(user, "k"));
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE && calls_of(server, "auth") >= 3);

    source.newest = 2;
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE && client_logged(user, "hook's new login"));
    expect_ok(server_command(server, "ACL SETUSER ann resetpass >secret2"));
    AWAIT(client_get(user, "k") == XFETCH_FROM_CACHE && client_logged(user, "renewed again"));
    assert_int_equal(calls_of(server, "client|setname"), 1);
    assert_int_equal(client_counters(user).backend_errors, 0);
    assert_int_equal(client_logged(user, "secret"), 0);
    client_close(user);
}

static void listener_renews_its_login_by_connecting_again(void **state) {
    (void)state;
    tokens source = {.newest = 1, .lifetime_ms = 200};
    xfetch_redis_options options = serve_with_tokens(&source);
    listener *hearer = listener_open(&options, server_address(server));
    AWAIT(hearer->resets >= 1);
    expect_ok(server_command(server, "ACL SETUSER ann resetpass >secret2"));
    source.newest = 2;
    unsigned resets = hearer->resets;
    AWAIT(hearer->resets >= resets + 2);
    listener_close(hearer);
}

static void connections_carry_the_client_name(void **state) {
    (void)state;
    static const char *const names[][2] = {{NULL, "xfetch"}, {"shop/7", "shop/7"}, {"", ""}};
    server = server_start(SERVER_REDIS, NULL);
    for (size_t i = 0; i < COUNT(names); i++) {
        xfetch_redis_options options = patient_options();
        options.client_name = names[i][0];
        client *user = client_open(&options, "%s/%zu", server_address(server), i + 1);
        assert_true(client_caches(user, "k"));
        const char *line = strstr(server_command(server, "CLIENT LIST"), " name=");
        char wanted[32];
        snprintf(wanted, sizeof wanted, " name=%s ", names[i][1]);
        assert_memory_equal(line, wanted, strlen(wanted));
        server_command(server, "CLIENT KILL TYPE normal");
        client_close(user);
    }
}

#define TEST(name) cmocka_unit_test_teardown(name, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(unix_socket_ipv6_and_host_name_all_reach_the_server),
        TEST(database_and_prefix_place_the_key),
        TEST(password_is_sent_and_a_wrong_one_is_logged_once),
        TEST(password_that_the_server_echoes_stays_out_of_the_log),
        TEST(acl_user_without_channels_waits_by_polling),
        TEST(documented_permissions_suffice_for_notices_clear_and_check),
        TEST(command_that_a_script_may_not_run_is_logged_with_its_cause),
        TEST(changed_password_comes_from_the_hook_at_the_next_connection),
        TEST(open_connection_logs_in_again_and_outlasts_a_refused_token),
        TEST(listener_renews_its_login_by_connecting_again),
        TEST(connections_carry_the_client_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

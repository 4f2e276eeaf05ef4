/* The methods that look over a server: clear, list, inspect and check. */
#include "redis/own_server.h"

#include <sys/wait.h>
#include <unistd.h>

static client *open_under(const char *prefix) {
    xfetch_redis_options options = patient_options();
    options.prefix = prefix;
    return client_open(&options, "%s", server_address(server));
}

static void fill(unsigned count) {
    server_command(
        server, "EVAL \"for i = 1, %u do redis.call('HSET', 'xfetch:' .. i, 'record', 'x') end\" 0",
        count);
}

static void clear_takes_every_byte_of_the_prefix_literally(void **state) {
    (void)state;
    static const char *const prefixes[] = {"a*:", "a?:",        "a[b]:",      "a\\b:",
                                           "ab:", "a[^c]:",     "a[:",        "b\\",
                                           "*",   "a\xff\r\n:", "a\xfe\r\n:", "{a}"};
    client *users[COUNT(prefixes)];
    for (size_t i = 0; i < COUNT(prefixes); i++)
        users[i] = open_under(prefixes[i]);
    for (size_t cleared = 0; cleared < COUNT(prefixes); cleared++) {
        for (size_t i = 0; i < COUNT(prefixes); i++)
            client_get(users[i], "k");
        assert_int_equal(xfetch_clear(users[cleared]->cache), XFETCH_OK);
        for (size_t i = 0; i < COUNT(prefixes); i++)
            assert_int_equal(client_get(users[i], "k"),
                             i == cleared ? XFETCH_FROM_RECOMPUTE : XFETCH_FROM_CACHE);
    }
    for (size_t i = 0; i < COUNT(prefixes); i++)
        client_close(users[i]);
}

static xfetch_lease fail_once(client *user, const char *key) {
    xfetch_lease lease = lease_on(key, 1);
    assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_OK);
    lease.commit = XFETCH_COMMIT_FAILURE;
    lease.backoff_ms = lease.keep_ms = 600000;
    lease.failures = 3;
    lease.error = -7;
    assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_OK);
    return lease;
}

static int count_entry(const xfetch_key_state *entry, void *count) {
    (void)entry;
    ++*(size_t *)count;
    return 0;
}

static void clear_and_list_pass_over_a_cache_whose_prefix_starts_with_theirs(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {"shop", "shop2"}, {"shop:", "shop:eu:"}, {"shop:eu:", "shop:"}, {"shop", ""}};
    for (size_t i = 0; i < COUNT(pairs); i++) {
        const char *key = i == 2 ? "eu:theirs" : "shop's";
        client *own = open_under(pairs[i][0]), *other = open_under(pairs[i][1]);
        xfetch_lease lease = lease_on("eu:held", 1);
        assert_true(client_caches(own, "2ours") && client_caches(other, key));
        assert_int_equal(client_acquire(other, &lease), XFETCH_LEASE_OK);
        size_t count = 0;
        assert_int_equal(xfetch_list(own->cache, "", 0, count_entry, &count), XFETCH_OK);
        assert_int_equal(count, 1);

        assert_int_equal(xfetch_clear(own->cache), XFETCH_OK);
        assert_int_equal(client_get(other, key), XFETCH_FROM_CACHE);
        assert_int_equal(client_commit(other, &lease), XFETCH_LEASE_OK);
        assert_string_equal(server_command(server, "DBSIZE"), ":1\r\n");
        assert_int_equal(xfetch_invalidate(other->cache, key, strlen(key)), XFETCH_OK);
        client_close(own);
        client_close(other);
    }
}

static void clear_works_on_a_full_server(void **state) {
    (void)state;
    fill(10);
    expect_ok(server_command(server, "CONFIG SET maxmemory 1"));
    client *user = open_under(NULL);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    assert_string_equal(server_command(server, "DBSIZE"), ":0\r\n");
    client_close(user);
}

static void clear_ends_leases_and_backoffs_and_spares_foreign_data(void **state) {
    (void)state;
    client *user = open_under(NULL);
    xfetch_lease held = lease_on("held", 1), failed = fail_once(user, "failed");
    assert_int_equal(client_acquire(user, &held), XFETCH_LEASE_OK);
    failed.failures = 0;
    assert_int_equal(client_acquire(user, &failed), XFETCH_LEASE_BACKOFF);
    assert_int_equal(failed.failures, 3);
    server_command(server, "SET xfetch:text x\r\nHSET xfetch:hash name x");
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    assert_string_equal(server_command(server, "DBSIZE"), ":2\r\n");
    assert_int_equal(client_commit(user, &held), XFETCH_LEASE_LOST);
    assert_int_equal(client_acquire(user, &failed), XFETCH_LEASE_OK);
    client_close(user);
}

static void clear_goes_in_steps_and_reports_what_it_cannot_do(void **state) {
    (void)state;
    fill(5000);
    client *user = open_under("");
    assert_int_equal(xfetch_clear(user->cache), XFETCH_INVALID);
    client_close(user);

    for (const char *const *rule = ARGUMENTS("-scan", "-del"); *rule; rule++) {
        expect_ok(server_command(server, "ACL SETUSER ann reset on >pw ~* +@all %s", *rule));
        user = client_open(NULL, "redis://ann:pw@127.0.0.1:%d", server_port(server));
        assert_int_equal(xfetch_clear(user->cache), XFETCH_BACKEND_FAILED);
        assert_int_equal(client_logged(user, "refuses"), 1);
        client_close(user);
    }
    assert_string_equal(server_command(server, "EXISTS xfetch:1 xfetch:5000"), ":2\r\n");

    expect_ok(server_command(server, "CONFIG RESETSTAT"));
    user = open_under(NULL);
    assert_int_equal(xfetch_clear(user->cache), XFETCH_OK);
    assert_string_equal(server_command(server, "DBSIZE"), ":0\r\n");
    assert_true(calls_of(server, "scan") >= 5);
    client_close(user);
}

typedef struct tally {
    bool seen[2501];
    unsigned visits, limit;
} tally;

static int note_number(const void *key, size_t key_size, void *arg) {
    tally *self = arg;
    char text[16];
    snprintf(text, sizeof text, "%.*s", (int)key_size, (const char *)key);
    self->seen[strtoul(text, NULL, 10)] = true;
    return ++self->visits == self->limit;
}

static void list_gives_each_key_under_the_prefix_until_it_is_stopped(void **state) {
    (void)state;
    fill(2500);
    server_command(server, "HSET xfetch0 record x");
    client *user = open_under(NULL);
    tally all = {.limit = 0}, few = {.limit = 3};
    assert_int_equal(user->backend->methods->list(user->backend, note_number, &all), XFETCH_OK);
    for (size_t i = 0; i < COUNT(all.seen); i++)
        assert_int_equal(all.seen[i], i > 0);
    assert_int_equal(user->backend->methods->list(user->backend, note_number, &few), XFETCH_OK);
    assert_int_equal(few.visits, 3);
    client_close(user);
}

/* The record's bytes are gone, and its size stays. */
static xfetch_inspection inspect(client *user, const char *key) {
    xfetch_inspection found = {
        .read = {.key = key, .key_size = strlen(key), .status = XFETCH_BACKEND_FAILED}};
    user->backend->methods->inspect(user->backend, &(xfetch_inspection *){&found}, 1);
    if (found.read.record.release)
        found.read.record.release(found.read.record.pin);
    return found;
}

static void inspect_tells_records_and_failures_and_changes_nothing(void **state) {
    (void)state;
    client *user = open_under(NULL);
    assert_true(client_caches(user, "stored"));
    fail_once(user, "failed");
    server_command(server, "SET xfetch:foreign x");
    /* A replica refuses any write. */
    expect_ok(server_command(server, "REPLICAOF 127.0.0.1 %d", server_second_port(server)));

    xfetch_inspection found = inspect(user, "stored");
    assert_true(found.read.status == XFETCH_OK && !found.held && found.failures == 0);
    assert_true(found.read.record.size > XFETCH_RECORD_HEADER_SIZE);
    found = inspect(user, "failed");
    assert_true(found.read.status == XFETCH_NOT_FOUND && !found.held);
    assert_true(found.failures == 3 && found.error == -7);
    assert_in_range(found.backoff_ms, 500000, 600000);
    found = inspect(user, "foreign");
    assert_true(found.read.status == XFETCH_OK && found.read.record.size == 0);
    assert_int_equal(inspect(user, "absent").read.status, XFETCH_NOT_FOUND);
    client_close(user);
}

static void inspect_names_the_process_that_took_the_lease(void **state) {
    (void)state;
    client *user = open_under(NULL);
    xfetch_lease lease = lease_on("k", UINT64_MAX);
    pid_t child = fork();
    if (child == 0)
        _exit(!client_caches(user, "first") || client_acquire(user, &lease) != XFETCH_LEASE_OK);
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && status == 0);

    AWAIT(inspect(user, "k").holder.held_ms >= 50);
    user->backend->methods->renew(user->backend, &(xfetch_lease *){&lease}, 1);
    xfetch_inspection found = inspect(user, "k");
    char host[256];
    assert_int_equal(gethostname(host, sizeof host), 0);
    assert_true(found.held && found.holder.held_ms >= 50);
    assert_int_equal(found.holder.pid, child);
    assert_string_equal(found.holder.host, host);

    server_command(server, "HSET xfetch:k lease_at 1");
    assert_false(inspect(user, "k").held);
    client_close(user);
}

static void assert_finds(const char *login, const char *wanted, const char *unwanted) {
    client *user = client_open(NULL, "redis://%s127.0.0.1:%d", login, server_port(server));
    findings found = client_check(user);
    if (!strstr(found.text, wanted) || strstr(found.text, unwanted))
        fail_msg("wanted \"%s\" and no \"%s\" in:\n%s", wanted, unwanted, found.text);
    client_close(user);
}

static void check_names_risky_settings_and_missing_permissions(void **state) {
    (void)state;
    assert_finds("", "no maxmemory", "refuses");
    expect_ok(server_command(server, "CONFIG SET maxmemory 1gb"));
    assert_finds("", "nothing new is stored", "error");
    for (const char *const *policy =
             ARGUMENTS("volatile-ttl", "allkeys-lfu", "volatile-lfu", "allkeys-random");
         *policy; policy++) {
        expect_ok(server_command(server, "CONFIG SET maxmemory-policy %s", *policy));
        assert_finds("", "warning eviction", "error");
    }
    expect_ok(server_command(server, "CONFIG SET maxmemory-policy allkeys-lru"));
    assert_finds("", "info version", "warning");

    static const char *const cases[][3] = {{"-info", "does not tell its version", "refuses"},
                                           {"-publish", "refuses PUBLISH", "refuses SUBSCRIBE"},
                                           {"-subscribe", "refuses SUBSCRIBE", "refuses PUBLISH"},
                                           {"-client|tracking", "refuses tracking", "poll"},
                                           {"off", "error servers", "version"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        expect_ok(
            server_command(server, "ACL SETUSER ann reset on >pw ~* &* +@all %s", cases[i][0]));
        assert_finds("ann:pw@", cases[i][1], cases[i][2]);
    }
    expect_ok(server_command(server, "REPLICAOF 127.0.0.1 %d", server_second_port(server)));
    assert_finds("", "error role", "refuses");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_server, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(clear_takes_every_byte_of_the_prefix_literally),
        TEST(clear_and_list_pass_over_a_cache_whose_prefix_starts_with_theirs),
        TEST(clear_works_on_a_full_server),
        TEST(clear_ends_leases_and_backoffs_and_spares_foreign_data),
        TEST(clear_goes_in_steps_and_reports_what_it_cannot_do),
        TEST(list_gives_each_key_under_the_prefix_until_it_is_stopped),
        TEST(inspect_tells_records_and_failures_and_changes_nothing),
        TEST(inspect_names_the_process_that_took_the_lease),
        TEST(check_names_risky_settings_and_missing_permissions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

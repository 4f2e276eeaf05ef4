/* One real server in each of its moods. */
#include "redis/client.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static test_server *server;
static client *user;

static int start(void **state) {
    (void)state;
    server = server_start(SERVER_REDIS, NULL);
    user = client_open(NULL, "%s", server_address(server));
    return 0;
}

static int stop(void **state) {
    (void)state;
    client_close(user);
    server_stop(server);
    return 0;
}

static void reopen(const xfetch_redis_options *options) {
    client_close(user);
    user = client_open(options, "%s", server_address(server));
}

static void command(const char *line) {
    assert_int_not_equal(server_command(server, "%s", line)[0], '-');
}

static long statistic(const char *name) {
    const char *at = strstr(server_command(server, "INFO all"), name);
    return at ? strtol(at + strlen(name), NULL, 10) : 0;
}

static void hit_is_one_plain_command(void **state) {
    (void)state;
    assert_true(client_caches(user, "k"));
    command("CONFIG RESETSTAT");
    for (int i = 0; i < 100; i++)
        assert_int_equal(client_get(user, "k"), XFETCH_FROM_CACHE);
    assert_int_equal(statistic("cmdstat_hget:calls="), 100);
    assert_int_equal(statistic("cmdstat_evalsha:calls="), 0);
    assert_in_range(statistic("total_reads_processed:"), 100, 110);
}

static void flushed_scripts_are_sent_again(void **state) {
    (void)state;
    assert_true(client_caches(user, "a"));
    command("SCRIPT FLUSH");
    assert_true(client_caches(user, "b"));
    assert_true(client_caches(user, "c"));
    assert_int_equal(statistic("errorstat_NOSCRIPT:count="), 1);
    assert_int_equal(client_counters(user).backend_errors, 0);
}

static void dead_idle_connection_costs_no_failure(void **state) {
    (void)state;
    assert_true(client_caches(user, "k"));
    command("CLIENT KILL TYPE normal");
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_CACHE);
    server_restart(server);
    assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, "k", 1), XFETCH_OK);
    assert_string_equal(user->hooks.log, "");
}

static void full_server_still_serves_and_invalidates(void **state) {
    (void)state;
    assert_true(client_caches(user, "a") && client_caches(user, "b"));
    xfetch_lease lease = lease_on("leased", 1);
    assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_OK);
    command("CONFIG SET maxmemory 1");

    lease.commit = XFETCH_COMMIT_STORE;
    lease.record = (xfetch_record){.data = "record", .size = 6};
    lease.keep_ms = 60000;
    assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_UNKNOWN);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(client_get(user, "a"), XFETCH_FROM_CACHE);
        assert_int_equal(client_get(user, "new"), XFETCH_FROM_RECOMPUTE);
    }
    assert_int_equal(xfetch_set(user->cache, "new", 3, NULL, "x", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(xfetch_expire(user->cache, "a", 1), XFETCH_OK);
    assert_int_equal(xfetch_invalidate(user->cache, "b", 1), XFETCH_OK);
    assert_string_equal(server_command(server, "KEYS *"), "*1\r\n$8\r\nxfetch:a\r\n");
    assert_int_equal(client_logged(user, "OOM"), 1);

    command("CONFIG SET maxmemory 0");
    assert_true(client_caches(user, "a"));
    assert_int_equal(client_logged(user, "again"), 1);
}

static void replica_serves_hits_and_confirms_no_write(void **state) {
    (void)state;
    assert_true(client_caches(user, "a"));
    server_command(server, "REPLICAOF 127.0.0.1 %d", server_second_port(server));
    for (int i = 0; i < 3; i++) {
        assert_int_equal(client_get(user, "a"), XFETCH_FROM_CACHE);
        assert_int_equal(client_get(user, "b"), XFETCH_FROM_RECOMPUTE);
        assert_int_equal(xfetch_invalidate(user->cache, "c", 1), XFETCH_BACKEND_FAILED);
        assert_int_equal(xfetch_expire(user->cache, "d", 1), XFETCH_BACKEND_FAILED);
    }
    assert_int_equal(client_logged(user, "READONLY"), 1);
    command("REPLICAOF NO ONE");
    assert_true(client_caches(user, "b"));
}

static void server_that_cannot_save_serves_hits_to_new_connections(void **state) {
    (void)state;
    assert_true(client_caches(user, "a"));
    char snapshot[128];
    snprintf(snapshot, sizeof snapshot, "%s/dump.rdb", server_directory(server));
    assert_int_equal(mkdir(snapshot, 0700), 0);
    command("CONFIG SET save \"3600 1\"\r\nBGSAVE");
    assert_true(server_await(server, "PING", "MISCONF"));
    reopen(NULL);
    assert_int_equal(client_get(user, "a"), XFETCH_FROM_CACHE);
    assert_int_equal(xfetch_invalidate(user->cache, "a", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(client_logged(user, "MISCONF"), 1);
}

static void foreign_and_damaged_data_is_repaired(void **state) {
    (void)state;
    static const char *const damage[] = {
        "SET xfetch:k text",
        "RPUSH xfetch:k a b",
        "HSET xfetch:k record short other field",
        "HSET xfetch:k record 0123456789012345678901234567890123456789012345678",
        "HSET xfetch:k record x token 1 lease_at 99999999999999 lease_ms 2000",
        "HSET xfetch:k record x token 1 lease_at 1 lease_ms inf failed_at nan backoff_ms 9",
        "HSET xfetch:k record x failed_at 1 keep_ms 99999999999999 failures -1e300",
    };
    for (size_t i = 0; i < COUNT(damage); i++) {
        uint64_t damaged = client_counters(user).damaged;
        command("DEL xfetch:k");
        command(damage[i]);
        assert_true(client_caches(user, "k"));
        assert_true(client_counters(user).damaged > damaged);
        assert_string_equal(server_command(server, "HLEN xfetch:k"), ":2\r\n");
    }
    command("SET xfetch:k text");
    assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, "k", 1), XFETCH_OK);
    assert_int_equal(client_counters(user).backend_errors, 0);
}

static void large_record_is_measured_before_it_is_read_until_it_shrinks(void **state) {
    (void)state;
    static char large[8 << 20];
    assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, large, sizeof large), XFETCH_OK);
    xfetch_value value;
    assert_int_equal(xfetch_peek(user->cache, "k", 1, &value), XFETCH_OK);
    assert_int_equal(value.size, sizeof large);
    xfetch_release(&value);
    assert_int_equal(statistic("cmdstat_hstrlen:calls="), 1);

    command("DEL xfetch:k");
    assert_true(client_caches(user, "k"));
    assert_int_equal(statistic("cmdstat_hstrlen:calls="), 2);
    assert_int_equal(xfetch_expire(user->cache, "k", 1), XFETCH_OK);
    assert_int_equal(statistic("cmdstat_hstrlen:calls="), 3);
}

static void value_over_the_servers_limit_is_too_large(void **state) {
    (void)state;
    static char large[24 << 20];
    command("CONFIG SET proto-max-bulk-len 1mb");
    for (size_t size = (1 << 20) + 1; size < sizeof large; size *= 4) {
        assert_true(client_caches(user, "k"));
        assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, large, size), XFETCH_TOO_LARGE);
        assert_string_equal(server_command(server, "EXISTS xfetch:k"), ":0\r\n");
    }
}

static void too_large_records_spoil_no_other_commit_of_a_batch(void **state) {
    (void)state;
    static char large[2 << 20];
    char keys[20][4];
    xfetch_lease leases[COUNT(keys)], *batch[COUNT(keys)];
    command("CONFIG SET proto-max-bulk-len 1mb");
    for (unsigned i = 0; i < COUNT(keys); i++) {
        snprintf(keys[i], sizeof keys[i], "%u", i);
        batch[i] = &leases[i];
        leases[i] = lease_on(keys[i], 1);
        assert_int_equal(client_acquire(user, &leases[i]), XFETCH_LEASE_OK);
        leases[i].answer = XFETCH_LEASE_UNKNOWN;
        leases[i].commit = XFETCH_COMMIT_STORE;
        leases[i].record = (xfetch_record){.data = large, .size = i % 2 ? sizeof large : 50};
        leases[i].keep_ms = 60000;
    }
    user->backend->methods->commit(user->backend, batch, COUNT(batch));
    for (size_t i = 0; i < COUNT(keys); i++)
        assert_int_equal(leases[i].answer, i % 2 ? XFETCH_LEASE_TOO_LARGE : XFETCH_LEASE_OK);
    assert_string_equal(server_command(server, "DBSIZE"), ":10\r\n");
}

static void pool_of_two_serves_200_threads(void **state) {
    (void)state;
    xfetch_redis_options options = patient_options();
    options.pool_size = 2;
    reopen(&options);
    long before = statistic("total_connections_received:");
    load crowd;
    load_start(&crowd, user, "pool", 200);
    load_stop(&crowd);
    assert_int_equal(client_counters(user).backend_errors, 0);
    /* The pool's two, perhaps the subscriber's, and the one that asks. */
    assert_in_range(statistic("total_connections_received:") - before, 2, 4);
}

static void ignore_signal(int number) {
    (void)number;
}

static void late_reply_answers_nobody_and_signals_move_no_deadline(void **state) {
    (void)state;
    assert_true(client_caches(user, "a") && client_caches(user, "b"));
    xfetch_redis_options options = patient_options();
    options.timeout_ms = 200;
    options.pool_size = 1;
    reopen(&options);
    AWAIT(client_get(user, "a") == XFETCH_FROM_CACHE);

    server_freeze(server);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    assert_int_equal(client_get(user, "a"), XFETCH_FROM_RECOMPUTE);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    assert_true(client_logged(user, "timed out"));
    server_thaw(server);

    xfetch_value value;
    AWAIT(xfetch_peek(user->cache, "b", 1, &value) == XFETCH_OK);
    assert_string_equal(value.data, "b");
    xfetch_release(&value);
    assert_true(client_logged(user, "answers again"));
}

static void forked_child_closing_leaves_the_parents_connection(void **state) {
    (void)state;
    assert_int_equal(xfetch_set(user->cache, "k", 1, NULL, "k", 1), XFETCH_OK);
    long before = statistic("total_connections_received:");
    pid_t child = fork();
    if (child == 0) {
        bool hit = client_get(user, "k") == XFETCH_FROM_CACHE;
        xfetch_close(user->cache);
        _exit(hit ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_int_equal(client_get(user, "k"), XFETCH_FROM_CACHE);
    /* The child's own, and the one that asks. */
    assert_int_equal(statistic("total_connections_received:") - before, 2);
}

static xfetch_operation perform(xfetch_operation_kind kind, const char *key, uint64_t seen_id,
                                const void *bytes, size_t size) {
    xfetch_operation operation = {.kind = kind, .status = XFETCH_BACKEND_FAILED};
    operation.lease = (xfetch_lease){.key = key,
                                     .key_size = strlen(key),
                                     .seen_id = seen_id,
                                     .record = {.data = bytes, .size = size},
                                     .keep_ms = XFETCH_FOREVER};
    user->backend->methods->perform(user->backend, (xfetch_operation *[]){&operation}, 1);
    return operation;
}

static void appends_are_read_in_order_and_make_no_record(void **state) {
    (void)state;
    static const char key[] = "\xffxfetch:c0000000000000001";
    static unsigned char page[6000];
    for (size_t i = 0; i < sizeof page; i++)
        page[i] = (unsigned char)(i % 251);
    assert_int_equal(perform(XFETCH_OP_APPEND, key, 0, page, 100).status, XFETCH_NOT_FOUND);
    assert_int_equal(perform(XFETCH_OP_GET, key, 0, NULL, 0).status, XFETCH_NOT_FOUND);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(perform(XFETCH_OP_SET, key, 0, page, 100).status, XFETCH_OK);
        for (size_t size = 100; size < sizeof page; size += 100)
            assert_int_equal(perform(XFETCH_OP_APPEND, key, 0, page + size, 100).size, size + 100);
        xfetch_record read = perform(XFETCH_OP_GET, key, 0, NULL, 0).lease.record;
        assert_int_equal(read.size, sizeof page);
        assert_memory_equal(read.data, page, sizeof page);
        read.release(read.pin);
    }
}

static void expired_value_without_a_ttl_ends_with_its_stale_window(void **state) {
    (void)state;
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = XFETCH_FOREVER;
    policy.stale_if_error_ms = 600000;
    assert_int_equal(xfetch_set(user->cache, "k", 1, &policy, "v", 1), XFETCH_OK);
    assert_string_equal(server_command(server, "TTL xfetch:k"), ":-1\r\n");
    assert_int_equal(xfetch_expire(user->cache, "k", 1), XFETCH_OK);
    assert_in_range(strtol(server_command(server, "TTL xfetch:k") + 1, NULL, 10), 500, 601);

    policy.stale_if_error_ms = XFETCH_FOREVER;
    assert_int_equal(xfetch_set(user->cache, "k", 1, &policy, "v", 1), XFETCH_OK);
    assert_int_equal(xfetch_expire(user->cache, "k", 1), XFETCH_OK);
    assert_string_equal(server_command(server, "TTL xfetch:k"), ":-1\r\n");
}

static void conditional_removal_leaves_a_lease_that_still_ends(void **state) {
    (void)state;
    unsigned char record[40] = {[XFETCH_RECORD_ID_OFFSET] = 7};
    assert_int_equal(perform(XFETCH_OP_SET, "k", 0, record, sizeof record).status, XFETCH_OK);
    xfetch_lease lease = lease_on("k", 1);
    assert_int_equal(client_acquire(user, &lease), XFETCH_LEASE_OK);
    for (uint64_t id = 6; id <= 7; id++) {
        assert_int_equal(perform(XFETCH_OP_REMOVE_IF, "k", id, NULL, 0).status, XFETCH_OK);
        assert_int_equal(server_command(server, "HEXISTS xfetch:k record")[1], id == 7 ? '0' : '1');
    }
    assert_in_range(strtol(server_command(server, "TTL xfetch:k") + 1, NULL, 10), 60, 120);
    assert_int_equal(client_commit(user, &lease), XFETCH_LEASE_OK);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(hit_is_one_plain_command),
        TEST(flushed_scripts_are_sent_again),
        TEST(dead_idle_connection_costs_no_failure),
        TEST(full_server_still_serves_and_invalidates),
        TEST(replica_serves_hits_and_confirms_no_write),
        TEST(server_that_cannot_save_serves_hits_to_new_connections),
        TEST(large_record_is_measured_before_it_is_read_until_it_shrinks),
        TEST(foreign_and_damaged_data_is_repaired),
        TEST(value_over_the_servers_limit_is_too_large),
        TEST(too_large_records_spoil_no_other_commit_of_a_batch),
        TEST(pool_of_two_serves_200_threads),
        TEST(late_reply_answers_nobody_and_signals_move_no_deadline),
        TEST(forked_child_closing_leaves_the_parents_connection),
        TEST(appends_are_read_in_order_and_make_no_record),
        TEST(expired_value_without_a_ttl_ends_with_its_stale_window),
        TEST(conditional_removal_leaves_a_lease_that_still_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

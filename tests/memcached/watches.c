/* The wake-ups that the backend makes for a crowd of waiters, by sweeping over their keys. */
#include "memcached/rig.h"
#include "support/latch.h"
#include "support/proxy.h"
#include "support/server.h"

#include <stdlib.h>
#include <string.h>

enum {
    SMALL,
    LARGE,
    HASHED,
    BYSTANDER,
    KEYS,
    LARGE_SIZE = 500000,
    LONG_KEY_SIZE = 300
};

static test_server *server;
static test_proxy *proxy;
static rig r;
static xf_trial *const t = &r.trial;
static char text[LONG_KEY_SIZE];
static const xf_key_bytes keys[KEYS] = {{text, 1}, {text, 2}, {text, LONG_KEY_SIZE}, {text, 3}};
static atomic_uint wakes[KEYS];

static void count_wake(const xfetch_host *host, const void *key, size_t key_size) {
    (void)host;
    for (size_t i = 0; i < KEYS; i++)
        wakes[i] += key_size == keys[i].size && memcmp(key, text, key_size) == 0;
}

static xfetch_lease lease_on(size_t key, unsigned holder) {
    xfetch_lease lease = xf_trial_lease(t, keys[key], holder);
    lease.force = 1;
    return lease;
}

static bool is_watched(size_t key, int crowded) {
    xfetch_operation poll = {XFETCH_OP_ACQUIRE, .lease = lease_on(key, 2), .crowded = crowded};
    t->methods->perform(t->backend, &(xfetch_operation *){&poll}, 1);
    assert_int_equal(poll.lease.answer, XFETCH_LEASE_HELD);
    return poll.watched;
}

/* A sweep of these keys takes two commands. */
static void await_sweeps(void) {
    uint64_t before = proxy_count(proxy).commands;
    AWAIT(proxy_count(proxy).commands >= before + 6);
}

static int hold_and_watch(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    proxy = proxy_start(server_port(server), (proxy_delay){0});
    rig_open(&r, proxy_address(proxy), NULL);
    r.host.wake = count_wake;
    memset(text, 'k', sizeof text);
    unsigned char *record = rig_record(&r, LARGE_SIZE);
    assert_int_equal(rig_set(&r, keys[LARGE], record, LARGE_SIZE, 600000), XFETCH_OK);
    free(record);
    for (size_t key = 0; key < KEYS; key++) {
        wakes[key] = 0;
        xf_expect_acquire(t, lease_on(key, 1), XFETCH_LEASE_OK, "acquire");
        assert_false(is_watched(key, 0));
        AWAIT(is_watched(key, 1));
    }
    return 0;
}

static int stop(void **state) {
    (void)state;
    rig_close(&r);
    proxy_stop(proxy);
    server_stop(server);
    return 0;
}

static void renewals_wake_nobody_and_sweeps_move_no_large_value(void **state) {
    (void)state;
    for (size_t key = 0; key < KEYS; key++)
        xf_expect_renew(t, lease_on(key, 1), XFETCH_LEASE_OK, "renew");
    uint64_t before = proxy_count(proxy).bytes_to_client;
    await_sweeps();
    assert_in_range(proxy_count(proxy).bytes_to_client - before, 1, LARGE_SIZE / 2);
    for (size_t key = 0; key < KEYS; key++)
        assert_int_equal(wakes[key], 0);
}

static void assert_only_the_ended_are_woken(xfetch_commit commit) {
    for (size_t key = 0; key < BYSTANDER; key++) {
        xfetch_lease lease = xf_storing(lease_on(key, 1), &r.fresh);
        lease.commit = commit;
        xf_expect_commit(t, lease, XFETCH_LEASE_OK, "commit");
        AWAIT(wakes[key] > 0);
    }
    await_sweeps();
    for (size_t key = 0; key < KEYS; key++)
        assert_int_equal(wakes[key], key != BYSTANDER);
}

static void a_result_wakes_its_key_once(void **state) {
    (void)state;
    assert_only_the_ended_are_woken(XFETCH_COMMIT_STORE);
}

/* That leaves no item, where there was no old value. */
static void so_does_a_lease_that_is_given_back(void **state) {
    (void)state;
    assert_only_the_ended_are_woken(XFETCH_COMMIT_KEEP);
}

static void and_one_that_runs_out(void **state) {
    (void)state;
    xfetch_lease brief = lease_on(SMALL, 1);
    brief.lease_ms = 1;
    xf_expect_acquire(t, brief, XFETCH_LEASE_OK, "the holder asks again");
    AWAIT(wakes[SMALL] == 1);
}

static void a_lost_connection_wakes_all_and_is_replaced(void **state) {
    (void)state;
    proxy_cut(proxy, PROXY_OPEN);
    for (size_t key = 0; key < KEYS; key++)
        AWAIT(wakes[key] == 1);
    AWAIT(is_watched(SMALL, 1));
    server_command(server, "md k");
    AWAIT(wakes[SMALL] == 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, hold_and_watch, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(renewals_wake_nobody_and_sweeps_move_no_large_value),
        TEST(a_result_wakes_its_key_once), TEST(so_does_a_lease_that_is_given_back),
        TEST(and_one_that_runs_out), TEST(a_lost_connection_wakes_all_and_is_replaced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

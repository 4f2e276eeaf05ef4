/* The wake-ups that the backend makes for a crowd of waiters, by sweeping over their keys. */
#include "backends/memcached/item.h"
#include "memcached/rig.h"
#include "support/latch.h"
#include "support/proxy.h"
#include "support/server.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfetch/async.h>

enum {
    SMALL,
    LARGE,
    HASHED,
    BYSTANDER,
    KEYS,
    LARGE_SIZE = 500000,
    LONG_KEY_SIZE = 300,
    CROWD = 400,
    LONG_LEASE_MS = 600000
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

static bool is_watched(xf_key_bytes key, int crowded) {
    xfetch_operation poll = {XFETCH_OP_ACQUIRE, .lease = xf_trial_lease(t, key, 2),
                             .crowded = crowded};
    poll.lease.force = 1;
    t->methods->perform(t->backend, &(xfetch_operation *){&poll}, 1);
    assert_int_equal(poll.lease.answer, XFETCH_LEASE_HELD);
    return poll.watched;
}

/* Another process's lease, with no stamp, on an old value of zeroes. */
static xf_key_bytes put_lease(const char *name, size_t record_size, uint64_t behind_ms) {
    char request[2 * XF_STAMPED_SIZE] = "", reply[16];
    unsigned char header[XF_ITEM_HEADER_SIZE];
    xf_item item = {.token = 2, .lease_ms = LONG_LEASE_MS};
    uintmax_t ttl_s = xf_item_seal(&item, 0, xf_clock_ns(CLOCK_REALTIME) - behind_ms * MS, header);
    size_t size = sizeof header + record_size;
    size_t at = (size_t)snprintf(request, sizeof request, "ms %s %zu T%ju\r\n", name, size, ttl_s);
    memcpy(request + at, header, sizeof header);
    memcpy(request + at + size, "\r\n", sizeof "\r\n");
    server_exchange(server, request, at + size + 2, reply, sizeof reply);
    assert_string_equal(reply, "HD\r\n");
    return (xf_key_bytes){name, strlen(name)};
}

/* A sweep of these keys takes two commands at most. */
static void await_sweeps(void) {
    uint64_t before = proxy_count(proxy).commands;
    AWAIT(proxy_count(proxy).commands >= before + 6);
}

static int start(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    proxy = proxy_start(server_port(server), (proxy_delay){0});
    rig_open(&r, proxy_address(proxy), NULL);
    r.host.wake = count_wake;
    return 0;
}

static int hold_and_watch(void **state) {
    start(state);
    memset(text, 'k', sizeof text);
    unsigned char *record = rig_record(&r, LARGE_SIZE);
    assert_int_equal(rig_set(&r, keys[LARGE], record, LARGE_SIZE, 2 * XF_HOUR_MS), XFETCH_OK);
    free(record);
    for (size_t key = 0; key < KEYS; key++) {
        wakes[key] = 0;
        xf_expect_acquire(t, lease_on(key, 1), XFETCH_LEASE_OK, "acquire");
        assert_false(is_watched(keys[key], 0));
        AWAIT(is_watched(keys[key], 1));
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
        lease.keep_ms = 2 * XF_HOUR_MS;
        await_sweeps();
        assert_int_equal(wakes[key], 0);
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
    server_command(server, "touch k 0"); /* or the item would soon go too */
    AWAIT(wakes[SMALL] == 1);
}

/* The test counts the item's TTL down for the server, to the lease's middle and to its end. */
static void also_on_a_large_item(void **state) {
    (void)state;
    long ttl_s = strtol(server_command(server, "mg kk t") + strlen("HD t"), NULL, 10);
    uint64_t lease_s = lease_on(LARGE, 1).lease_ms / 1000 + 1;
    assert_true((uint64_t)ttl_s > lease_s);
    server_command(server, "touch kk %ju", (uintmax_t)((uint64_t)ttl_s - lease_s / 2));
    await_sweeps();
    assert_int_equal(wakes[LARGE], 0);
    server_command(server, "touch kk %ju", (uintmax_t)((uint64_t)ttl_s - lease_s));
    AWAIT(wakes[LARGE] == 1);
}

static void and_one_that_changes_hands(void **state) {
    (void)state;
    put_lease("k", 0, 0);
    AWAIT(wakes[SMALL] == 1);
}

static void a_lost_connection_wakes_all_and_is_replaced(void **state) {
    (void)state;
    proxy_stall(proxy, PROXY_OPEN);
    nap_ms(50); /* most likely, a sweep is now under way */
    proxy_cut(proxy, PROXY_OPEN);
    for (size_t key = 0; key < KEYS; key++)
        AWAIT(wakes[key] == 1);
    AWAIT(is_watched(keys[SMALL], 1));
    server_command(server, "md k");
    AWAIT(wakes[SMALL] == 2);
}

/* ---- What a crowd costs ---- */

static const char *numbered(size_t number) {
    static char name[24];
    (void)snprintf(name, sizeof name, "c%zu", number);
    return name;
}

/* A slow machine only makes these rates less. */
static uint64_t per_second(uint64_t count, uint64_t since_ns) {
    return count * 1000 * MS / (real_ns() - since_ns);
}

static void sweeps_over_old_values_move_no_more_than_polls_would(void **state) {
    (void)state;
    for (size_t i = 0; i < CROWD; i++) {
        xf_key_bytes key = put_lease(numbered(i), XF_STAMPED_SIZE - 1, 0);
        AWAIT(is_watched(key, 1));
    }
    uint64_t start_ns = real_ns(), before = proxy_count(proxy).bytes_to_client;
    nap_ms(500);
    uint64_t moved = proxy_count(proxy).bytes_to_client - before;
    assert_in_range(per_second(moved, start_ns), 0, 4000 * XF_STAMPED_SIZE);
}

/* The second poll is one that does not fetch the item. */
static void a_large_item_with_no_stamp_is_left_to_polls(void **state) {
    (void)state;
    xf_key_bytes key = put_lease("c", XF_STAMPED_SIZE, 0);
    assert_false(is_watched(key, 1));
    assert_false(is_watched(key, 1));
}

/* As under a program's own backend, which passes on operations and not `attach`. */
static void a_backend_with_no_host_watches_nothing(void **state) {
    (void)state;
    xfetch_backend *bare;
    xfetch_memcached_options options = patient_options();
    assert_int_equal(xfetch_memcached_open(proxy_address(proxy), &options, &bare, NULL), XFETCH_OK);
    xf_key_bytes key = put_lease("c", 0, 0);
    for (int i = 0; i < 50; i++, nap_ms(2)) {
        xfetch_operation poll = {XFETCH_OP_ACQUIRE, .lease = xf_trial_lease(t, key, 2),
                                 .crowded = 1};
        bare->methods->perform(bare, &(xfetch_operation *){&poll}, 1);
        assert_int_equal(poll.lease.answer, XFETCH_LEASE_HELD);
        assert_false(poll.watched);
    }
    bare->methods->close(bare);
}

static void never_start(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_async_finish(job, 1);
    fail_msg("the key is held");
}

static void expect_closed(xfetch_status status, xfetch_value *value, void *arg) {
    (void)arg;
    xfetch_release(value);
    assert_int_equal(status, XFETCH_CLOSED);
}

/* By this process's clock the leases are over, so every sweep wakes them. The server's countdown
 * then tells the acquire that they are not. */
static void wakes_that_come_to_nothing_cost_no_more_than_a_poll_each(void **state) {
    (void)state;
    xfetch_config config = XFETCH_CONFIG_INIT;
    xfetch_memcached_options options = patient_options();
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = policy.wait_ms = LONG_LEASE_MS;
    xfetch_cache *cache;
    xfetch_async *loop;
    xfetch_memcached_open(proxy_address(proxy), &options, &config.backend, NULL);
    assert_int_equal(xfetch_open(&config, &cache, NULL), XFETCH_OK);
    assert_int_equal(xfetch_async_open(cache, &loop), XFETCH_OK);
    for (size_t i = 0; i < CROWD; i++) {
        xf_key_bytes key = put_lease(numbered(i), 0, 2 * LONG_LEASE_MS);
        assert_int_equal(xfetch_async_get(loop, key.data, key.size, &policy, never_start,
                                          expect_closed, NULL, NULL),
                         XFETCH_OK);
    }
    uint64_t start_ns = real_ns(), before = proxy_count(proxy).commands;
    while (real_ns() < start_ns + 1500 * MS) {
        poll(&(struct pollfd){xfetch_async_fd(loop), POLLIN, 0}, 1, 10);
        xfetch_async_dispatch(loop);
    }
    uint64_t sent = proxy_count(proxy).commands - before;
    assert_in_range(per_second(sent, start_ns), 0, 10000);
    xfetch_async_close(loop);
    xfetch_close(cache);
}

#define UNWATCHED(name) cmocka_unit_test_setup_teardown(name, start, stop)
#define TEST(name) cmocka_unit_test_setup_teardown(name, hold_and_watch, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(renewals_wake_nobody_and_sweeps_move_no_large_value),
        TEST(a_result_wakes_its_key_once),
        TEST(so_does_a_lease_that_is_given_back),
        TEST(and_one_that_runs_out),
        TEST(also_on_a_large_item),
        TEST(and_one_that_changes_hands),
        TEST(a_lost_connection_wakes_all_and_is_replaced),
        UNWATCHED(sweeps_over_old_values_move_no_more_than_polls_would),
        UNWATCHED(a_backend_with_no_host_watches_nothing),
        UNWATCHED(wakes_that_come_to_nothing_cost_no_more_than_a_poll_each),
        TEST(a_large_item_with_no_stamp_is_left_to_polls)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

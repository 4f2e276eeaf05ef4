/* Leases on large items, which are renewed and polled without their values. */
#include "backends/memcached/item.h"
#include "memcached/rig.h"
#include "support/proxy.h"
#include "support/server.h"

#include <stdlib.h>

enum {
    SIZE = 500000,
    LEASE_MS = 1000
};

static test_server *server;
static test_proxy *proxy;
static rig r;
static xf_trial *const t = &r.trial;
static unsigned char *record;
static xfetch_lease holder, rival;

static int hold_a_large_item(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    proxy = proxy_start(server_port(server), (proxy_delay){0});
    rig_open(&r, proxy_address(proxy), NULL);
    record = rig_record(&r, SIZE);
    holder = xf_trial_lease(t, KEY("k"), 1);
    rival = xf_trial_lease(t, KEY("k"), 2);
    holder.force = rival.force = 1;
    holder.lease_ms = LEASE_MS;
    assert_int_equal(rig_set(&r, KEY("k"), record, SIZE, 600000), XFETCH_OK);
    xf_expect_acquire(t, holder, XFETCH_LEASE_OK, "acquire");
    return 0;
}

static int stop(void **state) {
    (void)state;
    free(record);
    rig_close(&r);
    proxy_stop(proxy);
    server_stop(server);
    return 0;
}

static uint64_t bytes_moved(void) {
    proxy_counts counts = proxy_count(proxy);
    return counts.bytes_to_client + counts.bytes_to_server;
}

static long ttl_s(void) {
    return strtol(server_command(server, "mg k t") + strlen("HD t"), NULL, 10);
}

/* The lease was written to last two seconds, so only the renewals can hold the rival off. Its first
 * poll fetches the item, and its second may come on another connection. */
static void renewals_hold_the_key_and_move_no_value(void **state) {
    (void)state;
    uint64_t before = bytes_moved();
    for (uint64_t start_ns = xf_now_ns(); xf_now_ns() - start_ns < 3500 * XF_MS;) {
        xf_expect_renew(t, holder, XFETCH_LEASE_OK, "renew");
        xf_expect_acquire(t, rival, XFETCH_LEASE_HELD, "a poll");
        xf_trial_pause_ms(LEASE_MS / 10);
    }
    assert_in_range(bytes_moved() - before, SIZE, 5 * SIZE / 2);
    xf_expect_bytes(t, KEY("k"), record, SIZE, "during the lease");
    xf_expect_commit(t, xf_storing(holder, &r.fresh), XFETCH_LEASE_OK, "commit");
    assert_string_equal(server_command(server, "mg k f"), "HD f0\r\n");
}

static void a_lease_ends_once_its_renewals_do(void **state) {
    (void)state;
    uint64_t renewed_ns = xf_now_ns();
    xf_expect_renew(t, holder, XFETCH_LEASE_OK, "renew");
    while (xf_trial_ask(t, t->methods->acquire, &rival) == XFETCH_LEASE_HELD) {
        assert_true(xf_now_ns() - renewed_ns < 30 * XF_SECOND);
        xf_trial_pause_ms(10);
    }
    assert_int_equal(rival.answer, XFETCH_LEASE_OK);
    assert_true(xf_now_ns() - renewed_ns >= LEASE_MS * XF_MS);
    xf_expect_renew(t, holder, XFETCH_LEASE_LOST, "renew after a takeover");
}

static void a_revoked_lease_leaves_the_next_item_alone(void **state) {
    (void)state;
    assert_int_equal(rig_set(&r, KEY("k"), record, SIZE, 6000000), XFETCH_OK);
    xf_expect_renew(t, holder, XFETCH_LEASE_LOST, "renew after a set");
    xf_expect_acquire(t, rival, XFETCH_LEASE_OK, "acquire");
    xf_expect_renew(t, holder, XFETCH_LEASE_LOST, "renew of a rival's lease");
    assert_in_range(ttl_s(), 5000, 6002);
    xf_trial_expire(t, KEY("k"));
    xf_expect_renew(t, rival, XFETCH_LEASE_LOST, "renew after expire");
    xf_trial_remove(t, KEY("k"));
    xf_expect_renew(t, rival, XFETCH_LEASE_LOST, "renew after remove");
}

static void a_lease_that_grows_is_written_anew_once(void **state) {
    (void)state;
    holder.lease_ms = XF_HOUR_MS;
    xf_expect_renew(t, holder, XFETCH_LEASE_OK, "a longer renewal");
    assert_in_range(ttl_s(), 3500, 3603);
    uint64_t before = bytes_moved();
    xf_expect_renew(t, holder, XFETCH_LEASE_OK, "the same again");
    holder.lease_ms -= 1500;
    xf_expect_renew(t, holder, XFETCH_LEASE_OK, "a slightly shorter one");
    assert_in_range(bytes_moved() - before, 1, 1000);
}

/* Whatever the tick, and however far the writer's clock lies behind, an item whose TTL was just put
 * back shows a lease for as long as was asked. */
static void a_restored_ttl_keeps_the_lease_for_every_reader(void **state) {
    (void)state;
    static const unsigned char old[XF_STAMPED_SIZE];
    const uint64_t written_ns = 1800000000 * XF_SECOND;
    xfetch_operation acquire = {XFETCH_OP_ACQUIRE, .lease = {.token = 7, .lease_ms = 2000}};
    xf_item item = {.record = old, .record_size = sizeof old, .keep_s = XF_NEVER};
    assert_int_equal(xf_item_apply(&item, SIZE, written_ns, &acquire), XF_CHANGE_STATE);
    unsigned char header[XF_ITEM_HEADER_SIZE];
    uint64_t stored_s = xf_item_seal(&item, 0, written_ns, header);
    uint32_t stamp = xf_item_stamp(&item, stored_s);

    for (uint64_t ticks = 0; ticks <= 3; ticks++) {
        assert_int_equal(xf_stamp_ttl_s(stamp, stored_s - ticks, &acquire.lease), stored_s);
        assert_true(xf_item_parse(header, sizeof header, "", 0, &item));
        xf_item_age(&item, written_ns + 3600 * XF_SECOND, stored_s - ticks);
        assert_int_equal(item.lease_ms > 0, ticks < 3);
    }
    for (acquire.lease.token = 8; acquire.lease.token < 10000; acquire.lease.token++)
        assert_int_equal(xf_stamp_ttl_s(stamp, stored_s, &acquire.lease), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, hold_a_large_item, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(renewals_hold_the_key_and_move_no_value), TEST(a_lease_ends_once_its_renewals_do),
        TEST(a_revoked_lease_leaves_the_next_item_alone),
        TEST(a_lease_that_grows_is_written_anew_once),
        cmocka_unit_test(a_restored_ttl_keeps_the_lease_for_every_reader)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

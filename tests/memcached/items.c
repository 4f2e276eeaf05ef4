/* Keys, sizes, times and foreign data, against one real and healthy server. */
#include "backends/memcached/item.h"
#include "base/checksum.h"
#include "memcached/rig.h"
#include "support/server.h"

#include <stdio.h>
#include <stdlib.h>

static test_server *server;
static rig r;
static xf_trial *const t = &r.trial;

static int start(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    return 0;
}

static int stop(void **state) {
    (void)state;
    server_stop(server);
    return 0;
}

static int open_rig(void **state) {
    (void)state;
    server_command(server, "flush_all");
    rig_open(&r, server_address(server), NULL);
    return 0;
}

static int close_rig(void **state) {
    (void)state;
    rig_close(&r);
    return 0;
}

static long number_after(const char *reply, const char *label) {
    const char *at = strstr(reply, label);
    assert_non_null(at);
    return strtol(at + strlen(label), NULL, 10);
}

static long ttl_s_of(const char *name) {
    return number_after(server_command(server, "mg %s t", name), "HD t");
}

static long statistic(const char *label) {
    return number_after(server_command(server, "stats"), label);
}

static void put_raw(const char *name, const void *bytes, size_t size, uint64_t ttl_s) {
    char request[1024], reply[16];
    size_t at = (size_t)snprintf(request, sizeof request, "ms %s %zu T%ju\r\n", name, size,
                                 (uintmax_t)ttl_s);
    memcpy(request + at, bytes, size);
    memcpy(request + at + size, "\r\n", sizeof "\r\n");
    server_exchange(server, request, at + size + 2, reply, sizeof reply);
    assert_string_equal(reply, "HD\r\n");
}

static void a_prefix_keeps_caches_apart(void **state) {
    (void)state;
    char prefix[] = "my app:";
    xfetch_memcached_options options = patient_options();
    options.prefix = prefix;
    rig other;
    xf_trial *prefixed = rig_open(&other, server_address(server), &options);
    memset(prefix, 0, sizeof prefix);
    xf_trial_set(prefixed, KEY("k"), &r.fresh);
    xf_expect_sample(t, KEY("k"), NULL, "without the prefix");
    assert_string_equal(server_command(server, "md my%%20app:k"), "HD\r\n");
    xf_expect_sample(prefixed, KEY("k"), NULL, "after another client's delete");
    rig_close(&other);
}

static void a_key_is_never_a_command(void **state) {
    (void)state;
    xf_trial_set(t, KEY("bystander"), &r.fresh);
    xf_trial_set(t, KEY("k\r\nflush_all\r\n"), &r.old);
    xf_trial_remove(t, KEY("bystander q"));
    xf_expect_sample(t, KEY("k\r\nflush_all\r\n"), &r.old, "a key with line ends");
    xf_expect_sample(t, KEY("bystander"), &r.fresh, "beside keys that look like commands");
}

static void another_key_under_a_hashed_name_is_never_served(void **state) {
    (void)state;
    char key[300];
    memset(key, 'k', sizeof key);
    unsigned char item[XF_ITEM_HEADER_SIZE + sizeof r.fresh + sizeof key];
    xf_item_seal(&(xf_item){.record_size = sizeof r.fresh, .keep_s = 600}, sizeof key, 0, item);
    memcpy(item + XF_ITEM_HEADER_SIZE, &r.fresh, sizeof r.fresh);
    memcpy(item + sizeof item - sizeof key, key, sizeof key);
    char name[64];
    snprintf(name, sizeof name, "#%016jX%016jX", (uintmax_t)xf_xxh64(key, sizeof key, 0),
             (uintmax_t)xf_xxh64(key, sizeof key, 1));

    put_raw(name, item, sizeof item, 600);
    xf_expect_sample(t, (xf_key_bytes){key, sizeof key}, &r.fresh, "with its own key in the item");
    item[sizeof item - 1] = 'x';
    put_raw(name, item, sizeof item, 600);
    xf_expect_bytes(t, (xf_key_bytes){key, sizeof key}, "", 0, "with another key in the item");
}

static void foreign_data_is_an_empty_record_until_any_write_repairs_it(void **state) {
    (void)state;
    const char next_version[200] = "xfm\2";
    const xf_key_bytes foreign[] = {KEY(""), KEY("hello"), KEY("xfm\1"), {next_version, 200}};
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    for (size_t i = 0; i < sizeof foreign / sizeof *foreign; i++) {
        put_raw("k", foreign[i].data, foreign[i].size, 0);
        xf_expect_bytes(t, KEY("k"), "", 0, "foreign data");
        xf_expect_commit(t, lease, XFETCH_LEASE_LOST, "commit over foreign data");
        xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire over foreign data");
        xf_expect_commit(t, xf_storing(lease, &r.fresh), XFETCH_LEASE_OK, "the repair");
        xf_expect_sample(t, KEY("k"), &r.fresh, "after the repair");

        put_raw("k", foreign[i].data, foreign[i].size, 0);
        xf_trial_expire(t, KEY("k"));
        xf_expect_sample(t, KEY("k"), NULL, "after expire of foreign data");
    }
}

static void a_lease_that_stores_nothing_leaves_no_item(void **state) {
    (void)state;
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    assert_in_range(ttl_s_of("k"), 3500, 3602);
    xf_expect_commit(t, lease, XFETCH_LEASE_OK, "commit");
    assert_string_equal(server_command(server, "mg k"), "EN\r\n");
}

static void a_ttl_is_never_a_date_nor_forever_by_accident(void **state) {
    (void)state;
    const uint64_t month_s = 30 * 24 * 3600;
    assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, 1), XFETCH_OK);
    assert_string_not_equal(server_command(server, "mg k t"), "HD t-1\r\n");
    assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, (month_s - 2) * 1000), XFETCH_OK);
    assert_in_range(ttl_s_of("k"), month_s - 100, month_s);

    const uint64_t endless_ms[] = {(month_s - 2) * 1000 + 1, (((uint64_t)1 << 32) + 5) * 1000,
                                   XFETCH_FOREVER};
    for (size_t i = 0; i < sizeof endless_ms / sizeof *endless_ms; i++) {
        assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, endless_ms[i]), XFETCH_OK);
        assert_int_equal(ttl_s_of("k"), -1);
        xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
        xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
        xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew");
        xf_expect_commit(t, xf_failing(lease, 100, 1), XFETCH_LEASE_OK, "commit");
        assert_in_range(ttl_s_of("k"), month_s - 100, month_s);
        lease.force = 1;
        while (xf_trial_ask(t, t->methods->acquire, &lease) == XFETCH_LEASE_BACKOFF)
            xf_trial_pause_ms(5);
        xf_expect_commit(t, lease, XFETCH_LEASE_OK, "commit");
        assert_int_equal(ttl_s_of("k"), -1);
    }
}

static void an_expired_record_ends_with_its_stale_window_or_sooner(void **state) {
    (void)state;
    const uint64_t keeps_ms[] = {XFETCH_FOREVER, 24 * XF_HOUR_MS, 600000};
    const long ttls_s[] = {7200, 7200, 600};
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(rig_set(&r, KEY("k"), &r.fresh, sizeof r.fresh, keeps_ms[i]), XFETCH_OK);
        xf_trial_expire(t, KEY("k"));
        assert_in_range(ttl_s_of("k"), ttls_s[i] - 100, ttls_s[i] + 2);
    }
}

/* One of the ten begins within 100 ms before a tick of the server's clock. */
static void a_second_is_a_whole_second_wherever_the_tick_falls(void **state) {
    (void)state;
    uint64_t begun_ns[10];
    for (unsigned step = 0; step < 19; step++, xf_trial_pause_ms(100)) {
        for (unsigned i = 0; i <= step && i < 10; i++) {
            xf_key_buffer text, record_text;
            xf_key_bytes kept = xf_trial_key(t, 10 + i, &record_text);
            xfetch_lease lease = xf_trial_lease(t, xf_trial_key(t, i, &text), step);
            lease.lease_ms = 1000;
            if (i == step) {
                begun_ns[i] = xf_now_ns();
                assert_int_equal(rig_set(&r, kept, &r.old, sizeof r.old, 1000), XFETCH_OK);
                xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
                continue;
            }
            bool intact = xf_trial_ask(t, t->methods->acquire, &lease) == XFETCH_LEASE_HELD &&
                          rig_get(&r, kept) == XFETCH_OK;
            assert_true(intact || xf_now_ns() - begun_ns[i] >= XF_SECOND);
        }
    }
}

static void a_holder_whose_clock_is_hours_off_gets_the_lease_it_asked_for(void **state) {
    (void)state;
    const uint64_t now_ns = xf_trial_now_ns(t), skew_ns = 2 * XF_HOUR_MS * XF_MS;
    xf_item item = {.token = 1, .lease_ms = 600000};
    unsigned char header[XF_ITEM_HEADER_SIZE];
    put_raw("k", header, sizeof header, xf_item_seal(&item, 0, now_ns - skew_ns, header));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_HELD, "a slow clock");

    /* As the server would have it once the ten minutes have passed. */
    item.record_size = 1, item.keep_s = 1000;
    put_raw("k", header, sizeof header, xf_item_seal(&item, 0, now_ns + skew_ns, header) - 602);
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_OK, "a fast clock");
}

static void the_largest_record_is_leasable_and_none_larger_is_sent(void **state) {
    (void)state;
    static const char long_key[XFETCH_MAX_KEY_SIZE];
    const xf_key_bytes keys[] = {KEY("k"), {long_key, sizeof long_key}};
    const size_t rooms[] = {(1 << 20) - 176 - 1, (1 << 20) - 176 - 33 - sizeof long_key};
    unsigned char *record = rig_record(&r, 1 << 20);
    for (size_t i = 0; i < 2; i++) {
        xfetch_lease lease = xf_trial_lease(t, keys[i], 1), stale = xf_trial_lease(t, keys[i], 2);
        lease.force = 1;
        assert_int_equal(rig_set(&r, keys[i], record, rooms[i], 600000), XFETCH_OK);
        xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire at the limit");
        stale = xf_storing(stale, &r.fresh);
        stale.record = (xfetch_record){.data = record, .size = 1 << 20};
        xf_expect_commit(t, stale, XFETCH_LEASE_LOST, "a stale holder's oversized commit");
        xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew at the limit");
        xf_expect_commit(t, xf_failing(lease, 100, 1), XFETCH_LEASE_OK, "a failure at the limit");
        xf_expect_bytes(t, keys[i], record, rooms[i], "at the limit");
        assert_int_equal(rig_set(&r, keys[i], record, rooms[i] + 1, 600000), XFETCH_OK);
        xf_expect_bytes(t, keys[i], record, rooms[i] + 1, "over the limit");
    }
    assert_int_equal(statistic("store_too_large "), 0);
    free(record);
}

static void polling_fetches_a_large_item_once_and_sees_each_change(void **state) {
    (void)state;
    const size_t size = 500000;
    unsigned char *record = rig_record(&r, size);
    xfetch_lease holder = xf_trial_lease(t, KEY("k"), 1), waiter = xf_trial_lease(t, KEY("k"), 2);
    holder.seen_id = waiter.seen_id = xf_record_id(record);
    assert_int_equal(rig_set(&r, KEY("k"), record, size, 600000), XFETCH_OK);
    xf_expect_acquire(t, holder, XFETCH_LEASE_OK, "acquire");

    long before = statistic("bytes_written ");
    for (int i = 0; i < 50; i++)
        xf_expect_acquire(t, waiter, XFETCH_LEASE_HELD, "a poll");
    assert_true(statistic("bytes_written ") - before < 2 * (long)size);

    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 3), XFETCH_LEASE_FOUND, "a newcomer");
    xf_expect_acquire(t, waiter, XFETCH_LEASE_HELD, "a poll");
    xf_expect_commit(t, holder, XFETCH_LEASE_OK, "commit");
    xf_expect_acquire(t, waiter, XFETCH_LEASE_OK, "a poll of the freed key");
    xf_expect_bytes(t, KEY("k"), record, size, "after the waiter took over");
    free(record);
}

static void expire_writes_only_while_there_is_something_to_change(void **state) {
    (void)state;
    xf_trial_set(t, KEY("k"), &r.fresh);
    long before = statistic("cmd_set ");
    xf_trial_expire(t, KEY("k"));
    xf_trial_expire(t, KEY("k"));
    assert_int_equal(statistic("cmd_set ") - before, 1);

    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    xf_trial_expire(t, KEY("k"));
    xf_expect_renew(t, lease, XFETCH_LEASE_LOST, "after an expired record is expired again");
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    xf_expect_commit(t, xf_failing(lease, XF_HOUR_MS, 1), XFETCH_LEASE_OK, "a failure");
    xf_trial_expire(t, KEY("k"));
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "after expire forgot the failure");
}

static xfetch_operation appended(xf_key_bytes key, const void *bytes, size_t size) {
    xfetch_operation append = xf_appending(key, bytes, size);
    xf_trial_perform(t, &append);
    return append;
}

static void an_append_keeps_the_ttl_and_a_hashed_names_key_and_stops_at_the_limit(void **state) {
    (void)state;
    static const char long_key[300];
    const xf_key_bytes keys[] = {{long_key, sizeof long_key}, KEY("k")};
    unsigned char *record = rig_record(&r, 2 << 20);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(appended(keys[i], record, 8).status, XFETCH_NOT_FOUND);
        xf_expect_sample(t, keys[i], NULL, "after an append to nothing");
        assert_int_equal(rig_set(&r, keys[i], record, 100, 600000), XFETCH_OK);
        assert_int_equal(appended(keys[i], record + 100, 8).size, 108);
        assert_int_equal(appended(keys[i], record + 108, 700000).size, 700108);
        assert_int_equal(appended(keys[i], record, 700000).status, XFETCH_TOO_LARGE);
        assert_int_equal(appended(keys[i], record, 2 << 20).status, XFETCH_TOO_LARGE);
        xf_expect_bytes(t, keys[i], record, 700108, "after appends");
    }
    assert_in_range(ttl_s_of("k"), 500, 602);
    free(record);
}

static void an_append_does_not_fetch_the_record(void **state) {
    (void)state;
    unsigned char *record = rig_record(&r, 100000);
    assert_int_equal(rig_set(&r, KEY("k"), record, 100000, 600000), XFETCH_OK);
    long before = statistic("bytes_written ");
    assert_int_equal(appended(KEY("k"), "12345678", 8).status, XFETCH_OK);
    assert_in_range(statistic("bytes_written ") - before, 1, 20000);
    free(record);
}

static void a_caches_test_clock_does_not_date_shared_records(void **state) {
    (void)state;
    xfetch_config config = r.config;
    xfetch_memcached_options options = patient_options();
    xfetch_cache *cache = NULL;
    assert_int_equal(xfetch_memcached_open(server_address(server), &options, &config.backend, NULL),
                     XFETCH_OK);
    assert_int_equal(xfetch_open(&config, &cache, NULL), XFETCH_OK);
    assert_int_equal(xfetch_set(cache, "k", 1, NULL, "v", 1), XFETCH_OK);
    xfetch_close(cache);

    xfetch_record record;
    assert_int_equal(t->methods->get(t->backend, "k", 1, &record), XFETCH_OK);
    assert_true(xf_record_written_ns(record.data) <= xf_clock_ns(CLOCK_REALTIME));
    record.release(record.pin);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_rig, close_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_prefix_keeps_caches_apart),
        TEST(a_key_is_never_a_command),
        TEST(another_key_under_a_hashed_name_is_never_served),
        TEST(foreign_data_is_an_empty_record_until_any_write_repairs_it),
        TEST(a_lease_that_stores_nothing_leaves_no_item),
        TEST(a_ttl_is_never_a_date_nor_forever_by_accident),
        TEST(an_expired_record_ends_with_its_stale_window_or_sooner),
        TEST(a_second_is_a_whole_second_wherever_the_tick_falls),
        TEST(a_holder_whose_clock_is_hours_off_gets_the_lease_it_asked_for),
        TEST(the_largest_record_is_leasable_and_none_larger_is_sent),
        TEST(polling_fetches_a_large_item_once_and_sees_each_change),
        TEST(expire_writes_only_while_there_is_something_to_change),
        TEST(an_append_keeps_the_ttl_and_a_hashed_names_key_and_stops_at_the_limit),
        TEST(an_append_does_not_fetch_the_record),
        TEST(a_caches_test_clock_does_not_date_shared_records)};
    return cmocka_run_group_tests(tests, start, stop);
}

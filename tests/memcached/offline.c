/* What needs no server: addresses, options, names, the choice of server, and an item's age. */
#include "backends/memcached/item.h"
#include "backends/memcached/name.h"
#include "memcached/rig.h"

#include <stdio.h>

static void assert_refused(const char *servers, const xfetch_memcached_options *options,
                           const char *cause) {
    xfetch_backend unset, *backend = &unset;
    xfetch_error error = {""};
    assert_int_equal(xfetch_memcached_open(servers, options, &backend, &error), XFETCH_INVALID);
    assert_null(backend);
    if (!strstr(error.message, cause) || strstr(error.message, "hunter2"))
        fail_msg("wanted \"%s\" in \"%s\"", cause, error.message);
    assert_int_equal(xfetch_memcached_open(servers, options, &backend, NULL), XFETCH_INVALID);
}

static void addresses_open_as_people_write_them(void **state) {
    (void)state;
    const char *lists[] = {"localhost",
                           "localhost:11211/",
                           "[::1]",
                           "[::1]:11211",
                           "::1",
                           " 127.0.0.1:1, 127.0.0.1:2 ,\n",
                           "/run/cache.sock",
                           "unix:///run/cache.sock",
                           "localhost,localhost",
                           "memcache://localhost, tcp://127.0.0.1:11211",
                           "memcached://localhost:1,MEMCACHED://localhost/"};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        rig r;
        rig_open(&r, lists[i], NULL);
        assert_int_equal(r.hooks.allocations, 0);
        rig_close(&r);
    }
}

static void a_malformed_address_names_its_part(void **state) {
    (void)state;
    assert_refused(NULL, NULL, "servers");
    assert_refused("", NULL, "servers");
    assert_refused(" , ,\n", NULL, "servers");
    assert_refused("localhost:0", NULL, "port");
    assert_refused("localhost,localhost:65536", NULL, "server 2: the port");
    assert_refused(":11211", NULL, "host");
    assert_refused("[::1", NULL, "bracket");
    assert_refused("memcached://", NULL, "host");
    assert_refused("localhost:1 localhost:2", NULL, "commas");
    assert_refused("localhost:1\nlocalhost:2\n", NULL, "commas");
    assert_refused("memcached://localhost:11211/0", NULL, "database");
    assert_refused("localhost?timeout=1", NULL, "query");
    assert_refused("/run/", NULL, "socket path");
    assert_refused("redis://localhost", NULL, "scheme");
    assert_refused("memcached://user:hunter2@localhost", NULL, "password");
    assert_int_equal(xfetch_memcached_open("localhost", NULL, NULL, NULL), XFETCH_INVALID);

    char many[257 * 4 + 1] = "";
    for (size_t i = 0; i < 257; i++)
        memcpy(many + 4 * i, "::1,", sizeof "::1,");
    assert_refused(many, NULL, "256");
}

static void a_bad_option_is_named(void **state) {
    (void)state;
    const xfetch_memcached_options defaults = XFETCH_MEMCACHED_OPTIONS_INIT;
    xfetch_memcached_options options = {.pool_size = 1};
    assert_refused("localhost", &options, "struct_size");
    options = defaults, options.pool_size = 0;
    assert_refused("localhost", &options, "pool_size");
    options = defaults, options.timeout_ms = XFETCH_FOREVER;
    assert_refused("localhost", &options, "timeout_ms");
    options = defaults, options.connect_timeout_ms = 0;
    assert_refused("localhost", &options, "connect_timeout_ms");
    options = defaults;
    options.prefix = "12345678901234567890123456789012345678901234567890123456789012345";
    assert_refused("localhost", &options, "prefix");
    options = defaults;
    options.password = "hunter2";
    assert_refused("localhost", &options, "together");
    options.username = "a b";
    assert_refused("localhost", &options, "username must");
    options.username = "shop";
    options.password = "hunter2\r\nflush_all";
    assert_refused("localhost", &options, "password must");
    options = defaults;
    options.tls_ca_file = "/nonexistent";
    assert_refused("localhost", &options, "tls is 0");
    options.tls = 1;
    assert_refused("localhost", &options, "tls_ca_file");
}

static void options_from_an_older_header_keep_later_defaults(void **state) {
    (void)state;
    xfetch_memcached_options options = patient_options();
    options.struct_size = offsetof(xfetch_memcached_options, pool_size);
    options.pool_size = 0;
    rig r;
    rig_open(&r, "localhost", &options);
    rig_close(&r);
}

static void every_name_is_a_legal_memcached_key(void **state) {
    (void)state;
    char bytes[300];
    for (int byte = 0; byte < 256; byte++) {
        memset(bytes, byte, sizeof bytes);
        /* Every byte meets several sizes, and every size several bytes. */
        for (size_t size = (size_t)byte % 31; size < sizeof bytes; size += 31) {
            xf_name prefix, name;
            xf_name_prefix(&prefix, bytes, size % 2 ? XF_NAME_MAX_PREFIX_SIZE : 0);
            xf_name_of(&name, &prefix, bytes, size);
            assert_in_range(name.size, 1, 250);
            assert_int_equal(name.hashed, memchr(name.text, '#', name.size) != NULL);
            bool printable = true;
            for (size_t i = 0; i < name.size; i++)
                printable &= name.text[i] > ' ' && name.text[i] <= '~';
            assert_true(printable);
        }
    }
}

static void a_new_server_takes_its_share_and_moves_nothing_else(void **state) {
    (void)state;
    uint64_t seeds[] = {xf_name_server_seed("a:11211"), xf_name_server_seed("b:11211"),
                        xf_name_server_seed("c:11211"), xf_name_server_seed("d:11211")};
    uint64_t reversed[] = {seeds[3], seeds[2], seeds[1], seeds[0]};
    unsigned shares[4] = {0};
    for (unsigned i = 0; i < 20000; i++) {
        xf_name name = {0};
        name.size = (size_t)snprintf(name.text, sizeof name.text, "user:%u", i);
        size_t server = xf_name_server(&name, seeds, 4);
        shares[server]++;
        assert_true(server == 3 || server == xf_name_server(&name, seeds, 3));
        assert_int_equal(xf_name_server(&name, reversed, 4), 3 - server);
    }
    for (size_t i = 0; i < 4; i++)
        assert_in_range(shares[i], 4750, 5250);
}

/* What a reader finds left of a 2 s lease, by its clock's lead and the server's ticks since. */
static uint64_t lease_left_ms(uint64_t keep_s, int64_t lead_ms, uint64_t ticks) {
    const uint64_t written_ns = 1800000000 * XF_SECOND;
    xf_item item = {.record_size = 1, .keep_s = keep_s, .token = 1, .lease_ms = 2000};
    unsigned char header[XF_ITEM_HEADER_SIZE];
    uint64_t ttl_s = xf_item_seal(&item, 0, written_ns, header);
    assert_true(xf_item_parse(header, sizeof header, "", 0, &item));
    xf_item_age(&item, written_ns + (uint64_t)lead_ms * XF_MS, ttl_s - ticks);
    assert_true(item.keep_s + ticks >= keep_s);
    return item.lease_ms;
}

static void the_servers_countdown_bounds_what_skew_does_to_a_lease(void **state) {
    (void)state;
    const uint64_t keeps_s[] = {60, XF_NEVER};
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(lease_left_ms(keeps_s[i], 0, 0), 2000);
        assert_int_equal(lease_left_ms(keeps_s[i], 50, 2), 1950);
        assert_int_equal(lease_left_ms(keeps_s[i], 1999, 1), 1);
        assert_int_equal(lease_left_ms(keeps_s[i], 2000, 2), 0);
        assert_int_equal(lease_left_ms(keeps_s[i], 3600000, 1), 1);
        assert_int_equal(lease_left_ms(keeps_s[i], -3600000, 3), 1000);
        assert_int_equal(lease_left_ms(keeps_s[i], -3600000, 4), 0);
    }
}

static void a_slow_clock_never_prolongs_a_wait_on_an_item_kept_for_ever(void **state) {
    (void)state;
    const xf_item items[] = {{.record_size = 1, .keep_s = XF_NEVER, .backoff_ms = 2000},
                             {.backoff_ms = 2000, .remember_ms = XF_RECORD_MAX_MS},
                             {.token = 1, .lease_ms = 2000, .remember_ms = XF_RECORD_MAX_MS}};
    for (size_t i = 0; i < sizeof items / sizeof *items; i++) {
        unsigned char header[XF_ITEM_HEADER_SIZE];
        uint64_t ttl_s = xf_item_seal(&items[i], 0, 3600 * XF_SECOND, header);
        xf_item item;
        assert_true(xf_item_parse(header, sizeof header, "", 0, &item));
        xf_item_age(&item, XF_SECOND, ttl_s ? ttl_s - 4 : XF_NEVER);
        assert_int_equal(item.lease_ms + item.backoff_ms, 0);
        assert_true(item.keep_s >= items[i].keep_s);
    }
}

static void no_flipped_bit_makes_an_item_hold_its_key_for_long(void **state) {
    (void)state;
    const uint64_t now_ns = 1800000000 * XF_SECOND;
    const xf_item items[] = {{.record_size = 1, .keep_s = XF_NEVER},
                             {.record_size = 1, .keep_s = 3600},
                             {.token = 1, .lease_ms = 2000}};
    for (size_t i = 0; i < sizeof items / sizeof *items; i++) {
        for (unsigned bit = 0; bit < 8 * XF_ITEM_HEADER_SIZE; bit++) {
            unsigned char header[XF_ITEM_HEADER_SIZE];
            uint64_t ttl_s = xf_item_seal(&items[i], 0, now_ns, header);
            header[bit / 8] ^= (unsigned char)(1U << bit % 8);
            xf_item item;
            xf_item_parse(header, sizeof header, "", 0, &item);
            xf_item_age(&item, now_ns, ttl_s ? ttl_s : XF_NEVER);
            assert_true(xf_max(item.lease_ms, item.backoff_ms) <= items[i].lease_ms);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_open_as_people_write_them),
        cmocka_unit_test(a_malformed_address_names_its_part),
        cmocka_unit_test(a_bad_option_is_named),
        cmocka_unit_test(options_from_an_older_header_keep_later_defaults),
        cmocka_unit_test(every_name_is_a_legal_memcached_key),
        cmocka_unit_test(a_new_server_takes_its_share_and_moves_nothing_else),
        cmocka_unit_test(the_servers_countdown_bounds_what_skew_does_to_a_lease),
        cmocka_unit_test(a_slow_clock_never_prolongs_a_wait_on_an_item_kept_for_ever),
        cmocka_unit_test(no_flipped_bit_makes_an_item_hold_its_key_for_long)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The memcached backend keeps the contract and the stored format. */
#include "backends/memcached/item.h"
#include "backends/memcached/name.h"
#include "conformance/remote.h"

#include <xfetch/memcached.h>

static xfetch_backend *open_memcached(void *servers) {
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    options.connect_timeout_ms = options.timeout_ms = PATIENT_MS;
    xfetch_backend *backend = NULL;
    xfetch_memcached_open(servers, &options, &backend, NULL);
    return backend;
}

static void two_servers_conform(void **state) {
    (void)state;
    test_server *a = server_start(SERVER_MEMCACHED, NULL),
                *b = server_start(SERVER_MEMCACHED, NULL);
    char servers[64];
    snprintf(servers, sizeof servers, "%s,%s", server_address(a), server_address(b));
    assert_conforms(open_memcached, servers);
    server_stop(a);
    server_stop(b);
}

static void the_sample_item_is_written_and_read_under_its_names(void **state) {
    (void)state;
    test_server *server = server_start(SERVER_MEMCACHED, NULL);
    xfetch_backend *backend = attached(open_memcached((void *)server_address(server)));
    set_sample(backend, "50% off");
    ASSERT_EXCHANGE(server, "mg xfetch:50%25%20off v f\r\n",
                    "VA 94 f0\r\n" SAMPLE_ITEM_HEADER SAMPLE_RECORD "\r\n");
    ASSERT_EXCHANGE(server, "ms xfetch:user:1 94 T92\r\n" SAMPLE_ITEM_HEADER SAMPLE_RECORD "\r\n",
                    "HD\r\n");
    assert_sample_is_lent(backend, "user:1");

    char long_key[301] = "";
    set_sample(backend, memset(long_key, 'k', 300));
    ASSERT_EXCHANGE(server, "mg " SAMPLE_HASHED_NAME " s\r\n", "HD s394\r\n");
    backend->methods->close(backend);
    server_stop(server);
}

static void the_sample_lease_is_read_and_written(void **state) {
    (void)state;
    xf_item item;
    assert_true(xf_item_parse((const unsigned char *)SAMPLE_LEASED_ITEM,
                              SIZE_OF(SAMPLE_LEASED_ITEM), "", 0, &item));
    assert_true(item.token == SAMPLE_TOKEN && item.lease_ms == 2000 && item.record_size == 0);
    assert_true(item.backoff_ms == 100 && item.remember_ms == 6400);
    assert_true(item.failures == 3 && item.error == -2);
    unsigned char header[XF_ITEM_HEADER_SIZE];
    assert_int_equal(xf_item_seal(&item, 0, SAMPLE_WRITTEN_NS, header), 9);
    assert_memory_equal(header, SAMPLE_LEASED_ITEM, sizeof header);
}

static void the_sample_keys_go_to_their_servers(void **state) {
    (void)state;
    const uint64_t seeds[] = {xf_name_server_seed("a:11211"), xf_name_server_seed("b:11211"),
                              xf_name_server_seed("c:11211")};
    for (unsigned i = 0; i < SIZE_OF(SAMPLE_OWNERS); i++) {
        xf_name name = {0};
        name.size = (size_t)snprintf(name.text, sizeof name.text, "xfetch:user:%u", i);
        assert_int_equal('a' + xf_name_server(&name, seeds, 3), SAMPLE_OWNERS[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_servers_conform),
        cmocka_unit_test(the_sample_item_is_written_and_read_under_its_names),
        cmocka_unit_test(the_sample_lease_is_read_and_written),
        cmocka_unit_test(the_sample_keys_go_to_their_servers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

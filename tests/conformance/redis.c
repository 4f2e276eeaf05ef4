/* The Redis backend keeps the contract and the stored format. */
#include "conformance/remote.h"

#include <xfetch/redis.h>

static xfetch_backend *open_redis(void *server) {
    xfetch_redis_options options = XFETCH_REDIS_OPTIONS_INIT;
    options.connect_timeout_ms = options.timeout_ms = PATIENT_MS;
    xfetch_backend *backend = NULL;
    xfetch_redis_open(server_address(server), &options, &backend, NULL);
    return backend;
}

static void one_server_conforms(void **state) {
    assert_conforms(open_redis, *state);
}

static void the_sample_hash_is_written_and_read(void **state) {
    xfetch_backend *backend = attached(open_redis(*state));
    set_sample(backend, "user:1");
    ASSERT_EXCHANGE(*state, "HGETALL xfetch:user:1\r\n",
                    "*4\r\n$6\r\nrecord\r\n$46\r\n" SAMPLE_RECORD
                    "\r\n$6\r\nprefix\r\n$1\r\n7\r\n");
    ASSERT_EXCHANGE(
        *state,
        "*4\r\n$4\r\nHSET\r\n$13\r\nxfetch:user:2\r\n$6\r\nrecord\r\n$46\r\n" SAMPLE_RECORD "\r\n",
        ":1\r\n");
    assert_sample_is_lent(backend, "user:2");
    backend->methods->close(backend);
}

static void the_sample_lease_is_written_and_read(void **state) {
    xfetch_backend *backend = attached(open_redis(*state));
    xfetch_lease lease = {.key = "k", .key_size = 1, .token = SAMPLE_TOKEN, .lease_ms = 3600000};
    backend->methods->acquire(backend, &(xfetch_lease *){&lease}, 1);
    assert_string_equal(server_command(*state, "HMGET xfetch:k token lease_ms"),
                        "*2\r\n$17\r\n72623859790382856\r\n$7\r\n3600000\r\n");

    server_command(*state,
                   "HSET xfetch:j token 72623859790382856 lease_at 1700000000000 lease_ms 2000");
    lease.key = "j";
    lease.answer = XFETCH_LEASE_UNKNOWN;
    backend->methods->commit(backend, &(xfetch_lease *){&lease}, 1);
    assert_int_equal(lease.answer, XFETCH_LEASE_OK);
    backend->methods->close(backend);
}

static int start(void **state) {
    *state = server_start(SERVER_REDIS, NULL);
    return 0;
}

static int stop(void **state) {
    server_stop(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_server_conforms),
                                       cmocka_unit_test(the_sample_hash_is_written_and_read),
                                       cmocka_unit_test(the_sample_lease_is_written_and_read)};
    return cmocka_run_group_tests(tests, start, stop);
}

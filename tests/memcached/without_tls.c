/* The backend as it is built without OpenSSL. This program links no_tls.c ahead of the library, so
 * a function that is missing there brings in tls.c too, and the link fails. */
#include "memcached/rig.h"
#include "support/server.h"

static void plain_connections_work(void **state) {
    (void)state;
    test_server *server = server_start(SERVER_MEMCACHED, NULL);
    rig r;
    xf_trial *t = rig_open(&r, server_address(server), NULL);
    xf_trial_set(t, KEY("k"), &r.fresh);
    xf_expect_sample(t, KEY("k"), &r.fresh, "after a set");
    rig_close(&r);
    server_stop(server);
}

static void tls_is_refused_with_its_cause(void **state) {
    (void)state;
    xfetch_memcached_options options = XFETCH_MEMCACHED_OPTIONS_INIT;
    options.tls = 1;
    xfetch_backend *backend;
    xfetch_error error;
    assert_int_equal(xfetch_memcached_open("127.0.0.1", &options, &backend, &error),
                     XFETCH_INVALID);
    assert_non_null(strstr(error.message, "without OpenSSL"));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_connections_work),
                                       cmocka_unit_test(tls_is_refused_with_its_cause)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

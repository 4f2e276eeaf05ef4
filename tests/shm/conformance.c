/* Shared memory keeps the contract of backend.h. */
#include "conformance/verdicts.h"

#include <xfetch/shm.h>

static xfetch_backend *open_nameless(void *unused) {
    (void)unused;
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = 16 << 20;
    xfetch_backend *backend;
    xfetch_shm_open(NULL, &options, &backend, NULL);
    return backend;
}

static void a_region_conforms(void **state) {
    (void)state;
    assert_conforms(open_nameless, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_region_conforms)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

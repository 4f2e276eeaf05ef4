# Real processes against real Redis and memcached servers, and on shared memory.
#
#     test-fleet-holders|outages|renewal [PART-OF-A-TEST'S-NAME]
#     test-fleet-waiting [full] [PART-OF-A-TEST'S-NAME]
#     test-fleet-histories|service [SECONDS [SEED [PART-OF-A-TEST'S-NAME]]]
#     GLIBC_TUNABLES=glibc.malloc.tcache_count=0 test-fleet-soak [SECONDS]

if(NOT TARGET xfetch::redis OR NOT TARGET xfetch::memcached)
    return()
endif()

add_library(xf_test_fleet STATIC EXCLUDE_FROM_ALL child.c fleet.c herd.c site.c)
target_link_libraries(xf_test_fleet PUBLIC
    xf_test_support xf_test_server xfetch::redis_static xfetch::memcached_static)

xfetch_add_test(fleet-holders SOURCES holders.c LIBRARIES xf_test_fleet)
xfetch_add_test(fleet-outages SOURCES outages.c LIBRARIES xf_test_fleet)
xfetch_add_test(fleet-renewal SOURCES renewal.c LIBRARIES xf_test_fleet LABELS once)
xfetch_add_test(fleet-waiting SOURCES waiting.c LIBRARIES xf_test_fleet LABELS once)
set_tests_properties(fleet-waiting PROPERTIES RUN_SERIAL ON)
xfetch_add_test(fleet-histories SOURCES histories.c witness.c
                LIBRARIES xf_test_fleet xf_test_history)
xfetch_add_test(fleet-histories-delayed PROGRAM test-fleet-histories LABELS delayed once)
set_tests_properties(fleet-histories-delayed PROPERTIES ENVIRONMENT XFETCH_TEST_DELAYED=1)
xfetch_add_test(fleet-service SOURCES service.c witness.c
                LIBRARIES xf_test_fleet xf_test_history LABELS once)
xfetch_add_test(fleet-soak SOURCES soak.c traffic.c LIBRARIES xf_test_fleet)
set_tests_properties(fleet-soak PROPERTIES ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)

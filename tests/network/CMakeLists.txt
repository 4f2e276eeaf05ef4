# The promises on a network that is slow, uneven or broken, made by support/proxy.h.
#
#     test-network-leases|load|faults|outages|libraries [PART-OF-A-TEST'S-NAME]
#     test-network-busy|tags [full]
#     test-network-ownership [SECONDS [SEED]]

xfetch_add_test(network-proxy SOURCES proxy.c LIBRARIES xf_test_support xf_test_server)

if(NOT TARGET xf_test_farm)
    return()
endif()

add_library(xf_test_network STATIC EXCLUDE_FROM_ALL users.c)
target_link_libraries(xf_test_network PUBLIC xf_test_farm xf_test_fleet)

# These wait out real leases and timeouts, which a sanitizer's slowness would upset.
foreach(topic leases load faults busy tags)
    xfetch_add_test(network-${topic} SOURCES ${topic}.c LIBRARIES xf_test_network LABELS once)
endforeach()
# Their servers must lease 10,000 keys within one lease, which they cannot while starved of CPU.
set_tests_properties(network-leases network-load network-busy PROPERTIES RUN_SERIAL ON)
xfetch_add_test(network-outages SOURCES outages.c LIBRARIES xf_test_network)
xfetch_add_test(network-ownership SOURCES ownership.c LIBRARIES xf_test_network)

# A sanitizer's own locks do not survive a fork.
if(TARGET xf_tls_dependencies)
    xfetch_add_test(network-libraries SOURCES libraries.c LIBRARIES xf_test_network LABELS once)
    add_dependencies(test-network-libraries xfetch-redis)
    target_compile_definitions(test-network-libraries PRIVATE
        REDIS_LIBRARY="$<TARGET_FILE:xfetch-redis>")
    target_link_libraries(test-network-libraries PRIVATE ${CMAKE_DL_LIBS})
    foreach(call getaddrinfo SSL_read clock_gettime)
        target_link_options(test-network-libraries PRIVATE LINKER:--wrap=${call})
    endforeach()
endif()

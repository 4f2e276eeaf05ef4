if(NOT TARGET xfetch::memcached OR NOT TARGET xfetch::conformance)
    return()
endif()

add_library(xf_memcached_rig STATIC rig.c ../support/hooks.c)
target_link_libraries(xf_memcached_rig PUBLIC
    xfetch::memcached_static xfetch::conformance_static xf_test_server xf_testing)

xfetch_add_test(memcached-offline SOURCES offline.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-parts SOURCES parts.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-wire SOURCES wire.c mock.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-items SOURCES items.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-servers SOURCES servers.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-renewals SOURCES renewals.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-watches SOURCES watches.c ../support/latch.c
                LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-inspection SOURCES inspection.c LIBRARIES xf_memcached_rig)
xfetch_add_test(memcached-access SOURCES access.c LIBRARIES xf_memcached_rig)
target_link_options(test-memcached-access PRIVATE LINKER:--wrap=getaddrinfo)
if(NOT TARGET xf_tls_dependencies)
    target_compile_definitions(test-memcached-access PRIVATE WITHOUT_TLS)
endif()
xfetch_add_test(memcached-without-tls LIBRARIES xf_memcached_rig LABELS once
    SOURCES without_tls.c ${PROJECT_SOURCE_DIR}/src/backends/net/no_tls.c)

if(XFETCH_SANITIZE)
    target_compile_definitions(test-memcached-parts PRIVATE SANITIZED)
    target_compile_definitions(test-memcached-servers PRIVATE SANITIZED)
endif()

# It is loaded into a server that has no sanitizer's runtime.
add_library(xf_wrong_clock MODULE wrong_clock.c)
target_compile_options(xf_wrong_clock PRIVATE -fno-sanitize=all)
target_link_options(xf_wrong_clock PRIVATE -fno-sanitize=all)
add_dependencies(test-memcached-servers xf_wrong_clock)
target_compile_definitions(test-memcached-servers PRIVATE
    WRONG_CLOCK_DIRECTORY="$<TARGET_FILE_DIR:xf_wrong_clock>"
    WRONG_CLOCK_NAME="$<TARGET_FILE_NAME:xf_wrong_clock>")

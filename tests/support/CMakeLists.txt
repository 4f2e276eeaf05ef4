# What the behaviour tests share. XFETCH_TEST_BACKENDS lists the backends that it was built with.

add_library(xf_test_support STATIC EXCLUDE_FROM_ALL
    backends.c caller.c fixture.c hooks.c latch.c loop.c origin.c plain.c process.c tagging.c tap.c
    warp.c)

set(backends memory plain shm)
foreach(backend redis memcached)
    if(TARGET xfetch::${backend}_static)
        string(TOUPPER ${backend} upper)
        target_compile_definitions(xf_test_support PRIVATE WITH_${upper})
        target_link_libraries(xf_test_support PRIVATE xfetch::${backend}_static)
        list(APPEND backends ${backend})
    endif()
endforeach()
if(redis IN_LIST backends)
    list(APPEND backends cluster)
endif()
if(memcached IN_LIST backends)
    list(APPEND backends memcached-list)
endif()
target_link_libraries(xf_test_support PUBLIC xf_testing PRIVATE xf_test_server)
if(CMAKE_CROSSCOMPILING_EMULATOR)
    target_compile_definitions(xf_test_support PUBLIC EMULATED=1)
endif()
set(XFETCH_TEST_BACKENDS ${backends} PARENT_SCOPE)

if(TARGET xfetch::redis_static AND TARGET xfetch::memcached_static)
    add_library(xf_test_farm STATIC EXCLUDE_FROM_ALL farm.c)
    target_link_libraries(xf_test_farm PUBLIC
        xf_test_server xfetch::redis_static xfetch::memcached_static)
endif()

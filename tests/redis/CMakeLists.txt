if(NOT TARGET xfetch::redis_static)
    return()
endif()

add_library(xf_redis_client STATIC EXCLUDE_FROM_ALL client.c listener.c nodes.c)
target_link_libraries(xf_redis_client PUBLIC xfetch::redis_static xf_test_server xf_test_support)

foreach(name addresses access tls single cluster sentinel hostile faults keys notices hosting
             proxies wakeups)
    xfetch_add_test(redis-${name} SOURCES ${name}.c LIBRARIES xf_redis_client)
endforeach()

# It waits out the nodes' own timeouts.
xfetch_add_test(redis-election SOURCES election.c LIBRARIES xf_redis_client LABELS once)

xfetch_add_test(redis-batch SOURCES batch.c LIBRARIES xf_redis_client ARGS "pipeline*")
xfetch_add_test(redis-largest-batch PROGRAM test-redis-batch ARGS "hundred*" LABELS once TIMEOUT 300)
# Its timeouts are the defaults, which a server that other tests starve would miss.
set_tests_properties(redis-largest-batch PROPERTIES RUN_SERIAL ON)

foreach(call socket connect setsockopt getsockopt poll send recv getaddrinfo clock_gettime)
    target_link_options(test-redis-faults PRIVATE LINKER:--wrap=${call})
endforeach()

# Black-box tests of the public API. Each file is one program, which runs once on each backend:
#
#     test-behaviour-TOPIC memory|plain|redis|memcached [PART-OF-A-TEST'S-NAME]
#
# With XFETCH_TEST_DELAYED in the environment, a server is 1 to 3 ms away, behind a proxy.

foreach(topic async background backoff batches crowd early endings exhaustion forks input locking
              metrics nesting outages peers schedules stale values writes)
    set(program test-behaviour-${topic})
    add_executable(${program} ${topic}.c)
    target_link_libraries(${program} PRIVATE xf_test_support)
    foreach(backend IN LISTS XFETCH_TEST_BACKENDS)
        if(NOT (topic STREQUAL peers AND backend MATCHES "memory|plain"))
            xfetch_add_test(behaviour-${topic}-${backend}
                PROGRAM ${program} ARGS ${backend} LABELS ${backend} TIMEOUT 300)
        endif()
        if(backend MATCHES "redis|memcached" AND NOT topic STREQUAL exhaustion)
            xfetch_add_test(behaviour-${topic}-${backend}-delayed
                PROGRAM ${program} ARGS ${backend} LABELS delayed once TIMEOUT 300)
            set_tests_properties(behaviour-${topic}-${backend}-delayed PROPERTIES
                ENVIRONMENT XFETCH_TEST_DELAYED=1)
        endif()
    endforeach()
endforeach()

target_link_options(test-behaviour-exhaustion PRIVATE
    LINKER:--wrap=pthread_create,--wrap=timerfd_create)

# Black-box tests of the public API. Each file is one program, which runs once on each backend:
#
#     test-behaviour-TOPIC memory|plain|shm|redis|memcached [PART-OF-A-TEST'S-NAME]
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
            string(APPEND delayed "add_test(${topic}-${backend} ${CMAKE_CROSSCOMPILING_EMULATOR}
                \"$<TARGET_FILE:${program}>\" ${backend})\n")
        endif()
    endforeach()
endforeach()

# These runs mostly wait, so a ctest of their own starts many at once.
if(delayed)
    file(GENERATE OUTPUT delayed/CTestTestfile.cmake CONTENT "${delayed}")
    add_test(NAME behaviour-delayed WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/delayed
             COMMAND ${CMAKE_CTEST_COMMAND} --parallel 16 --timeout 300 --output-on-failure)
    set_tests_properties(behaviour-delayed PROPERTIES
        ENVIRONMENT XFETCH_TEST_DELAYED=1 LABELS "behaviour;delayed;once")
endif()

target_link_options(test-behaviour-exhaustion PRIVATE
    LINKER:--wrap=pthread_create,--wrap=timerfd_create)

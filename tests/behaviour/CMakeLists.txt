# Black-box tests of the public API. Each file is one program, which runs once on each backend:
#
#     test-behaviour-TOPIC BACKEND [PART-OF-A-TEST'S-NAME]
#
# BACKEND is memory, plain, shm, redis, cluster, memcached or memcached-list. With
# XFETCH_TEST_DELAYED in the environment, a single server is 1 to 3 ms away, behind a proxy.

file(GLOB topics CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(TRANSFORM topics REPLACE "[.]c$" "")
list(REMOVE_ITEM topics exceptions)
set(topics_between_caches peers unstorable)
set(topics_of_many_round_trips exhaustion tag_load tag_races)
set(topics_across_servers clear fleet_limit near tag_races tags)

# Only glibc runs cleanup handlers for an exception.
include(CheckLanguage)
include(CheckSymbolExists)
check_language(CXX)
check_symbol_exists(__GLIBC__ features.h XFETCH_HAS_GLIBC)
if(CMAKE_CXX_COMPILER AND XFETCH_HAS_GLIBC AND NOT CMAKE_CROSSCOMPILING)
    enable_language(CXX)
    list(APPEND topics exceptions)
endif()

foreach(topic IN LISTS topics)
    set(program test-behaviour-${topic})
    add_executable(${program} ${topic}.c)
    target_link_libraries(${program} PRIVATE xf_test_support)

    set(backends ${XFETCH_TEST_BACKENDS})
    if(topic IN_LIST topics_between_caches)
        list(REMOVE_ITEM backends memory plain)
    endif()
    if(NOT topic IN_LIST topics_across_servers)
        list(REMOVE_ITEM backends cluster memcached-list)
    endif()
    foreach(backend IN LISTS backends)
        set(labels ${backend})
        if(backend MATCHES "^(cluster|memcached-list)$")
            list(APPEND labels once)
        endif()
        xfetch_add_test(behaviour-${topic}-${backend}
            PROGRAM ${program} ARGS ${backend} LABELS ${labels} TIMEOUT 300)
        if(backend MATCHES "^(redis|memcached)$" AND NOT topic IN_LIST topics_of_many_round_trips)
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

target_link_options(test-behaviour-clocks PRIVATE LINKER:--wrap=clock_gettime)
target_link_options(test-behaviour-exhaustion PRIVATE
    LINKER:--wrap=pthread_create,--wrap=timerfd_create)
if(TARGET test-behaviour-exceptions)
    target_sources(test-behaviour-exceptions PRIVATE throw.cc)
endif()

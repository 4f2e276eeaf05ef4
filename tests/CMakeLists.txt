# The tests. Every directory here that has a CMakeLists.txt is part of the build, support/ first.

set(XFETCH_TEST_DIRECTORIES "" CACHE STRING "Build only these directories of tests/")

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

xfetch_find(xf_cmocka "the test suite" cmocka)
if(NOT TARGET xf_cmocka)
    return()
endif()

# The process behind support/proxy.h. It stands for a network, which no sanitizer should slow.
add_executable(test-relay EXCLUDE_FROM_ALL support/relay.c)
target_include_directories(test-relay PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(test-relay PRIVATE -fno-sanitize=all)
target_link_options(test-relay PRIVATE -fno-sanitize=all)

# Starts real servers on loopback, and proxies in front of them. It needs no cmocka, so programs
# that are not tests can use it.
add_library(xf_test_server STATIC EXCLUDE_FROM_ALL
    support/certificate.c support/proxy.c support/server.c)
add_dependencies(xf_test_server test-relay)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
target_compile_definitions(xf_test_server PRIVATE
    RELAY_PATH="$<TARGET_FILE:test-relay>" RELAY_EMULATOR="${emulator}")
target_include_directories(xf_test_server PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(xf_test_server PUBLIC Threads::Threads)

# What test code compiles and links with. The static core makes internal functions reachable.
add_library(xf_testing INTERFACE)
target_include_directories(xf_testing INTERFACE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(xf_testing INTERFACE xfetch::xfetch_static xf_cmocka Threads::Threads m)

# xfetch_add_test(<name> [SOURCES <file>...] [LIBRARIES <target>...] [PROGRAM <target>]
#                 [ARGS <argument>...] [LABELS <label>...] [TIMEOUT <seconds>])
#
# Builds the cmocka program test-<name> from SOURCES and registers it with ctest as <name>. Given
# PROGRAM in place of SOURCES, it registers another run of a program that exists. Every test also
# has the label of its directory. TIMEOUT is 120 unless given: it ends a hang and judges no speed.
function(xfetch_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROGRAM;TIMEOUT" "SOURCES;LIBRARIES;ARGS;LABELS")
    if(NOT arg_PROGRAM)
        set(arg_PROGRAM test-${name})
        add_executable(${arg_PROGRAM} ${arg_SOURCES})
        target_link_libraries(${arg_PROGRAM} PRIVATE ${arg_LIBRARIES} xf_testing)
    endif()
    if(NOT arg_TIMEOUT)
        set(arg_TIMEOUT 120)
    endif()
    get_filename_component(directory ${CMAKE_CURRENT_SOURCE_DIR} NAME)
    list(APPEND arg_LABELS ${directory})
    add_test(NAME ${name} COMMAND ${arg_PROGRAM} ${arg_ARGS})
    set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}")
endfunction()

file(GLOB directories CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM directories REPLACE "/CMakeLists.txt$" "")
list(REMOVE_ITEM directories support)
add_subdirectory(support)
if(XFETCH_TEST_DIRECTORIES)
    set(directories ${XFETCH_TEST_DIRECTORIES})
endif()
foreach(directory IN LISTS directories)
    add_subdirectory(${directory})
endforeach()

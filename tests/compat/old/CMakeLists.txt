# The behaviour tests of release 1.0, compiled with its headers and linked with other shared
# libraries. tests/compat/behaviour sets these:
#
#   RELEASE    the source of release 1.0
#   TOPICS     a copy of its tests/behaviour, in which the skipped tests are switched off
#   LIBRARIES  the shared libraries to test
cmake_minimum_required(VERSION 3.18...3.25)
project(xfetch_compat LANGUAGES C)
enable_testing()

set(CMAKE_C_STANDARD 11)
add_compile_definitions(_GNU_SOURCE WITH_REDIS WITH_MEMCACHED)
# From src/ the tests take only an inline generator of random numbers.
include_directories(${RELEASE}/include ${RELEASE}/tests ${RELEASE}/src)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support ${RELEASE}/tests/support/*.c)
add_library(xf_test_support STATIC ${support})
target_link_libraries(xf_test_support PUBLIC ${LIBRARIES} PkgConfig::cmocka Threads::Threads m)

# The release's own list of tests calls this.
function(xfetch_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROGRAM;TIMEOUT" "ARGS;LABELS")
    add_test(NAME 1.0-${name} COMMAND ${arg_PROGRAM} ${arg_ARGS})
    set_tests_properties(1.0-${name} PROPERTIES TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}")
endfunction()

set(XFETCH_TEST_BACKENDS memory plain redis memcached)
add_subdirectory(${TOPICS} behaviour)

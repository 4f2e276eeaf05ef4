# The options and the layout of the build. docs/install.md describes both for users.
cmake_minimum_required(VERSION 3.18...3.25)

# The header is the one place that states the version.
file(STRINGS include/xfetch/xfetch.h version_lines REGEX "^#define XFETCH_VERSION_")
string(REGEX REPLACE ".*MAJOR ([0-9]+).*MINOR ([0-9]+).*PATCH ([0-9]+).*" "\\1.\\2.\\3"
       header_version "${version_lines}")

project(xfetch VERSION ${header_version} DESCRIPTION "Stampede-safe cache fetching" LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)

option(XFETCH_REDIS "Build the Redis backend when hiredis is found" ON)
option(XFETCH_MEMCACHED "Build the memcached backend" ON)
option(XFETCH_TLS "Give those two backends TLS when OpenSSL is found" ON)
option(XFETCH_CONFORMANCE "Build the conformance kit for backend authors" ON)
option(XFETCH_COMMAND "Build the xfetch command" ON)
option(XFETCH_INSTALL "Add the install rules" ${top_level})

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    set(default_os linux)
else()
    set(default_os posix)
endif()
set(XFETCH_OS ${default_os} CACHE STRING "The layer over the operating system: linux or posix")
if(XFETCH_OS STREQUAL posix)
    add_compile_definitions(XF_OS_POSIX)
elseif(NOT XFETCH_OS STREQUAL default_os)
    message(FATAL_ERROR "XFETCH_OS is \"${XFETCH_OS}\": choose posix, or on Linux also linux")
endif()

if(top_level)
    option(BUILD_TESTING "Build the tests when cmocka is found" ON)
    option(XFETCH_EXAMPLES "Build the examples" ON)
    include(src/cmake/development.cmake)
endif()

add_subdirectory(src)

if(top_level)
    if(BUILD_TESTING)
        enable_testing()
        add_subdirectory(tests)
    endif()
    if(XFETCH_EXAMPLES)
        add_subdirectory(examples)
    endif()
    if(XFETCH_INSTALL)
        include(src/cmake/packages.cmake)
    endif()
endif()

# The core library, and the libraries beside it. Each of those calls xfetch_add_library(), which
# cmake/library.cmake describes, from its own directory.

include(GNUInstallDirs)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

include(cmake/dependencies.cmake)
include(cmake/library.cmake)

file(GLOB base_sources CONFIGURE_DEPENDS base/*.c backends/common/*.c os/*.c os/${XFETCH_OS}/*.c)
file(GLOB core_sources CONFIGURE_DEPENDS
     api/*.c engine/*.c limits/*.c store/*.c backends/memory/*.c backends/shm/*.c)
file(GLOB net_sources CONFIGURE_DEPENDS backends/net/*.c)

xfetch_add_objects(xf_base_objects ${base_sources})
xfetch_add_objects(xf_core_objects ${core_sources})
# A C++ exception from a callback passes through the core, which cleans up as it does.
target_compile_options(xf_base_objects PRIVATE -fexceptions)
target_compile_options(xf_core_objects PRIVATE -fexceptions)
xfetch_add_pair(xfetch xfetch)
target_sources(xfetch-static PRIVATE
    $<TARGET_OBJECTS:xf_core_objects> $<TARGET_OBJECTS:xf_base_objects>)

# A miss passes through many small files, and is a tenth faster when gcc optimises them as one. An
# archive of such objects would suit only the same compiler, so the shared library has its own.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE STREQUAL Release)
    xfetch_add_objects(xf_shared_objects ${core_sources} ${base_sources})
    target_compile_options(xf_shared_objects PRIVATE -fexceptions)
    target_sources(xfetch PRIVATE $<TARGET_OBJECTS:xf_shared_objects>)
    set_target_properties(xf_shared_objects xfetch PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    # Otherwise gcc turns a run of checks that never fail into arithmetic, which is twice as long.
    target_compile_options(xf_shared_objects PRIVATE --param=logical-op-non-short-circuit=0)
    target_link_options(xfetch PRIVATE --param=logical-op-non-short-circuit=0)
    # clang-tidy misreads every va_list in a file that it finds listed twice.
    set_target_properties(xf_shared_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
else()
    target_sources(xfetch PRIVATE
        $<TARGET_OBJECTS:xf_core_objects> $<TARGET_OBJECTS:xf_base_objects>)
endif()

set(headers ${PROJECT_SOURCE_DIR}/include/xfetch)
file(GLOB core_headers CONFIGURE_DEPENDS RELATIVE ${headers} ${headers}/*)
list(REMOVE_ITEM core_headers conformance.h memcached.h redis.h url.h)
xfetch_install_pair(xfetch DESCRIPTION "${PROJECT_DESCRIPTION}" HEADERS ${core_headers})

# Archives, so that the linker copies only what a shared library uses.
add_library(xf_base STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:xf_base_objects>)
if(XFETCH_TLS AND (XFETCH_REDIS OR XFETCH_MEMCACHED))
    xfetch_find(xf_tls_dependencies TLS libssl libcrypto)
endif()
if(TARGET xf_tls_dependencies)
    list(FILTER net_sources EXCLUDE REGEX /no_tls.c$)
else()
    list(FILTER net_sources EXCLUDE REGEX /tls.c$)
endif()
xfetch_add_objects(xf_net_objects EXCLUDE_FROM_ALL ${net_sources})
target_link_libraries(xf_net_objects PRIVATE $<TARGET_NAME_IF_EXISTS:xf_tls_dependencies>)
add_library(xf_net STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:xf_net_objects>)

add_subdirectory(backends/redis)
add_subdirectory(backends/memcached)
add_subdirectory(conformance)
add_subdirectory(url)
if(XFETCH_COMMAND)
    add_subdirectory(command)
endif()

if(XFETCH_INSTALL)
    include(CMakePackageConfigHelpers)
    write_basic_package_version_file(xfetch-config-version.cmake COMPATIBILITY SameMajorVersion)
    install(FILES cmake/xfetch-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/xfetch-config-version.cmake
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/xfetch COMPONENT xfetch)
    install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}
            COMPONENT xfetch)
endif()

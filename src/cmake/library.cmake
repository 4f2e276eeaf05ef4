# How every library is compiled, linked and installed. Sources are compiled as
# position-independent code, which serves both the static and the shared library.

# xfetch_add_objects(<target> <source>...)
function(xfetch_add_objects target)
    add_library(${target} OBJECT ${ARGN})
    set_target_properties(${target} PROPERTIES
        C_STANDARD 11 C_EXTENSIONS OFF C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
    target_include_directories(${target} PRIVATE
        ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
    # Calls within a library are direct, and calls to libc skip the PLT. libc's memset clears a
    # request faster than the string instruction that gcc would put in its place.
    target_compile_options(${target} PRIVATE -fno-builtin-memset)
    # A parent project with no build type would otherwise get a library several times slower.
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_C_FLAGS MATCHES "-O")
        target_compile_options(${target} PRIVATE -O2)
    endif()
    if(NOT APPLE)
        target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-plt)
    endif()
    target_link_libraries(${target} PRIVATE Threads::Threads)
endfunction()

# xfetch_add_pair(<file name> <exported name> <objects>...)
#
# Makes lib<file name>.so as xfetch::<exported name>, and lib<file name>.a as the same with _static.
function(xfetch_add_pair name export)
    add_library(${name} SHARED ${ARGN})
    add_library(${name}-static STATIC ${ARGN})
    add_library(xfetch::${export} ALIAS ${name})
    add_library(xfetch::${export}_static ALIAS ${name}-static)
    set_target_properties(${name} PROPERTIES
        EXPORT_NAME ${export} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    set_target_properties(${name}-static PROPERTIES
        EXPORT_NAME ${export}_static OUTPUT_NAME ${name})
    # A program that mixed the two would have two copies of the core, so CMake refuses it.
    set_target_properties(${name} PROPERTIES INTERFACE_XFETCH_STATIC_OR_SHARED shared)
    set_target_properties(${name}-static PROPERTIES INTERFACE_XFETCH_STATIC_OR_SHARED static)
    set_target_properties(${name} ${name}-static PROPERTIES
        COMPATIBLE_INTERFACE_STRING XFETCH_STATIC_OR_SHARED)
    if(CMAKE_SYSTEM_NAME STREQUAL Linux)
        target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions,--as-needed)
    endif()
    if(NOT APPLE)
        # With nodelete, dlclose does not unmap code that the threads of an open cache are running.
        target_link_options(${name} PRIVATE LINKER:-z,relro,-z,now,-z,nodelete)
        # Not for everyone, since clang leaves a sanitizer's symbols for the program to define.
        if(XFETCH_STRICT AND NOT XFETCH_SANITIZE)
            target_link_options(${name} PRIVATE LINKER:--no-undefined)
        endif()
    endif()
    foreach(target ${name} ${name}-static)
        target_include_directories(${target} INTERFACE
            $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
        target_link_libraries(${target} PRIVATE Threads::Threads m)
    endforeach()
endfunction()

# xfetch_install_pair(<file name> DESCRIPTION <text> HEADERS <name>...
#                     [REQUIRES <module>...] [REQUIRES_PRIVATE <module>...])
function(xfetch_install_pair name)
    if(NOT XFETCH_INSTALL)
        return()
    endif()
    cmake_parse_arguments(PARSE_ARGV 1 pc "" DESCRIPTION "HEADERS;REQUIRES;REQUIRES_PRIVATE")
    # Each library is a component with its own CMake file, so that it can be installed alone.
    install(TARGETS ${name} ${name}-static EXPORT ${name}-targets COMPONENT ${name})
    install(EXPORT ${name}-targets NAMESPACE xfetch::
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/xfetch COMPONENT ${name})
    list(TRANSFORM pc_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/include/xfetch/)
    install(FILES ${pc_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/xfetch COMPONENT ${name})

    # Paths start from the .pc file itself, so that an installed tree can move.
    file(RELATIVE_PATH pc_includedir
         ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    list(JOIN pc_REQUIRES_PRIVATE ", " pc_REQUIRES_PRIVATE)
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library.pc.in ${name}.pc @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT ${name})
endfunction()

# xfetch_add_library(<part> DESCRIPTION <text> SOURCES <file>... [NET] [REQUIRES <module>...]
#                    [PARTS <part>...])
#
# Declares a library beside the core: libxfetch-<part>.so and .a, xfetch-<part>.pc, the header
# <xfetch/<part>.h>, and the targets xfetch::<part> and xfetch::<part>_static.
#
#   NET       It uses src/backends/net, and so OpenSSL if TLS is built.
#   REQUIRES  The pkg-config modules that it links. Without one of them it is not built.
#   PARTS     The other libraries of ours that it calls.
#
# The shared library takes a hidden copy of what it uses from src/base and src/backends/net, so it
# depends on the core's public API alone. The static one finds src/base in libxfetch.a.
function(xfetch_add_library part)
    cmake_parse_arguments(PARSE_ARGV 1 arg NET DESCRIPTION "SOURCES;REQUIRES;PARTS")
    set(name xfetch-${part})
    string(TOUPPER XFETCH_${part} switch)
    if(NOT ${switch} AND NOT part STREQUAL url)
        message(STATUS "xfetch: ${name} is not built: ${switch} is off")
        return()
    endif()
    if(arg_NET AND TARGET xf_tls_dependencies)
        list(APPEND arg_REQUIRES libssl libcrypto)
        list(REMOVE_DUPLICATES arg_REQUIRES)
    endif()
    if(arg_REQUIRES)
        xfetch_find(xf_${part}_dependencies ${name} ${arg_REQUIRES})
        if(NOT TARGET xf_${part}_dependencies)
            return()
        endif()
    endif()
    message(STATUS "xfetch: ${name} is built")

    xfetch_add_objects(xf_${part}_objects ${arg_SOURCES})
    xfetch_add_pair(${name} ${part} $<TARGET_OBJECTS:xf_${part}_objects>)
    if(arg_NET)
        target_link_libraries(${name} PRIVATE xf_net)
        target_sources(${name}-static PRIVATE $<TARGET_OBJECTS:xf_net_objects>)
    endif()
    target_link_libraries(${name} PRIVATE xf_base PUBLIC xfetch)
    target_link_libraries(${name}-static PUBLIC xfetch-static)
    list(TRANSFORM arg_PARTS PREPEND xfetch-)
    foreach(other IN LISTS arg_PARTS)
        target_link_libraries(${name} PRIVATE ${other})
        target_link_libraries(${name}-static PRIVATE ${other}-static)
    endforeach()
    # A program that names only this library's functions still has to find the core.
    set_property(TARGET ${name} APPEND PROPERTY INSTALL_RPATH
                 $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
    if(arg_REQUIRES)
        get_target_property(libraries xf_${part}_dependencies INTERFACE_LINK_LIBRARIES)
        target_link_libraries(xf_${part}_objects PRIVATE xf_${part}_dependencies)
        target_link_libraries(${name} PRIVATE ${libraries})
        target_link_libraries(${name}-static PRIVATE ${libraries})
    endif()
    xfetch_install_pair(${name} DESCRIPTION "${arg_DESCRIPTION}" HEADERS ${part}.h
                        REQUIRES xfetch REQUIRES_PRIVATE ${arg_PARTS} ${arg_REQUIRES})
endfunction()

# What `cpack` makes: one tarball with everything, and a .deb for each library with its headers, so
# that a user of the core installs neither hiredis nor OpenSSL. The command comes with xfetch-url.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_VENDOR "The xfetch authors")
set(CPACK_PACKAGE_CONTACT "The xfetch authors")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Static and shared libraries, with their headers.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
get_cmake_property(components COMPONENTS)
foreach(component IN LISTS components)
    string(TOUPPER ${component} upper)
    set(CPACK_DEBIAN_${upper}_PACKAGE_NAME ${component})
    if(NOT component STREQUAL xfetch)
        set(CPACK_COMPONENT_${upper}_DEPENDS xfetch)
    endif()
    if(component MATCHES "redis|memcached")
        list(APPEND backends ${component})
    endif()
    get_target_property(directory ${component} BINARY_DIR)
    list(APPEND CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${directory})
endforeach()
list(APPEND CPACK_COMPONENT_XFETCH-URL_DEPENDS ${backends})

set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git/" "^${PROJECT_SOURCE_DIR}/build[^/]*/")
set(CPACK_VERBATIM_VARIABLES ON)

include(CPack)

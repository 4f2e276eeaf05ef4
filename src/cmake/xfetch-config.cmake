# What find_package(xfetch) reads. Components are redis, memcached, url and conformance.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/xfetch-targets.cmake")
foreach(xfetch_part redis memcached url conformance)
    include("${CMAKE_CURRENT_LIST_DIR}/xfetch-${xfetch_part}-targets.cmake" OPTIONAL)
endforeach()

foreach(xfetch_part IN LISTS xfetch_FIND_COMPONENTS)
    if(TARGET xfetch::${xfetch_part})
        set(xfetch_${xfetch_part}_FOUND TRUE)
    elseif(xfetch_FIND_REQUIRED_${xfetch_part})
        set(xfetch_FOUND FALSE)
        set(xfetch_NOT_FOUND_MESSAGE "This xfetch was built or installed without \"${xfetch_part}\".")
    endif()
endforeach()
unset(xfetch_part)

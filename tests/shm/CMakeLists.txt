# The shared-memory backend. The behaviour tests and the fleet's tests run on it too.

add_library(xf_test_shm STATIC EXCLUDE_FROM_ALL rig.c)
target_link_libraries(xf_test_shm PUBLIC xf_test_support)

set(topics format kills moving opening sharing)
if(NOT XFETCH_SANITIZE MATCHES thread) # These have one thread, and would take ten seconds.
    list(APPEND topics dead eviction)
endif()
foreach(topic IN LISTS topics)
    xfetch_add_test(shm-${topic} SOURCES ${topic}.c LIBRARIES xf_test_shm)
endforeach()
target_link_options(test-shm-opening PRIVATE LINKER:--wrap=fstatvfs)
if(TARGET xfetch::conformance)
    xfetch_add_test(shm-conformance SOURCES conformance.c LIBRARIES xfetch::conformance_static)
endif()

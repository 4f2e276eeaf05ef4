# The memory backend.

add_library(xf_test_numbered STATIC EXCLUDE_FROM_ALL numbered.c)
target_link_libraries(xf_test_numbered PUBLIC xf_test_support)

foreach(name direct eviction model stress)
    xfetch_add_test(memory-${name} SOURCES ${name}.c LIBRARIES xf_test_numbered)
endforeach()

# The memory backend, base and os, each on its own.

add_library(xf_test_numbered STATIC EXCLUDE_FROM_ALL numbered.c)
target_link_libraries(xf_test_numbered PUBLIC xf_test_support)

foreach(name bytes containers fork memory os stress threads)
    xfetch_add_test(unit-${name} SOURCES ${name}.c LIBRARIES xf_test_numbered)
endforeach()
target_link_options(test-unit-fork PRIVATE LINKER:--wrap=madvise)

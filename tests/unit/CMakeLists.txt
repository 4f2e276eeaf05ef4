# Base and os, each on its own.

foreach(name bytes containers fork os threads)
    xfetch_add_test(unit-${name} SOURCES ${name}.c LIBRARIES xf_test_support)
endforeach()
target_link_options(test-unit-fork PRIVATE LINKER:--wrap=madvise)
target_sources(test-unit-fork PRIVATE ../memory/numbered.c)

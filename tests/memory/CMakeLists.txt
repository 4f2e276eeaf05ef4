# The memory backend.

add_library(xf_test_numbered STATIC EXCLUDE_FROM_ALL numbered.c)
target_link_libraries(xf_test_numbered PUBLIC xf_test_support)

foreach(name direct eviction model stress)
    xfetch_add_test(memory-${name} SOURCES ${name}.c LIBRARIES xf_test_numbered)
endforeach()

# A sanitizer's memory, or an emulator's, would be measured too.
if(NOT XFETCH_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    xfetch_add_test(memory-resident SOURCES resident.c LIBRARIES xf_test_numbered LABELS once)
endif()

# Under AddressSanitizer, every value comes from malloc.
if(NOT XFETCH_SANITIZE MATCHES address)
    xfetch_add_test(memory-large SOURCES large.c LIBRARIES xf_test_numbered)
endif()

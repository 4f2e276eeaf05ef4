# Settings for the whole tree. Only a top-level build reads this file, so that a parent project
# keeps its own build type and flags.

option(XFETCH_STRICT "Make warnings and missing dependencies errors" OFF)
option(XFETCH_CHECKS "Check invariants, as Debug and sanitized builds always do" OFF)
option(XFETCH_FUZZ "Instrument everything for libFuzzer; needs clang" OFF)
set(XFETCH_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# On i686, gcc otherwise notes in every file that its older versions aligned atomics differently.
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-psabi>)
if(XFETCH_STRICT)
    add_compile_options(-Werror)
endif()

if(XFETCH_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
    if(NOT XFETCH_SANITIZE)
        set(XFETCH_SANITIZE address,undefined)
    endif()
endif()
if(XFETCH_CHECKS OR XFETCH_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL Debug)
    add_compile_definitions(XF_CHECKED=1)
endif()
if(XFETCH_SANITIZE)
    add_compile_options(-fsanitize=${XFETCH_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer -g1)
    add_link_options(-fsanitize=${XFETCH_SANITIZE})
endif()

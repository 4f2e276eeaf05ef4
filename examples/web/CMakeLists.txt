xfetch_find(example_web "the web example" libmicrohttpd libpq)
if(NOT TARGET example_web)
    return()
endif()

add_executable(web shop.c)
target_link_libraries(web PRIVATE example_common example_web)

if(BUILD_TESTING)
    add_test(NAME example-web COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test $<TARGET_FILE:web>)
    set_tests_properties(example-web PROPERTIES TIMEOUT 180 LABELS "examples;once")
endif()

xfetch_find(example_prefork "the prefork example" fcgi)
if(NOT TARGET example_prefork)
    return()
endif()

add_executable(prefork metrics.c server.c)
target_link_libraries(prefork PRIVATE example_common example_prefork)

if(BUILD_TESTING)
    add_test(NAME example-prefork COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test $<TARGET_FILE:prefork>)
    set_tests_properties(example-prefork PROPERTIES TIMEOUT 120 LABELS "examples;once")
endif()

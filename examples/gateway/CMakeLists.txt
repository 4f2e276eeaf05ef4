xfetch_find(example_gateway "the gateway example" libmicrohttpd libuv "libcurl>=7.84")
if(NOT TARGET example_gateway)
    return()
endif()

add_executable(gateway gateway.c client.c server.c)
target_link_libraries(gateway PRIVATE example_common example_gateway)

if(BUILD_TESTING)
    add_test(NAME example-gateway COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test $<TARGET_FILE:gateway>)
    set_tests_properties(example-gateway PROPERTIES TIMEOUT 180 LABELS "examples;once")
endif()

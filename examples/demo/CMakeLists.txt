add_executable(demo main.c origin.c report.c server.c)
target_link_libraries(demo PRIVATE example_common m)

if(BUILD_TESTING)
    foreach(check flags memory collapse shm redis memcached)
        if(check MATCHES "redis|memcached" AND NOT TARGET xfetch::${check})
            continue()
        endif()
        add_test(NAME example-demo-${check}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test $<TARGET_FILE:demo> ${check})
        set_tests_properties(example-demo-${check} PROPERTIES TIMEOUT 120 LABELS examples)
    endforeach()
    set_property(TEST example-demo-collapse APPEND PROPERTY LABELS once)
endif()

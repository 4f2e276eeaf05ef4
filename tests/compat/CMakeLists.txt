# Needs release 1.0 out of the repository's history, so the compat stage of tests/run starts it.
if(TARGET xfetch::redis_static AND TARGET xfetch::memcached_static)
    add_executable(test-compat-mixed mixed.c)
    target_link_libraries(test-compat-mixed PRIVATE xf_test_support ${CMAKE_DL_LIBS})
endif()

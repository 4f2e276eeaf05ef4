if(TARGET xfetch::redis_static AND TARGET xfetch::memcached_static)
    xfetch_add_test(compat-stored SOURCES stored.c
        LIBRARIES xfetch::url_static xf_test_server)
    target_compile_definitions(test-compat-stored PRIVATE
        STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored/")
endif()

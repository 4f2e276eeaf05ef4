if(TARGET xfetch::redis_static AND TARGET xfetch::memcached_static)
    xfetch_add_test(url SOURCES url.c LIBRARIES xfetch::url_static xf_test_server)
endif()

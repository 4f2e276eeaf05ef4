file(GLOB sources CONFIGURE_DEPENDS *.c)
xfetch_add_library(memcached NET DESCRIPTION "The memcached backend of xfetch" SOURCES ${sources})

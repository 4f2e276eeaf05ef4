# The promises on a network that is slow, uneven or broken, made by support/proxy.h.

xfetch_add_test(network-proxy SOURCES proxy.c LIBRARIES xf_test_support xf_test_server)

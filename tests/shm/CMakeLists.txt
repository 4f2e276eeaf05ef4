# The shared-memory backend. The behaviour tests and the fleet's tests run on it too.

if(TARGET xfetch::conformance)
    xfetch_add_test(shm-conformance SOURCES conformance.c LIBRARIES xfetch::conformance_static)
endif()

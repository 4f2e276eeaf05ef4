if(NOT XFETCH_COMMAND)
    return()
endif()

foreach(part usage shm redis memcached)
    if(part MATCHES "redis|memcached" AND NOT TARGET xfetch::${part})
        continue()
    endif()
    xfetch_add_test(command-${part} PROGRAM ${CMAKE_CURRENT_SOURCE_DIR}/test
                    ARGS $<TARGET_FILE:xfetch-command> ${part} TIMEOUT 300)
endforeach()

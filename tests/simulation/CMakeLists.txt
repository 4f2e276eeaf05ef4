# The history and its checker, which tests against real servers use too.
add_library(xf_test_history STATIC EXCLUDE_FROM_ALL history.c
            checker/answer.c checker/checker.c checker/judge.c checker/pause.c
            checker/recompute.c checker/wait.c)
target_link_libraries(xf_test_history PUBLIC xf_testing)

# The simulation brings its own layer over the system, and has one real thread.
if(NOT XFETCH_OS STREQUAL linux OR XFETCH_SANITIZE MATCHES thread)
    return()
endif()

# The core's own sources, with its invariants checked and with prelude.h before each.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB core_sources CONFIGURE_DEPENDS ${src}/api/*.c ${src}/engine/*.c ${src}/limits/*.c
     ${src}/store/*.c
     ${src}/backends/memory/*.c ${src}/backends/common/*.c ${src}/base/*.c ${src}/os/linux/clock.c)
add_library(xf_simulated_core OBJECT ${core_sources})
target_include_directories(xf_simulated_core PRIVATE ${PROJECT_SOURCE_DIR}/include ${src})
target_compile_definitions(xf_simulated_core PRIVATE XF_CHECKED=1)
# The journal of tags is short, so that a recompute can outlast it.
target_compile_definitions(xf_simulated_core PRIVATE XF_JOURNAL_PAGE=2 XF_JOURNAL_PAGES=3)
target_compile_options(xf_simulated_core PRIVATE
    -fexceptions -include ${CMAKE_CURRENT_SOURCE_DIR}/prelude.h)
set_target_properties(xf_simulated_core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

if(XFETCH_SANITIZE)
    set(seeds 1000)
endif()
xfetch_add_test(simulation ARGS ${seeds} LIBRARIES xf_simulated_core xf_test_history
                SOURCES backend.c call.c caller.c fiber.c focus.c loop.c main.c origin.c
                        scenario.c server.c system.c world.c)
target_compile_options(test-simulation PRIVATE -fexceptions)
# system.c stands in for each of these.
foreach(symbol abort clock_gettime getentropy getpid nanosleep sched_yield
               pthread_cond_broadcast pthread_cond_signal pthread_cond_wait pthread_exit
               pthread_join pthread_mutex_lock pthread_mutex_unlock pthread_setcancelstate)
    target_link_options(test-simulation PRIVATE LINKER:--wrap=${symbol})
endforeach()

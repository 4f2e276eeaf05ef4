# The adaptive limit's rule: alone, in simulated fleets, and in real time (see `bench`).

xfetch_add_test(overload-rule SOURCES rule.c)

add_executable(overload-survey survey.c fleet.c)
target_link_libraries(overload-survey PRIVATE xf_testing)
xfetch_add_test(overload-survey PROGRAM overload-survey ARGS 1000 8 LABELS once TIMEOUT 600)

xfetch_find(xf_overload_pq "the overload benchmark" libpq)
if(TARGET xf_overload_pq)
    add_executable(bench-overload bench.c)
    target_include_directories(bench-overload PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(bench-overload PRIVATE xfetch::url xf_test_server xf_overload_pq m)
endif()

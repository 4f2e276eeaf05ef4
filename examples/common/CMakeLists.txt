add_library(example_common STATIC open_cache.c options.c)
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC xfetch::url Threads::Threads)

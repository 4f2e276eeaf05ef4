# The benchmark's programs, which tests/bench/run drives. They call the shared libraries.

option(XFETCH_BENCH_PEERS "Offer the benchmark's targets that need a peer" OFF)
set(XFETCH_BENCH_ROCKSDB "" CACHE PATH "The source of the installed RocksDB")

add_library(bench_workload STATIC workload.c cache.c worker.c)
target_include_directories(bench_workload PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_workload PUBLIC xfetch::xfetch Threads::Threads m)

# A program without a main of its own takes worker.c's from the archive.
function(bench_program name)
    add_executable(bench-${name} ${ARGN})
    target_link_libraries(bench-${name} PRIVATE bench_workload)
endfunction()

foreach(subject xfetch floor mutex raw_memcached)
    bench_program(${subject} subjects/${subject}.c)
endforeach()
bench_program(probe probe.c)
bench_program(ways subjects/ways.c)
bench_program(json EXCLUDE_FROM_ALL json.c)
target_link_libraries(bench-json PRIVATE jansson)
bench_program(many subjects/xfetch.c)
target_compile_definitions(bench-many PRIVATE BENCH_BATCH)
bench_program(policy subjects/policy.c)

bench_program(shm subjects/xfetch.c shm.c)
target_compile_definitions(bench-shm PRIVATE BENCH_REMOTE)
bench_program(shm_member member.c shm.c)
bench_program(lmdb EXCLUDE_FROM_ALL subjects/lmdb.c)
target_link_libraries(bench-lmdb PRIVATE lmdb)

if(TARGET xfetch::redis AND TARGET xfetch::memcached)
    bench_program(member member.c remote.c)
    bench_program(remote subjects/xfetch.c remote.c)
    bench_program(batch subjects/xfetch.c remote.c)
    target_compile_definitions(bench-remote PRIVATE BENCH_REMOTE)
    target_compile_definitions(bench-batch PRIVATE BENCH_REMOTE BENCH_BATCH)
    foreach(name member remote batch)
        target_link_libraries(bench-${name} PRIVATE xfetch::redis xfetch::memcached)
    endforeach()
    foreach(name coherence distance)
        add_executable(bench-${name} ${name}.c workload.c ../support/farm.c)
        target_include_directories(bench-${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
        target_link_libraries(bench-${name} PRIVATE
            xf_test_server xf_base xfetch::redis xfetch::memcached)
    endforeach()
    add_executable(bench-waiting waiting.c workload.c
        ../fleet/child.c ../fleet/herd.c ../fleet/site.c ../support/latch.c)
    target_link_libraries(bench-waiting PRIVATE
        xf_test_server xf_cmocka xfetch::redis xfetch::memcached)
    bench_program(raw_redis subjects/raw_redis.c)
    target_link_libraries(bench-raw_redis PRIVATE hiredis)
endif()

if(XFETCH_BENCH_PEERS)
    enable_language(CXX)
    set(CMAKE_CXX_STANDARD 17)
    set_directory_properties(PROPERTIES COMPILE_OPTIONS "-Wall")
    # Debian builds RocksDB with its assertions on. So the files that a lookup runs are compiled
    # here as for a release, and take the place of the library's.
    if(XFETCH_BENCH_ROCKSDB)
        set(files cache/clock_cache.cc cache/sharded_cache.cc util/hash.cc)
        list(TRANSFORM files PREPEND ${XFETCH_BENCH_ROCKSDB}/)
        bench_program(hyperclock EXCLUDE_FROM_ALL subjects/hyperclock.cc ${files})
        target_include_directories(bench-hyperclock SYSTEM PRIVATE ${XFETCH_BENCH_ROCKSDB})
        target_compile_definitions(bench-hyperclock PRIVATE ROCKSDB_PLATFORM_POSIX OS_LINUX)
        target_compile_options(bench-hyperclock PRIVATE -fno-plt)
        target_link_libraries(bench-hyperclock PRIVATE rocksdb)
    endif()
    bench_program(tbb EXCLUDE_FROM_ALL subjects/tbb.cc)
    target_link_libraries(bench-tbb PRIVATE tbb)
    # xfetch reads the clock without the PLT, so its peers do too.
    target_compile_options(bench-mutex PRIVATE -fno-plt)
    target_compile_options(bench-tbb PRIVATE -fno-plt)
    bench_program(instructions EXCLUDE_FROM_ALL instructions.cc)
    set(java ${CMAKE_CURRENT_SOURCE_DIR}/subjects/CaffeineWorker.java)
    add_custom_command(OUTPUT CaffeineWorker.class DEPENDS ${java}
        COMMAND javac -cp /usr/share/java/caffeine.jar -d . ${java})
    add_custom_target(bench-caffeine DEPENDS CaffeineWorker.class)
endif()

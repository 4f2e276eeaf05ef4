/* bench_connect for shared memory, whose address is "BYTES:PATH". */
#include "cache.h"

#include <stdlib.h>
#include <xfetch/shm.h>

xfetch_cache *bench_connect(const char *address) {
    char *path = NULL;
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = address ? (size_t)strtoull(address, &path, 10) : 0;
    bench_require(path && *path == ':', "the address is BYTES:PATH");
    xfetch_config config = XFETCH_CONFIG_INIT;
    xfetch_error error;
    bench_require(xfetch_shm_open(path + 1, &options, &config.backend, &error) == XFETCH_OK,
                  error.message);
    return bench_open(&config);
}

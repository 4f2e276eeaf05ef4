/* What the tests of shared memory have in common. Most call the backend itself, so that no checksum
 * of the cache's can hide a wrong byte. */
#ifndef SHM_RIG_H
#define SHM_RIG_H

#include "backends/shm/layout.h"
#include "support/fixture.h"
#include "support/latch.h"
#include "support/process.h"

#include <xfetch/shm.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    HOUR_MS = 3600000,
    OTHER_ID = 60001, /* of a user and a group, in tests that run as root */
    SMALLEST_RECORD = XFETCH_RECORD_HEADER_SIZE
};

/* The path of a file that does not exist, in a directory of the running test's own. */
extern char region_path[64], region_directory[32];

/* A test with that directory. */
#define SHM_TEST(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)
int make_directory(void **state);
int remove_directory(void **state);

xfetch_status try_open(const char *path, size_t bytes, xfetch_backend **backend,
                       xfetch_error *error);
xfetch_backend *open_region(const char *path, size_t bytes);
void close_region(xfetch_backend *backend);
xfetch_counters usage_of(xfetch_backend *backend);

/* Plays the cache for a backend. */
typedef struct test_host {
    xfetch_host host;
    xfetch_config config;
    hooks hooks;
    atomic_uint wakes[4], other_wakes; /* of k0 to k3, and of longer keys */
    atomic_uint wakes_of_all, changes_of_all;
} test_host;

/* Opens `region_path` for that host. */
xfetch_backend *open_hosted(test_host *host, size_t bytes);
void count_wake(const xfetch_host *host, const void *key, size_t key_size);
void free_block(void *user, void *memory);

/* Replaces the contents of a file, which only its owner may use. */
void write_image(const char *path, const void *image, size_t bytes);

xfetch_operation perform(xfetch_backend *backend, xfetch_operation_kind kind, xfetch_lease lease);

/* Maps the file at `region_path` beside the backend, to look at it or to damage it. */
xf_shm_header *map_region(size_t bytes);

/* Every byte of a record follows from its key, its version, which is also its id, and its size. It
 * is fresh for ever. */
void fill_record(unsigned char *record, size_t size, unsigned key, uint64_t version);

xfetch_status try_store(xfetch_backend *backend, unsigned key, uint64_t version, size_t size);
void store(xfetch_backend *backend, unsigned key, uint64_t version, size_t size);
xfetch_status try_remove(xfetch_backend *backend, unsigned key);

typedef struct found {
    uint64_t version; /* 0 if the key has no record */
    size_t size;
    bool expired;
} found;

/* Reads a key, and asserts that every byte is right. */
found load(xfetch_backend *backend, unsigned key);

/* Acquires for an hour, whatever the record. */
xfetch_lease_answer acquire(xfetch_backend *backend, unsigned key, uint64_t token);
/* Stores that version, or with 0 only frees the lease. */
xfetch_lease_answer commit(xfetch_backend *backend, unsigned key, uint64_t token, uint64_t version,
                           size_t size);

/* Writes `bytes` in records of keys that are never used again. */
void flood(xfetch_backend *backend, size_t bytes);

#endif

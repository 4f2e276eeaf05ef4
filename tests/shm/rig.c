#include "shm/rig.h"

#include "base/buffer.h"
#include "base/random.h"
#include "base/record.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

char region_path[64], region_directory[32];

int make_directory(void **state) {
    (void)state;
    /* Otherwise a child whose assertion fails would go on with its parent's tests. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    (void)snprintf(region_directory, sizeof region_directory, "/dev/shm/xfetch-test-XXXXXX");
    assert_non_null(mkdtemp(region_directory));
    (void)snprintf(region_path, sizeof region_path, "%s/region", region_directory);
    return 0;
}

int remove_directory(void **state) {
    (void)state;
    char pattern[sizeof region_path + 1];
    (void)snprintf(pattern, sizeof pattern, "%s*", region_path);
    glob_t files;
    if (glob(pattern, 0, NULL, &files) == 0) {
        for (size_t i = 0; i < files.gl_pathc; i++)
            assert_int_equal(remove(files.gl_pathv[i]), 0);
        globfree(&files);
    }
    return rmdir(region_directory);
}

xfetch_status try_open(const char *path, size_t bytes, xfetch_backend **backend,
                       xfetch_error *error) {
    xfetch_shm_options options = XFETCH_SHM_OPTIONS_INIT;
    options.bytes = bytes;
    return xfetch_shm_open(path, &options, backend, error);
}

xfetch_backend *open_region(const char *path, size_t bytes) {
    xfetch_backend *backend;
    xfetch_error error = {""};
    try_open(path, bytes, &backend, &error);
    assert_string_equal(error.message, "");
    return backend;
}

void close_region(xfetch_backend *backend) {
    backend->methods->close(backend);
}

xfetch_counters usage_of(xfetch_backend *backend) {
    xfetch_counters usage = XFETCH_COUNTERS_INIT;
    backend->methods->usage(backend, &usage);
    return usage;
}

void count_wake(const xfetch_host *host, const void *key, size_t key_size) {
    test_host *self = (test_host *)host;
    if (!key)
        self->wakes_of_all++;
    else if (key_size == 2)
        self->wakes[((const char *)key)[1] - '0']++;
    else
        self->other_wakes++;
}

static void count_change(const xfetch_host *host, const void *key, size_t key_size) {
    assert_true(!key && key_size == 0);
    ((test_host *)host)->changes_of_all++;
}

xfetch_backend *open_hosted(test_host *host, size_t bytes) {
    *host = (test_host){.host = {&host->config, count_wake, count_change},
                        .config = XFETCH_CONFIG_INIT};
    hooks_install(&host->hooks, &host->config);
    xfetch_backend *backend = open_region(region_path, bytes);
    backend->methods->attach(backend, &host->host);
    return backend;
}

void free_block(void *user, void *memory) {
    (void)user;
    free(memory);
}

void write_image(const char *path, const void *image, size_t bytes) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, image, bytes), bytes);
    assert_int_equal(close(fd), 0);
}

xfetch_operation perform(xfetch_backend *backend, xfetch_operation_kind kind, xfetch_lease lease) {
    xfetch_operation operation = {kind, XFETCH_BACKEND_FAILED, .lease = lease}, *list = &operation;
    backend->methods->perform(backend, &list, 1);
    return operation;
}

xf_shm_header *map_region(size_t bytes) {
    int fd = open(region_path, O_RDWR | O_CLOEXEC);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    close(fd);
    return memory;
}

void fill_record(unsigned char *record, size_t size, unsigned key, uint64_t version) {
    uint64_t state = ((uint64_t)key << 32 ^ version) * 1000003 + size;
    for (size_t at = 0; at < size; at += sizeof state)
        xf_store_le(record + at, (size_t)xf_min(size - at, sizeof state), xf_random_next(&state));
    xf_store_le(record + XFETCH_RECORD_ID_OFFSET, 8, version);
    xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8, XF_NEVER);
}

static unsigned char *new_record(unsigned key, uint64_t version, size_t size) {
    unsigned char *record = malloc(size);
    if (!record)
        abort();
    fill_record(record, size, key, version);
    return record;
}

xfetch_status try_store(xfetch_backend *backend, unsigned key, uint64_t version, size_t size) {
    key_name name = numbered(key);
    unsigned char *record = new_record(key, version, size);
    xfetch_status status =
        backend->methods->set(backend, name.text, strlen(name.text), record, size, HOUR_MS);
    free(record);
    return status;
}

void store(xfetch_backend *backend, unsigned key, uint64_t version, size_t size) {
    assert_int_equal(try_store(backend, key, version, size), XFETCH_OK);
}

xfetch_status try_remove(xfetch_backend *backend, unsigned key) {
    key_name name = numbered(key);
    return backend->methods->remove(backend, name.text, strlen(name.text));
}

found load(xfetch_backend *backend, unsigned key) {
    key_name name = numbered(key);
    xfetch_record record = {0};
    xfetch_status status = backend->methods->peek(backend, name.text, strlen(name.text), &record);
    if (status == XFETCH_NOT_FOUND)
        return (found){0};
    assert_int_equal(status, XFETCH_OK);
    assert_true(record.size >= SMALLEST_RECORD);

    uint64_t expiry = xf_record_field(record.data, XFETCH_RECORD_EXPIRY_OFFSET, 8);
    found got = {xf_record_id(record.data), record.size, (expiry & XFETCH_RECORD_EXPIRED) != 0};
    unsigned char *expected = new_record(key, got.version, got.size);
    if (got.expired)
        xf_store_le(expected + XFETCH_RECORD_EXPIRY_OFFSET, 8, expiry);
    assert_int_equal(memcmp(record.data, expected, record.size), 0);
    free(expected);
    xf_record_drop(&record);
    return got;
}

xfetch_lease_answer acquire(xfetch_backend *backend, unsigned key, uint64_t token) {
    key_name name = numbered(key);
    xfetch_lease lease = {name.text, strlen(name.text), token, HOUR_MS, .force = 1}, *list = &lease;
    backend->methods->acquire(backend, &list, 1);
    return lease.answer;
}

xfetch_lease_answer commit(xfetch_backend *backend, unsigned key, uint64_t token, uint64_t version,
                           size_t size) {
    key_name name = numbered(key);
    xfetch_lease lease = {name.text, strlen(name.text), token, .keep_ms = HOUR_MS}, *list = &lease;
    unsigned char *record = version ? new_record(key, version, size) : NULL;
    lease.commit = version ? XFETCH_COMMIT_STORE : XFETCH_COMMIT_KEEP;
    lease.record = (xfetch_record){.data = record, .size = size};
    backend->methods->commit(backend, &list, 1);
    free(record);
    return lease.answer;
}

void flood(xfetch_backend *backend, size_t bytes) {
    enum {
        SIZE = 500
    };
    static unsigned next_key = 1U << 30;
    for (size_t written = 0; written < bytes; written += SIZE)
        store(backend, next_key++, 1, SIZE);
}

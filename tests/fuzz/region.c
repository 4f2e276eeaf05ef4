/* Fuzzes shared memory: the input mixes calls with damage to any byte of a full region. No call may
 * crash or hang, a record that passes its checksum is its key's own, and writes go on working. */
#include "backends/shm/layout.h"
#include "base/buffer.h"
#include "base/record.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xfetch/shm.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum {
    BYTES = 64 << 10,
    INDEX_END = sizeof(xf_shm_header) + BYTES / 16,
    STEP_SIZE = 6,
    MOST_STEPS = 24,
    FRAME_SIZE = XF_RECORD_OVERHEAD + XF_RECORD_CHECKSUM_SIZE,
    LARGEST_VALUE = 12000
};

static xfetch_backend *backend;
static unsigned char *region, pristine[BYTES];

static void require(bool holds) {
    if (!holds)
        abort();
}

/* A key is one byte, and its value is that byte again and again. */
static size_t value_size_of(unsigned char key) {
    return key == 255 ? LARGEST_VALUE : 1 + key * 3U;
}

static xfetch_record record_of(unsigned char key) {
    static unsigned char records[256][FRAME_SIZE + LARGEST_VALUE];
    unsigned char *record = records[key];
    if (record[0] == 0) {
        memset(record + XFETCH_RECORD_HEADER_SIZE, key, value_size_of(key));
        xf_record_seal(record, value_size_of(key),
                       &(xf_header){.ttl_ms = XFETCH_FOREVER, .written_ns = 1}, true);
    }
    return (xfetch_record){.data = record, .size = FRAME_SIZE + value_size_of(key)};
}

/* Returns the status, with a record that fails its checksum as XFETCH_NOT_FOUND. */
static xfetch_status call(xfetch_operation_kind kind, unsigned char key, unsigned char variant) {
    xfetch_record given = record_of(key);
    xfetch_operation operation = {
        .kind = kind,
        .status = XFETCH_BACKEND_FAILED,
        .lease = {&key, 1, 1 + variant % 2U, XFETCH_FOREVER, .seen_id = variant / 2U % 2,
                  .commit = (xfetch_commit)(variant / 4U % 4), .keep_ms = XFETCH_FOREVER}};
    xfetch_lease *lease = &operation.lease;
    if (kind != XFETCH_OP_GET && kind != XFETCH_OP_ACQUIRE)
        lease->record = given;
    /* A lock that looks held fails at once, as it does after its first timeout. */
    xf_shm_header *header = (xf_shm_header *)region;
    header->stalled = header->progress;
    xfetch_operation *list = &operation;
    backend->methods->perform(backend, &list, 1);

    if (!lease->record.release)
        return operation.status;
    bool whole = xf_record_verify(lease->record.data, lease->record.size);
    require(!whole || (lease->record.size == given.size &&
                       memcmp(xf_record_value(lease->record.data), xf_record_value(given.data),
                              value_size_of(key)) == 0));
    xf_record_drop(&lease->record);
    return whole ? operation.status : XFETCH_NOT_FOUND;
}

static char path[] = "/dev/shm/xfetch-fuzz-XXXXXX";

static void remove_region(void) {
    unlink(path);
}

static void open_full_region(void) {
    int fd = mkstemp(path);
    xfetch_shm_options options = {sizeof options, BYTES, 0600};
    require(fd >= 0 && xfetch_shm_open(path, &options, &backend, NULL) == XFETCH_OK);
    region = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(region != MAP_FAILED && atexit(remove_region) == 0 && close(fd) == 0);
    for (unsigned i = 0; i < 400; i++) {
        unsigned char key = (unsigned char)(i * 7 % 255);
        require(call(XFETCH_OP_SET, key, 0) == XFETCH_OK);
        call(i % 4 ? XFETCH_OP_GET : XFETCH_OP_ACQUIRE, key, 2);
    }
    ((xf_shm_header *)region)->has_tags = 1; /* so that damaged records are searched for tags */
    memcpy(pristine, region, BYTES);
}

/* The header, the index and the tail's entries are small targets, so each has a share of steps. */
static size_t target_of(const uint8_t *step) {
    size_t at = (size_t)xf_load_le(step + 1, 2);
    uint64_t tail = ((xf_shm_header *)region)->tail;
    switch (step[3] % 4) {
    case 0:
        return at % sizeof(xf_shm_header);
    case 1:
        return at % INDEX_END;
    case 2:
        return INDEX_END + (size_t)((tail * XF_SHM_WORD + at % 1024) % (BYTES - INDEX_END));
    default:
        return at;
    }
}

/* What is appended to a record makes it fail its checksum. */
static void grow_or_sweep(unsigned action, unsigned char key, unsigned char variant) {
    xf_shm_header *header = (xf_shm_header *)region;
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    header->stalled = header->progress;
    if (action == 13)
        backend->methods->usage(backend, &counters);
    else
        call(action == 14 ? XFETCH_OP_APPEND : XFETCH_OP_REMOVE_IF, key, variant);
}

static void take_step(const uint8_t *step) {
    unsigned action = step[0] % 16;
    if (action >= 13) {
        grow_or_sweep(action, step[1], step[2]);
        return;
    }
    if (action <= XFETCH_OP_SWAP) {
        call((xfetch_operation_kind)action, step[1], step[2]);
        return;
    }
    size_t at = target_of(step), length = (size_t)xf_min(1 + step[5], BYTES - at);
    if (action == 8)
        memset(region + at, step[4], length);
    else if (action == 9)
        memmove(region + at, region + (at + step[4] * 8U) % (BYTES - length), length);
    else if (action == 10 && step[1] == 0 && call(XFETCH_OP_REMOVE, 0, 0) == XFETCH_OK)
        backend->methods->clear(backend);
    else
        region[at] ^= step[4];
}

static int inspect_key(const void *key, size_t key_size, void *unused) {
    (void)unused;
    require(key_size == 1);
    xfetch_inspection inspection = {.read = {.key = key, .key_size = 1}}, *list = &inspection;
    backend->methods->inspect(backend, &list, 1);
    xf_record_drop(&inspection.read.record);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!backend)
        open_full_region();
    memcpy(region, pristine, BYTES);
    for (size_t i = 0; i < size / STEP_SIZE && i < MOST_STEPS; i++)
        take_step(data + i * STEP_SIZE);
    backend->methods->list(backend, inspect_key, NULL);

    const size_t lock_at = offsetof(xf_shm_header, lock);
    memcpy(region + lock_at, pristine + lock_at, sizeof(xf_robust_mutex));
    require(call(XFETCH_OP_SET, 100, 0) == XFETCH_OK && call(XFETCH_OP_GET, 100, 0) == XFETCH_OK);
    return 0;
}

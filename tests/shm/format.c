/* The samples of a region in docs/format.md are both written and read, byte for byte. They were
 * computed with the reference XXH64, and stay as they are for as long as version 1 is in use. */
#include "shm/rig.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "conformance/samples.h"

#include <sys/mman.h>
#include <unistd.h>

#define BYTES (64 * KIB)

#define IDENTITY                                                                                   \
    "\x78\x66\x65\x74\x63\x68\x53\x01\x67\x6c\x69\x62\x63\x20\x36\x34"                             \
    "\x2d\x62\x69\x74\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00"                             \
    "\x88\x77\x66\x55\x44\x33\x22\x11\xa7\x69\xd3\x3f\x5a\x92\xe5\xc1"

#define SLOTS "\xb8\x69\xe4\x00\x00\x00\x00\x00\xb4\x69\xe4\x0b\x00\x00\x00\x00"

#define RECORD_ENTRY                                                                               \
    "\x00\x00\x00\x00\x00\x00\x00\x00\xb6\x69\xe4\x2e\xc8\xf8\xbf\x9b"                             \
    "\x06\x00\x00\x00\x2e\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\x7f"                             \
    "\x75\x73\x65\x72\x3a\x31\x00\x00\x01\x76\x60\xea\x00\x00\x00\x30"                             \
    "\x75\x00\x00\x00\x90\xd0\x03\x00\x00\x00\x2a\x36\xfe\x9c\x97\x17"                             \
    "\x00\x58\x71\x2e\x0c\x9d\x97\x17\x68\x65\x6c\x6c\x6f\x00\xab\xa0"                             \
    "\x3f\xc4\x66\xaa\xba\xff\x00\x00"

#define LEASE_ENTRY                                                                                \
    "\x0b\x00\x00\x00\x00\x00\x00\x00\xb6\x69\xe4\x2e\xc8\xf8\xbf\x9b"                             \
    "\x06\x00\x00\x00\x40\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\x7f"                             \
    "\x75\x73\x65\x72\x3a\x31\x00\x00\x08\x07\x06\x05\x04\x03\x02\x01"                             \
    "\xff\xff\xff\xff\xff\xff\xff\x7f\x00\x00\x00\x00\x00\x00\x00\x00"                             \
    "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"                             \
    "\xe7\x14\xf6\x16\xd1\xc1\x51\xc3\x00\xca\x9a\x3b\x00\x00\x00\x00"                             \
    "\x39\x30\x00\x00\x00\x00\x00\x00"

enum {
    BOOT_ID_AT = 48,
    READY_AT = 56,
    HEAD_AT = 128,
    RECORDS_AT = 144,
    LIVE_WORDS_AT = 152,
    PROGRESS_AT = 176,
    INDEX_AT = 512,
    BUCKET_AT = INDEX_AT + 38 * 64,
    RING_AT = INDEX_AT + 64 * 64,
    WORDS = 24,
    ACQUIRED_AT = RING_AT + (WORDS - 2) * 8,
    PID_AT = ACQUIRED_AT + 8
};

static void put_word(unsigned char *image, size_t at, uint64_t word) {
    memcpy(image + at, &word, sizeof word);
}

static unsigned char *sample_image(bool with_entries) {
    static unsigned char image[BYTES];
    memset(image, 0, sizeof image);
    memcpy(image, IDENTITY, SIZE_OF(IDENTITY));
    put_word(image, BOOT_ID_AT, xf_boot_id());
    put_word(image, READY_AT, 1);
    if (with_entries) {
        put_word(image, HEAD_AT, WORDS);
        put_word(image, RECORDS_AT, 1);
        put_word(image, LIVE_WORDS_AT, WORDS);
        memcpy(image + BUCKET_AT, SLOTS, SIZE_OF(SLOTS));
        memcpy(image + RING_AT, RECORD_ENTRY LEASE_ENTRY, SIZE_OF(RECORD_ENTRY LEASE_ENTRY));
    }
    return image;
}

static xfetch_backend *open_image(const unsigned char *image) {
    if (strcmp(xf_robust_platform(), "glibc 64-bit") != 0)
        skip();
    write_image(region_path, image, BYTES);
    return open_region(region_path, BYTES);
}

static xfetch_operation acquire_sample_key(xfetch_backend *backend, uint64_t token) {
    xfetch_operation operation = {.kind = XFETCH_OP_ACQUIRE,
                                  .lease = {"user:1", 6, token, XFETCH_FOREVER, .force = 1}};
    xfetch_operation *list = &operation;
    backend->methods->perform(backend, &list, 1);
    return operation;
}

static void the_samples_are_written(void **state) {
    (void)state;
    xfetch_backend *backend = open_image(sample_image(false));
    uint64_t began_ns = xf_boot_ns();
    assert_int_equal(backend->methods->set(backend, "user:1", 6, SAMPLE_RECORD,
                                           SIZE_OF(SAMPLE_RECORD), XFETCH_FOREVER),
                     XFETCH_OK);
    assert_int_equal(acquire_sample_key(backend, SAMPLE_TOKEN).lease.answer, XFETCH_LEASE_OK);
    unsigned char *region = (unsigned char *)map_region(BYTES);
    unsigned char *expected = sample_image(true);
    uint64_t acquired_ns = xf_load_le(region + ACQUIRED_AT, 8);
    assert_in_range(acquired_ns, began_ns, xf_boot_ns());
    put_word(expected, ACQUIRED_AT, acquired_ns);
    put_word(expected, PID_AT, (uint64_t)getpid());
    assert_memory_equal(region, expected, PROGRESS_AT);
    assert_memory_equal(region + INDEX_AT, expected + INDEX_AT, BYTES - INDEX_AT);
    munmap(region, BYTES);
    close_region(backend);
}

static void the_samples_are_read(void **state) {
    (void)state;
    xfetch_backend *backend = open_image(sample_image(true));
    xfetch_record record = {0};
    assert_int_equal(backend->methods->get(backend, "user:1", 6, &record), XFETCH_OK);
    assert_int_equal(record.size, SIZE_OF(SAMPLE_RECORD));
    assert_memory_equal(record.data, SAMPLE_RECORD, record.size);
    record.release(record.pin);
    assert_int_equal(acquire_sample_key(backend, 1).holder, SAMPLE_TOKEN);
    assert_int_equal(usage_of(backend).entries, 1);
    xfetch_inspection inspection = {.read = {.key = "user:1", .key_size = 6}}, *list = &inspection;
    backend->methods->inspect(backend, &list, 1);
    inspection.read.record.release(inspection.read.record.pin);
    assert_int_equal(inspection.holder.pid, 12345);
    close_region(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {SHM_TEST(the_samples_are_written),
                                       SHM_TEST(the_samples_are_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

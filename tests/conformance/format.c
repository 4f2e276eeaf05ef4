/* The record is read and written as docs/format.md says. */
#include "base/record.h"
#include "conformance/samples.h"
#include "store/writes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void the_sample_record_is_written(void **state) {
    (void)state;
    unsigned char record[SIZE_OF(SAMPLE_RECORD)];
    memcpy(record + XFETCH_RECORD_HEADER_SIZE, "hello", sizeof "hello");
    xf_header header = {.ttl_ms = 60000,
                        .stale_ms = 30000,
                        .delta_ns = 250 * XF_MS,
                        .written_ns = SAMPLE_WRITTEN_NS};
    xf_record_seal(record, strlen("hello"), &header, true);
    assert_memory_equal(record, SAMPLE_RECORD, sizeof record);
}

static void the_sample_record_is_read(void **state) {
    (void)state;
    const char *record = SAMPLE_RECORD;
    assert_true(xf_record_verify(record, SIZE_OF(SAMPLE_RECORD)));
    assert_false(xf_record_not_found(record));
    assert_int_equal(xf_record_ttl_ms(record), 60000);
    assert_int_equal(xf_record_stale_ms(record), 30000);
    assert_int_equal(xf_record_delta_ns(record), 250 * XF_MS);
    assert_int_equal(xf_record_id(record), SAMPLE_WRITTEN_NS);
    assert_int_equal(xf_record_left_ns(record, SAMPLE_WRITTEN_NS), 60 * XF_SECOND);
    assert_string_equal(xf_record_value(record), "hello");
}

static const xf_record_tag sample_tag = {SAMPLE_TAG_HASH, SAMPLE_HARD_NONCE, SAMPLE_SOFT_NONCE};

static void the_tagged_sample_is_written(void **state) {
    (void)state;
    unsigned char record[SIZE_OF(SAMPLE_TAGGED_RECORD)];
    memset(record, 0xff, sizeof record);
    assert_int_equal(xf_record_tagged_size(strlen("hello"), 1), sizeof record);
    xf_record_put_tag(xf_record_begin_tagged(record, SAMPLE_RECORD, strlen("hello"), 1), 0,
                      sample_tag);
    xf_record_finish_tagged(record, sizeof record, true);
    assert_memory_equal(record, SAMPLE_TAGGED_RECORD, sizeof record);
}

static void assert_reads_as_the_tagged_sample(const char *record, size_t size) {
    assert_true(xf_record_verify(record, size));
    assert_int_equal(xf_record_value_size(record, size, true), strlen("hello"));
    assert_int_equal(xf_record_sectioned_size(record, strlen("hello")), size);
    assert_string_equal(xf_record_value(record), "hello");
    xf_record_tags tags = xf_record_find_tags(record, strlen("hello"));
    assert_int_equal(tags.count, 1);
    xf_record_tag tag = xf_record_tag_at(tags, 0);
    assert_memory_equal(&tag, &sample_tag, sizeof tag);
}

static void the_tagged_sample_is_read_past_a_section_that_may_be_skipped(void **state) {
    (void)state;
    assert_reads_as_the_tagged_sample(SAMPLE_TAGGED_RECORD, SIZE_OF(SAMPLE_TAGGED_RECORD));
    assert_reads_as_the_tagged_sample(SAMPLE_WITH_OPTIONAL_SECTION,
                                      SIZE_OF(SAMPLE_WITH_OPTIONAL_SECTION));
    assert_false(
        xf_record_verify(SAMPLE_WITH_REQUIRED_SECTION, SIZE_OF(SAMPLE_WITH_REQUIRED_SECTION)));
}

static void the_sample_tag_has_that_key_and_value(void **state) {
    (void)state;
    uint64_t hash;
    assert_true(xf_reserved_number(SAMPLE_TAG_KEY, SIZE_OF(SAMPLE_TAG_KEY), XF_KEY_TAG, &hash));
    assert_int_equal(hash, xf_tag_hash(SAMPLE_TAG, SIZE_OF(SAMPLE_TAG)));

    unsigned char record[XFETCH_RECORD_HEADER_SIZE + sizeof SAMPLE_TAG_VALUE] = {0};
    memcpy(record + XFETCH_RECORD_HEADER_SIZE, SAMPLE_TAG_VALUE, sizeof SAMPLE_TAG_VALUE);
    xf_tag_key key = xf_tag_key_of(&(xf_view){.header = record, .size = SIZE_OF(SAMPLE_TAG_VALUE)});
    assert_true(key.hard == sample_tag.hard && key.soft == sample_tag.soft && key.expired_ns == 0);
    assert_int_equal(key.name_size, SIZE_OF(SAMPLE_TAG));
    assert_memory_equal(key.name, SAMPLE_TAG, key.name_size);
}

static void the_sample_marker_is_written_and_read(void **state) {
    (void)state;
    xf_view result = xf_view_of(&(xfetch_record){.data = SAMPLE_RECORD}, 2 << 20), marker;
    xf_allocator allocator = xf_allocator_of(NULL);
    assert_true(xf_marker_new(&allocator, &result, true, SAMPLE_WRITTEN_NS, &marker));
    xfetch_record record = xf_view_record(&marker, true);
    assert_int_equal(record.size, SIZE_OF(SAMPLE_MARKER));
    assert_memory_equal(record.data, SAMPLE_MARKER, record.size);
    assert_true(xf_record_verify(record.data, record.size));
    assert_true(xf_marker_refuses(&marker, &result));
    assert_true(xf_marker_applies(&marker, SAMPLE_WRITTEN_NS + 2 * XF_SECOND - 1));
    assert_false(xf_marker_applies(&marker, SAMPLE_WRITTEN_NS + 2 * XF_SECOND));
    xf_view_drop(&marker);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sample_record_is_written),
        cmocka_unit_test(the_sample_record_is_read),
        cmocka_unit_test(the_tagged_sample_is_written),
        cmocka_unit_test(the_tagged_sample_is_read_past_a_section_that_may_be_skipped),
        cmocka_unit_test(the_sample_tag_has_that_key_and_value),
        cmocka_unit_test(the_sample_marker_is_written_and_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The record is read and written as docs/format.md says. */
#include "base/record.h"
#include "conformance/samples.h"
#include "store/marker.h"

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
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sample_record_is_written),
                                       cmocka_unit_test(the_sample_record_is_read),
                                       cmocka_unit_test(the_sample_marker_is_written_and_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

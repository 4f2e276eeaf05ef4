/* Large values, which the memory backend adopts from their jobs without a copy. */
#include "memory/numbered.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MIB = 1 << 20
};

typedef struct order {
    size_t reserved, used;
    int code;
    bool invalidate; /* during the recompute */
    xfetch_cache *cache;
    char *buffer; /* out */
} order;

static int fill(xfetch_job *job, void *arg) {
    order *o = arg;
    o->buffer = xfetch_job_reserve(job, o->reserved);
    memset(o->buffer, 'v', o->used);
    xfetch_job_set(job, o->buffer, o->used);
    if (o->invalidate)
        xfetch_invalidate(o->cache, "k", 1);
    return o->code;
}

static bool is_mapped(char *address) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return msync(address - (uintptr_t)address % page, page, MS_ASYNC) == 0 || errno != ENOMEM;
}

static xfetch_cache *open_with(size_t bytes) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.memory_bytes = bytes;
    return open_cache(&config);
}

static void assert_whole(const xfetch_value *value, size_t size) {
    const char *bytes = value->data;
    assert_int_equal(value->size, size);
    assert_int_equal(strspn(bytes, "v"), size);
    assert_int_equal(bytes[size], 0);
}

static xfetch_value get(order *o) {
    xfetch_value value;
    assert_int_equal(xfetch_get(o->cache, "k", 1, NULL, fill, o, &value), XFETCH_OK);
    assert_whole(&value, o->used);
    return value;
}

static void a_hit_is_the_buffer_that_the_job_filled(void **state) {
    (void)state;
    static const size_t sizes[] = {MIB / 8, MIB / 4, 3 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        order o = {sizes[i], sizes[i] - i, .cache = open_with(64 * MIB)};
        xfetch_value miss = get(&o);
        xfetch_release(&miss);
        xfetch_value hit = get(&o);
        assert_int_equal(hit.source, XFETCH_FROM_CACHE);
        assert_ptr_equal(hit.data, o.buffer);
        assert_in_range(counters_of(o.cache).bytes, o.used, o.used + 200);
        xfetch_release(&hit);
        xfetch_close(o.cache);
        assert_false(is_mapped(o.buffer));
    }
}

static void a_result_outlives_its_entry_and_its_cache(void **state) {
    (void)state;
    for (int invalidate = 0; invalidate < 2; invalidate++) {
        order o = {MIB, MIB, .cache = open_with(64 * MIB)};
        xfetch_value value = get(&o);
        if (invalidate)
            assert_int_equal(xfetch_invalidate(o.cache, "k", 1), XFETCH_OK);
        xfetch_close(o.cache);
        assert_whole(&value, MIB);
        xfetch_release(&value);
        assert_false(is_mapped(o.buffer));
    }
}

/* The first is too large, the second is overtaken, and the third is copied to a smaller place. */
static void a_buffer_that_is_not_adopted_goes_with_its_value(void **state) {
    (void)state;
    order orders[] = {
        {5 * MIB, 5 * MIB, .code = 0}, {MIB, MIB, .invalidate = true}, {MIB, 100, .code = 0}};
    for (order *o = orders; o < orders + COUNT(orders); o++) {
        o->cache = open_with(4 * MIB);
        xfetch_value value = get(o);
        xfetch_release(&value);
        assert_false(is_mapped(o->buffer));
        assert_int_equal(counters_of(o->cache).entries, o->used < MIB);
        xfetch_close(o->cache);
    }
}

static void a_failed_job_gives_its_buffer_back(void **state) {
    (void)state;
    order o = {MIB, MIB, .code = 1, .cache = open_with(4 * MIB)};
    xfetch_value value;
    assert_int_equal(xfetch_get(o.cache, "k", 1, NULL, fill, &o, &value), XFETCH_RECOMPUTE_FAILED);
    assert_false(is_mapped(o.buffer));
    xfetch_close(o.cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_is_the_buffer_that_the_job_filled),
        cmocka_unit_test(a_result_outlives_its_entry_and_its_cache),
        cmocka_unit_test(a_buffer_that_is_not_adopted_goes_with_its_value),
        cmocka_unit_test(a_failed_job_gives_its_buffer_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Entries that have died, by their time or by a tag, and the room that they leave. */
#include "shm/rig.h"

#define BYTES (4 * MIB)

static xfetch_cache *open_tagged(const char *path, size_t bytes) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.backend = open_region(path, bytes);
    config.tags = 1;
    xfetch_cache *cache;
    assert_int_equal(xfetch_open(&config, &cache, NULL), XFETCH_OK);
    return cache;
}

static xfetch_counters counters_in(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    xfetch_stats(cache, &counters);
    return counters;
}

static int compute_tagged(xfetch_job *job, void *tag) {
    static const char value[200];
    xfetch_job_tag(job, tag, strlen(tag));
    return xfetch_job_set(job, value, sizeof value) != XFETCH_OK;
}

static void get_range(xfetch_cache *cache, unsigned first, unsigned count, const char *tag) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.ttl_ms = HOUR_MS;
    for (unsigned key = first; key < first + count; key++) {
        key_name name = numbered(key);
        xfetch_value value;
        assert_int_equal(xfetch_get(cache, name.text, strlen(name.text), &policy, compute_tagged,
                                    (void *)(uintptr_t)tag, &value),
                         XFETCH_OK);
        xfetch_release(&value);
    }
}

/* 11,200 such entries fill the space for entries. In the second round, it is full at the kill. */
static void values_that_a_tag_killed_go_before_live_ones(void **state) {
    (void)state;
    for (unsigned killed = 5000; killed <= 5500; killed += 500) {
        xfetch_cache *cache = open_tagged(NULL, BYTES);
        get_range(cache, 0, 5000, "live");
        get_range(cache, 10000, killed, "dead");
        assert_int_equal(xfetch_invalidate_tag(cache, "dead", 4), XFETCH_OK);
        get_range(cache, 20000, 5000, "new");
        uint64_t recomputes = counters_in(cache).recomputes;
        get_range(cache, 0, 5000, "live");
        assert_int_equal(counters_in(cache).recomputes, recomputes);
        assert_int_equal(counters_in(cache).evictions, 0);
        xfetch_close(cache);
    }
}

/* The backend is read directly, so no tag's key is read with the value. */
static void a_value_in_use_keeps_its_tag_alive(void **state) {
    (void)state;
    xfetch_cache *cache = open_tagged(region_path, 256 * KIB);
    get_range(cache, 1, 1, "tag");
    xfetch_backend *backend = open_region(region_path, 256 * KIB);
    for (unsigned round = 0; round < 100; round++) {
        xfetch_record record;
        assert_int_equal(backend->methods->get(backend, "k1", 2, &record), XFETCH_OK);
        record.release(record.pin);
        flood(backend, 50 * KIB);
    }
    get_range(cache, 1, 1, "tag");
    assert_int_equal(counters_in(cache).recomputes, 1);
    close_region(backend);
    xfetch_close(cache);
}

static void write_tags(xfetch_cache *cache, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_int_equal(xfetch_invalidate_tag(cache, &i, sizeof i), XFETCH_OK);
}

/* Each time, the journal grows to three times the room that is free, or more. The last values must
 * take their room back from it. */
static void writes_of_tags_evict_nothing_from_a_region_with_room(void **state) {
    (void)state;
    static const struct {
        size_t bytes, percent;
    } regions[] = {{64 * KIB, 66}, {256 * KIB, 80}, {MIB, 84}};
    for (size_t i = 0; i < COUNT(regions); i++) {
        size_t bytes = regions[i].bytes;
        unsigned count = (unsigned)(bytes * regions[i].percent / 100 / 328);
        xfetch_cache *cache = open_tagged(NULL, bytes);
        get_range(cache, 0, count / 2, "live");
        write_tags(cache, bytes / 16);
        get_range(cache, count / 2, count / 2, "live");
        write_tags(cache, bytes / 16);
        get_range(cache, 0, count / 2 * 2, "live");
        assert_int_equal(counters_in(cache).recomputes, count / 2 * 2);
        xfetch_close(cache);
    }
}

typedef struct tag_writer {
    xfetch_cache *cache;
    size_t count;
} tag_writer;

static int write_tags_meanwhile(xfetch_job *job, void *arg) {
    const tag_writer *writer = arg;
    write_tags(writer->cache, writer->count);
    return compute_tagged(job, "slow");
}

/* docs/tags.md promises three writes for each KiB of the region. */
static void a_full_region_keeps_enough_of_the_journal_for_a_recompute(void **state) {
    (void)state;
    xfetch_cache *cache = open_tagged(NULL, BYTES);
    get_range(cache, 0, 15000, "live");
    for (unsigned key = 20000; key < 20006; key++) {
        xfetch_value value;
        assert_int_equal(xfetch_get(cache, &key, sizeof key, NULL, write_tags_meanwhile,
                                    &(tag_writer){cache, 3 * BYTES / KIB}, &value),
                         XFETCH_OK);
        xfetch_release(&value);
    }
    assert_true(counters_in(cache).evictions > 0);
    assert_int_equal(counters_in(cache).discarded, 0);
    xfetch_close(cache);
}

static xfetch_status store_for(xfetch_backend *backend, unsigned key, uint64_t keep_ms) {
    unsigned char record[100];
    key_name name = numbered(key);
    fill_record(record, sizeof record, key, 1);
    memset(record + 7, 0, 5); /* no stale window */
    return backend->methods->set(backend, name.text, strlen(name.text), record, sizeof record,
                                 keep_ms);
}

static void the_counters_forget_what_has_expired_without_a_write(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 2 * BYTES);
    store(backend, 0, 1, 100);
    uint64_t bytes = usage_of(backend).bytes;
    for (unsigned key = 1; key <= 20000; key++)
        assert_int_equal(store_for(backend, key, 1), XFETCH_OK);
    AWAIT(usage_of(backend).entries == 1);
    assert_int_equal(usage_of(backend).bytes, bytes);
    assert_int_equal(usage_of(backend).evictions, 0);
    assert_int_equal(load(backend, 0).version, 1);
    close_region(backend);
}

static void an_expired_record_without_a_ttl_ends_with_its_stale_window(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, BYTES);
    assert_int_equal(store_for(backend, 1, XFETCH_FOREVER), XFETCH_OK);
    store(backend, 2, 1, 100); /* whose window is years long */
    assert_int_equal(backend->methods->expire(backend, "k1", 2), XFETCH_OK);
    assert_int_equal(backend->methods->expire(backend, "k2", 2), XFETCH_OK);
    assert_int_equal(usage_of(backend).entries, 1);
    assert_true(load(backend, 2).expired);
    close_region(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHM_TEST(values_that_a_tag_killed_go_before_live_ones),
        SHM_TEST(a_value_in_use_keeps_its_tag_alive),
        SHM_TEST(writes_of_tags_evict_nothing_from_a_region_with_room),
        SHM_TEST(a_full_region_keeps_enough_of_the_journal_for_a_recompute),
        SHM_TEST(the_counters_forget_what_has_expired_without_a_write),
        SHM_TEST(an_expired_record_without_a_ttl_ends_with_its_stale_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

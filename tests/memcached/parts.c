/* Records that no item can hold, on real servers. */
#include "base/buffer.h"
#include "memcached/rig.h"
#include "support/server.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define START(...) server_start(SERVER_MEMCACHED, (const char *const[]){__VA_ARGS__, NULL})

enum {
#ifdef SANITIZED
    LARGEST = 4 << 20,
#else
    LARGEST = 64 << 20,
#endif
    SIZE = 3000000,
    PARTS = 6,
    MONTH_S = 30 * 24 * 3600
};

static test_server *server;
static rig r;
static xf_trial *const t = &r.trial;
static unsigned char *record;

static void begin_on(test_server *started, size_t size) {
    server = started;
    rig_open(&r, server_address(server), NULL);
    record = rig_record(&r, size);
}

static int begin(void **state) {
    (void)state;
    begin_on(server_start(SERVER_MEMCACHED, NULL), SIZE);
    return 0;
}

static int end(void **state) {
    (void)state;
    free(record);
    rig_close(&r);
    server_stop(server);
    return 0;
}

static long statistic(const char *label) {
    const char *at = strstr(server_command(server, "stats"), label);
    assert_non_null(at);
    return strtol(at + strlen(label), NULL, 10);
}

static long ttl_s_of(const char *name) {
    const char *reply = server_command(server, "mg %s t", name);
    assert_memory_equal(reply, "HD t", 4);
    return strtol(reply + 4, NULL, 10);
}

/* The name of a part of the key "k", found as docs/format.md describes. */
static const char *part(unsigned index) {
    static char name[32];
    const char *reply = server_command(server, "mg k v");
    assert_memory_equal(reply, "VA 96\r\nxfm\1", 11);
    const unsigned char *item = (const unsigned char *)reply + strlen("VA 96\r\n");
    assert_true(item[4] & 2);
    (void)snprintf(name, sizeof name, "#%016jX%04X", (uintmax_t)xf_load_le(item + 80, 8), index);
    return name;
}

static void store(size_t size, uint64_t keep_ms) {
    assert_int_equal(rig_set(&r, KEY("k"), record, size, keep_ms), XFETCH_OK);
}

static xfetch_lease storing(xfetch_lease lease, size_t size) {
    lease = xf_storing(lease, &r.fresh);
    lease.record = (xfetch_record){.data = record, .size = size};
    return lease;
}

static xfetch_lease forced(unsigned holder) {
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), holder);
    lease.force = 1;
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    return lease;
}

static void only_a_record_that_no_item_holds_has_parts(void **state) {
    (void)state;
    const size_t room = (1 << 20) - 177, part_size = (512 << 10) - 512;
    const size_t sizes[] = {room, room + 1, 32 + 3 * part_size, 33 + 3 * part_size, 100};
    const long items[] = {1, 4, 4, 5, 1};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        store(sizes[i], 600000);
        xf_expect_bytes(t, KEY("k"), record, sizes[i], "after set");
        assert_int_equal(statistic("curr_items "), items[i]);
    }
}

static void a_lease_beside_parts_moves_none_of_them(void **state) {
    (void)state;
    store(SIZE, 600000);
    long before = statistic("bytes_written ") + statistic("bytes_read ");
    xfetch_lease lease = forced(1);
    xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew");
    xf_expect_commit(t, xf_failing(lease, 1, 1), XFETCH_LEASE_OK, "a failure");
    assert_in_range(statistic("bytes_written ") + statistic("bytes_read ") - before, 1, 50000);
    xf_expect_bytes(t, KEY("k"), record, SIZE, "after a failure");
}

static void a_lost_part_is_a_miss_that_an_acquire_gets_past(void **state) {
    (void)state;
    for (unsigned i = 0; i < PARTS; i++) {
        store(SIZE, 600000);
        server_command(server, i % 3 ? "md %s" : "ms %s 2\r\nxx", part(i));
        if (i % 2)
            xf_expect_sample(t, KEY("k"), NULL, "without a part");
        xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
        xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire without a part");
        assert_int_equal(statistic("curr_items "), 1);
        xf_expect_commit(t, storing(lease, SIZE), XFETCH_LEASE_OK, "commit");
        xf_expect_bytes(t, KEY("k"), record, SIZE, "after commit");
    }
}

static void a_reader_that_finds_a_part_lost_leaves_the_lease(void **state) {
    (void)state;
    store(SIZE, 600000);
    xfetch_lease holder = forced(1);
    server_command(server, "md %s", part(2));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 2), XFETCH_LEASE_HELD, "a rival");
    xf_expect_commit(t, storing(holder, SIZE), XFETCH_LEASE_OK, "the holder's commit");
}

static void a_revoked_holder_stores_no_part(void **state) {
    (void)state;
    store(SIZE, 600000);
    xfetch_lease holder = forced(1);
    xf_trial_remove(t, KEY("k"));
    xf_expect_commit(t, storing(holder, SIZE), XFETCH_LEASE_LOST, "commit after remove");
    xf_expect_sample(t, KEY("k"), NULL, "after remove");
    assert_int_equal(statistic("curr_items "), 0);
}

static int delete_once_parts_are_stored(const xfetch_operation *operation) {
    (void)operation;
    if (statistic("curr_items ") > 1)
        server_command(server, "delete k");
    return 1;
}

static void a_delete_between_the_parts_and_their_item_wins(void **state) {
    (void)state;
    xfetch_operation commit = xf_operation(XFETCH_OP_COMMIT, storing(forced(1), SIZE));
    commit.wanted = delete_once_parts_are_stored;
    xf_trial_perform(t, &commit);
    assert_int_equal(commit.lease.answer, XFETCH_LEASE_LOST);
    assert_int_equal(statistic("curr_items "), 0);
}

static rig rival;
static long gets_before_the_read, items_before_the_write;

static int set_between_the_read_and_the_write(const xfetch_operation *operation) {
    (void)operation;
    if (statistic("cmd_get ") > gets_before_the_read &&
        statistic("curr_items ") == items_before_the_write) {
        items_before_the_write = -1;
        xf_expect(t, rig_set(&rival, KEY("k"), record, SIZE, 600000) == XFETCH_OK, "a set failed");
    }
    return 1;
}

static void a_write_that_crosses_another_leaves_none_of_its_parts_behind(void **state) {
    (void)state;
    rig_open(&rival, server_address(server), NULL);
    const struct {
        xfetch_operation_kind kind;
        size_t size;
        long parts, items;
    } writes[] = {{XFETCH_OP_SET, SIZE, PARTS, 1 + PARTS},
                  {XFETCH_OP_SET, 100, 0, 1},
                  {XFETCH_OP_REMOVE, 0, 0, 0}};
    for (size_t i = 0; i < sizeof writes / sizeof *writes; i++) {
        store(SIZE, 600000);
        xfetch_operation write =
            xf_operation(writes[i].kind, storing(xf_trial_lease(t, KEY("k"), 1), writes[i].size));
        write.wanted = set_between_the_read_and_the_write;
        gets_before_the_read = statistic("cmd_get ");
        items_before_the_write = 1 + PARTS + writes[i].parts;
        xf_trial_perform(t, &write);
        assert_int_equal(write.status, XFETCH_OK);
        assert_int_equal(items_before_the_write, -1);
        assert_int_equal(statistic("curr_items "), writes[i].items);
    }
    rig_close(&rival);
}

static void another_programs_delete_invalidates_and_the_parts_expire(void **state) {
    (void)state;
    store(SIZE, 600000);
    const char *name = part(PARTS - 1);
    server_command(server, "delete k");
    xf_expect_sample(t, KEY("k"), NULL, "after a delete");
    assert_in_range(ttl_s_of(name), 500, 662);
}

static void parts_of_an_endless_value_have_a_ttl_that_reads_renew(void **state) {
    (void)state;
    store(SIZE, XFETCH_FOREVER);
    assert_int_equal(ttl_s_of("k"), -1);
    assert_in_range(ttl_s_of(part(1)), MONTH_S - 100, MONTH_S);
    server_command(server, "mg %s T1000", part(1));
    xf_expect_bytes(t, KEY("k"), record, SIZE, "after set");
    assert_in_range(ttl_s_of(part(1)), MONTH_S - 100, MONTH_S);

    xf_trial_expire(t, KEY("k"));
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_OK);
    assert_in_range(ttl_s_of("k"), 7100, 7202);
    assert_in_range(ttl_s_of(part(1)), 7100, 7202);
}

static void an_inspection_reads_parts_and_changes_nothing(void **state) {
    (void)state;
    store(SIZE, 600000);
    for (int lost = 0; lost <= 1; lost++) {
        xfetch_inspection one = {.read = {"k", 1, XFETCH_BACKEND_FAILED, {0}}};
        t->methods->inspect(t->backend, &(xfetch_inspection *){&one}, 1);
        assert_int_equal(one.read.status, lost ? XFETCH_NOT_FOUND : XFETCH_OK);
        assert_int_equal(xf_record_equals(&one.read.record, record, SIZE), !lost);
        xf_record_drop(&one.read.record);
        assert_int_equal(statistic("curr_items "), 1 + PARTS - lost);
        assert_string_equal(server_command(server, "mg %s h u", part(0)), "HD h0\r\n");
        server_command(server, "md %s", part(3));
    }
}

static void each_failing_allocation_is_an_error_that_loses_nothing(void **state) {
    (void)state;
    store(SIZE, 600000);
    for (long nth = 1; nth <= 1 + PARTS; nth++) {
        fuse_set(&r.hooks.allocation, nth, false);
        assert_int_equal(rig_get(&r, KEY("k")), XFETCH_NO_MEMORY);
    }
    xf_expect_bytes(t, KEY("k"), record, SIZE, "with memory again");
}

/* Every record has the same id, and one byte throughout. */
static void *write_uniform_records(void *arg) {
    unsigned char *bytes = arg, first = bytes[0];
    for (unsigned i = 0; i < 15; i++) {
        memset(bytes + XFETCH_RECORD_HEADER_SIZE, first + (int)i, SIZE - XFETCH_RECORD_HEADER_SIZE);
        xf_expect(t, rig_set(&r, KEY("k"), bytes, SIZE, 600000) == XFETCH_OK, "a set failed");
    }
    return NULL;
}

static void readers_get_one_whole_record_while_writers_race(void **state) {
    (void)state;
    begin_on(START("-m", "256"), 2 * SIZE);
    memset(record, 0, 2 * SIZE);
    store(SIZE, 600000);
    record[SIZE] = 100;
    pthread_t writers[2];
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(
            pthread_create(&writers[i], NULL, write_uniform_records, record + i * SIZE), 0);
    for (int i = 0; i < 30; i++) {
        xfetch_record got = {0};
        assert_int_equal(xf_trial_get(t, KEY("k"), &got), XFETCH_OK);
        const unsigned char *value = xf_record_value(got.data);
        assert_true(got.size == SIZE &&
                    !memcmp(value, value + 1, SIZE - XFETCH_RECORD_HEADER_SIZE - 1));
        xf_record_drop(&got);
    }
    for (size_t i = 0; i < 2; i++)
        pthread_join(writers[i], NULL);
}

static void a_stock_server_stores_and_replaces_most_of_its_memory_but_no_more(void **state) {
    (void)state;
    const size_t most = 48 << 20;
    begin_on(server_start(SERVER_MEMCACHED, NULL), most + 1);
    for (int i = 0; i < 2; i++) {
        xf_expect_commit(t, storing(forced(1), most), XFETCH_LEASE_OK, "commit");
        xf_expect_bytes(t, KEY("k"), record, most, "after commit");
    }
    long before = statistic("bytes_read ");
    xf_expect_commit(t, storing(forced(1), most + 1), XFETCH_LEASE_TOO_LARGE, "one byte more");
    assert_in_range(statistic("bytes_read ") - before, 1, 50000);
    assert_int_equal(statistic("evictions ") + statistic("curr_items "), 0);
}

static void parts_that_evict_each_other_are_too_large(void **state) {
    (void)state;
    begin_on(START("-m", "8", "-o", "no_slab_reassign,slab_automove=0"), SIZE);
    xf_key_buffer text;
    for (unsigned i = 0; i < 200; i++)
        rig_set(&r, xf_trial_key(t, i, &text), record, 50000, 600000);
    xf_expect_commit(t, storing(forced(1), SIZE), XFETCH_LEASE_TOO_LARGE, "on a full server");
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 2), XFETCH_LEASE_OK, "the next acquire");
}

static void a_server_that_gains_memory_is_asked_again(void **state) {
    (void)state;
    begin_on(START("-m", "8"), 7 << 20);
    assert_int_equal(rig_set(&r, KEY("k"), record, 7 << 20, 600000), XFETCH_TOO_LARGE);
    assert_string_equal(server_command(server, "cache_memlimit 64"), "OK\r\n");
    for (int tries = 0; rig_set(&r, KEY("k"), record, 7 << 20, 600000) != XFETCH_OK; tries++) {
        assert_true(tries < 600);
        xf_trial_pause_ms(100);
    }
    xf_expect_bytes(t, KEY("k"), record, 7 << 20, "with more memory");
}

static atomic_uint recomputes;

static int make_the_largest_value(xfetch_job *job, void *arg) {
    (void)arg;
    recomputes++;
    return (int)xfetch_job_set(job, record, LARGEST);
}

static void *get_the_largest_value(void *cache) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_LOCK;
    policy.wait_ms = 120000;
    xfetch_value value;
    xfetch_status status = xfetch_get(cache, "k", 1, &policy, make_the_largest_value, NULL, &value);
    xf_expect(
        t, status == XFETCH_OK && value.size == LARGEST && !memcmp(value.data, record, value.size),
        "a get failed");
    xfetch_release(&value);
    return NULL;
}

static void three_caches_share_one_recompute_of_the_largest_value(void **state) {
    (void)state;
    begin_on(START("-m", "128"), LARGEST);
    xfetch_cache *caches[3];
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) {
        xfetch_config config = XFETCH_CONFIG_INIT;
        xfetch_memcached_options options = patient_options();
        assert_int_equal(
            xfetch_memcached_open(server_address(server), &options, &config.backend, NULL),
            XFETCH_OK);
        assert_int_equal(xfetch_open(&config, &caches[i], NULL), XFETCH_OK);
        assert_int_equal(pthread_create(&threads[i], NULL, get_the_largest_value, caches[i]), 0);
    }
    for (size_t i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
        xfetch_close(caches[i]);
    }
    assert_int_equal(recomputes, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
#define ON_ITS_OWN_SERVER(name) cmocka_unit_test_teardown(name, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_a_record_that_no_item_holds_has_parts),
        TEST(a_lease_beside_parts_moves_none_of_them),
        TEST(a_lost_part_is_a_miss_that_an_acquire_gets_past),
        TEST(a_reader_that_finds_a_part_lost_leaves_the_lease),
        TEST(a_revoked_holder_stores_no_part),
        TEST(a_delete_between_the_parts_and_their_item_wins),
        TEST(a_write_that_crosses_another_leaves_none_of_its_parts_behind),
        TEST(another_programs_delete_invalidates_and_the_parts_expire),
        TEST(parts_of_an_endless_value_have_a_ttl_that_reads_renew),
        TEST(an_inspection_reads_parts_and_changes_nothing),
        TEST(each_failing_allocation_is_an_error_that_loses_nothing),
        ON_ITS_OWN_SERVER(readers_get_one_whole_record_while_writers_race),
        ON_ITS_OWN_SERVER(a_stock_server_stores_and_replaces_most_of_its_memory_but_no_more),
        ON_ITS_OWN_SERVER(parts_that_evict_each_other_are_too_large),
        ON_ITS_OWN_SERVER(a_server_that_gains_memory_is_asked_again),
        ON_ITS_OWN_SERVER(three_caches_share_one_recompute_of_the_largest_value)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

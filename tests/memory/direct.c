/* The calls of backends/memory/memory.h, in orders that a cache reaches only by a race. */
#include "backends/memory/memory.h"
#include "base/buffer.h"
#include "base/record.h"
#include "support/hooks.h"
#include "support/process.h"
#include "unit/unit.h"

#include <stdlib.h>

enum {
    BOUND = 1 << 20,
    SMALL = 100,
    LARGE = BOUND / 8
};

typedef struct scene {
    hooks hooks;
    xf_hasher hasher;
    xf_memory *memory;
} scene;

static int set_up(void **state) {
    scene *s = calloc(1, sizeof *s);
    *state = s;
    xfetch_config config = XFETCH_CONFIG_INIT;
    hooks_install(&s->hooks, &config);
    config.memory_bytes = BOUND;
    xf_hasher_init(&s->hasher);
    s->memory = xf_memory_new(&config, &s->hasher);
    return s->memory == NULL;
}

static int tear_down(void **state) {
    scene *s = *state;
    xf_memory_free(s->memory);
    long leaked = atomic_load(&s->hooks.live_blocks);
    free(s);
    return leaked != 0;
}

static uint64_t hash_of(const scene *s, uint32_t key) {
    return xf_hash(&s->hasher, &key, sizeof key);
}

static xfetch_counters usage_of(const scene *s) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    xf_memory_usage(s->memory, &counters);
    return counters;
}

/* The record never dies, and each byte after its header is the key's lowest. */
static xf_entry *prepare_with(scene *s, uint32_t key, size_t size, bool labelled) {
    xf_entry *entry;
    xfetch_status status;
    unsigned char *record =
        xf_memory_prepare(s->memory, &key, sizeof key, size, NULL, labelled, &entry, &status);
    assert_int_equal(status, XFETCH_OK);
    assert_int_equal((uintptr_t)record % 16, 0);
    memset(record, 0, XFETCH_RECORD_HEADER_SIZE);
    xf_store_le(record + XFETCH_RECORD_EXPIRY_OFFSET, 8, XF_NEVER);
    memset(record + XFETCH_RECORD_HEADER_SIZE, (int)key, size - XFETCH_RECORD_HEADER_SIZE);
    if (labelled)
        memset(xf_label_of(record), (int)~key, XF_LABEL_SIZE);
    return entry;
}

static xf_entry *prepare(scene *s, uint32_t key, size_t size) {
    return prepare_with(s, key, size, false);
}

static void publish(scene *s, uint32_t key, xf_entry *entry) {
    assert_int_equal(xf_memory_publish(s->memory, hash_of(s, key), entry, 1), XFETCH_OK);
}

static void put_many(scene *s, uint32_t first, uint32_t count, size_t size) {
    for (uint32_t key = first; key < first + count; key++)
        publish(s, key, prepare(s, key, size));
}

static bool get(scene *s, uint32_t key, xfetch_record *record) {
    return xf_memory_get(s->memory, xf_lane(xf_memory_lanes(s->memory)), hash_of(s, key), &key,
                         sizeof key, record);
}

static bool has(scene *s, uint32_t key) {
    xfetch_record record;
    if (!get(s, key, &record))
        return false;
    for (size_t i = XFETCH_RECORD_HEADER_SIZE; i < record.size; i++)
        assert_int_equal(((const unsigned char *)record.data)[i], key & 0xff);
    xf_record_drop(&record);
    return true;
}

static void a_prepared_entry_is_not_seen_until_it_is_published(void **state) {
    scene *s = *state;
    xf_entry *entry = prepare(s, 7, SMALL);
    assert_false(has(s, 7));
    publish(s, 7, entry);
    assert_true(has(s, 7));
}

static void a_discarded_entry_gives_its_room_back(void **state) {
    scene *s = *state;
    for (int i = 0; i < 20; i++) {
        xf_memory_discard(s->memory, prepare(s, 1, SMALL));
        xf_memory_discard(s->memory, prepare(s, 1, LARGE));
    }
    assert_int_equal(usage_of(s).bytes, 0);
}

static void a_large_entry_evicts_when_it_is_prepared_and_not_when_published(void **state) {
    scene *s = *state;
    put_many(s, 100, 10000, SMALL);
    xf_entry *entry = prepare(s, 1, BOUND / 2);
    uint64_t evictions = usage_of(s).evictions;
    publish(s, 1, entry);
    assert_in_range(usage_of(s).evictions - evictions, 0, 100); /* for a split of the index */
    assert_true(has(s, 1));
}

static void entries_prepared_beyond_the_bound_are_evicted_once_published(void **state) {
    scene *s = *state;
    xf_entry *entries[3];
    for (uint32_t key = 0; key < 3; key++)
        entries[key] = prepare(s, key, BOUND / 4 * 3);
    put_many(s, 100, 1, SMALL);
    assert_true(has(s, 100));
    for (uint32_t key = 0; key < 3; key++)
        publish(s, key, entries[key]);
    assert_in_range(usage_of(s).bytes, BOUND / 4 * 3, BOUND);
    assert_true(has(s, 2));
}

static void a_prepared_entry_survives_the_compaction_of_its_chunk(void **state) {
    scene *s = *state;
    xf_entry *waiting[100];
    for (uint32_t key = 0; key < COUNT(waiting); key++) {
        waiting[key] = prepare(s, key, SMALL);
        put_many(s, 1000 + 50 * key, 50, SMALL);
    }
    put_many(s, 500, 30, LARGE);
    for (uint32_t key = 0; key < COUNT(waiting); key += 2) {
        publish(s, key, waiting[key]);
        xf_memory_discard(s->memory, waiting[key + 1]);
        assert_true(has(s, key));
    }
}

static void entries_prepared_or_held_before_a_fork_serve_the_child(void **state) {
    scene *s = *state;
    put_many(s, 1, 1, SMALL);
    xfetch_record held = {0};
    assert_true(get(s, 1, &held));
    xf_entry *small = prepare(s, 2, SMALL), *large = prepare(s, 3, LARGE);
    xf_entry *unwanted = prepare(s, 4, LARGE);
    pid_t child = start_child();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        xf_memory_after_fork(s->memory);
        publish(s, 2, small);
        publish(s, 3, large);
        xf_memory_discard(s->memory, unwanted);
        assert_true(!has(s, 1) && has(s, 2) && has(s, 3));
        assert_in_range(usage_of(s).bytes, LARGE + SMALL, LARGE + 1000);
        put_many(s, 100, 10000, SMALL);
        assert_int_equal(((const unsigned char *)held.data)[SMALL - 1], 1);
        xf_record_drop(&held);
        end_child();
    }
    assert_child_passed(child);
    xf_record_drop(&held);
    xf_memory_discard(s->memory, small);
    xf_memory_discard(s->memory, large);
    xf_memory_discard(s->memory, unwanted);
}

static void clear_removes_every_entry_and_spares_held_records(void **state) {
    scene *s = *state;
    put_many(s, 0, 4000, SMALL);
    put_many(s, 4000, 1, LARGE);
    xfetch_record held = {0};
    assert_true(get(s, 9, &held));
    xf_memory_clear(s->memory);
    assert_int_equal(usage_of(s).entries, 0);
    for (uint32_t key = 0; key <= 4000; key++)
        assert_false(has(s, key));
    put_many(s, 0, 4000, SMALL + 1);
    for (uint32_t key = 0; key < 4000; key++)
        assert_true(has(s, key));
    assert_int_equal(((const unsigned char *)held.data)[SMALL - 1], 9);
    xf_record_drop(&held);
}

typedef struct census {
    scene *scene;
    unsigned seen[2000];
    uint32_t added;
} census;

/* Each visit adds keys, so that segments split under the list. */
static int count_key(const void *key, size_t key_size, void *arg) {
    census *c = arg;
    uint32_t number;
    assert_int_equal(key_size, sizeof number);
    memcpy(&number, key, sizeof number);
    if (number < COUNT(c->seen)) {
        c->seen[number]++;
        put_many(c->scene, 10000 + c->added++, 1, SMALL);
        xf_memory_remove(c->scene->memory, hash_of(c->scene, number), key, key_size);
        assert_memory_equal(key, &number, sizeof number);
    }
    return 0;
}

static int end_at_once(const void *key, size_t key_size, void *visits) {
    (void)key;
    (void)key_size;
    return ++*(int *)visits;
}

static void a_list_visits_every_key_while_the_visitor_writes(void **state) {
    scene *s = *state;
    census c = {.scene = s};
    put_many(s, 0, COUNT(c.seen), SMALL);
    assert_int_equal(xf_memory_list(s->memory, count_key, &c), XFETCH_OK);
    for (size_t i = 0; i < COUNT(c.seen); i++)
        assert_int_equal(c.seen[i], 1);
    int visits = 0;
    assert_int_equal(xf_memory_list(s->memory, end_at_once, &visits), XFETCH_OK);
    assert_int_equal(visits, 1);
}

static void a_look_does_not_save_an_entry_from_eviction(void **state) {
    scene *s = *state;
    uint32_t looked = 1, used = 2;
    put_many(s, 1, 2, SMALL);
    xfetch_record record;
    assert_true(xf_memory_look(s->memory, hash_of(s, looked), &looked, sizeof looked, &record));
    assert_true(has(s, used));
    put_many(s, 100, 10000, SMALL);
    assert_int_equal(((const unsigned char *)record.data)[SMALL - 1], looked);
    xf_record_drop(&record);
    assert_false(xf_memory_look(s->memory, hash_of(s, looked), &looked, sizeof looked, &record));
    assert_true(has(s, used));
}

static bool is_odd(void *doubted, const void *record, size_t size) {
    return *(bool *)doubted && ((const unsigned char *)record)[size - 1] % 2;
}

static void records_that_the_store_calls_void_go_first(void **state) {
    scene *s = *state;
    bool doubted = false;
    xf_memory_ask(s->memory, is_odd, &doubted);
    put_many(s, 0, 5000, SMALL);
    assert_int_equal(usage_of(s).evictions, 0);
    doubted = true;
    xf_memory_doubt(s->memory);
    for (uint32_t key = 5000; key < 9800; key += 2)
        put_many(s, key, 1, SMALL);
    for (uint32_t key = 0; key < 5000; key++)
        assert_int_equal(has(s, key), key % 2 == 0);
}

/* Keys with one home fill it, pass the most that its reach can say, and leave again. */
static void keys_that_crowd_one_bucket_are_all_found(void **state) {
    scene *s = *state;
    uint32_t keys[200];
    for (uint32_t key = 0, count = 0; count < COUNT(keys); key++)
        if ((uint32_t)hash_of(s, key) >> 26 == 0 && hash_of(s, key) % 32 == 1)
            keys[count++] = key;
    for (size_t i = 0; i < COUNT(keys); i++)
        put_many(s, keys[i], 1, SMALL);
    for (size_t gone = 0; gone < COUNT(keys); gone++) {
        for (size_t i = 0; i < COUNT(keys); i++)
            assert_int_equal(has(s, keys[i]), i >= gone);
        xf_memory_remove(s->memory, hash_of(s, keys[gone]), &keys[gone], sizeof *keys);
    }
}

static void count_end(xf_object *object) {
    ++*(unsigned *)object->pointer;
}

/* One entry in nine is kept in use, so that large ones find room only by moving those together. */
static void an_object_and_a_label_move_with_their_entry_and_the_object_ends_once(void **state) {
    scene *s = *state;
    static xf_object objects[500];
    unsigned ends[COUNT(objects)] = {0};
    const void *was_at[COUNT(objects)];
    xfetch_record record;
    for (uint32_t key = 0; key < COUNT(objects); key++) {
        put_many(s, 10000 + 8 * key, 8, SMALL);
        publish(s, key, prepare_with(s, key, SMALL + 1, key % 2));
        objects[key] = (xf_object){.pointer = &ends[key], .weight = 16, .unused = count_end};
        assert_true(get(s, key, &record));
        xf_entry *entry = xf_pinned_entry(&record);
        assert_int_equal(xf_memory_attach(s->memory, hash_of(s, key), entry, &objects[key], 1),
                         XFETCH_OK);
        xf_record_drop(&record);
        assert_true(get(s, key, &record));
        was_at[key] = record.data;
        xf_record_drop(&record);
    }
    size_t moved = 0;
    for (uint32_t round = 0; round < 12; round++) {
        put_many(s, 1000 + round, 1, LARGE);
        for (uint32_t key = 0; key < COUNT(objects); key++) {
            assert_true(has(s, key) && get(s, key, &record) && ends[key] == 0);
            assert_ptr_equal(xf_entry_object(xf_pinned_entry(&record)), &objects[key]);
            for (size_t i = 0; key % 2 && i < XF_LABEL_SIZE; i++)
                assert_int_equal(((unsigned char *)xf_label_of(record.data))[i], ~key & 0xff);
            moved += record.data != was_at[key];
            xf_record_drop(&record);
        }
    }
    assert_true(moved > 0 || s->memory->room.commons.chunks.separate);
    xf_memory_clear(s->memory);
    for (size_t i = 0; i < COUNT(ends); i++)
        assert_int_equal(ends[i], 1);
    assert_int_equal(usage_of(s).bytes, xf_gauge_read(&s->memory->room.commons.index.bytes));
}

/* Also when there is no memory to move entries to. */
static void every_failed_allocation_leaves_the_store_sound(void **state) {
    scene *s = *state;
    put_many(s, 100, 6000, SMALL);
    for (uint32_t round = 0; round < 12; round++) {
        for (uint32_t key = 100; key < 6100; key += 2)
            has(s, key);
        uint32_t key = 10000 + round;
        xf_entry *entry;
        xfetch_status status;
        fuse_set(&s->hooks.allocation, 1, true);
        if (xf_memory_prepare(s->memory, &key, sizeof key, LARGE, NULL, false, &entry, &status))
            xf_memory_discard(s->memory, entry);
        assert_true(status == XFETCH_OK || status == XFETCH_NO_MEMORY);
        fuse_clear(&s->hooks.allocation);
        put_many(s, key, 1, LARGE);
    }
    xf_memory_clear(s->memory);
    assert_int_equal(usage_of(s).entries, 0);
    assert_int_equal(usage_of(s).bytes, xf_gauge_read(&s->memory->room.commons.index.bytes));
}

__attribute__((weak)) int __asan_address_is_poisoned(const volatile void *address);

static void address_sanitizer_sees_a_record_overrun_or_used_after_release(void **state) {
    if (!__asan_address_is_poisoned) {
        skip();
        return;
    }
    scene *s = *state;
    put_many(s, 1, 2, SMALL);
    xfetch_record record = {0};
    assert_true(get(s, 1, &record));
    const char *bytes = record.data;
    assert_true(__asan_address_is_poisoned(bytes + SMALL));
    put_many(s, 1, 2, SMALL);
    assert_false(__asan_address_is_poisoned(bytes + SMALL - 1));
    xf_record_drop(&record);
    assert_true(__asan_address_is_poisoned(bytes));
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENE_TEST(a_prepared_entry_is_not_seen_until_it_is_published),
        SCENE_TEST(a_discarded_entry_gives_its_room_back),
        SCENE_TEST(a_large_entry_evicts_when_it_is_prepared_and_not_when_published),
        SCENE_TEST(entries_prepared_beyond_the_bound_are_evicted_once_published),
        SCENE_TEST(a_prepared_entry_survives_the_compaction_of_its_chunk),
        SCENE_TEST(entries_prepared_or_held_before_a_fork_serve_the_child),
        SCENE_TEST(clear_removes_every_entry_and_spares_held_records),
        SCENE_TEST(a_list_visits_every_key_while_the_visitor_writes),
        SCENE_TEST(a_look_does_not_save_an_entry_from_eviction),
        SCENE_TEST(records_that_the_store_calls_void_go_first),
        SCENE_TEST(keys_that_crowd_one_bucket_are_all_found),
        SCENE_TEST(an_object_and_a_label_move_with_their_entry_and_the_object_ends_once),
        SCENE_TEST(every_failed_allocation_leaves_the_store_sound),
        SCENE_TEST(address_sanitizer_sees_a_record_overrun_or_used_after_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

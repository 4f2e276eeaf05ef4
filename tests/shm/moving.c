/* A region's file is removed or replaced while processes use it. */
#include "shm/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTES (256 * KIB)

#if THREAD_SANITIZED
/* It takes the release of a region for a write, and does not know that a hit which overlaps it is
 * thrown away. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) {
    return "race:xf_region_release";
}
#endif

/* The bound that the manual gives. Nothing uses the region meanwhile. */
static void idle_for_the_bound(void) {
    nap_ms(1000);
}

/* Puts a new region at the path in one step, and returns it. */
static xfetch_backend *replace_region(size_t bytes) {
    char next[sizeof region_path + 8];
    (void)snprintf(next, sizeof next, "%s-next", region_path);
    close_region(open_region(next, bytes));
    assert_int_equal(rename(next, region_path), 0);
    return open_region(region_path, bytes);
}

static bool maps_a_removed_region(void) {
    char name[sizeof region_path + 16], line[512];
    (void)snprintf(name, sizeof name, "%s (deleted)", region_path);
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    bool mapped = false;
    while (fgets(line, sizeof line, maps))
        mapped |= strstr(line, name) != NULL;
    (void)fclose(maps);
    return mapped;
}

static void an_idle_process_follows_a_relative_path_to_a_region_of_another_size(void **state) {
    (void)state;
    assert_int_equal(chdir(region_directory), 0);
    xfetch_backend *old = open_region("region", BYTES);
    assert_int_equal(chdir("/"), 0);
    store(old, 1, 1, 100);
    assert_int_equal(unlink(region_path), 0);
    xfetch_backend *young = open_region(region_path, 8 * BYTES);
    store(young, 2, 1, BYTES);
    idle_for_the_bound();
    assert_int_equal(load(old, 1).version, 0);
    assert_int_equal(load(old, 2).size, BYTES);
    AWAIT(load(old, 2).version == 1 && !maps_a_removed_region());
    close_region(old);
    close_region(young);
}

static void a_region_that_came_and_went_unseen_loses_no_invalidation(void **state) {
    (void)state;
    xfetch_backend *old = open_region(region_path, BYTES);
    store(old, 1, 1, 100);
    xfetch_backend *young = replace_region(BYTES);
    assert_int_equal(try_remove(young, 1), XFETCH_OK);
    close_region(young);
    assert_int_equal(unlink(region_path), 0);
    idle_for_the_bound();
    assert_int_equal(load(old, 1).version, 0);
    store(old, 1, 2, 100);
    young = open_region(region_path, BYTES);
    assert_int_equal(load(young, 1).version, 2);
    close_region(young);
    close_region(old);
}

static void a_write_reaches_the_new_region_at_once_and_an_old_lease_does_not(void **state) {
    (void)state;
    xfetch_backend *old = open_region(region_path, BYTES);
    assert_int_equal(acquire(old, 2, 7), XFETCH_LEASE_OK);
    xfetch_backend *young = replace_region(BYTES);
    store(young, 1, 1, 100);
    assert_int_equal(try_remove(old, 1), XFETCH_OK);
    assert_int_equal(load(young, 1).version, 0);
    assert_int_equal(commit(old, 2, 7, 1, 100), XFETCH_LEASE_LOST);
    close_region(young);

    young = replace_region(BYTES);
    store(young, 1, 1, 100);
    assert_int_equal(old->methods->clear(old), XFETCH_OK);
    assert_int_equal(load(young, 1).version, 0);
    close_region(young);
    close_region(old);
}

static void a_move_wakes_waiters_and_voids_near_copies_but_not_held_values(void **state) {
    (void)state;
    test_host host;
    xfetch_backend *old = open_hosted(&host, BYTES);
    old->methods->listen(old);
    store(old, 2, 1, 100);
    xfetch_record held;
    assert_int_equal(old->methods->get(old, "k2", 2, &held), XFETCH_OK);
    assert_int_equal(acquire(old, 1, 7), XFETCH_LEASE_OK);
    old->methods->watch(old, "k1", 2);
    xfetch_backend *young = replace_region(BYTES);
    AWAIT(host.wakes[1] == 1);
    assert_int_equal(host.wakes_of_all, 1);
    assert_int_equal(host.changes_of_all, 1);
    assert_true(hooks_logged(&host.hooks, "removed or replaced"));

    assert_int_equal(acquire(young, 1, 8), XFETCH_LEASE_OK);
    old->methods->watch(old, "k1", 2);
    assert_int_equal(commit(young, 1, 8, 1, 100), XFETCH_LEASE_OK);
    AWAIT(host.wakes[1] >= 2 && load(old, 1).version == 1 && !maps_a_removed_region());
    unsigned char expected[100];
    fill_record(expected, sizeof expected, 2, 1);
    assert_memory_equal(held.data, expected, sizeof expected);
    held.release(held.pin);
    close_region(young);
    close_region(old);
}

static void a_file_that_is_refused_fails_the_backend_until_it_is_mended(void **state) {
    (void)state;
    test_host host;
    xfetch_backend *old = open_hosted(&host, BYTES);
    store(old, 1, 1, 100);
    xfetch_backend *young = replace_region(BYTES);
    store(young, 1, 2, 100);
    assert_int_equal(chmod(region_path, 0666), 0);
    assert_int_equal(try_store(old, 1, 3, 100), XFETCH_BACKEND_FAILED);
    xfetch_record record;
    assert_int_equal(old->methods->get(old, "k1", 2, &record), XFETCH_BACKEND_FAILED);
    assert_true(hooks_logged(&host.hooks, "cannot be used: its mode is 0666"));
    assert_int_equal(chmod(region_path, 0600), 0);
    AWAIT(try_remove(old, 2) == XFETCH_OK);
    assert_int_equal(load(old, 1).version, 2);
    assert_int_equal(host.hooks.log_lines, 2);
    close_region(young);
    close_region(old);
}

static void a_worker_that_gave_up_its_rights_keeps_its_region(void **state) {
    (void)state;
    if (geteuid() != 0)
        skip();
    xfetch_backend *backend = open_region(region_path, BYTES);
    store(backend, 1, 1, 100);
    assert_int_equal(seteuid(OTHER_ID), 0);
    idle_for_the_bound();
    store(backend, 2, 1, 100);
    assert_int_equal(load(backend, 1).version, 1);
    assert_int_equal(seteuid(0), 0);
    close_region(backend);
}

/* A reader allocates between finding an entry and copying it. */
static void *move_and_allocate(void *user, size_t size) {
    xfetch_backend **reader = user, *backend = *reader;
    *reader = NULL;
    if (backend) {
        close_region(replace_region(BYTES));
        AWAIT(try_store(backend, 1, 2, 100) == XFETCH_OK && !maps_a_removed_region());
    }
    return malloc(size);
}

static void a_reader_whose_region_is_let_go_reads_again(void **state) {
    (void)state;
    xfetch_backend *reader = open_region(region_path, BYTES), *mover = reader;
    xfetch_config config = {
        .user = &mover, .allocate = move_and_allocate, .deallocate = free_block};
    test_host host = {.host = {&config, count_wake, NULL}};
    reader->methods->attach(reader, &host.host);
    store(reader, 1, 1, 100);
    assert_int_equal(load(reader, 1).version, 2);
    close_region(reader);
}

static atomic_bool over;

static void *use_region(void *backend) {
    for (unsigned i = 0; !over; i++) {
        try_store(backend, i % 50, 1, 1000);
        load(backend, i % 49);
        usage_of(backend);
        if (i % 64 == 0)
            nap_ms(1);
    }
    return NULL;
}

static void threads_work_on_through_many_moves(void **state) {
    (void)state;
    xfetch_backend *old = open_region(region_path, BYTES);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_region, old), 0);
    for (unsigned round = 1; round <= 30; round++) {
        xfetch_backend *young = replace_region(4 * BYTES + round * KIB);
        AWAIT(usage_of(young).entries > 0);
        close_region(young);
    }
    over = true;
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    close_region(old);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHM_TEST(an_idle_process_follows_a_relative_path_to_a_region_of_another_size),
        SHM_TEST(a_region_that_came_and_went_unseen_loses_no_invalidation),
        SHM_TEST(a_write_reaches_the_new_region_at_once_and_an_old_lease_does_not),
        SHM_TEST(a_move_wakes_waiters_and_voids_near_copies_but_not_held_values),
        SHM_TEST(a_file_that_is_refused_fails_the_backend_until_it_is_mended),
        SHM_TEST(a_worker_that_gave_up_its_rights_keeps_its_region),
        SHM_TEST(a_reader_whose_region_is_let_go_reads_again),
        SHM_TEST(threads_work_on_through_many_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What stays in a region and what goes. */
#include "shm/rig.h"

#include "support/pick.h"

#include <stdlib.h>
#include <sys/mman.h>

static void any_mix_of_sizes_stays_whole_and_within_the_bound(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 256 * KIB);
    uint64_t versions[400] = {0}, seed = 1;
    unsigned hits = 0;
    for (uint64_t version = 1; version < 20000; version++) {
        unsigned key = pick(&seed, COUNT(versions));
        /* Every order of magnitude up to a quarter of the region, and large ones only at times. */
        unsigned bits = pick(&seed, version / 1000 % 2 ? 17 : 9);
        size_t size = SMALLEST_RECORD + pick(&seed, 1U << bits);
        if (pick(&seed, 8) == 0) {
            assert_int_equal(try_remove(backend, key), XFETCH_OK);
            versions[key] = 0;
        } else {
            store(backend, key, version, size);
            versions[key] = version;
        }
        assert_int_equal(load(backend, key).version, versions[key]);
        key = pick(&seed, COUNT(versions));
        uint64_t got = load(backend, key).version;
        assert_true(got == 0 || got == versions[key]);
        hits += got != 0;
        assert_in_range(usage_of(backend).bytes, 0, 256 * KIB);
    }
    unsigned present = 0;
    for (unsigned key = 0; key < COUNT(versions); key++)
        present += load(backend, key).version != 0;
    assert_int_equal(usage_of(backend).entries, present);
    assert_true(hits > 5000 && usage_of(backend).evictions > 1000);
    close_region(backend);
}

static void a_quarter_of_the_region_fits_and_a_third_does_not(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    for (uint64_t version = 1; version < 10; version++) {
        store(backend, 1, version, 16 * KIB + 100);
        assert_int_equal(load(backend, 1).version, version);
    }
    assert_int_equal(try_store(backend, 1, 10, 64 * KIB / 3), XFETCH_TOO_LARGE);

    static const char key[XFETCH_MAX_KEY_SIZE], record[SMALLEST_RECORD];
    const xfetch_backend_methods *methods = backend->methods;
    xfetch_lease lease = {key, sizeof key, 1, .lease_ms = HOUR_MS}, *list = &lease;
    methods->acquire(backend, &list, 1);
    assert_int_equal(lease.answer, XFETCH_LEASE_UNKNOWN);
    assert_int_equal(methods->set(backend, key, sizeof key, record, sizeof record, HOUR_MS),
                     XFETCH_TOO_LARGE);
    assert_int_equal(methods->remove(backend, key, sizeof key), XFETCH_OK);
    assert_int_equal(load(backend, 1).version, 9);
    close_region(backend);
}

static void entries_in_use_outlast_a_flood_whatever_their_size(void **state) {
    (void)state;
    static const size_t sizes[] = {100, 5000, 200 * KIB};
    xfetch_backend *backend = open_region(NULL, MIB);
    for (unsigned key = 0; key < COUNT(sizes); key++)
        store(backend, key, 1, sizes[key]);
    store(backend, 99, 1, 100);
    for (unsigned round = 0; round < 50; round++) {
        for (unsigned key = 0; key < COUNT(sizes); key++)
            assert_int_equal(load(backend, key).size, sizes[key]);
        flood(backend, 100 * KIB);
    }
    assert_int_equal(load(backend, 99).version, 0);
    close_region(backend);
}

static void the_room_kept_for_a_large_entry_comes_back_when_it_goes(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, MIB);
    store(backend, 1, 1, MIB / 4);
    flood(backend, 3 * MIB);
    assert_in_range(usage_of(backend).bytes, MIB * 85 / 100, MIB);
    close_region(backend);
}

/* Small records also crowd the index, and a large one needs room to move. */
static void no_churn_evicts_from_a_region_with_room(void **state) {
    (void)state;
    static const struct {
        size_t size, churned;
        unsigned percent;
    } cases[] = {{152, 600, 80}, {500, 40, 80}, {5000, 20000, 80}, {500, 100 * KIB, 72}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        xfetch_backend *backend = open_region(NULL, 4 * MIB);
        unsigned keys = (unsigned)(4 * MIB * cases[i].percent / 100 / (cases[i].size + 40));
        for (unsigned key = 0; key < keys; key++)
            store(backend, key, 1, cases[i].size);
        for (unsigned key = keys; key < keys + 6 * MIB / (cases[i].churned + 40); key++) {
            store(backend, key, 1, cases[i].churned);
            assert_int_equal(try_remove(backend, key), XFETCH_OK);
        }
        assert_int_equal(usage_of(backend).evictions, 0);
        for (unsigned key = 0; key < keys; key++)
            assert_int_equal(load(backend, key).version, 1);
        close_region(backend);
    }
}

static void recomputes_leave_no_dead_leases_in_the_ring(void **state) {
    (void)state;
    enum {
        BATCH = 20,
        KEYS = 2000,
        RECORD_WORDS = 18,
        LEASE_WORDS = 13
    };
    xfetch_backend *backend = open_region(region_path, MIB);
    for (unsigned first = 0; first < KEYS; first += BATCH) {
        for (unsigned key = first; key < first + BATCH; key++)
            assert_int_equal(acquire(backend, key, key + 1), XFETCH_LEASE_OK);
        for (unsigned key = first; key < first + BATCH; key++)
            assert_int_equal(commit(backend, key, key + 1, 1, 100), XFETCH_LEASE_OK);
    }
    xf_shm_header *header = map_region(MIB);
    assert_int_equal(header->head, KEYS * RECORD_WORDS + BATCH * LEASE_WORDS);
    munmap(header, MIB);
    close_region(backend);
}

static void a_record_past_its_time_goes_even_if_it_was_used(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    unsigned char record[100];
    fill_record(record, sizeof record, 1, 1);
    assert_int_equal(backend->methods->set(backend, "k1", 2, record, sizeof record, 1), XFETCH_OK);
    assert_int_equal(load(backend, 1).version, 1);
    nap_ms(2);
    for (uint64_t version = 1; version < 200; version++)
        store(backend, 2, version, 500);
    assert_int_equal(load(backend, 1).version, 0);
    assert_int_equal(usage_of(backend).evictions, 0);
    close_region(backend);
}

/* The records are small enough to fill the index as well as the ring, and all are in use. */
static void held_leases_outlast_any_pressure(void **state) {
    (void)state;
    enum {
        LEASES = 500
    };
    xfetch_backend *backend = open_region(NULL, 256 * KIB);
    for (unsigned key = 0; key < LEASES; key++)
        assert_int_equal(acquire(backend, key, 7), XFETCH_LEASE_OK);
    for (unsigned key = LEASES; key < 20000; key++) {
        store(backend, key, 1, key % 1000 ? SMALLEST_RECORD : 64 * KIB);
        for (unsigned uses = 0; uses < 3; uses++)
            assert_int_equal(load(backend, key).version, 1);
    }
    for (unsigned key = 0; key < LEASES; key++) {
        assert_int_equal(acquire(backend, key, 8), XFETCH_LEASE_HELD);
        assert_int_equal(commit(backend, key, 7, 1, 100), XFETCH_LEASE_OK);
    }
    close_region(backend);
}

/* At random, a quarter as many leases as slots would fill some bucket in one region of four. */
static void leases_leave_room_in_every_bucket(void **state) {
    (void)state;
    const size_t bytes = 256 * KIB, slots = bytes / XF_SHM_BYTES_PER_BUCKET * XF_SHM_BUCKET_SLOTS;
    xfetch_backend *backend = open_region(region_path, bytes);
    xf_shm_header *header = map_region(bytes);
    const xf_shm_word *index = (const xf_shm_word *)(header + 1);
    for (unsigned first = 0; first < 40 * slots; first += (unsigned)slots) {
        for (unsigned i = 0; i < slots / 4; i++)
            assert_int_equal(acquire(backend, first + i, 7), XFETCH_LEASE_OK);
        for (size_t bucket = 0; bucket < slots; bucket += XF_SHM_BUCKET_SLOTS) {
            unsigned leases = 0;
            for (size_t i = 0; i < XF_SHM_BUCKET_SLOTS; i++)
                leases += (index[bucket + i] & XF_SLOT_LEASE) != 0;
            assert_in_range(leases, 0, XF_SHM_BUCKET_SLOTS - 1);
        }
        for (unsigned i = 0; i < slots / 4; i++)
            assert_int_equal(commit(backend, first + i, 7, 0, 0), XFETCH_LEASE_OK);
    }
    munmap(header, bytes);
    close_region(backend);
}

static void more_leases_than_fit_push_out_earlier_ones(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    char key[200] = "";
    for (unsigned i = 0; i < 5000; i++) {
        memcpy(key, &i, sizeof i);
        xfetch_lease lease = {key, sizeof key, 7, .lease_ms = HOUR_MS}, *list = &lease;
        backend->methods->acquire(backend, &list, 1);
        assert_int_equal(lease.answer, XFETCH_LEASE_OK);
    }
    /* Which of the earlier ones survive depends on the region's random seed. */
    size_t survivors = 0;
    for (unsigned i = 5000; i-- > 0;) {
        memcpy(key, &i, sizeof i);
        xfetch_lease lease = {key, sizeof key, 7, .lease_ms = HOUR_MS}, *list = &lease;
        backend->methods->renew(backend, &list, 1);
        survivors += lease.answer == XFETCH_LEASE_OK;
        assert_true(survivors > 0);
    }
    assert_in_range(survivors, 1, 64 * KIB / sizeof key);
    store(backend, 2, 1, 16 * KIB);
    assert_int_equal(load(backend, 2).version, 1);
    close_region(backend);
}

static void what_was_removed_or_cleared_never_comes_back(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    store(backend, 1, 1, 100);
    assert_int_equal(load(backend, 1).version, 1);
    assert_int_equal(acquire(backend, 1, 7), XFETCH_LEASE_OK);
    assert_int_equal(backend->methods->clear(backend), XFETCH_OK);
    assert_int_equal(usage_of(backend).entries + usage_of(backend).bytes, 0);
    store(backend, 2, 1, 100);
    assert_int_equal(load(backend, 2).version, 1);
    assert_int_equal(acquire(backend, 2, 7), XFETCH_LEASE_OK);
    assert_int_equal(try_remove(backend, 2), XFETCH_OK);
    store(backend, 3, 1, 100);
    assert_int_equal(backend->methods->expire(backend, "k3", 2), XFETCH_OK);

    for (uint64_t version = 1; version < 500; version++) {
        store(backend, 4, version, 500);
        for (unsigned key = 1; key <= 2; key++) {
            assert_int_equal(load(backend, key).version, 0);
            assert_int_equal(commit(backend, key, 7, 2, 100), XFETCH_LEASE_LOST);
        }
        assert_true(load(backend, 3).expired);
    }
    assert_int_equal(usage_of(backend).entries, 2);
    close_region(backend);
}

static void a_broken_ring_is_emptied_and_works_again(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(region_path, 64 * KIB);
    xf_shm_header *header = map_region(64 * KIB);
    xf_shm_word *const words[] = {&header->head, &header->tail, &header->intact, &header->cleared};
    for (size_t i = 0; i < COUNT(words); i++) {
        store(backend, 1, 1, 100);
        *words[i] += 1000000;
        store(backend, 2, 1, 100);
        assert_int_equal(load(backend, 1).version, 0);
        assert_int_equal(load(backend, 2).version, 1);
    }
    memset(header + 1, 0xa5, 64 * KIB - sizeof *header);
    assert_int_equal(load(backend, 2).version, 0);
    flood(backend, 200 * KIB);
    assert_in_range(usage_of(backend).entries, 90, 120);
    munmap(header, 64 * KIB);
    close_region(backend);
}

static void a_record_grows_by_any_size_while_the_ring_turns(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    static unsigned char whole[32 * KIB];
    fill_record(whole, sizeof whole, 1, 1);
    xfetch_lease lease = {"k1", 2, .record = {.data = whole, .size = 41}, .keep_ms = HOUR_MS};
    assert_int_equal(perform(backend, XFETCH_OP_APPEND, lease).status, XFETCH_NOT_FOUND);
    xfetch_operation done = perform(backend, XFETCH_OP_SET, lease);
    size_t size = 0;
    for (uint64_t seed = 1; done.status == XFETCH_OK;) {
        size += lease.record.size;
        xfetch_record got = perform(backend, XFETCH_OP_GET, lease).lease.record;
        assert_int_equal(got.size, size);
        assert_memory_equal(got.data, whole, size);
        got.release(got.pin);
        flood(backend, 1);
        lease.record = (xfetch_record){.data = whole + size, .size = 1 + pick(&seed, 40)};
        done = perform(backend, XFETCH_OP_APPEND, lease);
        assert_int_equal(done.size, size + lease.record.size);
    }
    assert_int_equal(done.status, XFETCH_TOO_LARGE);
    assert_true(size > 16 * KIB);
    close_region(backend);
}

static void a_conditional_removal_needs_the_id_and_leaves_the_lease(void **state) {
    (void)state;
    xfetch_backend *backend = open_region(NULL, 64 * KIB);
    store(backend, 1, 5, 100);
    assert_int_equal(acquire(backend, 1, 7), XFETCH_LEASE_OK);
    for (uint64_t id = 4; id <= 5; id++) {
        xfetch_lease lease = {"k1", 2, .seen_id = id};
        assert_int_equal(perform(backend, XFETCH_OP_REMOVE_IF, lease).status, XFETCH_OK);
        assert_int_equal(load(backend, 1).version, id == 5 ? 0 : 5);
    }
    assert_int_equal(commit(backend, 1, 7, 6, 100), XFETCH_LEASE_OK);
    close_region(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHM_TEST(any_mix_of_sizes_stays_whole_and_within_the_bound),
        SHM_TEST(a_quarter_of_the_region_fits_and_a_third_does_not),
        SHM_TEST(entries_in_use_outlast_a_flood_whatever_their_size),
        SHM_TEST(the_room_kept_for_a_large_entry_comes_back_when_it_goes),
        SHM_TEST(no_churn_evicts_from_a_region_with_room),
        SHM_TEST(recomputes_leave_no_dead_leases_in_the_ring),
        SHM_TEST(a_record_past_its_time_goes_even_if_it_was_used),
        SHM_TEST(held_leases_outlast_any_pressure),
        SHM_TEST(leases_leave_room_in_every_bucket),
        SHM_TEST(more_leases_than_fit_push_out_earlier_ones),
        SHM_TEST(what_was_removed_or_cleared_never_comes_back),
        SHM_TEST(a_broken_ring_is_emptied_and_works_again),
        SHM_TEST(a_record_grows_by_any_size_while_the_ring_turns),
        SHM_TEST(a_conditional_removal_needs_the_id_and_leaves_the_lease),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Real servers that are several, dead, frozen, restarted, full or unusually set up. */
#include "base/buffer.h"
#include "memcached/rig.h"
#include "support/server.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef SANITIZED
#define LARGE_BATCH 5000
#else
#define LARGE_BATCH XFETCH_MAX_BATCH
#endif

#define START(...) server_start(SERVER_MEMCACHED, (const char *const[]){__VA_ARGS__})

typedef struct pair {
    test_server *servers[2];
    char list[64];
} pair;

static pair start_pair(void) {
    pair p = {{START(NULL), START(NULL)}, ""};
    snprintf(p.list, sizeof p.list, "%s, %s", server_address(p.servers[0]),
             server_address(p.servers[1]));
    return p;
}

static void stop_pair(const pair *p) {
    server_stop(p->servers[0]);
    server_stop(p->servers[1]);
}

typedef struct batch {
    size_t count;
    xf_key_buffer *texts;
    xfetch_read *reads, **read_pointers;
    xfetch_lease *leases, **lease_pointers;
} batch;

static batch new_batch(size_t count) {
    return (batch){count,
                   test_calloc(count, sizeof(xf_key_buffer)),
                   test_calloc(count, sizeof(xfetch_read)),
                   test_calloc(count, sizeof(xfetch_read *)),
                   test_calloc(count, sizeof(xfetch_lease)),
                   test_calloc(count, sizeof(xfetch_lease *))};
}

static void free_batch(const batch *b) {
    test_free(b->texts);
    test_free(b->reads);
    test_free(b->read_pointers);
    test_free(b->leases);
    test_free(b->lease_pointers);
}

/* Returns how many leases were answered OK. The rest must be unknown, or else `otherwise`. */
static size_t lease_all(rig *r, const batch *b,
                        void (*method)(xfetch_backend *, xfetch_lease *const *, size_t),
                        xfetch_lease_answer otherwise) {
    for (unsigned i = 0; i < b->count; i++) {
        xf_key_bytes key = xf_trial_key(&r->trial, i, &b->texts[i]);
        b->leases[i] = xf_storing(xf_trial_lease(&r->trial, key, 1), &r->old);
        b->lease_pointers[i] = &b->leases[i];
    }
    method(r->trial.backend, b->lease_pointers, b->count);
    size_t granted = 0;
    for (size_t i = 0; i < b->count; i++) {
        xfetch_lease_answer answer = b->leases[i].answer;
        assert_true(answer <= XFETCH_LEASE_OK || answer == otherwise);
        granted += answer == XFETCH_LEASE_OK;
    }
    return granted;
}

/* Returns how many reads found their record. The rest must be `otherwise`. */
static size_t read_all(rig *r, const batch *b, xfetch_status otherwise) {
    for (unsigned i = 0; i < b->count; i++) {
        xf_key_bytes key = xf_trial_key(&r->trial, i, &b->texts[i]);
        b->reads[i] = (xfetch_read){key.data, key.size, XFETCH_BACKEND_FAILED, {0}};
        b->read_pointers[i] = &b->reads[i];
    }
    r->trial.methods->get_many(r->trial.backend, b->read_pointers, b->count);
    size_t found = 0;
    for (size_t i = 0; i < b->count; i++) {
        if (b->reads[i].status != XFETCH_OK) {
            assert_int_equal(b->reads[i].status, otherwise);
            continue;
        }
        assert_true(xf_record_equals(&b->reads[i].record, &r->old, sizeof r->old));
        xf_record_drop(&b->reads[i].record);
        found++;
    }
    return found;
}

static void fill(rig *r, const batch *b) {
    assert_int_equal(lease_all(r, b, r->trial.methods->acquire, XFETCH_LEASE_OK), b->count);
    assert_int_equal(lease_all(r, b, r->trial.methods->commit, XFETCH_LEASE_OK), b->count);
}

static void the_largest_batch_is_leased_stored_and_read(void **state) {
    (void)state;
    pair p = start_pair();
    rig r;
    rig_open(&r, p.list, NULL);
    batch b = new_batch(LARGE_BATCH);
    fill(&r, &b);
    assert_int_equal(read_all(&r, &b, XFETCH_OK), b.count);
    free_batch(&b);
    rig_close(&r);
    stop_pair(&p);
}

static void a_dead_servers_keys_fail_and_never_move(void **state) {
    (void)state;
    pair p = start_pair();
    rig r;
    xf_trial *t = rig_open(&r, p.list, NULL);
    batch b = new_batch(400);
    fill(&r, &b);
    server_kill(p.servers[0]);

    size_t alive = read_all(&r, &b, XFETCH_BACKEND_FAILED), orphan = 0;
    assert_in_range(alive, 120, 280);
    assert_int_equal(lease_all(&r, &b, t->methods->acquire, XFETCH_LEASE_UNKNOWN), alive);
    while (b.reads[orphan].status == XFETCH_OK)
        orphan++;
    xf_key_bytes key = {b.reads[orphan].key, b.reads[orphan].key_size};
    assert_int_equal(rig_set(&r, key, &r.old, sizeof r.old, 1000), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->remove(t->backend, key.data, key.size), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->expire(t->backend, key.data, key.size), XFETCH_BACKEND_FAILED);
    assert_true(hooks_logged(&r.hooks, server_address(p.servers[0])));

    server_restart(p.servers[0]);
    rig_await_recovery(&r, key);
    assert_int_equal(read_all(&r, &b, XFETCH_NOT_FOUND), alive);
    free_batch(&b);
    rig_close(&r);
    stop_pair(&p);
}

static void an_operation_names_its_server_even_when_that_is_dead(void **state) {
    (void)state;
    pair p = start_pair();
    server_kill(p.servers[1]);
    rig r;
    xf_trial *t = rig_open(&r, p.list, NULL);
    unsigned failed = 0;
    for (unsigned number = 0; number < 64; number++) {
        xf_key_buffer text;
        xfetch_operation get =
            xf_operation(XFETCH_OP_GET, xf_trial_lease(t, xf_trial_key(t, number, &text), 1));
        xf_trial_perform(t, &get);
        assert_int_equal(get.server, get.status == XFETCH_BACKEND_FAILED);
        failed += get.server;
    }
    assert_in_range(failed, 1, 63);
    rig_close(&r);
    stop_pair(&p);
}

static void a_restart_reuses_cas_values_but_not_tokens(void **state) {
    (void)state;
    test_server *server = START("-t", "1", NULL);
    rig r;
    xf_trial *t = rig_open(&r, server_address(server), NULL);
    xfetch_lease old = xf_trial_lease(t, KEY("k"), 1), next = xf_trial_lease(t, KEY("k"), 2);
    xf_expect_acquire(t, old, XFETCH_LEASE_OK, "acquire");
    char first_cas[32];
    snprintf(first_cas, sizeof first_cas, "%s", server_command(server, "mg k c"));

    server_restart(server);
    xf_expect_acquire(t, next, XFETCH_LEASE_OK, "the first call after a restart");
    assert_string_equal(server_command(server, "mg k c"), first_cas);
    xf_expect_commit(t, xf_storing(old, &r.old), XFETCH_LEASE_LOST, "the old holder");
    xf_expect_commit(t, xf_storing(next, &r.fresh), XFETCH_LEASE_OK, "the new holder");
    server_restart(server);
    xf_trial_set(t, KEY("k"), &r.old);
    server_restart(server);
    xf_expect_sample(t, KEY("k"), NULL, "after a restart");
    rig_close(&r);
    server_stop(server);
}

static void a_late_reply_never_answers_the_next_request(void **state) {
    (void)state;
    test_server *server = START(NULL);
    rig writer, r;
    xf_trial_set(rig_open(&writer, server_address(server), NULL), KEY("a"), &writer.old);
    xfetch_memcached_options options = patient_options();
    options.timeout_ms = 100;
    options.pool_size = 1;
    rig_open(&r, server_address(server), &options);
    rig_await_recovery(&r, KEY("a"));

    server_freeze(server);
    assert_int_equal(rig_get(&r, KEY("a")), XFETCH_BACKEND_FAILED);
    server_thaw(server);
    xfetch_status status;
    while ((status = rig_get(&r, KEY("b"))) == XFETCH_BACKEND_FAILED)
        xf_trial_pause_ms(5);
    assert_int_equal(status, XFETCH_NOT_FOUND);
    rig_close(&r);
    rig_close(&writer);
    server_stop(server);
}

static void a_full_server_refuses_writes_is_logged_once_and_recovers(void **state) {
    (void)state;
    test_server *server = START("-M", "-m", "4", NULL);
    rig r;
    xf_trial *t = rig_open(&r, server_address(server), NULL);
    const size_t size = 100000;
    unsigned char *record = rig_record(&r, size);
    xf_key_buffer text;
    unsigned stored = 0;
    while (rig_set(&r, xf_trial_key(t, stored, &text), record, size, 600000) == XFETCH_OK)
        assert_true(++stored < 1000);

    for (int i = 0; i < 5; i++) {
        xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
        assert_int_not_equal(xf_trial_ask(t, t->methods->acquire, &lease), XFETCH_LEASE_HELD);
        lease = xf_storing(lease, &r.old);
        lease.record = (xfetch_record){.data = record, .size = size};
        assert_int_not_equal(xf_trial_ask(t, t->methods->commit, &lease), XFETCH_LEASE_OK);
        assert_int_equal(rig_set(&r, KEY("k"), record, size, 600000), XFETCH_BACKEND_FAILED);
    }
    xf_expect_bytes(t, xf_trial_key(t, 0, &text), record, size, "while the server is full");
    assert_int_equal(r.hooks.log_lines, 1);
    assert_true(hooks_logged(&r.hooks, "out of memory"));

    while (stored > 0)
        xf_trial_remove(t, xf_trial_key(t, --stored, &text));
    assert_int_equal(rig_set(&r, KEY("k"), record, size, 600000), XFETCH_OK);
    assert_true(hooks_logged(&r.hooks, "stores again"));
    free(record);
    rig_close(&r);
    server_stop(server);
}

static void a_server_without_cas_is_refused_with_its_cause(void **state) {
    (void)state;
    test_server *server = START("-C", NULL);
    rig r;
    xf_trial *t = rig_open(&r, server_address(server), NULL);
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_BACKEND_FAILED);
    assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, 1000), XFETCH_BACKEND_FAILED);
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_UNKNOWN, "under -C");
    assert_int_equal(r.hooks.log_lines, 1);
    assert_true(hooks_logged(&r.hooks, "-C"));
    rig_close(&r);
    server_stop(server);
}

static void the_servers_own_item_limit_applies(void **state) {
    (void)state;
    test_server *large = START("-I", "8m", NULL);
    bool in_bytes = strverscmp(server_command(large, "version"), "VERSION 1.6.24") < 0;
    test_server *small =
        START("-I", "16k", "-o", in_bytes ? "slab_chunk_max=8192" : "slab_chunk_max=8", NULL);
    rig r;
    xf_trial *t = rig_open(&r, server_address(large), NULL);
    unsigned char *record = rig_record(&r, 8 << 20);
    assert_int_equal(rig_set(&r, KEY("k"), record, 8 << 20, 600000), XFETCH_OK);
    assert_int_equal(rig_set(&r, KEY("k"), record, 7 << 20, 600000), XFETCH_OK);
    assert_non_null(strstr(server_command(large, "stats"), "curr_items 1\r"));
    xf_expect_bytes(t, KEY("k"), record, 7 << 20, "under -I 8m");
    for (long nth = 1; nth <= 3; nth++) {
        fuse_set(&r.hooks.allocation, nth, false);
        assert_int_equal(rig_get(&r, KEY("k")), XFETCH_NO_MEMORY);
        assert_int_equal(rig_get(&r, KEY("missing")), XFETCH_NOT_FOUND);
    }
    rig_close(&r);

    rig_open(&r, server_address(small), NULL);
    xf_key_bytes huge = {record, XFETCH_MAX_KEY_SIZE};
    assert_int_equal(rig_set(&r, KEY("k"), record, 2 << 20, 600000), XFETCH_OK);
    xf_expect_bytes(t, KEY("k"), record, 2 << 20, "under -I 16k");
    assert_int_equal(rig_set(&r, huge, &r.old, sizeof r.old, 600000), XFETCH_TOO_LARGE);
    xf_expect_acquire(t, xf_trial_lease(t, huge, 1), XFETCH_LEASE_UNKNOWN, "a key over the limit");
    xf_trial_remove(t, huge);
    xf_trial_expire(t, huge);
    rig_close(&r);
    free(record);
    server_stop(large);
    server_stop(small);
}

static test_server *start_with_clock_off_by(long offset_s) {
    char offset[24];
    snprintf(offset, sizeof offset, "%+ld", offset_s);
    /* LD_PRELOAD cannot hold a path with spaces. */
    setenv("LD_LIBRARY_PATH", WRONG_CLOCK_DIRECTORY, 1);
    setenv("LD_PRELOAD", WRONG_CLOCK_NAME, 1);
    setenv("WRONG_CLOCK_S", offset, 1);
    test_server *server = START(NULL);
    unsetenv("LD_PRELOAD");

    const char *its_time = strstr(server_command(server, "stats"), "STAT time ");
    assert_non_null(its_time);
    assert_true(labs(strtol(its_time + strlen("STAT time "), NULL, 10) - time(NULL) - offset_s) <
                600);
    return server;
}

static void a_server_whose_clock_is_an_hour_off_keeps_records_and_leases_as_asked(void **state) {
    (void)state;
    for (long offset_s = -3600; offset_s <= 3600; offset_s += 7200) {
        test_server *server = start_with_clock_off_by(offset_s);
        rig r;
        xf_trial *t = rig_open(&r, server_address(server), NULL);
        assert_int_equal(rig_set(&r, KEY("k"), &r.fresh, sizeof r.fresh, 600000), XFETCH_OK);
        xf_expect_sample(t, KEY("k"), &r.fresh, "a record kept for less than the offset");
        assert_in_range(strtol(server_command(server, "mg k t") + strlen("HD t"), NULL, 10), 500,
                        602);

        xfetch_lease first = xf_trial_lease(t, KEY("l"), 1), next = xf_trial_lease(t, KEY("l"), 2);
        first.lease_ms = 200;
        uint64_t began_ns = xf_now_ns();
        xf_expect_acquire(t, first, XFETCH_LEASE_OK, "acquire");
        while (xf_trial_ask(t, t->methods->acquire, &next) != XFETCH_LEASE_OK) {
            assert_true(xf_now_ns() - began_ns < 60 * XF_SECOND);
            xf_trial_pause_ms(5);
        }
        assert_true(xf_now_ns() - began_ns >= 200 * XF_MS);
        rig_close(&r);
        server_stop(server);
    }
}

/* Returns whether the allocation was reached. */
static bool work_with_failing_allocation(const pair *p, const batch *b, long nth, bool lasting) {
    static const char long_key[XFETCH_MAX_KEY_SIZE];
    const xf_key_bytes key = {long_key, sizeof long_key};
    rig r;
    xf_trial *t = rig_open(&r, p->list, NULL);
    for (size_t i = 0; i < 2; i++)
        server_command(p->servers[i], "flush_all");
    fill(&r, b);
    t->methods->after_fork(t->backend); /* so that connecting is part of the work */

    fuse_set(&r.hooks.allocation, nth, lasting);
    xfetch_status status = rig_set(&r, key, &r.old, sizeof r.old, 600000);
    assert_true(status == XFETCH_OK || status == XFETCH_NO_MEMORY);
    size_t done = read_all(&r, b, XFETCH_NO_MEMORY);
    done += lease_all(&r, b, t->methods->acquire, XFETCH_LEASE_UNKNOWN);
    done += lease_all(&r, b, t->methods->renew, XFETCH_LEASE_LOST);
    done += lease_all(&r, b, t->methods->commit, XFETCH_LEASE_LOST);
    done += t->methods->expire(t->backend, key.data, key.size) == XFETCH_OK;
    bool struck = fuse_clear(&r.hooks.allocation);

    assert_true(struck || done == 4 * b->count + 1);
    assert_int_equal(read_all(&r, b, XFETCH_OK), b->count);
    rig_close(&r);
    return struck;
}

static void each_failing_allocation_is_survived(void **state) {
    (void)state;
    pair p = start_pair();
    batch b = new_batch(12);
    for (int lasting = 0; lasting <= 1; lasting++) {
        long nth = 1;
        while (work_with_failing_allocation(&p, &b, nth, lasting))
            nth++;
        assert_true(nth > 12);
    }
    free_batch(&b);
    stop_pair(&p);
}

static void a_bare_lease_is_freed_without_memory(void **state) {
    (void)state;
    pair p = start_pair();
    rig r;
    xf_trial *t = rig_open(&r, p.list, NULL);
    batch b = new_batch(50);
    assert_int_equal(lease_all(&r, &b, t->methods->acquire, XFETCH_LEASE_OK), b.count);
    fuse_set(&r.hooks.allocation, 1, true);
    assert_int_equal(lease_all(&r, &b, t->methods->commit, XFETCH_LEASE_OK), b.count);
    free_batch(&b);
    rig_close(&r);
    stop_pair(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_batch_is_leased_stored_and_read),
        cmocka_unit_test(a_dead_servers_keys_fail_and_never_move),
        cmocka_unit_test(an_operation_names_its_server_even_when_that_is_dead),
        cmocka_unit_test(a_restart_reuses_cas_values_but_not_tokens),
        cmocka_unit_test(a_late_reply_never_answers_the_next_request),
        cmocka_unit_test(a_full_server_refuses_writes_is_logged_once_and_recovers),
        cmocka_unit_test(a_server_without_cas_is_refused_with_its_cause),
        cmocka_unit_test(the_servers_own_item_limit_applies),
        cmocka_unit_test(a_server_whose_clock_is_an_hour_off_keeps_records_and_leases_as_asked),
        cmocka_unit_test(each_failing_allocation_is_survived),
        cmocka_unit_test(a_bare_lease_is_freed_without_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

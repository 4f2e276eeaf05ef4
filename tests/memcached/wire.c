/* What the backend sends, and what it makes of replies that no healthy memcached gives. */
#include "memcached/mock.h"
#include "memcached/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define MODERN SAY("VERSION 1.6.13\r\n")
#define GREETING MODERN, SAY("STAT item_size_max 1073741824\r\nEND\r\n")
#define GREETED "version\r\nstats settings\r\n"
#define SCRIPT(...) ((const line[]){__VA_ARGS__, {0}})
#define ZEROS "\0\0\0\0\0\0\0\0"
#define BARE_ITEM "xfm\1\0\0\0\0" ZEROS ZEROS ZEROS ZEROS ZEROS "\r\n"

static mock m;
static rig r;
static xf_trial *const t = &r.trial;

static void begin(const line *script) {
    assert_true(mock_start(&m, AF_INET, script));
    rig_open(&r, m.address, NULL);
}

static void end(void) {
    xf_trial_close(t);
    mock_stop(&m);
    rig_close(&r);
}

static void a_hit_is_one_request_on_any_kind_of_socket(void **state) {
    (void)state;
    const int families[] = {AF_INET, AF_UNIX, AF_INET6};
    const line *script = SCRIPT(GREETING, SAY("VA 2 W X\r\nhi\r\n"), SAY("EN\r\n"));
    for (size_t i = 0; i < 3; i++) {
        if (!mock_start(&m, families[i], script)) {
            assert_int_equal(families[i], AF_INET6);
            skip();
        }
        rig_open(&r, m.address, NULL);
        assert_int_equal(rig_get(&r, KEY("a")), XFETCH_OK);
        assert_int_equal(rig_get(&r, KEY("b")), XFETCH_NOT_FOUND);
        end();
        assert_string_equal(m.heard, GREETED "mg a v\r\nmg b v\r\n");
    }
}

/* The mock says nothing until it has heard the last request. */
static void a_batch_is_sent_before_any_reply_is_awaited(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY(""), SAY("EN\r\nEN\r\n"), SAY(""), SAY("EN\r\nEN\r\n"), SAY(""),
                 SAY("HD\r\nHD\r\n")));
    xfetch_read a = {"a", 1, XFETCH_BACKEND_FAILED, {0}}, b = {"b", 1, XFETCH_BACKEND_FAILED, {0}};
    t->methods->get_many(t->backend, (xfetch_read *[]){&a, &b}, 2);
    assert_true(a.status == XFETCH_NOT_FOUND && b.status == XFETCH_NOT_FOUND);
    xfetch_lease c = xf_trial_lease(t, KEY("c"), 1), d = xf_trial_lease(t, KEY("d"), 1);
    t->methods->acquire(t->backend, (xfetch_lease *[]){&c, &d}, 2);
    assert_true(c.answer == XFETCH_LEASE_OK && d.answer == XFETCH_LEASE_OK);
    end();
}

static void a_senseless_reply_fails_the_call_and_the_connection(void **state) {
    (void)state;
    static char endless[40000];
    memset(endless, 'V', sizeof endless);
    const line replies[] = {SAY("\r\n"),
                            SAY("\n"),
                            SAY("EN\n"),
                            SAY("HD\r\n"),
                            SAY("ERROR\r\n"),
                            SAY("CLIENT_ERROR \x1b[2J\0\r\n"),
                            SAY("VA\r\n"),
                            SAY("VA -1\r\n"),
                            SAY("VA 1x\r\nh\r\n"),
                            SAY("VA 1073741825\r\n"),
                            SAY("VA 18446744073709551618\r\nhi\r\n"),
                            SAY("VA 2 c18446744073709551616\r\nhi\r\n"),
                            SAY("VA 2 t\r\nhi\r\n"),
                            SAY("VA 1\r\nhi\r\n"),
                            SAY("VA 2 f4294967296\r\nhi\r\n"),
                            {endless, sizeof endless, false}};
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++) {
        begin(SCRIPT(GREETING, replies[i], GREETING, SAY("EN\r\n")));
        assert_int_equal(rig_get(&r, KEY("a")), XFETCH_BACKEND_FAILED);
        assert_int_equal(r.hooks.log_lines, 1);
        assert_int_equal(rig_get(&r, KEY("b")), XFETCH_NOT_FOUND);
        end();
        assert_string_equal(m.heard, GREETED "mg a v\r\n" GREETED "mg b v\r\n");
    }
}

static void a_read_that_is_cut_short_is_sent_again(void **state) {
    (void)state;
    const line replies[] = {SAY_LAST("VA 3\r\nhi\r\n"), SAY_LAST("VA 2"),
                            SAY_LAST("VA 99999\r\nhi")};
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++) {
        begin(SCRIPT(GREETING, replies[i], GREETING, SAY("EN\r\n")));
        assert_int_equal(rig_get(&r, KEY("a")), XFETCH_NOT_FOUND);
        end();
        assert_string_equal(m.heard, GREETED "mg a v\r\n" GREETED "mg a v\r\n");
    }
}

static size_t largest_allocation;

static void *watch_allocation(void *user, size_t size) {
    (void)user;
    largest_allocation = (size_t)xf_max(largest_allocation, size);
    return malloc(size);
}

static void free_allocation(void *user, void *memory) {
    (void)user;
    free(memory);
}

static void an_announced_gigabyte_is_not_allocated(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY_LAST("VA 1073741824\r\nthat is all")));
    r.config.allocate = watch_allocation;
    r.config.deallocate = free_allocation;
    t->methods->attach(t->backend, &r.host);
    assert_int_equal(rig_get(&r, KEY("a")), XFETCH_BACKEND_FAILED);
    assert_in_range(largest_allocation, 1, 2 << 20);
    end();
}

static void a_surplus_reply_never_answers_the_next_request(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY("EN\r\nVA 2\r\nhi\r\n"), GREETING, SAY("EN\r\n")));
    assert_int_equal(rig_get(&r, KEY("a")), XFETCH_NOT_FOUND);
    assert_int_equal(rig_get(&r, KEY("b")), XFETCH_NOT_FOUND);
    end();
}

static void a_server_that_is_not_a_modern_memcached_is_named(void **state) {
    (void)state;
    const struct {
        line to_version;
        const char *cause;
    } servers[] = {{SAY("VERSION 1.4.39\r\n"), "memcached 1.6.13 or later"},
                   {SAY("VERSION 1.6.12\r\n"), "memcached 1.6.13 or later"},
                   {SAY("VERSION 1.6.9\r\n"), "memcached 1.6.13 or later"},
                   {SAY("VERSION 1.6.6-1 Ubuntu\r\n"), "memcached 1.6.13 or later"},
                   {SAY("VERSION a proxy without mn\r\n"), "memcached 1.6.13 or later"},
                   {SAY("ERROR Too many open connections\r\n"), "refuses us"},
                   {SAY("-ERR unknown command\r\n"), "is not memcached"},
                   {SAY("CLIENT_ERROR unauthenticated\r\n"), "username and password"}};
    for (size_t i = 0; i < sizeof servers / sizeof *servers; i++) {
        begin(SCRIPT(servers[i].to_version, SAY("END\r\n"), SAY("ERROR\r\n"), SAY("HD\r\n")));
        assert_int_equal(rig_set(&r, KEY("a"), &r.old, sizeof r.old, 1), XFETCH_BACKEND_FAILED);
        assert_true(hooks_logged(&r.hooks, servers[i].cause));
        end();
        assert_null(strstr(m.heard, "ms "));
    }

    static char settings[1001][sizeof "STAT a b\r\n" - 1];
    for (size_t i = 0; i < 1001; i++)
        memcpy(settings[i], "STAT a b\r\n", sizeof settings[i]);
    begin(SCRIPT(MODERN, {(const char *)settings, sizeof settings, false}));
    assert_int_equal(rig_get(&r, KEY("a")), XFETCH_BACKEND_FAILED);
    assert_true(hooks_logged(&r.hooks, "settings do not end"));
    end();
}

static void without_settings_the_default_limit_holds_and_cas_is_still_checked(void **state) {
    (void)state;
    begin(SCRIPT(SAY("VERSION proxy 0.1\r\n"), SAY("ERROR\r\n"), SAY("MN\r\n"), SAY("HD\r\n"),
                 SAY("VA 48 c0 t9\r\n" BARE_ITEM)));
    unsigned char *record = rig_record(&r, 1 << 20);
    assert_int_equal(rig_set(&r, KEY("k"), record, (1 << 20) - 177, 1000), XFETCH_OK);
    assert_int_equal(rig_set(&r, KEY("k"), record, (1 << 20) - 176, 1000), XFETCH_BACKEND_FAILED);
    assert_true(hooks_logged(&r.hooks, "-C"));
    free(record);
    end();
    assert_string_equal(m.heard, GREETED "mn\r\nms k 1048447 T3\r\nmg k v c t f\r\n");
}

/* From 1.6.44, memcached hangs up on an `mn` that comes before the login. */
static void a_login_is_preceded_by_nothing_but_version(void **state) {
    (void)state;
    xfetch_memcached_options options = patient_options();
    options.username = "shop";
    options.password = "hunter2";
    const line *script = SCRIPT(SAY("CLIENT_ERROR unauthenticated\r\n"), SAY(""), SAY("STORED\r\n"),
                                GREETING, SAY("EN\r\n"));
    assert_true(mock_start(&m, AF_INET, script));
    rig_open(&r, m.address, &options);
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_NOT_FOUND);
    end();
    assert_string_equal(m.heard,
                        "version\r\nset login 0 -1 12\r\nshop hunter2\r\n" GREETED "mg k v\r\n");
}

/* 16 MiB at 4 MB/s, rounded up, and two seconds for the server's clock. */
static void a_commit_prolongs_its_lease_before_it_sends_parts(void **state) {
    (void)state;
    begin(SCRIPT(MODERN, SAY("END\r\n"),
                 SAY("VA 48 c7 t2\r\nxfm\1\0\0\0\0\1\0\0\0\0\0\0\0" ZEROS ZEROS ZEROS ZEROS "\r\n"),
                 SAY_LAST("")));
    unsigned char *record = rig_record(&r, 16 << 20);
    xfetch_lease lease = xf_storing((xfetch_lease){"k", 1, .token = 1}, &r.old);
    lease.record = (xfetch_record){.data = record, .size = 16 << 20};
    xf_expect_commit(t, lease, XFETCH_LEASE_UNKNOWN, "a cut commit");
    free(record);
    end();
    assert_string_equal(m.heard, GREETED "mg k v c t f\r\nms k 48 T7 C7\r\n");
}

static void a_lost_race_starts_again_from_the_read(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY("EN\r\n"), SAY("NS\r\n"), SAY("VA 48 c7 t9\r\n" BARE_ITEM),
                 SAY("EX\r\n"), SAY("VA 48 t-1 c8\r\n" BARE_ITEM), SAY("HD\r\n")));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_OK, "the third attempt");
    end();
    assert_string_equal(m.heard, GREETED "mg k v c t f\r\nms k 48 T3602 ME\r\n"
                                         "mg k v c t f\r\nms k 48 T3602 C7\r\n"
                                         "mg k v c t f\r\nms k 48 T3602 C8\r\n");
}

static void races_lost_without_end_give_an_unknown_answer(void **state) {
    (void)state;
    line script[1002] = {GREETING};
    for (size_t i = 2; i < 1001; i++)
        script[i] = i % 2 == 0 ? (line)SAY("EN\r\n") : (line)SAY("NS\r\n");
    begin(script);
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_UNKNOWN, "endless races");
    end();
    assert_non_null(m.script->bytes);
}

static void an_expire_that_loses_every_race_deletes(void **state) {
    (void)state;
    line script[2 + 2 * 64 + 2] = {GREETING};
    for (size_t i = 2; i < 2 + 2 * 64; i++)
        script[i] = i % 2 == 0 ? (line)SAY("VA 48 c7 t9\r\n" BARE_ITEM) : (line)SAY("EX\r\n");
    script[2 + 2 * 64] = (line)SAY("HD\r\n");
    begin(script);
    xf_trial_expire(t, KEY("k"));
    end();
    assert_non_null(strstr(m.heard, "md k C7\r\nmd k\r\n"));
}

/* The item is larger than any socket's buffers, so its write is still going out. */
static void a_reply_that_overtakes_its_write_ends_the_swap(void **state) {
    (void)state;
    const size_t size = 16 << 20;
    char *reply = calloc(1, size + 64);
    assert_non_null(reply);
    size_t at = (size_t)snprintf(reply, 64, "VA %zu c7 t9\r\nxfm\1", size) - 4 + size;
    at += (size_t)snprintf(reply + at, 16, "\r\nEX\r\n");
    begin(SCRIPT(GREETING, {reply, at, false}, SAY(""), SAY("EN\r\n"), SAY("HD\r\n")));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_UNKNOWN, "an early reply");
    end();
    free(reply);
}

static void a_cas_value_is_never_used_on_another_connection(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY("VA 48 c1 t9\r\n" BARE_ITEM), SAY_LAST(""), GREETING, SAY("EN\r\n"),
                 SAY("HD\r\n")));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_OK, "a cut acquire");
    end();
    assert_string_equal(m.heard, GREETED "mg k v c t f\r\nms k 48 T3602 C1\r\n" GREETED
                                         "mg k v c t f\r\nms k 48 T3602 ME\r\n");
}

static void a_set_or_swap_that_may_have_arrived_is_not_sent_again(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY_LAST(""), GREETING, SAY("HD\r\n")));
    assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, 1), XFETCH_BACKEND_FAILED);
    end();

    begin(SCRIPT(GREETING, SAY("EN\r\n"), SAY_LAST(""), GREETING, SAY("EN\r\n"), SAY("HD\r\n")));
    xfetch_operation swap = xf_swapping(t, KEY("k"), 0, &r.fresh);
    xf_trial_perform(t, &swap);
    assert_int_equal(swap.status, XFETCH_BACKEND_FAILED);
    end();
}

static void an_acquire_that_no_cas_value_guards_is_not_sent_again(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY("EN\r\n"), SAY_LAST(""), GREETING, SAY("EN\r\n"), SAY("HD\r\n")));
    xf_expect_acquire(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_UNKNOWN, "a cut acquire");
    end();
}

static void an_unconfirmed_write_is_a_failure(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY("NS\r\n"), SAY("EX\r\n"), SAY("SERVER_ERROR busy\r\n"),
                 SAY("SERVER_ERROR x\r\n"), SAY("SERVER_ERROR x\r\n"), SAY_LAST("")));
    assert_int_equal(rig_set(&r, KEY("k"), &r.old, sizeof r.old, 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->remove(t->backend, "k", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->remove(t->backend, "k", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->expire(t->backend, "k", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_BACKEND_FAILED);
    assert_int_equal(t->methods->remove(t->backend, "k", 1), XFETCH_BACKEND_FAILED);
    end();
}

static void a_peer_that_closes_during_a_large_write_raises_no_signal(void **state) {
    (void)state;
    begin(SCRIPT(GREETING, SAY_LAST("")));
    unsigned char *record = rig_record(&r, 16 << 20);
    assert_int_equal(rig_set(&r, KEY("k"), record, 16 << 20, 1000), XFETCH_BACKEND_FAILED);
    free(record);
    end();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hit_is_one_request_on_any_kind_of_socket),
        cmocka_unit_test(a_batch_is_sent_before_any_reply_is_awaited),
        cmocka_unit_test(a_senseless_reply_fails_the_call_and_the_connection),
        cmocka_unit_test(a_read_that_is_cut_short_is_sent_again),
        cmocka_unit_test(an_announced_gigabyte_is_not_allocated),
        cmocka_unit_test(a_surplus_reply_never_answers_the_next_request),
        cmocka_unit_test(a_server_that_is_not_a_modern_memcached_is_named),
        cmocka_unit_test(without_settings_the_default_limit_holds_and_cas_is_still_checked),
        cmocka_unit_test(a_login_is_preceded_by_nothing_but_version),
        cmocka_unit_test(a_commit_prolongs_its_lease_before_it_sends_parts),
        cmocka_unit_test(a_lost_race_starts_again_from_the_read),
        cmocka_unit_test(races_lost_without_end_give_an_unknown_answer),
        cmocka_unit_test(an_expire_that_loses_every_race_deletes),
        cmocka_unit_test(a_reply_that_overtakes_its_write_ends_the_swap),
        cmocka_unit_test(a_cas_value_is_never_used_on_another_connection),
        cmocka_unit_test(a_set_or_swap_that_may_have_arrived_is_not_sent_again),
        cmocka_unit_test(an_acquire_that_no_cas_value_guards_is_not_sent_again),
        cmocka_unit_test(an_unconfirmed_write_is_a_failure),
        cmocka_unit_test(a_peer_that_closes_during_a_large_write_raises_no_signal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

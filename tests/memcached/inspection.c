/* What an operator is told about a key's holder, and about the servers. */
#include "backends/common/report.h"
#include "backends/memcached/item.h"
#include "base/buffer.h"
#include "memcached/rig.h"
#include "support/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static test_server *server;
static rig r;
static xf_trial *const t = &r.trial;

static int start(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    rig_open(&r, server_address(server), NULL);
    return 0;
}

static int stop(void **state) {
    (void)state;
    rig_close(&r);
    server_stop(server);
    return 0;
}

static xfetch_inspection inspect(xf_key_bytes key) {
    xfetch_inspection one = {.read = {key.data, key.size, XFETCH_BACKEND_FAILED, {0}}};
    t->methods->inspect(t->backend, &(xfetch_inspection *){&one}, 1);
    xf_record_drop(&one.read.record);
    return one;
}

static void assert_holder_is_named_from_its_first_renewal(size_t size) {
    const uint64_t pause_ms = 50;
    unsigned char *record = rig_record(&r, size);
    assert_int_equal(rig_set(&r, KEY("k"), record, size, 600000), XFETCH_OK);
    free(record);
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    lease.force = 1;
    uint64_t start_ns = xf_now_ns();
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    assert_true(inspect(KEY("k")).held);
    assert_non_null(strstr(server_command(server, "stats"), "curr_items 1\r"));

    for (uint64_t renewals = 1; renewals <= 2; renewals++) {
        xf_trial_pause_ms(pause_ms);
        xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew");
        xfetch_holder holder = inspect(KEY("k")).holder;
        assert_int_equal(holder.pid, getpid());
        assert_string_equal(holder.host, xf_this_holder().host);
        assert_in_range(holder.held_ms, renewals * pause_ms - 1,
                        (xf_now_ns() - start_ns) / XF_MS + 1);
    }
    xf_expect_commit(t, lease, XFETCH_LEASE_OK, "commit");
    assert_int_equal(inspect(KEY("k")).holder.pid, 0);
}

static void a_holder_is_named_from_its_first_renewal(void **state) {
    (void)state;
    assert_holder_is_named_from_its_first_renewal(100);
}

static void so_is_the_holder_of_a_large_item(void **state) {
    (void)state;
    assert_holder_is_named_from_its_first_renewal(XF_STAMPED_SIZE);
}

static void a_note_lasts_as_long_as_its_lease_and_no_longer(void **state) {
    (void)state;
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    lease.token = 0x0102030405060708;
    lease.lease_ms = 100000;
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    for (; lease.lease_ms <= 200000; lease.lease_ms *= 2) {
        xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew");
        const char *reply = server_command(server, "mg #0102030405060708 t");
        assert_in_range(strtol(reply + strlen("HD t"), NULL, 10), lease.lease_ms / 1000 - 30,
                        lease.lease_ms / 1000 + 4);
    }
    server_command(server, "ms #0102030405060708 2\r\nxx");
    xfetch_inspection damaged = inspect(KEY("k"));
    assert_true(damaged.held && damaged.holder.pid == 0);
}

static void a_forked_child_gives_its_own_pid(void **state) {
    (void)state;
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    pid_t child = fork();
    if (child == 0) {
        t->methods->after_fork(t->backend);
        _exit(xf_trial_ask(t, t->methods->renew, &lease) != XFETCH_LEASE_OK);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(inspect(KEY("k")).holder.pid, child);
}

static void an_inspection_is_no_use_of_the_item(void **state) {
    (void)state;
    xf_trial_set(t, KEY("k"), &r.fresh);
    assert_int_equal(inspect(KEY("k")).read.status, XFETCH_OK);
    assert_string_equal(server_command(server, "mg k h u"), "HD h0\r\n");
}

static char findings[2048];

static void note_finding(xfetch_log_level level, const char *topic, const char *message,
                         void *arg) {
    (void)arg;
    size_t used = strlen(findings);
    (void)snprintf(findings + used, sizeof findings - used, "%c %s %s\n", "EWI"[level], topic,
                   message);
}

static void assert_found(const char *before, const test_server *about, const char *after) {
    char line[128];
    (void)snprintf(line, sizeof line, "%s %s %s", before, server_address(about), after);
    if (!strstr(findings, line))
        fail_msg("wanted \"%s\" in:\n%s", line, findings);
}

static void a_check_names_each_server_and_what_is_wrong_with_it(void **state) {
    (void)state;
    test_server *full = server_start(SERVER_MEMCACHED, (const char *[]){"-M", "-I", "2m", NULL});
    test_server *dead = server_start(SERVER_MEMCACHED, NULL);
    server_kill(dead);
    char list[96];
    (void)snprintf(list, sizeof list, "%s,%s,%s", server_address(dead), server_address(server),
                   server_address(full));
    rig_close(&r);
    rig_open(&r, list, NULL);
    t->methods->check(t->backend, note_finding, NULL);
    assert_found("E server", dead, "cannot be used");
    assert_found("I version", server, "is memcached 1.");
    assert_found("I size", full, "takes items of up to 2097152 bytes");
    assert_found("W eviction", full, "runs with -M");
    assert_ptr_equal(strchr(findings, 'W'), strrchr(findings, 'W'));
    server_stop(full);
    server_stop(dead);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_holder_is_named_from_its_first_renewal),
                                       TEST(so_is_the_holder_of_a_large_item),
                                       TEST(a_note_lasts_as_long_as_its_lease_and_no_longer),
                                       TEST(a_forked_child_gives_its_own_pid),
                                       TEST(an_inspection_is_no_use_of_the_item),
                                       TEST(a_check_names_each_server_and_what_is_wrong_with_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Reaching the right server: TLS, the login, and names with several addresses. */
#include "memcached/rig.h"
#include "support/certificate.h"
#include "support/server.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define START(...) server_start(SERVER_MEMCACHED, (const char *const[]){__VA_ARGS__, NULL})

static test_server *plain; /* also lends its directory */
static rig r;

static int start_plain(void **state) {
    (void)state;
    plain = server_start(SERVER_MEMCACHED, NULL);
    return 0;
}

static int stop_plain(void **state) {
    (void)state;
    server_stop(plain);
    return 0;
}

/* The record is large enough to be lent to the stream, and to cross many TLS records. */
static void assert_works(const char *address, const xfetch_memcached_options *options) {
    const size_t size = 300000;
    xf_trial *t = rig_open(&r, address, options);
    unsigned char *record = rig_record(&r, size);
    xfetch_lease lease = xf_trial_lease(t, KEY("k"), 1);
    lease.force = 1;
    assert_int_equal(rig_set(&r, KEY("k"), record, size, 600000), XFETCH_OK);
    xf_expect_acquire(t, lease, XFETCH_LEASE_OK, "acquire");
    xf_expect_renew(t, lease, XFETCH_LEASE_OK, "renew");
    xf_expect_bytes(t, KEY("k"), record, size, "during the lease");
    free(record);
    assert_int_equal(r.hooks.log_lines, 0);
    rig_close(&r);
}

static void assert_fails(const char *address, const xfetch_memcached_options *options,
                         const char *cause) {
    rig_open(&r, address, options);
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_BACKEND_FAILED);
    if (!hooks_logged(&r.hooks, cause) || hooks_logged(&r.hooks, "hunter"))
        fail_msg("wanted \"%s\" and no password in: %s", cause, r.hooks.log);
    rig_close(&r);
}

static const char *write_users(void) {
    static char path[96];
    (void)snprintf(path, sizeof path, "%s/users", server_directory(plain));
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs("shop:hunter2\n", file) >= 0);
    assert_int_equal(fclose(file), 0);
    return path;
}

static void a_login_opens_a_server_that_wants_one(void **state) {
    (void)state;
    test_server *server = START("-Y", write_users());
    xfetch_memcached_options options = patient_options();
    assert_fails(server_address(server), &options, "wants a username and password");
    options.username = "shop";
    options.password = "hunter3";
    assert_fails(server_address(server), &options, "refuses the username or password");
    options.password = "hunter2";
    assert_works(server_address(server), &options);
    server_stop(server);
}

static void a_server_that_wants_no_login_is_not_sent_the_password(void **state) {
    (void)state;
    test_server *server = server_start(SERVER_MEMCACHED, NULL);
    xfetch_memcached_options options = patient_options();
    options.username = "shop";
    options.password = "hunter2";
    rig_open(&r, server_address(server), &options);
    assert_int_equal(rig_get(&r, KEY("k")), XFETCH_NOT_FOUND);
    rig_close(&r);
    assert_non_null(strstr(server_command(server, "stats"), "STAT cmd_set 0\r\n"));
    server_stop(server);
}

static test_server *start_with_tls(const test_certificate *own, const char *more,
                                   char address[32]) {
    char settings[512];
    (void)snprintf(settings, sizeof settings, "ssl_chain_cert=%s,ssl_key=%s%s", own->path,
                   own->path, more);
    test_server *server =
        START("-Z", "-o", settings, "-Y", write_users(), "-l", "127.0.0.1:{port2}");
    (void)snprintf(address, 32, "127.0.0.1:%d", server_second_port(server));
    return server;
}

static xfetch_memcached_options secure_options(const test_certificate *trusted) {
    xfetch_memcached_options options = patient_options();
    options.username = "shop";
    options.password = "hunter2";
    options.tls = 1;
    options.tls_ca_file = trusted->path;
    return options;
}

static void tls_checks_the_servers_certificate(void **state) {
    (void)state;
    test_certificate own = certificate_make(server_directory(plain), "own", "IP:127.0.0.1");
    test_certificate other = certificate_make(server_directory(plain), "other", "IP:127.0.0.1");
    char address[32];
    test_server *server = start_with_tls(&own, "", address);
    xfetch_memcached_options options = secure_options(&own);
    assert_works(address, &options);
    options.tls_server_name = "elsewhere.invalid";
    assert_fails(address, &options, "certificate");
    options = secure_options(&other);
    assert_fails(address, &options, "certificate");

    options.tls_ca_file = NULL;
    options.tls_pinned_file = own.path;
    assert_works(address, &options);
    options.tls_pinned_file = other.path;
    assert_fails(address, &options, "certificate");
    server_stop(server);
}

static void tls_presents_the_clients_certificate(void **state) {
    (void)state;
    test_certificate own = certificate_make(server_directory(plain), "own", "IP:127.0.0.1");
    test_certificate client = certificate_make(server_directory(plain), "client", "DNS:localhost");
    char address[32], demand[192];
    (void)snprintf(demand, sizeof demand, ",ssl_verify_mode=2,ssl_ca_cert=%s", client.path);
    test_server *server = start_with_tls(&own, demand, address);
    xfetch_memcached_options options = secure_options(&own);
    assert_fails(address, &options, address);
    options.tls_cert_file = client.path;
    assert_works(address, &options);
    server_stop(server);
}

/* The linker sends the library's lookups here. Every name leads to the plain server, and then to a
 * second loopback address, which nothing connects to while the first one answers. */
static const char *second_address;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_getaddrinfo(const char *, const char *, const struct addrinfo *, struct addrinfo **);
int __wrap_getaddrinfo(const char *, const char *, const struct addrinfo *, struct addrinfo **);

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found) {
    if (!second_address || hints->ai_flags & AI_NUMERICHOST)
        return __real_getaddrinfo(host, port, hints, found);
    struct addrinfo any = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    int error = __real_getaddrinfo("127.0.0.1", port, &any, found);
    return error ? error : __real_getaddrinfo(second_address, port, &any, &(*found)->ai_next);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void a_name_with_several_servers_is_logged_once(void **state) {
    (void)state;
    const char *one_server[] = {"::1", "127.0.0.1"};
    char address[32];
    (void)snprintf(address, sizeof address, "localhost:%d", server_port(plain));
    for (size_t i = 0; i < 2; i++) {
        second_address = one_server[i];
        assert_works(address, NULL);
    }

    second_address = "127.0.0.2";
    xf_trial *t = rig_open(&r, address, NULL);
    xf_trial_set(t, KEY("k"), &r.old);
    xf_expect_renew(t, xf_trial_lease(t, KEY("k"), 1), XFETCH_LEASE_LOST, "a second connection");
    assert_int_equal(r.hooks.log_lines, 1);
    assert_true(hooks_logged(&r.hooks, "several addresses"));
    rig_close(&r);
    second_address = NULL;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_login_opens_a_server_that_wants_one),
        cmocka_unit_test(a_server_that_wants_no_login_is_not_sent_the_password),
        cmocka_unit_test(tls_checks_the_servers_certificate),
        cmocka_unit_test(tls_presents_the_clients_certificate),
        cmocka_unit_test(a_name_with_several_servers_is_logged_once)};
#ifdef WITHOUT_TLS
    cmocka_set_skip_filter("tls_*");
#endif
    return cmocka_run_group_tests(tests, start_plain, stop_plain);
}

/* TLS: what is checked, pinning, files that change, Sentinel and Cluster. */
#include "redis/own_server.h"
#include "support/certificate.h"

#include <unistd.h>

/* Starts a server that speaks TLS on its second port, and returns its certificate. */
static test_certificate serve_tls(const char *hosts, const char *needs_client_certificate) {
    server = server_start(SERVER_REDIS, NULL);
    test_certificate own = certificate_make(server_directory(server), "server", hosts);
    assert_string_equal(server_command(server,
                                       "CONFIG SET tls-cert-file %s tls-key-file %s "
                                       "tls-ca-cert-file %s tls-auth-clients %s tls-port %d",
                                       own.path, own.path, own.path, needs_client_certificate,
                                       server_second_port(server)),
                        "+OK\r\n");
    return own;
}

static client *open_tls(const char *host, xfetch_redis_options options) {
    return client_open(&options, "rediss://%s:%d", host, server_second_port(server));
}

static void tls_checks_the_host_name_and_the_authority(void **state) {
    (void)state;
    test_certificate own = serve_tls("DNS:localhost", "no");
    test_certificate other = certificate_make(server_directory(server), "other", "DNS:localhost");
    xfetch_redis_options options = patient_options();
    options.tls_ca_file = own.path;
    assert_works(open_tls("localhost", options));
    assert_logged_once(open_tls("127.0.0.1", options), "IP address mismatch");
    options.tls_server_name = "localhost";
    assert_works(open_tls("127.0.0.1", options));
    options.tls_server_name = "elsewhere.invalid";
    assert_logged_once(open_tls("localhost", options), "ostname mismatch");
    options.tls_server_name = NULL;
    options.tls_ca_file = other.path;
    assert_logged_once(open_tls("localhost", options), "certificate is refused");
}

static void tls_carries_large_values_and_outlives_a_cut(void **state) {
    (void)state;
    test_certificate own = serve_tls("IP:127.0.0.1", "yes");
    xfetch_redis_options options = patient_options();
    options.tls_ca_file = own.path;
    client *anonymous = open_tls("127.0.0.1", options);
    assert_int_equal(xfetch_invalidate(anonymous->cache, "k", 1), XFETCH_BACKEND_FAILED);
    assert_int_equal(anonymous->hooks.log_lines, 1);
    client_close(anonymous);

    options.tls_cert_file = own.path;
    client *user = open_tls("127.0.0.1", options);
    static char large[8 << 20];
    for (size_t i = 0; i < sizeof large; i += 251)
        large[i] = (char)i;
    for (int cuts = 0; cuts < 2; cuts++) {
        xfetch_value value;
        assert_int_equal(xfetch_set(user->cache, "l", 1, NULL, large, sizeof large), XFETCH_OK);
        assert_int_equal(xfetch_peek(user->cache, "l", 1, &value), XFETCH_OK);
        assert_true(value.size == sizeof large && memcmp(value.data, large, sizeof large) == 0);
        xfetch_release(&value);
        assert_string_equal(server_command(server, "CLIENT KILL TYPE normal"), ":1\r\n");
    }
    assert_works(user);
}

static void pinned_certificate_needs_no_authority_and_no_name(void **state) {
    (void)state;
    test_certificate own = serve_tls("DNS:elsewhere.invalid", "no");
    test_certificate other = certificate_make(server_directory(server), "other", "IP:127.0.0.1");
    xfetch_redis_options options = patient_options();
    options.tls_pinned_file = own.path;
    assert_works(open_tls("127.0.0.1", options));
    options.tls_pinned_file = other.path;
    assert_logged_once(open_tls("127.0.0.1", options), "not in tls_pinned_file");
}

static void replaced_files_serve_the_next_connection_unless_they_are_broken(void **state) {
    (void)state;
    test_certificate own = serve_tls("IP:127.0.0.1", "yes");
    xfetch_redis_options options = patient_options();
    options.tls_ca_file = options.tls_cert_file = own.path;
    client *user = open_tls("127.0.0.1", options);
    assert_true(client_caches(user, "first"));

    test_certificate next = certificate_make(server_directory(server), "next", "IP:127.0.0.1");
    expect_ok(server_command(server,
                             "CONFIG SET tls-cert-file %s tls-key-file %s tls-ca-cert-file %s",
                             next.path, next.path, next.path));
    assert_int_equal(rename(next.path, own.path), 0);
    assert_string_equal(server_command(server, "CLIENT KILL TYPE normal"), ":1\r\n");
    assert_true(client_caches(user, "second"));
    assert_string_equal(user->hooks.log, "");

    assert_int_equal(truncate(own.path, 100), 0);
    assert_string_equal(server_command(server, "CLIENT KILL TYPE normal"), ":1\r\n");
    assert_true(client_caches(user, "third"));
    assert_int_equal(client_logged(user, "old certificates stay in use"), 1);
    client_close(user);
}

#define TLS_ARGUMENTS(own)                                                                         \
    "--tls-port", "{port2}", "--tls-cert-file", (own).path, "--tls-key-file", (own).path,          \
        "--tls-ca-cert-file", (own).path

static xfetch_redis_options options_for(const test_certificate *own) {
    xfetch_redis_options options = patient_options();
    options.tls_ca_file = options.tls_cert_file = own->path;
    return options;
}

static void tls_covers_the_sentinel_and_the_master_that_it_names(void **state) {
    (void)state;
    test_certificate own = serve_tls("DNS:localhost", "yes");
    test_server *sentinel =
        server_start(SERVER_SENTINEL, ARGUMENTS(TLS_ARGUMENTS(own), "--tls-replication", "yes"));
    server_command(sentinel, "SENTINEL MONITOR main 127.0.0.1 %d 1", server_second_port(server));
    xfetch_redis_options options = options_for(&own);
    int port = server_second_port(sentinel);
    assert_works(client_open(&options, "rediss+sentinel://localhost:%d/main", port));
    assert_logged_once(client_open(&options, "rediss+sentinel://127.0.0.1:%d/main", port),
                       "IP address mismatch");
    options.tls_server_name = "localhost";
    assert_works(client_open(&options, "rediss+sentinel://127.0.0.1:%d/main", port));
    server_stop(sentinel);
}

/* The client trusts both certificates, but the master's has neither its address nor our name. */
static void node_that_is_named_by_address_needs_that_or_the_urls_name(void **state) {
    (void)state;
    test_certificate master = serve_tls("DNS:elsewhere.invalid", "no");
    test_certificate own = certificate_make(server_directory(server), "own", "DNS:localhost");
    test_server *sentinel = server_start(SERVER_SENTINEL, ARGUMENTS(TLS_ARGUMENTS(own)));
    server_command(sentinel, "SENTINEL MONITOR main 127.0.0.1 %d 1", server_second_port(server));
    FILE *from = fopen(master.path, "re"), *to = fopen(own.path, "ae");
    assert_true(from && to);
    for (int byte; (byte = getc(from)) != EOF;)
        putc(byte, to);
    fclose(from);
    fclose(to);
    xfetch_redis_options options = options_for(&own);
    assert_logged_once(
        client_open(&options, "rediss+sentinel://localhost:%d/main", server_second_port(sentinel)),
        "IP address mismatch");
    server_stop(sentinel);
}

static void assert_cluster_is_followed(const char *certified, const char *host) {
    /* This one only lends its directory, and its ports for the bus. */
    server = server_start(SERVER_REDIS, NULL);
    server_kill(server);
    test_certificate own = certificate_make(server_directory(server), "node", certified);
    test_server *nodes[2];
    char bus[8];
    for (int i = 0; i < 2; i++) {
        snprintf(bus, sizeof bus, "%d", i ? server_port(server) : server_second_port(server));
        nodes[i] = server_start(SERVER_REDIS,
                                ARGUMENTS(TLS_ARGUMENTS(own), "--tls-cluster", "yes",
                                          "--cluster-enabled", "yes", "--cluster-port", bus));
        server_command(nodes[i], "CLUSTER ADDSLOTSRANGE %d %d", 8192 * i, 8192 * i + 8191);
    }
    server_command(nodes[0], "CLUSTER MEET 127.0.0.1 %d %s", server_second_port(nodes[1]), bus);
    for (int i = 0; i < 2; i++)
        assert_true(server_await(nodes[i], "CLUSTER INFO", "cluster_state:ok"));

    xfetch_redis_options options = options_for(&own);
    for (int i = 0; i < 2; i++) {
        int port = server_second_port(nodes[i]);
        assert_works(client_open(&options, "rediss://%s:%d", host, port));
        assert_works(client_open(&options, "rediss+cluster://%s:%d", host, port));
    }
    server_stop(nodes[0]);
    server_stop(nodes[1]);
}

static void tls_follows_a_cluster_whose_certificates_have_its_addresses(void **state) {
    (void)state;
    assert_cluster_is_followed("IP:127.0.0.1", "127.0.0.1");
}

static void tls_follows_a_cluster_whose_certificates_have_only_the_urls_name(void **state) {
    (void)state;
    assert_cluster_is_followed("DNS:localhost", "localhost");
}

#define TEST(name) cmocka_unit_test_teardown(name, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(tls_checks_the_host_name_and_the_authority),
        TEST(tls_carries_large_values_and_outlives_a_cut),
        TEST(pinned_certificate_needs_no_authority_and_no_name),
        TEST(replaced_files_serve_the_next_connection_unless_they_are_broken),
        TEST(tls_covers_the_sentinel_and_the_master_that_it_names),
        TEST(node_that_is_named_by_address_needs_that_or_the_urls_name),
        TEST(tls_follows_a_cluster_whose_certificates_have_its_addresses),
        TEST(tls_follows_a_cluster_whose_certificates_have_only_the_urls_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The proxy itself, since the other tests here prove nothing unless it does what it says. */
#include "support/proxy.h"

#include "support/fixture.h"
#include "support/server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

enum {
    DELAY_MS = 20
};

static const char request[] = "mn\r\n", reply[] = "MN\r\n";
static test_server *server;
static test_proxy *proxy;

static int set_up(void **state) {
    (void)state;
    server = server_start(SERVER_MEMCACHED, NULL);
    proxy = proxy_start(server_port(server), (proxy_delay){.ms = DELAY_MS, .uneven_ms = 5});
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    proxy_stop(proxy);
    server_stop(server);
    return 0;
}

static int dial(void) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)proxy_port(proxy)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    uint64_t before = proxy_count(proxy).connections;
    int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(client, (struct sockaddr *)&address, sizeof address), 0);
    AWAIT(proxy_count(proxy).connections > before);
    return client;
}

static void ask(int client) {
    assert_int_equal(send(client, request, strlen(request), MSG_NOSIGNAL), strlen(request));
}

static bool answered(int client) {
    char text[sizeof reply] = "";
    return recv(client, text, strlen(reply), MSG_WAITALL) > 0 && strcmp(text, reply) == 0;
}

static void requests_in_a_row_each_take_a_round_trip(void **state) {
    (void)state;
    int client = dial();
    uint64_t start_ns = real_ns();
    for (int i = 0; i < 3; i++) {
        ask(client);
        assert_true(answered(client));
    }
    assert_true(real_ns() - start_ns >= MS * 3 * DELAY_MS);
    proxy_counts counts = proxy_count(proxy);
    assert_int_equal(counts.round_trips, 3);
    assert_int_equal(counts.bytes_to_server, 3 * strlen(request));
    assert_int_equal(counts.bytes_to_client, 3 * strlen(reply));
    close(client);
    AWAIT(proxy_count(proxy).open_connections == 0);
}

static void a_stalled_connection_waits_while_others_go_on(void **state) {
    (void)state;
    int stalled = dial(), other = dial();
    proxy_stall(proxy, 0);
    ask(stalled);
    for (int i = 0; i < 2; i++) {
        ask(other);
        assert_true(answered(other));
    }
    assert_int_equal(poll(&(struct pollfd){stalled, POLLIN, 0}, 1, 0), 0);
    proxy_resume(proxy);
    assert_true(answered(stalled));
    close(stalled);
    close(other);
}

static void cutting_all_lasts_until_the_proxy_resumes(void **state) {
    (void)state;
    int before = dial();
    proxy_cut(proxy, PROXY_ALL);
    int during = dial();
    proxy_resume(proxy);
    int after = dial();
    ask(after);
    assert_true(answered(after));
    assert_false(answered(before));
    assert_false(answered(during));
    close(before);
    close(during);
    close(after);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(requests_in_a_row_each_take_a_round_trip, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_stalled_connection_waits_while_others_go_on, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(cutting_all_lasts_until_the_proxy_resumes, set_up,
                                        tear_down)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

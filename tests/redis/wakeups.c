/* Wake-ups: when the backend promises one, that it comes, and what it costs the server. */
#include "redis/listener.h"
#include "redis/own_server.h"
#include "support/proxy.h"

/* Asks for a key that is held, as a waiter does. Returns whether a wake-up was promised. */
static bool is_watched(listener *waiter, const char *key) {
    xfetch_operation acquire = {.kind = XFETCH_OP_ACQUIRE, .lease = lease_on(key, 2)};
    waiter->backend->methods->perform(waiter->backend, &(xfetch_operation *){&acquire}, 1);
    waiter->backend->methods->watch(waiter->backend, key, strlen(key));
    return acquire.lease.answer == XFETCH_LEASE_HELD && acquire.watched;
}

static client *hold(const char *login, xfetch_lease *lease) {
    client *holder = client_open(NULL, "redis://%s127.0.0.1:%d", login, server_port(server));
    assert_int_equal(client_acquire(holder, lease), XFETCH_LEASE_OK);
    return holder;
}

static listener *open_waiter(const char *url) {
    xfetch_redis_options options = patient_options();
    options.notices = 0;
    return listener_open(&options, url);
}

static void promise_waits_for_the_subscription_and_ends_with_it(void **state) {
    (void)state;
    xfetch_lease lease = lease_on("k", 1);
    client *holder = hold("", &lease);
    assert_true(client_caches(holder, "uncontended"));
    assert_int_equal(calls_of(server, "publish"), 0);

    listener *waiter = open_waiter(server_address(server));
    assert_false(is_watched(waiter, "k"));
    AWAIT(waiter->wakes_for_all == 1);
    assert_true(is_watched(waiter, "k"));
    server_command(server, "CLIENT KILL TYPE pubsub");
    AWAIT(waiter->wakes_for_all == 3);
    assert_true(is_watched(waiter, "k"));
    assert_int_equal(client_commit(holder, &lease), XFETCH_LEASE_OK);
    AWAIT(listener_heard(waiter, "k"));

    assert_int_equal(client_acquire(holder, &lease), XFETCH_LEASE_OK);
    expect_ok(server_command(server, "ACL SETUSER default -subscribe"));
    server_command(server, "CLIENT KILL TYPE pubsub");
    AWAIT(waiter->wakes_for_all == 4);
    assert_false(is_watched(waiter, "k"));
    listener_close(waiter);
    client_close(holder);
}

static void nothing_is_promised_where_the_release_cannot_be_published(void **state) {
    (void)state;
    expect_ok(server_command(server, "ACL SETUSER ann on >pw ~* &* +@all -publish"));
    xfetch_lease anns = lease_on("ann's", 1), full = lease_on("full", 1), other = lease_on("k", 1);
    client *mute = hold("ann:pw@", &anns), *holder = hold("", &other);
    assert_int_equal(client_acquire(holder, &full), XFETCH_LEASE_OK);
    listener *waiter = open_waiter(server_address(server));
    AWAIT(is_watched(waiter, "k"));
    assert_false(is_watched(waiter, "ann's"));
    expect_ok(server_command(server, "CONFIG SET maxmemory 1"));
    assert_false(is_watched(waiter, "full"));
    listener_close(waiter);
    assert_int_equal(xfetch_invalidate(holder->cache, "k", 1), XFETCH_OK);
    expect_ok(server_command(server, "CONFIG SET maxmemory 0"));
    assert_waits_by_polling(mute);
    client_close(mute);
    client_close(holder);
}

static void ten_thousand_watches_cost_one_subscription_and_all_are_woken(void **state) {
    (void)state;
    enum {
        KEYS = 10000
    };
    static char keys[KEYS][8];
    static xfetch_lease leases[KEYS], *held[KEYS];
    static xfetch_operation acquires[KEYS], *asked[KEYS];
    for (unsigned i = 0; i < KEYS; i++) {
        snprintf(keys[i], sizeof keys[i], "%u", i);
        leases[i] = lease_on(keys[i], 1);
        held[i] = &leases[i];
        acquires[i] = (xfetch_operation){.kind = XFETCH_OP_ACQUIRE, .lease = lease_on(keys[i], 2)};
        asked[i] = &acquires[i];
    }
    client *holder = hold("", leases);
    holder->backend->methods->acquire(holder->backend, held, KEYS);
    listener *waiter = open_waiter(server_address(server));
    AWAIT(is_watched(waiter, "0"));
    waiter->backend->methods->perform(waiter->backend, asked, KEYS);
    for (unsigned i = 0; i < KEYS; i++) {
        assert_true(acquires[i].watched);
        waiter->backend->methods->watch(waiter->backend, keys[i], strlen(keys[i]));
    }
    holder->backend->methods->commit(holder->backend, held, KEYS);
    AWAIT(waiter->wakes == KEYS);
    assert_int_equal(calls_of(server, "subscribe"), 1);
    assert_string_equal(server_command(server, "DBSIZE"), ":0\r\n");
    listener_close(waiter);
    client_close(holder);
}

/* Nothing is asked of the server meanwhile, so only the listeners' own pings can tell. */
static void silent_subscribers_are_replaced_and_answering_ones_are_kept(void **state) {
    (void)state;
    test_proxy *proxy = proxy_start(server_port(server), (proxy_delay){0});
    listener *kept = listener_open(NULL, server_address(server));
    AWAIT(kept->resets == 1);
    listener *hearer = listener_open(NULL, proxy_redis_url(proxy));
    hearer->backend->methods->watch(hearer->backend, "k", 1);
    AWAIT(hearer->resets == 1 && hearer->wakes_for_all == 1);
    proxy_stall(proxy, PROXY_OPEN);
    AWAIT(hearer->resets == 2 && hearer->wakes_for_all == 3);
    server_command(server, "SET xfetch:written x\r\nPUBLISH xfetch:wake freed");
    AWAIT(listener_heard(hearer, "written") && listener_heard(hearer, "freed") &&
          listener_heard(kept, "written"));
    assert_int_equal(kept->resets, 1);
    listener_close(hearer);
    listener_close(kept);
    proxy_stop(proxy);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_server, stop_server)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(promise_waits_for_the_subscription_and_ends_with_it),
        TEST(nothing_is_promised_where_the_release_cannot_be_published),
        TEST(ten_thousand_watches_cost_one_subscription_and_all_are_woken),
        TEST(silent_subscribers_are_replaced_and_answering_ones_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

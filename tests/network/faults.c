/* Trouble with one connection or one server costs no more than it must. */
#include "network/users.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    BURST = 16,
    BURSTS = 30,
    FREE_CONNECTIONS = 4
};

/* The delay makes a burst's calls overlap, so that each would like a connection of its own. */
static void assert_bursts_hit(const farm *f, xfetch_cache *cache) {
    crowd c = {.cache = cache, .work = hit_once};
    farm_delay(f, 20);
    for (int burst = 0; burst < BURSTS; burst++) {
        crowd_start(&c, BURST);
        crowd_end(&c);
    }
    assert_int_equal(c.count, BURSTS * BURST);
}

/* Returns a connection that the server has accepted and answered, or -1. */
static int try_to_connect(const farm *f) {
    const char *request = f->kind == SERVER_REDIS ? "PING\r\n" : "mn\r\n";
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)server_port(f->servers[0])),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    char reply[64] = "";
    int client = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(client, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(client, request, strlen(request), MSG_NOSIGNAL) > 0 &&
        recv(client, reply, sizeof reply - 1, 0) > 0 && !strstr(reply, "ERR"))
        return client;
    close(client);
    return -1;
}

/* memcached counts its own descriptors as clients, so the test takes all but a few places itself.
 */
static void a_server_at_its_client_limit_goes_on_serving(server_kind kind) {
    const char *limit[] = {kind == SERVER_REDIS ? "--maxclients" : "-c", "64", NULL};
    farm f = farm_start(kind, 1, limit);
    xfetch_cache *cache = farm_open(&f);
    fill(cache, BURST);
    int others[64];
    size_t count = 0;
    for (int client = try_to_connect(&f); client >= 0; client = try_to_connect(&f)) {
        assert_true(count < COUNT(others));
        others[count++] = client;
    }
    for (int i = 1; i < FREE_CONNECTIONS; i++)
        close(others[--count]);

    assert_bursts_hit(&f, cache);
    xfetch_close(cache);
    farm_stop(&f);
}

static void a_process_at_its_descriptor_limit_goes_on_caching(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = farm_open(&f);
    fill(cache, BURST);
    struct rlimit usual, low;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);

    /* With none to spare at first, not even a thread's means of waking can be had. */
    for (rlim_t spare = 0; spare < FREE_CONNECTIONS; spare += FREE_CONNECTIONS - 1) {
        low = (struct rlimit){(rlim_t)lowest_free + spare, usual.rlim_max};
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &low), 0);
        assert_bursts_hit(&f, cache);
    }
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    xfetch_close(cache);
    farm_stop(&f);
}

/* The timeout allows one round trip and not two. Calls that first wait for a connection to open
 * take longer, but the server is never silent for that long. */
static void hits_on_a_slow_server_do_not_time_out(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.timeout_ms = 1700;
    crowd c = {.cache = farm_open(&f), .work = hit_once};
    fill(c.cache, MOST_THREADS);
    farm_delay(&f, 900);
    proxy_cut(f.proxies[0], PROXY_OPEN);
    crowd_start(&c, MOST_THREADS);
    crowd_end(&c);
    assert_in_range(c.longest_ms, 0, 3 * f.timeout_ms);
    assert_int_equal(c.count, MOST_THREADS);
    xfetch_close(c.cache);
    farm_stop(&f);
}

/* The burst asks for more connections. They time out while the first is idle. */
static void connections_that_hang_as_they_open_fail_no_call(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.direct = true;
    xfetch_cache *filler = farm_open(&f);
    fill(filler, BURST);
    xfetch_close(filler);
    f.direct = false;
    f.timeout_ms = 2000;
    crowd c = {.cache = farm_open(&f), .work = hit_once};
    assert_true(is_cached(c.cache, 0));
    farm_delay(&f, 100);
    proxy_stall(f.proxies[0], PROXY_LATER);
    for (int burst = 0; burst < 2; burst++) {
        crowd_start(&c, BURST);
        crowd_end(&c);
        nap_ms(burst == 0 ? f.timeout_ms + 200 : 0);
    }
    assert_true(proxy_count(f.proxies[0]).connections > 1);
    assert_int_equal(c.count, 2 * BURST);
    xfetch_close(c.cache);
    farm_stop(&f);
}

static void a_slow_server_does_not_delay_an_event_loops_hits_on_others(server_kind kind) {
    const size_t count = 200;
    farm f = farm_start(kind, 4, NULL);
    xfetch_cache *cache = farm_open(&f);
    event_loop loop = loop_open(cache);
    fill(cache, count);

    size_t elsewhere = 0;
    proxy_stall(f.proxies[3], PROXY_ALL);
    for (size_t number = 0; number < count; number++) {
        elsewhere += farm_owner(&f, key_of(number).text) != 3;
        loop_get(&loop, number, NULL, NULL);
    }
    assert_in_range(elsewhere, 1, count - 1);
    LOOP_UNTIL(&loop, loop.statuses[XFETCH_OK] >= elsewhere);
    assert_int_equal(loop.pending, count - elsewhere);
    proxy_resume(f.proxies[3]);
    LOOP_UNTIL(&loop, loop.statuses[XFETCH_OK] == count);
    assert_int_equal(loop.computed, 0);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    farm_stop(&f);
}

static void a_batch_waits_once_for_all_its_frozen_servers(server_kind kind) {
    const size_t count = 100;
    farm f = farm_start(kind, 5, NULL);
    f.timeout_ms = 2000;
    xfetch_cache *cache = farm_open(&f);
    fill(cache, count);
    size_t unreachable = 0;
    for (size_t number = 0; number < count; number++)
        unreachable += farm_owner(&f, key_of(number).text) >= 2;
    for (size_t i = 2; i < f.size; i++)
        proxy_stall(f.proxies[i], PROXY_ALL);

    atomic_size_t computed = 0;
    uint64_t start_ns = real_ns();
    assert_int_equal(get_range(cache, 0, count, NULL, compute_many, &computed), count);
    assert_in_range(ms_since(start_ns), f.timeout_ms / 2, 2 * f.timeout_ms - 1);
    assert_int_equal(computed, unreachable);
    xfetch_close(cache);
    farm_stop(&f);
}

int main(int argc, char **argv) {
    const trial trials[] = {FOR_BOTH(a_server_at_its_client_limit_goes_on_serving),
                            FOR_BOTH(a_process_at_its_descriptor_limit_goes_on_caching),
                            FOR_BOTH(hits_on_a_slow_server_do_not_time_out),
                            FOR_BOTH(connections_that_hang_as_they_open_fail_no_call),
                            FOR_BOTH(a_slow_server_does_not_delay_an_event_loops_hits_on_others),
                            FOR_BOTH(a_batch_waits_once_for_all_its_frozen_servers)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}

/* A live holder on a healthy server keeps its keys, whatever the load, the delay or the other
 * servers do. A rival with a cache of its own tries for them all the while. */
#include "network/users.h"

#include <stdlib.h>

enum {
    HOLD_MS = 5 * LEASE_MS / 2,
    DEFAULT_TIMEOUT_MS = 1000
};

static int count_theft(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)jobs;
    *(size_t *)arg += count;
    return 1;
}

/* Tries for the listed keys, for several leases on end. */
static void assert_keys_stay_held(const farm *f, const size_t *numbers, size_t count) {
    xfetch_item items[64];
    key keys[COUNT(items)];
    assert_in_range(count, 1, COUNT(items));
    xfetch_cache *rival = farm_open(f);
    xfetch_policy policy = lasting_policy();
    policy.wait_ms = 0;
    size_t stolen = 0;
    for (uint64_t start_ns = real_ns(); ms_since(start_ns) < HOLD_MS; nap_ms(50)) {
        for (size_t i = 0; i < count; i++) {
            keys[i] = key_of(numbers[i]);
            items[i] = (xfetch_item){.key = keys[i].text, .key_size = keys[i].size};
        }
        xfetch_get_many(rival, items, count, &policy, count_theft, &stolen);
        assert_int_equal(stolen, 0);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(items[i].status, XFETCH_BUSY);
    }
    xfetch_close(rival);
}

/* The same for a sample of a holder's keys, from a patient rival. */
static void assert_holder_keeps_its_keys(farm f, const holder *h) {
    size_t numbers[20];
    size_t count = h->count < COUNT(numbers) ? h->count : COUNT(numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = h->first + i * h->count / count;
    f.timeout_ms = PATIENCE_MS;
    f.direct = f.size == 1;
    assert_keys_stay_held(&f, numbers, count);
}

static void a_large_batch_keeps_all_its_keys(server_kind kind) {
    farm f = farm_start(kind, kind == SERVER_REDIS ? 1 : 8, NULL);
    holder h = {.cache = farm_open(&f), .count = 10000};
    farm_delay(&f, 50);
    holder_start(&h);
    assert_holder_keeps_its_keys(f, &h);
    holder_end(&h);
    assert_true(is_cached(h.cache, 0) && is_cached(h.cache, h.count - 1));
    xfetch_close(h.cache);
    farm_stop(&f);
}

static void read_until_the_end(crowd *c, size_t index) {
    while (!c->ending)
        c->count += is_cached(c->cache, index);
}

static void renewals_do_not_queue_behind_reads(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    crowd readers = {.cache = farm_open(&f), .work = read_until_the_end};
    holder h = {.cache = readers.cache, .first = MOST_THREADS, .count = 20};
    fill(readers.cache, MOST_THREADS);
    farm_delay(&f, 200);
    holder_start(&h);
    crowd_start(&readers, MOST_THREADS);
    assert_holder_keeps_its_keys(f, &h);
    crowd_end(&readers);
    holder_end(&h);
    assert_true(readers.count >= MOST_THREADS);
    xfetch_close(h.cache);
    farm_stop(&f);
}

/* As when a firewall forgets them: new connections work, and the old ones never answer. */
static void leases_outlast_connections_that_go_silent(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.timeout_ms = DEFAULT_TIMEOUT_MS;
    holder h = {.cache = farm_open(&f), .count = 20};
    farm_delay(&f, 5);
    holder_start(&h);
    uint64_t acquired_bytes = proxy_count(f.proxies[0]).bytes_to_server;
    AWAIT(proxy_count(f.proxies[0]).bytes_to_server > acquired_bytes);
    nap_ms(LEASE_MS / 2);
    proxy_stall(f.proxies[0], PROXY_OPEN);
    assert_holder_keeps_its_keys(f, &h);
    proxy_cut(f.proxies[0], PROXY_OPEN);
    holder_end(&h);
    xfetch_close(h.cache);
    farm_stop(&f);
}

/* A connection that the holder already has still works. */
static void leases_outlast_a_connection_that_hangs_as_it_opens(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.timeout_ms = (uint64_t)2 * LEASE_MS;
    holder h = {.cache = farm_open(&f), .count = 1};
    assert_false(is_cached(h.cache, 0));
    proxy_stall(f.proxies[0], PROXY_LATER);
    holder_start(&h);
    assert_holder_keeps_its_keys(f, &h);
    holder_end(&h);
    assert_int_equal(counters_of(h.cache).backend_errors, 0);
    xfetch_close(h.cache);
    farm_stop(&f);
}

/* The pool's one connection is stalled under a blocking read. That of the renewals would answer. */
static void reads_wait_for_the_pool_and_leave_the_renewals_connection_alone(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.pool_size = 1;
    holder h = {.cache = farm_open(&f), .first = 2, .count = 1};
    crowd reader = {.cache = h.cache, .work = hit_once};
    event_loop loop = loop_open(h.cache);
    assert_int_equal(xfetch_set(h.cache, "k0", 2, NULL, "k0", 2), XFETCH_OK);
    assert_int_equal(xfetch_set(h.cache, "k1", 2, NULL, "k1", 2), XFETCH_OK);
    holder_start(&h);
    AWAIT(proxy_count(f.proxies[0]).open_connections == 2);
    nap_ms(LEASE_MS / 2);
    proxy_stall(f.proxies[0], 0);
    crowd_start(&reader, 1);
    nap_ms(LEASE_MS / 4);
    loop_get(&loop, 1, NULL, NULL);
    assert_holder_keeps_its_keys(f, &h);
    loop_turn(&loop);
    assert_int_equal(loop.pending, 1);

    proxy_resume(f.proxies[0]);
    LOOP_UNTIL(&loop, loop.statuses[XFETCH_OK] == 1);
    crowd_end(&reader);
    holder_end(&h);
    assert_int_equal(reader.count, 1);
    xfetch_async_close(loop.async);
    xfetch_close(h.cache);
    farm_stop(&f);
}

static void frozen_servers_cost_no_lease_on_the_others(server_kind kind) {
    farm f = farm_start(kind, 4, NULL);
    f.timeout_ms = (uint64_t)2 * LEASE_MS;
    holder h = {.cache = farm_open(&f), .count = 40};
    holder_start(&h);
    size_t healthy[40], count = 0;
    for (size_t number = 0; number < h.count; number++)
        if (farm_owner(&f, key_of(number).text) < 2)
            healthy[count++] = number;

    for (size_t i = 2; i < f.size; i++)
        proxy_stall(f.proxies[i], PROXY_ALL);
    assert_keys_stay_held(&f, healthy, count);
    for (size_t i = 2; i < f.size; i++)
        proxy_resume(f.proxies[i]);
    holder_end(&h);
    xfetch_close(h.cache);
    farm_stop(&f);
}

static void renewals_do_not_move_the_old_values(server_kind kind) {
    const size_t size = 900000;
    farm f = farm_start(kind, 1, NULL);
    holder h = {.cache = farm_open(&f), .count = 10};
    xfetch_policy stale = lasting_policy();
    stale.stale_if_error_ms = PATIENCE_MS;
    char *old = calloc(1, size);
    for (size_t number = 0; number < h.count; number++) {
        key name = key_of(number);
        assert_int_equal(xfetch_set(h.cache, name.text, name.size, &stale, old, size), XFETCH_OK);
        assert_int_equal(xfetch_expire(h.cache, name.text, name.size), XFETCH_OK);
    }
    free(old);

    holder_start(&h);
    proxy_counts before = proxy_count(f.proxies[0]);
    assert_holder_keeps_its_keys(f, &h);
    proxy_counts after = proxy_count(f.proxies[0]);
    assert_in_range(after.bytes_to_server - before.bytes_to_server, 1, size / 10);
    assert_in_range(after.bytes_to_client - before.bytes_to_client, 1, size / 10);
    holder_end(&h);
    assert_true(is_cached(h.cache, 0));
    xfetch_close(h.cache);
    farm_stop(&f);
}

static void a_lease_that_ran_out_is_counted_and_logged(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    log_watch lapses = {.words = "lease ran out"};
    watch_log(&f, &lapses);
    holder h = {.cache = farm_open(&f), .count = 1};
    holder_start(&h);
    proxy_stall(f.proxies[0], PROXY_ALL);
    f.direct = true;
    xfetch_cache *rival = farm_open(&f);
    fill(rival, 1);

    proxy_resume(f.proxies[0]);
    holder_end(&h);
    assert_int_equal(counters_of(h.cache).leases_lost, 1);
    assert_int_equal(lapses.count, 1);
    xfetch_close(rival);
    xfetch_close(h.cache);
    farm_stop(&f);
}

int main(int argc, char **argv) {
    const trial trials[] = {
        FOR_BOTH(a_large_batch_keeps_all_its_keys),
        FOR_BOTH(renewals_do_not_queue_behind_reads),
        FOR_BOTH(leases_outlast_connections_that_go_silent),
        FOR_BOTH(leases_outlast_a_connection_that_hangs_as_it_opens),
        FOR_BOTH(reads_wait_for_the_pool_and_leave_the_renewals_connection_alone),
        FOR_BOTH(frozen_servers_cost_no_lease_on_the_others),
        FOR_BOTH(renewals_do_not_move_the_old_values),
        FOR_BOTH(a_lease_that_ran_out_is_counted_and_logged)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}

/* Many keys that processes wait for at once: each is computed once, the server is asked little, and
 * nobody is kept waiting by the savings. With "full", the sizes are those that take too long for
 * CI.
 *
 * A bound on time here is many times what it takes, and a fraction of what a slow poll would. */
#include "fleet/herd.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HOLDER,
    WAITER,
    CROWD = 10000,
    COUNTED_MS = 2000
};

static bool full;

/* The first member is near the server. The others' commands are counted. */
static herd *start(site *place, size_t waiters) {
    place->region_bytes = 32 << 20;
    herd *h = herd_new();
    herd_add(h, 1, place, (xfetch_config)XFETCH_CONFIG_INIT);
    if (place->server && waiters > 0)
        site_delay(place, (proxy_delay){.ms = 1});
    herd_add(h, waiters, place, (xfetch_config)XFETCH_CONFIG_INIT);
    return h;
}

static size_t computed_in_all(const herd *h) {
    size_t sum = 0;
    for (size_t i = 0; i < h->demand_count; i++)
        sum += h->demands[i].computed;
    return sum;
}

/* On a machine that stalls for seconds a lease may lapse, which its holder counts. Waiters that see
 * it change hands may then all recompute. */
static void finish(herd *h, size_t computed) {
    uint64_t errors = 0, lapsed = 0;
    for (size_t i = 0; i < h->demand_count; i++)
        h->demands[i].released = h->demands[i].count;
    for (size_t i = 0; i < h->demand_count; i++)
        if (h->pids[h->demands[i].member])
            herd_finish(&h->demands[i]);
    for (size_t member = 0; member < h->size; member++) {
        xfetch_counters counters =
            h->pids[member] ? herd_counters(h, member) : (xfetch_counters){0};
        errors += counters.backend_errors;
        lapsed += counters.leases_lost;
    }
    if (errors + lapsed > 0)
        printf("%ju backend errors, %ju leases lapsed\n", (uintmax_t)errors, (uintmax_t)lapsed);
    assert_in_range(computed_in_all(h), computed, computed + (full ? 0 : lapsed * h->size));
    assert_int_equal(errors, 0);
    herd_end(h);
}

/* ---- One recompute ---- */

static void assert_racers_compute_each_key_once(site *place, herd_way way, size_t keys) {
    if (full)
        place->timeout_ms = 1000; /* the default */
    herd *h = start(place, 0);
    herd_add(h, full ? 15 : 5, place, (xfetch_config)XFETCH_CONFIG_INIT);
    for (size_t member = 0; member < h->size; member++)
        herd_ask(h, member, (demand){way, 0, keys, .held = true});
    AWAIT(computed_in_all(h) >= keys);
    nap_ms(full ? 4000 : LEASE_MS + 500);
    finish(h, keys);
}

static void processes_that_ask_for_one_batch_compute_it_once(site *place) {
    assert_racers_compute_each_key_once(place, AS_A_BATCH, full ? CROWD : 2000);
}

static void event_loops_that_ask_for_the_same_keys_compute_each_once(site *place) {
    assert_racers_compute_each_key_once(place, ON_A_LOOP, full ? 3000 : 300);
}

static void threads_that_ask_for_the_same_keys_compute_each_once(site *place) {
    assert_racers_compute_each_key_once(place, ON_THREADS, full ? 200 : 30);
}

static long lease_ms_of(const site *place, size_t key) {
    const char *reply = server_command(place->server, "HGET xfetch:k%07zu lease_ms", key);
    return strtol(reply + strcspn(reply, "\n"), NULL, 10);
}

/* The first of separate calls is lengthened when it is renewed. */
static void a_lease_is_longer_for_each_that_its_process_holds(site *place) {
    const size_t keys = 200;
    herd *h = start(place, 0);
    for (herd_way way = AS_A_BATCH; way <= ON_THREADS; way++) {
        demand *held = herd_hold(h, HOLDER, way, way * keys, keys);
        for (size_t key = held->first; key < held->first + keys; key++)
            AWAIT(lease_ms_of(place, key) >= (long)(LEASE_MS + keys));
        herd_finish(held);
    }
    /* The estimate of the round trip has to fall too. */
    size_t computed = 3 * keys;
    for (bool is_short = false; !is_short; computed++) {
        assert_true(computed < 4 * keys);
        demand *held = herd_hold(h, HOLDER, ON_THREADS, computed, 1);
        is_short = lease_ms_of(place, computed) < (long)(LEASE_MS + keys);
        herd_finish(held);
    }
    finish(h, computed);
}

/* ---- Commands ---- */

/* Of each waiting process, in a second. */
static uint64_t rate_of_commands(const herd *h, const site *place, demand *trickle) {
    uint64_t start_ns = real_ns(), before = proxy_count(place->proxy).commands;
    for (size_t ms = 0; ms < COUNTED_MS; ms += 10, nap_ms(10))
        if (trickle)
            trickle->released = trickle->count * ms / COUNTED_MS / 10;
    uint64_t sent = proxy_count(place->proxy).commands - before;
    uint64_t rate = sent * 1000 * MS / (real_ns() - start_ns) / (h->size - 1);
    if (full)
        printf("%ju commands a second from each process\n", (uintmax_t)rate);
    return rate;
}

static void assert_waiting_costs(site *place, size_t waiters, herd_way way, size_t keys,
                                 uint64_t with_wake_ups, uint64_t without) {
    herd *h = start(place, waiters);
    herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
    for (size_t member = WAITER; member < h->size; member++)
        herd_wait(h, member, way, 0, keys);
    /* The first polls come before the subscription, and before the crowd has its size. */
    uint64_t most = place->kind == SERVER_REDIS ? with_wake_ups : without;
    nap_ms(1000);
    for (int tries = 1; rate_of_commands(h, place, NULL) >= most; tries++)
        assert_true(tries < 3);
    finish(h, keys);
}

static void waiting_for_one_key_costs_little(site *place) {
    assert_waiting_costs(place, 1, ON_THREADS, 1, 5, 60);
}

static void waiting_for_a_batch_costs_little(site *place) {
    assert_waiting_costs(place, full ? 19 : 3, AS_A_BATCH, 100, 150, 200);
}

static void waiting_for_a_large_batch_costs_no_more(site *place) {
    assert_waiting_costs(place, full ? 15 : 1, AS_A_BATCH, full ? CROWD : 2000, 400, 400);
}

static void what_an_event_loop_sends_is_bounded(site *place) {
    assert_waiting_costs(place, full ? 4 : 1, ON_A_LOOP, full ? CROWD : 2000, 1000, 3500);
}

static void what_threads_send_is_bounded(site *place) {
    assert_waiting_costs(place, full ? 4 : 1, ON_THREADS, full ? 3000 : 200, 1000, 3500);
}

/* Without wake-ups each result is news, after which the other keys are worth a look. */
static void results_that_trickle_in_start_a_bounded_number_of_rounds(site *place) {
    const size_t keys = 2000;
    herd *h = start(place, 1);
    demand *held = herd_hold(h, HOLDER, ON_A_LOOP, 0, keys);
    herd_wait(h, WAITER, AS_A_BATCH, 0, keys);
    nap_ms(1000);
    assert_in_range(rate_of_commands(h, place, held), 1,
                    place->kind == SERVER_REDIS ? 2000 : 23000);
    finish(h, keys);
}

/* ---- Delay ---- */

/* A Redis that is starved of CPU cannot renew so many leases, and its wake-ups leave less to show.
 */
static size_t crowd_size(const site *place) {
    return full || place->kind == SERVER_MEMCACHED ? CROWD : CROWD / 10;
}

static uint64_t ms_between(uint64_t from_ns, uint64_t to_ns) {
    uint64_t ms = to_ns > from_ns ? (to_ns - from_ns) / MS : 0;
    if (full)
        printf("%ju ms\n", (uintmax_t)ms);
    return ms;
}

static uint64_t delay_ms(demand *held, demand *waiting) {
    uint64_t released_ns = herd_finish(held)->ended_ns;
    return ms_between(released_ns, herd_finish(waiting)->ended_ns);
}

static void assert_all_are_answered_soon(site *place, herd_way way) {
    const size_t keys = crowd_size(place);
    herd *h = start(place, 1);
    demand *held = herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
    demand *waiting = herd_wait(h, WAITER, way, 0, keys);
    nap_ms(500);
    assert_in_range(delay_ms(held, waiting), 0, 6000);
    finish(h, keys);
}

static void a_large_batch_is_answered_soon_after_its_recompute(site *place) {
    assert_all_are_answered_soon(place, AS_A_BATCH);
}

static void a_crowd_is_answered_soon_after_its_recompute(site *place) {
    assert_all_are_answered_soon(place, ON_A_LOOP);
}

static void a_crowd_does_not_slow_those_who_come_before_or_after_it(site *place) {
    enum {
        EACH = 5
    };
    const size_t keys = crowd_size(place);
    herd *h = start(place, 1);
    demand *held[2 * EACH], *waiting[2 * EACH];
    for (size_t i = 0; i < COUNT(held); i++) {
        if (i == EACH) {
            herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
            herd_wait(h, WAITER, ON_A_LOOP, 0, keys);
        }
        held[i] = herd_hold(h, HOLDER, ON_THREADS, keys + i, 1);
        waiting[i] = herd_wait(h, WAITER, ON_THREADS, keys + i, 1);
    }
    size_t slow[2] = {0};
    for (size_t i = 0; i < COUNT(held); i++) {
        nap_ms(50);
        slow[i / EACH] += delay_ms(held[i], waiting[i]) > 1000;
    }
    assert_true(slow[0] <= EACH / 2 && slow[1] <= EACH / 2);
    finish(h, keys + COUNT(held));
}

/* The second half of a crowd follows, so that the keys between are neither early nor late. */
static void join_half_a_crowd(herd *h, herd_way way, size_t keys, size_t half) {
    herd_wait(h, WAITER, way, half * keys / 2, keys / 2);
}

static void a_key_that_ends_alone_amid_a_crowd_is_answered_soon(site *place) {
    const size_t keys = crowd_size(place);
    herd *h = start(place, 1);
    demand *held[5], *waiting[COUNT(held)];
    herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
    join_half_a_crowd(h, ON_A_LOOP, keys, 0);
    for (size_t i = 0; i < COUNT(held); i++) {
        held[i] = herd_hold(h, HOLDER, ON_THREADS, keys + i, 1);
        waiting[i] = herd_wait(h, WAITER, ON_THREADS, keys + i, 1);
    }
    join_half_a_crowd(h, ON_A_LOOP, keys, 1);
    uint64_t sum_ms = 0;
    for (size_t i = 0; i < COUNT(held); i++) {
        nap_ms(500 + 170 * i);
        sum_ms += delay_ms(held[i], waiting[i]);
    }
    assert_in_range(sum_ms / COUNT(held), 0, 1500);
    finish(h, keys + COUNT(held));
}

static void a_holder_that_dies_alone_amid_a_crowd_is_taken_over_soon(site *place) {
    const size_t keys = full ? CROWD : 3000;
    herd *h = start(place, 2);
    herd_hold(h, WAITER + 1, AS_A_BATCH, 0, keys);
    herd_hold(h, HOLDER, ON_THREADS, keys, 1);
    join_half_a_crowd(h, ON_A_LOOP, keys, 0);
    demand *waiting = herd_wait(h, WAITER, ON_THREADS, keys, 1);
    join_half_a_crowd(h, ON_A_LOOP, keys, 1);
    nap_ms(1000);
    herd_kill(h, HOLDER);
    uint64_t killed_ns = real_ns();
    assert_in_range(ms_between(killed_ns, herd_finish(waiting)->began_ns), 0, 3 * LEASE_MS);
    finish(h, keys + 2);
}

static void assert_takeover(site *place, herd_way way, size_t keys) {
    herd *h = start(place, 2);
    herd_hold(h, HOLDER, ON_A_LOOP, 0, keys);
    demand *first = herd_wait(h, WAITER, way, 0, keys);
    demand *second = herd_wait(h, WAITER + 1, way, 0, keys);
    herd_kill(h, HOLDER);
    uint64_t killed_ns = real_ns();
    AWAIT(first->computed + second->computed >= keys);
    assert_in_range(ms_between(killed_ns, real_ns()), 0, 6 * LEASE_MS);
    finish(h, 2 * keys);
}

static void a_batch_takes_over_from_a_dead_holder(site *place) {
    assert_takeover(place, AS_A_BATCH, full ? 3000 : 1000);
}

static void a_crowd_takes_over_from_a_dead_holder(site *place) {
    assert_takeover(place, ON_A_LOOP, 3000);
}

static void a_batch_takes_over_from_one_holder_while_another_goes_on(site *place) {
    const size_t keys = 100;
    herd *h = start(place, 2);
    herd_hold(h, WAITER + 1, AS_A_BATCH, 0, keys);
    herd_hold(h, HOLDER, AS_A_BATCH, keys, keys);
    demand *waiting = herd_wait(h, WAITER, AS_A_BATCH, 0, 2 * keys);
    herd_kill(h, HOLDER);
    uint64_t killed_ns = real_ns();
    AWAIT(waiting->computed == keys);
    assert_in_range(ms_between(killed_ns, real_ns()), 0, 6 * LEASE_MS);
    finish(h, 3 * keys);
}

int main(int argc, char **argv) {
    const trial trials[] = {ON_ALL(processes_that_ask_for_one_batch_compute_it_once),
                            ON_ALL(event_loops_that_ask_for_the_same_keys_compute_each_once),
                            ON_ALL(threads_that_ask_for_the_same_keys_compute_each_once),
                            ON_ALL(a_batch_takes_over_from_one_holder_while_another_goes_on),
                            ON(SERVER_REDIS, a_lease_is_longer_for_each_that_its_process_holds),
                            ON_BOTH(waiting_for_one_key_costs_little),
                            ON_BOTH(waiting_for_a_batch_costs_little),
                            ON_BOTH(waiting_for_a_large_batch_costs_no_more),
                            ON_BOTH(what_an_event_loop_sends_is_bounded),
                            ON_BOTH(what_threads_send_is_bounded),
                            ON_BOTH(results_that_trickle_in_start_a_bounded_number_of_rounds),
                            ON_ALL(a_large_batch_is_answered_soon_after_its_recompute),
                            ON_ALL(a_crowd_is_answered_soon_after_its_recompute),
                            ON_ALL(a_crowd_does_not_slow_those_who_come_before_or_after_it),
                            ON_BOTH(a_key_that_ends_alone_amid_a_crowd_is_answered_soon),
                            ON_BOTH(a_holder_that_dies_alone_amid_a_crowd_is_taken_over_soon),
                            ON_ALL(a_batch_takes_over_from_a_dead_holder),
                            ON_ALL(a_crowd_takes_over_from_a_dead_holder)};
    full = argc > 1 && strcmp(argv[1], "full") == 0;
    const char *part = argc > 1 + full ? argv[1 + full] : NULL;
    return run_so_many_at_once(full ? 1 : 10, trials, COUNT(trials), part);
}

/* Many calls at once share their round trips. The proxy counts the longest chain of them, which a
 * slow machine lengthens little while the delay is long. */
#include "network/users.h"

enum {
    DELAY_MS = 100
};

static uint64_t round_trips(const farm *f) {
    return proxy_count(f->proxies[0]).round_trips;
}

static void invalidate_once(crowd *c, size_t index) {
    (void)index;
    c->count += xfetch_invalidate(c->cache, "k0", 2) == XFETCH_OK;
}

/* Up to three of the round trips open connections. */
static void assert_a_crowd_takes_few_round_trips(server_kind kind, void (*work)(crowd *, size_t)) {
    farm f = farm_start(kind, 1, NULL);
    crowd c = {.cache = farm_open(&f), .work = work};
    fill(c.cache, MOST_THREADS);
    farm_delay(&f, 5 * DELAY_MS);
    uint64_t before = round_trips(&f);
    crowd_start(&c, MOST_THREADS);
    crowd_end(&c);
    assert_int_equal(c.count, MOST_THREADS);
    assert_in_range(round_trips(&f) - before, 1, 6);
    xfetch_close(c.cache);
    farm_stop(&f);
}

static void many_threads_hit_side_by_side(server_kind kind) {
    assert_a_crowd_takes_few_round_trips(kind, hit_once);
}

static void many_threads_invalidate_one_key_side_by_side(server_kind kind) {
    assert_a_crowd_takes_few_round_trips(kind, invalidate_once);
}

static void an_event_loop_hits_side_by_side(server_kind kind) {
    const size_t count = 2000;
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = farm_open(&f);
    event_loop loop = loop_open(cache);
    fill(cache, count);
    farm_delay(&f, DELAY_MS);
    uint64_t before = round_trips(&f);
    for (size_t number = 0; number < count; number++)
        loop_get(&loop, number, NULL, NULL);
    LOOP_UNTIL(&loop, loop.pending == 0);
    assert_int_equal(loop.statuses[XFETCH_OK], count);
    assert_int_equal(loop.computed, 0);
    assert_in_range(round_trips(&f) - before, 1, 20);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    farm_stop(&f);
}

/* The gets wait for a connection to be greeted, so none has left when it is cancelled. */
static void cancelled_gets_are_never_sent(server_kind kind) {
    xfetch_call *calls[2000];
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = farm_open(&f);
    event_loop loop = loop_open(cache);
    proxy_stall(f.proxies[0], PROXY_ALL);
    for (size_t number = 0; number < COUNT(calls); number++)
        loop_get(&loop, number, NULL, &calls[number]);
    LOOP_UNTIL(&loop, proxy_count(f.proxies[0]).connections > 0);
    for (size_t number = 0; number < COUNT(calls); number++)
        xfetch_async_cancel(calls[number]);
    LOOP_UNTIL(&loop, loop.statuses[XFETCH_CANCELLED] == COUNT(calls));

    proxy_resume(f.proxies[0]);
    loop_get(&loop, 0, NULL, NULL);
    LOOP_UNTIL(&loop, loop.statuses[XFETCH_OK] == 1);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    /* A read takes 15 bytes or more. This leaves room for greetings and scripts. */
    assert_in_range(proxy_count(f.proxies[0]).bytes_to_server, 1, 10 * COUNT(calls));
    farm_stop(&f);
}

static void a_batch_asks_its_servers_side_by_side(server_kind kind) {
    const size_t count = 400;
    const unsigned delay_ms = 5 * DELAY_MS;
    farm f = farm_start(kind, kind == SERVER_REDIS ? 8 : 32, NULL);
    xfetch_cache *cache = farm_open(&f);
    fill(cache, count);
    farm_delay(&f, delay_ms);
    atomic_size_t computed = 0;
    uint64_t start_ns = real_ns();
    assert_int_equal(get_range(cache, 0, count, NULL, compute_many, &computed), count);
    assert_in_range(ms_since(start_ns), delay_ms, 4 * delay_ms);
    assert_int_equal(computed, 0);
    xfetch_close(cache);
    farm_stop(&f);
}

static void assert_waiters_delay_neither_hits_nor_their_deadline(server_kind kind, size_t count) {
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = farm_open(&f);
    event_loop loop = loop_open(cache);
    fill(cache, 1);
    f.direct = true;
    holder h = {.cache = farm_open(&f), .first = 1, .count = count};
    holder_start(&h);
    farm_delay(&f, DELAY_MS / 5);

    xfetch_policy policy = lasting_policy();
    policy.wait_ms = 3000;
    uint64_t start_ns = real_ns();
    for (size_t number = h.first; number < h.first + h.count; number++)
        loop_get(&loop, number, &policy, NULL);
    size_t hits = 0;
    for (; loop.pending > 0; hits++) {
        loop_get(&loop, 0, &policy, NULL);
        LOOP_UNTIL(&loop, loop.statuses[XFETCH_OK] > hits);
    }
    assert_int_equal(loop.statuses[XFETCH_TIMEOUT], h.count);
    assert_in_range(ms_since(start_ns), policy.wait_ms, 3 * policy.wait_ms);
    assert_true(hits >= 10); /* of 150, if each took one round trip */

    holder_end(&h);
    xfetch_close(h.cache);
    xfetch_async_close(loop.async);
    xfetch_close(cache);
    farm_stop(&f);
}

static void a_thousand_waiters_delay_nothing(server_kind kind) {
    assert_waiters_delay_neither_hits_nor_their_deadline(kind, 1000);
}

static void ten_thousand_waiters_delay_nothing(server_kind kind) {
    assert_waiters_delay_neither_hits_nor_their_deadline(kind, 10000);
}

/* Four workers that each waited for the server would need 2,000 round trips. */
static void schedules_do_not_wait_for_the_server_in_turn(server_kind kind) {
    const size_t count = 4000;
    farm f = farm_start(kind, 1, NULL);
    xfetch_cache *cache = farm_open(&f);
    xfetch_policy policy = lasting_policy();
    atomic_size_t computed = 0;
    farm_delay(&f, DELAY_MS / 5);
    for (size_t number = 0; number < count; number++) {
        key name = key_of(number);
        assert_int_equal(xfetch_schedule(cache, name.text, name.size, &policy, policy.ttl_ms / 2,
                                         compute, &computed),
                         XFETCH_OK);
    }
    AWAIT(computed == count || round_trips(&f) > count / 10);
    assert_int_equal(computed, count);
    xfetch_close(cache);
    farm_stop(&f);
}

static int compute_with_tags(xfetch_job *const *jobs, size_t count, void *arg) {
    for (const char *tag = "abcde"; *tag; tag++)
        REQUIRE(xfetch_job_tag(jobs[0], tag, 1) == XFETCH_OK);
    return compute_many(jobs, count, arg);
}

static void a_tagged_hit_takes_one_round_trip_once_its_key_is_known(server_kind kind) {
    const uint64_t hits = 5;
    farm f = farm_start(kind, 1, NULL);
    f.config.tags = 1;
    xfetch_cache *cache = farm_open(&f);
    xfetch_policy policy = lasting_policy();
    atomic_size_t computed = 0;
    assert_int_equal(get_range(cache, 0, 1, &policy, compute_with_tags, &computed), 1);
    assert_true(is_cached(cache, 0));
    farm_delay(&f, DELAY_MS);
    uint64_t before = round_trips(&f);
    for (uint64_t i = 0; i < hits; i++)
        assert_int_equal(get_range(cache, 0, 1, &policy, compute_with_tags, &computed), 1);
    assert_int_equal(round_trips(&f) - before, hits);
    assert_int_equal(computed, 1);
    xfetch_close(cache);
    farm_stop(&f);
}

int main(int argc, char **argv) {
    const trial trials[] = {FOR_BOTH(many_threads_hit_side_by_side),
                            FOR_BOTH(many_threads_invalidate_one_key_side_by_side),
                            FOR_BOTH(an_event_loop_hits_side_by_side),
                            FOR_BOTH(cancelled_gets_are_never_sent),
                            FOR_BOTH(a_batch_asks_its_servers_side_by_side),
                            FOR_BOTH(a_tagged_hit_takes_one_round_trip_once_its_key_is_known),
                            FOR_BOTH(a_thousand_waiters_delay_nothing),
                            FOR_BOTH(ten_thousand_waiters_delay_nothing),
                            FOR_BOTH(schedules_do_not_wait_for_the_server_in_turn)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}

/* A write that fails in an outage takes effect once its server is back. A second cache watches the
 * server, so the writing one gets no call that could prompt it. */
#include "network/users.h"

enum {
    KEYS = 40
};

typedef struct scene {
    farm farm;
    xfetch_cache *writer, *watcher;
} scene;

static scene scene_start(server_kind kind, size_t servers) {
    scene s = {.farm = farm_start(kind, servers, NULL)};
    s.watcher = farm_open(&s.farm);
    s.farm.timeout_ms = 1000;
    s.writer = farm_open(&s.farm);
    fill(s.watcher, KEYS);
    AWAIT(is_cached(s.writer, 0));
    return s;
}

static void scene_end(const scene *s) {
    xfetch_close(s->writer);
    xfetch_close(s->watcher);
    farm_stop(&s->farm);
}

static xfetch_status invalidate(xfetch_cache *cache, size_t number) {
    key name = key_of(number);
    return xfetch_invalidate(cache, name.text, name.size);
}

/* Unlike !is_cached, this needs the server's answer. */
static bool is_gone(xfetch_cache *cache, size_t number) {
    key name = key_of(number);
    xfetch_value value;
    xfetch_status status = xfetch_peek(cache, name.text, name.size, &value);
    xfetch_release(&value);
    return status == XFETCH_NOT_FOUND;
}

static void failed_writes_are_made_good_when_the_server_returns(server_kind kind) {
    scene s = scene_start(kind, 1);
    proxy_cut(s.farm.proxies[0], PROXY_ALL);
    assert_int_equal(invalidate(s.writer, 0), XFETCH_BACKEND_FAILED);
    assert_int_equal(xfetch_expire(s.writer, "k1", 2), XFETCH_BACKEND_FAILED);
    assert_int_equal(xfetch_set(s.writer, "k2", 2, NULL, "new", 3), XFETCH_BACKEND_FAILED);
    assert_int_equal(counters_of(s.writer).unconfirmed, 3);

    proxy_resume(s.farm.proxies[0]);
    for (size_t number = 0; number < 3; number++) {
        assert_false(is_cached(s.writer, number));
        AWAIT(is_gone(s.watcher, number));
    }
    AWAIT(counters_of(s.writer).unconfirmed == 0);
    assert_true(is_cached(s.watcher, 3));
    scene_end(&s);
}

/* The stalled connections are cut, so the first request can never arrive. */
static void so_is_an_invalidation_that_timed_out(server_kind kind) {
    scene s = scene_start(kind, 1);
    proxy_stall(s.farm.proxies[0], PROXY_ALL);
    assert_int_equal(invalidate(s.writer, 0), XFETCH_BACKEND_FAILED);
    proxy_cut(s.farm.proxies[0], PROXY_OPEN);
    proxy_resume(s.farm.proxies[0]);
    AWAIT(is_gone(s.watcher, 0));
    scene_end(&s);
}

/* After a timeout, the breaker stays open for most of a second. */
static void close_tries_once_more_although_the_breaker_is_open(server_kind kind) {
    scene s = scene_start(kind, 1);
    proxy_stall(s.farm.proxies[0], PROXY_ALL);
    assert_int_equal(invalidate(s.writer, 0), XFETCH_BACKEND_FAILED);
    proxy_cut(s.farm.proxies[0], PROXY_OPEN);
    proxy_resume(s.farm.proxies[0]);
    xfetch_close(s.writer);
    s.writer = NULL;
    AWAIT(is_gone(s.watcher, 0));
    scene_end(&s);
}

static void a_server_that_stays_down_delays_no_removal_on_another(server_kind kind) {
    scene s = scene_start(kind, 2);
    size_t owners[KEYS], remaining = 0;
    for (size_t number = 0; number < KEYS; number++) {
        owners[number] = farm_owner(&s.farm, key_of(number).text);
        remaining += owners[number] == owners[0];
    }
    assert_in_range(remaining, 1, KEYS - 1);
    for (size_t i = 0; i < s.farm.size; i++)
        proxy_cut(s.farm.proxies[i], PROXY_ALL);
    for (size_t number = 0; number < KEYS; number++)
        assert_int_equal(invalidate(s.writer, number), XFETCH_BACKEND_FAILED);

    proxy_resume(s.farm.proxies[!owners[0]]);
    for (size_t number = 0; number < KEYS; number++)
        if (owners[number] != owners[0])
            AWAIT(is_gone(s.watcher, number));
    AWAIT(counters_of(s.writer).unconfirmed == remaining);
    scene_end(&s);
}

/* A get gives up on a server that is busy. One that is silent is down, whatever its timeout is. */
static void a_get_with_little_time_recomputes_when_the_server_is_silent(server_kind kind) {
    farm f = farm_start(kind, 1, NULL);
    f.timeout_ms = 4000;
    proxy_stall(f.proxies[0], PROXY_ALL);
    xfetch_cache *cache = farm_open(&f);
    xfetch_policy policy = lasting_policy();
    policy.wait_ms = 1;
    atomic_size_t computed = 0;
    assert_int_equal(get_range(cache, 0, 1, &policy, compute_many, &computed), 1);
    assert_int_equal(computed, 1);
    xfetch_close(cache);
    farm_stop(&f);
}

static int compute_at_the_end(xfetch_job *job, void *arg) {
    crowd *c = arg;
    atomic_size_t computed = 0;
    c->count++;
    AWAIT(c->ending);
    return compute(job, &computed);
}

/* Unlike a get, a refresh does not read its key while it waits for a place. */
static void hold_a_place(crowd *c, size_t index) {
    key name = key_of(index);
    xfetch_policy policy = lasting_policy();
    xfetch_refresh(c->cache, name.text, name.size, &policy, compute_at_the_end, c);
}

/* The places are spread over both servers, and those on the dead one cannot be taken. */
static void a_dead_server_does_not_lift_the_fleets_limit(server_kind kind) {
    const size_t places = 24;
    farm f = farm_start(kind, 2, NULL);
    f.config.max_shared_recomputes = (unsigned)places;
    crowd callers = {.cache = farm_open(&f), .work = hold_a_place};
    fill(callers.cache, 1);
    proxy_cut(f.proxies[!farm_owner(&f, key_of(0).text)], PROXY_ALL);
    crowd_start(&callers, 2 * places);
    AWAIT(counters_of(callers.cache).waiting + callers.count == 2 * places);
    /* Polls for a place go on, and every request that they send fails. */
    uint64_t errors = counters_of(callers.cache).backend_errors;
    AWAIT(counters_of(callers.cache).backend_errors > errors + 2 * places ||
          callers.count > places);
    assert_in_range(callers.count, 1, places);
    crowd_end(&callers);
    xfetch_close(callers.cache);
    farm_stop(&f);
}

int main(int argc, char **argv) {
    const trial trials[] = {FOR_BOTH(failed_writes_are_made_good_when_the_server_returns),
                            FOR_BOTH(so_is_an_invalidation_that_timed_out),
                            FOR_BOTH(a_dead_server_does_not_lift_the_fleets_limit),
                            FOR_BOTH(a_get_with_little_time_recomputes_when_the_server_is_silent),
                            FOR_BOTH(close_tries_once_more_although_the_breaker_is_open),
                            FOR_BOTH(a_server_that_stays_down_delays_no_removal_on_another)};
    return run_side_by_side(trials, COUNT(trials), argc > 1 ? argv[1] : NULL);
}

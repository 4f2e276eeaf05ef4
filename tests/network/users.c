#include "network/users.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

key key_of(size_t number) {
    key made;
    made.size = (size_t)snprintf(made.text, sizeof made.text, "k%u", (unsigned)number);
    return made;
}

uint64_t ms_since(uint64_t start_ns) {
    return (real_ns() - start_ns) / MS;
}

xfetch_policy lasting_policy(void) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_LOCK;
    policy.ttl_ms = policy.wait_ms = policy.recompute_ms = (uint64_t)10 * PATIENCE_MS;
    return policy;
}

static int give_own_name(xfetch_job *job) {
    size_t size;
    const void *name = xfetch_job_key(job, &size);
    return (int)xfetch_job_set(job, name, size);
}

int compute(xfetch_job *job, void *arg) {
    return compute_many(&job, 1, arg);
}

int compute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    atomic_fetch_add((atomic_size_t *)arg, count);
    for (size_t i = 0; i < count; i++)
        REQUIRE(give_own_name(jobs[i]) == 0);
    return 0;
}

/* Releases the value. */
static bool is_value_of(const key *name, xfetch_status status, xfetch_value *value) {
    REQUIRE(status != XFETCH_OK || strcmp(value->data, name->text) == 0);
    xfetch_release(value);
    return status == XFETCH_OK;
}

size_t get_range(xfetch_cache *cache, size_t first, size_t count, const xfetch_policy *policy,
                 xfetch_recompute_many_fn *recompute, void *arg) {
    key *keys = calloc(count, sizeof *keys);
    xfetch_item *items = calloc(count, sizeof *items);
    REQUIRE(keys && items);
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(first + i);
        items[i] = (xfetch_item){.key = keys[i].text, .key_size = keys[i].size};
    }
    xfetch_get_many(cache, items, count, policy, recompute, arg);
    size_t answered = 0;
    for (size_t i = 0; i < count; i++)
        answered += is_value_of(&keys[i], items[i].status, &items[i].value);
    free(items);
    free(keys);
    return answered;
}

void fill(xfetch_cache *cache, size_t count) {
    xfetch_policy policy = lasting_policy();
    atomic_size_t computed = 0;
    REQUIRE(get_range(cache, 0, count, &policy, compute_many, &computed) == count);
}

bool is_cached(xfetch_cache *cache, size_t number) {
    key name = key_of(number);
    xfetch_value value;
    return is_value_of(&name, xfetch_peek(cache, name.text, name.size, &value), &value);
}

static void count_line(void *user, xfetch_log_level level, const char *line) {
    log_watch *watch = user;
    watch->count += level <= XFETCH_LOG_WARNING && strstr(line, watch->words);
}

void watch_log(farm *f, log_watch *watch) {
    f->config.log = count_line;
    f->config.user = watch;
}

xfetch_counters counters_of(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    REQUIRE(xfetch_stats(cache, &counters) == XFETCH_OK);
    return counters;
}

void hit_once(crowd *c, size_t index) {
    c->count += is_cached(c->cache, index);
}

static void *work_in_crowd(void *arg) {
    crowd *c = arg;
    size_t index = c->arrived++;
    pthread_barrier_wait(&c->barrier);
    uint64_t start_ns = real_ns();
    c->work(c, index);
    uint64_t took_ms = ms_since(start_ns), longest_ms = c->longest_ms;
    while (took_ms > longest_ms &&
           !atomic_compare_exchange_weak(&c->longest_ms, &longest_ms, took_ms))
        continue;
    return NULL;
}

void crowd_start(crowd *c, size_t size) {
    c->size = size;
    c->arrived = 0;
    pthread_barrier_init(&c->barrier, NULL, (unsigned)size);
    for (size_t i = 0; i < size; i++)
        REQUIRE(pthread_create(&c->threads[i], NULL, work_in_crowd, c) == 0);
}

void crowd_end(crowd *c) {
    c->ending = true;
    for (size_t i = 0; i < c->size; i++)
        pthread_join(c->threads[i], NULL);
    pthread_barrier_destroy(&c->barrier);
}

static int compute_when_released(xfetch_job *const *jobs, size_t count, void *arg) {
    holder *h = arg;
    REQUIRE(count == h->count);
    h->holding = true;
    AWAIT(h->released);
    atomic_size_t computed = 0;
    return compute_many(jobs, count, &computed);
}

static void *hold(void *arg) {
    holder *h = arg;
    xfetch_policy policy = lasting_policy();
    REQUIRE(get_range(h->cache, h->first, h->count, &policy, compute_when_released, h) == h->count);
    return NULL;
}

void holder_start(holder *h) {
    REQUIRE(pthread_create(&h->thread, NULL, hold, h) == 0);
    AWAIT(h->holding);
}

void holder_end(holder *h) {
    h->released = true;
    pthread_join(h->thread, NULL);
}

static void start_job(xfetch_job *job, void *arg) {
    ((event_loop *)arg)->computed++;
    xfetch_async_finish(job, give_own_name(job));
}

static void count_answer(xfetch_status status, xfetch_value *value, void *arg) {
    event_loop *loop = arg;
    REQUIRE(status <= XFETCH_CANCELLED);
    loop->statuses[status]++;
    loop->pending--;
    xfetch_release(value);
}

event_loop loop_open(xfetch_cache *cache) {
    event_loop loop = {0};
    REQUIRE(xfetch_async_open(cache, &loop.async) == XFETCH_OK);
    return loop;
}

void loop_get(event_loop *loop, size_t number, const xfetch_policy *policy, xfetch_call **call) {
    key name = key_of(number);
    loop->pending++;
    REQUIRE(xfetch_async_get(loop->async, name.text, name.size, policy, start_job, count_answer,
                             loop, call) == XFETCH_OK);
}

void loop_turn(event_loop *loop) {
    if (poll(&(struct pollfd){xfetch_async_fd(loop->async), POLLIN, 0}, 1, 1) > 0)
        xfetch_async_dispatch(loop->async);
}

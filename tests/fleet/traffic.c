#include "fleet/traffic.h"

#include "support/pick.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfetch/async.h>

enum {
    PAUSE_MS = 30, /* between a thread's calls, at most */
    HOT_KEYS = 12,
    HOT_TAGS = 6,
    SCHEDULED_KEYS = 4,
    BATCH = 8,
    MOST_OPEN_JOBS = 64,
    LARGEST_VALUE = 6000,
    OVERRUN_MS = 15,
    ORIGIN_ERROR = 42
};

typedef struct key {
    char text[32];
    size_t size;
} key;

static uint64_t below(traffic *t, uint32_t bound) {
    return pick_shared(&t->draws, bound);
}

static key make_key(const char *family, uint64_t number) {
    key made;
    made.size = (size_t)snprintf(made.text, sizeof made.text, "%s%" PRIu64 ";", family, number);
    return made;
}

/* A quarter are never asked for again, so that whatever is kept for each key shows as growth. */
static key choose_key(traffic *t) {
    return below(t, 4) == 0 ? make_key("once", t->draws++) : make_key("hot", below(t, HOT_KEYS));
}

/* As with keys, a quarter are never used again. */
static key choose_tag(traffic *t) {
    return below(t, 4) == 0 ? make_key("rare", t->draws++) : make_key("tag", below(t, HOT_TAGS));
}

static void *retain(void *arg) {
    ((traffic *)arg)->retained++;
    return arg;
}

static void release(void *arg) {
    REQUIRE(((traffic *)arg)->retained-- > 0);
}

static xfetch_policy choose_policy(traffic *t) {
    static const unsigned strategies[] = {XFETCH_LOCK,
                                          XFETCH_EARLY,
                                          XFETCH_STALE,
                                          XFETCH_LOCK | XFETCH_EARLY,
                                          XFETCH_LOCK | XFETCH_DIRECT,
                                          XFETCH_STALE | XFETCH_EARLY | XFETCH_BACKGROUND};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = strategies[below(t, COUNT(strategies))];
    policy.ttl_ms = below(t, 300);
    policy.jitter = 0.2;
    policy.stale_if_error_ms = below(t, 2) * 200;
    policy.wait_ms = below(t, 4) * 20;
    policy.recompute_ms = below(t, 16) == 0 ? OVERRUN_MS / 3 : 1000;
    policy.backoff_ms = 10;
    policy.retain = retain;
    policy.release = release;
    return policy;
}

/* A value starts with its key. */
static int give_result(traffic *t, xfetch_job *job, traffic_kind kind) {
    t->recomputes[kind]++;
    size_t key_size;
    const void *name = xfetch_job_key(job, &key_size);
    for (uint64_t count = below(t, 3); count > 0; count--) {
        key tag = choose_tag(t);
        REQUIRE(xfetch_job_tag(job, tag.text, tag.size) == XFETCH_OK);
    }
    switch (below(t, 16)) {
    case 0:
        return ORIGIN_ERROR;
    case 1:
        xfetch_job_set_not_found(job);
        return 0;
    default: {
        size_t size = key_size + below(t, LARGEST_VALUE);
        char *value = xfetch_job_reserve(job, size);
        REQUIRE(value);
        memcpy(memset(value, 'v', size), name, key_size);
        return 0;
    }
    }
}

static void check_answer(const key *asked, xfetch_status status, xfetch_value *value) {
    REQUIRE(status <= XFETCH_RECOMPUTE_FAILED || status == XFETCH_CANCELLED ||
            status == XFETCH_CLOSED);
    REQUIRE(status != XFETCH_OK ||
            (value->size >= asked->size && memcmp(value->data, asked->text, asked->size) == 0));
    xfetch_release(value);
}

/* ---- Calls that block ---- */

static int recompute_part(xfetch_job *job, void *arg) {
    return give_result(arg, job, TRAFFIC_NESTED);
}

static void get_part(traffic *t) {
    key k = make_key("part", below(t, HOT_KEYS));
    xfetch_policy policy = choose_policy(t);
    xfetch_value value;
    check_answer(&k, xfetch_get(t->cache, k.text, k.size, &policy, recompute_part, t, &value),
                 &value);
}

/* Ending the thread costs a caller's pace for a moment, and makes the library replace a worker. */
static int recompute_as(traffic *t, xfetch_job *job, traffic_kind kind) {
    uint64_t fate = below(t, 32);
    if (fate == 0)
        pthread_exit(NULL);
    if (fate < 8)
        nap_ms(OVERRUN_MS);
    else if (fate < 16)
        get_part(t);
    return give_result(t, job, kind);
}

static int recompute(xfetch_job *job, void *arg) {
    return recompute_as(arg, job, TRAFFIC_BLOCKING);
}

static int recompute_in_background(xfetch_job *job, void *arg) {
    return recompute_as(arg, job, TRAFFIC_BACKGROUND);
}

static int recompute_on_schedule(xfetch_job *job, void *arg) {
    return recompute_as(arg, job, TRAFFIC_SCHEDULED);
}

static int recompute_batch(xfetch_job *const *jobs, size_t count, void *arg) {
    for (size_t i = 0; i < count; i++)
        give_result(arg, jobs[i], TRAFFIC_BATCH);
    return below(arg, 16) == 0 ? ORIGIN_ERROR : 0;
}

static void get_one(traffic *t, const key *k, const xfetch_policy *policy) {
    xfetch_value value;
    check_answer(k, xfetch_get(t->cache, k->text, k->size, policy, recompute, t, &value), &value);
}

static void get_batch(traffic *t, const key *first, const xfetch_policy *policy) {
    key keys[BATCH];
    xfetch_item items[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        keys[i] = i == 0 ? *first : choose_key(t);
        items[i] = (xfetch_item){.key = keys[i].text, .key_size = keys[i].size};
    }
    REQUIRE(xfetch_get_many(t->cache, items, BATCH, policy, recompute_batch, t) == XFETCH_OK);
    for (size_t i = 0; i < BATCH; i++)
        check_answer(&keys[i], items[i].status, &items[i].value);
}

static void refresh(traffic *t, const key *k, const xfetch_policy *policy) {
    xfetch_policy queued = *policy;
    queued.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    xfetch_status status =
        xfetch_refresh(t->cache, k->text, k->size, &queued, recompute_in_background, t);
    REQUIRE(status == XFETCH_OK || status == XFETCH_OVERLOADED);
}

static void reschedule(traffic *t, const key *unused, const xfetch_policy *policy) {
    (void)unused;
    key k = make_key("hot", below(t, SCHEDULED_KEYS));
    if (below(t, 4) == 0)
        xfetch_unschedule(t->cache, k.text, k.size);
    else
        REQUIRE(xfetch_schedule(t->cache, k.text, k.size, policy, 50 + below(t, 100),
                                recompute_on_schedule, t) == XFETCH_OK);
}

static void check_write(xfetch_status status) {
    REQUIRE(status == XFETCH_OK || status == XFETCH_BACKEND_FAILED);
}

static void write_one(traffic *t, const key *k, const xfetch_policy *policy) {
    uint64_t which = below(t, 3);
    check_write(which == 0   ? xfetch_set(t->cache, k->text, k->size, policy, k->text, k->size)
                : which == 1 ? xfetch_expire(t->cache, k->text, k->size)
                             : xfetch_invalidate(t->cache, k->text, k->size));
}

static void write_many(traffic *t, const key *unused, const xfetch_policy *policy) {
    (void)unused, (void)policy;
    key tag = choose_tag(t);
    uint64_t which = below(t, 16);
    xfetch_status status = which == 0  ? xfetch_clear(t->cache)
                           : which < 8 ? xfetch_expire_tag(t->cache, tag.text, tag.size)
                                       : xfetch_invalidate_tag(t->cache, tag.text, tag.size);
    if (which > 0 || status != XFETCH_UNSUPPORTED)
        check_write(status);
}

static void *make_a_few_calls(void *arg) {
    static void (*const calls[])(traffic *, const key *, const xfetch_policy *) = {
        get_one, get_one, get_one, get_one, get_batch, refresh, reschedule, write_one, write_many};
    traffic *t = arg;
    for (int i = 0; i < 10 && !t->pausing; i++) {
        nap_ms(below(t, PAUSE_MS));
        key k = choose_key(t);
        xfetch_policy policy = choose_policy(t);
        calls[below(t, COUNT(calls))](t, &k, &policy);
    }
    return NULL;
}

static void *churn_threads(void *arg) {
    while (!((traffic *)arg)->pausing) {
        pthread_t caller;
        REQUIRE(pthread_create(&caller, NULL, make_a_few_calls, arg) == 0);
        pthread_join(caller, NULL);
    }
    return NULL;
}

/* ---- The event loop ---- */

typedef struct event_loop {
    traffic *owner;
    xfetch_async *async;
    unsigned unanswered;
    size_t job_count;
    xfetch_job *jobs[MOST_OPEN_JOBS];
} event_loop;

typedef struct request {
    event_loop *loop;
    key asked;
} request;

static void finish_jobs(event_loop *loop) {
    while (loop->job_count > 0) {
        xfetch_job *job = loop->jobs[--loop->job_count];
        xfetch_async_finish(job, give_result(loop->owner, job, TRAFFIC_ASYNC));
    }
}

static void on_start(xfetch_job *job, void *arg) {
    event_loop *loop = ((request *)arg)->loop;
    if (loop->job_count == MOST_OPEN_JOBS)
        finish_jobs(loop);
    loop->jobs[loop->job_count++] = job;
}

static void on_answer(xfetch_status status, xfetch_value *value, void *arg) {
    request *asker = arg;
    check_answer(&asker->asked, status, value);
    asker->loop->unanswered--;
    free(asker);
}

static void on_written(xfetch_status status, xfetch_value *value, void *arg) {
    (void)value;
    check_write(status);
    ((event_loop *)arg)->unanswered--;
}

static void submit(event_loop *loop) {
    traffic *t = loop->owner;
    key k = choose_key(t);
    xfetch_policy policy = choose_policy(t);
    policy.strategy &= ~(unsigned)XFETCH_BACKGROUND; /* a request is freed with its answer */
    loop->unanswered++;
    if (below(t, 8) == 0) {
        REQUIRE(xfetch_async_set(loop->async, k.text, k.size, &policy, k.text, k.size, on_written,
                                 loop) == XFETCH_OK);
        return;
    }
    if (below(t, 16) == 0) {
        key tag = choose_tag(t);
        REQUIRE(xfetch_async_invalidate_tag(loop->async, tag.text, tag.size, on_written, loop) ==
                XFETCH_OK);
        return;
    }
    request *asker = malloc(sizeof *asker);
    REQUIRE(asker);
    *asker = (request){loop, k};
    xfetch_call *call;
    REQUIRE(xfetch_async_get(loop->async, k.text, k.size, &policy, on_start, on_answer, asker,
                             &call) == XFETCH_OK);
    if (call && below(t, 8) == 0)
        xfetch_async_cancel(call);
}

/* Jobs stay open until the next submission, and the handle closes over whatever is in progress. */
static void *run_loop(void *arg) {
    event_loop loop = {.owner = arg};
    REQUIRE(xfetch_async_open(loop.owner->cache, &loop.async) == XFETCH_OK);
    struct pollfd ready = {xfetch_async_fd(loop.async), POLLIN, 0};
    while (!loop.owner->pausing) {
        finish_jobs(&loop);
        submit(&loop);
        uint64_t next_ns = real_ns() + below(loop.owner, PAUSE_MS) * MS;
        for (uint64_t now_ns; (now_ns = real_ns()) < next_ns;)
            if (poll(&ready, 1, (int)((next_ns - now_ns) / MS) + 1) > 0)
                xfetch_async_dispatch(loop.async);
    }
    xfetch_async_close(loop.async);
    finish_jobs(&loop);
    REQUIRE(loop.unanswered == 0);
    return NULL;
}

void traffic_start(traffic *t) {
    t->pausing = false;
    for (size_t i = 0; i < TRAFFIC_THREADS; i++)
        REQUIRE(pthread_create(&t->threads[i], NULL, i == 0 ? run_loop : churn_threads, t) == 0);
}

void traffic_pause(traffic *t) {
    t->pausing = true;
    for (size_t i = 0; i < TRAFFIC_THREADS; i++)
        pthread_join(t->threads[i], NULL);
}

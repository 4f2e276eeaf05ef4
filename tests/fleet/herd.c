#include "fleet/herd.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <xfetch/async.h>

/* ---- In a member ---- */

enum {
    KEY_SIZE = 8,
    STACK_SIZE = 256 << 10
};

static xfetch_cache *cache;

typedef struct asker {
    demand *wish;
    char key[KEY_SIZE + 1];
    xfetch_job *job; /* on a loop, until it is released */
    pthread_t thread;
} asker;

static void begin_jobs(demand *d, size_t count) {
    d->began_ns = real_ns();
    d->computed += count;
}

static bool is_released(const demand *d, size_t keys) {
    return !d->held || d->released >= keys;
}

static void give_result(demand *d, xfetch_job *job) {
    const void *key = xfetch_job_key(job, NULL);
    REQUIRE(xfetch_job_set(job, key, KEY_SIZE) == XFETCH_OK);
    REQUIRE(!d->owner->tags || (xfetch_job_tag(job, key, KEY_SIZE) == XFETCH_OK &&
                                xfetch_job_tag(job, "all", 3) == XFETCH_OK));
    d->result_ns = real_ns();
}

static int compute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    demand *d = arg;
    begin_jobs(d, count);
    while (!is_released(d, d->count)) /* A crowd of threads must not look often. */
        nap_ms(d->way == ON_THREADS ? 1 + d->count / 2 : 1);
    for (size_t i = 0; i < count; i++)
        give_result(d, jobs[i]);
    return 0;
}

static int compute(xfetch_job *job, void *arg) {
    return compute_many(&job, 1, arg);
}

static void take_answer(xfetch_status status, xfetch_value *value, void *arg) {
    const asker *a = arg;
    REQUIRE(status != XFETCH_OK || strcmp(value->data, a->key) == 0);
    xfetch_release(value);
    a->wish->answered += status == XFETCH_OK;
    a->wish->timed_out += status == XFETCH_TIMEOUT;
    a->wish->ended_ns = real_ns();
    a->wish->ended++;
}

static void ask_as_a_batch(demand *d, asker *askers) {
    xfetch_item *items = calloc(d->count, sizeof *items);
    REQUIRE(items);
    for (size_t i = 0; i < d->count; i++)
        items[i] = (xfetch_item){.key = askers[i].key, .key_size = KEY_SIZE};
    REQUIRE(xfetch_get_many(cache, items, d->count, &d->policy, compute_many, d) == XFETCH_OK);
    for (size_t i = 0; i < d->count; i++)
        take_answer(items[i].status, &items[i].value, &askers[i]);
    free(items);
}

static void keep_job(xfetch_job *job, void *arg) {
    asker *a = arg;
    begin_jobs(a->wish, 1);
    a->job = job;
}

static void ask_on_a_loop(demand *d, asker *askers) {
    xfetch_async *loop;
    REQUIRE(xfetch_async_open(cache, &loop) == XFETCH_OK);
    for (asker *a = askers; a < askers + d->count; a++)
        REQUIRE(xfetch_async_get(loop, a->key, KEY_SIZE, &d->policy, keep_job, take_answer, a,
                                 NULL) == XFETCH_OK);
    for (size_t finished = 0; d->ended < d->count;) {
        int wait_ms = finished < d->computed ? 2 : -1;
        if (poll(&(struct pollfd){xfetch_async_fd(loop), POLLIN, 0}, 1, wait_ms) > 0)
            xfetch_async_dispatch(loop);
        for (size_t i = 0; i < d->count && finished < d->computed && is_released(d, i + 1); i++)
            if (askers[i].job) {
                give_result(d, askers[i].job);
                xfetch_async_finish(askers[i].job, 0);
                askers[i].job = NULL;
                finished++;
            }
    }
    xfetch_async_close(loop);
}

static void *get(void *arg) {
    asker *a = arg;
    xfetch_value value;
    take_answer(xfetch_get(cache, a->key, KEY_SIZE, &a->wish->policy, compute, a->wish, &value),
                &value, a);
    return NULL;
}

static void ask_on_threads(demand *d, asker *askers) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_SIZE);
    for (asker *a = askers; a < askers + d->count; a++)
        REQUIRE(pthread_create(&a->thread, &small, get, a) == 0);
    for (asker *a = askers; a < askers + d->count; a++)
        pthread_join(a->thread, NULL);
    pthread_attr_destroy(&small);
}

static void ask_in_turn(demand *d, asker *askers) {
    for (asker *a = askers; a < askers + d->count; a++)
        get(a);
}

static void *meet(void *arg) {
    static void (*const ways[])(demand *, asker *) = {[AS_A_BATCH] = ask_as_a_batch,
                                                      [ON_A_LOOP] = ask_on_a_loop,
                                                      [ON_THREADS] = ask_on_threads,
                                                      [IN_TURN] = ask_in_turn};
    demand *d = arg;
    asker *askers = calloc(d->count, sizeof *askers);
    REQUIRE(askers);
    for (size_t i = 0; i < d->count; i++) {
        askers[i].wish = d;
        (void)snprintf(askers[i].key, KEY_SIZE + 1, "k%07u", (unsigned)(d->first + i) % 10000000);
    }
    ways[d->way](d, askers);
    free(askers);
    return NULL;
}

/* An order is a demand, or NULL for the counters. */
static _Noreturn void serve(herd *h, size_t member, int orders) {
    for (demand *d; recv(orders, &d, sizeof(demand *), 0) > 0;) {
        xfetch_counters counters = XFETCH_COUNTERS_INIT;
        if (d)
            REQUIRE(pthread_create(&d->thread, NULL, meet, d) == 0);
        else
            REQUIRE(xfetch_stats(cache, &counters) == XFETCH_OK &&
                    send(orders, &counters, sizeof counters, 0) > 0);
    }
    for (demand *d = h->demands; d < h->demands + h->demand_count; d++)
        if (d->member == member)
            pthread_join(d->thread, NULL);
    xfetch_close(cache);
    _exit(EXIT_SUCCESS);
}

/* ---- In the test ---- */

herd *herd_new(void) {
    herd *h = shared_memory(sizeof *h);
    h->policy = (xfetch_policy)XFETCH_POLICY_INIT;
    h->policy.strategy = XFETCH_LOCK;
    h->policy.ttl_ms = h->policy.wait_ms = h->policy.recompute_ms = (uint64_t)10 * PATIENCE_MS;
    return h;
}

size_t herd_add(herd *h, size_t count, const site *place, xfetch_config config) {
    size_t first = h->size;
    REQUIRE(first + count <= HERD_MOST_MEMBERS);
    for (size_t member = first; member < first + count; member++) {
        int ends[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
        pid_t child = child_start();
        if (child == 0) {
            cache = site_open(place, config);
            serve(h, member, ends[0]);
        }
        close(ends[0]);
        h->pids[member] = child;
        h->sockets[member] = ends[1];
    }
    h->size += count;
    return first;
}

void herd_kill(herd *h, size_t member) {
    child_kill(h->pids[member]);
    h->pids[member] = 0;
}

void herd_end(herd *h) {
    for (size_t member = 0; member < h->size; member++) {
        shutdown(h->sockets[member], SHUT_WR);
        REQUIRE(!h->pids[member] || child_passed(h->pids[member]));
        close(h->sockets[member]);
    }
    munmap(h, sizeof *h);
}

static void order(const herd *h, size_t member, demand *d) {
    REQUIRE(send(h->sockets[member], &d, sizeof(demand *), 0) > 0);
}

xfetch_counters herd_counters(const herd *h, size_t member) {
    xfetch_counters counters;
    order(h, member, NULL);
    REQUIRE(recv(h->sockets[member], &counters, sizeof counters, 0) == sizeof counters);
    return counters;
}

demand *herd_ask(herd *h, size_t member, demand wish) {
    REQUIRE(h->demand_count < HERD_MOST_DEMANDS);
    demand *d = &h->demands[h->demand_count++];
    *d = wish;
    d->owner = h;
    d->member = member;
    d->policy = h->policy;
    order(h, member, d);
    return d;
}

demand *herd_hold(herd *h, size_t member, herd_way way, size_t first, size_t count) {
    demand *d = herd_ask(h, member, (demand){way, first, count, .held = true});
    AWAIT(d->computed == count);
    return d;
}

demand *herd_wait(herd *h, size_t member, herd_way way, size_t first, size_t count) {
    uint64_t before = herd_counters(h, member).waits;
    demand *d = herd_ask(h, member, (demand){way, first, count, .held = false});
    AWAIT(herd_counters(h, member).waits + d->computed + d->ended >= before + count);
    return d;
}

const demand *herd_finish(demand *d) {
    d->released = d->count;
    AWAIT(d->ended == d->count);
    REQUIRE(d->answered == d->count);
    return d;
}

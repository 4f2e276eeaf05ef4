/* Every value belongs to its key. Many requests share a connection, and a reply that went to the
 * wrong one would pass every other check, since a record does not name its key.
 *
 *     test-network-ownership [SECONDS [SEED]]
 *
 * Threads and an event loop use one cache while connections stall past the timeout and are cut, a
 * cluster's slot moves, and the process forks. A seed fixes the choices of calls and faults; how
 * they interleave is the machine's doing. */
#include "network/users.h"

#include "support/pick.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define FORKS_AT_REST true
#elif defined(__has_feature)
#define FORKS_AT_REST (__has_feature(thread_sanitizer) || __has_feature(address_sanitizer))
#else
#define FORKS_AT_REST false
#endif

enum {
    KEYS = 64,
    THREADS = 8, /* the last runs the event loop */
    BATCH = 12,
    IN_FLIGHT = 32,
    TIMEOUT_MS = 150,
    LARGEST_WORDS = 50000,
    HITS_BETWEEN_FAULTS = 50
};

static uint64_t duration_s = 2, first_seed = 1;
static atomic_size_t hits, large_hits, cancelled, resting;
static atomic_bool rest;

/* ---- Values that tell their key ---- */

/* Half of the keys share a slot of a cluster. */
static key name_of(uint32_t number) {
    key name;
    name.size =
        (size_t)snprintf(name.text, sizeof name.text, "%u%s", number, number % 2 ? "{m}" : "");
    return name;
}

/* Most keys have values of one size, so that a wrong one is not given away by its length. */
static size_t words_of(uint32_t number) {
    return number % 16 == 0 ? LARGEST_WORDS : number % 16 == 1 ? LARGEST_WORDS / 10 : 25;
}

static void write_value(uint32_t number, uint32_t *words) {
    for (size_t i = 0; i < words_of(number); i++)
        words[i] = number + (uint32_t)i * KEYS;
}

static void check_value(uint32_t number, xfetch_status status, xfetch_value *value) {
    if (status == XFETCH_OK) {
        const uint32_t *words = value->data;
        REQUIRE(value->size == words_of(number) * sizeof *words);
        REQUIRE(words[0] == number);
        REQUIRE(words[words_of(number) - 1] == number + (words_of(number) - 1) * KEYS);
        hits += value->source == XFETCH_FROM_CACHE;
        large_hits += value->source == XFETCH_FROM_CACHE && words_of(number) == LARGEST_WORDS;
    }
    xfetch_release(value);
}

static int recompute(xfetch_job *job, void *arg) {
    (void)arg;
    uint32_t number = (uint32_t)strtoul(xfetch_job_key(job, NULL), NULL, 10);
    uint32_t *words = xfetch_job_reserve(job, words_of(number) * sizeof *words);
    REQUIRE(words);
    write_value(number, words);
    return 0;
}

static int recompute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    for (size_t i = 0; i < count; i++)
        recompute(jobs[i], arg);
    return 0;
}

/* ---- Callers ---- */

static xfetch_policy brief_policy(void) {
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = XFETCH_STALE;
    policy.ttl_ms = 500;
    policy.wait_ms = 20;
    return policy;
}

static void get_batch(xfetch_cache *cache, uint32_t first, const xfetch_policy *policy) {
    key names[BATCH];
    xfetch_item items[BATCH];
    for (uint32_t i = 0; i < BATCH; i++) {
        names[i] = name_of((first + i) % KEYS);
        items[i] = (xfetch_item){.key = names[i].text, .key_size = names[i].size};
    }
    xfetch_get_many(cache, items, BATCH, policy, recompute_many, NULL);
    for (uint32_t i = 0; i < BATCH; i++)
        check_value((first + i) % KEYS, items[i].status, &items[i].value);
}

static void set_value(xfetch_cache *cache, uint32_t number, const xfetch_policy *policy) {
    key name = name_of(number);
    uint32_t *words = calloc(words_of(number), sizeof *words);
    REQUIRE(words);
    write_value(number, words);
    xfetch_set(cache, name.text, name.size, policy, words, words_of(number) * sizeof *words);
    free(words);
}

static void make_a_blocking_call(xfetch_cache *cache, uint64_t *random) {
    xfetch_policy policy = brief_policy();
    uint32_t number = pick(random, KEYS), choice = pick(random, 20);
    key name = name_of(number);
    xfetch_value value;
    if (choice == 0)
        xfetch_invalidate(cache, name.text, name.size);
    else if (choice == 1)
        xfetch_expire(cache, name.text, name.size);
    else if (choice == 2)
        set_value(cache, number, &policy);
    else if (choice < 6)
        get_batch(cache, number, &policy);
    else if (choice < 10)
        check_value(number, xfetch_peek(cache, name.text, name.size, &value), &value);
    else
        check_value(number,
                    xfetch_get(cache, name.text, name.size, &policy, recompute, NULL, &value),
                    &value);
}

typedef struct pending_get {
    uint32_t number;
    xfetch_call *call; /* NULL when it is free */
} pending_get;

static void start_job(xfetch_job *job, void *arg) {
    xfetch_async_finish(job, recompute(job, arg));
}

static void take_answer(xfetch_status status, xfetch_value *value, void *arg) {
    pending_get *get = arg;
    get->call = NULL;
    cancelled += status == XFETCH_CANCELLED;
    check_value(get->number, status, value);
}

static void turn_event_loop(xfetch_async *loop, pending_get *gets, uint64_t *random) {
    xfetch_policy policy = brief_policy();
    pending_get *victim = &gets[pick(random, IN_FLIGHT)];
    if (victim->call)
        xfetch_async_cancel(victim->call);
    for (pending_get *get = gets; get < gets + IN_FLIGHT; get++) {
        if (get->call)
            continue;
        get->number = pick(random, KEYS);
        key name = name_of(get->number);
        REQUIRE(xfetch_async_get(loop, name.text, name.size, &policy, start_job, take_answer, get,
                                 &get->call) == XFETCH_OK);
    }
    poll(&(struct pollfd){xfetch_async_fd(loop), POLLIN, 0}, 1, 2);
    xfetch_async_dispatch(loop);
}

static void run_event_loop(crowd *c, uint64_t *random) {
    pending_get gets[IN_FLIGHT] = {0};
    xfetch_async *loop;
    REQUIRE(xfetch_async_open(c->cache, &loop) == XFETCH_OK);
    for (; !c->ending && !rest; nap_ms(1))
        turn_event_loop(loop, gets, random);
    xfetch_async_close(loop);
}

static void call_until_the_end(crowd *c, size_t index) {
    uint64_t random = first_seed * THREADS + index;
    for (; !c->ending; nap_ms(1)) {
        if (rest) {
            resting++;
            AWAIT(!rest);
            resting--;
        } else if (index == THREADS - 1) {
            run_event_loop(c, &random);
        } else {
            make_a_blocking_call(c->cache, &random);
        }
    }
}

/* ---- Faults ---- */

typedef struct scene {
    farm farm;
    crowd callers;
    uint64_t random;
    size_t slot_owner;
} scene;

static test_proxy *any_proxy(scene *s) {
    return s->farm.proxies[pick(&s->random, (uint32_t)s->farm.size)];
}

static int recent_connection(scene *s, test_proxy *proxy) {
    proxy_counts counts = proxy_count(proxy);
    uint64_t age = pick(&s->random, (uint32_t)counts.open_connections + 1);
    return age < counts.open_connections ? (int)(counts.connections - 1 - age) : PROXY_OPEN;
}

static void cut(scene *s) {
    test_proxy *proxy = any_proxy(s);
    proxy_cut(proxy, recent_connection(s, proxy));
}

/* The stall ends around the timeout, so that replies come for calls that have just given up. */
static void stall(scene *s) {
    test_proxy *proxy = any_proxy(s);
    proxy_stall(proxy, recent_connection(s, proxy));
    nap_ms(TIMEOUT_MS / 2 + pick(&s->random, TIMEOUT_MS));
    proxy_resume(proxy);
}

/* Bytes keep flowing, so a connection lives on while some of its replies are late. */
static void slow_down(scene *s) {
    test_proxy *proxy = any_proxy(s);
    proxy_set_delay(proxy, (proxy_delay){TIMEOUT_MS / 2, TIMEOUT_MS, s->random});
    nap_ms((uint64_t)2 * TIMEOUT_MS);
    proxy_set_delay(proxy, (proxy_delay){1, 2, s->random});
}

/* Calls get ASK while the slot is on its way, and MOVED afterwards. */
static void move_slot(scene *s) {
    if (s->farm.kind != SERVER_REDIS)
        return;
    test_server *from = s->farm.servers[s->slot_owner], *to = s->farm.servers[!s->slot_owner];
    char from_id[41], to_id[41];
    long slot = strtol(server_command(from, "CLUSTER KEYSLOT {m}") + 1, NULL, 10);
    REQUIRE(sscanf(server_command(from, "CLUSTER MYID"), "$40 %40s", from_id) == 1);
    REQUIRE(sscanf(server_command(to, "CLUSTER MYID"), "$40 %40s", to_id) == 1);
    REQUIRE(*server_command(to, "CLUSTER SETSLOT %ld IMPORTING %s", slot, from_id) == '+');
    REQUIRE(*server_command(from, "CLUSTER SETSLOT %ld MIGRATING %s", slot, to_id) == '+');
    server_command(from, "FLUSHALL");
    nap_ms(50);
    REQUIRE(*server_command(to, "CLUSTER SETSLOT %ld NODE %s", slot, to_id) == '+');
    REQUIRE(*server_command(from, "CLUSTER SETSLOT %ld NODE %s", slot, to_id) == '+');
    s->slot_owner = !s->slot_owner;
}

/* The child uses the cache that it inherits. A sanitizer's own locks do not survive a fork, so
 * under one the other threads first come to rest, and the library's run out of work. */
static void fork_a_caller(scene *s) {
    rest = FORKS_AT_REST;
    if (rest) {
        AWAIT(resting == THREADS);
        nap_ms((uint64_t)2 * TIMEOUT_MS);
    }
    pid_t child = child_start();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        for (int i = 0; i < 30; i++)
            make_a_blocking_call(s->callers.cache, &s->random);
        _exit(EXIT_SUCCESS);
    }
    rest = false;
    AWAIT(resting == 0);
    assert_true(child_passed(child));
}

static void every_value_belongs_to_its_key(server_kind kind) {
    static void (*const faults[])(scene *) = {cut, stall, move_slot, cut, slow_down, fork_a_caller};
    /* The slot of "{m}" is 15,627, which starts on the second node. */
    scene s = {.farm = farm_start(kind, 2, NULL), .random = first_seed, .slot_owner = 1};
    s.farm.timeout_ms = TIMEOUT_MS;
    s.callers.cache = farm_open(&s.farm);
    s.callers.work = call_until_the_end;
    for (size_t i = 0; i < s.farm.size; i++)
        proxy_set_delay(s.farm.proxies[i], (proxy_delay){1, 2, first_seed});

    crowd_start(&s.callers, THREADS);
    uint64_t start_ns = real_ns();
    size_t count = 0;
    while (ms_since(start_ns) < duration_s * 1000 || count < COUNT(faults) || large_hits == 0 ||
           cancelled == 0) {
        assert_true(ms_since(start_ns) < duration_s * 1000 + PATIENCE_MS);
        /* A cache that served nothing would serve nothing wrong, so it must recover each time. */
        size_t enough = hits + HITS_BETWEEN_FAULTS;
        nap_ms(20 + pick(&s.random, 100));
        AWAIT(hits >= enough);
        faults[count++ % COUNT(faults)](&s);
    }
    crowd_end(&s.callers);

    xfetch_counters counters = counters_of(s.callers.cache);
    printf("%zu faults: %zu hits (%zu large), %zu cancelled, %ju backend errors\n", count,
           (size_t)hits, (size_t)large_hits, (size_t)cancelled, (uintmax_t)counters.backend_errors);
    assert_int_equal(counters.damaged, 0);
    xfetch_close(s.callers.cache);
    farm_stop(&s.farm);
}

int main(int argc, char **argv) {
    if (argc > 3 || !read_number(argc, argv, 1, &duration_s) ||
        !read_number(argc, argv, 2, &first_seed)) {
        (void)fprintf(stderr, "usage: %s [SECONDS [SEED]]\n", argv[0]);
        return 2;
    }
    const trial trials[] = {FOR_BOTH(every_value_belongs_to_its_key)};
    return run_side_by_side(trials, COUNT(trials), NULL);
}

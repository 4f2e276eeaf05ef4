/* What waiting for another process costs, and what a get asks of the server as the fleet grows.
 *
 *     bench-waiting SERVER commands WAY KEYS
 *         A process waits for KEYS keys. Prints the commands that it sends in a second.
 *     bench-waiting SERVER delay WAY KEYS OTHERS ROUNDS
 *         The same, beside OTHERS calls on an event loop that go on waiting. Each round prints the
 *         milliseconds from the end of the recompute to the last answer.
 *     bench-waiting SERVER takeover WAY KEYS
 *         The holder is killed. Prints the milliseconds until the last key's next recompute begins.
 *     bench-waiting SERVER load WORK PROCESSES
 *         Prints the commands and the bytes that the server gets for each key of a get.
 *
 * SERVER is redis, memcached or shm, and WAY is batch, loop or threads. */
#include "fleet/herd.h"

#include "workload.h"

#include <stdio.h>

enum {
    WAIT_MS = 200,
    COUNTED_MS = 4000,
    KEYS = 100, /* that each process gets for `load` */
    LEAST_SAMPLES = 20
};

static size_t choose(const char *word, const char *const *choices, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(word, choices[i]) == 0)
            return i;
    bench_fail("unknown word: the usage is at the top of tests/bench/waiting.c");
}

static double ms_between(uint64_t from_ns, uint64_t to_ns) {
    return (double)(int64_t)(to_ns - from_ns) / MS;
}

/* ---- Waiting ---- */

enum {
    HOLDER,
    WAITER
};

static void count_commands(herd *h, const site *place, herd_way way, size_t keys) {
    demand *held = herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
    demand *waiting = herd_wait(h, WAITER, way, 0, keys);
    nap_ms(1000);
    uint64_t before = proxy_count(place->proxy).commands, start_ns = real_ns();
    nap_ms(COUNTED_MS);
    double sent = (double)(proxy_count(place->proxy).commands - before);
    printf("%f\n", 1000 * sent / ms_between(start_ns, real_ns()));
    herd_finish(held);
    herd_finish(waiting);
}

/* The rounds differ in length, so that their ends do not fall in step with the polls. */
static void time_delays(herd *h, herd_way way, size_t keys, size_t others, size_t rounds) {
    demand *lasting = others ? herd_hold(h, HOLDER, AS_A_BATCH, 0, others) : NULL;
    if (others)
        herd_wait(h, WAITER, ON_A_LOOP, 0, others);
    for (size_t round = 0; round < rounds; round++) {
        demand *held = herd_hold(h, HOLDER, AS_A_BATCH, others + round * keys, keys);
        demand *waiting = herd_wait(h, WAITER, way, held->first, keys);
        nap_ms(WAIT_MS + round * 67 % WAIT_MS);
        herd_finish(held);
        bench_require(herd_finish(waiting)->computed == 0, "a waiter recomputed");
        printf("%f\n", ms_between(held->result_ns, waiting->ended_ns));
    }
    if (lasting)
        herd_finish(lasting);
}

static void time_takeover(herd *h, herd_way way, size_t keys) {
    herd_hold(h, HOLDER, AS_A_BATCH, 0, keys);
    demand *waiting = herd_wait(h, WAITER, way, 0, keys);
    nap_ms(1000);
    herd_kill(h, HOLDER);
    uint64_t killed_ns = real_ns();
    printf("%f\n", ms_between(killed_ns, herd_finish(waiting)->began_ns));
}

/* ---- Load ---- */

typedef struct work {
    const char *name;
    herd_way way;
    bool shared; /* all ask for the same keys, which another process has stored or is computing */
    bool waits, tags, near;
} work;

static const work *work_named(const char *name) {
    static const work works[] = {{"hit", IN_TURN, .shared = true},
                                 {"miss", IN_TURN, .shared = false},
                                 {"wait", IN_TURN, .shared = true, .waits = true},
                                 {"batch-hit", AS_A_BATCH, .shared = true},
                                 {"batch-miss", AS_A_BATCH, .shared = false},
                                 {"batch-wait", AS_A_BATCH, .shared = true, .waits = true},
                                 {"tagged-hit", IN_TURN, .shared = true, .tags = true},
                                 {"tagged-miss", IN_TURN, .tags = true},
                                 {"near-copy", IN_TURN, .shared = true, .near = true}};
    for (const work *w = works; w < works + COUNT(works); w++)
        if (strcmp(w->name, name) == 0)
            return w;
    bench_fail("unknown work");
}

/* Returns the number of gets. A wait lasts a second, and a little more for the first to begin. */
static size_t do_work(herd *h, const work *w, size_t pass) {
    size_t keys = w->waits && w->way == IN_TURN ? 1 : KEYS;
    size_t first = w->shared && !w->waits ? 0 : pass * KEYS * h->size;
    demand *held =
        w->shared ? herd_ask(h, HOLDER, (demand){AS_A_BATCH, first, keys, .held = true}) : NULL;
    AWAIT(!held || held->computed + held->ended >= keys);
    if (held && !w->waits)
        herd_finish(held);
    demand *begun = h->demands + h->demand_count;
    for (size_t member = WAITER; member < h->size; member++)
        herd_ask(h, member, (demand){w->way, first + !w->shared * member * KEYS, keys, .held = 0});
    if (w->waits) {
        nap_ms(1000);
        herd_finish(held);
    }
    for (demand *d = begun; d < h->demands + h->demand_count; d++)
        herd_finish(d);
    return keys * (h->size - 1);
}

/* The first pass opens the connections, and makes the near copies. Polls come at random times, so
 * a small fleet does its work several times. */
static void count_load(herd *h, site *place, const work *w, size_t processes) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.tags = h->tags = w->tags;
    config.near_ms = w->near ? PATIENCE_MS : 0;
    herd_add(h, 1, place, config);
    site_delay(place, (proxy_delay){0});
    herd_add(h, processes, place, config);
    do_work(h, w, 0);

    proxy_counts before = proxy_count(place->proxy);
    double gets = 0;
    for (size_t pass = 1; pass <= (LEAST_SAMPLES + processes - 1) / processes; pass++)
        gets += (double)do_work(h, w, pass);
    proxy_counts after = proxy_count(place->proxy);
    printf("%f %f\n", (double)(after.commands - before.commands) / gets,
           (double)(after.bytes_to_server - before.bytes_to_server) / gets);
}

int main(int argc, char **argv) {
    static const char *const servers[] = {"redis", "memcached", "shm"};
    static const server_kind kinds[] = {SERVER_REDIS, SERVER_MEMCACHED, SITE_SHM};
    static const char *const ways[] = {"batch", "loop", "threads"};
    bench_require(argc >= 5, "the usage is at the top of tests/bench/waiting.c");
    site place = site_start(kinds[choose(argv[1], servers, COUNT(servers))]);
    place.region_bytes = 64 << 20;
    bool load = strcmp(argv[2], "load") == 0, commands = strcmp(argv[2], "commands") == 0;
    bench_require(place.server || !(load || commands), "only a server gets commands");
    size_t count = bench_number(argv[4]);
    herd *h = herd_new();
    if (load) {
        count_load(h, &place, work_named(argv[3]), count);
    } else {
        herd_way way = (herd_way)choose(argv[3], ways, COUNT(ways));
        herd_add(h, 1, &place, (xfetch_config)XFETCH_CONFIG_INIT);
        if (commands)
            site_delay(&place, (proxy_delay){0});
        herd_add(h, 1, &place, (xfetch_config)XFETCH_CONFIG_INIT);
        if (commands)
            count_commands(h, &place, way, count);
        else if (strcmp(argv[2], "takeover") == 0)
            time_takeover(h, way, count);
        else if (strcmp(argv[2], "delay") == 0 && argc == 7)
            time_delays(h, way, count, bench_number(argv[5]), bench_number(argv[6]));
        else
            bench_fail("the usage is at the top of tests/bench/waiting.c");
    }
    herd_end(h);
    site_stop(&place);
    return 0;
}

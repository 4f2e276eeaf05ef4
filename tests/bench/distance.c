/* Hits on servers that are a given round trip away, beside a bare socket that fetches the same
 * records along the same path.
 *
 *     bench-distance redis|memcached lone|threads|loop|batch DELAY_MS ROUNDS ROUND_MS
 *
 * Each round prints two rates a second. The first counts xfetch's hits, or for `batch` its batches.
 * The second counts the socket's replies: 5,000 in flight for `loop`, and one at a time otherwise.
 * With a delay of 0 a lone server is reached directly, and otherwise through the test proxy. */
#include "base/clock.h"
#include "support/farm.h"
#include "workload.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <xfetch/async.h>

enum {
    KEYS = 10000,
    KEY_SIZE = 6,
    THREADS = 200,
    IN_FLIGHT = 5000,
    BATCH = 100,
    BATCH_SERVERS = 8
};

static char keys[KEYS][KEY_SIZE + 1];
static xfetch_policy policy = XFETCH_POLICY_INIT;
static xfetch_cache *cache;
static uint64_t end_ns;
static bool filled;

/* ---- The bare socket ---- */

static struct {
    int socket;
    size_t request_size, reply_size; /* the same for every key, so counting bytes counts replies */
    char requests[KEYS * 64], replies[256 << 10];
} bare;

static size_t bare_receive(void) {
    ssize_t got = recv(bare.socket, bare.replies, sizeof bare.replies, 0);
    bench_require(got > 0, "the server did not answer");
    return (size_t)got;
}

static void bare_open(const farm *f) {
    size_t owner = farm_owner(f, keys[0]);
    int port = f->direct ? server_port(f->servers[owner]) : proxy_port(f->proxies[owner]), on = 1;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    bare.socket = socket(AF_INET, SOCK_STREAM, 0);
    bench_require(connect(bare.socket, (struct sockaddr *)&address, sizeof address) == 0 &&
                      setsockopt(bare.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
                  "cannot connect");

    bool redis = f->kind == SERVER_REDIS;
    for (size_t i = 0; i < KEYS; i++)
        bare.request_size =
            (size_t)snprintf(bare.requests + i * bare.request_size, 64, "%sxfetch:%.6s%s",
                             redis ? "*3\r\n$4\r\nHGET\r\n$13\r\n" : "mg ",
                             keys[f->size > 1 ? 0 : i], redis ? "\r\n$6\r\nrecord\r\n" : " v\r\n");
    send(bare.socket, bare.requests, bare.request_size, 0);
    bare.reply_size = bare_receive();
    bench_require(bare.reply_size > BENCH_VALUE_SIZE, "the bare socket missed");
}

static uint64_t bare_hits(size_t in_flight) {
    const size_t ring = KEYS * bare.request_size;
    uint64_t sent = 0, received = 0, asked = 0;
    do {
        if (asked == 0 || xf_now_ns() < end_ns)
            asked = received / bare.reply_size + in_flight;
        size_t at = (size_t)(sent % ring);
        size_t size = (size_t)xf_min(asked * bare.request_size - sent, ring - at);
        ssize_t taken = size ? send(bare.socket, bare.requests + at, size, MSG_DONTWAIT) : 0;
        sent += taken > 0 ? (uint64_t)taken : 0;
        if (received < sent / bare.request_size * bare.reply_size)
            received += bare_receive();
    } while (received < asked * bare.reply_size || xf_now_ns() < end_ns);
    return asked;
}

/* ---- xfetch ---- */

static int compute(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    bench_require(!filled, "a get missed");
    for (size_t i = 0; i < count; i++) {
        char value[BENCH_VALUE_SIZE] = "";
        memcpy(value, xfetch_job_key(jobs[i], NULL), KEY_SIZE);
        xfetch_job_set(jobs[i], value, sizeof value);
    }
    return 0;
}

static int compute_one(xfetch_job *job, void *arg) {
    return compute(&job, 1, arg);
}

static void take(const char *key, xfetch_status status, xfetch_value *value) {
    bench_require(status == XFETCH_OK && memcmp(value->data, key, KEY_SIZE) == 0, "wrong value");
    xfetch_release(value);
}

static void get_batch(size_t first) {
    xfetch_item items[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        items[i] = (xfetch_item){.key = keys[first + i], .key_size = KEY_SIZE};
    xfetch_get_many(cache, items, BATCH, &policy, compute, NULL);
    for (size_t i = 0; i < BATCH; i++)
        take(keys[first + i], items[i].status, &items[i].value);
}

static uint64_t batches(void) {
    uint64_t count = 0;
    for (; xf_now_ns() < end_ns; count++)
        get_batch(count * BATCH % KEYS);
    return count;
}

/* Each caller has keys of its own, so that no two share a read. */
static uint64_t hits_from(size_t first) {
    uint64_t count = 0;
    for (; xf_now_ns() < end_ns; count++) {
        const char *key = keys[first + count % (KEYS / THREADS)];
        xfetch_value value;
        take(key, xfetch_get(cache, key, KEY_SIZE, &policy, compute_one, NULL, &value), &value);
    }
    return count;
}

static uint64_t lone_hits(void) {
    return hits_from(0);
}

static pthread_barrier_t round_edge;
static _Atomic uint64_t thread_total;

static void *hit_in_each_round(void *first_key) {
    for (;;) {
        pthread_barrier_wait(&round_edge);
        thread_total += hits_from((size_t)((char *)first_key - keys[0]) / sizeof *keys);
        pthread_barrier_wait(&round_edge);
    }
    return NULL;
}

static uint64_t thread_hits(void) {
    static bool started;
    if (!started)
        pthread_barrier_init(&round_edge, NULL, THREADS + 1);
    for (size_t first = 0; !started && first < KEYS; first += KEYS / THREADS)
        bench_require(pthread_create(&(pthread_t){0}, NULL, hit_in_each_round, keys[first]) == 0,
                      "cannot start a thread");
    started = true;
    pthread_barrier_wait(&round_edge);
    pthread_barrier_wait(&round_edge);
    return atomic_exchange(&thread_total, 0);
}

static uint64_t loop_answers;

static void start_job(xfetch_job *job, void *arg) {
    xfetch_async_finish(job, compute_one(job, arg));
}

static void take_answer(xfetch_status status, xfetch_value *value, void *key) {
    take(key, status, value);
    loop_answers++;
}

static uint64_t loop_hits(void) {
    static xfetch_async *loop;
    bench_require(loop || xfetch_async_open(cache, &loop) == XFETCH_OK, "cannot open a loop");
    uint64_t asked = 0;
    loop_answers = 0;
    for (bool asking = true; asking || loop_answers < asked; asking = xf_now_ns() < end_ns) {
        for (; asking && asked < loop_answers + IN_FLIGHT; asked++) {
            char *key = keys[asked % KEYS];
            bench_require(xfetch_async_get(loop, key, KEY_SIZE, &policy, start_job, take_answer,
                                           key, NULL) == XFETCH_OK,
                          "a get was refused");
        }
        poll(&(struct pollfd){xfetch_async_fd(loop), POLLIN, 0}, 1, -1);
        xfetch_async_dispatch(loop);
    }
    return asked;
}

/* ---- Rounds ---- */

static uint64_t bare_lone_hits(void) {
    return bare_hits(1);
}

static uint64_t bare_pipelined_hits(void) {
    return bare_hits(IN_FLIGHT);
}

static double rate_of(uint64_t (*work)(void), uint64_t round_ms) {
    uint64_t start_ns = xf_now_ns();
    end_ns = xf_after_ms(start_ns, round_ms);
    double count = (double)work();
    return count * (double)XF_SECOND / (double)(xf_now_ns() - start_ns);
}

typedef struct work {
    const char *name;
    uint64_t (*ours)(void), (*bare)(void);
    size_t servers;
} work;

static const work *work_named(const char *name) {
    static const work works[] = {{"lone", lone_hits, bare_lone_hits, 1},
                                 {"threads", thread_hits, bare_lone_hits, 1},
                                 {"loop", loop_hits, bare_pipelined_hits, 1},
                                 {"batch", batches, bare_lone_hits, BATCH_SERVERS}};
    for (size_t i = 0; i < sizeof works / sizeof *works; i++)
        if (strcmp(works[i].name, name) == 0)
            return &works[i];
    bench_fail("the work must be lone, threads, loop or batch");
}

int main(int argc, char **argv) {
    bench_require(argc == 6, "usage: bench-distance redis|memcached WORK DELAY_MS ROUNDS ROUND_MS");
    const work *chosen = work_named(argv[2]);
    uint64_t delay_ms = bench_number(argv[3]), round_ms = bench_number(argv[5]);
    farm f = farm_start(strcmp(argv[1], "redis") == 0 ? SERVER_REDIS : SERVER_MEMCACHED,
                        chosen->servers, NULL);
    f.direct = delay_ms == 0 && f.size == 1;
    cache = farm_open(&f);
    policy.ttl_ms = 3600000;
    for (unsigned i = 0; i < KEYS; i++)
        (void)snprintf(keys[i], sizeof keys[i], "k%05u", i);
    for (size_t first = 0; first < KEYS; first += BATCH)
        get_batch(first);
    filled = true;
    bare_open(&f);
    farm_delay(&f, (unsigned)delay_ms);

    rate_of(chosen->ours, round_ms); /* opens the connections and starts the threads */
    for (uint64_t round = bench_number(argv[4]); round > 0; round--) {
        double ours = rate_of(chosen->ours, round_ms);
        printf("%f %f\n", ours, rate_of(chosen->bare, round_ms));
    }
    farm_stop(&f);
    return 0;
}

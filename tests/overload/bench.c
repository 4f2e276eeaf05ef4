/* Runs fleets of real processes through an overload in real time, each with a different limit and
 * an origin of its own. tests/overload/bench drives it, and docs/performance.md has the results.
 *
 * Usage: bench-overload SCENARIO shm|redis|memcached DIRECTORY_FOR_REGIONS
 *
 * Gets arrive at a fixed rate whether or not earlier ones have ended, for Zipf keys. One is
 * answered if it has a value within 2 s, and is dropped once it has waited 1 s for a thread. A
 * callback gives up after 1 s. Two fleets run at once. Five take turns, so that they do not slow
 * each other. */
#include "base/random.h"
#include "support/proxy.h"
#include "support/server.h"

#include <err.h>
#include <libpq-fe.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <xfetch/url.h>

#define EVENT_S 6.0
#define END_S 30.0
#define RETURN_S 14.0 /* of a dead origin */
#define TICKS_PER_S 4

enum {
    MOST_KEYS = 12000,
    MOST_THREADS = 64
};

/* At EVENT_S the cache is cleared, and the origin changes as the last four say. With n calls and
 * load = n / knee above 1, each runs at 1 / load / (1 + 0.1 * (load - 1)) of full speed. */
static const struct scenario {
    const char *name;
    unsigned processes, threads, keys;
    double gets_per_s, work_s, sigma;
    unsigned knee;           /* 0 for an origin that has room for all, so that no limit can help */
    double slowness;         /* multiplies its work; 0 for no change */
    double hanging, failing; /* the shares of keys that never answer, and that fail at once */
    bool dies; /* Instead, it takes 500 ms to fail, every value is stale, and gets never pause. */
    bool postgres;
} scenarios[] = {
    {"threaded", 8, 64, 12000, 1500, 0.05, 0.5, .knee = 16},
    {"prefork", 64, 1, 2500, 250, 0.1, 0.5, .knee = 4},
    {"postgres", 80, 1, 2500, 250, 0.04, .knee = 2, .postgres = true},
    {"slower", 8, 64, 12000, 600, 0.05, 0.5, .slowness = 8},
    {"long-tail", 8, 64, 12000, 1500, 0.05, 1.5, .slowness = 1},
    {"quick-failures", 8, 64, 12000, 1500, 0.05, 0.5, .failing = 0.5},
    {"hanging-keys", 8, 64, 12000, 1000, 0.05, 0.5, .hanging = 0.25},
    {"dead", 1, 32, 2000, 0, 0.01, 0.5, .dies = true},
};

/* In memory that a fleet's processes share. */
typedef struct fleet {
    char name[24], url[256];
    unsigned fixed_limit;
    bool adaptive;
    test_server *server; /* or NULL */
    atomic_uint ready, next_get, answered, callbacks, failures, delayed;
    atomic_uint answers[(int)END_S * TICKS_PER_S], stale[(int)END_S * TICKS_PER_S];
    _Atomic double zero_s;
    pthread_mutex_t mutex; /* guards the origin, which is the rest */
    atomic_uint running;
    double work_done_s, updated_s; /* the work that a call would have had since time 0 */
} fleet;

static const struct scenario *s;
static double popularity[MOST_KEYS];
static fleet *mine;
static xfetch_cache *cache;
static PGconn *database;
static long rows_per_query;

static double real_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double now_s(void) {
    return real_s() - mine->zero_s;
}

static void sleep_s(double duration_s) {
    if (duration_s > 0)
        usleep((useconds_t)(duration_s * 1e6));
}

static double uniform(uint64_t *state) {
    return xf_random_unit(xf_random_next(state));
}

/* ---- The origins ---- */

static double slowdown(unsigned running) {
    double load = s->knee ? fmax((double)running / s->knee, 1) : 1;
    return load * (1 + 0.1 * (load - 1));
}

static double work_done_s(int change) {
    pthread_mutex_lock(&mine->mutex);
    double now = now_s();
    double done = mine->work_done_s += (now - mine->updated_s) / slowdown(mine->running);
    mine->updated_s = now;
    mine->running += (unsigned)change;
    pthread_mutex_unlock(&mine->mutex);
    return done;
}

static bool ask_model(uint64_t key, uint64_t seed) {
    double start_s = now_s(), trait = uniform(&key);
    double normal = sqrt(-2 * log(uniform(&seed))) * cos(2 * M_PI * uniform(&seed));
    double work_s = s->work_s * exp(s->sigma * normal - 0.125);
    if (start_s >= EVENT_S) {
        bool dead = s->dies && start_s < RETURN_S;
        if (dead || trait <= s->hanging || trait <= s->failing) {
            sleep_s(dead ? 0.5 : trait <= s->hanging ? 1 : 0.002);
            return false;
        }
        work_s *= fmax(s->slowness, 1);
    }
    double goal_s = work_done_s(1) + work_s, left_s = work_s;
    while (left_s > 0 && now_s() < start_s + 1) {
        sleep_s(fmin(fmax(left_s, fmin(left_s * slowdown(mine->running) * 0.9, 0.1)) + 0.0005,
                     start_s + 1 - now_s()));
        left_s = goal_s - work_done_s(0);
    }
    work_done_s(-1);
    return left_s <= 0;
}

static bool ask_postgres(long rows) {
    char query[96];
    snprintf(query, sizeof query, "select count(*) from (select generate_series(1, %ld)) t", rows);
    PGresult *result = PQexec(database, query);
    bool succeeded = PQresultStatus(result) == PGRES_TUPLES_OK;
    PQclear(result);
    return succeeded;
}

/* The PG* variables name the server. */
static void connect_to_postgres(void) {
    database = PQconnectdb("options='-c statement_timeout=1000 -c jit=off'");
    if (PQstatus(database) != CONNECTION_OK)
        errx(1, "%s", PQerrorMessage(database));
}

/* Finds the number of rows that takes an idle server `work_s` to count. */
static void size_query(void) {
    double least_s = INFINITY;
    connect_to_postgres();
    for (int i = 0; i < 10; i++) {
        double start_s = real_s();
        if (!ask_postgres(500000))
            errx(1, "%s", PQerrorMessage(database));
        least_s = fmin(least_s, real_s() - start_s);
    }
    rows_per_query = (long)(500000 * s->work_s / least_s);
    PQfinish(database);
}

static int recompute(xfetch_job *job, void *asked_s) {
    uint64_t key;
    memcpy(&key, xfetch_job_key(job, NULL), sizeof key);
    unsigned call = ++mine->callbacks;
    mine->delayed += mine->failures == 0 && now_s() > *(double *)asked_s + 0.25;
    if (s->postgres ? ask_postgres(rows_per_query) : ask_model(key, call))
        return (int)xfetch_job_set(job, "value", 5);
    mine->failures++;
    return 1;
}

/* ---- A fleet ---- */

static xfetch_policy policy(void) {
    xfetch_policy chosen = XFETCH_POLICY_INIT;
    if (s->dies) {
        chosen.ttl_ms = 200;
        chosen.stale_if_error_ms = 60000;
    }
    return chosen;
}

static uint64_t draw_key(uint64_t seed) {
    if (s->dies)
        return xf_random_next(&seed) % s->keys;
    double drawn = uniform(&seed) * popularity[s->keys - 1];
    size_t low = 0;
    for (size_t high = s->keys - 1; low < high;) {
        size_t middle = (low + high) / 2;
        if (popularity[middle] < drawn)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void *serve(void *unused) {
    const xfetch_policy chosen = policy();
    for (;;) {
        unsigned number = mine->next_get++;
        double arrival_s = s->dies ? now_s() + 0.002 : number / s->gets_per_s;
        if (arrival_s >= END_S)
            return unused;
        sleep_s(arrival_s - now_s());
        double asked_s = now_s();
        if (asked_s > arrival_s + 1)
            continue;
        uint64_t key = draw_key(number);
        xfetch_value value;
        xfetch_status status =
            xfetch_get(cache, &key, sizeof key, &chosen, recompute, &asked_s, &value);
        double end_s = now_s();
        if (status == XFETCH_OK && end_s <= arrival_s + 2) {
            size_t tick = (size_t)(fmin(end_s, END_S - 0.001) * TICKS_PER_S);
            mine->answered += arrival_s >= EVENT_S;
            mine->answers[tick]++;
            mine->stale[tick] += value.source == XFETCH_FROM_STALE;
        }
        xfetch_release(&value);
    }
}

static void stay_silent(void *user, xfetch_log_level level, const char *message) {
    (void)user, (void)level, (void)message;
}

static void flush(void) {
    if (mine->server)
        server_command(mine->server, "%s", mine->url[0] == 'r' ? "FLUSHALL" : "flush_all");
    else if (xfetch_clear(cache) != XFETCH_OK)
        errx(1, "cannot clear the cache");
}

static void run_process(unsigned number) {
    xfetch_config config = XFETCH_CONFIG_INIT;
    config.adaptive_limit = mine->adaptive;
    config.max_shared_recomputes = mine->fixed_limit;
    config.log = stay_silent;
    xfetch_error error;
    if (xfetch_open_url(mine->url, &config, &cache, &error) != XFETCH_OK)
        errx(1, "%s", error.message);
    if (s->postgres)
        connect_to_postgres();
    const xfetch_policy chosen = policy();
    for (uint64_t key = number; key < s->keys; key += s->processes)
        xfetch_set(cache, &key, sizeof key, &chosen, "value", 5);
    if (++mine->ready == s->processes)
        mine->zero_s = real_s();
    while (mine->zero_s == 0)
        sleep_s(0.02);

    pthread_t threads[MOST_THREADS];
    for (unsigned i = 0; i < s->threads; i++)
        if (pthread_create(&threads[i], NULL, serve, NULL) != 0)
            errx(1, "cannot start a thread");
    sleep_s(EVENT_S - now_s());
    if (number == 0 && !s->dies)
        flush();
    for (unsigned i = 0; i < s->threads; i++)
        pthread_join(threads[i], NULL);
    xfetch_close(cache);
}

static void start_fleet(fleet *f) {
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&f->mutex, &shared);
    for (unsigned number = 0; number < s->processes; number++) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        if (child > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        mine = f;
        run_process(number);
        _exit(0);
    }
}

static void wait_for_fleets(void) {
    for (int status; wait(&status) > 0;)
        if (status != 0)
            errx(1, "a process failed");
}

/* ---- Results ---- */

static double share_answered(const fleet *f) {
    return f->answered / ((END_S - EVENT_S) * s->gets_per_s);
}

static unsigned per_s(const atomic_uint *ticks, double from_s, double to_s) {
    unsigned sum = 0;
    for (int i = (int)(from_s * TICKS_PER_S); i < (int)(to_s * TICKS_PER_S); i++)
        sum += ticks[i];
    return (unsigned)(sum / (to_s - from_s));
}

/* Normal service is no stale answer, and nine tenths of the answers that no limit gives. */
static bool report_death(const fleet *none, const fleet *adaptive) {
    unsigned dead = per_s(adaptive->answers, EVENT_S + 3, RETURN_S);
    unsigned back = per_s(adaptive->answers, RETURN_S + 3, END_S);
    unsigned stale = per_s(adaptive->stale, RETURN_S + 3, END_S);
    unsigned usual = per_s(none->answers, RETURN_S + 3, END_S);
    printf("  answers a second from 3 s after its death: %u, against %u with no limit\n", dead,
           per_s(none->answers, EVENT_S + 3, RETURN_S));
    printf("  and from 3 s after its return: %u with %u stale, against %u\n", back, stale, usual);
    return per_s(adaptive->answers, EVENT_S + 2.75, EVENT_S + 3.25) > 1000 && dead > 1000 &&
           stale == 0 && back >= 0.9 * usual;
}

static bool report(const fleet *fleets, size_t count) {
    if (s->dies)
        return report_death(&fleets[0], &fleets[1]);
    double best = 0;
    for (const fleet *f = fleets; f < fleets + count; f++) {
        printf("  %-10s %5.1f%% answered, %5u callbacks succeeded, %5u failed\n", f->name,
               100 * share_answered(f), f->callbacks - f->failures, f->failures);
        best = f->adaptive ? best : fmax(best, share_answered(f));
    }
    double ratio = share_answered(&fleets[1]) / best;
    printf("  the default over the best of the others: %.2f\n", ratio);
    if (s->knee && fleets[0].failures == 0) {
        puts("  nothing failed with no limit, so the origin was not overloaded");
        return false;
    }
    return s->knee ? ratio >= 0.9 : ratio >= 0.97 && fleets[1].delayed == 0;
}

/* A server is a millisecond away. It ends with this process. */
static void start_backend(fleet *f, const char *backend, const char *directory) {
    if (strcmp(backend, "shm") == 0) {
        snprintf(f->url, sizeof f->url, "shm://%s/%s-%d-%u", directory, s->name, f->adaptive,
                 f->fixed_limit);
        return;
    }
    f->server = server_start(strcmp(backend, "redis") == 0 ? SERVER_REDIS : SERVER_MEMCACHED, NULL);
    const test_proxy *proxy = proxy_start(server_port(f->server), (proxy_delay){.ms = 1});
    snprintf(f->url, sizeof f->url, "%s://%s?prefix=bench:", backend, proxy_address(proxy));
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 4 && i < sizeof scenarios / sizeof *scenarios; i++)
        s = strcmp(argv[1], scenarios[i].name) == 0 ? &scenarios[i] : s;
    if (!s)
        errx(2, "usage: bench-overload SCENARIO BACKEND DIRECTORY_FOR_REGIONS");
    for (unsigned i = 0; i < s->keys; i++)
        popularity[i] = (i > 0 ? popularity[i - 1] : 0) + pow(i + 1, -0.9);
    if (s->postgres)
        size_query();

    size_t count = s->knee ? 5 : 2;
    fleet *fleets = mmap(NULL, count * sizeof *fleets, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fleets == MAP_FAILED)
        err(1, "mmap");
    for (unsigned i = 0; i < count; i++) {
        fleet *f = &fleets[i];
        f->adaptive = i == 1;
        f->fixed_limit = i < 2 ? 0 : s->knee * i / 2;
        if (f->fixed_limit > 0)
            snprintf(f->name, sizeof f->name, "fixed at %u", f->fixed_limit);
        else
            snprintf(f->name, sizeof f->name, "%s", f->adaptive ? "default" : "no limit");
        start_backend(f, argv[2], argv[3]);
        start_fleet(f);
        if (s->knee)
            wait_for_fleets();
    }
    wait_for_fleets();
    printf("%s on %s\n", s->name, argv[2]);
    bool met = report(fleets, count);
    printf("  the target is %s\n", met ? "met" : "MISSED");
    return !met;
}

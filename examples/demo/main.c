/* The demo's flags, its rows, and the processes that run them. */
#include "demo.h"

#include "open_cache.h"
#include "options.h"

#include <err.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT (XFETCH_LOCK | XFETCH_EARLY)
#define REAL_DURATION_S 9 /* What the default scale aims for. */
#define MAX_REAL_RATE 2000
#define MIN_REAL_RENDER_S 0.01

struct settings settings = {.rate = 10,
                            .render_s = 3,
                            .ttl_s = 30,
                            .beta = 1,
                            .timeout_s = 10,
                            .capacity = 4,
                            .pages = 40,
                            .processes = 1,
                            .backend = "memory://"};

static row expiry_rows[] = {{"no protection", .strategy = 0},
                            {"LOCK", .strategy = XFETCH_LOCK},
                            {"EARLY", .strategy = XFETCH_EARLY},
                            {"STALE", .strategy = XFETCH_STALE},
                            {"STALE|BACKGROUND", .strategy = XFETCH_STALE | XFETCH_BACKGROUND},
                            {"LOCK|EARLY default", .strategy = DEFAULT},
                            {0}};

static row collapse_rows[] = {
    {"no protection", .strategy = 0},
    {"LOCK", .strategy = XFETCH_LOCK},
    {"LOCK|EARLY default", .strategy = DEFAULT},
    {"no protection", .strategy = 0, .flush = true},
    {"adaptive_limit 0", .strategy = DEFAULT, .flush = true, .unlimited = true},
    {"default", .strategy = DEFAULT, .flush = true},
    {"a fixed limit", .strategy = DEFAULT, .flush = true, .limited = true},
    {0}};

static row outage_rows[] = {{"no protection", .strategy = 0},
                            {"outage_ms 0", .strategy = DEFAULT, .keeps_nothing = true},
                            {"outage_ms 1 s", .strategy = DEFAULT},
                            {0}};

/* Fills in what follows from the flags, and refuses a story that threads cannot act out. */
static void settle_times(void) {
    struct settings *s = &settings;
    if (s->duration_s == 0)
        s->duration_s = (s->collapse ? 5 : 3) * fmax(s->ttl_s, s->render_s);
    double max_scale = fmin(MAX_REAL_RATE / s->rate, s->render_s / MIN_REAL_RENDER_S);
    if (s->scale == 0)
        s->scale = fmin(s->duration_s / REAL_DURATION_S / (s->collapse ? 2 : 1), max_scale);

    double requests = s->rate * s->duration_s;
    if (s->scale > max_scale)
        usage_error("--scale can be %g at most with this --rate and --render", max_scale);
    if (requests < 1 || requests > 1e6)
        usage_error("--rate times --duration is %g requests; keep it from 1 to a million",
                    requests);
    if (s->rate * (s->collapse ? s->timeout_s : s->render_s) > 1000)
        usage_error("--rate times %s is over 1,000 threads for a row; lower one of them",
                    s->collapse ? "--timeout" : "--render");
    if (s->collapse && s->timeout_s <= s->render_s)
        usage_error("--timeout must be longer than --render, or no page is ever rendered");
}

static const char *read_flags(int argc, char **argv) {
    struct settings *s = &settings;
    const char *scenario = "expiry", *csv = NULL;
    const flag flags[] = {
        {"scenario", "expiry; collapse of the origin; or outage of the cache's server",
         .text = &scenario},
        {"rate", "requests a second", .number = &s->rate, .min = 0.01, .max = 10000},
        {"render", "seconds to render a page", .number = &s->render_s, .min = 0.001, .max = 3600},
        {"ttl", "seconds that a page stays fresh", .number = &s->ttl_s, .min = 0.01, .max = 86400},
        {"beta", "eagerness of early expiration", .number = &s->beta, .max = 100},
        {"duration", "seconds of traffic (default three TTLs, or five in a collapse)",
         .number = &s->duration_s, .min = 0.01, .max = 1e6},
        {"scale", "how many times faster than life (default fits 10 to 20 s)", .number = &s->scale,
         .min = 0.001, .max = 1e5},
        {"backend", BACKEND_HELP, .text = &s->backend},
        {"processes", "servers sharing a row's requests", .count = &s->processes, .min = 1,
         .max = 32},
        {"csv", "also write the timelines to this file", .text = &csv},
        {"capacity", "collapse: renders at once before all slow down", .count = &s->capacity,
         .min = 1, .max = 1000},
        {"timeout", "collapse: seconds until a render fails", .number = &s->timeout_s, .min = 0.001,
         .max = 3600},
        {"pages", "collapse: pages flushed together", .count = &s->pages, .min = 1,
         .max = MAX_PAGES},
        {0}};
    const char *about =
        "Shows a cache stampede, and what each strategy does about it. Through\n"
        "examples/run, --backend shm, redis or memcached sets up a private backend.";
    parse_flags(argc, argv, about, flags);
    s->collapse = strcmp(scenario, "collapse") == 0;
    s->outage = strcmp(scenario, "outage") == 0;
    if (!s->collapse && !s->outage && strcmp(scenario, "expiry") != 0)
        usage_error("--scenario takes expiry, collapse or outage, not \"%s\"", scenario);
    if (s->outage) { /* It has defaults of its own: a busy fleet and a quick page. */
        s->rate = 100;
        s->render_s = 0.05;
        s->duration_s = REAL_DURATION_S;
        s->processes = 4;
        parse_flags(argc, argv, about, flags);
    }
    settle_times();
    return csv;
}

/* xfetch would carry on without its server, and the table would mislead. */
static void check_backend(void) {
    xfetch_cache *cache = open_cache(settings.backend, (xfetch_config)XFETCH_CONFIG_INIT);
    xfetch_value value;
    xfetch_status status = xfetch_peek(cache, "demo", 4, &value);
    xfetch_release(&value);
    xfetch_close(cache);
    if (status == XFETCH_BACKEND_FAILED)
        errx(1, "the backend does not answer");
}

static void print_story(void) {
    const struct settings *s = &settings;
    printf("A page takes %g s to render and stays fresh for %g s. %g requests come each second.\n",
           s->render_s, s->ttl_s, s->rate);
    if (s->collapse)
        printf("Beyond %u renders at once the origin slows down, and after %g s a render fails.\n",
               s->capacity, s->timeout_s);
    if (s->processes > 1)
        printf("%u processes share the requests, %s.\n", s->processes,
               shares_cache() ? "and one cache" : "each with its own cache");
    printf("Running %g s of this in about %.0f s...\n", s->duration_s,
           ceil((s->duration_s + s->render_s) / s->scale));
    fflush(stdout);
}

static void *shared_memory(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    return memory;
}

static history *new_history(void) {
    history *h = shared_memory(sizeof *h);
    h->requests = shared_memory(request_count() * sizeof *h->requests);
    h->renders = shared_memory(request_count() * sizeof *h->renders);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&h->warm, &shared, settings.processes);
    pthread_barrierattr_destroy(&shared);
    return h;
}

/* outage.sh reads these lines, and does what they say. */
static void announce_outage(const row *rows) {
    for (const row *r = rows; r->name; r++)
        for (; r->history->arrived == 0; sleep_s(0.01))
            if (waitpid(-1, NULL, WNOHANG) != 0 && r->history->arrived == 0)
                errx(1, "a server process failed");
    for (int third = 1; third <= 2; third++) {
        double time_s = settings.duration_s * third / 3;
        sleep_s(time_s - now_s(rows->history));
        printf("The server %s at %g s.\n", third == 1 ? "dies" : "returns, empty,", time_s);
        fflush(stdout);
    }
}

static void run_rows(row *rows) {
    pid_t parent = getpid();
    settings.run_id = (uint64_t)time(NULL) << 32 | (uint64_t)parent;
    for (row *r = rows; r->name; r++) {
        r->history = new_history();
        for (unsigned process = 0; process < settings.processes; process++) {
            pid_t child = fork();
            if (child < 0)
                err(1, "fork");
            if (child > 0)
                continue;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() == parent)
                serve(r, process);
            exit(0);
        }
    }
    if (settings.outage)
        announce_outage(rows);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            errx(1, "a server process failed");
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "");
    const char *csv_path = read_flags(argc, argv);
    check_backend();
    FILE *csv = csv_path ? fopen(csv_path, "we") : NULL;
    if (csv_path && !csv)
        err(1, "cannot write %s", csv_path);

    row *rows = settings.collapse ? collapse_rows : settings.outage ? outage_rows : expiry_rows;
    print_story();
    run_rows(rows);
    print_report(rows);
    if (csv) {
        write_csv(rows, csv);
        if (ferror(csv) || fclose(csv) != 0)
            err(1, "cannot write %s", csv_path);
    }
    return 0;
}

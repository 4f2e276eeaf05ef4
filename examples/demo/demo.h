/* The demo runs each row of its table side by side, as real processes with a thread per request.
 * They write what happened to memory that they share with the parent, which reports it.
 *
 * Times ending in _s are in the story's seconds, which pass `scale` times faster than real ones.
 * Time 0 is when a row's pages have just been cached. */
#ifndef EXAMPLES_DEMO_H
#define EXAMPLES_DEMO_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <xfetch/xfetch.h>

#define MAX_PAGES 1000

/* Constant once the flags are read. */
extern struct settings {
    bool collapse; /* The origin slows under load, and times out. */
    bool outage;   /* The server is down for the middle third of the time. */
    double rate, render_s, ttl_s, beta, duration_s, scale, timeout_s;
    unsigned capacity, pages, processes;
    const char *backend;
    uint64_t run_id; /* Keeps this run's keys apart from all others on a shared server. */
} settings;

typedef struct request_log {
    double latency_s;
    xfetch_source source; /* XFETCH_FROM_NONE when it failed. */
} request_log;

typedef struct render_log {
    double start_s, end_s;
    unsigned at_once; /* Renders in flight when it began, itself included. */
} render_log;

/* One row's history, shared by its processes. Each log entry has a single writer. */
typedef struct history {
    pthread_barrier_t warm;
    _Atomic int64_t zero_ns;
    atomic_uint arrived, in_flight, render_count;
    request_log *requests; /* Request i arrives at i / rate. */
    render_log *renders;   /* No request causes more than one. */
} history;

typedef struct row {
    const char *name;
    unsigned strategy;  /* 0 is a plain cache: look, and on a miss render and store. */
    bool flush;         /* Many pages that vanish together, instead of one that expires. */
    bool unlimited;     /* Sets adaptive_limit to 0. */
    bool limited;       /* Holds the fleet to the origin's capacity, which it has been told. */
    bool keeps_nothing; /* Sets outage_ms to 0. */
    history *history;
} row;

static inline unsigned request_count(void) {
    return (unsigned)(settings.duration_s * settings.rate);
}

static inline bool shares_cache(void) {
    return strncmp(settings.backend, "memory:", strlen("memory:")) != 0;
}

/* origin.c */
void start_clock(history *h);
double now_s(const history *h);
void sleep_s(double duration_s);
/* False when it timed out. */
bool render_page(history *h);

/* server.c: all that one process of a row does. */
void serve(const row *r, unsigned process);

/* report.c: `rows` ends with a NULL name. */
void print_report(const row *rows);
void write_csv(const row *rows, FILE *file);

#endif

/* Turns the rows' histories into tables, timelines and CSV. */
#include "demo.h"

#include <err.h>
#include <langinfo.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NAME_WIDTH 18
#define COLUMNS 60
#define CSV_LINES 900

/* A figure for the time from one instant up to another. */
typedef double measure_fn(const history *h, double from_s, double to_s);

static double most_at_once(const history *h, double from_s, double to_s) {
    unsigned already = 0, most = 0;
    for (const render_log *r = h->renders; r < h->renders + h->render_count; r++) {
        already += r->start_s < from_s && r->end_s > from_s;
        if (r->start_s >= from_s && r->start_s < to_s && r->at_once > most)
            most = r->at_once;
    }
    return fmax(already, most);
}

/* The percentage answered from the cache at once. A span between two requests takes the first. */
static double hit_rate(const history *h, double from_s, double to_s) {
    unsigned i = (unsigned)fmin(from_s * settings.rate, request_count() - 1);
    unsigned hits = 0, count = 0;
    do {
        xfetch_source source = h->requests[i].source;
        hits += source == XFETCH_FROM_CACHE || source == XFETCH_FROM_STALE;
        count++;
    } while (++i < request_count() && i + 1 <= to_s * settings.rate);
    return 100.0 * hits / count;
}

static unsigned answers_from(const history *h, xfetch_source source) {
    unsigned count = 0;
    for (unsigned i = 0; i < request_count(); i++)
        count += h->requests[i].source == source;
    return count;
}

static int by_latency(const void *a, const void *b) {
    double x = ((const request_log *)a)->latency_s, y = ((const request_log *)b)->latency_s;
    return (x > y) - (x < y);
}

/* These scenarios are judged by whether the hit rate comes back. */
static bool shows_recovery(void) {
    return settings.collapse || settings.outage;
}

static void print_row(const row *r) {
    const history *h = r->history;
    size_t count = request_count();
    request_log *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        errx(1, "out of memory");
    qsort(memcpy(sorted, h->requests, count * sizeof *sorted), count, sizeof *sorted, by_latency);

    printf("%-*s %8u %8.0f", NAME_WIDTH, r->name, h->render_count, most_at_once(h, 0, INFINITY));
    if (shows_recovery())
        printf(
            " %8u %7.0f%%", answers_from(h, XFETCH_FROM_NONE),
            hit_rate(h, settings.duration_s * (settings.outage ? 0.9 : 0.75), settings.duration_s));
    else
        printf(" %8u %8u",
               answers_from(h, XFETCH_FROM_RECOMPUTE) + answers_from(h, XFETCH_FROM_WAIT),
               answers_from(h, XFETCH_FROM_STALE));
    printf(" %8.2f s %8.2f s\n", sorted[count / 2].latency_s, sorted[count - 1].latency_s);
    free(sorted);
}

static void print_table(const row *first, const row *end) {
    bool recovery = shows_recovery();
    printf("\n%*s %8s %8s %8s %8s %10s %10s\n", NAME_WIDTH, "", "", "most at",
           recovery ? "failed" : "callers", recovery ? "final" : "stale", "median", "worst");
    printf("%*s %8s %8s %8s %8s %10s %10s\n", NAME_WIDTH, "", "renders", "once",
           recovery ? "answers" : "waited", recovery ? "hit rate" : "answers", "latency",
           "latency");
    for (const row *r = first; r < end; r++)
        print_row(r);
}

static void print_timeline(const row *first, const row *end, measure_fn *measure, double top) {
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const ascii[] = {" ", "_", ".", ":", "-", "=", "+", "*", "#"};
    const char *const *bars = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : ascii;
    double step_s = settings.duration_s / COLUMNS;

    for (const row *r = first; r < end; r++) {
        printf("%-*s|", NAME_WIDTH, r->name);
        for (int i = 0; i < COLUMNS; i++) {
            double height = measure(r->history, i * step_s, (i + 1) * step_s) / top;
            fputs(bars[(int)ceil(8 * fmin(height, 1))], stdout);
        }
        puts("|");
    }
    printf("%*s%-*d%-*g%g s\n", NAME_WIDTH, "", COLUMNS / 2, 0, COLUMNS / 2 - 2,
           settings.duration_s / 2, settings.duration_s);
}

static void print_section(const row *first, const row *end) {
    if (first->flush)
        printf("\n%u pages share the requests, and all are flushed at %g s.\n", settings.pages,
               settings.ttl_s);
    else if (settings.collapse)
        printf("\nOne page gets every request, and expires at %g s.\n", settings.ttl_s);
    print_table(first, end);

    if (shows_recovery()) {
        printf("\nHit rate over time (a full bar is 100%%)\n");
        print_timeline(first, end, hit_rate, 100);
        return;
    }
    double top = 1;
    for (const row *r = first; r < end; r++)
        top = fmax(top, most_at_once(r->history, 0, INFINITY));
    printf("\nRenders in flight over time (a full bar is %.0f)\n", top);
    print_timeline(first, end, most_at_once, top);
}

void print_report(const row *rows) {
    for (const row *end = rows; rows->name; rows = end) {
        while (end->name && end->flush == rows->flush)
            end++;
        print_section(rows, end);
    }
}

void write_csv(const row *rows, FILE *file) {
    double step_s = settings.duration_s / CSV_LINES;
    fputs("event,row,seconds,renders_in_flight,hit_percent\n", file);
    for (const row *r = rows; r->name; r++) {
        for (int i = 0; i < CSV_LINES; i++) {
            double from_s = i * step_s;
            fprintf(file, "%s,%s,%g,%.0f,%.0f\n", r->flush ? "flush" : "expiry", r->name, from_s,
                    most_at_once(r->history, from_s, from_s),
                    hit_rate(r->history, from_s, from_s + step_s));
        }
    }
}

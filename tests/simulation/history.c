/* A history in words. */
#include "simulation/history.h"

#include <inttypes.h>

static void print_span(FILE *out, uint64_t start_ns, uint64_t end_ns, uint64_t origin_ns) {
    fprintf(out, " from %.3f ms", (double)(start_ns - origin_ns) / 1e6);
    if (end_ns)
        fprintf(out, " to %.3f ms", (double)(end_ns - origin_ns) / 1e6);
    else
        fputs(" for ever", out);
}

static void print_job(FILE *out, const history_job *job, uint64_t origin_ns) {
    static const char *const outcomes[] = {"left", "made", "failed to make"};
    fprintf(out, "; %s v%" PRIu64, outcomes[job->outcome], job->version);
    print_span(out, job->start_ns, job->end_ns, origin_ns);
    fprintf(out, ", TTL %" PRIu64 " ms", job->ttl_ms);
    if (job->tags)
        fprintf(out, ", tags %#x", job->tags);
    if (job->previous)
        fprintf(out, ", %s v%" PRIu64, job->renews ? "keeping" : "replacing", job->previous);
    if (job->final)
        fputs(", finally", out);
    if (job->paused)
        fprintf(out, ", pause %" PRIu64 " ms", job->pause_ms);
    if (job->pauses_origin)
        fputs(", pausing its origin", out);
    if (job->input)
        fprintf(out, ", from #%" PRIu64, job->input);
}

const char *history_kind_name(history_kind kind) {
    static const char *const names[] = {"get",        "peek",   "refresh",    "background", "set",
                                        "invalidate", "expire", "reject",     "kill",       "close",
                                        "delay",      "outage", "clock step", "loss"};
    return names[kind];
}

void history_print_event(FILE *out, const history_event *event, uint64_t origin_ns) {
    static const char *const sources[] = {"nowhere", "the cache", "a stale window", "its recompute",
                                          "a wait"};
    if (event->process != HISTORY_ALL)
        fprintf(out, "p%" PRIu32 " ", event->process);
    fputs(history_kind_name(event->kind), out);
    if (event->key != HISTORY_ALL)
        fprintf(out, " k%" PRIu32, event->key);
    if (event->origin)
        fprintf(out, " o%u", event->origin);
    if (event->tag)
        fprintf(out, " tags %#x", event->tag);
    print_span(out, event->start_ns, event->end_ns, origin_ns);
    if (event->kind == HISTORY_SET)
        fprintf(out, "; wrote v%" PRIu64, event->job.version);
    else if (event->job.version)
        print_job(out, &event->job, origin_ns);
    if (event->kind < HISTORY_KILL && event->end_ns)
        fprintf(out, "; %s", xfetch_strerror(event->status));
    if (event->version)
        fprintf(out, ", v%" PRIu64 " from %s", event->version, sources[event->source]);
    fputc('\n', out);
}

void history_print_verdict(FILE *out, const history_verdict *verdict, uint64_t origin_ns) {
    fprintf(out, "promise %d is broken: %s\n", verdict->promise, verdict->reason);
    const history_event *events[] = {verdict->event, verdict->other};
    for (size_t i = 0; i < 2 && events[i]; i++) {
        fputs("    ", out);
        history_print_event(out, events[i], origin_ns);
    }
}

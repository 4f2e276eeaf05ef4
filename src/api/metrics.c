/* xfetch_stats, and the same counters as Prometheus text. */
#include "api/origins.h"
#include "base/message.h"
#include "base/sized.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

xfetch_status xfetch_stats(xfetch_cache *cache, xfetch_counters *counters) {
    if (!cache || !counters || !xf_sized_valid(counters->struct_size, sizeof *counters))
        return XFETCH_INVALID;
    xf_guard guard;
    xfetch_status status = xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;
    xfetch_counters full;
    xf_engine_stats(&cache->engine, &full);
    xf_leave(&guard);
    full.struct_size = counters->struct_size;
    memcpy(counters, &full, full.struct_size);
    return XFETCH_OK;
}

#define FIELD(name) offsetof(xfetch_counters, name)

/* Every count but the histogram. A name that ends in _total is a counter; others are gauges. */
static const struct scalar {
    const char *name, *help;
    size_t offset;
} scalars[] = {
    {"hits_total", "Fresh reads.", FIELD(hits)},
    {"misses_total", "Other reads.", FIELD(misses)},
    {"stale_answers_total", "Answers past the TTL.", FIELD(stale_answers)},
    {"early_refreshes_total", "Recomputes while fresh.", FIELD(early_refreshes)},
    {"recomputes_total", "Recomputes begun.", FIELD(recomputes)},
    {"recomputes_saved_total", "Misses without one.", FIELD(recomputes_saved)},
    {"waits_total", "Gets that waited.", FIELD(waits)},
    {"failures_total", "Failed recomputes.", FIELD(failures)},
    {"backoffs_total", "Gets in a backoff.", FIELD(backoffs)},
    {"timeouts_total", "Waits timed out.", FIELD(timeouts)},
    {"refusals_total", "Calls refused.", FIELD(refusals)},
    {"discarded_total", "Invalidated or late results.", FIELD(discarded)},
    {"too_large_total", "Values too large.", FIELD(too_large)},
    {"damaged_total", "Reads of bad data.", FIELD(damaged)},
    {"backend_errors_total", "Failed requests.", FIELD(backend_errors)},
    {"evictions_total", "Entries evicted.", FIELD(evictions)},
    {"overruns_total", "Late recomputes.", FIELD(overruns)},
    {"leases_lost_total", "Leases run out.", FIELD(leases_lost)},
    {"unconfirmed_lost_total", "Writes given up.", FIELD(unconfirmed_lost)},
    {"near_hits_total", "Hits on a copy.", FIELD(near_hits)},
    {"notices_total", "Changes heard.", FIELD(notices)},
    {"outage_answers_total", "Kept results read.", FIELD(outage_answers)},
    {"shared_waits_total", "Fleet was full.", FIELD(shared_waits)},
    {"tag_misses_total", "Dead by a tag.", FIELD(tag_misses)},
    {"tag_overflows_total", "Too many tags.", FIELD(tag_overflows)},
    {"tag_overruns_total", "Journal overrun.", FIELD(tag_overruns)},
    {"unconfirmed", "Writes to retry.", FIELD(unconfirmed)},
    {"entries", "Entries stored.", FIELD(entries)},
    {"bytes", "Memory used.", FIELD(bytes)},
    {"waiting", "Calls waiting.", FIELD(waiting)},
    {"recomputing", "Recomputes running.", FIELD(recomputing)},
};

typedef struct page {
    char *text;
    size_t size, length;
} page;

typedef struct series {
    const char *name;
    size_t position; /* in the caller's list */
    xfetch_counters sum;
} series;

XF_PRINTF(2) static void print(page *out, const char *format, ...) {
    bool room = out->length < out->size;
    va_list arguments;
    va_start(arguments, format);
    out->length += (size_t)vsnprintf(room ? out->text + out->length : NULL,
                                     room ? out->size - out->length : 0, format, arguments);
    va_end(arguments);
}

/* The length of the well-formed UTF-8 character that starts a string, or 0. */
static size_t utf8_length(const unsigned char *at) {
    if (at[0] < 0x80)
        return 1;
    size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    uint32_t point = at[0] & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3fU);
    }
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    bool valid = at[0] >= 0xc2 && at[0] <= 0xf4 && point >= least[length] && point <= 0x10ffff &&
                 (point < 0xd800 || point > 0xdfff);
    return valid ? length : 0;
}

/* One malformed byte would make Prometheus refuse the whole page, so it becomes a question mark.
 * Returns the bytes that stand for the next character, and steps over it. */
static const char *next_character(const char **at, size_t *length) {
    const char *character = *at;
    *length = utf8_length((const unsigned char *)character);
    if (*length == 0) {
        character = "?";
        *length = 1;
    }
    *at += *length;
    return character;
}

static void print_label_value(page *out, const char *at) {
    while (*at) {
        size_t length;
        const char *character = next_character(&at, &length);
        if (*character == '"' || *character == '\\' || *character == '\n')
            print(out, "\\%c", *character == '\n' ? 'n' : *character);
        else
            print(out, "%.*s", (int)length, character);
    }
}

/* Names that are equal give the same series. To Prometheus, an empty label is no label. */
static int compare_names(const char *one, const char *other) {
    one = one ? one : "";
    other = other ? other : "";
    while (*one && *other) {
        size_t length, other_length;
        const char *character = next_character(&one, &length);
        const char *other_character = next_character(&other, &other_length);
        int order = memcmp(character, other_character, (size_t)xf_min(length, other_length));
        if (order != 0)
            return order;
    }
    return !!*one - !!*other;
}

static int compare_numbers(uint64_t one, uint64_t other) {
    return (one > other) - (one < other);
}

static int by_name_and_backend(const void *first, const void *second) {
    const series *one = first, *other = second;
    int order = compare_names(one->name, other->name);
    return order != 0 ? order : compare_numbers(one->sum.backend_id, other->sum.backend_id);
}

static int by_position(const void *one, const void *other) {
    return compare_numbers(((const series *)one)->position, ((const series *)other)->position);
}

static uint64_t *field(series *of, size_t offset) {
    return (uint64_t *)(void *)((char *)&of->sum + offset);
}

static void absorb(series *into, series *from) {
    for (size_t offset = FIELD(hits); offset < sizeof into->sum; offset += sizeof(uint64_t))
        *field(into, offset) += *field(from, offset);
    if (from->position < into->position) {
        into->position = from->position;
        into->name = from->name;
    }
}

/* A series may appear only once, so this merges those with one name, and returns how many remain.
 * Each user of a shared backend reports all that it holds, so only the largest report counts. */
static size_t merge(series *all, size_t count) {
    qsort(all, count, sizeof *all, by_name_and_backend);
    for (size_t i = 1; i < count; i++) {
        xfetch_counters *last = &all[i - 1].sum, *next = &all[i].sum;
        if (next->backend_id == 0 || by_name_and_backend(&all[i - 1], &all[i]) != 0)
            continue;
        next->entries = xf_max(next->entries, last->entries);
        next->bytes = xf_max(next->bytes, last->bytes);
        last->entries = last->bytes = 0;
    }
    size_t merged = 0;
    for (size_t i = 0; i < count; i++) {
        if (merged > 0 && compare_names(all[merged - 1].name, all[i].name) == 0)
            absorb(&all[merged - 1], &all[i]);
        else
            all[merged++] = all[i];
    }
    qsort(all, merged, sizeof *all, by_position);
    return merged;
}

/* A sample up to its value. `bound` is a histogram's `le` label, or NULL. */
static void print_series(page *out, const char *cache_name, const char *name, const char *suffix,
                         const char *bound) {
    print(out, "xfetch_%s%s%s", name, suffix, cache_name || bound ? "{" : "");
    if (cache_name) {
        print(out, "cache=\"");
        print_label_value(out, cache_name);
        print(out, "\"%s", bound ? "," : "");
    }
    if (bound)
        print(out, "le=\"%s\"", bound);
    print(out, "%s ", cache_name || bound ? "}" : "");
}

static void print_heading(page *out, const char *name, const char *type, const char *help) {
    print(out, "# HELP xfetch_%s %s\n# TYPE xfetch_%s %s\n", name, help, name, type);
}

static void print_scalar(page *out, const struct scalar *scalar, series *all, size_t count) {
    const char *name = scalar->name;
    print_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", scalar->help);
    for (size_t i = 0; i < count; i++) {
        print_series(out, all[i].name, name, "", NULL);
        print(out, "%" PRIu64 "\n", *field(&all[i], scalar->offset));
    }
}

static const char histogram_name[] = "recompute_seconds";

/* No floating point is printed, since the application's locale may want a decimal comma. */
static void print_histogram(page *out, const series *of) {
    static const char bounds[XFETCH_HISTOGRAM_SIZE][8] = {"0.00025", "0.001",  "0.004",   "0.016",
                                                          "0.064",   "0.256",  "1.024",   "4.096",
                                                          "16.384",  "65.536", "262.144", "+Inf"};
    uint64_t count = 0;
    for (size_t i = 0; i < XFETCH_HISTOGRAM_SIZE; i++) {
        count += of->sum.recompute_histogram[i];
        print_series(out, of->name, histogram_name, "_bucket", bounds[i]);
        print(out, "%" PRIu64 "\n", count);
    }
    uint64_t sum_ns = of->sum.recompute_ns;
    print_series(out, of->name, histogram_name, "_sum", NULL);
    print(out, "%" PRIu64 ".%09" PRIu64 "\n", sum_ns / XF_SECOND, sum_ns % XF_SECOND);
    print_series(out, of->name, histogram_name, "_count", NULL);
    print(out, "%" PRIu64 "\n", count);
}

size_t xfetch_prometheus_many(const xfetch_counters *const *counters, const char *const *names,
                              size_t count, char *text, size_t size) {
    page out = {.text = text, .size = text ? size : 0};
    if (out.size > 0)
        text[0] = 0;
    for (size_t i = 0; i < count; i++)
        if (!counters || !counters[i] ||
            !xf_sized_valid(counters[i]->struct_size, sizeof(xfetch_counters)))
            return 0;
    /* One cache's page must not go around its allocator hooks. */
    series only = {0}, *all = count > 1 ? calloc(count, sizeof *all) : &only;
    if (!all)
        return 0;
    for (size_t i = 0; i < count; i++) {
        all[i] = (series){.name = names ? names[i] : NULL, .position = i};
        xf_sized_read(&all[i].sum, sizeof all[i].sum, counters[i]);
    }
    count = merge(all, count);

    for (size_t i = 0; i < sizeof scalars / sizeof *scalars; i++)
        print_scalar(&out, &scalars[i], all, count);
    print_heading(&out, histogram_name, "histogram", "Recompute times.");
    for (size_t i = 0; i < count; i++)
        print_histogram(&out, &all[i]);
    if (all != &only)
        free(all);
    return out.length;
}

/* Two names must never give one series, so malformed bytes are written as in a URL. */
static void print_origin_label(page *out, const char *at) {
    for (size_t length; *at; at += length > 0 ? length : 1) {
        char character[5] = {0};
        length = *at == '%' ? 0 : utf8_length((const unsigned char *)at);
        if (length > 0)
            print_label_value(out, memcpy(character, at, length));
        else
            print(out, "%%%02X", (unsigned char)*at);
    }
}

static void print_origins(page *out, const char *name, const xf_origin_copy *all, size_t count) {
    static const char *const gauges[][2] = {{"origin_limit", "0 for none."},
                                            {"origin_running", "Callbacks."},
                                            {"origin_waiting", "Calls in line."},
                                            {"origin_refusing", "Dead or paused."}};
    for (size_t gauge = 0; gauge < sizeof gauges / sizeof *gauges; gauge++) {
        print_heading(out, gauges[gauge][0], "gauge", gauges[gauge][1]);
        for (size_t i = 0; i < count; i++) {
            const xfetch_origin_state *state = &all[i].state;
            uint64_t values[] = {state->limit, state->running, state->waiting,
                                 state->dead || state->pause_ms > 0};
            print(out, "xfetch_%s{%s", gauges[gauge][0], name ? "cache=\"" : "");
            print_label_value(out, name ? name : "");
            print(out, "%sorigin=\"", name ? "\"," : "");
            print_origin_label(out, all[i].name);
            print(out, "\"} %" PRIu64 "\n", values[gauge]);
        }
    }
}

size_t xfetch_prometheus(xfetch_cache *cache, const char *name, char *text, size_t size) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    const xfetch_counters *read = xfetch_stats(cache, &counters) == XFETCH_OK ? &counters : NULL;
    page out = {.text = text, .size = text ? size : 0};
    out.length = xfetch_prometheus_many(&read, &name, 1, text, size);
    xf_guard guard;
    if (out.length == 0 || xf_enter(cache, &guard) != XFETCH_OK)
        return out.length;
    size_t count;
    xf_origin_copy *all = xf_copy_origins(&cache->engine, &count);
    print_origins(&out, name, all, count);
    xf_free(&xf_env_of(&cache->engine)->allocator, all);
    xf_leave(&guard);
    return out.length;
}

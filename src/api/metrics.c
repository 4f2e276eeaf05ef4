/* xfetch_stats, and the same counters as Prometheus text. */
#include "api/origins.h"
#include "base/message.h"
#include "base/sized.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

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

/* Every counter but the histogram. A name that ends in _total is a counter; others are gauges. */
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
    const xfetch_counters *const *counters;
    const char *const *names;
    size_t count;
} page;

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

static const char *name_of(const page *out, size_t index) {
    return out->names ? out->names[index] : NULL;
}

/* Whether two names give the same series. To Prometheus, an empty label is no label. */
static bool same_series(const char *one, const char *other) {
    one = one ? one : "";
    other = other ? other : "";
    while (*one && *other) {
        size_t length, other_length;
        const char *character = next_character(&one, &length);
        const char *other_character = next_character(&other, &other_length);
        if (length != other_length || memcmp(character, other_character, length) != 0)
            return false;
    }
    return *one == *other;
}

/* A series may appear only once, so the first counters with a name speak for all that have it. */
static bool is_first_of_series(const page *out, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (same_series(name_of(out, i), name_of(out, index)))
            return false;
    return true;
}

/* Adds up one field over a series. */
static uint64_t total(const page *out, size_t first, size_t offset) {
    uint64_t sum = 0;
    for (size_t i = first; i < out->count; i++) {
        xfetch_counters full = {0};
        if (same_series(name_of(out, i), name_of(out, first)))
            xf_sized_read(&full, sizeof full, out->counters[i]);
        uint64_t field;
        memcpy(&field, (const char *)&full + offset, sizeof field);
        sum += field;
    }
    return sum;
}

/* A sample up to its value. `bound` is a histogram's `le` label, or NULL. */
static void print_series(page *out, size_t first, const char *name, const char *suffix,
                         const char *bound) {
    const char *cache_name = name_of(out, first);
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

static void print_scalar(page *out, const struct scalar *scalar) {
    const char *name = scalar->name;
    print_heading(out, name, strstr(name, "_total") ? "counter" : "gauge", scalar->help);
    for (size_t i = 0; i < out->count; i++) {
        if (!is_first_of_series(out, i))
            continue;
        print_series(out, i, name, "", NULL);
        print(out, "%" PRIu64 "\n", total(out, i, scalar->offset));
    }
}

static const char histogram_name[] = "recompute_seconds";

/* No floating point is printed, since the application's locale may want a decimal comma. */
static void print_histogram(page *out, size_t first) {
    static const char bounds[XFETCH_HISTOGRAM_SIZE][8] = {"0.00025", "0.001",  "0.004",   "0.016",
                                                          "0.064",   "0.256",  "1.024",   "4.096",
                                                          "16.384",  "65.536", "262.144", "+Inf"};
    uint64_t count = 0;
    for (size_t i = 0; i < XFETCH_HISTOGRAM_SIZE; i++) {
        count += total(out, first, FIELD(recompute_histogram) + i * sizeof count);
        print_series(out, first, histogram_name, "_bucket", bounds[i]);
        print(out, "%" PRIu64 "\n", count);
    }
    uint64_t sum_ns = total(out, first, FIELD(recompute_ns));
    print_series(out, first, histogram_name, "_sum", NULL);
    print(out, "%" PRIu64 ".%09" PRIu64 "\n", sum_ns / XF_SECOND, sum_ns % XF_SECOND);
    print_series(out, first, histogram_name, "_count", NULL);
    print(out, "%" PRIu64 "\n", count);
}

size_t xfetch_prometheus_many(const xfetch_counters *const *counters, const char *const *names,
                              size_t count, char *text, size_t size) {
    page out = {text, text ? size : 0, 0, counters, names, count};
    if (out.size > 0)
        text[0] = 0;
    for (size_t i = 0; i < count; i++)
        if (!counters || !counters[i] ||
            !xf_sized_valid(counters[i]->struct_size, sizeof(xfetch_counters)))
            return 0;

    for (size_t i = 0; i < sizeof scalars / sizeof *scalars; i++)
        print_scalar(&out, &scalars[i]);
    print_heading(&out, histogram_name, "histogram", "Recompute times.");
    for (size_t i = 0; i < count; i++)
        if (is_first_of_series(&out, i))
            print_histogram(&out, i);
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

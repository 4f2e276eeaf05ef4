/* All that the command prints, but for a value. Bytes from outside are shown as printable ASCII
 * with \xHH for the rest, in JSON too, so that they cannot act on a terminal or split a line. */
#include "command/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const FRESHNESS[] = {
    [XFETCH_KEY_ABSENT] = "absent",         [XFETCH_KEY_FRESH] = "fresh",
    [XFETCH_KEY_STALE] = "stale",           [XFETCH_KEY_DEAD] = "dead",
    [XFETCH_KEY_UNSTORABLE] = "unstorable", [XFETCH_KEY_DAMAGED] = "damaged"};

int complain(int exit_status, const char *format, ...) {
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "xfetch: %s\n", line);
    return exit_status;
}

int exit_status_for(xfetch_status failure) {
    if (failure == XFETCH_INVALID || failure == XFETCH_TOO_LARGE)
        return EXIT_USAGE;
    return failure == XFETCH_UNSUPPORTED ? EXIT_UNSUPPORTED : EXIT_FAILED;
}

int report_status(xfetch_status status, const char *what) {
    if (status == XFETCH_OK)
        return 0;
    return complain(exit_status_for(status), "%s: %s", what, xfetch_strerror(status));
}

void *resize(void *memory, size_t count, size_t size) {
    void *resized = count <= SIZE_MAX / size ? realloc(memory, count * size) : NULL;
    if (!resized)
        exit(complain(EXIT_FAILED, "out of memory"));
    return resized;
}

static void print_bytes(const void *bytes, size_t size, bool json) {
    fputs(json ? "\"" : "", stdout);
    for (const unsigned char *byte = bytes; size > 0; byte++, size--) {
        if (*byte < ' ' || *byte > '~' || *byte == '\\')
            printf(json ? "\\\\x%02x" : "\\x%02x", *byte);
        else
            printf(json && *byte == '"' ? "\\%c" : "%c", *byte);
    }
    fputs(json ? "\"" : "", stdout);
}

/* ---- One key, as lines of "name value" or as a JSON object ---- */

static void print_name(const char *name, bool json) {
    printf(json ? ",\"%s\":" : "\n%-14s", name);
}

static void print_string(const char *name, const char *string, bool json) {
    print_name(name, json);
    print_bytes(string, strlen(string), json);
}

static void print_number(const char *name, uint64_t number, bool json) {
    print_name(name, json);
    if (number == XFETCH_FOREVER)
        fputs(json ? "null" : "forever", stdout);
    else
        printf("%" PRIu64, number);
}

static void print_switch(const char *name, bool on, bool json) {
    print_name(name, json);
    fputs(on ? "true" : "false", stdout);
}

static void print_tags(const xfetch_key_state *state, bool json) {
    fputs(json ? ",\"tags\":[" : "", stdout);
    for (size_t i = 0; i < state->tag_count; i++) {
        if (json)
            fputs(i > 0 ? "," : "", stdout);
        else
            print_name("tag", json);
        if (state->tags[i].name)
            print_bytes(state->tags[i].name, state->tags[i].name_size, json);
        else
            fputs(json ? "null" : "(invalidated)", stdout);
    }
    fputs(json ? "]" : "", stdout);
}

static bool has_result(const xfetch_key_state *state) {
    return state->freshness >= XFETCH_KEY_FRESH && state->freshness <= XFETCH_KEY_DEAD;
}

void print_state(const xfetch_key_state *state, bool json) {
    printf(json ? "{\"%s\":" : "%-14s", "key");
    print_bytes(state->key, state->key_size, json);
    print_string("state", FRESHNESS[state->freshness], json);
    if (has_result(state)) {
        print_switch("not_found", state->not_found, json);
        print_number("size", state->size, json);
        print_number("age_ms", state->age_ms, json);
        print_number("ttl_left_ms", state->ttl_left_ms, json);
        print_number("stale_left_ms", state->stale_left_ms, json);
        print_number("recompute_us", state->recompute_us, json);
        print_tags(state, json);
    }
    print_switch("held", state->held, json);
    if (state->holder.pid != 0) {
        print_string("host", state->holder.host, json);
        print_number("pid", state->holder.pid, json);
        print_number("held_ms", state->holder.held_ms, json);
    }
    if (state->failures > 0) {
        print_number("failures", state->failures, json);
        print_name("error", json);
        printf("%d", state->error);
        print_number("backoff_ms", state->backoff_ms, json);
    }
    puts(json ? "}" : "");
}

void print_origin(const xfetch_origin_state *state, bool json) {
    printf(json ? "{\"%s\":" : "%-14s", "origin");
    print_bytes(state->name, strlen(state->name), json);
    print_string("state", state->dead ? "dead" : state->limit > 0 ? "limited" : "dormant", json);
    print_number("limit", state->limit, json);
    print_number("running", state->running, json);
    print_number("usual_ms", state->usual_ms, json);
    print_number("wait_ms", state->wait_ms, json);
    if (state->pause_ms > 0) {
        print_number("pause_ms", state->pause_ms, json);
        print_name("error", json);
        printf("%d", state->error);
        print_string("message", state->message, json);
    }
    puts(json ? "}" : "\n");
}

/* ---- Tables ---- */

void print_heading(void) {
    printf("%-10s %4s %10s %10s %10s %12s  %s\n", "STATE", "HELD", "SIZE", "AGE_S", "TTL_S",
           "RECOMPUTE_MS", "KEY");
}

void print_row(const xfetch_key_state *state) {
    printf("%-10s %4s %10zu %10.1f ", FRESHNESS[state->freshness], state->held ? "yes" : "no",
           state->size, (double)state->age_ms / 1000);
    if (state->ttl_left_ms == XFETCH_FOREVER)
        printf("%10s", "forever");
    else
        printf("%10.1f", (double)state->ttl_left_ms / 1000);
    printf(" %12.1f  ", (double)state->recompute_us / 1000);
    print_bytes(state->key, state->key_size, false);
    putchar('\n');
}

/* The library's threads may log while another thread prints. */
void print_finding(xfetch_log_level level, const char *topic, const char *message, bool json) {
    static const char *const levels[] = {
        [XFETCH_LOG_ERROR] = "error", [XFETCH_LOG_WARNING] = "warning", [XFETCH_LOG_INFO] = "ok"};
    flockfile(stdout);
    if (json) {
        printf("{\"level\":\"%s\"", levels[level]);
        print_string("topic", topic, json);
        print_string("message", message, json);
        puts("}");
    } else {
        printf("%-8s %-13s %s\n", levels[level], topic, message);
    }
    funlockfile(stdout);
}

/* The counters, and their Prometheus text. */
#include "support/caller.h"

static void counters_tell_what_happened(fixture *f) {
    f->policy.strategy = XFETCH_STALE;
    assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    assert_int_equal(counters(f).waiting, 1);
    assert_int_equal(counters(f).recomputing, 1);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_status(finish(waiter), XFETCH_OK);
    assert_status(get(f, "k"), XFETCH_OK);
    assert_status(peek(f, "k"), XFETCH_OK);
    advance_ms(f, TTL_MS);
    leader = start_leader(f, "k");
    assert_value(get(f, "k"), "v1", XFETCH_FROM_STALE);
    f->origin.error = ORIGIN_ERROR;
    origin_let_go(&f->origin, 2);
    assert_value(finish(leader), "v1", XFETCH_FROM_STALE);

    xfetch_counters now = counters(f);
    assert_int_equal(now.hits, 2);
    assert_int_equal(now.misses, 5);
    assert_int_equal(now.stale_answers, 2);
    assert_int_equal(now.recomputes, 2);
    assert_int_equal(now.recomputes_saved, 2);
    assert_int_equal(now.waits, 1);
    assert_int_equal(now.failures, 1);
    assert_int_equal(now.early_refreshes + now.timeouts + now.refusals + now.discarded, 0);
    assert_int_equal(now.waiting + now.recomputing + now.backend_errors + now.damaged, 0);
    assert_int_equal(now.entries, !!(f->kind & (MEMORY | SHM)));
}

static answer hit_often(caller *self) {
    AWAIT(!self->f->origin.held);
    for (int i = 0; i < 20; i++)
        assert_status(get(self->f, self->key), XFETCH_OK);
    return (answer){.status = XFETCH_OK};
}

static void no_hit_is_lost_among_many_threads(fixture *f) {
    reopen_in_real_time(f);
    caller *callers[150];
    set(f, "k", "hot");
    origin_hold(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = start_call(f, f->cache, "k", hit_often);
    origin_let_go(&f->origin, EVERY_CALL);
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_status(finish(callers[i]), XFETCH_OK);
    assert_int_equal(counters(f).hits, 20 * COUNT(callers));
}

static void recompute_in_ms(fixture *f, unsigned ms) {
    f->origin.takes_ms = ms;
    assert_int_equal(refresh(f, "k"), XFETCH_OK);
}

static void histogram_buckets_end_at_powers_of_four(fixture *f) {
    static const unsigned times_ms[] = {0, 1, 2, 4, 5, 100, 262144, 262145, 4000000};
    static const uint64_t expected[XFETCH_HISTOGRAM_SIZE] = {1, 1, 2, 1, 0, 1, 0, 0, 0, 0, 1, 2};
    uint64_t total_ms = 0;
    for (size_t i = 0; i < COUNT(times_ms); i++) {
        recompute_in_ms(f, times_ms[i]);
        total_ms += times_ms[i];
    }
    xfetch_counters now = counters(f);
    assert_memory_equal(now.recompute_histogram, expected, sizeof expected);
    assert_int_equal(now.recompute_ns, total_ms * MS);
}

static char text[8192];

static void assert_text_has(const char *part) {
    if (!strstr(text, part))
        print_error("no %s in:\n%s", part, text);
    assert_non_null(strstr(text, part));
}

static void prometheus_text_has_typed_samples_and_a_cumulative_histogram(fixture *f) {
    recompute_in_ms(f, 1);
    recompute_in_ms(f, 1500);
    assert_status(get(f, "k"), XFETCH_OK);
    size_t length = xfetch_prometheus(f->cache, NULL, text, sizeof text);
    assert_int_equal(length, strlen(text));
    assert_text_has("# TYPE xfetch_hits_total counter\nxfetch_hits_total 1\n");
    assert_text_has("# TYPE xfetch_waiting gauge\nxfetch_waiting 0\n");
    assert_text_has("_seconds_bucket{le=\"0.00025\"} 0\n");
    assert_text_has("_seconds_bucket{le=\"0.001\"} 1\n");
    assert_text_has("_seconds_bucket{le=\"4.096\"} 2\n");
    assert_text_has("_seconds_bucket{le=\"+Inf\"} 2\n");
    assert_text_has("_seconds_sum 1.501");
    assert_text_has("_seconds_count 2\n");
}

static void name_is_escaped_and_labels_every_sample(fixture *f) {
    assert_true(xfetch_prometheus(f->cache, "a\"b\\c\n%s\xc3\xa9", text, sizeof text) > 0);
    static const char label[] = "{cache=\"a\\\"b\\\\c\\n%s\xc3\xa9\"";
    size_t samples = 0;
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (*line != '#') {
            assert_non_null(strstr(line, label));
            samples++;
        }
    assert_true(samples > 20 + XFETCH_HISTOGRAM_SIZE);
}

static void text_is_cut_like_snprintf_and_fits_8_kib(fixture *f) {
    char name[33] = "";
    memset(name, '"', sizeof name - 1);
    size_t length = xfetch_prometheus(f->cache, name, NULL, 0);
    assert_in_range(length, 1, sizeof text - 1);
    const size_t sizes[] = {1, 10, length, length + 1};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        memset(text, 'x', sizeof text);
        assert_int_equal(xfetch_prometheus(f->cache, name, text, sizes[i]), length);
        assert_int_equal(strlen(text), sizes[i] - 1);
        assert_int_equal(text[sizes[i]], 'x');
    }
    assert_int_equal(xfetch_prometheus(NULL, name, text, sizeof text), 0);
}

static void malformed_utf8_in_a_name_does_not_spoil_the_page(fixture *f) {
    static const char name[] =
        "\xe2\x82\xac\xf0\x9f\x98\x80 \xc3 \xc0\x80 \xe0\x80\x80 \xed\xa0\x80 "
        "\xf4\x90\x80\x80 \xff\x80\x80\x80";
    assert_true(xfetch_prometheus(f->cache, name, text, sizeof text) > 0);
    assert_text_has("\"\xe2\x82\xac\xf0\x9f\x98\x80 ? ?? ??? ??? ???? ???\?\"");
}

static size_t occurrences(const char *part) {
    size_t count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

static void one_page_has_each_heading_once_and_adds_up_equal_names(fixture *f) {
    recompute_in_ms(f, 1500);
    assert_status(get(f, "k"), XFETCH_OK);
    xfetch_counters one = counters(f), old = one;
    old.struct_size = offsetof(xfetch_counters, recomputes);
    const xfetch_counters *all[] = {&one, &one, &one, &old, &one, &one};
    const char *names[] = {"a?", "ab", "a\xff", "ab", NULL, ""};
    static char page[3 * sizeof text];
    size_t length = xfetch_prometheus_many(all, names, COUNT(all), page, sizeof page);
    assert_int_equal(length, strlen(page));
    assert_non_null(strstr(page, "counter\nxfetch_hits_total{cache=\"a?\"} 2\n"
                                 "xfetch_hits_total{cache=\"ab\"} 2\nxfetch_hits_total 2\n#"));
    assert_non_null(strstr(page, "xfetch_recomputes_total{cache=\"ab\"} 1\n"));
    assert_non_null(strstr(page, "_seconds_bucket{cache=\"a?\",le=\"4.096\"} 2\n"));
    assert_non_null(strstr(page, "_seconds_sum{cache=\"a?\"} 3.000"));

    assert_true(xfetch_prometheus_many(all, NULL, COUNT(all), text, sizeof text) > 0);
    assert_text_has("\nxfetch_hits_total 6\n");
    assert_int_equal(occurrences("\nxfetch_hits_total"), 1);
    assert_int_equal(occurrences("_seconds_count"), 1);
    assert_true(xfetch_prometheus_many(all, names, 2, text, sizeof text) > 0);
    assert_int_equal(occurrences("# TYPE xfetch_recompute_seconds "), 1);
}

static void entries_of_a_shared_backend_count_once(fixture *f) {
    set(f, "k", "v");
    xfetch_counters apart = counters(f);
    reopen(f);
    set(f, "a", "v");
    xfetch_counters early = counters(f);
    set(f, "b", "v");
    xfetch_counters late = counters_of(peer_or_self(f));
    const xfetch_counters *all[] = {&late, &apart, &early, &early};
    const char *names[] = {"x", "x", "x", "y"};
    static char page[2 * sizeof text];
    assert_true(xfetch_prometheus_many(all, names, COUNT(all), page, sizeof page) > 0);
    assert_non_null(
        strstr(page, f->kind & SHM ? "entries{cache=\"x\"} 3\n" : "entries{cache=\"x\"} 4\n"));
    assert_non_null(strstr(page, "entries{cache=\"y\"} 1\n"));
}

static void every_counter_has_a_sample_of_its_own(fixture *f) {
    (void)f;
    const uint64_t mark = 987654321;
    for (size_t at = offsetof(xfetch_counters, hits); at < sizeof(xfetch_counters);
         at += sizeof mark) {
        xfetch_counters one = XFETCH_COUNTERS_INIT;
        memcpy((char *)&one + at, &mark, sizeof mark);
        assert_true(xfetch_prometheus_many(&(const xfetch_counters *){&one}, NULL, 1, text,
                                           sizeof text) > 0);
        bool in_histogram = at >= offsetof(xfetch_counters, recompute_ns) &&
                            at < offsetof(xfetch_counters, overruns);
        if (!in_histogram && at != offsetof(xfetch_counters, backend_id))
            assert_int_equal(occurrences(" 987654321\n"), 1);
    }
}

static void page_is_refused_for_missing_or_uninitialised_counters(fixture *f) {
    xfetch_counters good = counters(f), zeroed = {0};
    const xfetch_counters *all[] = {&zeroed, &good, NULL};
    assert_int_equal(xfetch_prometheus_many(all, NULL, 2, text, sizeof text), 0);
    assert_int_equal(xfetch_prometheus_many(all + 1, NULL, 2, text, sizeof text), 0);
    assert_int_equal(xfetch_prometheus_many(NULL, NULL, 1, text, sizeof text), 0);
    assert_string_equal(text, "");
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, counters_tell_what_happened),
        ON(LOCAL, no_hit_is_lost_among_many_threads),
        ON(ANY, histogram_buckets_end_at_powers_of_four),
        ON(ANY, prometheus_text_has_typed_samples_and_a_cumulative_histogram),
        ON(ANY, name_is_escaped_and_labels_every_sample),
        ON(ANY, text_is_cut_like_snprintf_and_fits_8_kib),
        ON(MEMORY, malformed_utf8_in_a_name_does_not_spoil_the_page),
        ON(MEMORY, one_page_has_each_heading_once_and_adds_up_equal_names),
        ON(MEMORY | SHM, entries_of_a_shared_backend_count_once),
        ON(MEMORY, every_counter_has_a_sample_of_its_own),
        ON(MEMORY, page_is_refused_for_missing_or_uninitialised_counters),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* xfetch_get_many. Here each letter of a string is one key. */
#include "support/caller.h"

/* Sums a batch up as one character per item: the first of its value, or a mark for its status. */
static answer get_letters(fixture *f, xfetch_cache *cache, const xfetch_policy *policy,
                          const char *letters) {
    xfetch_item items[16];
    answer summary = {.size = strlen(letters)};
    for (size_t i = 0; i < summary.size; i++)
        items[i] = (xfetch_item){.key = letters + i, .key_size = 1};
    summary.status =
        xfetch_get_many(cache, items, summary.size, policy, origin_recompute_many, &f->origin);
    for (size_t i = 0; i < summary.size; i++) {
        static const char marks[] = {
            [XFETCH_NOT_FOUND] = '-',  [XFETCH_BUSY] = 'B',   [XFETCH_TIMEOUT] = 'T',
            [XFETCH_OVERLOADED] = 'O', [XFETCH_CYCLE] = 'Y',  [XFETCH_RECOMPUTE_FAILED] = '!',
            [XFETCH_CLOSED] = 'C',     [XFETCH_CANCELLED] = 0};
        answer item = answer_of(items[i].status, &items[i].value);
        summary.text[i] = *(item.status == XFETCH_OK ? item.text : &marks[item.status]);
        summary.source = item.source;
        summary.error = item.error;
    }
    return summary;
}

static answer batch(fixture *f, const char *letters) {
    return get_letters(f, f->cache, &f->policy, letters);
}

static answer call_batch(caller *self) {
    return get_letters(self->f, self->cache, &self->policy, self->key);
}

static caller *start_batch(fixture *f, const char *letters) {
    return start_call(f, f->cache, letters, call_batch);
}

static void one_callback_computes_every_missing_key(fixture *f) {
    for (unsigned strategy = 1; strategy <= 7; strategy++) {
        reopen(f);
        f->policy.strategy = strategy;
        set(f, "b", "1");
        assert_value(batch(f, "abcd"), "a1cd", XFETCH_FROM_RECOMPUTE);
        assert_value(batch(f, "dcba"), "dc1a", XFETCH_FROM_CACHE);
        assert_int_equal(f->origin.calls, strategy);
        assert_int_equal(counters(f).recomputes, 3);
        assert_int_equal(counters(f).misses, 3);
        assert_int_equal(counters(f).hits, 5);
    }
    assert_int_equal(xfetch_get_many(f->cache, NULL, 0, NULL, origin_recompute_many, NULL),
                     XFETCH_OK);
}

static void batch_reads_and_commits_in_one_call_each(fixture *f) {
    assert_string_equal(batch(f, "abcdefgh").text, "abcdefgh");
    assert_int_equal(f->tap.reads, f->kind & PEEKS ? 8 : 1);
    assert_int_equal(f->tap.writes, 1);
}

static void repeated_keys_make_one_job(fixture *f) {
    for (unsigned strategy = XFETCH_LOCK; strategy <= XFETCH_EARLY; strategy++) {
        reopen(f);
        f->policy.strategy = strategy;
        f->policy.wait_ms = 0;
        f->policy.ttl_ms = strategy == XFETCH_LOCK ? 0 : TTL_MS;
        assert_string_equal(batch(f, "abaabca").text, "abaabca");
        assert_int_equal(counters(f).recomputes, 3);
        assert_string_equal(batch(f, "aa").text, "aa");
    }
    f->origin.error = ORIGIN_ERROR;
    assert_string_equal(batch(f, "xx").text, "!!");
}

static int answer_in_three_ways(xfetch_job *const *jobs, size_t count, void *arg) {
    (void)arg;
    for (size_t i = 0; i < count; i++) {
        const char *key = xfetch_job_key(jobs[i], NULL);
        if (*key == 'v')
            (void)xfetch_job_set(jobs[i], "value", 5);
        else if (*key == 'n')
            xfetch_job_set_not_found(jobs[i]);
    }
    return 0;
}

static void each_key_has_its_own_status(fixture *f) {
    static const xfetch_status expected[] = {XFETCH_OK, XFETCH_NOT_FOUND, XFETCH_RECOMPUTE_FAILED,
                                             XFETCH_TOO_LARGE, XFETCH_INVALID};
    xfetch_item items[] = {{.key = "v", .key_size = 1},
                           {.key = "n", .key_size = 1},
                           {.key = NULL, .key_size = 0},
                           {.key = "v", .key_size = XFETCH_MAX_KEY_SIZE + 1},
                           {.key = NULL, .key_size = 1}};
    assert_int_equal(
        xfetch_get_many(f->cache, items, COUNT(items), NULL, answer_in_three_ways, NULL),
        XFETCH_OK);
    for (size_t i = 0; i < COUNT(items); i++)
        assert_status(answer_of(items[i].status, &items[i].value), expected[i]);
}

static void failed_callback_fails_its_keys_and_they_back_off(fixture *f) {
    f->policy.stale_if_error_ms = TTL_MS;
    set(f, "s", "0");
    advance_ms(f, TTL_MS);
    set(f, "f", "1");
    f->origin.error = ORIGIN_ERROR;
    answer got = batch(f, "sfab");
    assert_string_equal(got.text, "01!!");
    assert_int_equal(got.error, ORIGIN_ERROR);
    f->origin.error = 0;
    assert_string_equal(batch(f, "sfabc").text, "01!!c");
}

static void batch_stores_its_own_keys_before_it_waits_for_others(fixture *f) {
    caller *leader = start_leader(f, "b"), *batcher = start_batch(f, "acb");
    AWAIT(holds(f, "a", "a") && holds(f, "c", "c") && counters(f).waiting == 1);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_value(finish(batcher), "acv", XFETCH_FROM_WAIT);
}

static void get_waits_for_a_batch_and_invalidation_reaches_into_it(fixture *f) {
    origin_hold(&f->origin, 1);
    caller *batcher = start_batch(f, "ab");
    AWAIT(f->origin.calls == 1);
    caller *waiter = start_waiter(f, "a");
    invalidate(f, "b");
    origin_let_go(&f->origin, 1);
    assert_string_equal(finish(batcher).text, "ab");
    assert_value(finish(waiter), "a", XFETCH_FROM_WAIT);
    assert_status(peek(f, "b"), XFETCH_NOT_FOUND);
}

static void key_that_its_leader_gave_up_comes_in_a_further_callback(fixture *f) {
    caller *leader = start_leader(f, "b"), *batcher = start_batch(f, "ab");
    AWAIT(holds(f, "a", "a"));
    f->origin.exits = true;
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_CANCELLED);
    assert_value(finish(batcher), "ab", XFETCH_FROM_RECOMPUTE);
    assert_int_equal(f->origin.calls, 3);
}

static void batch_that_ends_its_thread_hands_every_key_on(fixture *f) {
    f->origin.exits = true;
    assert_status(finish(start_batch(f, "abca")), XFETCH_CANCELLED);
    f->policy.wait_ms = 0;
    assert_string_equal(batch(f, "abc").text, "abc");
}

static void batch_counts_once_against_each_limit(fixture *f) {
    f->config.max_recomputes = 2;
    f->config.max_waiters = 1;
    reopen(f);
    origin_hold(&f->origin, 1);
    caller *running = start_batch(f, "abc");
    AWAIT(f->origin.calls == 1);
    f->policy.wait_ms = 0;
    assert_string_equal(batch(f, "abxy").text, "BBxy");
    f->policy.wait_ms = 5;
    assert_string_equal(batch(f, "abx").text, "TTx");
    f->policy.wait_ms = PATIENCE_MS;
    caller *waiting = start_batch(f, "cba");
    AWAIT(counters(f).waiting == 1);
    assert_string_equal(batch(f, "axb").text, "OxO");
    origin_let_go(&f->origin, 1);
    assert_string_equal(finish(running).text, "abc");
    assert_string_equal(finish(waiting).text, "cba");
}

static void batch_waits_for_a_permit_and_still_makes_one_callback(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    caller *running = start_leader(f, "x"), *queued = start_batch(f, "abc");
    AWAIT(counters(f).waiting == 1);
    origin_let_go(&f->origin, 1);
    assert_status(finish(running), XFETCH_OK);
    assert_string_equal(finish(queued).text, "abc");
    assert_int_equal(f->origin.calls, 2);
}

static void crossing_batches_compute_each_key_once(fixture *f) {
    static const char *const orders[] = {"abcdefgh", "hgfedcba", "aceghfdb", "ddhhaacc"};
    f->policy.wait_ms = f->policy.recompute_ms = XFETCH_FOREVER;
    f->policy.strategy = XFETCH_LOCK;
    for (unsigned limit = 0; limit <= 2; limit++) {
        f->config.max_recomputes = limit;
        reopen(f);
        xfetch_cache *caches[] = {f->cache, f->kind & SHARED ? open_peer(f) : f->cache};
        for (size_t round = 1; round <= scaled(f, 100); round++) {
            caller *callers[COUNT(orders)];
            for (size_t i = 0; i < COUNT(orders); i++)
                callers[i] = start_call(f, caches[i % 2], orders[i], call_batch);
            for (size_t i = 0; i < COUNT(orders); i++)
                assert_string_equal(finish(callers[i]).text, orders[i]);
            uint64_t elsewhere = caches[1] == f->cache ? 0 : counters_of(caches[1]).recomputes;
            assert_int_equal(counters(f).recomputes + elsewhere, 8 * round);
            advance_ms(f, TTL_MS);
        }
    }
}

static void stale_keys_of_a_batch_refresh_in_the_background(fixture *f) {
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "a", "0");
    set(f, "b", "1");
    advance_ms(f, TTL_MS);
    origin_hold(&f->origin, EVERY_CALL);
    assert_value(batch(f, "aba"), "010", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, EVERY_CALL);
    AWAIT(holds(f, "a", "a") && holds(f, "b", "b"));
    assert_int_equal(f->origin.calls, 1);
}

static int batch_inside(xfetch_job *job, void *arg) {
    if (*(const char *)xfetch_job_key(job, NULL) == 'a')
        assert_string_equal(batch(arg, "xby").text, "xYy");
    return 0;
}

static void nested_batch_borrows_the_permit_and_reports_a_cycle(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    f->origin.script = batch_inside;
    assert_string_equal(batch(f, "ab").text, "ab");
}

static void batch_is_answered_while_the_backend_is_down(fixture *f) {
    f->tap.down = true;
    assert_string_equal(batch(f, "abca").text, "abca");
    assert_int_equal(f->origin.calls, 1);
}

static void close_answers_a_waiting_batch(fixture *f) {
    caller *leader = start_leader(f, "b"), *batcher = start_batch(f, "ab");
    AWAIT(holds(f, "a", "a") && counters(f).waiting == 1);
    caller *closer = start_close(f);
    assert_int_equal(finish(batcher).text[1], 'C');
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_status(finish(closer), XFETCH_OK);
}

static void largest_batch_makes_one_callback(fixture *f) {
    const size_t count = scaled(f, XFETCH_MAX_BATCH) / (SANITIZED ? 5 : 1);
    static xfetch_item items[XFETCH_MAX_BATCH];
    static size_t keys[XFETCH_MAX_BATCH];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < count; i++) {
            keys[i] = i;
            items[i] = (xfetch_item){.key = &keys[i], .key_size = sizeof *keys};
        }
        assert_int_equal(
            xfetch_get_many(f->cache, items, count, NULL, origin_recompute_many, &f->origin),
            XFETCH_OK);
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(items[i].status, XFETCH_OK);
            assert_int_equal(*(const size_t *)items[i].value.data, i);
            xfetch_release(&items[i].value);
        }
    }
    assert_int_equal(f->origin.calls, 1);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, one_callback_computes_every_missing_key),
        ON(SHARED, batch_reads_and_commits_in_one_call_each),
        ON(ANY, repeated_keys_make_one_job),
        ON(ANY, each_key_has_its_own_status),
        ON(ANY, failed_callback_fails_its_keys_and_they_back_off),
        ON(ANY, batch_stores_its_own_keys_before_it_waits_for_others),
        ON(ANY, get_waits_for_a_batch_and_invalidation_reaches_into_it),
        ON(ANY, key_that_its_leader_gave_up_comes_in_a_further_callback),
        ON(ANY, batch_that_ends_its_thread_hands_every_key_on),
        ON(ANY, batch_counts_once_against_each_limit),
        ON(ANY, batch_waits_for_a_permit_and_still_makes_one_callback),
        ON(ANY, crossing_batches_compute_each_key_once),
        ON(ANY, stale_keys_of_a_batch_refresh_in_the_background),
        ON(ANY, nested_batch_borrows_the_permit_and_reports_a_cycle),
        ON(TAPPED, batch_is_answered_while_the_backend_is_down),
        ON(ANY, close_answers_a_waiting_batch),
        ON(ANY, largest_batch_makes_one_callback),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

/* xfetch_async_get_many. A batch's keys are the letters of a string. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

static void await_batch(xfetch_async *loop, const batch_ticket *batch, xfetch_status expected) {
    RUN_UNTIL(loop, batch->dones);
    assert_int_equal(batch->status, expected);
}

static void begin_batch(xfetch_async *loop, const char *letters, batch_ticket *batch) {
    batch->defers = true;
    assert_ok(submit_batch(loop, letters, batch));
    RUN_UNTIL(loop, batch->starts);
}

static void hits_misses_and_repeats_have_one_start_and_one_done(fixture *f) {
    set(f, "b", "old");
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    assert_ok(submit_batch(loop, "abcab", &batch));
    assert_int_equal(batch.starts, 0);
    await_batch(loop, &batch, XFETCH_OK);
    assert_int_equal(batch.starts, 1);
    assert_int_equal(batch.job_count, 2);
    static const char *const texts[] = {"a", "old", "c", "a", "old"};
    for (size_t i = 0; i < COUNT(texts); i++)
        assert_value(batch.got[i], texts[i],
                     i % 3 == 1 ? XFETCH_FROM_CACHE : XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

static void batch_of_hits_or_of_nothing_is_answered_from_a_dispatch(fixture *f) {
    set(f, "a", "old");
    xfetch_async *loop = open_loop(f);
    batch_ticket hits = {.f = f}, empty = {.f = f}, cancelled = {.f = f};
    assert_ok(submit_batch(loop, "aa", &hits));
    assert_ok(submit_batch(loop, "", &empty));
    assert_ok(submit_batch(loop, "a", &cancelled));
    xfetch_async_cancel(cancelled.call);
    assert_int_equal(hits.dones + empty.dones + cancelled.dones, 0);
    await_batch(loop, &hits, XFETCH_OK);
    await_batch(loop, &empty, XFETCH_OK);
    await_batch(loop, &cancelled, XFETCH_CANCELLED);
    assert_value(hits.got[1], "old", XFETCH_FROM_CACHE);
    assert_int_equal(cancelled.got[0].size + f->origin.calls, 0);
    xfetch_async_close(loop);
}

static void batch_shares_keys_with_batches_gets_threads_and_peers(fixture *f) {
    xfetch_async *loop = open_loop(f);
    batch_ticket first = {.f = f}, second = {.f = f};
    ticket single = {.f = f};
    origin_hold(&f->origin, 1);
    caller *leader = start_get_on(f, peer_or_self(f), "d");
    AWAIT(f->origin.calls == 1);
    begin_batch(loop, "ab", &first);
    begin_batch(loop, "bcd", &second);
    assert_int_equal(second.job_count, 1);
    assert_ok(submit_get(loop, "a", &single));
    caller *waiter = start_waiter_on(f, peer_or_self(f), "c");

    finish_jobs(&second);
    RUN_UNTIL(loop, waiter->returned); /* It stores its own keys before it waits for the others. */
    assert_string_equal(finish(waiter).text, "c");
    finish_jobs(&first);
    assert_string_equal(await_answer(loop, &single).text, "a");
    origin_let_go(&f->origin, 1);
    await_batch(loop, &second, XFETCH_OK);
    assert_string_equal(second.got[0].text, "b");
    assert_string_equal(second.got[2].text, "v1");
    assert_int_equal(first.starts + second.starts + single.starts, 2);
    assert_recomputed(finish(leader));
    xfetch_async_close(loop);
}

static void key_that_another_gives_up_has_a_start_of_its_own(fixture *f) {
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    caller *leader = start_leader(f, "b");
    begin_batch(loop, "ab", &batch);
    f->origin.exits = true;
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_CANCELLED);
    finish_jobs(&batch);
    RUN_UNTIL(loop, batch.starts == 2);
    finish_jobs(&batch);
    await_batch(loop, &batch, XFETCH_OK);
    assert_value(batch.got[0], "a", XFETCH_FROM_RECOMPUTE);
    assert_value(batch.got[1], "b", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

static void each_job_has_its_own_outcome(fixture *f) {
    f->policy.stale_if_error_ms = TTL_MS;
    set(f, "c", "old");
    set(f, "d", "old");
    advance_ms(f, TTL_MS);
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    begin_batch(loop, "abcdef", &batch);
    assert_int_equal(batch.job_count, 6);
    for (size_t i = 0; i < batch.job_count; i++) {
        xfetch_job *job = batch.jobs[i];
        char key = *(const char *)xfetch_job_key(job, NULL);
        if (key == 'b')
            xfetch_job_set_not_found(job);
        else if (key != 'e')
            assert_ok(xfetch_job_set(job, "new", 3));
        xfetch_job_fail(job, key == 'd' ? XFETCH_FAIL_FINAL : 0, XFETCH_AUTO, NULL);
        xfetch_async_finish(job, key == 'c' || key == 'd' ? ORIGIN_ERROR : 0);
    }
    invalidate(f, "f");
    await_batch(loop, &batch, XFETCH_OK);
    assert_value(batch.got[0], "new", XFETCH_FROM_RECOMPUTE);
    assert_status(batch.got[1], XFETCH_NOT_FOUND);
    assert_value(batch.got[2], "old", XFETCH_FROM_STALE);
    assert_origin_failed(batch.got[3]);
    assert_status(batch.got[4], XFETCH_RECOMPUTE_FAILED);
    assert_value(batch.got[5], "new", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "a", "new") && !holds(f, "f", "new"));
    xfetch_async_close(loop);
}

static void *finish_with_its_key(void *job) {
    xfetch_async_finish(job, (int)xfetch_job_set(job, xfetch_job_key(job, NULL), 1));
    return NULL;
}

static void jobs_may_finish_on_any_threads_even_while_the_handle_closes(fixture *f) {
    for (int closes = 0; closes <= 1; closes++) {
        xfetch_async *loop = open_loop(f);
        batch_ticket batch = {.f = f};
        begin_batch(loop, closes ? "abcdefgh" : "ijklmnop", &batch);
        pthread_t threads[MOST_BATCHED];
        for (size_t i = 0; i < COUNT(threads); i++)
            assert_int_equal(pthread_create(&threads[i], NULL, finish_with_its_key, batch.jobs[i]),
                             0);
        if (!closes)
            await_batch(loop, &batch, XFETCH_OK);
        xfetch_async_close(loop);
        assert_int_equal(batch.dones, 1);
        for (size_t i = 0; i < COUNT(threads); i++) {
            assert_int_equal(pthread_join(threads[i], NULL), 0);
            assert_status(batch.got[i], closes ? XFETCH_CLOSED : XFETCH_OK);
        }
    }
}

static void cancelled_batch_never_starts_and_frees_its_keys(fixture *f) {
    set(f, "b", "old");
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    ticket after = {.f = f};
    assert_ok(submit_batch(loop, "abca", &batch));
    xfetch_async_cancel(batch.call);
    await_batch(loop, &batch, XFETCH_CANCELLED);
    for (size_t i = 0; i < 4; i++)
        assert_status(batch.got[i], XFETCH_CANCELLED);
    assert_ok(submit_get(loop, "c", &after));
    assert_value(await_answer(loop, &after), "v1", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
    assert_int_equal(batch.starts, 0);
}

static void jobs_of_a_cancelled_batch_go_on_without_its_items(fixture *f) {
    char letters[] = "ab";
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    begin_batch(loop, letters, &batch);
    caller *waiter = start_waiter(f, "b");
    xfetch_async_cancel(batch.call);
    await_batch(loop, &batch, XFETCH_CANCELLED);
    memset(letters, 'x', 2);
    memset(batch.items, 0xff, sizeof batch.items);
    finish_jobs(&batch);
    RUN_UNTIL(loop, waiter->returned && holds(f, "a", "a"));
    assert_value(finish(waiter), "b", XFETCH_FROM_WAIT);
    xfetch_async_close(loop);
}

static void close_hands_the_keys_on_and_jobs_may_finish_after_the_cache_has_gone(fixture *f) {
    set(f, "c", "old");
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    begin_batch(loop, "abc", &batch);
    (void)finish_with_its_key(batch.jobs[--batch.job_count]);
    caller *waiter = start_waiter(f, "a");
    xfetch_async_close(loop);
    assert_int_equal(batch.status, XFETCH_CLOSED);
    for (size_t i = 0; i < 3; i++)
        assert_status(batch.got[i], XFETCH_CLOSED);
    assert_recomputed(finish(waiter));
    close_cache(f);
    finish_jobs(&batch);
}

static void batch_counts_once_against_the_limits_and_times_out_by_key(fixture *f) {
    f->config.max_recomputes = f->config.max_waiters = 1;
    reopen(f);
    xfetch_async *loop = open_loop(f);
    batch_ticket running = {.f = f}, late = {.f = f}, queued = {.f = f};
    set(f, "h", "old");
    begin_batch(loop, "abc", &running);
    assert_int_equal(running.job_count, 3);
    f->policy.wait_ms = 2;
    assert_ok(submit_batch(loop, "adh", &late));
    await_batch(loop, &late, XFETCH_OK);
    assert_status(late.got[0], XFETCH_TIMEOUT);
    assert_status(late.got[1], XFETCH_TIMEOUT);
    assert_hit(late.got[2]);
    f->policy.wait_ms = PATIENCE_MS;
    assert_ok(submit_batch(loop, "de", &queued));
    RUN_UNTIL(loop, counters(f).waiting == 1);
    finish_jobs(&running);
    await_batch(loop, &queued, XFETCH_OK);
    assert_true(holds(f, "d", "d") && holds(f, "e", "e"));
    xfetch_async_close(loop);
}

static void stale_keys_are_answered_first_and_refreshed_by_one_start(fixture *f) {
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "a", "old");
    set(f, "b", "old");
    advance_ms(f, TTL_MS);
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    begin_batch(loop, "aba", &batch);
    assert_value(batch.got[2], "old", XFETCH_FROM_STALE);
    assert_int_equal(batch.job_count, 2);
    finish_jobs(&batch);
    RUN_UNTIL(loop, f->origin.released == 1);
    assert_true(holds(f, "a", "a") && holds(f, "b", "b"));
    xfetch_async_close(loop);
}

typedef struct page {
    batch_ticket rows;
    xfetch_async *loop;
    ticket self;
} page;

static void start_page(xfetch_job *job, void *ticket_of_page) {
    page *built = (page *)((char *)ticket_of_page - offsetof(page, self));
    built->self.job = job;
    assert_ok(submit_batch(built->loop, "abp", &built->rows));
}

static int tag_with_its_key(xfetch_job *job, void *arg) {
    (void)arg;
    return (int)xfetch_job_tag(job, xfetch_job_key(job, NULL), 1);
}

static void nested_batch_borrows_the_permit_passes_tags_up_and_meets_a_cycle(fixture *f) {
    f->config.max_recomputes = 1;
    for (size_t i = 0; i < 2; i++) {
        reopen_with_tags(f);
        f->origin.script = tag_with_its_key;
        assert_recomputed(get(f, "a"));
        page built = {.rows.f = f, .loop = open_loop(f), .self.f = f};
        assert_ok(
            xfetch_async_get(built.loop, "p", 1, NULL, start_page, ticket_done, &built.self, NULL));
        await_batch(built.loop, &built.rows, XFETCH_OK);
        assert_status(built.rows.got[2], XFETCH_CYCLE);
        finish_job(&built.self, "page");
        assert_recomputed(await_answer(built.loop, &built.self));
        assert_true(holds(f, "p", "page"));
        invalidate_tag(f->cache, i ? "b" : "a");
        assert_status(peek(f, "p"), XFETCH_NOT_FOUND);
        xfetch_async_close(built.loop);
    }
}

static void finish_each(xfetch_job *const *jobs, size_t count, void *starts) {
    ++*(unsigned *)starts;
    for (size_t i = 0; i < count; i++)
        (void)finish_with_its_key(jobs[i]);
}

static void count_answers(xfetch_status status, xfetch_item *items, size_t count, void *counts) {
    assert_ok(status);
    for (size_t i = 0; i < count; i++)
        ((unsigned *)counts)[1] += answer_of(items[i].status, &items[i].value).status == XFETCH_OK;
}

static void large_batch_has_one_start_and_a_bad_key_fails_alone(fixture *f) {
    static xfetch_item items[5000];
    static key_name keys[COUNT(items)];
    size_t count = scaled(f, COUNT(items));
    for (size_t i = 0; i < count; i++) {
        keys[i] = numbered(i);
        items[i] = (xfetch_item){.key = i ? keys[i].text : NULL, .key_size = strlen(keys[i].text)};
    }
    unsigned counts[2] = {0};
    xfetch_async *loop = open_loop(f);
    assert_ok(
        xfetch_async_get_many(loop, items, count, NULL, finish_each, count_answers, counts, NULL));
    RUN_UNTIL(loop, counts[1]);
    assert_int_equal(counts[0], 1);
    assert_int_equal(counts[1], count - 1);
    assert_int_equal(items[0].status, XFETCH_INVALID);
    xfetch_async_close(loop);
}

static void batch_that_is_refused_fires_nothing(fixture *f) {
    xfetch_async *loop = open_loop(f);
    batch_ticket batch = {.f = f};
    assert_int_equal(submit_batch(NULL, "a", &batch), XFETCH_INVALID);
    assert_int_equal(
        xfetch_async_get_many(loop, batch.items, 1, NULL, NULL, count_answers, NULL, NULL),
        XFETCH_INVALID);
    assert_int_equal(xfetch_async_get_many(loop, batch.items, XFETCH_MAX_BATCH + 1, NULL,
                                           finish_each, count_answers, NULL, NULL),
                     XFETCH_TOO_LARGE);
    f->policy.strategy = 0;
    assert_int_equal(submit_batch(loop, "ab", &batch), XFETCH_INVALID);
    assert_int_equal(batch.items[1].status, XFETCH_INVALID);
    assert_null(batch.call);
    xfetch_async_close(loop);
    assert_int_equal(batch.starts + batch.dones, 0);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, hits_misses_and_repeats_have_one_start_and_one_done),
        ON(ANY, batch_of_hits_or_of_nothing_is_answered_from_a_dispatch),
        ON(ANY, batch_shares_keys_with_batches_gets_threads_and_peers),
        ON(ANY, key_that_another_gives_up_has_a_start_of_its_own),
        ON(ANY, each_job_has_its_own_outcome),
        ON(ANY, jobs_may_finish_on_any_threads_even_while_the_handle_closes),
        ON(ANY, cancelled_batch_never_starts_and_frees_its_keys),
        ON(ANY, jobs_of_a_cancelled_batch_go_on_without_its_items),
        ON(ANY, close_hands_the_keys_on_and_jobs_may_finish_after_the_cache_has_gone),
        ON(ANY, batch_counts_once_against_the_limits_and_times_out_by_key),
        ON(ANY, stale_keys_are_answered_first_and_refreshed_by_one_start),
        ON(ANY, nested_batch_borrows_the_permit_passes_tags_up_and_meets_a_cycle),
        ON(ANY, large_batch_has_one_start_and_a_bad_key_fails_alone),
        ON(ANY, batch_that_is_refused_fires_nothing),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

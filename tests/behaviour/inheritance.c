/* Values that are built from other values. See support/tagging.h for the keys. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

static void tags_pass_up_from_a_miss_or_a_hit_at_any_depth(fixture *f) {
    static const char *const already_cached[] = {"other", "r#a", "q>r#a", "p>q>r#a"};
    for (size_t i = 0; i < COUNT(already_cached); i++) {
        reopen_with_tags(f);
        assert_recomputed(get(f, already_cached[i]));
        assert_recomputed(get(f, "o>p>q>r#a"));
        assert_hit(get(f, "o>p>q>r#a"));
        invalidate_tag(peer_or_self(f), "a");
        f->origin.calls = 10;
        assert_value(get(f, "o>p>q>r#a"), "v14", XFETCH_FROM_RECOMPUTE);
    }
}

static void parent_has_the_tags_of_all_its_children_and_gives_them_none(fixture *f) {
    static const char *const tags[] = {"p", "a", "b"};
    reopen_with_tags(f);
    assert_recomputed(get(f, "p#p>x#a+y#b"));
    for (size_t i = 0; i < COUNT(tags); i++) {
        unsigned calls = f->origin.calls;
        invalidate_tag(f->cache, tags[i]);
        assert_recomputed(get(f, "p#p>x#a+y#b"));
        assert_int_equal(f->origin.calls - calls, i == 0 ? 1 : 2);
    }
}

static void parent_keeps_its_own_ttl(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "row#a"));
    advance_ms(f, TTL_MS - 1);
    assert_int_equal(get(f, "page>row#a").ttl_left_ms, TTL_MS);
    advance_ms(f, TTL_MS - 1);
    assert_hit(get(f, "page>row#a"));
}

static void child_that_was_not_found_passes_its_tags_up(fixture *f) {
    reopen_with_tags(f);
    f->origin.not_found = true;
    assert_status(get(f, "row#a"), XFETCH_NOT_FOUND);
    f->origin.not_found = false;
    assert_value(get(f, "page>row#a"), "v2", XFETCH_FROM_RECOMPUTE);
    invalidate_tag(f->cache, "a");
    assert_value(get(f, "page>row#a"), "v4", XFETCH_FROM_RECOMPUTE);
}

static void child_that_is_never_stored_passes_its_tags_up(fixture *f) {
    reopen_with_tags(f);
    caller *parent = start_leader(f, "page>row#a");
    f->policy.ttl_ms = 0; /* for the child alone */
    origin_let_go(&f->origin, 1);
    assert_value(finish(parent), "v2", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "page>row#a", "v2"));
    invalidate_tag(f->cache, "a");
    assert_status(peek(f, "page>row#a"), XFETCH_NOT_FOUND);
}

static void child_that_another_caller_computed_passes_its_tags_up(fixture *f) {
    reopen_with_tags(f);
    caller *child = start_leader(f, "row#a"), *parent = start_waiter(f, "page>row#a");
    origin_let_go(&f->origin, 1);
    assert_value(finish(child), "v1", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(parent), "v1", XFETCH_FROM_RECOMPUTE);
    assert_true(holds(f, "page>row#a", "v1"));
    invalidate_tag(f->cache, "a");
    assert_status(peek(f, "page>row#a"), XFETCH_NOT_FOUND);
}

/* ---- Stale children ---- */

static void page_is_not_rebuilt_from_a_stale_row(fixture *f) {
    for (unsigned background = 0; background <= XFETCH_BACKGROUND;
         background += XFETCH_BACKGROUND) {
        reopen_with_tags(f);
        f->policy.strategy = XFETCH_STALE | background;
        assert_value(get(f, "page>row"), "v2", XFETCH_FROM_RECOMPUTE);
        expire(f, "row");
        expire(f, "page>row");
        assert_status(get(f, "page>row"), XFETCH_OK);
        AWAIT(peek(f, "page>row").status == XFETCH_OK);
        assert_true(holds(f, "page>row", "v4"));
    }
}

static void nested_get_waits_for_a_refresh_that_others_do_not_wait_for(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE;
    assert_recomputed(get(f, "row#a"));
    expire_tag(f->cache, "a");
    caller *child = start_leader(f, "row#a"), *parent = start_waiter(f, "page>row#a");
    assert_value(get(f, "row#a"), "v1", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 2);
    assert_value(finish(child), "v2", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(parent), "v2", XFETCH_FROM_RECOMPUTE);
}

static int fail_for_rows(xfetch_job *job, void *f) {
    return *(const char *)xfetch_job_key(job, NULL) == 'r' ? ORIGIN_ERROR : build_from_key(job, f);
}

static void stale_child_stands_in_for_a_failure_and_no_ancestor_is_fresh(fixture *f) {
    static const char *const rows[] = {"row", "row#a"}, *const sites[] = {"s>p>row", "s>p>row#a"};
    for (size_t i = 0; i < COUNT(rows); i++) {
        reopen_with_tags(f);
        f->policy.strategy = XFETCH_STALE;
        assert_recomputed(get(f, rows[i]));
        advance_ms(f, TTL_MS);
        f->origin.script = fail_for_rows;
        assert_string_equal(get(f, sites[i]).text, "v1");
        assert_status(peek(f, sites[i]), XFETCH_NOT_FOUND);
        assert_status(peek(f, sites[i] + strlen("s>")), XFETCH_NOT_FOUND);
    }
}

static void schedule_whose_child_stays_stale_does_not_spin(fixture *f) {
    reopen_with_tags(f);
    f->policy.strategy = XFETCH_STALE;
    assert_recomputed(get(f, "row"));
    advance_ms(f, TTL_MS);
    f->origin.script = fail_for_rows;
    assert_ok(
        xfetch_schedule(f->cache, "page>row", 8, &f->policy, 1000, origin_recompute, &f->origin));
    AWAIT(f->origin.finished >= 3);
    nap_ms(50);
    assert_in_range(f->origin.calls, 3, 5);
}

static void parents_period_in_an_outage_ends_with_its_childs(fixture *f) {
    static const char *const keys[] = {"r#a", "q>r#a", "p>q>r#a"};
    f->config.outage_ms = 1000;
    reopen_with_tags(f);
    f->tap.leases_fail = f->tap.writes_fail = true;
    for (size_t i = 0; i < COUNT(keys); i++) {
        assert_value(get(f, keys[i]), "v1", XFETCH_FROM_RECOMPUTE);
        advance_ms(f, 333);
    }
    assert_value(get(f, keys[2]), "v1", XFETCH_FROM_CACHE);
    advance_ms(f, 1);
    assert_value(get(f, keys[2]), "v6", XFETCH_FROM_RECOMPUTE);
}

/* ---- Races ---- */

static void write_after_the_child_was_read_reaches_the_parent(fixture *f) {
    for (int soft = 0; soft <= 1; soft++) {
        reopen_with_tags(f);
        latch_arm(&after_building);
        caller *parent = start_get(f, "!page>row#a");
        latch_await_arrival(&after_building);
        (soft ? expire_tag : invalidate_tag)(peer_or_self(f), "a");
        assert_value(get(f, "row#a"), "v3", XFETCH_FROM_RECOMPUTE);
        latch_open(&after_building);
        assert_string_equal(finish(parent).text, "v2");
        assert_value(get(f, "!page>row#a"), "v3", XFETCH_FROM_RECOMPUTE);
    }
}

static void discarded_child_keeps_its_parent_from_being_stored(fixture *f) {
    reopen_with_tags(f);
    origin_hold(&f->origin, 2);
    caller *parent = start_get(f, "page>row");
    AWAIT(f->origin.calls == 2);
    invalidate(f, "row");
    origin_let_go(&f->origin, 2);
    assert_value(finish(parent), "v2", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "page>row"), XFETCH_NOT_FOUND);
}

/* ---- Other ways to read a child ---- */

static int read_by_batch(xfetch_job *job, void *arg) {
    static const char *const rows[] = {"1#a", "2#b"};
    if (strcmp(xfetch_job_key(job, NULL), "page") != 0)
        return build_from_key(job, arg);
    return (int)get_batch(arg, rows, COUNT(rows)).status;
}

static void nested_batch_passes_tags_up_from_hits_and_misses(fixture *f) {
    reopen_with_tags(f);
    f->origin.script = read_by_batch;
    assert_recomputed(get(f, "page"));
    for (int i = 0; i < 4; i++) {
        assert_hit(get(f, "page"));
        invalidate_tag(f->cache, i < 2 ? "a" : "b");
        assert_recomputed(get(f, "page"));
    }
}

static void get_inside_a_batchs_callback_passes_tags_to_its_jobs(fixture *f) {
    static const char *const pages[] = {"1>row#a", "2>row#a"};
    reopen_with_tags(f);
    assert_recomputed(get_batch(f, pages, COUNT(pages)));
    assert_hit(get_batch(f, pages, COUNT(pages)));
    invalidate_tag(f->cache, "a");
    for (size_t i = 0; i < COUNT(pages); i++)
        assert_status(peek(f, pages[i]), XFETCH_NOT_FOUND);
}

static int read_by_peek(xfetch_job *job, void *f) {
    (void)job;
    return (int)peek(f, "row#a").status;
}

static void nested_peek_passes_tags_up(fixture *f) {
    reopen_with_tags(f);
    assert_recomputed(get(f, "row#a"));
    f->origin.script = read_by_peek;
    assert_recomputed(get(f, "page"));
    assert_hit(get(f, "page"));
    invalidate_tag(f->cache, "a");
    assert_status(peek(f, "page"), XFETCH_NOT_FOUND);
}

typedef struct page_on_loop {
    ticket page, row; /* the page comes first, for ticket_done */
    xfetch_async *loop;
} page_on_loop;

static void start_page(xfetch_job *job, void *arg) {
    page_on_loop *self = arg;
    self->page.job = job;
    assert_ok(submit_get(self->loop, "row#a", &self->row));
}

static void get_that_a_start_submits_passes_tags_up(fixture *f) {
    for (int cached = 0; cached <= 1; cached++) {
        reopen_with_tags(f);
        if (cached)
            assert_recomputed(get(f, "row#a"));
        page_on_loop calls = {.page.f = f, .row.f = f, .loop = open_loop(f)};
        assert_ok(
            xfetch_async_get(calls.loop, "page", 4, NULL, start_page, ticket_done, &calls, NULL));
        finish_job(&calls.page, await_answer(calls.loop, &calls.row).text);
        assert_value(await_answer(calls.loop, &calls.page), "v1", XFETCH_FROM_RECOMPUTE);
        xfetch_async_close(calls.loop);
        assert_true(holds(f, "page", "v1"));
        invalidate_tag(f->cache, "a");
        assert_status(peek(f, "page"), XFETCH_NOT_FOUND);
    }
}

static void job_may_finish_before_the_get_that_its_start_submitted(fixture *f) {
    reopen_with_tags(f);
    page_on_loop calls = {.page.f = f, .row = {.f = f, .defers = true}, .loop = open_loop(f)};
    assert_ok(xfetch_async_get(calls.loop, "page", 4, NULL, start_page, ticket_done, &calls, NULL));
    RUN_UNTIL(calls.loop, calls.row.job);
    finish_job(&calls.page, "page");
    assert_value(await_answer(calls.loop, &calls.page), "page", XFETCH_FROM_RECOMPUTE);
    assert_ok(xfetch_job_tag(calls.row.job, "a", 1));
    finish_job(&calls.row, "row");
    assert_value(await_answer(calls.loop, &calls.row), "row", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(calls.loop);
}

static void get_the_second_row(xfetch_status status, xfetch_value *value, void *arg) {
    page_on_loop *self = arg;
    assert_status(answer_of(status, value), XFETCH_OK);
    assert_ok(submit_get(self->loop, "row", &self->row));
}

static void start_first_row(xfetch_job *job, void *arg) {
    (void)arg;
    xfetch_async_finish(job, (int)xfetch_job_set(job, "", 0));
}

static void start_page_of_two_rows(xfetch_job *job, void *arg) {
    page_on_loop *self = arg;
    self->page.job = job;
    assert_ok(xfetch_async_get(self->loop, "first", 5, NULL, start_first_row, get_the_second_row,
                               self, NULL));
}

static void get_from_a_nested_gets_done_is_nested_too_even_without_tags(fixture *f) {
    f->config.max_shared_recomputes = 1;
    reopen(f);
    f->policy.wait_ms = 0;
    page_on_loop calls = {.page.f = f, .row.f = f, .loop = open_loop(f)};
    assert_ok(xfetch_async_get(calls.loop, "page", 4, NULL, start_page_of_two_rows, ticket_done,
                               &calls, NULL));
    assert_recomputed(await_answer(calls.loop, &calls.row));
    finish_job(&calls.page, "page");
    assert_recomputed(await_answer(calls.loop, &calls.page));
    xfetch_async_close(calls.loop);
}

static void get_from_another_cache_passes_nothing_up(fixture *f) {
    reopen_with_tags(f);
    xfetch_cache *outer = open_peer(f);
    assert_recomputed(get_on(f, outer, "page>row#a"));
    invalidate_tag(f->cache, "a");
    invalidate_tag(outer, "a");
    assert_hit(get_on(f, outer, "page>row#a"));
}

static int name_4096_tags_for_a_row(xfetch_job *job, void *f) {
    if (strcmp(xfetch_job_key(job, NULL), "row") == 0)
        for (uint16_t tag = 0; tag < 4096; tag++)
            assert_ok(xfetch_job_tag(job, &tag, sizeof tag));
    return build_from_key(job, f);
}

static void inherited_tags_count_against_the_limit(fixture *f) {
    reopen_with_tags(f);
    f->origin.script = name_4096_tags_for_a_row;
    assert_recomputed(get(f, "full>row"));
    assert_hit(peek(f, "full>row"));
    assert_value(get(f, "site>over#a>row"), "v2", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "over#a>row"), XFETCH_NOT_FOUND);
    assert_status(peek(f, "site>over#a>row"), XFETCH_NOT_FOUND);
    assert_true(counters(f).tag_overflows > 0);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, tags_pass_up_from_a_miss_or_a_hit_at_any_depth),
        ON(ANY, parent_has_the_tags_of_all_its_children_and_gives_them_none),
        ON(ANY, parent_keeps_its_own_ttl),
        ON(ANY, child_that_was_not_found_passes_its_tags_up),
        ON(ANY, child_that_is_never_stored_passes_its_tags_up),
        ON(ANY, child_that_another_caller_computed_passes_its_tags_up),
        ON(ANY, page_is_not_rebuilt_from_a_stale_row),
        ON(ANY, nested_get_waits_for_a_refresh_that_others_do_not_wait_for),
        ON(ANY, stale_child_stands_in_for_a_failure_and_no_ancestor_is_fresh),
        ON(ANY, schedule_whose_child_stays_stale_does_not_spin),
        ON(SHARED, parents_period_in_an_outage_ends_with_its_childs),
        ON(ANY, write_after_the_child_was_read_reaches_the_parent),
        ON(ANY, discarded_child_keeps_its_parent_from_being_stored),
        ON(ANY, nested_batch_passes_tags_up_from_hits_and_misses),
        ON(ANY, get_inside_a_batchs_callback_passes_tags_to_its_jobs),
        ON(ANY, nested_peek_passes_tags_up),
        ON(ANY, get_that_a_start_submits_passes_tags_up),
        ON(ANY, job_may_finish_before_the_get_that_its_start_submitted),
        ON(ANY, get_from_a_nested_gets_done_is_nested_too_even_without_tags),
        ON(ANY, get_from_another_cache_passes_nothing_up),
        ON(ANY, inherited_tags_count_against_the_limit),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

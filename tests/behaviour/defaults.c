/* Wrong results that a cache with default settings must not give. */
#include "base/reserved.h"
#include "store/tagset.h"
#include "support/caller.h"
#include "support/loop.h"
#include "support/tagging.h"

/* ---- Nested gets without config.tags ---- */

static int fail_for_rows(xfetch_job *job, void *f) {
    return *(const char *)xfetch_job_key(job, NULL) == 'r' ? ORIGIN_ERROR : build_from_key(job, f);
}

static void page_is_built_from_a_new_row_and_not_from_a_stale_one(fixture *f) {
    static const unsigned extras[] = {0, XFETCH_BACKGROUND, XFETCH_DETACH};
    f->origin.script = build_from_key;
    for (size_t i = 0; i < COUNT(extras); i++) {
        reopen(f);
        f->origin.calls = 0;
        f->policy.strategy = XFETCH_STALE | extras[i];
        set(f, "row", "old");
        expire(f, "row");
        assert_string_equal(get(f, "page>row").text, "v2");
    }
}

static void nested_get_waits_while_others_are_given_the_stale_row(fixture *f) {
    f->origin.script = build_from_key;
    f->policy.strategy = XFETCH_STALE;
    set(f, "row", "old");
    expire(f, "row");
    caller *child = start_leader(f, "row"), *parent = start_waiter(f, "page>row");
    assert_value(get(f, "row"), "old", XFETCH_FROM_STALE);
    origin_let_go(&f->origin, 1);
    assert_recomputed(finish(child));
    assert_value(finish(parent), "v1", XFETCH_FROM_RECOMPUTE);
}

EACH_WAY(stale_row_that_stands_in_for_a_failure_leaves_no_ancestor_fresh) {
    f->origin.script = fail_for_rows;
    f->policy.stale_if_error_ms = TTL_MS;
    set(f, "row", "old");
    expire(f, "row");
    assert_string_equal(get_by(how, f, f->cache, &f->policy, "site>page>row").text, "old");
    assert_status(peek(f, "page>row"), XFETCH_NOT_FOUND);
    assert_status(peek(f, "site>page>row"), XFETCH_NOT_FOUND);
}

static void row_that_is_invalidated_while_it_is_computed_leaves_no_ancestor_stored(fixture *f) {
    f->origin.script = build_from_key;
    origin_hold(&f->origin, 3);
    caller *site = start_get(f, "site>page>row");
    AWAIT(f->origin.calls == 3);
    assert_ok(xfetch_invalidate(peer_or_self(f), "row", 3));
    origin_let_go(&f->origin, 3);
    assert_value(finish(site), "v3", XFETCH_FROM_RECOMPUTE);
    assert_status(peek(f, "page>row"), XFETCH_NOT_FOUND);
    assert_status(peek(f, "site>page>row"), XFETCH_NOT_FOUND);
}

static void cache_without_the_setting_passes_on_tags_that_another_has_named(fixture *f) {
    reopen_with_tags(f);
    xfetch_cache *tagger = open_peer(f);
    close_cache(f);
    f->config.tags = 0;
    xfetch_config config = f->config;
    config.backend = open_backend(f);
    assert_ok(xfetch_open(&config, &f->cache, NULL));
    assert_recomputed(get_on(f, tagger, "row#a"));
    assert_recomputed(get(f, "site>page>row#a"));
    assert_hit(get(f, "site>page>row#a"));
    invalidate_tag(tagger, "a");
    assert_status(peek(f, "site>page>row#a"), XFETCH_NOT_FOUND);
}

static unsigned cost_of_get(fixture *f, const char *key) {
    unsigned before = f->tap.reads + f->tap.acquires + f->tap.writes;
    assert_recomputed(get(f, key));
    return f->tap.reads + f->tap.acquires + f->tap.writes - before;
}

static void nesting_costs_no_request_for_tags(fixture *f) {
    f->origin.script = build_from_key;
    f->config.adaptive_limit = 0;
    reopen(f);
    assert_int_equal(cost_of_get(f, "flat"), 3);
    assert_int_equal(cost_of_get(f, "page>row"), 6);
    assert_int_equal(cost_of_get(f, "other>row"), 4);
}

/* ---- Nested gets on another cache, or another handle ---- */

static xfetch_cache *pages;

static answer get_page(fixture *f, const char *key) {
    return get_on(f, pages, key);
}

static bool page_is_fresh(const char *key) {
    xfetch_value value;
    return answer_of(xfetch_peek(pages, key, strlen(key), &value), &value).status == XFETCH_OK;
}

static void page_in_another_cache_takes_no_stale_row_and_no_near_copy(fixture *f) {
    f->config.near_ms = TTL_MS;
    reopen(f);
    assert_ok(xfetch_open(NULL, &pages, NULL));
    f->origin.script = build_from_key;
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "row", "old");
    assert_hit(get(f, "row"));
    assert_ok(xfetch_set(peer_or_self(f), "row", 3, &f->policy, "new", 3));
    assert_string_equal(get_page(f, "first>row").text, "new");
    expire(f, "row");
    assert_string_equal(get_page(f, "second>row").text, "v3");
    assert_true(page_is_fresh("second>row"));

    expire(f, "row");
    f->origin.script = fail_for_rows;
    assert_string_equal(get_page(f, "third>row").text, "v3");
    assert_false(page_is_fresh("third>row"));
    xfetch_close(pages);
}

/* A page's job gets "user", and from that one's `done` it gets `then`. */
typedef struct chain {
    ticket page, user, last;
    xfetch_async *of_page, *of_rows;
    const char *then;
} chain;

static void got_user(xfetch_status status, xfetch_value *value, void *ticket_of_user) {
    chain *self = (chain *)((char *)ticket_of_user - offsetof(chain, user));
    ticket_done(status, value, &self->user);
    assert_ok(submit_get(self->of_rows, self->then, &self->last));
}

static void start_user(xfetch_job *job, void *user) {
    xfetch_async_finish(job, origin_recompute(job, &((ticket *)user)->f->origin));
}

static void start_page(xfetch_job *job, void *arg) {
    chain *self = arg;
    self->page.job = job;
    assert_ok(
        xfetch_async_get(self->of_rows, "user", 4, NULL, start_user, got_user, &self->user, NULL));
}

/* The rows are in the fixture's cache. Returns the last one, which is also the page. */
static answer build_on_loops(fixture *f, bool one_handle, const char *then) {
    chain self = {.page.f = f, .user.f = f, .last.f = f, .of_rows = open_loop(f), .then = then};
    self.of_page = self.of_rows;
    if (!one_handle)
        assert_ok(xfetch_async_open(pages, &self.of_page));
    assert_ok(
        xfetch_async_get(self.of_page, "page", 4, NULL, start_page, ticket_done, &self, NULL));
    RUN_UNTIL(self.of_page, self.page.job);
    answer last = await_answer(self.of_rows, &self.last);
    finish_job(&self.page, last.text);
    assert_recomputed(await_answer(self.of_page, &self.page));
    xfetch_async_close(self.of_rows);
    if (!one_handle)
        xfetch_async_close(self.of_page);
    return last;
}

static void chained_async_gets_are_nested_under_any_config_and_on_any_handle(fixture *f) {
    f->config.max_recomputes = 1;
    f->policy.wait_ms = 0;
    f->origin.script = build_from_key;
    for (unsigned round = 0; round < 8; round++) {
        f->config.tags = round % 2 == 1;
        f->config.near_ms = round & 2 ? TTL_MS : 0;
        reopen(f);
        pages = f->cache;
        assert_recomputed(build_on_loops(f, round & 4, f->config.tags ? "cart#a" : "cart"));
        invalidate_tag(f->cache, "a");
        assert_int_equal(page_is_fresh("page"), !f->config.tags);
    }
}

static void async_page_in_another_cache_is_not_fresh_with_a_stale_row(fixture *f) {
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    for (int fails = 0; fails <= 1; fails++) {
        reopen(f);
        assert_ok(xfetch_open(NULL, &pages, NULL));
        f->origin.script = fails ? fail_for_rows : NULL;
        set(f, "row", "old");
        expire(f, "row");
        assert_source(build_on_loops(f, false, "row"),
                      fails ? XFETCH_FROM_STALE : XFETCH_FROM_RECOMPUTE);
        assert_int_equal(page_is_fresh("page"), !fails);
        xfetch_close(pages);
    }
}

/* ---- The library's own keys ---- */

static void assert_refused_by_every_call(fixture *f, xfetch_async *loop, const char *key) {
    const size_t size = strlen(key);
    ticket call = {.f = f};
    xfetch_item item = {.key = key, .key_size = size};
    assert_status(get(f, key), XFETCH_INVALID);
    assert_status(peek(f, key), XFETCH_INVALID);
    assert_status(get_by(BY_LOOP_BATCH, f, f->cache, &f->policy, key), XFETCH_INVALID);
    assert_ok(xfetch_get_many(f->cache, &item, 1, NULL, origin_recompute_many, &f->origin));
    const xfetch_status statuses[] = {
        item.status,
        submit_get(loop, key, &call),
        refresh(f, key),
        xfetch_set(f->cache, key, size, NULL, "x", 1),
        xfetch_invalidate(f->cache, key, size),
        xfetch_expire(f->cache, key, size),
        xfetch_schedule(f->cache, key, size, NULL, TTL_MS, origin_recompute, &f->origin),
        xfetch_async_set(loop, key, size, NULL, "x", 1, ticket_done, &call),
        xfetch_async_invalidate(loop, key, size, ticket_done, &call)};
    for (size_t i = 0; i < COUNT(statuses); i++)
        assert_int_equal(statuses[i], XFETCH_INVALID);
}

static void no_call_reaches_one_of_the_librarys_own_keys(fixture *f) {
    f->config.now_ns = NULL;
    f->policy.ttl_ms = XFETCH_FOREVER; /* so that the tag's key would be a hit */
    for (uint64_t near_ms = 0; near_ms <= TTL_MS; near_ms += TTL_MS) {
        f->config.near_ms = near_ms;
        reopen_with_tags(f);
        invalidate_tag(f->cache, "other");
        assert_recomputed(get(f, "k#a"));
        xfetch_async *loop = open_loop(f);
        char key[XF_RESERVED_KEY_SIZE + 1] = "";
        xf_reserved_name(XF_KEY_TAG, xf_tag_hash("a", 1), key);
        assert_refused_by_every_call(f, loop, key);
        xf_reserved_name(XF_KEY_JOURNAL, 0, key);
        assert_refused_by_every_call(f, loop, key);
        xfetch_async_close(loop);
        assert_hit(get(f, "k#a"));
    }
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, page_is_built_from_a_new_row_and_not_from_a_stale_one),
        ON(ANY, nested_get_waits_while_others_are_given_the_stale_row),
        IN_EACH_WAY(ANY, stale_row_that_stands_in_for_a_failure_leaves_no_ancestor_fresh),
        ON(ANY, row_that_is_invalidated_while_it_is_computed_leaves_no_ancestor_stored),
        ON(SHARED, cache_without_the_setting_passes_on_tags_that_another_has_named),
        ON(SHARED, nesting_costs_no_request_for_tags),
        ON(ANY, page_in_another_cache_takes_no_stale_row_and_no_near_copy),
        ON(ANY, chained_async_gets_are_nested_under_any_config_and_on_any_handle),
        ON(ANY, async_page_in_another_cache_is_not_fresh_with_a_stale_row),
        ON(ANY, no_call_reaches_one_of_the_librarys_own_keys),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

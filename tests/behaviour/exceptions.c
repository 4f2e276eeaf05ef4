/* C++ exceptions from callbacks pass through to the caller, and the key is handed on. */
#include "behaviour/throw.h"
#include "support/caller.h"
#include "support/loop.h"

static int throw_once(xfetch_job *job, void *arg) {
    (void)job;
    fixture *f = arg;
    f->origin.script = NULL;
    f->origin.running--; /* which also shows ThreadSanitizer that the next call comes later */
    throw_exception();
    return 0;
}

/* With one permit and no end to a lease or a backoff, whatever is left behind blocks the next get.
 */
static void prepare(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    f->policy.recompute_ms = f->policy.backoff_ms = XFETCH_FOREVER;
    f->origin.script = throw_once;
}

static void assert_nothing_is_held(fixture *f) {
    f->policy.wait_ms = 0;
    assert_int_equal(counters(f).recomputing, 0);
    assert_int_equal(get(f, "k").source, XFETCH_FROM_RECOMPUTE);
    assert_int_equal(get(f, "other").source, XFETCH_FROM_RECOMPUTE);
}

static void get_the_key(void *f) {
    get(f, "k");
}

static void call_refresh(void *f) {
    refresh(f, "k");
}

static void call_batch(void *arg) {
    fixture *f = arg;
    xfetch_item items[] = {{.key = "cached", .key_size = 6},
                           {.key = "k", .key_size = 1},
                           {.key = "other", .key_size = 5}};
    xfetch_get_many(f->cache, items, COUNT(items), &f->policy, origin_recompute_many, &f->origin);
}

static void exception_reaches_the_caller_and_leaves_nothing_held(fixture *f) {
    void (*const calls[])(void *) = {get_the_key, call_refresh, call_batch};
    for (size_t i = 0; i < COUNT(calls); i++) {
        prepare(f);
        set(f, "cached", "hit");
        assert_true(throws(calls[i], f));
        assert_nothing_is_held(f);
    }
}

static answer get_and_catch(caller *self) {
    return (answer){.error = throws(get_the_key, self->f)};
}

static void waiter_takes_over_from_a_callback_that_throws(fixture *f) {
    prepare(f);
    origin_hold(&f->origin, 1);
    caller *leader = start_call(f, f->cache, "k", get_and_catch);
    AWAIT(f->origin.calls == 1);
    caller *waiter = start_waiter_on(f, f->kind & SHARED ? open_peer(f) : f->cache, "k");
    origin_let_go(&f->origin, 1);
    assert_true(finish(leader).error);
    assert_value(finish(waiter), "v2", XFETCH_FROM_RECOMPUTE);
}

static void get_other(void *arg) {
    fixture *f = arg;
    f->origin.script = throw_once;
    get(f, "other");
}

static int let_it_through(xfetch_job *job, void *arg) {
    (void)job;
    get_other(arg);
    return 0;
}

static int catch_it(xfetch_job *job, void *arg) {
    (void)job;
    assert_true(throws(get_other, arg));
    assert_status(get(arg, "k"), XFETCH_CYCLE); /* the thread is still known to be in here */
    return 0;
}

static void exception_from_a_nested_get_may_pass_or_be_caught(fixture *f) {
    prepare(f);
    f->origin.script = let_it_through;
    assert_true(throws(get_the_key, f));
    assert_nothing_is_held(f);

    prepare(f);
    f->origin.script = catch_it;
    assert_status(get(f, "k"), XFETCH_OK);
    assert_status(peek(f, "k"), XFETCH_OK);
}

static void turn_once(void *loop) {
    turn_loop(loop, 1);
}

static void exception_from_start_leaves_the_loop_usable(fixture *f) {
    prepare(f);
    xfetch_async *loop = open_loop(f);
    ticket thrower = {.f = f}, next = {.f = f};
    assert_int_equal(submit_get(loop, "k", &thrower), XFETCH_OK);
    AWAIT(throws(turn_once, loop));
    assert_status(await_answer(loop, &thrower), XFETCH_CANCELLED);
    assert_int_equal(submit_get(loop, "k", &next), XFETCH_OK);
    assert_value(await_answer(loop, &next), "v2", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, exception_reaches_the_caller_and_leaves_nothing_held),
        ON(ANY, waiter_takes_over_from_a_callback_that_throws),
        ON(ANY, exception_from_a_nested_get_may_pass_or_be_caught),
        ON(ANY, exception_from_start_leaves_the_loop_usable),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

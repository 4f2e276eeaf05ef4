/* Gets and writes from an event loop. A ticket asserts that it is answered once at most. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/process.h"

#include <fcntl.h>

static answer get_async(fixture *f, xfetch_async *loop, const char *key) {
    ticket call = {.f = f};
    assert_int_equal(submit_get(loop, key, &call), XFETCH_OK);
    return await_answer(loop, &call);
}

/* Submits a get and runs the loop until its job has started, and is kept. */
static void lead(fixture *f, xfetch_async *loop, const char *key, ticket *call) {
    *call = (ticket){.f = f, .defers = true};
    assert_int_equal(submit_get(loop, key, call), XFETCH_OK);
    RUN_UNTIL(loop, call->starts);
}

static void join(fixture *f, xfetch_async *loop, const char *key, ticket *call) {
    uint64_t waits = counters(f).waits;
    *call = (ticket){.f = f};
    assert_int_equal(submit_get(loop, key, call), XFETCH_OK);
    RUN_UNTIL(loop, counters(f).waits > waits);
}

static void callbacks_come_from_dispatch_but_for_a_hit_in_memory(fixture *f) {
    xfetch_async *loop = open_loop(f);
    assert_true(fcntl(xfetch_async_fd(loop), F_GETFD) & FD_CLOEXEC);
    xfetch_async_dispatch(loop);
    ticket miss = {.f = f}, hit = {.f = f};
    char key[] = "k";
    assert_int_equal(submit_get(loop, key, &miss), XFETCH_OK);
    key[0] = 'x';
    assert_int_equal(miss.starts + miss.dones, 0);
    assert_value(await_answer(loop, &miss), "v1", XFETCH_FROM_RECOMPUTE);

    assert_int_equal(submit_get(loop, "k", &hit), XFETCH_OK);
    assert_int_equal(hit.dones, !!(f->kind & PEEKS));
    assert_int_equal(hit.call == NULL, !!(f->kind & PEEKS));
    assert_value(await_answer(loop, &hit), "v1", XFETCH_FROM_CACHE);
    AWAIT(!turn_loop(loop, 0));
    assert_int_equal(counters(f).hits, 1);
    assert_int_equal(counters(f).misses, 1);
    xfetch_async_close(loop);
}

static void slow_backend_does_not_block_the_loop(fixture *f) {
    xfetch_async *loop = open_loop(f);
    latch *const stops[] = {&f->tap.after_read, &f->tap.before_write};
    for (size_t i = f->kind & PEEKS ? 1 : 0; i < COUNT(stops); i++) {
        ticket slow = {.f = f};
        latch_arm(stops[i]);
        assert_int_equal(submit_get(loop, numbered(i).text, &slow), XFETCH_OK);
        RUN_UNTIL(loop, stops[i]->occupied);
        assert_status(get_async(f, loop, "other"), XFETCH_OK);
        latch_open(stops[i]);
        assert_status(await_answer(loop, &slow), XFETCH_OK);
    }
    xfetch_async_close(loop);
}

static void ten_thousand_waiters_need_no_threads(fixture *f) {
    static ticket waiters[10000];
    const size_t count = scaled(f, COUNT(waiters));
    xfetch_async *loop = open_loop(f);
    ticket leader;
    lead(f, loop, "k", &leader);
    for (size_t i = 0; i < count; i++) {
        waiters[i] = (ticket){.f = f};
        assert_int_equal(submit_get(loop, "k", &waiters[i]), XFETCH_OK);
    }
    RUN_UNTIL(loop, counters(f).waiting == count);
    assert_true(count_threads("xfetch").threads <= 32);
    finish_job(&leader, "shared");
    for (size_t i = 0; i < count; i++)
        assert_value(await_answer(loop, &waiters[i]), "shared", XFETCH_FROM_WAIT);
    assert_value(await_answer(loop, &leader), "shared", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

static void *finish_elsewhere(void *call) {
    finish_job(call, "elsewhere");
    return NULL;
}

static void job_may_finish_on_another_thread_and_answers_blocking_callers(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket leader;
    lead(f, loop, "k", &leader);
    caller *blocked = start_waiter(f, "k");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, finish_elsewhere, &leader), 0);
    assert_value(await_answer(loop, &leader), "elsewhere", XFETCH_FROM_RECOMPUTE);
    assert_value(finish(blocked), "elsewhere", XFETCH_FROM_WAIT);
    pthread_join(thread, NULL);
    xfetch_async_close(loop);
}

static void async_waiter_obeys_the_limits_behind_a_blocking_leader(fixture *f) {
    f->config.max_waiters = 1;
    reopen(f);
    xfetch_async *loop = open_loop(f);
    caller *leader = start_leader(f, "k");
    f->policy.wait_ms = 0;
    assert_status(get_async(f, loop, "k"), XFETCH_BUSY);
    f->policy.wait_ms = 10;
    assert_status(get_async(f, loop, "k"), XFETCH_TIMEOUT);
    f->policy.wait_ms = PATIENCE_MS;
    ticket waiter;
    join(f, loop, "k", &waiter);
    assert_status(get_async(f, loop, "k"), XFETCH_OVERLOADED);
    origin_let_go(&f->origin, 1);
    assert_value(await_answer(loop, &waiter), "v1", XFETCH_FROM_WAIT);
    assert_status(finish(leader), XFETCH_OK);
    xfetch_async_close(loop);
}

static void async_waiter_follows_a_peers_recompute(fixture *f) {
    xfetch_async *loop = open_loop(f);
    xfetch_cache *own = f->cache;
    f->cache = open_peer(f);
    caller *leader = start_leader(f, "k");
    f->cache = own;
    ticket waiter;
    join(f, loop, "k", &waiter);
    origin_let_go(&f->origin, 1);
    assert_value(await_answer(loop, &waiter), "v1", XFETCH_FROM_WAIT);
    assert_status(finish(leader), XFETCH_OK);
    xfetch_async_close(loop);
}

static void unfinished_job_holds_a_permit(fixture *f) {
    f->config.max_recomputes = 1;
    reopen(f);
    xfetch_async *loop = open_loop(f);
    ticket first, second;
    lead(f, loop, "a", &first);
    join(f, loop, "b", &second);
    assert_int_equal(second.starts, 0);
    finish_job(&first, "a");
    assert_value(await_answer(loop, &second), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(await_answer(loop, &first), XFETCH_OK);
    xfetch_async_close(loop);
}

static void failure_is_shared_and_backs_off(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket leader, waiter;
    lead(f, loop, "k", &leader);
    join(f, loop, "k", &waiter);
    xfetch_async_finish(leader.job, ORIGIN_ERROR);
    assert_origin_failed(await_answer(loop, &leader));
    assert_origin_failed(await_answer(loop, &waiter));
    assert_origin_failed(get_async(f, loop, "k"));
    xfetch_async_close(loop);
}

static void job_that_never_finishes_in_time_is_taken_over(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket hung;
    f->policy.recompute_ms = 20;
    lead(f, loop, "k", &hung);
    f->policy.recompute_ms = PATIENCE_MS;
    assert_value(get_async(f, loop, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    finish_job(&hung, "late");
    assert_string_equal(await_answer(loop, &hung).text, "late");
    assert_true(holds(f, "k", "v1"));
    xfetch_async_close(loop);
}

static void cancelled_get_never_starts_and_frees_its_key(fixture *f) {
    xfetch_async *loop = open_loop(f);
    for (size_t i = 0; i < 20; i++) {
        ticket call = {.f = f};
        assert_int_equal(submit_get(loop, numbered(i).text, &call), XFETCH_OK);
        nap_ms(i % 2); /* to meet the call at different stages */
        xfetch_async_cancel(call.call);
        xfetch_async_cancel(call.call);
        assert_int_equal(call.dones, 0);
        assert_status(await_answer(loop, &call), XFETCH_CANCELLED);
        assert_int_equal(get_async(f, loop, numbered(i).text).source, XFETCH_FROM_RECOMPUTE);
        assert_int_equal(call.starts, 0);
    }
    xfetch_async_close(loop);
}

static void started_job_goes_on_for_the_callers_who_remain(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket leader, leaves, stays;
    lead(f, loop, "k", &leader);
    join(f, loop, "k", &leaves);
    join(f, loop, "k", &stays);
    xfetch_async_cancel(leader.call);
    xfetch_async_cancel(leaves.call);
    assert_status(await_answer(loop, &leader), XFETCH_CANCELLED);
    assert_status(await_answer(loop, &leaves), XFETCH_CANCELLED);
    finish_job(&leader, "kept");
    assert_value(await_answer(loop, &stays), "kept", XFETCH_FROM_WAIT);
    assert_true(holds(f, "k", "kept"));
    xfetch_async_close(loop);
}

static void close_answers_every_get_and_a_job_may_finish_after_it(fixture *f) {
    for (int cache_too = 0; cache_too <= 1; cache_too++) {
        reopen(f);
        xfetch_async *loop = open_loop(f);
        ticket calls[3] = {[2] = {.f = f}};
        lead(f, loop, "k", &calls[0]);
        join(f, loop, "k", &calls[1]);
        assert_int_equal(submit_get(loop, "just submitted", &calls[2]), XFETCH_OK);
        xfetch_async_close(loop);
        for (size_t i = 0; i < COUNT(calls); i++) {
            assert_int_equal(calls[i].dones, 1);
            assert_status(calls[i].got, XFETCH_CLOSED);
        }
        f->policy.wait_ms = 0;
        assert_int_equal(get(f, "k").source, XFETCH_FROM_RECOMPUTE);
        assert_int_equal(get(f, "just submitted").source, XFETCH_FROM_RECOMPUTE);
        f->policy.wait_ms = PATIENCE_MS;
        if (cache_too)
            close_cache(f);
        finish_job(&calls[0], "late");
        assert_false(!cache_too && holds(f, "k", "late"));
    }
}

static void cache_may_be_closed_before_its_handles(fixture *f) {
    xfetch_async *loop = open_loop(f), *idle = open_loop(f);
    ticket leader, waiter, unfinished, late = {.f = f};
    set(f, "hit", "old");
    lead(f, loop, "k", &leader);
    join(f, loop, "k", &waiter);
    lead(f, loop, "other", &unfinished);
    xfetch_close(f->cache);
    f->cache = NULL;
    assert_status(await_answer(loop, &waiter), XFETCH_CLOSED);
    assert_int_equal(submit_get(loop, "hit", &late), XFETCH_CLOSED);
    assert_int_equal(submit_batch(loop, "ab", &(batch_ticket){.f = f}), XFETCH_CLOSED);
    assert_int_equal(xfetch_async_expire(idle, "k", 1, ticket_done, &late), XFETCH_CLOSED);
    finish_job(&leader, "new");
    assert_value(await_answer(loop, &leader), "new", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
    assert_status(unfinished.got, XFETCH_CLOSED);
    xfetch_async_close(idle);
    finish_job(&unfinished, "late");
}

static void start_and_close_cache(xfetch_job *job, void *arg) {
    xfetch_close(((ticket *)arg)->f->cache);
    ticket_start(job, arg);
}

static void start_may_close_the_cache(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket leader = {.f = f, .defers = true};
    assert_ok(
        xfetch_async_get(loop, "k", 1, NULL, start_and_close_cache, ticket_done, &leader, NULL));
    RUN_UNTIL(loop, leader.job);
    f->cache = NULL;
    assert_int_equal(submit_get(loop, "late", &(ticket){.f = f}), XFETCH_CLOSED);
    finish_job(&leader, "new");
    assert_value(await_answer(loop, &leader), "new", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

/* A get whose callbacks dispatch their own handle, and one of which closes it. */
typedef struct closer {
    ticket call;
    xfetch_async *loop;
    bool in_start, closed;
} closer;

static void dispatch_and_close(closer *self, bool in_start) {
    if (!self->closed)
        xfetch_async_dispatch(self->loop);
    if (self->in_start != in_start)
        return;
    self->closed = true;
    xfetch_async_close(self->loop);
    assert_int_equal(submit_get(self->loop, "k", &(ticket){.f = self->call.f}), XFETCH_CLOSED);
}

static void start_and_close(xfetch_job *job, void *arg) {
    ticket_start(job, arg);
    dispatch_and_close(arg, true);
}

static void end_and_close(xfetch_status status, xfetch_value *value, void *arg) {
    ticket_done(status, value, arg);
    dispatch_and_close(arg, false);
}

static void callback_may_dispatch_and_close_its_handle(fixture *f) {
    static const char *const keys[] = {"in start", "in done", "hit"};
    set(f, "hit", "old");
    for (size_t i = 0; i < COUNT(keys); i++) {
        closer last = {.call = {.f = f}, .loop = open_loop(f), .in_start = i == 0};
        int fd = xfetch_async_fd(last.loop);
        ticket leader, waiter;
        lead(f, last.loop, numbered(i).text, &leader);
        join(f, last.loop, numbered(i).text, &waiter);
        assert_ok(xfetch_async_get(last.loop, keys[i], strlen(keys[i]), NULL, start_and_close,
                                   end_and_close, &last, NULL));
        RUN_UNTIL(last.loop, last.closed);
        assert_int_equal(last.call.dones, 1);
        assert_status(leader.got, XFETCH_CLOSED);
        assert_status(waiter.got, XFETCH_CLOSED);
        if (f->kind & MEMORY) /* Elsewhere a new connection may take the number. */
            assert_int_equal(fcntl(fd, F_GETFD), -1);
        finish_job(&leader, "late");
        assert_status(get(f, keys[i]), XFETCH_OK);
    }
}

static void *finish_late(void *leader) {
    finish_job(leader, "late");
    return NULL;
}

/* The close has already answered the leader, and left the rest to its job's finish. */
static void dispatch_during_finish(xfetch_status status, xfetch_value *value, void *arg) {
    closer *leader = arg;
    pthread_t thread;
    assert_status(answer_of(status, value), XFETCH_CLOSED);
    assert_int_equal(leader->call.dones, 1);
    assert_int_equal(pthread_create(&thread, NULL, finish_late, &leader->call), 0);
    xfetch_async_dispatch(leader->loop);
    pthread_join(thread, NULL);
    leader->closed = true;
}

/* Only ThreadSanitizer can see this fail. */
static void job_may_finish_on_another_thread_while_its_handle_closes(fixture *f) {
    closer leader = {.loop = open_loop(f)};
    lead(f, leader.loop, "k", &leader.call);
    assert_ok(xfetch_async_get(leader.loop, "k", 1, NULL, ticket_start, dispatch_during_finish,
                               &leader, NULL));
    xfetch_async_close(leader.loop);
    assert_true(leader.closed);
}

/* A job on one handle, whose start makes a get on another. That get's `done` sees the job out. */
typedef struct two_loops {
    ticket outer, inner;
    xfetch_async *outer_loop, *inner_loop;
    bool closes;
} two_loops;

static void start_inner(xfetch_job *job, void *arg) {
    ticket_start(job, &((two_loops *)arg)->inner);
}

static int end_outer_job(xfetch_job *job, void *arg) {
    two_loops *self = arg;
    if (self->closes)
        xfetch_async_close(self->outer_loop);
    finish_job(&self->outer, "outer");
    RUN_UNTIL(self->outer_loop, self->outer.dones);
    assert_status(get(self->outer.f, "deepest"), XFETCH_OK);
    return xfetch_job_set(job, "", 0) != XFETCH_OK;
}

static void end_inner(xfetch_status status, xfetch_value *value, void *arg) {
    two_loops *self = arg;
    fixture *f = self->outer.f;
    ticket_done(status, value, &self->inner);
    status = xfetch_get(f->cache, "blocking", 8, NULL, end_outer_job, self, value);
    assert_status(answer_of(status, value), XFETCH_OK);
    assert_status(get(f, "after"), XFETCH_OK);
    /* Inside a callback this would do nothing. */
    xfetch_close(f->cache);
    f->cache = NULL;
    assert_int_equal(submit_get(self->inner_loop, "late", &self->inner), XFETCH_CLOSED);
}

static void start_outer(xfetch_job *job, void *arg) {
    two_loops *self = arg;
    ticket_start(job, &self->outer);
    assert_ok(
        xfetch_async_get(self->inner_loop, "inner", 5, NULL, start_inner, end_inner, self, NULL));
}

static void outlast_the_job(fixture *f, bool closes) {
    two_loops both = {{.f = f, .defers = true}, {.f = f}, open_loop(f), open_loop(f), closes};
    assert_status(get_async(f, both.outer_loop, "before"), XFETCH_OK);
    assert_ok(
        xfetch_async_get(both.outer_loop, "outer", 5, NULL, start_outer, ticket_done, &both, NULL));
    RUN_UNTIL(both.outer_loop, both.outer.starts);
    RUN_UNTIL(both.inner_loop, both.inner.dones);
    assert_status(both.outer.got, closes ? XFETCH_CLOSED : XFETCH_OK);
    xfetch_async_close(both.inner_loop);
    if (!closes)
        xfetch_async_close(both.outer_loop);
}

static void nested_done_may_dispatch_the_handle_of_its_job(fixture *f) {
    outlast_the_job(f, false);
}

static void nested_done_may_close_the_handle_of_its_job(fixture *f) {
    outlast_the_job(f, true);
}

static void background_start_comes_after_done(fixture *f) {
    xfetch_async *loop = open_loop(f);
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    set(f, "k", "old");
    advance_ms(f, TTL_MS);
    ticket call;
    lead(f, loop, "k", &call);
    assert_value(await_answer(loop, &call), "old", XFETCH_FROM_STALE);
    assert_string_equal(xfetch_job_previous(call.job, NULL), "old");
    assert_int_equal(f->origin.retained - f->origin.released, 1);
    finish_job(&call, "new");
    RUN_UNTIL(loop, holds(f, "k", "new"));
    xfetch_async_close(loop);
}

/* Relaxed, so that ThreadSanitizer sees only the order that the library itself gives. */
static atomic_bool refresh_is_reserved, cache_is_closed;

static void *close_when_reserved(void *cache) {
    AWAIT(atomic_load_explicit(&refresh_is_reserved, memory_order_relaxed));
    xfetch_close(cache);
    atomic_store_explicit(&cache_is_closed, true, memory_order_relaxed);
    return NULL;
}

static void *retain_until_closed(void *arg) {
    atomic_store_explicit(&refresh_is_reserved, true, memory_order_relaxed);
    AWAIT(atomic_load_explicit(&cache_is_closed, memory_order_relaxed));
    return arg;
}

static void release_nothing(void *arg) {
    (void)arg;
}

static void refresh_may_be_woken_before_its_first_step(fixture *f) {
    xfetch_async *loop = open_loop(f);
    f->policy.strategy = XFETCH_STALE | XFETCH_BACKGROUND;
    assert_status(get_async(f, loop, "k"), XFETCH_OK);
    advance_ms(f, TTL_MS);
    xfetch_policy policy = f->policy;
    policy.retain = retain_until_closed;
    policy.release = release_nothing;
    ticket call = {.f = f};
    pthread_t thread;
    assert_ok(xfetch_async_get(loop, "k", 1, &policy, ticket_start, ticket_done, &call, NULL));
    assert_int_equal(pthread_create(&thread, NULL, close_when_reserved, f->cache), 0);
    f->cache = NULL;
    assert_value(await_answer(loop, &call), "v1", XFETCH_FROM_STALE);
    pthread_join(thread, NULL);
    xfetch_async_close(loop);
    assert_int_equal(call.starts, 0);
}

static void writes_complete_through_the_loop_or_its_close(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket calls[4] = {0};
    char data[] = "set";
    f->policy.stale_if_error_ms = TTL_MS;
    f->origin.error = ORIGIN_ERROR;
    assert_int_equal(xfetch_async_set(loop, "k", 1, &f->policy, data, 3, ticket_done, &calls[0]),
                     XFETCH_OK);
    data[0] = 'x';
    assert_int_equal(calls[0].dones, 0);
    assert_value(await_answer(loop, &calls[0]), "", XFETCH_FROM_NONE);
    assert_true(holds(f, "k", "set"));
    assert_int_equal(xfetch_async_expire(loop, "k", 1, ticket_done, &calls[1]), XFETCH_OK);
    assert_status(await_answer(loop, &calls[1]), XFETCH_OK);
    assert_value(get_async(f, loop, "k"), "set", XFETCH_FROM_STALE);
    assert_int_equal(xfetch_async_invalidate(loop, "k", 1, ticket_done, &calls[2]), XFETCH_OK);
    assert_status(await_answer(loop, &calls[2]), XFETCH_OK);
    assert_origin_failed(get_async(f, loop, "k"));

    assert_int_equal(xfetch_async_set(loop, "k", 1, NULL, "last", 4, ticket_done, &calls[3]),
                     XFETCH_OK);
    xfetch_async_close(loop);
    assert_int_equal(calls[3].dones, 1);
    assert_status(calls[3].got, XFETCH_OK);
    assert_true(holds(f, "k", "last"));
}

static void outage_fails_writes_but_not_gets(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket call = {0};
    f->tap.down = true;
    assert_int_equal(xfetch_async_invalidate(loop, "k", 1, ticket_done, &call), XFETCH_OK);
    assert_status(await_answer(loop, &call), XFETCH_BACKEND_FAILED);
    assert_value(get_async(f, loop, "k"), "v1", XFETCH_FROM_RECOMPUTE);
    xfetch_async_close(loop);
}

typedef struct relay {
    xfetch_async *loop;
    ticket next, victim;
} relay;

static void submit_and_cancel(xfetch_status status, xfetch_value *value, void *arg) {
    relay *calls = arg;
    assert_status(answer_of(status, value), XFETCH_OK);
    assert_int_equal(submit_get(calls->loop, "next", &calls->next), XFETCH_OK);
    xfetch_async_cancel(calls->victim.call);
}

static void done_may_submit_and_cancel(fixture *f) {
    relay calls = {.loop = open_loop(f), .next.f = f};
    lead(f, calls.loop, "victim", &calls.victim);
    assert_int_equal(xfetch_async_invalidate(calls.loop, "k", 1, submit_and_cancel, &calls),
                     XFETCH_OK);
    assert_value(await_answer(calls.loop, &calls.next), "v1", XFETCH_FROM_RECOMPUTE);
    assert_status(await_answer(calls.loop, &calls.victim), XFETCH_CANCELLED);
    finish_job(&calls.victim, "");
    xfetch_async_close(calls.loop);
}

typedef struct ring {
    xfetch_async *loop;
    xfetch_job *jobs[2];
    xfetch_status submitted[2];
    unsigned starts, dones;
} ring;

static void ring_done(xfetch_status status, xfetch_value *value, void *arg) {
    assert_int_equal(status, XFETCH_RECOMPUTE_FAILED);
    xfetch_release(value);
    ((ring *)arg)->dones++;
}

/* Key a asks for key b, which asks for key a. */
static void ring_start(xfetch_job *job, void *arg) {
    ring *r = arg;
    unsigned turn = r->starts++;
    assert_in_range(turn, 0, 1);
    r->jobs[turn] = job;
    r->submitted[turn] =
        xfetch_async_get(r->loop, turn ? "a" : "b", 1, NULL, ring_start, ring_done, r, NULL);
}

static void cycle_of_starts_is_refused(fixture *f) {
    ring r = {.loop = open_loop(f)};
    assert_int_equal(xfetch_async_get(r.loop, "a", 1, NULL, ring_start, ring_done, &r, NULL),
                     XFETCH_OK);
    RUN_UNTIL(r.loop, r.starts == 2);
    assert_int_equal(r.submitted[0], XFETCH_OK);
    assert_int_equal(r.submitted[1], XFETCH_CYCLE);
    xfetch_async_finish(r.jobs[0], 1);
    xfetch_async_finish(r.jobs[1], 1);
    RUN_UNTIL(r.loop, r.dones == 2);
    xfetch_async_close(r.loop);
}

static void writes_of_one_key_from_two_loops_all_get_their_turn(fixture *f) {
    static ticket writes[400];
    xfetch_async *loops[] = {open_loop(f), open_loop(f)};
    for (size_t i = 0; i < COUNT(writes); i++) {
        writes[i] = (ticket){.f = f};
        assert_int_equal(xfetch_async_invalidate(loops[i % 2], "k", 1, ticket_done, &writes[i]),
                         XFETCH_OK);
    }
    assert_int_equal(xfetch_invalidate(f->cache, "k", 1), XFETCH_OK); /* while both loops idle */
    for (size_t loop = 0; loop < 2; loop++) {
        for (size_t i = loop; i < COUNT(writes); i += 2)
            assert_status(await_answer(loops[loop], &writes[i]), XFETCH_OK);
        xfetch_async_close(loops[loop]);
    }
}

typedef struct chain {
    xfetch_async *loop;
    size_t left;
    unsigned depth, deepest;
} chain;

static void submit_the_next(xfetch_status status, xfetch_value *value, void *arg) {
    chain *self = arg;
    assert_int_equal(status, XFETCH_OK);
    xfetch_release(value);
    if (++self->depth > self->deepest)
        self->deepest = self->depth;
    if (--self->left > 0)
        assert_int_equal(
            xfetch_async_get(self->loop, "k", 1, NULL, ticket_start, submit_the_next, self, NULL),
            XFETCH_OK);
    self->depth--;
}

static void done_may_submit_the_next_get_without_end(fixture *f) {
    chain gets = {.loop = open_loop(f), .left = f->kind & REMOTE ? 200 : scaled(f, 50000)};
    set(f, "k", "hit");
    submit_the_next(XFETCH_OK, NULL, &gets);
    while (gets.left > 0)
        assert_true(turn_loop(gets.loop, PATIENCE_MS));
    assert_in_range(gets.deepest, 1, 100);
    xfetch_async_close(gets.loop);
}

static void handle_keeps_little_of_a_burst_and_nothing_once_idle(fixture *f) {
    static ticket burst[4000];
    xfetch_async *loop = open_loop(f);
    ticket lasting = {.f = f, .defers = true};
    long idle_bytes = f->hooks.live_bytes;
    assert_int_equal(submit_get(loop, "lasting", &lasting), XFETCH_OK);
    for (size_t i = 0; i < COUNT(burst); i++) {
        burst[i] = (ticket){.f = f};
        assert_int_equal(submit_get(loop, "k", &burst[i]), XFETCH_OK);
    }
    long burst_bytes = f->hooks.live_bytes - idle_bytes;
    for (size_t i = 0; i < COUNT(burst); i++)
        assert_ok(await_answer(loop, &burst[i]).status);
    assert_in_range(f->hooks.live_bytes - idle_bytes, 0, burst_bytes / 3);

    finish_job(&lasting, "");
    assert_ok(await_answer(loop, &lasting).status);
    assert_in_range(f->hooks.live_bytes - idle_bytes, 0, burst_bytes / 100);
    xfetch_async_close(loop);
}

/* Returns the bytes that the cache holds afterwards. */
static long run_burst(fixture *f, xfetch_async *loop) {
    static ticket burst[2000];
    assert_ok(xfetch_invalidate(f->cache, "k", 1));
    for (size_t i = 0; i < COUNT(burst); i++) {
        burst[i] = (ticket){.f = f};
        assert_int_equal(submit_get(loop, "k", &burst[i]), XFETCH_OK);
    }
    for (size_t i = 0; i < COUNT(burst); i++)
        assert_ok(await_answer(loop, &burst[i]).status);
    return f->hooks.live_bytes;
}

static void bursts_that_recur_share_their_memory_until_they_end(fixture *f) {
    xfetch_async *loop = open_loop(f);
    long little = run_burst(f, loop) + (1 << 20);
    AWAIT(run_burst(f, loop) > little);
    RUN_UNTIL(loop, f->hooks.live_bytes < little);
    xfetch_async_close(loop);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, callbacks_come_from_dispatch_but_for_a_hit_in_memory),
        ON(TAPPED, slow_backend_does_not_block_the_loop),
        ON(ANY, ten_thousand_waiters_need_no_threads),
        ON(MEMORY, handle_keeps_little_of_a_burst_and_nothing_once_idle),
        ON(MEMORY, bursts_that_recur_share_their_memory_until_they_end),
        ON(ANY, job_may_finish_on_another_thread_and_answers_blocking_callers),
        ON(ANY, async_waiter_obeys_the_limits_behind_a_blocking_leader),
        ON(SHARED, async_waiter_follows_a_peers_recompute),
        ON(ANY, unfinished_job_holds_a_permit),
        ON(ANY, failure_is_shared_and_backs_off),
        ON(ANY, job_that_never_finishes_in_time_is_taken_over),
        ON(ANY, cancelled_get_never_starts_and_frees_its_key),
        ON(ANY, started_job_goes_on_for_the_callers_who_remain),
        ON(ANY, close_answers_every_get_and_a_job_may_finish_after_it),
        ON(ANY, cache_may_be_closed_before_its_handles),
        ON(ANY, start_may_close_the_cache),
        ON(ANY, callback_may_dispatch_and_close_its_handle),
        ON(MEMORY, job_may_finish_on_another_thread_while_its_handle_closes),
        ON(ANY, nested_done_may_dispatch_the_handle_of_its_job),
        ON(ANY, nested_done_may_close_the_handle_of_its_job),
        ON(ANY, background_start_comes_after_done),
        ON(MEMORY, refresh_may_be_woken_before_its_first_step),
        ON(ANY, writes_complete_through_the_loop_or_its_close),
        ON(TAPPED, outage_fails_writes_but_not_gets),
        ON(ANY, done_may_submit_and_cancel),
        ON(ANY, cycle_of_starts_is_refused),
        ON(ANY, writes_of_one_key_from_two_loops_all_get_their_turn),
        ON(ANY, done_may_submit_the_next_get_without_end),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

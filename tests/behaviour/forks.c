/* A cache on both sides of a fork. */
#include "support/caller.h"
#include "support/loop.h"
#include "support/process.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* ThreadSanitizer and qemu-user cannot start a thread in the child of a threaded process, and on a
 * server every recompute needs one to renew its lease. */
enum {
    WITH_THREADS = THREAD_SANITIZED + EMULATED > 0 ? 0 : ANY,
    WITH_RECOMPUTES = THREAD_SANITIZED + EMULATED > 0 ? LOCAL : ANY
};

static _Noreturn void close_and_end_child(fixture *f) {
    close_cache(f);
    end_child();
}

static void child_has_a_working_cache_and_keeps_inherited_values(fixture *f) {
    reopen_in_real_time(f);
    set(f, "k", "parent");
    xfetch_value inherited;
    assert_int_equal(xfetch_peek(f->cache, "k", 1, &inherited), XFETCH_OK);
    pid_t child = start_child();
    if (child == 0) {
        assert_int_equal(holds(f, "k", "parent"), (f->kind & SHARED) != 0);
        assert_value(get(f, "own"), "v1", XFETCH_FROM_RECOMPUTE);
        assert_value(get(f, "own"), "v1", XFETCH_FROM_CACHE);
        close_cache(f);
        assert_value(answer_of(XFETCH_OK, &inherited), "parent", XFETCH_FROM_CACHE);
        end_child();
    }
    assert_child_passed(child);
    assert_int_equal(holds(f, "own", "v1"), (f->kind & SHARED) != 0);
    assert_value(get(f, "k"), "parent", XFETCH_FROM_CACHE);
    xfetch_release(&inherited);
}

static void parent_still_hits_after_a_child_closes_the_cache(fixture *f) {
    set(f, "k", "parent");
    pid_t child = start_child();
    if (child == 0)
        close_and_end_child(f);
    assert_child_passed(child);
    assert_value(get(f, "k"), "parent", XFETCH_FROM_CACHE);
    assert_int_equal(counters(f).backend_errors, 0);
}

static void grandchild_works_too(fixture *f) {
    pid_t child = start_child();
    if (child == 0) {
        set(f, "k", "child");
        pid_t grandchild = start_child();
        set(f, grandchild ? "a" : "b", "later");
        assert_int_equal(holds(f, "k", "child"), grandchild || f->kind & SHARED);
        if (grandchild)
            assert_child_passed(grandchild);
        close_and_end_child(f);
    }
    assert_child_passed(child);
}

static void child_inherits_no_lock_permit_or_waiter_and_frees_no_lease(fixture *f) {
    f->config.max_recomputes = f->config.max_waiters = 1;
    reopen(f);
    caller *leader = start_leader(f, "k"), *waiter = start_waiter(f, "k");
    pid_t child = start_child();
    if (child == 0) {
        assert_int_equal(counters(f).waiting + counters(f).recomputing, 0);
        f->policy.wait_ms = 5;
        assert_status(get(f, "k"), f->kind & SHARED ? XFETCH_TIMEOUT : XFETCH_OK);
        assert_int_equal(get(f, "other").source, XFETCH_FROM_RECOMPUTE);
        close_and_end_child(f);
    }
    assert_child_passed(child);
    origin_let_go(&f->origin, 1);
    assert_status(finish(leader), XFETCH_OK);
    assert_value(finish(waiter), "v1", XFETCH_FROM_WAIT);
    assert_true(holds(f, "k", "v1"));
}

static int fork_here(xfetch_job *job, void *arg) {
    fixture *f = arg;
    f->origin.script = NULL;
    pid_t child = start_child();
    if (child != 0) {
        assert_child_passed(child);
        assert_status(peek(f, "k"), XFETCH_NOT_FOUND);
        return 0;
    }
    if (f->origin.takes_ms)
        assert_status(get(f, "nested"), XFETCH_OK);
    return (int)xfetch_job_set(job, "child", 5);
}

static void callback_that_forks_returns_on_both_sides_and_only_the_parent_stores(fixture *f) {
    f->config.max_recomputes = 1;
    for (unsigned nests = 0; nests <= 1; nests++) {
        reopen(f);
        f->origin.calls = 0;
        f->origin.takes_ms = nests;
        f->origin.script = fork_here;
        answer got = get(f, "k");
        if (strcmp(got.text, "child") == 0) {
            assert_status(get(f, "other"), XFETCH_OK);
            assert_int_equal(counters(f).recomputing, 0);
            close_and_end_child(f);
        }
        assert_value(got, "v1", XFETCH_FROM_RECOMPUTE);
        assert_true(holds(f, "k", "v1"));
    }
}

static void child_drops_inherited_background_work_without_releasing_it(fixture *f) {
    f->config.workers = 1;
    reopen(f);
    f->policy.strategy |= XFETCH_BACKGROUND;
    origin_hold(&f->origin, 1);
    assert_int_equal(refresh(f, "running"), XFETCH_OK);
    AWAIT(f->origin.calls == 1);
    assert_int_equal(refresh(f, "queued"), XFETCH_OK);
    assert_int_equal(xfetch_schedule(f->cache, "s", 1, &f->policy, 1, origin_recompute, &f->origin),
                     XFETCH_OK);
    pid_t child = start_child();
    if (child == 0) {
        assert_int_equal(xfetch_unschedule(f->cache, "s", 1), XFETCH_NOT_FOUND);
        assert_int_equal(refresh(f, "own"), XFETCH_OK);
        AWAIT(holds(f, "own", "v2"));
        close_cache(f);
        assert_int_equal(f->origin.calls, 2);
        assert_int_equal(f->origin.released, 1);
        end_child();
    }
    assert_child_passed(child);
    origin_let_go(&f->origin, 1);
    AWAIT(peek(f, "queued").status == XFETCH_OK && peek(f, "s").status == XFETCH_OK);
}

static void child_draws_differently_from_its_parent(fixture *f) {
    f->config.seed = 0;
    reopen(f);
    f->policy.jitter = 1;
    f->policy.ttl_ms = (uint64_t)1 << 39;
    assert_status(get(f, "first"), XFETCH_OK);
    uint64_t *child_ttl_ms =
        mmap(NULL, sizeof *child_ttl_ms, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = start_child();
    uint64_t ttl_ms = get(f, child ? "parent" : "child").ttl_left_ms;
    if (child == 0) {
        *child_ttl_ms = ttl_ms;
        end_child();
    }
    assert_child_passed(child);
    assert_int_not_equal(*child_ttl_ms, ttl_ms);
    munmap(child_ttl_ms, sizeof *child_ttl_ms);
}

static void inherited_async_handle_refuses_calls_and_fires_nothing(fixture *f) {
    xfetch_async *loop = open_loop(f);
    ticket kept = {.f = f, .defers = true}, pending = {.f = f};
    assert_int_equal(submit_get(loop, "kept", &kept), XFETCH_OK);
    RUN_UNTIL(loop, kept.starts);
    assert_int_equal(submit_get(loop, "kept", &pending), XFETCH_OK);
    RUN_UNTIL(loop, counters(f).waiting == 1);
    pid_t child = start_child();
    if (child == 0) {
        ticket own = {.f = f};
        assert_int_equal(submit_get(loop, "own", &own), XFETCH_CLOSED);
        set(f, "hit", "child");
        assert_int_equal(submit_get(loop, "hit", &own), XFETCH_CLOSED);
        assert_int_equal(xfetch_async_expire(loop, "k", 1, ticket_done, &own), XFETCH_CLOSED);
        xfetch_async_cancel(pending.call);
        finish_job(&kept, "child");
        xfetch_async_dispatch(loop);
        xfetch_async_close(loop);
        assert_int_equal(kept.dones + pending.dones + own.dones, 0);
        loop = open_loop(f);
        assert_int_equal(submit_get(loop, "own", &own), XFETCH_OK);
        assert_value(await_answer(loop, &own), "v1", XFETCH_FROM_RECOMPUTE);
        xfetch_async_close(loop);
        close_and_end_child(f);
    }
    assert_child_passed(child);
    finish_job(&kept, "parent");
    assert_value(await_answer(loop, &pending), "parent", XFETCH_FROM_WAIT);
    xfetch_async_close(loop);
}

static void child_may_close_its_cache_before_an_inherited_handle(fixture *f) {
    xfetch_async *loop = open_loop(f);
    pid_t child = start_child();
    if (child == 0) {
        unsigned closes = f->tap.closes;
        xfetch_close(f->cache);
        f->cache = NULL;
        assert_int_equal(f->tap.closes - closes, !!(f->kind & TAPPED));
        assert_int_equal(submit_get(loop, "k", &(ticket){.f = f}), XFETCH_CLOSED);
        assert_int_equal(submit_batch(loop, "ab", &(batch_ticket){.f = f}), XFETCH_CLOSED);
        xfetch_async_dispatch(loop);
        xfetch_async_close(loop);
        close_and_end_child(f);
    }
    assert_child_passed(child);
    xfetch_async_close(loop);
}

#if !SANITIZED /* whose own locks a fork may catch held */
static atomic_bool stop_churning;

static answer churn(caller *self) {
    while (!stop_churning) {
        (void)get_from(self->cache, self->key, NULL, &self->f->origin);
        (void)xfetch_invalidate(self->cache, self->key, strlen(self->key));
    }
    return (answer){.status = XFETCH_OK};
}

static void fork_at_any_moment_of_other_threads_calls_is_safe(fixture *f) {
    caller *callers[3];
    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = start_call(f, f->cache, "k", churn);
    for (int round = 0; round < 20; round++) {
        pid_t child = start_child();
        if (child == 0) {
            assert_status(get(f, "k"), XFETCH_OK);
            close_and_end_child(f);
        }
        assert_child_passed(child);
    }
    stop_churning = true;
    for (size_t i = 0; i < COUNT(callers); i++)
        assert_status(finish(callers[i]), XFETCH_OK);
}
#endif

static int fork_and_return(xfetch_job *job, void *arg) {
    (void)job;
    fixture *f = arg;
    f->origin.script = NULL;
    pid_t child = start_child();
    if (child != 0)
        assert_child_passed(child);
    return 0;
}

static void child_forked_on_a_worker_ends_when_the_callback_returns(fixture *f) {
    f->policy.strategy |= XFETCH_BACKGROUND;
    f->origin.script = fork_and_return;
    assert_int_equal(refresh(f, "k"), XFETCH_OK);
    AWAIT(holds(f, "k", "v1"));
    f->origin.script = fork_and_return;
    assert_int_equal(xfetch_schedule(f->cache, "s", 1, &f->policy, 1, origin_recompute, &f->origin),
                     XFETCH_OK);
    AWAIT(holds(f, "s", "v2"));
}

static xfetch_cache *closed_at_exit;

static void close_at_exit(void) {
    xfetch_close(closed_at_exit);
    end_child();
}

static int call_exit(xfetch_job *job, void *arg) {
    (void)job;
    (void)arg;
    exit(EXIT_FAILURE);
}

/* As with a static object in C++. The close would be waiting for the very callback that it is in.
 */
static void exit_from_a_callback_ends_a_program_that_closes_its_cache_at_exit(fixture *f) {
    for (unsigned detach = 0; detach <= XFETCH_DETACH; detach += XFETCH_DETACH) {
        pid_t child = start_child();
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            closed_at_exit = f->cache;
            assert_int_equal(atexit(close_at_exit), 0);
            f->policy.strategy |= detach;
            f->origin.script = call_exit;
            (void)get(f, numbered(detach).text);
            abort();
        }
        assert_child_passed(child);
    }
}

/* The handlers of exit run while the workers and the timer are busy. */
static void program_exits_without_closing_while_its_schedules_run(fixture *f) {
    pid_t child = start_child();
    if (child == 0) {
        f->policy.ttl_ms = 0;
        assert_int_equal(atexit(end_child), 0);
        for (size_t i = 0; i < 16; i++)
            assert_ok(xfetch_schedule(f->cache, &i, sizeof i, &f->policy, 1, origin_recompute,
                                      &f->origin));
        AWAIT(f->origin.finished > 32);
        exit(EXIT_FAILURE);
    }
    assert_child_passed(child);
}

int main(int argc, char **argv) {
    const behaviour tests[] = {
        ON(ANY, child_has_a_working_cache_and_keeps_inherited_values),
        ON(ANY, parent_still_hits_after_a_child_closes_the_cache),
        ON(ANY, grandchild_works_too),
        ON(WITH_RECOMPUTES, child_inherits_no_lock_permit_or_waiter_and_frees_no_lease),
        ON(WITH_RECOMPUTES, callback_that_forks_returns_on_both_sides_and_only_the_parent_stores),
        ON(WITH_THREADS, child_drops_inherited_background_work_without_releasing_it),
        ON(WITH_RECOMPUTES, child_draws_differently_from_its_parent),
        ON(WITH_THREADS, inherited_async_handle_refuses_calls_and_fires_nothing),
        ON(WITH_THREADS, child_may_close_its_cache_before_an_inherited_handle),
#if !SANITIZED
        ON(ANY, fork_at_any_moment_of_other_threads_calls_is_safe),
#endif
        ON(SANITIZED ? 0 : ANY, child_forked_on_a_worker_ends_when_the_callback_returns),
        ON(WITH_THREADS, exit_from_a_callback_ends_a_program_that_closes_its_cache_at_exit),
        ON(WITH_THREADS, program_exits_without_closing_while_its_schedules_run),
    };
    return run_behaviours(tests, COUNT(tests), argc, argv);
}

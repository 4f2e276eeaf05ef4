#include "support/loop.h"

#include <poll.h>

static _Thread_local bool on_loop_thread;

xfetch_async *open_loop(fixture *f) {
    xfetch_async *loop;
    assert_int_equal(xfetch_async_open(f->cache, &loop), XFETCH_OK);
    return loop;
}

bool turn_loop(xfetch_async *loop, int wait_ms) {
    struct pollfd watched = {.fd = xfetch_async_fd(loop), .events = POLLIN};
    if (poll(&watched, 1, wait_ms) != 1)
        return false;
    xfetch_async_dispatch(loop);
    return true;
}

void ticket_start(xfetch_job *job, void *arg) {
    ticket *call = arg;
    assert_true(on_loop_thread);
    call->starts++;
    if (call->defers)
        call->job = job;
    else
        xfetch_async_finish(job, origin_recompute(job, &call->f->origin));
}

void ticket_done(xfetch_status status, xfetch_value *value, void *arg) {
    ticket *call = arg;
    assert_int_equal(call->dones++, 0);
    assert_true(on_loop_thread || !call->call);
    call->got = answer_of(status, value);
}

static void *retain(void *arg) {
    origin_retain(&((ticket *)arg)->f->origin);
    return arg;
}

static void release(void *arg) {
    origin_release(&((ticket *)arg)->f->origin);
}

xfetch_status submit_get(xfetch_async *loop, const char *key, ticket *call) {
    on_loop_thread = true;
    xfetch_policy policy = call->f->policy;
    policy.retain = retain;
    policy.release = release;
    return xfetch_async_get(loop, key, strlen(key), &policy, ticket_start, ticket_done, call,
                            &call->call);
}

answer await_answer(xfetch_async *loop, ticket *call) {
    RUN_UNTIL(loop, call->dones);
    return call->got;
}

answer get_by_loop(fixture *f, const char *key) {
    xfetch_async *loop = open_loop(f);
    ticket call = {.f = f};
    assert_ok(submit_get(loop, key, &call));
    await_answer(loop, &call);
    xfetch_async_close(loop);
    return call.got;
}

void finish_job(ticket *call, const char *text) {
    assert_int_equal(xfetch_job_set(call->job, text, strlen(text)), XFETCH_OK);
    xfetch_async_finish(call->job, 0);
}

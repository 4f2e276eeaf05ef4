#include "support/loop.h"

#include <poll.h>
#include <stdio.h>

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

/* Every kind of ticket starts with its fixture. */
static void *retain(void *arg) {
    origin_retain(&(*(fixture **)arg)->origin);
    return arg;
}

static void release(void *arg) {
    origin_release(&(*(fixture **)arg)->origin);
}

static xfetch_policy retaining_tickets(xfetch_policy policy) {
    policy.retain = retain;
    policy.release = release;
    return policy;
}

xfetch_status submit_get(xfetch_async *loop, const char *key, ticket *call) {
    on_loop_thread = true;
    xfetch_policy policy = retaining_tickets(call->f->policy);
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

/* ---- Batches ---- */

static void start_batch(xfetch_job *const *jobs, size_t count, void *arg) {
    batch_ticket *call = arg;
    assert_true(on_loop_thread);
    assert_in_range(count, 1, MOST_BATCHED);
    call->starts++;
    call->job_count = count;
    for (size_t i = 0; i < count; i++)
        call->jobs[i] = jobs[i];
    if (call->defers)
        return;
    int error = origin_recompute_many(jobs, count, &call->f->origin);
    for (size_t i = 0; i < count; i++)
        xfetch_async_finish(call->jobs[i], error);
}

static void end_batch(xfetch_status status, xfetch_item *items, size_t count, void *arg) {
    batch_ticket *call = arg;
    assert_true(on_loop_thread);
    assert_int_equal(call->dones++, 0);
    assert_ptr_equal(items, call->items);
    call->status = status;
    for (size_t i = 0; i < count; i++)
        call->got[i] = answer_of(items[i].status, &items[i].value);
}

xfetch_status submit_batch(xfetch_async *loop, const char *letters, batch_ticket *call) {
    on_loop_thread = true;
    size_t count = strlen(letters);
    assert_in_range(count, 0, MOST_BATCHED);
    for (size_t i = 0; i < count; i++)
        call->items[i] = (xfetch_item){.key = &letters[i], .key_size = 1};
    xfetch_policy policy = retaining_tickets(call->f->policy);
    return xfetch_async_get_many(loop, call->items, count, &policy, start_batch, end_batch, call,
                                 &call->call);
}

void finish_jobs(batch_ticket *call) {
    for (size_t i = 0; i < call->job_count; i++) {
        assert_ok(xfetch_job_set(call->jobs[i], xfetch_job_key(call->jobs[i], NULL), 1));
        xfetch_async_finish(call->jobs[i], 0);
    }
}

/* ---- Each way to get a key ---- */

_Thread_local char last_message[512];

typedef struct lone_get {
    fixture *f;
    xfetch_item item;
    bool done;
} lone_get;

static int recompute_lone(xfetch_job *const *jobs, size_t count, void *source) {
    assert_int_equal(count, 1);
    return origin_recompute(*jobs, source);
}

static void start_lone(xfetch_job *job, void *arg) {
    xfetch_async_finish(job, origin_recompute(job, &((lone_get *)arg)->f->origin));
}

static void start_lone_batch(xfetch_job *const *jobs, size_t count, void *arg) {
    assert_int_equal(count, 1);
    start_lone(*jobs, arg);
}

static void end_lone(xfetch_status status, xfetch_value *value, void *arg) {
    lone_get *call = arg;
    call->item.status = status;
    call->item.value = *value;
    call->done = true;
}

static void end_lone_batch(xfetch_status status, xfetch_item *items, size_t count, void *arg) {
    assert_ok(status);
    end_lone(items[count - 1].status, &items[count - 1].value, arg);
}

static void run_lone_loop(way how, xfetch_cache *cache, xfetch_policy policy, lone_get *call) {
    xfetch_async *loop;
    assert_ok(xfetch_async_open(cache, &loop));
    xfetch_item *item = &call->item;
    assert_ok(how == BY_LOOP ? xfetch_async_get(loop, item->key, item->key_size, &policy,
                                                start_lone, end_lone, call, NULL)
                             : xfetch_async_get_many(loop, item, 1, &policy, start_lone_batch,
                                                     end_lone_batch, call, NULL));
    RUN_UNTIL(loop, call->done);
    if (policy.strategy & (XFETCH_BACKGROUND | XFETCH_DETACH))
        RUN_UNTIL(loop, call->f->origin.released == call->f->origin.retained);
    xfetch_async_close(loop);
}

answer get_by(way how, fixture *f, xfetch_cache *cache, const xfetch_policy *policy,
              const char *key) {
    lone_get call = {.f = f, .item = {.key = key, .key_size = strlen(key)}};
    xfetch_item *item = &call.item;
    if (how == BY_GET)
        item->status = xfetch_get(cache, key, item->key_size, policy, origin_recompute, &f->origin,
                                  &item->value);
    else if (how == BY_BATCH)
        assert_ok(xfetch_get_many(cache, item, 1, policy, recompute_lone, &f->origin));
    else
        run_lone_loop(how, cache, retaining_tickets(*policy), &call);
    (void)snprintf(last_message, sizeof last_message, "%s", xfetch_value_message(&item->value));
    return answer_of(item->status, &item->value);
}

void in_each_way(fixture *f, void (*scene)(fixture *f, way how)) {
    const xfetch_policy policy = f->policy;
    const xfetch_config config = f->config;
    for (way how = BY_GET; how < WAYS; how++) {
        f->policy = policy;
        f->config = config;
        reopen(f);
        f->origin.calls = f->origin.held = 0;
        f->origin.error = 0;
        f->origin.script = NULL;
        scene(f, how);
    }
}

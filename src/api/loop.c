#include "api/loop.h"

enum {
    FEW_SPARES = 1024, /* 4 MB */
    TRIM_MS = 1000
};

static const uint64_t at_once_ns = 1; /* long past, and not the 0 that marks a dispatch */

static xfetch_call *call_of(xf_driver *driver) {
    return XF_CONTAINER(driver, xfetch_call, driver);
}

/* With the mutex held. Setting the alarm also makes it unreadable until it fires again. */
static void arm(xfetch_async *async, uint64_t at_ns) {
    xf_alarm_set(&async->alarm, at_ns);
    async->armed_ns = at_ns;
}

static void post_locked(xfetch_call *call) {
    xfetch_async *async = call->async;
    if (!xf_list_empty(&call->post_link))
        return;
    xf_list_append(&async->posted, &call->post_link);
    if (async->armed_ns > at_once_ns)
        arm(async, at_once_ns);
    xf_monitor_wake_one(&async->monitor);
}

static void post(xf_driver *driver) {
    xfetch_async *async = call_of(driver)->async;
    xf_monitor_lock(&async->monitor);
    post_locked(call_of(driver));
    xf_monitor_unlock(&async->monitor);
}

/* ---- Memory ---- */

/* A call is too large for malloc's quick lists, so a busy handle reuses the blocks of those that
 * have ended. */
static xfetch_call *take_spare(xfetch_async *async) {
    xf_link *link = xf_list_pop(&async->spares);
    async->spare_count -= link != NULL;
    return link ? XF_CONTAINER(link, xfetch_call, listed) : NULL;
}

static void free_spares(xfetch_async *async) {
    for (xfetch_call *spare; (spare = take_spare(async));)
        xf_free(&async->allocator, spare);
}

/* A busy handle keeps a few, and an idle one none. But many are freed only once in a while: malloc
 * gives their pages back to the system, and a burst that gets them again is a quarter slower.
 * Returns when to trim again. */
static uint64_t trim_spares(xfetch_async *async, uint64_t now_ns) {
    bool many = async->spare_count > FEW_SPARES;
    if (many && now_ns < async->trim_ns)
        return async->trim_ns;
    if (many)
        async->trim_ns = xf_after_ms(now_ns, TRIM_MS);
    if (many || xf_list_empty(&async->calls))
        free_spares(async);
    return XF_NEVER;
}

/* Once the handle is closing, this may run on any thread. */
void xf_call_free(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_driver_destroy(&call->driver);
    xf_free(&async->allocator, call->batch.requests);
    if (async->closing || xf_list_empty(&async->calls)) {
        xf_free(&async->allocator, call);
        return;
    }
    xf_list_append(async->spares.next, &call->listed); /* at the front, while it is still warm */
    async->spare_count++;
}

/* ---- Stepping ---- */

static void resume(xf_driver *driver) {
    xfetch_call *call = call_of(driver);
    xfetch_async *async = call->async;
    xf_progress progress = xf_driver_advance(driver);
    if (progress == XF_AWAY)
        return;
    xf_monitor_lock(&async->monitor);
    call->returned = true;
    call->returned_with = progress;
    post_locked(call);
    xf_monitor_unlock(&async->monitor);
}

static const xf_front_end on_loop = {XF_ON_LOOP, post, resume};

/* Steps a call on the loop's thread. Returns true when it wants more of the loop. */
static bool advance(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_heap_remove(&async->parked, &call->parked);
    call->progress = xf_driver_advance(&call->driver);
    if (call->progress != XF_PARKED)
        return call->progress != XF_AWAY;
    uint64_t wake_ns = xf_driver_wake_ns(&call->driver);
    xf_heap_set(&async->parked, &call->parked, wake_ns);
    xf_monitor_lock(&async->monitor);
    if (wake_ns < async->armed_ns)
        arm(async, wake_ns);
    xf_monitor_unlock(&async->monitor);
    return false;
}

xfetch_call *xf_call_new(xfetch_async *async, const xfetch_policy *policy, const xf_items *batch,
                         bool may_nest) {
    xfetch_call *call =
        async->spare_count > 0 ? take_spare(async) : xf_alloc(&async->allocator, sizeof *call);
    if (!call)
        return NULL;
    memset(&call->async, 0, sizeof *call - offsetof(xfetch_call, async));
    call->async = async;
    call->policy = *policy;
    if (policy->origin)
        call->policy.origin = memcpy(call->origin, policy->origin, xf_name_room(policy->origin));
    xf_policy_keep(&call->policy, &call->type);
    if (batch)
        call->batch = *batch;
    xf_driver_init(&call->driver, &on_loop, &async->cache->engine, may_nest,
                   batch ? batch->requests : &call->only);
    /* Only a job of a loop, which is then one of this thread's, tells this call when it ends. */
    xf_driver *nearest = call->driver.in_callback ? xf_enclosing_driver(NULL) : NULL;
    call->outer = nearest && nearest->front_end == &on_loop ? call_of(nearest) : NULL;
    if (!call->outer || call->driver.parent != nearest)
        call->driver.parent = NULL;
    xf_list_init(&call->inner);
    xf_list_init(&call->inner_link);
    xf_list_init(&call->post_link);
    return call;
}

void xf_call_launch(xfetch_call *call) {
    xf_list_append(&call->async->calls, &call->listed);
    if (call->outer)
        xf_list_append(&call->outer->inner, &call->inner_link);
    if (advance(call))
        post(&call->driver);
}

static void interrupt(xfetch_call *call) {
    xf_driver_cancel(&call->driver);
    post(&call->driver);
}

void xf_call_cancel(xfetch_call *call) {
    call->cancelled = true;
    interrupt(call);
}

/* The `done` of one on another handle may be what has dispatched or closed this handle. */
static void release_inner_calls(xfetch_call *call) {
    xf_frames_end(&call->driver);
    for (xf_link *link; (link = xf_list_pop(&call->inner));) {
        xfetch_call *inner = XF_CONTAINER(link, xfetch_call, inner_link);
        inner->outer = NULL;
        inner->driver.parent = NULL;
    }
}

/* ---- Answers ---- */

static bool owes_answer(const xfetch_call *call) {
    return call->done || call->done_many;
}

/* With XFETCH_OK, the answers are those of the requests. */
static void fire_done(xfetch_call *call, xfetch_status status) {
    xfetch_done_fn *done = call->done;
    xfetch_done_many_fn *done_many = call->done_many;
    xf_items *batch = &call->batch;
    uint64_t now_ns = xf_backend_now_ns(&call->driver.engine->store.backend);
    xfetch_value value = {0};
    call->done = NULL;
    call->done_many = NULL;
    if (done) {
        if (status == XFETCH_OK)
            status = xf_request_answer(&call->only.request, now_ns, &value);
        done(status == XFETCH_CANCELLED && !call->cancelled ? XFETCH_CLOSED : status, &value,
             call->arg);
        return;
    }
    if (status == XFETCH_OK && call->async->closing && batch->misses > 0)
        status = XFETCH_CLOSED;
    if (status == XFETCH_OK)
        xf_items_answer(batch, &call->driver, now_ns);
    else
        xf_items_withdraw(batch, status);
    done_many(status, batch->items, batch->count, call->arg);
}

static void leave_backlog(xfetch_call *call) {
    if (call->in_backlog)
        xf_backlog_leave(&call->async->cache->scheduler);
    call->in_backlog = false;
}

/* Returns NULL without memory. */
static xfetch_call *new_refresh(const xfetch_call *get, size_t count) {
    if (get->start)
        return xf_call_new(get->async, &get->policy, NULL, false);
    const xf_allocator *allocator = &get->async->allocator;
    xf_items room = {.requests = xf_alloc(allocator, count * (sizeof(xf_driven) + sizeof(void *)))};
    if (!room.requests)
        return NULL;
    room.jobs = (void *)(room.requests + count);
    xfetch_call *refresh = xf_call_new(get->async, &get->policy, &room, false);
    if (!refresh)
        xf_free(allocator, room.requests);
    return refresh;
}

static void start_refreshes(xfetch_call *get) {
    xf_scheduler *scheduler = &get->async->cache->scheduler;
    size_t count = xf_driver_refreshes_wanted(&get->driver);
    if (count == 0 || get->async->closing || get->cancelled || !xf_backlog_enter(scheduler))
        return;
    xfetch_call *refresh = new_refresh(get, count);
    if (refresh)
        xf_driver_add_refreshes(&refresh->driver, &get->driver, &refresh->policy);
    xf_driver_fail_detaching(&get->driver);
    if (!refresh || refresh->driver.count == 0) {
        xf_backlog_leave(scheduler);
        if (refresh)
            xf_call_free(refresh);
        return;
    }
    refresh->in_backlog = refresh->in_background = true;
    refresh->start = get->start;
    refresh->start_many = get->start_many;
    refresh->arg = xf_retain_arg(&get->policy, get->arg);
    xf_call_launch(refresh);
}

static void dispose(xfetch_call *call) {
    if (call->in_background)
        xf_release_arg(&call->policy, call->arg);
    xf_call_free(call);
}

static void retire(void *arg) {
    xfetch_call *call = arg;
    xfetch_async *async = call->async;
    if (xf_loop_forked(async))
        return;
    xf_list_remove(&call->inner_link);
    xf_list_remove(&call->listed);
    xf_monitor_lock(&async->monitor);
    xf_list_remove(&call->post_link);
    bool orphaned = call->in_job && !call->finished;
    call->orphaned = orphaned;
    async->references += orphaned;
    xf_monitor_unlock(&async->monitor);
    if (!orphaned)
        dispose(call);
}

static void leave_frame(void *frame) {
    xf_frame_pop(frame);
}

/* A get that no job of a loop made can still reach a callback that is dispatching the loop. */
static void deliver(xfetch_call *call) {
    if (call->driver.in_callback)
        xf_driver_pass_up(&call->driver);
    fire_done(call, XFETCH_OK);
}

/* The `done` of a nested call often makes the next one, which is nested just as the first was. */
static void deliver_within(xfetch_call *call, xfetch_call *outer) {
    xf_frame frame;
    xf_frame_push(&frame, &outer->driver, &outer->finished);
    pthread_cleanup_push(leave_frame, &frame);
    deliver(call);
    pthread_cleanup_pop(1);
}

static void answer(xfetch_call *call) {
    start_refreshes(call);
    if (call->outer)
        deliver_within(call, call->outer);
    else
        deliver(call);
}

/* Cleanup handlers in this file also run when a user's callback throws. */
static void complete(xfetch_call *call) {
    leave_backlog(call);
    pthread_cleanup_push(retire, call);
    if (owes_answer(call))
        answer(call);
    pthread_cleanup_pop(1);
}

/* ---- Jobs ---- */

/* A `start` that throws will not finish its job, unless it already has. */
static void start_was_left(void *arg) {
    const xf_frame *frame = arg;
    xfetch_call *call = call_of(frame->driver);
    xf_frame_pop(frame);
    if (xf_loop_forked(call->async))
        return;
    xf_monitor_lock(&call->async->monitor);
    call->in_job = call->finished;
    xf_monitor_unlock(&call->async->monitor);
    if (!call->in_job)
        xf_call_cancel(call);
}

static void start_job(xfetch_call *call) {
    xf_frame frame;
    xfetch_job *only, **jobs = call->start ? &only : call->batch.jobs;
    size_t count = xf_driver_jobs(&call->driver, jobs);
    leave_backlog(call);
    call->in_job = true;
    call->jobs_out = count;
    xf_frame_push(&frame, &call->driver, NULL);
    pthread_cleanup_push(start_was_left, &frame);
    if (call->start)
        call->start(*jobs, call->arg);
    else
        call->start_many(jobs, count, call->arg);
    pthread_cleanup_pop(0);
    xf_frame_pop(&frame);
}

/* Returns true when the job is over, one way or another. */
static bool tend_job(xfetch_call *call) {
    xfetch_async *async = call->async;
    if (!call->in_job && !call->cancelled && !async->closing) {
        start_job(call);
        return false;
    }
    xf_monitor_lock(&async->monitor);
    bool finished = call->finished;
    xf_monitor_unlock(&async->monitor);
    if (finished) {
        xf_driver_end_jobs(&call->driver, 0);
        call->in_job = false; /* A batch may have more jobs later. */
        call->finished = false;
    } else if (!call->in_job || async->closing) {
        xf_driver_drop_jobs(&call->driver);
    } else {
        return false;
    }
    release_inner_calls(call);
    return true;
}

/* ---- The loop ---- */

static void tend(xfetch_call *call) {
    if (call->cancelled && owes_answer(call)) {
        post(&call->driver); /* the rest waits for the next turn, in case `done` does not return */
        fire_done(call, XFETCH_CANCELLED);
        return;
    }
    if (call->progress == XF_AWAY)
        return;
    while (call->progress != XF_ALL_DONE) {
        if (call->progress == XF_HANDING_OFF)
            start_refreshes(call);
        if (call->progress == XF_TO_DECODE)
            xf_driver_decode(&call->driver);
        if ((call->progress == XF_JOBS_READY && !tend_job(call)) || !advance(call))
            return;
    }
    complete(call);
}

typedef struct turn {
    xfetch_async *async;
    xf_link calls;
    uint64_t began_ns;
} turn;

static xfetch_call *next_in_turn(turn *now) {
    xfetch_async *async = now->async;
    xf_monitor_lock(&async->monitor);
    xf_link *link = xf_list_pop(&now->calls);
    xfetch_call *call = link ? XF_CONTAINER(link, xfetch_call, post_link) : NULL;
    if (call && call->returned) {
        call->returned = false;
        call->progress = call->returned_with;
    }
    xf_monitor_unlock(&async->monitor);
    return call;
}

static void end_turn(void *arg) {
    turn *now = arg;
    xfetch_async *async = now->async;
    async->in_turn = false;
    if (xf_loop_forked(async))
        return;
    uint64_t next_ns = xf_min(xf_heap_next_ns(&async->parked), trim_spares(async, now->began_ns));
    xf_monitor_lock(&async->monitor);
    xf_list_splice(&async->posted, &now->calls);
    arm(async, xf_list_empty(&async->posted) ? next_ns : at_once_ns);
    xf_monitor_unlock(&async->monitor);
}

static void run_turn(turn *now) {
    for (xfetch_call *call; !xf_loop_forked(now->async) && (call = next_in_turn(now));)
        tend(call);
    if (!xf_loop_forked(now->async))
        xf_objects_tidy(&now->async->cache->engine.store.objects);
}

/* Calls posted meanwhile wait for the next turn, so that the loop's other work gets its share. */
void xf_loop_turn(xfetch_async *async) {
    if (async->in_turn)
        return;
    async->in_turn = true;
    turn now = {.async = async, .began_ns = xf_now_ns()};
    xf_list_init(&now.calls);
    xf_monitor_lock(&async->monitor);
    async->armed_ns = 0;
    for (xf_deadline *due; (due = xf_heap_pop(&async->parked, now.began_ns));)
        post_locked(XF_CONTAINER(due, xfetch_call, parked));
    xf_list_splice(&now.calls, &async->posted);
    xf_monitor_unlock(&async->monitor);

    pthread_cleanup_push(end_turn, &now);
    run_turn(&now);
    pthread_cleanup_pop(1);
}

static void drop_reference(xfetch_async *async) {
    xf_monitor_lock(&async->monitor);
    bool last = --async->references == 0;
    xf_monitor_unlock(&async->monitor);
    if (!last)
        return;
    xf_fork_guard_destroy(&async->fork);
    xf_allocator allocator = async->allocator;
    xf_free(&allocator, async);
}

void xf_loop_close(xfetch_async *async) {
    if (!async->closing) {
        async->closing = true; /* only once, since a late finish reads it on any thread */
        XF_LIST_EACH (link, &async->calls)
            interrupt(XF_CONTAINER(link, xfetch_call, listed));
        free_spares(async);
    }
    if (async->in_turn || async->depth > 0)
        return;
    while (!xf_list_empty(&async->calls) && !xf_loop_forked(async)) {
        xf_monitor_lock(&async->monitor);
        while (xf_list_empty(&async->posted))
            xf_monitor_wait(&async->monitor, XF_NEVER);
        xf_monitor_unlock(&async->monitor);
        xf_loop_turn(async);
    }
    xf_alarm_close(&async->alarm);
    if (xf_loop_forked(async))
        return;
    xf_cache_release(async->cache);
    drop_reference(async);
}

void xfetch_async_finish(xfetch_job *job, int error) {
    if (!job)
        return;
    xfetch_call *call =
        XF_CONTAINER(XF_CONTAINER(job, xf_request, job)->caller, xfetch_call, driver.caller);
    xfetch_async *async = call->async;
    if (xf_loop_forked(async))
        return;
    xf_monitor_lock(&async->monitor);
    job->code = error;
    call->finished = --call->jobs_out == 0;
    bool orphaned = call->finished && call->orphaned;
    if (call->finished && !orphaned)
        post_locked(call);
    xf_monitor_unlock(&async->monitor);
    if (orphaned) {
        dispose(call);
        drop_reference(async);
    }
}

#include "api/loop.h"

#include "api/background.h"
#include "api/frame.h"

#include <unistd.h>

enum {
    MOST_SPARES = 1024 /* 2.5 MB */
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
    pthread_cond_signal(&async->changed);
}

static void post(xf_driver *driver) {
    xfetch_async *async = call_of(driver)->async;
    pthread_mutex_lock(&async->mutex);
    post_locked(call_of(driver));
    pthread_mutex_unlock(&async->mutex);
}

/* ---- Memory ---- */

/* A call is too large for malloc's quick lists, so a busy handle reuses the blocks of those that
 * have ended. A handle with no call under way keeps none. */
static xfetch_call *take_spare(xfetch_async *async) {
    xf_link *link = xf_list_pop(&async->spares);
    async->spare_count -= link != NULL;
    return link ? XF_CONTAINER(link, xfetch_call, listed) : NULL;
}

static void free_spares(xfetch_async *async) {
    for (xfetch_call *spare; (spare = take_spare(async));)
        xf_free(&async->allocator, spare);
}

/* Once the handle is closing, this may run on any thread. */
void xf_call_free(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_driver_destroy(&call->driver);
    if (async->closing || xf_list_empty(&async->calls) || async->spare_count == MOST_SPARES) {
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
    pthread_mutex_lock(&async->mutex);
    call->returned = true;
    call->returned_with = progress;
    post_locked(call);
    pthread_mutex_unlock(&async->mutex);
}

static const xf_host host = {XF_ON_LOOP, post, resume};

/* Steps a call on the loop's thread. Returns true when it wants a callback. */
static bool advance(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_heap_remove(&async->parked, &call->parked);
    call->progress = xf_driver_advance(&call->driver);
    if (call->progress != XF_PARKED)
        return call->progress != XF_AWAY;
    uint64_t wake_ns = xf_driver_wake_ns(&call->driver);
    xf_heap_set(&async->parked, &call->parked, wake_ns);
    pthread_mutex_lock(&async->mutex);
    if (wake_ns < async->armed_ns)
        arm(async, wake_ns);
    pthread_mutex_unlock(&async->mutex);
    return false;
}

xfetch_call *xf_call_new(xfetch_async *async, const xfetch_policy *policy, xf_driver *parent) {
    xfetch_call *call =
        async->spare_count > 0 ? take_spare(async) : xf_alloc(&async->allocator, sizeof *call);
    if (!call)
        return NULL;
    memset(&call->async, 0, sizeof *call - offsetof(xfetch_call, async));
    call->async = async;
    call->policy = *policy;
    xf_driver_init(&call->driver, &host, async->cache, parent, &call->only);
    /* Only a job of the same loop is sure to tell this call when it ends. */
    if (parent && (parent->host != &host || call_of(parent)->async != async))
        call->driver.parent = NULL;
    xf_list_init(&call->inner);
    xf_list_init(&call->inner_link);
    xf_list_init(&call->post_link);
    return call;
}

void xf_call_launch(xfetch_call *call) {
    xf_list_append(&call->async->calls, &call->listed);
    if (call->driver.parent)
        xf_list_append(&call_of(call->driver.parent)->inner, &call->inner_link);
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

static void release_inner_calls(xfetch_call *call) {
    for (xf_link *link; (link = xf_list_pop(&call->inner));)
        XF_CONTAINER(link, xfetch_call, inner_link)->driver.parent = NULL;
}

/* ---- Answers ---- */

static void fire_done(xfetch_call *call, xfetch_status status, xfetch_value *value) {
    xfetch_done_fn *done = call->done;
    call->done = NULL;
    done(status, value, call->arg);
}

static void leave_backlog(xfetch_call *call) {
    if (call->in_backlog)
        xf_backlog_leave(call->async->cache);
    call->in_backlog = false;
}

static void refresh_later(const xfetch_call *get) {
    xfetch_async *async = get->async;
    if (xf_driver_refreshes_wanted(&get->driver) == 0 || async->closing ||
        !xf_backlog_enter(async->cache))
        return;
    xfetch_call *refresh = xf_call_new(async, &get->policy, NULL);
    if (refresh)
        xf_driver_add_refreshes(&refresh->driver, &get->driver, &refresh->policy);
    if (!refresh || refresh->driver.count == 0) {
        xf_backlog_leave(async->cache);
        if (refresh)
            xf_call_free(refresh);
        return;
    }
    refresh->in_backlog = true;
    refresh->start = get->start;
    refresh->arg = xf_retain_arg(&get->policy, get->arg);
    xf_call_launch(refresh);
}

static void dispose(xfetch_call *call) {
    if (call->only.request.kind == XF_BACKGROUND)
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
    if (xf_list_empty(&async->calls))
        free_spares(async);
    pthread_mutex_lock(&async->mutex);
    xf_list_remove(&call->post_link);
    bool orphaned = call->in_job && !call->finished;
    call->orphaned = orphaned;
    async->references += orphaned;
    pthread_mutex_unlock(&async->mutex);
    if (!orphaned)
        dispose(call);
}

static void deliver(xfetch_call *call) {
    xf_request *request = &call->only.request;
    xfetch_value value;
    xfetch_status status =
        xf_request_answer(request, xf_store_record_ns(request->op.store), &value);
    fire_done(call, status == XFETCH_CANCELLED ? XFETCH_CLOSED : status, &value);
}

static void leave_frame(void *frame) {
    xf_frame_pop(frame);
}

/* The `done` of a nested get often makes the next one. That must pass its tags up, use no near copy
 * and borrow its place, like the first. A cache without those features behaves as in 1.0. */
static bool nests_through_done(const xfetch_config *config) {
    return config->tags || config->near_ms > 0 || config->max_shared_recomputes > 0;
}

static void deliver_within(xfetch_call *call, xf_driver *parent) {
    xf_frame frame;
    xf_frame_push(&frame, parent, parent->cache);
    frame.ended = &call_of(parent)->finished;
    pthread_cleanup_push(leave_frame, &frame);
    deliver(call);
    pthread_cleanup_pop(1);
}

/* A get whose parent is not a job of this loop can still reach one that is dispatching the loop. */
static void answer(xfetch_call *call) {
    xf_driver *driver = &call->driver, *parent = driver->parent;
    refresh_later(call);
    if (driver->caller.nested)
        xf_driver_pass_tags_up(driver, parent ? parent : xf_enclosing_driver(driver->cache));
    if (parent && nests_through_done(&driver->cache->engine.store.config))
        deliver_within(call, parent);
    else
        deliver(call);
}

/* Cleanup handlers in this file also run when a user's callback throws. */
static void complete(xfetch_call *call) {
    leave_backlog(call);
    pthread_cleanup_push(retire, call);
    if (call->done)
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
    pthread_mutex_lock(&call->async->mutex);
    call->in_job = call->finished;
    pthread_mutex_unlock(&call->async->mutex);
    if (!call->in_job)
        xf_call_cancel(call);
}

static void start_job(xfetch_call *call) {
    xf_frame frame;
    leave_backlog(call);
    call->in_job = true;
    xf_frame_push(&frame, &call->driver, call->async->cache);
    pthread_cleanup_push(start_was_left, &frame);
    call->start(&call->only.request.job, call->arg);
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
    pthread_mutex_lock(&async->mutex);
    bool finished = call->finished;
    pthread_mutex_unlock(&async->mutex);
    if (finished)
        xf_driver_end_jobs(&call->driver, call->code);
    else if (!call->in_job || async->closing)
        xf_driver_drop_jobs(&call->driver);
    else
        return false;
    release_inner_calls(call);
    return true;
}

/* ---- The loop ---- */

static void tend(xfetch_call *call) {
    if (call->cancelled && call->done) {
        post(&call->driver); /* the rest waits for the next turn, in case `done` does not return */
        fire_done(call, XFETCH_CANCELLED, &(xfetch_value){0});
        return;
    }
    if (call->progress == XF_AWAY)
        return;
    while (call->progress != XF_ALL_DONE)
        if ((call->progress == XF_JOBS_READY && !tend_job(call)) || !advance(call))
            return;
    complete(call);
}

typedef struct turn {
    xfetch_async *async;
    xf_link calls;
} turn;

static xfetch_call *next_in_turn(turn *now) {
    xfetch_async *async = now->async;
    pthread_mutex_lock(&async->mutex);
    xf_link *link = xf_list_pop(&now->calls);
    xfetch_call *call = link ? XF_CONTAINER(link, xfetch_call, post_link) : NULL;
    if (call && call->returned) {
        call->returned = false;
        call->progress = call->returned_with;
    }
    pthread_mutex_unlock(&async->mutex);
    return call;
}

static void end_turn(void *arg) {
    turn *now = arg;
    xfetch_async *async = now->async;
    if (xf_loop_forked(async))
        return;
    pthread_mutex_lock(&async->mutex);
    xf_list_splice(&async->posted, &now->calls);
    arm(async, xf_list_empty(&async->posted) ? xf_heap_next_ns(&async->parked) : at_once_ns);
    pthread_mutex_unlock(&async->mutex);
}

static void run_turn(turn *now) {
    for (xfetch_call *call; !xf_loop_forked(now->async) && (call = next_in_turn(now));)
        tend(call);
}

/* Calls posted meanwhile wait for the next turn, so that the loop's other work gets its share. */
void xf_loop_turn(xfetch_async *async) {
    turn now = {.async = async};
    xf_list_init(&now.calls);
    uint64_t now_ns = xf_now_ns();
    pthread_mutex_lock(&async->mutex);
    async->armed_ns = 0;
    for (xf_deadline *due; (due = xf_heap_pop(&async->parked, now_ns));)
        post_locked(XF_CONTAINER(due, xfetch_call, parked));
    xf_list_splice(&now.calls, &async->posted);
    pthread_mutex_unlock(&async->mutex);

    pthread_cleanup_push(end_turn, &now);
    run_turn(&now);
    pthread_cleanup_pop(1);
}

static void drop_reference(xfetch_async *async) {
    pthread_mutex_lock(&async->mutex);
    bool last = --async->references == 0;
    pthread_mutex_unlock(&async->mutex);
    if (!last)
        return;
    xf_allocator allocator = async->allocator;
    pthread_cond_destroy(&async->changed);
    pthread_mutex_destroy(&async->mutex);
    xf_free(&allocator, async);
}

void xf_loop_close(xfetch_async *async) {
    async->closing = true;
    XF_LIST_EACH (link, &async->calls)
        interrupt(XF_CONTAINER(link, xfetch_call, listed));
    while (!xf_list_empty(&async->calls) && !xf_loop_forked(async)) {
        pthread_mutex_lock(&async->mutex);
        while (xf_list_empty(&async->posted))
            pthread_cond_wait(&async->changed, &async->mutex);
        pthread_mutex_unlock(&async->mutex);
        xf_loop_turn(async);
    }
    xf_alarm_close(&async->alarm);
    if (!xf_loop_forked(async))
        drop_reference(async);
}

void xfetch_async_finish(xfetch_job *job, int error) {
    if (!job)
        return;
    xfetch_call *call = XF_CONTAINER(job, xfetch_call, only.request.job);
    xfetch_async *async = call->async;
    if (async->pid != getpid())
        return;
    pthread_mutex_lock(&async->mutex);
    bool orphaned = call->orphaned;
    call->finished = true;
    call->code = error;
    if (!orphaned)
        post_locked(call);
    pthread_mutex_unlock(&async->mutex);
    if (orphaned) {
        dispose(call);
        drop_reference(async);
    }
}

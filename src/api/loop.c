#include "api/loop.h"

#include "api/background.h"
#include "engine/perform.h"
#include "engine/step.h"

#include <unistd.h>

static const uint64_t at_once_ns = 1; /* long past, and not the 0 that marks a dispatch */

/* With the mutex held. Setting the alarm also makes it unreadable until it fires again. */
static void arm(xfetch_async *async, uint64_t at_ns) {
    xf_alarm_set(&async->alarm, at_ns);
    async->armed_ns = at_ns;
}

static void post_locked(xfetch_call *call) {
    xfetch_async *async = call->async;
    if (call->away || !xf_list_empty(&call->request.woken_link))
        return;
    xf_list_append(&async->posted, &call->request.woken_link);
    if (async->armed_ns > at_once_ns)
        arm(async, at_once_ns);
    pthread_cond_signal(&async->changed);
}

void xf_call_post(xfetch_call *call) {
    xfetch_async *async = call->async;
    pthread_mutex_lock(&async->mutex);
    post_locked(call);
    pthread_mutex_unlock(&async->mutex);
}

static void wake(xf_caller *caller, xf_request *request) {
    (void)request;
    xf_call_post(XF_CONTAINER(caller, xfetch_call, caller));
}

/* ---- Stepping ---- */

static void step(xfetch_call *call) {
    call->action = xf_step(&call->request, xf_engine_now(call->request.engine));
}

static void perform_io(xfetch_call *call) {
    while (xf_is_io(call->action)) {
        xf_perform_one(&call->request, call->action);
        step(call);
    }
}

/* Wakes are ignored while a call is away. If it comes back parked, the loop steps it once more. */
static void work(xf_task *task) {
    xfetch_call *call = XF_CONTAINER(task, xfetch_call, task);
    xfetch_async *async = call->async;
    perform_io(call);
    pthread_mutex_lock(&async->mutex);
    call->away = false;
    post_locked(call);
    pthread_mutex_unlock(&async->mutex);
}

static void send_away(xfetch_call *call) {
    xfetch_async *async = call->async;
    pthread_mutex_lock(&async->mutex);
    call->away = true;
    xf_list_remove(&call->request.woken_link);
    pthread_mutex_unlock(&async->mutex);
    xf_workers_submit(&async->cache->io, &call->task);
}

static void park(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_heap_set(&async->parked, &call->request.parked, call->request.wake_ns);
    pthread_mutex_lock(&async->mutex);
    if (call->request.wake_ns < async->armed_ns)
        arm(async, call->request.wake_ns);
    pthread_mutex_unlock(&async->mutex);
}

/* Steps a call on the loop's thread. Returns true when it wants a callback: XF_RUN or XF_DONE. */
static bool advance(xfetch_call *call) {
    xf_heap_remove(&call->async->parked, &call->request.parked);
    step(call);
    if (call->request.engine->in_memory)
        perform_io(call);
    if (xf_is_io(call->action)) {
        send_away(call);
        return false;
    }
    if (call->action == XF_PARK)
        park(call);
    return call->action != XF_PARK;
}

xfetch_status xf_call_new(xfetch_async *async, xf_kind kind, const void *key, size_t key_size,
                          const xfetch_policy *policy, xfetch_call **call) {
    xf_engine *engine = &async->cache->engine;
    bool able = engine->in_memory || xf_workers_prepare(&async->cache->io);
    xfetch_call *made = able ? xf_alloc_zeroed(&async->allocator, sizeof *made) : NULL;
    if (!made || xf_request_init(&made->request, engine, &made->caller, kind, key, key_size,
                                 memcpy(&made->policy, policy, sizeof *policy)) != XFETCH_OK) {
        xf_free(&async->allocator, made);
        return XFETCH_NO_MEMORY;
    }
    made->caller = (xf_caller){.wake = wake, .loop = async};
    made->task.run = work;
    made->async = async;
    xf_list_init(&made->inner);
    xf_list_init(&made->inner_link);
    *call = made;
    return XFETCH_OK;
}

void xf_call_free(xfetch_call *call) {
    xf_request_destroy(&call->request);
    xf_free(&call->async->allocator, call);
}

bool xf_call_nest(xfetch_call *call) {
    const xf_node *key = &call->request.node;
    const xf_caller *caller = xf_enclosing_caller(call->async->cache);
    call->caller.nested = caller != NULL;
    if (!caller || caller->loop != call->async)
        return true;
    xfetch_call *outer = XF_CONTAINER(caller, xfetch_call, caller);
    for (const xfetch_call *around = outer; around; around = around->outer)
        if (xf_node_has_key(&around->request.node, key->hash, key->key, key->key_size))
            return false;
    call->outer = outer;
    xf_list_append(&outer->inner, &call->inner_link);
    return true;
}

static void unnest(xfetch_call *call) {
    xf_list_remove(&call->inner_link);
    for (xf_link *link; (link = xf_list_pop(&call->inner));)
        XF_CONTAINER(link, xfetch_call, inner_link)->outer = NULL;
}

void xf_call_launch(xfetch_call *call) {
    xf_list_append(&call->async->calls, &call->listed);
    if (advance(call))
        xf_call_post(call);
}

/* ---- Callbacks ---- */

bool xf_loop_forked(const xfetch_async *async) {
    return xf_forked_since(&async->cache->guard, async->generation);
}

static void fire_done(xfetch_call *call, xfetch_status status, xfetch_value *value) {
    xfetch_done_fn *done = call->done;
    call->done = NULL;
    if (done)
        done(status, value, call->arg);
}

static void leave_backlog(xfetch_call *call) {
    if (call->in_backlog)
        xf_backlog_leave(call->async->cache);
    call->in_backlog = false;
}

static void refresh_later(const xfetch_call *get) {
    xfetch_async *async = get->async;
    const xf_node *key = &get->request.node;
    xfetch_call *refresh = NULL;
    if (!xf_backlog_enter(async->cache))
        return;
    if (xf_call_new(async, XF_BACKGROUND, key->key, key->key_size, &get->policy, &refresh) ==
            XFETCH_OK &&
        xf_background_claim(&refresh->request, &get->request)) {
        refresh->in_backlog = true;
        refresh->start = get->start;
        refresh->arg = xf_retain_arg(&get->policy, get->arg);
        xf_call_launch(refresh);
        return;
    }
    xf_backlog_leave(async->cache);
    if (refresh)
        xf_call_free(refresh);
}

static void free_handle(xfetch_async *async) {
    xf_allocator allocator = async->allocator;
    pthread_mutex_destroy(&async->mutex);
    xf_free(&allocator, async);
}

static void dispose(xfetch_call *call) {
    if (call->request.kind == XF_BACKGROUND)
        xf_release_arg(&call->policy, call->arg);
    xf_call_free(call);
}

static void complete(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_request *request = &call->request;
    leave_backlog(call);
    if (call->done) {
        if (request->wants_refresh && !async->closing)
            refresh_later(call);
        xfetch_value value;
        xfetch_status status =
            xf_request_answer(request, xf_engine_record_ns(request->engine), &value);
        fire_done(call, status == XFETCH_CANCELLED ? XFETCH_CLOSED : status, &value);
        if (xf_loop_forked(async))
            return;
    }
    unnest(call);
    xf_list_remove(&call->listed);
    pthread_mutex_lock(&async->mutex);
    xf_list_remove(&request->woken_link);
    bool orphaned = call->orphaned = call->in_job && !call->finished;
    async->references += orphaned;
    pthread_mutex_unlock(&async->mutex);
    if (!orphaned)
        dispose(call);
}

static void start_job(xfetch_call *call) {
    xf_frame frame;
    leave_backlog(call);
    call->in_job = true;
    xf_frame_push(&frame, &call->caller, call->async->cache);
    call->start(&call->request.job, call->arg);
    xf_frame_pop(&frame);
}

/* For a call that wants XF_RUN. Returns true when the job is over, one way or another. */
static bool see_to_job(xfetch_call *call) {
    xfetch_async *async = call->async;
    xf_request *request = &call->request;
    if (!call->in_job && !atomic_load(&request->cancelled)) {
        start_job(call);
        return false;
    }
    pthread_mutex_lock(&async->mutex);
    bool finished = call->finished;
    pthread_mutex_unlock(&async->mutex);
    if (finished)
        xf_request_end_job(request, call->code, xf_engine_now(request->engine));
    else if (!call->in_job || async->closing)
        xf_request_drop_job(request, XFETCH_CANCELLED);
    else
        return false;
    unnest(call);
    return true;
}

static void see_to(xfetch_call *call) {
    if (call->cancelled && call->done) {
        fire_done(call, XFETCH_CANCELLED, &(xfetch_value){0});
        if (xf_loop_forked(call->async))
            return;
    }
    while (call->action != XF_DONE)
        if ((call->action == XF_RUN && !see_to_job(call)) || !advance(call))
            return;
    complete(call);
}

/* ---- The loop ---- */

/* Calls posted meanwhile wait for the next turn, so that the loop's other work gets its share. */
void xf_loop_turn(xfetch_async *async) {
    xf_link turn;
    xf_list_init(&turn);
    uint64_t now_ns = xf_now_ns();
    pthread_mutex_lock(&async->mutex);
    async->armed_ns = 0;
    for (xf_deadline *due; (due = xf_heap_pop(&async->parked, now_ns));)
        post_locked(XF_CONTAINER(due, xfetch_call, request.parked));
    xf_list_splice(&turn, &async->posted);

    for (xf_link *link; (link = xf_list_pop(&turn));) {
        pthread_mutex_unlock(&async->mutex);
        see_to(XF_CONTAINER(link, xfetch_call, request.woken_link));
        if (xf_loop_forked(async))
            return;
        pthread_mutex_lock(&async->mutex);
    }
    arm(async, xf_list_empty(&async->posted) ? xf_heap_next_ns(&async->parked) : at_once_ns);
    pthread_mutex_unlock(&async->mutex);
}

static void drop_reference(xfetch_async *async) {
    pthread_mutex_lock(&async->mutex);
    bool last = --async->references == 0;
    pthread_mutex_unlock(&async->mutex);
    if (last)
        free_handle(async);
}

void xf_loop_close(xfetch_async *async) {
    async->closing = true;
    XF_LIST_EACH (link, &async->calls) {
        xfetch_call *call = XF_CONTAINER(link, xfetch_call, listed);
        atomic_store(&call->request.cancelled, true);
        xf_call_post(call);
    }
    while (!xf_list_empty(&async->calls) && !xf_loop_forked(async)) {
        pthread_mutex_lock(&async->mutex);
        while (xf_list_empty(&async->posted))
            pthread_cond_wait(&async->changed, &async->mutex);
        pthread_mutex_unlock(&async->mutex);
        xf_loop_turn(async);
    }
    xf_alarm_close(&async->alarm);
    drop_reference(async);
}

void xfetch_async_finish(xfetch_job *job, int error) {
    if (!job)
        return;
    xfetch_call *call = XF_CONTAINER(job, xfetch_call, request.job);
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

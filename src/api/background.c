#include "api/background.h"

#include "engine/policy.h"
#include "engine/step.h"

enum {
    MAX_BACKLOG = 1024,
    LOOKAHEAD_MS = 5, /* of callbacks for each worker, whose I/O may be under way in advance */
    MOST_AHEAD = 1024,
    YIELD_AFTER_MS = 50
};

bool xf_backlog_enter(xfetch_cache *cache) {
    if (atomic_fetch_add(&cache->background.backlog, 1) < MAX_BACKLOG)
        return true;
    xf_backlog_leave(cache);
    atomic_fetch_add(&cache->engine.refusals, 1);
    return false;
}

void xf_backlog_leave(xfetch_cache *cache) {
    atomic_fetch_sub(&cache->background.backlog, 1);
}

static xf_background *lock(const xf_background_task *task) {
    xf_background *background = &task->cache->background;
    pthread_mutex_lock(&background->mutex);
    return background;
}

static void set_timer(xf_background_task *task, uint64_t at_ns) {
    xf_timers_set(&task->cache->engine.store.timers, &task->timer, at_ns);
}

/* ---- Queueing. All of these need the mutex. ---- */

static void queue(xf_background_task *task, uint64_t yield_ns) {
    task->state = XF_TASK_QUEUED;
    task->yield_ns = yield_ns;
    if (yield_ns != XF_NEVER)
        set_timer(task, yield_ns);
    xf_workers_submit(&task->cache->background.workers, &task->on_worker);
}

/* For a task that may hold something that others want. */
static void queue_urgently(xf_background_task *task) {
    queue(task, xf_after_ms(xf_now_ns(), YIELD_AFTER_MS));
}

static void let_in(xf_background *background) {
    uint64_t workers = background->workers.limit;
    uint64_t ahead =
        background->callback_ns > 0 ? workers * LOOKAHEAD_MS * XF_MS / background->callback_ns : 0;
    while (background->active < workers + xf_min(ahead, MOST_AHEAD) &&
           !xf_list_empty(&background->line)) {
        background->active++;
        queue(XF_CONTAINER(xf_list_pop(&background->line), xf_background_task, in_line), XF_NEVER);
    }
}

static void make_way(xf_background *background) {
    background->active--;
    let_in(background);
}

static void unpark(xf_background_task *task) {
    task->cache->background.active++;
    queue_urgently(task);
}

/* ---- Stepping ---- */

static xf_background_task *task_of(xf_driver *driver) {
    return XF_CONTAINER(driver, xf_work, driver)->task;
}

static void notify(xf_driver *driver) {
    xf_background_task *task = task_of(driver);
    xf_background *background = lock(task);
    if (task->state == XF_TASK_PARKED)
        unpark(task);
    else
        task->notified = true;
    pthread_mutex_unlock(&background->mutex);
}

static void resume(xf_driver *driver) {
    xf_background_task *task = task_of(driver);
    xf_background *background = lock(task);
    queue_urgently(task);
    pthread_mutex_unlock(&background->mutex);
}

static const xf_host host = {XF_ON_WORKER, notify, resume};

/* Returns false when the task has been woken meanwhile. */
static bool park(xf_background_task *task) {
    const xf_driver *driver = &task->work->driver;
    xf_background *background = lock(task);
    bool parks = !task->notified;
    task->notified = false;
    if (parks && driver->caller.postponed) {
        task->state = XF_TASK_IN_LINE;
        xf_list_append(background->line.next, &task->in_line); /* first, as it has waited longest */
    } else if (parks) {
        task->state = XF_TASK_PARKED;
        set_timer(task, xf_driver_wake_ns(driver));
    }
    if (parks)
        make_way(background);
    pthread_mutex_unlock(&background->mutex);
    return parks;
}

static void leave_backlog(xf_background_task *task) {
    if (task->in_backlog)
        xf_backlog_leave(task->cache);
    task->in_backlog = false;
}

/* The callback is ending its thread. Another worker hands the keys on. */
static void unwind(xf_driver *driver) {
    if (xf_driver_forked(driver))
        return;
    xf_driver_cancel(driver);
    xf_driver_drop_jobs(driver);
    resume(driver);
}

static void run_callback(xf_background_task *task) {
    xf_driver *driver = &task->work->driver;
    uint64_t began_ns = driver->now.steady_ns;
    leave_backlog(task);
    xf_background *background = lock(task);
    task->state = XF_TASK_IN_CALLBACK;
    set_timer(task, xf_after_ms(began_ns, xf_hold_ms(driver->requests->request.policy)));
    pthread_mutex_unlock(&background->mutex);

    xf_run_callback(driver, &task->work->callback, PTHREAD_CANCEL_ENABLE, unwind);
    if (xf_driver_forked(driver)) /* this copy of the thread has no pool to go back to */
        pthread_exit(NULL);

    uint64_t took_ns = xf_span(began_ns, driver->now.steady_ns) + 1;
    lock(task);
    task->state = XF_TASK_STEPPING;
    background->callback_ns =
        background->callback_ns > 0 ? (7 * background->callback_ns + took_ns) / 8 : took_ns;
    pthread_mutex_unlock(&background->mutex);
}

static void finish(xf_background_task *task) {
    xf_background *background = &task->cache->background;
    xf_timers_cancel(&task->cache->engine.store.timers, &task->timer);
    leave_backlog(task);
    task->end(task);
    pthread_mutex_lock(&background->mutex);
    make_way(background);
    if (--background->unfinished == 0)
        pthread_cond_signal(&background->drained);
    pthread_mutex_unlock(&background->mutex);
}

static void run(xf_task *on_worker) {
    xf_background_task *task = XF_CONTAINER(on_worker, xf_background_task, on_worker);
    xf_background *background = lock(task);
    task->state = XF_TASK_STEPPING;
    pthread_mutex_unlock(&background->mutex);
    if (!task->work)
        task->begin(task);
    if (!task->work) {
        finish(task);
        return;
    }
    xf_driver *driver = &task->work->driver;
    if (driver->caller.postponed)
        xf_driver_wake(driver);
    /* Without `submit` some thread has to wait for the backend, and this one is already there. */
    driver->blocks = !driver->cache->engine.store.methods.submit;
    driver->caller.yielding = false;
    driver->caller.postponed = false;
    for (xf_progress progress; (progress = xf_driver_advance(driver)) != XF_ALL_DONE;)
        if (progress == XF_JOBS_READY)
            run_callback(task);
        else if (progress == XF_AWAY || park(task))
            return;
    finish(task);
}

/* ---- The timer ---- */

/* Takes the steps that need no worker: those that land a flight, or give a token or permit back. */
static void yield(xf_background_task *task) {
    xf_driver *driver = &task->work->driver;
    driver->blocks = false;
    driver->caller.yielding = true;
    for (xf_progress progress; (progress = xf_driver_advance(driver)) != XF_ALL_DONE;)
        if (progress == XF_JOBS_READY)
            xf_driver_drop_jobs(driver);
        else if (progress == XF_AWAY || park(task))
            return;
    xf_background *background = lock(task);
    queue(task, XF_NEVER);
    pthread_mutex_unlock(&background->mutex);
}

/* The timer is not cancelled between states, so it may fire for a reason that has passed. */
static void on_time(xf_background_task *task, uint64_t now_ns) {
    xf_background *background = lock(task);
    xf_task_state state = task->state;
    bool yields = state == XF_TASK_QUEUED && now_ns >= task->yield_ns &&
                  xf_workers_withdraw(&background->workers, &task->on_worker);
    if (yields)
        task->state = XF_TASK_STEPPING;
    else if (state == XF_TASK_PARKED)
        unpark(task);
    pthread_mutex_unlock(&background->mutex);

    if (yields)
        yield(task);
    for (size_t i = 0; state == XF_TASK_IN_CALLBACK && i < task->work->driver.count; i++)
        xf_check_overrun(&task->work->driver.requests[i].request, now_ns);
}

static void fire(xf_timer *const *timers, size_t count) {
    for (size_t i = 0; i < count; i++)
        on_time(XF_CONTAINER(timers[i], xf_background_task, timer), xf_now_ns());
}

/* ---- For the owners of tasks ---- */

bool xf_background_prepare(xfetch_cache *cache) {
    return xf_workers_prepare(&cache->background.workers) &&
           xf_timers_prepare(&cache->engine.store.timers);
}

void xf_work_init(xf_work *work, xf_background_task *task, xf_callback callback,
                  xf_driven *requests) {
    xf_driver_init(&work->driver, &host, task->cache, NULL, requests);
    work->callback = callback;
    work->task = task;
    task->work = work;
}

void xf_background_submit(xf_background_task *task) {
    task->on_worker.run = run;
    task->timer.fire = fire;
    xf_background *background = lock(task);
    task->state = XF_TASK_IN_LINE;
    xf_list_append(&background->line, &task->in_line);
    background->unfinished++;
    let_in(background);
    pthread_mutex_unlock(&background->mutex);
}

void xf_background_close(xfetch_cache *cache) {
    xf_background *background = &cache->background;
    pthread_mutex_lock(&background->mutex);
    while (background->unfinished > 0) {
        /* A callback may have ended the last worker when no other could be started. */
        xf_workers_prepare(&background->workers);
        xf_cond_wait_until(&background->drained, &background->mutex, xf_now_ns() + XF_SECOND);
    }
    pthread_mutex_unlock(&background->mutex);
    xf_workers_stop(&background->workers);
}

#include "api/scheduler.h"

#include "engine/step.h"

enum {
    MAX_BACKLOG = 1024,
    LOOKAHEAD_MS = 5, /* of callbacks for each worker, whose I/O may be under way in advance */
    MOST_AHEAD = 1024,
    YIELD_AFTER_MS = 50,
    SOON_MS =
        100 /* a schedule's next look, when another is recomputing or a write got in between */
};

typedef enum task_state {
    ASLEEP,
    IN_LINE,
    QUEUED,   /* for a worker */
    STEPPING, /* or away in the store */
    IN_CALLBACK,
    PARKED,
    ENDED
} task_state;

typedef struct task {
    xf_scheduler *scheduler;
    xfetch_policy policy;
    xfetch_type type;
    xf_callback callback;
    struct work *work; /* a schedule has it only during a run, since it takes much memory */
    bool in_backlog;
    xf_task on_worker;
    xf_timer timer;

    /* Under the scheduler's mutex. */
    task_state state;
    xf_link in_line;
    bool notified;       /* while it was stepping */
    uint64_t due_ns;     /* when it wakes, or yields */
    unsigned references; /* its own until it has ended, and a schedule's in the table */

    /* A schedule's. */
    uint64_t period_ms; /* 0 for any other task */
    unsigned setbacks;  /* late or stale results in a row */
    bool unscheduled;
    xf_node node;
    char key[]; /* and then any task's name for its origin */
} task;

typedef struct work {
    xf_driver driver;
    task *task;
    xf_driven requests[]; /* and then a job pointer for each */
} work;

static xf_env *env_of(const task *self) {
    return xf_env_of(self->scheduler->engine);
}

static xf_scheduler *lock(const task *self) {
    xf_monitor_lock(&self->scheduler->monitor);
    return self->scheduler;
}

static void unlock(xf_scheduler *scheduler) {
    xf_monitor_unlock(&scheduler->monitor);
}

static void set_timer(task *self, uint64_t at_ns) {
    xf_timers_set(&env_of(self)->timers, &self->timer, at_ns);
}

bool xf_backlog_enter(xf_scheduler *scheduler) {
    if (atomic_fetch_add(&scheduler->backlog, 1) < MAX_BACKLOG)
        return true;
    xf_backlog_leave(scheduler);
    XF_COUNT(xf_env_of(scheduler->engine), refusals);
    return false;
}

void xf_backlog_leave(xf_scheduler *scheduler) {
    atomic_fetch_sub(&scheduler->backlog, 1);
}

static void leave_backlog(task *self) {
    if (self->in_backlog)
        xf_backlog_leave(self->scheduler);
    self->in_backlog = false;
}

/* ---- Queueing. All of these need the mutex. ---- */

/* Whoever unschedules a key waits for its callback to end. */
static void set_state(task *self, task_state state) {
    if (self->state == IN_CALLBACK && self->unscheduled)
        xf_monitor_wake_all(&self->scheduler->monitor);
    self->state = state;
}

static void queue(task *self, uint64_t yield_ns) {
    set_state(self, QUEUED);
    self->due_ns = yield_ns;
    if (yield_ns != XF_NEVER)
        set_timer(self, yield_ns);
    xf_workers_submit(&self->scheduler->workers, &self->on_worker);
}

/* For a task that may hold something that others want. */
static void queue_urgently(task *self) {
    queue(self, xf_after_ms(xf_now_ns(), YIELD_AFTER_MS));
}

static void let_in(xf_scheduler *scheduler) {
    uint64_t workers = scheduler->workers.limit;
    uint64_t ahead =
        scheduler->callback_ns > 0 ? workers * LOOKAHEAD_MS * XF_MS / scheduler->callback_ns : 0;
    while (scheduler->active < workers + xf_min(ahead, MOST_AHEAD) &&
           !xf_list_empty(&scheduler->line)) {
        scheduler->active++;
        queue(XF_CONTAINER(xf_list_pop(&scheduler->line), task, in_line), XF_NEVER);
    }
}

static void make_way(xf_scheduler *scheduler) {
    scheduler->active--;
    let_in(scheduler);
}

static void wake_up(task *self) {
    self->state = IN_LINE;
    xf_list_append(&self->scheduler->line, &self->in_line);
    self->scheduler->awake++;
    let_in(self->scheduler);
}

static void unpark(task *self) {
    self->scheduler->active++;
    queue_urgently(self);
}

/* ---- A task's work ---- */

static task *task_of(xf_driver *driver) {
    return XF_CONTAINER(driver, work, driver)->task;
}

static void notify(xf_driver *driver) {
    task *self = task_of(driver);
    xf_scheduler *scheduler = lock(self);
    if (self->state == PARKED)
        unpark(self);
    else
        self->notified = true;
    unlock(scheduler);
}

static void resume(xf_driver *driver) {
    task *self = task_of(driver);
    xf_scheduler *scheduler = lock(self);
    queue_urgently(self);
    unlock(scheduler);
}

static const xf_front_end on_workers = {XF_ON_WORKER, notify, resume};

static bool begin_work(task *self, size_t count) {
    self->work = xf_alloc(&env_of(self)->allocator,
                          sizeof(work) + count * (sizeof(xf_driven) + sizeof(xfetch_job *)));
    if (!self->work)
        return false;
    self->work->task = self;
    self->callback.jobs = (void *)(self->work->requests + count);
    xf_driver_init(&self->work->driver, &on_workers, self->scheduler->engine, false,
                   self->work->requests);
    return true;
}

static void end_work(task *self) {
    if (self->work)
        xf_driver_destroy(&self->work->driver);
    xf_free(&env_of(self)->allocator, self->work);
    self->work = NULL;
    leave_backlog(self);
}

static void drop_reference(task *self) {
    xf_scheduler *scheduler = lock(self);
    bool last = --self->references == 0;
    unlock(scheduler);
    if (!last)
        return;
    xf_timers_cancel(&env_of(self)->timers, &self->timer);
    xf_release_arg(&self->policy, self->callback.arg);
    xf_free(&env_of(self)->allocator, self);
}

/* ---- A schedule's runs ---- */

static void begin_run(task *self) {
    xf_request *request = begin_work(self, 1)
                              ? xf_driver_add(&self->work->driver, XF_SCHEDULED,
                                              xf_node_key(&self->node), &self->policy)
                              : NULL;
    if (request)
        request->period_ms = self->period_ms;
    else
        end_work(self);
}

static uint64_t next_run_ns(task *self) {
    uint64_t now_ns = xf_now_ns();
    uint64_t usual_ms = self->period_ms == XFETCH_AUTO ? self->policy.ttl_ms : self->period_ms;
    uint64_t soon_ms = xf_min(SOON_MS, usual_ms / 4 + 1);
    if (!self->work)
        return xf_after_ms(now_ns, soon_ms);
    const xf_outcome *outcome = &self->work->requests->request.outcome;
    const xf_view *view = &outcome->view;
    bool fruitless = outcome->late || view->expiry & XFETCH_RECORD_EXPIRED;
    self->setbacks = fruitless ? self->setbacks + 1 : 0;
    if (outcome->backoff_ms > 0)
        return xf_after_ms(now_ns, outcome->backoff_ms);
    /* An origin that is too slow, or a result that is built from a stale value, gets the same
     * pauses as an origin that fails. */
    if (fruitless)
        return xf_after_ms(now_ns, xf_max(soon_ms, xf_backoff_ms(&self->policy, self->setbacks)));
    if (view->header && xf_record_ttl_ms(view->header) == 0)
        return xf_after_ms(now_ns, usual_ms);
    if (!view->header || outcome->discarded)
        return xf_after_ms(now_ns, soon_ms);
    /* A record from the future, as after a step of the clock, is looked at as if it were new. */
    uint64_t age_from_ns =
        xf_max(self->work->driver.now.record_ns, xf_record_written_ns(view->header));
    return xf_add(now_ns, xf_span(age_from_ns, xf_due_ns(&self->policy, view, self->period_ms)));
}

/* ---- Stepping ---- */

/* Returns false when the task has been woken meanwhile. */
static bool park(task *self) {
    const xf_driver *driver = &self->work->driver;
    xf_scheduler *scheduler = lock(self);
    bool parks = !self->notified;
    self->notified = false;
    if (parks && driver->caller.postponed) {
        self->state = IN_LINE;
        xf_list_append(scheduler->line.next, &self->in_line); /* first, as it has waited longest */
    } else if (parks) {
        self->state = PARKED;
        set_timer(self, xf_driver_wake_ns(driver));
    }
    if (parks)
        make_way(scheduler);
    unlock(scheduler);
    return parks;
}

/* The callback is ending its thread. Another worker hands the keys on. */
static void unwind(xf_driver *driver) {
    if (xf_driver_forked(driver))
        return;
    xf_driver_cancel(driver);
    xf_driver_drop_jobs(driver);
    resume(driver);
}

static void run_callback(task *self) {
    xf_driver *driver = &self->work->driver;
    uint64_t began_ns = driver->now.steady_ns;
    leave_backlog(self);
    xf_scheduler *scheduler = lock(self);
    bool wanted = !self->unscheduled;
    if (wanted) {
        self->state = IN_CALLBACK;
        set_timer(self, xf_after_ms(began_ns, xf_hold_ms(&self->policy)));
    }
    unlock(scheduler);
    if (!wanted) {
        xf_driver_drop_jobs(driver);
        return;
    }
    xf_run_callback(driver, &self->callback, PTHREAD_CANCEL_ENABLE, unwind);
    if (xf_driver_forked(driver)) /* this copy of the thread has no pool to go back to */
        pthread_exit(NULL);

    uint64_t took_ns = xf_span(began_ns, driver->now.steady_ns) + 1;
    lock(self);
    set_state(self, STEPPING);
    scheduler->callback_ns =
        scheduler->callback_ns > 0 ? (7 * scheduler->callback_ns + took_ns) / 8 : took_ns;
    unlock(scheduler);
}

/* The task counts as awake until its argument is released, so that close waits for that. */
static void finish(task *self) {
    xf_timers_cancel(&env_of(self)->timers, &self->timer);
    uint64_t next_ns = self->period_ms > 0 ? next_run_ns(self) : 0;
    end_work(self);
    xf_objects_tidy(&self->scheduler->engine->store.objects);
    xf_scheduler *scheduler = lock(self);
    if (self->period_ms > 0 && !self->unscheduled) {
        self->state = ASLEEP;
        self->due_ns = next_ns;
        set_timer(self, next_ns);
    } else {
        self->state = ENDED;
        unlock(scheduler);
        drop_reference(self);
        xf_monitor_lock(&scheduler->monitor);
    }
    make_way(scheduler);
    if (--scheduler->awake == 0)
        xf_monitor_wake_all(&scheduler->monitor);
    unlock(scheduler);
}

/* Steps a task until it has to wait, and returns whether it is done. */
static bool advance(task *self) {
    xf_driver *driver = &self->work->driver;
    for (xf_progress progress; (progress = xf_driver_advance(driver)) != XF_ALL_DONE;)
        if (progress == XF_JOBS_READY && driver->caller.yielding)
            xf_driver_drop_jobs(driver);
        else if (progress == XF_JOBS_READY)
            run_callback(self);
        else if (progress == XF_TO_DECODE)
            xf_driver_decode(driver);
        else if (progress == XF_AWAY || park(self))
            return false;
    return true;
}

static void run(xf_task *on_worker) {
    task *self = XF_CONTAINER(on_worker, task, on_worker);
    xf_scheduler *scheduler = lock(self);
    self->state = STEPPING;
    unlock(scheduler);
    if (!self->work)
        begin_run(self);
    xf_driver *driver = self->work ? &self->work->driver : NULL;
    if (driver) {
        if (driver->caller.postponed)
            xf_driver_wake(driver);
        /* Without `submit` some thread has to wait for the backend, so this one does. */
        driver->blocks = !scheduler->engine->store.backend.methods.submit;
        driver->caller.yielding = false;
        driver->caller.postponed = false;
    }
    if (!driver || advance(self))
        finish(self);
}

/* Takes the steps that need no worker: those that land a flight, or give a token or turn back. */
static void yield(task *self) {
    self->work->driver.blocks = false;
    self->work->driver.caller.yielding = true;
    if (!advance(self))
        return;
    xf_scheduler *scheduler = lock(self);
    queue(self, XF_NEVER);
    unlock(scheduler);
}

/* The timer is not cancelled between states, so it may fire for a reason that has passed. */
static void on_time(task *self, uint64_t now_ns) {
    xf_scheduler *scheduler = lock(self);
    task_state state = self->state;
    bool yields = state == QUEUED && now_ns >= self->due_ns &&
                  xf_workers_withdraw(&scheduler->workers, &self->on_worker);
    if (yields)
        self->state = STEPPING;
    else if (state == PARKED)
        unpark(self);
    else if (state == ASLEEP && now_ns >= self->due_ns)
        wake_up(self);
    unlock(scheduler);

    if (yields)
        yield(self);
    for (size_t i = 0; state == IN_CALLBACK && i < self->work->driver.count; i++)
        xf_check_overrun(&self->work->requests[i].request, now_ns);
}

static void fire(xf_timer *const *timers, size_t count) {
    for (size_t i = 0; i < count; i++)
        on_time(XF_CONTAINER(timers[i], task, timer), xf_now_ns());
}

/* ---- New tasks ---- */

/* It makes sure of the threads that the task will need. Returns NULL without those, or memory. */
static task *new_task(xf_scheduler *scheduler, const xfetch_policy *policy, xf_callback callback,
                      size_t key_size) {
    xf_env *env = xf_env_of(scheduler->engine);
    size_t name_size = policy->origin ? xf_name_room(policy->origin) : 0;
    task *self = xf_workers_prepare(&scheduler->workers) && xf_timers_prepare(&env->timers)
                     ? xf_alloc(&env->allocator, sizeof *self + key_size + name_size)
                     : NULL;
    if (!self)
        return NULL;
    *self = (task){.scheduler = scheduler,
                   .policy = *policy,
                   .callback = callback,
                   .on_worker.run = run,
                   .timer.fire = fire,
                   .references = 1};
    xf_policy_keep(&self->policy, &self->type);
    if (policy->origin)
        self->policy.origin = memcpy(self->key + key_size, policy->origin, name_size);
    return self;
}

/* A task with room for `count` requests and a place in the backlog. */
static xfetch_status new_refresh(xf_scheduler *scheduler, size_t count, const xfetch_policy *policy,
                                 xf_callback callback, task **made) {
    if (!xf_backlog_enter(scheduler))
        return XFETCH_OVERLOADED;
    *made = new_task(scheduler, policy, callback, 0);
    if (*made && begin_work(*made, count)) {
        (*made)->in_backlog = true;
        return XFETCH_OK;
    }
    xf_free(&xf_env_of(scheduler->engine)->allocator, *made);
    xf_backlog_leave(scheduler);
    return XFETCH_NO_MEMORY;
}

/* Returns false, and frees the task, if it got no request. */
static bool submit_refresh(task *self) {
    if (self->work->driver.count == 0) {
        end_work(self);
        xf_free(&env_of(self)->allocator, self);
        return false;
    }
    self->callback.arg = xf_retain_arg(&self->policy, self->callback.arg);
    xf_scheduler *scheduler = lock(self);
    wake_up(self);
    unlock(scheduler);
    return true;
}

XF_NOINLINE void xf_queue_refreshes(xf_scheduler *scheduler, xf_driver *gets,
                                    const xfetch_policy *policy, xf_callback callback) {
    size_t count = xf_driver_refreshes_wanted(gets);
    if (count == 0 || xf_driver_forked(gets))
        return;
    task *self;
    xfetch_status status = new_refresh(scheduler, count, policy, callback, &self);
    if (status == XFETCH_OK) {
        xf_driver_add_refreshes(&self->work->driver, gets, &self->policy);
        submit_refresh(self);
    }
    if (status != XFETCH_OVERLOADED)
        xf_driver_fail_detaching(gets);
}

xfetch_status xf_queue_refresh(xf_scheduler *scheduler, xf_key key, const xfetch_policy *policy,
                               xf_callback callback) {
    task *self;
    xfetch_status status = new_refresh(scheduler, 1, policy, callback, &self);
    if (status != XFETCH_OK)
        return status;
    self->policy.wait_ms = XFETCH_FOREVER; /* nobody is there to hear of a timeout */
    xf_driver_add(&self->work->driver, XF_REFRESH, key, &self->policy);
    return submit_refresh(self) ? XFETCH_OK : XFETCH_NO_MEMORY;
}

/* ---- Schedules ---- */

/* Ends the schedule in `node`, if there is one, and unlocks. It waits for a running callback,
 * unless this thread is inside any. That could be one which the schedule's is waiting for. */
static bool end_schedule(xf_scheduler *scheduler, xf_node *node) {
    task *self = node ? XF_CONTAINER(node, task, node) : NULL;
    if (self) {
        xf_table_remove(&scheduler->schedules, node);
        self->unscheduled = true;
        if (self->state == ASLEEP) {
            self->state = ENDED;
            self->references--;
        }
        while (self->state == IN_CALLBACK && !xf_enclosing_driver(NULL))
            xf_monitor_wait(&scheduler->monitor, XF_NEVER);
    }
    unlock(scheduler);
    if (self)
        drop_reference(self);
    return self != NULL;
}

xfetch_status xf_schedule(xf_scheduler *scheduler, xf_key key, const xfetch_policy *policy,
                          xf_callback callback, uint64_t period_ms) {
    task *self = new_task(scheduler, policy, callback, key.size);
    if (!self)
        return XFETCH_NO_MEMORY;
    key.data = memcpy(self->key, key.data, key.size);
    self->node = xf_key_node(key);
    self->period_ms = period_ms;
    self->references++;
    self->callback.arg = xf_retain_arg(policy, callback.arg);
    lock(self);
    xf_node *replaced = xf_table_find(&scheduler->schedules, &self->node);
    xf_table_add(&scheduler->schedules, &self->node, &env_of(self)->allocator);
    set_timer(self, 0);
    end_schedule(scheduler, replaced);
    return XFETCH_OK;
}

xfetch_status xf_unschedule(xf_scheduler *scheduler, xf_key key) {
    xf_node like = xf_key_node(key);
    xf_monitor_lock(&scheduler->monitor);
    return end_schedule(scheduler, xf_table_find(&scheduler->schedules, &like)) ? XFETCH_OK
                                                                                : XFETCH_NOT_FOUND;
}

/* ---- The scheduler ---- */

void xf_scheduler_init(xf_scheduler *scheduler, xf_engine *engine) {
    const xf_env *env = xf_env_of(engine);
    *scheduler = (xf_scheduler){.engine = engine};
    xf_workers_init(&scheduler->workers, "xfetch-worker", (unsigned)xf_max(env->config.workers, 1),
                    &env->allocator);
    xf_monitor_init(&scheduler->monitor);
    xf_table_init(&scheduler->schedules);
    xf_list_init(&scheduler->line);
}

void xf_scheduler_close(xf_scheduler *scheduler) {
    for (xf_node *node = xf_table_next(&scheduler->schedules, NULL), *next; node; node = next) {
        next = xf_table_next(&scheduler->schedules, node);
        xf_monitor_lock(&scheduler->monitor);
        end_schedule(scheduler, node);
    }
    xf_table_destroy(&scheduler->schedules, &xf_env_of(scheduler->engine)->allocator);
    xf_monitor_lock(&scheduler->monitor);
    while (scheduler->awake > 0) {
        /* A callback may have ended the last worker when no other could be started. */
        xf_workers_prepare(&scheduler->workers);
        xf_monitor_wait(&scheduler->monitor, xf_now_ns() + XF_SECOND);
    }
    unlock(scheduler);
    xf_workers_stop(&scheduler->workers);
}

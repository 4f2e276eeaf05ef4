/* xfetch_schedule and xfetch_unschedule.
 *
 * A schedule goes round: its timer fires, a worker runs one XF_SCHEDULED request, and the record
 * that this finds or writes says when the timer fires next. Processes therefore need no agreement:
 * whoever is first recomputes, and the others find a record that is not yet due. */
#include "api/schedule.h"

#include "api/background.h"
#include "api/frame.h"
#include "engine/policy.h"

enum {
    SOON_MS = 100 /* the next look, when somebody else is recomputing or a write got in between */
};

typedef struct schedule {
    xf_node node;
    xf_timer timer;
    xf_background_task task;
    xfetch_cache *cache;
    xfetch_policy policy;
    uint64_t period_ms;
    xfetch_recompute_fn *recompute;
    void *arg;
    unsigned setbacks;      /* late or stale results in a row */
    atomic_uint references; /* the table's, and the task's */
    bool ended, in_callback;
    char key[];
} schedule;

typedef struct tick {
    xf_work work;
    xf_driven only;
} tick;

static schedule *schedule_of(xf_background_task *task) {
    return XF_CONTAINER(task, schedule, task);
}

static void drop(schedule *plan) {
    if (atomic_fetch_sub(&plan->references, 1) > 1)
        return;
    xf_release_arg(&plan->policy, plan->arg);
    xf_free(&plan->cache->engine.store.allocator, plan);
}

/* Returns whether the schedule goes on. */
static bool note_callback(schedule *plan, bool running) {
    xf_schedules *schedules = &plan->cache->schedules;
    pthread_mutex_lock(&schedules->mutex);
    bool wanted = !plan->ended;
    plan->in_callback = running && wanted;
    if (!wanted)
        pthread_cond_broadcast(&schedules->callback_ended);
    pthread_mutex_unlock(&schedules->mutex);
    return wanted;
}

/* Runs the user's callback, unless the schedule has ended since the tick began. */
static int call(xfetch_job *job, void *arg) {
    tick *current = arg;
    schedule *plan = schedule_of(current->work.task);
    if (!note_callback(plan, true)) {
        xf_request_drop_job(&current->only.request, XFETCH_CANCELLED);
        return 0;
    }
    int code = plan->recompute(job, plan->arg);
    if (!xf_driver_forked(&current->work.driver))
        note_callback(plan, false);
    return code;
}

static uint64_t usual_pause_ms(const schedule *plan) {
    return plan->period_ms == XFETCH_AUTO ? plan->policy.ttl_ms : plan->period_ms;
}

static uint64_t soon_ms(const schedule *plan) {
    return xf_min(SOON_MS, usual_pause_ms(plan) / 4 + 1);
}

static uint64_t next_tick_ns(schedule *plan, const tick *last) {
    const xf_outcome *outcome = &last->only.request.outcome;
    const xf_view *view = &outcome->view;
    uint64_t now_ns = xf_now_ns();
    bool fruitless = outcome->late || view->expiry & XFETCH_RECORD_EXPIRED;
    plan->setbacks = fruitless ? plan->setbacks + 1 : 0;
    if (outcome->backoff_ms > 0)
        return xf_after_ms(now_ns, outcome->backoff_ms);
    /* An origin that is too slow, or a result that is built from a stale value, gets the same
     * pauses as an origin that fails. */
    if (fruitless)
        return xf_after_ms(now_ns,
                           xf_max(soon_ms(plan), xf_backoff_ms(&plan->policy, plan->setbacks)));
    if (view->header && xf_record_ttl_ms(view->header) == 0)
        return xf_after_ms(now_ns, usual_pause_ms(plan));
    if (!view->header || outcome->discarded)
        return xf_after_ms(now_ns, soon_ms(plan));
    /* A record from the future, as after a step of the clock, is looked at as if it were new. */
    uint64_t age_from_ns =
        xf_max(last->work.driver.now.record_ns, xf_record_written_ns(view->header));
    return xf_add(now_ns, xf_span(age_from_ns, xf_due_ns(view, plan->period_ms)));
}

static void free_tick(const schedule *plan, tick *ended) {
    xf_driver_destroy(&ended->work.driver);
    xf_free(&plan->cache->engine.store.allocator, ended);
}

static void begin_tick(xf_background_task *task) {
    schedule *plan = schedule_of(task);
    tick *next = xf_alloc(&plan->cache->engine.store.allocator, sizeof *next);
    if (!next)
        return;
    xf_work_init(&next->work, task, (xf_callback){.one = call, .arg = next}, &next->only);
    xf_key key = {plan->key, plan->node.key_size, plan->node.hash};
    if (xf_driver_add(&next->work.driver, XF_SCHEDULED, key, &plan->policy)) {
        next->only.request.period_ms = plan->period_ms;
        return;
    }
    free_tick(plan, next);
    task->work = NULL;
}

static void end_tick(xf_background_task *task) {
    schedule *plan = schedule_of(task);
    xf_schedules *schedules = &plan->cache->schedules;
    uint64_t next_ns = xf_after_ms(xf_now_ns(), soon_ms(plan));
    if (task->work) {
        tick *last = XF_CONTAINER(task->work, tick, work);
        next_ns = next_tick_ns(plan, last);
        free_tick(plan, last);
        task->work = NULL;
    }
    note_callback(plan, false); /* for a callback that ended its thread */
    pthread_mutex_lock(&schedules->mutex);
    if (!plan->ended)
        xf_timers_set(&plan->cache->engine.store.timers, &plan->timer, next_ns);
    pthread_mutex_unlock(&schedules->mutex);
    drop(plan);
}

static void fire(xf_timer *const *timers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        schedule *plan = XF_CONTAINER(timers[i], schedule, timer);
        atomic_fetch_add(&plan->references, 1);
        xf_background_submit(&plan->task);
    }
}

/* Takes a schedule out of the table, with the mutex held. */
static schedule *detach(xf_schedules *schedules, xf_node *node) {
    if (!node)
        return NULL;
    xf_table_remove(&schedules->table, node);
    schedule *plan = XF_CONTAINER(node, schedule, node);
    plan->ended = true;
    return plan;
}

/* Waits for the schedule's running callback, unless it is called from a callback. That could be the
 * schedule's own, or one that the schedule's is waiting for, and the wait would never end. */
static void dispose(schedule *plan) {
    xfetch_cache *cache = plan->cache;
    xf_timers_cancel(&cache->engine.store.timers, &plan->timer);
    pthread_mutex_lock(&cache->schedules.mutex);
    while (plan->in_callback && !xf_enclosing_driver(cache))
        pthread_cond_wait(&cache->schedules.callback_ended, &cache->schedules.mutex);
    pthread_mutex_unlock(&cache->schedules.mutex);
    drop(plan);
}

void xf_schedules_close(xfetch_cache *cache) {
    xf_schedules *schedules = &cache->schedules;
    for (xf_node *node = xf_table_next(&schedules->table, NULL), *next; node; node = next) {
        next = xf_table_next(&schedules->table, node);
        pthread_mutex_lock(&schedules->mutex);
        schedule *plan = detach(schedules, node);
        pthread_mutex_unlock(&schedules->mutex);
        dispose(plan);
    }
    xf_table_destroy(&schedules->table, &cache->engine.store.allocator);
}

static void install(schedule *plan) {
    xf_store *store = &plan->cache->engine.store;
    xf_schedules *schedules = &plan->cache->schedules;
    pthread_mutex_lock(&schedules->mutex);
    schedule *replaced = detach(schedules, xf_table_find(&schedules->table, &plan->node));
    xf_table_add(&schedules->table, &plan->node, &store->allocator);
    xf_timers_set(&store->timers, &plan->timer, 0);
    pthread_mutex_unlock(&schedules->mutex);
    if (replaced)
        dispose(replaced);
}

xfetch_status xfetch_schedule(xfetch_cache *cache, const void *key, size_t key_size,
                              const xfetch_policy *policy, uint64_t period_ms,
                              xfetch_recompute_fn *recompute, void *arg) {
    if (!recompute || period_ms == 0 || period_ms > XFETCH_FOREVER)
        return XFETCH_INVALID;
    xf_key hashed;
    xfetch_policy full;
    xf_guard guard;
    xfetch_status status = xf_check_call(cache, key, key_size, policy, &hashed, &full);
    if (status == XFETCH_OK)
        status =
            period_ms == XFETCH_AUTO && full.ttl_ms == 0 ? XFETCH_INVALID : xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;

    schedule *plan = xf_background_prepare(cache)
                         ? xf_alloc(&cache->engine.store.allocator, sizeof *plan + key_size)
                         : NULL;
    if (plan) {
        *plan = (schedule){.node = xf_key_node(hashed),
                           .timer.fire = fire,
                           .task = {.begin = begin_tick, .end = end_tick, .cache = cache},
                           .cache = cache,
                           .policy = full,
                           .period_ms = period_ms,
                           .recompute = recompute,
                           .arg = xf_retain_arg(&full, arg),
                           .references = 1};
        plan->node.key = memcpy(plan->key, hashed.data, key_size);
        install(plan);
    }
    xf_leave(&guard);
    return plan ? XFETCH_OK : XFETCH_NO_MEMORY;
}

xfetch_status xfetch_unschedule(xfetch_cache *cache, const void *key, size_t key_size) {
    xf_guard guard;
    xfetch_status status = cache ? xf_check_key(&key, key_size) : XFETCH_INVALID;
    if (status == XFETCH_OK)
        status = xf_enter(cache, &guard);
    if (status != XFETCH_OK)
        return status;
    xf_schedules *schedules = &cache->schedules;
    xf_node like = xf_key_node(xf_store_key(&cache->engine.store, key, key_size));
    pthread_mutex_lock(&schedules->mutex);
    schedule *plan = detach(schedules, xf_table_find(&schedules->table, &like));
    pthread_mutex_unlock(&schedules->mutex);
    status = plan ? XFETCH_OK : XFETCH_NOT_FOUND;
    if (plan)
        dispose(plan);
    xf_leave(&guard);
    return status;
}

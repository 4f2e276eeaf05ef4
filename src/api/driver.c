#include "api/driver.h"

#include "engine/flight.h"
#include "engine/step.h"

static xf_driven *driven_of(xf_link *link) {
    return XF_CONTAINER(link, xf_driven, link);
}

static void read_clock(xf_driver *driver) {
    driver->now = xf_store_now(&driver->cache->engine.store);
}

static void wake(xf_caller *caller, xf_request *request) {
    xf_driver *driver = XF_CONTAINER(caller, xf_driver, caller);
    xf_link *link = request ? &XF_CONTAINER(request, xf_driven, request)->woken_link : NULL;
    pthread_mutex_lock(&driver->mutex);
    if (!link)
        driver->all_woken = true;
    else if (xf_list_empty(link))
        xf_list_append(&driver->woken, link);
    if (driver->idle)
        driver->host->notify(driver);
    driver->idle = false;
    pthread_mutex_unlock(&driver->mutex);
}

void xf_driver_wake(xf_driver *driver) {
    wake(&driver->caller, NULL);
}

void xf_driver_cancel(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++)
        atomic_store(&driver->requests[i].request.cancelled, true);
    xf_driver_wake(driver);
}

/* ---- Setting up ---- */

void xf_driver_init(xf_driver *driver, const xf_host *host, xfetch_cache *cache, xf_driver *parent,
                    xf_driven *requests) {
    driver->caller = (xf_caller){.wake = wake, .kind = host->kind, .nested = parent != NULL};
    driver->host = host;
    driver->cache = cache;
    driver->generation = cache->fork.generation;
    driver->blocks = !host->resume;
    driver->copies = parent ? parent->nested_copies : XF_ANY_COPIES;
    driver->parent = parent;
    driver->inherited = (xf_tag_set){0};
    driver->requests = requests;
    driver->count = 0;
    driver->unfinished = 0;
    driver->now_is_current = false;
    driver->parked = (xf_heap){0};
    driver->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    driver->all_woken = false;
    driver->idle = false;
    xf_list_init(&driver->woken);
    xf_list_init(&driver->ready);
    for (size_t i = 0; i <= XF_PARK; i++)
        xf_list_init(&driver->wanting[i]);
}

xf_request *xf_driver_add(xf_driver *driver, xf_kind kind, xf_key key,
                          const xfetch_policy *policy) {
    xf_driven *added = &driver->requests[driver->count];
    xf_request *request = &added->request;
    if (xf_request_init(request, &driver->cache->engine, &driver->caller, kind, key, policy) !=
        XFETCH_OK)
        return NULL;
    if (kind == XF_BACKGROUND && !xf_reserve(request)) {
        xf_request_destroy(request);
        return NULL;
    }
    bool only_serves = kind == XF_GET || kind == XF_PEEK || kind == XF_BACKGROUND;
    request->op.copies =
        only_serves && !(policy->strategy & XFETCH_DIRECT) ? driver->copies : XF_NO_COPIES;
    request->needs_fresh = driver->caller.nested && request->op.tags;
    for (const xf_driver *outer = driver->parent; outer; outer = outer->parent)
        request->in_cycle |= xf_is_recomputing(&outer->caller, request);
    added->parked.owner = NULL;
    xf_list_init(&added->woken_link);
    xf_list_append(&driver->ready, &added->link);
    driver->count++;
    driver->unfinished++;
    return request;
}

size_t xf_driver_refreshes_wanted(const xf_driver *gets) {
    size_t count = 0;
    for (size_t i = 0; i < gets->count; i++)
        count += gets->requests[i].request.outcome.wants_refresh;
    return count;
}

void xf_driver_add_refreshes(xf_driver *driver, const xf_driver *gets,
                             const xfetch_policy *policy) {
    for (size_t i = 0; i < gets->count; i++) {
        const xf_request *get = &gets->requests[i].request;
        xf_request *refresh = get->outcome.wants_refresh
                                  ? xf_driver_add(driver, XF_BACKGROUND, get->op.key, policy)
                                  : NULL;
        if (refresh)
            refresh->replaces_id = get->replaces_id;
    }
}

void xf_driver_destroy(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++)
        xf_request_destroy(&driver->requests[i].request);
    pthread_mutex_destroy(&driver->mutex);
}

/* ---- Parking ---- */

static void unpark(xf_driver *driver, xf_driven *driven) {
    if (!driven->parked.owner)
        return;
    xf_heap_remove(&driver->parked, &driven->parked);
    xf_list_remove(&driven->link);
    xf_list_append(&driver->ready, &driven->link);
}

static void unpark_all(xf_driver *driver) {
    while (!xf_list_empty(&driver->wanting[XF_PARK]))
        unpark(driver, driven_of(driver->wanting[XF_PARK].next));
}

/* Readies the requests that are woken or due, and returns whether there are any. If there are none
 * and `park` is set, the next wake goes to the host. */
static bool collect(xf_driver *driver, bool park) {
    read_clock(driver);
    while (xf_driver_wake_ns(driver) <= driver->now.steady_ns)
        unpark(driver, XF_CONTAINER(driver->parked.first, xf_driven, parked));
    pthread_mutex_lock(&driver->mutex);
    for (xf_link *link; (link = xf_list_pop(&driver->woken));)
        unpark(driver, XF_CONTAINER(link, xf_driven, woken_link));
    if (driver->all_woken)
        unpark_all(driver);
    driver->all_woken = false;
    bool any = !xf_list_empty(&driver->ready);
    driver->idle = park && !any;
    pthread_mutex_unlock(&driver->mutex);
    return any;
}

/* ---- Jobs ---- */

/* A parked request that has been woken, by the permit for one, may yet join the callback. */
static bool clear_to_run(xf_driver *driver) {
    if (xf_list_empty(&driver->wanting[XF_PARK]))
        return true;
    if (collect(driver, false))
        return false;
    XF_LIST_EACH (link, &driver->wanting[XF_PARK])
        xf_step_aside(&driven_of(link)->request);
    return true;
}

/* A copy that goes into a stored value would be served for that value's whole TTL. So nested calls
 * use none, unless an outage keeps every result out of the backend. */
static void ready_jobs(xf_driver *driver) {
    driver->nested_copies = XF_OUTAGE_COPIES;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        if (driven_of(link)->request.op.token != XF_TOKEN_OUTAGE)
            driver->nested_copies = XF_NO_COPIES;
}

/* There is no telling which of a batch's jobs a nested get was for, so each inherits all. */
static void hand_down_tags(xf_driver *driver, bool to_jobs) {
    const xf_allocator *allocator = &driver->requests->request.job.allocator;
    if (!driver->requests->request.op.tags)
        return;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        if (to_jobs)
            xf_tags_merge(&driven_of(link)->request.job.tags, allocator, &driver->inherited);
    xf_tags_clear(&driver->inherited, allocator);
}

void xf_driver_inherit(xf_driver *heir, const xf_view *view, xfetch_source source, xf_taint taint) {
    const xf_store *store = &heir->cache->engine.store;
    if (!store->config.tags || !view->header)
        return;
    xf_tags_inherit(&heir->inherited, &store->allocator, view);
    xf_tags_taint(&heir->inherited, taint);
    heir->inherited.stale |= source == XFETCH_FROM_STALE || view->expiry & XFETCH_RECORD_EXPIRED;
}

void xf_driver_pass_tags_up(const xf_driver *driver, xf_driver *heir) {
    for (size_t i = 0; heir && i < driver->count; i++) {
        const xf_request *request = &driver->requests[i].request;
        const xf_outcome *outcome = &request->outcome;
        if (request->kind == XF_GET || request->kind == XF_PEEK)
            xf_driver_inherit(heir, &outcome->view, outcome->source, outcome->taint);
    }
}

size_t xf_driver_jobs(xf_driver *driver, xfetch_job **jobs) {
    size_t count = 0;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        jobs[count++] = &driven_of(link)->request.job;
    return count;
}

/* In a forked child, the requests belong to the parent: they are answered without a step. */
static void disown(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++) {
        xf_request *request = &driver->requests[i].request;
        if (request->state == XF_RUNNING) {
            xf_view_move(&request->outcome.view, &request->op.result);
            request->outcome.source = XFETCH_FROM_RECOMPUTE;
        } else if (request->state != XF_FINISHED) {
            request->outcome.status = XFETCH_CLOSED;
        }
    }
    driver->unfinished = 0;
}

static void leave_jobs(xf_driver *driver) {
    xf_list_splice(&driver->ready, &driver->wanting[XF_RUN]);
    unpark_all(driver);
}

void xf_driver_end_jobs(xf_driver *driver, int code) {
    bool forked = xf_driver_forked(driver);
    if (!forked) /* a child has no backend to ask until it recovers */
        read_clock(driver);
    hand_down_tags(driver, true);
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        xf_request_end_job(&driven_of(link)->request, code, driver->now);
    if (forked)
        disown(driver);
    else
        leave_jobs(driver);
    driver->now_is_current = true;
}

void xf_driver_drop_jobs(xf_driver *driver) {
    hand_down_tags(driver, false);
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        xf_request_drop_job(&driven_of(link)->request, XFETCH_CANCELLED);
    leave_jobs(driver);
}

/* ---- I/O ---- */

static void io_done(xf_op *op) {
    xf_driver *driver = XF_CONTAINER(XF_CONTAINER(op, xf_request, op)->caller, xf_driver, caller);
    if (atomic_fetch_sub(&driver->away, 1) == 1)
        driver->host->resume(driver);
}

/* Returns false when the driver is away. */
static bool perform(xf_driver *driver, xf_action action) {
    xf_stage *done = driver->blocks ? NULL : io_done;
    xf_batch batch;
    xf_batch_init(&batch, &driver->cache->engine.store, driver->now);
    atomic_init(&driver->away, 1);
    for (xf_link *link; (link = xf_list_pop(&driver->wanting[action]));) {
        xf_list_append(&driver->ready, link);
        if (done)
            atomic_fetch_add(&driver->away, 1);
        xf_batch_start(&batch, &driven_of(link)->request.op, xf_routine_of(action), done);
    }
    xf_batch_run(&batch);
    driver->now = batch.now;
    if (!done)
        return true;
    if (atomic_fetch_sub(&driver->away, 1) > 1)
        return false;
    read_clock(driver);
    return true;
}

/* ---- The loop ---- */

static void step_ready(xf_driver *driver) {
    for (xf_link *link; (link = xf_list_pop(&driver->ready));) {
        xf_driven *driven = driven_of(link);
        xf_action action = xf_step(&driven->request, driver->now);
        if (action == XF_DONE) {
            driver->unfinished--;
            continue;
        }
        xf_list_append(&driver->wanting[action], link);
        if (action == XF_PARK) {
            driven->parked = (xf_deadline){0};
            xf_heap_set(&driver->parked, &driven->parked, driven->request.wait.wake_ns);
        }
    }
}

xf_progress xf_driver_advance(xf_driver *driver) {
    if (driver->unfinished == 0)
        return XF_ALL_DONE;
    if (!driver->now_is_current)
        read_clock(driver);
    driver->now_is_current = false;
    for (step_ready(driver); driver->unfinished > 0; step_ready(driver)) {
        xf_action action = XF_MUTATE;
        while (action < XF_PARK && xf_list_empty(&driver->wanting[action]))
            action++;
        if (xf_is_io(action) && !perform(driver, action))
            return XF_AWAY;
        if (action == XF_RUN && clear_to_run(driver)) {
            ready_jobs(driver);
            return XF_JOBS_READY;
        }
        if (action == XF_PARK && !collect(driver, true))
            return XF_PARKED;
    }
    return XF_ALL_DONE;
}

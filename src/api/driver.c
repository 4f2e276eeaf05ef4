#include "api/driver.h"

#include "engine/decode.h"
#include "engine/flight.h"
#include "engine/result.h"
#include "engine/step.h"

static xf_driven *driven_of(xf_link *link) {
    return XF_CONTAINER(link, xf_driven, link);
}

static void read_clock(xf_driver *driver) {
    driver->now = xf_engine_now(driver->engine);
}

static void wake(xf_caller *caller, xf_request *request) {
    xf_driver *driver = XF_CONTAINER(caller, xf_driver, caller);
    xf_link *link = request ? &XF_CONTAINER(request, xf_driven, request)->woken_link : NULL;
    xf_monitor_lock(&driver->monitor);
    if (!link)
        driver->all_woken = true;
    else if (xf_list_empty(link))
        xf_list_append(&driver->woken, link);
    if (driver->idle)
        driver->front_end->notify(driver);
    driver->idle = false;
    xf_monitor_unlock(&driver->monitor);
}

void xf_driver_wake(xf_driver *driver) {
    wake(&driver->caller, NULL);
}

static void wake_for_turn(xf_turn *turn) {
    wake(XF_CONTAINER(turn, xf_caller, turn), NULL);
}

void xf_driver_cancel(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++)
        atomic_store(&driver->requests[i].request.cancelled, true);
    xf_driver_wake(driver);
}

/* ---- Nesting ---- */

/* The library's only thread-local variable. It is NULL outside a callback. */
static _Thread_local xf_frame *innermost;

void xf_frame_push(xf_frame *frame, xf_driver *driver, const atomic_bool *ended) {
    *frame = (xf_frame){driver, driver->engine, innermost, ended};
    innermost = frame;
}

void xf_frame_pop(const xf_frame *frame) {
    innermost = frame->outer;
}

void xf_frames_end(const xf_driver *driver) {
    static const atomic_bool for_good = true;
    for (xf_frame *frame = innermost; frame; frame = frame->outer)
        if (frame->driver == driver)
            frame->ended = &for_good;
        else if (!frame->ended && frame->driver->parent == driver)
            frame->driver->parent = NULL;
}

xf_driver *xf_enclosing_driver(const xf_engine *engine) {
    const xf_frame *frame = innermost;
    while (XF_UNLIKELY(frame) &&
           ((engine && frame->engine != engine) || (frame->ended && atomic_load(frame->ended))))
        frame = frame->outer;
    return frame ? frame->driver : NULL;
}

bool xf_is_in_blocking_callback(const xf_engine *engine) {
    for (const xf_frame *frame = innermost; frame; frame = frame->outer)
        if (frame->engine == engine && !frame->ended && frame->driver->caller.kind != XF_ON_LOOP)
            return true;
    return false;
}

void xf_pass_up(const xf_engine *engine, const xf_view *view, xf_lineage lineage) {
    xf_driver *nearest = xf_enclosing_driver(NULL), *parent = xf_enclosing_driver(engine);
    if (parent) {
        xf_tags_inherit(&parent->inherited, &engine->store.env.allocator, view, false);
        xf_tags_descend(&parent->inherited, lineage);
    }
    if (nearest != parent)
        xf_tags_descend(&nearest->inherited,
                        (xf_lineage){.taint = lineage.taint == XF_TAINT_DISCARDED ? lineage.taint
                                                                                  : XF_UNTAINTED,
                                     .stale = lineage.stale});
}

XF_NOINLINE void xf_driver_pass_up(const xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++) {
        const xf_request *request = &driver->requests[i].request;
        const xf_view *view = &request->outcome.view;
        xf_lineage lineage = request->outcome.lineage;
        lineage.stale |=
            request->outcome.source == XFETCH_FROM_STALE || view->expiry & XFETCH_RECORD_EXPIRED;
        if ((request->kind == XF_GET || request->kind == XF_PEEK) && view->header)
            xf_pass_up(driver->engine, view, lineage);
    }
}

/* ---- Setting up ---- */

/* A copy that goes into a stored value would be served for that value's whole TTL. So nested calls
 * use none, unless an outage keeps every result of the same cache out of its backend. */
void xf_driver_init(xf_driver *driver, const xf_front_end *front_end, xf_engine *engine,
                    bool may_nest, xf_driven *requests) {
    memset(driver, 0, offsetof(xf_driver, front_end));
    driver->caller.wake = wake;
    driver->caller.kind = front_end->kind;
    driver->caller.turn.wake = wake_for_turn;
    driver->copies = XF_ANY_COPIES;
    xf_driver *nearest = may_nest ? xf_enclosing_driver(NULL) : NULL;
    if (nearest) {
        driver->parent = xf_enclosing_driver(engine);
        driver->in_callback = true;
        driver->caller.turn.nested = driver->parent != NULL;
        driver->copies = nearest == driver->parent ? nearest->nested_copies : XF_NO_COPIES;
    }
    driver->front_end = front_end;
    driver->engine = engine;
    driver->generation = engine->fork.generation;
    driver->blocks = !front_end->resume;
    driver->requests = requests;
    driver->all_woken = false;
    driver->idle = false;
    xf_monitor_init(&driver->monitor);
    xf_list_init(&driver->woken);
    xf_list_init(&driver->ready);
    for (size_t i = 0; i <= XF_PARK; i++)
        xf_list_init(&driver->wanting[i]);
}

static bool same_origin(const char *one, const char *other) {
    return strncmp(one ? one : "", other ? other : "", XF_NAME_ROOM) == 0;
}

/* For a call from a callback. A wait under a fixed limit could be for its own parent's turn, and
 * would not end before wait_ms. One under the adaptive limit ends soon, so there a call for an
 * origin that is new to its chain is limited like any other. */
static XF_NOINLINE bool borrows_turn(const xf_driver *driver, const xfetch_policy *policy) {
    const xfetch_config *config = &xf_env_of(driver->engine)->config;
    bool borrows = config->max_recomputes > 0 || config->max_shared_recomputes > 0;
    for (const xf_driver *outer = driver->parent; outer; outer = outer->parent)
        borrows |= same_origin(outer->requests->request.policy->origin, policy->origin);
    return borrows;
}

/* Prepares the next request, which does not count until it is enlisted. But another thread may wake
 * it as soon as it has reserved its key. */
static xf_request *prepare(xf_driver *driver, xf_kind kind, xf_key key,
                           const xfetch_policy *policy) {
    xf_request *request = &driver->requests[driver->count].request;
    xf_list_init(&driver->requests[driver->count].woken_link);
    if (xf_request_init(request, driver->engine, &driver->caller, kind, key, policy) != XFETCH_OK)
        return NULL;
    bool only_serves = kind == XF_GET || kind == XF_PEEK || kind == XF_BACKGROUND;
    request->op.read.copies =
        only_serves && !(policy->strategy & XFETCH_DIRECT) ? driver->copies : XF_NO_COPIES;
    request->needs_fresh = driver->in_callback;
    if (XF_UNLIKELY(driver->parent) && driver->count == 0)
        driver->caller.turn.nested = borrows_turn(driver, policy);
    for (const xf_driver *outer = driver->parent; outer; outer = outer->parent)
        request->in_cycle |= xf_is_recomputing(&outer->caller, request);
    return request;
}

static void enlist(xf_driver *driver) {
    xf_driven *added = &driver->requests[driver->count++];
    added->parked.owner = NULL;
    xf_list_append(&driver->ready, &added->link);
    driver->unfinished++;
}

xf_request *xf_driver_add(xf_driver *driver, xf_kind kind, xf_key key,
                          const xfetch_policy *policy) {
    xf_request *request = prepare(driver, kind, key, policy);
    if (request)
        enlist(driver);
    return request;
}

/* Work that callers have detached goes on however long they are prepared to wait for it. */
void xf_driver_add_refreshes(xf_driver *driver, xf_driver *gets, xfetch_policy *policy) {
    if (policy->strategy & XFETCH_DETACH)
        policy->wait_ms = XFETCH_FOREVER;
    for (size_t i = 0; i < gets->count; i++) {
        xf_request *get = &gets->requests[i].request;
        if (!get->outcome.wants_refresh)
            continue;
        get->outcome.wants_refresh = false;
        xf_request *refresh = prepare(driver, get->kind == XF_REFRESH ? XF_REFRESH : XF_BACKGROUND,
                                      get->op.access.key, policy);
        if (refresh && xf_reserve(refresh, get))
            enlist(driver);
        else if (refresh)
            xf_request_destroy(refresh);
    }
}

void xf_driver_destroy(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++)
        xf_request_destroy(&driver->requests[i].request);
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
 * and `park` is set, the next wake goes to the front end. */
static XF_NOINLINE bool collect(xf_driver *driver, bool park) {
    read_clock(driver);
    while (xf_driver_wake_ns(driver) <= driver->now.steady_ns)
        unpark(driver, XF_CONTAINER(driver->parked.first, xf_driven, parked));
    xf_monitor_lock(&driver->monitor);
    for (xf_link *link; (link = xf_list_pop(&driver->woken));)
        unpark(driver, XF_CONTAINER(link, xf_driven, woken_link));
    if (driver->all_woken)
        unpark_all(driver);
    driver->all_woken = false;
    bool any = !xf_list_empty(&driver->ready);
    driver->idle = park && !any;
    xf_monitor_unlock(&driver->monitor);
    return any;
}

/* ---- Jobs ---- */

/* A parked request that has been woken, by the permit for one, may yet join the callback. One that
 * has its token must join, or a get from the callback could wait for it. */
static XF_NOINLINE bool clear_to_run(xf_driver *driver) {
    if (xf_list_empty(&driver->wanting[XF_PARK]))
        return true;
    for (xf_link *parked = &driver->wanting[XF_PARK], *link = parked->next, *next; link != parked;
         link = next) {
        next = link->next;
        if (driven_of(link)->request.state == XF_PLACING)
            unpark(driver, driven_of(link));
    }
    if (collect(driver, false))
        return false;
    XF_LIST_EACH (link, &driver->wanting[XF_PARK])
        xf_step_aside(&driven_of(link)->request);
    return true;
}

static void ready_jobs(xf_driver *driver) {
    driver->nested_copies = XF_OUTAGE_COPIES;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        if (driven_of(link)->request.op.grant.token != XF_TOKEN_OUTAGE)
            driver->nested_copies = XF_NO_COPIES;
}

/* There is no telling which of a batch's jobs a nested get was for, so each inherits all. */
static XF_NOINLINE void hand_down_tags(xf_driver *driver, bool to_jobs) {
    const xf_allocator *allocator = &driver->requests->request.job.allocator;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        if (to_jobs)
            xf_tags_merge(&driven_of(link)->request.job.tags, allocator, &driver->inherited);
    xf_tags_clear(&driver->inherited, allocator);
}

size_t xf_driver_jobs(xf_driver *driver, xfetch_job **jobs) {
    size_t count = 0;
    XF_LIST_EACH (link, &driver->wanting[XF_RUN])
        jobs[count++] = &driven_of(link)->request.job;
    return count;
}

/* In a forked child, the requests belong to the parent: they are answered without a step. */
static XF_NOINLINE void disown(xf_driver *driver) {
    for (size_t i = 0; i < driver->count; i++) {
        xf_request *request = &driver->requests[i].request;
        if (request->state == XF_RUNNING) {
            xf_view_move(&request->outcome.view, &request->op.grant.result);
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
    if (XF_UNLIKELY(!xf_tags_are_empty(&driver->inherited)))
        hand_down_tags(driver, true);
    XF_LIST_EACH (link, &driver->wanting[XF_RUN]) {
        xf_request *request = &driven_of(link)->request;
        xf_request_end_job(request, code != 0 ? code : request->job.code, driver->now);
    }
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

typedef struct running {
    xf_frame frame;
    void (*unwind)(xf_driver *driver);
} running;

/* The library is built with -fexceptions, so with glibc an exception runs this handler too. */
static void left_callback(void *arg) {
    const running *run = arg;
    xf_cancel_hold();
    xf_frame_pop(&run->frame);
    run->unwind(run->frame.driver);
}

static void call(running *run, const xf_callback *callback, int cancel_state, int *code) {
    xfetch_job *job = NULL;
    size_t count = xf_driver_jobs(run->frame.driver, callback->many ? callback->jobs : &job);
    pthread_cleanup_push(left_callback, run);
    xf_cancel_restore(cancel_state);
    *code = callback->many ? callback->many(callback->jobs, count, callback->arg)
                           : callback->one(job, callback->arg);
    xf_cancel_hold();
    pthread_cleanup_pop(0);
}

void xf_run_callback(xf_driver *driver, const xf_callback *callback, int cancel_state,
                     void (*unwind)(xf_driver *driver)) {
    running run = {.unwind = unwind};
    int code;
    xf_frame_push(&run.frame, driver, NULL);
    call(&run, callback, cancel_state, &code);
    xf_frame_pop(&run.frame);
    xf_driver_end_jobs(driver, code);
}

/* ---- I/O ---- */

static void io_done(xf_runner *runner) {
    xf_caller *caller = XF_CONTAINER(runner, xf_request, op.access.runner)->caller;
    xf_driver *driver = XF_CONTAINER(caller, xf_driver, caller);
    if (atomic_fetch_sub(&driver->away, 1) == 1)
        driver->front_end->resume(driver);
}

/* Returns false when the driver is away. */
static XF_NOINLINE bool perform(xf_driver *driver, xf_action action) {
    void (*done)(xf_runner *) = driver->blocks ? NULL : io_done;
    xf_batch batch;
    xf_batch_init(&batch, &driver->engine->store.backend, driver->now);
    atomic_init(&driver->away, 1);
    for (xf_link *link; (link = xf_list_pop(&driver->wanting[action]));) {
        xf_list_append(&driver->ready, link);
        if (done)
            atomic_fetch_add(&driver->away, 1);
        xf_batch_start(&batch, &driven_of(link)->request.op.access.runner, xf_routine_of(action),
                       done);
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

XF_NOINLINE void xf_driver_decode(xf_driver *driver) {
    XF_LIST_EACH (link, &driver->wanting[XF_DECODE])
        xf_request_decode(&driven_of(link)->request, driver->now);
    xf_list_splice(&driver->ready, &driver->wanting[XF_DECODE]);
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
        if (action == XF_DECODE)
            return XF_TO_DECODE;
        if (action == XF_DETACH) {
            xf_list_splice(&driver->ready, &driver->wanting[XF_DETACH]);
            return XF_HANDING_OFF;
        }
        if (action == XF_RUN && clear_to_run(driver)) {
            ready_jobs(driver);
            return XF_JOBS_READY;
        }
        if (action == XF_PARK && !collect(driver, true))
            return XF_PARKED;
    }
    return XF_ALL_DONE;
}

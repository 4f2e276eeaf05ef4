#include "simulation/origin.h"

#include "engine/request.h"
#include "simulation/caller.h"
#include "simulation/loop.h"

#include <pthread.h>

/* One run of a callback. */
typedef struct run {
    call *call, *inner;
    size_t count;
    xfetch_job *jobs[MAX_KEYS];
    history_event *events[MAX_KEYS];
    xf_link link; /* among its loop's running jobs */
    bool borrows; /* its parent's permit */
    bool times_out;
} run;

/* Asking for it passes its tags on, so the history asks a copy of the job. */
static uint64_t previous_version(const xfetch_job *job) {
    xfetch_job copy = *job;
    return version_in(xfetch_job_previous(&copy, NULL));
}

static void begin_job(run *r, xfetch_job *job) {
    const unsigned char *key = xfetch_job_key(job, NULL);
    history_event *event = call_event_for_job(r->call, *key);
    event->job = (history_job){.version = event_number(event),
                               .previous = previous_version(job),
                               .start_ns = instant_ns(),
                               .joint = r->count > 0,
                               .on_worker = r->call->retained && !r->call->loop,
                               .ttl_ms = r->call->policy.ttl_ms};
    TELL_OF(event, "starts its callback%s", r->call->retained ? " in the background" : "");
    world.tallies[RECOMPUTE]++;
    r->jobs[r->count] = job;
    r->events[r->count++] = event;
}

static void begin_run(run *r, call *c, xfetch_job *const *jobs, size_t count) {
    *r = (run){.call = c, .borrows = c->outer};
    for (size_t i = 0; i < count; i++)
        begin_job(r, jobs[i]);
    c->process->callbacks += !r->borrows;
    world.tallies[FURTHER_CALLBACK] += c->key_count > 1 && c->callbacks > 0;
    c->callbacks++;
    if (calls_have_room() && happens(NESTED))
        r->inner = call_new(c->process, c);
}

static void end_run(void *arg) {
    const run *r = arg;
    r->call->process->callbacks -= !r->borrows;
    for (size_t i = 0; i < r->count; i++) {
        static const char *const outcomes[] = {"leaves", "makes", "fails to make"};
        history_event *event = r->events[i];
        event->job.end_ns = instant_ns();
        if (event->kind == HISTORY_BACKGROUND)
            event->end_ns = event->job.end_ns;
        TELL_OF(event, "%s v%" PRIu64 "%s%s%s%s, ttl %g, tags %#x", outcomes[event->job.outcome],
                event->job.version, event->job.not_found ? ", not found" : "",
                event->job.renews ? ", keeping the previous" : "",
                event->job.final ? ", finally" : "",
                event->job.pauses_origin ? ", pausing its origin" : "", (double)event->job.ttl_ms,
                event->job.tags);
    }
}

static uint64_t duration_ns(run *r) {
    /* As the manual advises, it may give the origin what is left of `recompute_ms` as a timeout. */
    r->times_out = happens(TIMED_OUT);
    if (r->times_out)
        return (xfetch_job_remaining_ms(r->jobs[0]) + PICK(1, 1, 20, 400)) * XF_MS;
    if (happens(SLOW))
        return below(PICK(900, 900, 5000) * XF_MS);
    return happens(HANGING) ? 20 * XF_SECOND : up_to(PICK(4, 40) * XF_MS);
}

/* Tags are named last of all, which is the hardest case: a write may have come and gone by then. */
static void name_tags(const run *r, xfetch_job *job, history_job *noted) {
    noted->tags = !r->call->process->tags || one_in(r->inner ? 2 : 8)
                      ? 0
                      : 1 + (unsigned)below((1 << MAX_TAGS) - 1);
    for (unsigned tag = 1; tag < 1 << MAX_TAGS; tag *= 2)
        if (noted->tags & tag &&
            xfetch_job_tag(job, &(unsigned char){(unsigned char)tag}, 1) != XFETCH_OK)
            world_fail(7, "a tag was refused");
    if (r->inner && r->inner->kind == HISTORY_GET) {
        noted->input = event_number(call_event(r->inner));
        world.tallies[INHERITED]++;
        world.tallies[UNTAGGED_HEIR] += world.settings.config.tags && !r->call->process->tags;
    }
}

static void give_result(const run *r, xfetch_job *job, history_event *event) {
    history_job *noted = &event->job;
    name_tags(r, job, noted);
    bool asks = happens(ASKS_PREVIOUS);
    noted->inherits = asks && noted->previous && world.settings.config.tags;
    if (asks && one_in(4))
        xfetch_job_previous(job, NULL);
    else if (asks)
        noted->renews = xfetch_job_keep(job) == XFETCH_OK;
    noted->not_found = !noted->renews && happens(NOT_FOUND);
    if (noted->renews) {
        noted->too_large = noted->previous && world.events[noted->previous - 1].job.too_large;
        world.tallies[KEPT]++;
    } else if (noted->not_found) {
        xfetch_job_set_not_found(job);
        noted->ttl_ms = r->call->policy.not_found_ttl_ms;
    } else {
        value_bytes bytes;
        xfetch_job_set(job, &bytes, make_value(event, &bytes));
    }
    if (happens(ORIGIN_TTL)) {
        noted->ttl_ms = PICK(0, 10, 500);
        noted->capped = true;
        noted->max_stale_ms = PICK(0, 5, 1000);
        xfetch_job_set_ttl(job, noted->ttl_ms, noted->max_stale_ms);
    }
    world.tallies[UNSTORED] += noted->ttl_ms == 0;
}

static void describe_failure(xfetch_job *job, history_job *noted, int error) {
    char message[32];
    snprintf(message, sizeof message, "%d went wrong", error);
    noted->final = happens(FINAL);
    noted->explained = happens(EXPLAINED);
    noted->paused = happens(FAILURE_PAUSE);
    noted->pause_ms = noted->paused ? PICK(0, 3, 40, 3000) : XFETCH_AUTO;
    noted->pauses_origin = happens(ORIGIN_PAUSE);
    unsigned flags =
        (noted->final ? XFETCH_FAIL_FINAL : 0u) | (noted->pauses_origin ? XFETCH_FAIL_ORIGIN : 0u);
    if (flags || noted->explained || noted->paused)
        xfetch_job_fail(job, flags, noted->pause_ms, noted->explained ? message : NULL);
}

/* Returns the callback's code. */
static int conclude(const run *r) {
    int error = r->times_out || happens(FAILING) ? (int)r->events[0]->job.version : 0;
    for (size_t i = 0; i < r->count; i++) {
        if (error)
            describe_failure(r->jobs[i], &r->events[i]->job, error);
        else
            give_result(r, r->jobs[i], r->events[i]);
        r->events[i]->job.error = error;
        r->events[i]->job.outcome = error ? HISTORY_FAILURE : HISTORY_RESULT;
    }
    return error;
}

/* ---- On a thread ---- */

static void work(run *r) {
    if (r->inner)
        call_and_wait(r->inner);
    fiber_wait_or_cancel(r, tick_within(duration_ns(r)));
    if (fiber_cancelled() || (r->call->retained && happens(THREAD_EXITED)))
        fiber_exit();
}

int origin_recompute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    run r;
    int error;
    begin_run(&r, arg, jobs, count);
    pthread_cleanup_push(end_run, &r);
    work(&r);
    error = conclude(&r);
    pthread_cleanup_pop(1);
    return error;
}

int origin_recompute(xfetch_job *job, void *arg) {
    return origin_recompute_many(&job, 1, arg);
}

/* ---- On an event loop ---- */

void origin_drop_jobs(xf_link *running) {
    for (xf_link *link; (link = xf_list_pop(running));)
        end_run(XF_CONTAINER(link, run, link));
}

/* A job that its loop has dropped must still be finished. */
static void finish(run *r) {
    loop *l = r->call->loop;
    int error = -1;
    if (xf_list_empty(&r->link)) {
        loop_await_closed(l);
        fiber_spend(up_to(10 * XF_MS));
    } else {
        xf_list_remove(&r->link);
        l->finishing++;
        error = conclude(r);
        end_run(r);
    }
    for (size_t i = 0; i < r->count; i++)
        xfetch_async_finish(r->jobs[i], error);
    l->finishing -= error >= 0;
    process_free(NULL, r);
}

static void work_beside_loop(void *arg) {
    run *r = arg;
    const loop *l = r->call->loop;
    while (r->inner && !r->inner->ended && !l->closing)
        fiber_wait(l, XF_NEVER);
    uint64_t end_ns = tick_within(duration_ns(r));
    while (world.now_ns < end_ns && !l->closing)
        fiber_wait(l, end_ns);
    finish(r);
}

void origin_start_many(xfetch_job *const *jobs, size_t count, void *arg) {
    call *c = arg;
    if (c->loop->closing)
        world_fail(7, "a job was started by a handle that was closing");
    run *r = process_allocate(c->process, sizeof *r);
    begin_run(r, c, jobs, count);
    xf_list_append(&c->loop->running, &r->link);
    if (r->inner)
        loop_call_now(c->loop, r->inner);
    if (!r->inner && one_in(4))
        finish(r);
    else
        fiber_detach(fiber_start(c->process, work_beside_loop, r));
}

void origin_start(xfetch_job *job, void *arg) {
    origin_start_many(&job, 1, arg);
}

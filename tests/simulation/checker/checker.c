/* Works out the bounds of each event, and brings each call before the judgements. */
#include "simulation/checker/judge.h"

#include <stdlib.h>

enum {
    LONGEST_PAUSE_FOR_PLACE_MS = 30,
    LONGEST_WAIT_FOR_WORKER_MS = 50
};

static uint64_t latest_commit_ns(const judge *j, const event *call) {
    uint64_t by_ns = call->job.end_ns ? after_io_ns(j, call, call->job.end_ns) : NEVER;
    bool outlives_call = call->kind == HISTORY_BACKGROUND || call->cancelled;
    return least(by_ns, or_death(j, outlives_call ? 0 : call->end_ns, call->process));
}

/* A write that failed is made good when its process can reach the backend again. */
static uint64_t latest_write_ns(const judge *j, const event *write) {
    if (!is_retried(j, write))
        return or_death(j, write->end_ns, write->process);
    return after_clear_ns(j, HOLD_UPS, write->process, write->end_ns, j->past->retry_ns);
}

/* Work in the background may keep its token for a while, if other callbacks have the workers. */
static uint64_t earliest_ready_ns(const judge *j, const event *call) {
    uint64_t start_ns = call->job.start_ns;
    uint64_t from_ns = start_ns - least(start_ns, LONGEST_WAIT_FOR_WORKER_MS * MS);
    uint64_t ready_ns = start_ns;
    EACH_DEED (e, j)
        if (call->kind == HISTORY_BACKGROUND && e->kind == HISTORY_BACKGROUND && recomputed(e) &&
            e->process == call->process && e->job.end_ns >= from_ns && e->job.end_ns < start_ns)
            ready_ns = least(ready_ns, most(e->job.start_ns, from_ns));
    return ready_ns;
}

/* Under max_shared_recomputes, a first try for a place comes between the token and the callback. */
static uint64_t earliest_claim_ns(const judge *j, const event *call) {
    uint64_t claim_ns = before_io_ns(j, call, earliest_ready_ns(j, call));
    if (!j->past->max_shared_recomputes || call->nested)
        return claim_ns;
    return before_io_ns(j, call, claim_ns - least(claim_ns, LONGEST_PAUSE_FOR_PLACE_MS * MS));
}

static bounds bounds_of(const judge *j, const event *e) {
    if (recomputed(e))
        return (bounds){earliest_claim_ns(j, e), latest_commit_ns(j, e)};
    if (BIT(e->kind) & (WRITES | BIT(HISTORY_REJECT)))
        return (bounds){e->start_ns, latest_write_ns(j, e)};
    return (bounds){e->start_ns, or_death(j, e->end_ns, e->process)};
}

static void check_call(judge *j, const event *call) {
    if (recomputed(call)) {
        check_recompute(j, call);
        check_previous(j, call);
        check_pause(j, call);
    }
    if (call->kind == HISTORY_BACKGROUND)
        return;
    if (call->end_ns)
        check_answer(j, call);
    check_wait(j, call);
}

history_verdict history_check(const history *past) {
    judge j = {.past = past,
               .deeds = calloc(past->count + 1, sizeof *j.deeds),
               .bounds = calloc(past->count + 1, sizeof *j.bounds)};
    if (!j.deeds || !j.bounds)
        abort();
    const event *end = past->events + past->count, **deed = j.deeds;
    for (const event *e = past->events; e < end; e++)
        if (e->job.version || e->kind >= HISTORY_SET)
            *deed++ = e;
    for (const event *e = past->events; e < end; e++)
        j.bounds[e - past->events] = bounds_of(&j, e);
    for (const event *e = past->events; e < end && !j.verdict.promise; e++)
        if (e->kind < HISTORY_KILL)
            check_call(&j, e);
    free(j.deeds);
    free(j.bounds);
    return j.verdict;
}

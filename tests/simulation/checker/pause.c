/* Promise 5, for a failure that pauses its whole origin: whom the pause stops, and whom it does
 * not.
 */
#include "simulation/checker/judge.h"

enum {
    NEWS_MS = 100 /* for which a process goes by what it last read of an origin */
};

/* A process listens for the unnamed origin only once it has known a pause there. */
static bool surely_listens(const judge *j, const event *call) {
    bool listens = call->origin != 0;
    EACH_DEED (e, j)
        listens |= e->job.pauses_origin && e->origin == 0 && e->process == call->process &&
                   settled_ns(j, e) < call->start_ns;
    return listens && j->past->leases;
}

/* Whether the process of `call` surely had to know of the pause when it gave the call its turn. */
static bool surely_heard(const judge *j, const event *call, const event *pause) {
    uint64_t asked_ns = claimed_ns(j, call), told_ns = settled_ns(j, pause);
    if (call->process == pause->process)
        return told_ns < asked_ns;
    uint64_t from_ns = pause->job.end_ns;
    uint64_t due_ns = after_ms(told_ns, NEWS_MS) + j->past->io_ns;
    return due_ns < asked_ns && surely_listens(j, call) &&
           !happened(j, FAULTS, pause->process, HISTORY_ALL,
                     from_ns - least(from_ns, j->past->io_ns), due_ns) &&
           !happened(j, HOLD_UPS, call->process, HISTORY_ALL, from_ns, call->job.start_ns) &&
           !own_keys_may_be_lost(j, from_ns, call->job.start_ns);
}

void check_pause(judge *j, const event *call) {
    EACH_DEED (e, j)
        if (e->job.pauses_origin && e->origin == call->origin &&
            call->job.start_ns + j->past->slack_ns < after_ms(e->job.end_ns, first_backoff_ms(e)) &&
            surely_heard(j, call, e) && !clock_stepped(j, e->job.end_ns, call->job.start_ns))
            convict(j, 5,
                    e->process == call->process
                        ? "a callback began in the process that had paused its origin"
                        : "a callback began long after another process had paused its origin",
                    call, e);
}

static uint64_t latest_end_ns(const judge *j, const event *pause) {
    uint64_t pause_ms = first_backoff_ms(pause) << (pause->job.paused ? 0 : MOST_DOUBLINGS);
    return after_ms(settled_ns(j, pause), pause_ms) + j->past->slack_ns;
}

bool may_pause(const judge *j, const event *e, const event *call) {
    return e->job.pauses_origin && e->job.end_ns <= call->end_ns &&
           (j->past->leases || e->process == call->process) && may_ask(j, call, e->origin) &&
           (call->start_ns <= latest_end_ns(j, e) || clock_stepped(j, e->job.end_ns, call->end_ns));
}

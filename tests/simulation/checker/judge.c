#include "simulation/checker/judge.h"

enum {
    SHORTEST_GRACE_MS = 50,
    LONGEST_GRACE_MS = 1000,
    SHORTEST_MARKER_MS = 2000,
    MARKER_RECOMPUTES = 8,
    LONGEST_PATIENCE_MS = 500,
    LEASE_ROUND_TRIPS = 4,
    LONGEST_ROUND_TRIP_MS = 2000
};

void convict(judge *j, int promise, const char *reason, const event *e, const event *other) {
    if (!j->verdict.promise)
        j->verdict = (history_verdict){promise, reason, e, other};
}

const event *first_key(const judge *j, const event *call) {
    while (call->batch && call > j->past->events && call[-1].batch == call->batch)
        call--;
    return call;
}

const event *next_key(const judge *j, const event *key) {
    bool more = key->batch && key + 1 < j->past->events + j->past->count;
    return more && key[1].batch == key->batch ? key + 1 : NULL;
}

/* ---- Times ---- */

uint64_t or_death(const judge *j, uint64_t end_ns, uint32_t process) {
    for (const event **e = j->deeds; !end_ns && *e; e++)
        if ((*e)->kind == HISTORY_KILL && (*e)->process == process)
            return or_never((*e)->end_ns);
    return or_never(end_ns);
}

uint64_t after_clear_ns(const judge *j, unsigned kinds, uint32_t process, uint64_t time_ns,
                        uint64_t span_ns) {
    for (uint64_t last_ns = 0; time_ns > last_ns;) {
        last_ns = time_ns;
        EACH_DEED (e, j)
            if (BIT(e->kind) & kinds && e->process == process && e->start_ns <= time_ns + span_ns)
                time_ns = most(time_ns, or_never(e->end_ns));
    }
    return least(time_ns + span_ns, NEVER);
}

uint64_t after_io_ns(const judge *j, const event *call, uint64_t time_ns) {
    uint64_t io_ns = j->past->io_ns;
    return io_ns ? after_clear_ns(j, BIT(HISTORY_DELAY), call->process, time_ns, io_ns) : NEVER;
}

uint64_t before_io_ns(const judge *j, const event *call, uint64_t time_ns) {
    uint64_t io_ns = j->past->io_ns;
    if (!io_ns)
        return call->start_ns;
    for (uint64_t last_ns = NEVER; time_ns < last_ns;) {
        last_ns = time_ns;
        EACH_DEED (e, j)
            if (e->kind == HISTORY_DELAY && e->process == call->process &&
                or_never(e->end_ns) + io_ns >= time_ns)
                time_ns = least(time_ns, e->start_ns);
    }
    return most(time_ns, call->start_ns + io_ns) - io_ns;
}

/* A lease grows with the round trips that its process has measured. */
uint64_t longest_lease_ns(const judge *j, uint32_t process, uint64_t by_ns) {
    uint64_t trip_ns = 0;
    EACH_DEED (e, j)
        if (e->kind == HISTORY_DELAY && matches(e->process, process) && e->start_ns <= by_ns)
            trip_ns =
                least(trip_ns + or_never(e->end_ns) - e->start_ns, LONGEST_ROUND_TRIP_MS * MS);
    return j->past->takeover_ns + LEASE_ROUND_TRIPS * trip_ns;
}

/* ---- Events ---- */

bool rivals(const judge *j, const event *a, const event *b) {
    return recomputed(a) && a->key == b->key && locks(a) && locks(b) &&
           (j->past->leases || a->process == b->process);
}

static bool lasted_into(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns) {
    return e->start_ns <= to_ns && settled_ns(j, e) >= from_ns;
}

bool happened(const judge *j, unsigned kinds, uint32_t process, uint32_t key, uint64_t from_ns,
              uint64_t to_ns) {
    EACH_DEED (e, j)
        if (BIT(e->kind) & kinds && matches(e->process, process) && matches(e->key, key) &&
            lasted_into(j, e, from_ns, to_ns))
            return true;
    return false;
}

bool own_keys_may_be_lost(const judge *j, uint64_t from_ns, uint64_t to_ns) {
    EACH_DEED (e, j)
        if (e->key == HISTORY_ALL &&
            (e->kind == HISTORY_LOSS || (e->kind == HISTORY_INVALIDATE && !e->tag)) &&
            lasted_into(j, e, from_ns, to_ns))
            return true;
    return false;
}

/* Work in the background that never came to a callback is not in the history. It began with a call
 * that may have ended long before. */
bool may_ask(const judge *j, const event *call, unsigned origin) {
    if (call->origin == origin)
        return true;
    for (const event *e = j->past->events; e < j->past->events + j->past->count; e++) {
        bool leaves_work = e->policy.strategy & (XFETCH_BACKGROUND | XFETCH_DETACH) ||
                           e->cancelled || e->kind == HISTORY_BACKGROUND;
        if (e->kind < HISTORY_SET && e->origin == origin && e->process == call->process &&
            e->key == call->key && e->start_ns <= or_never(call->end_ns) &&
            (leaves_work || settled_ns(j, e) >= call->start_ns))
            return true;
    }
    return false;
}

bool ran_during(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns) {
    return recomputed(e) && claimed_ns(j, e) <= to_ns && settled_ns(j, e) >= from_ns;
}

/* A result whose tags could not be read leaves a marker too. */
static bool may_leave_marker(const judge *j, const event *e) {
    if (unstorable(e))
        return true;
    return e->job.outcome == HISTORY_RESULT && may_have_tags(e) &&
           happened(j, BIT(HISTORY_OUTAGE), e->process, HISTORY_ALL, claimed_ns(j, e),
                    settled_ns(j, e));
}

static bool follows_unstorable(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (e->key == call->key && may_leave_marker(j, e) && e->job.end_ns < call->job.start_ns)
            return true;
    return false;
}

/* A recompute that takes no turns stores with a plain write. So does one that leaves a marker for a
 * value that did not fit, or that fails and removes a marker or the old value. */
static bool writes_unfenced(const judge *j, const event *e, const event *call) {
    if (!locks(e) || e->job.too_large || e->job.final)
        return true;
    return j->past->leases ? e->job.outcome == HISTORY_FAILURE && follows_unstorable(j, e)
                           : e->process != call->process;
}

bool may_overwrite_tags(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns) {
    if (j->past->shares_tags)
        return false;
    if (recomputed(e))
        return may_have_tags(e) && e->job.end_ns <= to_ns && settled_ns(j, e) >= from_ns;
    return e->tag && e->kind == HISTORY_EXPIRE && lasted_into(j, e, from_ns, to_ns);
}

/* One that works in one step leaves tokens alone, and every value but its own. */
static bool rejection_disturbs(const judge *j, const event *reject, uint64_t from_ns) {
    EACH_DEED (e, j)
        if (e->key == reject->key && e->job.version && shown_version(e) == reject->version &&
            settled_ns(j, e) >= from_ns)
            return true;
    return !j->past->rejects_atomically || reject->status != XFETCH_OK || !reject->end_ns;
}

/* A final failure removes the old value with a write, which is made good like any other. */
static bool removes_late(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns) {
    return e->job.final && e->job.end_ns <= to_ns &&
           happened(j, BIT(HISTORY_OUTAGE), e->process, e->key, e->job.end_ns, settled_ns(j, e)) &&
           after_clear_ns(j, HOLD_UPS, e->process, settled_ns(j, e), j->past->retry_ns) >= from_ns;
}

bool key_disturbed(const judge *j, const event *call, const event *known, uint64_t from_ns,
                   uint64_t to_ns) {
    const unsigned kinds =
        WRITES | BIT(HISTORY_REJECT) | BIT(HISTORY_LOSS) | BIT(HISTORY_CLOCK_STEP);
    EACH_DEED (e, j) {
        if (e->process != call->process && may_have_tags(call) &&
            may_overwrite_tags(j, e, call->job.end_ns, settled_ns(j, call)))
            return true;
        if (e == known || !matches(e->key, call->key) ||
            (e->kind == HISTORY_REJECT && !rejection_disturbs(j, e, from_ns)))
            continue;
        if (recomputed(e) ? (writes_unfenced(j, e, call) && ran_during(j, e, from_ns, to_ns)) ||
                                removes_late(j, e, from_ns, to_ns)
                          : BIT(e->kind) & kinds && lasted_into(j, e, from_ns, to_ns))
            return true;
    }
    return false;
}

/* ---- Overruns ---- */

uint64_t takeover_ns(const event *call, uint64_t start_ns) {
    uint64_t recompute_ms = call->policy.recompute_ms;
    uint64_t grace_ms = least(most(recompute_ms / 4, SHORTEST_GRACE_MS), LONGEST_GRACE_MS);
    return after_ms(after_ms(start_ns, recompute_ms), grace_ms);
}

bool may_be_late(const judge *j, const event *call) {
    uint64_t noticed_ns = after_clear_ns(j, BIT(HISTORY_DELAY), call->process,
                                         or_never(call->job.end_ns), j->past->slack_ns);
    return noticed_ns >= after_ms(claimed_ns(j, call), call->policy.recompute_ms);
}

bool surely_late(const judge *j, const event *call) {
    return recomputed(call) &&
           call->job.end_ns >
               after_ms(call->job.start_ns, call->policy.recompute_ms) + j->past->slack_ns;
}

/* ---- Failures ---- */

uint64_t remembered_until_ns(const judge *j, const event *failed) {
    uint64_t doublings = 0, until_ns = 0;
    EACH_DEED (e, j) {
        if (e == failed || e->key != failed->key || !recomputed(e))
            continue;
        doublings += e->job.outcome == HISTORY_FAILURE && e->job.end_ns < settled_ns(j, failed);
        /* The waiters of a successor get a late failure when that one overruns too. */
        if (e->process == failed->process && e->start_ns < settled_ns(j, failed) &&
            settled_ns(j, e) > failed->job.end_ns)
            until_ns = most(until_ns, takeover_ns(e, e->job.start_ns));
    }
    uint64_t backoff_ms = first_backoff_ms(failed)
                          << (failed->job.paused ? 0 : least(doublings, MOST_DOUBLINGS));
    return most(until_ns, after_ms(settled_ns(j, failed), backoff_ms + 1)) + j->past->slack_ns +
           j->past->io_ns;
}

/* ---- Recomputes without a lease ---- */

bool may_be_unfenced(const judge *j, const event *call) {
    return happened(j, BIT(HISTORY_OUTAGE), call->process, call->key, claimed_ns(j, call),
                    call->job.start_ns);
}

bool surely_unfenced(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (e->total && e->process == call->process && e->start_ns < claimed_ns(j, call) &&
            e->end_ns > call->job.start_ns)
            return j->past->leases && locks(call);
    return false;
}

bool may_be_borrowed(const judge *j, const event *call) {
    for (const event *e = j->past->events; e < j->past->events + j->past->count; e++)
        if (e != call && e->kind < HISTORY_SET && e->key == call->key &&
            e->start_ns <= settled_ns(j, call) && settled_ns(j, e) >= call->job.end_ns &&
            (j->past->max_shared_recomputes > 0 || may_pause(j, call, e)))
            return true;
    return false;
}

/* Whether nobody else can have had the key's lease, even one that a fault had left behind. */
static bool ran_alone(const judge *j, const event *call) {
    uint64_t from_ns = claimed_ns(j, call), to_ns = settled_ns(j, call);
    EACH_DEED (e, j)
        if (e != call && e->key == call->key && ran_during(j, e, from_ns, to_ns))
            return false;
    return !may_be_borrowed(j, call) &&
           !happened(j, HOLD_UPS | BIT(HISTORY_KILL), HISTORY_ALL, call->key,
                     from_ns - least(from_ns, longest_lease_ns(j, HISTORY_ALL, from_ns)), to_ns);
}

/* What is built on a result that was kept through an outage is not stored either. */
static bool may_inherit_from_outage(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (call->job.inherits && recomputed(e) && e->process == call->process &&
            shown_version(e) == call->job.previous &&
            happened(j, BIT(HISTORY_OUTAGE), e->process, HISTORY_ALL, claimed_ns(j, e),
                     settled_ns(j, e)))
            return true;
    return false;
}

/* Whether nothing that its own history shows can have kept a recompute from committing. */
static bool committed_in_peace(const judge *j, const event *call) {
    uint64_t from_ns = claimed_ns(j, call), to_ns = settled_ns(j, call);
    return call->job.outcome == HISTORY_RESULT && !call->job.input && !may_be_late(j, call) &&
           !happened(j, FAULTS, call->process, call->key, from_ns, to_ns) &&
           !key_disturbed(j, call, call, from_ns, to_ns) && !may_be_impatient(j, call) &&
           !may_inherit_from_outage(j, call);
}

/* A result replaces a marker under a new lease, and no lease is granted during a backoff. */
static bool may_meet_backoff(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (rivals(j, e, call) && e->job.outcome == HISTORY_FAILURE &&
            e->job.end_ns < settled_ns(j, call) && remembered_until_ns(j, e) >= call->job.end_ns)
            return true;
    return false;
}

static bool marker_surely_replaced(const judge *j, const event *marking, uint64_t by_ns) {
    EACH_DEED (e, j)
        if (rivals(j, e, marking) && !unstorable(e) && e->start_ns > settled_ns(j, marking) &&
            settled_ns(j, e) < by_ns && committed_in_peace(j, e) && ran_alone(j, e) &&
            !may_meet_backoff(j, e))
            return true;
    return false;
}

static bool may_be_marked_by(const judge *j, const event *call, const event *e) {
    if (!j->past->leases || e->key != call->key || !may_leave_marker(j, e) ||
        e->job.end_ns > call->job.start_ns)
        return false;
    uint64_t written_ns = settled_ns(j, e);
    uint64_t life_ns =
        most(SHORTEST_MARKER_MS * MS, MARKER_RECOMPUTES * (written_ns - claimed_ns(j, e)));
    bool stepped = happened(j, BIT(HISTORY_CLOCK_STEP), HISTORY_ALL, HISTORY_ALL, e->start_ns,
                            call->job.start_ns);
    return (stepped || written_ns == NEVER || claimed_ns(j, call) <= written_ns + life_ns) &&
           !marker_surely_replaced(j, e, call->start_ns);
}

bool may_be_marked(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (call->kind != HISTORY_REFRESH && may_be_marked_by(j, call, e))
            return true;
    return false;
}

/* A marker stands in for a token, and one that has run out looks the same as one that a write has
 * removed. So the result of a recompute that outlives its marker is not stored. */
static bool may_outlive_marker(const judge *j, const event *call) {
    EACH_DEED (e, j)
        if (may_be_marked_by(j, call, e) &&
            after_ms(e->job.end_ns, SHORTEST_MARKER_MS) <= settled_ns(j, call))
            return true;
    return false;
}

/* Whether every recompute of the key in that time gave a result that could not be stored. */
static bool only_unstorable(const judge *j, const event *call, uint64_t from_ns, uint64_t to_ns) {
    EACH_DEED (e, j)
        if (e->key == call->key && ran_during(j, e, from_ns, to_ns) && e->job.end_ns <= to_ns &&
            !unstorable(e))
            return false;
    return true;
}

bool surely_marked(const judge *j, const event *call) {
    uint64_t to_ns = call->job.start_ns;
    if (call->kind == HISTORY_REFRESH) /* it always takes a lease */
        return false;
    EACH_DEED (e, j) {
        uint64_t from_ns = claimed_ns(j, e);
        if (j->past->leases && rivals(j, e, call) && unstorable(e) &&
            settled_ns(j, e) < call->start_ns &&
            to_ns < after_ms(e->job.end_ns, SHORTEST_MARKER_MS / 2) && committed_in_peace(j, e) &&
            ran_alone(j, e) && !may_outlive_marker(j, e) &&
            !key_disturbed(j, call, e, from_ns, to_ns) &&
            !happened(j, FAULTS, HISTORY_ALL, call->key, from_ns, to_ns) &&
            only_unstorable(j, call, from_ns, to_ns))
            return true;
    }
    return false;
}

uint64_t impatient_ns(const event *call) {
    return after_ms(call->start_ns, least(LONGEST_PATIENCE_MS, call->policy.wait_ms / 4));
}

bool may_be_impatient(const judge *j, const event *call) {
    if (!j->past->leases || j->past->max_shared_recomputes ||
        call->job.start_ns < impatient_ns(call))
        return false;
    unsigned holders = 0;
    EACH_DEED (e, j)
        if (e->kind == HISTORY_KILL
                ? e->start_ns >= call->start_ns && e->start_ns <= call->job.start_ns
                : e != call && e->key == call->key &&
                      ran_during(j, e, call->start_ns, call->job.start_ns))
            holders++;
    /* A holder may have been killed before its callback, and a third may have given its lease back
     * unused. */
    return holders >= 2;
}

/* ---- Values ---- */

static uint64_t earliest_written_ns(const event *maker) {
    return maker->kind == HISTORY_SET ? maker->start_ns : maker->job.end_ns;
}

uint64_t earliest_expiry_ns(const event *maker) {
    double ttl_ms = (double)least(maker->job.ttl_ms, UINT32_MAX) * (1 - maker->policy.jitter);
    return after_ms(earliest_written_ns(maker), (uint64_t)ttl_ms);
}

/* A get judges age by the end of its first read, on the wall clock. Work in the background may
 * start at any time. */
bool may_be_too_old(const judge *j, const event *call, const event *maker) {
    if (call->policy.max_age_ms == XFETCH_FOREVER)
        return false;
    uint64_t written_ns = earliest_written_ns(maker);
    uint64_t asked_ns =
        call->kind == HISTORY_GET ? after_io_ns(j, call, call->start_ns) : call->job.start_ns;
    return asked_ns + j->past->slack_ns >= after_ms(written_ns, call->policy.max_age_ms) ||
           happened(j, BIT(HISTORY_CLOCK_STEP), HISTORY_ALL, HISTORY_ALL, call->start_ns,
                    settled_ns(j, maker));
}

bool surely_stored(const judge *j, const event *maker, uint64_t until_ns) {
    bool set = maker->kind == HISTORY_SET;
    if (maker->job.too_large || maker->job.ttl_ms == 0 ||
        key_disturbed(j, maker, maker, set ? maker->start_ns : claimed_ns(j, maker), until_ns))
        return false;
    if (set)
        return maker->end_ns && maker->status == XFETCH_OK;
    return committed_in_peace(j, maker) &&
           (!may_be_marked(j, maker) ||
            (ran_alone(j, maker) && !may_outlive_marker(j, maker) && !may_meet_backoff(j, maker)));
}

bool surely_fresh(const judge *j, const event *maker, uint64_t until_ns) {
    return until_ns + j->past->slack_ns < earliest_expiry_ns(maker) &&
           surely_stored(j, maker, until_ns);
}

/* Promise 4: how long a call may wait. */
#include "simulation/checker/judge.h"

enum {
    LONGEST_PAUSE_FOR_PLACE_MS = 1500
};

/* When the call stopped waiting on others for this key. */
static uint64_t waited_until_ns(const judge *j, const event *call) {
    uint64_t end_ns = or_death(j, call->end_ns, call->process);
    return recomputed(call) ? least(call->job.start_ns, end_ns) : end_ns;
}

static bool held_up(const judge *j, const event *call, uint64_t from_ns, uint64_t to_ns) {
    return happened(j, HOLD_UPS, call->process, HISTORY_ALL, from_ns, to_ns);
}

/* ---- A call waits only for a reason ---- */

/* Whether a write had taken the key from `holder` by the time that `call` began. */
static bool freed_for(const judge *j, const event *call, const event *holder) {
    EACH_DEED (e, j)
        if (BIT(e->kind) & WRITES && e->key == call->key && e->status == XFETCH_OK &&
            e->start_ns > holder->job.start_ns && or_never(e->end_ns) < call->start_ns &&
            (holder->process != call->process || e->process == call->process))
            return true;
    return false;
}

/* Only a callback keeps a worker busy: work that waits holds none. */
static bool workers_busy(const judge *j, uint32_t process, uint64_t from_ns) {
    unsigned busy = 0;
    EACH_DEED (e, j)
        busy += e->process == process && e->job.on_worker && !e->job.joint &&
                e->job.start_ns <= from_ns + j->past->prompt_ns &&
                or_never(e->job.end_ns) >= from_ns;
    return busy >= j->past->workers;
}

/* Unreachable never means held: a lease that an outage has stranded is met only afterwards. */
static uint64_t reason_from_ns(const event *call, const event *e) {
    if (e->total && matches(e->process, call->process))
        return or_never(e->end_ns);
    return most(e->start_ns, e->job.start_ns);
}

/* Until when a fault or a recompute gives `call`, which is waiting at `now_ns`, a reason to; or 0.
 */
static uint64_t reason_until_ns(const judge *j, const event *call, const event *e,
                                uint64_t now_ns) {
    bool near = matches(e->process, call->process);
    /* No lease outlasts its usual time by ten seconds, and finding out for sure is slow. */
    if (e->kind >= HISTORY_KILL &&
        after_ms(or_never(e->end_ns), 10000) + j->past->takeover_ns + j->past->poll_ns < now_ns)
        return 0;
    /* A batch holds all its leases while a reply about any one of them is late. */
    if (BIT(e->kind) & (HOLD_UPS | BIT(HISTORY_KILL)) &&
        (near || matches(e->key, call->key) || e->kind == HISTORY_DELAY))
        return least(or_never(e->end_ns) + longest_lease_ns(j, e->process, e->start_ns - 1) +
                         j->past->poll_ns,
                     NEVER);
    /* A process's writes of tags go to the journal in order, a share of a page at a time. */
    if (near && call->tag && e->tag && e->start_ns < call->start_ns)
        return or_death(j, e->end_ns, e->process);
    uint64_t end_ns = recomputed(e) ? or_death(j, e->job.end_ns, e->process) : 0;
    /* A lease that runs out before its commit wakes nobody. */
    if (j->past->poll_ns && end_ns && end_ns + j->past->io_ns >= takeover_ns(e, claimed_ns(j, e)))
        end_ns = most(end_ns, takeover_ns(e, e->job.start_ns) + j->past->poll_ns);
    if (end_ns <= now_ns || e == call)
        return end_ns;
    if (near && e->job.on_worker && (call->queued || detaches(call)) &&
        (e->key == call->key || workers_busy(j, call->process, now_ns)))
        return least(end_ns + j->past->io_ns, NEVER); /* it then begins with a read */
    if (((near && j->past->max_recomputes) || j->past->max_shared_recomputes) &&
        may_ask(j, call, e->origin))
        return end_ns;
    if (!rivals(j, e, call) || freed_for(j, call, e) || (!near && surely_marked(j, e)))
        return 0;
    return least(end_ns, takeover_ns(e, e->job.start_ns) + j->past->poll_ns);
}

/* The longer the fleet's calls have waited for places, the less often a process tries for one. Work
 * that no call waits for tries a quarter as often. */
static uint64_t pause_for_place_ns(const judge *j, const event *call, uint64_t by_ns) {
    if (!j->past->max_shared_recomputes)
        return 0;
    uint64_t longest_ns = 0;
    for (const event *e = j->past->events; e < j->past->events + j->past->count; e++)
        if (e->kind < HISTORY_SET && e->start_ns < by_ns)
            longest_ns = most(longest_ns, least(waited_until_ns(j, e), by_ns) - e->start_ns);
    return least(longest_ns / (call->queued ? 2 : 8), LONGEST_PAUSE_FOR_PLACE_MS * MS);
}

/* The moment at which a call had been left waiting on nothing for too long. */
static uint64_t stranded_ns(const judge *j, const event *call, uint64_t end_ns) {
    uint64_t prompt_ns = j->past->prompt_ns, until_ns = call->start_ns, before_ns = 0;
    if (until_ns + prompt_ns < end_ns)
        prompt_ns += pause_for_place_ns(j, call, end_ns);
    while (until_ns > before_ns && until_ns + prompt_ns < end_ns) {
        before_ns = until_ns;
        EACH_DEED (e, j)
            EACH_KEY (key, j, call)
                if (until_ns + prompt_ns < end_ns && reason_from_ns(key, e) <= until_ns + prompt_ns)
                    until_ns = most(until_ns, reason_until_ns(j, key, e, until_ns));
    }
    return until_ns + prompt_ns;
}

/* ---- A get takes the first answer that it may ---- */

/* Whether the get may have been reading or acquiring when `e` ended, and so on nobody's list. It
 * does that as a flight ends, and all the time when another process has the lease. */
static bool may_be_between_waits(const judge *j, const event *get, const event *e) {
    uint64_t from_ns = before_io_ns(j, get, e->job.end_ns), to_ns = settled_ns(j, e);
    /* Given the permit that `e` frees, it acquires, and may then have to wait for a place. */
    if (j->past->max_recomputes && j->past->max_shared_recomputes)
        return true;
    EACH_DEED (other, j) {
        if (!rivals(j, other, get))
            continue;
        bool lost_key = takeover_ns(other, other->job.start_ns) >= from_ns &&
                        takeover_ns(other, claimed_ns(j, other)) <= to_ns;
        bool moved = other->job.start_ns >= from_ns || (other != e && other->job.end_ns <= to_ns);
        if (ran_during(j, other, from_ns, to_ns) &&
            (other->process != get->process || lost_key || moved))
            return true;
    }
    return happened(j, WRITES, get->process, get->key, from_ns, to_ns) ||
           happened(j, FAULTS, HISTORY_ALL, get->key,
                    from_ns - least(from_ns, longest_lease_ns(j, HISTORY_ALL, from_ns)), to_ns);
}

/* However often the key is written, a result whose callback began after the get did is good for it.
 * That bounds a wait at the rest of one recompute and the whole of the next. */
static void check_result_taken(judge *j, const event *get, const event *e) {
    uint64_t by_ns = settled_ns(j, e) + j->past->prompt_ns;
    if (rivals(j, e, get) && e->process == get->process && e->job.outcome == HISTORY_RESULT &&
        after_io_ns(j, get, get->start_ns) < claimed_ns(j, e) && waited_until_ns(j, get) > by_ns &&
        !held_up(j, get, e->job.end_ns, by_ns) && !may_be_between_waits(j, get, e))
        convict(j, 4, "a get went on waiting after a result that began after it", get, e);
}

/* Whether a fresh value surely stayed in the backend for all that time. */
static bool kept_fresh(const judge *j, const event *maker, uint64_t from_ns, uint64_t to_ns) {
    if (settled_ns(j, maker) > from_ns || !surely_fresh(j, maker, to_ns))
        return false;
    EACH_DEED (e, j)
        if (e != maker && e->key == maker->key && e->job.outcome == HISTORY_RESULT &&
            ran_during(j, e, maker->start_ns, to_ns) && e->job.end_ns < to_ns)
            return false;
    return true;
}

static void check_value_taken(judge *j, const event *get, const event *e) {
    if (e->key != get->key || !e->job.version || may_be_too_old(j, get, e))
        return;
    uint64_t by_ns = or_never(e->end_ns) + j->past->prompt_ns;
    if (e->kind == HISTORY_SET && e->process == get->process &&
        e->start_ns > after_io_ns(j, get, get->start_ns) && waited_until_ns(j, get) > by_ns &&
        !held_up(j, get, e->start_ns, by_ns) && kept_fresh(j, e, e->end_ns, by_ns))
        convict(j, 4, "a get went on waiting after its process had set the key", get, e);
    uint64_t due_ns = before_io_ns(j, get, get->end_ns);
    if (get->status == XFETCH_TIMEOUT && !held_up(j, get, due_ns, get->end_ns) &&
        kept_fresh(j, e, due_ns, get->end_ns))
        convict(j, 4, "a get timed out while its key had a fresh value", get, e);
}

/* ---- A process does not wait for ever for its turn ---- */

/* Whether any process that polled for the key then must have met this recompute's lease. */
static bool held_in_view(const judge *j, const event *e) {
    uint64_t from_ns = claimed_ns(j, e), to_ns = e->job.start_ns + j->past->prompt_ns;
    return or_never(e->job.end_ns) > to_ns && takeover_ns(e, from_ns) > to_ns &&
           !key_disturbed(j, e, NULL, from_ns, to_ns) && !may_be_marked(j, e) &&
           !may_be_impatient(j, e);
}

/* Otherwise another call may have done the polling, and begun its count later. */
static bool polled_alone(const judge *j, const event *get, uint64_t to_ns) {
    for (const event *e = j->past->events; e < j->past->events + j->past->count; e++)
        if (e != get && e->kind < HISTORY_SET && e->process == get->process && e->key == get->key &&
            e->start_ns <= get->start_ns + j->past->io_ns && settled_ns(j, e) >= get->start_ns)
            return false;
    return !j->past->max_recomputes && !j->past->max_shared_recomputes &&
           !happened(j, WRITES, get->process, get->key, get->start_ns, to_ns);
}

static void check_turn_taken(judge *j, const event *get, const event *e) {
    uint64_t by_ns = e->job.start_ns + j->past->prompt_ns;
    if (!j->past->names_holders || !rivals(j, e, get) || waited_until_ns(j, get) <= by_ns ||
        claimed_ns(j, e) < impatient_ns(get) + j->past->prompt_ns || !held_in_view(j, e) ||
        happened(j, FAULTS, HISTORY_ALL, HISTORY_ALL, get->start_ns, by_ns) ||
        !polled_alone(j, get, by_ns))
        return;
    unsigned holders = 0;
    EACH_DEED (earlier, j) {
        if (!rivals(j, earlier, get) || earlier->job.start_ns < get->start_ns ||
            earlier->job.start_ns > e->job.start_ns)
            continue;
        if (earlier->process == get->process)
            return;
        holders += held_in_view(j, earlier);
    }
    if (holders >= 3)
        convict(j, 4, "a process went on polling while the lease kept changing hands", get, e);
}

void check_wait(judge *j, const event *call) {
    uint64_t end_ns = or_death(j, call->end_ns, call->process);
    uint64_t waited_ns = waited_until_ns(j, call);
    bool lone = !call->queued && !call->batch && !call->tag;
    if (end_ns == NEVER)
        convict(j, 4, "a call never returned", call, NULL);
    else if (stranded_ns(j, call, end_ns) < end_ns)
        convict(j, 4, "a call went on waiting when nobody had the right to its key", call, NULL);
    else if (lone &&
             waited_ns > after_ms(call->start_ns, call->policy.wait_ms) + j->past->prompt_ns &&
             !held_up(j, call, call->start_ns, waited_ns))
        convict(j, 4, "a call waited past its wait_ms", call, NULL);

    bool slow = waited_ns > call->start_ns + j->past->prompt_ns || call->status == XFETCH_TIMEOUT;
    if (call->kind != HISTORY_GET || !lone || !slow)
        return;
    EACH_DEED (e, j) {
        check_result_taken(j, call, e);
        check_value_taken(j, call, e);
        check_turn_taken(j, call, e);
    }
}

/* Promises 1 to 6 and their documented limits, as questions about a history. It shares no code with
 * the engine, and sees no token: where one may have been revoked or lost, it allows for that. */
#include "simulation/history.h"

#include <stdlib.h>

#define NEVER ((uint64_t)INT64_MAX)
#define MS ((uint64_t)1000000)

#define BIT(kind) (1u << (kind))
#define WRITES (BIT(HISTORY_SET) | BIT(HISTORY_INVALIDATE) | BIT(HISTORY_EXPIRE))
#define HOLD_UPS (BIT(HISTORY_DELAY) | BIT(HISTORY_OUTAGE))
#define FAULTS (HOLD_UPS | BIT(HISTORY_KILL) | BIT(HISTORY_LOSS))

typedef history_event event;

typedef struct judge {
    const history *past;
    const event **deeds; /* what others can notice: jobs, writes and faults; then NULL */
    history_verdict verdict;
} judge;

static void convict(judge *j, int promise, const char *reason, const event *e, const event *other) {
    if (!j->verdict.promise)
        j->verdict = (history_verdict){promise, reason, e, other};
}

/* ---- Times ---- */

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static uint64_t most(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static uint64_t after_ms(uint64_t time_ns, uint64_t ms) {
    return ms > NEVER / MS ? NEVER : least(time_ns + ms * MS, NEVER);
}

static uint64_t or_never(uint64_t end_ns) {
    return end_ns ? end_ns : NEVER;
}

/* When something of this process ended, or else when the process did. */
static uint64_t or_death(const judge *j, uint64_t end_ns, uint32_t process) {
    for (const event **e = j->deeds; !end_ns && *e; e++)
        if ((*e)->kind == HISTORY_KILL && (*e)->process == process)
            return or_never((*e)->end_ns);
    return or_never(end_ns);
}

/* ---- Looking things up ---- */

static bool matches(uint32_t a, uint32_t b) {
    return a == b || a == HISTORY_ALL || b == HISTORY_ALL;
}

static bool overlaps(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns) {
    return e->start_ns <= to_ns && or_death(j, e->end_ns, e->process) >= from_ns;
}

static bool happened(const judge *j, unsigned kinds, uint32_t process, uint32_t key,
                     uint64_t from_ns, uint64_t to_ns) {
    for (const event **e = j->deeds; *e; e++)
        if (BIT((*e)->kind) & kinds && matches((*e)->process, process) && matches((*e)->key, key) &&
            overlaps(j, *e, from_ns, to_ns))
            return true;
    return false;
}

static bool held_up(const judge *j, const event *call, uint64_t from_ns, uint64_t to_ns) {
    return happened(j, HOLD_UPS, call->process, HISTORY_ALL, from_ns, to_ns);
}

/* How long before `time_ns` a call may have begun the round trips that had ended by then. */
static uint64_t before_io_ns(const judge *j, const event *call, uint64_t time_ns) {
    uint64_t io_ns = j->past->io_ns, from_ns = time_ns - least(io_ns, time_ns);
    for (uint64_t last_ns = NEVER; from_ns < last_ns;) {
        last_ns = from_ns;
        for (const event **e = j->deeds; *e; e++)
            if ((*e)->kind == HISTORY_DELAY && (*e)->process == call->process &&
                overlaps(j, *e, from_ns, time_ns))
                from_ns = least(from_ns, (*e)->start_ns - io_ns);
    }
    return io_ns ? most(from_ns, call->start_ns) : call->start_ns;
}

/* The earliest that a recompute can have asked for its token. */
static uint64_t claimed_ns(const judge *j, const event *call) {
    return before_io_ns(j, call, call->job.start_ns);
}

/* The latest that a call can have committed its job or its write. */
static uint64_t settled_ns(const judge *j, const event *call) {
    bool outlived =
        call->kind == HISTORY_BACKGROUND || call->job.end_ns > call->end_ns || call->cancelled;
    uint64_t io_ns = j->past->io_ns, until_ns = call->job.end_ns + io_ns;
    if (!io_ns || !call->job.end_ns)
        return or_death(j, call->job.start_ns && outlived ? 0 : call->end_ns, call->process);
    for (uint64_t last_ns = 0; until_ns > last_ns;) {
        last_ns = until_ns;
        for (const event **e = j->deeds; *e; e++)
            if ((*e)->kind == HISTORY_DELAY && (*e)->process == call->process &&
                overlaps(j, *e, call->job.end_ns, until_ns))
                until_ns = most(until_ns, (*e)->end_ns + io_ns);
    }
    return outlived ? until_ns : least(until_ns, or_never(call->end_ns));
}

/* The keys of a batch follow one another in the history. */
static const event *first_key(const judge *j, const event *call) {
    while (call->batch && call > j->past->events && call[-1].batch == call->batch)
        call--;
    return call;
}

static const event *next_key(const judge *j, const event *key) {
    bool more = key->batch && key + 1 < j->past->events + j->past->count;
    return more && key[1].batch == key->batch ? key + 1 : NULL;
}

static bool recomputed(const event *e) {
    return e->job.version && e->kind != HISTORY_SET;
}

static bool locks(const event *call) {
    return call->kind != HISTORY_GET || call->policy.strategy & (XFETCH_LOCK | XFETCH_STALE);
}

static bool begun_unreachable(const judge *j, const event *call) {
    return j->past->leases && happened(j, BIT(HISTORY_OUTAGE), call->process, call->key,
                                       claimed_ns(j, call), call->job.start_ns);
}

static bool surely_unfenced(const judge *j, const event *call) {
    for (const event **e = j->deeds; *e; e++)
        if ((*e)->total && (*e)->process == call->process && (*e)->start_ns < claimed_ns(j, call) &&
            (*e)->end_ns > call->job.start_ns)
            return j->past->leases;
    return false;
}

/* Whether two calls' recomputes take turns at all. */
static bool rivals(const judge *j, const event *a, const event *b) {
    return recomputed(a) && a->key == b->key && locks(a) && locks(b) &&
           (j->past->leases || a->process == b->process);
}

/* ---- Promises 1, 5 and 6: how one recompute follows another ---- */

static bool overran(const judge *j, const event *call, uint64_t by_ns) {
    return least(settled_ns(j, call), by_ns) + j->past->slack_ns >=
           after_ms(claimed_ns(j, call), call->policy.recompute_ms);
}

/* Whether either flight may have ended early, as far as their own process goes. */
static bool revoked_locally(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = least(claimed_ns(j, a), claimed_ns(j, b)), to_ns = b->job.start_ns;
    return overran(j, a, to_ns) || overran(j, b, to_ns) ||
           happened(j, WRITES, a->process, a->key, from_ns, to_ns);
}

/* Whether anything at all may have cost either its token, or replaced what the first left. */
static bool disturbed(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = least(claimed_ns(j, a), claimed_ns(j, b)), to_ns = b->job.start_ns;
    for (const event **e = j->deeds; *e; e++)
        if (recomputed(*e) && (*e)->key == b->key && !rivals(j, *e, b) && (*e)->start_ns <= to_ns &&
            settled_ns(j, *e) >= from_ns)
            return true;
    return revoked_locally(j, a, b) ||
           happened(j, WRITES | BIT(HISTORY_LOSS), HISTORY_ALL, a->key, from_ns, to_ns) ||
           happened(j, FAULTS, a->process, a->key, from_ns, to_ns) ||
           happened(j, FAULTS, b->process, a->key, from_ns, to_ns);
}

static void check_overlap(judge *j, const event *a, const event *b) {
    if (a->process == b->process && !revoked_locally(j, a, b))
        convict(j, begun_unreachable(j, b) ? 6 : 1, "one process ran two recomputes at once", b, a);
    else if (!disturbed(j, a, b))
        convict(j, 1, "two processes ran a recompute at once", b, a);
}

/* A batch lets go of the keys that it is waiting for while it runs its callback for the others. */
static bool was_busy(const judge *j, const event *call, uint64_t by_ns) {
    for (const event *key = first_key(j, call); key; key = next_key(j, key))
        if (key != call && recomputed(key) && key->job.start_ns < by_ns)
            return true;
    return false;
}

/* Whether the get `b` had ample time to join the flight of `a`, and was owed its outcome. */
static bool owed_outcome(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = most(a->job.start_ns, b->start_ns);
    if (b->kind != HISTORY_GET || a->process != b->process || was_busy(j, b, settled_ns(j, a)) ||
        from_ns + j->past->prompt_ns >= a->job.end_ns || revoked_locally(j, a, b) ||
        happened(j, WRITES, b->process, b->key, b->start_ns, from_ns) || /* on an older flight */
        happened(j, BIT(HISTORY_DELAY), b->process, HISTORY_ALL, from_ns, a->job.end_ns))
        return false;
    /* A refused commit vouches for less, and sends the later waiters back to the start. */
    return a->job.outcome == HISTORY_FAILURE || surely_unfenced(j, a) || !disturbed(j, a, b);
}

static void check_succession(judge *j, const event *a, const event *b) {
    bool failed = a->job.outcome == HISTORY_FAILURE;
    if (a->job.outcome == HISTORY_UNFINISHED)
        return;
    if (owed_outcome(j, a, b))
        convict(j, failed ? 5 : 6, "a waiter recomputed in place of sharing the outcome", b, a);

    uint64_t start_ns = b->job.start_ns + j->past->slack_ns;
    uint64_t fresh_ms = (uint64_t)((double)a->job.ttl_ms * (1 - a->policy.jitter));
    bool on_purpose =
        b->kind == HISTORY_REFRESH || b->job.previous == (a->job.not_found ? 0 : a->job.version);
    if (failed && start_ns < after_ms(a->job.end_ns, a->policy.backoff_ms) && !disturbed(j, a, b))
        convict(j, 5, "a key was recomputed during its backoff", b, a);
    if (!failed && !on_purpose && !a->job.too_large &&
        start_ns < after_ms(a->job.end_ns, fresh_ms) && !disturbed(j, a, b))
        convict(j, 1, "a recompute repeated one whose result was fresh", b, a);
}

static bool takes_permit(const event *call) {
    return !call->nested && !call->job.joint;
}

static void check_recompute(judge *j, const event *b) {
    const event *last = NULL;
    unsigned running = takes_permit(b);
    for (const event **e = j->deeds; *e; e++) {
        const event *a = *e;
        if (!recomputed(a) || a->job.start_ns >= b->job.start_ns)
            continue;
        bool at_once = or_death(j, a->job.end_ns, a->process) > b->job.start_ns;
        running += at_once && a->process == b->process && takes_permit(a);
        if (!rivals(j, a, b))
            continue;
        if (at_once)
            check_overlap(j, a, b);
        else if (!last || a->job.start_ns > last->job.start_ns)
            last = a;
    }
    if (last)
        check_succession(j, last, b);
    if (j->past->max_recomputes && running > j->past->max_recomputes)
        convict(j, 6, "more than max_recomputes ran at once", b, NULL);
}

/* ---- Promises 2 and 3: which value a get may return ---- */

/* Whether promise 2 covers a write and what `maker` made. It stops at the process boundary where
 * nothing fences a store: that of a recompute, or the rewrite by which a plain backend expires. */
static bool supersedes(const judge *j, const event *write, const event *maker) {
    bool maker_done = settled_ns(j, maker) < write->start_ns;
    if (maker->kind == HISTORY_SET ? !maker_done : maker->job.start_ns >= write->start_ns)
        return false;
    for (const event **e = j->deeds; !j->past->leases && *e; e++)
        if ((*e)->kind == HISTORY_EXPIRE && (*e)->key == write->key &&
            (*e)->process != write->process && overlaps(j, *e, write->start_ns, write->end_ns))
            return false;
    return maker_done || maker->process == write->process ||
           (j->past->leases && locks(maker) && !begun_unreachable(j, maker));
}

static uint64_t window_ms(const xfetch_policy *policy, uint64_t ttl_ms) {
    uint64_t stale_ms = policy->stale_ms == XFETCH_AUTO ? ttl_ms : policy->stale_ms;
    return most(policy->strategy & XFETCH_STALE ? stale_ms : 0, policy->stale_if_error_ms);
}

static uint64_t latest_expiry_ns(const judge *j, const event *maker) {
    uint64_t end_ns = settled_ns(j, maker);
    bool prompt =
        recomputed(maker) && !happened(j, BIT(HISTORY_DELAY), maker->process, HISTORY_ALL,
                                       maker->job.end_ns, maker->job.end_ns + j->past->slack_ns);
    return after_ms(prompt ? maker->job.end_ns : end_ns, maker->job.ttl_ms);
}

static void check_age(judge *j, const event *get, const event *maker, uint64_t expiry_ns) {
    const history_job *job = &maker->job;
    if (get->source != XFETCH_FROM_STALE) {
        bool shared = get->process == maker->process && get->start_ns < settled_ns(j, maker) &&
                      get->source != XFETCH_FROM_CACHE;
        if (!shared && get->start_ns > expiry_ns + j->past->slack_ns)
            convict(j, 3, "a value past its TTL was served as fresh", get, maker);
        return;
    }
    uint64_t stale_ms =
        least(window_ms(&get->policy, job->ttl_ms), window_ms(&maker->policy, job->ttl_ms));
    stale_ms = job->capped ? least(stale_ms, job->max_stale_ms) : stale_ms;
    uint64_t judged_ns = get->batch ? get->start_ns : before_io_ns(j, get, get->end_ns);
    if (judged_ns > after_ms(expiry_ns, stale_ms) + j->past->slack_ns)
        convict(j, 3, "a value was served past its stale window", get, maker);
}

static void check_maker(judge *j, const event *get, const event *maker) {
    uint64_t expiry_ns = latest_expiry_ns(j, maker);
    for (const event **e = j->deeds; *e; e++) {
        const event *write = *e;
        if (!(BIT(write->kind) & WRITES) || write->key != get->key || write->status != XFETCH_OK ||
            or_never(write->end_ns) >= get->start_ns || !supersedes(j, write, maker))
            continue;
        if (write->kind != HISTORY_EXPIRE || get->source != XFETCH_FROM_STALE)
            convict(j, 2, "a get returned a value from before a write that had ended", get, write);
        expiry_ns = least(expiry_ns, write->end_ns);
    }
    check_age(j, get, maker, expiry_ns);
}

static bool could_have_made(const event *maker, const event *get) {
    if (maker->key != get->key || maker->start_ns > get->end_ns ||
        (maker->kind != HISTORY_SET && maker->job.outcome != HISTORY_RESULT))
        return false;
    return get->version ? maker->job.version == get->version
                        : maker->job.not_found && maker->job.end_ns < get->end_ns;
}

/* Not-found has no bytes to carry a version, so any one recompute that gave it may account for it.
 */
static void check_value(judge *j, const event *get) {
    judge trial = *j;
    convict(&trial, 2, "a get returned a value that nobody had made for its key", get, NULL);
    for (const event **e = j->deeds; *e && trial.verdict.promise; e++)
        if (could_have_made(*e, get)) {
            trial = *j;
            check_maker(&trial, get, *e);
        }
    j->verdict = trial.verdict;
}

/* A refresh is how a user says that the origin has changed, so nothing older may answer it. */
static void check_refresh(judge *j, const event *refresh) {
    if (refresh->status != XFETCH_OK || refresh->queued)
        return;
    for (const event **e = j->deeds; *e; e++)
        if ((*e)->key == refresh->key && (*e)->job.outcome == HISTORY_RESULT &&
            (*e)->job.start_ns >= refresh->start_ns && (*e)->job.end_ns <= refresh->end_ns)
            return;
    convict(j, 2, "a refresh succeeded with no recompute that began after it", refresh, NULL);
}

/* ---- Promise 4: how long a call may take, and why it may fail ---- */

/* Rule 3: whether a write had taken the key from `holder` by the time that `call` began. */
static bool freed_for(const judge *j, const event *call, const event *holder) {
    for (const event **e = j->deeds; *e; e++)
        if (BIT((*e)->kind) & WRITES && (*e)->key == call->key && (*e)->status == XFETCH_OK &&
            (*e)->start_ns > holder->job.start_ns && or_never((*e)->end_ns) < call->start_ns &&
            (holder->process != call->process || (*e)->process == call->process))
            return true;
    return false;
}

/* Unreachable never means held: a lease that an outage has stranded is met only afterwards. */
static uint64_t reason_from_ns(const event *call, const event *e) {
    if (e->total && matches(e->process, call->process))
        return or_never(e->end_ns);
    return most(e->start_ns, e->job.start_ns);
}

/* Until when a fault or a recompute gives `call` a reason to wait; or 0. */
static uint64_t reason_until_ns(const judge *j, const event *call, const event *e) {
    bool near = matches(e->process, call->process);
    if (BIT(e->kind) & (HOLD_UPS | BIT(HISTORY_KILL)) &&
        (near || matches(e->key, call->key) || e->kind == HISTORY_DELAY))
        return least(or_never(e->end_ns) + j->past->takeover_ns, NEVER);
    if (!recomputed(e))
        return 0;
    uint64_t end_ns = or_death(j, e->job.end_ns, e->process);
    if (e == call || (e->batch && e->batch == call->batch) ||
        (near && (j->past->max_recomputes || (call->queued && e->job.on_worker))))
        return end_ns;
    if (!rivals(j, e, call) || freed_for(j, call, e))
        return 0;
    return least(end_ns, after_ms(e->job.start_ns, e->policy.recompute_ms));
}

/* The moment at which a call had been left waiting on nothing for too long. */
static uint64_t stranded_ns(const judge *j, const event *call, uint64_t end_ns) {
    uint64_t until_ns = call->start_ns, before_ns = 0;
    while (until_ns > before_ns && until_ns + j->past->prompt_ns < end_ns) {
        before_ns = until_ns;
        for (const event **e = j->deeds; *e; e++)
            if (reason_from_ns(call, *e) <= until_ns + j->past->prompt_ns)
                for (const event *key = first_key(j, call); key; key = next_key(j, key))
                    until_ns = most(until_ns, reason_until_ns(j, key, *e));
    }
    return until_ns + j->past->prompt_ns;
}

static void check_wait(judge *j, const event *call) {
    uint64_t end_ns = or_death(j, call->end_ns, call->process);
    uint64_t waited_ns = recomputed(call) ? least(call->job.start_ns, end_ns) : end_ns;
    if (end_ns == NEVER)
        convict(j, 4, "a call never returned", call, NULL);
    else if (stranded_ns(j, call, end_ns) < end_ns)
        convict(j, 4, "a call went on waiting when nobody had the right to its key", call, NULL);
    else if (!call->queued && !call->batch &&
             waited_ns > after_ms(call->start_ns, call->policy.wait_ms) + j->past->prompt_ns &&
             !held_up(j, call, call->start_ns, waited_ns))
        convict(j, 4, "a call waited past its wait_ms", call, NULL);
}

static bool failed_so(const judge *j, const event *get) {
    for (const event **e = j->deeds; *e; e++)
        if ((*e)->job.outcome == HISTORY_FAILURE && (*e)->key == get->key &&
            (*e)->job.error == get->error && (*e)->job.end_ns <= get->end_ns)
            return true;
    return false;
}

static void check_status(judge *j, const event *get) {
    xfetch_status status = get->status;
    bool had_time = get->end_ns < after_ms(get->start_ns, get->policy.wait_ms);
    if ((status == XFETCH_TIMEOUT && had_time) || (status == XFETCH_BUSY && get->policy.wait_ms) ||
        ((status == XFETCH_CANCELLED || status == XFETCH_CLOSED) && !get->cancelled) ||
        (status == XFETCH_CYCLE && !get->nested))
        convict(j, 4, "a get gave up for a reason that was not its own", get, NULL);
    if (status == XFETCH_RECOMPUTE_FAILED && !failed_so(j, get))
        convict(j, 5, "a get reported a failure that its key never had", get, NULL);
    if (status == XFETCH_BACKEND_FAILED)
        convict(j, 6, "a get failed with its backend", get, NULL);
    if (get->job.outcome == HISTORY_RESULT && !get->cancelled && get->version != get->job.version &&
        !get->job.not_found)
        convict(j, 6, "a get did not return the result of its own recompute", get, NULL);
}

static void check_call(judge *j, const event *call) {
    if (recomputed(call))
        check_recompute(j, call);
    if (call->kind == HISTORY_GET && call->end_ns) {
        check_status(j, call);
    }
    if (call->kind <= HISTORY_PEEK && call->source != XFETCH_FROM_NONE)
        check_value(j, call);
    if (call->kind == HISTORY_REFRESH && call->end_ns)
        check_refresh(j, call);
    if (call->kind != HISTORY_BACKGROUND)
        check_wait(j, call);
}

history_verdict history_check(const history *past) {
    judge j = {.past = past, .deeds = calloc(past->count + 1, sizeof(const event *))};
    if (!j.deeds)
        abort();
    const event *end = past->events + past->count, **deed = j.deeds;
    for (const event *e = past->events; e < end; e++)
        if (e->job.version || e->kind >= HISTORY_SET)
            *deed++ = e;
    for (const event *e = past->events; e < end && !j.verdict.promise; e++)
        if (e->kind < HISTORY_KILL)
            check_call(&j, e);
    free(j.deeds);
    return j.verdict;
}

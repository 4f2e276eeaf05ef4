/* Promises 1, 5 and 6: when a recompute may begin, given those that began before it. Here `b` is
 * the one that is judged, and `a` an earlier one. */
#include "simulation/checker/judge.h"

enum {
    SHORTEST_LEASE_MS = 2000, /* unless the recompute has less time than that */
    RENEWALS_PER_LEASE = 4,
    PLACE_PASSED_ON_MS = 100
};

static uint64_t first_claim_ns(const judge *j, const event *a, const event *b) {
    return least(claimed_ns(j, a), claimed_ns(j, b));
}

static bool running_at(const judge *j, const event *e, uint64_t time_ns) {
    return recomputed(e) && e->job.start_ns <= time_ns &&
           or_death(j, e->job.end_ns, e->process) > time_ns;
}

static bool may_be_taken_over(const judge *j, const event *call, uint64_t by_ns) {
    return least(settled_ns(j, call), by_ns) + j->past->slack_ns >=
           takeover_ns(call, claimed_ns(j, call));
}

/* Whether a write or a fault may have cost either its token, or replaced what the first left. */
static bool disturbed(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = first_claim_ns(j, a, b), to_ns = b->job.start_ns;
    return key_disturbed(j, b, NULL, from_ns, to_ns) ||
           happened(j, FAULTS, a->process, a->key, from_ns, to_ns) ||
           happened(j, FAULTS, b->process, a->key, from_ns, to_ns);
}

static uint64_t first_renewal_ns(const judge *j, const event *call) {
    return claimed_ns(j, call) +
           least(SHORTEST_LEASE_MS * MS, takeover_ns(call, 0)) / RENEWALS_PER_LEASE;
}

static bool may_have_renewed(const judge *j, const event *call, uint64_t by_ns) {
    return j->past->leases && by_ns >= first_renewal_ns(j, call) && !surely_unfenced(j, call);
}

static bool stalled_past_renewal(const judge *j, const event *call) {
    return may_have_renewed(j, call, call->job.start_ns) &&
           happened(j, HOLD_UPS, call->process, call->key, claimed_ns(j, call), call->job.start_ns);
}

/* Whether either flight may have ended early, as far as their own process goes. It hears of other
 * processes' writes only when a renewal finds the lease gone. That may be the lease of `b`, if its
 * thread stalled just before its callback. */
static bool may_be_revoked(const judge *j, const event *a, const event *b) {
    uint64_t to_ns = b->job.start_ns;
    return may_be_taken_over(j, a, to_ns) || may_be_taken_over(j, b, to_ns) ||
           happened(j, WRITES, a->process, a->key, first_claim_ns(j, a, b), to_ns) ||
           ((may_have_renewed(j, a, to_ns) || stalled_past_renewal(j, b)) && disturbed(j, a, b));
}

static bool may_be_leaseless(const judge *j, const event *call) {
    return may_be_marked(j, call) || may_be_impatient(j, call);
}

/* ---- Two at once ---- */

static void check_overlap(judge *j, const event *a, const event *b) {
    if (may_be_revoked(j, a, b))
        return;
    if (a->process == b->process)
        convict(j, may_be_unfenced(j, b) ? 6 : 1, "one process ran two recomputes at once", b, a);
    else if (!disturbed(j, a, b) && !may_be_leaseless(j, a) && !may_be_leaseless(j, b))
        convict(j, 1, "two processes ran a recompute at once", b, a);
}

/* `b` takes over from `a`, which itself took over from one that has failed since. */
static void check_second_takeover(judge *j, const event *a, const event *b) {
    uint64_t due_ns = takeover_ns(a, claimed_ns(j, a));
    if (a->process != b->process || b->kind != HISTORY_GET || b->batch ||
        after_io_ns(j, b, b->start_ns) >= due_ns ||
        b->job.start_ns > takeover_ns(a, a->job.start_ns) + j->past->prompt_ns)
        return;
    EACH_DEED (e, j)
        if (rivals(j, e, b) && e->process == b->process && e->job.outcome == HISTORY_FAILURE &&
            first_backoff_ms(e) > 0 && takeover_ns(e, claimed_ns(j, e)) <= a->job.start_ns &&
            e->job.end_ns > a->job.start_ns && settled_ns(j, e) < due_ns && !disturbed(j, e, b))
            convict(j, 5, "a waiter took over again from an origin that was failing late", b, e);
}

/* ---- One after another ---- */

/* A batch lets go of the keys that it is waiting for while it runs its callback for the others. */
static bool was_busy(const judge *j, const event *call, uint64_t by_ns) {
    EACH_KEY (key, j, call)
        if (key != call && recomputed(key) && key->job.start_ns < by_ns)
            return true;
    return false;
}

/* A get stays with a flight that has lost its token, if the result will be good for it. */
static bool may_be_on_older_flight(const judge *j, const event *a, const event *b) {
    EACH_DEED (e, j)
        if (rivals(j, e, b) && e->process == b->process && e->job.start_ns > b->start_ns &&
            e->job.start_ns < a->job.start_ns && settled_ns(j, e) >= a->job.start_ns &&
            takeover_ns(e, e->job.start_ns) >= a->job.start_ns)
            return true;
    return happened(j, WRITES, b->process, b->key, b->start_ns, most(a->job.start_ns, b->start_ns));
}

/* Whether the get `b` had ample time to join the flight of `a`, and was owed its outcome. */
static bool owed_outcome(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = most(a->job.start_ns, b->start_ns);
    if (b->kind != HISTORY_GET || a->process != b->process || was_busy(j, b, settled_ns(j, a)) ||
        after_io_ns(j, b, from_ns) >= a->job.end_ns || may_be_revoked(j, a, b) ||
        may_be_on_older_flight(j, a, b))
        return false;
    if (a->job.outcome == HISTORY_FAILURE || after_io_ns(j, b, b->start_ns) < claimed_ns(j, a))
        return true;
    /* A result that was not committed vouches for less, and sends later waiters back to the start.
     */
    return !may_be_late(j, a) && !may_have_tags(a) &&
           (surely_unfenced(j, a) ||
            (!disturbed(j, a, b) && !may_be_impatient(j, a) && !may_be_marked(j, a)));
}

static bool another_ran(const judge *j, const event *a, const event *b) {
    EACH_DEED (e, j)
        if (e != a && e != b && e->key == a->key &&
            ran_during(j, e, claimed_ns(j, a), b->job.start_ns))
            return true;
    return false;
}

/* A recompute whose acquire was crossed by a write keeps its token, and yet later callers do not
 * join it. If it succeeds while they run or later, the key is no longer failing. */
static bool may_have_recovered(const judge *j, const event *a, const event *b) {
    EACH_DEED (e, j)
        if (rivals(j, e, b) && e->job.outcome == HISTORY_RESULT && !surely_late(j, e) &&
            e->job.end_ns < b->job.start_ns && settled_ns(j, e) > claimed_ns(j, a) &&
            happened(j, WRITES, e->process, e->key, claimed_ns(j, e), e->job.start_ns))
            return true;
    return false;
}

static void check_backoff(judge *j, const event *a, const event *b) {
    if (b->job.start_ns + j->past->slack_ns >= after_ms(a->job.end_ns, first_backoff_ms(a)))
        return;
    /* In an outage a process keeps its own backoffs. */
    bool kept_here = a->process == b->process && surely_unfenced(j, a) && surely_unfenced(j, b) &&
                     !key_disturbed(j, b, NULL, first_claim_ns(j, a, b), b->job.start_ns);
    if ((disturbed(j, a, b) && !kept_here) || may_be_leaseless(j, b) || may_have_recovered(j, a, b))
        return;
    /* A recompute that has no token by its end records its failure only if nobody has the key. */
    bool tokenless = may_be_taken_over(j, a, NEVER) || may_be_leaseless(j, a);
    if (!tokenless ||
        (settled_ns(j, a) < claimed_ns(j, b) && !another_ran(j, a, b) && !may_be_borrowed(j, a)))
        convict(j, 5, "a key was recomputed during its backoff", b, a);
}

/* Whether the process of `b` surely still had the result of `a`, from an outage that went on. */
static bool surely_kept(const judge *j, const event *a, const event *b) {
    uint64_t from_ns = first_claim_ns(j, a, b), to_ns = b->job.start_ns;
    uint64_t kept_ms =
        least(j->past->outage_ms, a->job.ttl_ms / (a->policy.jitter > 0 ? NEVER : 1));
    if (a->process != b->process || b->kind != HISTORY_GET || b->direct || b->nested ||
        unstorable(a) || may_be_late(j, a) || may_have_tags(a) ||
        to_ns + j->past->slack_ns >= after_ms(a->job.end_ns, kept_ms) ||
        key_disturbed(j, b, NULL, from_ns, to_ns))
        return false;
    /* A reply from before the outage that arrives during it looks like the server's return. */
    uint64_t reply_ns = most(j->past->io_ns, j->past->slack_ns);
    EACH_DEED (e, j)
        if (e->total && e->process == a->process && e->end_ns > to_ns &&
            after_clear_ns(j, BIT(HISTORY_DELAY), a->process, e->start_ns, reply_ns) < from_ns)
            return !another_ran(j, a, b);
    return false;
}

static void check_repeat(judge *j, const event *a, const event *b) {
    bool refreshes = b->kind != HISTORY_GET || b->policy.strategy & XFETCH_EARLY;
    if (b->kind == HISTORY_REFRESH || (refreshes && b->job.previous == shown_version(a)) ||
        may_be_too_old(j, b, a))
        return;
    if (surely_fresh(j, a, b->job.start_ns) && !disturbed(j, a, b) && !another_ran(j, a, b) &&
        !may_be_taken_over(j, b, b->job.start_ns) && !may_be_leaseless(j, b))
        convict(j, 1, "a recompute repeated one whose result was fresh", b, a);
    if (surely_kept(j, a, b))
        convict(j, 6, "a recompute in an outage repeated one within outage_ms", b, a);
}

static void check_keeping(judge *j, const event *a, const event *b) {
    if (a->policy.keep_ms > 0 && b->job.previous == 0 && !a->job.not_found &&
        settled_ns(j, a) < b->start_ns &&
        b->job.start_ns + j->past->slack_ns < after_ms(earliest_expiry_ns(a), a->policy.keep_ms) &&
        surely_stored(j, a, b->job.start_ns) && !disturbed(j, a, b) && !another_ran(j, a, b) &&
        !happened(j, FAULTS, b->process, HISTORY_ALL, b->start_ns, b->job.start_ns) &&
        !may_be_leaseless(j, b) && !j->past->near_ms)
        convict(j, 3, "a value was gone before its keep_ms had ended", b, a);
}

static void check_succession(judge *j, const event *a, const event *b) {
    bool failed = a->job.outcome == HISTORY_FAILURE;
    if (a->job.outcome == HISTORY_UNFINISHED)
        return;
    if (owed_outcome(j, a, b))
        convict(j, failed ? 5 : 6, "a waiter recomputed in place of sharing the outcome", b, a);
    if (failed) {
        check_backoff(j, a, b);
    } else {
        check_repeat(j, a, b);
        check_keeping(j, a, b);
    }
}

/* ---- Limits ---- */

static bool takes_permit(const event *call) {
    return !call->nested && !call->job.joint;
}

static void check_limits(judge *j, const event *b) {
    unsigned permits = 0, workers = 0;
    EACH_DEED (e, j) {
        if (e->process != b->process || !running_at(j, e, b->job.start_ns))
            continue;
        permits += takes_permit(e) && e->origin == b->origin;
        workers += e->job.on_worker && e->key == b->key;
    }
    if (j->past->max_recomputes && permits > j->past->max_recomputes)
        convict(j, 6, "more than max_recomputes ran at once", b, NULL);
    if (workers > most(1, j->past->workers / 2))
        convict(j, 4, "one key took more than half of the workers", b, NULL);
}

/* A place under the fleet's limit is a lease, and is lost in the same ways. A process may pass one
 * on for a moment after it took it. */
static bool surely_has_place(const judge *j, const event *e, uint64_t time_ns) {
    uint64_t from_ns = claimed_ns(j, e) - least(claimed_ns(j, e), PLACE_PASSED_ON_MS * MS);
    return takes_permit(e) && running_at(j, e, time_ns) && !may_be_taken_over(j, e, time_ns) &&
           !happened(j, HOLD_UPS, e->process, HISTORY_ALL, from_ns, time_ns) &&
           !own_keys_may_be_lost(j, from_ns, time_ns);
}

static void check_fleet_limit(judge *j, const event *b) {
    unsigned places = 0;
    EACH_DEED (e, j)
        places +=
            recomputed(e) && e->origin == b->origin && surely_has_place(j, e, b->job.start_ns);
    if (places > j->past->max_shared_recomputes)
        convict(j, 6, "more than max_shared_recomputes ran at once", b, NULL);
}

void check_recompute(judge *j, const event *call) {
    const event *last = NULL;
    EACH_DEED (e, j) {
        if (!rivals(j, e, call) || e->job.start_ns >= call->job.start_ns)
            continue;
        if (running_at(j, e, call->job.start_ns)) {
            check_overlap(j, e, call);
            check_second_takeover(j, e, call);
        } else if (!last || e->job.start_ns > last->job.start_ns) {
            last = e;
        }
    }
    if (last)
        check_succession(j, last, call);
    if (call->kind == HISTORY_GET && detaches(call) && j->past->workers > 0)
        convict(j, 4, "a get with XFETCH_DETACH ran its own callback", call, NULL);
    check_limits(j, call);
    if (j->past->max_shared_recomputes)
        check_fleet_limit(j, call);
}

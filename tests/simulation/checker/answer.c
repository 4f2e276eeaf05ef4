/* Promises 2, 3 and 5: which value or failure a call may return. */
#include "simulation/checker/judge.h"

static bool outlasted_outage_ms(const judge *j, const event *get, const event *maker) {
    return get->start_ns > after_ms(settled_ns(j, maker), j->past->outage_ms) &&
           !clock_stepped(j, maker->start_ns, get->end_ns);
}

/* ---- Writes ---- */

/* A backend without leases expires by writing the record again, over any write in between. Only
 * the same process's writes wait for that, and a final failure chooses what to remove before. */
static bool may_be_undone(const judge *j, const event *write, const event *maker) {
    EACH_DEED (e, j)
        if (!j->past->leases && e->kind == HISTORY_EXPIRE && e->key == maker->key &&
            (e->process != write->process || write->job.final) &&
            e->start_ns <= settled_ns(j, write) && settled_ns(j, e) >= write->start_ns)
            return true;
    return false;
}

/* Whether promise 2 covers a write and what `maker` made. It stops at the process boundary where
 * nothing fences the store. */
static bool supersedes(const judge *j, const event *write, const event *maker) {
    bool maker_done = settled_ns(j, maker) < write->start_ns;
    if (!matches(write->key, maker->key) || may_be_undone(j, write, maker) ||
        (maker->kind == HISTORY_SET ? !maker_done : maker->job.start_ns >= write->start_ns))
        return false;
    return maker_done || maker->process == write->process ||
           (j->past->leases && locks(maker) && !may_be_unfenced(j, maker));
}

/* What first made a value; or NULL. */
static const event *first_maker(const judge *j, uint64_t version) {
    EACH_DEED (e, j)
        if (version && e->job.version == version)
            return e;
    return NULL;
}

static bool may_be_renewed(const judge *j, uint64_t version, uint64_t by_ns) {
    EACH_DEED (e, j)
        if (e->job.renews && e->job.previous == version && e->job.start_ns < by_ns)
            return true;
    return false;
}

/* Whether what `maker` made was surely in the backend by then, if it was ever to be. */
static bool landed_by(const judge *j, const event *maker, uint64_t time_ns) {
    return settled_ns(j, maker) < time_ns &&
           !happened(j, BIT(HISTORY_OUTAGE), maker->process, maker->key, maker->start_ns,
                     settled_ns(j, maker));
}

/* Neither of these two revokes a token, so each reaches only a value that was already there. */
static bool rejects(const judge *j, const event *reject, const event *maker) {
    return reject->version == maker->job.version && landed_by(j, maker, reject->start_ns) &&
           !may_be_renewed(j, reject->version, reject->start_ns) &&
           !may_be_undone(j, reject, maker);
}

static bool fails_finally(const judge *j, const event *failed, const event *maker) {
    return failed->key == maker->key && landed_by(j, maker, claimed_ns(j, failed)) &&
           !clock_stepped(j, maker->start_ns, failed->job.start_ns) &&
           !may_be_undone(j, failed, maker);
}

static const event *input_of(const judge *j, const event *maker) {
    return maker->job.input ? &j->past->events[maker->job.input - 1] : NULL;
}

static bool tag_may_be_revived(const judge *j, const event *write) {
    EACH_DEED (e, j)
        if (e->process != write->process &&
            may_overwrite_tags(j, e, write->start_ns, settled_ns(j, write)))
            return true;
    return false;
}

/* Whether a value carries the write's tag, and it or the value that it has the tag from was begun
 * before the write. `early` says that a value which was built from this one was. A cache without
 * config.tags names no tag, so only the values that it got have to be new.
 *
 * A value that is renewed keeps its tags and their invalidations, but not their expiries. A
 * callback that began after the write may still renew it for the gets that were waiting, or
 * in an outage. */
static bool tag_supersedes(const judge *j, const event *write, const event *maker, bool early,
                           bool waited) {
    bool reached = (early || maker->job.start_ns < write->start_ns) && maker->job.tags & write->tag;
    if (!reached && !maker->job.inherits && !input_of(j, maker))
        return false; /* first, since the questions below each search the history */
    bool fenced = maker->process == write->process || settled_ns(j, maker) < write->start_ns ||
                  (j->past->shares_tags && !may_be_unfenced(j, maker));
    if (!fenced || !recomputed(maker) || tag_may_be_revived(j, write))
        return false;
    early |= maker->job.start_ns < write->start_ns && !maker->untagged;
    if (early && maker->job.tags & write->tag)
        return true;
    bool outlasts_renewal = early || (write->kind == HISTORY_INVALIDATE && !waited);
    const event *from = maker->job.inherits ? first_maker(j, maker->job.previous) : NULL;
    if (from && (early || (outlasts_renewal && !may_be_unfenced(j, maker))) &&
        tag_supersedes(j, write, from, early, waited))
        return true;
    if (!input_of(j, maker))
        return false;
    EACH_KEY (get, j, input_of(j, maker)) {
        bool own = get->source == XFETCH_FROM_RECOMPUTE;
        from = own ? get : first_maker(j, get->version);
        if (from && (own || outlasts_renewal || !may_be_renewed(j, get->version, get->end_ns)) &&
            tag_supersedes(j, write, from, early, waited))
            return true;
    }
    return false;
}

/* When a write had surely reached the backend; or NEVER. One that failed is made good later, if its
 * process is still there. */
static uint64_t confirmed_ns(const judge *j, const event *write) {
    if (write->job.final)
        return happened(j, BIT(HISTORY_OUTAGE) | BIT(HISTORY_KILL), write->process, write->key,
                        write->job.end_ns, settled_ns(j, write))
                   ? NEVER
                   : settled_ns(j, write);
    if (write->status == XFETCH_OK || write->status == XFETCH_TOO_LARGE)
        return or_never(write->end_ns);
    uint64_t by_ns = settled_ns(j, write);
    bool gone =
        happened(j, BIT(HISTORY_KILL) | BIT(HISTORY_CLOSE), write->process, HISTORY_ALL, 0, by_ns);
    return is_retried(j, write) && !gone ? by_ns : NEVER;
}

/* Whether a get began late enough that it must show a write. */
static bool binds(const judge *j, const event *write, const event *get) {
    if (write->process == get->process && !write->job.final && is_retried(j, write))
        return write->end_ns < get->start_ns;
    bool may_use_copy = write->process != get->process && !get->direct && !get->nested;
    return after_ms(confirmed_ns(j, write), may_use_copy ? j->past->near_ms : 0) < get->start_ns;
}

/* Whether a get may have been given a result that its process kept through an outage. Promise 2
 * does not reach those from another process. A result whose tags could not be read is kept too,
 * unless the server has answered the commit of its lease since. */
static bool may_be_kept(const judge *j, const event *get, const event *maker) {
    if (!j->past->outage_ms || get->direct || get->process != maker->process || !recomputed(maker))
        return false;
    bool leased =
        j->past->leases && locks(maker) && !(may_have_tags(maker) && may_be_marked(j, maker));
    if (!happened(j, BIT(HISTORY_OUTAGE), maker->process, maker->key, claimed_ns(j, maker),
                  leased ? maker->job.start_ns : settled_ns(j, maker)))
        return false;
    return get->source == XFETCH_FROM_STALE || !outlasted_outage_ms(j, get, maker);
}

/* Whether a write, or a final failure, keeps a get from having what `maker` made as it was. */
static bool overrides(const judge *j, const event *write, const event *get, const event *maker) {
    if (!(BIT(write->kind) & (WRITES | BIT(HISTORY_REJECT)) || write->job.final) ||
        !binds(j, write, get))
        return false;
    bool waited = get->source == XFETCH_FROM_WAIT || get->source == XFETCH_FROM_RECOMPUTE;
    bool reaches = write->job.final                ? fails_finally(j, write, maker)
                   : write->kind == HISTORY_REJECT ? rejects(j, write, maker)
                   : write->tag                    ? tag_supersedes(j, write, maker, false, waited)
                                                   : supersedes(j, write, maker);
    return reaches && (write->process == get->process || !may_be_kept(j, get, maker));
}

/* ---- Values ---- */

static uint64_t window_ms(const xfetch_policy *policy, uint64_t ttl_ms) {
    uint64_t stale_ms = policy->stale_ms == XFETCH_AUTO ? ttl_ms : policy->stale_ms;
    return most(policy->strategy & XFETCH_STALE ? stale_ms : 0, policy->stale_if_error_ms);
}

static uint64_t stale_window_ms(const event *get, const event *maker) {
    const history_job *job = &maker->job;
    uint64_t stale_ms =
        least(window_ms(&get->policy, job->ttl_ms), window_ms(&maker->policy, job->ttl_ms));
    return job->capped ? least(stale_ms, job->max_stale_ms) : stale_ms;
}

static uint64_t latest_expiry_ns(const judge *j, const event *get, const event *maker) {
    uint64_t written_ns = settled_ns(j, maker);
    if (recomputed(maker))
        written_ns = least(written_ns, after_clear_ns(j, BIT(HISTORY_DELAY), maker->process,
                                                      maker->job.end_ns, j->past->slack_ns));
    uint64_t max_age_ms = get->kind == HISTORY_GET ? get->policy.max_age_ms : XFETCH_FOREVER;
    return after_ms(written_ns, least(maker->job.ttl_ms, max_age_ms));
}

static void check_age(judge *j, const event *get, const event *maker, uint64_t expiry_ns) {
    if (get->source != XFETCH_FROM_STALE) {
        bool shared = get->process == maker->process && get->start_ns < settled_ns(j, maker) &&
                      get->source != XFETCH_FROM_CACHE;
        if (!shared && get->start_ns > expiry_ns + j->past->slack_ns)
            convict(j, 3, "a value past its TTL or max_age_ms was served as fresh", get, maker);
        return;
    }
    uint64_t stale_ms = stale_window_ms(get, maker);
    uint64_t judged_ns = get->batch ? get->start_ns : before_io_ns(j, get, get->end_ns);
    if (get->kind == HISTORY_PEEK || judged_ns > after_ms(expiry_ns, stale_ms) + j->past->slack_ns)
        convict(j, 3, "a value was served past its stale window", get, maker);
}

/* For a get that began when the result had gone wherever it would be kept. */
static void check_kept(judge *j, const event *get, const event *maker) {
    bool fresh = get->source != XFETCH_FROM_STALE;
    if (surely_unfenced(j, maker) &&
        (get->process != maker->process || (fresh && outlasted_outage_ms(j, get, maker))))
        convict(j, 3, "a result from an outage left its process, or outlasted outage_ms", get,
                maker);
    if (!fresh || !input_of(j, maker))
        return;
    EACH_KEY (input, j, input_of(j, maker))
        if (input->source == XFETCH_FROM_STALE)
            convict(j, 3, "a value that was built from a stale one was stored as fresh", get,
                    maker);
}

/* A result that had to be built from a stale value reaches its callers with no time left. */
static bool counts_as_stale(const event *get, const event *maker) {
    return get->source == XFETCH_FROM_STALE ||
           ((maker->job.input || maker->job.inherits) && get->source != XFETCH_FROM_CACHE &&
            get->ttl_left_ms == 0);
}

static bool has_message_of(const event *get, const event *failed) {
    return get->message == (failed->job.explained ? get->error : 0);
}

/* The jobs of a batch share their code, and any of them may have paused the origin. */
static bool may_come_from_a_pause(const judge *j, const event *get, bool with_message) {
    EACH_DEED (e, j)
        if (e->job.error == get->error && (!with_message || has_message_of(get, e)) &&
            may_pause(j, e, get))
            return true;
    return false;
}

/* A pause is not final. A get that was waiting learns more from its key, if the failure is there.
 */
static bool may_hear_only_the_pause(const judge *j, const event *get, const event *failed) {
    uint64_t from_ns = claimed_ns(j, failed);
    return may_come_from_a_pause(j, get, false) &&
           (after_io_ns(j, get, get->start_ns) >= failed->job.end_ns || get->batch ||
            !j->past->rejects_atomically ||
            get->end_ns >= after_ms(failed->job.end_ns, first_backoff_ms(failed)) || !locks(get) ||
            !locks(failed) || may_be_late(j, failed) || may_be_marked(j, failed) ||
            may_be_impatient(j, failed) || key_disturbed(j, failed, failed, from_ns, get->end_ns) ||
            happened(j, FAULTS, HISTORY_ALL, get->key, from_ns, get->end_ns));
}

static void check_maker(judge *j, const event *get, const event *maker) {
    uint64_t expiry_ns = latest_expiry_ns(j, get, maker);
    EACH_DEED (write, j) {
        if (write->job.final && write->job.error == get->error && write->key == get->key &&
            settled_ns(j, maker) < write->job.end_ns && !may_hear_only_the_pause(j, get, write))
            convict(j, 5, "an old value stood in for a final failure", get, write);
        if (!overrides(j, write, get, maker))
            continue;
        if (write->kind != HISTORY_EXPIRE ||
            !(write->tag ? counts_as_stale(get, maker) : get->source == XFETCH_FROM_STALE))
            convict(j, 2, "a get returned a value from before a write that had ended", get, write);
        if (!write->tag) /* whose stale window starts again at each expiry, within the TTL */
            expiry_ns = least(expiry_ns, settled_ns(j, write));
    }
    if (!clock_stepped(j, maker->start_ns, get->end_ns))
        check_age(j, get, maker, expiry_ns);
    if (recomputed(maker) && get->start_ns > settled_ns(j, maker))
        check_kept(j, get, maker);
    if (get->ttl_left_ms > maker->job.ttl_ms)
        convict(j, 3, "a value had more time left than its TTL", get, maker);
    if (surely_late(j, maker) &&
        (get->process != maker->process || get->start_ns > maker->job.start_ns))
        convict(j, 1, "a late result was stored, or given to a get that began after it", get,
                maker);
}

static bool could_have_made(const event *maker, const event *get) {
    if (maker->key != get->key || maker->start_ns > get->end_ns ||
        (maker->kind != HISTORY_SET && maker->job.outcome != HISTORY_RESULT))
        return false;
    return shown_version(maker) == get->version && maker->job.end_ns < get->end_ns;
}

/* A not-found or a renewal has no version of its own, so any that fits may account for it. */
static void check_value(judge *j, const event *get,
                        void (*check)(judge *j, const event *get, const event *maker)) {
    judge trial = *j;
    convict(&trial, 2, "a get returned a value that nobody had made for its key", get, NULL);
    EACH_DEED (maker, j)
        if (trial.verdict.promise && could_have_made(maker, get)) {
            trial = *j;
            check(&trial, get, maker);
        }
    j->verdict = trial.verdict;
}

static void check_not_invalidated(judge *j, const event *read, const event *maker) {
    EACH_DEED (write, j)
        if (write->kind != HISTORY_EXPIRE && overrides(j, write, read, maker))
            convict(j, 2, "a callback was given a previous value that had been invalidated", read,
                    write);
}

/* The previous value is judged as the answer of a get, which begins with the token unless the
 * backend could not be read then. It may be a result that was kept through an outage, however old.
 */
void check_previous(judge *j, const event *call) {
    if (!call->job.previous)
        return;
    event read = {.process = call->process,
                  .key = call->key,
                  .start_ns = call->start_ns,
                  .end_ns = call->job.start_ns,
                  .version = call->job.previous,
                  .source = XFETCH_FROM_STALE};
    if (!happened(j, BIT(HISTORY_OUTAGE), call->process, HISTORY_ALL, call->start_ns,
                  call->job.start_ns)) {
        bool leased = locks(call) && call->granted_ns < call->job.start_ns;
        read.start_ns = most(claimed_ns(j, call), leased ? call->granted_ns : 0);
        read.nested = true; /* which may use no near copy */
    }
    check_value(j, &read, check_not_invalidated);
    if (j->verdict.event == &read)
        j->verdict.event = call;
}

/* ---- Failures ---- */

/* A message goes by way of a note, which a fault may lose and the key's next failure replaces. A
 * failure that comes too late for its own waiters reaches others without it. */
static bool may_lose_message(const judge *j, const event *get, const event *failed) {
    EACH_DEED (e, j)
        if (e != failed && e->key == get->key && e->job.outcome == HISTORY_FAILURE &&
            e->job.end_ns <= get->end_ns && settled_ns(j, e) >= failed->job.end_ns)
            return true;
    return may_be_late(j, failed) || happened(j, FAULTS | BIT(HISTORY_INVALIDATE), HISTORY_ALL,
                                              HISTORY_ALL, failed->job.end_ns, get->end_ns);
}

static void check_message(judge *j, const event *get, const event *failed) {
    if (!has_message_of(get, failed) && (get->message || !may_lose_message(j, get, failed)))
        convict(j, 5, "a get was given a failure without its message, or with another", get,
                failed);
}

static void check_failure(judge *j, const event *get) {
    const event *failed = NULL;
    EACH_DEED (e, j)
        if (e->job.outcome == HISTORY_FAILURE && e->key == get->key && e->job.error == get->error &&
            e->job.end_ns <= get->end_ns)
            failed = e;
    if (!failed) {
        convict(j, 5, "a get reported a failure that its key never had", get, NULL);
        return;
    }
    check_message(j, get, failed);
    if (get->start_ns > remembered_until_ns(j, failed) &&
        !happened(j, HOLD_UPS, HISTORY_ALL, HISTORY_ALL, failed->job.end_ns, get->start_ns))
        convict(j, 5, "a get was given a failure after its backoff had ended", get, failed);
}

/* Whether the get surely read what `maker` made, and could serve that until it ended. */
static bool surely_servable(const judge *j, const event *get, const event *maker) {
    uint64_t expiry_ns =
        least(earliest_expiry_ns(maker), after_ms(maker->start_ns, get->policy.max_age_ms));
    if (settled_ns(j, maker) >= get->start_ns || may_have_tags(maker) || maker->job.not_found ||
        maker->policy.jitter > 0 ||
        get->end_ns + j->past->slack_ns >= after_ms(expiry_ns, stale_window_ms(get, maker)))
        return false;
    EACH_DEED (e, j)
        if (e != maker && e->key == get->key && e->job.outcome == HISTORY_RESULT &&
            ran_during(j, e, maker->start_ns, get->end_ns))
            return false;
    return surely_stored(j, maker, get->end_ns) &&
           !happened(j, FAULTS, get->process, get->key, maker->start_ns, get->end_ns);
}

/* Neither a key's failure nor a pause of its origin takes a value away, unless it is final. */
static void check_nothing_to_serve(judge *j, const event *get) {
    EACH_DEED (e, j)
        if (e->job.final && e->job.error == get->error && e->key == get->key)
            return;
    EACH_DEED (maker, j)
        if (maker->key == get->key && maker->job.version && surely_servable(j, get, maker))
            convict(j, 5, "a get failed although it had a value to serve", get, maker);
}

/* ---- Statuses ---- */

static void check_get(judge *j, const event *get) {
    xfetch_status status = get->status;
    bool had_time = get->end_ns < after_ms(get->start_ns, get->policy.wait_ms);
    if ((status == XFETCH_TIMEOUT && had_time) || (status == XFETCH_BUSY && get->policy.wait_ms) ||
        ((status == XFETCH_CANCELLED || status == XFETCH_CLOSED) && !get->cancelled) ||
        (status == XFETCH_CYCLE && !get->nested))
        convict(j, 4, "a get gave up for a reason that was not its own", get, NULL);
    if ((status == XFETCH_RECOMPUTE_FAILED || get->error) && !may_come_from_a_pause(j, get, true))
        check_failure(j, get);
    if (status == XFETCH_RECOMPUTE_FAILED)
        check_nothing_to_serve(j, get);
    if (status == XFETCH_BACKEND_FAILED)
        convict(j, 6, "a get failed with its backend", get, NULL);
    bool own = get->job.not_found ? status == XFETCH_NOT_FOUND : get->version == shown_version(get);
    if (get->job.outcome == HISTORY_RESULT && !get->cancelled && !own)
        convict(j, 6, "a get did not return the result of its own recompute", get, NULL);
}

/* A refresh is how a user says that the origin has changed, so nothing older may answer it. One
 * that was queued reports nothing, and so need only have been tried. */
static void check_refresh(judge *j, const event *refresh) {
    if (refresh->status != XFETCH_OK || refresh->cancelled)
        return;
    EACH_DEED (e, j) {
        if (refresh->queued && may_pause(j, e, refresh))
            return;
        if (e->key != refresh->key || !recomputed(e))
            continue;
        bool later = e->job.start_ns >= refresh->start_ns;
        if (refresh->queued
                ? later || e->job.outcome == HISTORY_FAILURE
                : later && e->job.outcome == HISTORY_RESULT && e->job.end_ns <= refresh->end_ns)
            return;
    }
    convict(j, 2, "a refresh succeeded with no recompute that began after it", refresh, NULL);
}

void check_answer(judge *j, const event *call) {
    if (call->kind == HISTORY_GET)
        check_get(j, call);
    if (call->kind == HISTORY_REFRESH)
        check_refresh(j, call);
    if (call->kind <= HISTORY_PEEK && call->source != XFETCH_FROM_NONE)
        check_value(j, call, check_maker);
}

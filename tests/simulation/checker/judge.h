/* The checker asks promises 1 to 6, and their documented limits, as questions about a history. It
 * shares no code with the library, and sees no token: where one may have been revoked or lost, it
 * allows for that. So its questions come in two kinds. What "may" have happened is an excuse, and
 * only what "surely" did can convict.
 *
 * This file has the questions that its judgements share. */
#ifndef SIMULATION_CHECKER_JUDGE_H
#define SIMULATION_CHECKER_JUDGE_H

#include "simulation/history.h"

#define NEVER ((uint64_t)INT64_MAX)
#define MS ((uint64_t)1000000)

#define BIT(kind) (1u << (kind))
#define WRITES (BIT(HISTORY_SET) | BIT(HISTORY_INVALIDATE) | BIT(HISTORY_EXPIRE))
#define HOLD_UPS (BIT(HISTORY_DELAY) | BIT(HISTORY_OUTAGE))
#define FAULTS (HOLD_UPS | BIT(HISTORY_KILL) | BIT(HISTORY_LOSS) | BIT(HISTORY_CLOCK_STEP))

enum {
    MOST_DOUBLINGS = 5 /* of a backoff */
};

typedef history_event event;

/* Bounds on the moments of an event that nobody saw. */
typedef struct bounds {
    uint64_t claimed_ns; /* the earliest that its recompute asked for a token */
    uint64_t settled_ns; /* the latest that its commit, its write or its fault took effect */
} bounds;

typedef struct judge {
    const history *past;
    const event **deeds; /* what others can notice: jobs, writes and faults; then NULL */
    bounds *bounds;      /* of each event */
    history_verdict verdict;
} judge;

#define EACH_DEED(e, j) for (const event **e##_at = (j)->deeds, *(e); ((e) = *e##_at); e##_at++)

/* The keys of a batch follow one another in the history. Any other call is its own only key. */
#define EACH_KEY(key, j, call)                                                                     \
    for (const event *(key) = first_key(j, call); (key); (key) = next_key(j, key))
const event *first_key(const judge *j, const event *call);
const event *next_key(const judge *j, const event *key);

/* Only the first conviction counts. */
void convict(judge *j, int promise, const char *reason, const event *e, const event *other);

/* The judgements, each in the file of that name. */
void check_recompute(judge *j, const event *call);
void check_answer(judge *j, const event *call);
void check_previous(judge *j, const event *call); /* in answer.c */
void check_pause(judge *j, const event *call);
void check_wait(judge *j, const event *call);

/* Whether `e` paused an origin, and that may have held for the call. In pause.c. */
bool may_pause(const judge *j, const event *e, const event *call);

/* ---- Times ---- */

static inline uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t most(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t after_ms(uint64_t time_ns, uint64_t ms) {
    return ms > NEVER / MS ? NEVER : least(time_ns + ms * MS, NEVER);
}

static inline uint64_t or_never(uint64_t end_ns) {
    return end_ns ? end_ns : NEVER;
}

static inline uint64_t claimed_ns(const judge *j, const event *call) {
    return j->bounds[call - j->past->events].claimed_ns;
}

static inline uint64_t settled_ns(const judge *j, const event *e) {
    return j->bounds[e - j->past->events].settled_ns;
}

/* When something of this process ended, or else when the process did. */
uint64_t or_death(const judge *j, uint64_t end_ns, uint32_t process);

/* When a process has surely had `span_ns` on end, from `time_ns` on, with no fault of these kinds.
 */
uint64_t after_clear_ns(const judge *j, unsigned kinds, uint32_t process, uint64_t time_ns,
                        uint64_t span_ns);

/* The earliest that a call can have begun the round trips that had ended by `time_ns`. */
uint64_t before_io_ns(const judge *j, const event *call, uint64_t time_ns);

/* The latest that it can have ended those that it began then. */
uint64_t after_io_ns(const judge *j, const event *call, uint64_t time_ns);

/* The longest that a lease which a process took by then can outlive its holder. */
uint64_t longest_lease_ns(const judge *j, uint32_t process, uint64_t by_ns);

/* ---- Events ---- */

static inline bool matches(uint32_t a, uint32_t b) {
    return a == b || a == HISTORY_ALL || b == HISTORY_ALL;
}

static inline bool recomputed(const event *e) {
    return e->job.version && e->kind != HISTORY_SET;
}

static inline bool detaches(const event *call) {
    return call->policy.strategy & XFETCH_DETACH && !call->nested && call->kind <= HISTORY_REFRESH;
}

static inline bool locks(const event *call) {
    return call->kind != HISTORY_GET || call->policy.strategy & (XFETCH_LOCK | XFETCH_STALE) ||
           detaches(call);
}

static inline bool may_have_tags(const event *e) {
    return e->job.tags || e->job.input || e->job.inherits;
}

/* The version that a get sees in what `maker` made. */
static inline uint64_t shown_version(const event *maker) {
    return maker->job.not_found ? 0 : maker->job.renews ? maker->job.previous : maker->job.version;
}

/* The pause after a failure, if it is the first in a row. */
static inline uint64_t first_backoff_ms(const event *failed) {
    return failed->job.paused ? failed->job.pause_ms : failed->policy.backoff_ms;
}

static inline bool unstorable(const event *e) {
    return e->job.outcome == HISTORY_RESULT && (e->job.ttl_ms == 0 || e->job.too_large);
}

/* Whether a write failed, and its process will try to make it good. */
static inline bool is_retried(const judge *j, const event *write) {
    bool clear = write->key == HISTORY_ALL && !write->tag;
    return j->past->retry_ns && !clear && write->end_ns && write->status == XFETCH_BACKEND_FAILED;
}

/* Whether `a` ran a recompute with which one of `b` would take turns. */
bool rivals(const judge *j, const event *a, const event *b);

bool happened(const judge *j, unsigned kinds, uint32_t process, uint32_t key, uint64_t from_ns,
              uint64_t to_ns);

static inline bool clock_stepped(const judge *j, uint64_t from_ns, uint64_t to_ns) {
    return happened(j, BIT(HISTORY_CLOCK_STEP), HISTORY_ALL, HISTORY_ALL, from_ns, to_ns);
}

/* Whether the backend may have lost a place, or the state of an origin. */
bool own_keys_may_be_lost(const judge *j, uint64_t from_ns, uint64_t to_ns);

/* Whether a call asks that origin, or may be waiting in its process for a call that does. */
bool may_ask(const judge *j, const event *call, unsigned origin);

/* Whether a recompute, from its claim to its commit, may have overlapped that time. */
bool ran_during(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns);

/* A backend with no swap changes a tag's key by a read and a write, over whatever another process
 * did in between. Whether `e` may have been doing so in that time. */
bool may_overwrite_tags(const judge *j, const event *e, uint64_t from_ns, uint64_t to_ns);

/* Whether anything but a rival may have revoked the tokens of a key, or changed its record. It
 * leaves out `known`, which may be NULL. */
bool key_disturbed(const judge *j, const event *call, const event *known, uint64_t from_ns,
                   uint64_t to_ns);

/* ---- Recomputes ---- */

/* When the waiters of a recompute that began at `start_ns` take over. */
uint64_t takeover_ns(const event *call, uint64_t start_ns);

bool may_be_late(const judge *j, const event *call);
bool surely_late(const judge *j, const event *call);

/* The latest that a get can begin and still be given the failure. */
uint64_t remembered_until_ns(const judge *j, const event *failed);

/* Whether the backend could not be asked for its lease. */
bool may_be_unfenced(const judge *j, const event *call);
bool surely_unfenced(const judge *j, const event *call);

/* Whether another call may have held the key's lease as this recompute ended, only to give it back
 * for want of a place, or because this recompute had paused the origin. */
bool may_be_borrowed(const judge *j, const event *call);

/* Whether it ran with no lease, because the key's last result could not be stored. */
bool may_be_marked(const judge *j, const event *call);
bool surely_marked(const judge *j, const event *call);

/* When a process that polls is ready to recompute beside the holder, and whether it did. */
uint64_t impatient_ns(const event *call);
bool may_be_impatient(const judge *j, const event *call);

/* The earliest that the TTL of what a set or a recompute made can end. */
uint64_t earliest_expiry_ns(const event *maker);

/* Whether that value may be too old for the `max_age_ms` of a call. */
bool may_be_too_old(const judge *j, const event *call, const event *maker);

/* Whether it surely went to the backend, and nothing but time took it away by `until_ns`. */
bool surely_stored(const judge *j, const event *maker, uint64_t until_ns);

/* Whether it was also fresh until then. */
bool surely_fresh(const judge *j, const event *maker, uint64_t until_ns);

#endif

/* A request is one key's way through the engine. Its caller drives it:
 *
 *     for (xf_action action; (action = xf_step(request, now())) != XF_DONE;)
 *         do what the action asks;
 *
 * A step never blocks, does no I/O and reads no clock. A request must reach XF_DONE before it is
 * destroyed, since until then others may point at it. It must not move. */
#ifndef XF_ENGINE_REQUEST_H
#define XF_ENGINE_REQUEST_H

#include "engine/engine.h"
#include "engine/policy.h"

typedef struct xf_request xf_request;

/* Where a caller's callbacks run. */
typedef enum xf_caller_kind {
    XF_ON_THREAD,
    XF_ON_LOOP,
    XF_ON_WORKER
} xf_caller_kind;

/* Whatever drives requests: a blocking call with all its keys, a background task or an asynchronous
 * call. Limits count callers. A caller is driven by one thread at a time. */
typedef struct xf_caller {
    /* Asks for another step of one request, or of all with NULL. It comes from any thread, under
     * the engine's locks, and perhaps for a request that is not parked. */
    void (*wake)(struct xf_caller *caller, xf_request *request);
    xf_caller_kind kind;

    /* Set while a background task is stepped with no worker to run its callback. A request that
     * would lead then lets go of everything, and parks until it is woken. */
    bool yielding;
    bool postponed; /* one of them has */

    size_t waiting;     /* requests that count against max_waiters */
    xf_request *scout;  /* of those that wait for other processes, the one that polls for all */
    xf_request *deputy; /* the last of the others, since keys tend to be released in order */
    unsigned rounds;    /* in which all of them have been told to poll */
    bool has_reporter;  /* of the jobs of one callback, only one is reported to the limits */
    xf_turn turn;
} xf_caller;

enum {
    XF_BAD_FAIL_FLAGS = 4
};

/* The callback's side of a recompute: what it may read, and the result that it builds. While a job
 * runs, the engine leaves it alone, and it needs nothing from the engine. */
struct xfetch_job {
    xf_allocator allocator;
    const void *key;
    size_t key_size;
    const xf_view *previous; /* or NULL */
    uint64_t deadline_ns;
    bool may_tag;
    void (*log)(void *user, xfetch_log_level level, const char *message);

    xf_draft draft;
    bool not_found;
    bool used_previous;
    bool keeps; /* the draft is the previous value, and is to have that one's object */
    const xfetch_type *type;
    xf_given object; /* which the job owns */
    uint64_t ttl_ms, max_stale_ms;
    xf_tag_set tags;
    xfetch_status fault; /* of the first call that failed */

    /* From xfetch_job_fail. */
    unsigned fail_flags; /* or XF_BAD_FAIL_FLAGS */
    uint64_t retry_after_ms;
    char *message; /* room for XF_MESSAGE_SIZE bytes */

    int code; /* from xfetch_async_finish */
};

typedef enum xf_kind {
    XF_GET,
    XF_PEEK,
    XF_REFRESH,    /* recomputes whatever is cached */
    XF_BACKGROUND, /* recomputes unless somebody has replaced the record `replaces_id` */
    XF_SCHEDULED,  /* recomputes if the record is due by `period_ms` */
    XF_MUTATION    /* which `op.read.write` describes */
} xf_kind;

/* In the order in which a caller with many requests serves them: what holds up others comes first,
 * and the callback only when every request that can join it has. */
typedef enum xf_action {
    XF_MUTATE, /* these four name a routine of the store, to run on `op` */
    XF_COMMIT,
    XF_READ,
    XF_ACQUIRE,
    XF_DECODE, /* xf_request_decode, on a thread where the caller's code may run */
    XF_DETACH, /* start the background request that `outcome.wants_refresh` asks for */
    XF_RUN,    /* run the callback on `job`, then xf_request_end_job or xf_request_drop_job */
    XF_PARK,   /* step again at `wait.wake_ns` or when woken; sooner is harmless */
    XF_DONE    /* xf_request_answer */
} xf_action;

/* step.c opens with what each of these means. */
typedef enum xf_state {
    XF_STARTING,
    XF_READING,
    XF_DETACHING,
    XF_WAITING,
    XF_QUEUED,
    XF_ACQUIRING,
    XF_POLLING,
    XF_PLACING,
    XF_RUNNING,
    XF_COMMITTING,
    XF_MUTATING,
    XF_FINISHED
} xf_state;

typedef enum xf_flight_phase {
    XF_NO_FLIGHT,
    XF_OPEN,    /* later callers join it */
    XF_PRIVATE, /* they do not, but it may still store its result */
    XF_REVOKED, /* a write has taken its token */
    XF_OVERRUN  /* its callback has kept the key for too long, and its waiters have left */
} xf_flight_phase;

/* One key's recompute in this process. It lives in its leader's request, and when it ends it hands
 * each waiter its outcome, so nothing needs it afterwards. */
typedef struct xf_flight {
    xf_flight_phase phase;
    xf_link link; /* among its key's, if its request is listed */
    xf_link waiters;
    uint64_t started;     /* the shard's sequence when the callback began; 0 before that */
    uint64_t sent;        /* the same, when the last acquire or commit was sent */
    uint64_t takeover_ns; /* while the callback runs */
    bool stuck;           /* counted in `stuck_jobs` */
    /* How the flight before it failed, if that came too late for that one's waiters. */
    xfetch_status inherited_status;
    int inherited_error;
    bool inherited_final;
} xf_flight;

/* What a request's first read found, which is what the counters see. */
typedef enum xf_first_read {
    XF_UNREAD,
    XF_WON_DRAW, /* not yet counted: a fresh record that the caller has drawn to refresh */
    XF_FRESH,
    XF_MISSED
} xf_first_read;

/* See polls.h. */
typedef struct xf_poll {
    bool counted, eager; /* among the engine's `pollers`, and its `eager_pollers` */
    bool guards;         /* its pause is that of a sentry */
    bool unprompted;     /* nobody asked for the poll under way */
    unsigned rounds;     /* its caller's, at its last poll */
    unsigned told_for;   /* `handovers` + 1 when the backend heard of the crowd, or 0 */
    size_t slowed_from;  /* so many `arrivals` */

    /* Other requests change these, under the engine's `polls_mutex`. */
    atomic_bool slowed;   /* its pause was stretched, since so many are eager */
    atomic_bool prompted; /* its pause has been cut short */
    atomic_bool sentry;
    uint64_t mark;       /* of the holder that it waits for */
    xf_link party;       /* a ring of all that wait for that holder */
    xf_link sentry_link; /* in the engine's `sentries` */
} xf_poll;

typedef struct xf_wait {
    uint64_t since_ns; /* 0 until it first parks */
    uint64_t wake_ns;
    bool rereading;       /* it keeps its place and its state meanwhile */
    bool looked_last;     /* it has made the read that comes before a timeout */
    bool looked_for_turn; /* and the one before a refusal */
    uint64_t reread_ns;   /* when it next reads its key, while it waits for the fleet's limit */
    /* What it holds, and must give back. */
    bool claims_turn, counts_as_waiter;
    xf_poll poll;
} xf_wait;

typedef struct xf_outcome {
    xfetch_status status; /* a failure, which an old value may yet stand in for */
    int error;
    xf_view view;
    xfetch_source source;
    xfetch_status stored; /* what kept the result out of the backend, if anything did */
    xf_lineage lineage;   /* what it passes on to a value that is built from it */
    bool final;           /* no old value may stand in for its failure */
    bool late;            /* its callback ran past recompute_ms */
    bool discarded;       /* its result had lost its token */
    bool wants_refresh;   /* the caller is to start a request for it in the background */
    uint64_t backoff_ms;  /* what is left of a backoff that it met or began */
} xf_outcome;

struct xf_request {
    /* Fixed before the first step. */
    xf_engine *engine;
    xf_shard *shard;
    xf_caller *caller;
    const xfetch_policy *policy;
    xf_kind kind;
    bool in_cycle;    /* made from a callback that is recomputing the same key */
    bool detached;    /* it does the work of callers with XFETCH_DETACH, who wait for it */
    bool needs_fresh; /* its value goes into another, so a stale one is only a last resort */
    xfetch_event_kind event_kind;
    uint64_t replaces_id, period_ms;

    atomic_bool cancelled;

    /* Under the shard's mutex, since other requests of the key read or write them. */
    bool listed; /* among its key's flights, while it has one or is reserved */
    xf_state state;
    uint64_t began;  /* the shard's sequence at its first step */
    bool reserved;   /* a background refresh that has been queued and has yet to run */
    bool look_again; /* the key may have a fresh value by now, or a free lease */
    bool reports;    /* its running job is its caller's reporter */
    xf_flight flight;
    xf_request *leader; /* whose flight it waits on */
    xf_link waiter_link;
    bool answered; /* a flight has written its outcome */
    xf_outcome outcome;

    /* Only its own steps, and the actions between them, touch these. */
    xf_time now;
    unsigned lane;     /* of the thread that is stepping it */
    uint64_t asked_ns; /* the records' clock at its first step */
    xf_first_read first_read;
    xf_wait wait;
    bool saw_overrun; /* and is to log it */
    xf_time job_began;
    uint64_t job_ns;
    uint64_t spent_ns[XF_DONE]; /* on each action, if there is an `on_event` hook */
    xf_action last_action;
    uint64_t decoding_since_ns; /* when it began to wait for another thread's decode, or 0 */
    struct xf_listing *listing; /* of its result's object */
    xfetch_job job;

    /* These are not zeroed. */
    xf_op op;
    char short_key[48];
};

/* Copies the key; `caller` and `policy` must outlive the request. Fails only for memory, and then
 * needs no destroying. */
xfetch_status xf_request_init(xf_request *request, xf_engine *engine, xf_caller *caller,
                              xf_kind kind, xf_key key, const xfetch_policy *policy);

/* Needs nothing from the engine, which may be gone. */
void xf_request_destroy(xf_request *request);

/* Gives a new XF_GET the outcome of a peek that was no plain hit: a record that is stale or has won
 * the draw, or none. Takes the view. */
void xf_request_adopt(xf_request *request, xf_view *view);

/* After XF_DONE, once. */
xfetch_status xf_request_answer(xf_request *request, uint64_t record_ns, xfetch_value *value);

/* The same for an XF_REFRESH, which has no value to give. */
xfetch_status xf_status_of_refresh(const xf_outcome *outcome);

static inline bool xf_request_waited(const xf_request *request) {
    return request->wait.since_ns != 0;
}

static inline uint64_t xf_waited_ms(const xf_request *request) {
    return xf_request_waited(request)
               ? xf_span(request->wait.since_ns, request->now.steady_ns) / XF_MS
               : 0;
}

/* Why the request must give up, if it must. */
static inline xfetch_status xf_interruption(const xf_request *request) {
    if (atomic_load(&request->cancelled))
        return XFETCH_CANCELLED;
    return atomic_load(&request->engine->closing) ? XFETCH_CLOSED : XFETCH_OK;
}

/* With the shard's mutex. */
static inline uint64_t xf_next_in_sequence(const xf_request *request) {
    return ++request->shard->sequence;
}

static inline bool xf_is_io(xf_action action) {
    return action < XF_DECODE;
}

static inline bool xf_is_on_tag(xfetch_event_kind kind) {
    return kind == XFETCH_EVENT_INVALIDATE_TAG || kind == XFETCH_EVENT_EXPIRE_TAG;
}

/* Whether a policy's refreshes leave the caller's thread. */
static inline bool xf_in_background(xf_engine *engine, const xfetch_policy *policy) {
    return policy->strategy & XFETCH_BACKGROUND && xf_env_of(engine)->config.workers > 0;
}

/* The routine that an I/O action names. */
xf_routine *xf_routine_of(xf_action action);

/* Whether a record is a hit for a get with this policy. It draws only when a draw could win. */
static inline bool xf_is_hit(xf_engine *engine, const xfetch_policy *policy, const xf_view *view,
                             uint64_t now_ns) {
    xf_standing standing = view->header
                               ? xf_standing_of(policy, view, xf_reading_time_ns(view, now_ns), 0)
                               : XF_EXPIRED;
    return standing == XF_HIT ||
           (standing == XF_DUE &&
            !xf_refreshes_early(policy, view, now_ns, xf_engine_draw(engine)));
}

/* Whether a record is fresh to the request. Its age is judged as of the request's start, so that
 * one which is computed meanwhile is never too old. */
static inline bool xf_is_fresh(const xf_request *request, const xf_view *view) {
    return xf_view_left_ns(view, request->now.record_ns) > 0 &&
           request->asked_ns < xf_too_old_ns(request->policy, view);
}

/* Calls config.on_event for a request that is done, unless it was a plain hit. */
void xf_request_report(const xf_request *request);

#endif

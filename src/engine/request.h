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
#include "engine/job.h"

typedef enum xf_kind {
    XF_GET,
    XF_PEEK,
    XF_REFRESH,    /* recomputes whatever is cached */
    XF_BACKGROUND, /* recomputes unless somebody has replaced the record `replaces_id` */
    XF_SCHEDULED,  /* recomputes if the record is due by `period_ms` */
    XF_MUTATION    /* which `op.mutation` names */
} xf_kind;

/* In the order in which a caller with many requests serves them: what holds up others comes first,
 * and the callback only when every request that can join it has. */
typedef enum xf_action {
    XF_MUTATE, /* these four name a routine of the store, to run on `op` */
    XF_COMMIT,
    XF_READ,
    XF_ACQUIRE,
    XF_RUN,  /* run the callback on `job`, then xf_request_end_job or xf_request_drop_job */
    XF_PARK, /* step again at `wait.wake_ns` or when woken; sooner is harmless */
    XF_DONE  /* xf_request_answer */
} xf_action;

/* step.c opens with what each of these means. */
typedef enum xf_state {
    XF_STARTING,
    XF_READING,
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
    xf_link waiters;
    uint64_t started;     /* the shard's sequence when the callback began; 0 before that */
    uint64_t sent;        /* the same, when the last acquire or commit was sent */
    uint64_t takeover_ns; /* while the callback runs */
    bool stuck;           /* counted in `stuck_jobs` */
    /* How the flight before it failed, if that came too late for that one's waiters. */
    xfetch_status inherited_status;
    int inherited_error;
} xf_flight;

/* What a request's first read found, which is what the counters see. */
typedef enum xf_first_read {
    XF_UNREAD,
    XF_WON_DRAW, /* not yet counted: a fresh record that the caller has drawn to refresh */
    XF_FRESH,
    XF_MISSED
} xf_first_read;

typedef struct xf_wait {
    uint64_t since_ns; /* 0 until it first parks */
    uint64_t wake_ns;
    bool rereading;   /* it keeps its place and its state meanwhile */
    bool looked_last; /* it has made the read that comes before a timeout */
    /* What it holds, and must give back. */
    bool claims_permit, claims_place, counts_as_waiter, counts_as_poller;
} xf_wait;

typedef struct xf_outcome {
    xfetch_status status; /* a failure, which an old value may yet stand in for */
    int error;
    xf_view view;
    xfetch_source source;
    xfetch_status stored; /* what kept the result out of the backend, if anything did */
    xf_taint taint;       /* what keeps it from being built into a stored value */
    bool late;            /* its callback ran past recompute_ms */
    bool discarded;       /* its result had lost its token */
    bool wants_refresh;   /* XFETCH_BACKGROUND: the caller is to start an XF_BACKGROUND request */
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
    bool needs_fresh; /* its value goes into a tagged one, so a stale one is only a last resort */
    xfetch_event_kind event_kind;
    uint64_t replaces_id, period_ms;

    atomic_bool cancelled;

    /* Under the shard's mutex, since other requests of the key read or write them. */
    xf_node node; /* in the shard's table while it has a flight or is reserved */
    xf_state state;
    uint64_t began;  /* the shard's sequence at its first step */
    bool reserved;   /* a background refresh that has been queued and has yet to lead */
    bool look_again; /* the key may have a fresh value by now, or a free lease */
    xf_flight flight;
    xf_request *leader; /* whose flight it waits on */
    xf_link waiter_link;
    bool answered; /* a flight has written its outcome */
    xf_outcome outcome;

    /* Only its own steps, and the actions between them, touch these. */
    xf_time now;
    xf_first_read first_read;
    xf_wait wait;
    bool saw_overrun; /* and is to log it */
    xf_time job_began;
    uint64_t job_ns;
    uint64_t spent_ns[XF_DONE]; /* on each action, if there is an `on_event` hook */
    xf_action last_action;
    xfetch_job job;
    xf_op op;

    char short_key[48]; /* last, since it is not zeroed */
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

/* Makes a new XF_MUTATION a set. A TTL of 0 makes it a removal. */
xfetch_status xf_request_set_value(xf_request *request, const void *data, size_t size, xf_time now);

/* For the step that returns XF_RUN: readies `job`. */
void xf_request_begin_job(xf_request *request);

/* After XF_RUN: the callback returned `code`. */
void xf_request_end_job(xf_request *request, int code, xf_time now);

/* After XF_RUN: the callback did not run, or will never return. The key is handed on. */
void xf_request_drop_job(xf_request *request, xfetch_status why);

/* After XF_DONE, once. */
xfetch_status xf_request_answer(xf_request *request, uint64_t record_ns, xfetch_value *value);

/* The same for an XF_REFRESH, which has no value to give. */
xfetch_status xf_status_of_refresh(const xf_outcome *outcome);

static inline bool xf_request_waited(const xf_request *request) {
    return request->wait.since_ns != 0;
}

static inline bool xf_is_io(xf_action action) {
    return action < XF_RUN;
}

static inline bool xf_is_on_tag(const xf_request *request) {
    return request->event_kind == XFETCH_EVENT_INVALIDATE_TAG ||
           request->event_kind == XFETCH_EVENT_EXPIRE_TAG;
}

/* The routine that an I/O action names. */
xf_stage *xf_routine_of(xf_action action);

#endif

/* A history is what the users of one backend saw: their calls, the recomputes that those ran, and
 * the faults that were done to them. It is plain data, so processes can write it to shared memory,
 * and the checker judges it alike whether it is simulated or real.
 *
 * Times are on one clock, and never 0. An end of 0 means "never": the process was killed first.
 * Events come in any order, zeroed but for what is known. A fault excuses what it could have
 * caused, so its times must cover all of it. */
#ifndef SIMULATION_HISTORY_H
#define SIMULATION_HISTORY_H

#include <stdbool.h>
#include <stdio.h>
#include <xfetch/xfetch.h>

#define HISTORY_ALL UINT32_MAX /* as a fault's process or key */

typedef enum history_kind {
    HISTORY_GET,
    HISTORY_PEEK,
    HISTORY_REFRESH,    /* recomputes whatever is cached */
    HISTORY_BACKGROUND, /* recomputes for nobody in particular: a worker or a schedule */
    HISTORY_SET,
    HISTORY_INVALIDATE, /* with the key HISTORY_ALL and no tag, a clear */
    HISTORY_EXPIRE,
    HISTORY_REJECT,     /* invalidates the value in `version` alone, which is 0 for a not-found */
    HISTORY_KILL,       /* of a process, whose number is not used again */
    HISTORY_CLOSE,      /* of a process's cache, from when it begins */
    HISTORY_DELAY,      /* a process is stopped, or its replies are late */
    HISTORY_OUTAGE,     /* a process's operations fail, whether or not they take effect */
    HISTORY_CLOCK_STEP, /* of the wall clock, which records go by */
    HISTORY_LOSS        /* the backend forgets or damages a key, or cannot hold its value */
} history_kind;

typedef enum history_outcome {
    HISTORY_UNFINISHED, /* cancelled or killed */
    HISTORY_RESULT,     /* a value, or not-found */
    HISTORY_FAILURE
} history_outcome;

/* The recompute that a call ran. Of a set, only `version` and `ttl_ms` are needed. */
typedef struct history_job {
    uint64_t version;  /* of what it made; unique in the history, and 0 when there was no job */
    uint64_t previous; /* of what it replaced; 0 for nothing */
    uint64_t start_ns, end_ns;
    bool joint;     /* in one callback with the job of an earlier key, whose permit it shares */
    bool on_worker; /* of the cache's own */
    history_outcome outcome;
    int error;      /* of a failure */
    bool final;     /* it said that the old value is wrong */
    bool explained; /* it gave a message, which names `error` */
    bool paused;    /* it gave `pause_ms`, in place of the policy's backoff */
    uint64_t pause_ms;
    bool pauses_origin; /* its pause, or the policy's backoff, is for every key of the origin */
    bool inherits;      /* it asked for the previous value, where that may have tags */
    bool renews;        /* its result is that value, so gets show it as `previous` */
    bool not_found, too_large;
    unsigned tags;         /* that it named, a bit for each */
    uint64_t input;        /* the number, from 1, of the get whose tags it inherits; or 0 */
    uint64_t ttl_ms;       /* the policy's or the origin's, before jitter */
    bool capped;           /* the origin gave `max_stale_ms` */
    uint64_t max_stale_ms; /* its cap on every stale window */
} history_job;

typedef struct history_event {
    history_kind kind;
    uint32_t process, key;
    uint64_t start_ns, end_ns;
    bool total; /* of an outage: every operation is known to have failed at once */

    /* The rest is for calls. */
    xfetch_policy policy;
    unsigned origin; /* a number for the policy's name; 0 for the unnamed one */
    bool direct;     /* it may use no copy in the process */
    bool untagged;   /* its cache has no config.tags */
    unsigned tag; /* as a bit, of an invalidate or an expire by tag. Its key is then HISTORY_ALL */
    uint64_t batch; /* the same for each key of one; otherwise 0 */
    bool nested;    /* made from a callback, whose permit it borrows */
    bool queued; /* a refresh that was left to a worker. It ends when the worker is done with it */
    bool cancelled;      /* or its cache was closed */
    uint64_t granted_ns; /* when its process first got the key's lease after it began; or 0 */
    history_job job;
    xfetch_status status;
    xfetch_source source;
    int error;
    int message;      /* the error that its message names; 0 for no message */
    uint64_t version; /* of the value that was returned; 0 for none */
    uint64_t ttl_left_ms;
} history_event;

typedef struct history {
    const history_event *events;
    size_t count;
    bool leases;             /* the backend has them */
    bool names_holders;      /* and says whose a lease is */
    bool shares_tags;        /* and keeps the journal of tags for all processes */
    bool rejects_atomically; /* it compares a value and removes it in one step */
    unsigned max_shared_recomputes;
    uint64_t near_ms, outage_ms;
    unsigned max_recomputes, workers; /* of each process */
    uint64_t slack_ns;                /* how far the history's times and the backend's may differ */
    /* The longest that the round trips just before a callback take, or those just after it, when
     * nothing delays them. 0 stands for no limit. */
    uint64_t io_ns;
    uint64_t prompt_ns;   /* the longest that a call takes over what needs no waiting */
    uint64_t takeover_ns; /* the longest that a lease outlives its holder, with no delays */
    uint64_t poll_ns;     /* the longest that a waiter takes to notice that a lease has run out */
    uint64_t retry_ns; /* the longest that a failed write waits to be made good, once it can be */
} history;

typedef struct history_verdict {
    int promise; /* the one that was broken, from 1 to 7; or 0 */
    const char *reason;
    const history_event *event, *other; /* as many as show it; then NULL */
} history_verdict;

/* Finds a broken promise, if there is one. Takes time in proportion to the number of events times
 * the number of them that are not plain gets. */
history_verdict history_check(const history *past);

const char *history_kind_name(history_kind kind);

/* One line, with times counted from `origin_ns`. */
void history_print_event(FILE *out, const history_event *event, uint64_t origin_ns);

/* The broken promise, and the events that show it. */
void history_print_verdict(FILE *out, const history_verdict *verdict, uint64_t origin_ns);

#endif

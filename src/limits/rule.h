/* The rule that finds an origin's limit. It does no I/O and reads no clock, so tests/overload runs
 * the same code in simulated fleets. docs/overload.md explains it.
 *
 * A process notes how its callbacks end in a report, and merges that into the state now and then.
 * The state is the fleet's, and reports may come late, in any order, or never. Times of callbacks
 * are kept as base-2 logarithms of milliseconds, so that a long tail cannot pull their mean far. */
#ifndef XF_LIMITS_RULE_H
#define XF_LIMITS_RULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    XF_MAX_LIMIT = 65536,
    XF_REPORT_MS = 100, /* how often a process with news merges it */
    XF_WARY_MS = 10000, /* for how long after harm a process goes on reporting */
    XF_SLICE_MS = 100,  /* for how long a process may pass a place among its own callers */
    XF_PROBE_MS = 250,  /* how often a process offers to probe a dead origin */
    XF_SKEW_MS = 5000,  /* by how much hosts' clocks may differ */
    XF_CALL_MS = 500    /* in a line, each call for a key counts as this much waiting */
};

typedef enum xf_phase {
    XF_DORMANT,  /* no limit */
    XF_CUTTING,  /* a very low limit, to see whether load was the cause */
    XF_LIMITING, /* the limit follows the callbacks' time */
    XF_DEAD      /* one probe at a time, and other misses are refused */
} xf_phase;

typedef enum xf_ending {
    XF_SUCCEEDED,
    XF_FAILED,      /* or overran, or is taken to hang */
    XF_FAILED_AGAIN /* as the key's last callback did, which may well be the key's own fault */
} xf_ending;

typedef struct xf_sample {
    float count, mean;
} xf_sample;

/* Callbacks that have ended. */
typedef struct xf_results {
    xf_sample successes, failures; /* the slow failures only */
    float squares;                 /* the sum of the successes' squared logarithms */
    float repeats, quick_failures;
} xf_results;

/* Starts zeroed. */
typedef struct xf_report {
    xf_results limited, unlimited; /* by whether the callback began under the adaptive limit */
    xf_sample usual;               /* what a process had learnt alone */
    xf_sample waits;               /* for a turn, in plain milliseconds */
    bool held_back; /* a call had to wait or do without, because of the adaptive limit */
} xf_report;

/* Starts zeroed. It is stored as it stands, in words of four bytes. */
typedef struct xf_rule {
    uint32_t phase;
    uint32_t changes;      /* of phase, so far */
    uint32_t now_ms;       /* of the latest merge, on a clock that wraps */
    uint32_t wait_reports; /* so far, which tells a process whether others wait */
    uint32_t windows;      /* since `usual` was last measured */
    uint32_t growth;       /* the limit's factor, until it meets the origin's capacity; then 0 */
    float limit;
    float score;        /* of harm, while dormant */
    float streak;       /* slow failures under the limit since the last answer */
    float unsettled;    /* results still to come that began under a very different limit */
    xf_sample usual;    /* successes of an origin that is not loaded */
    xf_sample variance; /* of successes */
    xf_sample recent, failure, wait_ms; /* the last few successes, slow failures and waits */
    xf_results window;                  /* under the present limit */
    /* The time since the phase began, the window began, a call waited for a place, one was held
     * back, a callback succeeded, and one succeeded quickly under the cut. */
    float phase_ms, window_ms, unwaited_ms, unqueued_ms, unanswered_ms, calm_ms;
    float excused_ms; /* what is left of the trust that follows a cut in vain */
} xf_rule;

enum {
    XF_RULE_SIZE = sizeof(xf_rule)
};

/* Whether a failure took long enough to be harm. */
bool xf_rule_is_harm(const xf_rule *rule, float ms);

/* Whether a success took so long that a dormant process should look at the fleet's state. Otherwise
 * those that were lucky enough never to fail would go on without a limit, and hide the cure. */
bool xf_rule_is_suspect(const xf_rule *rule, float ms);

/* Notes `count` callbacks that ended alike. */
void xf_report_ending(xf_report *report, const xf_rule *rule, xf_ending ending, bool limited,
                      float ms, float count);
void xf_report_wait(xf_report *report, float ms);
/* Starts a process's first report with what its own state has learnt. */
void xf_report_history(xf_report *report, const xf_rule *own);
void xf_report_add(xf_report *report, const xf_report *more);
bool xf_report_is_empty(const xf_report *report);

/* Moves the rule's clock on to `now_ms`, unless it is past that, and takes the report in. */
void xf_rule_merge(xf_rule *rule, const xf_report *report, uint32_t now_ms);

/* The most callbacks that may run at once, or 0 for any number. */
unsigned xf_rule_limit(const xf_rule *rule);

/* The age at which a callback is taken to hang, and no longer counts against the limit. */
uint32_t xf_rule_hang_ms(const xf_rule *rule);

/* How long a get waits for a turn under the limit: as long as it would have taken to fail without
 * one. A longer wait would hold threads that hits need, and do more harm than the overload. */
uint32_t xf_rule_patience_ms(const xf_rule *rule);

/* For how much longer others may be taken to wait, given a state that is `age_ms` old. */
uint32_t xf_rule_crowd_ms(const xf_rule *rule, float age_ms);

/* The mean pause between a waiting process's tries for a place, and how many places each tries.
 * `calls` wait in the process, the first for `waited_ms` so far, and so do about `rivals` other
 * processes. */
uint32_t xf_rule_pace_ms(const xf_rule *rule, size_t calls, float waited_ms, uint32_t rivals,
                         unsigned *width);

void xf_rule_encode(const xf_rule *rule, unsigned char bytes[XF_RULE_SIZE]);
/* Returns false, and changes nothing, for bytes that are no state. */
bool xf_rule_decode(xf_rule *rule, const unsigned char bytes[XF_RULE_SIZE]);

#endif

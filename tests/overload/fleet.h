/* A simulated fleet in front of a simulated origin, in virtual time. The rule is the library's. The
 * way in which processes share it and take places is a model of src/limits, with its round trips.
 *
 * Gets arrive at a fixed rate, for Zipf keys. One is answered if it has a value within twice the
 * callback's timeout, and is dropped once it has waited one timeout for a thread. */
#ifndef TESTS_OVERLOAD_FLEET_H
#define TESTS_OVERLOAD_FLEET_H

#include <stdbool.h>
#include <stdint.h>

/* With n calls and load = n / knee above 1, each runs at 1 / load / (1 + thrash * (load - 1)) of
 * full speed. */
typedef struct origin_model {
    double knee;
    double slowness; /* multiplies every call's work */
    double hanging;  /* the share of keys that never answer; 1 is a dead origin */
    double failing;  /* the share of keys that fail in a tenth of the time */
} origin_model;

typedef struct scenario {
    uint64_t seed;
    unsigned processes, threads, keys;
    double gets_per_s, round_trip_ms;
    double work_ms, sigma, thrash, timeout_ms;
    double costly;        /* the share of keys that cost 20 times the rest */
    unsigned connections; /* calls beyond these are refused at once; 0 for no such limit */
    bool keeps_working;   /* on calls that were given up */
    double uncached;      /* the share of gets that are for a key never seen before */
    bool cold;            /* processes have run no callback before the event */
    bool flush;           /* the event empties the backend */
    double kill_ms;       /* when half of the processes are replaced and the state is lost; or 0 */
    /* The origin is `during` from event_ms until return_ms. Gets count from event_ms on. */
    origin_model usual, during;
    double event_ms, return_ms, end_ms;
} scenario;

enum {
    NO_LIMIT = 0,
    ADAPTIVE = -1
};

typedef struct outcome {
    double answered;          /* the share of gets */
    double commands_per_turn; /* that the limit sent to the backend */
    double last_refusal_ms;
    unsigned failures, delayed, engagements; /* callbacks that failed, and that waited for a turn */
} outcome;

/* `limit` is one of the two above, or a fixed one. With `trace`, it prints the rule's course. */
outcome simulate(const scenario *s, int limit, bool trace);

#endif

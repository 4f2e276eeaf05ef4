/* max_shared_recomputes, as that many reserved keys. A callback runs only while its process holds
 * the lease on one of them, so a killed holder's place comes back by itself.
 *
 * One broker in each process asks for places on behalf of all its callers, which stand in line. It
 * works in rounds of requests, started from the timer thread. For a new caller it sweeps the keys,
 * in rounds that double in width. If all are held, it tries a few at random intervals from then on.
 *
 * Waiting processes all poll at the same rate, so each has the same chance. To keep a busy process
 * from taking its own place straight back, those that wait keep one more key fresh, and a process
 * that finds it so when it frees a place waits an interval like the others. */
#ifndef XF_LIMITS_PLACES_H
#define XF_LIMITS_PLACES_H

#include "store/leases.h"

typedef enum xf_seeking {
    XF_NOT_SEEKING,
    XF_ASKING,  /* the first sweep is under way, which takes a few round trips at most */
    XF_REFUSED, /* every place is held, and it waits its turn */
    XF_PLACED   /* or the backend could not be asked, and `place` is NULL */
} xf_seeking;

/* Zeroed, but for `wake`. The rest is under the broker's mutex. */
typedef struct xf_seeker {
    void (*wake)(struct xf_seeker *seeker); /* with that mutex held, when `state` changes */
    xf_link link;
    xf_seeking state;
    struct xf_place *place;
    uint64_t returning_round; /* which gives its last place back; 0 if none does */
} xf_seeker;

typedef struct xf_places {
    xf_leases *leases;
    size_t limit;
    uint64_t ours[65536 / 64]; /* a bit for each place that this process holds, or is asking for */

    pthread_mutex_t mutex; /* guards the rest; taken after a shard's, and before the timers' */
    pthread_cond_t round_ended;
    xf_link line;
    xf_link in_use, spent; /* places */
    size_t wanted;         /* the length of the line */
    xf_timer timer;
    uint64_t random;
    uint64_t rounds; /* begun so far */
    size_t in_flight;
    uint64_t not_before_ns; /* for the next attempt */
    uint64_t announced_ns;  /* when it last said that it is waiting */
    bool met_holder;        /* in its last sweep */
    struct {
        size_t next, tried, width; /* the width is 0 between sweeps */
        size_t failures;
        bool answered, gave_back;
    } sweep;
} xf_places;

/* With a limit of 0, only xf_places_close is then called. */
void xf_places_init(xf_places *places, xf_leases *leases, size_t limit);

/* Waits until every place has been given back, once no seeker is left. */
void xf_places_close(xf_places *places);

/* Puts a seeker in line, unless it is there or has its place, and returns how it stands. */
xf_seeking xf_place_seek(xf_places *places, xf_seeker *seeker);

/* Gives up the seeker's place, or its place in line. */
void xf_place_leave(xf_places *places, xf_seeker *seeker);

/* Waits until the backend has been told of the place that the seeker left. A program that exits
 * after its last call would otherwise keep that place for a whole lease. */
void xf_place_await_return(xf_places *places, const xf_seeker *seeker);

#endif

/* Paced traffic of every kind on one cache: blocking, batched, nested, background, scheduled and
 * from an event loop, with tags, and with callbacks that fail, overrun and end their threads. Every
 * answer is checked. */
#ifndef FLEET_TRAFFIC_H
#define FLEET_TRAFFIC_H

#include "fleet/site.h"

#include <pthread.h>

enum {
    TRAFFIC_THREADS = 3
};

typedef enum traffic_kind {
    TRAFFIC_BLOCKING,
    TRAFFIC_BATCH,
    TRAFFIC_BACKGROUND,
    TRAFFIC_SCHEDULED,
    TRAFFIC_ASYNC,
    TRAFFIC_NESTED,
    TRAFFIC_KINDS
} traffic_kind;

typedef struct traffic {
    xfetch_cache *cache;
    _Atomic uint64_t draws;
    atomic_bool pausing;
    atomic_int retained;                        /* arguments not yet released */
    _Atomic uint64_t recomputes[TRAFFIC_KINDS]; /* by the kind of call that ran them */
    pthread_t threads[TRAFFIC_THREADS];
} traffic;

/* Each start makes new threads. Schedules and background work go on through a pause. */
void traffic_start(traffic *t);
void traffic_pause(traffic *t);

#endif

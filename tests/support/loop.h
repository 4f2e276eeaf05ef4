/* A test's side of async.h: a loop on poll, and calls that note what happens to them. */
#ifndef SUPPORT_LOOP_H
#define SUPPORT_LOOP_H

#include "support/fixture.h"

#include <xfetch/async.h>
#include <xfetch/origin.h>

/* Starts zeroed but for `f`. Its callbacks assert that they run on the thread that made it. */
typedef struct ticket {
    fixture *f;
    bool defers;     /* start only keeps the job, instead of asking the origin and finishing */
    xfetch_job *job; /* the one that was kept */
    xfetch_call *call;
    unsigned starts, dones;
    answer got;
} ticket;

xfetch_async *open_loop(fixture *f);
/* Dispatches if the descriptor becomes readable within `wait_ms`, and says whether it did. */
bool turn_loop(xfetch_async *loop, int wait_ms);

#define RUN_UNTIL(loop, condition) AWAIT((condition) || (turn_loop(loop, 1) && (condition)))

void ticket_start(xfetch_job *job, void *arg);
void ticket_done(xfetch_status status, xfetch_value *value, void *arg);
/* With the fixture's policy. The ticket must outlast any background work. */
xfetch_status submit_get(xfetch_async *loop, const char *key, ticket *call);
answer await_answer(xfetch_async *loop, ticket *call);
/* One get, on a loop of its own. */
answer get_by_loop(fixture *f, const char *key);
/* Gives a kept job its result, and finishes it. */
void finish_job(ticket *call, const char *text);

enum {
    MOST_BATCHED = 8
};

/* The same for a batch, with a key for each letter of a string. */
typedef struct batch_ticket {
    fixture *f;
    bool defers;
    xfetch_job *jobs[MOST_BATCHED]; /* those of the latest start */
    size_t job_count;
    xfetch_call *call;
    unsigned starts, dones;
    xfetch_status status;
    xfetch_item items[MOST_BATCHED];
    answer got[MOST_BATCHED];
} batch_ticket;

xfetch_status submit_batch(xfetch_async *loop, const char *letters, batch_ticket *call);
/* Gives each kept job its key as its value, and finishes it. */
void finish_jobs(batch_ticket *call);

/* The calls that can get a key. */
typedef enum way {
    BY_GET,
    BY_BATCH,
    BY_LOOP,
    BY_LOOP_BATCH,
    WAYS
} way;

/* One get from the fixture's origin. It leaves the value's message in `last_message`. */
answer get_by(way how, fixture *f, xfetch_cache *cache, const xfetch_policy *policy,
              const char *key);
extern _Thread_local char last_message[512];

/* Runs a scene once for each way, on a cache and an origin that start afresh. */
void in_each_way(fixture *f, void (*scene)(fixture *f, way how));

#define IN_EACH_WAY(kinds, scene) ON(kinds, scene##_in_each_way)
#define EACH_WAY(scene)                                                                            \
    static void scene(fixture *f, way how);                                                        \
    static void scene##_in_each_way(fixture *f) {                                                  \
        in_each_way(f, scene);                                                                     \
    }                                                                                              \
    static void scene(fixture *f, way how)

#endif

/* A test's side of async.h: a loop on poll, and calls that note what happens to them. */
#ifndef SUPPORT_LOOP_H
#define SUPPORT_LOOP_H

#include "support/fixture.h"

#include <xfetch/async.h>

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

#endif

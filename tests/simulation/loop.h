/* The event loops of each process. One starts when the first call is sent to it. */
#ifndef SIMULATION_LOOP_H
#define SIMULATION_LOOP_H

#include "simulation/call.h"

typedef struct loop {
    process *process; /* NULL until it is started */
    xfetch_async *async;
    xf_link inbox;      /* calls to make and, if they have begun, to cancel */
    xf_link running;    /* jobs; see origin.c */
    unsigned finishing; /* jobs that have their outcome, and have yet to tell the loop */
    bool stopping, closing, closed;
} loop;

void loops_reset(void);

/* Whether async.h has this kind of call. */
bool loop_can_make(const call *c);

/* Sends a call to one of its process's loops. Returns false when that one is closing. */
bool loop_send(call *c);

/* Asks a call's loop to cancel it. */
void loop_cancel(call *c);

/* Makes a call from the loop's own thread. A loop wakes its own address when one of its calls ends,
 * when it begins to close, and when it has closed. */
void loop_call_now(loop *l, call *c);

void loop_await_closed(const loop *l);

/* Makes one of a process's loops close its handle. */
void loops_close_one(process *p);

/* Returns when all of them have. */
void loops_close(process *p);

#endif

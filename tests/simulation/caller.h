/* The users of a cache: each call has a thread of its own, or goes to an event loop. */
#ifndef SIMULATION_CALLER_H
#define SIMULATION_CALLER_H

#include "simulation/call.h"

/* Makes a random call, unless the process has begun to close its cache by then. */
void call_soon(process *p);

/* Makes a blocking call on this thread. */
void call_and_wait(call *c);

#endif

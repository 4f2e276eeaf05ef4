/* The callbacks. They take time, fail, hang and call the cache, as their world's odds say. The
 * argument of each is a call. */
#ifndef SIMULATION_ORIGIN_H
#define SIMULATION_ORIGIN_H

#include "simulation/call.h"

xfetch_recompute_fn origin_recompute;
xfetch_recompute_many_fn origin_recompute_many;
xfetch_start_fn origin_start;
xfetch_start_many_fn origin_start_many;

/* A loop that closes hands its keys on, so for the history its running jobs end there. */
void origin_drop_jobs(xf_link *running);

#endif

/* Counters belong to a process, and a scrape reaches only one worker. So each worker copies its
 * counters to memory that all share, and the one that is asked adds them up. */
#ifndef EXAMPLES_PREFORK_METRICS_H
#define EXAMPLES_PREFORK_METRICS_H

#include <xfetch/xfetch.h>

#define MAX_WORKERS 64

/* In the master, before it forks. */
void metrics_open(unsigned workers);

/* In a new worker. It carries on the counts of the one that it replaces, so no total ever falls. */
void metrics_join(unsigned worker);
void metrics_publish(xfetch_cache *cache);

/* Prometheus text for the whole server, valid until the next call. */
const char *metrics_page(xfetch_cache *cache);

#endif

/* The keys that a cache keeps warm. */
#ifndef XF_API_SCHEDULE_H
#define XF_API_SCHEDULE_H

#include <xfetch/xfetch.h>

/* Ends them all, once no call can add another. */
void xf_schedules_close(xfetch_cache *cache);

#endif

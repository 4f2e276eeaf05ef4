/* Numbered keys, and values that say which key and version they are, so that any byte out of place
 * shows. Only open_cache, counters_of and start_helper assert; the rest may run on any thread. */
#ifndef MEMORY_NUMBERED_H
#define MEMORY_NUMBERED_H

#include "unit/unit.h"

#include <xfetch/xfetch.h>

enum {
    SMALLEST_VALUE = 12,
    LARGEST_VALUE = 8192
};

#define ABSENT 0           /* in place of a version, which starts at 1 */
#define GARBLED UINT32_MAX /* the bytes are no value of that key */

/* Of 0 to 40 bytes, with zeros in it. */
typedef struct numbered_key {
    size_t size;
    unsigned char bytes[40];
} numbered_key;

numbered_key key_of(uint32_t number);

xfetch_cache *open_cache(const xfetch_config *config);
xfetch_counters counters_of(xfetch_cache *cache);

/* A NULL policy keeps the value for ever. */
xfetch_status store(xfetch_cache *cache, uint32_t number, uint32_t version, size_t size,
                    const xfetch_policy *policy);
xfetch_status discard(xfetch_cache *cache, uint32_t number);

/* Stores version 1 of `count` keys, and counts how many of such a range a peek finds. */
xfetch_status store_many(xfetch_cache *cache, uint32_t first, uint32_t count, size_t size,
                         const xfetch_policy *policy);
size_t count_found(xfetch_cache *cache, uint32_t first, uint32_t count);

/* Runs a task on another thread, and waits for it. The thread stays until end_helper, so that the
 * cache and malloc both know it from every other. */
typedef struct helper helper;
helper *start_helper(void);
void run_on(helper *self, void (*task)(void *), void *arg);
void end_helper(helper *self);

uint32_t version_in(const xfetch_value *value, uint32_t number);

/* The two ways in which a hit reaches the memory backend. Neither stores anything. */
typedef enum route {
    BY_GET,
    BY_PEEK
} route;

/* Each returns the version that it found. */
uint32_t hold(xfetch_cache *cache, uint32_t number, route way, xfetch_value *value);
uint32_t look(xfetch_cache *cache, uint32_t number, route way);

#endif

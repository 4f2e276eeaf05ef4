/* One use of the public API, and how it enters the history. Blocking calls (caller.c), event loops
 * (loop.c) and callbacks (origin.c) share it. In the timeline, event N is "#N" and makes "vN". */
#ifndef SIMULATION_CALL_H
#define SIMULATION_CALL_H

#include "simulation/fiber.h"

#include <inttypes.h>
#include <xfetch/async.h>
#include <xfetch/origin.h>

enum {
    MEMORY_BYTES = 32 << 10,
    LARGE_VALUE_SIZE = MEMORY_BYTES /* too large for any backend */
};

typedef struct call {
    process *process;
    history_kind kind; /* HISTORY_BACKGROUND for a schedule, and for what a get leaves to do */
    xfetch_policy policy;
    unsigned char keys[MAX_KEYS];
    size_t key_count;                /* more than one in a batch */
    history_event *events[MAX_KEYS]; /* by key */
    unsigned char tag;               /* as a bit, of a write by tag; otherwise 0 */
    bool clears;
    const xfetch_value *seen;    /* that it rejects */
    xfetch_item items[MAX_KEYS]; /* of a batch */
    struct call *outer;          /* whose callback made this call */
    uint64_t start_ns;
    unsigned callbacks;
    bool retained, released, ended;

    fiber *thread; /* of a blocking call, while it can be cancelled */

    struct loop *loop; /* or NULL */
    xf_link link;      /* in the loop's inbox */
    xfetch_call *handle;
} call;

void calls_reset(void);

/* Whether the world has room for another call, with all that it may lead to. */
bool calls_have_room(void);

xfetch_policy random_policy(void);

/* A call of a random kind, or with `outer` mostly a get. It is unfinished until call_end. */
call *call_new(process *p, call *outer);

/* A call with the first key and the policy of another. */
call *call_new_like(const call *like, history_kind kind);

/* Now and then, a call that rejects the answer to another; or NULL. */
call *call_new_rejection(const call *c, const xfetch_value *value);

/* Now and then makes a get a batch. */
void call_maybe_batch(call *c);

void call_begin(call *c);
void call_begin_schedule(call *c);
history_event *call_event(const call *c);

/* Puts one key's answer into the history. `value` may be NULL. */
void call_answer(const call *c, uint32_t key, xfetch_status status, const xfetch_value *value);

void call_end(call *c);

/* The event to which a callback's job belongs. For background work it is a new one. */
history_event *call_event_for_job(call *c, uint32_t key);

uint64_t event_number(const history_event *event);

/* A value starts with its version. */
typedef struct value_bytes {
    uint64_t version;
    unsigned char padding[LARGE_VALUE_SIZE];
} value_bytes;

/* Writes the value that an event makes, and returns its size. */
size_t make_value(history_event *event, value_bytes *bytes);
uint64_t version_in(const void *data);

#define TELL_OF(event, format, ...)                                                                \
    TELL("p%u #%-2" PRIu64 " k%c " format, (event)->process, event_number(event),                  \
         (event)->key == HISTORY_ALL ? '*' : '0' + (int)(event)->key, __VA_ARGS__)

#endif

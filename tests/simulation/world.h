/* The simulated world: processes that each have a real cache, one virtual clock, one random stream
 * that decides everything, and the history of what happened. */
#ifndef SIMULATION_WORLD_H
#define SIMULATION_WORLD_H

#include "base/clock.h"
#include "base/list.h"
#include "simulation/history.h"
#include "simulation/tally.h"

#include <string.h>

enum {
    MAX_PROCESSES = 4,
    MAX_LOOPS = 2, /* in each process */
    MAX_KEYS = 3,
    MAX_TAGS = 2,
    MAX_EVENTS = 4096
};

#define ORIGIN_NS XF_SECOND

#define PICK(...)                                                                                  \
    ((const uint64_t[]){__VA_ARGS__}[below(sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))])

typedef struct process {
    uint32_t number;
    xfetch_cache *cache;
    bool tags; /* its config has them */
    bool dead, closing, closed;
    uint64_t paused_until_ns, unreachable_until_ns, silent_until_ns;
    unsigned unfinished; /* calls, and arguments that the cache has retained */
    unsigned callbacks;  /* that are running, and borrow no permit */
    xf_link blocks;      /* its memory, which nobody frees if it is killed */
} process;

/* Each has what the one before it has, from the second on. */
typedef enum backend_kind {
    BACKEND_MEMORY,
    BACKEND_THREE_METHODS,
    BACKEND_LEASES,
    BACKEND_PERFORM,
    BACKEND_SUBMIT
} backend_kind;

/* What a seed has chosen. Most faults are off in most worlds: each one excuses something, and a
 * world with all of them would excuse everything. */
typedef struct settings {
    uint32_t processes, keys;
    backend_kind backend;
    bool watch, get_many, peek, listen; /* the backend has these methods */
    bool watched;                       /* a wake-up is sure to come, and it says so */
    bool all_kinds;                     /* its `perform` knows those after the swap too */
    bool strict_leases;  /* a token is lost when its lease ends, and not only when it is replaced */
    bool keeps_records;  /* for longer than it is asked to */
    uint64_t latency_ns; /* the longest that a request or a reply takes, unless it is late */
    unsigned time_slice; /* a thread is overtaken within so many lock and atomic operations */
    xfetch_config config;
    uint64_t gap_ns;     /* the scale of the time between calls */
    unsigned tag_writes; /* one call in so many invalidates or expires a tag; or 0 */
    bool mixed_policies;
    xfetch_policy policy;
    unsigned odds[TALLIES]; /* in a thousand, wherever the thing can happen */
} settings;

typedef struct simulation {
    process processes[MAX_PROCESSES];
    settings settings;
    uint64_t random, now_ns;
    history_event events[MAX_EVENTS];
    size_t event_count;
    history_verdict failure; /* from world_fail */
    FILE *timeline;          /* or NULL */
    uint64_t tallies[TALLIES];
} simulation;

/* There is one, because the system calls that it stands in for have no argument to find it by. */
extern simulation world;

void world_reset(uint64_t seed);

/* Ends the world over something that needs no checker to see. */
_Noreturn void world_fail(int promise, const char *reason);

/* The time, which is different for each who asks. */
static inline uint64_t instant_ns(void) {
    return ++world.now_ns;
}

uint64_t below(uint64_t limit);
bool one_in(uint64_t count);

/* Mostly short, and now and then as long as `limit_ns`. */
uint64_t up_to(uint64_t limit_ns);

/* Decides by this world's odds whether something happens, and counts it if so. */
bool happens(tally what);

history_event *begin_event(history_kind kind, uint32_t process_number, uint32_t key);

/* Puts a fault that begins now into the history and the timeline. */
void note_fault(tally what, history_kind kind, uint32_t process_number, uint32_t key,
                uint64_t duration_ns);

/* A process's allocator. Freed memory is overwritten, so that a later use of it shows. */
void *process_allocate(void *owner, size_t size);
void process_free(void *owner, void *memory);

/* Frees what a process still has, and returns whether there was any. */
bool process_reclaim(process *p);

/* One line of the timeline. Its arguments cost nothing while there is none. */
#define TELL(...) (world.timeline ? tell(__VA_ARGS__) : (void)0)
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);

#endif

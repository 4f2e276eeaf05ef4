/* Processes that ask for many keys at once, in each way that a program can. Keys are numbers, and
 * a key's value is its own name. The benchmark uses this too. */
#ifndef FLEET_HERD_H
#define FLEET_HERD_H

#include "fleet/child.h"

#include <pthread.h>

enum {
    HERD_MOST_MEMBERS = 128,
    HERD_MOST_DEMANDS = 4096
};

typedef enum herd_way {
    AS_A_BATCH,
    ON_A_LOOP,  /* with a call for each key */
    ON_THREADS, /* with a thread for each key */
    IN_TURN     /* with one get after another */
} herd_way;

/* One member's wish for a range of keys. It is in shared memory. */
typedef struct demand {
    herd_way way;
    size_t first, count;
    bool held; /* a callback returns only when `released` covers its keys */
    atomic_size_t released;

    atomic_size_t computed; /* keys that its callbacks have been given */
    atomic_size_t answered, timed_out, ended;
    _Atomic uint64_t began_ns, result_ns, ended_ns; /* of the latest callback, and answer */

    struct herd *owner;
    size_t member;
    xfetch_policy policy;
    pthread_t thread;
} demand;

typedef struct herd {
    xfetch_policy policy; /* of the demands that are made from now on */
    bool tags;            /* each value carries a tag of its own, and one that all share */

    size_t size, demand_count;
    pid_t pids[HERD_MOST_MEMBERS];
    int sockets[HERD_MOST_MEMBERS];
    demand demands[HERD_MOST_DEMANDS];
} herd;

/* The policy is XFETCH_LOCK, and nothing in it ends before the test's patience does. */
herd *herd_new(void);
/* Starts members, and returns the number of the first. */
size_t herd_add(herd *h, size_t count, const site *place, xfetch_config config);
void herd_kill(herd *h, size_t member);
/* Requires that every member left alive ends its demands and exits cleanly. */
void herd_end(herd *h);

xfetch_counters herd_counters(const herd *h, size_t member);

demand *herd_ask(herd *h, size_t member, demand wish);
/* These return once all the keys are in callbacks, which are held; once all are waited for. */
demand *herd_hold(herd *h, size_t member, herd_way way, size_t first, size_t count);
demand *herd_wait(herd *h, size_t member, herd_way way, size_t first, size_t count);

/* Releases its callbacks, waits for its end, and requires that every key had its value. */
const demand *herd_finish(demand *d);

#endif

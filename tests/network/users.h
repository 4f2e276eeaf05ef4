/* What a service does with a cache: calls from many threads, batches, and an event loop. Keys are
 * numbers, and a key's value is its own name. */
#ifndef NETWORK_USERS_H
#define NETWORK_USERS_H

#include "fleet/child.h"
#include "support/farm.h"

#include <pthread.h>
#include <xfetch/async.h>

enum {
    MOST_THREADS = 200
};

typedef struct key {
    char text[16];
    size_t size;
} key;

key key_of(size_t number);
uint64_t ms_since(uint64_t start_ns);

/* XFETCH_LOCK, and nothing in it ends before the test's patience does. */
xfetch_policy lasting_policy(void);

/* Callbacks whose `arg` is an atomic_size_t, which counts their keys. */
int compute(xfetch_job *job, void *arg);
int compute_many(xfetch_job *const *jobs, size_t count, void *arg);

/* Gets keys `first` to `first + count - 1` in one batch. Returns how many had their value. */
size_t get_range(xfetch_cache *cache, size_t first, size_t count, const xfetch_policy *policy,
                 xfetch_recompute_many_fn *recompute, void *arg);
/* Stores keys 0 to `count - 1`. */
void fill(xfetch_cache *cache, size_t count);
bool is_cached(xfetch_cache *cache, size_t number);

/* Counts the log lines that hold `words`, in the caches that the farm opens from now on. */
typedef struct log_watch {
    const char *words;
    atomic_size_t count;
} log_watch;

void watch_log(farm *f, log_watch *watch);

xfetch_counters counters_of(xfetch_cache *cache);

/* Threads that all begin `work` at the same moment. */
typedef struct crowd {
    xfetch_cache *cache;
    void (*work)(struct crowd *self, size_t index);
    atomic_bool ending;  /* for work that loops */
    atomic_size_t count; /* for the work to count in */
    _Atomic uint64_t longest_ms;

    size_t size;
    atomic_size_t arrived;
    pthread_barrier_t barrier;
    pthread_t threads[MOST_THREADS];
} crowd;

void crowd_start(crowd *c, size_t size);
void crowd_end(crowd *c);

/* Work for a crowd: counts a hit on the key that has the thread's number. */
void hit_once(crowd *c, size_t index);

/* A thread inside a batch's callback, and so the holder of its keys, until it is let go. */
typedef struct holder {
    xfetch_cache *cache;
    size_t first, count;
    atomic_bool holding, released;
    pthread_t thread;
} holder;

void holder_start(holder *h); /* returns once it holds */
void holder_end(holder *h);

/* An event loop that counts its answers. Its callbacks compute at once. */
typedef struct event_loop {
    xfetch_async *async;
    size_t pending, computed;
    size_t statuses[XFETCH_CANCELLED + 1];
} event_loop;

event_loop loop_open(xfetch_cache *cache);
void loop_get(event_loop *loop, size_t number, const xfetch_policy *policy, xfetch_call **call);
/* Runs the callbacks that are due within a millisecond. */
void loop_turn(event_loop *loop);

#define LOOP_UNTIL(loop, condition) AWAIT((loop_turn(loop), (condition)))

#endif

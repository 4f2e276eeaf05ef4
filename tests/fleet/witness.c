#include "fleet/witness.h"

#include "support/pick.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    THREADS = 3,
    /* A write excuses much, so the last keys get none. Only the first is read without a lock. */
    KEYS = 6,
    WRITTEN_KEYS = 3,
    TAGS = 2,
    PAUSE_MS = 24, /* between a thread's calls, at most */
    RECOMPUTE_MS = 40,
    /* Time lost to other work on the machine, past which it is recorded as a fault. */
    LATE_COMMIT_MS = 20,
    LATE_HEARTBEAT_MS = LEASE_MS / 4
};

typedef struct witness {
    ledger *book;
    xfetch_cache *cache;
    uint32_t process;
    uint64_t random;
    history_event *call;
    bool can_clear;
} witness;

/* What was stored before it is in memory before what comes after, should a kill fall between. */
static void in_order(void) {
    atomic_signal_fence(memory_order_seq_cst);
}

static history_event *add_event(ledger *book, history_kind kind, uint32_t process, uint32_t key) {
    size_t index = book->count++;
    REQUIRE(index < MOST_EVENTS);
    book->events[index] = (history_event){.kind = kind, .process = process, .key = key};
    return &book->events[index];
}

history_event *ledger_add_fault(ledger *book, history_kind kind, uint32_t process,
                                uint64_t start_ns, uint64_t end_ns) {
    history_event *fault = add_event(book, kind, process, HISTORY_ALL);
    fault->end_ns = end_ns;
    in_order();
    fault->start_ns = start_ns;
    return fault;
}

static uint64_t own_version(const witness *w) {
    return (uint64_t)(w->call - w->book->events) + 1;
}

static uint64_t version_in(const void *data, size_t size) {
    uint64_t version = 0;
    REQUIRE(!data || size == sizeof version);
    if (data)
        memcpy(&version, data, sizeof version);
    return version;
}

static void hold_if_ordered(orders *mine) {
    if (mine->held && atomic_exchange(&mine->hold, false))
        AWAIT(!mine->held);
}

static void make_call(witness *w, history_kind kind, uint32_t key, bool nested);

/* A value is built from one with a lower key, so that there is no cycle. Its own tags come last. */
static void take_tags(const witness *w, xfetch_job *job) {
    witness inner = *w;
    inner.random += own_version(w);
    history_job *record = &w->call->job;
    if (w->call->key > 0 && pick(&inner.random, 2) == 0) {
        make_call(&inner, HISTORY_GET, pick(&inner.random, w->call->key), true);
        record->input = own_version(&inner);
    }
    record->tags = record->input ? 0 : pick(&inner.random, 1 << TAGS);
    for (unsigned tag = 1; tag < 1 << TAGS; tag *= 2)
        REQUIRE(!(record->tags & tag) || xfetch_job_tag(job, &tag, sizeof tag) == XFETCH_OK);
}

static int recompute(xfetch_job *job, void *arg) {
    witness *w = arg;
    history_job *record = &w->call->job;
    size_t size;
    const void *previous = xfetch_job_previous(job, &size);
    record->previous = version_in(previous, size);
    record->start_ns = real_ns();
    in_order();
    record->version = own_version(w);

    if (w->call->policy.strategy & (XFETCH_LOCK | XFETCH_STALE))
        hold_if_ordered(&w->book->orders[w->process]);
    nap_ms(pick(&w->random, RECOMPUTE_MS));
    if (w->book->config.tags)
        take_tags(w, job);
    record->error = pick(&w->random, 8) == 0 ? (int)record->version : 0;
    REQUIRE(xfetch_job_set(job, &record->version, sizeof record->version) == XFETCH_OK);
    record->end_ns = real_ns();
    in_order();
    record->outcome = record->error ? HISTORY_FAILURE : HISTORY_RESULT;
    return record->error;
}

static xfetch_policy choose_policy(witness *w, uint32_t key) {
    static const unsigned strategies[] = {XFETCH_LOCK, XFETCH_LOCK | XFETCH_EARLY, XFETCH_STALE,
                                          XFETCH_EARLY};
    /* Few wait for long, or every thread would soon be waiting for one dead holder. */
    static const uint64_t waits_ms[] = {0, 10, 60, 60, 60, 60, 60, PATIENCE_MS};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    policy.strategy = strategies[pick(&w->random, COUNT(strategies) - (key > 0))];
    policy.strategy |= pick(&w->random, 8) == 0 ? XFETCH_DIRECT : 0;
    policy.wait_ms = waits_ms[pick(&w->random, COUNT(waits_ms) - (pick(&w->random, 8) > 0))];
    policy.ttl_ms = 150 + pick(&w->random, 250);
    policy.stale_ms = pick(&w->random, 300);
    policy.stale_if_error_ms = pick(&w->random, 4) == 0 ? 200 : 0;
    policy.backoff_ms = 150;
    return policy;
}

static xfetch_status perform(witness *w, xfetch_value *value) {
    const history_event *call = w->call;
    const uint32_t *key = &call->key;
    if (call->tag && call->kind == HISTORY_EXPIRE)
        return xfetch_expire_tag(w->cache, &call->tag, sizeof call->tag);
    if (call->tag)
        return xfetch_invalidate_tag(w->cache, &call->tag, sizeof call->tag);
    if (*key == HISTORY_ALL)
        return xfetch_clear(w->cache);
    switch (call->kind) {
    case HISTORY_SET:
        return xfetch_set(w->cache, key, sizeof *key, &call->policy, &call->job.version,
                          sizeof call->job.version);
    case HISTORY_INVALIDATE:
        return xfetch_invalidate(w->cache, key, sizeof *key);
    case HISTORY_EXPIRE:
        return xfetch_expire(w->cache, key, sizeof *key);
    default:
        return xfetch_get(w->cache, key, sizeof *key, &call->policy, recompute, w, value);
    }
}

/* With the key HISTORY_ALL it writes a tag or, now and then, clears. */
static void make_call(witness *w, history_kind kind, uint32_t key, bool nested) {
    history_event *call = w->call = add_event(w->book, kind, w->process, key);
    bool clears = w->can_clear && kind == HISTORY_INVALIDATE && pick(&w->random, 6) == 0;
    call->tag = key == HISTORY_ALL && !clears ? 1u << pick(&w->random, TAGS) : 0;
    call->policy = choose_policy(w, key);
    call->direct = call->policy.strategy & XFETCH_DIRECT;
    call->nested = nested;
    call->job.ttl_ms = call->policy.ttl_ms;
    call->job.version = kind == HISTORY_SET ? own_version(w) : 0;
    in_order();
    call->start_ns = real_ns();

    xfetch_value value = {0};
    call->status = perform(w, &value);
    call->source = value.source;
    call->error = value.error;
    call->ttl_left_ms = value.ttl_left_ms;
    call->version = version_in(value.data, value.size);
    in_order();
    call->end_ns = real_ns();
    xfetch_release(&value);
    if (call->job.end_ns && call->end_ns - call->job.end_ns > LATE_COMMIT_MS * MS)
        ledger_add_fault(w->book, HISTORY_DELAY, w->process, call->job.end_ns, call->end_ns);
}

static void make_random_call(witness *w) {
    static const history_kind writes[] = {HISTORY_INVALIDATE, HISTORY_EXPIRE, HISTORY_SET};
    uint32_t key = pick(&w->random, KEYS);
    if (w->book->config.tags && pick(&w->random, 60) == 0)
        make_call(w, writes[pick(&w->random, 2)], HISTORY_ALL, false);
    else if (key < WRITTEN_KEYS && pick(&w->random, 6) == 0)
        make_call(w, writes[pick(&w->random, COUNT(writes))], key, false);
    else
        make_call(w, HISTORY_GET, key, false);
}

static void *make_calls(void *arg) {
    witness *w = arg;
    while (!w->book->closing) {
        make_random_call(w);
        nap_ms(pick(&w->random, PAUSE_MS));
    }
    return NULL;
}

static uint64_t backend_errors(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    REQUIRE(xfetch_stats(cache, &counters) == XFETCH_OK);
    return counters.backend_errors;
}

/* A cut is over once its failures have ceased, which a breaker that it opened prolongs. */
static void cut_connections(const witness *w, const site *place) {
    uint64_t start_ns = real_ns(), errors;
    w->book->connections_cut += site_cut(place);
    w->book->orders[w->process].cut = false;
    xfetch_value value;
    do {
        errors = backend_errors(w->cache);
        nap_ms(50);
        xfetch_peek(w->cache, "", 0, &value);
    } while (backend_errors(w->cache) > errors);
    ledger_add_fault(w->book, HISTORY_OUTAGE, w->process, start_ns, real_ns());
    w->book->orders[w->process].recover = false;
}

/* On a busy machine, a writer to shared memory may lose the processor for so long that the others
 * give up. That is an outage for them, and only their counters show it. */
static void keep_watch(const witness *w, const site *place) {
    uint64_t errors = 0;
    for (uint64_t last_ns = real_ns(), now_ns; !w->book->closing; last_ns = now_ns) {
        if (w->book->orders[w->process].cut)
            cut_connections(w, place);
        nap_ms(10);
        now_ns = real_ns();
        if (now_ns - last_ns > LATE_HEARTBEAT_MS * MS)
            ledger_add_fault(w->book, HISTORY_DELAY, w->process, last_ns, now_ns);
        uint64_t errors_before = errors;
        errors = place->server ? 0 : backend_errors(w->cache);
        if (errors > errors_before)
            ledger_add_fault(w->book, HISTORY_OUTAGE, w->process, last_ns, real_ns());
    }
}

pid_t witness_start(ledger *book, const site *place, uint32_t process, uint64_t seed) {
    pid_t child = child_start();
    if (child > 0)
        return child;
    xfetch_config config = book->config;
    config.seed = seed;
    witness self = {book, site_open(place, config),       process, 0,
                    NULL, place->kind != SERVER_MEMCACHED};
    witness callers[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        callers[i] = self;
        callers[i].random = xf_random_next(&seed);
        REQUIRE(pthread_create(&threads[i], NULL, make_calls, &callers[i]) == 0);
    }
    keep_watch(&self, place);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    uint64_t closing_ns = real_ns();
    ledger_add_fault(book, HISTORY_CLOSE, process, closing_ns, closing_ns);
    xfetch_close(self.cache);
    _exit(EXIT_SUCCESS);
}

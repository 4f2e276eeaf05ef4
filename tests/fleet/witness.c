#include "fleet/witness.h"

#include "support/pick.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    THREADS = 3,
    /* A write excuses much, so the last keys get none. Only the first is read without a lock. */
    KEYS = 6,
    WRITTEN_KEYS = 3,
    TAGS = 2,
    PAUSE_MS = 24, /* between a thread's calls, at most */
    RECOMPUTE_MS = 40,
    SERVICE_PAUSE_MS = 2000,
    SERVICE_TTL_MS = 4000,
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

ledger *ledger_new(size_t capacity, const xfetch_config *config) {
    ledger *book = shared_memory(sizeof *book + capacity * sizeof *book->events);
    book->capacity = capacity;
    book->config = *config;
    return book;
}

void ledger_free(ledger *book) {
    munmap(book, sizeof *book + book->capacity * sizeof *book->events);
}

/* One for each of `count` keys, side by side. */
static history_event *add_events(ledger *book, history_kind kind, uint32_t process, uint32_t key,
                                 uint32_t count) {
    size_t index = atomic_fetch_add(&book->count, count);
    REQUIRE(index + count <= book->capacity);
    for (uint32_t i = 0; i < count; i++)
        book->events[index + i] = (history_event){.kind = kind, .process = process, .key = key + i};
    return &book->events[index];
}

history_event *ledger_add_fault(ledger *book, history_kind kind, uint32_t process,
                                uint64_t start_ns, uint64_t end_ns) {
    history_event *fault = add_events(book, kind, process, HISTORY_ALL, 1);
    fault->end_ns = end_ns;
    in_order();
    fault->start_ns = start_ns;
    return fault;
}

static uint64_t own_version(const witness *w) {
    return (uint64_t)(w->call - w->book->events) + 1;
}

/* A service has values of 100 KB, and a few that memcached must store in parts. */
static size_t value_size(const witness *w) {
    uint32_t key = w->call->key;
    if (!w->book->as_a_service)
        return sizeof(uint64_t);
    return key % SERVICE_GROUP_SIZE != 0                 ? 200
           : key < SERVICE_KEYS - 3 * SERVICE_GROUP_SIZE ? 100000
                                                         : 1500000;
}

/* A value is its version, over and over. */
static void *write_value(const witness *w, void *data) {
    REQUIRE(data);
    uint64_t version = own_version(w);
    for (size_t at = 0, size = value_size(w); at < size; at += sizeof version)
        memcpy((char *)data + at, &version, sizeof version);
    return data;
}

static uint64_t version_in(const witness *w, const char *data, size_t size) {
    uint64_t version = 0;
    if (!data)
        return 0;
    REQUIRE(size == value_size(w) &&
            memcmp(data, data + sizeof version, size - sizeof version) == 0);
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
    bool as_a_service = w->book->as_a_service;
    if (!as_a_service && w->call->key > 0 && pick(&inner.random, 2) == 0) {
        make_call(&inner, HISTORY_GET, pick(&inner.random, w->call->key), true);
        record->input = own_version(&inner);
    }
    record->tags = as_a_service    ? service_tag(w->call->key)
                   : record->input ? 0
                                   : pick(&inner.random, 1 << TAGS);
    for (unsigned tag = 1; tag <= record->tags; tag *= 2)
        REQUIRE(!(record->tags & tag) || xfetch_job_tag(job, &tag, sizeof tag) == XFETCH_OK);
}

static void begin_job(const witness *w, xfetch_job *job) {
    history_job *record = &w->call->job;
    size_t size;
    const void *previous = xfetch_job_previous(job, &size);
    record->previous = version_in(w, previous, size);
    record->start_ns = real_ns();
    in_order();
    record->version = own_version(w);
}

static void ask_origin(witness *w) {
    if (w->call->policy.strategy & (XFETCH_LOCK | XFETCH_STALE))
        hold_if_ordered(&w->book->orders[w->process]);
    nap_ms(pick(&w->random, RECOMPUTE_MS));
}

static int end_job(witness *w, xfetch_job *job) {
    history_job *record = &w->call->job;
    if (w->book->config.tags)
        take_tags(w, job);
    bool fails = !w->book->as_a_service && pick(&w->random, 8) == 0;
    record->error = fails ? (int)record->version : 0;
    write_value(w, xfetch_job_reserve(job, value_size(w)));
    record->end_ns = real_ns();
    in_order();
    record->outcome = record->error ? HISTORY_FAILURE : HISTORY_RESULT;
    return record->error;
}

static int recompute(xfetch_job *job, void *arg) {
    begin_job(arg, job);
    ask_origin(arg);
    return end_job(arg, job);
}

/* A key of a batch is in its event. */
static witness *turn_to(witness *w, const xfetch_job *job) {
    uint32_t key;
    memcpy(&key, xfetch_job_key(job, NULL), sizeof key);
    w->call += (ptrdiff_t)key - w->call->key;
    return w;
}

static int recompute_many(xfetch_job *const *jobs, size_t count, void *arg) {
    witness *w = arg;
    for (size_t i = 0; i < count; i++) {
        turn_to(w, jobs[i])->call->job.joint = i > 0;
        begin_job(w, jobs[i]);
    }
    ask_origin(w);
    for (size_t i = 0; i < count; i++)
        end_job(turn_to(w, jobs[i]), jobs[i]);
    return 0;
}

static xfetch_policy choose_policy(witness *w, uint32_t key) {
    static const unsigned strategies[] = {XFETCH_LOCK, XFETCH_LOCK | XFETCH_EARLY, XFETCH_STALE,
                                          XFETCH_EARLY};
    /* Few wait for long, or every thread would soon be waiting for one dead holder. */
    static const uint64_t waits_ms[] = {0, 10, 60, 60, 60, 60, 60, PATIENCE_MS};
    xfetch_policy policy = XFETCH_POLICY_INIT;
    if (w->book->as_a_service) {
        policy.strategy = strategies[pick(&w->random, COUNT(strategies) - 1)];
        policy.ttl_ms = SERVICE_TTL_MS;
        return policy;
    }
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
    case HISTORY_SET: {
        void *data = write_value(w, malloc(value_size(w)));
        xfetch_status status =
            xfetch_set(w->cache, key, sizeof *key, &call->policy, data, value_size(w));
        free(data);
        return status;
    }
    case HISTORY_INVALIDATE:
        return xfetch_invalidate(w->cache, key, sizeof *key);
    case HISTORY_EXPIRE:
        return xfetch_expire(w->cache, key, sizeof *key);
    default:
        return xfetch_get(w->cache, key, sizeof *key, &call->policy, recompute, w, value);
    }
}

static void begin_call(const witness *w, xfetch_policy policy) {
    history_event *call = w->call;
    call->policy = policy;
    call->direct = policy.strategy & XFETCH_DIRECT;
    call->job.ttl_ms = policy.ttl_ms;
    call->job.version = call->kind == HISTORY_SET ? own_version(w) : 0;
    in_order();
    call->start_ns = real_ns();
}

static void end_call(const witness *w, xfetch_status status, xfetch_value *value) {
    history_event *call = w->call;
    call->status = status;
    call->source = value->source;
    call->error = value->error;
    call->ttl_left_ms = value->ttl_left_ms;
    call->version = version_in(w, value->data, value->size);
    in_order();
    call->end_ns = real_ns();
    xfetch_release(value);
    if (call->job.end_ns && !call->job.joint &&
        call->end_ns - call->job.end_ns > LATE_COMMIT_MS * MS)
        ledger_add_fault(w->book, HISTORY_DELAY, w->process, call->job.end_ns, call->end_ns);
}

/* With the key HISTORY_ALL it writes a tag or, now and then, clears. */
static void make_call(witness *w, history_kind kind, uint32_t key, bool nested) {
    history_event *call = w->call = add_events(w->book, kind, w->process, key, 1);
    bool clears = w->can_clear && kind == HISTORY_INVALIDATE && pick(&w->random, 6) == 0;
    uint32_t tags = w->book->as_a_service ? SERVICE_TAGS : TAGS;
    call->tag = key == HISTORY_ALL && !clears ? 1u << pick(&w->random, tags) : 0;
    call->nested = nested;
    begin_call(w, choose_policy(w, key));
    xfetch_value value = {0};
    end_call(w, perform(w, &value), &value);
}

static void get_group(witness *w, uint32_t key) {
    xfetch_item items[SERVICE_GROUP_SIZE];
    history_event *first = add_events(w->book, HISTORY_GET, w->process, key, COUNT(items));
    xfetch_policy policy = choose_policy(w, key);
    for (size_t i = 0; i < COUNT(items); i++) {
        w->call = &first[i];
        w->call->batch = own_version(w) - i;
        items[i] = (xfetch_item){.key = &first[i].key, .key_size = sizeof key};
        begin_call(w, policy);
    }
    REQUIRE(xfetch_get_many(w->cache, items, COUNT(items), &policy, recompute_many, w) ==
            XFETCH_OK);
    for (size_t i = 0; i < COUNT(items); i++) {
        w->call = &first[i];
        end_call(w, items[i].status, &items[i].value);
    }
}

static const history_kind writes[] = {HISTORY_INVALIDATE, HISTORY_EXPIRE, HISTORY_SET};

/* The first groups are the most asked for. */
static void make_service_call(witness *w) {
    uint32_t group = pick(&w->random, 1 + pick(&w->random, SERVICE_GROUPS));
    uint32_t key = group * SERVICE_GROUP_SIZE + pick(&w->random, SERVICE_GROUP_SIZE);
    uint32_t percent = pick(&w->random, 100);
    if (percent < 1)
        make_call(w, writes[pick(&w->random, 2)], HISTORY_ALL, false);
    else if (percent < 4)
        make_call(w, writes[pick(&w->random, COUNT(writes))], key, false);
    else if (percent < 30)
        get_group(w, group * SERVICE_GROUP_SIZE);
    else
        make_call(w, HISTORY_GET, key, false);
}

static void make_random_call(witness *w) {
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
        (w->book->as_a_service ? make_service_call : make_random_call)(w);
        nap_ms(pick(&w->random, w->book->as_a_service ? SERVICE_PAUSE_MS : PAUSE_MS));
    }
    return NULL;
}

static xfetch_counters counters_of(xfetch_cache *cache) {
    xfetch_counters counters = XFETCH_COUNTERS_INIT;
    REQUIRE(xfetch_stats(cache, &counters) == XFETCH_OK);
    return counters;
}

/* A cut is over once its failures have ceased, which a breaker that it opened prolongs. */
static void cut_connections(const witness *w, const site *place) {
    uint64_t start_ns = real_ns(), errors;
    w->book->connections_cut += site_cut(place);
    w->book->orders[w->process].cut = false;
    xfetch_value value;
    do {
        errors = counters_of(w->cache).backend_errors;
        nap_ms(50);
        xfetch_peek(w->cache, "", 0, &value);
    } while (counters_of(w->cache).backend_errors > errors);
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
        nap_ms(w->book->as_a_service ? 100 : 10);
        now_ns = real_ns();
        if (now_ns - last_ns > LATE_HEARTBEAT_MS * MS)
            ledger_add_fault(w->book, HISTORY_DELAY, w->process, last_ns, now_ns);
        uint64_t errors_before = errors;
        errors = place->server ? 0 : counters_of(w->cache).backend_errors;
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
    witness self = {book,    site_open(place, config),
                    process, 0,
                    NULL,    place->kind != SERVER_MEMCACHED && !book->as_a_service};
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
    xfetch_counters counters = counters_of(self.cache);
    book->near_hits += counters.near_hits;
    book->backend_errors += counters.backend_errors;
    book->leases_lost += counters.leases_lost;
    xfetch_close(self.cache);
    _exit(EXIT_SUCCESS);
}

/* ---- Afterwards ---- */

static bool met_a_cut(const history_event *call, const history_event *events, size_t count) {
    for (const history_event *e = events; e < events + count; e++)
        if (e->kind == HISTORY_OUTAGE && e->process == call->process &&
            e->start_ns <= call->end_ns && e->end_ns >= call->start_ns)
            return true;
    return false;
}

/* A write that met a cut may have left a copy of itself on the
 * way, so it is not over when its caller thinks. */
history ledger_settle(ledger *book) {
    const xfetch_config *config = &book->config;
    size_t count = book->count;
    for (history_event *e = book->events; e < book->events + count; e++)
        if (!e->start_ns)
            *e = (history_event){HISTORY_CLOSE, MOST_WITNESSES, HISTORY_ALL, .start_ns = 1,
                                 .end_ns = 1};
        else if (is_write(e) && e->end_ns && !book->as_a_service &&
                 met_a_cut(e, book->events, count))
            e->end_ns += LANDING_MS * MS;
    return (history){.events = book->events,
                     .count = count,
                     .leases = true,
                     .shares_tags = true,
                     .max_shared_recomputes = config->max_shared_recomputes,
                     .near_ms = config->near_ms,
                     .outage_ms =
                         config->outage_ms == XFETCH_AUTO ? config->near_ms : config->outage_ms,
                     .retry_ns = 2000 * MS,
                     .slack_ns = 50 * MS,
                     .prompt_ns = 5000 * MS,
                     .takeover_ns = 3000 * MS};
}

/* The key's events and the faults, from a lease before the convicted call until its end. */
static void print_surroundings(const history *past, const history_event *call, uint64_t origin_ns) {
    for (const history_event *e = past->events; e < past->events + past->count; e++)
        if ((e->key == HISTORY_ALL || (e->key == call->key && (e->job.version || is_write(e)))) &&
            (!e->end_ns || e->end_ns + LEASE_MS * MS > call->start_ns) &&
            (!call->end_ns || e->start_ns < call->end_ns))
            history_print_event(stdout, e, origin_ns);
    if (call->job.input)
        history_print_event(stdout, &past->events[call->job.input - 1], origin_ns);
}

void assert_promises_hold(const history *past, uint64_t origin_ns, uint64_t seed) {
    history_verdict verdict = history_check(past);
    if (verdict.promise) {
        print_surroundings(past, verdict.event, origin_ns);
        history_print_verdict(stdout, &verdict, origin_ns);
        fail_msg("seed %" PRIu64 " broke promise %d", seed, verdict.promise);
    }
}

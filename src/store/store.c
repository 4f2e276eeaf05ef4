#include "store/store.h"

#include "store/reserved.h"

enum {
    BACKOFF_SHARE = 16 /* of memory_bytes, which failing keys may take on top of it */
};

static void stay_silent(void *user, xfetch_log_level level, const char *message) {
    (void)user;
    (void)level;
    (void)message;
}

/* The host's `changed`. */
static void take_notice(const xfetch_host *host, const void *key, size_t key_size) {
    xf_store *store = XF_CONTAINER(host, xf_store, host);
    uint64_t hash;
    if (!store->copies)
        return;
    if (!key)
        xf_changes_note_all(&store->changes);
    else if (xf_reserved_number(key, key_size, XF_KEY_TAG, &hash))
        xf_changes_note_tag(&store->changes, hash);
    else
        xf_near_drop(store, xf_store_key(store, key, key_size));
    XF_COUNT(store, notices);
}

/* The journal's ring and the places' bits are allocated once, and reused after a fork. */
static void start(xf_store *store, uint64_t *ring, uint64_t *place_bits) {
    xf_timers_init(&store->timers);
    store->renewals = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    xf_detached_init(&store->detached);
    xf_io_init(&store->io, store);
    xf_local_init(&store->local, store->config.memory_bytes / BACKOFF_SHARE);
    xf_journal_init(&store->journal, ring);
    xf_places_init(&store->places, store, place_bits);
    xf_near_init(&store->near);
    xf_unconfirmed_init(&store->unconfirmed, store);
}

/* Memory is as near as it gets, and without leases a limit can only be this process's. */
static xfetch_config effective_config(const xfetch_config *given, const xf_store *store) {
    xfetch_config config = *given;
    config.allocate = store->allocator.allocate;
    config.deallocate = store->allocator.deallocate;
    config.log = config.log ? config.log : stay_silent;
    if (!config.backend)
        config.near_ms = 0;
    unsigned shared = config.max_shared_recomputes;
    if (!store->methods.acquire && shared > 0 &&
        (config.max_recomputes == 0 || config.max_recomputes > shared))
        config.max_recomputes = shared;
    return config;
}

/* Opens the table of records or of near copies, if the store has either. */
static bool open_memory(xf_store *store, xfetch_config config) {
    store->lanes = &store->own_lanes;
    if (config.backend && store->config.near_ms == 0)
        return true;
    if (config.backend)
        config.memory_bytes -= xf_kept_bytes(&config);
    xf_memory *memory = xf_memory_new(&config, &store->hasher);
    *(config.backend ? &store->copies : &store->memory) = memory;
    if (memory)
        store->lanes = xf_memory_lanes(memory);
    return memory != NULL;
}

bool xf_store_init(xf_store *store, const xfetch_config *config,
                   const xfetch_backend_methods *methods,
                   void (*wake)(const xfetch_host *host, const void *key, size_t key_size)) {
    xf_hasher_init(&store->hasher);
    store->backend = config->backend;
    store->methods = *methods;
    store->allocator = xf_allocator_of(config);
    store->config = effective_config(config, store);
    store->host = (xfetch_host){&store->config, wake, take_notice};

    bool needs_ring = config->tags && !methods->perform;
    size_t place_bytes = methods->acquire ? xf_places_bytes(config) : 0;
    uint64_t *ring =
        needs_ring ? xf_alloc(&store->allocator, XF_JOURNAL_LENGTH * sizeof *ring) : NULL;
    uint64_t *place_bits = place_bytes > 0 ? xf_alloc(&store->allocator, place_bytes) : NULL;
    if ((needs_ring && !ring) || (place_bytes > 0 && !place_bits) || !open_memory(store, *config)) {
        xf_free(&store->allocator, ring);
        xf_free(&store->allocator, place_bits);
        return false;
    }
    start(store, ring, place_bits);
    return true;
}

static void listen_for_notices(xf_store *store) {
    if (store->copies && store->methods.listen)
        store->methods.listen(store->backend);
}

void xf_store_attach(xf_store *store) {
    if (store->methods.attach)
        store->methods.attach(store->backend, &store->host);
    listen_for_notices(store);
}

static void each_memory(xf_store *store, void (*act)(xf_memory *memory)) {
    xf_memory *memories[] = {store->memory, store->copies, atomic_load(&store->kept)};
    for (size_t i = 0; i < sizeof memories / sizeof *memories; i++)
        if (memories[i])
            act(memories[i]);
}

void xf_store_after_fork(xf_store *store) {
    uint64_t *ring = store->journal.ring, *place_bits = store->places.ours;
    memset(&store->counts, 0, offsetof(xf_store, own_lanes) - offsetof(xf_store, counts));
    start(store, ring, place_bits);
    each_memory(store, xf_memory_after_fork);
    if (store->methods.after_fork)
        store->methods.after_fork(store->backend);
    listen_for_notices(store);
}

void xf_store_destroy(xf_store *store) {
    if (store->places.ours)
        xf_places_close(&store->places);
    xf_timers_stop(&store->timers);
    xf_detached_drain(&store->detached);
    xf_unconfirmed_close(&store->unconfirmed);
    xf_io_stop(&store->io);
    if (store->methods.close)
        store->methods.close(store->backend);
    each_memory(store, xf_memory_free);
    xf_near_destroy(&store->near, &store->allocator);
    xf_local_destroy(&store->local, &store->allocator);
    xf_free(&store->allocator, store->journal.ring);
    xf_free(&store->allocator, store->places.ours);
}

static xfetch_status clear(xf_store *store) {
    xf_local_clear(&store->local, &store->allocator);
    xfetch_status status = store->memory ? XFETCH_OK : store->methods.clear(store->backend);
    if (status == XFETCH_INVALID || status == XFETCH_UNSUPPORTED)
        return status;
    if (status == XFETCH_BACKEND_FAILED)
        XF_COUNT(store, backend_errors);
    xf_changes_note_all(&store->changes);
    each_memory(store, xf_memory_clear);
    return status;
}

xfetch_status xf_store_clear(xf_store *store) {
    if (!store->memory && !store->methods.clear)
        return XFETCH_UNSUPPORTED;
    atomic_fetch_add(&store->clears, 1);
    xfetch_status status = clear(store);
    atomic_fetch_sub(&store->clears, 1);
    return status;
}

void xf_store_stats(xf_store *store, xfetch_counters *counters) {
#define REPORT(name) counters->name = atomic_load(&store->counts.name)
    REPORT(too_large);
    REPORT(damaged);
    REPORT(backend_errors);
    REPORT(leases_lost);
    REPORT(unconfirmed_lost);
    REPORT(notices);
    REPORT(outage_answers);
    REPORT(shared_waits);
    REPORT(tag_misses);
    REPORT(tag_overflows);
    REPORT(tag_overruns);
#undef REPORT
    counters->unconfirmed = atomic_load(&store->unconfirmed.count);
    if (store->memory) {
        xf_memory_sweep(store->memory, xf_store_record_ns(store));
        xf_memory_usage(store->memory, counters);
    }
    if (store->methods.usage)
        store->methods.usage(store->backend, counters);
}

uint64_t xf_store_record_ns(const xf_store *store) {
    if (store->methods.now_ns)
        return xf_min(store->methods.now_ns(store->backend), XF_NEVER - 1);
    if (store->config.now_ns)
        return xf_min(store->config.now_ns(store->config.user), XF_NEVER - 1);
    return store->memory ? xf_now_ns() : xf_clock_ns(CLOCK_REALTIME);
}

xf_time xf_store_now(const xf_store *store) {
    uint64_t steady_ns = xf_now_ns();
    bool one_clock = store->memory && !store->config.now_ns;
    return (xf_time){steady_ns, one_clock ? steady_ns : xf_store_record_ns(store)};
}

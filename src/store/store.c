#include "store/store.h"

#include "store/lease.h"
#include "store/plain.h"
#include "store/records.h"

enum {
    BACKOFF_SHARE = 16 /* of memory_bytes, which failing keys may take on top of it */
};

static void stay_silent(void *user, xfetch_log_level level, const char *message) {
    (void)user;
    (void)level;
    (void)message;
}

static void ignore_change(const xfetch_host *host, const void *key, size_t key_size) {
    (void)host;
    (void)key;
    (void)key_size;
}

static void start(xf_store *store) {
    xf_timers_init(&store->timers);
    xf_renewals_init(&store->renewals);
    xf_io_init(&store->io, store);
    xf_local_init(&store->local, store->config.memory_bytes / BACKOFF_SHARE);
}

bool xf_store_init(xf_store *store, const xfetch_config *config,
                   const xfetch_backend_methods *methods,
                   void (*wake)(const xfetch_host *host, const void *key, size_t key_size)) {
    xf_hasher_init(&store->hasher);
    store->lanes = &store->own_lanes;
    if (!config->backend) {
        store->memory = xf_memory_new(config, &store->hasher);
        if (!store->memory)
            return false;
        store->lanes = xf_memory_lanes(store->memory);
    }
    store->backend = config->backend;
    store->methods = *methods;
    store->allocator = xf_allocator_of(config);
    store->config = *config;
    store->config.allocate = store->allocator.allocate;
    store->config.deallocate = store->allocator.deallocate;
    store->config.log = config->log ? config->log : stay_silent;
    store->host = (xfetch_host){&store->config, wake, ignore_change};
    start(store);
    return true;
}

void xf_store_attach(xf_store *store) {
    if (store->methods.attach)
        store->methods.attach(store->backend, &store->host);
}

void xf_store_after_fork(xf_store *store) {
    memset(&store->counts, 0, offsetof(xf_store, own_lanes) - offsetof(xf_store, counts));
    start(store);
    if (store->memory)
        xf_memory_after_fork(store->memory);
    if (store->methods.after_fork)
        store->methods.after_fork(store->backend);
}

void xf_store_destroy(xf_store *store) {
    xf_timers_stop(&store->timers);
    xf_renewals_drain(&store->renewals);
    xf_io_stop(&store->io);
    if (store->methods.close)
        store->methods.close(store->backend);
    if (store->memory)
        xf_memory_free(store->memory);
    xf_local_destroy(&store->local, &store->allocator);
}

void xf_store_stats(xf_store *store, xfetch_counters *counters) {
    counters->too_large = atomic_load(&store->counts.too_large);
    counters->damaged = atomic_load(&store->counts.damaged);
    counters->backend_errors = atomic_load(&store->counts.backend_errors);
    counters->leases_lost = atomic_load(&store->counts.leases_lost);
    if (store->memory)
        xf_memory_usage(store->memory, counters);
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

/* ---- The protocol ---- */

void xf_store_adopt(xf_op *op, xf_view *view) {
    op->status = view->header ? XFETCH_OK : XFETCH_NOT_FOUND;
    xf_view_move(&op->fetched, view);
    xf_adopt_fetched(op);
}

void xf_store_get(xf_op *op) {
    xf_read_record(op);
}

void xf_store_acquire(xf_op *op) {
    if (op->shared && op->store->methods.acquire)
        xf_lease_acquire(op);
    else
        xf_plain_acquire(op, XF_TOKEN_LOCAL);
}

void xf_store_commit(xf_op *op) {
    op->status = XFETCH_OK;
    op->held = false;
    if (op->token == XF_TOKEN_LOCAL || op->token == XF_TOKEN_OUTAGE)
        xf_plain_commit(op);
    else
        xf_lease_commit(op);
}

void xf_store_mutate(xf_op *op) {
    xf_plain_mutate(op);
}

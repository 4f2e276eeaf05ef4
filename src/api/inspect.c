/* xfetch_inspect and xfetch_list. They read the backend directly, so they disturb no request, near
 * copy or counter. */
#include "api/cache.h"
#include "engine/request.h"
#include "store/marker.h"

#include "backends/common/holder.h"

enum {
    KEYS_AT_ONCE = 64, /* one round trip's worth of a list */
    KEY_BYTES_AT_ONCE = XFETCH_MAX_KEY_SIZE
};

typedef struct visitor {
    xf_engine *engine;
    xfetch_visit_fn *visit;
    void *arg;
    bool ended; /* by `visit` */
} visitor;

static void read_keys(xf_store *store, xfetch_inspection *const *inspections, size_t count) {
    if (store->methods.inspect) {
        store->methods.inspect(store->backend, inspections, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        xfetch_read *read = &inspections[i]->read;
        uint64_t hash = xf_store_key(store, read->key, read->key_size).hash;
        if (!store->memory)
            read->status =
                store->methods.get(store->backend, read->key, read->key_size, &read->record);
        else if (xf_memory_look(store->memory, hash, read->key, read->key_size, &read->record))
            read->status = XFETCH_OK;
        else
            read->status = XFETCH_NOT_FOUND;
    }
}

/* ---- One key ---- */

static uint64_t left_ms(uint64_t from_ns, uint64_t until_ns) {
    return until_ns == XF_NEVER ? XFETCH_FOREVER : xf_span(from_ns, until_ns) / XF_MS;
}

static void describe_result(const xf_view *view, uint64_t now_ns, xfetch_key_state *state) {
    const void *header = view->header;
    uint64_t expiry_ns = xf_view_expiry_ns(view), death_ns = xf_record_death_ns(header);
    bool fresh = xf_view_left_ns(view, now_ns) > 0;
    state->freshness = fresh               ? XFETCH_KEY_FRESH
                       : now_ns < death_ns ? XFETCH_KEY_STALE
                                           : XFETCH_KEY_DEAD;
    state->not_found = xf_record_not_found(header);
    state->size = view->size;
    state->age_ms = xf_span(xf_record_written_ns(header), now_ns) / XF_MS;
    state->ttl_left_ms = fresh ? left_ms(now_ns, expiry_ns) : 0;
    state->stale_left_ms = expiry_ns == XF_NEVER ? 0 : left_ms(xf_max(now_ns, expiry_ns), death_ns);
    state->recompute_us = xf_record_delta_ns(header) / XF_US;
}

/* Takes the record, and leaves a sound one in `view`. */
static xfetch_status describe_record(xf_store *store, xfetch_record *record, xf_view *view,
                                     xfetch_key_state *state) {
    xfetch_status status = XFETCH_OK;
    if (store->memory)
        *view = xf_memory_view(record);
    else
        status = xf_view_check(&store->allocator, record, view);
    if (status == XFETCH_NO_MEMORY)
        return status;

    if (status == XFETCH_NOT_FOUND)
        state->freshness = XFETCH_KEY_DAMAGED;
    else if (xf_is_marker(view))
        state->freshness = XFETCH_KEY_UNSTORABLE;
    else
        describe_result(view, xf_store_record_ns(store), state);
    return XFETCH_OK;
}

/* A recompute that holds no lease shows only here. */
static void describe_own_recompute(xf_engine *engine, xf_key key, xfetch_key_state *state) {
    xf_shard *shard = &engine->shards[xf_shard_of(key.hash)];
    xf_node like = xf_key_node(key);
    uint64_t began_ns = XF_NEVER;
    xf_lock(&shard->mutex);
    for (xf_node *node = xf_table_find(&shard->requests, &like); node;
         node = xf_table_match(node->next, &like)) {
        const xf_request *request = XF_CONTAINER(node, xf_request, node);
        xf_flight_phase phase = request->flight.phase;
        if (request->state == XF_RUNNING && (phase == XF_OPEN || phase == XF_PRIVATE))
            began_ns = xf_min(began_ns, request->job_began.steady_ns);
    }
    xf_unlock(&shard->mutex);
    if (began_ns == XF_NEVER)
        return;
    state->held = 1;
    state->holder = xf_this_holder();
    state->holder.held_ms = xf_span(began_ns, xf_now_ns()) / XF_MS;
}

static void describe_own_failures(xf_store *store, xf_key key, xfetch_key_state *state) {
    xf_op op = {.store = store, .key = key};
    xf_is_backing_off(&op, xf_store_now(store));
    state->failures = op.failure.count;
    state->error = op.failure.error;
    state->backoff_ms = op.failure.backoff_ms;
}

/* Takes the inspection's record. Returns XFETCH_NOT_FOUND when there is nothing to tell. */
static xfetch_status visit_key(visitor *v, xfetch_inspection *inspection) {
    xf_store *store = &v->engine->store;
    xfetch_read *read = &inspection->read;
    if (!xf_was_read(read->status))
        return read->status == XFETCH_NO_MEMORY ? XFETCH_NO_MEMORY : XFETCH_BACKEND_FAILED;

    xf_key key = xf_store_key(store, read->key, read->key_size);
    xfetch_key_state state = {.key = key.data,
                              .key_size = key.size,
                              .held = inspection->held,
                              .holder = inspection->holder,
                              .failures = inspection->failures,
                              .error = inspection->error,
                              .backoff_ms = inspection->backoff_ms};
    if (state.holder.pid == 0)
        describe_own_recompute(v->engine, key, &state);
    if (!store->methods.inspect)
        describe_own_failures(store, key, &state);

    xf_view view = {0};
    xfetch_status status = read->status == XFETCH_OK
                               ? describe_record(store, &read->record, &view, &state)
                               : XFETCH_OK;
    if (status == XFETCH_OK && !state.freshness && !state.held && !state.failures)
        status = XFETCH_NOT_FOUND;
    if (status == XFETCH_OK && !v->ended)
        v->ended = v->visit(&state, v->arg) != 0;
    xf_view_drop(&view);
    return status;
}

static xfetch_inspection inspection_of(const void *key, size_t key_size) {
    return (xfetch_inspection){
        .read = {.key = key, .key_size = key_size, .status = XFETCH_BACKEND_FAILED}};
}

static xfetch_status begin(xfetch_cache *cache, const void **key, size_t key_size,
                           xfetch_visit_fn *visit, xf_guard *guard) {
    xfetch_status status = cache && visit ? xf_check_key(key, key_size) : XFETCH_INVALID;
    return status == XFETCH_OK ? xf_enter(cache, guard) : status;
}

xfetch_status xfetch_inspect(xfetch_cache *cache, const void *key, size_t key_size,
                             xfetch_visit_fn *visit, void *arg) {
    xf_guard guard;
    xfetch_status status = begin(cache, &key, key_size, visit, &guard);
    if (status != XFETCH_OK)
        return status;
    xfetch_inspection inspection = inspection_of(key, key_size);
    read_keys(&cache->engine.store, &(xfetch_inspection *){&inspection}, 1);
    status = visit_key(&(visitor){&cache->engine, visit, arg, false}, &inspection);
    xf_leave(&guard);
    return status;
}

/* ---- Lists ---- */

typedef struct listing {
    visitor visitor;
    const void *prefix;
    size_t prefix_size;
    xfetch_status status; /* the first failure */

    /* Keys that wait to be read together. */
    size_t count, used;
    xfetch_inspection inspections[KEYS_AT_ONCE];
    char bytes[KEY_BYTES_AT_ONCE];
} listing;

static void visit_collected(listing *l) {
    xfetch_inspection *pointers[KEYS_AT_ONCE];
    for (size_t i = 0; i < KEYS_AT_ONCE; i++)
        pointers[i] = &l->inspections[i];
    if (l->count > 0)
        read_keys(&l->visitor.engine->store, pointers, l->count);
    for (size_t i = 0; i < l->count; i++) {
        xfetch_status status = visit_key(&l->visitor, &l->inspections[i]);
        if (l->status == XFETCH_OK && !xf_was_read(status))
            l->status = status;
    }
    l->count = 0;
    l->used = 0;
}

static bool starts_with(const void *key, size_t key_size, const void *prefix, size_t prefix_size) {
    return key_size >= prefix_size && memcmp(key, prefix, prefix_size) == 0;
}

static int collect(const void *key, size_t key_size, void *arg) {
    listing *l = arg;
    if (key_size > XFETCH_MAX_KEY_SIZE || !starts_with(key, key_size, l->prefix, l->prefix_size) ||
        starts_with(key, key_size, XF_OWN_PREFIX, strlen(XF_OWN_PREFIX)))
        return 0;
    if (l->count == KEYS_AT_ONCE || key_size > sizeof l->bytes - l->used)
        visit_collected(l);
    if (l->status == XFETCH_OK && atomic_load(&l->visitor.engine->closing))
        l->status = XFETCH_CLOSED;
    if (l->visitor.ended || l->status != XFETCH_OK)
        return 1;
    l->inspections[l->count++] = inspection_of(memcpy(l->bytes + l->used, key, key_size), key_size);
    l->used += key_size;
    return 0;
}

static xfetch_status list(xf_store *store, listing *l) {
    xfetch_status status = XFETCH_UNSUPPORTED;
    if (store->memory)
        status = xf_memory_list(store->memory, collect, l);
    else if (store->methods.list)
        status = store->methods.list(store->backend, collect, l);
    visit_collected(l);
    return status == XFETCH_OK ? l->status : status;
}

xfetch_status xfetch_list(xfetch_cache *cache, const void *prefix, size_t prefix_size,
                          xfetch_visit_fn *visit, void *arg) {
    xf_guard guard;
    xfetch_status status = begin(cache, &prefix, prefix_size, visit, &guard);
    if (status != XFETCH_OK)
        return status;
    xf_store *store = &cache->engine.store;
    listing *l = xf_alloc_zeroed(&store->allocator, sizeof *l);
    status = XFETCH_NO_MEMORY;
    if (l) {
        l->visitor = (visitor){&cache->engine, visit, arg, false};
        l->prefix = prefix;
        l->prefix_size = prefix_size;
        status = list(store, l);
    }
    xf_free(&store->allocator, l);
    xf_leave(&guard);
    return status;
}

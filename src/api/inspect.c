/* xfetch_inspect and xfetch_list. They read the backend directly, so they disturb no request, near
 * copy or counter. */
#include "api/cache.h"
#include "backends/common/report.h"
#include "engine/flight.h"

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

/* ---- Reading ---- */

static xfetch_inspection inspection_of(const void *key, size_t key_size) {
    return (xfetch_inspection){
        .read = {.key = key, .key_size = key_size, .status = XFETCH_BACKEND_FAILED}};
}

/* `count` is KEYS_AT_ONCE at most. Each inspection must then go to take_record. */
static void read_keys(xf_store *store, xfetch_inspection *inspections, size_t count) {
    xfetch_inspection *pointers[KEYS_AT_ONCE];
    for (size_t i = 0; i < count; i++)
        pointers[i] = &inspections[i];
    xf_backend_inspect(&store->backend, pointers, count);
}

/* Leaves `view` empty for a key that has no record, or a damaged one. */
static xfetch_status take_record(xf_store *store, xfetch_inspection *inspection, xf_view *view) {
    xfetch_read *read = &inspection->read;
    const xfetch_record *record = &read->record;
    if (read->status == XFETCH_OK && inspection->left_out > 0 &&
        xf_record_is_well_formed(record->data, record->size))
        *view = xf_view_of(record, xf_record_value_size(record->data, record->size, true));
    else if (read->status == XFETCH_OK &&
             xf_backend_decode(&store->backend, &read->record, view) == XFETCH_NO_MEMORY)
        return XFETCH_NO_MEMORY;
    if (xf_was_read(read->status))
        return XFETCH_OK;
    return read->status == XFETCH_NO_MEMORY ? XFETCH_NO_MEMORY : XFETCH_BACKEND_FAILED;
}

/* ---- Tags ---- */

/* One block, in which `states` follows `keys`. The names point into the keys' records. */
typedef struct tag_list {
    size_t count;
    xf_view *keys;
    xfetch_tag_state *states;
} tag_list;

static xfetch_status read_tags(xf_store *store, xf_record_tags tags, tag_list *list) {
    if (tags.count == 0)
        return XFETCH_OK;
    list->keys = xf_alloc_zeroed(&store->env.allocator,
                                 tags.count * (sizeof *list->keys + sizeof *list->states));
    if (!list->keys)
        return XFETCH_NO_MEMORY;
    list->states = (void *)(list->keys + tags.count);

    xfetch_status status = XFETCH_OK;
    while (status == XFETCH_OK && list->count < tags.count) {
        char rooms[KEYS_AT_ONCE][XF_RESERVED_KEY_SIZE];
        xfetch_inspection inspections[KEYS_AT_ONCE];
        size_t count = (size_t)xf_min(tags.count - list->count, KEYS_AT_ONCE);
        for (size_t i = 0; i < count; i++) {
            uint64_t hash = xf_record_tag_at(tags, list->count + i).hash;
            xf_reserved_name(XF_KEY_TAG, hash, rooms[i]);
            inspections[i] = inspection_of(rooms[i], sizeof rooms[i]);
        }
        read_keys(store, inspections, count);
        for (size_t i = 0; i < count; i++, list->count++) {
            xfetch_status taken = take_record(store, &inspections[i], &list->keys[list->count]);
            status = status == XFETCH_OK ? taken : status;
            xf_tag_key key = xf_tag_key_of(&list->keys[list->count]);
            list->states[list->count] = (xfetch_tag_state){key.name, key.name_size};
        }
    }
    return status;
}

static void free_tags(xf_store *store, tag_list *list) {
    for (size_t i = 0; i < list->count; i++)
        xf_view_drop(&list->keys[i]);
    xf_free(&store->env.allocator, list->keys);
}

/* ---- One key ---- */

static uint64_t left_ms(uint64_t from_ns, uint64_t until_ns) {
    return until_ns == XF_NEVER ? XFETCH_FOREVER : xf_span(from_ns, until_ns) / XF_MS;
}

static void describe_result(xf_view *view, const tag_list *tags, uint64_t now_ns,
                            xfetch_key_state *state) {
    const void *header = view->header;
    bool killed = xf_check_against(view, tags->keys) == XF_TAGS_DEAD;
    uint64_t expiry_ns = killed ? 0 : xf_view_expiry_ns(view);
    uint64_t death_ns =
        killed ? 0 : xf_after_ms(expiry_ns, xf_record_window_ms(header, view->size));
    bool fresh = !killed && xf_view_left_ns(view, now_ns) > 0;
    state->freshness = fresh               ? XFETCH_KEY_FRESH
                       : now_ns < death_ns ? XFETCH_KEY_STALE
                                           : XFETCH_KEY_DEAD;
    state->tags = tags->states;
    state->tag_count = tags->count;
    state->not_found = xf_record_not_found(header);
    state->size = view->size;
    state->age_ms = xf_span(xf_record_written_ns(header), now_ns) / XF_MS;
    state->ttl_left_ms = fresh ? left_ms(now_ns, expiry_ns) : 0;
    state->stale_left_ms = expiry_ns == XF_NEVER ? 0 : left_ms(xf_max(now_ns, expiry_ns), death_ns);
    state->recompute_us = xf_record_delta_ns(header) / XF_US;
}

/* A recompute that holds no lease shows only here. */
static void describe_own_recompute(xf_engine *engine, xf_key key, xfetch_key_state *state) {
    uint64_t began_ns = xf_running_since_ns(engine, key);
    if (began_ns == XF_NEVER)
        return;
    state->held = 1;
    state->holder = xf_this_holder();
    state->holder.held_ms = xf_span(began_ns, xf_now_ns()) / XF_MS;
}

static void describe_own_failures(xf_store *store, xf_key key, xfetch_key_state *state) {
    xf_key_user user;
    xf_failure failure = {0};
    xf_time now = xf_backend_now(&store->backend);
    xf_key_user_init(&user, &store->busy, key);
    xf_lock(&user.shard->mutex);
    xf_failure_recall(&user, &failure, now);
    xf_unlock(&user.shard->mutex);
    state->failures = failure.count;
    state->error = failure.error;
    state->backoff_ms = failure.backoff_ms;
}

static xfetch_key_state describe(xf_engine *engine, const xfetch_inspection *inspection,
                                 xf_view *view, const tag_list *tags) {
    xf_store *store = &engine->store;
    const xfetch_read *read = &inspection->read;
    xf_key key = xf_key_of(&store->env, read->key, read->key_size);
    xfetch_key_state state = {.key = key.data,
                              .key_size = key.size,
                              .held = inspection->held,
                              .holder = inspection->holder,
                              .failures = inspection->failures & XF_MOST_FAILURES,
                              .error = inspection->error,
                              .backoff_ms = inspection->backoff_ms};
    if (state.holder.pid == 0)
        describe_own_recompute(engine, key, &state);
    if (!store->backend.methods.inspect)
        describe_own_failures(store, key, &state);

    if (xf_is_marker(view))
        state.freshness = XFETCH_KEY_UNSTORABLE;
    else if (view->header)
        describe_result(view, tags, xf_backend_now_ns(&store->backend), &state);
    else if (read->status == XFETCH_OK)
        state.freshness = XFETCH_KEY_DAMAGED;
    state.size += view->header ? inspection->left_out : 0;
    return state;
}

/* Takes the inspection's record. Returns XFETCH_NOT_FOUND when there is nothing to tell. */
static xfetch_status visit_key(visitor *v, xfetch_inspection *inspection) {
    xf_store *store = &v->engine->store;
    xf_view view = {0};
    tag_list tags = {0};
    xfetch_status status = take_record(store, inspection, &view);
    if (status == XFETCH_OK && !v->ended)
        status = read_tags(store, xf_view_tags(&view), &tags);
    if (status == XFETCH_OK && !v->ended) {
        xfetch_key_state state = describe(v->engine, inspection, &view, &tags);
        if (state.freshness != XFETCH_KEY_ABSENT || state.held || state.failures > 0)
            v->ended = v->visit(&state, v->arg) != 0;
        else
            status = XFETCH_NOT_FOUND;
    }
    free_tags(store, &tags);
    xf_view_drop(&view);
    return status;
}

static xfetch_status begin(xfetch_cache *cache, const void **key, size_t key_size,
                           xfetch_visit_fn *visit, xf_guard *guard) {
    xfetch_status status = cache && visit ? xf_check_bytes(key, key_size) : XFETCH_INVALID;
    return status == XFETCH_OK ? xf_enter(cache, guard) : status;
}

xfetch_status xfetch_inspect(xfetch_cache *cache, const void *key, size_t key_size,
                             xfetch_visit_fn *visit, void *arg) {
    xf_guard guard;
    xfetch_status status = key && xf_is_reserved_key(key, key_size)
                               ? XFETCH_INVALID
                               : begin(cache, &key, key_size, visit, &guard);
    if (status != XFETCH_OK)
        return status;
    xfetch_inspection inspection = inspection_of(key, key_size);
    xf_store *store = &cache->engine.store;
    read_keys(store, &inspection, 1);
    if (inspection.left_out > 0) { /* Only the whole value shows whether it is damaged. */
        xf_record_drop(&inspection.read.record);
        inspection.left_out = 0;
        inspection.read.status = store->backend.methods.get(store->backend.given, key, key_size,
                                                            &inspection.read.record);
    }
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
    read_keys(&l->visitor.engine->store, l->inspections, l->count);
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
        xf_is_reserved_key(key, key_size))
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
    xfetch_status status = xf_backend_list(&store->backend, collect, l);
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
    listing *l = xf_alloc_zeroed(&store->env.allocator, sizeof *l);
    status = XFETCH_NO_MEMORY;
    if (l) {
        l->visitor = (visitor){&cache->engine, visit, arg, false};
        l->prefix = prefix;
        l->prefix_size = prefix_size;
        status = list(store, l);
    }
    xf_free(&store->env.allocator, l);
    xf_leave(&guard);
    return status;
}

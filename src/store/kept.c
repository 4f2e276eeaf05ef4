#include "store/kept.h"

enum {
    TAG_STRIPES = 16384
};

/* The latest change of the tags that share a stripe. A copy with another of those tags is dropped
 * only if two of them have changed since it was last used. */
typedef struct xf_tag_change {
    _Atomic uint64_t hash, count;
    _Atomic uint64_t count_before; /* at the latest change of any other tag */
} xf_tag_change;

/* The label of a result. */
typedef struct result_label {
    uint64_t epoch; /* of its outage */
    unsigned failed;
    unsigned server; /* that had its key, which need not be the one that failed */
    _Atomic uint64_t changes;
    xf_time since;
} result_label;

_Static_assert(sizeof(result_label) <= XF_LABEL_SIZE && sizeof(xf_near_label) <= XF_LABEL_SIZE,
               "a label must fit");

/* ---- The tables ---- */

/* A table gets its share of memory_bytes, in quarters. */
static xf_memory *new_table(const xf_env *env, size_t quarters) {
    xfetch_config config = env->config;
    config.memory_bytes -= config.memory_bytes / 4 * (4 - quarters);
    return xf_memory_new(&config, &env->hasher);
}

/* Lets eviction take first the copies that a change has touched. */
static bool is_void(void *kept, const void *record, size_t size) {
    xf_near_label *label = xf_label_of(record);
    return !xf_kept_is_current(kept, &(xfetch_record){.data = record, .size = size},
                               &label->changes);
}

bool xf_kept_init(xf_kept *kept, xf_records *records) {
    kept->records = records;
    if (records->env->config.near_ms == 0)
        return true;
    if ((kept->copies = new_table(records->env, 3)))
        xf_memory_ask(kept->copies, is_void, kept);
    return kept->copies != NULL;
}

static xf_memory *open_results(xf_kept *kept) {
    xf_memory *results = atomic_load(&kept->results);
    if (results)
        return results;
    xf_memory *made = new_table(kept->records->env, kept->copies ? 1 : 4);
    if (!made || atomic_compare_exchange_strong(&kept->results, &results, made))
        return made;
    xf_memory_free(made);
    return results;
}

static bool get_result(xf_kept *kept, xf_key key, xfetch_record *record) {
    xf_memory *results = atomic_load(&kept->results);
    return results && xf_memory_get(results, xf_lane(xf_memory_lanes(results)), key.hash, key.data,
                                    key.size, record);
}

static void each_table(xf_kept *kept, void (*act)(xf_memory *memory)) {
    xf_memory *results = atomic_load(&kept->results);
    if (kept->copies)
        act(kept->copies);
    if (results)
        act(results);
}

void xf_kept_after_fork(xf_kept *kept) {
    kept->changing = (xf_mutex){0};
    each_table(kept, xf_memory_after_fork);
}

void xf_kept_destroy(xf_kept *kept) {
    each_table(kept, xf_memory_free);
    xf_free(&kept->records->env->allocator, atomic_load(&kept->by_tag));
}

/* ---- Writes ---- */

xf_shard *xf_kept_overtake(xf_kept *kept, xf_key key) {
    xf_shard *shard = xf_shard_of(kept->records->busy, key.hash);
    xf_node like = xf_key_node(key);
    xf_lock(&shard->mutex);
    xf_busy_key *entry = xf_busy_find(shard, &like);
    if (entry)
        entry->is.overtaken = shard->sequence;
    return shard;
}

void xf_kept_drop_copy(xf_kept *kept, xf_key key) {
    if (!kept->copies)
        return;
    xf_shard *shard = xf_kept_overtake(kept, key);
    xf_memory_remove(kept->copies, key.hash, key.data, key.size);
    xf_unlock(&shard->mutex);
}

/* The name in `results` of what is kept about a key. */
static xf_key name_for(const xf_kept *kept, xf_reserved_kind kind, xf_key key,
                       char name[XF_RESERVED_KEY_SIZE]) {
    xf_reserved_name(kind, key.hash, name);
    return xf_key_of(kept->records->env, name, XF_RESERVED_KEY_SIZE);
}

void xf_kept_drop_result(xf_kept *kept, xf_key key) {
    xf_memory *results = atomic_load(&kept->results);
    if (results)
        xf_memory_remove(results, key.hash, key.data, key.size);
}

void xf_kept_drop_object(xf_kept *kept, xf_key key) {
    char name[XF_RESERVED_KEY_SIZE];
    if (atomic_load(&kept->has_objects))
        xf_kept_drop_result(kept, name_for(kept, XF_KEY_OBJECT, key, name));
}

static xf_tag_change *stripe_of(xf_tag_change *stripes, uint64_t hash) {
    return &stripes[(hash >> 1) % TAG_STRIPES];
}

/* The count rises last, so whoever has seen it finds the change itself too. */
void xf_kept_note_tag(xf_kept *kept, uint64_t hash) {
    const xf_env *env = kept->records->env;
    xf_lock(&kept->changing);
    uint64_t count = atomic_load(&kept->changes) + 1;
    xf_tag_change *stripes = atomic_load(&kept->by_tag);
    if (!stripes && env->config.backend && (kept->copies || env->config.outage_ms > 0)) {
        stripes = xf_alloc_zeroed(&env->allocator, TAG_STRIPES * sizeof *stripes);
        atomic_store(&kept->by_tag, stripes);
    }
    if (stripes) {
        xf_tag_change *stripe = stripe_of(stripes, hash);
        if (atomic_load(&stripe->hash) != hash)
            atomic_store(&stripe->count_before, atomic_load(&stripe->count));
        atomic_store(&stripe->hash, hash);
        atomic_store(&stripe->count, count);
    } else {
        atomic_store(&kept->all_changed, count);
    }
    atomic_store(&kept->changes, count);
    xf_unlock(&kept->changing);
    if (kept->copies)
        xf_memory_doubt(kept->copies);
}

void xf_kept_note_all(xf_kept *kept) {
    xf_lock(&kept->changing);
    uint64_t count = atomic_load(&kept->changes) + 1;
    atomic_store(&kept->all_changed, count);
    atomic_store(&kept->changes, count);
    xf_unlock(&kept->changing);
}

void xf_kept_clear(xf_kept *kept) {
    xf_kept_note_all(kept);
    each_table(kept, xf_memory_clear);
}

bool xf_kept_check(xf_kept *kept, const void *record, size_t size, _Atomic uint64_t *changes) {
    uint64_t seen = atomic_load(changes), count = atomic_load(&kept->changes);
    if (atomic_load(&kept->all_changed) > seen)
        return false;
    xf_tag_change *stripes = atomic_load(&kept->by_tag);
    xf_record_tags tags = xf_record_find_tags(record, xf_record_value_size(record, size, false));
    for (size_t i = 0; stripes && i < tags.count; i++) {
        uint64_t hash = xf_record_tag_at(tags, i).hash;
        xf_tag_change *stripe = stripe_of(stripes, hash);
        if (atomic_load(&stripe->count) > seen &&
            (atomic_load(&stripe->hash) == hash || atomic_load(&stripe->count_before) > seen))
            return false;
    }
    atomic_store(changes, count);
    return true;
}

/* ---- Copies ---- */

void *xf_prepare_copy(xf_kept *kept, xf_memory *memory, xf_key key, const xf_view *view,
                      xf_entry **entry) {
    xfetch_record record = xf_view_record(view, false);
    xfetch_status status;
    xf_object *object = xf_object_retain(xf_view_object(view));
    if (!object)
        object = xf_kept_object(kept, key, view);
    unsigned char *copy =
        xf_memory_prepare(memory, key.data, key.size, record.size, object, true, entry, &status);
    if (!copy && object)
        copy =
            xf_memory_prepare(memory, key.data, key.size, record.size, NULL, true, entry, &status);
    xf_object_release(object);
    if (!copy)
        return NULL;
    memcpy(copy, record.data, record.size);
    /* A tag may have made the view stale, which its record does not show. */
    xf_store_le(copy + XFETCH_RECORD_EXPIRY_OFFSET, 8, view->expiry);
    return xf_label_of(copy);
}

/* ---- Results through an outage ---- */

/* A write revokes the claim before it drops the result, so under the mutex one of them tells. */
void xf_keep_result(xf_kept *kept, xf_access *access, const xf_view *result, uint64_t changes,
                    uint64_t until_ns) {
    bool wanted = access->outage.epoch != 0 && kept->records->env->config.outage_ms > 0;
    xf_memory *results = wanted ? open_results(kept) : NULL;
    xf_entry *entry;
    result_label *label =
        results ? xf_prepare_copy(kept, results, access->key, result, &entry) : NULL;
    if (!label)
        return;
    *label = (result_label){access->outage.epoch, access->outage.server, access->server, changes,
                            xf_access_now(access)};
    xf_record_shorten(xf_entry_record(entry), until_ns);
    xf_lock(&access->user.shard->mutex);
    bool holds = xf_claim_holds(&access->user);
    if (holds)
        xf_memory_publish(results, access->key.hash, entry, xf_access_now(access).record_ns);
    xf_unlock(&access->user.shard->mutex);
    if (!holds)
        xf_memory_discard(results, entry);
}

/* How far the records' clock has been set back. A test's clock stands still on purpose. */
static uint64_t step_back_ns(const xf_kept *kept, xf_time since, xf_time now) {
    uint64_t expected_ns = since.record_ns + xf_span(since.steady_ns, now.steady_ns);
    return kept->records->env->config.now_ns ? 0 : xf_span(now.record_ns, expected_ns);
}

bool xf_find_result(xf_kept *kept, const xf_access *access, xf_view *result) {
    xfetch_record copy;
    if (!get_result(kept, access->key, &copy))
        return false;
    result_label *label = xf_label_of(copy.data);
    *result = xf_memory_view(&copy);
    result->expiry -=
        xf_min(xf_view_expiry_ns(result), step_back_ns(kept, label->since, xf_access_now(access)));
    if (label->server == access->server &&
        xf_outage_lasts(kept->records, (xf_outage){label->epoch, label->failed}) &&
        xf_kept_is_current(kept, &copy, &label->changes))
        return true;
    xf_view_drop(result);
    return false;
}

/* ---- Objects ---- */

/* The table that hits read, if there is one. */
static xf_memory *first_table(const xf_kept *kept) {
    return kept->copies ? kept->copies : kept->records->backend->memory;
}

/* Pins the key's entry in a table, if it has the view's record. */
static xf_entry *pin_same(xf_memory *table, xf_key key, const xf_view *view, bool needs_object,
                          xfetch_record *pin) {
    if (!table ||
        !xf_memory_get(table, xf_lane(xf_memory_lanes(table)), key.hash, key.data, key.size, pin))
        return NULL;
    xf_entry *entry = xf_pinned_entry(pin);
    xf_view stored = xf_memory_view(pin);
    if ((!needs_object || xf_entry_has_object(entry)) && xf_views_agree(&stored, view))
        return entry;
    xf_record_drop(pin);
    return NULL;
}

xf_object *xf_kept_object(xf_kept *kept, xf_key key, const xf_view *view) {
    if (!atomic_load(&kept->has_objects))
        return NULL;
    char name[XF_RESERVED_KEY_SIZE];
    xfetch_record pin = {0};
    xf_entry *entry = pin_same(first_table(kept), key, view, true, &pin);
    xf_memory *results = entry ? NULL : atomic_load(&kept->results);
    if (results)
        entry = pin_same(results, name_for(kept, XF_KEY_OBJECT, key, name), view, true, &pin);
    if (!entry && kept->records->backend->memory) /* It may have left the table just now. */
        entry = xf_view_entry(view);
    xf_object *object = entry ? xf_object_retain(xf_entry_object(entry)) : NULL;
    xf_record_drop(&pin);
    return object;
}

xfetch_status xf_keep_object(xf_kept *kept, xf_key key, const xf_view *view, xf_object *object,
                             uint64_t now_ns) {
    xfetch_record pin;
    xf_entry *entry = pin_same(first_table(kept), key, view, false, &pin);
    if (entry) {
        xfetch_status status = xf_memory_attach(first_table(kept), key.hash, entry, object, now_ns);
        xf_record_drop(&pin);
        return status;
    }
    bool wanted = !kept->records->backend->memory && xf_view_death_ns(view) > now_ns;
    xf_memory *results = wanted ? open_results(kept) : NULL;
    if (!results)
        return XFETCH_OK;
    char name[XF_RESERVED_KEY_SIZE];
    xf_key own = name_for(kept, XF_KEY_OBJECT, key, name);
    xfetch_record record = xf_view_record(view, false);
    return xf_memory_set_with(results, own.hash, own.data, own.size, record.data, record.size,
                              object, now_ns);
}

/* ---- Hints ---- */

/* A hint is the record's header, so that it is evicted like the record, and then its tags. Where
 * reads never wait, a second one costs no round trip, and there are no hints. */
void xf_keep_hint(xf_kept *kept, const xf_access *access, const xf_view *view) {
    const xf_backend *backend = kept->records->backend;
    xf_record_tags tags = xf_view_tags(view);
    if (tags.count == 0 || backend->memory || backend->methods.peek)
        return;
    char name[XF_RESERVED_KEY_SIZE];
    xf_key key = name_for(kept, XF_KEY_HINT, access->key, name);
    size_t size = tags.count * XF_RECORD_TAG_SIZE;
    xf_memory *results = open_results(kept);
    xf_entry *entry;
    xfetch_status status;
    unsigned char *hint =
        results ? xf_memory_prepare(results, key.data, key.size, XFETCH_RECORD_HEADER_SIZE + size,
                                    NULL, false, &entry, &status)
                : NULL;
    if (!hint)
        return;
    memcpy(hint, view->header, XFETCH_RECORD_HEADER_SIZE);
    hint[0] = XF_RECORD_PLAIN; /* since it has no sections */
    memcpy(hint + XFETCH_RECORD_HEADER_SIZE, tags.bytes, size);
    xf_memory_publish(results, key.hash, entry, xf_access_now(access).record_ns);
}

void xf_drop_hint(xf_kept *kept, const xf_access *access) {
    char name[XF_RESERVED_KEY_SIZE];
    xf_kept_drop_result(kept, name_for(kept, XF_KEY_HINT, access->key, name));
}

xf_record_tags xf_find_hint(xf_kept *kept, const xf_access *access, xfetch_record *pin) {
    char name[XF_RESERVED_KEY_SIZE];
    if (!atomic_load(&kept->results) ||
        !get_result(kept, name_for(kept, XF_KEY_HINT, access->key, name), pin))
        return (xf_record_tags){0};
    return (xf_record_tags){xf_record_value(pin->data),
                            (pin->size - XFETCH_RECORD_HEADER_SIZE) / XF_RECORD_TAG_SIZE};
}

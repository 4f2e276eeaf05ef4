#include "store/store.h"

/* The host's `changed`. */
static void take_notice(const xfetch_host *host, const void *key, size_t key_size) {
    xf_store *store = XF_CONTAINER(host, xf_store, host);
    uint64_t hash;
    if (!store->kept.copies)
        return;
    if (!key)
        xf_kept_note_all(&store->kept);
    else if (xf_reserved_number(key, key_size, XF_KEY_TAG, &hash))
        xf_kept_note_tag(&store->kept, hash);
    else
        xf_near_take_notice(&store->kept, xf_key_of(&store->env, key, key_size));
    XF_COUNT(&store->env, notices);
}

/* The layers that have nothing to carry over a fork. */
static void start(xf_store *store) {
    xf_busy_init(&store->busy, &store->env);
    xf_records_init(&store->records, &store->env, &store->backend, &store->busy);
    xf_journal_init(&store->journal, &store->records);
    xf_writes_init(&store->writes, &store->records, &store->kept, &store->journal);
    xf_leases_init(&store->leases, &store->records);
}

/* Memory is as near as it gets. */
bool xf_store_init(xf_store *store, const xfetch_config *config,
                   const xfetch_backend_methods *methods,
                   void (*wake)(const xfetch_host *host, const void *key, size_t key_size)) {
    xfetch_config *own = &store->env.config;
    xf_env_init(&store->env, config);
    if (own->outage_ms == XFETCH_AUTO)
        own->outage_ms = own->near_ms;
    if (!own->backend)
        own->near_ms = 0;
    store->objects.kept = &store->kept;
    store->host = (xfetch_host){own, wake, take_notice};
    start(store);
    if (!xf_backend_open(&store->backend, &store->env, methods) ||
        !xf_kept_init(&store->kept, &store->records))
        return false;
    xf_memory *table = store->backend.memory ? store->backend.memory : store->kept.copies;
    store->env.lanes = table ? xf_memory_lanes(table) : &store->own_lanes;
    return true;
}

static void listen_for_notices(xf_store *store) {
    if (store->kept.copies && store->backend.methods.listen)
        store->backend.methods.listen(store->backend.given);
}

void xf_store_attach(xf_store *store) {
    if (store->backend.methods.attach)
        store->backend.methods.attach(store->backend.given, &store->host);
    listen_for_notices(store);
}

void xf_store_after_fork(xf_store *store) {
    xf_env_after_fork(&store->env);
    start(store);
    xf_kept_after_fork(&store->kept);
    xf_objects_after_fork(&store->objects);
    xf_backend_after_fork(&store->backend);
    listen_for_notices(store);
}

void xf_store_destroy(xf_store *store) {
    xf_timers_stop(&store->env.timers);
    xf_detached_drain(&store->records);
    xf_writes_close(&store->writes);
    xf_objects_empty(&store->objects);
    xf_backend_close(&store->backend);
    xf_kept_destroy(&store->kept);
    xf_objects_destroy(&store->objects);
    xf_busy_destroy(&store->busy);
}

void xf_store_stats(xf_store *store, xfetch_counters *counters) {
    xf_env_stats(&store->env, counters);
    counters->unconfirmed = atomic_load(&store->writes.unconfirmed);
    xf_backend_usage(&store->backend, counters);
}

/* A value that goes into another is always checked, since a tag that has been evicted would keep
 * that one from being stored. */
static xf_verdict check_in_memory(xf_store *store, unsigned lane, xf_copies copies, xf_view *view) {
    xfetch_record record = xf_view_record(view, false);
    _Atomic uint64_t *checked = xf_tags_note_of(&record);
    uint64_t note = xf_tags_note(&store->kept);
    if (copies == XF_ANY_COPIES && atomic_load(checked) == note)
        return XF_TAGS_CURRENT;
    xf_verdict verdict = xf_check_by_peeking(&store->writes, lane, view);
    atomic_store(checked, verdict == XF_TAGS_CURRENT ? note : 0);
    return verdict;
}

xfetch_status xf_store_peek(xf_store *store, unsigned lane, xf_key key, xf_copies copies,
                            xf_view *view) {
    if (store->kept.copies && copies == XF_ANY_COPIES)
        return xf_near_peek(&store->writes, lane, key, view) ? XFETCH_OK : XFETCH_BUSY;
    if (xf_is_unconfirmed(&store->writes, key))
        return XFETCH_BUSY;
    xfetch_status status = xf_backend_peek(&store->backend, lane, key, view);
    if (status != XFETCH_OK || xf_record_is_plain(view->header))
        return status;
    xf_verdict verdict = store->backend.memory ? check_in_memory(store, lane, copies, view)
                                               : xf_check_by_peeking(&store->writes, lane, view);
    if (verdict < XF_TAGS_UNKNOWN)
        return XFETCH_OK;
    xf_view_drop(view);
    return XFETCH_BUSY;
}

/* ---- Routines ---- */

static xf_op *op_of(xf_runner *runner) {
    return XF_CONTAINER(runner, xf_op, access.runner);
}

static bool has_copies(const xf_op *op) {
    return op->read.write.writes->kept->copies != NULL;
}

bool xf_store_get(xf_runner *runner) {
    xf_op *op = op_of(runner);
    xf_read *read = &op->read;
    XF_BEGIN(runner);
    read->verdict = XF_TAGS_CURRENT;
    XF_AWAIT(has_copies(op)
                 ? xf_near_read(&op->near, read, read->copies == XF_ANY_COPIES && !op->has_read)
                 : xf_read_checked(read));
    op->has_read = true;
    if (read->verdict == XF_TAGS_UNKNOWN)
        op->access.status = XFETCH_BACKEND_FAILED;
    if (xf_view_left_ns(&read->view, runner->batch->now.record_ns) == 0 && xf_recall_result(read))
        op->access.status = XFETCH_OK;
    XF_END;
}

bool xf_store_acquire(xf_runner *runner) {
    xf_op *op = op_of(runner);
    return has_copies(op) ? xf_near_acquire(&op->near, &op->grant) : xf_acquire(&op->grant);
}

bool xf_store_commit(xf_runner *runner) {
    xf_op *op = op_of(runner);
    return has_copies(op) ? xf_near_commit(&op->near, &op->grant) : xf_commit(&op->grant);
}

bool xf_store_mutate(xf_runner *runner) {
    return xf_mutate(&op_of(runner)->read.write);
}

#include "store/writes.h"

#include "base/message.h"

enum {
    TAG_KEY_SIZE = 24, /* the nonces and the time, which the name follows */
    SHARE = 8,         /* of memory_bytes, which unconfirmed writes may take on top of it */
    LEAST_BYTES = 1 << 20,
    AT_ONCE = 256,
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 500,
    CLOSE_PATIENCE_MS = 250
};

/* ---- A tag's key ---- */

xf_tag_key xf_tag_key_of(const xf_view *view) {
    if (!view->header || view->size < TAG_KEY_SIZE || view->size > TAG_KEY_SIZE + XF_TAG_NAME_SIZE)
        return (xf_tag_key){0};
    const unsigned char *value = xf_view_value(view);
    return (xf_tag_key){xf_load_le(value, 8), xf_load_le(value + 8, 8), xf_load_le(value + 16, 8),
                        value + TAG_KEY_SIZE, view->size - TAG_KEY_SIZE};
}

void xf_draft_tag_key(xf_access *access, xf_tag_key state, uint64_t until_ns) {
    unsigned char value[TAG_KEY_SIZE + XF_TAG_NAME_SIZE];
    xf_store_le(value, 8, state.hard);
    xf_store_le(value + 8, 8, state.soft);
    xf_store_le(value + 16, 8, state.expired_ns);
    if (state.name)
        memcpy(value + TAG_KEY_SIZE, state.name, state.name_size);
    xf_draft_own(access, value, TAG_KEY_SIZE + state.name_size, until_ns);
}

/* ---- One write ---- */

/* Whether the write reads the record before it changes it. */
static bool takes_two_steps(const xf_write *write) {
    xfetch_operation_kind can = write->writes->records->backend->last_kind;
    return (write->mutation == XF_MUTATE_EXPIRE && can < XFETCH_OP_EXPIRE) ||
           (write->mutation == XF_MUTATE_REMOVE_IF && can < XFETCH_OP_REMOVE_IF);
}

/* Claims are revoked even when the write failed, since it may have landed. An expire that stores
 * the record again during a clear could bring back what that has removed, so it removes instead. */
static bool write_key(xf_write *write, xf_deed deed) {
    xf_access *access = write->access;
    XF_BEGIN(&access->runner);
    xf_gate_enter(&access->user, &access->runner, takes_two_steps(write));
    XF_WAIT;
    if (write->mutation == XF_MUTATE_SET)
        XF_AWAIT(xf_put_record(access, write->record));
    else if (write->mutation == XF_MUTATE_REMOVE_IF)
        XF_AWAIT(xf_remove_if(access, write->id));
    else if (write->mutation == XF_MUTATE_EXPIRE &&
             !(takes_two_steps(write) && atomic_load(&write->writes->clears) > 0))
        XF_AWAIT(xf_expire(access));
    else
        XF_AWAIT(xf_remove(access));
    xf_gate_leave(&access->user, access->runner.batch, deed);
    XF_END;
}

/* After a lost swap, a soft nonce other than the one before means that a rival has done the job. A
 * failed one gets a second look too, since a full server may have dropped the key in its place. */
static bool replace_soft_nonce(xf_write *write) {
    xf_access *access = write->access;
    XF_BEGIN(&access->runner);
    for (access->tries = 0; access->tries < XF_MOST_TAG_SWAPS; access->tries++) {
        XF_AWAIT(xf_fetch(access));
        xf_tag_key state = xf_tag_key_of(&access->fetched);
        if (state.hard == 0 || (access->tries > 0 && state.soft != write->soft)) {
            if (xf_was_read(access->status))
                access->status = xf_fetched_damage(access) ? XFETCH_BUSY : XFETCH_OK;
            break;
        }
        write->soft = state.soft;
        state.soft = xf_new_token(access->user.shard);
        state.expired_ns = xf_access_now(access).record_ns;
        xf_draft_tag_key(access, state, xf_view_expiry_ns(&access->fetched));
        XF_AWAIT(xf_swap_own(access));
        if (access->status != XFETCH_BUSY &&
            (access->status != XFETCH_BACKEND_FAILED || access->tries > 0))
            break;
    }
    xf_view_drop(&access->fetched);
    XF_END;
}

/* The journal comes first: a recompute that misses the entry has then read the old nonce. Even when
 * the journal's server failed, the tag's can still reach the values that are stored. Removing the
 * key in place of an expire that keeps losing, or that meets damage, is safe, and only costs the
 * stale window. */
static bool write_tag(xf_write *write, uint64_t hash) {
    xf_access *access = write->access;
    XF_BEGIN(&access->runner);
    XF_AWAIT(xf_journal_add(write->writes->journal, access, &write->addition, hash,
                            write->mutation != XF_MUTATE_EXPIRE));
    access->status = XFETCH_OK;
    if (write->mutation == XF_MUTATE_EXPIRE)
        XF_AWAIT(replace_soft_nonce(write));
    if (access->status == XFETCH_BUSY)
        write->mutation = XF_MUTATE_REMOVE;
    if (write->mutation == XF_MUTATE_REMOVE)
        XF_AWAIT(write_key(write, XF_DID_NOTHING));
    if (access->status == XFETCH_OK)
        access->status = write->addition.ticket.status;
    XF_END;
}

static bool names_tag(const xf_write *write, uint64_t *hash) {
    return xf_reserved_number(write->access->key.data, write->access->key.size, XF_KEY_TAG, hash);
}

static bool carry_out(xf_write *write, xf_deed deed) {
    uint64_t hash;
    return names_tag(write, &hash) ? write_tag(write, hash) : write_key(write, deed);
}

/* ---- The list of unconfirmed writes ---- */

typedef struct unconfirmed {
    xf_node node;
    xf_link link;
    uint64_t number; /* among all the writes that have failed */
    xf_mutation mutation;
    char key[];
} unconfirmed;

static unconfirmed *find(xf_writes *writes, xf_key key) {
    xf_node like = xf_key_node(key), *node = xf_table_find(&writes->keys, &like);
    return node ? XF_CONTAINER(node, unconfirmed, node) : NULL;
}

static void forget(xf_writes *writes, unconfirmed *entry) {
    xf_table_remove(&writes->keys, &entry->node);
    xf_list_remove(&entry->link);
    writes->bytes -= sizeof *entry + entry->node.key_size;
    xf_free(&writes->records->env->allocator, entry);
    if (atomic_fetch_sub(&writes->unconfirmed, 1) == 1)
        writes->full = false;
}

static unconfirmed *add(xf_writes *writes, xf_key key) {
    const xf_env *env = writes->records->env;
    size_t size = sizeof(unconfirmed) + key.size;
    bool fits = writes->bytes + size <= xf_max(env->config.memory_bytes / SHARE, LEAST_BYTES);
    unconfirmed *entry = fits ? xf_alloc(&env->allocator, size) : NULL;
    if (!entry)
        return NULL;
    key.data = memcpy(entry->key, key.data, key.size);
    entry->node = xf_key_node(key);
    entry->mutation = XF_MUTATE_EXPIRE;
    xf_table_add(&writes->keys, &entry->node, &env->allocator);
    xf_list_append(&writes->order, &entry->link);
    writes->bytes += size;
    atomic_fetch_add(&writes->unconfirmed, 1);
    return entry;
}

static void retry_after(xf_writes *writes, uint64_t now_ns, uint64_t pause_ms) {
    writes->pause_ms = pause_ms;
    writes->retrying =
        writes->keys.count > 0 &&
        xf_timers_set(&writes->records->env->timers, &writes->timer, xf_after_ms(now_ns, pause_ms));
}

static void remember(const xf_write *write) {
    xf_writes *writes = write->writes;
    xf_key key = write->access->key;
    xf_lock(&writes->mutex);
    unconfirmed *entry = find(writes, key);
    if (!entry)
        entry = add(writes, key);
    if (entry) {
        entry->number = atomic_fetch_add(&writes->failed, 1) + 1;
        if (write->mutation != XF_MUTATE_EXPIRE)
            entry->mutation = XF_MUTATE_REMOVE;
    }
    if (!writes->retrying)
        retry_after(writes, xf_access_now(write->access).steady_ns, FIRST_PAUSE_MS);
    bool first_loss = !entry && !writes->full;
    writes->full |= !entry;
    xf_unlock(&writes->mutex);

    if (!entry)
        XF_COUNT(writes->records->env, unconfirmed_lost);
    if (first_loss)
        xf_log(&writes->records->env->config, XFETCH_LOG_ERROR,
               "no room to remember more unconfirmed writes, starting with key %s: their old "
               "values may be served when the backend returns",
               xf_quote(key.data, key.size).text);
}

/* A write that succeeded makes good only those that had failed before it began, and that asked for
 * no more than it did. */
static void settle(const xf_write *write) {
    xf_writes *writes = write->writes;
    if (atomic_load(&writes->unconfirmed) == 0 || write->mutation == XF_MUTATE_REMOVE_IF)
        return;
    xf_lock(&writes->mutex);
    unconfirmed *entry = find(writes, write->access->key);
    if (entry && entry->number <= write->failed_before &&
        (write->mutation != XF_MUTATE_EXPIRE || entry->mutation == XF_MUTATE_EXPIRE))
        forget(writes, entry);
    xf_unlock(&writes->mutex);
}

bool xf_find_unconfirmed(xf_writes *writes, xf_key key) {
    xf_lock(&writes->mutex);
    bool found = find(writes, key) != NULL;
    xf_unlock(&writes->mutex);
    return found;
}

/* ---- Writing and confirming ---- */

/* A failure is noted before the copies are dropped. A read that begins after the drop, and so could
 * leave a new copy, then knows not to trust the backend. */
bool xf_mutate(xf_write *write) {
    xf_access *access = write->access;
    xf_kept *kept = write->writes->kept;
    XF_BEGIN(&access->runner);
    write->failed_before = atomic_load(&write->writes->failed);
    XF_AWAIT(
        carry_out(write, write->mutation == XF_MUTATE_REMOVE_IF ? XF_DID_NOTHING : XF_DID_MUTATE));
    if (access->status == XFETCH_BACKEND_FAILED)
        remember(write);
    else if (access->status != XFETCH_NO_MEMORY)
        settle(write);
    uint64_t hash;
    if (names_tag(write, &hash)) {
        xf_kept_note_tag(kept, hash);
    } else {
        xf_kept_drop_copy(kept, access->key);
        uint64_t id = write->mutation == XF_MUTATE_REMOVE_IF ? xf_result_id(kept, access) : 0;
        if (id == 0 || id == write->id)
            xf_kept_drop_result(kept, access->key);
        if (write->mutation != XF_MUTATE_EXPIRE)
            xf_kept_drop_object(kept, access->key);
    }
    XF_END;
}

/* Returns false when there is nothing to make good. */
static bool load_unconfirmed(xf_write *write) {
    xf_writes *writes = write->writes;
    if (XF_LIKELY(atomic_load(&writes->unconfirmed) == 0))
        return false;
    xf_lock(&writes->mutex);
    const unconfirmed *entry = find(writes, write->access->key);
    if (entry) {
        write->mutation = entry->mutation;
        write->failed_before = entry->number;
    }
    xf_unlock(&writes->mutex);
    return entry != NULL;
}

/* It revokes no claim. The write itself did that, and later recomputes are newer than the write. */
bool xf_confirm(xf_write *write) {
    XF_BEGIN(&write->access->runner);
    write->unconfirmed = load_unconfirmed(write);
    if (!write->unconfirmed)
        return true;
    XF_AWAIT(carry_out(write, XF_DID_NOTHING));
    write->unconfirmed = write->access->status != XFETCH_OK;
    if (!write->unconfirmed) {
        xf_kept_drop_copy(write->writes->kept, write->access->key);
        settle(write);
    }
    XF_END;
}

xfetch_status xf_clear(xf_writes *writes) {
    xf_backend *backend = writes->records->backend;
    if (!backend->memory && !backend->methods.clear)
        return XFETCH_UNSUPPORTED;
    atomic_fetch_add(&writes->clears, 1);
    xf_busy_clear(writes->records->busy);
    xfetch_status status = xf_backend_clear(backend);
    if (status == XFETCH_BACKEND_FAILED)
        XF_COUNT(writes->records->env, backend_errors);
    if (status != XFETCH_INVALID && status != XFETCH_UNSUPPORTED)
        xf_kept_clear(writes->kept);
    atomic_fetch_sub(&writes->clears, 1);
    return status;
}

/* ---- Retrying in rounds ---- */

typedef struct retry {
    xf_access access;
    xf_write write;
} retry;

static bool run_retry(xf_runner *runner) {
    return xf_confirm(&XF_CONTAINER(runner, retry, access.runner)->write);
}

/* Takes the next few keys, and puts them last, so that a dead server's keys do not keep those of a
 * live one waiting. Without `submit`, each would hold a thread that readers need. */
static size_t take_round(xf_writes *writes, size_t wanted, retry *round[AT_ONCE]) {
    size_t most = (size_t)xf_min(wanted, writes->records->backend->methods.submit ? AT_ONCE : 1);
    size_t count = 0;
    for (size_t i = 0; i < most; i++) {
        xf_link *link = xf_list_pop(&writes->order);
        xf_list_append(&writes->order, link);
        xf_key key = xf_node_key(&XF_CONTAINER(link, unconfirmed, link)->node);
        retry *next = xf_detached_new(writes->records, sizeof *next, key);
        if (!next)
            continue;
        next->access.quiet = true;
        next->write = (xf_write){.writes = writes, .access = &next->access};
        round[count++] = next;
    }
    return count;
}

static void run_round(xf_writes *writes, retry *const *round, size_t count,
                      void (*done)(xf_runner *runner)) {
    xf_batch batch;
    xf_batch_init(&batch, writes->records->backend, xf_backend_now(writes->records->backend));
    for (size_t i = 0; i < count; i++)
        xf_batch_start(&batch, &round[i]->access.runner, run_retry, done);
    xf_batch_run(&batch);
}

static void end_round(xf_writes *writes) {
    uint64_t pause_ms = xf_min(xf_max(2 * writes->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
    retry_after(writes, xf_now_ns(), writes->progressed ? 0 : pause_ms);
}

static void end_retry(xf_runner *runner) {
    const xf_write *write = &XF_CONTAINER(runner, retry, access.runner)->write;
    xf_writes *writes = write->writes;
    xf_lock(&writes->mutex);
    writes->progressed |= !write->unconfirmed;
    if (--writes->in_flight == 0)
        end_round(writes);
    xf_unlock(&writes->mutex);
    xf_detached_free(runner);
}

static void begin_round(xf_timer *const *timers, size_t timer_count) {
    (void)timer_count;
    xf_writes *writes = XF_CONTAINER(timers[0], xf_writes, timer);
    retry *round[AT_ONCE];
    xf_lock(&writes->mutex);
    size_t count = take_round(writes, writes->keys.count, round);
    writes->in_flight = count;
    writes->progressed = false;
    if (count == 0)
        end_round(writes);
    xf_unlock(&writes->mutex);
    run_round(writes, round, count, end_retry);
}

void xf_writes_init(xf_writes *writes, xf_records *records, xf_kept *kept, xf_journal *journal) {
    *writes = (xf_writes){
        .records = records, .kept = kept, .journal = journal, .timer.fire = begin_round};
    xf_table_init(&writes->keys);
    xf_list_init(&writes->order);
}

/* Each key gets one more try, unless a silent server has already held the close up for long. */
void xf_writes_close(xf_writes *writes) {
    const xf_env *env = writes->records->env;
    uint64_t progress_ns = xf_now_ns();
    for (size_t left = writes->keys.count;
         left > 0 && xf_now_ns() < xf_after_ms(progress_ns, CLOSE_PATIENCE_MS);) {
        size_t before = writes->keys.count;
        retry *round[AT_ONCE];
        size_t count = take_round(writes, left, round);
        left -= (size_t)xf_max(count, 1);
        for (size_t i = 0; i < count; i++)
            round[i]->access.insistent = true;
        run_round(writes, round, count, NULL);
        while (count > 0)
            xf_detached_free(&round[--count]->access.runner);
        if (writes->keys.count < before)
            progress_ns = xf_now_ns();
    }
    if (writes->keys.count > 0)
        xf_log(&env->config, XFETCH_LOG_ERROR,
               "closing with %zu unconfirmed writes: their old values may be served when the "
               "backend returns",
               writes->keys.count);
    while (!xf_list_empty(&writes->order))
        forget(writes, XF_CONTAINER(writes->order.next, unconfirmed, link));
    xf_table_destroy(&writes->keys, &env->allocator);
}

#include "store/busy.h"

enum {
    FAILURE_SHARE = 16, /* of memory_bytes, which failing keys may take on top of it */
    FEWEST_FAILING = 16,
    MOST_FAILING = 8192,  /* in a shard */
    FAILURE_OVERHEAD = 32 /* in malloc and the table */
};

static const xf_allocator *allocator_of(const xf_shard *shard) {
    return &shard->table->env->allocator;
}

uint64_t xf_new_token(xf_shard *shard) {
    xf_lock(&shard->mutex);
    uint64_t token = xf_random_next(&shard->tokens) | 1;
    xf_unlock(&shard->mutex);
    return token;
}

/* ---- Entries ---- */

static xf_busy_key *open_entry(xf_key_user *user, struct xf_busy_state state) {
    xf_busy_key *entry = &user->room;
    entry->is = state;
    xf_list_init(&entry->users);
    xf_list_init(&entry->flights);
    xf_list_init(&entry->line);
    xf_table_add(&user->shard->keys, &entry->node, allocator_of(user->shard));
    return entry;
}

xf_busy_key *xf_key_use(xf_key_user *user) {
    if (user->uses++ > 0)
        return user->entry;
    xf_busy_key *entry = xf_busy_find(user->shard, &user->room.node);
    user->entry = entry ? entry : open_entry(user, (struct xf_busy_state){0});
    xf_list_append(&user->entry->users, &user->link);
    return user->entry;
}

/* The latest user takes the entry over, since it is likely to stay the longest. */
static XF_NOINLINE void move_entry(xf_busy_key *from) {
    xf_busy_key *to = open_entry(XF_CONTAINER(from->users.previous, xf_key_user, link), from->is);
    xf_list_splice(&to->users, &from->users);
    xf_list_splice(&to->flights, &from->flights);
    xf_list_splice(&to->line, &from->line);
    XF_LIST_EACH (link, &to->users)
        XF_CONTAINER(link, xf_key_user, link)->entry = to;
}

void xf_key_leave(xf_key_user *user) {
    xf_assert_held(&user->shard->mutex);
    if (--user->uses > 0)
        return;
    xf_list_remove(&user->link);
    if (user->entry == &user->room) {
        xf_table_remove(&user->shard->keys, &user->room.node);
        if (!xf_list_empty(&user->room.users))
            move_entry(&user->room);
    }
    user->entry = NULL;
}

/* ---- Failures ---- */

/* The key's 64-bit keyed hash stands for the key. */
typedef struct failing_key {
    xf_node node;
    xf_link link;
    int error;
    unsigned count;
    uint64_t until_ns, forget_ns, stamp;
    bool final;
    char message[];
} failing_key;

static xf_node failing_node(const xf_key_user *user) {
    return (xf_node){.hash = user->room.node.hash, .key = ""};
}

static failing_key *find_failing(const xf_key_user *user) {
    xf_assert_held(&user->shard->mutex);
    if (XF_LIKELY(user->shard->failing == 0))
        return NULL;
    xf_node like = failing_node(user), *node = xf_table_find(&user->shard->failures, &like);
    return node ? XF_CONTAINER(node, failing_key, node) : NULL;
}

bool xf_key_is_idle(const xf_key_user *user) {
    return !xf_busy_find(user->shard, &user->room.node) && !find_failing(user);
}

static unsigned failing_size(const char *message) {
    return (unsigned)(sizeof(failing_key) + strlen(message) + 1);
}

static void forget(xf_shard *shard, failing_key *key) {
    xf_table_remove(&shard->failures, &key->node);
    xf_list_remove(&key->link);
    shard->failing--;
    shard->failure_bytes -= failing_size(key->message) + FAILURE_OVERHEAD;
    xf_free(allocator_of(shard), key);
}

/* Forgets the oldest, while they have ended by `now_ns` or there is no room for another. */
static void trim(xf_shard *shard, uint64_t now_ns) {
    size_t most_bytes = shard->table->env->config.memory_bytes / FAILURE_SHARE / XF_SHARDS;
    while (shard->failing > 0) {
        failing_key *oldest = XF_CONTAINER(shard->failures_by_age.next, failing_key, link);
        bool has_room = shard->failing < FEWEST_FAILING ||
                        (shard->failing < MOST_FAILING && shard->failure_bytes < most_bytes);
        if (has_room && oldest->forget_ns > now_ns)
            return;
        forget(shard, oldest);
    }
}

/* A step of the wall clock must not change how long a backoff lasts. */
static uint64_t backoff_clock_ns(const xf_shard *shard, xf_time now) {
    return shard->table->env->config.now_ns ? now.record_ns : now.steady_ns;
}

void xf_failure_remember(xf_key_user *user, const xf_failure *failure, uint64_t stamp,
                         xf_time now) {
    xf_shard *shard = user->shard;
    uint64_t now_ns = backoff_clock_ns(shard, now);
    failing_key *key = find_failing(user);
    if (key)
        forget(shard, key);
    trim(shard, now_ns);
    unsigned size = failing_size(failure->message);
    if (!(key = xf_alloc(allocator_of(shard), size)))
        return;
    *key = (failing_key){.node = failing_node(user),
                         .error = failure->error,
                         .count = failure->count,
                         .until_ns = xf_after_ms(now_ns, failure->backoff_ms),
                         .stamp = stamp,
                         .final = failure->final};
    key->forget_ns = xf_after_ms(key->until_ns, failure->keep_ms);
    memcpy(key->message, failure->message, size - sizeof *key);
    xf_table_add(&shard->failures, &key->node, allocator_of(shard));
    xf_list_append(&shard->failures_by_age, &key->link);
    shard->failing++;
    shard->failure_bytes += size + FAILURE_OVERHEAD;
}

uint64_t xf_failure_recall(xf_key_user *user, xf_failure *failure, xf_time now) {
    const failing_key *key = find_failing(user);
    failure->count = 0;
    failure->backoff_ms = 0;
    if (XF_LIKELY(!key) || key->forget_ns <= backoff_clock_ns(user->shard, now))
        return 0;
    failure->error = key->error;
    failure->count = key->count;
    failure->backoff_ms = xf_ms_until(backoff_clock_ns(user->shard, now), key->until_ns);
    failure->final = key->final && failure->backoff_ms > 0;
    memcpy(failure->message, key->message, strlen(key->message) + 1);
    return key->stamp;
}

void xf_key_changed(xf_key_user *user, xf_deed deed) {
    if (deed == XF_DID_NOTHING)
        return;
    failing_key *key = find_failing(user);
    if (key)
        forget(user->shard, key);
    user->entry->is.changes++;
    user->entry->is.writes += deed == XF_DID_MUTATE;
}

/* ---- The gate ---- */

static bool let_in(xf_key_user *user) {
    struct xf_busy_state *gate = &user->entry->is;
    if (gate->writers > 0 && (user->alone || gate->alone))
        return false;
    gate->writers++;
    gate->alone = user->alone;
    user->held = xf_claim_holds(user);
    return true;
}

void xf_gate_enter(xf_key_user *user, xf_runner *runner, bool alone) {
    xf_lock(&user->shard->mutex);
    xf_busy_key *entry = xf_key_use(user);
    if (user->uses == 1) /* it has no claim */
        xf_claim(user);
    user->alone = alone;
    if (!xf_list_empty(&entry->line) || !let_in(user)) {
        user->runner = runner;
        xf_expect(runner);
        xf_list_append(&entry->line, &user->line_link);
    }
    xf_unlock(&user->shard->mutex);
}

static void count_awaited(xf_busy_keys *table, xf_busy_key *entry, bool awaited) {
    entry->is.awaited = awaited;
    xf_monitor_lock(&table->clearing);
    if (awaited)
        table->awaited++;
    else if (--table->awaited == 0)
        xf_monitor_wake_all(&table->clearing);
    xf_monitor_unlock(&table->clearing);
}

void xf_gate_leave(xf_key_user *user, xf_batch *batch, xf_deed deed) {
    xf_shard *shard = user->shard;
    xf_lock(&shard->mutex);
    xf_busy_key *entry = user->entry;
    entry->is.writers--;
    if (entry->is.awaited)
        count_awaited(shard->table, entry, false);
    xf_key_changed(user, deed);
    while (!xf_list_empty(&entry->line)) {
        xf_key_user *next = XF_CONTAINER(entry->line.next, xf_key_user, line_link);
        if (!let_in(next))
            break;
        xf_list_remove(&next->line_link);
        xf_wake(next->runner, batch);
    }
    xf_key_leave(user);
    xf_unlock(&shard->mutex);
}

/* ---- The whole table ---- */

/* Whoever has a gate alone is about to write what it made, or read, before the clear. */
void xf_busy_clear(xf_busy_keys *table) {
    for (xf_shard *shard = table->shards; shard < table->shards + XF_SHARDS; shard++) {
        xf_lock(&shard->mutex);
        trim(shard, UINT64_MAX);
        for (xf_node *node = NULL; (node = xf_table_next(&shard->keys, node));) {
            xf_busy_key *entry = XF_CONTAINER(node, xf_busy_key, node);
            entry->is.writes++;
            entry->is.changes++;
            if (entry->is.writers > 0 && entry->is.alone && !entry->is.awaited)
                count_awaited(table, entry, true);
        }
        xf_unlock(&shard->mutex);
    }
    xf_monitor_lock(&table->clearing);
    while (table->awaited > 0)
        xf_monitor_wait(&table->clearing, XF_NEVER);
    xf_monitor_unlock(&table->clearing);
}

void xf_busy_init(xf_busy_keys *table, const xf_env *env) {
    uint64_t secret;
    xf_random_secrets(&secret, 1);
    table->env = env;
    table->awaited = 0;
    xf_monitor_init(&table->clearing);
    for (xf_shard *shard = table->shards; shard < table->shards + XF_SHARDS; shard++) {
        *shard = (xf_shard){.table = table, .tokens = xf_random_next(&secret)};
        xf_table_init(&shard->keys);
        xf_table_init(&shard->failures);
        xf_list_init(&shard->failures_by_age);
    }
}

void xf_busy_destroy(xf_busy_keys *table) {
    for (xf_shard *shard = table->shards; shard < table->shards + XF_SHARDS; shard++) {
        XF_ASSERT(shard->keys.count == 0);
        trim(shard, UINT64_MAX);
        xf_table_destroy(&shard->keys, allocator_of(shard));
        xf_table_destroy(&shard->failures, allocator_of(shard));
    }
}

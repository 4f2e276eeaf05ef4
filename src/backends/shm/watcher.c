#include "backends/shm/watcher.h"

#include "backends/shm/index.h"
#include "base/record.h"
#include "os/futex.h"
#include "os/thread.h"

/* Nobody announces that a dead holder's lease has lapsed, or that the file was replaced. */
#define LOOK_NS (100 * XF_MS)
/* Between two passes, for each watch that is left. Releases that come in a stream then share
 * passes, and cost the process a small part of one core however many keys it waits for. */
#define REST_NS 500

typedef struct watch {
    xf_node node;
    const xf_region *region;
    uint64_t holder; /* 0 when the watch is over */
    /* The lease stands while its slot and the token in its entry are unchanged, up to `end_ns`. */
    const xf_shm_word *slot, *token;
    uint64_t slot_value, end_ns, cleared;
    struct watch *next_over;
    unsigned char key[];
} watch;

static void wake_processes(const xf_region *region) {
    atomic_fetch_add(&region->header->releases, 1);
    xf_shared_futex_wake_all(&region->header->releases);
}

/* A writer frees the lease and then changes `watched`. A watcher changes `watched` and then looks
 * at the lease. Whichever comes second to `watched` sees what the other did. */
void xf_shm_announce(const xf_region *region, uint64_t bits) {
    if (atomic_fetch_and(&region->header->watched, ~bits) & bits)
        wake_processes(region);
}

/* A read that a writer disturbs finds no holder, and so causes at worst a needless wake. */
static uint64_t find_holder(watch *each, uint64_t now_ns) {
    const xf_region *region = each->region;
    xf_shm_item item;
    each->cleared = xf_shm_load(&region->header->cleared);
    xf_shm_key key = {each->key, each->node.key_size, each->node.hash};
    if (!xf_shm_index_find(region, &key, XF_SLOT_LEASE, &item))
        return 0;
    xf_lease_state state = xf_shm_lease_read(region, &item).state;
    each->slot = item.slot;
    each->slot_value = item.value;
    each->token = xf_ring_word(region, xf_ring_body(region, &item.entry), 0);
    each->end_ns = state.lease_end_ns;
    return now_ns < state.lease_end_ns ? state.token : 0;
}

static bool stands(watch *each, const xf_region *region, uint64_t now_ns) {
    if (!region || each->region != region || !each->holder)
        return false;
    return (xf_shm_load(each->slot) == each->slot_value &&
            xf_shm_load(each->token) == each->holder && now_ns < each->end_ns &&
            xf_shm_load(&region->header->cleared) == each->cleared) ||
           find_holder(each, now_ns) == each->holder;
}

/* Takes out the watches that are over: all of them, without a region. With the mutex held. */
static watch *collect(xf_watcher *watcher, const xf_region *region) {
    xf_table *watches = &watcher->watches;
    watch *over = NULL;
    uint64_t now_ns = xf_boot_ns();
    if (region)
        atomic_fetch_or(&region->header->watched, watcher->classes);
    watcher->classes = 0;
    for (xf_node *node = xf_table_next(watches, NULL), *next; node; node = next) {
        next = xf_table_next(watches, node);
        watch *each = (watch *)node;
        if (stands(each, region, now_ns)) {
            watcher->classes |= xf_watch_bit(node->hash);
        } else {
            xf_table_remove(watches, node);
            each->next_over = over;
            over = each;
        }
    }
    if (watches->count == 0) { /* A table never shrinks by itself. */
        xf_table_destroy(watches, &watcher->allocator);
        xf_table_init(watches);
    }
    return over;
}

static void finish(const xf_watcher *watcher, watch *over, bool wake) {
    const xfetch_host *host = watcher->path->host;
    for (watch *next; over; over = next) {
        next = over->next_over;
        if (wake)
            host->wake(host, over->key, over->node.key_size);
        xf_free(&watcher->allocator, over);
    }
}

/* Looks at every watch, and then sleeps until there may be more to see. */
static void pass(xf_watcher *watcher) {
    xf_region *region = xf_shm_path_pin(watcher->path, false);
    pthread_mutex_lock(&watcher->mutex);
    int seen = region ? atomic_load(&region->header->releases) : 0;
    watch *over = collect(watcher, region);
    size_t left = watcher->stopping ? 0 : watcher->watches.count;
    watcher->asleep = left ? region : NULL;
    pthread_mutex_unlock(&watcher->mutex);
    finish(watcher, over, true);
    if (left >= XF_MS / REST_NS / 4)
        xf_sleep_ns(xf_min(left * REST_NS, LOOK_NS));
    if (left && region)
        xf_shared_futex_wait(&region->header->releases, seen, LOOK_NS);
    pthread_mutex_lock(&watcher->mutex);
    watcher->asleep = NULL;
    pthread_mutex_unlock(&watcher->mutex);
    xf_shm_path_unpin(region);
}

static void *run(void *arg) {
    xf_watcher *watcher = arg;
    for (;;) {
        pthread_mutex_lock(&watcher->mutex);
        while (!watcher->stopping && watcher->watches.count == 0)
            pthread_cond_wait(&watcher->changed, &watcher->mutex);
        bool stopping = watcher->stopping;
        pthread_mutex_unlock(&watcher->mutex);
        if (stopping)
            return NULL;
        pass(watcher);
    }
}

/* With the mutex held. */
static void rouse(xf_watcher *watcher) {
    if (watcher->asleep)
        wake_processes(watcher->asleep);
    watcher->asleep = NULL;
    pthread_cond_signal(&watcher->changed);
}

/* With a fresh record, the lease that a waiter met may have ended by storing it, and the present
 * lease be a later one. */
static bool has_fresh_record(const xf_region *region, const xf_shm_key *key, uint64_t now_ns) {
    xf_shm_item item;
    unsigned char header[XFETCH_RECORD_HEADER_SIZE];
    if (!xf_shm_index_find(region, key, XF_SLOT_RECORD, &item))
        return false;
    xf_ring_read(region, xf_ring_body(region, &item.entry), header, sizeof header / XF_SHM_WORD);
    return xf_record_left_ns(header, now_ns) > 0;
}

typedef enum wake_now {
    NOBODY,
    THE_KEY,
    EVERYBODY /* who was promised a wake, so that they poll instead */
} wake_now;

/* A watch that exists keeps its holder, so that its earlier waiters are woken too. With the mutex
 * held. */
static wake_now add(xf_watcher *watcher, const xf_region *region, const xf_shm_key *key) {
    xf_node like = {.hash = key->hash, .key = key->data, .key_size = key->size};
    if (xf_table_find(&watcher->watches, &like))
        return NOBODY;
    if (!watcher->started)
        watcher->started = xf_thread_start(&watcher->thread, "xfetch-wake", run, watcher);
    watch *made = watcher->started ? xf_alloc(&watcher->allocator, sizeof *made + key->size) : NULL;
    bool was_failing = atomic_exchange(&watcher->failing, !made);
    if (!made)
        return was_failing ? NOBODY : EVERYBODY;
    *made = (watch){.node = like, .region = region};
    made->node.key = memcpy(made->key, key->data, key->size);
    xf_table_add(&watcher->watches, &made->node, &watcher->allocator);
    watcher->classes |= xf_watch_bit(key->hash);
    atomic_fetch_or(&region->header->watched, xf_watch_bit(key->hash));
    uint64_t now_ns = xf_boot_ns();
    made->holder = find_holder(made, now_ns);
    if (!made->holder || watcher->asleep != region)
        rouse(watcher);
    return made->holder && has_fresh_record(region, key, now_ns) ? THE_KEY : NOBODY;
}

void xf_watcher_add(xf_watcher *watcher, const void *key, size_t key_size) {
    xf_region *region = xf_shm_path_pin(watcher->path, false);
    wake_now whom = THE_KEY;
    if (region) {
        xf_shm_key hashed = xf_shm_key_of(region, key, key_size);
        pthread_mutex_lock(&watcher->mutex);
        whom = add(watcher, region, &hashed);
        pthread_mutex_unlock(&watcher->mutex);
    }
    xf_shm_path_unpin(region);
    const xfetch_host *host = watcher->path->host;
    if (whom == THE_KEY)
        host->wake(host, key, key_size);
    else if (whom == EVERYBODY)
        host->wake(host, NULL, 0);
}

void xf_watcher_init(xf_watcher *watcher, xf_shm_path *path, xf_allocator allocator) {
    *watcher =
        (xf_watcher){.path = path, .allocator = allocator, .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_cond_init(&watcher->changed);
    xf_table_init(&watcher->watches);
}

void xf_watcher_stop(xf_watcher *watcher) {
    pthread_mutex_lock(&watcher->mutex);
    watcher->stopping = true;
    rouse(watcher);
    pthread_mutex_unlock(&watcher->mutex);
    if (watcher->started)
        pthread_join(watcher->thread, NULL);
    finish(watcher, collect(watcher, NULL), false);
    pthread_cond_destroy(&watcher->changed);
    pthread_mutex_destroy(&watcher->mutex);
}

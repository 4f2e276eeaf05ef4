#include "backends/shm/watcher.h"

#include "backends/shm/lease.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "os/futex.h"
#include "os/thread.h"

enum {
    MOST_WATCHES = 16384, /* waiters on further keys only poll */
    LOOK_MS = 100         /* nobody announces the lapse of a dead holder's lease */
};

typedef struct watch {
    xf_link link;
    xf_shm_key key;
    uint64_t holder;
    unsigned char bytes[];
} watch;

/* A read that a writer disturbs gives a wrong holder, and so at worst a needless wake. */
static uint64_t holder_of(const xf_region *region, const xf_shm_key *key, uint64_t now_ns) {
    xf_shm_item item;
    xf_shm_index_find(region, key, XF_SLOT_LEASE, &item);
    return xf_shm_lease_holder(region, &item, now_ns);
}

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

static void subscribe(const xf_region *region, uint64_t bits) {
    atomic_fetch_or(&region->header->watched, bits);
}

static void forget(const xf_watcher *watcher, xf_link *link) {
    xf_allocator allocator = xf_allocator_of(watcher->host->config);
    xf_free(&allocator, XF_CONTAINER(link, watch, link));
}

/* Moves the watches that are over to `over`. With the mutex held. */
static void collect(xf_watcher *watcher, xf_link *over) {
    uint64_t now_ns = xf_boot_ns();
    for (unsigned i = 0; i < XF_WATCH_CLASSES; i++) {
        xf_link *head = &watcher->watches[i];
        if (!xf_list_empty(head))
            subscribe(watcher->region, xf_watch_bit(i));
        for (xf_link *link = head->next, *next; link != head; link = next) {
            next = link->next;
            const watch *each = XF_CONTAINER(link, watch, link);
            if (each->holder && each->holder == holder_of(watcher->region, &each->key, now_ns))
                continue;
            xf_list_remove(link);
            xf_list_append(over, link);
            watcher->count--;
        }
    }
}

static void wake_all(const xf_watcher *watcher, xf_link *over) {
    for (xf_link *link = xf_list_pop(over); link; link = xf_list_pop(over)) {
        const xf_shm_key *key = &XF_CONTAINER(link, watch, link)->key;
        watcher->host->wake(watcher->host, key->data, key->size);
        forget(watcher, link);
    }
}

static void *run(void *arg) {
    xf_watcher *watcher = arg;
    atomic_int *releases = &watcher->region->header->releases;
    pthread_mutex_lock(&watcher->mutex);
    while (!watcher->stopping) {
        if (watcher->count == 0) {
            pthread_cond_wait(&watcher->changed, &watcher->mutex);
            continue;
        }
        int seen = atomic_load(releases);
        xf_link over;
        xf_list_init(&over);
        collect(watcher, &over);
        bool any_left = watcher->count > 0;
        pthread_mutex_unlock(&watcher->mutex);
        wake_all(watcher, &over);
        if (any_left)
            xf_shared_futex_wait(releases, seen, LOOK_MS * XF_MS);
        pthread_mutex_lock(&watcher->mutex);
    }
    pthread_mutex_unlock(&watcher->mutex);
    return NULL;
}

/* Finds or makes the key's watch. With the mutex held. */
static watch *watch_for(xf_watcher *watcher, const xf_shm_key *key) {
    xf_link *head = &watcher->watches[key->hash % XF_WATCH_CLASSES];
    XF_LIST_EACH (link, head) {
        watch *each = XF_CONTAINER(link, watch, link);
        if (each->key.hash == key->hash)
            return each;
    }
    xf_allocator allocator = xf_allocator_of(watcher->host->config);
    watch *made =
        watcher->count < MOST_WATCHES ? xf_alloc(&allocator, sizeof *made + key->size) : NULL;
    if (!made)
        return NULL;
    memcpy(made->bytes, key->data, key->size);
    made->key = (xf_shm_key){made->bytes, key->size, key->hash};
    xf_list_append(head, &made->link);
    watcher->count++;
    return made;
}

void xf_watcher_add(xf_watcher *watcher, const xf_shm_key *key) {
    pthread_mutex_lock(&watcher->mutex);
    if (!watcher->started)
        watcher->started = xf_thread_start(&watcher->thread, "xfetch-wake", run, watcher);
    watch *added = watcher->started ? watch_for(watcher, key) : NULL;
    if (added) {
        subscribe(watcher->region, xf_watch_bit(key->hash));
        added->holder = holder_of(watcher->region, key, xf_boot_ns());
        if (!added->holder)
            wake_processes(watcher->region);
        pthread_cond_signal(&watcher->changed);
    }
    pthread_mutex_unlock(&watcher->mutex);
}

void xf_watcher_init(xf_watcher *watcher, const xf_region *region, const xfetch_host *host) {
    *watcher = (xf_watcher){.region = region, .host = host, .mutex = PTHREAD_MUTEX_INITIALIZER};
    xf_cond_init(&watcher->changed);
    for (unsigned i = 0; i < XF_WATCH_CLASSES; i++)
        xf_list_init(&watcher->watches[i]);
}

/* The parent's watches are lost, since its thread may have been changing the lists. */
void xf_watcher_after_fork(xf_watcher *watcher) {
    xf_watcher_init(watcher, watcher->region, watcher->host);
}

void xf_watcher_stop(xf_watcher *watcher) {
    pthread_mutex_lock(&watcher->mutex);
    watcher->stopping = true;
    if (watcher->count > 0)
        wake_processes(watcher->region);
    pthread_cond_signal(&watcher->changed);
    pthread_mutex_unlock(&watcher->mutex);
    if (watcher->started)
        pthread_join(watcher->thread, NULL);

    for (unsigned i = 0; i < XF_WATCH_CLASSES; i++)
        while (!xf_list_empty(&watcher->watches[i]))
            forget(watcher, xf_list_pop(&watcher->watches[i]));
    pthread_cond_destroy(&watcher->changed);
    pthread_mutex_destroy(&watcher->mutex);
}

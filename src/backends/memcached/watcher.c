#include "backends/memcached/watcher.h"

#include "backends/memcached/wire.h"
#include "base/table.h"

#include <stdlib.h>

enum {
    SWEEP_MS = 15, /* with the acquire that follows a wake, no slower than a lone poller */
    KEYS_PER_MS = 16,
    KEY_UNIT_SIZE = 512,    /* a key counts once more for so many bytes of its item */
    KEYS_PER_WAKE = 4,      /* more in the next sweep, since leases tend to end together */
    LONGEST_SWEEP_MS = 200, /* a sweep that comes late takes more keys, for so long at most */
    WATCH_MS = 60000,       /* nobody says when a caller stops waiting */
    LINGER_MS = 5000        /* before a connection with nothing to watch is closed */
};

typedef struct watch {
    xf_node node; /* the key, with the hash of its name */
    xf_link link;
    uint64_t token, until_ns;
    uint32_t stamp;     /* not 0 for a large item, which is asked about without its value */
    uint64_t end_ttl_s; /* what is left of that one's TTL when its lease runs out */
    uint64_t weight;
    xf_name name;
    char key[];
} watch;

struct xf_meta_watcher {
    xf_server *listener;
    const xf_meta_shared *shared;
    xf_protocol protocol;

    pthread_mutex_t mutex; /* guards the rest */
    xf_table watches;
    xf_link queue;           /* those that are not being asked about, in turn */
    xf_link singly, at_once; /* those that are, in the order of the replies */
    xf_link over;            /* those to wake, which have left the table */
    bool sweeping;
    uint64_t swept_ns, needed_ns;
    size_t ended; /* since the last sweep began */
};

static xf_meta_watcher *watcher_of(const xf_pipeline *pipeline) {
    return ((const xf_meta_server *)pipeline->owner)->watcher;
}

static watch *pop_watch(xf_link *list) {
    xf_link *link = xf_list_pop(list);
    return link ? XF_CONTAINER(link, watch, link) : NULL;
}

/* With the mutex, for a watch that is in no list. */
static void settle(xf_meta_watcher *watcher, watch *each, bool stands) {
    stands = stands && watcher->swept_ns < each->until_ns;
    if (!stands)
        xf_table_remove(&watcher->watches, &each->node);
    watcher->ended += !stands;
    xf_list_append(stands ? &watcher->queue : &watcher->over, &each->link);
}

static void unlock_and_wake(xf_meta_watcher *watcher) {
    const xfetch_host *host = watcher->shared->host;
    xf_link over;
    xf_list_init(&over);
    xf_list_splice(&over, &watcher->over);
    pthread_mutex_unlock(&watcher->mutex);
    for (watch *each; (each = pop_watch(&over));) {
        host->wake(host, each->key, each->node.key_size);
        xf_free(&watcher->shared->net.allocator, each);
    }
}

/* ---- A sweep ---- */

static void take_stamp(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_watcher *watcher = watcher_of(pipeline);
    const xf_meta_reply *reply = &((const xf_meta_session *)pipeline->state)->reply;
    pthread_mutex_lock(&watcher->mutex);
    watch *each = pop_watch(&watcher->singly);
    settle(watcher, each,
           each->stamp && each->stamp == reply->stamp && reply->ttl_s > each->end_ttl_s);
    unlock_and_wake(watcher);
}

/* A `get` gives no TTL, so only the wall clock ages the lease. The acquire that follows knows
 * better. */
static bool is_held(const xf_meta_session *session, const watch *each) {
    xf_item item;
    if (!session->value || !xf_item_parse(session->value, session->reply.size, each->key,
                                          each->name.hashed ? each->node.key_size : 0, &item))
        return false;
    xf_item_age(&item, xf_clock_ns(CLOCK_REALTIME), XF_NEVER);
    return item.token == each->token && item.lease_ms > 0;
}

/* The server passes over a key that it lacks. Any line but an item's is the last. */
static void take_item(xf_pipeline *pipeline, xf_exchange *none) {
    (void)none;
    xf_meta_watcher *watcher = watcher_of(pipeline);
    const xf_meta_session *session = pipeline->state;
    bool is_item = session->reply.code == XF_META_VALUE, met = false;
    pthread_mutex_lock(&watcher->mutex);
    for (watch *each; !met && (each = pop_watch(&watcher->at_once));) {
        met = is_item && each->node.hash == session->name_hash;
        settle(watcher, each, met && is_held(session, each));
    }
    unlock_and_wake(watcher);
    if (met)
        xf_pipeline_await(pipeline, NULL, take_item);
    else if (is_item)
        xf_meta_reject(pipeline, "the server sent an item that was not asked for");
}

static void ask(xf_meta_watcher *watcher, xf_pipeline *pipeline, uint64_t count) {
    for (watch *each; count > 0 && (each = pop_watch(&watcher->queue));) {
        count = xf_span(each->weight, count);
        xf_list_append(each->stamp ? &watcher->singly : &watcher->at_once, &each->link);
        if (each->stamp) {
            xf_meta_send(pipeline, "mg", &each->name, " t f", XF_NEVER, XF_ALWAYS);
            xf_pipeline_await(pipeline, NULL, take_stamp);
        }
    }
    if (xf_list_empty(&watcher->at_once))
        return;
    xf_stream_copy(&pipeline->stream, "get", 3);
    XF_LIST_EACH (link, &watcher->at_once) {
        const xf_name *name = &XF_CONTAINER(link, watch, link)->name;
        xf_stream_copy(&pipeline->stream, " ", 1);
        xf_stream_copy(&pipeline->stream, name->text, name->size);
    }
    xf_stream_copy(&pipeline->stream, "\r\n", 2);
    xf_pipeline_await(pipeline, NULL, take_item);
}

static void sweep(xf_pipeline *pipeline) {
    xf_meta_watcher *watcher = watcher_of(pipeline);
    uint64_t now_ns = xf_now_ns();
    ((xf_meta_session *)pipeline->state)->classic = true;
    pipeline->tend_ns = xf_after_ms(now_ns, SWEEP_MS);
    if (pipeline->count > 0)
        return;
    pthread_mutex_lock(&watcher->mutex);
    if (watcher->watches.count > 0)
        watcher->needed_ns = now_ns;
    uint64_t ms = xf_min(xf_span(watcher->swept_ns, now_ns) / XF_MS, LONGEST_SWEEP_MS);
    ask(watcher, pipeline, KEYS_PER_MS * ms + KEYS_PER_WAKE * watcher->ended);
    watcher->ended = 0;
    watcher->swept_ns = now_ns;
    watcher->sweeping = now_ns < xf_after_ms(watcher->needed_ns, LINGER_MS);
    if (!watcher->sweeping)
        xf_server_listen(watcher->listener, XF_NEVER);
    pthread_mutex_unlock(&watcher->mutex);
}

/* ---- The connection ---- */

static void greet(xf_pipeline *pipeline) {
    xf_meta_protocol()->greet(pipeline);
    pipeline->tend_ns = 0;
}

static void reject(xf_pipeline *pipeline) {
    xf_meta_reject(pipeline, "a reply came without a request");
}

/* The waiters ask again, and so learn that they must poll. */
static void close_connection(xf_pipeline *pipeline) {
    xf_meta_watcher *watcher = watcher_of(pipeline);
    xf_meta_protocol()->close(pipeline);
    pthread_mutex_lock(&watcher->mutex);
    xf_list_splice(&watcher->queue, &watcher->singly);
    xf_list_splice(&watcher->queue, &watcher->at_once);
    for (watch *each; watcher->sweeping && (each = pop_watch(&watcher->queue));)
        settle(watcher, each, false);
    watcher->sweeping = false;
    unlock_and_wake(watcher);
}

/* ---- Watches ---- */

/* With the mutex. NULL without memory. */
static watch *add(xf_meta_watcher *watcher, xf_node like, const xf_name *name) {
    const xf_allocator *allocator = &watcher->shared->net.allocator;
    watch *added = xf_alloc(allocator, sizeof *added + like.key_size);
    if (!added)
        return NULL;
    *added = (watch){like, .name = *name};
    added->node.key = like.key_size ? memcpy(added->key, like.key, like.key_size) : added->key;
    xf_table_add(&watcher->watches, &added->node, allocator);
    xf_list_append(&watcher->queue, &added->link);
    return added;
}

/* With the mutex. While the server refuses the connection, no sweep ends any watch. */
static void drop_until(xf_meta_watcher *watcher, uint64_t now_ns) {
    while (!xf_list_empty(&watcher->queue) &&
           XF_CONTAINER(watcher->queue.next, watch, link)->until_ns < now_ns) {
        watch *oldest = pop_watch(&watcher->queue);
        xf_table_remove(&watcher->watches, &oldest->node);
        xf_free(&watcher->shared->net.allocator, oldest);
    }
}

bool xf_meta_watch(xf_meta_watcher *watcher, xf_text key, const xf_name *name, const xf_item *item,
                   const xf_meta_reply *reply) {
    bool is_small = reply->code == XF_META_VALUE && item->record_size < XF_STAMPED_SIZE;
    if (!watcher->shared->host || !(is_small || reply->stamp))
        return false;
    xf_node like = {
        .hash = xf_xxh64(name->text, name->size, 0), .key = key.data, .key_size = key.size};
    uint64_t now_ns = xf_now_ns();
    pthread_mutex_lock(&watcher->mutex);
    if (!watcher->sweeping) {
        drop_until(watcher, now_ns);
        xf_server_listen(watcher->listener, 0);
    }
    watch *each = (watch *)xf_table_find(&watcher->watches, &like);
    if (each || (each = add(watcher, like, name))) {
        each->token = item->token;
        each->stamp = reply->stamp;
        each->end_ttl_s = xf_span(item->lease_ms / 1000, item->written_ttl_s);
        each->weight = 1 + (reply->stamp ? 0 : reply->size / KEY_UNIT_SIZE);
        each->until_ns = xf_after_ms(now_ns, WATCH_MS);
    }
    bool sure = each && watcher->sweeping;
    pthread_mutex_unlock(&watcher->mutex);
    return sure;
}

/* ---- Life cycle ---- */

void xf_meta_watcher_reset(xf_meta_watcher *watcher) {
    pthread_mutex_init(&watcher->mutex, NULL);
    xf_table_init(&watcher->watches);
    xf_list_init(&watcher->queue);
    xf_list_init(&watcher->singly);
    xf_list_init(&watcher->at_once);
    xf_list_init(&watcher->over);
    watcher->sweeping = false;
}

xf_meta_watcher *xf_meta_watcher_new(xf_client *client, xf_meta_server *server) {
    xf_meta_watcher *watcher = calloc(1, sizeof *watcher);
    if (!watcher)
        return NULL;
    watcher->shared = server->shared;
    watcher->protocol =
        (xf_protocol){sizeof(xf_meta_session),   .greet = greet, .parse = xf_meta_protocol()->parse,
                      .close = close_connection, .tend = sweep,  .notice = reject};
    xf_meta_watcher_reset(watcher);
    watcher->listener =
        xf_client_add(client, xf_server_address(server->server), &watcher->protocol, server);
    if (watcher->listener)
        return watcher;
    xf_meta_watcher_free(watcher);
    return NULL;
}

void xf_meta_watcher_free(xf_meta_watcher *watcher) {
    if (!watcher)
        return;
    drop_until(watcher, XF_NEVER);
    xf_table_destroy(&watcher->watches, &watcher->shared->net.allocator);
    pthread_mutex_destroy(&watcher->mutex);
    free(watcher);
}

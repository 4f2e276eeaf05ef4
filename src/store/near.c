#include "store/near.h"

#include "store/marker.h"
#include "store/records.h"
#include "store/shared.h"
#include "store/store.h"

enum {
    HELD_MS = 20 /* the longest pause between a waiter's polls */
};

void xf_near_init(xf_near *near) {
    for (size_t i = 0; i < XF_SHARDS; i++)
        xf_table_init(&near->shards[i].requests);
}

void xf_near_destroy(xf_near *near, const xf_allocator *allocator) {
    for (size_t i = 0; i < XF_SHARDS; i++)
        xf_table_destroy(&near->shards[i].requests, allocator);
}

static uint64_t near_now_ns(const xf_store *store) {
    const xfetch_config *config = &store->config;
    return config->now_ns ? xf_min(config->now_ns(config->user), XF_NEVER - 1) : xf_boot_ns();
}

/* ---- Requests in flight ---- */

static xf_near_shard *lock_shard(xf_store *store, xf_key key) {
    xf_near_shard *shard = &store->near.shards[xf_shard_of(key.hash)];
    xf_lock(&shard->mutex);
    return shard;
}

static xf_op *request_of(xf_node *node) {
    return node ? XF_CONTAINER(node, xf_op, near.node) : NULL;
}

#define EACH_REQUEST(request, shard, like)                                                         \
    for (xf_op * (request) = request_of(xf_table_find(&(shard)->requests, like)); (request);       \
         (request) = request_of(xf_table_match((request)->near.node.next, like)))

/* Rule 1: the time and the count are taken before anything is sent. */
static void prepare_request(xf_op *op, bool reads) {
    op->near = (xf_near_hold){.node = xf_key_node(op->key),
                              .sent_ns = near_now_ns(op->store),
                              .changes = atomic_load(&op->store->changes.count),
                              .reads = reads};
    xf_list_init(&op->near.followers);
}

static void list_request(xf_op *op) {
    prepare_request(op, false);
    xf_near_shard *shard = lock_shard(op->store, op->key);
    xf_table_add(&shard->requests, &op->near.node, &op->store->allocator);
    xf_unlock(&shard->mutex);
}

/* Rule 2, for the key's requests that were sent no later than `sent_ns`. */
static void overtake(xf_near_shard *shard, xf_key key, uint64_t sent_ns) {
    xf_node like = xf_key_node(key);
    EACH_REQUEST (request, shard, &like)
        request->near.overtaken |= request->near.sent_ns <= sent_ns;
}

void xf_near_drop(xf_store *store, xf_key key) {
    xf_near_shard *shard = lock_shard(store, key);
    overtake(shard, key, XF_NEVER);
    xf_memory_remove(store->copies, key.hash, key.data, key.size);
    xf_unlock(&shard->mutex);
}

/* ---- Making copies ---- */

/* The next fetch begins early enough to be back in time, which keeps a hot key's callers off the
 * network. Only a backend with `submit` can do that without a thread to wait for it. */
static xf_entry *prepare_copy(const xf_op *op, const xf_view *view) {
    const xf_store *store = op->store;
    uint64_t now_ns = near_now_ns(store), bound_ns = store->config.near_ms * XF_MS;
    uint64_t until_ns = xf_add(op->near.sent_ns, bound_ns);
    if (!view->header || xf_is_marker(view) || now_ns >= until_ns)
        return NULL;
    unsigned char *header;
    xf_entry *entry;
    xf_near_trailer *trailer =
        xf_prepare_copy(store->copies, op->key, view, sizeof *trailer, &header, &entry);
    if (!trailer)
        return NULL;
    uint64_t trip_ns = xf_span(op->near.sent_ns, now_ns);
    uint64_t lead_ns = xf_min(xf_max(bound_ns / 16, 2 * trip_ns), bound_ns / 2);
    *trailer = (xf_near_trailer){.refill_ns = until_ns - (store->methods.submit ? lead_ns : 0),
                                 .changes = op->near.changes,
                                 .clock_offset = xf_store_record_ns(store) - now_ns,
                                 .value_size = view->size,
                                 .until_ns = until_ns};
    return entry;
}

/* Takes a request off the list. `view` is what it has learned that the key holds, which may be
 * nothing; or NULL if it has learned nothing. */
static void end_request(xf_op *op, const xf_view *view, bool wrote) {
    xf_memory *copies = op->store->copies;
    xf_key key = op->key;
    xf_entry *copy = view ? prepare_copy(op, view) : NULL;
    xf_near_shard *shard = lock_shard(op->store, key);
    xf_table_remove(&shard->requests, &op->near.node);
    bool installs = copy && !op->near.overtaken;
    if (wrote || (view && !op->near.overtaken)) {
        overtake(shard, key, wrote ? XF_NEVER : op->near.sent_ns);
        if (!installs ||
            xf_memory_publish(copies, key.hash, copy, op->batch->now.record_ns) != XFETCH_OK)
            xf_memory_remove(copies, key.hash, key.data, key.size);
    }
    xf_unlock(&shard->mutex);
    if (copy && !installs)
        xf_memory_discard(copies, copy);
}

/* ---- Using copies ---- */

static bool pin_copy(xf_store *store, unsigned lane, xf_key key, uint64_t now_ns, xf_view *view,
                     xf_near_trailer **trailer) {
    xfetch_record copy;
    if (!xf_memory_get(store->copies, lane, key.hash, key.data, key.size, &copy))
        return false;
    xf_near_trailer *found = xf_copy_extra(&copy, sizeof *found);
    size_t size = (size_t)found->value_size;
    if (now_ns >= found->until_ns ||
        !xf_unchanged_since(&store->changes, copy.data, size, found->changes)) {
        xf_record_drop(&copy);
        return false;
    }
    *view = xf_view_of(&copy, size);
    *trailer = found;
    return true;
}

static void refill(xf_store *store, xf_key key) {
    int cancel_state = xf_cancel_hold();
    xf_op *op = xf_detached_new(store, sizeof *op, key);
    if (op) {
        xf_batch batch;
        xf_batch_init(&batch, store, xf_store_now(store));
        xf_batch_start(&batch, op, xf_near_read, xf_detached_free);
        xf_batch_run(&batch);
    }
    xf_cancel_restore(cancel_state);
}

bool xf_near_peek(xf_store *store, unsigned lane, xf_key key, xf_view *view) {
    uint64_t now_ns = near_now_ns(store);
    xf_near_trailer *trailer;
    if (!pin_copy(store, lane, key, now_ns, view, &trailer))
        return false;
    if (now_ns >= atomic_load(&trailer->refill_ns) &&
        now_ns >= atomic_exchange(&trailer->refill_ns, trailer->until_ns))
        refill(store, key);
    return true;
}

/* ---- Reading ---- */

/* A read in flight whose answer would be as good as a copy to the operation, or NULL. */
static xf_op *read_to_follow(xf_near_shard *shard, const xf_op *op) {
    EACH_REQUEST (request, shard, &op->near.node)
        if (request->near.reads && !request->near.overtaken &&
            request->near.changes == op->near.changes &&
            op->near.sent_ns < xf_after_ms(request->near.sent_ns, op->store->config.near_ms))
            return request;
    return NULL;
}

/* A follower of a read that was cancelled, or that cannot be shared, makes its own. */
static void share_answer(xf_op *op, xf_op *follower) {
    bool cancelled = op->cancelled && atomic_load(op->cancelled);
    bool was_read = xf_was_read(op->status);
    follower->near.overtaken =
        cancelled || (was_read && op->view.header &&
                      !xf_view_share(&op->store->allocator, &op->view, &follower->fetched));
    if (!follower->near.overtaken) {
        follower->status = op->status;
        follower->verdict = op->verdict;
        follower->outage = op->outage;
        follower->io.server = op->io.server;
        follower->seen_id = was_read ? op->seen_id : follower->seen_id;
    }
    xf_op_wake(follower, op->batch);
}

static void after_following(xf_op *op) {
    if (op->near.overtaken) {
        xf_shared_read(op);
        return;
    }
    if (xf_was_read(op->status)) {
        xf_adopt_fetched(op);
        op->from_copy = true;
    }
    xf_return(op);
}

static void after_read(xf_op *op) {
    end_request(op, xf_was_read(op->status) ? &op->view : NULL, false);
    for (xf_link *link; (link = xf_list_pop(&op->near.followers));)
        share_answer(op, XF_CONTAINER(link, xf_op, link));
    xf_return(op);
}

void xf_near_read(xf_op *op) {
    xf_store *store = op->store;
    bool may_copy = op->copies == XF_ANY_COPIES && !op->has_read;
    xf_near_trailer *trailer;
    prepare_request(op, true);
    if (may_copy &&
        pin_copy(store, xf_lane(store->lanes), op->key, op->near.sent_ns, &op->fetched, &trailer)) {
        op->status = XFETCH_OK;
        after_following(op);
        return;
    }
    xf_near_shard *shard = lock_shard(store, op->key);
    xf_op *leader = read_to_follow(shard, op);
    if (!leader) {
        xf_then(op, after_read);
        xf_table_add(&shard->requests, &op->near.node, &store->allocator);
    } else if (may_copy) {
        xf_then(op, after_following);
        xf_list_append(&leader->near.followers, &op->link);
    }
    xf_unlock(&shard->mutex);
    if (!leader || !may_copy)
        xf_shared_read(op);
}

/* ---- Acquiring and committing ---- */

/* Returns whether the copy of `op->view` is marked as being refreshed by another process, having
 * marked it if asked. */
static bool is_held_elsewhere(const xf_op *op, bool mark) {
    xf_store *store = op->store;
    uint64_t now_ns = near_now_ns(store);
    xf_view copy;
    xf_near_trailer *trailer;
    if (!pin_copy(store, xf_lane(store->lanes), op->key, now_ns, &copy, &trailer))
        return false;
    bool same = xf_view_id(&copy) == xf_view_id(&op->view);
    if (same && mark)
        atomic_store(&trailer->held_until_ns, xf_after_ms(now_ns, HELD_MS));
    bool held = same && now_ns < atomic_load(&trailer->held_until_ns);
    xf_view_drop(&copy);
    return held;
}

static void after_acquire(xf_op *op) {
    end_request(op, op->answer == XF_FOUND && !op->from_copy ? &op->view : NULL, false);
    if (op->answer == XF_HELD)
        is_held_elsewhere(op, true);
    xf_return(op);
}

/* A caller that cannot serve its copy goes on to poll, and so comes back having waited. */
void xf_near_acquire(xf_op *op) {
    if (op->from_copy && !op->waited && op->shared && is_held_elsewhere(op, false)) {
        op->answer = XF_HELD;
        xf_return(op);
        return;
    }
    list_request(op);
    xf_then(op, after_acquire);
    xf_shared_acquire(op);
}

/* Rule 3. */
static void after_commit(xf_op *op) {
    bool stored = op->commit == XFETCH_COMMIT_STORE && op->held && op->status == XFETCH_OK;
    /* Its lease has survived a write that failed, and the result may be from before that write. */
    bool doomed = xf_is_unconfirmed(&op->store->unconfirmed, op->key);
    end_request(op, stored && !doomed ? &op->result : NULL, true);
    xf_return(op);
}

void xf_near_commit(xf_op *op) {
    if (op->commit == XFETCH_COMMIT_STORE || op->commit == XFETCH_COMMIT_REMOVE) {
        list_request(op);
        xf_then(op, after_commit);
    }
    xf_shared_commit(op);
}

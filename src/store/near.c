#include "store/near.h"

enum {
    HELD_MS = 20 /* the longest pause between a waiter's polls */
};

XF_NOINLINE uint64_t xf_near_now_ns(const xf_kept *kept) {
    const xfetch_config *config = &kept->records->env->config;
    return config->now_ns ? xf_min(config->now_ns(config->user), XF_NEVER - 1) : xf_boot_ns();
}

static xf_kept *kept_of(const xf_read *read) {
    return read->write.writes->kept;
}

/* ---- Requests in flight ---- */

/* Rule 1: the time and the count are taken before anything is sent. */
static void prepare(xf_near_request *request, xf_read *read) {
    *request = (xf_near_request){.read = read,
                                 .sent_ns = xf_near_now_ns(kept_of(read)),
                                 .changes = atomic_load(&kept_of(read)->changes)};
    xf_list_init(&request->followers);
}

/* With the shard's mutex. */
static xf_busy_key *enter(xf_near_request *request) {
    xf_key_user *user = &request->read->write.access->user;
    request->number = ++user->shard->sequence;
    return xf_key_use(user);
}

static void begin(xf_near_request *request, xf_read *read) {
    xf_shard *shard = read->write.access->user.shard;
    prepare(request, read);
    xf_lock(&shard->mutex);
    enter(request);
    xf_unlock(&shard->mutex);
}

/* The next fetch begins early enough to be back in time, which keeps a hot key's callers off the
 * network. Only a backend with `submit` can do that without a thread to wait for it. */
static xf_entry *prepare_copy(const xf_near_request *request, const xf_view *view) {
    xf_kept *kept = kept_of(request->read);
    const xf_backend *backend = kept->records->backend;
    uint64_t now_ns = xf_near_now_ns(kept), bound_ns = backend->env->config.near_ms * XF_MS;
    uint64_t until_ns = xf_add(request->sent_ns, bound_ns);
    if (!view->header || xf_is_marker(view) || now_ns >= until_ns)
        return NULL;
    xf_entry *entry;
    xf_near_label *label =
        xf_prepare_copy(kept, kept->copies, request->read->write.access->key, view, &entry);
    if (!label)
        return NULL;
    uint64_t trip_ns = xf_span(request->sent_ns, now_ns);
    uint64_t lead_ns = xf_min(xf_max(bound_ns / 16, 2 * trip_ns), bound_ns / 2);
    *label = (xf_near_label){.refill_ns = until_ns - (backend->methods.submit ? lead_ns : 0),
                             .changes = request->changes,
                             .clock_offset = xf_backend_now_ns(backend) - now_ns,
                             .until_ns = until_ns};
    return entry;
}

/* Rule 2. `view` is what the request has learned that the key holds, which may be nothing; or NULL
 * if it has learned nothing. One that `wrote` overtakes all others, and any other those before it.
 */
static void end(xf_near_request *request, const xf_view *view, bool wrote) {
    xf_access *access = request->read->write.access;
    xf_memory *copies = kept_of(request->read)->copies;
    xf_key key = access->key;
    xf_entry *copy = view ? prepare_copy(request, view) : NULL;
    xf_lock(&access->user.shard->mutex);
    struct xf_busy_state *state = &access->user.entry->is;
    bool overtaken = request->number <= state->overtaken, installs = copy && !overtaken;
    if (state->read == request)
        state->read = NULL;
    if (wrote || (view && !overtaken)) {
        state->overtaken = wrote ? access->user.shard->sequence : request->number;
        if (!installs ||
            xf_memory_publish(copies, key.hash, copy, xf_access_now(access).record_ns) != XFETCH_OK)
            xf_memory_remove(copies, key.hash, key.data, key.size);
    }
    xf_key_leave(&access->user);
    xf_unlock(&access->user.shard->mutex);
    if (copy && !installs)
        xf_memory_discard(copies, copy);
}

/* ---- Using copies ---- */

static xf_near_label *pin_copy(xf_kept *kept, unsigned lane, xf_key key, uint64_t now_ns,
                               xf_view *view) {
    xfetch_record copy;
    if (!xf_memory_get(kept->copies, lane, key.hash, key.data, key.size, &copy))
        return NULL;
    xf_near_label *label = xf_label_of(copy.data);
    *view = xf_memory_view(&copy);
    if (now_ns < label->until_ns && xf_kept_is_current(kept, &copy, &label->changes))
        return label;
    xf_view_drop(view);
    return NULL;
}

typedef struct refill {
    xf_access access;
    xf_read read;
    xf_near_request request;
} refill;

static bool run_refill(xf_runner *runner) {
    refill *self = XF_CONTAINER(runner, refill, access.runner);
    XF_BEGIN(runner);
    XF_AWAIT(xf_near_read(&self->request, &self->read, false));
    xf_view_drop(&self->read.view);
    XF_END;
}

static void start_refill(xf_writes *writes, xf_key key) {
    int cancel_state = xf_cancel_hold();
    refill *self = xf_detached_new(writes->records, sizeof *self, key);
    if (self) {
        xf_batch batch;
        self->read.write = (xf_write){.writes = writes, .access = &self->access};
        xf_batch_init(&batch, writes->records->backend, xf_backend_now(writes->records->backend));
        xf_batch_start(&batch, &self->access.runner, run_refill, xf_detached_free);
        xf_batch_run(&batch);
    }
    xf_cancel_restore(cancel_state);
}

bool xf_near_peek(xf_writes *writes, unsigned lane, xf_key key, xf_view *view) {
    uint64_t now_ns = xf_near_now_ns(writes->kept);
    xf_near_label *label = pin_copy(writes->kept, lane, key, now_ns, view);
    if (label && now_ns >= atomic_load(&label->refill_ns) &&
        now_ns >= atomic_exchange(&label->refill_ns, label->until_ns))
        start_refill(writes, key);
    return label != NULL;
}

/* ---- Notices ---- */

/* Pins the key's copy, whatever its age, and returns whether it has an object. */
static bool pin_with_object(xf_kept *kept, xf_key key, xf_view *view) {
    xfetch_record copy;
    if (!atomic_load(&kept->has_objects) ||
        !xf_memory_look(kept->copies, key.hash, key.data, key.size, &copy))
        return false;
    *view = xf_memory_view(&copy);
    return xf_entry_has_object(xf_pinned_entry(&copy));
}

/* Replaces a pinned copy by one that has run out, unless it is such a one already. If the key has
 * another copy by now, or there is no room, the key is left with none. */
static void spend_copy(xf_kept *kept, xf_key key, const xf_view *copy) {
    const xf_near_label *seen = xf_label_of(copy->header);
    bool is_spent = seen->until_ns == 0;
    xf_entry *spent;
    xf_near_label *label = is_spent ? NULL : xf_prepare_copy(kept, kept->copies, key, copy, &spent);
    if (label)
        *label = (xf_near_label){0};
    uint64_t now_ns = label ? xf_near_now_ns(kept) + seen->clock_offset : 0;

    xf_view latest = {0};
    xf_shard *shard = xf_kept_overtake(kept, key);
    bool unchanged = pin_with_object(kept, key, &latest) && latest.header == copy->header;
    if (unchanged && label)
        is_spent = xf_memory_publish(kept->copies, key.hash, spent, now_ns) == XFETCH_OK;
    if (!unchanged || !is_spent)
        xf_memory_remove(kept->copies, key.hash, key.data, key.size);
    xf_unlock(&shard->mutex);

    if (label && !unchanged)
        xf_memory_discard(kept->copies, spent);
    xf_view_drop(&latest);
}

/* A notice may be of a lease, or of this process's own write, and so leave the record as it was. A
 * copy with an object therefore stays, though it has run out, to pass the object on. */
void xf_near_take_notice(xf_kept *kept, xf_key key) {
    xf_view copy = {0};
    if (pin_with_object(kept, key, &copy))
        spend_copy(kept, key, &copy);
    else
        xf_kept_drop_copy(kept, key);
    xf_view_drop(&copy);
}

/* ---- Reading ---- */

/* Whether the answer to a read in flight would be as good as a copy to the request. */
static bool could_follow(const xf_near_request *request, const xf_busy_key *entry) {
    const xf_near_request *leader = entry ? entry->is.read : NULL;
    uint64_t near_ms = kept_of(request->read)->records->env->config.near_ms;
    return leader && leader->number > entry->is.overtaken && leader->changes == request->changes &&
           request->sent_ns < xf_after_ms(leader->sent_ns, near_ms);
}

/* The request becomes the key's shared read, or follows that if it may. */
static void lead_or_follow(xf_near_request *request, bool may_follow) {
    xf_access *access = request->read->write.access;
    xf_lock(&access->user.shard->mutex);
    xf_busy_key *entry = xf_busy_find(access->user.shard, &access->user.room.node);
    if (!could_follow(request, entry)) {
        enter(request)->is.read = request;
    } else if (may_follow) {
        xf_expect(&access->runner);
        xf_list_append(&entry->is.read->followers, &request->link);
    }
    xf_unlock(&access->user.shard->mutex);
}

/* A follower of a read that was not sent, or that cannot be shared, makes its own. */
static void share_answer(xf_read *read, xf_near_request *follower) {
    const xf_access *from = read->write.access;
    xf_access *to = follower->read->write.access;
    bool was_read = xf_was_read(from->status);
    follower->served = !(from->cancelled && (atomic_load(from->cancelled) || from->gave_up)) &&
                       (!was_read || !read->view.header ||
                        xf_view_share(xf_access_allocator(from), &read->view, &to->fetched));
    if (follower->served) {
        to->status = from->status;
        to->outage = from->outage;
        to->server = from->server;
        follower->read->verdict = read->verdict;
        if (was_read)
            follower->read->seen_id = read->seen_id;
    }
    xf_wake(&to->runner, from->runner.batch);
}

bool xf_near_read(xf_near_request *request, xf_read *read, bool may_copy) {
    xf_access *access = read->write.access;
    XF_BEGIN(&access->runner);
    prepare(request, read);
    access->status = XFETCH_OK;
    if (may_copy && pin_copy(kept_of(read), xf_lane(access->records->env->lanes), access->key,
                             request->sent_ns, &access->fetched))
        request->served = true;
    else
        lead_or_follow(request, may_copy);
    XF_WAIT;
    if (request->served) {
        if (xf_was_read(access->status)) {
            xf_adopt_fetched(read);
            read->from_copy = true;
        }
        return true;
    }
    XF_AWAIT(xf_read_checked(read));
    if (request->number != 0)
        end(request, xf_was_read(access->status) ? &read->view : NULL, false);
    for (xf_link *link; (link = xf_list_pop(&request->followers));)
        share_answer(read, XF_CONTAINER(link, xf_near_request, link));
    XF_END;
}

/* ---- Acquiring and committing ---- */

/* Returns whether the copy of the latest record is noted as being refreshed by another process,
 * having noted that if asked. */
static bool is_held_elsewhere(const xf_read *read, bool notes) {
    xf_kept *kept = kept_of(read);
    uint64_t now_ns = xf_near_now_ns(kept);
    xf_view copy;
    xf_near_label *label =
        pin_copy(kept, xf_lane(kept->records->env->lanes), read->write.access->key, now_ns, &copy);
    if (!label)
        return false;
    bool same = xf_view_id(&copy) == xf_view_id(&read->view);
    if (same && notes)
        atomic_store(&label->held_ns, xf_after_ms(now_ns, HELD_MS));
    bool held = same && now_ns < atomic_load(&label->held_ns);
    xf_view_drop(&copy);
    return held;
}

/* A caller that cannot serve its copy goes on to poll, and so comes back having waited. */
bool xf_near_acquire(xf_near_request *request, xf_grant *grant) {
    xf_read *read = grant->read;
    XF_BEGIN(&grant->access->runner);
    if (read->from_copy && !grant->waited && grant->shared && is_held_elsewhere(read, false)) {
        grant->answer = XF_HELD;
        grant->watched = false;
        return true;
    }
    begin(request, read);
    XF_AWAIT(xf_acquire(grant));
    end(request, grant->answer == XF_FOUND && !read->from_copy ? &read->view : NULL,
        grant->answer == XF_BACKOFF && grant->failure.final);
    if (grant->answer == XF_HELD)
        is_held_elsewhere(read, true);
    XF_END;
}

/* Rule 3. A result leaves no copy if its tags were not read just now, nor if its lease has survived
 * a write that failed, since it may be from before that write. */
bool xf_near_commit(xf_near_request *request, xf_grant *grant) {
    xf_access *access = grant->access;
    XF_BEGIN(&access->runner);
    request->number = 0;
    if (grant->commit == XFETCH_COMMIT_STORE || grant->commit == XFETCH_COMMIT_REMOVE)
        begin(request, grant->read);
    XF_AWAIT(xf_commit(grant));
    bool stored = grant->commit == XFETCH_COMMIT_STORE && grant->held && !grant->doubted &&
                  access->status == XFETCH_OK &&
                  !xf_is_unconfirmed(grant->read->write.writes, access->key);
    if (request->number != 0)
        end(request, stored ? &grant->result : NULL, true);
    XF_END;
}

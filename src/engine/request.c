#include "engine/request.h"

#include "engine/value.h"

#include <xfetch/inspect.h>
#include <xfetch/origin.h>

enum {
    /* A wait for another thread's decode looks again after an eighth of its time, within these. */
    DECODE_POLL_MIN_US = 50,
    DECODE_POLL_MAX_US = 5000,
    MOST_REPEATS_SEEN = 1000, /* ns; no real clock moves so little between two writes of a key */
    LEAST_DECODE_WAIT_MS =
        1000 /* whatever wait_ms is. After that, the request decodes for itself */
};

xfetch_status xf_request_init(xf_request *request, xf_engine *engine, xf_caller *caller,
                              xf_kind kind, xf_key key, const xfetch_policy *policy) {
    /* A callback may reuse the caller's buffer, and a job's key ends in a zero. */
    const xf_allocator *allocator = &xf_env_of(engine)->allocator;
    char *copy = key.size < sizeof request->short_key ? request->short_key
                                                      : xf_alloc(allocator, key.size + 1);
    if (!copy)
        return XFETCH_NO_MEMORY;
    key.data = memcpy(copy, key.data, key.size);
    copy[key.size] = 0;

    memset(request, 0, offsetof(xf_request, op));
    request->engine = engine;
    request->shard = xf_shard_of(&engine->store.busy, key.hash);
    request->caller = caller;
    request->policy = policy;
    request->kind = kind;
    request->event_kind = kind == XF_GET    ? XFETCH_EVENT_GET
                          : kind == XF_PEEK ? XFETCH_EVENT_PEEK
                                            : XFETCH_EVENT_REFRESH;
    xf_list_init(&request->flight.waiters);
    xf_list_init(&request->waiter_link);

    xfetch_job *job = &request->job;
    job->allocator = *allocator;
    job->key = copy;
    job->key_size = key.size;
    if (engine->store.backend.memory && engine->store.backend.memory->adopts) {
        job->draft.key = copy;
        job->draft.key_size = key.size;
    }
    job->type = policy->type;
    job->ttl_ms = XFETCH_AUTO;
    job->max_stale_ms = XFETCH_AUTO;
    job->retry_after_ms = XFETCH_AUTO;
    job->may_tag = engine->store.env.config.tags;
    job->log = engine->store.env.config.log;

    xf_op *op = &request->op;
    xf_op_init(op, &engine->store, key);
    op->grant.shared = kind != XF_GET || xf_policy_locks(policy);
    op->grant.force = kind == XF_REFRESH;
    op->grant.tags = &job->tags;
    job->message = op->grant.failure.message;
    return XFETCH_OK;
}

void xf_request_destroy(xf_request *request) {
    xf_op_destroy(&request->op);
    if (XF_UNLIKELY(request->job.object))
        xf_job_drop_object(&request->job);
    xf_record_drop(&request->job.draft.room);
    xf_view_drop(&request->outcome.view);
    if (request->job.tags.slots)
        xf_tags_clear(&request->job.tags, &request->job.allocator);
    if (request->job.key != request->short_key)
        xf_free(&request->job.allocator, (void *)request->job.key);
}

void xf_request_adopt(xf_request *request, xf_view *view) {
    xf_store_adopt(&request->op, view);
    request->first_read = XF_WON_DRAW;
    request->state = XF_READING;
}

/* Whether a view has a value that may be served, or built on. */
static bool is_of_use(const xf_view *view, uint64_t now_ns) {
    return view->header && !xf_record_not_found(view->header) && now_ns < xf_view_death_ns(view) &&
           (xf_view_left_ns(view, now_ns) > 0 || xf_record_stale_ms(view->header) > 0);
}

/* ---- Objects ---- */

static bool has_waited_for_decode(const xf_request *request, xf_time now) {
    return request->decoding_since_ns != 0 &&
           now.steady_ns >= xf_after_ms(request->decoding_since_ns,
                                        xf_max(request->policy->wait_ms, LEAST_DECODE_WAIT_MS));
}

/* A record that is dropped here has been seen, so the next acquire gets past it. A task with no
 * worker only gives back what it holds, and needs no object for that. */
bool xf_request_ready_object(xf_request *request, xf_time now, xf_action *first) {
    xf_store *store = &request->engine->store;
    xf_view *view = &request->op.read.view, *result = &request->op.grant.result;
    xf_key key = request->op.access.key;
    if (!request->listing && !store->backend.memory && xf_view_object(result))
        request->listing = xf_objects_list(&store->objects, key, result);
    /* What an acquire has found is fresh by the backend's clock, whatever ours says. */
    bool found = request->state == XF_ACQUIRING && view->header &&
                 !xf_record_not_found(view->header) && request->op.grant.answer == XF_FOUND;
    if (!(found || is_of_use(view, now.record_ns)) || request->caller->yielding ||
        request->job_began.steady_ns != 0)
        return true;
    xf_decoding state = xf_objects_find(&store->objects, key, request->policy->type, view);
    bool leaving = atomic_load(&request->cancelled) || atomic_load(&request->engine->closing);
    if (state == XF_DECODED || state == XF_UNUSABLE || leaving) {
        if (state != XF_DECODED)
            xf_view_drop(view);
        request->decoding_since_ns = 0;
        return true;
    }
    *first = state == XF_UNDECODED || has_waited_for_decode(request, now) ? XF_DECODE : XF_PARK;
    if (*first == XF_PARK) {
        if (request->decoding_since_ns == 0)
            request->decoding_since_ns = now.steady_ns;
        uint64_t pause_us = xf_span(request->decoding_since_ns, now.steady_ns) / 8 / XF_US;
        request->wait.wake_ns =
            now.steady_ns +
            xf_min(xf_max(pause_us, DECODE_POLL_MIN_US), DECODE_POLL_MAX_US) * XF_US;
    }
    return false;
}

void xf_request_decode(xf_request *request, xf_time now) {
    xf_view *view = &request->op.read.view;
    if (!xf_objects_decode(&request->engine->store.objects, request->op.access.key,
                           request->policy->type, view, !has_waited_for_decode(request, now),
                           now.record_ns))
        xf_view_drop(view);
}

void xf_job_drop_object(xfetch_job *job) {
    void *object = job->object;
    job->object = NULL;
    if (object && job->type->destroy)
        job->type->destroy(object, job->type->user);
}

/* For a sealed result. Even a job without a type passes on the object of a value that it keeps. */
static XF_NOINLINE xfetch_status give_object(xf_request *request, bool bare) {
    xfetch_job *job = &request->job;
    xf_store *store = &request->engine->store;
    xf_view *result = &request->op.grant.result;
    if (job->keeps && !job->object) {
        xf_object *kept = job->type
                              ? xf_object_retain(xf_view_object(job->previous))
                              : xf_kept_object(&store->kept, request->op.access.key, job->previous);
        if (!xf_view_give(result, &job->allocator, kept))
            return XFETCH_NO_MEMORY;
    }
    if (!job->type || job->not_found || xf_view_pointer(result, job->type))
        return XFETCH_OK;
    void *object = job->object;
    job->object = NULL;
    xfetch_status status =
        xf_objects_make(&store->objects, job->type, result, object, job->weight, bare);
    if (status == XFETCH_RECOMPUTE_FAILED)
        xf_warn(&store->env, XF_COUNTER(failures), request->op.access.key,
                "its callback's result does not decode");
    return status;
}

/* An object alone is stored as an empty value, which is of no use to another process. */
static XF_NOINLINE xfetch_status make_bare(xf_request *request) {
    if (request->engine->store.backend.memory)
        return xf_draft_fill(&request->job.draft, &request->job.allocator, NULL, 0);
    xf_warn(xf_env_of(request->engine), XF_COUNTER(failures), request->op.access.key,
            "with a backend, a result needs bytes as well as an object");
    return XFETCH_INVALID;
}

/* ---- Results ---- */

xf_routine *xf_routine_of(xf_action action) {
    static xf_routine *const routines[] = {[XF_MUTATE] = xf_store_mutate,
                                           [XF_COMMIT] = xf_store_commit,
                                           [XF_READ] = xf_store_get,
                                           [XF_ACQUIRE] = xf_store_acquire};
    return routines[action];
}

/* A record's id is its time of writing, and a clock that is not our own may repeat itself. Keys
 * share a word for the latest such time: 16 bits of it, a count of its records, and a bit for each
 * key. */
static XF_NOINLINE unsigned count_repeat(xf_request *request, uint64_t now_ns) {
    uint64_t hash = request->op.access.key.hash, bit = (uint64_t)1 << hash / XF_INSTANTS % 32;
    uint64_t instant = now_ns * UINT64_C(0x9e3779b97f4a7c15) >> 48;
    _Atomic uint64_t *word = &request->engine->instants[hash % XF_INSTANTS];
    uint64_t old = atomic_load(word), keys, count;
    bool follows;
    do {
        keys = old >> 48 == instant ? (uint32_t)old : 0;
        count = keys ? old >> 32 & UINT16_MAX : 0;
        /* The record that it replaces may be another process's. */
        uint64_t seen = now_ns - request->op.read.seen_id;
        follows = seen < MOST_REPEATS_SEEN && request->op.read.seen_id != 0;
        count = follows ? xf_max(count, seen + 1) : count;
    } while (!atomic_compare_exchange_weak(
        word, &old, instant << 48 | ((count + 1) & UINT16_MAX) << 32 | keys | bit));
    return keys & bit || follows ? (unsigned)count : 0;
}

/* Makes the job's draft into the operation's result. It gives XFETCH_NOT_FOUND for one that has no
 * TTL, and so is not to be stored. */
static xfetch_status seal(xf_request *request, uint64_t delta_ns, xf_time now) {
    xfetch_job *job = &request->job;
    const xfetch_policy *policy = request->policy;
    xf_view *result = &request->op.grant.result;
    bool checksum = !request->engine->store.backend.memory;
    xf_header header = {
        .not_found = job->not_found, .delta_ns = delta_ns, .written_ns = now.record_ns};
    double draw = policy->jitter > 0 ? xf_engine_draw(request->engine) : 0;
    xf_choose_lifetime(policy, job->ttl_ms, job->max_stale_ms, draw, &header);
    if ((checksum || request->engine->store.env.config.now_ns) && header.ttl_ms > 0)
        header.repeat = count_repeat(request, now.record_ns);
    *result = xf_draft_seal(&job->draft, &header, checksum);
    if (header.ttl_ms == 0)
        return XFETCH_NOT_FOUND;
    if (policy->keep_ms <= header.stale_ms || header.not_found ||
        xf_view_retain(result, &job->allocator, policy->keep_ms, checksum))
        return XFETCH_OK;
    xf_view_drop(result);
    return XFETCH_NO_MEMORY;
}

/* A value that is too large still takes the old one away. */
xfetch_status xf_request_set_value(xf_request *request, const void *data, size_t size,
                                   xf_time now) {
    xf_write *write = &request->op.read.write;
    xfetch_status status = xf_draft_fill(&request->job.draft, &request->job.allocator, data, size);
    if (status == XFETCH_OK)
        status = seal(request, 0, now);
    if (status == XFETCH_TOO_LARGE)
        request->outcome.stored = status;
    write->mutation = status == XFETCH_OK ? XF_MUTATE_SET : XF_MUTATE_REMOVE;
    write->record = &request->op.grant.result;
    return status == XFETCH_NO_MEMORY ? status : XFETCH_OK;
}

/* A backend may keep a record for longer than it was asked to, but the callback must not depend on
 * which backend that is. */
bool xf_has_previous(const xf_request *request) {
    return is_of_use(&request->op.read.view, request->now.record_ns);
}

void xf_request_begin_job(xf_request *request) {
    xf_grant *grant = &request->op.grant;
    xfetch_job *job = &request->job;
    request->job_began = request->now;
    grant->began_ns = request->now.record_ns;
    job->deadline_ns = xf_after_ms(request->now.steady_ns, request->policy->recompute_ms);
    job->message[0] = 0;
    grant->failure.final = false;
    if (xf_has_previous(request) && (!grant->reread_failed || grant->token == XF_TOKEN_OUTAGE))
        job->previous = &request->op.read.view;
}

/* A backend's clock may be corrected at any time, so it times a job only where a test drives it. */
static uint64_t job_ns(const xf_request *request, xf_time now) {
    if (request->engine->store.env.config.now_ns)
        return xf_span(request->job_began.record_ns, now.record_ns);
    return xf_span(request->job_began.steady_ns, now.steady_ns);
}

/* A result may be made from the previous value in any way, so it has that one's tags. */
void xf_request_end_job(xf_request *request, int code, xf_time now) {
    xfetch_job *job = &request->job;
    xf_outcome *outcome = &request->outcome;
    if (outcome->status != XFETCH_OK) /* dropped from inside the callback */
        return;
    /* A message goes with a code, and a job that fails alone in a batch has none of its own. */
    outcome->error = code == 0 && !job->draft.bytes && !job->object && job->message[0]
                         ? XFETCH_RECOMPUTE_FAILED
                         : code;
    request->job_ns = job_ns(request, now);
    bool bare = XF_UNLIKELY(job->object) && !job->draft.bytes;
    if (bare && code == 0 && job->fault == XFETCH_OK)
        job->fault = make_bare(request);
    if (job->fault != XFETCH_OK && (code == 0 || job->fail_flags == XF_BAD_FAIL_FLAGS)) {
        outcome->status = job->fault;
    } else if (code != 0 || !job->draft.bytes) {
        outcome->status = XFETCH_RECOMPUTE_FAILED;
        outcome->final = request->op.grant.failure.final = job->fail_flags & XFETCH_FAIL_FINAL;
    } else {
        if (job->used_previous)
            xf_tags_inherit(&job->tags, &job->allocator, job->previous, true);
        xfetch_status status = seal(request, request->job_ns, now);
        request->op.grant.commit = status == XFETCH_OK ? XFETCH_COMMIT_STORE : XFETCH_COMMIT_REMOVE;
        outcome->status = status == XFETCH_NO_MEMORY ? status : XFETCH_OK;
        if (XF_UNLIKELY(job->type || job->keeps) && outcome->status == XFETCH_OK &&
            (outcome->status = give_object(request, bare)) != XFETCH_OK)
            xf_view_drop(&request->op.grant.result);
    }
}

void xf_request_drop_job(xf_request *request, xfetch_status why) {
    request->outcome.status = why;
}

/* The message's buffer takes over the value's pin. Without memory, the message is lost. */
static XF_NOINLINE void attach_message(const xfetch_job *job, xfetch_value *value) {
    xfetch_record buffer;
    size_t size = strlen(job->message) + 1;
    unsigned char *text = xf_record_new(&job->allocator, size, &buffer);
    if (!text)
        return;
    ((xf_buffer *)buffer.pin)->inner = xf_value_pin(value);
    xf_value_keep(value, buffer.release, buffer.pin);
    value->private_[2] = memcpy(text, job->message, size);
}

xfetch_status xf_request_answer(xf_request *request, uint64_t record_ns, xfetch_value *value) {
    xf_outcome *outcome = &request->outcome;
    xfetch_status status = outcome->status;
    xf_view *view = &outcome->view;
    /* A fallback is judged again, since a batch or a busy loop may return long after the step. */
    if (status != XFETCH_OK && !xf_servable_on_error(request->policy, view, record_ns))
        xf_view_drop(view);

    *value = (xfetch_value){0};
    if (view->header) {
        if (status != XFETCH_OK && xf_view_left_ns(view, record_ns) == 0)
            outcome->source = XFETCH_FROM_STALE;
        status = xf_value_take(value, view, outcome->source, record_ns);
        if (outcome->source == XFETCH_FROM_STALE) /* perhaps only by its reader's max_age_ms */
            value->ttl_left_ms = 0;
        if (XF_UNLIKELY(request->policy->type))
            xf_value_add_object(value, view, request->policy->type);
        *view = (xf_view){0};
    }
    value->error = outcome->error;
    if (value->error != 0 && request->job.message[0])
        attach_message(&request->job, value);
    return status;
}

xfetch_status xf_status_of_refresh(const xf_outcome *outcome) {
    if (outcome->status != XFETCH_OK)
        return outcome->status;
    if (outcome->stored != XFETCH_OK)
        return outcome->stored;
    if (outcome->late)
        return XFETCH_TIMEOUT;
    return xf_record_not_found(outcome->view.header) ? XFETCH_NOT_FOUND : XFETCH_OK;
}

/* ---- Events ---- */

static bool is_plain_hit(const xf_request *request) {
    const xf_outcome *outcome = &request->outcome;
    return outcome->source == XFETCH_FROM_CACHE && outcome->status == XFETCH_OK &&
           request->first_read != XF_MISSED && request->flight.sent == 0 && !outcome->wants_refresh;
}

static xfetch_status status_of(const xf_request *request) {
    const xf_outcome *outcome = &request->outcome;
    if (request->kind == XF_REFRESH)
        return xf_status_of_refresh(outcome);
    if (!outcome->view.header)
        return outcome->status;
    return xf_record_not_found(outcome->view.header) ? XFETCH_NOT_FOUND : XFETCH_OK;
}

void xf_request_report(const xf_request *request) {
    if (is_plain_hit(request))
        return;
    xfetch_event event = {.kind = request->event_kind,
                          .key = request->job.key,
                          .key_size = request->job.key_size,
                          .status = status_of(request),
                          .source = request->outcome.source,
                          .error = request->outcome.error,
                          .wait_ns = request->spent_ns[XF_PARK],
                          .callback_ns = request->spent_ns[XF_RUN]};
    for (xf_action action = XF_MUTATE; xf_is_io(action); action++)
        event.backend_ns += request->spent_ns[action];
    const xfetch_config *config = &request->engine->store.env.config;
    config->on_event(config->user, &event);
}

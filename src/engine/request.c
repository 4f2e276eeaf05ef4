#include "engine/request.h"

#include "engine/value.h"

#include <xfetch/inspect.h>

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
    if (XF_UNLIKELY(request->job.object.pointer))
        xf_given_drop(&request->job.object, request->job.type);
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

xf_routine *xf_routine_of(xf_action action) {
    static xf_routine *const routines[] = {[XF_MUTATE] = xf_store_mutate,
                                           [XF_COMMIT] = xf_store_commit,
                                           [XF_READ] = xf_store_get,
                                           [XF_ACQUIRE] = xf_store_acquire};
    return routines[action];
}

/* ---- Answers ---- */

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

#include "engine/request.h"

#include "engine/policy.h"
#include "engine/value.h"

xfetch_status xf_request_init(xf_request *request, xf_engine *engine, xf_caller *caller,
                              xf_kind kind, xf_key key, const xfetch_policy *policy) {
    /* A callback may reuse the caller's buffer, and a job's key ends in a zero. */
    const xf_allocator *allocator = &engine->store.allocator;
    char *copy = key.size < sizeof request->short_key ? request->short_key
                                                      : xf_alloc(allocator, key.size + 1);
    if (!copy)
        return XFETCH_NO_MEMORY;
    key.data = memcpy(copy, key.data, key.size);
    copy[key.size] = 0;

    memset(request, 0, offsetof(xf_request, short_key));
    request->engine = engine;
    request->shard = &engine->shards[xf_shard_of(key.hash)];
    request->caller = caller;
    request->policy = policy;
    request->kind = kind;
    request->event_kind = kind == XF_GET    ? XFETCH_EVENT_GET
                          : kind == XF_PEEK ? XFETCH_EVENT_PEEK
                                            : XFETCH_EVENT_REFRESH;
    request->node = xf_key_node(key);
    xf_list_init(&request->flight.waiters);
    xf_list_init(&request->waiter_link);

    xfetch_job *job = &request->job;
    job->allocator = *allocator;
    job->key = copy;
    job->key_size = key.size;
    if (engine->store.memory && engine->store.memory->adopts) {
        job->draft.key = copy;
        job->draft.key_size = key.size;
    }
    job->ttl_ms = XFETCH_AUTO;
    job->max_stale_ms = XFETCH_AUTO;
    job->may_tag = engine->store.config.tags;
    job->log = engine->store.config.log;

    xf_op *op = &request->op;
    xf_op_init(op, &engine->store, key);
    op->shared = kind != XF_GET || xf_policy_locks(policy);
    op->force = kind == XF_REFRESH;
    op->tags = job->may_tag ? &job->tags : NULL;
    return XFETCH_OK;
}

void xf_request_destroy(xf_request *request) {
    xf_op_destroy(&request->op);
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

xf_stage *xf_routine_of(xf_action action) {
    static xf_stage *const routines[] = {[XF_MUTATE] = xf_store_mutate,
                                         [XF_COMMIT] = xf_store_commit,
                                         [XF_READ] = xf_store_get,
                                         [XF_ACQUIRE] = xf_store_acquire};
    return routines[action];
}

/* Makes the job's draft into the operation's result, and returns whether it has a TTL. */
static bool seal(xf_request *request, uint64_t delta_ns, xf_time now) {
    xfetch_job *job = &request->job;
    xf_header header = {
        .not_found = job->not_found, .delta_ns = delta_ns, .written_ns = now.record_ns};
    double draw = request->policy->jitter > 0 ? xf_engine_draw(request->engine) : 0;
    xf_choose_lifetime(request->policy, job->ttl_ms, job->max_stale_ms, draw, &header);
    request->op.result = xf_store_seal(request->op.store, &job->draft, &header);
    return header.ttl_ms > 0;
}

xfetch_status xf_request_set_value(xf_request *request, const void *data, size_t size,
                                   xf_time now) {
    xfetch_status status = xf_draft_fill(&request->job.draft, &request->job.allocator, data, size);
    if (status == XFETCH_OK)
        request->op.mutation = seal(request, 0, now) ? XF_MUTATE_SET : XF_MUTATE_REMOVE;
    return status;
}

void xf_request_begin_job(xf_request *request) {
    const xf_view *old = &request->op.view;
    xfetch_job *job = &request->job;
    request->job_began = request->now;
    job->deadline_ns = xf_after_ms(request->now.steady_ns, request->policy->recompute_ms);
    if (old->header && !xf_record_not_found(old->header)) {
        job->previous = xf_view_value(old);
        job->previous_size = old->size;
    }
}

/* A backend's clock may be corrected at any time, so it times a job only where a test drives it. */
static uint64_t job_ns(const xf_request *request, xf_time now) {
    if (request->engine->store.config.now_ns)
        return xf_span(request->job_began.record_ns, now.record_ns);
    return xf_span(request->job_began.steady_ns, now.steady_ns);
}

void xf_request_end_job(xf_request *request, int code, xf_time now) {
    const xfetch_job *job = &request->job;
    xf_outcome *outcome = &request->outcome;
    if (outcome->status != XFETCH_OK) /* dropped from inside the callback */
        return;
    outcome->error = code;
    request->job_ns = job_ns(request, now);
    if (code == 0 && job->fault != XFETCH_OK)
        outcome->status = job->fault;
    else if (code != 0 || !job->draft.bytes)
        outcome->status = XFETCH_RECOMPUTE_FAILED;
    else
        request->op.commit =
            seal(request, request->job_ns, now) ? XFETCH_COMMIT_STORE : XFETCH_COMMIT_REMOVE;
}

void xf_request_drop_job(xf_request *request, xfetch_status why) {
    request->outcome.status = why;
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
        *view = (xf_view){0};
    }
    value->error = outcome->error;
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

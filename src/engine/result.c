#include "engine/result.h"

#include <xfetch/origin.h>

enum {
    MOST_REPEATS_SEEN = 1000 /* ns; no real clock moves so little between two writes of a key */
};

/* For a sealed result. Even a job without a type passes on the object of a value that it keeps. */
static XF_NOINLINE xfetch_status give_object(xf_request *request, bool bare) {
    xfetch_job *job = &request->job;
    xf_store *store = &request->engine->store;
    xf_view *result = &request->op.grant.result;
    if (job->keeps && !job->object.pointer) {
        xf_object *kept = job->type
                              ? xf_object_retain(xf_view_object(job->previous))
                              : xf_kept_object(&store->kept, request->op.access.key, job->previous);
        if (!xf_view_give(result, &job->allocator, kept))
            return XFETCH_NO_MEMORY;
    }
    if (!job->type || job->not_found || xf_view_pointer(result, job->type))
        return XFETCH_OK;
    xfetch_status status = xf_objects_make(&store->objects, job->type, result, &job->object, bare);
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
    return xf_view_is_of_use(&request->op.read.view, request->now.record_ns);
}

void xf_request_begin_job(xf_request *request) {
    xf_grant *grant = &request->op.grant;
    xfetch_job *job = &request->job;
    request->job_began = request->now;
    grant->began_ns = request->now.record_ns;
    job->deadline_ns = xf_after_ms(request->now.steady_ns, request->policy->recompute_ms);
    job->message[0] = 0;
    grant->failure.final = false;
    if (xf_has_previous(request) && !grant->reread_failed)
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
    outcome->error = code == 0 && !job->draft.bytes && !job->object.pointer && job->message[0]
                         ? XFETCH_RECOMPUTE_FAILED
                         : code;
    request->job_ns = job_ns(request, now);
    bool bare = XF_UNLIKELY(job->object.pointer) && !job->draft.bytes;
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

/* What a callback may do with its job. */
#include "engine/job.h"

#include "api/cache.h"
#include "base/message.h"

static xfetch_status note(xfetch_job *job, xfetch_status status) {
    if (job->fault == XFETCH_OK)
        job->fault = status;
    return status;
}

static xfetch_status fill(xfetch_job *job, const void *data, size_t size) {
    xfetch_status status = xf_draft_fill(&job->draft, &job->allocator, data, size);
    if (status == XFETCH_OK)
        job->not_found = false;
    return status;
}

const void *xfetch_job_key(const xfetch_job *job, size_t *size) {
    if (size)
        *size = job ? job->key_size : 0;
    return job ? job->key : NULL;
}

xfetch_status xfetch_job_set(xfetch_job *job, const void *data, size_t size) {
    if (!job)
        return XFETCH_INVALID;
    if (!data && size > 0)
        return note(job, XFETCH_INVALID);
    if (!job->draft.bytes || data != xf_record_value(job->draft.bytes))
        return note(job, fill(job, data, size));
    if (size > job->draft.size)
        return note(job, XFETCH_INVALID);
    job->draft.size = size;
    return XFETCH_OK;
}

void *xfetch_job_reserve(xfetch_job *job, size_t size) {
    if (!job || note(job, fill(job, NULL, size)) != XFETCH_OK)
        return NULL;
    return job->draft.bytes + XFETCH_RECORD_HEADER_SIZE;
}

void xfetch_job_set_not_found(xfetch_job *job) {
    if (xfetch_job_reserve(job, 0))
        job->not_found = true;
}

void xfetch_job_set_ttl(xfetch_job *job, uint64_t ttl_ms, uint64_t max_stale_ms) {
    if (!job)
        return;
    if (ttl_ms > XFETCH_FOREVER || max_stale_ms > XFETCH_FOREVER) {
        note(job, XFETCH_INVALID);
        return;
    }
    job->ttl_ms = ttl_ms;
    job->max_stale_ms = max_stale_ms;
}

xfetch_status xfetch_job_tag(xfetch_job *job, const void *tag, size_t tag_size) {
    if (!job)
        return XFETCH_INVALID;
    if (!job->may_tag) {
        xf_log(&(xfetch_config){.user = job->allocator.user, .log = job->log}, XFETCH_LOG_ERROR,
               "key %s: xfetch_job_tag needs a cache that was opened with config.tags",
               xf_quote(job->key, job->key_size).text);
        return note(job, XFETCH_INVALID);
    }
    xfetch_status status = xf_check_key(&tag, tag_size);
    if (status == XFETCH_OK && !xf_tags_name(&job->tags, &job->allocator, tag, tag_size))
        status = XFETCH_NO_MEMORY;
    return note(job, status);
}

const void *xfetch_job_previous(const xfetch_job *job, size_t *size) {
    if (size)
        *size = job ? job->previous_size : 0;
    return job ? job->previous : NULL;
}

uint64_t xfetch_job_remaining_ms(const xfetch_job *job) {
    if (!job)
        return 0;
    if (job->deadline_ns == XF_NEVER)
        return XFETCH_FOREVER;
    return xf_ms_until(xf_now_ns(), job->deadline_ns);
}

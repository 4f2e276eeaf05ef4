/* What a callback may do with its job. */
#include "api/cache.h"
#include "base/message.h"

#include <unistd.h>
#include <xfetch/origin.h>

static xfetch_status note(xfetch_job *job, xfetch_status status) {
    if (job->fault == XFETCH_OK)
        job->fault = status;
    return status;
}

static xfetch_status fill(xfetch_job *job, const void *data, size_t size) {
    xfetch_status status = xf_draft_fill(&job->draft, &job->allocator, data, size);
    if (status == XFETCH_OK)
        job->not_found = job->keeps = false;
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
    xfetch_status status = xf_check_bytes(&tag, tag_size);
    if (status == XFETCH_OK && !xf_tags_name(&job->tags, &job->allocator, tag, tag_size))
        status = XFETCH_NO_MEMORY;
    return note(job, status);
}

/* No job is really constant, and the result has to know that it may be made from this value. */
const void *xfetch_job_previous(const xfetch_job *job, size_t *size) {
    const xf_view *previous = job ? job->previous : NULL;
    if (size)
        *size = previous ? previous->size : 0;
    if (!previous)
        return NULL;
    ((xfetch_job *)job)->used_previous = true;
    return xf_view_value(previous);
}

xfetch_status xfetch_job_keep(xfetch_job *job) {
    size_t size;
    const void *previous = xfetch_job_previous(job, &size);
    if (!previous)
        return job ? XFETCH_NOT_FOUND : XFETCH_INVALID;
    xf_given_drop(&job->object, job->type);
    xfetch_status status = xfetch_job_set(job, previous, size);
    job->keeps = status == XFETCH_OK;
    return status;
}

xfetch_status xfetch_job_set_object(xfetch_job *job, void *object, size_t weight) {
    if (!job)
        return XFETCH_INVALID;
    if (!object || !job->type)
        return note(job, XFETCH_INVALID);
    if (object != job->object.pointer) {
        xf_given_drop(&job->object, job->type);
        job->object = (xf_given){object, .pid = getpid()};
    }
    job->object.weight = weight;
    if (job->not_found) {
        xf_record_drop(&job->draft.room);
        job->draft.bytes = NULL;
        job->not_found = false;
    }
    return XFETCH_OK;
}

void xfetch_job_fail(xfetch_job *job, unsigned flags, uint64_t retry_after_ms,
                     const char *message) {
    if (!job || job->fail_flags == XF_BAD_FAIL_FLAGS)
        return;
    if (flags > (XFETCH_FAIL_FINAL | XFETCH_FAIL_ORIGIN) || retry_after_ms > XFETCH_FOREVER) {
        job->fail_flags = XF_BAD_FAIL_FLAGS;
        job->fault = XFETCH_INVALID;
        return;
    }
    job->fail_flags = flags;
    job->retry_after_ms = retry_after_ms;
    size_t length = message ? strnlen(message, XF_MESSAGE_SIZE - 1) : 0;
    /* The bytes of a character after its first, three at most, start with the bits 10. */
    for (size_t least = (size_t)xf_span(3, length);
         length > least && (message[length] & 0xc0) == 0x80;)
        length--;
    memcpy(job->message, length > 0 ? message : "", length);
    job->message[length] = 0;
}

uint64_t xfetch_job_remaining_ms(const xfetch_job *job) {
    if (!job)
        return 0;
    if (job->deadline_ns == XF_NEVER)
        return XFETCH_FOREVER;
    return xf_ms_until(xf_now_ns(), job->deadline_ns);
}

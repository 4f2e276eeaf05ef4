#include "support/tagging.h"

latch after_building;

static int get_parts(fixture *f, xfetch_job *job, const char *parts) {
    while (*parts++) {
        key_name part = {""};
        size_t size = strcspn(parts, "+");
        memcpy(part.text, parts, size);
        parts += size;
        answer got = get(f, part.text);
        if (got.status == XFETCH_OK)
            (void)xfetch_job_set(job, got.text, got.size);
        else if (got.status != XFETCH_NOT_FOUND)
            return ORIGIN_ERROR;
    }
    return 0;
}

int build_from_key(xfetch_job *job, void *f) {
    const char *key = xfetch_job_key(job, NULL), *parts = key + strcspn(key, ">");
    for (const char *next = key; next < parts; next++)
        if (*next == '#')
            (void)xfetch_job_tag(job, next + 1, 1); /* the get reports a failure */
    int error = get_parts(f, job, parts);
    if (key[0] == '!')
        latch_pass(&after_building);
    return error;
}

void reopen_with_tags(fixture *f) {
    f->config.tags = 1;
    f->origin.script = build_from_key;
    f->origin.script_arg = f;
    f->origin.calls = 0;
    reopen(f);
}

void invalidate_tag(xfetch_cache *cache, const char *tag) {
    assert_ok(xfetch_invalidate_tag(cache, tag, strlen(tag)));
}

void expire_tag(xfetch_cache *cache, const char *tag) {
    assert_ok(xfetch_expire_tag(cache, tag, strlen(tag)));
}

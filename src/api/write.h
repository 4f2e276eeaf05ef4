/* What the blocking writes share with their asynchronous twins. */
#ifndef XF_API_WRITE_H
#define XF_API_WRITE_H

#include "engine/request.h"

/* A mutation, with the arguments that only a set has. */
typedef struct xf_write {
    xf_mutation mutation;
    const xfetch_policy *policy;
    const void *data;
    size_t size;
    bool of_tag; /* the key names a tag */
} xf_write;

/* Tells a new XF_MUTATION request what to write. */
xfetch_status xf_write_prepare(const xf_write *write, xf_request *request);

#endif
